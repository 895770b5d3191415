//! The latest exemplar of each series, or of each bucket of a histogram's.
//!
//! ```text
//! key:  | the series' labels | bucket |     value:  | checksum | value | time | length | text ... |
//! ```
//!
//! They are in a table of their own, so a metric keeps its values when it gains or loses them. Writers
//! just store the words. One that is torn fails its checksum and is left out, until the next mends it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shmeter_shm::{Create, Table};
use smallvec::SmallVec;

use super::labels::{with_clean, with_cut_to};
use super::spec::MAX_LABELS;
use crate::store::{Clock, Millis};

/// OpenMetrics allows 128 characters for the label's name and value together.
pub(super) const MAX_NAME_BYTES: usize = 32;
const MAX_TEXT_BYTES: usize = 96;
const HEAD_WORDS: usize = 4;
pub(crate) const WORDS: usize = HEAD_WORDS + MAX_TEXT_BYTES / 8;

pub(crate) struct Exemplar {
    pub(crate) value: f64,
    pub(crate) time: Millis,
    pub(crate) text: String,
}

fn checksum(words: &[u64; WORDS]) -> u64 {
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

#[derive(Debug)]
pub(crate) struct Exemplars {
    pub(super) table: Table,
    pub(super) limit: u32,
}

impl Exemplars {
    /// Keeps none for an empty `text`, or for a write that went to an overflow series.
    pub(super) fn keep(
        &self,
        series: &Table,
        labels: &[impl AsRef<[u8]>],
        bucket: usize,
        value: f64,
        text: &[u8],
    ) {
        if text.is_empty() {
            return;
        }
        let mut words = [0; WORDS];
        with_cut_to(MAX_TEXT_BYTES, &[text], |text| {
            for (at, &byte) in text.iter().copied().flatten().enumerate() {
                words[HEAD_WORDS + at / 8] |= u64::from(byte) << (at % 8 * 8);
                words[HEAD_WORDS - 1] += 1;
            }
        });
        (words[1], words[2]) = (value.to_bits(), Clock::default().now().0 as u64);
        words[0] = checksum(&words);
        let store =
            |own: &[AtomicU64]| own.iter().zip(words).for_each(|(own, word)| own.store(word, Relaxed));
        with_clean(labels, |labels| {
            let bucket = [bucket as u8];
            let key: SmallVec<[&[u8]; MAX_LABELS + 1]> =
                labels.iter().copied().chain([&bucket[..]]).collect();
            if self.table.update(&key, store).is_none() && series.read(labels, |_| ()).is_some() {
                // An exemplar that finds no room is no loss of a count.
                let _ = self.table.upsert(&key, Create::default().limit(self.limit), |own, _| store(own));
            }
        });
    }
}
