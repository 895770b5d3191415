//! Deciding when the next checkpoint is due. A checkpoint moves the zone's changes into the journal, which is
//! the zone's queue for the store.
//!
//! A checkpoint is made at the flush interval, at the end of every window, and whenever a process asks
//! for an immediate flush. The reclaim thread makes checkpoints between its slices of reclaim work.
//! A reclaim pass is one sweep over the whole zone, and takes many such slices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shmeter_shm::Reclaimer;

use super::capture::CheckpointOutcome;
use super::checkpoint::Checkpointer;
use super::context::FlushContext;
use crate::Events;
use crate::store::Millis;

/// The time between checkpoints, and between reclaim passes, while the journal is short of room, or events
/// and usage are filling the zone quickly.
const URGENT_INTERVAL: Duration = Duration::from_millis(50);
/// About how much of the zone an event or a series of usage takes. A series of usage holds a tenant's flow or
/// stock on its way to the ledger. Both are *short-lived* records, because they only wait in the zone to be
/// flushed.
const SHORT_LIVED_RECORD_BYTES: f64 = 128.0;
/// About how long such a record stays in the zone at the usual pace of checkpoints and passes.
const SHORT_LIVED_RECORD_SECONDS: f64 = 3.0;

/// Runs a [`Checkpointer`] on time.
pub(crate) struct CheckpointScheduler {
    context: Arc<FlushContext>,
    pub(crate) checkpointer: Checkpointer,
    last: Option<LastCheckpoint>,
}

impl CheckpointScheduler {
    pub(crate) fn new(context: Arc<FlushContext>) -> CheckpointScheduler {
        CheckpointScheduler { checkpointer: Checkpointer::new(context.clone()), context, last: None }
    }

    /// Returns how long the reclaim thread may pause before it goes on reclaiming. Space is freed only by
    /// a reclaim pass, so while room is short, more checkpoints alone would not help.
    pub(crate) fn max_reclaim_pause(&self) -> Duration {
        let is_urgent = self.last.as_ref().is_some_and(|last| last.is_urgent);
        if is_urgent { URGENT_INTERVAL } else { Duration::MAX }
    }

    /// Makes a checkpoint if one is due, and returns the time until the next one is.
    pub(crate) fn run_if_due(&mut self, reclaimer: &mut Reclaimer) -> Duration {
        if self.time_until_due(reclaimer).is_zero() {
            self.run_now(reclaimer);
        }
        self.time_until_due(reclaimer)
    }

    fn time_until_due(&self, reclaimer: &Reclaimer) -> Duration {
        let Some(last) = &self.last else { return Duration::ZERO };
        let current = Conditions {
            time: self.context.settings.clock.now(),
            request_count: self.context.journal.request_count(),
            is_between_passes: reclaimer.is_between_passes(),
        };
        last.time_until_next(&current, self.context.settings.interval)
    }

    /// Makes a checkpoint, whether or not one is due.
    pub(crate) fn run_now(&mut self, reclaimer: &mut Reclaimer) -> CheckpointOutcome {
        let began = Instant::now();
        let time = self.context.settings.clock.now();
        // A checkpoint fails only if the zone cannot be read, which happens only to a zone that was opened
        // read-only.
        let outcome = self.checkpointer.checkpoint(reclaimer, time).unwrap_or_default();

        let is_urgent = outcome.is_short_of_room || self.are_short_lived_records_crowding(outcome, began);
        self.last = Some(LastCheckpoint {
            began,
            took: began.elapsed(),
            conditions: Conditions {
                time,
                request_count: self.checkpointer.requests_seen(),
                is_between_passes: reclaimer.is_between_passes(),
            },
            next_window_end: self.checkpointer.next_window_end(time),
            is_urgent,
        });
        outcome
    }

