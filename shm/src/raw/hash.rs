//! The hash function that chooses which chain (hash bucket) of the zone a key belongs in.
//!
//! The hash is written here, and not taken from a library, for two reasons. It is part of the file format, so
//! it must never change when a dependency is upgraded. It also takes a key one 64-bit word at a time,
//! straight from the several byte strings that make up the key. A general-purpose hash would need them copied
//! into one string first.

use std::fmt;

use super::key::Key;
use super::record::TableId;

/// 2^64 divided by the golden ratio, the usual multiplier for Fibonacci hashing.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The hash of a key together with the id of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyHash(pub(crate) u64);

/// The secret parameters of a zone's hash, which are chosen at random when the zone is created.
///
/// Keys often come from clients. Without a secret, a client could choose many keys that fall in one
/// chain, and so make every lookup in that chain slow.
#[derive(Clone, Copy)]
pub(crate) struct Seed {
    /// The state of the hash before any input.
    pub(crate) initial: u64,
    /// The odd number by which the state is multiplied after each word.
    pub(crate) multiplier: u64,
}

impl Seed {
    /// Hashes `key` within `table`.
    #[inline(always)]
    pub(crate) fn hash<K: Key + ?Sized>(self, table: TableId, key: &K) -> KeyHash {
        let mut hasher = self.hasher(table);
        key.for_each_word(
            #[inline(always)]
            |word| hasher.add(word),
        );
        hasher.finish()
    }

    /// Starts the hash of a key within `table`.
    #[inline(always)]
    pub(crate) fn hasher(self, table: TableId) -> KeyHasher {
        let mut hasher = KeyHasher { state: self.initial, multiplier: self.multiplier };
        hasher.add(table.to_word());
        hasher
    }
}

/// A hash that is being computed, with one multiplication for each word of the key.
#[derive(Clone, Copy)]
pub(crate) struct KeyHasher {
    state: u64,
    multiplier: u64,
}

impl KeyHasher {
    #[inline(always)]
    pub(crate) fn add(&mut self, word: u64) {
        self.state = folded_multiply(self.state ^ word, self.multiplier);
    }

    #[inline(always)]
    pub(crate) fn finish(self) -> KeyHash {
        // The top bits choose the chain. This multiplication makes them depend on all the lower bits.
        KeyHash(self.state.wrapping_mul(GOLDEN_RATIO))
    }
}

impl fmt::Debug for KeyHasher {
    /// Leaves out the fields, which would reveal the zone's secret seed.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KeyHasher").finish_non_exhaustive()
    }
}

/// Multiplies two words to 128 bits, and combines the two halves of the product with XOR.
#[inline(always)]
pub(crate) fn folded_multiply(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    let low = product as u64;
    let high = (product >> 64) as u64;
    low ^ high
}
