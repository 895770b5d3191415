//! The released API of `shmeter`'s metrics: declaring, writing and reading them.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.
//!
//! `Flight`, `Surveyed` and `SurveyedSeries` are the released names of `InFlightGuard`, `MetricSnapshot` and
//! `SeriesSnapshot`, and remain as deprecated aliases.

use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::time::Duration;

use prometheus::core::Collector;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shmeter::store::StoreError;
use shmeter::usage::{Flow, Marks, Stock};
use shmeter::{
    Cardinality, Counter, CounterSeries, Error, Events, Flight, Gauge, GaugeSeries, Histogram,
    HistogramSeries, InFlight, Kind, LabelCardinality, Labels, MetricInfo, Metrics, Schema, Scraper, Spec,
    Summary, SummarySeries, Surveyed, SurveyedSeries, Value, ValueCardinality,
};
use shmeter_shm::Zone;

use crate::implements::implements;

pub mod error {
    use super::*;

    implements!(Error: Debug + Display + std::error::Error);
    implements!(Error: Send + Sync + Unpin);
    implements!(Error: From<shmeter_shm::Error>);
    implements!(Error: From<std::io::Error>);
    implements!(Error: From<StoreError>);

    pub fn variants(this: Error) {
        match this {
            Error::Zone(inner) => {
                let _: shmeter_shm::Error = inner;
            }
            Error::Io(inner) => {
                let _: std::io::Error = inner;
            }
            Error::Invalid { metric, cause, .. } => {
                let _: String = metric;
                let _: String = cause;
            }
            Error::NoRoom { metric, .. } => {
                let _: String = metric;
            }
            Error::UnknownMetric { metric, .. } => {
                let _: String = metric;
            }
            Error::UnknownLabel { metric, label, .. } => {
                let _: String = metric;
                let _: String = label;
            }
            Error::Store(inner) => {
                let _: StoreError = inner;
            }
            Error::Unmeasured { tenant, resource, cause, .. } => {
                let _: String = tenant;
                let _: String = resource;
                let _: String = cause;
            }
            Error::InvalidSink { cause, .. } => {
                let _: String = cause;
            }
            Error::Unshipped { cause, .. } => {
                let _: String = cause;
            }
            _ => {}
        }
    }
}

pub mod kind {
    use super::*;

    implements!(Kind: Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);
    implements!(Kind: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Kind) {
        match this {
            Kind::Counter => {}
            Kind::Gauge => {}
            Kind::InFlight => {}
            Kind::Histogram => {}
            Kind::Summary => {}
            Kind::Event => {}
            _ => {}
        }
    }

    const _: fn(Kind) -> &'static str = Kind::as_str;
}

pub mod value {
    use super::*;

    implements!(Value: Clone + Debug + PartialEq);
    implements!(Value: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Value) {
        match this {
            Value::Counter(inner) => {
                let _: f64 = inner;
            }
            Value::Gauge(inner) => {
                let _: f64 = inner;
            }
            Value::Histogram { sum, counts, .. } => {
                let _: f64 = sum;
                let _: Vec<u64> = counts;
            }
            Value::Summary { sum, count, .. } => {
                let _: f64 = sum;
                let _: u64 = count;
            }
            _ => {}
        }
    }
}

pub mod cardinality {
    use super::*;

    implements!(Cardinality: Clone + Debug + PartialEq + Eq + Serialize);
    implements!(Cardinality: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Cardinality) {
        let Cardinality { metric, series, labels, .. } = this;
        let _: String = metric;
        let _: u64 = series;
        let _: Vec<LabelCardinality> = labels;
    }
}

pub mod counter {
    use super::*;

    implements!(Counter: Clone + Debug);
    implements!(Counter: Send + Sync + Unpin);

    const _: fn(&Counter) -> usize = Counter::reset;

    pub fn inc(this: &Counter, labels: impl Labels) {
        Counter::inc(this, labels)
    }

    pub fn inc_by(this: &Counter, labels: impl Labels, amount: u64) {
        Counter::inc_by(this, labels, amount)
    }

    pub fn add(this: &Counter, labels: impl Labels, amount: f64) {
        Counter::add(this, labels, amount)
    }

    pub fn add_with_exemplar(this: &Counter, labels: impl Labels, amount: f64, exemplar: impl AsRef<[u8]>) {
        Counter::add_with_exemplar(this, labels, amount, exemplar)
    }

