//! The zone's note of each metric that the journal speaks of, which outlasts the metric's own tables.
//!
//! A gauge's note also names the instance. So when its flush ends, or it gets another shape or
//! instance, the note that is left over tells which levels in the store are to end.

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::store_schema::StoreSchema;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    #[serde(rename = "stored")]
    pub(crate) schema: StoreSchema,
    pub(crate) instance: Option<String>,
}

impl Description {
    pub(crate) fn new(schema: &StoreSchema, instance: &str) -> Description {
        Description {
            schema: schema.clone(),
            instance: (schema.shape.kind == Kind::Gauge).then(|| instance.into()),
        }
    }
}
