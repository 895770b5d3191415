//! Applies set, add and hold operations to the levels of the memory store.
//!
//! A *level* is a gauge: a value that lasts until it is changed. Hosts write to it with set and add. A gauge
//! is shipped in every window, so before a shipper takes windows, it sends a *hold* for each, which copies
//! the level into the window if that had no write. Writes can arrive late, so a write may have to correct
//! later windows.
//!
//! A *cell* is a series' level in one window, and its [`Origin`] says whether a write or a hold made it.
//! Besides its cells, a series has a [`LevelSeries`], with the current value and three fields that record how
//! far the holds have come. After a set to 5 in window 10, and holds for windows 20 and 30:
//!
//! - `held_through`, the newest window that holds have reached, is 30;
//! - `carried`, the level in that window, is 5;
//! - `carried_from`, the window of the write that gave that level, is 10.
//!
//! A claim takes windows for shipping, and raises the metric's *watermark*, the time before which windows are
//! closed to writes. A set or an add that is aimed at a closed window is *moved* to the first open one.
//!
//! `redis/scripts/set_level.lua` has the same logic, and the two must give bit-identical results.

use std::ops::Range;
use std::time::Duration;

use super::cells::{Allowed, checked_number};
use super::draft::Draft;
use super::metric::MetricState;
use crate::error::store::Refusal;
use crate::store::data::{Cell, LevelSeries, Origin};
use crate::store::writes::{LevelMode, LevelWrite};
use crate::util::millis::{Millis, duration_to_millis};

/// Applies one operation, or changes nothing if it is refused. `draft` is the metric's state with an undo
/// log, so that the caller can cancel several operations together.
pub(super) fn apply(draft: &mut Draft<'_>, operation: &LevelWrite<'_>) -> Result<(), Refusal> {
    let key = operation.at.key;
    let state = draft.state();
    let view = SeriesView { state, key, series: state.levels.get(key) };
    let planned = match operation.mode {
        LevelMode::Set => view.plan_set(operation)?,
        LevelMode::Add => Some(view.plan_add(operation)?),
        LevelMode::Hold => view.plan_hold(operation.at.window, operation.value)?,
    };
    let Some(Change { mut cells, mut series }) = planned else {
        return Ok(());
    };

    // `integer` refuses a write whose results are not integers. A hold only copies a level that is already
    // stored, so it ignores that flag.
    let allowed = Allowed::from_integer_flag(operation.integer && operation.mode != LevelMode::Hold);
    for cell in &mut cells {
        cell.value = checked_number(cell.value, allowed)?;
    }
    series.value = checked_number(series.value, allowed)?;
    series.carried = checked_number(series.carried, Allowed::AnyFinite)?;

    for cell in cells {
        draft.put_cell(cell.window, key, Cell::Level(cell.value, cell.origin));
    }
    draft.put_series(series);
    Ok(())
}

/// A [`Cell::Level`] and its window.
#[derive(Clone, Copy)]
struct LevelCell {
    window: Millis,
    value: f64,
    origin: Origin,
}

impl LevelCell {
    /// Returns whether a set or an add made this cell, rather than a hold.
    fn is_write(&self) -> bool {
        self.origin != Origin::Carried
    }
}

/// The planned result of an operation. None of it is stored until all of it has been checked.
struct Change {
    /// The cells to create or replace.
    cells: Vec<LevelCell>,
    /// The new state of the series.
    series: LevelSeries,
}

/// Where a set or an add lands.
struct Target {
    /// The window at which the write was aimed, or a later one if that window is closed.
    window: Millis,
    /// Whether `window` differs from the window at which the write was aimed.
    is_moved: bool,
    /// The series' cell in `window` before the write.
    existing: Option<LevelCell>,
}

impl Target {
    /// Returns whether an earlier write was aimed at this very window.
    fn is_already_written(&self) -> bool {
        self.existing.is_some_and(|cell| cell.origin == Origin::Written)
    }

    /// Returns the cell that the write leaves in its window. A `Written` cell stays `Written` when a moved
    /// add changes it, so that a moved set still cannot replace it.
    fn new_cell(&self, value: f64) -> LevelCell {
        let origin =
            if self.is_moved && !self.is_already_written() { Origin::Moved } else { Origin::Written };
        LevelCell { window: self.window, value, origin }
    }
}

