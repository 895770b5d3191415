//! What all kinds of metric share: finding a series, creating it, and overflowing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use shmeter_shm::{Create, Entry, InsertError, Priority, RecordHandle, Table};
use smallvec::SmallVec;

use super::exemplar::Exemplars;
use super::labels::{Labels, with_sanitized};
use super::self_metrics::ErrorReason;
use crate::format::limits::MAX_LABELS;
use crate::format::value::Total;

/// How many overflow series of one metric may have labels.
const LABELLED_OVERFLOWS: u32 = 100;

/// One metric's series.
#[derive(Clone, Debug)]
pub(crate) struct Family {
    pub(crate) series: Table,
    /// A series with fewer words than this cannot be flushed.
    pub(crate) words: usize,
    pub(crate) terms: Arc<FamilyConfig>,
}

/// What only a write that misses needs to know.
#[derive(Debug)]
pub(crate) struct FamilyConfig {
    pub(crate) name: String,
    /// For each label, whether overflow series keep it.
    pub(crate) kept: Vec<bool>,
    pub(crate) create: Create<'static>,
    /// The words that new series have for the flush.
    pub(crate) flush_words: usize,
    /// Takes the writes to series that lack those words a second time.
    pub(crate) shadow: Option<Family>,
    pub(crate) exemplars: Option<Exemplars>,
    /// A metric without labels has none.
    pub(crate) overflow: Option<Table>,
    /// The table that counts errors, which has none itself.
    pub(crate) errors: Option<Table>,
}

impl Family {
    /// Adds to a series, or else to its overflow series.
    #[inline(always)]
    pub(crate) fn add(&self, labels: impl Labels, add: impl Fn(&[AtomicU64]) + Copy) {
        // Only clean values are stored, so values that are found need no cleaning.
        let words = self.series.update(labels.values(), measured(add));
        if words.is_none_or(|words| words < self.words) {
            self.finish_add(words, labels.values(), add);
        }
    }

    /// Does what is left after a lookup that found no series, or one with too few `words`.
    #[cold]
    #[inline(never)]
    fn finish_add(
        &self,
        words: Option<usize>,
        values: &[impl AsRef<[u8]>],
        add: impl Fn(&[AtomicU64]) + Copy,
    ) {
        let words = words.or_else(|| {
            self.place(values, |table, key, create| {
                table.upsert(key, create, |words, _| measured(add)(words))
            })
        });
        if let Some(shadow) =
            self.terms.shadow.as_ref().filter(|_| words.is_some_and(|words| words < self.words))
        {
            shadow.finish_add(None, values, add);
        }
    }

