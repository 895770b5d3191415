//! Pinning: keeping records from being freed while the current thread uses them.
//!
//! Every operation on records starts by calling [`Zone::pin`], and keeps the guard until it has
//! finished. Each thread has an entry in the zone, its *slot*. To pin itself, the thread stores the
//! *epoch* there. The epoch is a counter that the *reclaimer*, the one thread that frees records, advances
//! after it has unlinked some. It frees those records only once no slot is pinned in an older epoch.
//! `raw/epoch.rs` explains that protocol.
//!
//! The zone has a fixed number of slots. Each *attachment* (one opening of the zone by a process) reserves
//! one slot as its *shared slot*, which its threads use if they find no free slot of their own.

use crate::attachment::Attachment;
use crate::raw::slot::{Epoch, Slot};
use crate::thread_slot;
use crate::zone::Zone;

/// While this guard exists, no record that the thread can reach is freed.
///
/// A guard is only ever a local variable within this crate. Guards are therefore dropped in the
/// reverse order of their creation, and a nested guard never outlives the guard that it relies on.
pub(crate) enum PinGuard<'a> {
    /// The guard pinned the thread's own slot.
    OwnSlot(&'a Slot),
    /// An outer guard had pinned the thread's own slot already, and will unpin it.
    Nested,
    /// The thread has no slot of its own, and pinned the attachment's shared slot in this epoch.
    SharedSlot(&'a Attachment, Epoch),
}

impl Drop for PinGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match *self {
            PinGuard::OwnSlot(slot) => slot.unpin(),
            PinGuard::Nested => {}
            PinGuard::SharedSlot(attachment, epoch) => attachment.unpin_shared_slot(epoch),
        }
    }
}

impl Zone {
    /// Runs `writes`, and makes the operations on this zone within it cheaper.
    ///
    /// Each operation normally announces that its thread is using records, so that they are not freed, and
    /// that costs a memory fence. A batch announces it once for all its operations. No space is freed until
    /// `writes` returns, so `writes` must not block.
    #[inline(always)]
    pub fn batch<R>(&self, writes: impl FnOnce() -> R) -> R {
        let _pin = self.pin();
        writes()
    }

    /// Pins the calling thread until the guard is dropped.
    #[inline(always)]
    pub(crate) fn pin(&self) -> PinGuard<'_> {
        let slot_index = thread_slot::current_slot_index(&self.attachment);
        let memory = self.memory();
        match slot_index.and_then(|index| memory.slots.get(index)) {
            Some(slot) if slot.is_pinned() => PinGuard::Nested,
            Some(slot) => {
                slot.pin(memory.epoch());
                PinGuard::OwnSlot(slot)
            }
            None => PinGuard::SharedSlot(&self.attachment, self.attachment.pin_shared_slot()),
        }
    }
}
