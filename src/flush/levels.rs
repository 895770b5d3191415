//! Carrying a gauge's levels (its values) forward through the windows in which nobody wrote them.
//!
//! A gauge is flushed only when it is written, yet it must have a row in every window. So before windows
//! ship, each series' level is copied into the windows that it skipped. A *hold* is the write that
//! asks the store for one such copy. A window that has a level of its own gets a hold too. That hold copies
//! nothing, but advances the series' `held_through`: the newest window that its holds have reached, after
//! which the next holds start.
//!
//! A series stops being held when its gauge's `expire` has passed since its last write, or when it is ended
//! because it was deleted or its host no longer flushes it. The store's name for `expire` is `hold_for`.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::series_key;
use crate::format::store_schema::StoreSchema;
use crate::store::{
    Address, Cell, ClaimRange, LevelMode, LevelSeries, LevelWrite, Millis, Origin, Result, Store,
};

/// Roughly the most holds that one call of `hold_series` makes. The limit bounds the memory that is needed to
/// fill a long run of skipped windows.
const MAX_HOLDS: usize = 100_000;
/// The most writes in one call to the store. A thousand writes of levels can block Redis for 10 ms.
const MAX_WRITES_PER_CALL: usize = 250;

/// Whether any host still flushes a metric.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MetricStatus {
    Active,
    /// For longer than `recover_after`, no host has told the store that it still flushes the metric.
    Abandoned,
}

/// A level that the store already has for some window.
#[derive(Clone, Copy)]
struct StoredLevel {
    value: f64,
    origin: Origin,
}

/// One series' stored levels, by window.
type LevelsByWindow = BTreeMap<Millis, StoredLevel>;

/// The level that a series has in one window.
#[derive(Debug, PartialEq)]
struct Hold {
    window: Millis,
    value: f64,
}

