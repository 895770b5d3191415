//! The write path that all kinds of metric share. A *family* is all the series of one metric, and each series
//! is a record in the zone that is keyed by its label values. The record stores the series' value in *words*,
//! which are 64-bit atomics. A series of a flushed metric may have extra *flush words*, in which the flush
//! notes how much of the series' value has already been flushed.
//!
//! Nearly every write finds its series, and is then just a lookup and atomic operations. That path is
//! inlined into the caller. Any other write takes the slow path, which tries these in turn:
//!
//! 1. Create the series. This fails if the metric has `max_series` series, or if the zone is full.
//! 2. Write to an *overflow series*, which many refused series share. Its key keeps the values of the labels
//!    named in [`Spec::keep`](crate::Spec::keep), and its other labels are empty.
//! 3. Write to the overflow series whose labels are all empty. The zone reserves room for that one.
//!
//! So the sum over a metric's series stays right even when there is no room for the detail, unless that
//! reserve is full too, in which case the write is dropped. No write returns an error. One that cannot be
//! made as asked is counted in `shmeter_metric_errors_total`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use shmeter_shm::{Create, Entry, InsertError, Priority, Table};
use smallvec::SmallVec;

use super::exemplar::ExemplarWriter;
use super::labels::{Labels, with_sanitized};
use super::self_metrics::ErrorReason;
use crate::format::limits::MAX_LABELS;
use crate::format::value::CounterValue;

/// Once a metric has this many overflow series, further overflow goes to the one with no label values.
const MAX_LABELLED_OVERFLOW_SERIES: u32 = 100;
/// The key of the only series of a metric without labels.
const EMPTY_KEY: &[&[u8]] = &[];

/// All the series of one metric.
#[derive(Clone, Debug)]
pub(super) struct Family {
    /// The table of the metric's ordinary series.
    pub(super) series: Table,
    /// How many words a new series gets. An existing series has fewer if it was created before the
    /// metric got its `flush` setting, and then lacks its flush words.
    pub(super) required_words: usize,
    pub(super) config: Arc<FamilyConfig>,
}

/// The parts of a [`Family`] that a plain write to an existing series does not need.
#[derive(Debug)]
pub(super) struct FamilyConfig {
    /// The metric's name, under which its errors are counted.
    pub(super) name: String,
    /// For each of the metric's labels, whether overflow series keep that label's value.
    pub(super) is_label_kept: Vec<bool>,
    /// The options for creating an ordinary series: the limit on their number, their priority for the zone's
    /// space, and their size.
    pub(super) create: Create<'static>,
    /// How many flush words a new series gets. This is 0 for a gauge, and for a metric that is not flushed.
    pub(super) flush_words: usize,
    /// The *shadow family*, a second set of series that is flushed but never scraped. When a reload adds
    /// `flush` to a metric, its existing series have no flush words, and cannot get them because a record
    /// cannot grow. So each write to such a series is repeated in the shadow family, and reaches the store
    /// from there.
    pub(super) shadow: Option<Family>,
    pub(super) exemplars: Option<ExemplarWriter>,
    /// The table of the overflow series. A metric without labels has none.
    pub(super) overflow: Option<Table>,
    /// The table of `shmeter_metric_errors_total`. It is `None` if the family's errors are not counted,
    /// as for that counter itself and for a shadow family.
    pub(super) errors: Option<Table>,
    /// The table of a counter without labels, in which the family's errors are counted as well.
    pub(super) error_total: Option<Table>,
    /// Whether a metric without labels has no series until it is written.
    pub(super) is_lazy: bool,
}

impl FamilyConfig {
    pub(super) fn label_count(&self) -> usize {
        self.is_label_kept.len()
    }
}

impl Family {
    /// Calls `update` on the words of the series with `labels`, or of an overflow series if that series
    /// cannot be created. `update` must add to the words, because overflow series are shared.
    #[inline(always)]
    pub(super) fn add(&self, labels: impl Labels, update: impl Fn(&[AtomicU64]) + Copy) {
        // The values are not sanitized (made valid UTF-8 and cut to length) for this lookup. Only sanitized
        // values are ever stored, so values that need sanitizing find nothing, and take the slow path.
        let found_words = self.series.update(labels.values(), returning_word_count(update));
        if self.needs_slow_path(found_words) {
            self.add_slow_path(found_words, labels.values(), update);
        }
    }

