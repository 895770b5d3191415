//! What [`raw`](crate::raw) takes from its surroundings. The loom models supply their own version
//! of this module, and so run the very same protocols.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

#[cfg(test)]
pub(crate) use crate::crash_tests::pause;

/// Names a point at which a test may kill or stop the process. Nothing, outside tests.
#[cfg(not(test))]
#[inline(always)]
pub(crate) fn pause(_point: &'static str) {}

/// Starts loading the cache line of `word`.
#[inline(always)]
pub(crate) fn prefetch<T>(word: &T) {
    let address = std::ptr::from_ref(word);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can observe, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch has no effect that a program can observe.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
