//! The tests of levels that every store must pass. A level is a gauge: a value that lasts until changed.
//!
//! Hosts write to a level with `set` and `add`. A shipper *claims* windows, which hides them while it ships
//! them, and then *acks* the claim, which deletes them. Before claiming a window it sends a `hold`, which
//! carries the level into that window if the window had no write. Writes can arrive late, so most tests here
//! write to a window after later windows have been written or held.
//!
//! The first argument of `set`, `add` and `hold`, and of the cells `written`, `moved` and `carried`, is the
//! start of a window. The second is a value. `Series`, below, explains the fields of a series.
//!
//! A claim raises the metric's *watermark*, a time before which windows are *closed* to writes, because they
//! may have shipped. A *cell* is one series' value in one window, and is one of these:
//!
//! - `written`: a write was aimed at this window.
//! - `moved`: a write was aimed at a closed window, and landed in this one, the first that was open.
//! - `carried`: a hold filled the window.
//!
//! A hold's value is the level that the shipper read, which a later write may have made stale. So the store
//! works the level out itself, and most tests pass 0. The store uses the value only where it cannot do that:
//! if the window is closed, or earlier holds have already gone past the window.

use std::time::Duration;

use super::fixture::{
    Fixture, KEY, METRIC, address, address_with_key, assert_same_bits, carried, moved, total, windows_of,
    written,
};
use super::test_case::{TestCase, test_cases};
use crate::error::store::StoreError;
use crate::store::data::LevelSeries;
use crate::store::shipping::ClaimRange;
use crate::store::writes::{LevelMode, LevelWrite};
use crate::util::millis::Millis;

pub(super) const TESTS: &[TestCase] = test_cases![
    a_write_starts_a_series_even_among_the_cells_of_a_dropped_one,
    a_set_replaces_carried_cells_up_to_the_next_write,
    an_add_shifts_every_later_cell,
    a_write_to_a_held_window_updates_the_carried_value,
    writes_never_advance_held_through_and_holds_never_change_the_value,
    a_write_before_the_first_cell_moves_held_through_back,
    an_add_to_an_expired_level_starts_from_zero,
    a_late_set_never_replaces_a_write_that_was_aimed_at_the_window,
    a_hold_carries_the_stored_level_and_not_the_shippers_value,
    a_hold_on_an_unknown_series_does_nothing,
    a_hold_on_a_closed_window_advances_the_series_and_writes_no_cell,
    a_hold_before_held_through_only_fills_an_empty_window,
    claims_and_acks_leave_the_series_unchanged,
    dropping_series_keeps_their_cells_and_spares_recently_written_series,
    a_claim_is_refused_if_a_series_has_started_in_its_range_since_the_read,
];

/// The expected fields of a [`LevelSeries`], with times as plain numbers.
struct Series {
    /// The current level.
    value: f64,
    /// The window of the newest set or add.
    written_at: i64,
    /// The newest window that holds have reached. At first, this is the window of the first write.
    held_through: i64,
    /// The level in the window `held_through`.
    carried: f64,
    /// The window of the newest set or add at or before `held_through`.
    carried_from: i64,
}

impl Series {
    /// The state of a series that started in `window`, stands at `value`, and has no later write or hold.
    fn started(window: i64, value: f64) -> Series {
        Series { value, written_at: window, held_through: window, carried: value, carried_from: window }
    }
}

#[track_caller]
fn assert_series(fixture: &Fixture<'_>, expected: Series) {
    let expected = LevelSeries {
        key: KEY.into(),
        value: expected.value,
        written_at: Millis(expected.written_at),
        held_through: Millis(expected.held_through),
        carried: expected.carried,
        carried_from: Millis(expected.carried_from),
    };
    assert_same_bits(fixture.series(), Some(expected));
}

fn a_write_starts_a_series_even_among_the_cells_of_a_dropped_one(fixture: &Fixture<'_>) {
    fixture.add(20, 5.0);
    fixture.assert_cells(&[written(20, 5.0)]);
    assert_series(fixture, Series::started(20, 5.0));

    fixture.set(30, 7.0);
    // Dropping a series deletes its fields and leaves its cells. The next add shifts those cells, while the
    // value of the new series starts from 0.
    fixture.store.drop_levels(METRIC, &[KEY], None).unwrap();
    fixture.add(20, 1.0);
    fixture.assert_cells(&[written(20, 6.0), written(30, 8.0)]);
    assert_series(fixture, Series::started(20, 1.0));
}

