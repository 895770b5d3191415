//! The hash index: finding a record by its key, and taking a record out of its chain.
//!
//! A *record* is a key with its value, such as one series, and belongs to a *table*, such as one metric's
//! series. A key's hash chooses a *head*, which refers to the first record of a linked list, the *chain*.
//!
//! ```text
//! head ---> newest record ---> older record ---> oldest record ---> null
//! ```
//!
//! Two rules keep the chains correct without locks. New records are only ever pushed at the head
//! (see `insert.rs`), and only the reclaimer, of which a zone has one, unlinks records. No thread can
//! therefore insert after a record that is being unlinked, and links need none of the deletion marks
//! that lock-free lists usually have.
//!
//! To keep records from being freed under it, the caller of a method that reads records must be the
//! reclaimer, or be *pinned*: it has shown in the zone that it is using records (see `epoch.rs`).
//!
//! A record is *dead* once it has been deleted or has expired, and *live* until then. A dead record stays
//! in its chain until the reclaimer unlinks it.

use std::ops::Range;

use super::hash::KeyHash;
use super::key::Key;
use super::memory::Memory;
use super::record::{Record, RecordRef, TableId, Touch};
use crate::sync::Ordering::{AcqRel, Acquire};
use crate::sync::{AtomicU32, AtomicU64, pause};

impl<'a> Memory<'a> {
    /// Returns the index of the head for a key of `table` that has the given hash.
    #[inline(always)]
    pub(crate) fn head_index(&self, table: TableId, hash: KeyHash) -> usize {
        head_index_in(self.sections.for_table(table), hash)
    }

