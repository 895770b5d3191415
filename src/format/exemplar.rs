//! The latest exemplar of each series, or of each bucket of a histogram's.
//!
//! ```text
//! key:  | the series' labels | bucket |     value:  | checksum | value | time | length | text ... |
//! ```
//!
//! They are in a table of their own, so a metric keeps its values when it gains or loses them. Writers
//! just store the words. One that is torn fails its checksum and is left out, until the next mends it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::util::millis::Millis;

pub(crate) const MAX_TEXT_BYTES: usize = 96;
pub(crate) const HEAD_WORDS: usize = 4;
pub(crate) const WORDS: usize = HEAD_WORDS + MAX_TEXT_BYTES / 8;

pub(crate) struct Exemplar {
    pub(crate) value: f64,
    pub(crate) time: Millis,
    pub(crate) text: String,
}

pub(crate) fn checksum(words: &[u64; WORDS]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(words.map(u64::to_le_bytes)[1..].as_flattened())
}

impl Exemplar {
    pub(crate) fn read(words: &[AtomicU64]) -> Option<Exemplar> {
        let words = words.first_chunk::<WORDS>()?.each_ref().map(|word| word.load(Relaxed));
        let [sum, value, time, length, text @ ..] = words;
        let text = text.map(u64::to_le_bytes);
        let text = std::str::from_utf8(text.as_flattened().get(..length as usize)?).ok()?;
        (sum == checksum(&words)).then(|| Exemplar {
            value: f64::from_bits(value),
            time: Millis(time as i64),
            text: text.into(),
        })
    }
}
