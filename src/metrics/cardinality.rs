//! Which of a metric's labels give it its series.
//!
//! One walk tallies the hashes of each label's values, in bounded memory. A second spells out the
//! commonest, and counts those exactly.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::format::catalogue::Catalogue;
use crate::{Error, Kind, Metrics};

/// How many values are told apart, for one label and for all of a metric's together.
const ROOM_EACH: usize = 200_000;
const ROOM_IN_ALL: usize = 800_000;
/// An estimate's standard error is one over the root of this.
const SAMPLE: usize = 16_384;

/// Where a metric's series come from. [`Metrics::cardinality`] gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cardinality {
    /// The metric's name.
    pub metric: String,
    /// How many live series it has. Overflow series count here, and not under `labels`.
    pub series: u64,
    /// Its labels, those with the most values first.
    pub labels: Vec<LabelCardinality>,
}

/// The values of one label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LabelCardinality {
    /// The label's name.
    pub name: String,
    /// How many different values it has, counting the empty one.
    pub values: u64,
    /// If not, `values` is an estimate, typically within 1%, and `top` may lack values that are rare.
    pub exact: bool,
    /// The values that the most series have, the most first. Of those that tie, the first in byte order.
    pub top: Vec<ValueCardinality>,
}

/// One value of a label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ValueCardinality {
    /// The value.
    pub value: String,
    /// How many series have it.
    pub series: u64,
}

impl Metrics {
    /// Counts the values of each of `metric`'s labels, and lists the `top` commonest.
    ///
    /// This walks the whole zone twice. Its memory does not grow past 200,000 values of a label, or
    /// fewer if there are more than four labels. Beyond that it estimates.
    pub fn cardinality(&self, metric: &str, top: usize) -> Result<Cardinality, Error> {
        let view = self.zone.view();
        let catalogue = Catalogue::read(&view)?;
        let listed = catalogue.find(metric).ok_or_else(|| Error::UnknownMetric { metric: metric.into() })?;
        if listed.shape.kind == Kind::Event {
            return Err(Error::Invalid { metric: metric.into(), cause: "an event has no series".into() });
        }
        // Clients choose the values, so they must not know the hash.
        let hasher = RandomState::new();
        let each_value = |visit: &mut dyn FnMut(usize, u64, &[u8])| {
            let (mut series, mut bytes) = (0, Vec::new());
            let walked = view.for_each(|entry| {
                if entry.table() == listed.series.id {
                    series += 1;
                    for (label, value) in entry.key().take(listed.shape.labels.len()).enumerate() {
                        bytes.clear();
                        value.append_to(&mut bytes);
                        visit(label, hasher.hash_one(&bytes), &bytes);
                    }
                } else if listed.overflow.as_ref().is_some_and(|table| table.id == entry.table()) {
                    series += 1;
                }
            });
            walked.map(|()| series)
        };

        let names = &listed.shape.labels;
        let room = ROOM_EACH.min(ROOM_IN_ALL / names.len().max(1));
        let mut tallies: Vec<Tally> = names.iter().map(|_| Tally::new(room)).collect();
        let series = each_value(&mut |label, hash, _| tallies[label].add(hash))?;

        let mut commonest: Vec<Commonest> = names.iter().map(|_| Commonest::new(top)).collect();
        each_value(&mut |label, hash, value| {
            if let Some(&tallied) = tallies[label].counts.get(&hash) {
                commonest[label].add(tallied, value);
            }
        })?;

        let mut labels = Vec::new();
        for ((name, tally), commonest) in names.iter().zip(tallies).zip(commonest) {
            let top = commonest.into_ranked();
            let values = tally.values().min(series);
            labels.push(LabelCardinality { name: name.clone(), values, exact: tally.sample.is_empty(), top });
        }
        labels.sort_by_key(|label| Reverse(label.values));
        Ok(Cardinality { metric: metric.into(), series, labels })
    }
}

/// Counts hashes exactly until it runs out of room. From then on `counts` is a Misra-Gries summary,
/// which keeps every hash that makes up more than one part in `room`.
struct Tally {
    room: usize,
    counts: FxHashMap<u64, u32>,
    /// The least hashes, whose density tells how many there are in all. Empty while there is room.
    sample: BTreeSet<u64>,
}

