//! A whole family of the model in any format, and the start of one whose series come from the zone.

use std::io::Write;

use prost::Message;
use rustc_hash::FxHashSet;

use super::Format;
use super::model::{Family, Label, Type};
use super::text::{float_line, quoted};
use crate::util::float::float_to_string;

/// The names in one scrape.
pub(super) type Names = FxHashSet<String>;

/// What OpenMetrics calls a family and its type. A counter's samples must be its name and `_total`, so
/// one that cannot be named so is `unknown`, which keeps its samples' name.
pub(super) fn in_open_metrics<'a>(family: &'a Family, names: &Names) -> (&'a str, Type) {
    match (family.kind(), family.name.strip_suffix("_total")) {
        (Type::Counter, Some(stem)) if !stem.is_empty() && !names.contains(stem) => (stem, Type::Counter),
        (Type::Counter, _) => (&family.name, Type::Untyped),
        (kind, _) => (&family.name, kind),
    }
}

/// Writes `family`. In protobuf, `more` bytes of its metrics are to follow.
pub(super) fn write(out: &mut Vec<u8>, family: &Family, more: usize, format: Format, names: &Names) {
    let mut help = family.help.replace('\\', r"\\").replace('\n', r"\n");
    let (name, kind) = match format {
        // Prometheus fails on a family that has no metrics.
        Format::Protobuf if more + family.metrics.len() == 0 => return,
        Format::Protobuf => {
            prost::encoding::encode_varint((family.encoded_len() + more) as u64, out);
            return family.encode_raw(out);
        }
        Format::OpenMetrics => {
            help = help.replace('"', "\\\"");
            in_open_metrics(family, names)
        }
        Format::Text => (&*family.name, family.kind()),
    };
    let kind = match kind {
        Type::Counter => "counter",
        Type::Gauge => "gauge",
        Type::Summary => "summary",
        Type::Histogram => "histogram",
        Type::Untyped => "unknown",
    };
    // Writing to memory cannot fail.
    let _ = write!(out, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
    write_samples(out, family);
}

fn write_samples(out: &mut Vec<u8>, family: &Family) {
    for metric in &family.metrics {
        let mut sample = |suffix: &str, extra: Option<(&str, f64)>, value: f64| {
            let extra = extra.map(|(name, number)| Label::new(name, float_to_string(number)));
            let _ = write!(out, "{}{suffix}", family.name);
            for (index, label) in metric.labels.iter().chain(&extra).enumerate() {
                out.push(if index == 0 { b'{' } else { b',' });
                quoted(out, label);
            }
            out.extend_from_slice(if metric.labels.is_empty() && extra.is_none() { b" " } else { b"} " });
            float_line(out, value);
        };
        metric.counter.iter().chain(&metric.gauge).for_each(|number| sample("", None, number.value));
        if let Some(summary) = &metric.summary {
            summary
                .quantiles
                .iter()
                .for_each(|each| sample("", Some(("quantile", each.quantile)), each.value));
            sample("_sum", None, summary.sum);
            sample("_count", None, summary.count as f64);
        }
        if let Some(histogram) = &metric.histogram {
            let finite = histogram.buckets.iter().filter(|bucket| bucket.bound < f64::INFINITY);
            let buckets = finite
                .map(|bucket| (bucket.bound, bucket.cumulative))
                .chain([(f64::INFINITY, histogram.count)]);
            buckets.for_each(|(bound, count)| sample("_bucket", Some(("le", bound)), count as f64));
            sample("_sum", None, histogram.sum);
            sample("_count", None, histogram.count as f64);
        }
    }
}
