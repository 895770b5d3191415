//! Where each region lies in a zone file.
//!
//! ```text
//! +----------+---------+-------+-------+-------+----------+-------------+------------------+
//! | preamble | control | magic | slots | heads | used map | changed map | heap             |
//! +----------+---------+-------+-------+-------+----------+-------------+------------------+
//! |<-------- one page -------->|       | 1/16  |  1/256   |    1/256    | starts on a page |
//! ```
//!
//! The heads take 1/16 of the file, and each map is 1/256 of the size of the heap.
//!
//! | Region | Contents | Described in |
//! |---|---|---|
//! | Preamble | The file's identity and format, which never change | `preamble.rs` |
//! | Control | The zone's global variables | `raw/control.rs` |
//! | Magic | A second copy of the bytes that start the preamble | `preamble.rs` |
//! | Slots | A cache line for each thread that uses the zone | `raw/slot.rs` |
//! | Heads | The buckets of the hash table | `raw/memory.rs` |
//! | Used map | A bit for each granule of the heap that is allocated | `raw/heap.rs` |
//! | Changed map | A bit for each record that has changed | `raw/changes.rs` |
//! | Heap | The records | `raw/record.rs` |
//!
//! No offset is stored in the file. They are all computed from its size, so every number here is part
//! of the file format.

use crate::error::Error;
use crate::limits::{MAX_SIZE, MIN_SIZE};
use crate::raw::control::{AREA_COUNT, BLOCK_GRANULES};
use crate::raw::memory::Sections;
use crate::raw::record::GRANULE_WORDS;
use crate::raw::slot::Slot;

/// The size of a page as far as the layout is concerned, whatever page size the machine has.
pub(crate) const PAGE_BYTES: usize = 4096;
/// The offset of the control block in the first page.
pub(crate) const CONTROL_OFFSET: usize = 128;
/// The size of a granule, the unit in which the heap is allocated.
pub(crate) const GRANULE_BYTES: usize = GRANULE_WORDS * size_of::<u64>();
/// The size of a block, the part of the heap that one 64-bit word of each map covers.
pub(crate) const BLOCK_BYTES: usize = BLOCK_GRANULES * GRANULE_BYTES;

// A zone has a thread slot for every 2 KiB of its size, within limits.
const ZONE_BYTES_PER_SLOT: usize = 2048;
const MIN_SLOTS: usize = 512;
const MAX_SLOTS: usize = 8192;

// A zone has a head of 4 bytes for every 64 bytes of its size. The heads are divided among three kinds of
// record:
//
// - One head in 16 is for the records that count each process's *holds*. An in-flight gauge takes a hold for
//   each open request, so that a dead process's requests stop counting (see `raw/hold.rs`).
// - A fixed number are for the catalogue, which is the list of tables.
// - The rest are for the tables' records.
const ZONE_BYTES_PER_HEAD: usize = 64;
const HEADS_PER_HOLD_HEAD: usize = 16;
const CATALOGUE_HEADS: usize = 256;

// The heap ends with three reserves, so that important records, such as a metric's overflow series, can still
// be created when ordinary ones have filled the zone. Only records of the matching `Priority` or a higher one
// may use a reserve (see `raw/heap.rs`). Each reserve's size is that of the heap divided by its divisor, but
// no more than 16 MiB.
const SPILL_RESERVE_DIVISOR: usize = 32;
const ESSENTIAL_RESERVE_DIVISOR: usize = 16;
const LAST_RESORT_RESERVE_DIVISOR: usize = 32;
const MAX_RESERVE_BLOCKS: usize = (16 << 20) / BLOCK_BYTES;

/// The positions and lengths of a zone's regions. Offsets are in bytes from the start of the file.
pub(crate) struct Layout {
    pub(crate) slots_offset: usize,
    pub(crate) slot_count: usize,
    pub(crate) heads_offset: usize,
    /// How many heads there are for each kind of record.
    pub(crate) sections: Sections,
    pub(crate) used_map_offset: usize,
    pub(crate) changed_map_offset: usize,
    pub(crate) heap_offset: usize,
    /// The number of blocks in the heap, which is also the number of words in each map.
    pub(crate) block_count: usize,
    /// For each priority, the index of the first block after its area of the heap. The first area is for
    /// normal records, and the others are the three reserves.
    pub(crate) area_ends: [u32; AREA_COUNT],
}

impl Layout {
    /// Computes the layout of a zone of `size` bytes, or returns [`Error::Size`] if no zone may have
    /// that size.
    pub(crate) fn for_size(size: u64) -> Result<Layout, Error> {
        if !(MIN_SIZE..=MAX_SIZE).contains(&size) {
            return Err(Error::Size { size });
        }
        // A partial page at the end of the file is not used.
        let usable_bytes = size as usize / PAGE_BYTES * PAGE_BYTES;

        let slots_offset = PAGE_BYTES;
        let slot_count = (usable_bytes / ZONE_BYTES_PER_SLOT).clamp(MIN_SLOTS, MAX_SLOTS);

        let heads_offset = slots_offset + slot_count * size_of::<Slot>();
        let head_count = usable_bytes / ZONE_BYTES_PER_HEAD;

        // The rest of the file is divided into blocks, each with its word in the two maps. One page is
        // left over, so that the start of the heap can be rounded up to a page.
        let used_map_offset = heads_offset + head_count * size_of::<u32>();
        let remaining_bytes = usable_bytes - used_map_offset - PAGE_BYTES;
        let block_count = remaining_bytes / (BLOCK_BYTES + 2 * size_of::<u64>());
        let map_bytes = block_count * size_of::<u64>();
        let changed_map_offset = used_map_offset + map_bytes;
        let heap_offset = (changed_map_offset + map_bytes).next_multiple_of(PAGE_BYTES);

        Ok(Layout {
            slots_offset,
            slot_count,
            heads_offset,
            sections: divide_heads(head_count),
            used_map_offset,
            changed_map_offset,
            heap_offset,
            block_count,
            area_ends: divide_heap(block_count),
        })
    }
}

fn divide_heads(head_count: usize) -> Sections {
    let hold_heads = head_count / HEADS_PER_HOLD_HEAD;
    let record_heads = head_count - hold_heads - CATALOGUE_HEADS;
    Sections { hold_heads, record_heads, catalogue_heads: CATALOGUE_HEADS }
}

/// Returns where each priority's area ends, in a heap of `block_count` blocks.
fn divide_heap(block_count: usize) -> [u32; AREA_COUNT] {
    let reserve_blocks = |divisor: usize| (block_count / divisor).min(MAX_RESERVE_BLOCKS);
    let last_resort_end = block_count;
    let essential_end = last_resort_end - reserve_blocks(LAST_RESORT_RESERVE_DIVISOR);
    let spill_end = essential_end - reserve_blocks(ESSENTIAL_RESERVE_DIVISOR);
    let normal_end = spill_end - reserve_blocks(SPILL_RESERVE_DIVISOR);
    [normal_end, spill_end, essential_end, last_resort_end].map(|end| end as u32)
}
