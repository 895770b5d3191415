//! How the zone records that a table is flushed to the store.
//!
//! A *table* is a named set of records in the zone, such as the series of one metric. Every table has one
//! 64-bit *tracking word*, which starts at 0. While the word is not 0, the zone notes which of the table's
//! records change, so that the flush need not look at the others. `shmeter-shm` leaves the meaning of the
//! word to its caller, and this is what the word means here:
//!
//! ```text
//!  63                                            2  1     0
//! | resolution (the length of a window), in ms     | phase |
//! ```
//!
//! The zone stores the word with the table's own settings. A removed table can have changes to flush for a
//! while longer, and its settings, with the word, last for that long too.

use std::time::Duration;

use shmeter_shm::{Table, TableInfo, Zone};

const PHASE_BITS: u32 = 2;
const PHASE_MASK: u64 = (1 << PHASE_BITS) - 1;

/// The state of flushing for a table whose flush has been turned on at some time. The numbers are part of the
/// zone's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlushPhase {
    /// The table's changes are flushed.
    On = 1,
    /// The metric has lost its `flush` setting, and its remaining changes are to be flushed one last time.
    Ending = 2,
    /// The flush takes the table's changes and discards them. If it let them build up instead, they
    /// would all land in a single window if the metric were ever flushed again.
    Off = 3,
}

impl FlushPhase {
    /// Returns the phase in a tracking word, or `None` if the table has never been flushed.
    fn from_word(word: u64) -> Option<FlushPhase> {
        let phases = [FlushPhase::On, FlushPhase::Ending, FlushPhase::Off];
        phases.into_iter().find(|&phase| phase as u64 == word & PHASE_MASK)
    }
}

/// The contents of a table's tracking word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlushTracking {
    pub(crate) phase: FlushPhase,
    /// The length of the metric's windows in the store. It is zero for an event metric that was declared
    /// without `flush`, which has no windows.
    pub(crate) resolution: Duration,
}

impl FlushTracking {
    /// Decodes the tracking word of `table`. Returns `None` if the table has never been flushed.
    pub(crate) fn from_table(table: &TableInfo) -> Option<FlushTracking> {
        let phase = FlushPhase::from_word(table.tracking)?;
        let resolution = Duration::from_millis(table.tracking >> PHASE_BITS);
        Some(FlushTracking { phase, resolution })
    }

    /// Has `table` flushed in windows of the length `resolution`, whatever its phase was before.
    pub(crate) fn begin(table: &Table, resolution: Duration) {
        let resolution_ms = resolution.as_millis() as u64;
        let word = (resolution_ms << PHASE_BITS) | FlushPhase::On as u64;
        table.track(|_| Some(word));
    }

    /// Asks for one last flush of `table`. Does nothing unless the table's phase is [`FlushPhase::On`].
    pub(crate) fn end(zone: &Zone, table: &TableInfo) {
        change_phase(zone, table, FlushPhase::On, FlushPhase::Ending);
    }

    /// Notes that the last flush of `table` is done. Does nothing unless the table's phase is
    /// [`FlushPhase::Ending`].
    pub(crate) fn turn_off(zone: &Zone, table: &TableInfo) {
        change_phase(zone, table, FlushPhase::Ending, FlushPhase::Off);
    }
}

/// Moves a table from the phase `from` to the phase `to`, and keeps its resolution.
fn change_phase(zone: &Zone, info: &TableInfo, from: FlushPhase, to: FlushPhase) {
    if FlushPhase::from_word(info.tracking) != Some(from) {
        return;
    }
    let Some(table) = zone.open_table(info) else {
        return;
    };
    // `info` is a snapshot, and another process may have declared the metric again since. So the
    // phase is checked once more, as part of the atomic update.
    table.track(|word| {
        let is_still_in_phase = FlushPhase::from_word(word) == Some(from);
        is_still_in_phase.then_some((word & !PHASE_MASK) | to as u64)
    });
}
