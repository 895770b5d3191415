//! The level rules, L1 to L12. `redis/scripts/set_level.lua` must give the same bits.

use std::ops::Range;

use super::cells::storable;
use super::metric::{Draft, Metric};
use crate::store::{Cell, LevelMode, LevelSeries, LevelWrite, Millis, Origin, Refusal};
use crate::util::millis::duration_to_millis;

#[derive(Clone, Copy)]
struct LevelCell {
    window: Millis,
    value: f64,
    origin: Origin,
}

/// What an operation would leave. Nothing changes until all of it has been checked.
struct Change {
    cells: Vec<LevelCell>,
    series: LevelSeries,
}

/// One series, as it is just before an operation.
struct Before<'a> {
    metric: &'a Metric,
    key: &'a str,
    series: Option<&'a LevelSeries>,
}

pub(super) fn apply(draft: &mut Draft<'_>, operation: &LevelWrite<'_>) -> Result<(), Refusal> {
    let (metric, key) = (draft.metric(), operation.at.key);
    let before = Before { metric, key, series: metric.levels.get(key) };
    let change = match operation.mode {
        LevelMode::Hold => before.hold(operation.at.window, operation.value)?,
        LevelMode::Set | LevelMode::Add => before.write(operation)?,
    };
    let Some(Change { mut cells, mut series }) = change else { return Ok(()) };
    let integer = operation.integer && operation.mode != LevelMode::Hold;
    for number in cells.iter_mut().map(|cell| &mut cell.value).chain([&mut series.value]) {
        *number = storable(*number, integer)?;
    }
    series.carried = storable(series.carried, false)?;
    cells.into_iter().for_each(|cell| draft.put(cell.window, key, Cell::Level(cell.value, cell.origin)));
    draft.put_series(series);
    Ok(())
}

fn after(window: Millis) -> Millis {
    Millis(window.0 + 1)
}

impl Before<'_> {
    /// The series' level cells, oldest first.
    fn cells(&self, windows: Range<Millis>) -> impl DoubleEndedIterator<Item = LevelCell> {
        self.metric.windows_in(windows).filter_map(|(&window, cells)| match *cells.get(self.key)? {
            Cell::Level(value, origin) => Some(LevelCell { window, value, origin }),
            _ => None,
        })
    }

    fn cell_at(&self, window: Millis) -> Result<Option<LevelCell>, Refusal> {
        match self.metric.cell(window, self.key) {
            Some(Cell::Level(value, origin)) => Ok(Some(LevelCell { window, value, origin })),
            Some(_) => Err(Refusal::WrongKind),
            None => Ok(None),
        }
    }

    /// Where the series stood just before `window`.
    fn prior(&self, series: &LevelSeries, window: Millis) -> f64 {
        self.cells(after(series.held_through)..window).next_back().map_or(series.carried, |cell| cell.value)
    }

    /// The window of the newest write before `window`.
    fn last_write(&self, series: &LevelSeries, window: Millis) -> Millis {
        let newest =
            self.cells(after(series.held_through)..window).rfind(|cell| cell.origin != Origin::Carried);
        newest.map_or(series.carried_from, |cell| cell.window)
    }

    fn write(&self, operation: &LevelWrite<'_>) -> Result<Option<Change>, Refusal> {
        let LevelWrite { at, value, hold_for, .. } = *operation;
        let (window, is_set) =
            (self.metric.landing(at.window, at.resolution), operation.mode == LevelMode::Set);
        let here = self.cell_at(window)?;
        let origin = match here.map(|cell| cell.origin) {
            _ if window == at.window => Origin::Written,
            Some(Origin::Written) if is_set => return Ok(None),
            Some(Origin::Written) => Origin::Written,
            _ => Origin::Moved,
        };
        let has_lapsed = |written: Millis| {
            hold_for.is_some_and(|hold_for| written.0 + duration_to_millis(hold_for) < window.0)
        };
        let start = |series: &LevelSeries| match window < series.held_through {
            false if hold_for.is_none() || !has_lapsed(self.last_write(series, window)) => {
                self.prior(series, window)
            }
            _ => 0.0,
        };

        let base = || here.map(|cell| cell.value).or_else(|| self.series.map(start)).unwrap_or(0.0);
        let own = if is_set { value } else { base() + value };
        let (mut cells, mut next_write) = (vec![LevelCell { window, value: own, origin }], None);
        for later in self.cells(after(window)..Millis::MAX) {
            if is_set && later.origin != Origin::Carried {
                next_write = Some(later.window);
                break;
            }
            cells.push(LevelCell { value: if is_set { value } else { later.value + value }, ..later });
        }

        let Some(mut series) = self.series.cloned() else {
            let key = self.key.into();
            let series = LevelSeries {
                key,
                value,
                written_at: window,
                held_through: window,
                carried: value,
                carried_from: window,
            };
            return Ok(Some(Change { cells, series }));
        };
        if !is_set {
            series.value = if has_lapsed(series.written_at) { 0.0 } else { series.value } + value;
        } else if next_write.is_none() {
            series.value = value;
        }
        series.written_at = series.written_at.max(window);
        let pointer = series.held_through;
        if window < pointer && self.cells(window..pointer).next().is_none() {
            (series.held_through, series.carried_from, series.carried) = (window, window, own);
        } else if window <= pointer {
            series.carried_from = series.carried_from.max(window);
            if !is_set {
                series.carried += value;
            } else if next_write.is_none_or(|next| next > pointer) {
                series.carried = value;
            }
        }
        Ok(Some(Change { cells, series }))
    }

    fn hold(&self, window: Millis, named: f64) -> Result<Option<Change>, Refusal> {
        let Some(before) = self.series else { return Ok(None) };
        let is_claimed = self.metric.watermark.is_some_and(|watermark| window < watermark);
        let here = if is_claimed { None } else { self.cell_at(window)? };
        let (mut cells, mut series) = (Vec::new(), before.clone());
        let mut fill = |value: f64| {
            cells.push(LevelCell { window, value, origin: Origin::Carried });
            value
        };
        if is_claimed {
            if window > before.held_through {
                (series.held_through, series.carried) = (window, named);
                series.carried_from = before.carried_from.max(before.written_at.min(window));
            }
        } else if window < before.held_through {
            here.is_none().then(|| fill(named));
        } else {
            series.held_through = window;
            series.carried = here.map_or_else(|| fill(self.prior(before, window)), |cell| cell.value);
            let is_write = here.is_some_and(|cell| cell.origin != Origin::Carried);
            series.carried_from = if is_write { window } else { self.last_write(before, window) };
        }
        Ok(Some(Change { cells, series }))
    }
}
