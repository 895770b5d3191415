//! Builds the body of an OTLP request, which nests its data points like this:
//!
//! ```text
//! request > resource (the target's labels) > scope (shmeter) > metric > data point (one series)
//! ```
//!
//! A walk over the zone meets the series of all metrics in hash order, so the data points are kept apart by metric
//! until the request is finished.

use std::io::{self, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;

use super::points::{DataKind, write_attribute, write_point};
use super::tag;
use crate::push::encoder::{Body, Encoder, Reading, Size};
use crate::push::target::PushTarget;
use crate::push::wire::Fields;
use crate::scrape::series::{Header, Series};

/// The `AggregationTemporality` of totals that keep growing from one push to the next.
const CUMULATIVE: u64 = 2;

/// Returns the headers that describe a request's body.
pub(in crate::push) fn headers(is_gzipped: bool) -> &'static [(&'static str, &'static str)] {
    const CONTENT_TYPE: (&str, &str) = ("content-type", "application/x-protobuf");
    if is_gzipped { &[CONTENT_TYPE, ("content-encoding", "gzip")] } else { &[CONTENT_TYPE] }
}

/// The data points that one metric has in the request.
struct MetricPoints {
    header: Arc<Header>,
    kind: DataKind,
    points: Vec<u8>,
}

pub(in crate::push) struct OtlpEncoder {
    /// The encoded `Resource`, which is the same in every request.
    resource: Vec<u8>,
    has_native_histograms: bool,
    is_gzipped: bool,
    /// The key is the address of the metric's header.
    metrics: FxHashMap<usize, MetricPoints>,
    size: Size,
}

impl OtlpEncoder {
    pub(in crate::push) fn new(target: &PushTarget) -> OtlpEncoder {
        let mut resource = Vec::new();
        for (name, value) in &target.labels {
            write_attribute(&mut resource, tag::RESOURCE_ATTRIBUTES, name, value);
        }
        OtlpEncoder {
            resource,
            has_native_histograms: target.has_native_histograms,
            is_gzipped: target.is_gzipped,
            metrics: FxHashMap::default(),
            size: Size::default(),
        }
    }

    /// Returns the request, and leaves no metrics in the encoder.
    fn take_request(&mut self) -> Vec<u8> {
        let mut metrics: Vec<MetricPoints> = self.metrics.drain().map(|(_, metric)| metric).collect();
        metrics.sort_unstable_by(|left, right| left.header.name.cmp(&right.header.name));

        let mut request = Vec::new();
        request.nested(tag::REQUEST_RESOURCE_METRICS, |out| {
            out.bytes(tag::RESOURCE_METRICS_RESOURCE, &self.resource);
            out.nested(tag::RESOURCE_METRICS_SCOPE_METRICS, |out| {
                out.nested(tag::SCOPE_METRICS_SCOPE, |out| {
                    out.string(tag::SCOPE_NAME, "shmeter");
                    out.string(tag::SCOPE_VERSION, env!("CARGO_PKG_VERSION"));
                });
                for metric in &metrics {
                    out.nested(tag::SCOPE_METRICS_METRICS, |out| write_metric(out, metric));
                }
            });
        });
        request
    }
}

impl Encoder for OtlpEncoder {
    fn add(&mut self, series: &Series, reading: Reading) {
        let header = &series.header;
        let metric = self.metrics.entry(Arc::as_ptr(header).addr()).or_insert_with(|| {
            self.size.bytes += header.name.len() + header.help.len();
            let kind = DataKind::of(&series.metric, self.has_native_histograms);
            MetricPoints { header: header.clone(), kind, points: Vec::new() }
        });
        let length_before = metric.points.len();
        metric.points.nested(tag::DATA_POINTS, |out| write_point(out, metric.kind, &series.metric, reading));
        self.size.bytes += metric.points.len() - length_before;
        self.size.samples += 1;
    }

    fn size(&self) -> Size {
        self.size
    }

    fn finish(&mut self) -> io::Result<Vec<Body>> {
        let size = std::mem::take(&mut self.size);
        if size.samples == 0 {
            return Ok(Vec::new());
        }
        let request = self.take_request();
        let compressed = if self.is_gzipped { gzip(&request)? } else { request };
        Ok(vec![Body { compressed, size, is_extension: false }])
    }
}

fn write_metric(out: &mut Vec<u8>, metric: &MetricPoints) {
    out.string(tag::METRIC_NAME, &metric.header.name);
    out.string(tag::METRIC_DESCRIPTION, &metric.header.help);
    let (data_field, is_cumulative) = match metric.kind {
        DataKind::Gauge => (tag::METRIC_GAUGE, false),
        DataKind::Sum => (tag::METRIC_SUM, true),
        DataKind::Histogram => (tag::METRIC_HISTOGRAM, true),
        DataKind::ExponentialHistogram => (tag::METRIC_EXPONENTIAL_HISTOGRAM, true),
        // A summary is always cumulative, and has no field that says so.
        DataKind::Summary => (tag::METRIC_SUMMARY, false),
    };
    out.nested(data_field, |out| {
        out.extend_from_slice(&metric.points);
        if is_cumulative {
            out.uint64(tag::DATA_TEMPORALITY, CUMULATIVE);
        }
        if metric.kind == DataKind::Sum {
            out.uint64(tag::DATA_IS_MONOTONIC, u64::from(true));
        }
    });
}

fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}
