//! Mapping a zone file into memory, and viewing its regions as slices of atomics.
//!
//! This is the only file that creates references into the mapping. Other processes write to that memory
//! at any time, so every reference is to atomic integers, for which Rust allows that. `layout.rs`
//! describes the regions. The rest of the crate reaches the zone through those slices, in safe code.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::{MmapOptions, MmapRaw};

use super::layout::{BLOCK_BYTES, CONTROL_OFFSET, Layout};
use super::pages::FileMap;
use super::preamble::Preamble;
use crate::error::Error;
use crate::raw::control::Control;
use crate::raw::memory::Memory;
use crate::raw::slot::Slot;
use crate::sync::{AtomicU32, AtomicU64};

/// A type that may live in memory that other processes write to.
///
/// # Safety
///
/// The type must consist only of atomic integers and padding. Any bytes are then a valid value, and the
/// bytes may change while there is a shared reference to them.
unsafe trait Shareable: Sync {}

// SAFETY: this is an atomic integer.
unsafe impl Shareable for AtomicU32 {}
// SAFETY: this is an atomic integer.
unsafe impl Shareable for AtomicU64 {}
// SAFETY: this is a `repr(C)` struct of atomic integers.
unsafe impl Shareable for Slot {}
// SAFETY: this is a `repr(C)` struct of atomic integers, and of `repr(C)` wrappers and arrays of them.
unsafe impl Shareable for Control {}

/// A zone file that is mapped into this process. Its header has been checked, but not its contents.
pub(crate) struct Mapping {
    /// The regions of the zone, which point into `_map`. The `'static` lifetime is not true, so this
    /// field must be used only through [`Mapping::memory`], which shortens it to that of the mapping.
    memory: Memory<'static>,
    /// The fields of the file's header.
    pub(crate) preamble: Preamble,
    /// Unmaps the file when it is dropped.
    _map: FileMap,
}

impl Mapping {
    /// Maps `file` for reading and writing. `path` is for error messages.
    pub(crate) fn shared(file: &File, path: &Path) -> Result<Mapping, Error> {
        Self::new(file, path, |len| FileMap::aligned(file, len))
    }

    /// Maps `file` so that the mapping shows what other processes write, but can never change the file.
    pub(crate) fn read_only(file: &File, path: &Path) -> Result<Mapping, Error> {
        // Rust allows only relaxed loads on atomics in read-only memory, and the code that reads a zone is
        // not limited to those. So this mapping is writable but private (copy-on-write). On Linux a private
        // page keeps following the file until this process writes to it, which it never does.
        Self::new(file, path, |len| {
            // SAFETY: the danger is a byte slice of memory that others change. The map is converted
            // to a raw map at once, so no such slice ever exists.
            let map = unsafe { MmapOptions::new().len(len).no_reserve_swap().map_copy(file) }?;
            Ok(FileMap::from(MmapRaw::from(map)))
        })
    }

    /// Checks the header of `file`, maps the file by calling `map_file` with its length, and divides it into regions.
    fn new(
        file: &File,
        path: &Path,
        map_file: impl FnOnce(usize) -> io::Result<FileMap>,
    ) -> Result<Mapping, Error> {
        let preamble = Preamble::read(file, path)?;
        let layout = Layout::for_size(preamble.size)?;
        let map = map_file(preamble.size as usize).map_err(Error::io(path))?;

        // The heads are the hash buckets. The buckets of the catalogue (the zone's list of tables) come last,
        // so the end of their range is the total number of heads.
        let head_count = layout.sections.catalogue().end;
        let heap_words = layout.block_count * BLOCK_BYTES / size_of::<u64>();
        // SAFETY: the slices are stored in the same struct as `map`, and are lent out for no longer than
        // that struct lives. Moving `map` does not move the mapped memory. The regions of a layout do
        // not overlap.
        let memory = unsafe {
            Memory {
                control: &region(&map, CONTROL_OFFSET, 1)[0],
                slots: region(&map, layout.slots_offset, layout.slot_count),
                heads: region(&map, layout.heads_offset, head_count),
                used_map: region(&map, layout.used_map_offset, layout.block_count),
                changed_map: region(&map, layout.changed_map_offset, layout.block_count),
                heap: region(&map, layout.heap_offset, heap_words),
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

/// Returns the `count` values that start `offset` bytes into `map`.
///
/// # Safety
///
/// The slice must not be used after `map` is dropped, and must not overlap a slice of another type.
unsafe fn region<T: Shareable>(map: &FileMap, offset: usize, count: usize) -> &'static [T] {
    let start = map.start().wrapping_add(offset).cast::<T>();
    let is_within_map = offset + count * size_of::<T>() <= map.len;
    assert!(is_within_map && start.is_aligned(), "the layout fits the size that it was made for");
    // SAFETY: the range is aligned and within the map, as just checked, and `T` is `Shareable`.
    unsafe { std::slice::from_raw_parts(start, count) }
}
