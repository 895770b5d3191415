//! Encodes series for Prometheus remote write 1.0: a `WriteRequest` message, compressed with Snappy.
//!
//! The protocol has no types. Each line of a text scrape, such as one bucket of a histogram, is a `TimeSeries` of
//! its own, whose label `__name__` has the line's name.

use std::collections::BTreeMap;
use std::io;

use smallvec::SmallVec;

use super::encoder::{Body, Encoder, Reading, Size, to_millis};
use super::target::PushTarget;
use super::wire::Fields;
use crate::scrape::model::{BucketSpan, Exemplar, Histogram, Label, Summary};
use crate::scrape::series::Series;
use crate::util::float::float_to_string;

pub(super) const HEADERS: &[(&str, &str)] = &[
    ("content-type", "application/x-protobuf"),
    ("content-encoding", "snappy"),
    ("x-prometheus-remote-write-version", "0.1.0"),
];

/// The NaN that marks the end of a series.
const STALE_NAN: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

/// The numbers of the fields, from Prometheus's `prompb/remote.proto` and `prompb/types.proto`.
mod tag {
    pub(super) const REQUEST_SERIES: u32 = 1;

    pub(super) const SERIES_LABELS: u32 = 1;
    pub(super) const SERIES_SAMPLES: u32 = 2;
    pub(super) const SERIES_EXEMPLARS: u32 = 3;
    pub(super) const SERIES_HISTOGRAMS: u32 = 4;

    pub(super) const LABEL_NAME: u32 = 1;
    pub(super) const LABEL_VALUE: u32 = 2;

    pub(super) const SAMPLE_VALUE: u32 = 1;
    pub(super) const SAMPLE_TIME: u32 = 2;

    pub(super) const EXEMPLAR_LABELS: u32 = 1;
    pub(super) const EXEMPLAR_VALUE: u32 = 2;
    pub(super) const EXEMPLAR_TIME: u32 = 3;

    pub(super) const HISTOGRAM_COUNT: u32 = 1;
    pub(super) const HISTOGRAM_SUM: u32 = 3;
    pub(super) const HISTOGRAM_SCHEMA: u32 = 4;
    pub(super) const HISTOGRAM_ZERO_THRESHOLD: u32 = 5;
    pub(super) const HISTOGRAM_ZERO_COUNT: u32 = 6;
    pub(super) const HISTOGRAM_NEGATIVE_SPANS: u32 = 8;
    pub(super) const HISTOGRAM_NEGATIVE_DELTAS: u32 = 9;
    pub(super) const HISTOGRAM_POSITIVE_SPANS: u32 = 11;
    pub(super) const HISTOGRAM_POSITIVE_DELTAS: u32 = 12;
    pub(super) const HISTOGRAM_TIME: u32 = 15;

    pub(super) const SPAN_OFFSET: u32 = 1;
    pub(super) const SPAN_LENGTH: u32 = 2;
}

/// Names and values of labels.
type LabelList<'a> = SmallVec<[(&'a str, &'a str); 12]>;

/// A `WriteRequest` that is being built.
#[derive(Default)]
struct Request {
    bytes: Vec<u8>,
    samples: u64,
}

pub(super) struct RemoteWriteEncoder {
    target_labels: BTreeMap<String, String>,
    has_native_histograms: bool,
    floats: Request,
    /// Native histograms go in a request of their own. A Prometheus that has not been told to store them fails
    /// any request that has one, and the other samples should not be lost with it.
    native_histograms: Request,
    /// Space for the name of a sample, which is kept to save an allocation for each.
    sample_name: String,
}

impl RemoteWriteEncoder {
    pub(super) fn new(target: &PushTarget) -> RemoteWriteEncoder {
        RemoteWriteEncoder {
            target_labels: target.labels.clone(),
            has_native_histograms: target.has_native_histograms,
            floats: Request::default(),
            native_histograms: Request::default(),
            sample_name: String::new(),
        }
    }
}

