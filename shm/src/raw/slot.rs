//! A slot: the cache line in the zone where one thread shows whether it is using records.
//!
//! ```text
//! 0              8              16             24                        64 bytes
//! | pinned epoch |   owner id   |  process id  |         padding          |
//! ```
//!
//! The *epoch* is a counter that the reclaimer advances before it frees records, and an *owner id*
//! identifies one opening of the zone by a process. A thread *pins* its slot, by storing the zone's
//! current epoch in it, before it looks up a record. It unpins the slot when it has finished. The
//! reclaimer frees no record that a pinned thread might still reach. `epoch.rs` explains the whole
//! protocol, and has the reclaimer's side of it.
//!
//! The calls to `pause` name the points at which the crash tests kill or stop the process. Outside this
//! crate's unit tests they compile to nothing.

use super::owner::OwnerId;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, fence, pause};

/// The pinned epoch of a slot that is not pinned. Epochs start at 1.
const NOT_PINNED: u64 = 0;
/// The owner id of a free slot. Owner ids start at 1.
const NO_OWNER: u64 = 0;

/// A value of the zone's epoch, a counter that starts at 1 and that only the reclaimer advances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(pub(super) u64);

/// One thread's entry in the zone. It fills a cache line, so that threads do not contend to pin.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Slot {
    /// The epoch that the thread read when it pinned the slot, or [`NOT_PINNED`].
    ///
    /// This also shows that the thread may be allocating. A thread that creates a record is pinned
    /// from before it allocates until it has linked the record into the hash table, so only an owner that
    /// died while pinned can have leaked space.
    pinned_epoch: AtomicU64,
    /// The [`OwnerId`] of the thread's process, or [`NO_OWNER`].
    owner: AtomicU64,
    /// The owner's process id. It is used only to report who is holding up the reclaimer.
    pid: AtomicU64,
}

impl Slot {
    /// Returns whether the slot is pinned. Only the slot's owner may rely on the answer.
    #[inline(always)]
    pub(crate) fn is_pinned(&self) -> bool {
        self.pinned_epoch.load(Relaxed) != NOT_PINNED
    }

    /// Pins the slot in `epoch`, which the caller has just read from the zone.
    #[inline(always)]
    pub(crate) fn pin(&self, epoch: Epoch) {
        // Release pairs with the Acquire in `is_pinned_before`. The reclaimer may see this store
        // without having seen the previous `unpin`, so this store must also publish the writes that
        // the thread made under its previous pin.
        self.pinned_epoch.store(epoch.0, Release);
        // This fence pairs with the fence in `Memory::advance_epoch`. Either the reclaimer sees this
        // pin, or this thread sees everything that the reclaimer did before it advanced the epoch.
        fence(SeqCst);
        pause("write.pinned");
    }

    /// Moves the pin of a slot that several threads share forward to `epoch`. Every thread that
    /// still relies on the pin must have read `epoch` or a later one.
    pub(crate) fn advance_pin(&self, epoch: Epoch) {
        // Release pairs with the Acquire in `is_pinned_before`, as in `unpin`, on behalf of the
        // sharing threads that have stopped using records.
        self.pinned_epoch.store(epoch.0, Release);
    }

    #[inline(always)]
    pub(crate) fn unpin(&self) {
        pause("write.done");
        self.clear_pin();
    }

    /// Unpins the slot without the `pause` of [`Slot::unpin`], which tells the crash tests that a write
    /// has finished.
    #[inline(always)]
    pub(super) fn clear_pin(&self) {
        // Release pairs with the Acquire in `is_pinned_before`, so that the thread's writes to a
        // record happen before the record's space is reused.
        self.pinned_epoch.store(NOT_PINNED, Release);
    }

    /// Returns whether the slot is pinned in an epoch that is older than `epoch`.
    #[inline]
    pub(super) fn is_pinned_before(&self, epoch: Epoch) -> bool {
        // Acquire pairs with the Release in `pin`, `advance_pin` and `clear_pin`.
        let pinned_epoch = self.pinned_epoch.load(Acquire);
        pinned_epoch != NOT_PINNED && pinned_epoch < epoch.0
    }

    /// Returns the slot's owner, or `None` if the slot is free.
    #[inline]
    pub(super) fn owner(&self) -> Option<OwnerId> {
        let owner = self.owner.load(Relaxed);
        (owner != NO_OWNER).then_some(OwnerId(owner))
    }

    /// Gives the slot to `new_owner` if its owner is still `expected`, where `None` means free.
    /// Returns whether it did.
    pub(super) fn try_claim(&self, expected: Option<OwnerId>, new_owner: OwnerId) -> bool {
        let expected = expected.map_or(NO_OWNER, |owner| owner.0);
        // A plain load comes first, because even a failed compare-and-swap would take the cache line from
        // the thread that uses the slot.
        if self.owner.load(Relaxed) != expected {
            return false;
        }
        // Acquire pairs with the Release in `release`.
        self.owner.compare_exchange(expected, new_owner.0, Acquire, Relaxed).is_ok()
    }

    /// Unpins the slot and makes it free for any thread to claim.
    pub(crate) fn release(&self) {
        self.clear_pin();
        // Release pairs with the Acquire in `try_claim`, so that the next owner finds it unpinned.
        self.owner.store(NO_OWNER, Release);
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.load(Relaxed) as u32
    }

    pub(super) fn set_pid(&self, pid: u32) {
        self.pid.store(pid.into(), Relaxed);
    }
}
