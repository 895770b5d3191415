//! The data that a store holds and returns for metrics: cells, level series and records (events).
//!
//! A *shipper* is the code that delivers finished windows to a sink. It first *claims* them, which hides them
//! from other shippers and closes them to writes.
//!
//! A *level* is a gauge's value, which hosts change with a *set* or an *add*. A *hold* is a write by a
//! shipper that copies a level into a window that had no set or add. For example, if a gauge is set to 5 at
//! 10:00 and then left alone, holds give it the level 5 in the windows of 10:01, 10:02 and so on.
//!
//! The memory store saves these types with postcard, which encodes by position. So the order of their
//! fields and variants is part of a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::util::millis::Millis;

/// 2^53 − 1. Every integer up to this one is exact in an f64, and no larger integer rounds to one of them.
pub(super) const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// What one series holds in one window of time. A cell never changes its kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cell {
    /// The sum of the window's increments, as for a counter.
    Total(f64),
    /// The statistics of the window's observations, for a summary metric. The store calls this a *fold*.
    Fold(SummaryStats),
    /// The value of a gauge in the window, and how the cell came to be there.
    Level(f64, Origin),
}

/// A summary of one or more observed values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummaryStats {
    /// The value that was observed last.
    pub last: f64,
    /// The smallest value.
    pub min: f64,
    /// The largest value.
    pub max: f64,
    /// The sum of the values.
    pub sum: f64,
    /// The number of values.
    pub count: u64,
}

impl From<f64> for SummaryStats {
    /// Summarises a single value.
    fn from(value: f64) -> SummaryStats {
        SummaryStats { last: value, min: value, max: value, sum: value, count: 1 }
    }
}

/// How a [`Cell::Level`] came to be in its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// A set or an add was aimed at this window.
    Written,
    /// A set or an add was aimed at an earlier window that was closed to writes, and landed here.
    Moved,
    /// The window had no write, and a [hold](super::LevelMode::Hold) carried the level into it.
    Carried,
}

/// A cell, together with its place in a metric.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The start of the cell's window.
    pub window: Millis,
    /// The key of the cell's series.
    pub key: String,
    /// The cell itself.
    pub cell: Cell,
}

/// The state of one gauge series, which outlasts the series' cells.
///
/// A gauge keeps its value until it is changed, so it must be shipped in every window, even a window without
/// a write. Before a shipper claims windows, it fills such gaps with [holds](super::LevelMode::Hold), oldest
/// first. The last three fields record how far the holds have come.
///
/// For example, a gauge is set to 5 in window 1 and to 8 in window 6, and holds have reached window 3. Then
/// `value` is 8, `written_at` is 6, `held_through` is 3, `carried` is 5 and `carried_from` is 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LevelSeries {
    /// The key of the series.
    pub key: String,
    /// The current level.
    pub value: f64,
    /// The window of the newest set or add.
    pub written_at: Millis,
    /// The newest window that holds have reached. At first, this is the window of the series' first write.
    pub held_through: Millis,
    /// The level in the window `held_through`.
    pub carried: f64,
    /// The window of the newest set or add at or before `held_through`.
    pub carried_from: Millis,
}

/// All the level series of a metric, as [`Store::read_levels`](super::Store::read_levels) returns them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Levels {
    /// The series, ordered by key.
    pub series: Vec<LevelSeries>,
    /// The version at the start of the read, to pass to
    /// [`ClaimRange::levels_as_of`](super::ClaimRange::levels_as_of).
    pub version: LevelsVersion,
}

/// A metric's counter that rises whenever a level series starts, or a late write moves a series'
/// [`held_through`](LevelSeries::held_through) back.
///
/// A shipper reads the version with the levels, and passes it to its claim. The claim can then detect a
/// series that has started or moved back since, for which the shipper's holds are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LevelsVersion(pub u64);

/// One event in a metric's queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Identifies the event to the sink. The store does not check that ids are unique.
    pub id: Uuid,
    /// When the event happened.
    pub ts: Millis,
    /// The event's data, by field name.
    pub fields: BTreeMap<String, Field>,
}

/// A value in a [`Record`]. Lists and maps may be nested up to 32 deep.
// The order of the variants is also part of the format in Redis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Field {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A number, which need not be finite.
    Number(f64),
    /// A string.
    Text(String),
    /// A point in time.
    Timestamp(Millis),
    /// A list of values, which may be of different types.
    List(Vec<Field>),
    /// Values by name.
    Map(BTreeMap<String, Field>),
}

/// Returns whether `number` is an integer within ±(2^53 − 1).
pub(crate) fn is_exact_whole(number: f64) -> bool {
    number.fract() == 0.0 && number.abs() <= MAX_SAFE_INTEGER as f64
}

/// Sums cells. Returns `None` unless every cell is an integer total and no order of adding them could round.
pub(super) fn exact_sum(cells: impl Iterator<Item = Cell>) -> Option<f64> {
    let mut positive_sum = 0.0;
    let mut negative_sum = 0.0;
    for cell in cells {
        let total = match cell {
            Cell::Total(total) if is_exact_whole(total) => total,
            _ => return None,
        };
        if total < 0.0 {
            negative_sum += total;
        } else {
            positive_sum += total;
        }
    }
    // Every partial sum, in any order, lies between these two.
    let is_exact = is_exact_whole(positive_sum) && is_exact_whole(negative_sum);
    is_exact.then_some(positive_sum + negative_sum)
}
