//! Writes one series as the fields of an OTLP *data point*.

use super::exponential::{DenseBuckets, ExponentialBuckets};
use super::tag;
use crate::push::encoder::{Reading, to_millis};
use crate::push::wire::Fields;
use crate::scrape::model::{Exemplar, Histogram, Metric, Summary};
use crate::util::millis::Millis;

/// The flag of a data point that marks the end of its series.
const NO_RECORDED_VALUE: u64 = 1;

/// The type of a metric in OTLP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DataKind {
    Gauge,
    Sum,
    Histogram,
    ExponentialHistogram,
    Summary,
}

impl DataKind {
    /// Returns the type of the metric that `series` belongs to. A metric has only one type in OTLP, so a histogram
    /// is sent with either its native buckets or its classic ones.
    pub(super) fn of(series: &Metric, has_native_histograms: bool) -> DataKind {
        match &series.histogram {
            Some(Histogram { schema: Some(_), .. }) if has_native_histograms => {
                DataKind::ExponentialHistogram
            }
            Some(_) => DataKind::Histogram,
            None if series.summary.is_some() => DataKind::Summary,
            None if series.counter.is_some() => DataKind::Sum,
            None => DataKind::Gauge,
        }
    }
}

pub(super) fn write_point(out: &mut Vec<u8>, kind: DataKind, series: &Metric, reading: Reading) {
    let (attributes_field, flags_field) = match kind {
        DataKind::Gauge | DataKind::Sum => (tag::NUMBER_ATTRIBUTES, tag::NUMBER_FLAGS),
        DataKind::Histogram => (tag::HISTOGRAM_ATTRIBUTES, tag::HISTOGRAM_FLAGS),
        DataKind::ExponentialHistogram => (tag::EXPONENTIAL_ATTRIBUTES, tag::EXPONENTIAL_FLAGS),
        DataKind::Summary => (tag::SUMMARY_ATTRIBUTES, tag::SUMMARY_FLAGS),
    };
    for label in &series.labels {
        write_attribute(out, attributes_field, &label.name, &label.value);
    }
    if kind != DataKind::Gauge {
        out.fixed64(tag::POINT_START_TIME, to_nanoseconds(reading.start_time));
    }
    out.fixed64(tag::POINT_TIME, to_nanoseconds(reading.time));
    if reading.is_mark {
        out.uint64(flags_field, NO_RECORDED_VALUE);
    }

    // A mark has no number. A histogram's mark still lists the bounds, from which a receiver can tell which of
    // its own `_bucket` series have ended.
    if let Some(scalar) = series.counter.as_ref().or(series.gauge.as_ref())
        && !reading.is_mark
    {
        out.double(tag::NUMBER_VALUE, scalar.value);
        if let Some(exemplar) = &scalar.exemplar {
            write_exemplar(out, tag::NUMBER_EXEMPLARS, exemplar);
        }
    }
    if let Some(summary) = &series.summary {
        write_summary(out, summary);
    }
    if let Some(histogram) = &series.histogram {
        write_histogram(out, kind, histogram);
    }
}

pub(super) fn write_attribute(out: &mut Vec<u8>, field: u32, name: &str, value: &str) {
    out.nested(field, |out| {
        out.string(tag::ATTRIBUTE_KEY, name);
        out.nested(tag::ATTRIBUTE_VALUE, |out| out.string(tag::VALUE_STRING, value));
    });
}

fn write_summary(out: &mut Vec<u8>, summary: &Summary) {
    out.fixed64(tag::POINT_COUNT, summary.count);
    out.double(tag::POINT_SUM, summary.sum);
    for quantile in &summary.quantiles {
        out.nested(tag::SUMMARY_QUANTILES, |out| {
            out.double(tag::QUANTILE_QUANTILE, quantile.quantile);
            out.double(tag::QUANTILE_VALUE, quantile.value);
        });
    }
}

