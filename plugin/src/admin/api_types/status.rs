//! The JSON body of `GET /api/v1/status`.
//!
//! The doc comments on these types are published in the OpenAPI description.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::schema::{Object, ObjectBuilder, SchemaType, Type};

use super::faults::CurrentFault;
use crate::admin::workers::WorkerInfo;

/// The state of one running instance of shmeter.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The workers that have been told to exit, and are finishing their open requests.
    pub draining: Vec<WorkerInfo>,
    /// What is wrong now, errors before warnings. A fault leaves the list when it is over.
    // The commands also read the status of an older instance, which lacks the fields that have a default.
    #[serde(default)]
    #[schema(required = true)]
    pub faults: Vec<CurrentFault>,
    /// False if the last reload failed, in which case the previous conf is still in use.
    pub last_reload_successful: bool,
    /// Every metric in the zone.
    pub metrics: Vec<MetricStatus>,
    /// The number of workers that exited unexpectedly and were replaced.
    pub restarts: u64,
    /// The `max_series` of each of the conf's metrics that has such a limit, by the metric's name. Overflow
    /// series do not count towards the limit.
    #[serde(default)]
    #[schema(required = true)]
    pub series_limits: BTreeMap<String, u32>,
    /// Whether a browser that has signed in to the status page is sure to be allowed `/metrics` too.
    #[serde(default)]
    #[schema(required = true)]
    pub sign_in_allows_scrapes: bool,
    /// The state of the store.
    pub store: StoreStatus,
    /// The version of shmeter.
    pub version: String,
    /// The workers that have not been told to exit.
    pub workers: Vec<WorkerInfo>,
    /// The size and use of the zone.
    pub zone: ZoneStatus,
}

/// The zone, which is the shared-memory file that holds the metrics.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Zone)]
pub struct ZoneStatus {
    /// The path of the file.
    pub path: String,
    /// The size of the zone.
    pub size_bytes: u64,
    /// How much of the zone is in use.
    pub used_bytes: u64,
}

/// One metric in the zone.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Metric)]
pub struct MetricStatus {
    /// Whether this is a built-in metric about shmeter itself, which exists even with `builtin off`.
    pub bookkeeping: bool,
    /// The metric's type, as [`shmeter::Kind::as_str`] names it.
    #[schema(schema_with = metric_kind_schema)]
    pub kind: String,
    /// The metric's name.
    pub name: String,
    /// The number of series that the metric has.
    pub series: u64,
}

/// The store, to which changes in the zone are flushed. Changes wait in the zone's journal until the store
/// has acknowledged them.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Store)]
pub struct StoreStatus {
    /// The size of the changes that are waiting in the journal.
    pub backlog_bytes: u64,
    /// The most that the journal can hold.
    pub capacity_bytes: u64,
    /// Why the store is down. It is null if the store is up, or if another reader is doing the flushing.
    #[schema(required = true)]
    pub error: Option<String>,
    /// Everything written before this time, in Unix milliseconds, is in the store. It is null before the
    /// first flush.
    #[schema(required = true, minimum = 0)]
    pub flushed_through: Option<i64>,
    /// The name under which this host writes to the store.
    pub instance: String,
    /// Where the store keeps its data.
    pub kind: StoreKind,
    /// The other hosts that the conf's `expect_instances` lists, and that are not in the usage ledger.
    #[serde(default)]
    #[schema(required = true)]
    pub missing_instances: Vec<String>,
    /// The namespace that separates this fleet's data from other data in the same store.
    pub namespace: String,
    /// Where finished rows are shipped from the store, if the conf has a `sink`.
    #[schema(required = true, schema_with = sink_schema)]
    pub sink: Option<String>,
    /// Whether the store answered when it was last called.
    pub up: bool,
    /// A sentence for each current or recent threat to the data in Redis, such as an eviction, and one if rows
    /// cannot be shipped.
    #[serde(default)]
    #[schema(required = true)]
    pub warnings: Vec<String>,
}

/// Where a store keeps its data: in the memory of a reader process, or in Redis.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StoreKind {
    /// In the memory of a reader process.
    Memory,
    /// In Redis, which several hosts can share.
    Redis,
}

impl StoreKind {
    /// Returns the name that the JSON has.
    pub fn as_str(self) -> &'static str {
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
