//! The allocator, which finds space for records by means of a bitmap.
//!
//! The heap is made of 32-byte *granules*, and the *used map* has a bit for each. One 64-bit word of the
//! map covers a *block* of 64 granules.
//!
//! ```text
//! used map  |         word 0         |         word 1         | ...
//! heap      | block 0: 64 granules   | block 1: 64 granules   | ...
//! ```
//!
//! A record of up to one block never crosses into another block, so allocating it and freeing it are
//! one atomic operation each. A longer record takes whole blocks. There are no size classes in which
//! free space could be stranded: neighbouring free runs merge simply because their bits are all 0.
//!
//! The blocks are divided into four *areas*, one for each [`Priority`]:
//!
//! ```text
//! |              normal              | spill | essential | last resort |
//! ```
//!
//! An allocation tries the areas from the left, and stops after the area of its own priority. The
//! three small areas are therefore reserves, which ordinary records cannot use up.
//!
//! So that an allocation need not search an area from its start, each area has a *cursor* for each size of
//! record. A cursor is the index of the first block that may have room for that size.

use super::control::{AREA_COUNT, BLOCK_GRANULES};
use super::memory::Memory;
use super::record::{GRANULE_WORDS, RecordRef};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, AtomicU64, pause};

/// The bits of a bitmap word that stand for granules 0, 2, 4 and so on.
const EVEN_GRANULES: u64 = 0x5555_5555_5555_5555;

/// Which of the zone's reserves a new record may use when the rest of the zone is full.
///
/// Each priority has space that lower priorities cannot take, so a record can still be created at a
/// higher priority when the lower ones are refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// For ordinary records. They can use most of the zone, but none of the reserves.
    #[default]
    Normal,
    /// For records that stand in for refused ones, such as a metric's overflow series.
    Spill,
    /// For a bounded set of records that must exist however full the zone is.
    Essential,
    /// For the few records that are written instead when a record is refused at the other priorities.
    LastResort,
}

impl Priority {
    /// The priorities from lowest to highest, which is also the order of their areas.
    pub(crate) const ALL: [Priority; AREA_COUNT] =
        [Priority::Normal, Priority::Spill, Priority::Essential, Priority::LastResort];
}

/// A set of granules within one block.
#[derive(Clone, Copy)]
pub(crate) struct BlockBits {
    /// The index of the block, and so of its word in each bitmap.
    pub(crate) block: usize,
    /// A bit for each granule in the set.
    pub(crate) mask: u64,
}

impl BlockBits {
    /// Returns the first granule of the record at `location`.
    #[inline]
    pub(crate) fn first_granule_of(location: RecordRef) -> BlockBits {
        BlockBits { block: block_of(location), mask: 1 << (location.granule() % BLOCK_GRANULES) }
    }
}

/// Returns the index of the block in which the record at `location` starts.
#[inline]
pub(crate) fn block_of(location: RecordRef) -> usize {
    location.granule() / BLOCK_GRANULES
}

/// Returns how many granules are allocated for a record of `words` words.
pub(crate) fn granules_for(words: usize) -> usize {
    let granules = words.div_ceil(GRANULE_WORDS);
    if granules > BLOCK_GRANULES { granules.next_multiple_of(BLOCK_GRANULES) } else { granules }
}

/// Returns the granules of a record of `words` words at `location`, one block at a time.
pub(crate) fn allocated_bits(location: RecordRef, words: usize) -> impl Iterator<Item = BlockBits> {
    let first_block = block_of(location);
    let granules = granules_for(words);
    // One mask serves for every block, because a record with several blocks fills each of them.
    let mask = low_bits(granules.min(BLOCK_GRANULES)) << (location.granule() % BLOCK_GRANULES);
    let block_count = granules.div_ceil(BLOCK_GRANULES);
    (0..block_count).map(move |offset| BlockBits { block: first_block + offset, mask })
}