/// Sends writes of levels to the store, in calls that are small enough not to stall it.
pub(super) fn write(store: &dyn Store, writes: &[LevelWrite<'_>]) -> Result<()> {
    for part in writes.chunks(MAX_WRITES_PER_CALL) {
        // `None` is the batch id, with which the store would recognize a repeat. These writes need none,
        // because they are holds and sets. Unlike an add, each gives the same level if it is applied twice.
        store.set_level(part, None)?;
    }
    Ok(())
}

/// Holds every series of a gauge through the windows before `up_to`, and then forgets the series that have
/// expired. An abandoned gauge's series all count as expired.
///
/// Returns the range of windows that are now complete, and so may be shipped. If there were too many holds
/// for one call, the range ends before `up_to`, and the caller must call again.
pub(crate) fn hold_all(
    store: &dyn Store,
    schema: &StoreSchema,
    up_to: Millis,
    status: MetricStatus,
) -> Result<ClaimRange> {
    let metric = schema.store_name();
    let levels = store.read_levels(&metric)?;
    // `None` is `only_key`, so the stored levels of all series are read.
    let reached = hold_series(store, schema, &levels.series, None, up_to)?;

    let expiry_cutoff = match status {
        MetricStatus::Abandoned => Some(reached),
        MetricStatus::Active => schema.hold_for().map(|hold_for| reached.minus(hold_for)),
    };
    let mut expired_keys: Vec<&str> = Vec::new();
    // Until the holds have caught up, even an expired series may have windows left to fill.
    if reached == up_to
        && let Some(cutoff) = expiry_cutoff
    {
        let expired = levels.series.iter().filter(|series| series.written_at < cutoff);
        expired_keys.extend(expired.map(|series| series.key.as_str()));
    }
    // With the cutoff, the store spares a series that has been written since it was read above.
    store.drop_levels(&metric, &expired_keys, expiry_cutoff)?;
    // Another host may have started a series in these windows since `read_levels`. That series has had no
    // holds, so it would ship with windows missing. `levels.version` lets the store detect such a series, and
    // refuse to hand the windows over for shipping.
    Ok(ClaimRange::up_to(reached).levels_as_of(levels.version))
}

/// Holds one series through `last_window`, and then forgets it, so that it has no later rows.
pub(super) fn end_series(
    store: &dyn Store,
    schema: &StoreSchema,
    key: &str,
    last_window: Millis,
) -> Result<()> {
    let metric = schema.store_name();
    let up_to = last_window.plus(schema.resolution());
    while let Some(series) = store.read_level(&metric, key)? {
        let reached = hold_series(store, schema, &[series], Some(key), up_to)?;
        if reached == up_to {
            // `None` gives no cutoff, so the series is dropped however recently it was written.
            return store.drop_levels(&metric, &[key], None);
        }
    }
    Ok(())
}

/// Does what [`end_series`] does, for every series that the host called `instance` has flushed.
pub(super) fn end_instance(
    store: &dyn Store,
    schema: &StoreSchema,
    instance: &str,
    last_window: Millis,
) -> Result<()> {
    let metric = schema.store_name();
    let up_to = last_window.plus(schema.resolution());
    // The instance is the last label in the key of a gauge's series.
    let is_of_instance = |series: &LevelSeries| {
        series_key::decode(schema, &series.key).last().is_some_and(|(_, value)| value == instance)
    };
    loop {
        let mut ending = store.read_levels(&metric)?.series;
        ending.retain(is_of_instance);
        let reached = hold_series(store, schema, &ending, None, up_to)?;
        if reached == up_to {
            let keys: Vec<&str> = ending.iter().map(|series| series.key.as_str()).collect();
            // `None` gives no cutoff, so the series are dropped however recently they were written.
            return store.drop_levels(&metric, &keys, None);
        }
    }
}

/// Holds each of `all_series` towards `up_to`, as far as [`MAX_HOLDS`] allows. Returns the window before
/// which all of them are now held.
///
/// If there is only one series, giving its key as `only_key` saves reading the levels of the others.
fn hold_series(
    store: &dyn Store,
    schema: &StoreSchema,
    all_series: &[LevelSeries],
    only_key: Option<&str>,
    up_to: Millis,
) -> Result<Millis> {
    let metric = schema.store_name();
    let resolution = schema.resolution();
    let Some(least_held) = all_series.iter().map(|series| series.held_through).min() else {
        return Ok(up_to);
    };

    let mut stored_by_key: FxHashMap<String, LevelsByWindow> = FxHashMap::default();
    for row in store.read_windows(&metric, least_held.plus(resolution)..up_to, only_key)? {
        if let Cell::Level(value, origin) = row.cell {
            stored_by_key.entry(row.key).or_default().insert(row.window, StoredLevel { value, origin });
        }
    }

    let max_holds_per_series = MAX_HOLDS.div_ceil(all_series.len());
    let no_levels = LevelsByWindow::new();
    let mut writes = Vec::new();
    let mut reached = up_to;
    for series in all_series {
        let stored = stored_by_key.get(&series.key).unwrap_or(&no_levels);
        let mut holds = future_holds(schema, series, stored).take_while(|hold| hold.window < up_to);
        for hold in holds.by_ref().take(max_holds_per_series) {
            let address = Address::new(&metric, hold.window, resolution, &series.key);
            writes.push(LevelWrite::new(address, LevelMode::Hold, hold.value));
        }
        if let Some(first_left_out) = holds.next() {
            reached = reached.min(first_left_out.window);
        }
    }
    writes.sort_by_key(|write| write.at.window);
    write(store, &writes)?;
    Ok(reached)
}

/// Returns each window after `series.held_through` in which the series has a level, with that level.
///
/// `stored` has the levels that the store already has in those windows. If the gauge never expires, the
/// iterator never ends.
fn future_holds(
    schema: &StoreSchema,
    series: &LevelSeries,
    stored: &LevelsByWindow,
) -> impl Iterator<Item = Hold> {
    let mut window = series.held_through;
    // `carried` is the level in the window `held_through`, and `carried_from` is the window in which that
    // level was written.
    let mut value = series.carried;
    let mut last_written = series.carried_from;
    std::iter::from_fn(move || {
        window = window.plus(schema.resolution());
        let has_expired = schema.hold_for().is_some_and(|hold_for| last_written.plus(hold_for) < window);
        if has_expired {
            // The series has no level until the next window in which the store has one.
            let (&next_window, _) = stored.range(window..).next()?;
            window = next_window;
        }
        if let Some(level) = stored.get(&window) {
            value = level.value;
            // A level that was itself only carried there does not put off the expiry.
            if level.origin != Origin::Carried {
                last_written = window;
            }
        }
        Some(Hold { window, value })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::flush::testing::{MINUTE, schema};
    use crate::store::MemoryStore;

    fn minute(number: i64) -> Millis {
        Millis(number * 60_000)
    }

    fn set(store: &MemoryStore, gauge: &StoreSchema, key: &str, at_minute: i64, value: f64) {
        let metric = gauge.store_name();
        let address = Address::new(&metric, minute(at_minute), MINUTE, key);
        write(store, &[LevelWrite::new(address, LevelMode::Set, value)]).unwrap();
    }

    /// Returns the minute and the level of each window of one series.
    fn levels_of(store: &MemoryStore, gauge: &StoreSchema, key: &str) -> Vec<(i64, f64)> {
        let mut levels = Vec::new();
        for row in store.read_windows(&gauge.store_name(), Millis::ALL, Some(key)).unwrap() {
            let Cell::Level(value, _) = row.cell else { panic!("{row:?} is not a level") };
            levels.push((row.window.0 / 60_000, value));
        }
        levels
    }

    #[test]
    fn a_level_is_held_until_it_expires_and_again_after_the_next_write() {
        let store = MemoryStore::new();
        // The gauge has windows of a minute, and expires a minute after a write. `[]` is the key of its only
        // series.
        let gauge = StoreSchema::new(schema(Kind::Gauge, &[]).shape, MINUTE, Some(MINUTE));
        set(&store, &gauge, "[]", 0, 1.0);
        set(&store, &gauge, "[]", 4, 2.0);

        let complete = hold_all(&store, &gauge, minute(8), MetricStatus::Active).unwrap();
        assert_eq!(complete.up_to, minute(8));
        assert_eq!(levels_of(&store, &gauge, "[]"), [(0, 1.0), (1, 1.0), (4, 2.0), (5, 2.0)]);
        assert_eq!(store.read_level(&gauge.store_name(), "[]").unwrap(), None);
    }

    #[test]
    fn ending_an_instance_leaves_the_series_of_other_hosts_held() {
        let store = MemoryStore::new();
        let gauge = schema(Kind::Gauge, &["instance"]);
        set(&store, &gauge, r#"["gone"]"#, 0, 1.0);
        set(&store, &gauge, r#"["alive"]"#, 0, 2.0);

        end_instance(&store, &gauge, "gone", minute(1)).unwrap();
        hold_all(&store, &gauge, minute(3), MetricStatus::Active).unwrap();
        assert_eq!(levels_of(&store, &gauge, r#"["gone"]"#), [(0, 1.0), (1, 1.0)]);
        assert_eq!(levels_of(&store, &gauge, r#"["alive"]"#), [(0, 2.0), (1, 2.0), (2, 2.0)]);
    }
}
