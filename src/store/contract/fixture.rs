//! What each test of the store contract is given: a fresh store, and short ways to call it.
//!
//! Unless a test says otherwise, it uses the one metric [`METRIC`] and the one series key [`KEY`]. Times are
//! plain numbers of milliseconds, and windows are 10 milliseconds long, so they start at 0, 10, 20 and so on.
//!
//! A helper whose name starts with `try_` returns the store's result. The others panic if the store fails.
//! Writes pass `None` as their batch id, so the store never takes one for a repeat. Reads pass `None` for no
//! filter by key, or for no limit.
//!
//! - A *cell* is the value of one series in one window. It is a *total* (a counter's sum), a *fold* (a
//!   summary's statistics, in a `SummaryStats`) or a *level* (a gauge's value).
//! - A *hold* copies a gauge's level into a window that had no write, so that the gauge is shipped even while
//!   it does not change.
//! - A *record* is one event.
//! - A *claim* hides windows or records while they are being shipped. It is *settled* by an *ack*, which
//!   deletes them, or by a *release*, which puts them back.
//! - The *watermark* is the time below which claims have closed a metric's windows to writes. A write that is
//!   aimed at a closed window lands in the first open one.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use uuid::Uuid;

use crate::error::store::{Refusal, StoreError};
use crate::store::data::{Cell, LevelSeries, Origin, Record, Row, SummaryStats};
use crate::store::interface::Store;
use crate::store::result::Result;
use crate::store::shipping::{Claim, ClaimRange};
use crate::store::writes::{Address, Append, Increment, LevelMode, LevelWrite, Observation, Receipt};
use crate::util::millis::Millis;

pub(super) const METRIC: &str = "m";
pub(super) const KEY: &str = "k";
/// The length of a window.
pub(super) const RESOLUTION: Duration = Duration::from_millis(10);
/// 2^53 − 1, the largest integer that a store must hold exactly.
pub(super) const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// A fresh store for one test.
pub(super) struct Fixture<'a> {
    pub(super) store: &'a dyn Store,
    /// A second handle on the same contents. If the store under test offers none, this is `store` again.
    pub(super) sibling: &'a dyn Store,
    /// Stores a cell of the given metric directly, even in a window that is closed to writes.
    pub(super) plant_cell: &'a dyn Fn(&str, &Row),
}

/// Writing.
impl Fixture<'_> {
    pub(super) fn try_increment(&self, window: i64, delta: f64) -> Result<Receipt> {
        self.store.increment(&[Increment::new(address(window), delta)], None)
    }

    #[track_caller]
    pub(super) fn increment(&self, window: i64, delta: f64) {
        self.try_increment(window, delta).unwrap();
    }

    /// Adds 1 at each address, in a single batch.
    #[track_caller]
    pub(super) fn increment_each(&self, addresses: &[Address<'_>]) {
        let batch: Vec<Increment<'_>> = addresses.iter().map(|&at| Increment::new(at, 1.0)).collect();
        self.store.increment(&batch, None).unwrap();
    }

    pub(super) fn try_observe(&self, window: i64, observed: impl Into<SummaryStats>) -> Result<Receipt> {
        self.store.observe(&[Observation::new(address(window), observed)], None)
    }

    #[track_caller]
    pub(super) fn observe(&self, window: i64, observed: impl Into<SummaryStats>) {
        self.try_observe(window, observed).unwrap();
    }

    pub(super) fn try_write_level(&self, mode: LevelMode, window: i64, value: f64) -> Result<Receipt> {
        self.store.set_level(&[LevelWrite::new(address(window), mode, value)], None)
    }

    /// Sets the level to `value`.
    #[track_caller]
    pub(super) fn set(&self, window: i64, value: f64) {
        self.try_write_level(LevelMode::Set, window, value).unwrap();
    }

    /// Adds `delta` to the level.
    #[track_caller]
    pub(super) fn add(&self, window: i64, delta: f64) {
        self.try_write_level(LevelMode::Add, window, delta).unwrap();
    }

    /// Carries the level into `window`. `shipper_value` is the level that the caller, normally the thread
    /// that ships, expects in that window, and the store uses it only if it cannot work the level out itself.
    #[track_caller]
    pub(super) fn hold(&self, window: i64, shipper_value: f64) {
        self.try_write_level(LevelMode::Hold, window, shipper_value).unwrap();
    }

    /// Appends one record for each time, in a single batch. Tests tell records apart by their times.
    #[track_caller]
    pub(super) fn append_records(&self, times: impl IntoIterator<Item = i64>) {
        let records: Vec<Record> = times.into_iter().map(record_at).collect();
        let batch: Vec<Append<'_>> = records.iter().map(|record| Append::new(METRIC, record)).collect();
        self.store.append(&batch, None).unwrap();
    }

    /// Stores a cell directly, even in a window that is closed to writes.
    pub(super) fn plant(&self, window: i64, key: &str, cell: Cell) {
        (self.plant_cell)(METRIC, &row(window, key, cell));
    }
}

