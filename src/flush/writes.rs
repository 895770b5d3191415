//! Turning a batch of the journal's changes into calls to the store.
//!
//! The store has one call for each kind of write, so the changes are first sorted by kind. The store
//! recognises a repeated batch by its id alone, so the same batch must always give the same calls. Otherwise
//! a write that only the retry contained would be ignored as a repeat, and lost.
//!
//! The *journal* is the zone's queue of changes that wait for the store. A *batch* is a run of those changes
//! that is sent under one id. A gauge's *level* is its current value. The store carries a level forward from
//! window to window, until the series is *ended* because it was deleted or its host no longer flushes it.

use std::borrow::Cow;

use uuid::Uuid;

use super::change::{Change, Delta};
use super::levels;
use super::series_key::{self, SUM_SUFFIX};
use crate::format::store_schema::StoreSchema;
use crate::store::{
    Address, Append, BatchId, Field, Increment, LevelMode, LevelWrite, Millis, Observation, Receipt, Record,
    Refusal, Result, Store, SummaryStats,
};
use crate::util::crash;

/// A metric that changes are written to.
pub(super) struct StoreMetric {
    pub(super) schema: StoreSchema,
    /// The metric's name in the store. It contains a hash of the schema, so it is worked out only once.
    pub(super) store_name: String,
}

impl StoreMetric {
    pub(super) fn new(schema: StoreSchema) -> StoreMetric {
        StoreMetric { store_name: schema.store_name(), schema }
    }
}

/// A write that the store has refused, and that is therefore lost. The rest of its batch was applied.
pub(super) struct RefusedWrite {
    /// The metric's own name.
    pub(super) metric: String,
    pub(super) key: String,
    pub(super) refusal: Refusal,
}

/// A value for one cell, which is what the store holds for one key of one metric in one window.
struct CellWrite<'a, T> {
    metric: &'a StoreMetric,
    window: Millis,
    key: Cow<'a, str>,
    value: T,
}

impl<'a, T> CellWrite<'a, T> {
    /// A write to the cell that has the key of `change`.
    fn new(metric: &'a StoreMetric, change: &'a Change, value: T) -> Self {
        CellWrite {
            metric,
            window: metric.schema.window_start(change.at),
            key: Cow::Borrowed(&change.key),
            value,
        }
    }

    /// A write to one of a histogram's cells, whose key is that of `change` followed by `suffix`: a bucket's
    /// index, or `SUM_SUFFIX`.
    fn with_suffix(metric: &'a StoreMetric, change: &'a Change, suffix: &str, value: T) -> Self {
        CellWrite { key: Cow::Owned(change.key.clone() + suffix), ..CellWrite::new(metric, change, value) }
    }

    fn address(&self) -> Address<'_> {
        Address::new(&self.metric.store_name, self.window, self.metric.schema.resolution(), &self.key)
    }
}

/// Which of a gauge's series are to end.
#[derive(Clone, Copy)]
enum EndScope {
    /// The series that has the write's key.
    Series,
    /// Every series of the host whose instance name is the write's key.
    Instance,
}

/// The writes of one batch, sorted by the call to the store that takes them.
#[derive(Default)]
pub(super) struct Writes<'a> {
    increments: Vec<CellWrite<'a, f64>>,
    summaries: Vec<CellWrite<'a, SummaryStats>>,
    levels: Vec<CellWrite<'a, f64>>,
    events: Vec<CellWrite<'a, Record>>,
    gauge_ends: Vec<CellWrite<'a, EndScope>>,
}

