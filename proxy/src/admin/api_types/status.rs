//! The JSON body of `GET /api/v1/status`.
//!
//! The doc comments on these types are published in the OpenAPI description.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::schema::{Object, ObjectBuilder, SchemaType, Type};

use crate::admin::workers::WorkerInfo;

/// The state of one running instance of shmeter.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Status {
    /// The workers that have been told to exit, and are finishing their open requests.
    pub(crate) draining: Vec<WorkerInfo>,
    /// False if the last reload failed, in which case the previous conf is still in use.
    pub(crate) last_reload_successful: bool,
    /// Every metric in the zone.
    pub(crate) metrics: Vec<MetricStatus>,
    /// The number of workers that exited unexpectedly and were replaced.
    pub(crate) restarts: u64,
    /// The state of the store.
    pub(crate) store: StoreStatus,
    /// The version of shmeter.
    pub(crate) version: String,
    /// The workers that have not been told to exit.
    pub(crate) workers: Vec<WorkerInfo>,
    /// The size and use of the zone.
    pub(crate) zone: ZoneStatus,
}

/// The zone, which is the shared-memory file that holds the metrics.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Zone)]
pub(crate) struct ZoneStatus {
    /// The path of the file.
    pub(crate) path: String,
    /// The size of the zone.
    pub(crate) size_bytes: u64,
    /// How much of the zone is in use.
    pub(crate) used_bytes: u64,
}

/// One metric in the zone.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Metric)]
pub(crate) struct MetricStatus {
    /// Whether this is a built-in metric about shmeter itself, which exists even with `builtin off`.
    pub(crate) bookkeeping: bool,
    /// The metric's type, as [`shmeter::Kind::as_str`] names it.
    #[schema(schema_with = metric_kind_schema)]
    pub(crate) kind: String,
    /// The metric's name.
    pub(crate) name: String,
    /// The number of series that the metric has.
    pub(crate) series: u64,
}

/// The store, to which changes in the zone are flushed. Changes wait in the zone's journal until the store
/// has acknowledged them.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Store)]
pub(crate) struct StoreStatus {
    /// The size of the changes that are waiting in the journal.
    pub(crate) backlog_bytes: u64,
    /// The most that the journal can hold.
    pub(crate) capacity_bytes: u64,
    /// Why the store is down. It is null if the store is up, or if another reader is doing the flushing.
    #[schema(required = true)]
    pub(crate) error: Option<String>,
    /// Everything written before this time, in Unix milliseconds, is in the store. It is null before the
    /// first flush.
    #[schema(required = true, minimum = 0)]
    pub(crate) flushed_through: Option<i64>,
    /// The name under which this host writes to the store.
    pub(crate) instance: String,
    /// Where the store keeps its data.
    pub(crate) kind: StoreKind,
    /// The namespace that separates this fleet's data from other data in the same store.
    pub(crate) namespace: String,
    /// Where finished rows are shipped from the store, if the conf has a `sink`.
    #[schema(required = true, schema_with = sink_schema)]
    pub(crate) sink: Option<String>,
    /// Whether the store answered when it was last called.
    pub(crate) up: bool,
}

/// Where a store keeps its data: in the memory of a reader process, or in Redis.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoreKind {
    /// In the memory of a reader process.
    Memory,
    /// In Redis, which several hosts can share.
    Redis,
}

impl StoreKind {
    /// Returns the name that the JSON has.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            StoreKind::Memory => "memory",
            StoreKind::Redis => "redis",
        }
    }
}

/// Lists the values of [`MetricStatus::kind`] for the OpenAPI description.
fn metric_kind_schema() -> Object {
    ObjectBuilder::new()
        .description(Some("The metric's type."))
        .schema_type(Type::String)
        .enum_values(Some(["counter", "gauge", "histogram", "summary", "event"]))
        .build()
}

/// Lists the values of [`StoreStatus::sink`] for the OpenAPI description.
fn sink_schema() -> Object {
    ObjectBuilder::new()
        .description(Some("Where finished rows are shipped from the store. It is null if there is no sink."))
        .schema_type(SchemaType::from_iter([Type::String, Type::Null]))
        .enum_values(Some([Some("file"), Some("http"), None]))
        .build()
}
