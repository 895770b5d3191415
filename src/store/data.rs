//! What a store holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::util::millis::Millis;

/// The largest whole number below which an f64 has every whole number.
pub(super) const MAX_WHOLE: f64 = ((1_u64 << 53) - 1) as f64;

/// What one series has in one window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cell {
    /// A sum of increments.
    Total(f64),
    /// A summary of observations.
    Fold(SummaryStats),
    /// Where a level stood.
    Level(f64, Origin),
}

/// A summary of one or more observations.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummaryStats {
    /// The latest.
    pub last: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// Their sum.
    pub sum: f64,
    /// How many there were.
    pub count: u64,
}

impl From<f64> for SummaryStats {
    fn from(value: f64) -> SummaryStats {
        SummaryStats { last: value, min: value, max: value, sum: value, count: 1 }
    }
}

/// How a level's cell came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// By a write that was aimed at its window.
    Written,
    /// By a write that was aimed below the watermark.
    Moved,
    /// By a hold.
    Carried,
}

/// A cell and its address within a metric.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The start of its window.
    pub window: Millis,
    /// Its series.
    pub key: String,
    /// Its contents.
    pub cell: Cell,
}

/// A value that holds until it is changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LevelSeries {
    /// Its key.
    pub key: String,
    /// Where it stands now.
    pub value: f64,
    /// The window of its newest write.
    pub written_at: Millis,
    /// The pointer: the newest window that holds have taken it to.
    pub held_through: Millis,
    /// Where it stood in the pointer's window.
    pub carried: f64,
    /// The window of the newest write at or before the pointer.
    pub carried_from: Millis,
}

/// A metric's level series at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Levels {
    /// In order of key.
    pub series: Vec<LevelSeries>,
    /// For [`ClaimRange::levels_as_of`](super::ClaimRange::levels_as_of).
    pub version: LevelsVersion,
}

/// Goes up whenever a level series starts, or its pointer goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LevelsVersion(pub u64);

/// One event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Its identity, which the store does not check.
    pub id: Uuid,
    /// When it happened.
    pub ts: Millis,
    /// What happened.
    pub fields: BTreeMap<String, Field>,
}

/// A value in a record. Lists and maps may be nested 32 deep.
// The order of the variants is part of the format in Redis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Field {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    Timestamp(Millis),
    List(Vec<Field>),
    Map(BTreeMap<String, Field>),
}

pub(crate) fn is_exact_whole(number: f64) -> bool {
    number.fract() == 0.0 && number.abs() <= MAX_WHOLE
}

/// `None` unless every cell is a whole total, and no order of adding them could round.
pub(super) fn exact_sum(cells: impl Iterator<Item = Cell>) -> Option<f64> {
    let (mut above, mut below) = (0.0, 0.0);
    for cell in cells {
        match cell {
            Cell::Total(total) if is_exact_whole(total) => {
                *if total < 0.0 { &mut below } else { &mut above } += total
            }
            _ => return None,
        }
    }
    (is_exact_whole(above) && is_exact_whole(below)).then_some(above + below)
}