impl Encoder for RemoteWriteEncoder {
    fn add(&mut self, series: &Series, reading: Reading) {
        let Series { header, metric } = series;
        let mut writer = SeriesWriter {
            request: &mut self.floats,
            metric_name: &header.name,
            labels: merge_labels(&metric.labels, &self.target_labels),
            reading,
            sample_name: &mut self.sample_name,
        };
        if let Some(scalar) = metric.counter.as_ref().or(metric.gauge.as_ref()) {
            writer.write_sample("", None, scalar.value, scalar.exemplar.as_ref());
        }
        if let Some(summary) = &metric.summary {
            writer.write_summary(summary);
        }
        if let Some(histogram) = &metric.histogram {
            writer.write_classic_histogram(histogram, &header.bound_labels);
            if self.has_native_histograms && histogram.schema.is_some() {
                writer.request = &mut self.native_histograms;
                writer.write_native_histogram(histogram);
            }
        }
    }

    fn size(&self) -> Size {
        Size {
            samples: self.floats.samples + self.native_histograms.samples,
            bytes: self.floats.bytes.len() + self.native_histograms.bytes.len(),
        }
    }

    fn finish(&mut self) -> io::Result<Vec<Body>> {
        let floats = std::mem::take(&mut self.floats);
        let native_histograms = std::mem::take(&mut self.native_histograms);
        let mut bodies = Vec::new();
        for (Request { bytes, samples }, is_extension) in [(floats, false), (native_histograms, true)] {
            if samples > 0 {
                let compressed = snap::raw::Encoder::new().compress_vec(&bytes)?;
                let size = Size { samples, bytes: bytes.len() };
                bodies.push(Body { compressed, size, is_extension });
            }
        }
        Ok(bodies)
    }
}

/// Returns a series' own labels, and those of the target's labels that the series lacks. The protocol allows no
/// empty value.
fn merge_labels<'a>(own: &'a [Label], of_target: &'a BTreeMap<String, String>) -> LabelList<'a> {
    let own = own.iter().filter(|label| !label.value.is_empty());
    let mut merged: LabelList<'a> = own.map(|label| (label.name.as_str(), label.value.as_str())).collect();
    for (name, value) in of_target {
        if !merged.iter().any(|&(taken, _)| taken == name) {
            merged.push((name, value));
        }
    }
    merged
}

/// Writes the samples of one series of the zone.
struct SeriesWriter<'a> {
    request: &'a mut Request,
    metric_name: &'a str,
    labels: LabelList<'a>,
    reading: Reading,
    sample_name: &'a mut String,
}

