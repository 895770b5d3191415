//! The marks that wait to be measured.
//!
//! A [mark](super::marks) is a record in the zone that asks for a tenant's resources to be measured
//! again by the application's callback. The flush finds the marks and queues their keys here. The callback
//! may be slow, so a separate thread, the *usage thread*, calls it. In each *round*, that thread takes all
//! the keys that are waiting, and measures them.

use std::collections::BTreeSet;

use parking_lot::Mutex;

/// The key of a mark: a tenant and a resource, a tenant alone, or nothing at all for "everything".
type MarkKey = Vec<String>;

/// The keys of the marks that the flush has found, and the usage thread's progress with them.
#[derive(Default)]
pub(crate) struct MeasureQueue {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A set, because every flush finds a mark again until it has been dealt with.
    waiting: BTreeSet<MarkKey>,
    is_in_round: bool,
    finished_rounds: u64,
}

impl MeasureQueue {
    pub(super) fn push(&self, key: MarkKey) {
        self.state.lock().waiting.insert(key);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().waiting.is_empty()
    }

    /// Starts a round of measuring, and takes all the keys that are waiting.
    pub(crate) fn begin_round(&self) -> BTreeSet<MarkKey> {
        let mut state = self.state.lock();
        state.is_in_round = true;
        std::mem::take(&mut state.waiting)
    }

    pub(crate) fn end_round(&self) {
        let mut state = self.state.lock();
        state.is_in_round = false;
        state.finished_rounds += 1;
    }

    pub(crate) fn finished_rounds(&self) -> u64 {
        self.state.lock().finished_rounds
    }

    /// Returns what [`MeasureQueue::finished_rounds`] will be once every key queued so far has been tried.
    /// A read of the ledger can wait for that count, so that its answer includes those measurements.
    pub(crate) fn rounds_when_drained(&self) -> u64 {
        let state = self.state.lock();
        let current_round = u64::from(state.is_in_round);
        let next_round = u64::from(!state.waiting.is_empty());
        state.finished_rounds + current_round + next_round
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_queued_during_a_round_needs_another_round() {
        let queue = MeasureQueue::default();
        assert_eq!(queue.rounds_when_drained(), 0);

        queue.push(vec!["acme".into()]);
        assert_eq!(queue.begin_round().len(), 1);
        assert_eq!(queue.rounds_when_drained(), 1);

        queue.push(vec!["initech".into()]);
        queue.end_round();
        assert_eq!(queue.finished_rounds(), 1);
        assert_eq!(queue.rounds_when_drained(), 2);
    }
}