    pub fn get(this: &Counter, labels: impl Labels) -> Option<f64> {
        Counter::get(this, labels)
    }

    pub fn series(this: &Counter, labels: impl Labels) -> CounterSeries {
        Counter::series(this, labels)
    }

    pub fn prefetch(this: &Counter, labels: impl Labels) {
        Counter::prefetch(this, labels)
    }

    pub fn delete(this: &Counter, labels: impl Labels) -> bool {
        Counter::delete(this, labels)
    }

    pub fn retain(this: &Counter, stays: impl FnMut(&[String]) -> bool) -> usize {
        Counter::retain(this, stays)
    }
}

pub mod counter_series {
    use super::*;

    implements!(CounterSeries: Send + Sync + Unpin);

    const _: fn(&CounterSeries) = CounterSeries::inc;
    const _: fn(&CounterSeries, u64) = CounterSeries::inc_by;
    const _: fn(&CounterSeries, f64) = CounterSeries::add;
}

pub mod events {
    use super::*;

    implements!(Events: Clone + Debug);
    implements!(Events: Send + Sync + Unpin);

    pub fn record(this: &Events, fields: impl Labels) {
        Events::record(this, fields)
    }
}

pub mod flight {
    use super::*;

    implements!(Flight: Send + Sync + Unpin);
}

pub mod gauge {
    use super::*;

    implements!(Gauge: Clone + Debug);
    implements!(Gauge: Send + Sync + Unpin);

    const _: fn(&Gauge) -> usize = Gauge::reset;

    pub fn set(this: &Gauge, labels: impl Labels, level: f64) {
        Gauge::set(this, labels, level)
    }

    pub fn add(this: &Gauge, labels: impl Labels, change: f64) {
        Gauge::add(this, labels, change)
    }

    pub fn get(this: &Gauge, labels: impl Labels) -> Option<f64> {
        Gauge::get(this, labels)
    }

    pub fn series(this: &Gauge, labels: impl Labels) -> GaugeSeries {
        Gauge::series(this, labels)
    }

    pub fn prefetch(this: &Gauge, labels: impl Labels) {
        Gauge::prefetch(this, labels)
    }

    pub fn delete(this: &Gauge, labels: impl Labels) -> bool {
        Gauge::delete(this, labels)
    }

    pub fn retain(this: &Gauge, stays: impl FnMut(&[String]) -> bool) -> usize {
        Gauge::retain(this, stays)
    }
}

pub mod gauge_series {
    use super::*;

    implements!(GaugeSeries: Send + Sync + Unpin);

    const _: fn(&GaugeSeries, f64) = GaugeSeries::set;
    const _: fn(&GaugeSeries, f64) = GaugeSeries::add;
}

pub mod histogram {
    use super::*;

    implements!(Histogram: Clone + Debug);
    implements!(Histogram: Send + Sync + Unpin);

    const _: fn(&Histogram) -> usize = Histogram::reset;

    pub fn observe(this: &Histogram, labels: impl Labels, value: f64) {
        Histogram::observe(this, labels, value)
    }

    pub fn observe_with_exemplar(
        this: &Histogram,
        labels: impl Labels,
        value: f64,
        exemplar: impl AsRef<[u8]>,
    ) {
        Histogram::observe_with_exemplar(this, labels, value, exemplar)
    }

    pub fn get(this: &Histogram, labels: impl Labels) -> Option<Value> {
        Histogram::get(this, labels)
    }

    pub fn series(this: &Histogram, labels: impl Labels) -> HistogramSeries {
        Histogram::series(this, labels)
    }

    pub fn prefetch(this: &Histogram, labels: impl Labels) {
        Histogram::prefetch(this, labels)
    }

    pub fn delete(this: &Histogram, labels: impl Labels) -> bool {
        Histogram::delete(this, labels)
    }

    pub fn retain(this: &Histogram, stays: impl FnMut(&[String]) -> bool) -> usize {
        Histogram::retain(this, stays)
    }
}

pub mod histogram_series {
    use super::*;

    implements!(HistogramSeries: Send + Sync + Unpin);

    const _: fn(&HistogramSeries, f64) = HistogramSeries::observe;
}

pub mod in_flight {
    use super::*;

    implements!(InFlight: Clone + Debug);
    implements!(InFlight: Send + Sync + Unpin);

