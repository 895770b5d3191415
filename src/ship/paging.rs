//! Choosing how many of a metric's windows to read from the store at a time.
//!
//! A *cell* is what the store holds for one key of a metric in one window. A key names a series, or one part
//! of a series, such as a histogram's bucket. A *page* is the windows that are read together.
//!
//! A window can hold one cell or a million, and the store cannot say beforehand how many. So a shipment or a
//! query starts with a page of few windows, and sizes each later page by the number of cells in the one
//! before. Full windows then do not take too much memory, and sparse ones do not take too many round trips.

/// How many windows the first page has.
pub(crate) const FIRST_PAGE_WINDOWS: usize = 2;
/// About how many cells a page should have.
const TARGET_CELLS: usize = 50_000;
/// A page has at most this many times the windows of the page before, in case later windows are fuller.
const MAX_GROWTH: usize = 8;

/// Returns how many windows to read next, after a page of `windows` (at least one) that held `cells`.
pub(crate) fn next_page_windows(windows: usize, cells: usize) -> usize {
    let windows_for_target = windows * TARGET_CELLS / cells.max(1);
    windows_for_target.clamp(1, MAX_GROWTH * windows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_approach_the_target_but_grow_gradually_and_are_never_empty() {
        assert_eq!(next_page_windows(10, 2 * TARGET_CELLS), 5);
        assert_eq!(next_page_windows(2, 0), 2 * MAX_GROWTH);
        assert_eq!(next_page_windows(2, 100 * TARGET_CELLS), 1);
    }
}
