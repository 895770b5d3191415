//! Prometheus's data model, as the messages of its protobuf package `io.prometheus.client`. Only the fields
//! that this crate uses are declared. Their tags and types must match that package, but their names need not.
//!
//! These types are encoded for protobuf scrapes. In scrapes of every format, they also hold the metrics that
//! are not stored in the zone. A push reads every series in this form.

use prost::{Enumeration, Message};

use crate::format::kind::Kind;
use crate::util::millis::Millis;

/// The message `MetricFamily`: one metric, with all of its series.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Family {
    #[prost(string, required, tag = "1")]
    pub(crate) name: String,
    #[prost(string, required, tag = "2")]
    pub(crate) help: String,
    /// A [`MetricType`] as a number. `prost` generates the method `metric_type`, which converts it.
    #[prost(enumeration = "MetricType", required, tag = "3")]
    pub(crate) metric_type: i32,
    #[prost(message, repeated, tag = "4")]
    pub(crate) metrics: Vec<Metric>,
}

/// The tag of [`Family::metrics`], for code that encodes the elements of that field one at a time.
pub(crate) const FAMILY_METRICS_TAG: u32 = 4;

impl Family {
    pub(crate) fn new(
        name: impl Into<String>,
        help: impl Into<String>,
        metric_type: MetricType,
        metrics: Vec<Metric>,
    ) -> Family {
        Family { name: name.into(), help: help.into(), metric_type: metric_type.into(), metrics }
    }

    /// Returns what the names of the family's samples add to its own name. The first is always empty.
    pub(crate) fn suffixes(&self) -> &'static [&'static str] {
        match self.metric_type() {
            MetricType::Histogram => &["", "_bucket", "_sum", "_count"],
            MetricType::Summary => &["", "_sum", "_count"],
            MetricType::Counter | MetricType::Gauge | MetricType::Untyped => &[""],
        }
    }

    /// Returns each name that the family takes up in a scrape: its own, and then those of its samples.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.suffixes().iter().map(|suffix| format!("{}{suffix}", self.name))
    }
}

/// The type of a metric, as Prometheus sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub(crate) enum MetricType {
    Counter = 0,
    Gauge = 1,
    Summary = 2,
    /// OpenMetrics calls this type `unknown`.
    Untyped = 3,
    Histogram = 4,
}

impl From<Kind> for MetricType {
    fn from(kind: Kind) -> MetricType {
        match kind {
            Kind::Counter => MetricType::Counter,
            Kind::Gauge | Kind::InFlight => MetricType::Gauge,
            Kind::Histogram => MetricType::Histogram,
            Kind::Summary => MetricType::Summary,
            Kind::Event => MetricType::Untyped,
        }
    }
}

/// One series, despite the message's name. Only the value that matches its family's type is set.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Metric {
    #[prost(message, repeated, tag = "1")]
    pub(crate) labels: Vec<Label>,
    #[prost(message, optional, tag = "2")]
    pub(crate) gauge: Option<Scalar>,
    #[prost(message, optional, tag = "3")]
    pub(crate) counter: Option<Scalar>,
    #[prost(message, optional, tag = "4")]
    pub(crate) summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    pub(crate) histogram: Option<Histogram>,
}

/// The message `LabelPair`.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Label {
    #[prost(string, required, tag = "1")]
    pub(crate) name: String,
    #[prost(string, required, tag = "2")]
    pub(crate) value: String,
}

impl Label {
    pub(crate) fn new(name: impl Into<String>, value: impl Into<String>) -> Label {
        Label { name: name.into(), value: value.into() }
    }
}

/// The message `Counter`. It also serves as the message `Gauge`, which is the same but has no exemplar.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Scalar {
    #[prost(double, required, tag = "1")]
    pub(crate) value: f64,
    #[prost(message, optional, tag = "2")]
    pub(crate) exemplar: Option<Exemplar>,
}

impl Scalar {
    /// Returns `value` without an exemplar.
    pub(crate) fn new(value: f64) -> Scalar {
        Scalar { value, exemplar: None }
    }
}