impl SeriesWriter<'_> {
    fn write_summary(&mut self, summary: &Summary) {
        for quantile in &summary.quantiles {
            let label = float_to_string(quantile.quantile);
            self.write_sample("", Some(("quantile", &label)), quantile.value, None);
        }
        self.write_sample("_sum", None, summary.sum, None);
        self.write_sample("_count", None, summary.count as f64, None);
    }

    fn write_classic_histogram(&mut self, histogram: &Histogram, bound_labels: &[String]) {
        let mut exemplar_of_infinity = None;
        for (index, bucket) in histogram.buckets.iter().enumerate() {
            let count = bucket.cumulative_count as f64;
            let exemplar = bucket.exemplar.as_ref();
            if let Some(bound) = bound_labels.get(index) {
                self.write_sample("_bucket", Some(("le", bound)), count, exemplar);
            } else if bucket.upper_bound < f64::INFINITY {
                let bound = float_to_string(bucket.upper_bound);
                self.write_sample("_bucket", Some(("le", &bound)), count, exemplar);
            } else {
                exemplar_of_infinity = exemplar;
            }
        }
        // A histogram from outside the zone may not list its `+Inf` bucket.
        self.write_sample("_bucket", Some(("le", "+Inf")), histogram.count as f64, exemplar_of_infinity);
        self.write_sample("_sum", None, histogram.sum, None);
        self.write_sample("_count", None, histogram.count as f64, None);
    }

    fn write_native_histogram(&mut self, histogram: &Histogram) {
        if self.reading.is_mark {
            self.write_sample("", None, STALE_NAN, None);
            return;
        }
        let time = self.reading.time;
        self.request.samples += 1;
        self.write_time_series("", None, |out| {
            out.nested(tag::SERIES_HISTOGRAMS, |out| {
                write_native_buckets(out, histogram);
                out.uint64(tag::HISTOGRAM_TIME, time.0 as u64);
            });
        });
        // Prometheus refuses an exemplar that is older than its series' last, so only the newest is sent.
        let exemplars = histogram.buckets.iter().filter_map(|bucket| bucket.exemplar.as_ref());
        if let Some(newest) = exemplars.max_by_key(|exemplar| to_millis(&exemplar.time)) {
            self.write_time_series("", None, |out| write_exemplar(out, newest));
        }
    }

    /// Writes the sample whose name is the metric's name and `suffix`.
    fn write_sample(
        &mut self,
        suffix: &str,
        extra_label: Option<(&str, &str)>,
        value: f64,
        exemplar: Option<&Exemplar>,
    ) {
        let Reading { time, is_mark, .. } = self.reading;
        self.request.samples += 1;
        self.write_time_series(suffix, extra_label, |out| {
            out.nested(tag::SERIES_SAMPLES, |out| {
                out.double(tag::SAMPLE_VALUE, if is_mark { STALE_NAN } else { value });
                out.uint64(tag::SAMPLE_TIME, time.0 as u64);
            });
            if let Some(exemplar) = exemplar {
                write_exemplar(out, exemplar);
            }
        });
    }

    /// Writes a `TimeSeries`: its labels, which must be sorted by name, and then what `write_data` appends.
    fn write_time_series(
        &mut self,
        suffix: &str,
        extra_label: Option<(&str, &str)>,
        write_data: impl FnOnce(&mut Vec<u8>),
    ) {
        self.sample_name.clear();
        self.sample_name.push_str(self.metric_name);
        self.sample_name.push_str(suffix);

        let mut labels = LabelList::new();
        labels.push(("__name__", self.sample_name.as_str()));
        labels.extend(self.labels.iter().copied());
        labels.extend(extra_label);
        labels.sort_unstable_by_key(|&(name, _)| name);

        self.request.bytes.nested(tag::REQUEST_SERIES, |out| {
            for &(name, value) in &labels {
                write_label(out, tag::SERIES_LABELS, name, value);
            }
            write_data(out);
        });
    }
}

fn write_label(out: &mut Vec<u8>, field: u32, name: &str, value: &str) {
    out.nested(field, |out| {
        out.string(tag::LABEL_NAME, name);
        out.string(tag::LABEL_VALUE, value);
    });
}

fn write_exemplar(out: &mut Vec<u8>, exemplar: &Exemplar) {
    out.nested(tag::SERIES_EXEMPLARS, |out| {
        write_label(out, tag::EXEMPLAR_LABELS, &exemplar.label.name, &exemplar.label.value);
        out.double(tag::EXEMPLAR_VALUE, exemplar.value);
        out.uint64(tag::EXEMPLAR_TIME, to_millis(&exemplar.time).0 as u64);
    });
}

/// Writes all the fields of a native histogram but its time. They have the same meaning as in a scrape.
fn write_native_buckets(out: &mut Vec<u8>, histogram: &Histogram) {
    out.uint64(tag::HISTOGRAM_COUNT, histogram.count);
    out.double(tag::HISTOGRAM_SUM, histogram.sum);
    out.sint64(tag::HISTOGRAM_SCHEMA, i64::from(histogram.schema()));
    out.double(tag::HISTOGRAM_ZERO_THRESHOLD, histogram.zero_threshold());
    out.uint64(tag::HISTOGRAM_ZERO_COUNT, histogram.zero_count());
    write_spans(out, tag::HISTOGRAM_NEGATIVE_SPANS, &histogram.negative_spans);
    prost::encoding::sint64::encode_packed(tag::HISTOGRAM_NEGATIVE_DELTAS, &histogram.negative_deltas, out);
    write_spans(out, tag::HISTOGRAM_POSITIVE_SPANS, &histogram.positive_spans);
    prost::encoding::sint64::encode_packed(tag::HISTOGRAM_POSITIVE_DELTAS, &histogram.positive_deltas, out);
}

fn write_spans(out: &mut Vec<u8>, field: u32, spans: &[BucketSpan]) {
    for span in spans {
        out.nested(field, |out| {
            out.sint64(tag::SPAN_OFFSET, i64::from(span.offset));
            out.uint64(tag::SPAN_LENGTH, u64::from(span.length));
        });
    }
}
