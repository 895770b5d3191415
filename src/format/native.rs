//! How a histogram's series stores Prometheus's *native* buckets.
//!
//! Native buckets are not declared one by one. Their bounds are all the powers of one factor: the bucket
//! with index `i` counts the values above `factor^(i-1)`, up to and including `factor^i`. Negative
//! values have a mirrored set of buckets, and values that are almost zero have a bucket of their own.
//!
//! Only a few of the possible buckets are ever used, and a record in the zone cannot grow. So each
//! series has a fixed number of *slots*, each one 64-bit word, and a bucket claims a slot when it gets
//! its first value:
//!
//! ```text
//! series  | count of the zero bucket | slot | slot | ... |
//!
//!            63       62        61              42   41      0
//! slot    | taken | negative | index + INDEX_BIAS  |   count   |
//!          \_________________ tag ________________/
//! ```
//!
//! The slots are a hash table with linear probing, from which nothing is ever removed. A bucket claims
//! an empty slot with one compare-and-swap. Neighbouring buckets start their search at neighbouring
//! slots, so collisions are rare.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

/// Values whose magnitude is at most this go in the zero bucket. It is 2^-128, as in Prometheus's clients.
pub(crate) const ZERO_THRESHOLD: f64 = 2.938735877055719e-39;

const COUNT_BITS: u32 = 42;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
const INDEX_BITS: u32 = 20;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
/// The offset that is added to a bucket's index, which may be negative, so that it is stored without a sign.
const INDEX_BIAS: i32 = 1 << (INDEX_BITS - 1);
/// The bit of a tag that is set for a bucket of negative values.
const TAG_NEGATIVE: u64 = 1 << INDEX_BITS;
/// The bit that is set in every tag, so that no slot that is taken is 0.
const TAG_TAKEN: u64 = TAG_NEGATIVE << 1;

/// A series has enough slots for values that span this many powers of two, or about seven powers of ten.
const POWERS_OF_TWO_COVERED: usize = 24;

/// The resolution of native buckets, which Prometheus calls their *schema*. The factor between one bound
/// and the next is `2^(2^-schema)`, so schema 3 has 8 buckets for each power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NativeSchema(pub(crate) i8);

impl NativeSchema {
    /// Returns the coarsest schema whose factor is at most `max_factor`, within the range of -4 to 8 that
    /// Prometheus accepts.
    pub(crate) fn from_factor(max_factor: f64) -> NativeSchema {
        let schema = -max_factor.log2().log2().floor();
        NativeSchema(schema.clamp(-4.0, 8.0) as i8)
    }

    /// Returns how many words the native buckets of one series take: the zero bucket, and the slots. There
    /// are 24 slots for schema 0 and below, and twice as many for each schema above, up to 3,072 for schema
    /// 7. Schema 8 gets no more than that, and so covers half as many powers of two.
    pub(crate) fn words(self) -> usize {
        let slot_count = POWERS_OF_TWO_COVERED << self.0.clamp(0, 7);
        1 + slot_count
    }
}

/// Identifies a native bucket other than the zero bucket. The buckets of positive values sort before those
/// of negative values, and each of the two sets is in order of index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BucketId {
    /// Whether the bucket counts negative values.
    pub(crate) is_negative: bool,
    pub(crate) index: i32,
}

impl BucketId {
    /// Returns the bits that identify this bucket in a slot.
    fn to_tag(self) -> u64 {
        let sign = u64::from(self.is_negative) * TAG_NEGATIVE;
        let biased_index = (self.index + INDEX_BIAS) as u64;
        TAG_TAKEN | sign | biased_index
    }

    fn from_tag(tag: u64) -> BucketId {
        let biased_index = (tag & INDEX_MASK) as i32;
        BucketId { is_negative: tag & TAG_NEGATIVE != 0, index: biased_index - INDEX_BIAS }
    }
}

fn tag_of(slot: u64) -> u64 {
    slot >> COUNT_BITS
}

/// A native bucket that has claimed a slot, and how many values it has counted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NativeBucket {
    pub(crate) id: BucketId,
    pub(crate) count: u64,
}

/// The native buckets of one series, as read from the zone.
pub(crate) struct NativeCounts {
    pub(crate) zero_count: u64,
    /// The other buckets, sorted by [`BucketId`].
    pub(crate) buckets: Vec<NativeBucket>,
}

impl NativeCounts {
    /// Reads `words`, which must be only the part of a series that holds the native buckets.
    pub(crate) fn read(words: &[AtomicU64]) -> NativeCounts {
        let mut words = words.iter().map(|word| word.load(Relaxed));
        let zero_count = words.next().unwrap_or(0);
        let taken_slots = words.filter(|&slot| slot != 0);
        let mut buckets: Vec<NativeBucket> = taken_slots
            .map(|slot| NativeBucket { id: BucketId::from_tag(tag_of(slot)), count: slot & COUNT_MASK })
            .collect();
        buckets.sort_unstable();
        NativeCounts { zero_count, buckets }
    }

    /// Returns the number of values in all the buckets, the zero bucket included.
    pub(crate) fn total(&self) -> u64 {
        self.buckets.iter().fold(self.zero_count, |total, bucket| total.saturating_add(bucket.count))
    }
}

/// Counts values in the native buckets of one histogram's series.
#[derive(Clone, Debug)]
pub(crate) struct NativeWriter {
    schema: NativeSchema,
    /// The bounds from 1 up to, but not including, 2. Every other bound is one of these times a power
    /// of two, so a bucket can be found from a float's exponent and mantissa, without a logarithm.
    mantissa_bounds: Arc<[f64]>,
    /// The index of the word at which the native buckets start in a series.
    first_word: usize,
}