    /// Returns whether a write has more to do after its first lookup. `found_words` is the length of the
    /// series that the lookup found and updated, or `None` if it found none.
    #[inline(always)]
    pub(super) fn needs_slow_path(&self, found_words: Option<usize>) -> bool {
        found_words.is_none_or(|words| words < self.required_words)
    }

    /// Finishes a write for which [`Family::needs_slow_path`] is true.
    #[cold]
    #[inline(never)]
    pub(super) fn add_slow_path(
        &self,
        found_words: Option<usize>,
        values: &[impl AsRef<[u8]>],
        update: impl Fn(&[AtomicU64]) + Copy,
    ) {
        let mut written_words = found_words;
        if written_words.is_none() {
            written_words = self.write_or_overflow(values, |table, key, create| {
                table.upsert(key, create, |words, _created| returning_word_count(update)(words))
            });
        }

        let lacks_flush_words = written_words.is_some_and(|words| words < self.required_words);
        if lacks_flush_words && let Some(shadow) = &self.config.shadow {
            // `None` says that the shadow series has not been looked up or updated yet.
            shadow.add_slow_path(None, values, update);
        }
    }

    /// Calls `write` for the series with the label `values`, and if that fails, for an overflow series.
    ///
    /// `write` is given a table, a key in that table, and the options with which to create the record.
    /// Returns the result of the call that succeeded, or `None` if the write is dropped.
    pub(super) fn write_or_overflow<R>(
        &self,
        values: &[impl AsRef<[u8]>],
        write: impl Fn(&Table, &[&[u8]], Create<'static>) -> Result<R, InsertError>,
    ) -> Option<R> {
        if !self.check_label_count(values.len()) {
            return None;
        }
        with_sanitized(values, |key| match write(&self.series, key, self.config.create) {
            Ok(result) => Some(result),
            Err(error) => {
                self.count_insert_error(error);
                self.write_to_overflow(key, &write)
            }
        })
    }

    /// Calls `write` for the overflow series that stands in for the series with `key`.
    fn write_to_overflow<R>(
        &self,
        key: &[&[u8]],
        write: &impl Fn(&Table, &[&[u8]], Create<'static>) -> Result<R, InsertError>,
    ) -> Option<R> {
        let table = self.config.overflow.as_ref()?;
        let create = Create::default().extra(self.config.flush_words);

        let labels = key.iter().zip(&self.config.is_label_kept);
        let mut overflow_key: SmallVec<[&[u8]; MAX_LABELS]> =
            labels.map(|(&value, &is_kept)| if is_kept { value } else { b"" }).collect();

        let has_kept_values = overflow_key.iter().any(|value| !value.is_empty());
        if has_kept_values {
            // `Spill` is space that the zone reserves for records that stand in for refused ones, so these
            // series can still be created when ordinary series have filled the zone.
            let create = create.limit(MAX_LABELLED_OVERFLOW_SERIES).priority(Priority::Spill);
            if let Ok(result) = write(table, &overflow_key, create) {
                return Some(result);
            }
            overflow_key.fill(b"");
        }
        // `LastResort` is the reserve that has room for this one series of each metric. If even this fails,
        // the write is dropped. `write_or_overflow` has already counted an error for it.
        write(table, &overflow_key, create.priority(Priority::LastResort)).ok()
    }

    /// Stores `text` as the latest exemplar of one bucket of a series, if the metric has exemplars.
    pub(super) fn store_exemplar(&self, labels: impl Labels, bucket: usize, value: f64, text: &[u8]) {
        if let Some(exemplars) = &self.config.exemplars {
            exemplars.store(&self.series, labels.values(), bucket, value, text);
        }
    }

    /// Returns whether a write has as many values as the metric has labels, and counts an error if not.
    #[inline]
    pub(super) fn check_label_count(&self, value_count: usize) -> bool {
        let is_right = value_count == self.config.label_count();
        if !is_right {
            self.count_error(ErrorReason::LabelCount);
        }
        is_right
    }

    /// Returns whether `number` is finite, and counts an error if not.
    #[inline(always)]
    pub(super) fn check_finite(&self, number: f64) -> bool {
        let is_finite = number.is_finite();
        if !is_finite {
            self.count_error(ErrorReason::BadValue);
        }
        is_finite
    }

    /// Counts a failure to create a series.
    pub(super) fn count_insert_error(&self, error: InsertError) {
        match error {
            InsertError::Limit => self.count_error(ErrorReason::SeriesLimit),
            _ => self.count_error(ErrorReason::ZoneFull),
        }
    }

    /// Counts one write that could not be made as asked.
    #[cold]
    pub(super) fn count_error(&self, reason: ErrorReason) {
        self.add_to_error_series(reason, 1);
        if let Some(total) = &self.config.error_total {
            total.update(EMPTY_KEY, |words| CounterValue::from_u64(1).add_to(words));
        }
    }

    /// Makes the count of this metric's errors for `reason` appear in scrapes, at 0 if it is new.
    pub(super) fn create_error_series(&self, reason: ErrorReason) {
        self.add_to_error_series(reason, 0);
    }

    #[inline]
    fn add_to_error_series(&self, reason: ErrorReason, amount: u64) {
        let Some(errors) = &self.config.errors else {
            return;
        };
        let key = [self.config.name.as_str(), reason.label()];
        let create = Create::default().priority(Priority::Essential);
        // This fails only if even the reserve for essential records is full, and then there is nowhere left
        // to report it.
        let _ = errors.upsert(&key, create, |words, _created| CounterValue::from_u64(amount).add_to(words));
    }

    /// Calls `read` on the words of the series with `labels`, if there is such a series.
    pub(super) fn read<R>(&self, labels: impl Labels, read: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        with_sanitized(labels.values(), |key| self.series.read(key, read))
    }

    /// Deletes the series with `labels`, and returns whether there was one.
    pub(super) fn delete(&self, labels: impl Labels) -> bool {
        let was_deleted = with_sanitized(labels.values(), |key| self.series.delete(key));
        // If there is no room to recreate the series now, the next write tries again.
        let _ = self.ensure_unlabelled_series();
        was_deleted
    }

    /// Deletes the series, overflow series included, that `should_delete` picks. Returns how many it deleted.
    pub(super) fn delete_where(&self, mut should_delete: impl FnMut(Entry<'_>) -> bool) -> usize {
        let mut deleted = 0;
        if let Some(overflow) = &self.config.overflow {
            deleted += overflow.delete_where(&mut should_delete);
        }
        deleted += self.series.delete_where(&mut should_delete);
        // If there is no room to recreate the series now, the next write tries again.
        let _ = self.ensure_unlabelled_series();
        deleted
    }

    /// Calls [`ensure_unlabelled_series`] for this metric, unless the metric has labels or is lazy.
    pub(super) fn ensure_unlabelled_series(&self) -> Result<(), InsertError> {
        if self.config.label_count() > 0 || self.config.is_lazy {
            return Ok(());
        }
        ensure_unlabelled_series(&self.series, self.config.flush_words)
    }
}

/// Wraps `update` so that it also returns the length of the series that it was applied to.
#[inline(always)]
pub(super) fn returning_word_count(update: impl Fn(&[AtomicU64])) -> impl Fn(&[AtomicU64]) -> usize {
    #[inline(always)]
    move |words| {
        update(words);
        words.len()
    }
}

/// Creates the only series of a metric without labels, unless it exists. Such a metric is thus in
/// scrapes, at 0, before its first write and after it has been reset.
pub(super) fn ensure_unlabelled_series(table: &Table, flush_words: usize) -> Result<(), InsertError> {
    // An upsert counts as a write, so it would postpone the expiry of a series that exists.
    let exists = table.read(EMPTY_KEY, |_words| ()).is_some();
    if exists {
        return Ok(());
    }
    let create = Create::default().priority(Priority::Essential).extra(flush_words);
    table.upsert(EMPTY_KEY, create, |_words, _created| ())
}
