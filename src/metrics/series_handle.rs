//! A handle to one series, which remembers where the series is in the zone and so saves the lookup on
//! each write. [`CounterSeries`](crate::CounterSeries) and its siblings are built on it.
//!
//! A *family* is all the series of one metric. A series' *words* are the 64-bit atomics in which its record
//! in the zone stores its value.

use std::sync::atomic::AtomicU64;

use shmeter_shm::RecordHandle;

use super::family::{Family, returning_word_count};
use super::labels::{Labels, with_sanitized};

/// One series of a family. The series need not exist: it may be created, expire and be created again
/// while the handle lives.
pub(super) struct SeriesHandle {
    /// The shortcut to the series' record.
    pub(super) record: RecordHandle,
    /// The label values as they are stored: valid UTF-8, and cut to the maximum length. A write creates the
    /// series from them if it does not exist.
    pub(super) label_values: Vec<Vec<u8>>,
    pub(super) family: Family,
}

impl SeriesHandle {
    /// Returns a handle to the series of `family` with `labels`. This does not create the series.
    pub(super) fn new(family: &Family, labels: impl Labels) -> SeriesHandle {
        with_sanitized(labels.values(), |key| SeriesHandle {
            record: family.series.keep(key),
            label_values: key.iter().map(|value| value.to_vec()).collect(),
            family: family.clone(),
        })
    }

    /// Applies `update` to this series' words, as [`Family::add`] does for a series that it looks up.
    #[inline(always)]
    pub(super) fn add(&self, update: impl Fn(&[AtomicU64]) + Copy) {
        // This applies `update` if the series exists, and gives the series' length in words. Otherwise it
        // gives `None`.
        let found_words = self.record.update(returning_word_count(update));
        // The slow path creates a missing series. It also handles a series that was created before its metric
        // got a `flush` setting, and so lacks the extra words that the flush needs. A record cannot grow, so
        // the write is repeated in a second series, which is flushed but never scraped.
        if self.family.needs_slow_path(found_words) {
            self.family.add_slow_path(found_words, &self.label_values, update);
        }
    }
}
