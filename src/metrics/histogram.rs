//! Histograms.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::family::{Family, KeptSeries, common_methods};
use super::self_metrics::ErrorReason;
use crate::format::native::Native;
use crate::format::value::observe;
use crate::{Kind, Labels, Spec, Value};

/// Observations, counted in buckets. [`Metrics::histogram`](crate::Metrics::histogram) declares one.
///
/// In a scrape, the buckets and `_count` always agree. `_sum` may lag by observations in progress.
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

#[derive(Clone, Debug)]
struct Buckets {
    bounds: Arc<[f64]>,
    /// The least value that may be observed.
    floor: f64,
    native: Option<Native>,
}

impl Buckets {
    /// The bucket for `value`, or `None` after counting it as an error.
    #[inline(always)]
    fn of(&self, value: f64, family: &Family) -> Option<usize> {
        if !(self.floor..=f64::MAX).contains(&value) {
            family.count_error(ErrorReason::BadValue, 1);
            return None;
        }
        Some(self.bounds.partition_point(|&bound| bound < value))
    }

    #[inline(always)]
    fn observe(&self, words: &[AtomicU64], bucket: usize, value: f64) {
        if let Some(native) = &self.native {
            native.observe(words, value);
        }
        observe(words, bucket, value);
    }
}

impl Histogram {
    pub(crate) fn new(family: Family, spec: &Spec) -> Histogram {
        let bounds = spec.bounds(Kind::Histogram);
        let native = spec.native_schema().map(|schema| Native::new(schema, bounds.len() + 2));
        let floor = if bounds.iter().any(|&bound| bound < 0.0) { f64::MIN } else { 0.0 };
        Histogram { family, buckets: Buckets { bounds: bounds.into(), floor, native } }
    }

    /// Records a value. One that is not finite counts as a `bad_value` error instead, and so does a
    /// negative one unless some bound is negative too.
    #[inline(always)]
    pub fn observe(&self, labels: impl Labels, value: f64) {
        if let Some(bucket) = self.buckets.of(value, &self.family) {
            self.family.add(labels, move |words| self.buckets.observe(words, bucket, value));
        }
    }

    /// Like [`Histogram::observe`], and keeps `exemplar` as the bucket's latest, unless that is empty.
    /// It is cut to 96 bytes. The spec needs [`exemplar`](crate::Spec::exemplar).
    pub fn observe_with_exemplar(&self, labels: impl Labels, value: f64, exemplar: impl AsRef<[u8]>) {
        if let Some(bucket) = self.buckets.of(value, &self.family) {
            self.family.add(&labels, move |words| self.buckets.observe(words, bucket, value));
            self.family.keep_exemplar(labels, bucket, value, exemplar.as_ref());
        }
    }

    /// A series' observations, if it exists.
    pub fn get(&self, labels: impl Labels) -> Option<Value> {
        self.family.read(labels, |words| Value::read(Kind::Histogram, self.buckets.bounds.len(), words))
    }

    /// A handle that writes to one series without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> HistogramSeries {
        HistogramSeries { series: self.family.keep(labels), buckets: self.buckets.clone() }
    }
}

common_methods!(Histogram);

/// One series of a [`Histogram`]. A write creates it, at first and after it expires or is deleted.
pub struct HistogramSeries {
    series: KeptSeries,
    buckets: Buckets,
}

impl HistogramSeries {
    /// See [`Histogram::observe`].
    #[inline]
    pub fn observe(&self, value: f64) {
        if let Some(bucket) = self.buckets.of(value, &self.series.family) {
            self.series.add(move |words| self.buckets.observe(words, bucket, value));
        }
    }
}
