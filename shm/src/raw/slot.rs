//! A slot: the cache line in the zone where one thread shows whether it is using records.
//!
//! ```text
//! 0              8              16             24                        64 bytes
//! | pinned epoch |   owner id   |  process id  |         padding          |
//! ```
//!
//! The *reclaimer* frees deleted and expired records, and must free none that a thread is still using. Before
//! it frees any, it advances a counter, the zone's *epoch*. A thread *pins* its slot before it looks up a
//! record, by storing the current epoch in the slot, and unpins it when it has finished. The reclaimer waits
//! until no slot is pinned in an older epoch. `epoch.rs` explains the whole protocol.
//!
//! An *owner id* identifies one opening of the zone by a process.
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
    /// A pin also shows whether a dead process may have leaked space. Space leaks if a thread dies after it
    /// has allocated a record and before it has linked the record into the hash table. The thread is pinned
    /// for all of that time, so a process that died with no slot pinned has leaked none.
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

    /// Moves the pin forward to `epoch`. This is for the slot that a process's threads share when the zone
    /// has no free slot for them. That slot shows the oldest epoch in which any of them is pinned, so every
    /// thread that still relies on the pin must have read `epoch` or a later one.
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
