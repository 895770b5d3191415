//! [`Memory`], which gathers all the regions of a zone as slices of atomics.
//!
//! ```text
//!  heads                heap
//! +-----+      +--------+    +--------+
//! |  *--+----->| record |--->| record |      a chain, with its newest record first
//! +-----+      +--------+    +--------+
//! |  0  |                                    an empty chain
//! +-----+      +--------+
//! |  *--+----->| record |
//! +-----+      +--------+
//! ```
//!
//! A zone is a chained hash table. Each bucket is a *head*, which refers to the first record of a
//! singly linked *chain*. A *record* is a key with its value, and a *table* is a named set of records. The
//! records of all tables share the heads and the heap. The *reclaimer* is the code that frees records which
//! have expired or been deleted.
//!
//! This file only turns a `RecordRef` (a position in the heap) into a record. The other files of this folder
//! each add the methods for one task, such as allocation, to [`Memory`]. `file/layout.rs` says where the
//! regions are in the file.

use std::ops::Range;

use super::control::{AREA_COUNT, Control};
use super::hash::Seed;
use super::record::{GRANULE_WORDS, Record, RecordRef, TableId};
use super::slot::Slot;
use crate::sync::{AtomicU32, AtomicU64, prefetch};

/// The regions of a zone, with the constants that are needed to interpret them.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    pub(crate) control: &'a Control,
    /// An entry for each thread, in which it shows the reclaimer that it is using records. See `slot.rs`.
    pub(crate) slots: &'a [Slot],
    /// The [`RecordRef`] of the first record in each chain.
    pub(crate) heads: &'a [AtomicU32],
    /// A bit for each granule (32 bytes) of the heap, which is set while the granule is allocated.
    pub(crate) used_map: &'a [AtomicU64],
    /// A bit for each granule of the heap, which is set if the record that starts there may have changed
    /// since a consumer, such as a flush, last took its value. See `changes.rs`.
    pub(crate) changed_map: &'a [AtomicU64],
    /// The space in which records are allocated.
    pub(crate) heap: &'a [AtomicU64],
    pub(crate) sections: Sections,
    /// Where each area of the heap ends, as the index of the first 2 KiB block after it. The first area is
    /// for any record, and the others are reserves for records of higher priorities. See `heap.rs`.
    pub(crate) area_ends: [u32; AREA_COUNT],
    pub(crate) seed: Seed,
}

impl<'a> Memory<'a> {
    /// Returns the record at `location`, or `None` if `location` is null or the record does not lie
    /// within the heap.
    #[inline(always)]
    pub(crate) fn record(&self, location: RecordRef) -> Option<Record<'a>> {
        Record::parse(location, self.heap_from(location)?)
    }

    /// Returns the words from `location` to the end of the heap.
    #[inline(always)]
    pub(super) fn heap_from(&self, location: RecordRef) -> Option<&'a [AtomicU64]> {
        self.heap.get(location.granule() * GRANULE_WORDS..)
    }

    /// Starts loading the record at `location` into the CPU's cache.
    #[inline(always)]
    pub(crate) fn prefetch_record(&self, location: RecordRef) {
        if let Some(first_word) = self.heap.get(location.granule() * GRANULE_WORDS) {
            prefetch(first_word);
        }
    }
}

/// How the heads are divided among the three kinds of record.
///
/// ```text
/// | hold counters |             records of users' tables             | catalogue |
/// ```
///
/// - A *hold counter* counts one process's open requests for one series of an in-flight gauge. Each process
///   has its own, so that a dead process's requests stop counting (see `hold.rs`).
/// - *Users' tables* are those that the callers of this crate declare.
/// - The *catalogue* has a record that describes each table.
///
/// With separate sections, the hold counters and the tables can be listed without walking every record.
/// The order matters too, because the reclaimer goes through the heads in order. It must not expire a series
/// that has open requests, so it reads the hold counters first. It removes a table's description only once
/// the table is empty, so the catalogue comes last.
#[derive(Clone, Copy)]
pub(crate) struct Sections {
    pub(crate) hold_heads: usize,
    pub(crate) record_heads: usize,
    pub(crate) catalogue_heads: usize,
}

impl Sections {
    /// Returns the indexes of the heads for hold counters.
    #[inline(always)]
    pub(crate) fn holds(self) -> Range<usize> {
        0..self.hold_heads
    }

    /// Returns the indexes of the heads for the records of users' tables.
    #[inline(always)]
    pub(crate) fn records(self) -> Range<usize> {
        self.hold_heads..self.hold_heads + self.record_heads
    }

    /// Returns the indexes of the heads for the catalogue, whose records describe the tables.
    #[inline(always)]
    pub(crate) fn catalogue(self) -> Range<usize> {
        let start = self.records().end;
        start..start + self.catalogue_heads
    }

    /// Returns the indexes of the heads that the records of `table` are spread over.
    #[inline(always)]
    pub(super) fn for_table(self, table: TableId) -> Range<usize> {
        match table {
            TableId::CATALOGUE => self.catalogue(),
            TableId::HOLDS => self.holds(),
            _ => self.records(),
        }
    }
}