fn write_histogram(out: &mut Vec<u8>, kind: DataKind, histogram: &Histogram) {
    out.fixed64(tag::POINT_COUNT, histogram.count);
    out.double(tag::POINT_SUM, histogram.sum);
    let exemplars_field = if kind == DataKind::ExponentialHistogram {
        write_exponential_buckets(out, histogram);
        tag::EXPONENTIAL_EXEMPLARS
    } else {
        write_explicit_buckets(out, histogram);
        tag::HISTOGRAM_EXEMPLARS
    };
    // A receiver may refuse an exemplar that is older than the one before it.
    let mut exemplars: Vec<&Exemplar> =
        histogram.buckets.iter().filter_map(|bucket| bucket.exemplar.as_ref()).collect();
    exemplars.sort_by_key(|exemplar| to_millis(&exemplar.time));
    for exemplar in exemplars {
        write_exemplar(out, exemplars_field, exemplar);
    }
}

/// Writes the classic buckets. Unlike Prometheus's, OTLP's counts leave out the buckets below, and its bounds
/// leave out `+Inf`.
fn write_explicit_buckets(out: &mut Vec<u8>, histogram: &Histogram) {
    let finite_buckets = || histogram.buckets.iter().filter(|bucket| bucket.upper_bound < f64::INFINITY);
    out.nested(tag::HISTOGRAM_BUCKET_COUNTS, |out| {
        let mut count_below = 0;
        for cumulative_count in
            finite_buckets().map(|bucket| bucket.cumulative_count).chain([histogram.count])
        {
            out.extend_from_slice(&cumulative_count.saturating_sub(count_below).to_le_bytes());
            count_below = cumulative_count;
        }
    });
    out.nested(tag::HISTOGRAM_BOUNDS, |out| {
        for bucket in finite_buckets() {
            out.extend_from_slice(&bucket.upper_bound.to_le_bytes());
        }
    });
}

fn write_exponential_buckets(out: &mut Vec<u8>, histogram: &Histogram) {
    let ExponentialBuckets { scale, positive, negative } = ExponentialBuckets::from_native(histogram);
    out.sint64(tag::EXPONENTIAL_SCALE, i64::from(scale));
    out.fixed64(tag::EXPONENTIAL_ZERO_COUNT, histogram.zero_count());
    out.double(tag::EXPONENTIAL_ZERO_THRESHOLD, histogram.zero_threshold());
    for (field, DenseBuckets { offset, counts }) in
        [(tag::EXPONENTIAL_POSITIVE, positive), (tag::EXPONENTIAL_NEGATIVE, negative)]
    {
        out.nested(field, |out| {
            out.sint64(tag::BUCKETS_OFFSET, i64::from(offset));
            prost::encoding::uint64::encode_packed(tag::BUCKETS_COUNTS, &counts, out);
        });
    }
}

/// Writes an exemplar. OTLP has fields of their own for the ids of a trace and of a span, from which a receiver
/// links to the trace. Any other label becomes an attribute.
fn write_exemplar(out: &mut Vec<u8>, field: u32, exemplar: &Exemplar) {
    let name = exemplar.label.name.as_str();
    let text = exemplar.label.value.as_str();
    let is_hexadecimal = text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id = if is_hexadecimal { u128::from_str_radix(text, 16).ok() } else { None };
    out.nested(field, |out| {
        out.fixed64(tag::EXEMPLAR_TIME, to_nanoseconds(to_millis(&exemplar.time)));
        out.double(tag::EXEMPLAR_VALUE, exemplar.value);
        match (name, text.len(), id) {
            ("trace_id", 32, Some(id)) => out.bytes(tag::EXEMPLAR_TRACE_ID, &id.to_be_bytes()),
            ("span_id", 16, Some(id)) => out.bytes(tag::EXEMPLAR_SPAN_ID, &(id as u64).to_be_bytes()),
            _ => write_attribute(out, tag::EXEMPLAR_ATTRIBUTES, name, text),
        }
    });
}

fn to_nanoseconds(time: Millis) -> u64 {
    u64::try_from(time.0).unwrap_or(0).saturating_mul(1_000_000)
}
