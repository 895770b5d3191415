//! Change tracking: which records have been written since their values were last taken.
//!
//! This lets a consumer, such as a flush to Redis, visit only the records that have changed. It applies only
//! to the tables for which `Table::track` has turned it on, which are *tracked*.
//!
//! Records are allocated in *granules* of 32 bytes. The *changed map* has a bit for each granule, so one word
//! of the map covers a *block* of 64 granules. A record is *marked* when the bit of its first granule is set.
//!
//! A write makes a record *touched*. The *reclaimer*, which expires and frees records, makes it *idle* again
//! on its next *pass* over all the records. `record.rs` describes those states.
//!
//! 1. A writer marks a record when it creates it, or when it makes an idle record touched, so that
//!    the change shows promptly. Further writes to the touched record do not mark it.
//! 2. The reclaimer marks the record again when it makes it idle or finds it deleted. So the change is
//!    taken even if its writer was killed after touching the record and before marking it.
//! 3. The consumer, which runs in the reclaimer, takes the record's value. The mark is cleared only
//!    between two of the reclaimer's passes, because during a pass a write to the record may still be in
//!    progress, and the value that was taken may lack that write.
//!
//! A marked record is neither expired nor freed, so its final value is always taken.

use super::control::BLOCK_GRANULES;
use super::heap::BlockBits;
use super::memory::Memory;
use super::record::{Record, RecordRef, TableId};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, pause};

impl<'a> Memory<'a> {
    /// Marks the record at `location` as changed.
    pub(crate) fn mark_changed(&self, location: RecordRef) {
        let bit = BlockBits::first_granule_of(location);
        if let Some(marks) = self.changed_map.get(bit.block) {
            // Release pairs with the Acquire operations in `take_changed` and `clear_mark`. The
            // consumer reaches the record through this bit, and not through the hash table.
            marks.fetch_or(bit.mask, Release);
        }
    }

    /// Marks the record at `location` as changed if `table`, which it belongs to, is tracked.
    #[cold]
    pub(crate) fn mark_changed_if_tracked(&self, table: TableId, location: RecordRef) {
        if self.is_tracked(table) {
            self.mark_changed(location);
        }
    }

    pub(crate) fn is_marked_changed(&self, location: RecordRef) -> bool {
        let bit = BlockBits::first_granule_of(location);
        self.changed_map.get(bit.block).is_some_and(|marks| marks.load(Relaxed) & bit.mask != 0)
    }

    pub(crate) fn is_any_marked_changed(&self) -> bool {
        self.changed_map.iter().any(|marks| marks.load(Relaxed) != 0)
    }

    /// Passes each marked record to `take`, starting at `first_block` and wrapping around the heap.
    /// Only the reclaimer may call this.
    ///
    /// If `take` returns `true`, the record's mark is cleared. A touched record keeps its mark even
    /// then, because further writes to it would not mark it again.
    pub(crate) fn take_changed(&self, first_block: usize, mut take: impl FnMut(Record<'a>) -> bool) {
        let from_first_block = self.changed_map.iter().enumerate().skip(first_block);
        let before_first_block = self.changed_map.iter().enumerate().take(first_block);
        for (block, marks) in from_first_block.chain(before_first_block) {
            // Acquire pairs with the Release in `mark_changed`.
            let mut unvisited = marks.load(Acquire);
            while unvisited != 0 {
                let bit = unvisited.trailing_zeros() as usize;
                let record = self.record(RecordRef::from_granule(block * BLOCK_GRANULES + bit));
                // Only a corrupted zone has a mark where there is no record. Such a mark is dropped.
                let is_taken = record.is_none_or(&mut take);
                if is_taken && !is_touched(record) {
                    // The crash tests kill or stop the process here. In other builds, `pause` does nothing.
                    pause("reclaim.change_taken");
                    clear_mark(marks, 1 << bit, record);
                }
                // This clears the lowest bit that is set.
                unvisited &= unvisited - 1;
            }
        }
    }
}

/// Clears `mask` in `marks`, which is the mark of `record`, without losing the mark of a writer that
/// touches the record at the same moment.
#[inline]
fn clear_mark(marks: &AtomicU64, mask: u64, record: Option<Record<'_>>) {
    // Acquire pairs with the Release in `mark_changed`. If this clears a mark that a writer has just
    // set, the check below sees that the writer touched the record, and puts the mark back.
    marks.fetch_and(!mask, Acquire);
    if is_touched(record) {
        marks.fetch_or(mask, Relaxed);
    }
}

#[inline]
fn is_touched(record: Option<Record<'_>>) -> bool {
    record.is_some_and(|record| record.state().is_touched())
}