impl<'a> Writes<'a> {
    /// Adds the writes for one change. A metric's changes must be added in the order of the journal.
    pub(super) fn add(&mut self, metric: &'a StoreMetric, change: &'a Change) {
        match change.delta {
            // A counter keeps small whole amounts as an integer, and all other amounts (`rest`) as a float.
            Delta::Counter { whole, rest } => {
                if whole > 0 {
                    self.increments.push(CellWrite::new(metric, change, whole as f64));
                }
                if let Some(rest) = rest {
                    self.increments.push(CellWrite::new(metric, change, rest));
                }
            }
            Delta::Histogram { sum, ref counts } => {
                self.increments.push(CellWrite::with_suffix(metric, change, SUM_SUFFIX, sum));
                for (bucket, &count) in counts.iter().enumerate() {
                    if count > 0 {
                        let mut digits = itoa::Buffer::new();
                        let suffix = digits.format(bucket);
                        self.increments.push(CellWrite::with_suffix(metric, change, suffix, count as f64));
                    }
                }
            }
            Delta::Summary(stats) => self.summaries.push(CellWrite::new(metric, change, stats)),
            Delta::Level(level) => {
                // A series can be deleted and then set again within one batch. `apply` ends series after it
                // writes levels, so the earlier end is dropped here, or it would end the new series.
                self.gauge_ends
                    .retain(|end| end.metric.store_name != metric.store_name || end.key != change.key);
                self.levels.push(CellWrite::new(metric, change, level));
            }
            Delta::SeriesEnded => self.gauge_ends.push(CellWrite::new(metric, change, EndScope::Series)),
            Delta::InstanceEnded => self.gauge_ends.push(CellWrite::new(metric, change, EndScope::Instance)),
            Delta::Event(id) => {
                let record = event_record(&metric.schema, &change.key, id);
                self.events.push(CellWrite::new(metric, change, record));
            }
            // Usage belongs to no metric. The module `postings` takes it to the ledger.
            Delta::Flow { .. } | Delta::Stock { .. } => {}
        }
    }

    /// Makes the calls to the store, and returns the writes that it refused.
    ///
    /// After an error some of the calls may have taken effect. Applying the same writes again with the
    /// same `id` makes the rest take effect, and the store ignores the calls that it has already applied. The
    /// calls can share one `id` because the store tracks ids for each metric, and each metric's writes are
    /// all in one call.
    pub(super) fn apply(mut self, store: &dyn Store, id: BatchId) -> Result<Vec<RefusedWrite>> {
        let mut refused = Vec::new();

        let increments: Vec<_> =
            self.increments.iter().map(|write| Increment::new(write.address(), write.value)).collect();
        let receipt = store.increment(&increments, Some(id))?;
        collect_refusals(&self.increments, receipt, &mut refused);
        // The crash tests can kill the process here, with only part of the batch in the store.
        crash::point("send.half_applied");

        let observations: Vec<_> =
            self.summaries.iter().map(|write| Observation::new(write.address(), write.value)).collect();
        let receipt = store.observe(&observations, Some(id))?;
        collect_refusals(&self.summaries, receipt, &mut refused);

        let level_writes: Vec<_> = self
            .levels
            .iter()
            .map(|write| LevelWrite::new(write.address(), LevelMode::Set, write.value))
            .collect();
        let receipt = store.set_level(&level_writes, Some(id))?;
        collect_refusals(&self.levels, receipt, &mut refused);

        // Events enter the journal in the order in which they lie in the zone. Their ids give the order in
        // which they happened.
        self.events.sort_by_key(|write| write.value.id);
        let appends: Vec<_> =
            self.events.iter().map(|write| Append::new(&write.metric.store_name, &write.value)).collect();
        let receipt = store.append(&appends, Some(id))?;
        collect_refusals(&self.events, receipt, &mut refused);

        // These calls need no `id`. Ending a series removes it, so a repeat finds nothing left to end.
        for end in &self.gauge_ends {
            match end.value {
                EndScope::Series => levels::end_series(store, &end.metric.schema, &end.key, end.window)?,
                EndScope::Instance => levels::end_instance(store, &end.metric.schema, &end.key, end.window)?,
            }
        }
        Ok(refused)
    }
}

