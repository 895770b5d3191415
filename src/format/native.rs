//! A histogram's native buckets, whose bounds are the powers of one factor.
//!
//! ```text
//! | count of zeros | slots ... |
//!
//!        63    62    61                   42 41          0
//! slot  | taken | sign | index, made positive |    count    |
//! ```
//!
//! The slots are a hash table of a fixed size that is never emptied. A bucket takes its slot with one
//! compare-and-swap, and neighbouring buckets take neighbouring slots, so a search seldom goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

/// What is at or below this counts as zero. It is what Prometheus's own clients use.
pub(crate) const ZERO_THRESHOLD: f64 = 2.938735877055719e-39;
const COUNT_BITS: u32 = 42;
const INDEX_BITS: u32 = 20;
const BIAS: i32 = 1 << (INDEX_BITS - 1);
/// A series has slots for this many powers of two, which is seven powers of ten.
const OCTAVES: usize = 24;

/// Each bound is `2^(2^-schema)` times the one before. Prometheus takes -4 to 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NativeSchema(pub(crate) i8);

impl NativeSchema {
    /// The coarsest whose factor is at most `factor`, as far as there is one.
    pub(crate) fn of(factor: f64) -> NativeSchema {
        NativeSchema((-factor.log2().log2().floor()).clamp(-4.0, 8.0) as i8)
    }

    pub(crate) fn words(self) -> usize {
        1 + (OCTAVES << self.0.clamp(0, 7))
    }
}

/// One bucket's place: whether it is below zero, and its index.
pub(crate) type Place = (bool, i32);

fn tag((is_negative, index): Place) -> u64 {
    (2 + u64::from(is_negative)) << INDEX_BITS | (index + BIAS) as u64
}

fn place_of(slot: u64) -> Place {
    let tag = slot >> COUNT_BITS;
    (tag >> INDEX_BITS & 1 == 1, (tag & ((1 << INDEX_BITS) - 1)) as i32 - BIAS)
}

/// The count of zeros, and the other buckets in order of place.
pub(crate) fn read(words: &[AtomicU64]) -> (u64, Vec<(Place, u64)>) {
    let mut words = words.iter().map(|word| word.load(Relaxed));
    let zeros = words.next().unwrap_or(0);
    let mut buckets: Vec<(Place, u64)> = words
        .filter(|&slot| slot != 0)
        .map(|slot| (place_of(slot), slot & ((1 << COUNT_BITS) - 1)))
        .collect();
    buckets.sort_unstable();
    (zeros, buckets)
}

#[derive(Clone, Debug)]
pub(crate) struct Native {
    schema: NativeSchema,
    /// The bounds from 1 up to 2.
    steps: Arc<[f64]>,
    /// Where its words are in a record.
    start: usize,
}

impl Native {
    pub(crate) fn new(schema: NativeSchema, start: usize) -> Native {
        let count = 1_u32 << schema.0.max(0);
        Native {
            schema,
            start,
            steps: (0..count).map(|step| (f64::from(step) / f64::from(count)).exp2()).collect(),
        }
    }

    /// That of the least bound which is at least `size`, a normal number above zero.
    fn index(&self, size: f64) -> i32 {
        const MANTISSA: u64 = (1 << 52) - 1;
        let exponent = (size.to_bits() >> 52) as i32 - 1023;
        let mantissa = f64::from_bits(size.to_bits() & MANTISSA | 1_f64.to_bits());
        let index =
            exponent * self.steps.len() as i32 + self.steps.partition_point(|&step| step < mantissa) as i32;
        let coarseness = self.schema.0.min(0).unsigned_abs();
        (index + (1 << coarseness) - 1) >> coarseness
    }

    pub(crate) fn observe(&self, words: &[AtomicU64], value: f64) {
        let Some([zeros, slots @ ..]) = words.get(self.start..self.start + self.schema.words()) else {
            return;
        };
        if value.abs() <= ZERO_THRESHOLD {
            zeros.fetch_add(1, Relaxed);
            return;
        }
        let (is_negative, index) = (value < 0.0, self.index(value.abs()));
        let own = tag((is_negative, index));
        let home = (index + i32::from(is_negative) * slots.len() as i32 / 2).rem_euclid(slots.len() as i32);
        let (before, from_home) = slots.split_at(home as usize);
        let is_own = |slot: &&AtomicU64| match slot.load(Relaxed) {
            0 => slot
                .compare_exchange(0, own << COUNT_BITS, Relaxed, Relaxed)
                .map_or_else(|rival| rival >> COUNT_BITS == own, |_| true),
            taken => taken >> COUNT_BITS == own,
        };
        // With every slot taken, the nearest bucket keeps the count right, though not the quantile.
        let nearest = || slots.iter().min_by_key(|slot| (slot.load(Relaxed) >> COUNT_BITS).abs_diff(own));
        if let Some(slot) = from_home.iter().chain(before).find(is_own).or_else(nearest) {
            slot.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_goes_in_the_bucket_whose_bounds_enclose_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for schema in -4..=8 {
            let native = Native::new(NativeSchema(schema), 0);
            let bound = |index: i32| (f64::from(index) * f64::from(-schema).exp2()).exp2();
            let values = std::iter::repeat_with(|| (random.f64() * 200.0 - 100.0).exp2()).take(1000);
            for value in values.chain([1.0, 2.0, 0.25, 65536.0]) {
                let index = native.index(value);
                assert!(bound(index - 1) < value && value <= bound(index), "{value} in {index} of {schema}");
                assert_eq!(place_of(tag((true, index)) << COUNT_BITS), (true, index));
            }
        }
        assert_eq!([1.1, 2.0, 1.0001, 1e9].map(|factor| NativeSchema::of(factor).0), [3, 0, 8, -4]);
    }
}
