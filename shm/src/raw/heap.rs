//! Space for records: a bitmap with a bit per granule.
//!
//! One word of the bitmap covers a block of 64 granules. A record of up to a block lies within one,
//! so allocating and freeing it are one atomic operation each. A longer record takes whole blocks.
//! There are no size classes to strand space: freed neighbours merge by being zeros.
//!
//! ```text
//! |              normal              | spill | essential | last resort |
//! ```
//!
//! A request tries the areas from the left, as far as its priority reaches.

use super::Memory;
use super::record::{GRANULE_WORDS, Ref};
use crate::sync::{AtomicU32, AtomicU64, Ordering::*, pause};

/// Granules in a block.
pub(crate) const BLOCK: usize = 64;
/// One area for each [`Priority`].
pub(crate) const AREAS: usize = 4;

/// How far into the zone's reserves a new record may reach.
///
/// Each priority has room that those before it cannot take, so it still works when they are full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Most of the zone.
    #[default]
    Normal,
    /// For what stands in for refused records.
    Spill,
    /// For a bounded set of records that must not depend on the rest.
    Essential,
    /// For the few records that take over when all else is refused.
    LastResort,
}

impl Priority {
    pub(crate) const ALL: [Priority; AREAS] =
        [Priority::Normal, Priority::Spill, Priority::Essential, Priority::LastResort];
}

/// For each size in granules, a block before which there is thought to be no such run.
///
/// They make the search amortised constant, and a refusal immediate. They are hints and order nothing.
#[repr(C)]
pub(crate) struct Cursors([AtomicU32; BLOCK]);

impl Default for Cursors {
    fn default() -> Self {
        Cursors(std::array::from_fn(|_| AtomicU32::new(0)))
    }
}

/// How many granules a record of `words` takes.
pub(crate) fn granules(words: usize) -> usize {
    let granules = words.div_ceil(GRANULE_WORDS);
    if granules > BLOCK { granules.next_multiple_of(BLOCK) } else { granules }
}

/// The bitmap words and masks that cover a record of `words` at `at`.
pub(crate) fn footprint(at: Ref, words: usize) -> impl Iterator<Item = (usize, u64)> {
    let (start, size) = (at.granule(), granules(words));
    let mask = ones(size.min(BLOCK)) << (start % BLOCK);
    (0..size.div_ceil(BLOCK)).map(move |block| (start / BLOCK + block, mask))
}

fn ones(count: usize) -> u64 {
    u64::MAX >> (BLOCK - count)
}

/// Where `size` free granules in a row start, in a block whose bitmap word is `used`.
fn find_run(used: u64, size: usize) -> Option<usize> {
    let (mut starts, mut length) = (!used, 1);
    while length < size && starts != 0 {
        let step = length.min(size - length);
        starts &= starts >> step;
        length += step;
    }
    // Two granules make a cache line. A record of whole lines does not straddle one more.
    if size.is_multiple_of(2) {
        starts &= 0x5555_5555_5555_5555;
    }
    (starts != 0).then(|| starts.trailing_zeros() as usize)
}

impl Memory<'_> {
    /// Takes space for a record of `words`.
    pub(crate) fn allocate(&self, words: usize, priority: Priority) -> Option<Ref> {
        let size = granules(words);
        let mut start = 0;
        for (cursors, end) in self.control.cursors.0.iter().zip(self.area_ends).take(priority as usize + 1) {
            let cursor = &cursors.0[size.min(BLOCK) - 1];
            let hint = cursor.load(Relaxed);
            let from = hint.clamp(start, end) as usize;
            let blocks = self.used.get(from..end as usize)?;
            let found = if size > BLOCK {
                self.take_blocks(from, blocks, size / BLOCK)
            } else {
                let found = take_run(blocks, size).map(|granule| from * BLOCK + granule);
                let reached = found.map_or(end, |granule| (granule / BLOCK) as u32);
                if reached != hint {
                    let _ = cursor.compare_exchange(hint, reached, Relaxed, Relaxed);
                }
                found
            };
            if let Some(granule) = found {
                return Some(Ref::of_granule(granule));
            }
            start = end;
        }
        None
    }

    /// Takes `count` empty blocks in a row from `blocks`, which start at block `from`.
    fn take_blocks(&self, from: usize, blocks: &[AtomicU64], count: usize) -> Option<usize> {
        for (offset, run) in blocks.windows(count).enumerate() {
            if run.iter().any(|block| block.load(Relaxed) != 0) {
                continue;
            }
            let granule = (from + offset) * BLOCK;
            // Acquire pairs with the Release in `free_bits`.
            let take = |block: &&AtomicU64| block.compare_exchange(0, u64::MAX, Acquire, Relaxed).is_ok();
            let taken = run.iter().take_while(take).inspect(|_| pause("create.block_taken")).count();
            if taken == count {
                return Some(granule);
            } else if taken > 0 {
                self.give_back(Ref::of_granule(granule), taken * BLOCK * GRANULE_WORDS);
            }
        }
        None
    }

    /// Returns space that the caller allocated and never published.
    pub(crate) fn give_back(&self, at: Ref, words: usize) {
        // An audit takes what stays allocated and unreachable for a leak. If space could be freed
        // and taken again behind its back, it might take a new creator's draft for one.
        if self.control.auditing.load(Relaxed) != 0 {
            self.want_audit();
            return;
        }
        footprint(at, words).for_each(|(block, mask)| self.free_bits(block, mask));
        self.rewind(at.granule() / BLOCK);
    }

    pub(crate) fn free_bits(&self, block: usize, mask: u64) {
        if let (Some(used), Some(changed)) = (self.used.get(block), self.changed.get(block)) {
            if changed.load(Relaxed) & mask != 0 {
                changed.fetch_and(!mask, Relaxed);
            }
            // Release pairs with the Acquire in `take_run` and `take_blocks`: the last use of the
            // space comes before the next.
            used.fetch_and(!mask, Release);
        }
    }

    /// Makes the next searches look at `block` again.
    pub(crate) fn rewind(&self, block: usize) {
        let areas = self.control.cursors.0.iter().zip(self.area_ends);
        let later = areas.filter(|&(_, end)| block < end as usize).flat_map(|(cursors, _)| &cursors.0);
        for cursor in later.filter(|cursor| cursor.load(Relaxed) as usize > block) {
            cursor.fetch_min(block as u32, Relaxed);
        }
    }

    /// The least priority that reaches the record at `at`.
    pub(crate) fn priority_of(&self, at: Ref) -> Priority {
        let area = self.area_ends.iter().position(|&end| at.granule() / BLOCK < end as usize);
        Priority::ALL[area.unwrap_or(AREAS - 1)]
    }
}

/// Takes the first run of `size` granules in `blocks`.
fn take_run(blocks: &[AtomicU64], size: usize) -> Option<usize> {
    blocks.iter().enumerate().find_map(|(index, block)| {
        let take = |used| Some(used | ones(size) << find_run(used, size)?);
        // Acquire pairs with the Release in `free_bits`.
        let before = block.fetch_update(Acquire, Relaxed, take).ok()?;
        Some(index * BLOCK + find_run(before, size)?)
    })
}