    /// Returns the head for a key that has the given hash, and belongs to one of the users' tables.
    #[inline(always)]
    pub(crate) fn user_head(&self, hash: KeyHash) -> Option<&'a AtomicU32> {
        self.heads.get(head_index_in(self.sections.records(), hash))
    }

    /// Returns the head of the chain that `key` belongs in. The caller need not be pinned.
    #[inline(always)]
    pub(crate) fn head<K: Key + ?Sized>(&self, table: TableId, key: &K) -> Option<&'a AtomicU32> {
        let hash = self.seed.hash(table, key);
        self.heads.get(self.head_index(table, hash))
    }

    /// Finds the live record of `key`. To write to the record, pass it to [`Memory::touch`] first.
    #[inline(always)]
    pub(crate) fn find<K: Key + ?Sized>(&self, table: TableId, key: &K) -> Option<Record<'a>> {
        // Acquire pairs with the compare-and-swap that last changed the head, in `upsert` or `unlink`.
        let first = RecordRef(self.head(table, key)?.load(Acquire));
        self.search_chain(first, table, key)
    }

    /// Finds the live record of the encoded `key` in the chain at `head`, [touches](Memory::touch) the record, and
    /// returns its value.
    ///
    /// Most writes are to the first record of a chain, and find that record touched already. Only that case is
    /// inlined.
    #[inline(always)]
    pub(crate) fn value_to_write(
        &self,
        head: &AtomicU32,
        table: TableId,
        key: &[u64],
    ) -> Option<&'a [AtomicU64]> {
        // Acquire is as in `find`.
        let first = self.record(RecordRef(head.load(Acquire)))?;
        if has_key(first, table, key) && first.state().is_touched() {
            pause("write.touched");
            return Some(first.value);
        }
        self.search_for_value_to_write(head, table, key)
    }

    /// Does what [`Memory::value_to_write`] does, for any record of the chain and a key in any form.
    #[inline(never)]
    pub(crate) fn search_for_value_to_write<K: Key + ?Sized>(
        &self,
        head: &AtomicU32,
        table: TableId,
        key: &K,
    ) -> Option<&'a [AtomicU64]> {
        // Acquire is as in `find`.
        let first = RecordRef(head.load(Acquire));
        // Only the newest record of a key can be alive (see `search_chain`), and `touch` refuses a dead record.
        let newest = self.chain(first).find(|&record| has_key(record, table, key))?;
        Some(self.touch(newest)?.value)
    }

    /// Finds the live record of `key` in the chain that starts at `first`.
    ///
    /// Most searches end at the first record. Only that comparison is inlined, so that those searches
    /// do not pay for setting up the loop over the rest.
    #[inline(always)]
    pub(super) fn search_chain<K: Key + ?Sized>(
        &self,
        first: RecordRef,
        table: TableId,
        key: &K,
    ) -> Option<Record<'a>> {
        let mut record = self.record(first)?;
        if !has_key(record, table, key) {
            let location = self.search_rest_of_chain(record.next(), table, key);
            record = self.record(location)?;
        }
        // A key gets a new record only after its older record has become dead. So if the newest match
        // is dead, every other match is dead too, and the search can stop.
        (!record.state().is_dead()).then_some(record)
    }

    /// Returns the first record from `start` on that has `key`, dead or alive, or else null.
    #[inline(never)]
    fn search_rest_of_chain<K: Key + ?Sized>(&self, start: RecordRef, table: TableId, key: &K) -> RecordRef {
        let found = self.chain(start).find(|&record| has_key(record, table, key));
        found.map_or(RecordRef::NULL, |record| record.location)
    }

    /// Prepares `record` for a write by marking it as recently written. Returns the record, or `None` if it
    /// is dead and must not be written.
    ///
    /// A record without that mark is *idle*. The reclaimer expires only idle records, so this one cannot
    /// expire during the write. If the record was idle and its table tracks changes, this also sets the
    /// record's bit in the zone's changed map, where a flush finds it (see `changes.rs`).
    #[inline(always)]
    pub(crate) fn touch(&self, record: Record<'a>) -> Option<Record<'a>> {
        // Each `pause` names a point at which the crash tests can kill or stop the process. Outside those
        // tests it does nothing.
        match record.touch() {
            Touch::AlreadyTouched => {}
            Touch::WasIdle => {
                pause("write.touched_idle");
                self.mark_changed_if_tracked(record.table(), record.location);
            }
            Touch::Dead => return None,
        }
        pause("write.touched");
        Some(record)
    }

    /// Takes `record` out of the chain at `head_index`. Only the reclaimer may call this.
    ///
    /// The record keeps its own link, so a thread that has reached it can go on along the chain.
    /// Returns `false` if the record is not in that chain, which only damage can cause.
    pub(crate) fn unlink(&self, head_index: usize, record: Record<'a>) -> bool {
        let Some(head) = self.heads.get(head_index) else {
            return false;
        };
        // Acquire, here and in the compare-and-swap, pairs with the Release in `upsert`.
        let mut first = RecordRef(head.load(Acquire));
        if first == record.location {
            // Release pairs with the Acquire loads of the head in lookups and walks, so that they see
            // the next record fully initialized, as this thread does.
            match head.compare_exchange(first.0, record.next().0, AcqRel, Acquire) {
                Ok(_) => return true,
                // Another thread has pushed a new record, so `record` now has a predecessor.
                Err(new_first) => first = RecordRef(new_first),
            }
        }
        let Some(predecessor) = self.chain(first).find(|candidate| candidate.next() == record.location)
        else {
            return false;
        };
        predecessor.set_next(record.next());
        true
    }
}

#[inline(always)]
fn head_index_in(section: Range<usize>, hash: KeyHash) -> usize {
    let head_count = (section.end - section.start) as u128;
    // This scales the hash from 0..2^64 down to 0..head_count, which is cheaper than a division.
    let offset = (u128::from(hash.0) * head_count) >> 64;
    section.start + offset as usize
}

/// Returns whether `record` has `key` in `table`. One chain can hold records of several tables.
#[inline(always)]
fn has_key<K: Key + ?Sized>(record: Record<'_>, table: TableId, key: &K) -> bool {
    record.table() == table && key.matches(record.key)
}
