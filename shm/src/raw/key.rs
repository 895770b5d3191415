//! Keys, as the words that are hashed, compared and stored.
//!
//! A key is a list of byte strings, its parts. Each part starts a new word, so that it is read
//! straight from the caller's slice with no copy in between:
//!
//! ```text
//! | length (2 bytes), bytes 0..6 | bytes 6..14 | bytes 14.., padded with zeros |
//! ```

use super::record::TableId;
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// Bytes of a part that share its first word with the length.
const LEAD: usize = 6;

/// Something that spells a key.
pub(crate) trait Key {
    /// Passes each word to `each`, in order.
    fn spell(&self, each: impl FnMut(u64));

    fn word_count(&self) -> usize {
        let mut count = 0;
        self.spell(|_| count += 1);
        count
    }

    #[inline(always)]
    fn matches(&self, stored: &[AtomicU64]) -> bool {
        let (mut index, mut difference) = (0, 0);
        self.spell(
            #[inline(always)]
            |word| {
                difference |= stored.get(index).map_or(1, |own| own.load(Relaxed) ^ word);
                index += 1;
            },
        );
        difference == 0 && index == stored.len()
    }
}

/// A key given as parts.
pub(crate) struct Parts<'a, P>(pub(crate) &'a [P]);

impl<P: AsRef<[u8]>> Key for Parts<'_, P> {
    #[inline(always)]
    fn spell(&self, mut each: impl FnMut(u64)) {
        for part in self.0 {
            let bytes = part.as_ref();
            // A length that does not fit belongs to a key that is too long to be stored.
            let length = u64::from(bytes.len() as u16);
            let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) else {
                let word = short_word(bytes);
                each(word << 16 | length);
                if bytes.len() > LEAD {
                    each(word >> (8 * LEAD));
                }
                continue;
            };
            each(u64::from_le_bytes(*first) << 16 | length);
            let (whole, tail) = bytes[LEAD..].as_chunks();
            for word in whole {
                each(u64::from_le_bytes(*word));
            }
            if !tail.is_empty() {
                each(u64::from_le_bytes(*last) >> (64 - 8 * tail.len()));
            }
        }
    }
}

/// Reads fewer than eight bytes as a little-endian word, with overlapping loads in place of a loop.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u64::from(u32::from_le_bytes(*low)) | u64::from(u32::from_le_bytes(*high)) << (8 * (bytes.len() - 4))
    } else if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u64::from(u16::from_le_bytes(*low)) | u64::from(u16::from_le_bytes(*high)) << (8 * (bytes.len() - 2))
    } else {
        bytes.first().copied().map_or(0, u64::from)
    }
}

impl Key for [u64] {
    #[inline(always)]
    fn spell(&self, each: impl FnMut(u64)) {
        self.iter().copied().for_each(each);
    }
}

impl Key for [AtomicU64] {
    fn spell(&self, each: impl FnMut(u64)) {
        self.iter().map(|word| word.load(Relaxed)).for_each(each);
    }
}

/// The parts of a stored key.
#[derive(Clone)]
pub struct KeyParts<'a>(pub(crate) &'a [AtomicU64]);

impl<'a> Iterator for KeyParts<'a> {
    type Item = KeyPart<'a>;

    #[inline]
    fn next(&mut self) -> Option<KeyPart<'a>> {
        let (first, rest) = self.0.split_first()?;
        let first = first.load(Relaxed);
        let len = usize::from(first as u16);
        let (own, others) = rest.split_at_checked(len.saturating_sub(LEAD).div_ceil(8))?;
        self.0 = others;
        Some(KeyPart { len, lead: first >> 16, rest: own })
    }
}

/// One part of a stored key. Its bytes are copied out, never lent, as other processes share them.
#[derive(Clone, Copy)]
pub struct KeyPart<'a> {
    len: usize,
    lead: u64,
    rest: &'a [AtomicU64],
}

impl KeyPart<'_> {
    /// Whether the part has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The part's bytes as little-endian words, with zeros among and after them, for a quick search.
    #[inline]
    pub fn words(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.lead).chain(self.rest.iter().map(|word| word.load(Relaxed)))
    }

    /// Appends the part's bytes to `out`.
    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.lead.to_le_bytes());
        out.truncate(start + LEAD);
        for word in self.rest {
            out.extend_from_slice(&word.load(Relaxed).to_le_bytes());
        }
        out.truncate(start + self.len);
    }

    /// The part's bytes.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }
}

/// A key's hash within its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyHash(pub(crate) u64);

/// The secret that keeps clients from aiming their keys at one chain.
#[derive(Clone, Copy)]
pub(crate) struct Seed(pub(crate) [u64; 2]);

impl Seed {
    /// One folded multiply per word. A general-purpose hash would need the key as one byte string,
    /// and this one is part of the file format, so it must never change with a dependency.
    #[inline(always)]
    pub(crate) fn hash<K: Key + ?Sized>(self, table: TableId, key: &K) -> KeyHash {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let [start, multiplier] = self.0;
        let mut hash = fold(start ^ u64::from(table.0.0), multiplier);
        key.spell(
            #[inline(always)]
            |word| hash = fold(hash ^ word, multiplier),
        );
        // This carries all its bits up to the top ones, which choose the chain.
        KeyHash(hash.wrapping_mul(GOLDEN))
    }
}

#[inline(always)]
pub(crate) fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}