impl Tally {
    fn new(room: usize) -> Tally {
        Tally { room, counts: FxHashMap::default(), sample: BTreeSet::new() }
    }

    fn add(&mut self, hash: u64) {
        if let Some(count) = self.counts.get_mut(&hash) {
            *count = count.saturating_add(1);
            return;
        }
        if self.counts.len() == self.room {
            if self.sample.is_empty() {
                self.counts.keys().for_each(|&hash| keep_least(&mut self.sample, hash));
            }
            // `retain` would leave tombstones, over which the table would double.
            let lowered = self.counts.drain().filter(|&(_, count)| count > 1);
            let lowered: Vec<(u64, u32)> = lowered.map(|(hash, count)| (hash, count - 1)).collect();
            self.counts.extend(lowered);
        }
        if !self.sample.is_empty() {
            keep_least(&mut self.sample, hash);
        }
        if self.counts.len() < self.room {
            self.counts.insert(hash, 1);
        }
    }

    fn values(&self) -> u64 {
        let Some(&last) = self.sample.last() else { return self.counts.len() as u64 };
        let estimate = (self.sample.len() - 1) as f64 * (u64::MAX as f64 / last as f64);
        (estimate as u64).max(self.room as u64 + 1)
    }
}

/// Counts the series of the `top` values that were tallied most. Ties go by value, since the hashes
/// differ from call to call.
///
/// The bar only rises, so a value that is here at the end has been since its first series.
struct Commonest {
    top: usize,
    series: BTreeMap<(Reverse<u32>, Vec<u8>), u64>,
}

impl Commonest {
    fn new(top: usize) -> Commonest {
        Commonest { top, series: BTreeMap::new() }
    }

    fn add(&mut self, tallied: u32, value: &[u8]) {
        let bar = self.series.last_key_value().map(|((tallied, value), _)| (*tallied, &value[..]));
        if self.series.len() < self.top || Some((Reverse(tallied), value)) <= bar {
            *self.series.entry((Reverse(tallied), value.into())).or_default() += 1;
        }
        if self.series.len() > self.top {
            self.series.pop_last();
        }
    }

    fn into_ranked(self) -> Vec<ValueCardinality> {
        let mut top: Vec<ValueCardinality> = (self.series.into_iter())
            .map(|((_, value), series)| ValueCardinality {
                value: String::from_utf8_lossy(&value).into(),
                series,
            })
            .collect();
        top.sort_unstable_by(|a, b| b.series.cmp(&a.series).then_with(|| a.value.cmp(&b.value)));
        top
    }
}

fn keep_least(sample: &mut BTreeSet<u64>, hash: u64) {
    if sample.len() < SAMPLE {
        sample.insert(hash);
    } else if sample.last().is_some_and(|&last| hash < last) && sample.insert(hash) {
        sample.pop_last();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_is_exact_until_its_room_is_full() {
        let mut tally = Tally::new(100);
        (1..=100).flat_map(|hash| std::iter::repeat_n(hash, hash as usize)).for_each(|hash| tally.add(hash));
        assert_eq!((tally.values(), tally.sample.len()), (100, 0));
        assert!(tally.counts.iter().all(|(&hash, &count)| hash == u64::from(count)));
    }

    #[test]
    fn a_tally_of_millions_stays_small_and_still_finds_a_common_value() {
        let (mut tally, mut random) = (Tally::new(25_000), fastrand::Rng::with_seed(1));
        for index in 0..2_000_000 {
            tally.add(random.u64(..));
            if index % 1000 == 0 {
                tally.add(u64::MAX);
            }
        }
        assert!(tally.counts.capacity() < 30_000 && tally.sample.len() == SAMPLE);
        assert!((1_960_000..2_040_000).contains(&tally.values()), "{}", tally.values());
        assert_eq!(tally.counts.iter().max_by_key(|&(_, count)| count).unwrap().0, &u64::MAX);
    }
}
