//! How a checkpoint shares out the room in the journal, so that a metric which the store does not take cannot
//! keep the others from being flushed.
//!
//! The *journal* is where changes wait in the zone for the store, in a queue for each metric. A queue is
//! *delayed* while the store fails to take its changes. A *checkpoint* is the step of a flush that moves the
//! series' changes into the journal.

use super::context::FlushContext;
use super::journal::Reserve;
use super::queue::QueueId;
use super::sender_status::DelayedQueues;
use crate::format::store_schema::Fingerprint;

/// The state of the journal at the start of a checkpoint.
pub(super) struct JournalRoom {
    delayed: DelayedQueues,
    /// How many of the journal's pages the delayed queues have.
    delayed_pages: u64,
    /// Whether the journal is more than a quarter full.
    is_filling_up: bool,
}

impl JournalRoom {
    pub(super) fn measure(context: &FlushContext) -> JournalRoom {
        let journal = &context.journal;
        let delayed = context.sender_status.delayed_queues();
        let delayed_queues = journal.queues().into_iter().filter(|queue| delayed.contains(queue.id));
        JournalRoom {
            delayed_pages: delayed_queues.map(|queue| queue.page_count()).fold(0, u64::saturating_add),
            delayed,
            is_filling_up: journal.backlog_bytes() > journal.capacity_bytes() / 4,
        }
    }

    pub(super) fn is_delayed(&self, metric: Fingerprint) -> bool {
        self.delayed.contains(QueueId::Metric(metric))
    }

    pub(super) fn reserve_for(&self, metric: Fingerprint) -> Reserve {
        if self.is_delayed(metric) {
            Reserve::Denied
        } else {
            Reserve::Allowed { delayed_pages: self.delayed_pages }
        }
    }

    /// Whether to leave a metric's changes in their series until their window ends. A series then takes room
    /// in the journal once for each window, and not once for each checkpoint, so the journal lasts much longer.
    pub(super) fn should_conserve(&self, metric: Fingerprint) -> bool {
        self.is_filling_up && self.is_delayed(metric)
    }
}
