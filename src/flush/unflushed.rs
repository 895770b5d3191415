//! Telling whether a zone holds anything that the store does not, and so whether it is safe to delete.
//!
//! A change that has not reached the store is in one of two places: still in its series, or in the journal,
//! the queue in the zone from which changes are sent. The check only reads, so any process can make it.
//!
//! A series' *gain* is what has been added to it since it was last flushed. A gauge sends its current value,
//! and keeps no note of what has been flushed, so gauges are not checked.

use std::sync::atomic::Ordering::Relaxed;

use shmeter_shm::{Entry, TableInfo};

use super::gain::usage_gain;
use super::table_set::TableSet;
use crate::format::journal::QueueWord;
use crate::format::table_kind::TableKind;
use crate::format::tracking::FlushPhase;
use crate::{Error, Metrics};

impl Metrics {
    /// Whether any count or event in the zone has yet to reach the store. This walks the whole zone.
    pub fn has_unflushed_changes(&self) -> Result<bool, Error> {
        let view = self.zone().view();
        let zone_tables = view.tables()?;
        let header_tables: Vec<_> =
            zone_tables.iter().filter(|table| has_queue_headers(table)).map(|table| table.id).collect();
        let mut tables = TableSet::default();
        // `refresh` asks the closure whether the store already has a gauge's values. Gauges are not checked
        // here, so the answer does not matter.
        tables.refresh(&zone_tables, |_| true);

        let mut found = false;
        view.for_each(|entry| {
            if header_tables.contains(&entry.table()) {
                found |= has_backlog(entry);
            } else {
                found |= has_gain(&tables, entry);
            }
        })?;
        Ok(found)
    }
}

/// Whether each record of `table` starts with the offsets of one of the journal's queues.
fn has_queue_headers(table: &TableInfo) -> bool {
    matches!(TableKind::from_table(table), Some(TableKind::Journal | TableKind::JournalQueues))
}

/// Whether the queue whose header is `header` has changes that the store has not acknowledged.
fn has_backlog(header: Entry<'_>) -> bool {
    let load = |word: QueueWord| header.value().get(word as usize).map(|word| word.load(Relaxed));
    // Changes are appended at the tail, and the head advances as the store acknowledges them.
    load(QueueWord::Head) < load(QueueWord::Tail)
}

/// Whether `entry` is a series from which the next flush would take a gain.
fn has_gain(tables: &TableSet, entry: Entry<'_>) -> bool {
    // A table holds the series of one metric, or of one meter, which is a flow or a stock of tenants' usage.
    if let Some(meter) = tables.meters.get(&entry.table()) {
        return usage_gain(meter, entry).is_some();
    }
    let Some(table) = tables.metrics.get(&entry.table()) else { return false };
    // A metric that has lost its `flush` setting still gains, but none of that is meant for the store.
    table.phase != FlushPhase::Off && table.gain(entry).is_some()
}
