//! The encoding of keys as the 64-bit words that are hashed, compared and stored.
//!
//! A key is a list of byte strings, which are called its *parts*. For a metric, the parts are the
//! label values of one series. Each part is encoded as little-endian words, like this:
//!
//! ```text
//! |          first word          | second word |           last word           |
//! | length (2 bytes), bytes 0..6 | bytes 6..14 | bytes 14.., padded with zeros |
//! ```
//!
//! Every part starts a new word. A lookup can therefore compute the words straight from the
//! caller's slices, without first copying the parts into a buffer.

use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// The number of low bits in a part's first word that hold the part's length.
const LENGTH_BITS: u32 = 16;
/// The number of a part's bytes that share its first word with the length.
const PREFIX_BYTES: usize = 6;

/// A key in any form from which its encoded words can be produced.
pub(crate) trait Key {
    /// Passes each encoded word to `visit`, in order.
    fn for_each_word(&self, visit: impl FnMut(u64));

    /// Returns the length of the encoded key in words.
    fn word_count(&self) -> usize {
        let mut count = 0;
        self.for_each_word(|_| count += 1);
        count
    }

    /// Returns whether this key equals `stored`, the key of a record (an entry of the zone's hash table).
    #[inline(always)]
    fn matches(&self, stored: &[AtomicU64]) -> bool {
        let mut index = 0;
        // The differing bits of all words are collected, and tested only once at the end.
        let mut difference = 0;
        self.for_each_word(
            #[inline(always)]
            |word| {
                difference |= match stored.get(index) {
                    Some(stored_word) => stored_word.load(Relaxed) ^ word,
                    // This key is longer than the stored key.
                    None => 1,
                };
                index += 1;
            },
        );
        difference == 0 && index == stored.len()
    }
}

/// A key as callers give it: a list of byte strings, which is encoded as it is read.
pub(crate) struct BorrowedKey<'a, P>(pub(crate) &'a [P]);

impl<P: AsRef<[u8]>> Key for BorrowedKey<'_, P> {
    #[inline(always)]
    fn for_each_word(&self, mut visit: impl FnMut(u64)) {
        for part in self.0 {
            let bytes = part.as_ref();
            // Cutting the length to 16 bits is harmless. A part whose length needs more bits has more
            // words than a record can store, so its key never matches and is never inserted.
            let length = u64::from(bytes.len() as u16);

            let (Some(first_eight), Some(last_eight)) = (bytes.first_chunk(), bytes.last_chunk()) else {
                // The part has fewer than eight bytes. Only a seventh byte needs a second word.
                let word = read_short_word(bytes);
                visit((word << LENGTH_BITS) | length);
                if bytes.len() > PREFIX_BYTES {
                    visit(word >> (8 * PREFIX_BYTES));
                }
                continue;
            };

            // The shift drops the seventh and eighth bytes, which belong in the second word.
            visit((u64::from_le_bytes(*first_eight) << LENGTH_BITS) | length);
            let (whole_words, tail) = bytes[PREFIX_BYTES..].as_chunks();
            for word in whole_words {
                visit(u64::from_le_bytes(*word));
            }
            if !tail.is_empty() {
                // The last eight bytes end with the tail. The shift drops the bytes before the tail,
                // which have been visited already, and brings in the zeros that pad the word.
                visit(u64::from_le_bytes(*last_eight) >> (64 - 8 * tail.len()));
            }
        }
    }
}

/// Reads fewer than eight bytes as a little-endian word, padded with zeros.
///
/// To avoid a loop, this loads the first and the last four bytes (or two). Where the two loads
/// overlap they hold the same bytes, so combining them with OR gives the right word.
#[inline(always)]
fn read_short_word(bytes: &[u8]) -> u64 {
    if let (Some(first_four), Some(last_four)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let low = u64::from(u32::from_le_bytes(*first_four));
        let high = u64::from(u32::from_le_bytes(*last_four));
        low | (high << (8 * (bytes.len() - 4)))
    } else if let (Some(first_two), Some(last_two)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let low = u64::from(u16::from_le_bytes(*first_two));
        let high = u64::from(u16::from_le_bytes(*last_two));
        low | (high << (8 * (bytes.len() - 2)))
    } else {
        bytes.first().copied().map_or(0, u64::from)
    }
}

