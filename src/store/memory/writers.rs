//! Recognises a batch of writes that is sent to the memory store a second time, so that it takes effect once.
//!
//! A [`BatchId`] names the batch's writer and gives its sequence number. A long batch is applied in numbered
//! parts, and each part is tracked by itself. If a sender stops after part 0 and the batch is sent again,
//! part 0 is then skipped and part 1 is applied. `redis/scripts/lib/once.lua` does the same job for the Redis
//! store.
//!
//! In this file, a *writer* is not a worker process. It is the source of the batches, which for a flush is
//! the zone, identified by its UUID. A *refusal* is an operation that the store would not apply, with the
//! reason.

use std::collections::HashMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::batch::{Refusals, WRITER_TTL};
use crate::store::writes::BatchId;

/// The latest batch that each writer has sent to one metric.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct WriterHistory {
    latest_batches: HashMap<Uuid, LatestBatch>,
}

#[derive(Serialize, Deserialize)]
struct LatestBatch {
    sequence: u64,
    /// The refusals of each part that has been applied, by the part's number. If the part is sent again, the
    /// caller gets the same refusals.
    applied_parts: HashMap<usize, Refusals>,
    /// When the batch first arrived, or when the store was last loaded from a file. Once that is `WRITER_TTL`
    /// ago, the writer has expired and may be forgotten.
    #[serde(skip, default = "Instant::now")]
    received_at: Instant,
}

/// Whether a part of a batch has arrived before.
pub(super) enum Arrival {
    /// The part has to be applied, and then reported to [`WriterHistory::finish_part`].
    First,
    /// The part must not be applied, and the caller gets these refusals. The list is empty if the writer has
    /// sent a later batch since, because only the latest batch's refusals are kept.
    Repeat(Refusals),
}

impl WriterHistory {
    /// Checks whether a part has arrived before. If its batch is new, that becomes the writer's latest.
    pub(super) fn begin_part(&mut self, id: BatchId, part_number: usize) -> Arrival {
        match self.latest_batches.get(&id.writer) {
            Some(latest) if id.sequence < latest.sequence => return Arrival::Repeat(Refusals::new()),
            Some(latest) if id.sequence == latest.sequence => {
                return match latest.applied_parts.get(&part_number) {
                    Some(refusals) => Arrival::Repeat(refusals.clone()),
                    None => Arrival::First,
                };
            }
            Some(_) => {}
            // The map grows only when a new writer appears, so that is the time to drop expired writers.
            None => self.latest_batches.retain(|_, latest| latest.received_at.elapsed() < WRITER_TTL),
        }
        let batch =
            LatestBatch { sequence: id.sequence, applied_parts: HashMap::new(), received_at: Instant::now() };
        self.latest_batches.insert(id.writer, batch);
        Arrival::First
    }

    /// Records that a part has been applied, and which of its operations were refused.
    pub(super) fn finish_part(&mut self, id: BatchId, part_number: usize, refusals: Refusals) {
        if let Some(latest) = self.latest_batches.get_mut(&id.writer) {
            latest.applied_parts.insert(part_number, refusals);
        }
    }
}
