//! The map of changes: a bit for each record of a tracked table that has yet to be taken.
//!
//! A writer marks a record that it creates or wakes, so that the change shows promptly. The sweep
//! marks it again as it turns it idle or finds it deleted, and that mark is the one that counts: it
//! does not depend on a writer living, and it is cleared only between passes, when every write that
//! it stands for is done. A marked record is neither expired nor freed.

use super::Memory;
use super::heap::BLOCK;
use super::record::{Record, Ref, TableId};
use crate::sync::{AtomicU64, Ordering::*, pause};

impl<'a> Memory<'a> {
    fn mark_of(&self, at: Ref) -> Option<(&'a AtomicU64, u64)> {
        Some((self.changed.get(at.granule() / BLOCK)?, 1 << (at.granule() % BLOCK)))
    }

    pub(crate) fn mark(&self, at: Ref) {
        if let Some((block, bit)) = self.mark_of(at) {
            // Release pairs with the Acquire in `take_changed`, which reaches the record this way.
            block.fetch_or(bit, Release);
        }
    }

    #[cold]
    pub(crate) fn mark_if_tracked(&self, table: TableId, at: Ref) {
        if self.descriptor(table).is_some_and(|table| table.tracked.load(Relaxed) != 0) {
            self.mark(at);
        }
    }

    pub(crate) fn is_marked(&self, at: Ref) -> bool {
        self.mark_of(at).is_some_and(|(block, bit)| block.load(Relaxed) & bit != 0)
    }

    /// Offers each marked record, starting at the block `from` and wrapping round. Clears the mark of
    /// one that is taken, unless it is touched, since its writers would not mark it again.
    /// For the reclaimer alone.
    pub(crate) fn take_changed(&self, from: usize, mut take: impl FnMut(Record<'a>) -> bool) {
        let blocks = || self.changed.iter().enumerate();
        for (index, block) in blocks().skip(from).chain(blocks().take(from)) {
            let mut marks = block.load(Acquire);
            while marks != 0 {
                let bit = marks.trailing_zeros() as usize;
                let record = self.record(Ref::of_granule(index * BLOCK + bit));
                let is_touched = || record.is_some_and(|record| record.state().is_touched());
                if record.is_none_or(&mut take) && !is_touched() {
                    pause("reclaim.change_taken");
                    // Acquire pairs with the Release in `mark`: a writer whose mark this clears is seen.
                    block.fetch_and(!(1 << bit), Acquire);
                    if is_touched() {
                        block.fetch_or(1 << bit, Relaxed);
                    }
                }
                marks &= marks - 1;
            }
        }
    }
}