/// A read-only view of one series, as it is just before an operation.
struct SeriesView<'a> {
    state: &'a MetricState,
    key: &'a str,
    /// `None` if the series is unknown. It can still have cells then, because `Store::drop_levels` deletes a
    /// series and leaves its cells.
    series: Option<&'a LevelSeries>,
}

/// Planning the three operations.
impl SeriesView<'_> {
    /// Plans a set, which replaces the level from its window up to the next write. Returns `None` if the set
    /// changes nothing.
    fn plan_set(&self, operation: &LevelWrite<'_>) -> Result<Option<Change>, Refusal> {
        let value = operation.value;
        let target = self.target(operation)?;
        let window = target.window;
        if target.is_moved && target.is_already_written() {
            // This set was aimed at an earlier window, so it is older than the write that is already here,
            // and must not replace it.
            return Ok(None);
        }

        let mut cells = vec![target.new_cell(value)];
        let mut next_write = None;
        for later in self.cells_after(window) {
            if later.is_write() {
                next_write = Some(later.window);
                break;
            }
            cells.push(LevelCell { value, ..later });
        }

        let Some(mut series) = self.series.cloned() else {
            return Ok(Some(Change { cells, series: self.new_series(window, value) }));
        };
        if next_write.is_none() {
            series.value = value;
        }
        series.written_at = series.written_at.max(window);
        if self.is_before_first_cell(&series, window) {
            move_start_back(&mut series, window, value);
        } else if window <= series.held_through {
            series.carried_from = series.carried_from.max(window);
            let reaches_held_through = next_write.is_none_or(|next_write| next_write > series.held_through);
            if reaches_held_through {
                series.carried = value;
            }
        }
        Ok(Some(Change { cells, series }))
    }

    /// Plans an add, which shifts the level in its window and in every later one.
    fn plan_add(&self, operation: &LevelWrite<'_>) -> Result<Change, Refusal> {
        let delta = operation.value;
        let target = self.target(operation)?;
        let window = target.window;

        let base = match target.existing {
            Some(cell) => cell.value,
            None => self.base_for_add_to_empty_window(window, operation.hold_for),
        };
        let cell_value = base + delta;
        let mut cells = vec![target.new_cell(cell_value)];
        for later in self.cells_after(window) {
            cells.push(LevelCell { value: later.value + delta, ..later });
        }

        let Some(mut series) = self.series.cloned() else {
            return Ok(Change { cells, series: self.new_series(window, delta) });
        };
        // `hold_for` is the gauge's expiry: a level that has had no write for that long is gone, and an add
        // then starts from 0. Expiry resets only the current value. Earlier windows still have to be shipped
        // as they were.
        if operation.hold_for.is_some_and(|hold_for| has_expired(series.written_at, hold_for, window)) {
            series.value = 0.0;
        }
        series.value += delta;
        series.written_at = series.written_at.max(window);
        if self.is_before_first_cell(&series, window) {
            move_start_back(&mut series, window, cell_value);
        } else if window <= series.held_through {
            series.carried_from = series.carried_from.max(window);
            series.carried += delta;
        }
        Ok(Change { cells, series })
    }

    /// Plans a hold, which carries the series into `window`. Returns `None` for an unknown series.
    ///
    /// `shipper_value` is the level that the shipper read for the window. It may be out of date, so it is
    /// used only where the store cannot work the level out for itself.
    fn plan_hold(&self, window: Millis, shipper_value: f64) -> Result<Option<Change>, Refusal> {
        let Some(before) = self.series else {
            return Ok(None);
        };
        let mut series = before.clone();
        let mut cells = Vec::new();

        let is_closed = self.state.watermark.is_some_and(|watermark| window < watermark);
        if is_closed {
            // The window can take no cell any more, so the series only moves past it.
            if window > before.held_through {
                series.held_through = window;
                series.carried = shipper_value;
                series.carried_from = before.carried_from.max(before.written_at.min(window));
            }
            return Ok(Some(Change { cells, series }));
        }

        let existing = self.cell_at(window)?;
        if window < before.held_through {
            // The series is already past the window, so the hold only fills a gap.
            if existing.is_none() {
                cells.push(LevelCell { window, value: shipper_value, origin: Origin::Carried });
            }
            return Ok(Some(Change { cells, series }));
        }

        // The usual case: the series advances to the window, and fills it if it is empty.
        let cell = match existing {
            Some(cell) => cell,
            None => {
                let value = self.level_before(before, window);
                let cell = LevelCell { window, value, origin: Origin::Carried };
                cells.push(cell);
                cell
            }
        };
        series.held_through = window;
        series.carried = cell.value;
        series.carried_from = if cell.is_write() { window } else { self.last_write_before(before, window) };
        Ok(Some(Change { cells, series }))
    }
}

