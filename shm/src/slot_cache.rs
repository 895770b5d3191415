//! A per-thread cache of the slot that the thread used last.
//!
//! Each thread has a *slot* in every zone that it uses, where it shows that it is using the zone's records,
//! so that the reclaimer does not free them. Every operation on records needs that slot. Most threads use
//! only one zone, so remembering the last slot turns the search in `thread_slot.rs` into one comparison.

use std::cell::Cell;

thread_local! {
    // This has a constant initializer and no destructor. It is therefore cheap to read, and safe to
    // use in a fork handler and while the thread is ending.
    static CACHED_SLOT: Cell<CachedSlot> = const { Cell::new(CachedSlot::NONE) };
}

/// A slot of the current thread, together with the attachment that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct CachedSlot {
    /// The serial number of the attachment (one opening of a zone by this process).
    pub(crate) attachment_serial: u64,
    /// The index of the thread's slot in that zone.
    pub(crate) slot_index: usize,
}

impl CachedSlot {
    /// Matches no attachment, because serial numbers start at 1.
    const NONE: CachedSlot = CachedSlot { attachment_serial: 0, slot_index: 0 };
}

#[inline(always)]
pub(crate) fn get() -> CachedSlot {
    CACHED_SLOT.get()
}

pub(crate) fn set(slot: CachedSlot) {
    CACHED_SLOT.set(slot);
}

/// Empties the current thread's cache, so that its next operation looks its slot up again. This is
/// called when the thread releases a slot, and in the child after a fork, where the slot is the parent's.
pub(crate) fn clear() {
    CACHED_SLOT.set(CachedSlot::NONE);
}
