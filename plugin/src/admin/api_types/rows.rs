//! The JSON bodies of `GET /api/v1/query` and `GET /api/v1/events`.
//!
//! The store (memory or Redis) adds up each flushed series over *windows* of time, such as minutes. A *row*
//! is one series in one window, or one event. Rows stay in the store until they are *shipped* to a sink.
//!
//! The API shows a row exactly as a sink receives it, and [`shmeter::ship::Row`] owns that format. So the
//! two responses are generic over their row type. The server fills them with `shmeter::ship::Row`, while
//! clients and the OpenAPI description use the row structs in this file, which mirror that format. An
//! end-to-end test validates real responses against the description, which keeps these structs in step with
//! `shmeter::ship::Row`.
//!
//! The doc comments on these types are published in the OpenAPI description.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A number, kept as JSON so that a client can print a whole number without `.0`, as the server wrote it.
pub type JsonNumber = serde_json::Value;

/// The rows that match a query.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct QueryResponse<Row> {
    /// The matching rows that have not been shipped yet.
    pub rows: Vec<Row>,
}

/// The events that match a request.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct EventsResponse<Row> {
    /// The number of events that are waiting to be shipped, including those that are not listed.
    pub pending: u64,
    /// The matching events, oldest first.
    pub events: Vec<Row>,
}

/// One series in one window of time. Its fields depend on the type of the metric.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum SeriesRow {
    /// A row of a counter or a gauge.
    Value(ValueRow),
    /// A row of a histogram.
    Histogram(HistogramRow),
    /// A row of a summary.
    Summary(SummaryRow),
}

/// One series of a counter or a gauge in one window of time.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ValueRow {
    /// The row's unique id, which is the same every time that the row is read or shipped.
    #[schema(format = "uuid")]
    pub id: String,
    /// The metric's name.
    pub metric: String,
    /// The metric's type.
    pub kind: ValueKind,
    /// The start of the window, in Unix milliseconds.
    pub window: i64,
    /// The length of the window.
    pub resolution_ms: u64,
    /// The series' labels. Labels whose value is empty are left out.
    pub labels: BTreeMap<String, String>,
    /// How much a counter gained in the window, or the value of a gauge.
    #[schema(value_type = f64)]
    pub value: JsonNumber,
}

/// One series of a histogram in one window of time.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct HistogramRow {
    /// The row's unique id, which is the same every time that the row is read or shipped.
    #[schema(format = "uuid")]
    pub id: String,
    /// The metric's name.
    pub metric: String,
    /// The metric's type.
    pub kind: HistogramKind,
    /// The start of the window, in Unix milliseconds.
    pub window: i64,
    /// The length of the window.
    pub resolution_ms: u64,
    /// The series' labels. Labels whose value is empty are left out.
    pub labels: BTreeMap<String, String>,
    /// The cumulative count of observations for each upper bound.
    pub buckets: BTreeMap<String, u64>,
    /// The sum of the observations.
    #[schema(value_type = f64)]
    pub sum: JsonNumber,
    /// The number of observations.
    pub count: u64,
}

/// One series of a summary in one window of time.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SummaryRow {
    /// The row's unique id, which is the same every time that the row is read or shipped.
    #[schema(format = "uuid")]
    pub id: String,
    /// The metric's name.
    pub metric: String,
    /// The metric's type.
    pub kind: SummaryKind,
    /// The start of the window, in Unix milliseconds.
    pub window: i64,
    /// The length of the window.
    pub resolution_ms: u64,
    /// The series' labels. Labels whose value is empty are left out.
    pub labels: BTreeMap<String, String>,
    /// The latest observation.
    #[schema(value_type = f64)]
    pub last: JsonNumber,
    /// The smallest observation.
    #[schema(value_type = f64)]
    pub min: JsonNumber,
    /// The largest observation.
    #[schema(value_type = f64)]
    pub max: JsonNumber,
    /// The sum of the observations.
    #[schema(value_type = f64)]
    pub sum: JsonNumber,
    /// The number of observations.
    pub count: u64,
}

/// One event.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct EventRow {
    /// The row's unique id, which is the same every time that the row is read or shipped.
    #[schema(format = "uuid")]
    pub id: String,
    /// The metric's name.
    pub metric: String,
    /// The metric's type.
    pub kind: EventKind,
    /// The start of the window, in Unix milliseconds. It equals `ts` if the metric has no windows.
    pub window: i64,
    /// The length of the window.
    pub resolution_ms: u64,
    /// Always empty, because an event has fields instead of labels.
    pub labels: BTreeMap<String, String>,
    /// When the event happened, in Unix milliseconds.
    pub ts: i64,
    /// The event's fields. The fields that a conf declares are strings.
    pub fields: BTreeMap<String, serde_json::Value>,
}

/// The types of metric whose rows have a single value.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ValueKind {
    /// A total that only grows.
    Counter,
    /// A level that can rise and fall.
    Gauge,
}

/// Marks a row of a histogram.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HistogramKind {
    /// The only value.
    Histogram,
}

/// Marks a row of a summary.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SummaryKind {
    /// The only value.
    Summary,
}

/// Marks a row that is an event.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The only value.
    Event,
}