/// Looking at the series and its cells.
impl SeriesView<'_> {
    fn target(&self, operation: &LevelWrite<'_>) -> Result<Target, Refusal> {
        let window = self.state.landing_window(operation.at.window, operation.at.resolution);
        Ok(Target { window, is_moved: window != operation.at.window, existing: self.cell_at(window)? })
    }

    /// Returns the series' cell in one window. Fails if that cell is not a level, but a total or a summary.
    fn cell_at(&self, window: Millis) -> Result<Option<LevelCell>, Refusal> {
        match self.state.cell(window, self.key) {
            Some(Cell::Level(value, origin)) => Ok(Some(LevelCell { window, value, origin })),
            Some(_) => Err(Refusal::WrongKind),
            None => Ok(None),
        }
    }

    /// Iterates over the series' unclaimed level cells in `windows`, oldest first.
    fn cells_in(&self, windows: Range<Millis>) -> impl DoubleEndedIterator<Item = LevelCell> {
        self.state.windows_in(windows).filter_map(|(&window, cells)| match cells.get(self.key) {
            Some(&Cell::Level(value, origin)) => Some(LevelCell { window, value, origin }),
            _ => None,
        })
    }

    /// Iterates over the cells strictly between two windows, oldest first.
    fn cells_between(&self, after: Millis, before: Millis) -> impl DoubleEndedIterator<Item = LevelCell> {
        self.cells_in(Millis(after.0 + 1)..before)
    }

    fn cells_after(&self, window: Millis) -> impl Iterator<Item = LevelCell> {
        self.cells_between(window, Millis::MAX)
    }

    /// Returns the series' level just before `window`, which must not be before `held_through`.
    fn level_before(&self, series: &LevelSeries, window: Millis) -> f64 {
        match self.cells_between(series.held_through, window).next_back() {
            Some(cell) => cell.value,
            None => series.carried,
        }
    }

    /// Returns the window of the write that gave the level which [`level_before`](Self::level_before)
    /// returns.
    fn last_write_before(&self, series: &LevelSeries, window: Millis) -> Millis {
        match self.cells_between(series.held_through, window).rfind(LevelCell::is_write) {
            Some(cell) => cell.window,
            None => series.carried_from,
        }
    }

    /// Returns the level on which an add builds if its window has no cell.
    ///
    /// That is the level just before the window. It is 0 if the series is new, or if the level had expired by
    /// this window. It is also 0 before `held_through`: holds have been filling the windows up to there, so
    /// one that is still empty is taken to have had no level.
    fn base_for_add_to_empty_window(&self, window: Millis, hold_for: Option<Duration>) -> f64 {
        let Some(series) = self.series else {
            return 0.0;
        };
        if window < series.held_through {
            return 0.0;
        }
        if let Some(hold_for) = hold_for
            && has_expired(self.last_write_before(series, window), hold_for, window)
        {
            return 0.0;
        }
        self.level_before(series, window)
    }

    /// Returns whether a write to `window` is older than the whole series, as when a series starts in window
    /// 30 and a slower host then writes to window 10. The test is that the window is before `held_through`,
    /// and that the series has no cell from there up to, but not including, `held_through`.
    fn is_before_first_cell(&self, series: &LevelSeries, window: Millis) -> bool {
        window < series.held_through && self.cells_in(window..series.held_through).next().is_none()
    }

    /// Returns the state of a series whose first write puts `value` in `window`.
    fn new_series(&self, window: Millis, value: f64) -> LevelSeries {
        LevelSeries {
            key: self.key.into(),
            value,
            written_at: window,
            held_through: window,
            carried: value,
            carried_from: window,
        }
    }
}

/// Makes a series start at an earlier window, so that the shipper's next holds begin from there.
fn move_start_back(series: &mut LevelSeries, window: Millis, cell_value: f64) {
    series.held_through = window;
    series.carried = cell_value;
    series.carried_from = window;
}

/// Returns whether a level that was last written at `last_write`, and lasts `hold_for`, is gone by `window`.
fn has_expired(last_write: Millis, hold_for: Duration, window: Millis) -> bool {
    last_write.0 + duration_to_millis(hold_for) < window.0
}
