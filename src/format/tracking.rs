//! What a table's tracking word says. This is part of the zone's format.
//!
//! ```text
//!  63                          2 1     0
//! | resolution in milliseconds  | phase |
//! ```
//!
//! It is in the table's own description, so it lasts for exactly as long as the table has changes.

use std::time::Duration;

use shmeter_shm::{Table, TableInfo, Zone};

const PHASE: u64 = 0b11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlushPhase {
    On = 1,
    /// The metric is to be flushed once more.
    Ending = 2,
    /// Changes are passed over, or they would all land in one window if it were flushed again.
    Off = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlushTracking {
    pub(crate) phase: FlushPhase,
    /// Zero for events that have no windows.
    pub(crate) resolution: Duration,
}

impl FlushTracking {
    /// `None` for a table that has never been flushed.
    pub(crate) fn from_table(table: &TableInfo) -> Option<FlushTracking> {
        let phases = [FlushPhase::On, FlushPhase::Ending, FlushPhase::Off];
        let phase = phases.into_iter().find(|&phase| phase as u64 == table.tracking & PHASE)?;
        Some(FlushTracking { phase, resolution: Duration::from_millis(table.tracking >> 2) })
    }

    pub(crate) fn begin(table: &Table, resolution: Duration) {
        table.track(|_| Some((resolution.as_millis() as u64) << 2 | FlushPhase::On as u64));
    }

    pub(crate) fn end(zone: &Zone, table: &TableInfo) {
        advance(zone, table, FlushPhase::On, FlushPhase::Ending);
    }

    pub(crate) fn turn_off(zone: &Zone, table: &TableInfo) {
        advance(zone, table, FlushPhase::Ending, FlushPhase::Off);
    }
}

fn advance(zone: &Zone, table: &TableInfo, from: FlushPhase, to: FlushPhase) {
    if table.tracking & PHASE == from as u64
        && let Some(table) = zone.open_table(table)
    {
        table.track(|word| (word & PHASE == from as u64).then_some(word & !PHASE | to as u64));
    }
}
