//! Presents the zone as a collector of the `prometheus` crate, for a program that already serves a registry.
//!
//! The collector scrapes the zone in the protobuf format, decodes the result, and converts it to that crate's
//! types (`proto::*`). It builds those with setters, because their fields differ according to which of that
//! crate's Cargo features are on.

use std::collections::HashMap;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto;
use prost::Message;

use crate::metrics::Metrics;
use crate::metrics::self_metrics::ZONE_SIZE;
use crate::scrape::format::Format;
use crate::scrape::model::{Family, Histogram, Label, Metric, MetricType};
use crate::scrape::options::Scrape;
use crate::scrape::scraper::Scraper;

impl Metrics {
    /// Returns the whole zone as a collector, to register in a registry of the `prometheus` crate.
    ///
    /// That crate has no exemplars or native buckets, so the collector leaves those out.
    pub fn collector(&self) -> Box<dyn Collector> {
        let name = ZONE_SIZE.name(self.prefix());
        let descriptor = Desc::new(name, ZONE_SIZE.help.into(), Vec::new(), HashMap::new());
        // `Desc::new` refuses only an invalid name or an empty help text. `Metrics` has already checked this
        // name, so `ok()` discards no error in practice.
        Box::new(ZoneCollector { scraper: Mutex::new(self.scraper()), descriptor: descriptor.ok() })
    }
}

struct ZoneCollector {
    /// A scrape needs `&mut Scraper`, but `Collector::collect` gets only `&self`, so the scraper has a lock.
    scraper: Mutex<Scraper>,
    /// A registry asks a collector to describe its metrics only once, but the zone's metrics come and go.
    /// So one built-in metric, which is always there, stands for all of them.
    descriptor: Option<Desc>,
}

impl Collector for ZoneCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptor.as_slice().iter().collect()
    }

    fn collect(&self) -> Vec<proto::MetricFamily> {
        let scrape = Scrape::default().format(Format::Protobuf);
        let mut encoded = Vec::new();
        // A scrape fails only if its output does, or if it finds damage in a zone that `Scraper::open` opened
        // read-only. Here the output is a `Vec`, and the scraper comes from `Metrics::scraper`, which never
        // fails to read its zone.
        let _ = self.scraper.lock().write(&scrape, &mut encoded);

        let mut families = Vec::new();
        let mut unread = encoded.as_slice();
        // Decoding fails once no bytes are left, which ends the loop.
        while let Ok(family) = Family::decode_length_delimited(&mut unread) {
            families.push(export_family(family));
        }
        families
    }
}

fn export_family(family: Family) -> proto::MetricFamily {
    let mut exported = proto::MetricFamily::default();
    exported.set_field_type(match family.metric_type() {
        MetricType::Counter => proto::MetricType::COUNTER,
        MetricType::Gauge | MetricType::Untyped => proto::MetricType::GAUGE,
        MetricType::Summary => proto::MetricType::SUMMARY,
        MetricType::Histogram => proto::MetricType::HISTOGRAM,
    });
    exported.set_name(family.name);
    exported.set_help(family.help);
    exported.set_metric(family.metrics.into_iter().map(export_series).collect());
    exported
}

fn export_series(series: Metric) -> proto::Metric {
    let labels = series.labels.into_iter().map(export_label).collect();
    let mut exported = proto::Metric::from_label(labels);
    if let Some(gauge) = series.gauge {
        let mut exported_gauge = proto::Gauge::default();
        exported_gauge.set_value(gauge.value);
        exported.set_gauge(exported_gauge);
    } else if let Some(counter) = series.counter {
        let mut exported_counter = proto::Counter::default();
        exported_counter.set_value(counter.value);
        exported.set_counter(exported_counter);
    } else if let Some(summary) = series.summary {
        let mut exported_summary = proto::Summary::default();
        exported_summary.set_sample_count(summary.count);
        exported_summary.set_sample_sum(summary.sum);
        exported.set_summary(exported_summary);
    } else if let Some(histogram) = series.histogram {
        exported.set_histogram(export_histogram(&histogram));
    }
    exported
}

fn export_label(label: Label) -> proto::LabelPair {
    let mut exported = proto::LabelPair::default();
    exported.set_name(label.name);
    exported.set_value(label.value);
    exported
}

fn export_histogram(histogram: &Histogram) -> proto::Histogram {
    let mut buckets = Vec::new();
    // The `prometheus` crate leaves the `+Inf` bucket implicit, and derives it from the count.
    for bucket in histogram.buckets.iter().filter(|bucket| bucket.upper_bound.is_finite()) {
        let mut exported_bucket = proto::Bucket::default();
        exported_bucket.set_cumulative_count(bucket.cumulative_count);
        exported_bucket.set_upper_bound(bucket.upper_bound);
        buckets.push(exported_bucket);
    }
    let mut exported = proto::Histogram::default();
    exported.set_sample_count(histogram.count);
    exported.set_sample_sum(histogram.sum);
    exported.set_bucket(buckets);
    exported
}
