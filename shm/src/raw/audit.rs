//! Finding space that is allocated and will never be freed.
//!
//! A creator that dies between allocating and publishing leaves some, and so does a reclaimer that
//! dies between unlinking and freeing. The audit copies the allocation bitmap, waits until everyone
//! who was creating has finished, and crosses off each record that the next sweep meets. What is
//! left belongs to nobody.

use super::Memory;
use super::heap::footprint;
use super::record::Record;
use crate::sync::Ordering::*;

/// The allocated granules that no record has yet been found for.
#[derive(Default)]
pub(crate) struct Unclaimed {
    blocks: Vec<u64>,
    /// How many blocks have been looked at. Empty ones at the end take no memory.
    copied: usize,
}

impl Unclaimed {
    /// Copies up to `blocks` more of the bitmap. Returns whether that was the last of it.
    pub(crate) fn copy(&mut self, memory: &Memory<'_>, blocks: usize) -> bool {
        for block in memory.used.iter().skip(self.copied).take(blocks) {
            let used = block.load(Relaxed);
            if used != 0 {
                self.blocks.resize(self.copied, 0);
                self.blocks.push(used);
            }
            self.copied += 1;
        }
        self.copied >= memory.used.len()
    }

    /// Crosses off `record`. Returns whether all of its space was there to cross off.
    pub(crate) fn claim(&mut self, record: Record<'_>) -> bool {
        footprint(record.at, record.len()).fold(true, |whole, (block, mask)| {
            let Some(bits) = self.blocks.get_mut(block) else { return false };
            let found = *bits & mask == mask;
            *bits &= !mask;
            whole && found
        })
    }

    /// Takes out the last block that is left, with its unclaimed bits.
    pub(crate) fn pop(&mut self) -> Option<(usize, u64)> {
        let bits = self.blocks.pop()?;
        Some((self.blocks.len(), bits))
    }
}

impl Memory<'_> {
    pub(crate) fn want_audit(&self) {
        self.control.audit_wanted.store(1, Relaxed);
    }
}