    /// Whether events and usage come so fast that, at the usual pace, their records would take more than a
    /// quarter of `Events::byte_limit`, the space that the waiting events of one metric may take in the zone.
    /// `outcome` is that of the checkpoint which started at `began`.
    fn are_short_lived_records_crowding(&self, outcome: CheckpointOutcome, began: Instant) -> bool {
        let seconds_since_last = match &self.last {
            Some(last) => (began - last.began).as_secs_f64(),
            // The first checkpoint has no earlier one to measure from, so it assumes the default interval.
            None => 1.0,
        };
        let bytes_per_second =
            outcome.short_lived_records as f64 * SHORT_LIVED_RECORD_BYTES / seconds_since_last;
        let expected_bytes = bytes_per_second * SHORT_LIVED_RECORD_SECONDS;
        expected_bytes > Events::byte_limit(self.context.metrics.zone()) as f64 / 4.0
    }
}

/// The things that can make a checkpoint due, as they stand at one moment.
#[derive(Clone, Copy)]
struct Conditions {
    /// The time of day, by the flush's clock.
    time: Millis,
    /// How many requests for an immediate flush have been made in all. A change in this count shows a new
    /// request.
    request_count: u64,
    /// Whether no reclaim pass is under way.
    is_between_passes: bool,
}

/// What is remembered of the latest checkpoint.
struct LastCheckpoint {
    began: Instant,
    took: Duration,
    conditions: Conditions,
    next_window_end: Millis,
    /// Whether room was short, so that the next checkpoint should come early.
    is_urgent: bool,
}

impl LastCheckpoint {
    /// Returns how long it is until the next checkpoint, or zero if that is due.
    fn time_until_next(&self, current: &Conditions, interval: Duration) -> Duration {
        // After the clock steps back, `next_window_end` may no longer be the end of the current window.
        let has_clock_gone_back = current.time < self.conditions.time;
        let has_new_request = current.request_count != self.conditions.request_count;
        // A changed series cannot expire until it is off the zone's list of changed series, and only a
        // checkpoint between two reclaim passes takes it off. So a checkpoint made during a pass is followed
        // by another as soon as the pass ends.
        let has_pass_ended = current.is_between_passes && !self.conditions.is_between_passes;
        if has_clock_gone_back || has_new_request || has_pass_ended {
            return Duration::ZERO;
        }
        let interval = if self.is_urgent { interval.min(URGENT_INTERVAL) } else { interval };
        // Checkpoints that take longer than the interval would leave no time for the reclaim pass, without which
        // the journal's space is not freed.
        let interval = interval.max(2 * self.took);
        let until_interval_ends = interval.saturating_sub(self.began.elapsed());
        let until_window_ends = self.next_window_end.since(current.time);
        until_interval_ends.min(until_window_ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const DURING_A_PASS: Conditions =
        Conditions { time: Millis(50_000), request_count: 4, is_between_passes: false };

    fn last_checkpoint() -> LastCheckpoint {
        LastCheckpoint {
            began: Instant::now(),
            took: Duration::ZERO,
            conditions: DURING_A_PASS,
            next_window_end: Millis(60_000),
            is_urgent: false,
        }
    }

    #[test]
    fn the_end_of_a_window_comes_before_a_longer_interval() {
        assert_eq!(last_checkpoint().time_until_next(&DURING_A_PASS, HOUR), Duration::from_secs(10));
    }

    #[test]
    fn a_request_a_clock_step_or_the_end_of_a_pass_makes_a_checkpoint_due() {
        for current in [
            Conditions { request_count: 5, ..DURING_A_PASS },
            Conditions { time: Millis(49_999), ..DURING_A_PASS },
            Conditions { time: Millis(60_000), ..DURING_A_PASS },
            Conditions { is_between_passes: true, ..DURING_A_PASS },
        ] {
            assert_eq!(last_checkpoint().time_until_next(&current, HOUR), Duration::ZERO);
        }
    }

    #[test]
    fn a_slow_checkpoint_is_followed_by_as_long_a_pause() {
        let last = LastCheckpoint { took: HOUR, ..last_checkpoint() };
        assert_eq!(last.time_until_next(&DURING_A_PASS, URGENT_INTERVAL), Duration::from_secs(10));
    }

    #[test]
    fn a_shortage_of_room_shortens_the_interval() {
        let last = LastCheckpoint { is_urgent: true, ..last_checkpoint() };
        assert!(last.time_until_next(&DURING_A_PASS, HOUR) <= URGENT_INTERVAL);
    }
}
