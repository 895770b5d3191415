//! Carrying a gauge's levels through the windows in which nobody wrote them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::format::store_schema::StoreSchema;
use crate::store::{
    Address, Cell, ClaimRange, LevelMode, LevelSeries, LevelWrite, Millis, Origin, Result, Row, Store,
};

/// The most holds at a time, which bounds the memory that a long gap takes.
const HOLDS: usize = 100_000;
/// A thousand operations on levels can hold Redis for 10 ms.
const PART: usize = 250;

/// A series' cells after its pointer.
type Cells = BTreeMap<Millis, (f64, Origin)>;

pub(crate) fn write(store: &dyn Store, writes: &[LevelWrite<'_>]) -> Result<()> {
    writes.chunks(PART).try_for_each(|part| store.set_level(part, None).map(drop))
}

/// Holds every series toward `up_to`, and drops those that have lapsed, or all if `is_abandoned`.
/// Gives the cut that takes the windows which are now whole. That may fall short of `up_to`.
pub(crate) fn hold(
    store: &dyn Store,
    stored: &StoreSchema,
    up_to: Millis,
    is_abandoned: bool,
) -> Result<ClaimRange> {
    let metric = stored.store_name();
    let levels = store.read_levels(&metric)?;
    let reached = hold_series(store, stored, &levels.series, None, up_to)?;
    let written_before =
        if is_abandoned { Some(reached) } else { stored.hold_for().map(|length| reached.minus(length)) };
    let has_lapsed = |series: &&LevelSeries| reached == up_to && Some(series.written_at) < written_before;
    let lapsed: Vec<&str> = levels.series.iter().filter(has_lapsed).map(|series| &*series.key).collect();
    store.drop_levels(&metric, &lapsed, written_before)?;
    Ok(ClaimRange::up_to(reached).levels_as_of(levels.version))
}

/// Makes `window` a series' last.
pub(crate) fn end(store: &dyn Store, stored: &StoreSchema, key: &str, window: Millis) -> Result<()> {
    let (metric, up_to) = (stored.store_name(), window.plus(stored.resolution()));
    while let Some(series) = store.read_level(&metric, key)? {
        if hold_series(store, stored, &[series], Some(key), up_to)? == up_to {
            return store.drop_levels(&metric, &[key], None);
        }
    }
    Ok(())
}

/// The same, for every series of one host.
pub(crate) fn end_instance(
    store: &dyn Store,
    stored: &StoreSchema,
    instance: &str,
    window: Millis,
) -> Result<()> {
    let (metric, up_to) = (stored.store_name(), window.plus(stored.resolution()));
    loop {
        let mut own = store.read_levels(&metric)?.series;
        own.retain(|series| stored.named(&series.key).last().is_some_and(|(_, name)| name == instance));
        if hold_series(store, stored, &own, None, up_to)? == up_to {
            return store.drop_levels(
                &metric,
                &own.iter().map(|series| &*series.key).collect::<Vec<&str>>(),
                None,
            );
        }
    }
}

/// Gives the window before which all of `series` are held. `only` is the key of the only one.
fn hold_series(
    store: &dyn Store,
    stored: &StoreSchema,
    series: &[LevelSeries],
    only: Option<&str>,
    up_to: Millis,
) -> Result<Millis> {
    let (metric, resolution) = (stored.store_name(), stored.resolution());
    let Some(from) = series.iter().map(|series| series.held_through.plus(resolution)).min() else {
        return Ok(up_to);
    };
    let mut cells: FxHashMap<String, Cells> = FxHashMap::default();
    for Row { window, key, cell } in store.read_windows(&metric, from..up_to, only)? {
        if let Cell::Level(value, origin) = cell {
            cells.entry(key).or_default().insert(window, (value, origin));
        }
    }
    let (mut holds, mut reached, none) = (Vec::new(), up_to, Cells::new());
    for each in series {
        let mut walk = walk(stored, each, cells.get(&each.key).unwrap_or(&none))
            .take_while(|&(window, _)| window < up_to);
        holds.extend(walk.by_ref().take(HOLDS.div_ceil(series.len())).map(|(window, value)| {
            LevelWrite::new(Address::new(&metric, window, resolution, &each.key), LevelMode::Hold, value)
        }));
        reached = walk.next().map_or(reached, |(window, _)| window.min(reached));
    }
    holds.sort_by_key(|hold| hold.at.window);
    write(store, &holds).map(|()| reached)
}

/// The windows after its pointer in which a series holds, each with its level there.
fn walk(stored: &StoreSchema, series: &LevelSeries, cells: &Cells) -> impl Iterator<Item = (Millis, f64)> {
    let (mut window, mut value, mut written) = (series.held_through, series.carried, series.carried_from);
    std::iter::from_fn(move || {
        window = window.plus(stored.resolution());
        if stored.hold_for().is_some_and(|length| written.plus(length) < window) {
            window = *cells.range(window..).next()?.0;
        }
        if let Some(&(level, origin)) = cells.get(&window) {
            (value, written) = (level, if origin == Origin::Carried { written } else { window });
        }
        Some((window, value))
    })
}
