//! Histograms: observations that are counted in buckets.
//!
//! A series is a single record, which holds the sum and a count for each bucket. An observation adds to
//! just one *classic* bucket, and a scrape derives the cumulative counts and `_count` from the buckets'
//! counts. The classic buckets have the bounds that were declared. A histogram may also have Prometheus's
//! [native buckets](crate::format::native), in the same record.
//!
//! A series' *words* are the 64-bit atomics in which its record in the zone stores its value. The `family`
//! holds all the series of the metric, and finds or creates the one that a write goes to.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::common_methods::impl_common_methods;
use super::family::Family;
use super::labels::Labels;
use super::self_metrics::ErrorReason;
use super::series_handle::SeriesHandle;
use super::spec::Spec;
use crate::format::kind::Kind;
use crate::format::native::NativeWriter;
use crate::format::shape::classic_histogram_words;
use crate::format::value::{Value, observe_in_histogram};

/// Observations, counted in buckets. [`Metrics::histogram`](crate::Metrics::histogram) declares one.
///
/// In a scrape, the buckets and `_count` always agree. `_sum` may not yet include observations that are
/// being written at that moment.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
/// let spec = shmeter::Spec::new("job_seconds").buckets([0.1, 1.0]).native(1.1).exemplar("job_id");
/// let seconds = metrics.histogram(spec)?;
/// seconds.observe_with_exemplar((), 0.25, "4711");
/// assert!(matches!(seconds.get(()), Some(shmeter::Value::Histogram { counts, .. }) if counts == [0, 1, 0]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Histogram {
    family: Family,
    buckets: Buckets,
}

impl Histogram {
    pub(super) fn new(family: Family, spec: &Spec) -> Histogram {
        Histogram { family, buckets: Buckets::new(spec) }
    }

    /// Records `value` in the series with `labels`.
    ///
    /// A value that is not finite is not recorded, and is counted as a `bad_value` error. The same goes
    /// for a negative value, unless the histogram has a negative bound.
    #[inline(always)]
    pub fn observe(&self, labels: impl Labels, value: f64) {
        if let Some(bucket) = self.buckets.find_or_count_error(value, &self.family) {
            self.family.add(labels, move |words| self.buckets.record(words, bucket, value));
        }
    }

    /// Like [`Histogram::observe`], and also stores `exemplar`, such as a trace id, as the exemplar of the
    /// classic bucket that `value` falls in. It replaces that bucket's previous exemplar.
    ///
    /// The exemplar is cut to 96 bytes. It is ignored if it is empty, or if the histogram was declared
    /// without [`Spec::exemplar`].
    pub fn observe_with_exemplar(&self, labels: impl Labels, value: f64, exemplar: impl AsRef<[u8]>) {
        if let Some(bucket) = self.buckets.find_or_count_error(value, &self.family) {
            self.family.add(&labels, move |words| self.buckets.record(words, bucket, value));
            self.family.store_exemplar(labels, bucket, value, exemplar.as_ref());
        }
    }

    /// Returns the sum and bucket counts of the series with `labels`, or `None` if there is no such series.
    pub fn get(&self, labels: impl Labels) -> Option<Value> {
        let bound_count = self.buckets.bounds.len();
        self.family.read(labels, |words| Value::read(Kind::Histogram, bound_count, words))
    }

    /// Returns a handle that writes to the series with `labels` without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> HistogramSeries {
        HistogramSeries { handle: SeriesHandle::new(&self.family, labels), buckets: self.buckets.clone() }
    }
}

impl_common_methods!(Histogram);

/// A handle to one series of a [`Histogram`]. A write creates the series if it does not exist, so the
/// handle keeps working after the series has expired or been deleted.
pub struct HistogramSeries {
    handle: SeriesHandle,
    buckets: Buckets,
}

impl HistogramSeries {
    /// Records `value`, as [`Histogram::observe`] does.
    #[inline]
    pub fn observe(&self, value: f64) {
        if let Some(bucket) = self.buckets.find_or_count_error(value, &self.handle.family) {
            self.handle.add(move |words| self.buckets.record(words, bucket, value));
        }
    }
}

/// What a writer needs to know to count a value in a histogram's buckets.
#[derive(Clone, Debug)]
struct Buckets {
    /// The finite upper bounds of the classic buckets, in ascending order.
    bounds: Arc<[f64]>,
    /// The lowest value that may be observed. It is 0 unless some bound is negative, because Prometheus
    /// otherwise treats `_sum` as a counter, which must not go down.
    min_value: f64,
    /// Counts values in the native buckets, if the histogram has them.
    native: Option<NativeWriter>,
}

impl Buckets {
    fn new(spec: &Spec) -> Buckets {
        let bounds = spec.bounds(Kind::Histogram);
        let has_negative_bound = bounds.iter().any(|&bound| bound < 0.0);
        // In a series' record, the native buckets follow the sum and the classic buckets.
        let first_native_word = classic_histogram_words(bounds.len());
        Buckets {
            bounds: bounds.into(),
            min_value: if has_negative_bound || spec.allows_negative_values { f64::MIN } else { 0.0 },
            native: spec.native_schema().map(|schema| NativeWriter::new(schema, first_native_word)),
        }
    }

    /// Returns the index of the classic bucket that `value` falls in. If `value` may not be observed,
    /// this counts an error against `family` and returns `None`.
    #[inline(always)]
    fn find_or_count_error(&self, value: f64, family: &Family) -> Option<usize> {
        // This range also excludes NaN and the infinities.
        let is_valid = (self.min_value..=f64::MAX).contains(&value);
        if !is_valid {
            family.count_error(ErrorReason::BadValue);
            return None;
        }
        Some(self.bounds.partition_point(|&bound| bound < value))
    }

    /// Counts `value` in a series' `words`: in its native bucket if it has those, and in the classic bucket
    /// `bucket`.
    #[inline(always)]
    fn record(&self, words: &[AtomicU64], bucket: usize, value: f64) {
        if let Some(native) = &self.native {
            native.observe(words, value);
        }
        observe_in_histogram(words, bucket, value);
    }
}
