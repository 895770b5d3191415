//! The atomics and hooks that the lock-free code in [`raw`](crate::raw) is built on.
//!
//! That code imports them from here, and not from `std`, so that `tests/loom.rs` can supply its own
//! version of this module and check the very same code with loom, which tries the possible interleavings of
//! threads.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

#[cfg(test)]
pub(crate) use crate::crash_points::pause;

/// Names a point at which the crash tests kill or stop the process. Outside this crate's unit tests
/// it compiles to nothing.
#[cfg(not(test))]
#[inline(always)]
pub(crate) fn pause(_point: &'static str) {}

/// Asks the CPU to start loading the cache line of `value`, without waiting for it.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    let address = std::ptr::from_ref(value);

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

    // Other architectures do not prefetch, and would otherwise warn of an unused variable.
    let _ = address;
}