fn a_set_replaces_carried_cells_up_to_the_next_write(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    fixture.hold(20, 0.0);
    fixture.hold(30, 0.0);
    fixture.set(40, 9.0);
    fixture.hold(40, 0.0);
    fixture.hold(50, 0.0);

    // The write at 40 is newer, so this set stops there and leaves the series' value alone.
    fixture.set(20, 2.0);
    fixture.assert_cells(&[
        written(10, 1.0),
        written(20, 2.0),
        carried(30, 2.0),
        written(40, 9.0),
        carried(50, 9.0),
    ]);
    assert_series(
        fixture,
        Series { value: 9.0, written_at: 40, held_through: 50, carried: 9.0, carried_from: 40 },
    );

    fixture.set(40, 3.0);
    fixture.assert_cells(&[
        written(10, 1.0),
        written(20, 2.0),
        carried(30, 2.0),
        written(40, 3.0),
        carried(50, 3.0),
    ]);
    assert_series(
        fixture,
        Series { value: 3.0, written_at: 40, held_through: 50, carried: 3.0, carried_from: 40 },
    );
}

fn an_add_shifts_every_later_cell(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    fixture.hold(20, 0.0);
    fixture.set(50, 9.0);
    fixture.add(30, 2.0);
    fixture.assert_cells(&[written(10, 1.0), carried(20, 1.0), written(30, 3.0), written(50, 11.0)]);
    assert_series(
        fixture,
        Series { value: 11.0, written_at: 50, held_through: 20, carried: 1.0, carried_from: 10 },
    );

    fixture.add(40, 1.0);
    fixture.add(10, 10.0);
    fixture.assert_cells(&[
        written(10, 11.0),
        carried(20, 11.0),
        written(30, 13.0),
        written(40, 14.0),
        written(50, 22.0),
    ]);
    assert_series(
        fixture,
        Series { value: 22.0, written_at: 50, held_through: 20, carried: 11.0, carried_from: 10 },
    );
}

fn a_write_to_a_held_window_updates_the_carried_value(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    fixture.hold(20, 0.0);
    fixture.hold(30, 0.0);
    fixture.add(20, 2.0);
    fixture.assert_cells(&[written(10, 1.0), written(20, 3.0), carried(30, 3.0)]);
    assert_series(
        fixture,
        Series { value: 3.0, written_at: 20, held_through: 30, carried: 3.0, carried_from: 20 },
    );

    // The write at 20 lies between this set and `held_through`, so `carried` stays.
    fixture.set(10, 7.0);
    fixture.assert_cells(&[written(10, 7.0), written(20, 3.0), carried(30, 3.0)]);
    assert_series(
        fixture,
        Series { value: 3.0, written_at: 20, held_through: 30, carried: 3.0, carried_from: 20 },
    );

    // The write at 40 is beyond `held_through`, so `carried` follows the set at 30.
    fixture.set(40, 9.0);
    fixture.set(30, 4.0);
    fixture.assert_cells(&[written(10, 7.0), written(20, 3.0), written(30, 4.0), written(40, 9.0)]);
    assert_series(
        fixture,
        Series { value: 9.0, written_at: 40, held_through: 30, carried: 4.0, carried_from: 30 },
    );
}

fn writes_never_advance_held_through_and_holds_never_change_the_value(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    fixture.set(30, 2.0);
    fixture.assert_cells(&[written(10, 1.0), written(30, 2.0)]);
    assert_series(
        fixture,
        Series { value: 2.0, written_at: 30, held_through: 10, carried: 1.0, carried_from: 10 },
    );

    fixture.hold(20, 0.0);
    // Adding 0 is a write that changes no level, so any change in the series would be a side effect.
    fixture.add(10, 0.0);
    fixture.assert_cells(&[written(10, 1.0), carried(20, 1.0), written(30, 2.0)]);
    assert_series(
        fixture,
        Series { value: 2.0, written_at: 30, held_through: 20, carried: 1.0, carried_from: 10 },
    );
}

fn a_write_before_the_first_cell_moves_held_through_back(fixture: &Fixture<'_>) {
    fixture.set(30, 5.0);
    fixture.add(10, 2.0);
    fixture.assert_cells(&[written(10, 2.0), written(30, 7.0)]);
    assert_series(
        fixture,
        Series { value: 7.0, written_at: 30, held_through: 10, carried: 2.0, carried_from: 10 },
    );
}

