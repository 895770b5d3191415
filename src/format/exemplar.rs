//! How an exemplar is stored. An exemplar is one recent write, together with a piece of text such as a
//! trace id. The zone keeps the latest for each series of a counter, and for each bucket of a histogram.
//!
//! ```text
//! key:    | the series' label values | bucket index (one byte; 0 for a counter) |
//! value:  | checksum | value (f64) | time (ms) | length of text | text (12 words, little-endian) |
//! ```
//!
//! Exemplars are records in another table of the zone than the metric's series, so a metric keeps its values
//! when exemplars are turned on or off.
//!
//! Writers store a record's 64-bit words one by one, with no lock. A record can therefore be *torn*: a
//! mixture of two exemplars, because writers raced or one was killed halfway. A torn record fails its
//! checksum and is left out of scrapes, until the next write replaces it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::util::millis::Millis;

/// The longest name that an exemplar's label may have. OpenMetrics allows 128 characters for the name
/// and the text together.
pub(crate) const MAX_LABEL_NAME_BYTES: usize = 32;
/// The longest text that an exemplar can hold.
pub(crate) const MAX_TEXT_BYTES: usize = 96;

// The index of each word in a record's value.
const CHECKSUM: usize = 0;
const VALUE: usize = 1;
const TIME: usize = 2;
const TEXT_LENGTH: usize = 3;
const TEXT_START: usize = 4;

/// The number of words in a record's value.
pub(crate) const WORDS: usize = TEXT_START + MAX_TEXT_BYTES / 8;

/// An exemplar that has been read from the zone.
pub(crate) struct Exemplar {
    /// The amount that was added to the counter, or the value that the histogram observed.
    pub(crate) value: f64,
    /// When the write happened.
    pub(crate) time: Millis,
    /// The value of the exemplar's label.
    pub(crate) text: String,
}

impl Exemplar {
    /// Reads the exemplar in a record's value. Returns `None` if the record is torn or not yet written.
    pub(crate) fn read(record: &[AtomicU64]) -> Option<Exemplar> {
        let record = record.first_chunk::<WORDS>()?;
        let words = record.each_ref().map(|word| word.load(Relaxed));
        if words[CHECKSUM] != checksum(&words) {
            return None;
        }
        let bytes = words.map(u64::to_le_bytes);
        let padded_text = bytes[TEXT_START..].as_flattened();
        let text = padded_text.get(..words[TEXT_LENGTH] as usize)?;
        let Ok(text) = std::str::from_utf8(text) else {
            return None;
        };
        Some(Exemplar {
            value: f64::from_bits(words[VALUE]),
            time: Millis(words[TIME] as i64),
            text: text.to_owned(),
        })
    }
}

/// An exemplar that is ready to be stored.
pub(crate) struct EncodedExemplar {
    words: [u64; WORDS],
}

impl EncodedExemplar {
    /// Encodes an exemplar. `text` should be UTF-8, and already cut to [`MAX_TEXT_BYTES`].
    #[inline]
    pub(crate) fn new(value: f64, time: Millis, text: &[u8]) -> EncodedExemplar {
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        let mut words = [0; WORDS];
        words[VALUE] = value.to_bits();
        words[TIME] = time.0 as u64;
        words[TEXT_LENGTH] = text.len() as u64;
        for (index, &byte) in text.iter().enumerate() {
            let shift = (index % 8) * 8;
            words[TEXT_START + index / 8] |= u64::from(byte) << shift;
        }
        words[CHECKSUM] = checksum(&words);
        EncodedExemplar { words }
    }

    /// Overwrites a record's value with this exemplar.
    #[inline]
    pub(crate) fn store_in(&self, record: &[AtomicU64]) {
        for (target, &word) in record.iter().zip(&self.words) {
            target.store(word, Relaxed);
        }
    }
}

/// Hashes all the words of a record's value except the first, which holds the checksum.
fn checksum(words: &[u64; WORDS]) -> u64 {
    let bytes = words.map(u64::to_le_bytes);
    xxhash_rust::xxh3::xxh3_64(bytes[CHECKSUM + 1..].as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exemplar_reads_back_unless_one_of_its_words_has_changed() {
        let record = [const { AtomicU64::new(0) }; WORDS];
        assert!(Exemplar::read(&record).is_none());

        EncodedExemplar::new(0.25, Millis(1234), b"a trace id").store_in(&record);
        let exemplar = Exemplar::read(&record).unwrap();
        assert_eq!(exemplar.value, 0.25);
        assert_eq!(exemplar.time, Millis(1234));
        assert_eq!(exemplar.text, "a trace id");

        for word in &record {
            word.fetch_xor(1, Relaxed);
            assert!(Exemplar::read(&record).is_none());
            word.fetch_xor(1, Relaxed);
        }
    }
}
