//! The tables of a zone that checkpoints take changes from. A *table* is a named set of records, such as the
//! series of one metric or of one usage *meter* (a flow or a stock).
//!
//! Writers may declare or remove a metric at any time, so each checkpoint begins by refreshing this set.
//!
//! A *checkpoint* is the step of a flush that moves the series' changes into the *journal*, the zone's queue
//! of changes that wait for the store. A gauge's *level* is its current value.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use shmeter_shm::{Entry, TableId, TableInfo};

use super::table::FlushedTable;
use crate::format::meter::Meter;
use crate::format::store_schema::Fingerprint;
use crate::format::table_kind::TableKind;
use crate::store::Millis;
use crate::store::ledger::DAY;

/// The tables of flushed metrics and of usage meters, by id.
#[derive(Default)]
pub(super) struct TableSet {
    pub(super) metrics: FxHashMap<TableId, FlushedTable>,
    pub(super) meters: FxHashMap<TableId, Meter>,
}

impl TableSet {
    /// Brings the set up to date with `zone_tables`, the list of all the zone's tables.
    ///
    /// A table that is unchanged keeps its state. For a gauge's table that is new or has changed,
    /// `store_has_levels` is asked whether the store already has the gauge's levels.
    pub(super) fn refresh(
        &mut self,
        zone_tables: &[TableInfo],
        store_has_levels: impl Fn(&FlushedTable) -> bool,
    ) {
        let mut previous = std::mem::take(&mut self.metrics);
        self.meters.clear();
        for info in zone_tables {
            if let Some(meter) = TableKind::meter_of(info) {
                self.meters.insert(info.id, meter);
            }
            if let Some(table) = previous.remove(&info.id)
                && table.is_up_to_date(info)
            {
                self.metrics.insert(info.id, table);
            } else if let Some(mut table) = FlushedTable::new(info) {
                // A new `FlushedTable` of a gauge starts with `needs_resend` set, which sends even unchanged
                // levels. But the store takes a level that is sent again for a new write, which puts off its
                // expiry. So a gauge that expires is not sent again if the store already has its levels.
                if table.is_gauge() && info.expire.is_some() && store_has_levels(&table) {
                    table.needs_resend = false;
                }
                self.metrics.insert(info.id, table);
            }
        }
    }

    /// Has the levels of gauges sent again after an outage, since the store may have come back empty. Gauges
    /// that expire are left out, because sending them would put off their expiry. `hold_for` is the schema's
    /// name for a gauge's `expire`.
    pub(super) fn resend_gauges_after_outage(&mut self) {
        for table in self.metrics.values_mut() {
            if table.is_gauge() && table.schema.hold_for().is_none() {
                table.needs_resend = true;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.metrics.is_empty() && self.meters.is_empty()
    }

    /// Whether `entry` is a series whose record ends with flushed words: the 64-bit words in which the flush
    /// notes how much of the series' value has already been flushed.
    pub(super) fn has_flushed_words(&self, entry: Entry<'_>) -> bool {
        self.meters.contains_key(&entry.table())
            || self.metrics.get(&entry.table()).is_some_and(|table| table.has_flushed_words(entry))
    }

    /// Returns the metrics that may still add changes to the journal. That leaves out the gauges that have
    /// been flushed for the last time.
    pub(super) fn active_metrics(&self) -> FxHashSet<Fingerprint> {
        self.metrics.values().filter(|table| !table.has_ended).map(|table| table.fingerprint).collect()
    }

    /// Returns the first moment after `time` at which a metric's window or the usage ledger's day ends.
    pub(super) fn next_window_end(&self, time: Millis) -> Millis {
        let window_end = |length: Duration| time.floor(length).plus(length);
        let mut earliest = window_end(DAY);
        for table in self.metrics.values() {
            let resolution = table.schema.resolution();
            // An event metric that was declared without `flush` has no windows, and its resolution is zero.
            if !resolution.is_zero() {
                earliest = earliest.min(window_end(resolution));
            }
        }
        earliest
    }
}
