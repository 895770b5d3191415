//! Keeping a description in the zone of each metric that has changes in the journal.
//!
//! The *journal* is the zone's queue of changes that wait for the store. A change names its metric only by a
//! *fingerprint*, a hash of its schema (its name, kind, labels, buckets and window length). The thread that
//! sends the change needs the whole schema. A reload may have removed the metric from the zone by then. So
//! before a metric's first change is appended, its [`Description`], which has the schema, is saved in the
//! zone. The zone stores data in named *tables*, and a description is the name of an empty one.
//!
//! A gauge's description also names the instance, which is this host's name. The store carries a gauge's
//! *levels* (its values) forward from window to window until it is told to stop. When a gauge is removed,
//! loses its `flush`, or gets other labels or another instance, its old description tells which levels to
//! *end*, that is, which ones the store must stop carrying forward.

use rustc_hash::FxHashSet;
use shmeter_shm::{InsertError, TableInfo, TableOptions, Zone};

use super::change::{Change, Delta};
use super::context::FlushContext;
use super::queue::QueueId;
use super::room::JournalRoom;
use crate::format::description::Description;
use crate::format::store_schema::Fingerprint;
use crate::format::table_kind::TableKind;
use crate::store::Millis;

/// Saves a description in the zone, unless it is there already. Fails if the zone has no room.
pub(super) fn save(zone: &Zone, description: Description) -> Result<(), InsertError> {
    let table_name = TableKind::Description(description).table_name();
    // The table never has a record, so the size of its records is 0.
    zone.table(table_name, 0, TableOptions::default())?;
    Ok(())
}

/// What a description is about. Descriptions that differ only in a gauge's expiry have the same id.
#[derive(PartialEq, Eq, Hash)]
struct DescriptionId {
    metric: Fingerprint,
    /// `None` unless the metric is a gauge.
    instance: Option<String>,
}

impl DescriptionId {
    fn new(description: Description) -> DescriptionId {
        DescriptionId { metric: description.schema.fingerprint(), instance: description.instance }
    }

    /// Returns the id of the description that `table` carries, if it carries one and has not been retired
    /// (removed).
    fn from_table(table: &TableInfo) -> Option<DescriptionId> {
        if table.retired {
            return None;
        }
        TableKind::description_of(table).map(DescriptionId::new)
    }
}

/// Removes the descriptions that are no longer needed.
#[derive(Default)]
pub(super) struct DescriptionCleaner {
    /// The descriptions, of any kind of metric, that `clean_up` has found to be unused. They stay only until
    /// the metric's changes are in the store. For a gauge among them, the change that ends its levels has been appended, and
    /// must not be appended again.
    ended: FxHashSet<DescriptionId>,
}

impl DescriptionCleaner {
    /// Whether this host has flushed the levels of `gauge` before, and has not ended them since.
    pub(super) fn has_live_levels(&self, zone_tables: &[TableInfo], gauge: Description) -> bool {
        let wanted = DescriptionId::new(gauge);
        if self.ended.contains(&wanted) {
            return false;
        }
        zone_tables.iter().filter_map(DescriptionId::from_table).any(|id| id == wanted)
    }

    /// Removes the unused descriptions: those whose metric is not among `active_metrics`, and those of gauges
    /// whose instance is not this host's current name.
    ///
    /// A gauge's levels are ended first. The description is then removed, along with the metric's queue, once
    /// nothing needs it any more. Either step may have to wait for a later call.
    pub(super) fn clean_up(
        &mut self,
        context: &FlushContext,
        zone_tables: &[TableInfo],
        active_metrics: &FxHashSet<Fingerprint>,
        room: &JournalRoom,
        now: Millis,
    ) {
        let mut ended = FxHashSet::default();
        for table in zone_tables {
            let Some(id) = DescriptionId::from_table(table) else { continue };
            let has_current_instance =
                id.instance.as_ref().is_none_or(|name| *name == context.settings.instance);
            if active_metrics.contains(&id.metric) && has_current_instance {
                continue;
            }
            if !self.ended.contains(&id) && end_levels(context, &id, room, now).is_err() {
                // The journal is full. The next call tries again.
                continue;
            }
            if !is_needed(context, id.metric) {
                context.journal.remove_queue_if_empty(id.metric);
                context.metrics.zone().retire(table);
            }
            ended.insert(id);
        }
        self.ended = ended;
    }
}

/// Whether the description of a metric that gets no new changes is still needed, to send the old ones or to put
/// the metric on the store's list of metrics.
fn is_needed(context: &FlushContext, metric: Fingerprint) -> bool {
    let has_changes = [QueueId::Shared, QueueId::Metric(metric)]
        .iter()
        .any(|&queue| !context.journal.queue(queue).is_empty());
    has_changes || !context.sender_status.has_announced_all()
}

/// Appends the change that ends all of one instance's levels of a gauge. Other metrics need no such change.
fn end_levels(
    context: &FlushContext,
    id: &DescriptionId,
    room: &JournalRoom,
    now: Millis,
) -> Result<(), InsertError> {
    let Some(instance) = &id.instance else { return Ok(()) };
    let change = Change { metric: id.metric, at: now, key: instance.clone(), delta: Delta::InstanceEnded };
    // The two empty slices are a series' words, and the values that `append` writes there to note what has
    // been flushed. This change comes from no series. The last argument is scratch space.
    context.journal.append(&change, &[], &[], room.reserve_for(id.metric), &mut Vec::new())
}