/// The value of a summary's series.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Summary {
    #[prost(uint64, required, tag = "1")]
    pub(crate) count: u64,
    #[prost(double, required, tag = "2")]
    pub(crate) sum: f64,
    /// Only summaries that come from the `prometheus` crate have quantiles.
    #[prost(message, repeated, tag = "3")]
    pub(crate) quantiles: Vec<Quantile>,
}

/// One quantile of a summary, such as 0.99, and the value at that quantile.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Quantile {
    #[prost(double, required, tag = "1")]
    pub(crate) quantile: f64,
    #[prost(double, required, tag = "2")]
    pub(crate) value: f64,
}

/// The value of a histogram's series. The fields from `schema` on are set only if it has
/// [native buckets](crate::format::native).
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Histogram {
    #[prost(uint64, required, tag = "1")]
    pub(crate) count: u64,
    #[prost(double, required, tag = "2")]
    pub(crate) sum: f64,
    /// The classic buckets, whose bounds were declared.
    #[prost(message, repeated, tag = "3")]
    pub(crate) buckets: Vec<Bucket>,
    /// The resolution of the native buckets. Each power of two is divided into `2^schema` buckets.
    #[prost(sint32, optional, tag = "5")]
    pub(crate) schema: Option<i32>,
    /// The largest magnitude that counts as zero.
    #[prost(double, optional, tag = "6")]
    pub(crate) zero_threshold: Option<f64>,
    #[prost(uint64, optional, tag = "7")]
    pub(crate) zero_count: Option<u64>,
    /// Which of the buckets for negative values are in use.
    #[prost(message, repeated, tag = "9")]
    pub(crate) negative_spans: Vec<BucketSpan>,
    /// The count of each bucket in `negative_spans`, as its difference from the count before it.
    #[prost(sint64, repeated, tag = "10")]
    pub(crate) negative_deltas: Vec<i64>,
    /// Which of the buckets for positive values are in use.
    #[prost(message, repeated, tag = "12")]
    pub(crate) positive_spans: Vec<BucketSpan>,
    /// The count of each bucket in `positive_spans`, as its difference from the count before it.
    #[prost(sint64, repeated, tag = "13")]
    pub(crate) positive_deltas: Vec<i64>,
}

/// A classic bucket of a histogram.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Bucket {
    /// How many values were at most `upper_bound`.
    #[prost(uint64, required, tag = "1")]
    pub(crate) cumulative_count: u64,
    #[prost(double, required, tag = "2")]
    pub(crate) upper_bound: f64,
    #[prost(message, optional, tag = "3")]
    pub(crate) exemplar: Option<Exemplar>,
}

/// A run of native buckets with consecutive indexes.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct BucketSpan {
    /// The gap after the previous span. For the first span, this is the index of its first bucket.
    #[prost(sint32, required, tag = "1")]
    pub(crate) offset: i32,
    #[prost(uint32, required, tag = "2")]
    pub(crate) length: u32,
}

/// One recent write to a counter or a bucket, with a label such as a trace id.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Exemplar {
    /// Prometheus allows a list of labels here. A list of one has the same encoding as a single message.
    #[prost(message, required, tag = "1")]
    pub(crate) label: Label,
    #[prost(double, required, tag = "2")]
    pub(crate) value: f64,
    #[prost(message, required, tag = "3")]
    pub(crate) time: Timestamp,
}

/// The message `google.protobuf.Timestamp`, which counts from the Unix epoch.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Timestamp {
    #[prost(int64, tag = "1")]
    pub(crate) seconds: i64,
    #[prost(int32, tag = "2")]
    pub(crate) nanos: i32,
}

impl From<Millis> for Timestamp {
    fn from(time: Millis) -> Timestamp {
        let milliseconds = time.0.rem_euclid(1000) as i32;
        Timestamp { seconds: time.0.div_euclid(1000), nanos: milliseconds * 1_000_000 }
    }
}