    /// Runs `write` on the table and key that take a write to `values`: the series' own, or else
    /// its overflow series', or else those of the overflow series that always has room.
    pub(crate) fn place<R>(
        &self,
        values: &[impl AsRef<[u8]>],
        write: impl Fn(&Table, &[&[u8]], Create<'static>) -> Result<R, InsertError>,
    ) -> Option<R> {
        self.with_key(values, |key| {
            self.counted(write(&self.series, key, self.terms.create)).or_else(|| {
                let overflow = self.terms.overflow.as_ref()?;
                let create = Create::default().extra(self.terms.flush_words);
                let kept = key.iter().zip(&self.terms.kept);
                let mut key: SmallVec<[&[u8]; MAX_LABELS]> =
                    kept.map(|(&value, &kept)| if kept { value } else { b"" }).collect();
                if key.iter().any(|value| !value.is_empty()) {
                    let create = create.limit(LABELLED_OVERFLOWS).priority(Priority::Spill);
                    if let Ok(written) = write(overflow, &key, create) {
                        return Some(written);
                    }
                    key.fill(b"");
                }
                write(overflow, &key, create.priority(Priority::LastResort)).ok()
            })
        })
    }

    /// Lends `then` the key for `values`, unless their number is wrong.
    pub(crate) fn with_key<R>(
        &self,
        values: &[impl AsRef<[u8]>],
        then: impl FnOnce(&[&[u8]]) -> Option<R>,
    ) -> Option<R> {
        if values.len() != self.terms.kept.len() {
            self.count_error(ErrorReason::LabelCount, 1);
            return None;
        }
        with_sanitized(values, then)
    }

    pub(crate) fn keep_exemplar(&self, labels: impl Labels, bucket: usize, value: f64, text: &[u8]) {
        if let Some(exemplars) = &self.terms.exemplars {
            exemplars.keep(&self.series, labels.values(), bucket, value, text);
        }
    }

    /// Counts a number that is not finite as an error.
    #[inline(always)]
    pub(crate) fn accepts(&self, number: f64) -> bool {
        if !number.is_finite() {
            self.count_error(ErrorReason::BadValue, 1);
        }
        number.is_finite()
    }

    /// Counts a refusal as an error.
    pub(crate) fn counted<R>(&self, written: Result<R, InsertError>) -> Option<R> {
        let reason = |refusal| {
            if refusal == InsertError::Limit { ErrorReason::SeriesLimit } else { ErrorReason::ZoneFull }
        };
        written.map_err(|refusal| self.count_error(reason(refusal), 1)).ok()
    }

    #[cold]
    pub(crate) fn count_error(&self, reason: ErrorReason, times: u64) {
        if let Some(errors) = &self.terms.errors {
            let key = [self.terms.name.as_str(), reason.label()];
            let create = Create::default().priority(Priority::Essential);
            // With the reserve full too, there is nowhere left to say so.
            let _ = errors.upsert(&key, create, |words, _| Total::of_whole(times).add_to(words));
        }
    }

    pub(crate) fn read<R>(&self, labels: impl Labels, read: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        with_sanitized(labels.values(), |key| self.series.read(key, read))
    }

    pub(crate) fn delete(&self, labels: impl Labels) -> bool {
        let deleted = with_sanitized(labels.values(), |key| self.series.delete(key));
        let _ = self.restore_sole_series();
        deleted
    }

    pub(crate) fn delete_where(&self, mut doomed: impl FnMut(Entry<'_>) -> bool) -> usize {
        let tables = self.terms.overflow.iter().chain([&self.series]);
        let deleted = tables.map(|table| table.delete_where(&mut doomed)).sum();
        let _ = self.restore_sole_series();
        deleted
    }

    pub(crate) fn restore_sole_series(&self) -> Result<(), InsertError> {
        restore_sole_series(&self.series, self.terms.kept.len(), self.terms.flush_words)
    }

    pub(crate) fn keep(&self, labels: impl Labels) -> KeptSeries {
        with_sanitized(labels.values(), |key| KeptSeries {
            kept: self.series.keep(key),
            values: key.iter().map(|value| value.to_vec()).collect(),
            family: self.clone(),
        })
    }
}

/// Makes `add` say how many words it was given.
#[inline(always)]
fn measured(add: impl Fn(&[AtomicU64])) -> impl Fn(&[AtomicU64]) -> usize {
    #[inline(always)]
    move |words| {
        add(words);
        words.len()
    }
}

/// A metric without labels shows its one series even before any write, at 0.
pub(crate) fn restore_sole_series(
    series: &Table,
    labels: usize,
    flush_words: usize,
) -> Result<(), InsertError> {
    // Writing to one that is there would put off its expiry.
    if labels > 0 || series.read(&[] as &[&[u8]], |_| ()).is_some() {
        return Ok(());
    }
    series.upsert(
        &[] as &[&[u8]],
        Create::default().priority(Priority::Essential).extra(flush_words),
        |_, _| (),
    )
}

/// One series of a family, with a shortcut to its record.
pub(crate) struct KeptSeries {
    pub(crate) kept: RecordHandle,
    pub(crate) values: Vec<Vec<u8>>,
    pub(crate) family: Family,
}

impl KeptSeries {
    #[inline(always)]
    pub(crate) fn add(&self, add: impl Fn(&[AtomicU64]) + Copy) {
        let words = self.kept.update(measured(add));
        if words.is_none_or(|words| words < self.family.words) {
            self.family.finish_add(words, &self.values, add);
        }
    }
}

/// Gives a metric's type the methods that all kinds have.
macro_rules! common_methods {
    ($metric:ty) => {
        impl $metric {
            /// Starts to fetch a series from memory, and changes nothing. Several writes in a row are
            /// quicker if this is first called for each, as they then wait for memory together.
            #[inline(always)]
            pub fn prefetch(&self, labels: impl Labels) {
                self.family.series.prefetch(labels.values());
            }

            /// Removes a series, and says whether there was one. The next write starts it afresh.
            pub fn delete(&self, labels: impl Labels) -> bool {
                self.family.delete(labels)
            }

            /// Removes every series, and counts them. This walks the whole zone.
            pub fn reset(&self) -> usize {
                self.family.delete_where(|_| true)
            }

            /// Like [`reset`](Self::reset), but spares the series whose label values `stays` picks.
            pub fn retain(&self, mut stays: impl FnMut(&[String]) -> bool) -> usize {
                self.family
                    .delete_where(|entry| !stays(&super::labels::label_values(entry).collect::<Vec<_>>()))
            }
        }
    };
}
pub(crate) use common_methods;
