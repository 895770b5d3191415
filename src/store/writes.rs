//! What is written to a store.

use std::time::Duration;

use uuid::Uuid;

use super::{Millis, Record, Refusal, SummaryStats};

/// The cell that a write is aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address<'a> {
    /// Its metric.
    pub metric: &'a str,
    /// The start of its window.
    pub window: Millis,
    /// The length of the metric's windows, in whole milliseconds. A late write moves by these.
    pub resolution: Duration,
    /// Its series.
    pub key: &'a str,
}

impl<'a> Address<'a> {
    /// In the order of the fields.
    pub fn new(metric: &'a str, window: Millis, resolution: Duration, key: &'a str) -> Self {
        Address { metric, window, resolution, key }
    }
}

/// An amount for a total.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Increment<'a> {
    /// Where it goes.
    pub at: Address<'a>,
    /// Of either sign, whole or not.
    pub delta: f64,
    /// Whether to refuse it unless the total is then whole, and within ±(2^53 − 1).
    pub integer: bool,
}

impl<'a> Increment<'a> {
    /// An increment that need not be whole.
    pub fn new(at: Address<'a>, delta: f64) -> Self {
        Increment { at, delta, integer: false }
    }

    /// Sets [`integer`](Self::integer).
    #[must_use]
    pub fn integer(self, integer: bool) -> Self {
        Increment { integer, ..self }
    }
}

/// One or more observations for a fold.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// Where they go.
    pub at: Address<'a>,
    /// They, of which there must be at least one.
    pub fold: SummaryStats,
}

impl<'a> Observation<'a> {
    /// Takes one number, or a whole [`SummaryStats`].
    pub fn new(at: Address<'a>, observed: impl Into<SummaryStats>) -> Self {
        Observation { at, fold: observed.into() }
    }
}

/// What a [`LevelWrite`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LevelMode {
    /// Puts the level at the value.
    Set,
    /// Shifts it by the value.
    Add,
    /// Carries it into the window, as a shipper does before it claims.
    Hold,
}

/// An operation on a level.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LevelWrite<'a> {
    /// Where it goes.
    pub at: Address<'a>,
    /// What it does.
    pub mode: LevelMode,
    /// The level, the shift, or the level that the shipper read.
    pub value: f64,
    /// Whether to refuse a write unless all that it changes is then whole, and within ±(2^53 − 1).
    pub integer: bool,
    /// How long the level holds without a write. After that, an `Add` starts from 0.
    pub hold_for: Option<Duration>,
}

impl<'a> LevelWrite<'a> {
    /// An operation on a level that need not be whole, and holds for ever.
    pub fn new(at: Address<'a>, mode: LevelMode, value: f64) -> Self {
        LevelWrite { at, mode, value, integer: false, hold_for: None }
    }

    /// Sets [`integer`](Self::integer).
    #[must_use]
    pub fn integer(self, integer: bool) -> Self {
        LevelWrite { integer, ..self }
    }

    /// Sets [`hold_for`](Self::hold_for).
    #[must_use]
    pub fn hold_for(self, hold_for: impl Into<Option<Duration>>) -> Self {
        LevelWrite { hold_for: hold_for.into(), ..self }
    }
}

/// A record for a metric's queue.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Append<'a> {
    /// The metric.
    pub metric: &'a str,
    /// The record.
    pub record: &'a Record,
}

impl<'a> Append<'a> {
    /// In the order of the fields.
    pub fn new(metric: &'a str, record: &'a Record) -> Self {
        Append { metric, record }
    }
}

/// Names a batch, so that any process can send it again and have it take effect once.
///
/// For each metric, a writer's sequence numbers must go up. A batch at or below the highest so far
/// is taken for a repeat, which must have the same operations on that metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchId {
    /// Whose batch it is.
    pub writer: Uuid,
    /// Its number.
    pub sequence: u64,
}

/// What became of a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The operations that were skipped, by their place in the batch and in order. Only a batch with
    /// a [`BatchId`] has any. A repeat of a writer's latest batch lists them again.
    pub skipped: Vec<(usize, Refusal)>,
}
