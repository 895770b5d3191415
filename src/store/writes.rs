//! The operations that the write methods of a [`Store`](super::Store) take, and the receipt that they return.
//!
//! Most operations change a *cell*, which is what one series of a metric holds in one window of time.
//!
//! A *batch* is the list of operations that one write call takes. A *shipper* delivers finished windows to a
//! sink. It first *claims* them, which closes them to writes.

use std::time::Duration;

use uuid::Uuid;

use super::data::{Record, SummaryStats};
use crate::error::store::Refusal;
use crate::util::millis::Millis;

/// Names the cell that a write is aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address<'a> {
    /// The name of the metric.
    pub metric: &'a str,
    /// The start of the window.
    pub window: Millis,
    /// The length of the metric's windows, which must be a whole number of milliseconds.
    ///
    /// If a claim has closed `window`, the write lands in the first open window that starts at a multiple
    /// of this length.
    pub resolution: Duration,
    /// The key of the series within the metric.
    pub key: &'a str,
}

impl<'a> Address<'a> {
    /// Creates an address from the fields of the same names.
    pub fn new(metric: &'a str, window: Millis, resolution: Duration, key: &'a str) -> Self {
        Address { metric, window, resolution, key }
    }
}

/// An amount to add to a [total](super::Cell::Total).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Increment<'a> {
    /// The cell to add to.
    pub at: Address<'a>,
    /// The amount, which may be negative or fractional.
    pub delta: f64,
    /// If set, the increment is refused unless the new total is an integer within ±(2^53 − 1).
    pub integer: bool,
}

impl<'a> Increment<'a> {
    /// Creates an increment whose resulting total need not be an integer.
    pub fn new(at: Address<'a>, delta: f64) -> Self {
        Increment { at, delta, integer: false }
    }

    /// Sets whether the resulting total must be an integer.
    #[must_use]
    pub fn integer(self, integer: bool) -> Self {
        Increment { integer, ..self }
    }
}

/// One or more observed values, to merge into a [summary](super::Cell::Fold).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// The cell to merge into.
    pub at: Address<'a>,
    /// A summary of the values, which the store calls a *fold*. Its `last` replaces the cell's, and its
    /// `count` must be at least 1.
    pub fold: SummaryStats,
}

impl<'a> Observation<'a> {
    /// Creates an observation from a single `f64`, or from the [`SummaryStats`] of several values.
    pub fn new(at: Address<'a>, observed: impl Into<SummaryStats>) -> Self {
        Observation { at, fold: observed.into() }
    }
}

/// What a [`LevelWrite`] does to a level, which is the value of a gauge.
///
/// A set or an add may arrive after later windows have got their cells. It then corrects those cells too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LevelMode {
    /// Sets the level, from this window until the next window that has a set or an add of its own.
    ///
    /// A late set never replaces a newer write. Say that a set for 10:00 arrives after that window has
    /// closed, and so lands in 10:01. It does nothing if the series has a write that was aimed at 10:01.
    Set,
    /// Adds to the level, in this window and in every later one.
    Add,
    /// Carries the level into this window, if the window has no cell for the series. A shipper sends a hold
    /// for each window before it claims, so that a gauge is shipped even while it does not change.
    ///
    /// A hold is never moved to another window, and does nothing to an unknown series.
    Hold,
}

/// An operation on a [level](super::Cell::Level).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LevelWrite<'a> {
    /// The cell to change.
    pub at: Address<'a>,
    /// The kind of operation.
    pub mode: LevelMode,
    /// The new level for a set, or the amount for an add.
    ///
    /// For a hold, this is the level that the shipper read for the window. A write may have arrived since
    /// that read, so the store normally works the level out itself. It uses this value in two cases. If the
    /// window is closed and no hold has reached it yet, the value becomes the level that the series carries
    /// into later windows. If the window is open but an earlier hold has passed it, the value fills the
    /// window's cell, unless that cell exists.
    pub value: f64,
    /// If set, a set or an add is refused unless the series' value and every changed cell end up as
    /// integers within ±(2^53 − 1).
    pub integer: bool,
    /// The gauge's `expire`: how long the level lasts without a set or an add. An add that comes later than
    /// that starts from 0. Despite its name, this is not a parameter of `LevelMode::Hold`.
    pub hold_for: Option<Duration>,
}

impl<'a> LevelWrite<'a> {
    /// Creates an operation on a level that need not be an integer, and that never expires.
    pub fn new(at: Address<'a>, mode: LevelMode, value: f64) -> Self {
        LevelWrite { at, mode, value, integer: false, hold_for: None }
    }

    /// Sets whether the results must be integers.
    #[must_use]
    pub fn integer(self, integer: bool) -> Self {
        LevelWrite { integer, ..self }
    }

    /// Sets how long the level lasts without a write. With `None` it never expires.
    #[must_use]
    pub fn hold_for(self, hold_for: impl Into<Option<Duration>>) -> Self {
        LevelWrite { hold_for: hold_for.into(), ..self }
    }
}

/// A record (an event) to append to a metric's queue.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Append<'a> {
    /// The name of the metric.
    pub metric: &'a str,
    /// The record, which the store copies.
    pub record: &'a Record,
}

impl<'a> Append<'a> {
    /// Creates an operation that appends `record` to the queue of `metric`.
    pub fn new(metric: &'a str, record: &'a Record) -> Self {
        Append { metric, record }
    }
}

/// Identifies a batch of writes, so that it takes effect once even if another process sends it again.
///
/// For each metric, the store remembers the highest sequence number that it has seen from each source of
/// batches. A batch whose number is not higher counts as a repeat, and is not applied again. So a source's
/// numbers must rise, and a repeat must contain the same operations on that metric as the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchId {
    /// Identifies the source of the batches. It must stay the same when another process takes over.
    ///
    /// This is not a writer in the sense of a worker process. A flush uses the UUID of its zone.
    pub writer: Uuid,
    /// The batch's number among its source's batches.
    pub sequence: u64,
}

/// The outcome of a batch of writes that did not fail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The index in the batch of each operation that was skipped, with the reason, in order of index.
    ///
    /// Only a batch with a [`BatchId`] skips the operations that the store refuses. Any other batch fails
    /// instead. A repeat of a source's latest batch gets the same list again.
    pub skipped: Vec<(usize, Refusal)>,
}
