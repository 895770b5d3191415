//! What the checkpointer tells the sender.
//!
//! The flush has two stages, with the *journal*, a queue in the zone, between them. The checkpointer moves
//! changes from the series into the journal, and the sender takes them from there to the store. A
//! *checkpoint* is one run of the checkpointer over all the series that have changed.
//!
//! Through the types here, the sender learns that a checkpoint has been made, and which windows may ship once
//! its changes have been sent.

use parking_lot::Mutex;

use super::journal::Offset;
use crate::store::Millis;

/// The position in the journal at which a checkpoint ended.
///
/// Once the store has acknowledged the journal up to `tail`, the sender has *passed* the barrier, and the
/// windows before `time` may ship.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Barrier {
    /// The time of the checkpoint.
    pub(super) time: Millis,
    /// The end of the journal after the checkpoint.
    pub(super) tail: Offset,
    /// How many requests for an immediate flush had been made before the checkpoint began. Passing a complete
    /// barrier tells those who made the requests that their flush is done.
    pub(super) requests_seen: u64,
    /// Whether the checkpoint moved every change into the journal, which it cannot if the journal fills up.
    /// Only then does passing the barrier mean that everything written before `time` is in the store.
    pub(super) is_complete: bool,
}

/// News of the checkpoints that this process has made. The checkpointer writes it, and the sender reads it.
#[derive(Default)]
pub(super) struct CheckpointFeed {
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    checkpoint_count: u64,
    requests_seen: u64,
    /// The newest barrier, until the sender takes it. A newer barrier implies every older one.
    barrier: Option<Barrier>,
}

impl CheckpointFeed {
    /// Records a checkpoint. If `barrier` is `None`, the previous barrier stays waiting for the sender.
    ///
    /// A checkpoint that left changes behind in their series has no barrier, so that their windows do not
    /// ship without them. The exception is a lasting overload, in which that rule would stop shipping for
    /// good.
    pub(super) fn publish(&self, requests_seen: u64, barrier: Option<Barrier>) {
        let mut latest = self.latest.lock();
        latest.checkpoint_count += 1;
        latest.requests_seen = requests_seen;
        if barrier.is_some() {
            latest.barrier = barrier;
        }
    }

    /// Returns how many checkpoints have been published. The idle sender wakes when this changes.
    pub(super) fn checkpoint_count(&self) -> u64 {
        self.latest.lock().checkpoint_count
    }

    /// Returns how many requests for an immediate flush had been made before the latest checkpoint.
    pub(super) fn requests_seen(&self) -> u64 {
        self.latest.lock().requests_seen
    }

    pub(super) fn has_barrier(&self) -> bool {
        self.latest.lock().barrier.is_some()
    }

    pub(super) fn take_barrier(&self) -> Option<Barrier> {
        self.latest.lock().barrier.take()
    }

    /// Gives back a barrier that the sender took and could not pass, unless a newer one is waiting.
    pub(super) fn return_barrier(&self, barrier: Barrier) {
        self.latest.lock().barrier.get_or_insert(barrier);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn barrier_at(time: i64) -> Barrier {
        Barrier { time: Millis(time), tail: Offset::default(), requests_seen: 0, is_complete: true }
    }

    #[test]
    fn a_checkpoint_without_a_barrier_leaves_the_previous_one_waiting() {
        let feed = CheckpointFeed::default();
        feed.publish(0, Some(barrier_at(1)));
        feed.publish(0, None);
        assert_eq!(feed.take_barrier(), Some(barrier_at(1)));
        assert_eq!(feed.take_barrier(), None);
    }

    #[test]
    fn a_returned_barrier_does_not_replace_a_newer_one() {
        let feed = CheckpointFeed::default();
        feed.publish(0, Some(barrier_at(2)));
        feed.return_barrier(barrier_at(1));
        assert_eq!(feed.take_barrier(), Some(barrier_at(2)));
    }
}
