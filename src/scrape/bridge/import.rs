//! Adds the metrics in a registry of the `prometheus` crate to the zone's scrapes, by converting that crate's
//! types (`proto::*`) to this crate's [model](crate::scrape::model).

use std::sync::Arc;

use prometheus::proto;

use crate::scrape::model::{Bucket, Family, Histogram, Label, Metric, MetricType, Quantile, Scalar, Summary};
use crate::scrape::scraper::Scraper;

impl Scraper {
    /// Adds the metrics in `registry` to each scrape, except any whose name the zone uses too.
    ///
    /// A registry holds only what its own process has counted. So this suits a program in which the
    /// scraper runs in the same process as the writers.
    #[must_use]
    pub fn include(mut self, registry: prometheus::Registry) -> Scraper {
        let gather = move || registry.gather().iter().filter_map(import_family).collect();
        self.extra_sources.push(Arc::new(gather));
        self
    }
}

/// Converts a metric. Returns `None` for an untyped one, which the `prometheus` crate cannot encode either.
fn import_family(family: &proto::MetricFamily) -> Option<Family> {
    let metric_type = match family.get_field_type() {
        proto::MetricType::COUNTER => MetricType::Counter,
        proto::MetricType::GAUGE => MetricType::Gauge,
        proto::MetricType::SUMMARY => MetricType::Summary,
        proto::MetricType::HISTOGRAM => MetricType::Histogram,
        proto::MetricType::UNTYPED => return None,
    };
    let series = family.get_metric().iter().map(|series| import_series(series, metric_type)).collect();
    Some(Family::new(family.name(), family.help(), metric_type, series))
}

fn import_series(series: &proto::Metric, metric_type: MetricType) -> Metric {
    let labels = series.get_label().iter().map(|label| Label::new(label.name(), label.value())).collect();
    let mut imported = Metric { labels, ..Metric::default() };
    match metric_type {
        MetricType::Counter => imported.counter = Some(Scalar::new(series.get_counter().value())),
        MetricType::Gauge => imported.gauge = Some(Scalar::new(series.get_gauge().value())),
        MetricType::Summary => imported.summary = Some(import_summary(series.get_summary())),
        MetricType::Histogram => imported.histogram = Some(import_histogram(series.get_histogram())),
        MetricType::Untyped => {}
    }
    imported
}

fn import_summary(summary: &proto::Summary) -> Summary {
    let mut quantiles = Vec::new();
    for quantile in summary.get_quantile() {
        quantiles.push(Quantile { quantile: quantile.quantile(), value: quantile.value() });
    }
    Summary { count: summary.sample_count(), sum: summary.sample_sum(), quantiles }
}

fn import_histogram(histogram: &proto::Histogram) -> Histogram {
    let mut buckets = Vec::new();
    for bucket in histogram.get_bucket() {
        buckets.push(Bucket {
            cumulative_count: bucket.cumulative_count(),
            upper_bound: bucket.upper_bound(),
            exemplar: None,
        });
    }
    Histogram {
        count: histogram.get_sample_count(),
        sum: histogram.get_sample_sum(),
        buckets,
        ..Histogram::default()
    }
}

/// Lets the value of a gauge or a counter be read as `value()`, whichever features `prometheus` has.
///
/// With its `protobuf` feature, those types have a method `value`. Without it, they have `get_value`. This
/// trait defines each of the two in terms of the other. That never recurses, because a type's own method
/// takes precedence over a trait's.
#[allow(dead_code, reason = "in any one build, the type's own method hides one of the two")]
trait ValueGetters {
    fn value(&self) -> f64;
    fn get_value(&self) -> f64;
}

impl ValueGetters for proto::Gauge {
    fn value(&self) -> f64 {
        self.get_value()
    }

    fn get_value(&self) -> f64 {
        self.value()
    }
}

impl ValueGetters for proto::Counter {
    fn value(&self) -> f64 {
        self.get_value()
    }

    fn get_value(&self) -> f64 {
        self.value()
    }
}
