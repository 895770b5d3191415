//! Noticing that the process has forked.
//!
//! A forked child gets a copy of every value in its parent, including those that stand for something
//! that the parent owns in a zone:
//!
//! - a thread's *slot*, which is its entry in the zone;
//! - a *hold*, which an in-flight gauge takes for each open request;
//! - the right to reclaim.
//!
//! The child must not use or release those. If it released a hold, for example, the gauge would stop counting
//! a request that the parent still has open. So each such value remembers the [`ForkGeneration`] in which it
//! was created, and checks it before acting. Unlike comparing process ids, that needs no system call.

use std::sync::Once;

use crate::slot_cache;
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// How many forks lie between the first use of a zone and this process.
static FORK_COUNT: AtomicU64 = AtomicU64::new(0);

/// A number that differs between a process and its forked descendants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ForkGeneration(u64);

impl ForkGeneration {
    #[inline]
    pub(crate) fn current() -> ForkGeneration {
        ForkGeneration(FORK_COUNT.load(Relaxed))
    }

    /// Returns whether this is the process that created the value, and not a forked copy of it.
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self == ForkGeneration::current()
    }
}

/// Makes later forks change the [`ForkGeneration`]. Calls after the first do nothing.
pub(crate) fn install_fork_handler() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handler only changes an atomic and a thread-local that needs no initialization,
        // which is sound even in the child of a multi-threaded process.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
    });
}

extern "C" fn after_fork_in_child() {
    FORK_COUNT.fetch_add(1, Relaxed);
    // The cached slot is the parent's. Only the forking thread exists in the child, so no other
    // thread's cache needs clearing.
    slot_cache::clear();
}
