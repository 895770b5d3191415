//! How far the sender has got with one metric, and what that means for shipping the metric.
//!
//! The *sender* is the thread that takes changes from the journal to the store. It tracks its other calls to
//! the store in the same way as a metric's. A [`Barrier`] marks the point at which a *checkpoint*, one run of
//! moving changes into the journal, ended. The sender *passes* a barrier when the store has acknowledged
//! everything up to that point.

use std::time::{Duration, Instant};

use super::barrier::Barrier;
use super::settings::FlushSettings;
use crate::store::{Millis, StoreError};

/// Which of a metric's windows may ship, as far as this host's flush is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clearance {
    /// Nothing may ship. That is so before the first flush, during an outage, and in the pause after one.
    Wait,
    /// This host's changes from before this time are in the store.
    FlushedThrough(Millis),
    /// The store answers, but has refused the metric's changes ever `since`. That is what a full store does,
    /// and only shipping makes room in it.
    Refused { flushed_through: Millis, since: Instant },
}

/// A failed attempt to send.
#[derive(Clone)]
pub(super) struct Failure {
    pub(super) error: StoreError,
    /// What the failure delays, such as "the metric requests". This is `None` if it delays everything.
    pub(super) subject: Option<String>,
    /// How many requests for an immediate flush the sender had seen when the attempt failed.
    pub(super) requests_seen: u64,
    /// The time of the oldest change that could not be sent, if the attempt was to send changes.
    pub(super) oldest_change: Option<Millis>,
    pub(super) at: Instant,
}

/// The sender's progress with one metric, or with one other kind of call.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The barrier that the sender is working towards. It takes no newer one until it has passed this one, or
    /// else a steady stream of checkpoints could keep it from ever passing any.
    current: Option<Barrier>,
    /// The newest barrier, if that is later than `current`.
    next: Option<Barrier>,
    /// The latest barrier that has been passed.
    passed: Option<Barrier>,
    /// The latest complete barrier that has been passed.
    completed: Option<Barrier>,
    /// The latest attempt, if that failed, and when the current run of failures began.
    failure: Option<(Failure, Instant)>,
    /// When an attempt succeeded after a failure. This is cleared once the backlog has been sent.
    recovered_at: Option<Instant>,
    /// When the backlog of the latest outage had been sent, and for how long shipping waits from then on.
    pause: Option<(Instant, Duration)>,
}

impl Progress {
    pub(super) fn add_barrier(&mut self, barrier: Barrier) {
        // After a failure, the next attempt works towards the newest barrier, which covers the whole backlog.
        if self.current.is_none() || self.failure.is_some() {
            self.current = Some(barrier);
            self.next = None;
        } else {
            self.next = Some(barrier);
        }
    }

    /// Passes the barriers up to `position`, through which the store has acknowledged everything.
    pub(super) fn advance(&mut self, position: u64, settings: &FlushSettings) {
        while let Some(barrier) = self.current.take_if(|barrier| barrier.position <= position) {
            self.current = self.next.take();
            self.passed = Some(barrier);
            if barrier.is_complete {
                self.completed = Some(barrier);
            }
            if let Some(recovered_at) = self.recovered_at.take() {
                // The other hosts presumably need as long to send their backlogs as this host did.
                let length = recovered_at.elapsed().saturating_add(settings.pause_after_outage());
                self.pause = Some((Instant::now(), length));
            }
        }
    }

    /// Records that an attempt has succeeded, and returns whether the previous one had failed.
    pub(super) fn record_success(&mut self) -> bool {
        let has_recovered = self.failure.take().is_some();
        if has_recovered {
            self.recovered_at = Some(Instant::now());
        }
        has_recovered
    }

    pub(super) fn record_failure(&mut self, failure: Failure) {
        let since = match &self.failure {
            Some((previous, since)) if is_refusal(previous) == is_refusal(&failure) => *since,
            _ => failure.at,
        };
        self.failure = Some((failure, since));
        if let Some(newest) = self.next.take() {
            self.current = Some(newest);
        }
    }

