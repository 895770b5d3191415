//! To and from the `prometheus` crate. Only what its two data models share is used, since any crate in
//! a build may turn its `protobuf` feature on.

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, MetricType};
use prost::Message;

use super::model::{Bucket, Family, Histogram, Label, Metric, Quantile, Summary, Type};
use super::{Format, Scrape, Scraper};
use crate::Metrics;
use crate::metrics::self_metrics;

impl Scraper {
    /// Adds what `registry` gathers to each scrape, less any metric whose name the zone has too.
    ///
    /// A registry is its own process's, so this suits a reader that shares a process with the writers.
    #[must_use]
    pub fn include(mut self, registry: prometheus::Registry) -> Scraper {
        self.others.push(Box::new(move || registry.gather().iter().filter_map(import).collect()));
        self
    }
}

impl Metrics {
    /// The whole zone as a collector, to register with the `prometheus` crate. That crate has no
    /// exemplars or native buckets, so those are left out.
    pub fn collector(&self) -> Box<dyn Collector> {
        let name = self_metrics::ZONE_SIZE.name(self.prefix());
        let desc = Desc::new(name, self_metrics::ZONE_SIZE.help.into(), Vec::new(), Default::default());
        Box::new(ZoneCollector { scraper: Mutex::new(self.scraper()), desc: desc.ok() })
    }
}

struct ZoneCollector {
    scraper: Mutex<Scraper>,
    /// The metrics come and go, so one stands for them all.
    desc: Option<Desc>,
}

impl Collector for ZoneCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.desc.iter().collect()
    }

    fn collect(&self) -> Vec<proto::MetricFamily> {
        let mut bytes = Vec::new();
        // The view of an attached zone cannot fail.
        let _ = self.scraper.lock().write(&Scrape::default().format(Format::Protobuf), &mut bytes);
        let mut rest = &bytes[..];
        std::iter::from_fn(|| Family::decode_length_delimited(&mut rest).ok()).map(export).collect()
    }
}

fn made<T: Default>(fill: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    fill(&mut value);
    value
}

fn export(family: Family) -> proto::MetricFamily {
    made(|theirs: &mut proto::MetricFamily| {
        theirs.set_field_type(match family.kind() {
            Type::Counter => MetricType::COUNTER,
            Type::Gauge | Type::Untyped => MetricType::GAUGE,
            Type::Summary => MetricType::SUMMARY,
            Type::Histogram => MetricType::HISTOGRAM,
        });
        theirs.set_name(family.name);
        theirs.set_help(family.help);
        theirs.set_metric(family.metrics.into_iter().map(export_metric).collect());
    })
}

fn export_metric(Metric { labels, gauge, counter, summary, histogram }: Metric) -> proto::Metric {
    let label = |Label { name, value }| {
        made(|pair: &mut proto::LabelPair| {
            pair.set_name(name);
            pair.set_value(value);
        })
    };
    let bucket = |own: &Bucket| {
        made(|bucket: &mut proto::Bucket| {
            bucket.set_cumulative_count(own.cumulative);
            bucket.set_upper_bound(own.bound);
        })
    };
    let mut theirs = proto::Metric::from_label(labels.into_iter().map(label).collect());
    if let Some(own) = gauge {
        theirs.set_gauge(made(|gauge: &mut proto::Gauge| gauge.set_value(own.value)));
    } else if let Some(own) = counter {
        theirs.set_counter(made(|counter: &mut proto::Counter| counter.set_value(own.value)));
    } else if let Some(own) = summary {
        theirs.set_summary(made(|summary: &mut proto::Summary| {
            summary.set_sample_count(own.count);
            summary.set_sample_sum(own.sum);
        }));
    } else if let Some(own) = histogram {
        theirs.set_histogram(made(|histogram: &mut proto::Histogram| {
            histogram.set_sample_count(own.count);
            histogram.set_sample_sum(own.sum);
            histogram.set_bucket(
                own.buckets.iter().filter(|bucket| bucket.bound.is_finite()).map(bucket).collect(),
            );
        }));
    }
    theirs
}

/// Each data model has one of these getters for a gauge and a counter, which takes precedence.
#[allow(dead_code, reason = "one of the two is always outdone")]
trait Getters {
    fn value(&self) -> f64;
    fn get_value(&self) -> f64;
}

macro_rules! each_getter_by_the_other {
    ($($number:ty),+) => {$(
        impl Getters for $number {
            fn value(&self) -> f64 {
                self.get_value()
            }

            fn get_value(&self) -> f64 {
                self.value()
            }
        }
    )+};
}
each_getter_by_the_other!(proto::Gauge, proto::Counter);

/// `None` for an untyped metric, which that crate cannot write either.
fn import(theirs: &proto::MetricFamily) -> Option<Family> {
    let kind = match theirs.get_field_type() {
        MetricType::COUNTER => Type::Counter,
        MetricType::GAUGE => Type::Gauge,
        MetricType::SUMMARY => Type::Summary,
        MetricType::HISTOGRAM => Type::Histogram,
        MetricType::UNTYPED => return None,
    };
    let metric = |theirs: &proto::Metric| {
        let (summary, histogram) = (theirs.get_summary(), theirs.get_histogram());
        let quantile = |each: &proto::Quantile| Quantile { quantile: each.quantile(), value: each.value() };
        let bucket = |each: &proto::Bucket| Bucket {
            cumulative: each.cumulative_count(),
            bound: each.upper_bound(),
            exemplar: None,
        };
        Metric {
            labels: theirs.get_label().iter().map(|pair| Label::new(pair.name(), pair.value())).collect(),
            gauge: (kind == Type::Gauge).then(|| theirs.get_gauge().value().into()),
            counter: (kind == Type::Counter).then(|| theirs.get_counter().value().into()),
            summary: (kind == Type::Summary).then(|| Summary {
                count: summary.sample_count(),
                sum: summary.sample_sum(),
                quantiles: summary.get_quantile().iter().map(quantile).collect(),
            }),
            histogram: (kind == Type::Histogram).then(|| Histogram {
                count: histogram.get_sample_count(),
                sum: histogram.get_sample_sum(),
                buckets: histogram.get_bucket().iter().map(bucket).collect(),
                ..Histogram::default()
            }),
        }
    };
    Some(Family::new(theirs.name(), theirs.help(), kind, theirs.get_metric().iter().map(metric).collect()))
}
