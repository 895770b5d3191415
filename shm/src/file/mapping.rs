//! A zone file, seen as slices of atomics. This is the only place that makes references into it.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::{MmapOptions, MmapRaw};

use super::layout::{BLOCK_BYTES, CONTROL_AT, Layout, Preamble};
use crate::Error;
use crate::raw::epoch::Slot;
use crate::raw::{Control, Memory};
use crate::sync::{AtomicU32, AtomicU64};

/// A type that may live in memory which other processes write.
///
/// # Safety
///
/// It must consist of atomic integers and padding alone, so that any bytes are a valid value and
/// a shared reference to it allows them to change.
unsafe trait Shareable: Sync {}

// SAFETY: an atomic integer.
unsafe impl Shareable for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl Shareable for AtomicU64 {}
// SAFETY: a `repr(C)` struct of atomic integers.
unsafe impl Shareable for Slot {}
// SAFETY: a `repr(C)` struct of atomic integers, and of `repr(C)` wrappers and arrays of them.
unsafe impl Shareable for Control {}

pub(crate) struct Mapping {
    /// Points into `_map`. [`Mapping::memory`] shortens the lifetime to that of the mapping.
    memory: Memory<'static>,
    pub(crate) preamble: Preamble,
    _map: MmapRaw,
}

impl Mapping {
    /// Maps `file` for reading and writing.
    pub(crate) fn shared(file: &File, path: &Path) -> Result<Mapping, Error> {
        Self::new(file, path, |options| options.map_raw(file))
    }

    /// Maps `file` so that it shows what others write, and nothing can be written to it.
    pub(crate) fn read_only(file: &File, path: &Path) -> Result<Mapping, Error> {
        // The map is private and writable, as atomics other than relaxed loads need writable
        // memory. On Linux a private page follows the file until it is written, which none is.
        Self::new(file, path, |mut options| {
            // SAFETY: the map becomes a raw one at once, so no byte slice of it ever exists.
            unsafe { options.no_reserve_swap().map_copy(file) }.map(MmapRaw::from)
        })
    }

    fn new(
        file: &File,
        path: &Path,
        map: impl FnOnce(MmapOptions) -> io::Result<MmapRaw>,
    ) -> Result<Mapping, Error> {
        let preamble = Preamble::read(file, path)?;
        let layout = Layout::of(preamble.size)?;
        let mut options = MmapOptions::new();
        options.len(preamble.size as usize);
        let map = map(options).map_err(Error::io(path))?;
        // SAFETY: the slices are stored beside the map, whose address does not change when it is
        // moved, and are lent out for no longer than it lives. The layout's regions are disjoint.
        let memory = unsafe {
            Memory {
                control: &region(&map, CONTROL_AT, 1)[0],
                slots: region(&map, layout.slots_at, layout.slots),
                heads: region(&map, layout.heads_at, layout.sections.catalogue().end),
                used: region(&map, layout.used_at, layout.blocks),
                changed: region(&map, layout.changed_at, layout.blocks),
                heap: region(&map, layout.heap_at, layout.blocks * BLOCK_BYTES / size_of::<u64>()),
                sections: layout.sections,
                area_ends: layout.area_ends,
                seed: preamble.seed,
            }
        };
        Ok(Mapping { memory, preamble, _map: map })
    }

    #[inline(always)]
    pub(crate) fn memory(&self) -> &Memory<'_> {
        &self.memory
    }
}

/// The `count` values at `offset` in `map`.
///
/// # Safety
///
/// The slice must not be used after `map` is dropped, nor overlap one of another type.
unsafe fn region<T: Shareable>(map: &MmapRaw, offset: usize, count: usize) -> &'static [T] {
    let start = map.as_mut_ptr().wrapping_add(offset).cast::<T>();
    assert!(
        offset + count * size_of::<T>() <= map.len() && start.is_aligned(),
        "the layout fits the size that it was made for"
    );
    // SAFETY: the range is aligned and within the map, as just checked, and `T` is `Shareable`.
    unsafe { std::slice::from_raw_parts(start, count) }
}
