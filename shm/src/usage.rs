//! Measuring how full a zone is, from the bitmap in which the allocator notes the space in use.

use crate::file::layout::{BLOCK_BYTES, GRANULE_BYTES};
use crate::file::mapping::Mapping;
use crate::raw::heap::Priority;
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// How full a zone is.
///
/// Not all of the file is available to ordinary records. Part of it holds the index by which keys are found,
/// and part is reserved for records of a higher [`Priority`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The size of the file, in bytes.
    pub size: u64,
    /// How many bytes are available to records of normal priority when the zone is empty.
    pub capacity: u64,
    /// How many bytes of `capacity` are free.
    pub free: u64,
    /// How many bytes all records take, including those in the space that is reserved for higher
    /// priorities.
    pub used: u64,
    /// How many threads had kept the reclaimer waiting for over a second when it last ran, for example
    /// because they were stopped in the middle of a write.
    pub stalled: u64,
}

impl Usage {
    /// Returns the used part of `capacity`, scaled to the size of the file.
    ///
    /// The result thus includes a proportional share of the index and the reserves. It goes from 0 in a new
    /// zone to `size` in a full one, so it can be compared with the size that was configured.
    pub fn taken(&self) -> u64 {
        let used_capacity = u128::from(self.capacity - self.free);
        let scaled = used_capacity * u128::from(self.size) / u128::from(self.capacity.max(1));
        scaled as u64
    }

    pub(crate) fn measure(mapping: &Mapping) -> Usage {
        let memory = mapping.memory();
        // Each word of `used_map` covers one block of `BLOCK_BYTES`. The blocks for records of normal
        // priority come first, and the reserves follow them.
        let normal_area_end = memory.area_ends[Priority::Normal as usize] as usize;
        let (normal_area, reserves) = memory.used_map.split_at(normal_area_end);
        let capacity = (normal_area.len() * BLOCK_BYTES) as u64;
        let used_in_normal_area = allocated_bytes(normal_area);
        Usage {
            size: mapping.preamble.size,
            capacity,
            free: capacity - used_in_normal_area,
            used: used_in_normal_area + allocated_bytes(reserves),
            stalled: memory.control.stalled_threads.load(Relaxed),
        }
    }
}

/// Returns how many bytes a part of the bitmap shows as allocated. Each bit stands for one granule, the
/// 32-byte unit of allocation.
fn allocated_bytes(used_map: &[AtomicU64]) -> u64 {
    let granules: u64 = used_map.iter().map(|block| u64::from(block.load(Relaxed).count_ones())).sum();
    granules * GRANULE_BYTES as u64
}