impl Memory<'_> {
    /// Allocates space for a record of `words` words. Returns `None` if there is no room in any area
    /// that `priority` may use.
    pub(crate) fn allocate(&self, words: usize, priority: Priority) -> Option<RecordRef> {
        let granules = granules_for(words);
        let areas = self.control.cursors.0.iter().zip(self.area_ends);
        let mut area_start = 0;
        for (cursors, area_end) in areas.take(priority as usize + 1) {
            // A record of several blocks starts its search at the cursor for one whole block. The search does
            // not move that cursor, because it may skip empty blocks that a one-block record could still use.
            let cursor = &cursors.0[granules.min(BLOCK_GRANULES) - 1];
            let hint = cursor.load(Relaxed);
            let first_block = hint.clamp(area_start, area_end) as usize;
            let blocks = self.used_map.get(first_block..area_end as usize)?;

            let first_granule = if granules > BLOCK_GRANULES {
                self.take_whole_blocks(first_block, blocks, granules / BLOCK_GRANULES)
            } else {
                let found = take_run(blocks, granules).map(|offset| first_block * BLOCK_GRANULES + offset);
                let searched_to = found.map_or(area_end, |granule| (granule / BLOCK_GRANULES) as u32);
                move_cursor(cursor, hint, searched_to);
                found
            };
            if let Some(first_granule) = first_granule {
                return Some(RecordRef::from_granule(first_granule));
            }
            area_start = area_end;
        }
        None
    }

    /// Allocates `count` consecutive empty blocks, and returns the index of their first granule.
    ///
    /// `blocks` is the part of the used map to search, and starts at block `first_block`.
    fn take_whole_blocks(&self, first_block: usize, blocks: &[AtomicU64], count: usize) -> Option<usize> {
        for (offset, candidate) in blocks.windows(count).enumerate() {
            if candidate.iter().any(|block| block.load(Relaxed) != 0) {
                continue;
            }
            let first_granule = (first_block + offset) * BLOCK_GRANULES;
            let taken = take_leading_empty_blocks(candidate);
            if taken == count {
                return Some(first_granule);
            }
            // Another thread allocated in one of the blocks first.
            if taken > 0 {
                let taken_words = taken * BLOCK_GRANULES * GRANULE_WORDS;
                self.free_unpublished(RecordRef::from_granule(first_granule), taken_words);
            }
        }
        None
    }

    /// Frees space that the caller allocated and never made visible to another thread.
    pub(crate) fn free_unpublished(&self, location: RecordRef, words: usize) {
        // An audit is the reclaimer's search for leaked space. It copies the used map, and later frees
        // whatever was allocated in the copy but belongs to no record. If this space were freed here after
        // the copy, the audit would free it a second time, when a new record may be using it. So during an
        // audit the space is left allocated, for this audit or the next to free.
        if self.control.is_audit_running() {
            self.control.request_audit();
            return;
        }
        for bits in allocated_bits(location, words) {
            self.free_bits(bits);
        }
        self.rewind_cursors(block_of(location));
    }

    /// Frees some granules. The caller must then call [`Memory::rewind_cursors`], or allocations
    /// may never find them.
    pub(crate) fn free_bits(&self, bits: BlockBits) {
        let BlockBits { block, mask } = bits;
        let (Some(used), Some(changed)) = (self.used_map.get(block), self.changed_map.get(block)) else {
            return;
        };
        // The changed map is a second bitmap, whose bits show which records have been written (see
        // `changes.rs`). The bits for these granules are cleared, or the next record here would look written.
        if changed.load(Relaxed) & mask != 0 {
            changed.fetch_and(!mask, Relaxed);
        }
        // Release pairs with the Acquire in `take_run` and `take_leading_empty_blocks`, so that the
        // last use of the space happens before the next.
        used.fetch_and(!mask, Release);
    }

    /// Moves the cursors back, so that later allocations search `block` and everything after it.
    pub(crate) fn rewind_cursors(&self, block: usize) {
        for (cursors, area_end) in self.control.cursors.0.iter().zip(self.area_ends) {
            if block >= area_end as usize {
                continue;
            }
            for cursor in &cursors.0 {
                if cursor.load(Relaxed) as usize > block {
                    cursor.fetch_min(block as u32, Relaxed);
                }
            }
        }
    }

    /// Returns the lowest priority that may use the area in which `location` lies.
    pub(crate) fn priority_of(&self, location: RecordRef) -> Priority {
        let area = self.area_ends.iter().position(|&area_end| block_of(location) < area_end as usize);
        Priority::ALL[area.unwrap_or(AREA_COUNT - 1)]
    }
}

/// Moves `cursor` from `old_block` to `new_block`, unless another thread has moved it meanwhile.
#[inline]
fn move_cursor(cursor: &AtomicU32, old_block: u32, new_block: u32) {
    if new_block != old_block {
        // The other thread may have rewound the cursor to space that it freed, so its value stands.
        let _ = cursor.compare_exchange(old_block, new_block, Relaxed, Relaxed);
    }
}

/// Allocates whole blocks from the start of `blocks` until one is not empty. Returns how many it took.
fn take_leading_empty_blocks(blocks: &[AtomicU64]) -> usize {
    for (taken, block) in blocks.iter().enumerate() {
        // Acquire pairs with the Release in `free_bits`.
        if block.compare_exchange(0, u64::MAX, Acquire, Relaxed).is_err() {
            return taken;
        }
        // The crash tests can kill or stop the process here. In other builds, `pause` does nothing.
        pause("create.block_taken");
    }
    blocks.len()
}

/// Allocates the first run of `granules` free granules that lies within one of `blocks`. Returns the
/// index of its first granule, counted from the start of `blocks`.
fn take_run(blocks: &[AtomicU64], granules: usize) -> Option<usize> {
    for (index, block) in blocks.iter().enumerate() {
        // Acquire pairs with the Release in `free_bits`.
        let updated = block.fetch_update(Acquire, Relaxed, |used| {
            let start = find_free_run(used, granules)?;
            Some(used | (low_bits(granules) << start))
        });
        // Searching the word as it was before the update finds the run that the update took.
        if let Ok(used_before) = updated
            && let Some(start) = find_free_run(used_before, granules)
        {
            return Some(index * BLOCK_GRANULES + start);
        }
    }
    None
}

/// Returns where the first run of `granules` free granules starts, in a block whose word in the used
/// map is `used`.
fn find_free_run(used: u64, granules: usize) -> Option<usize> {
    // A bit of `starts` is set where a free run of `run_length` granules starts. Two such runs that
    // start `step` apart make one run that is `step` longer, so each round can double the length.
    let mut starts = !used;
    let mut run_length = 1;
    while run_length < granules && starts != 0 {
        let step = run_length.min(granules - run_length);
        starts &= starts >> step;
        run_length += step;
    }
    // Two granules make a cache line. A record whose size is a whole number of lines starts on a line, so
    // that it does not touch one line more than it needs.
    if granules.is_multiple_of(2) {
        starts &= EVEN_GRANULES;
    }
    (starts != 0).then(|| starts.trailing_zeros() as usize)
}

/// Returns a word whose lowest `count` bits are set. `count` is from 1 to 64.
fn low_bits(count: usize) -> u64 {
    u64::MAX >> (BLOCK_GRANULES - count)
}