fn an_add_to_an_expired_level_starts_from_zero(fixture: &Fixture<'_>) {
    // `hold_for` is the gauge's expiry: how long its level lasts without a write.
    let add_with_expiry_after_20 = |window, delta| {
        let add = LevelWrite::new(address(window), LevelMode::Add, delta).hold_for(Duration::from_millis(20));
        fixture.store.set_level(&[add], None).unwrap();
    };

    // Exactly 20 ms after the last write, the level has not expired yet.
    fixture.set(10, 5.0);
    add_with_expiry_after_20(30, 1.0);
    fixture.assert_cells(&[written(10, 5.0), written(30, 6.0)]);
    assert_series(
        fixture,
        Series { value: 6.0, written_at: 30, held_through: 10, carried: 5.0, carried_from: 10 },
    );

    add_with_expiry_after_20(90, 1.0);
    fixture.assert_cells(&[written(10, 5.0), written(30, 6.0), written(90, 1.0)]);
    assert_series(
        fixture,
        Series { value: 1.0, written_at: 90, held_through: 10, carried: 5.0, carried_from: 10 },
    );

    // Window 60 is more than 20 ms after the write at 30, so its cell starts from 0. The series' value was
    // written at 90 and has not expired, so it goes from 1 to 3.
    add_with_expiry_after_20(60, 2.0);
    fixture.assert_cells(&[written(10, 5.0), written(30, 6.0), written(60, 2.0), written(90, 3.0)]);
    assert_series(
        fixture,
        Series { value: 3.0, written_at: 90, held_through: 10, carried: 5.0, carried_from: 10 },
    );

    // The series' value has expired by 120, and restarts at 0 + 4. The cell that the hold put in window 120
    // does not expire, and becomes 3 + 4.
    fixture.hold(100, 0.0);
    fixture.hold(120, 0.0);
    add_with_expiry_after_20(120, 4.0);
    fixture.assert_cells(&[
        written(10, 5.0),
        written(30, 6.0),
        written(60, 2.0),
        written(90, 3.0),
        carried(100, 3.0),
        written(120, 7.0),
    ]);
    assert_series(
        fixture,
        Series { value: 4.0, written_at: 120, held_through: 120, carried: 7.0, carried_from: 120 },
    );
}

fn a_late_set_never_replaces_a_write_that_was_aimed_at_the_window(fixture: &Fixture<'_>) {
    // From here on, a write aimed at window 0 lands in window 20.
    fixture.raise_watermark_to(20);
    fixture.set(0, 1.0);
    fixture.assert_cells(&[moved(20, 1.0)]);
    assert_series(fixture, Series::started(20, 1.0));

    // Once the cell is `written`, a late add still applies and a late set does nothing.
    fixture.add(20, 1.0);
    fixture.add(0, 1.0);
    fixture.set(0, 9.0);
    fixture.assert_cells(&[written(20, 3.0)]);
    assert_series(fixture, Series::started(20, 3.0));

    // Such a set does not even start a series.
    fixture.store.drop_levels(METRIC, &[KEY], None).unwrap();
    fixture.set(0, 9.0);
    fixture.assert_cells(&[written(20, 3.0)]);
    assert_eq!(fixture.series(), None);
}

fn a_hold_carries_the_stored_level_and_not_the_shippers_value(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    fixture.set(20, 2.0);
    fixture.hold(30, 99.0);
    fixture.hold(30, 98.0);
    fixture.assert_cells(&[written(10, 1.0), written(20, 2.0), carried(30, 2.0)]);
    assert_series(
        fixture,
        Series { value: 2.0, written_at: 20, held_through: 30, carried: 2.0, carried_from: 20 },
    );

    fixture.set(40, 4.0);
    fixture.hold(40, 99.0);
    fixture.assert_cells(&[written(10, 1.0), written(20, 2.0), carried(30, 2.0), written(40, 4.0)]);
    assert_series(fixture, Series::started(40, 4.0));
}

fn a_hold_on_an_unknown_series_does_nothing(fixture: &Fixture<'_>) {
    fixture.increment(20, 1.0);
    fixture.hold(10, 1.0);
    // Window 20 has a counter's cell (a `total`). For a known series, the store would refuse a hold there,
    // because the cell is not a level. For an unknown series it does not look at the cell.
    fixture.hold(20, 1.0);
    fixture.assert_cells(&[total(20, 1.0)]);
    assert_eq!(fixture.series(), None);
}

