//! What the sender, the thread that takes the journal to the store, tells the other threads.
//!
//! The *journal* is the zone's queue of changes that wait for the store. The status has two users:
//!
//! - The *checkpointer* moves the series' changes into the journal, in steps called *checkpoints*. It needs
//!   to know whether the store is down, or has just come back.
//! - The *shipper* moves finished windows from the store to the sink. It needs to know which windows this
//!   host has flushed completely, and when this host has added a metric to the store's list of metrics (an
//!   *announcement*).

use std::time::Instant;

use parking_lot::Mutex;

use crate::store::Millis;

/// The sender's progress and its view of the store's health. Only the sender changes it.
#[derive(Default)]
pub(crate) struct SenderStatus {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The time of the latest checkpoint whose journal entries are all in the store. An outage clears it.
    flushed_through: Option<Millis>,
    /// Why the store is down, or `None` if it is up.
    error: Option<String>,
    recovery_count: u64,
    /// After an outage, shipping waits for this moment, while the other hosts send their backlogs.
    resume_shipping_at: Option<Instant>,
    announcement_count: u64,
}

impl SenderStatus {
    pub(crate) fn is_store_down(&self) -> bool {
        self.state.lock().error.is_some()
    }

    /// Returns why the store is down, if it is.
    pub(crate) fn error(&self) -> Option<String> {
        self.state.lock().error.clone()
    }

    /// Returns how many times the store has come back after an outage. When this goes up, the checkpointer
    /// resends the values of gauges, since the store may have come back empty. It leaves out the gauges that
    /// expire, because resending would put off their expiry.
    pub(super) fn recovery_count(&self) -> u64 {
        self.state.lock().recovery_count
    }

    /// Returns a number that goes up whenever this host adds to the store's list of metrics. The
    /// shipper then reads that list again.
    pub(crate) fn announcement_count(&self) -> u64 {
        self.state.lock().announcement_count
    }

    /// Returns the time before which windows may ship, as far as this host's flush is concerned.
    ///
    /// This is `None` before the first flush, during an outage, and in the pause that follows one.
    pub(crate) fn shippable_through(&self) -> Option<Millis> {
        let state = self.state.lock();
        let is_paused = state.resume_shipping_at.is_some_and(|resume_at| Instant::now() < resume_at);
        if is_paused { None } else { state.flushed_through }
    }

    /// Whether a flush has succeeded, and shipping has never been paused by an outage. The shipper waits for
    /// this at start-up, so that it can begin as soon as the first flush is in the store.
    pub(crate) fn has_flushed_without_outage(&self) -> bool {
        let state = self.state.lock();
        state.flushed_through.is_some() && state.resume_shipping_at.is_none()
    }

    /// Records that a call to the store has failed.
    pub(super) fn record_failure(&self, cause: String) {
        let mut state = self.state.lock();
        state.error = Some(cause);
        state.flushed_through = None;
    }

    /// Records that the store has answered, and returns whether this ends an outage.
    pub(super) fn record_success(&self) -> bool {
        let mut state = self.state.lock();
        let was_down = state.error.take().is_some();
        if was_down {
            state.recovery_count += 1;
        }
        was_down
    }

    /// Records that the checkpoint made at `time` is in the store. If this is the first since an
    /// outage, `resume_shipping_at` is the end of the pause in shipping.
    pub(super) fn record_flushed(&self, time: Millis, resume_shipping_at: Option<Instant>) {
        let mut state = self.state.lock();
        state.flushed_through = Some(time);
        if resume_shipping_at.is_some() {
            state.resume_shipping_at = resume_shipping_at;
        }
    }

    pub(super) fn record_announcement(&self) {
        self.state.lock().announcement_count += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn nothing_ships_during_an_outage_or_the_pause_after_it() {
        let status = SenderStatus::default();
        status.record_flushed(Millis(1), None);
        assert_eq!(status.shippable_through(), Some(Millis(1)));

        status.record_failure("connection refused".into());
        assert_eq!(status.shippable_through(), None);

        assert!(status.record_success());
        status.record_flushed(Millis(2), Some(Instant::now() + Duration::from_secs(3600)));
        status.record_flushed(Millis(3), None);
        assert_eq!(status.shippable_through(), None);

        status.record_flushed(Millis(4), Some(Instant::now()));
        assert_eq!(status.shippable_through(), Some(Millis(4)));
    }
}
