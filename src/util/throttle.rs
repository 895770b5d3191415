//! Rate limiting for log messages, so that a problem that persists does not flood the log.

use std::time::{Duration, Instant};

/// The shortest time between two messages about the same problem.
const MIN_INTERVAL: Duration = Duration::from_secs(10);

/// Limits the messages about one problem to one in each `MIN_INTERVAL`.
///
/// This type is for shmeter's own crates, and is not part of the public API.
#[derive(Default)]
pub struct Throttle {
    last_allowed: Option<Instant>,
}

impl Throttle {
    /// Returns whether a message may be logged now. If so, a new interval starts.
    pub fn allow(&mut self) -> bool {
        let is_allowed = self.last_allowed.is_none_or(|time| time.elapsed() >= MIN_INTERVAL);
        if is_allowed {
            self.last_allowed = Some(Instant::now());
        }
        is_allowed
    }
}
