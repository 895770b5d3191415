//! Writes a [`Family`], which is a metric in Prometheus's data model, as Prometheus text, OpenMetrics or
//! protobuf.
//!
//! This module renders the metrics that are not stored in the zone, such as the built-in gauges, and is not
//! tuned for speed. The series in the zone are rendered by faster code, so for their metrics this module
//! writes only the header: a `Family` without samples.

use std::io::Write;

use prost::Message;
use rustc_hash::FxHashSet;

use super::escape::write_label;
use super::format::Format;
use super::model::{Family, Histogram, Label, MetricType, Summary};
use super::text::end_line_with_float;
use crate::util::float::float_to_string;

/// The names of the metrics and samples in one scrape.
pub(super) type NameSet = FxHashSet<String>;

/// What the `# HELP` and `# TYPE` lines call a metric.
pub(super) struct Identity<'a> {
    name: &'a str,
    pub(super) metric_type: MetricType,
}

/// Returns the name and type that `family` has in OpenMetrics.
///
/// There, a counter called `jobs` must have samples called `jobs_total`. shmeter gives a sample the same name
/// in every format, so it declares its counter `jobs_total` as `jobs`. That is impossible if the counter's
/// name lacks `_total`, or if `jobs` is already among `names`. Such a counter is declared as `unknown`, a
/// type that puts no rule on names.
pub(super) fn open_metrics_identity<'a>(family: &'a Family, names: &NameSet) -> Identity<'a> {
    let metric_type = family.metric_type();
    if metric_type != MetricType::Counter {
        return Identity { name: &family.name, metric_type };
    }
    match family.name.strip_suffix("_total") {
        Some(stem) if !stem.is_empty() && !names.contains(stem) => Identity { name: stem, metric_type },
        _ => Identity { name: &family.name, metric_type: MetricType::Untyped },
    }
}

/// Writes `family` and any samples that it has. `names` has all the names in the scrape.
///
/// `following_bytes` is the size of further samples that the caller has rendered, and will write next.
/// Protobuf includes them in the length of the family's message.
pub(super) fn write_family(
    out: &mut Vec<u8>,
    family: &Family,
    following_bytes: usize,
    format: Format,
    names: &NameSet,
) {
    match format {
        Format::Text => {
            let identity = Identity { name: &family.name, metric_type: family.metric_type() };
            write_text(out, family, &identity, &escape_help(&family.help));
        }
        Format::OpenMetrics => {
            // Unlike Prometheus's own text format, OpenMetrics also escapes quotes in a help text.
            let help = escape_help(&family.help).replace('"', "\\\"");
            write_text(out, family, &open_metrics_identity(family, names), &help);
        }
        Format::Protobuf => write_protobuf(out, family, following_bytes),
    }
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

fn write_text(out: &mut Vec<u8>, family: &Family, identity: &Identity<'_>, escaped_help: &str) {
    let name = identity.name;
    let type_name = match identity.metric_type {
        MetricType::Counter => "counter",
        MetricType::Gauge => "gauge",
        MetricType::Summary => "summary",
        MetricType::Histogram => "histogram",
        MetricType::Untyped => "unknown",
    };
    // Writing to a `Vec` cannot fail.
    let _ = write!(out, "# HELP {name} {escaped_help}\n# TYPE {name} {type_name}\n");

    for series in &family.metrics {
        let mut writer = SampleWriter { out, name: &family.name, labels: &series.labels };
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