    const _: fn(&InFlight) -> usize = InFlight::reset;

    pub fn enter(this: &InFlight, labels: impl Labels) -> Flight {
        InFlight::enter(this, labels)
    }

    pub fn prefetch(this: &InFlight, labels: impl Labels) {
        InFlight::prefetch(this, labels)
    }

    pub fn delete(this: &InFlight, labels: impl Labels) -> bool {
        InFlight::delete(this, labels)
    }

    pub fn retain(this: &InFlight, stays: impl FnMut(&[String]) -> bool) -> usize {
        InFlight::retain(this, stays)
    }
}

pub mod label_cardinality {
    use super::*;

    implements!(LabelCardinality: Clone + Debug + PartialEq + Eq + Serialize);
    implements!(LabelCardinality: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: LabelCardinality) {
        let LabelCardinality { name, values, exact, top, .. } = this;
        let _: String = name;
        let _: u64 = values;
        let _: bool = exact;
        let _: Vec<ValueCardinality> = top;
    }
}

pub mod metric_info {
    use super::*;

    implements!(MetricInfo: Clone + Debug + PartialEq + Eq);
    implements!(MetricInfo: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: MetricInfo) {
        let MetricInfo { name, kind, labels, .. } = this;
        let _: String = name;
        let _: Kind = kind;
        let _: Vec<String> = labels;
    }
}

pub mod metrics_struct {
    use super::*;

    implements!(Metrics: Clone + Debug);
    implements!(Metrics: Send + Sync + Unpin);

    const _: fn(&Metrics) -> Result<bool, Error> = Metrics::has_unflushed_changes;
    const _: fn(&Metrics, &str, usize) -> Result<Cardinality, Error> = Metrics::cardinality;
    const _: fn(&Metrics) -> Result<Vec<MetricInfo>, Error> = Metrics::list;
    const _: fn(&Metrics) -> Result<(), Error> = Metrics::retain_declared;
    const _: fn(&Metrics, &[&str]) -> Result<Vec<Surveyed>, Error> = Metrics::survey;
    const _: fn(Zone) -> Result<Metrics, Error> = Metrics::new;
    const _: fn(Zone, &str) -> Result<Metrics, Error> = Metrics::with_prefix;
    const _: fn(&Metrics) -> &Zone = Metrics::zone;
    const _: fn(&Metrics) -> &str = Metrics::prefix;
    const _: fn(&Metrics, Spec) -> Result<Counter, Error> = Metrics::counter;
    const _: fn(&Metrics, Spec) -> Result<Gauge, Error> = Metrics::gauge;
    const _: fn(&Metrics, Spec) -> Result<InFlight, Error> = Metrics::in_flight;
    const _: fn(&Metrics, Spec) -> Result<Histogram, Error> = Metrics::histogram;
    const _: fn(&Metrics, Spec) -> Result<Summary, Error> = Metrics::summary;
    const _: fn(&Metrics, Spec) -> Result<Events, Error> = Metrics::events;
    const _: fn(&Metrics) -> Scraper = Metrics::scraper;
    const _: fn(&Metrics) -> Box<dyn Collector> = Metrics::collector;
    const _: fn(&Metrics, &str) -> Result<Flow, Error> = Metrics::flow;
    const _: fn(&Metrics, &str) -> Result<Stock, Error> = Metrics::stock;
    const _: fn(&Metrics) -> Result<Marks, Error> = Metrics::marks;

    pub fn open(path: impl AsRef<Path>, size: u64) -> Result<Metrics, Error> {
        Metrics::open(path, size)
    }

    pub fn batch<R>(this: &Metrics, writes: impl FnOnce() -> R) -> R {
        Metrics::batch(this, writes)
    }

    pub fn delete(this: &Metrics, metric: &str, labels: &[(&str, &str)]) -> Result<usize, Error> {
        Metrics::delete(this, metric, labels)
    }
}

pub mod schema {
    use super::*;

    implements!(Schema: Clone + Debug);
    implements!(Schema: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(&str) -> Result<Schema, Error> = Schema::new;
    const _: fn(&mut Schema, Kind, &Spec) -> Result<(), Error> = Schema::add;
    const _: fn(&Schema, &str) -> bool = Schema::has;
}

pub mod spec {
    use super::*;