fn a_hold_on_a_closed_window_advances_the_series_and_writes_no_cell(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    fixture.set(30, 3.0);
    fixture.raise_watermark_to(60);
    fixture.hold(20, 7.0);
    fixture.assert_cells(&[]);
    assert_series(
        fixture,
        Series { value: 3.0, written_at: 30, held_through: 20, carried: 7.0, carried_from: 20 },
    );

    // The second hold is before `held_through`, and changes nothing.
    fixture.hold(50, 8.0);
    fixture.hold(40, 9.0);
    fixture.assert_cells(&[]);
    assert_series(
        fixture,
        Series { value: 3.0, written_at: 30, held_through: 50, carried: 8.0, carried_from: 30 },
    );
}

fn a_hold_before_held_through_only_fills_an_empty_window(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    fixture.hold(30, 0.0);
    fixture.hold(20, 7.0);
    fixture.hold(10, 8.0);
    fixture.assert_cells(&[written(10, 1.0), carried(20, 7.0), carried(30, 1.0)]);
    assert_series(
        fixture,
        Series { value: 1.0, written_at: 10, held_through: 30, carried: 1.0, carried_from: 10 },
    );
}

fn claims_and_acks_leave_the_series_unchanged(fixture: &Fixture<'_>) {
    fixture.set(10, 1.0);
    let claim = fixture.claim_up_to(20);
    fixture.assert_cells(&[]);
    assert_series(fixture, Series::started(10, 1.0));

    fixture.ack(&claim);
    fixture.assert_cells(&[]);
    assert_series(fixture, Series::started(10, 1.0));
}

fn dropping_series_keeps_their_cells_and_spares_recently_written_series(fixture: &Fixture<'_>) {
    fixture.set(20, 1.0);
    // The last argument spares a series whose newest write is in that window or a later one.
    fixture.store.drop_levels(METRIC, &[KEY, "unknown"], Some(Millis(20))).unwrap();
    fixture.assert_cells(&[written(20, 1.0)]);
    assert_series(fixture, Series::started(20, 1.0));

    fixture.store.drop_levels(METRIC, &[KEY], Some(Millis(21))).unwrap();
    fixture.assert_cells(&[written(20, 1.0)]);
    assert_eq!(fixture.series(), None);
}

/// A shipper reads the series, sends their holds, and then claims. A series that starts in the claim's range
/// after that read has had no holds, so it would be shipped with windows missing.
fn a_claim_is_refused_if_a_series_has_started_in_its_range_since_the_read(fixture: &Fixture<'_>) {
    // `sibling` is a second handle on the same store.
    let set_from_another_host = |window, key| {
        let set = LevelWrite::new(address_with_key(window, key), LevelMode::Set, 1.0);
        fixture.sibling.set_level(&[set], None).unwrap();
    };
    // With `version`, the store can tell at the claim which series have started since this read.
    let read_levels_for_claim_up_to = |end| {
        let version = fixture.store.read_levels(METRIC).unwrap().version;
        ClaimRange::up_to(Millis(end)).levels_as_of(version)
    };
    let levels_changed = Err(StoreError::LevelsChanged { metric: METRIC.into() });

    // Series "b" starts inside the range. The later start of "c", outside the range, must not hide that.
    set_from_another_host(30, "a");
    let range = read_levels_for_claim_up_to(50);
    set_from_another_host(20, "b");
    set_from_another_host(60, "c");
    assert_eq!(fixture.store.claim(METRIC, range), levels_changed);

    // A late write moves the start of "c" back into the range.
    let range = read_levels_for_claim_up_to(50);
    set_from_another_host(10, "c");
    assert_eq!(fixture.store.claim(METRIC, range), levels_changed);

    // The refused claims changed nothing: no window is closed, and the cells of all four sets are visible.
    assert_eq!(fixture.watermark(), 0);
    assert_eq!(fixture.rows().len(), 4);

    // Series start after the range all the time, and known series get writes. Neither stops a claim.
    let range_before_start = read_levels_for_claim_up_to(50);
    let range_over_start = read_levels_for_claim_up_to(70);
    set_from_another_host(50, "d");
    set_from_another_host(40, "a");
    let claim = fixture.store.claim(METRIC, range_before_start).unwrap();
    assert_eq!(windows_of(&claim.rows), [10, 20, 30, 40]);
    assert_eq!(fixture.store.claim(METRIC, range_over_start), levels_changed);
}
