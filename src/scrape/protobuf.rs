//! Converts a series in the zone to its message in Prometheus's protobuf format.
//!
//! A series' *words* are the 64-bit atomics in which its record in the zone stores its value. A histogram's
//! *classic* buckets have the bounds that were declared, and its *native* buckets are those of Prometheus's
//! native histograms.

use std::sync::atomic::AtomicU64;

use shmeter_shm::{Entry, Holds};

use super::exemplars::SeriesExemplars;
use super::model::{Bucket, BucketSpan, Histogram, Label, Metric, Scalar, Summary};
use crate::format::catalogue::SeriesKind;
use crate::format::kind::Kind;
use crate::format::native::{NativeBucket, NativeCounts, NativeSchema, ZERO_THRESHOLD};
use crate::format::shape::Shape;
use crate::format::value::{CounterValue, bucket_counts, first_float, summary_count};
use crate::metrics::labels::label_values;

/// Builds the messages for the series of one metric.
pub(super) struct MessageBuilder {
    shape: Shape,
    /// A histogram's upper bounds as numbers, including `+Inf`.
    upper_bounds: Vec<f64>,
}

impl MessageBuilder {
    pub(super) fn new(shape: &Shape) -> MessageBuilder {
        let upper_bounds = shape.finite_bounds().chain([f64::INFINITY]).collect();
        MessageBuilder { shape: shape.clone(), upper_bounds }
    }

    /// Returns the message for the series `entry`. The value of an in-flight gauge is not in its words. Each
    /// process counts its own open requests, as *holds* on the series, so that a dead process's requests stop
    /// counting. `holds` has the totals of those counts.
    pub(super) fn build(
        &self,
        entry: Entry<'_>,
        series_kind: SeriesKind,
        holds: &Holds,
        exemplars: SeriesExemplars<'_>,
    ) -> Metric {
        let mut message = self.value(entry.value(), || holds.on(entry), exemplars);
        message.labels = self.labels(label_values(entry), series_kind);
        message
    }

    /// Returns the message for a series whose value is `words`, without its labels. `count_holds` gives the value
    /// of an in-flight gauge.
    #[inline]
    pub(super) fn value(
        &self,
        words: &[AtomicU64],
        count_holds: impl FnOnce() -> u64,
        exemplars: SeriesExemplars<'_>,
    ) -> Metric {
        let mut message = Metric::default();
        // Scrapes never show events, so `Kind::Event` is here only to make the match exhaustive.
        match self.shape.kind {
            Kind::Counter => {
                let value = CounterValue::read(words).to_f64();
                // A counter has no buckets, so its one exemplar is stored as that of bucket 0.
                message.counter = Some(Scalar { value, exemplar: exemplars.of_bucket(0).cloned() });
            }
            Kind::Gauge | Kind::Event => message.gauge = Some(Scalar::new(first_float(words))),
            Kind::InFlight => message.gauge = Some(Scalar::new(count_holds() as f64)),
            Kind::Histogram => message.histogram = Some(self.histogram(words, exemplars)),
            Kind::Summary => {
                let count = summary_count(words);
                message.summary = Some(Summary { count, sum: first_float(words), quantiles: Vec::new() });
            }
        }
        message
    }

    /// Returns the labels of a series. To Prometheus an empty label is the same as none, so it is left out.
    pub(super) fn labels(&self, values: impl Iterator<Item = String>, series_kind: SeriesKind) -> Vec<Label> {
        let mut labels = Vec::new();
        for (name, value) in self.shape.labels.iter().zip(values) {
            if !value.is_empty() {
                labels.push(Label::new(name, value));
            }
        }
        if series_kind == SeriesKind::Overflow {
            labels.push(Label::new("overflow", "true"));
        }
        labels
    }

    fn histogram(&self, words: &[AtomicU64], exemplars: SeriesExemplars<'_>) -> Histogram {
        let mut histogram = Histogram { sum: first_float(words), ..Histogram::default() };
        let buckets = self.upper_bounds.iter().zip(bucket_counts(words));
        for (index, (&upper_bound, count)) in buckets.enumerate() {
            histogram.count = histogram.count.saturating_add(count);
            let exemplar = exemplars.of_bucket(index).cloned();
            histogram.buckets.push(Bucket { cumulative_count: histogram.count, upper_bound, exemplar });
        }

        if let Some(schema) = self.shape.native
            && let Some(native_words) = words.get(self.shape.classic_words()..self.shape.words())
        {
            add_native_buckets(&mut histogram, schema, &NativeCounts::read(native_words));
        }
        histogram
    }
}

/// Adds native buckets to a histogram that already has its classic buckets.
fn add_native_buckets(histogram: &mut Histogram, schema: NativeSchema, native: &NativeCounts) {
    histogram.schema = Some(i32::from(schema.0));
    histogram.zero_threshold = Some(ZERO_THRESHOLD);
    histogram.zero_count = Some(native.zero_count);

    // The buckets are sorted with the positive ones first.
    let positive_count = native.buckets.partition_point(|bucket| !bucket.id.is_negative);
    let (positive, negative) = native.buckets.split_at(positive_count);
    encode_native_buckets(positive, &mut histogram.positive_spans, &mut histogram.positive_deltas);
    encode_native_buckets(negative, &mut histogram.negative_spans, &mut histogram.negative_deltas);

    // The message has one count, which both sets of buckets must add up to. But the two sets are written and
    // read one after the other, so they can differ by the observations that were in progress. The native
    // total is taken as the count, and the classic buckets are adjusted to match it.
    let total = native.total();
    histogram.count = total;
    for bucket in &mut histogram.buckets {
        if bucket.upper_bound.is_finite() {
            bucket.cumulative_count = bucket.cumulative_count.min(total);
        } else {
            bucket.cumulative_count = total;
        }
    }
}

/// Encodes `buckets`, which have the same sign and are sorted by index. `spans` gets the runs of consecutive
/// indexes, and `deltas` gets each bucket's count as its difference from the count before it.
fn encode_native_buckets(buckets: &[NativeBucket], spans: &mut Vec<BucketSpan>, deltas: &mut Vec<i64>) {
    // The index just past the end of the last span.
    let mut next_index = 0;
    let mut previous_count = 0;
    for bucket in buckets {
        let index = bucket.id.index;
        match spans.last_mut() {
            Some(span) if index == next_index => span.length += 1,
            _ => spans.push(BucketSpan { offset: index - next_index, length: 1 }),
        }
        next_index = index + 1;

        let count = bucket.count as i64;
        deltas.push(count - previous_count);
        previous_count = count;
    }
}
