//! The zone's description of each metric that is flushed to the store.
//!
//! A change in the journal (the zone's queue for the store) identifies its metric only by a
//! *fingerprint*, a hash of its declaration. The description gives the rest of what is needed to send the
//! change. A change may still be waiting when a reload removes its metric. So the zone stores the description
//! as part of the name of a separate table, which outlasts the tables that hold the metric's series.
//!
//! A gauge's description also names the *instance*, which is the host that reports the gauge. The store
//! keeps a gauge's last value until it is told that the series has ended. So when a gauge stops being
//! flushed, or gets other labels or another instance, its leftover description says which series to end.

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::store_schema::StoreSchema;

/// Describes one flushed metric. The `serde` field names are part of the zone's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    #[serde(rename = "stored")]
    pub(crate) schema: StoreSchema,
    /// The name under which this host reports a gauge, including an in-flight gauge. `None` for the other
    /// kinds of metric.
    pub(crate) instance: Option<String>,
}

impl Description {
    /// Describes the metric with `schema`, as flushed by the host called `instance`.
    pub(crate) fn new(schema: &StoreSchema, instance: &str) -> Description {
        let is_gauge = schema.shape.kind == Kind::Gauge;
        Description { schema: schema.clone(), instance: is_gauge.then(|| instance.to_owned()) }
    }
}
