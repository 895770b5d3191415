//! Mapping a zone's file so that it can be in huge pages.
//!
//! Lookups and scrapes go to random places in the zone. With pages of 4 KiB, the CPU can cache the address
//! translations of only a few megabytes, so most accesses to a larger zone wait for a walk of the page tables.
//!
//! Two things are needed to avoid that. The zone's file must be stored in huge pages, which its first user asks
//! for. And each process must map the file at an address that is a multiple of the huge page size.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{MmapOptions, MmapRaw};

/// The size of a huge page on x86-64, and on ARM with pages of 4 KiB.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// How much of a zone is moved into huge pages. The kernel clears or copies all of that memory, so this bounds the
/// time that opening a zone takes. A zone fills from its start.
const MAX_COLLAPSED_BYTES: usize = 256 << 20;
/// The `libc` crate has this constant only for glibc.
const MADV_COLLAPSE: libc::c_int = 25;

/// The addresses at which a file is mapped. Dropping this value unmaps the file.
pub(super) struct FileMap {
    /// A range of addresses that includes the file's.
    reservation: MmapRaw,
    /// Where in `reservation` the file starts.
    offset: usize,
    /// How many bytes of the file are mapped.
    pub(super) len: usize,
}

impl From<MmapRaw> for FileMap {
    fn from(map: MmapRaw) -> FileMap {
        FileMap { len: map.len(), offset: 0, reservation: map }
    }
}

impl FileMap {
    /// Maps the first `len` bytes of `file` for reading and writing, at a multiple of the huge page size.
    pub(super) fn aligned(file: &File, len: usize) -> io::Result<FileMap> {
        // The reservation maps the file too, because anonymous memory would count against the limit on overcommit.
        let reservation = MmapOptions::new().len(len + HUGE_PAGE_BYTES).map_raw(file)?;
        let address = reservation.as_ptr().addr();
        let map = FileMap { reservation, offset: address.next_multiple_of(HUGE_PAGE_BYTES) - address, len };

        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: `MAP_FIXED` replaces only addresses within the reservation, to which nothing refers yet. Dropping
        // the reservation unmaps its whole range, and so this mapping too.
        let mapped = unsafe { libc::mmap(map.start().cast(), len, protection, flags, file.as_raw_fd(), 0) };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        if is_in_memory(file) {
            map.fault_in_huge_pages();
        }
        Ok(map)
    }

    /// Has the kernel map each of the file's huge pages now. A process may turn huge pages off later for the sake
    /// of its heap, as the proxy's writers do, and whatever it touched first after that would be mapped in small
    /// pages.
    fn fault_in_huge_pages(&self) {
        for offset in (0..self.len.min(MAX_COLLAPSED_BYTES)).step_by(HUGE_PAGE_BYTES) {
            // SAFETY: the byte is within the mapping, and this advice does not change the contents of memory.
            unsafe { libc::madvise(self.start().wrapping_add(offset).cast(), 1, libc::MADV_POPULATE_READ) };
        }
    }

    /// Returns the address of the file's first byte.
    pub(super) fn start(&self) -> *mut u8 {
        self.reservation.as_mut_ptr().wrapping_add(self.offset)
    }
}

/// Asks the kernel to move the zone in `file`, which has `size` bytes, into huge pages.
///
/// The zone should have no other user, who would have to wait for each page that is being moved. Errors are
/// ignored, because the zone works the same in small pages. The kernel refuses if it is older than Linux 6.1, if it
/// has no huge page to spare, or if its setting `transparent_hugepage/shmem_enabled` is `deny`.
pub(crate) fn request_huge_pages(file: &File, size: u64) {
    // On a disk, one changed word would have a whole huge page written back.
    if !is_in_memory(file) {
        return;
    }
    let len = MAX_COLLAPSED_BYTES.min(size as usize);
    let Ok(map) = FileMap::aligned(file, len) else { return };
    // SAFETY: the range is within the mapping, and this advice does not change the contents of memory.
    unsafe { libc::madvise(map.start().cast(), len, MADV_COLLAPSE) };
}

fn is_in_memory(file: &File) -> bool {
    rustix::fs::fstatfs(file)
        .is_ok_and(|file_system| file_system.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_mapping_is_aligned_and_shows_the_whole_file_after_a_request_for_huge_pages() {
        let len = 2 * HUGE_PAGE_BYTES + 5000;
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        let contents: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
        file.write_all_at(&contents, 0).unwrap();

        request_huge_pages(&file, len as u64);
        let map = FileMap::aligned(&file, len).unwrap();

        let start = map.start();
        assert!(start.addr().is_multiple_of(HUGE_PAGE_BYTES));
        // SAFETY: the range is within the mapping, and nothing writes to the file.
        assert!(unsafe { std::slice::from_raw_parts(start, len) } == contents);
    }
}
