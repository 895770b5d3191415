//! Limits on how long a shutdown waits for the store or the sink.

use std::time::{Duration, Instant};

/// The end of a wait. It is either fixed, or put off each time that the awaited work makes progress.
pub(super) struct Deadline {
    timeout: Duration,
    /// When the timeout began to run.
    start: Instant,
    /// The latest reading of the progress counter, or `None` if progress does not put the deadline off.
    last_progress: Option<u64>,
}

impl Deadline {
    /// Returns a deadline that passes `timeout` from now, whatever happens.
    pub(super) fn fixed(timeout: Duration) -> Deadline {
        Deadline { timeout, start: Instant::now(), last_progress: None }
    }

    /// Returns a deadline that passes only after `timeout` without any progress. So slow work may take as
    /// long as it needs, while work that hangs is given up.
    pub(super) fn after_stall(timeout: Duration) -> Deadline {
        Deadline { timeout, start: Instant::now(), last_progress: Some(0) }
    }

    /// Returns whether to stop waiting. `progress` is any counter that changes whenever the work advances.
    pub(super) fn has_passed(&mut self, progress: u64) -> bool {
        self.has_passed_at(Instant::now(), progress)
    }

    fn has_passed_at(&mut self, now: Instant, progress: u64) -> bool {
        if self.last_progress.is_some_and(|last| last != progress) {
            self.last_progress = Some(progress);
            self.start = now;
        }
        now.duration_since(self.start) >= self.timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_fixed_deadline_passes_in_spite_of_progress() {
        let mut deadline = Deadline::fixed(10 * SECOND);
        let start = deadline.start;
        assert!(!deadline.has_passed_at(start + 9 * SECOND, 1));
        assert!(deadline.has_passed_at(start + 10 * SECOND, 2));
    }

    #[test]
    fn a_stall_deadline_runs_from_the_latest_progress() {
        let mut deadline = Deadline::after_stall(10 * SECOND);
        let start = deadline.start;
        assert!(!deadline.has_passed_at(start + 9 * SECOND, 1));
        assert!(!deadline.has_passed_at(start + 18 * SECOND, 1));
        assert!(deadline.has_passed_at(start + 19 * SECOND, 1));
    }
}
