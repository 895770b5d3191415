//! A series of the zone as a protobuf message.

use std::sync::atomic::AtomicU64;

use shmeter_shm::{Entry, Holds};

use super::exemplars::OfSeries;
use super::model::{Bucket, Histogram, Label, Metric, Number, Span, Summary};
use crate::Kind;
use crate::format::native::{self, ZERO_THRESHOLD};
use crate::format::shape::Shape;
use crate::format::value::{Total, counts, first_float};
use crate::metrics::labels::label_values;

pub(super) struct Messages {
    shape: Shape,
    bounds: Vec<f64>,
}

impl Messages {
    pub(super) fn new(shape: &Shape) -> Messages {
        let bounds = shape.finite_bounds().chain([f64::INFINITY]);
        Messages { shape: shape.clone(), bounds: bounds.collect() }
    }

    pub(super) fn metric(
        &self,
        entry: Entry<'_>,
        overflow: bool,
        holds: &Holds,
        exemplars: OfSeries<'_>,
    ) -> Metric {
        let own = self.shape.labels.iter().zip(label_values(entry)).filter(|(_, value)| !value.is_empty());
        let labels = own
            .map(|(name, value)| Label::new(name, value))
            .chain(overflow.then(|| Label::new("overflow", "true")));
        let (mut metric, words) = (Metric { labels: labels.collect(), ..Metric::default() }, entry.value());
        match self.shape.kind {
            Kind::Counter => {
                metric.counter =
                    Some(Number { value: Total::read(words).to_f64(), exemplar: exemplars.get(0).cloned() });
            }
            Kind::Gauge | Kind::Event => metric.gauge = Some(first_float(words).into()),
            Kind::InFlight => metric.gauge = Some((holds.on(entry) as f64).into()),
            Kind::Histogram => metric.histogram = Some(self.histogram(words, exemplars)),
            Kind::Summary => {
                let count = counts(words).next().unwrap_or(0);
                metric.summary = Some(Summary { count, sum: first_float(words), quantiles: Vec::new() });
            }
        }
        metric
    }

    fn histogram(&self, words: &[AtomicU64], exemplars: OfSeries<'_>) -> Histogram {
        let mut histogram = Histogram { sum: first_float(words), ..Histogram::default() };
        for (index, (&bound, count)) in self.bounds.iter().zip(counts(words)).enumerate() {
            histogram.count = histogram.count.saturating_add(count);
            histogram.buckets.push(Bucket {
                cumulative: histogram.count,
                bound,
                exemplar: exemplars.get(index).cloned(),
            });
        }
        if let (Some(schema), Some(words)) =
            (self.shape.native, words.get(self.shape.classic_words()..self.shape.words()))
        {
            let (zeros, buckets) = native::read(words);
            (histogram.schema, histogram.zero_threshold, histogram.zero_count) =
                (Some(schema.0.into()), Some(ZERO_THRESHOLD), Some(zeros));
            let side = |side: bool| {
                buckets
                    .iter()
                    .filter(move |((is_negative, _), _)| *is_negative == side)
                    .map(|&((_, index), count)| (index, count))
            };
            (histogram.positive_spans, histogram.positive_deltas) = spans(side(false));
            (histogram.negative_spans, histogram.negative_deltas) = spans(side(true));
            // The two sets of buckets share one count, and can differ by observations in progress.
            let count = buckets.iter().fold(zeros, |all, (_, count)| all.saturating_add(*count));
            for bucket in &mut histogram.buckets {
                bucket.cumulative =
                    if bucket.bound.is_finite() { bucket.cumulative.min(count) } else { count };
            }
            histogram.count = count;
        }
        histogram
    }
}

/// Buckets in order of index, as runs, and each count's difference from the one before.
fn spans(buckets: impl Iterator<Item = (i32, u64)>) -> (Vec<Span>, Vec<i64>) {
    let (mut spans, mut deltas, mut next, mut before): (Vec<Span>, Vec<i64>, i32, i64) = Default::default();
    for (index, count) in buckets {
        match spans.last_mut() {
            Some(span) if index == next => span.length += 1,
            _ => spans.push(Span { offset: index - next, length: 1 }),
        }
        deltas.push(count as i64 - before);
        (next, before) = (index + 1, count as i64);
    }
    (spans, deltas)
}
