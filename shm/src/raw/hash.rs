//! The hash function that chooses which chain (hash bucket) of the zone a key belongs in.
//!
//! The hash is written here, and not taken from a library, for two reasons. It is part of the file format, so
//! it must never change when a dependency is upgraded. It also takes a key one 64-bit word at a time,
//! straight from the several byte strings that make up the key. A general-purpose hash would need them copied
//! into one string first.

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
    /// Hashes `key` within `table`, with one multiplication for each word.
    #[inline(always)]
    pub(crate) fn hash<K: Key + ?Sized>(self, table: TableId, key: &K) -> KeyHash {
        let Seed { initial, multiplier } = self;
        let mut hash = folded_multiply(initial ^ table.to_word(), multiplier);
        key.for_each_word(
            #[inline(always)]
            |word| hash = folded_multiply(hash ^ word, multiplier),
        );
        // The top bits choose the chain. This multiplication makes them depend on all the lower bits.
        KeyHash(hash.wrapping_mul(GOLDEN_RATIO))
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