/// Claiming and settling.
impl Fixture<'_> {
    /// Claims the windows that start before `end`.
    #[track_caller]
    pub(super) fn claim_up_to(&self, end: i64) -> Claim {
        self.store.claim(METRIC, ClaimRange::up_to(Millis(end))).unwrap()
    }

    #[track_caller]
    pub(super) fn claim_records(&self, limit: Option<usize>) -> Claim {
        self.store.claim_records(METRIC, limit).unwrap()
    }

    #[track_caller]
    pub(super) fn ack(&self, claim: &Claim) {
        self.store.ack(&claim.ticket).unwrap();
    }

    #[track_caller]
    pub(super) fn release(&self, claim: &Claim) {
        self.store.release(&claim.ticket).unwrap();
    }

    /// Closes every window before `time` to writes, and deletes those windows.
    #[track_caller]
    pub(super) fn raise_watermark_to(&self, time: i64) {
        // A claim raises the watermark to at most 1 ms past the newest window, so a cell is first put in a
        // window that starts at `time - 1`. Without that cell, the watermark could stop short of `time`.
        self.plant(time - 1, "filler", Cell::Total(0.0));
        let claim = self.claim_up_to(time);
        self.ack(&claim);
    }
}

/// Reading and checking.
impl Fixture<'_> {
    /// Returns the time below which windows are closed to writes, or 0 if none from 0 on is closed.
    #[track_caller]
    pub(super) fn watermark(&self) -> i64 {
        // `landing` returns the window that a write aimed at window 0 would go to, which is the first open
        // one. With windows of 1 ms, that window starts exactly at the watermark.
        self.store.landing(METRIC, Millis(0), Duration::from_millis(1)).unwrap().0
    }

    /// Returns every unclaimed cell.
    #[track_caller]
    pub(super) fn rows(&self) -> Vec<Row> {
        self.store.read_windows(METRIC, Millis::ALL, None).unwrap()
    }

    /// Returns the times of the unclaimed records, in queue order.
    #[track_caller]
    pub(super) fn queued_times(&self) -> Vec<i64> {
        times_of(&self.store.read_pending(METRIC, Millis::ALL, None).unwrap())
    }

    #[track_caller]
    pub(super) fn count_pending(&self) -> u64 {
        self.store.count_pending(METRIC).unwrap()
    }

    /// Returns the level series of [`KEY`]: the gauge's current level, which the store keeps outside the
    /// windows, and how far holds have carried it.
    #[track_caller]
    pub(super) fn series(&self) -> Option<LevelSeries> {
        self.store.read_level(METRIC, KEY).unwrap()
    }

    /// Asserts that the unclaimed cells are exactly `expected`, in order of window and then of key.
    #[track_caller]
    pub(super) fn assert_cells(&self, expected: &[WindowCell]) {
        let actual: Vec<WindowCell> =
            self.rows().iter().map(|row| WindowCell { window: row.window.0, cell: row.cell }).collect();
        assert_same_bits(actual.as_slice(), expected);
    }
}

/// Asserts that two values are equal, telling -0.0 from 0.0 as `==` does not.
#[track_caller]
pub(super) fn assert_same_bits<T: Debug + PartialEq>(actual: T, expected: T) {
    assert_eq!(actual, expected);
    // `Debug` shows the sign of a zero.
    assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
}

/// A cell and the start of its window, for [`Fixture::assert_cells`].
#[derive(Debug, PartialEq)]
pub(super) struct WindowCell {
    pub(super) window: i64,
    pub(super) cell: Cell,
}

pub(super) fn total(window: i64, total: f64) -> WindowCell {
    WindowCell { window, cell: Cell::Total(total) }
}

pub(super) fn fold(window: i64, stats: SummaryStats) -> WindowCell {
    WindowCell { window, cell: Cell::Fold(stats) }
}

/// A level cell left by a write that was aimed at its window.
pub(super) fn written(window: i64, level: f64) -> WindowCell {
    WindowCell { window, cell: Cell::Level(level, Origin::Written) }
}

/// A level cell left by a write that was aimed at an earlier, closed window.
pub(super) fn moved(window: i64, level: f64) -> WindowCell {
    WindowCell { window, cell: Cell::Level(level, Origin::Moved) }
}

/// A level cell left by a hold.
pub(super) fn carried(window: i64, level: f64) -> WindowCell {
    WindowCell { window, cell: Cell::Level(level, Origin::Carried) }
}

/// Returns the address of [`KEY`] in a window.
pub(super) fn address(window: i64) -> Address<'static> {
    address_with_key(window, KEY)
}

pub(super) fn address_with_key(window: i64, key: &str) -> Address<'_> {
    Address::new(METRIC, Millis(window), RESOLUTION, key)
}

/// Returns the address of [`KEY`] in a window of a metric other than [`METRIC`].
pub(super) fn address_in_metric(metric: &str, window: i64) -> Address<'_> {
    Address::new(metric, Millis(window), RESOLUTION, KEY)
}

pub(super) fn row(window: i64, key: &str, cell: Cell) -> Row {
    Row { window: Millis(window), key: key.into(), cell }
}

/// Returns a record that has a time and nothing else.
pub(super) fn record_at(time: i64) -> Record {
    Record { id: Uuid::nil(), ts: Millis(time), fields: BTreeMap::new() }
}

pub(super) fn times_of(records: &[Record]) -> Vec<i64> {
    records.iter().map(|record| record.ts.0).collect()
}

pub(super) fn windows_of(rows: &[Row]) -> Vec<i64> {
    rows.iter().map(|row| row.window.0).collect()
}

/// Returns why a call was refused. Panics unless `result` is a refusal that names [`METRIC`].
#[track_caller]
pub(super) fn refusal_of<T: Debug>(result: Result<T>) -> Refusal {
    match result {
        Err(StoreError::Refused { metric, refusal }) if metric == METRIC => refusal,
        other => panic!("expected a refusal that names the metric, and got {other:?}"),
    }
}
