//! Numbers that the driver and the workers share, and that outlive a killed worker.
//!
//! The numbers are in a zone of their own, which nothing reclaims. Changing one takes no system call. That matters
//! because a signal takes effect when a system call returns, so the faults would gather at those calls.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use shmeter_shm::{Create, RecordHandle, TableOptions, Zone};

const FILE_SIZE: u64 = 1 << 20;
/// Each array is the only record of its table.
const RECORD_KEY: &[&[u8]] = &[];

/// A campaign's shared memory, which holds named arrays of numbers.
pub struct Board {
    zone: Zone,
}

impl Board {
    pub(crate) fn open(folder: &Path) -> Board {
        Board { zone: Zone::open(folder.join("board"), FILE_SIZE).unwrap() }
    }

    /// Opens the array called `name`, whose numbers start at 0. Every process must give the same `length`.
    pub fn array(&self, name: &str, length: usize) -> SharedArray {
        let table = self.zone.table(name, length, TableOptions::default()).unwrap();
        table.upsert(RECORD_KEY, Create::default(), |_, _| ()).unwrap();
        SharedArray { record: table.keep(RECORD_KEY) }
    }
}

/// An array of atomic numbers on a [`Board`]. Every access is sequentially consistent.
pub struct SharedArray {
    record: RecordHandle,
}

impl SharedArray {
    /// Returns the number at `index`.
    pub fn get(&self, index: usize) -> u64 {
        self.with_word(index, |word| word.load(SeqCst))
    }

    /// Replaces the number at `index`, and returns the previous one.
    pub fn set(&self, index: usize, value: u64) -> u64 {
        self.with_word(index, |word| word.swap(value, SeqCst))
    }

    /// Adds to the number at `index`, and returns the previous one.
    pub fn add(&self, index: usize, amount: u64) -> u64 {
        self.with_word(index, |word| word.fetch_add(amount, SeqCst))
    }

    fn with_word(&self, index: usize, access: impl FnOnce(&AtomicU64) -> u64) -> u64 {
        self.record.update(|words| access(&words[index])).expect("nothing removes an array")
    }
}
