//! The state that the memory store keeps for one metric, and the simple ways to read it.
//!
//! The comments use these terms:
//!
//! - A *cell* is what one series holds in one window.
//! - A *claim* hides windows or records (events) while a shipper sends them to a sink. It is *settled* when
//!   they are deleted, or put back.
//! - A *level* is a gauge's value, which the shipper copies into the later windows in which the series was
//!   not written.
//!
//! Writes are in `draft.rs`, and claims are in `claims.rs`. On a reload, the old reader saves the store to a
//! file for the new reader (see `reader/handover.rs`). These types are saved with postcard, which encodes by
//! position, so the order of their fields is part of the saved format.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::records::RecordQueue;
use super::writers::WriterHistory;
use crate::store::data::{Cell, LevelSeries, LevelsVersion, Row};
use crate::store::shipping::Stamp;
use crate::util::millis::{Millis, duration_to_millis};

/// The cells of one window of time, by series key.
pub(super) type Cells = BTreeMap<String, Cell>;
/// Windows by their start time. A window is never empty: it exists only while it has a cell.
pub(super) type Windows = BTreeMap<Millis, Cells>;

/// Everything that the memory store holds for one metric.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct MetricState {
    /// The unclaimed windows.
    pub(super) windows: Windows,
    /// Windows that start before this time are closed to writes, because they may have been shipped. Claims
    /// set it and raise it.
    pub(super) watermark: Option<Millis>,
    /// The unclaimed records (events).
    pub(super) queue: RecordQueue,
    /// The serial number of the record that was appended last.
    pub(super) last_serial: u64,
    /// The state of each level (gauge) series, by series key.
    pub(super) levels: BTreeMap<String, LevelSeries>,
    /// A counter that rises whenever writes add an entry to `series_starts`. A shipper gets it when it reads
    /// the levels, and passes it back with its claim.
    pub(super) levels_version: LevelsVersion,
    /// The windows at which level series have started, or to which a late write moved a series' start back,
    /// each with the `levels_version` in which that happened. A claim uses this to detect a series that
    /// started after the shipper read the levels, and whose windows the shipper has therefore not filled in.
    ///
    /// A new entry replaces those for later windows, because any claim that covers them covers the new entry
    /// too. The new entry has the highest version and is then the last, so the versions ascend along with the
    /// windows.
    pub(super) series_starts: BTreeMap<Millis, LevelsVersion>,
    /// The data of each unsettled claim, by the claim's id.
    pub(super) claims: HashMap<Uuid, ClaimedData>,
    /// When a shipper was last granted the *turn*, the right to ship this metric now. A shipper gives its
    /// turn back if shipping fails, or if it has a sink but found nothing to ship. Such a turn does not
    /// count.
    pub(super) latest_turn: Option<Stamp>,
    /// Recognises batches that are sent a second time. A batch is the list of operations of one write call.
    /// "Writer" here means not a worker process but the source that a batch's id names, such as a zone.
    pub(super) writers: WriterHistory,
}

/// The data that one claim has taken, which is hidden until the claim is settled.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ClaimedData {
    pub(super) windows: Windows,
    pub(super) records: RecordQueue,
}

impl MetricState {
    /// Returns whether the metric has no window, record, level series or unsettled claim.
    pub(super) fn is_empty(&self) -> bool {
        self.windows.is_empty() && self.queue.is_empty() && self.levels.is_empty() && self.claims.is_empty()
    }

    /// Iterates over the unclaimed windows that start in `range`, oldest first.
    pub(super) fn windows_in(
        &self,
        range: Range<Millis>,
    ) -> impl DoubleEndedIterator<Item = (&Millis, &Cells)> {
        // `BTreeMap::range` panics if the range ends before it starts.
        let end = range.end.max(range.start);
        self.windows.range(range.start..end)
    }

    /// Returns the unclaimed cells of one series in the windows that start in `range`, oldest first. A `Row`
    /// here is a cell with its window and series key, and not the row that a sink receives.
    pub(super) fn rows_of_series(&self, range: Range<Millis>, key: &str) -> Vec<Row> {
        let mut rows = Vec::new();
        for (&window, cells) in self.windows_in(range) {
            if let Some(&cell) = cells.get(key) {
                rows.push(Row { window, key: key.into(), cell });
            }
        }
        rows
    }

    /// Returns a series' unclaimed cell in one window.
    pub(super) fn cell(&self, window: Millis, key: &str) -> Option<Cell> {
        self.windows.get(&window)?.get(key).copied()
    }

    /// Returns the window in which a write that is aimed at `window` lands. If `window` is closed, that is
    /// the first multiple of `resolution` at or after the watermark.
    pub(super) fn landing_window(&self, window: Millis, resolution: Duration) -> Millis {
        match self.watermark {
            Some(watermark) if window < watermark => {
                let distance_to_next_multiple = (-watermark.0).rem_euclid(duration_to_millis(resolution));
                Millis(watermark.0 + distance_to_next_multiple)
            }
            _ => window,
        }
    }
}

/// Copies every cell of `windows` into a flat list.
pub(super) fn to_rows<'a>(windows: impl Iterator<Item = (&'a Millis, &'a Cells)>) -> Vec<Row> {
    let mut rows = Vec::new();
    for (&window, cells) in windows {
        rows.extend(cells.iter().map(|(key, &cell)| Row { window, key: key.clone(), cell }));
    }
    rows
}
