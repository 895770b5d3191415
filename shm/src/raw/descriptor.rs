//! A table's descriptor: the settings and counts that the zone stores for the table.
//!
//! The descriptor is the value of the table's record in the catalogue, the zone's list of tables (see
//! `catalogue.rs`).
//!
//! ```text
//!          63                          32 31                           0
//! word 0  |  attempts to create a record |           records            |
//! word 1  | time to live, in milliseconds                               |
//! word 2  | tracking word                                               |
//! word 3  | number of the last declaration, or RETIRING                 |
//! word 4  | newest owner that has declared the table                    |
//! word 5  | newest owner of the zone when the table was seen retired    |
//! ```
//!
//! - To *declare* a table is to open it by name, creating it if necessary. Declarations are numbered across
//!   the whole zone.
//! - To *retire* a table is to remove it.
//! - An *owner* is one opening of the zone by a process. A newer owner has a higher id.
//! - The *reclaimer* makes repeated *passes* over the zone, in which it frees deleted and expired records.
//!
//! Every word is accessed with `Relaxed`, because none of them publishes other memory.

use super::memory::Memory;
use super::record::{Record, TableId};
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// The length of a descriptor in words.
pub(crate) const DESCRIPTOR_WORDS: usize = 6;

/// The position of the number of attempts in the first word.
const ATTEMPTS_SHIFT: u32 = 32;
/// What creating a record adds to the first word: one attempt and one record.
const ONE_ATTEMPT_AND_RECORD: u64 = (1 << ATTEMPTS_SHIFT) | 1;

/// Replaces the number of the last declaration once it is decided that the table will be retired.
const RETIRING: u64 = u64::MAX;

/// A copy of a descriptor's first word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TableCounts {
    /// How many times a thread has begun to create a record, modulo 2^32. Nothing subtracts from this, so if
    /// two of the reclaimer's passes see the same number, no thread has begun a record between them.
    pub(crate) attempts: u32,
    /// How many records count toward the table's limit. That includes records that are still being
    /// created, and deleted or expired records that the reclaimer has not yet unlinked from the hash
    /// table.
    pub(crate) records: u32,
}

impl TableCounts {
    #[inline]
    fn from_word(word: u64) -> TableCounts {
        TableCounts { attempts: (word >> ATTEMPTS_SHIFT) as u32, records: word as u32 }
    }

    fn to_word(self) -> u64 {
        (u64::from(self.attempts) << ATTEMPTS_SHIFT) | u64::from(self.records)
    }
}

/// A view of a table's descriptor in the zone.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor<'a> {
    /// The table's [`TableCounts`].
    counts: &'a AtomicU64,
    /// For how many milliseconds a record may go unwritten before it expires, or 0 for no expiry.
    pub(crate) ttl_millis: &'a AtomicU64,
    /// Nonzero if the table is *tracked*, which means that the zone notes which of its records change.
    /// The table's user chooses the value.
    pub(crate) tracking: &'a AtomicU64,
    /// The zone-wide number of the table's latest declaration, or [`RETIRING`].
    pub(crate) last_declaration: &'a AtomicU64,
    /// The highest id among the owners that have declared the table. `Reclaimer::is_established` checks that
    /// all older owners have gone, which after a reload means the processes with the old configuration.
    pub(crate) newest_declarer: &'a AtomicU64,
    /// The zone's last owner id when the reclaimer first saw the table retired, or 0 until then. No owner
    /// with a higher id can have the table open, so the table is out of use once the owners up to this id
    /// have gone.
    pub(crate) last_owner_at_retirement: &'a AtomicU64,
}

impl<'a> Descriptor<'a> {
    /// Views the value of a catalogue record. Returns `None` if it is too short, which is damage.
    pub(crate) fn from_record(record: Record<'a>) -> Option<Self> {
        let words: &[AtomicU64; DESCRIPTOR_WORDS] = record.value.first_chunk()?;
        let [counts, ttl_millis, tracking, last_declaration, newest_declarer, last_owner_at_retirement] =
            words;
        Some(Descriptor {
            counts,
            ttl_millis,
            tracking,
            last_declaration,
            newest_declarer,
            last_owner_at_retirement,
        })
    }

