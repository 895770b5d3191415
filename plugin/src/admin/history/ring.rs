//! A fixed number of slots in shared memory, in which new entries overwrite the oldest.
//!
//! Each entry has a number, and entry `n` is in slot `n % slot_count`. A slot is one record of a table:
//!
//! ```text
//! word 0     the number of the entry
//! word 1     a checksum of the number and the contents
//! word 2...  the contents, encoded with postcard and padded with zeros
//! ```
//!
//! No lock guards a slot. A slot that is half written fails its checksum and reads as empty, so killing a
//! process loses at most the one entry that it was writing. The checksum also makes `Relaxed` enough.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rapidhash::v3::rapidhash_v3;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shmeter::shm::{Create, InsertError, Priority, Table, TableOptions, Zone};

const HEADER_WORDS: usize = 2;
const WORD_BYTES: usize = size_of::<u64>();
/// How often a slot that fails its checksum is read, in case another process is writing it just then.
const READ_ATTEMPTS: usize = 3;

/// An entry that can be made smaller by leaving out its least important part.
pub(super) trait Shrink {
    /// Makes the entry smaller, or returns `false` if nothing more can be left out.
    fn shrink(&mut self) -> bool;
}

/// A ring of entries of the type `T`.
pub(super) struct Ring<T> {
    table: Table,
    slot_count: u64,
    slot_words: usize,
    entry_type: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned + Shrink> Ring<T> {
    /// Opens the ring called `name`, creating it if necessary.
    pub(super) fn open(
        zone: &Zone,
        name: &str,
        slot_count: u64,
        slot_words: usize,
    ) -> Result<Ring<T>, InsertError> {
        let table = zone.table(name, slot_words, TableOptions::default())?;
        Ok(Ring { table, slot_count, slot_words, entry_type: PhantomData })
    }

    /// Stores as much of `entry` as fits in a slot.
    pub(super) fn write(&self, number: u64, mut entry: T) {
        let mut contents = vec![0; (self.slot_words - HEADER_WORDS) * WORD_BYTES];
        while postcard::to_slice(&entry, &mut contents).is_err() {
            if !entry.shrink() {
                return;
            }
        }
        let mut words = vec![number, checksum(number, &contents)];
        words.extend(contents.as_chunks().0.iter().copied().map(u64::from_le_bytes));

        let create = Create::default().priority(Priority::Essential);
        // The file has room for every slot of every ring, so this fails only if the file is damaged.
        let _ = self.table.upsert(&self.key(number), create, |slot, _| {
            for (stored, &word) in slot.iter().zip(&words) {
                stored.store(word, Relaxed);
            }
        });
    }

    /// Returns the entry `number`, unless it was never written or has been overwritten.
    pub(super) fn read(&self, number: u64) -> Option<T> {
        let copy = |slot: &[AtomicU64]| slot.iter().map(|word| word.load(Relaxed)).collect::<Vec<u64>>();
        for _ in 0..READ_ATTEMPTS {
            let words = self.table.read(&self.key(number), copy)?;
            let (&[stored_number, stored_checksum], contents) = words.split_first_chunk::<HEADER_WORDS>()?;
            if stored_number != number {
                return None;
            }
            let contents: Vec<u8> = contents.iter().flat_map(|word| word.to_le_bytes()).collect();
            if checksum(number, &contents) == stored_checksum {
                return postcard::from_bytes(&contents).ok();
            }
            std::thread::yield_now();
        }
        None
    }

    /// Returns the number of the entry that was last written to the first slot, even if that entry is half written.
    pub(super) fn number_in_first_slot(&self) -> Option<u64> {
        self.table.read(&self.key(0), |slot| slot.first().map(|number| number.load(Relaxed)))?
    }

    fn key(&self, number: u64) -> [[u8; WORD_BYTES]; 1] {
        [(number % self.slot_count).to_le_bytes()]
    }
}

/// The output of rapidhash's `v3` is fixed, so every release computes the same checksum.
fn checksum(number: u64, contents: &[u8]) -> u64 {
    rapidhash_v3(contents) ^ number
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Shrink for String {
        fn shrink(&mut self) -> bool {
            self.pop().is_some()
        }
    }

    /// Opens a ring of 3 slots, each with room for a length and 7 characters.
    fn small_ring(folder: &tempfile::TempDir) -> Ring<String> {
        let zone = Zone::open(folder.path().join("zone"), 1 << 20).unwrap();
        Ring::open(&zone, "test", 3, HEADER_WORDS + 1).unwrap()
    }

    #[test]
    fn new_entries_overwrite_the_oldest_and_a_long_entry_is_cut() {
        let folder = tempfile::tempdir().unwrap();
        let ring = small_ring(&folder);
        for (number, text) in [(10, "a"), (11, "b"), (13, "0123456789")] {
            ring.write(number, text.to_owned());
        }
        let entries = [10, 11, 12, 13].map(|number| ring.read(number));
        assert_eq!(entries, [None, Some("b".to_owned()), None, Some("0123456".to_owned())]);
    }

    #[test]
    fn a_slot_that_was_left_half_written_reads_as_empty() {
        let folder = tempfile::tempdir().unwrap();
        let ring = small_ring(&folder);
        ring.write(1, "old".to_owned());
        // A process is killed after the first word of entry 4, which has the same slot.
        ring.table.update(&ring.key(4), |slot| slot[0].store(4, Relaxed));
        assert_eq!([ring.read(1), ring.read(4)], [None, None]);
        ring.write(4, "new".to_owned());
        assert_eq!(ring.read(4).as_deref(), Some("new"));
    }
}