/// Adds to `refused` those of `writes` that the store's receipt lists as skipped.
fn collect_refusals<T>(writes: &[CellWrite<'_, T>], receipt: Receipt, refused: &mut Vec<RefusedWrite>) {
    for (index, refusal) in receipt.skipped {
        if let Some(write) = writes.get(index) {
            let metric = write.metric.schema.shape.name.clone();
            refused.push(RefusedWrite { metric, key: write.key.to_string(), refusal });
        }
    }
}

/// Builds the store's record of an event, whose fields are encoded in `key`.
fn event_record(schema: &StoreSchema, key: &str, id: Uuid) -> Record {
    let fields = series_key::decode(schema, key).map(|(name, text)| (name, Field::Text(text))).collect();
    // The id is a UUIDv7, whose first 48 bits are the Unix time in milliseconds.
    let ts = Millis((id.as_u128() >> 80) as i64);
    Record { id, ts, fields }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::flush::testing::schema;
    use crate::store::{Cell, MemoryStore};

    /// Every batch in these tests has this id, so a store takes a second one for a repeat.
    const BATCH_ID: BatchId = BatchId { writer: Uuid::nil(), sequence: 1 };

    /// Applies one batch of changes to the metric's only series, whose key is `[]` because it has no labels.
    /// Returns the keys that were refused.
    fn apply(store: &MemoryStore, metric: &StoreMetric, deltas: Vec<Delta>) -> Vec<String> {
        // A change names its metric by the fingerprint, a hash of the schema. The time 61 s lies in the
        // window that starts at 60 s, which `cells` reads.
        let fingerprint = metric.schema.fingerprint();
        let changes: Vec<Change> = deltas
            .into_iter()
            .map(|delta| Change { metric: fingerprint, at: Millis(61_000), key: "[]".into(), delta })
            .collect();
        let mut writes = Writes::default();
        for change in &changes {
            writes.add(metric, change);
        }
        writes.apply(store, BATCH_ID).unwrap().into_iter().map(|write| write.key).collect()
    }

    fn cells(store: &MemoryStore, metric: &StoreMetric) -> Vec<(String, Cell)> {
        let rows = store.read_windows(&metric.store_name, Millis(60_000)..Millis(60_001), None).unwrap();
        rows.into_iter().map(|row| (row.key, row.cell)).collect()
    }

    #[test]
    fn a_histogram_writes_its_sum_and_only_the_buckets_that_gained() {
        let store = MemoryStore::new();
        let metric = StoreMetric::new(schema(Kind::Histogram, &[]));
        apply(&store, &metric, vec![Delta::Histogram { sum: 2.5, counts: vec![0, 3] }]);
        assert_eq!(
            cells(&store, &metric),
            [("[]1".into(), Cell::Total(3.0)), ("[]sum".into(), Cell::Total(2.5))]
        );
    }

    #[test]
    fn a_batch_that_is_applied_twice_counts_once() {
        let store = MemoryStore::new();
        let metric = StoreMetric::new(schema(Kind::Counter, &[]));
        for _ in 0..2 {
            apply(&store, &metric, vec![Delta::Counter { whole: 2, rest: Some(0.5) }]);
        }
        assert_eq!(cells(&store, &metric), [("[]".into(), Cell::Total(2.5))]);
    }

    #[test]
    fn a_refused_write_is_reported_and_the_rest_of_the_batch_is_applied() {
        let store = MemoryStore::new();
        let metric = StoreMetric::new(schema(Kind::Counter, &[]));
        let refused = apply(&store, &metric, vec![Delta::Counter { whole: 2, rest: Some(f64::INFINITY) }]);
        assert_eq!(refused, ["[]"]);
        assert_eq!(cells(&store, &metric), [("[]".into(), Cell::Total(2.0))]);
    }

    #[test]
    fn a_gauge_series_ends_only_if_no_level_follows_in_the_batch() {
        let metric = StoreMetric::new(schema(Kind::Gauge, &[]));
        let is_live_after = |deltas| {
            let store = MemoryStore::new();
            apply(&store, &metric, deltas);
            store.read_level(&metric.store_name, "[]").unwrap().is_some()
        };
        assert!(!is_live_after(vec![Delta::Level(1.0), Delta::SeriesEnded]));
        assert!(is_live_after(vec![Delta::SeriesEnded, Delta::Level(1.0)]));
    }

    #[test]
    fn events_are_queued_in_the_order_of_the_times_in_their_ids() {
        let store = MemoryStore::new();
        let metric = StoreMetric::new(schema(Kind::Event, &[]));
        // A UUIDv7 has its time in the top 48 of its 128 bits.
        let event_at = |millis: u128| Delta::Event(Uuid::from_u128(millis << 80));
        apply(&store, &metric, vec![event_at(9), event_at(4)]);
        let records = store.read_pending(&metric.store_name, Millis::ALL, None).unwrap();
        let times: Vec<Millis> = records.iter().map(|record| record.ts).collect();
        assert_eq!(times, [Millis(4), Millis(9)]);
    }
}
