//! The checksums that are stored in a zone file.
//!
//! They reveal accidental damage, and are no defence against deliberate changes. The checksum algorithm is
//! part of the file format, so it is written here, where no upgrade of a dependency can change it.

use crate::raw::control::BLOCK_GRANULES;
use crate::raw::hash::folded_multiply;
use crate::raw::memory::Memory;
use crate::raw::record::GRANULE_WORDS;
use crate::sync::Ordering::Relaxed;

/// An arbitrary odd number whose bits are well mixed.
const MULTIPLIER: u64 = 0x2d35_8dcc_aa6c_78a5;

/// Returns a checksum of `words` that depends on their order.
pub(crate) fn checksum(words: impl Iterator<Item = u64>) -> u64 {
    // Adding 1 keeps a sum of 0 from staying 0 through any number of zero words.
    words.fold(1, |sum, word| folded_multiply(sum ^ word, MULTIPLIER).wrapping_add(1))
}

/// Returns a checksum of a zone's hash buckets, its bitmaps of allocated space and of changed records,
/// and every 2 KiB block of its heap in which something is allocated. No other thread may be writing to
/// the zone.
///
/// The result is never 0, because a stored 0 means that the zone has no checksum.
pub(crate) fn contents_checksum(memory: &Memory<'_>) -> u64 {
    let heads = memory.heads.iter().map(|head| u64::from(head.load(Relaxed)));
    let maps = memory.used_map.iter().chain(memory.changed_map).map(|word| word.load(Relaxed));

    let blocks = memory.heap.chunks(BLOCK_GRANULES * GRANULE_WORDS);
    // `used_map` has one word for each block, which is 0 if nothing in the block is allocated.
    let blocks_in_use = blocks.zip(memory.used_map).filter(|(_, used)| used.load(Relaxed) != 0);
    let heap_words = blocks_in_use.flat_map(|(block, _)| block).map(|word| word.load(Relaxed));

    checksum(heads.chain(maps).chain(heap_words)) | 1
}
