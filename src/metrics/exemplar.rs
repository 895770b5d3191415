//! Writes exemplars. An exemplar is one recent write to a counter or a histogram, together with a piece of
//! text such as a trace id. [`crate::format::exemplar`] has the layout of its record, which is the exemplar's
//! entry in the zone. The record's key is the series' label values, followed by the index of the histogram's
//! bucket, or by 0 for a counter.

use shmeter_shm::{Create, Table};
use smallvec::SmallVec;

use super::labels::{with_sanitized, with_sanitized_to};
use crate::format::exemplar::{EncodedExemplar, MAX_TEXT_BYTES};
use crate::format::limits::MAX_LABELS;
use crate::util::clock::Clock;

/// Stores the exemplars of one metric.
#[derive(Debug)]
pub(super) struct ExemplarWriter {
    /// The table of the metric's exemplars.
    pub(super) table: Table,
    /// The most records that `table` may have: one for each bucket of each series that the metric's
    /// `max_series` allows.
    pub(super) max_records: u32,
}

impl ExemplarWriter {
    /// Stores `value` and `text` as the latest exemplar of one bucket of the series with `label_values`.
    ///
    /// This stores nothing if `text` is empty. Nor does it create an exemplar for a series that is not
    /// in `series_table`, as when the metric was at its `max_series` and the write went to an overflow series
    /// instead.
    pub(super) fn store(
        &self,
        series_table: &Table,
        label_values: &[impl AsRef<[u8]>],
        bucket: usize,
        value: f64,
        text: &[u8],
    ) {
        if text.is_empty() {
            return;
        }
        let now = Clock::default().now();
        let exemplar =
            with_sanitized_to(MAX_TEXT_BYTES, &[text], |texts| EncodedExemplar::new(value, now, texts[0]));

        with_sanitized(label_values, |series_key| {
            // The index fits in a byte, because a histogram has at most 129 buckets: 128 bounds and `+Inf`.
            let bucket_part = [bucket as u8];
            let mut key: SmallVec<[&[u8]; MAX_LABELS + 1]> = SmallVec::new();
            key.extend_from_slice(series_key);
            key.push(&bucket_part);

            let was_replaced = self.table.update(&key, |record| exemplar.store_in(record)).is_some();
            if was_replaced {
                return;
            }
            let series_exists = series_table.read(series_key, |_words| ()).is_some();
            if series_exists {
                let create = Create::default().limit(self.max_records);
                // An exemplar that finds no room is dropped without an error, since no count is lost.
                let _ = self.table.upsert(&key, create, |record, _created| exemplar.store_in(record));
            }
        });
    }
}
