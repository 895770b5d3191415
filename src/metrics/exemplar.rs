//! Writing the latest exemplar of a series. [`crate::format::exemplar`] has the layout.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shmeter_shm::{Create, Table};
use smallvec::SmallVec;

use super::labels::{with_cut_to, with_sanitized};
use crate::format::exemplar::{HEAD_WORDS, MAX_TEXT_BYTES, WORDS, checksum};
use crate::format::limits::MAX_LABELS;
use crate::util::clock::Clock;

/// OpenMetrics allows 128 characters for the label's name and value together.
pub(super) const MAX_NAME_BYTES: usize = 32;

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
        with_sanitized(labels, |labels| {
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
