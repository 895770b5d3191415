//! What the checkpointer tells the sender.
//!
//! The flush has two stages, with the *journal* between them, which has a queue in the zone for each metric.
//! The checkpointer moves changes from the series into the journal, and the sender takes them from there to
//! the store. A *checkpoint* is one run of the checkpointer over all the series that have changed.
//!
//! Through the types here, the sender learns that a checkpoint has been made, and which windows may ship once
//! its changes have been sent.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::queue::{Offset, QueueId};
use crate::store::Millis;

/// The point in one metric's queue, or in some other sequence of calls to the store, at which a checkpoint
/// ended.
///
/// Once the store has acknowledged everything up to `position`, the sender has *passed* the barrier, and the
/// metric's windows before `time` may ship.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Barrier {
    /// The number of the checkpoint among those of this process, counted from 1.
    pub(super) checkpoint: u64,
    /// The time of the checkpoint.
    pub(super) time: Millis,
    /// For a queue, this is the offset of its tail after the checkpoint.
    pub(super) position: u64,
    /// How many requests for an immediate flush had been made before the checkpoint began.
    pub(super) requests_seen: u64,
    /// Whether the checkpoint moved every change of the metric into the journal, which it cannot if the
    /// journal fills up. Only then does passing the barrier mean that all of the metric's writes from before
    /// `time` are in the store.
    pub(super) is_complete: bool,
}

/// How much of one metric's changes a checkpoint has moved into the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    Complete,
    /// Some changes still wait in their series, so their windows must not ship yet.
    Partial,
    /// The checkpoints have been partial for so long that the windows must ship anyway, or none ever would.
    Overloaded,
}

/// One queue, as a checkpoint left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct QueueState {
    pub(super) tail: Offset,
    pub(super) coverage: Coverage,
}

/// The result of one checkpoint.
pub(super) struct Checkpoint {
    /// The number of the checkpoint among those of this process, counted from 1.
    pub(super) number: u64,
    pub(super) time: Millis,
    /// How many requests for an immediate flush had been made before the checkpoint began.
    pub(super) requests_seen: u64,
    /// The queues of the metrics that have changes which are not in the store. Any other metric is up to date.
    pub(super) queues: FxHashMap<QueueId, QueueState>,
}

impl Checkpoint {
    /// Returns a complete barrier at `position`.
    pub(super) fn barrier_at(&self, position: u64) -> Barrier {
        let Checkpoint { number, time, requests_seen, .. } = *self;
        Barrier { checkpoint: number, time, position, requests_seen, is_complete: true }
    }

    /// Returns this checkpoint's barrier in one queue, or `None` if the metric's windows must wait for a later
    /// checkpoint.
    pub(super) fn barrier_in(&self, queue: QueueId) -> Option<Barrier> {
        let Some(state) = self.queues.get(&queue) else { return Some(self.barrier_at(0)) };
        let is_complete = match state.coverage {
            Coverage::Complete => true,
            Coverage::Overloaded => false,
            Coverage::Partial => return None,
        };
        Some(Barrier { is_complete, ..self.barrier_at(state.tail.0) })
    }
}

/// Passes checkpoints from the checkpointer to the sender. A newer checkpoint implies every older one, so only
/// the newest is kept.
#[derive(Default)]
pub(super) struct CheckpointFeed {
    newest: Mutex<Option<Checkpoint>>,
}

impl CheckpointFeed {
    pub(super) fn publish(&self, checkpoint: Checkpoint) {
        *self.newest.lock() = Some(checkpoint);
    }

    pub(super) fn has_news(&self) -> bool {
        self.newest.lock().is_some()
    }

    pub(super) fn take(&self) -> Option<Checkpoint> {
        self.newest.lock().take()
    }
}