    #[inline]
    pub(crate) fn is_tracked(self) -> bool {
        self.tracking.load(Relaxed) != 0
    }

    pub(crate) fn counts(self) -> TableCounts {
        TableCounts::from_word(self.counts.load(Relaxed))
    }

    /// Sets the number of records, unless the counts are no longer `expected`. The reclaimer calls this to
    /// repair a count that was left too high by a process killed while it created or unlinked a record.
    pub(crate) fn try_correct_record_count(self, expected: TableCounts, records: u32) {
        let corrected = TableCounts { records, ..expected };
        // A failure means that a record is being created, so `records` may be out of date.
        let _ = self.counts.compare_exchange(expected.to_word(), corrected.to_word(), Relaxed, Relaxed);
    }

    /// Sets both counts to 0. No other thread may be using the table.
    pub(crate) fn reset_counts(self) {
        self.counts.store(0, Relaxed);
    }

    /// Clears the two owner ids. This is for a zone whose earlier owners have all gone, so that the old ids
    /// no longer mean anything.
    pub(crate) fn reset_owners(self) {
        self.newest_declarer.store(0, Relaxed);
        self.last_owner_at_retirement.store(0, Relaxed);
    }

    /// Notes that the table has been declared, with the number `declaration`. Returns `false` if that
    /// is too late, because the table is being retired.
    ///
    /// This and [`Descriptor::try_begin_retirement`] change the same word, so only one of two racing
    /// calls succeeds. A table is therefore never retired under a process that has just declared it.
    pub(crate) fn try_note_declaration(self, declaration: u64) -> bool {
        let previous = self.last_declaration.fetch_max(declaration.min(RETIRING - 1), Relaxed);
        previous != RETIRING
    }

    /// Decides to retire the table, if `declaration` is still its latest. Returns whether it did.
    ///
    /// The caller then deletes the table's catalogue record. In case the caller dies first, any
    /// process that finds the table retiring may delete the record too.
    pub(crate) fn try_begin_retirement(self, declaration: u64) -> bool {
        // The number is 0 while the table's creator has yet to note the first declaration.
        if declaration == 0 {
            return false;
        }
        self.last_declaration.compare_exchange(declaration, RETIRING, Relaxed, Relaxed).is_ok()
    }

    /// Returns whether it has been decided to retire the table.
    pub(crate) fn is_retiring(self) -> bool {
        self.last_declaration.load(Relaxed) == RETIRING
    }
}

impl<'a> Memory<'a> {
    /// Returns the descriptor of `table`, or `None` for the two built-in tables, `TableId::CATALOGUE` and
    /// `TableId::HOLDS`, which have none.
    pub(crate) fn descriptor(&self, table: TableId) -> Option<Descriptor<'a>> {
        // A table's id is the location of its record in the catalogue.
        let TableId(location) = table;
        Descriptor::from_record(self.record(location)?)
    }

    /// Returns whether the zone notes which records of `table` change.
    #[inline]
    pub(crate) fn is_tracked(&self, table: TableId) -> bool {
        self.descriptor(table).is_some_and(Descriptor::is_tracked)
    }

    /// Counts a record that is about to be created in `table`. Returns `false`, and counts nothing,
    /// if the table already has `limit` records. The built-in tables have no limit.
    pub(crate) fn try_increment_record_count(&self, table: TableId, limit: u32) -> bool {
        let Some(descriptor) = self.descriptor(table) else {
            return true;
        };
        let updated = descriptor.counts.fetch_update(Relaxed, Relaxed, |word| {
            let has_room = TableCounts::from_word(word).records < limit;
            has_room.then(|| word.wrapping_add(ONE_ATTEMPT_AND_RECORD))
        });
        updated.is_ok()
    }

    /// Stops counting a record of `table` that was unlinked, or that was not created after all.
    pub(crate) fn decrement_record_count(&self, table: TableId) {
        let Some(descriptor) = self.descriptor(table) else {
            return;
        };
        // A count of 0 stays as it is, because subtracting would borrow from the number of attempts.
        let _ = descriptor.counts.fetch_update(Relaxed, Relaxed, |word| {
            let has_records = TableCounts::from_word(word).records > 0;
            has_records.then(|| word - 1)
        });
    }
}
