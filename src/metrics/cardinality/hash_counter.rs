//! Counts a stream of hashes in bounded memory: how many different ones there are, and which are frequent.
//!
//! Both answers are exact while the number of different hashes is within the counter's capacity. Beyond
//! that, two standard sketches take over:
//!
//! - The frequencies become a *Misra-Gries summary*. Whenever a new hash finds the map of frequencies full,
//!   every count is lowered by one and those that reach zero are dropped. A hash that makes up more than one
//!   part in `capacity` of the stream always survives this.
//! - The number of different hashes is estimated from the *k minimum values*. Hashes are spread evenly,
//!   so the more there are, the closer to zero the smallest k of them lie. Those k hashes are the *sample*.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

/// How many of the smallest hashes are kept. The estimate's relative standard error is one over the
/// square root of this, which is 0.8%.
const SAMPLE_SIZE: usize = 16_384;

/// Counts the hashes of one label's values.
pub(super) struct HashCounter {
    /// The most entries that `frequencies` may have.
    capacity: usize,
    /// How often each hash has been added. Once the counter is no longer exact, these are lower bounds.
    frequencies: FxHashMap<u64, u32>,
    /// The [`SAMPLE_SIZE`] smallest hashes. This is empty for as long as the counter is exact.
    smallest_hashes: BTreeSet<u64>,
}

impl HashCounter {
    pub(super) fn new(capacity: usize) -> HashCounter {
        HashCounter { capacity, frequencies: FxHashMap::default(), smallest_hashes: BTreeSet::new() }
    }

    /// Counts one occurrence of `hash`.
    pub(super) fn add(&mut self, hash: u64) {
        if let Some(frequency) = self.frequencies.get_mut(&hash) {
            *frequency = frequency.saturating_add(1);
            return;
        }
        if self.frequencies.len() == self.capacity {
            if self.is_exact() {
                // `frequencies` still has every hash so far, so the sample can start from it.
                for &known_hash in self.frequencies.keys() {
                    add_to_sample(&mut self.smallest_hashes, known_hash);
                }
            }
            self.lower_all_frequencies();
        }
        if !self.is_exact() {
            add_to_sample(&mut self.smallest_hashes, hash);
        }
        if self.frequencies.len() < self.capacity {
            self.frequencies.insert(hash, 1);
        }
    }

    /// Lowers every frequency by one, and forgets the hashes whose frequency reaches zero.
    fn lower_all_frequencies(&mut self) {
        // The map is emptied and refilled, because `retain` would leave tombstones in it, and those
        // would make it double in size.
        let mut survivors = Vec::new();
        for (hash, frequency) in self.frequencies.drain() {
            if frequency > 1 {
                survivors.push((hash, frequency - 1));
            }
        }
        self.frequencies.extend(survivors);
    }

    /// Returns whether all the different hashes so far have fitted in the counter's capacity.
    pub(super) fn is_exact(&self) -> bool {
        self.smallest_hashes.is_empty()
    }

    /// Returns how often `hash` has been added, or `None` if it is unknown or too rare to have been kept.
    pub(super) fn frequency(&self, hash: u64) -> Option<u32> {
        self.frequencies.get(&hash).copied()
    }

    /// Returns how many different hashes have been added. This is an estimate unless the counter is exact.
    pub(super) fn distinct_count(&self) -> u64 {
        let Some(&largest_in_sample) = self.smallest_hashes.last() else {
            return self.frequencies.len() as u64;
        };
        // The sample has every hash up to its largest. The estimate assumes that the rest of the range of
        // `u64` is as densely filled.
        let count_below_largest = (self.smallest_hashes.len() - 1) as f64;
        let scale = u64::MAX as f64 / largest_in_sample as f64;
        let estimate = (count_below_largest * scale) as u64;
        // A sample exists only once there are more different hashes than the capacity, so a lower estimate
        // would be wrong.
        estimate.max(self.capacity as u64 + 1)
    }
}

/// Adds `hash` to `sample`, which keeps only the [`SAMPLE_SIZE`] smallest.
fn add_to_sample(sample: &mut BTreeSet<u64>, hash: u64) {
    let is_full = sample.len() >= SAMPLE_SIZE;
    if is_full && sample.last().is_some_and(|&largest| hash >= largest) {
        return;
    }
    sample.insert(hash);
    if sample.len() > SAMPLE_SIZE {
        sample.pop_last();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_up_to_the_capacity() {
        let mut counter = HashCounter::new(100);
        for hash in 1..=100 {
            for _ in 0..hash {
                counter.add(hash);
            }
        }
        assert_eq!(counter.distinct_count(), 100);
        assert!(counter.is_exact());
        for hash in 1..=100 {
            assert_eq!(counter.frequency(u64::from(hash)), Some(hash));
        }
    }

    #[test]
    fn millions_of_hashes_take_little_memory_and_a_frequent_one_is_still_found() {
        const FREQUENT_HASH: u64 = u64::MAX;
        let mut counter = HashCounter::new(25_000);
        let mut random = fastrand::Rng::with_seed(1);
        for index in 0..2_000_000 {
            counter.add(random.u64(..));
            if index % 1000 == 0 {
                counter.add(FREQUENT_HASH);
            }
        }

        // The map has not doubled beyond the size that 25,000 entries need.
        assert!(counter.frequencies.capacity() < 30_000);
        assert_eq!(counter.smallest_hashes.len(), SAMPLE_SIZE);

        // The estimate must be within 2% of the two million hashes.
        let estimate = counter.distinct_count();
        assert!((1_960_000..2_040_000).contains(&estimate), "{estimate}");

        let (most_frequent, _) = counter.frequencies.iter().max_by_key(|&(_, frequency)| frequency).unwrap();
        assert_eq!(*most_frequent, FREQUENT_HASH);
    }
}
