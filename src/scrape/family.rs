//! Writes a [`Family`], which is a metric in Prometheus's data model, as Prometheus text, OpenMetrics or
//! protobuf.
//!
//! This module renders the metrics that are not stored in the zone, such as the built-in gauges, and is not
//! tuned for speed. The series in the zone are rendered by faster code, so for their metrics this module
//! writes only the header: a `Family` without samples.

use std::io::Write;

use prost::Message;

use super::escape::write_label;
use super::format::Format;
use super::model::{Family, Histogram, Label, MetricType, Summary};
use super::text::end_line_with_float;
use super::typing::Typing;
use crate::util::float::float_to_string;

/// Writes `family` and any samples that it has.
///
/// `following_bytes` is the size of further samples that the caller has rendered, and will write next.
/// Protobuf includes them in the length of the family's message.
pub(super) fn write_family(
    out: &mut Vec<u8>,
    family: &Family,
    following_bytes: usize,
    format: Format,
    typing: Typing,
) {
    let metric_type = family.metric_type();
    match (format, typing) {
        (Format::Text, _) => {
            write_header(out, &family.name, &escape_help(&family.help), metric_type);
            write_samples(out, family, None);
        }
        (Format::OpenMetrics, Typing::Own) => {
            let name = match family.name.strip_suffix("_total") {
                Some(stem) if metric_type == MetricType::Counter => stem,
                _ => &family.name,
            };
            write_header(out, name, &escape_open_metrics_help(&family.help), metric_type);
            write_samples(out, family, None);
        }
        (Format::OpenMetrics, Typing::Unknown) => {
            for suffix in family.suffixes() {
                let mut samples = Vec::new();
                write_samples(&mut samples, family, Some(suffix));
                if !samples.is_empty() {
                    write_unknown_header(out, family, suffix);
                    out.append(&mut samples);
                }
            }
        }
        (Format::Protobuf, _) => write_protobuf(out, family, following_bytes),
    }
}

/// Declares the samples of `family` that have `suffix` as an OpenMetrics metric of the type `unknown`.
pub(super) fn write_unknown_header(out: &mut Vec<u8>, family: &Family, suffix: &str) {
    let name = format!("{}{suffix}", family.name);
    write_header(out, &name, &escape_open_metrics_help(&family.help), MetricType::Untyped);
}

/// Unlike Prometheus's own text format, OpenMetrics also escapes quotes in a help text.
fn escape_open_metrics_help(help: &str) -> String {
    escape_help(help).replace('"', "\\\"")
}

fn escape_help(help: &str) -> String {
    help.replace('\\', r"\\").replace('\n', r"\n")
}

fn write_protobuf(out: &mut Vec<u8>, family: &Family, following_bytes: usize) {
    // Prometheus fails the whole scrape if a family has no samples, so such a family is left out.
    if family.metrics.is_empty() && following_bytes == 0 {
        return;
    }
    let message_length = family.encoded_len() + following_bytes;
    prost::encoding::encode_varint(message_length as u64, out);
    family.encode_raw(out);
}

fn write_header(out: &mut Vec<u8>, name: &str, escaped_help: &str, metric_type: MetricType) {
    let type_name = match metric_type {
        MetricType::Counter => "counter",
        MetricType::Gauge => "gauge",
        MetricType::Summary => "summary",
        MetricType::Histogram => "histogram",
        MetricType::Untyped => "unknown",
    };
    // Writing to a `Vec` cannot fail.
    let _ = write!(out, "# HELP {name} {escaped_help}\n# TYPE {name} {type_name}\n");
}

/// Writes the lines of all the family's samples, or only of those whose names have `only_suffix`.
fn write_samples(out: &mut Vec<u8>, family: &Family, only_suffix: Option<&str>) {
    for series in &family.metrics {
        let mut writer = SampleWriter { out, name: &family.name, labels: &series.labels, only_suffix };
        if let Some(counter) = &series.counter {
            writer.write_sample("", None, counter.value);
        }
        if let Some(gauge) = &series.gauge {
            writer.write_sample("", None, gauge.value);
        }
        if let Some(summary) = &series.summary {
            writer.write_summary(summary);
        }
        if let Some(histogram) = &series.histogram {
            writer.write_histogram(histogram);
        }
    }
}

/// Writes the lines of one series.
struct SampleWriter<'a> {
    out: &'a mut Vec<u8>,
    /// The name of the series' metric.
    name: &'a str,
    labels: &'a [Label],
    /// If this is set, samples with any other suffix are left out.
    only_suffix: Option<&'a str>,
}

impl SampleWriter<'_> {
    fn write_summary(&mut self, summary: &Summary) {
        for quantile in &summary.quantiles {
            let label = Label::new("quantile", float_to_string(quantile.quantile));
            self.write_sample("", Some(&label), quantile.value);
        }
        self.write_sample("_sum", None, summary.sum);
        self.write_sample("_count", None, summary.count as f64);
    }

    fn write_histogram(&mut self, histogram: &Histogram) {
        // The model may or may not list the `+Inf` bucket, but the text must have it exactly once.
        for bucket in &histogram.buckets {
            if bucket.upper_bound < f64::INFINITY {
                self.write_bucket(bucket.upper_bound, bucket.cumulative_count);
            }
        }
        self.write_bucket(f64::INFINITY, histogram.count);
        self.write_sample("_sum", None, histogram.sum);
        self.write_sample("_count", None, histogram.count as f64);
    }

    fn write_bucket(&mut self, upper_bound: f64, cumulative_count: u64) {
        let label = Label::new("le", float_to_string(upper_bound));
        self.write_sample("_bucket", Some(&label), cumulative_count as f64);
    }

    /// Writes one line: the metric's name and `suffix`, the series' labels and `extra_label`, and `value`.
    fn write_sample(&mut self, suffix: &str, extra_label: Option<&Label>, value: f64) {
        if self.only_suffix.is_some_and(|wanted| wanted != suffix) {
            return;
        }
        self.out.extend_from_slice(self.name.as_bytes());
        self.out.extend_from_slice(suffix.as_bytes());

        let mut has_labels = false;
        for label in self.labels.iter().chain(extra_label) {
            self.out.push(if has_labels { b',' } else { b'{' });
            write_label(self.out, label);
            has_labels = true;
        }
        if has_labels {
            self.out.push(b'}');
        }
        self.out.push(b' ');
        end_line_with_float(self.out, value);
    }
}
