//! Giving the pages of a buffer back to the kernel, while the buffer stays allocated.
//!
//! This has nothing to do with the zone. The proxy needs it, and has no unsafe code of its own.

/// Frees the memory of each page that lies wholly within `buffer`, until that page is next used. The bytes of
/// those pages may change, and the other bytes do not.
pub fn discard_pages(buffer: &mut [u8]) {
    let page_size = page_size();
    let first_page = buffer.as_ptr().align_offset(page_size);
    let Some(aligned) = buffer.get_mut(first_page..) else { return };
    let length = aligned.len() - aligned.len() % page_size;
    // SAFETY: the range is whole pages within `buffer`, which is borrowed exclusively. The pages stay mapped, and
    // whatever they hold afterwards is a valid `[u8]`. If the call fails, they are left as they were.
    unsafe { libc::madvise(aligned.as_mut_ptr().cast(), length, libc::MADV_DONTNEED) };
}

fn page_size() -> usize {
    // SAFETY: this call has no preconditions, and on Linux it cannot fail.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_pages_within_the_buffer_are_discarded() {
        let page = page_size();
        let cases = [
            (0..3 * page, 0..3 * page),
            (1..3 * page - 1, page..2 * page),
            (1..2 * page - 1, 0..0),
            (1..page - 1, 0..0),
            (page..page, 0..0),
        ];
        for (buffer, discarded) in cases {
            let mut memory = memmap2::MmapMut::map_anon(4 * page).unwrap();
            memory.fill(1);
            discard_pages(&mut memory[buffer.clone()]);
            let is_as_expected = |offset| (memory[offset] == 0) == discarded.contains(&offset);
            assert!((0..memory.len()).all(is_as_expected), "{buffer:?}");
        }
    }
}
