//! Choosing which of the journal's changes go to the store together.
//!
//! A batch is a run of changes from the head of one queue, sent under one sequence number. The store
//! applies each number once. A batch's extent and number are recorded in the zone before it is sent, so
//! after a lost reply or a killed reader, exactly the same batch is sent again.
//!
//! - The *journal* is where changes wait in the zone for the store, in a queue for each metric. A queue's
//!   *head* is the oldest change that the store has not acknowledged, and its *tail* is where the next change
//!   will go.
//! - A batch is *open* from when it is recorded until the store acknowledges it.
//! - A *fingerprint* is the hash by which the journal names a metric.

use rustc_hash::FxHashMap;

use super::change::{Change, Delta};
use super::journal::Journal;
use super::queue::{BatchMarker, QueueId};
use crate::format::store_schema::Fingerprint;
use crate::store::Clock;
use crate::util::throttle::Throttle;

/// How much of a queue one batch may cover.
const MAX_BATCH_BYTES: u64 = 256 << 10;
/// The most that one metric's changes may [weigh](weight) in a batch. The store applies this much in one
/// atomic step, so a histogram's sum and bucket counts land in the same window. Such a step blocks Redis for
/// a few milliseconds at most.
const MAX_WEIGHT_PER_METRIC: usize = 500;

/// A batch that has been recorded in the journal, and is ready to send.
pub(super) struct Batch {
    pub(super) queue: QueueId,
    pub(super) marker: BatchMarker,
    /// The changes of each metric, in the order of the queue. Only the shared queue has several metrics.
    pub(super) changes: FxHashMap<Fingerprint, Vec<Change>>,
}

/// Returns a queue's open batch, or else opens a new one. Returns `None` if the queue is empty.
///
/// Damaged changes are left out, and logged at the rate that `loss_log` allows.
pub(super) fn next_batch(journal: &Journal, id: QueueId, loss_log: &mut Throttle) -> Option<Batch> {
    let queue = journal.queue(id);
    let open_batch = queue.open_batch();
    let head = queue.head();
    let limit = match open_batch {
        Some(batch) => batch.end,
        None => queue.tail(),
    };

    let mut end = head;
    let mut changes: FxHashMap<Fingerprint, Vec<Change>> = FxHashMap::default();
    let mut weights: FxHashMap<Fingerprint, usize> = FxHashMap::default();
    for entry in queue.entries(limit) {
        if let Some(change) = entry.change {
            let metric_weight = weights.entry(change.metric).or_default();
            *metric_weight += weight(&change.delta);
            let is_over_limit =
                *metric_weight > MAX_WEIGHT_PER_METRIC || entry.end.bytes_since(head) > MAX_BATCH_BYTES;
            // The limits give way in two cases. An open batch is sent again under its old number, so it must
            // have the same changes as before. And a new batch takes its first change however large that is,
            // or the change would never be sent.
            let may_end_here = open_batch.is_none() && end > head;
            if is_over_limit && may_end_here {
                break;
            }
            changes.entry(change.metric).or_default().push(change);
        } else if loss_log.allow() {
            log::error!("{} bytes of the journal are damaged, and are lost", entry.end.bytes_since(end));
        }
        end = entry.end;
    }

    if end <= head {
        return None;
    }
    let marker = open_batch.unwrap_or_else(|| journal.begin_batch(queue, end, min_sequence()));
    Some(Batch { queue: id, marker, changes })
}

/// Returns the lowest sequence number that a new batch may have: the system's time in milliseconds, times
/// 1,000.
///
/// If numbers only counted up from the previous batch, a zone that was restored from an old copy would reuse
/// some, and the store would take its new batches for repeats.
fn min_sequence() -> u64 {
    (Clock::default().now().0 as u64).saturating_mul(1000)
}

/// Estimates how much work a change is for the store, in units of one increment.
fn weight(delta: &Delta) -> usize {
    match delta {
        // `rest` is the float part of a counter's gain, which is kept apart from the integer part.
        Delta::Counter { rest: None, .. } => 1,
        Delta::Histogram { counts, .. } => 1 + counts.iter().filter(|&&count| count > 0).count(),
        Delta::Flow { .. } | Delta::Stock { .. } => 8,
        // This change ends all of a host's series of a gauge, so it must stay in order with the gauge's other
        // changes: a level that was set after it must not be ended by it. But a batch does not keep that
        // order, because its changes are regrouped by kind before they are sent. With the maximum weight,
        // this change leaves no room in its batch for another change of the gauge.
        Delta::InstanceEnded => MAX_WEIGHT_PER_METRIC,
        Delta::Counter { rest: Some(_), .. }
        | Delta::Summary(_)
        | Delta::Level(_)
        | Delta::SeriesEnded
        | Delta::Event(_) => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::journal::Reserve;
    use crate::flush::testing::TestFlush;
    use crate::store::Millis;

    fn append(journal: &Journal, delta: Delta) {
        let change = Change { metric: Fingerprint::LEDGER, at: Millis(1), key: "[]".into(), delta };
        // The empty slices are a series' words and its new flushed value. These changes update no series.
        journal.append(&change, &[], &[], Reserve::Denied, &mut Vec::new()).unwrap();
    }

    /// Acknowledges every batch in turn, and returns how many changes each had.
    fn batch_sizes(journal: &Journal) -> Vec<usize> {
        let mut sizes = Vec::new();
        while let Some(batch) = next_batch(journal, QueueId::LEDGER, &mut Throttle::default()) {
            sizes.push(batch.changes.values().map(Vec::len).sum());
            journal.end_batch(journal.queue(batch.queue), batch.marker);
        }
        sizes
    }

    #[test]
    fn a_batch_ends_when_one_metric_reaches_its_weight() {
        let flush = TestFlush::new();
        let journal = &flush.context.journal;
        for _ in 0..600 {
            append(journal, Delta::Level(1.0));
        }
        // A level (a gauge's value) weighs 2, so 250 of them reach the limit of 500.
        assert_eq!(batch_sizes(journal), [250, 250, 100]);
    }

    #[test]
    fn the_end_of_an_instance_shares_no_batch_with_levels_of_its_gauge() {
        let flush = TestFlush::new();
        let journal = &flush.context.journal;
        for delta in [Delta::Level(1.0), Delta::InstanceEnded, Delta::Level(2.0)] {
            append(journal, delta);
        }
        assert_eq!(batch_sizes(journal), [1, 1, 1]);
    }

    #[test]
    fn an_unacknowledged_batch_comes_again_unchanged_although_the_journal_has_grown() {
        let flush = TestFlush::new();
        let journal = &flush.context.journal;
        append(journal, Delta::Level(1.0));
        let first = next_batch(journal, QueueId::LEDGER, &mut Throttle::default()).unwrap();
        append(journal, Delta::Level(2.0));

        let repeat = next_batch(journal, QueueId::LEDGER, &mut Throttle::default()).unwrap();
        assert_eq!(repeat.marker, first.marker);
        assert_eq!(repeat.changes, first.changes);
    }
}