    /// Returns the latest attempt, if that failed.
    pub(super) fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref().map(|(failure, _)| failure)
    }

    /// Whether there is a barrier that has not been passed.
    pub(super) fn has_barrier(&self) -> bool {
        self.current.is_some()
    }

    /// Returns the latest complete barrier that has been passed.
    pub(super) fn completed(&self) -> Option<Barrier> {
        self.completed
    }

    /// Returns how many requests for an immediate flush have been either served or failed here.
    pub(super) fn requests_answered(&self) -> u64 {
        let served = self.completed.map_or(0, |barrier| barrier.requests_seen);
        let failed = self.failure().map_or(0, |failure| failure.requests_seen);
        served.max(failed)
    }

    /// Whether this has completed the checkpoint with the given number, and has no outage left to get over.
    pub(super) fn is_up_to_date(&self, checkpoint: u64) -> bool {
        let has_completed = self.completed.is_some_and(|barrier| barrier.checkpoint == checkpoint);
        has_completed && !self.is_in_outage()
    }

    /// Whether attempts fail, or the backlog of earlier failures is being sent, or shipping is paused after it.
    fn is_in_outage(&self) -> bool {
        let is_paused = self.pause.is_some_and(|(began, length)| began.elapsed() < length);
        self.failure.is_some() || self.recovered_at.is_some() || is_paused
    }

    pub(super) fn clearance(&self) -> Clearance {
        if let Some((failure, since)) = &self.failure
            && is_refusal(failure)
            && let Some(flushed_through) = failure.oldest_change
        {
            return Clearance::Refused { flushed_through, since: *since };
        }
        match self.passed {
            Some(barrier) if !self.is_in_outage() => Clearance::FlushedThrough(barrier.time),
            _ => Clearance::Wait,
        }
    }
}

/// Whether the store was reached, and said no.
fn is_refusal(failure: &Failure) -> bool {
    !matches!(failure.error, StoreError::Unavailable(_))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::testing::{MINUTE, failure};

    /// Returns the barrier of a checkpoint whose number, time and position are all `number`.
    fn barrier(number: u64) -> Barrier {
        let time = Millis(number as i64);
        Barrier { checkpoint: number, time, position: number, requests_seen: 0, is_complete: true }
    }

    fn settings() -> FlushSettings {
        FlushSettings { grace: 60 * MINUTE, ..FlushSettings::default() }
    }

    #[test]
    fn newer_barriers_do_not_keep_the_current_one_from_being_passed() {
        let mut progress = Progress::default();
        for number in 1..=3 {
            progress.add_barrier(barrier(number));
        }
        assert_eq!(progress.clearance(), Clearance::Wait);
        progress.advance(2, &settings());
        assert_eq!(progress.clearance(), Clearance::FlushedThrough(Millis(1)));
        progress.advance(3, &settings());
        assert!(progress.is_up_to_date(3));
    }

    #[test]
    fn nothing_ships_during_an_outage_or_the_pause_after_it() {
        let mut progress = Progress::default();
        progress.add_barrier(barrier(1));
        progress.advance(1, &settings());
        progress.add_barrier(barrier(2));
        progress.record_failure(failure(StoreError::Unavailable("connection refused".into())));
        assert_eq!(progress.clearance(), Clearance::Wait);

        assert!(progress.record_success());
        assert_eq!(progress.clearance(), Clearance::Wait);
        progress.advance(2, &settings());
        assert_eq!(progress.clearance(), Clearance::Wait);

        progress.pause = Some((Instant::now(), Duration::ZERO));
        assert_eq!(progress.clearance(), Clearance::FlushedThrough(Millis(2)));
    }

    #[test]
    fn a_store_that_refuses_changes_may_ship_the_windows_before_them() {
        let mut progress = Progress::default();
        let refusal =
            || Failure { oldest_change: Some(Millis(7)), ..failure(StoreError::Rejected("full".into())) };
        let first = refusal();
        let since = first.at;
        progress.record_failure(first);
        progress.record_failure(refusal());
        assert_eq!(progress.clearance(), Clearance::Refused { flushed_through: Millis(7), since });
    }
}
