//! Picks out the most common values of a label, and counts exactly how many series have each.
//!
//! This is the second of two walks over a metric's series. The first has given each value a *frequency*: an
//! estimate of how many series have it, which may be too low but stays fixed during this walk. Values are
//! ranked by that frequency.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

/// One value of a label, and how many series have it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ValueCardinality {
    /// The label's value.
    pub value: String,
    /// How many series have this value.
    pub series: u64,
}

/// A value's place in the ranking, in which the most frequent value sorts first.
///
/// Ties go by the value and not by the hash under which the first walk counted it, because the hashes differ
/// from one report to the next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    frequency: Reverse<u32>,
    value: Vec<u8>,
}

/// The best-ranked values that have been seen so far, each with its number of series.
///
/// A value can only be pushed out by a better one, and can then never get back in. So a value that is
/// here at the end has been here since its first series, and its count is complete.
pub(super) struct TopValues {
    /// How many values to keep.
    limit: usize,
    series_counts: BTreeMap<Rank, u64>,
}

impl TopValues {
    pub(super) fn new(limit: usize) -> TopValues {
        TopValues { limit, series_counts: BTreeMap::new() }
    }

    /// Counts one series that has `value`, whose frequency in the first walk was `frequency`.
    pub(super) fn add(&mut self, frequency: u32, value: &[u8]) {
        let frequency = Reverse(frequency);
        let has_room = self.series_counts.len() < self.limit;
        // Comparing before a `Rank` is built saves an allocation for most series.
        let ranks_high_enough = match self.series_counts.last_key_value() {
            Some((worst, _)) => (frequency, value) <= (worst.frequency, worst.value.as_slice()),
            None => false,
        };
        if has_room || ranks_high_enough {
            let rank = Rank { frequency, value: value.to_vec() };
            *self.series_counts.entry(rank).or_default() += 1;
        }
        if self.series_counts.len() > self.limit {
            self.series_counts.pop_last();
        }
    }

    /// Returns the values by their exact number of series, highest first, and then in byte order.
    pub(super) fn into_sorted(self) -> Vec<ValueCardinality> {
        let mut values = Vec::with_capacity(self.series_counts.len());
        for (rank, series) in self.series_counts {
            let value = String::from_utf8_lossy(&rank.value).into_owned();
            values.push(ValueCardinality { value, series });
        }
        values.sort_unstable_by(|left, right| {
            right.series.cmp(&left.series).then_with(|| left.value.cmp(&right.value))
        });
        values
    }
}