/// A key that is already encoded, in this process's memory.
impl Key for [u64] {
    #[inline(always)]
    fn for_each_word(&self, visit: impl FnMut(u64)) {
        self.iter().copied().for_each(visit);
    }

    #[inline(always)]
    fn matches(&self, stored: &[AtomicU64]) -> bool {
        stored.len() == self.len()
            && stored.iter().zip(self).all(|(stored, &word)| stored.load(Relaxed) == word)
    }
}

/// A key that is stored in a record.
impl Key for [AtomicU64] {
    fn for_each_word(&self, visit: impl FnMut(u64)) {
        self.iter().map(|word| word.load(Relaxed)).for_each(visit);
    }
}

/// An iterator over the parts of a stored key, which are the byte strings that it was created with.
#[derive(Clone)]
pub struct KeyParts<'a> {
    /// The words of the parts that have not been returned yet.
    remaining: &'a [AtomicU64],
}

impl<'a> KeyParts<'a> {
    #[inline(always)]
    pub(crate) fn new(stored_key: &'a [AtomicU64]) -> Self {
        KeyParts { remaining: stored_key }
    }

    /// Returns whether the words divide exactly into parts. In a damaged key, a part's length can
    /// run past the end.
    pub(crate) fn is_well_formed(&self) -> bool {
        let mut parts = self.clone();
        while parts.next().is_some() {}
        parts.remaining.is_empty()
    }
}

impl<'a> Iterator for KeyParts<'a> {
    type Item = KeyPart<'a>;

    #[inline]
    fn next(&mut self) -> Option<KeyPart<'a>> {
        let (first_word, after_first_word) = self.remaining.split_first()?;
        let first_word = first_word.load(Relaxed);
        let len = usize::from(first_word as u16);
        let suffix_words = len.saturating_sub(PREFIX_BYTES).div_ceil(8);
        let (suffix, later_parts) = after_first_word.split_at_checked(suffix_words)?;
        self.remaining = later_parts;
        Some(KeyPart { len, prefix: first_word >> LENGTH_BITS, suffix })
    }
}

/// One part of a stored key.
///
/// Its bytes can be copied out but not borrowed, because a `&[u8]` must not point into memory that
/// other processes can write.
#[derive(Clone, Copy)]
pub struct KeyPart<'a> {
    /// The length of the part in bytes.
    len: usize,
    /// The first [`PREFIX_BYTES`] bytes, as a little-endian word.
    prefix: u64,
    /// The words that hold the bytes after the prefix.
    suffix: &'a [AtomicU64],
}

impl KeyPart<'_> {
    /// Returns whether the part has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the part's bytes as little-endian words, so that a caller can search for a byte
    /// eight at a time.
    ///
    /// The first word holds at most six bytes. It and the last word are padded with zeros.
    #[inline]
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let suffix = self.suffix.iter().map(|word| word.load(Relaxed));
        std::iter::once(self.prefix).chain(suffix)
    }

    /// Appends the part's bytes to `out`.
    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        // Whole words are copied, because a word takes a single write to memory. The first `truncate` cuts
        // off the two unused bytes of the prefix's word, and the second cuts off the padding at the end.
        let start = out.len();
        out.extend_from_slice(&self.prefix.to_le_bytes());
        out.truncate(start + PREFIX_BYTES);
        for word in self.suffix {
            out.extend_from_slice(&word.load(Relaxed).to_le_bytes());
        }
        out.truncate(start + self.len);
    }

    /// Returns a copy of the part's bytes.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }
}
