//! Counting heap allocations, for tests which show that a hot path makes none.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// Each thread has its own count, so that tests running in parallel do not disturb each other.
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// The system's allocator, with a count of allocations that [`allocation_count`] reads.
///
/// A test program installs it in its `main.rs`:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: shmeter_test_kit::CountingAllocator = shmeter_test_kit::CountingAllocator;
/// ```
pub struct CountingAllocator;

// SAFETY: every call is forwarded unchanged to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: `System.alloc` has the same requirements as this method, which the caller meets.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller guarantees that `pointer` came from `alloc` above, and so from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Returns how many allocations the calling thread has made. A reallocation counts as one.
///
/// The count stays at zero unless the program has installed [`CountingAllocator`].
pub fn allocation_count() -> u64 {
    ALLOCATIONS.get()
}