    implements!(Spec: Clone + Debug);
    implements!(Spec: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    const _: fn(Spec, f64) -> Spec = Spec::native;
    const _: fn(Spec, Duration) -> Spec = Spec::expire;
    const _: fn(Spec) -> Spec = Spec::essential;
    const _: fn(Spec, Duration) -> Spec = Spec::flush;
    const _: fn(&Spec, Kind) -> Result<(), Error> = Spec::check;

    pub fn new(name: impl Into<String>) -> Spec {
        Spec::new(name)
    }

    pub fn help(this: Spec, text: impl Into<String>) -> Spec {
        Spec::help(this, text)
    }

    pub fn labels(this: Spec, names: impl IntoIterator<Item = impl Into<String>>) -> Spec {
        Spec::labels(this, names)
    }

    pub fn keep(this: Spec, names: impl IntoIterator<Item = impl Into<String>>) -> Spec {
        Spec::keep(this, names)
    }

    pub fn buckets(this: Spec, bounds: impl IntoIterator<Item = f64>) -> Spec {
        Spec::buckets(this, bounds)
    }

    pub fn exemplar(this: Spec, label: impl Into<String>) -> Spec {
        Spec::exemplar(this, label)
    }

    pub fn max_series(this: Spec, cap: impl Into<Option<u32>>) -> Spec {
        Spec::max_series(this, cap)
    }
}

pub mod summary {
    use super::*;

    implements!(Summary: Clone + Debug);
    implements!(Summary: Send + Sync + Unpin);

    const _: fn(&Summary) -> usize = Summary::reset;

    pub fn observe(this: &Summary, labels: impl Labels, value: f64) {
        Summary::observe(this, labels, value)
    }

    pub fn get(this: &Summary, labels: impl Labels) -> Option<Value> {
        Summary::get(this, labels)
    }

    pub fn series(this: &Summary, labels: impl Labels) -> SummarySeries {
        Summary::series(this, labels)
    }

    pub fn prefetch(this: &Summary, labels: impl Labels) {
        Summary::prefetch(this, labels)
    }

    pub fn delete(this: &Summary, labels: impl Labels) -> bool {
        Summary::delete(this, labels)
    }

    pub fn retain(this: &Summary, stays: impl FnMut(&[String]) -> bool) -> usize {
        Summary::retain(this, stays)
    }
}

pub mod summary_series {
    use super::*;

    implements!(SummarySeries: Send + Sync + Unpin);

    const _: fn(&SummarySeries, f64) = SummarySeries::observe;
}

pub mod surveyed {
    use super::*;

    implements!(Surveyed: Clone + Debug + PartialEq);
    implements!(Surveyed: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Surveyed) {
        let Surveyed { metric, bounds, count, series, .. } = this;
        let _: MetricInfo = metric;
        let _: Vec<f64> = bounds;
        let _: u64 = count;
        let _: Vec<SurveyedSeries> = series;
    }
}

pub mod surveyed_series {
    use super::*;

    implements!(SurveyedSeries: Clone + Debug + PartialEq);
    implements!(SurveyedSeries: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: SurveyedSeries) {
        let SurveyedSeries { labels, value, .. } = this;
        let _: Vec<String> = labels;
        let _: Value = value;
    }
}

pub mod value_cardinality {
    use super::*;

    implements!(ValueCardinality: Clone + Debug + Default + PartialEq + Eq + Serialize);
    implements!(ValueCardinality: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: ValueCardinality) {
        let ValueCardinality { value, series, .. } = this;
        let _: String = value;
        let _: u64 = series;
    }
}

/// `shmeter::shm` is the crate `shmeter-shm`.
const _: fn(shmeter::shm::Zone) -> Zone = std::convert::identity;

/// `Labels` is sealed, so a user can only pass these types or name the trait in a bound.
pub mod labels {
    use super::*;

    implements!((): Labels);
    implements!([&str; 2]: Labels);
    implements!([&[u8]; 0]: Labels);
    implements!(&[String]: Labels);
    implements!(Vec<Vec<u8>>: Labels);
    implements!(&[&str]: Labels);
    implements!(&&Vec<String>: Labels);

    /// A bound on `Labels` also gives access to the method of its sealed supertrait.
    pub fn first_value(labels: &impl Labels) -> Option<&[u8]> {
        labels.values().first().map(AsRef::as_ref)
    }
}
