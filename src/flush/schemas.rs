//! Finding out which metrics are flushed, from the zone or from the store.
//!
//! A [`StoreSchema`] describes a metric as the store knows it. A host finds the schemas of its own metrics in
//! its zone. The schemas of the whole fleet are in the store's announcements: a list to which each host adds
//! the metrics that it flushes, so that any other host can ship or query them.
//!
//! A *table* is a set of records in the zone, such as the series of one metric. A *retired* table is one that
//! has been removed, but whose records may not have been freed yet.

use shmeter_shm::{TableInfo, Zone};

use crate::Kind;
use crate::format::store_schema::StoreSchema;
use crate::format::table_kind::TableKind;
use crate::format::tracking::{FlushPhase, FlushTracking};
use crate::store::Announcement;

/// Returns the schemas of the metrics that the zone's writers currently declare with `flush`.
pub(crate) fn declared_in(zone: &Zone) -> Vec<StoreSchema> {
    // Listing tables can fail only in a zone that was opened read-only, and this one was not.
    let tables = zone.view().tables().unwrap_or_default();
    tables.iter().filter(|table| !table.retired).filter_map(declared_by).collect()
}

fn declared_by(table: &TableInfo) -> Option<StoreSchema> {
    let tracking = FlushTracking::from_table(table)?;
    if tracking.phase != FlushPhase::On {
        return None;
    }
    // Only a metric's main table of series is used. Its other tables, such as the one for its overflow
    // series, would repeat the same schema.
    let TableKind::Series(shape) = TableKind::from_table(table)? else { return None };
    Some(StoreSchema::for_table(table, &shape, tracking))
}

/// Returns the schema in an announcement, or `None` if the announcement has no valid schema that matches its
/// name, as when another program made it.
pub(crate) fn from_announcement(announcement: &Announcement) -> Option<StoreSchema> {
    let Ok(schema) = serde_json::from_str::<StoreSchema>(&announcement.description) else { return None };
    // The resolution is the length of a window. Zero means no windows, which only events allow.
    let has_valid_resolution = !schema.resolution().is_zero() || schema.shape.kind == Kind::Event;
    let has_matching_name = schema.store_name() == announcement.metric;
    (has_valid_resolution && has_matching_name).then_some(schema)
}
