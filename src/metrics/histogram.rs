//! Histograms.

use std::sync::Arc;

use super::family::{Family, KeptSeries, removal};
use super::own::Reason;
use crate::value::observe;
use crate::{Kind, Labels, Value};

/// Observations, counted in buckets. [`Metrics::histogram`](crate::Metrics::histogram) declares one.
///
/// In a scrape, the buckets and `_count` always agree. `_sum` may lag by observations in progress.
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
}

impl Buckets {
    /// The bucket for `value`, or `None` after counting it as an error.
    #[inline(always)]
    fn of(&self, value: f64, family: &Family) -> Option<usize> {
        if !(self.floor..=f64::MAX).contains(&value) {
            family.count_error(Reason::BadValue, 1);
            return None;
        }
        Some(self.bounds.partition_point(|&bound| bound < value))
    }
}

impl Histogram {
    pub(crate) fn new(family: Family, bounds: &[f64]) -> Histogram {
        let floor = if bounds.iter().any(|&bound| bound < 0.0) { f64::MIN } else { 0.0 };
        Histogram { family, buckets: Buckets { bounds: bounds.into(), floor } }
    }

    /// Records a value. One that is not finite counts as a `bad_value` error instead, and so does a
    /// negative one unless some bound is negative too.
    #[inline(always)]
    pub fn observe(&self, labels: impl Labels, value: f64) {
        if let Some(bucket) = self.buckets.of(value, &self.family) {
            self.family.add(labels, move |words| observe(words, bucket, value));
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

removal!(Histogram);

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
            self.series.add(move |words| observe(words, bucket, value));
        }
    }
}
