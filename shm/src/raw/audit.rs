//! The audit, which finds leaked space: space that is allocated but belongs to no record.
//!
//! Space leaks when a writer dies between allocating a record and *publishing* it (linking it into the
//! hash table), and when a reclaimer dies between unlinking a record and freeing it. The *reclaimer* is
//! the one party per zone that removes records and frees their space. It finds leaked space in four steps:
//!
//! 1. A writer normally frees a record that it allocated but does not publish, as when another writer
//!    creates the same key first. The reclaimer tells writers to stop doing so, and waits until they have
//!    all noticed. From then on, only the reclaimer frees space. Otherwise a writer could free space after
//!    step 2, and the audit would take that space for a leak and free it again.
//! 2. It copies the used map, which has a bit for each allocated granule (32 bytes) of the heap.
//! 3. It waits until every writer that was creating a record has finished or died. Each record in the copy
//!    is then either published or leaked.
//! 4. During its next sweep over all records, it crosses off each record's granules in the copy.
//!
//! What is left in the copy has leaked, and is freed. `sweep.rs` drives these steps. This file has
//! the copy, which the integrity check of a zone file also uses.

use super::heap::{BlockBits, allocated_bits};
use super::memory::Memory;
use super::record::Record;
use crate::sync::Ordering::Relaxed;

/// The allocated granules for which no record has been found yet.
#[derive(Default)]
pub(crate) struct UnaccountedSpace {
    /// A copy of the used map, with a 64-bit word for each block (64 granules) of the heap. To save
    /// memory, it stops at the last block that had anything allocated.
    blocks: Vec<u64>,
    /// How many words of the used map have been read.
    blocks_read: usize,
}

impl UnaccountedSpace {
    /// Copies up to `max_blocks` more words of the used map. Returns whether the copy is complete.
    pub(crate) fn copy_more(&mut self, memory: &Memory<'_>, max_blocks: usize) -> bool {
        for block in memory.used_map.iter().skip(self.blocks_read).take(max_blocks) {
            let used = block.load(Relaxed);
            if used != 0 {
                // Fill in the empty blocks that were skipped before this one.
                self.blocks.resize(self.blocks_read, 0);
                self.blocks.push(used);
            }
            self.blocks_read += 1;
        }
        self.blocks_read >= memory.used_map.len()
    }

    /// Crosses off the granules of `record`. Returns `false` if any of them was free when it was
    /// copied, or has been crossed off before.
    pub(crate) fn account_for(&mut self, record: Record<'_>) -> bool {
        let mut found_all = true;
        for BlockBits { block, mask } in allocated_bits(record.location, record.word_count()) {
            match self.blocks.get_mut(block) {
                Some(unaccounted) => {
                    found_all &= *unaccounted & mask == mask;
                    *unaccounted &= !mask;
                }
                None => found_all = false,
            }
        }
        found_all
    }

    /// Removes the last block from the copy, and returns its unaccounted granules, of which there may
    /// be none. Returns `None` when no block is left.
    pub(crate) fn pop_block(&mut self) -> Option<BlockBits> {
        let mask = self.blocks.pop()?;
        Some(BlockBits { block: self.blocks.len(), mask })
    }
}