impl NativeWriter {
    pub(crate) fn new(schema: NativeSchema, first_word: usize) -> NativeWriter {
        let bound_count = 1_u32 << schema.0.max(0);
        let exponents = (0..bound_count).map(|step| f64::from(step) / f64::from(bound_count));
        NativeWriter { schema, mantissa_bounds: exponents.map(f64::exp2).collect(), first_word }
    }

    /// Returns the index of the lowest bound that is at least `magnitude`, which must be a positive,
    /// normal float.
    fn bucket_index(&self, magnitude: f64) -> i32 {
        const MANTISSA_BITS: u32 = 52;
        const MANTISSA_MASK: u64 = (1 << MANTISSA_BITS) - 1;
        const EXPONENT_BIAS: i32 = 1023;

        // Split the float so that `magnitude == mantissa * 2^exponent`, with `1 <= mantissa < 2`.
        let bits = magnitude.to_bits();
        let exponent = (bits >> MANTISSA_BITS) as i32 - EXPONENT_BIAS;
        let mantissa = f64::from_bits((bits & MANTISSA_MASK) | 1_f64.to_bits());

        let buckets_per_power = self.mantissa_bounds.len() as i32;
        let index_within_power = self.mantissa_bounds.partition_point(|&bound| bound < mantissa) as i32;
        let index = exponent * buckets_per_power + index_within_power;

        // If the schema is negative, `index` is still the index in schema 0. One bucket of a negative
        // schema merges `2^shift` buckets of schema 0, so divide by that number and round up. For other
        // schemas, `shift` is 0.
        let shift = self.schema.0.min(0).unsigned_abs();
        (index + (1 << shift) - 1) >> shift
    }

    /// Counts `value`, which must be finite, in the series whose whole record is `words`.
    pub(crate) fn observe(&self, words: &[AtomicU64], value: f64) {
        let native_words = words.get(self.first_word..self.first_word + self.schema.words());
        let Some([zero_count, slots @ ..]) = native_words else {
            return;
        };
        if value.abs() <= ZERO_THRESHOLD {
            zero_count.fetch_add(1, Relaxed);
            return;
        }
        let bucket = BucketId { is_negative: value < 0.0, index: self.bucket_index(value.abs()) };
        if let Some(slot) = find_slot(slots, bucket) {
            // The count is in the slot's lowest bits.
            slot.fetch_add(1, Relaxed);
        }
    }
}

/// Returns the slot in which to count a value of `bucket`, after claiming an empty slot if necessary.
#[inline]
fn find_slot(slots: &[AtomicU64], bucket: BucketId) -> Option<&AtomicU64> {
    let tag = bucket.to_tag();
    let slot_count = slots.len() as i32;
    // The search for a bucket of negative values starts half of the slots away from the search for the
    // positive bucket with the same index, so the two seldom collide.
    let sign_offset = i32::from(bucket.is_negative) * slot_count / 2;
    let start = (bucket.index + sign_offset).rem_euclid(slot_count);
    let (before_start, from_start) = slots.split_at(start as usize);
    if let Some(slot) = from_start.iter().chain(before_start).find(|slot| try_claim(slot, tag)) {
        return Some(slot);
    }
    // Other buckets have taken every slot. Counting the value in the one with the closest tag keeps the
    // histogram's count right, at the cost of accuracy in its quantiles.
    slots.iter().min_by_key(|slot| tag_of(slot.load(Relaxed)).abs_diff(tag))
}

/// Claims `slot` for the bucket with `tag` if the slot is empty. Returns whether that bucket now has the
/// slot, whoever claimed it.
#[inline]
fn try_claim(slot: &AtomicU64, tag: u64) -> bool {
    let current = slot.load(Relaxed);
    if current != 0 {
        return tag_of(current) == tag;
    }
    match slot.compare_exchange(0, tag << COUNT_BITS, Relaxed, Relaxed) {
        Ok(_) => true,
        Err(claimed_meanwhile) => tag_of(claimed_meanwhile) == tag,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_goes_in_the_bucket_whose_bounds_enclose_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for schema in -4..=8 {
            let writer = NativeWriter::new(NativeSchema(schema), 0);
            let log2_of_factor = f64::from(-schema).exp2();
            let upper_bound = |index: i32| (f64::from(index) * log2_of_factor).exp2();

            let random_values = (0..1000).map(|_| (random.f64() * 200.0 - 100.0).exp2());
            let values_on_bounds = [1.0, 2.0, 0.25, 65536.0];
            for value in random_values.chain(values_on_bounds) {
                let index = writer.bucket_index(value);
                let is_enclosed = upper_bound(index - 1) < value && value <= upper_bound(index);
                assert!(is_enclosed, "{value} went in bucket {index} of schema {schema}");

                let bucket = BucketId { is_negative: true, index };
                let slot = bucket.to_tag() << COUNT_BITS;
                assert_eq!(BucketId::from_tag(tag_of(slot)), bucket);
            }
        }
    }

    #[test]
    fn a_factor_picks_the_coarsest_schema_that_is_fine_enough() {
        for (factor, schema) in [(1.1, 3), (2.0, 0), (1.0001, 8), (1e9, -4)] {
            assert_eq!(NativeSchema::from_factor(factor), NativeSchema(schema), "factor {factor}");
        }
    }
}
