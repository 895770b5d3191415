//! Applies a group of writes to one metric of the memory store, as one atomic step.
//!
//! A write call's list of operations, its *batch*, is applied in parts of bounded size. A *group* is the
//! operations on one metric in one part. The operations change the metric through a [`Draft`], which keeps an
//! undo log, so that a refused operation can cancel the whole group.
//!
//! A *cell* is what one series holds in one window, and a *record* is an event.
//!
//! A *level series* is the state of one series of a gauge. A gauge keeps its value between writes, so before
//! a host ships, it reads the level series and copies each value into the windows that had no write. A
//! series' `held_through` is the newest window that this copying has reached.

use super::metric::MetricState;
use super::records::QueuedRecord;
use super::writers::Arrival;
use crate::error::store::Refusal;
use crate::store::batch::{Indexed, Refusals};
use crate::store::data::{Cell, LevelSeries, Record};
use crate::store::writes::BatchId;
use crate::util::millis::Millis;

/// Applies a group, and returns its refusals. `apply` applies one operation, and must change nothing if it
/// refuses that operation.
///
/// `id` identifies the batch, and `part_number` is the group's part of that batch. With an `id`, refused
/// operations are skipped, and a group that was applied before is not applied again. Without an `id`, the
/// first refusal undoes the whole group.
pub(super) fn apply_group<T>(
    state: &mut MetricState,
    operations: &[Indexed<'_, T>],
    id: Option<BatchId>,
    part_number: usize,
    apply: impl Fn(&mut Draft<'_>, &T) -> Result<(), Refusal>,
) -> Refusals {
    // `writers` remembers which batches have been applied for each writer. A writer here is not a worker
    // process but the origin that a batch's id names, such as a zone.
    if let Some(id) = id
        && let Arrival::Repeat(refusals) = state.writers.begin_part(id, part_number)
    {
        return refusals;
    }

    let mut draft = Draft { state, undo_log: Vec::new(), earliest_series_start: None };
    let mut refusals = Refusals::new();
    for indexed in operations {
        if let Err(refusal) = apply(&mut draft, indexed.operation) {
            refusals.push((indexed.index, refusal));
            if id.is_none() {
                draft.roll_back();
                return refusals;
            }
        }
    }
    draft.commit();

    if let Some(id) = id {
        state.writers.finish_part(id, part_number, refusals.clone());
    }
    refusals
}

/// A metric's state, with changes that can still be undone.
pub(super) struct Draft<'a> {
    /// Changes are made here at once, so that each operation sees those before it.
    state: &'a mut MetricState,
    /// What each change replaced, oldest first.
    undo_log: Vec<Undo>,
    /// The earliest window in which this draft has started a level series. A late write from before a series'
    /// first window also counts as a start, and moves `held_through` back.
    ///
    /// A host that read the level series before this draft does not know of the start, and has not copied the
    /// value into the windows after it. `commit` therefore records the start, so that the store refuses that
    /// host's *claim* (its request to take windows for shipping), which would ship the series with gaps.
    earliest_series_start: Option<Millis>,
}

/// What one change replaced. `previous` is `None` if the change created the cell or the series.
enum Undo {
    Cell { window: Millis, key: String, previous: Option<Cell> },
    Series { key: String, previous: Option<LevelSeries> },
}

impl Draft<'_> {
    /// Returns the metric's state, including the changes so far.
    pub(super) fn state(&self) -> &MetricState {
        self.state
    }

    /// Creates or replaces a series' cell in one window.
    pub(super) fn put_cell(&mut self, window: Millis, key: &str, cell: Cell) {
        let previous = self.state.windows.entry(window).or_default().insert(key.into(), cell);
        self.undo_log.push(Undo::Cell { window, key: key.into(), previous });
    }

    /// Creates or replaces a level series. When a series starts, its `held_through` is the window of that
    /// start.
    pub(super) fn put_series(&mut self, series: LevelSeries) {
        let key = series.key.clone();
        let held_through = series.held_through;
        let previous = self.state.levels.insert(key.clone(), series);

        let is_new_start = previous.as_ref().is_none_or(|previous| held_through < previous.held_through);
        if is_new_start && self.earliest_series_start.is_none_or(|earliest| held_through < earliest) {
            self.earliest_series_start = Some(held_through);
        }
        self.undo_log.push(Undo::Series { key, previous });
    }

    /// Appends a record to the queue. This needs no undo entry: a group of appends contains only appends, and
    /// `apply_group` is never given an `apply` that refuses one, so the group is never rolled back.
    pub(super) fn append_record(&mut self, record: &Record) {
        self.state.last_serial += 1;
        self.state.queue.insert(self.state.last_serial, QueuedRecord::new(record));
    }

    /// Keeps the changes. If a level series has started, this raises `levels_version` and stores it with the
    /// start's window. A claim states the version that its host read, and is refused if it covers a start
    /// with a higher version.
    fn commit(self) {
        if let Some(window) = self.earliest_series_start {
            self.state.levels_version.0 += 1;
            // Any claim that takes the window of a later start also takes `window`, and so will find the new
            // entry. The entries for later windows can therefore go.
            let _later_starts = self.state.series_starts.split_off(&window);
            self.state.series_starts.insert(window, self.state.levels_version);
        }
    }

    /// Undoes the changes, newest first.
    fn roll_back(self) {
        let MetricState { windows, levels, .. } = self.state;
        for undo in self.undo_log.into_iter().rev() {
            match undo {
                Undo::Series { key, previous: Some(series) } => {
                    levels.insert(key, series);
                }
                Undo::Series { key, previous: None } => {
                    levels.remove(&key);
                }
                Undo::Cell { window, key, previous: Some(cell) } => {
                    windows.entry(window).or_default().insert(key, cell);
                }
                Undo::Cell { window, key, previous: None } => {
                    let cells = windows.entry(window).or_default();
                    cells.remove(&key);
                    // A claim closes windows to writes, but never beyond the newest window that exists. An
                    // empty window that was left here could count as the newest, and let the claim close too
                    // many.
                    if cells.is_empty() {
                        windows.remove(&window);
                    }
                }
            }
        }
    }
}
