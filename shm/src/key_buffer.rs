//! [`KeyBuffer`], in which a write keeps its key's encoded words, so that it encodes the key only once to both
//! hash and compare it.

use std::mem::MaybeUninit;

use crate::raw::hash::KeyHasher;
use crate::raw::key::Key;

/// The most words that a buffer holds.
const CAPACITY: usize = 32;

/// Space for an encoded key. It is not initialized, because clearing it would add a tenth to the time of a write.
pub(crate) struct KeyBuffer([MaybeUninit<u64>; CAPACITY]);

impl KeyBuffer {
    #[inline(always)]
    pub(crate) fn new() -> KeyBuffer {
        KeyBuffer([MaybeUninit::uninit(); CAPACITY])
    }

    /// Adds all the words of `key` to `hasher`. Returns those words too, unless there are too many for the buffer.
    #[inline(always)]
    pub(crate) fn encode(&mut self, key: &impl Key, hasher: &mut KeyHasher) -> Option<&[u64]> {
        let mut word_count = 0;
        key.for_each_word(
            #[inline(always)]
            |word| {
                hasher.add(word);
                // Wrapping around is cheaper than checking for room.
                self.0[word_count % CAPACITY].write(word);
                word_count += 1;
            },
        );
        let written = self.0.get(..word_count)?;
        // SAFETY: the closure has initialized the first `word_count` elements, and a `MaybeUninit<u64>` has the
        // layout of a `u64`.
        Some(unsafe { std::slice::from_raw_parts(written.as_ptr().cast(), written.len()) })
    }
}
