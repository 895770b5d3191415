//! Knowing that no living thread can still reach a record.
//!
//! A thread pins itself, by copying the zone's epoch into its slot, for as long as it uses records.
//! The reclaimer unlinks records, advances the epoch, and frees them once no slot shows an older
//! one. The slot of a dead owner is cleared. That of a stopped one is waited for, however long.

use super::Memory;
use super::record::{Record, Ref};
use crate::sync::{AtomicU64, Ordering::*, fence, pause};

/// A reading of the zone's epoch, which starts at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

/// One process's attachment to a zone. Ids start at 1 and are never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OwnerId(pub(crate) u64);

/// Tells the living from the dead, and never errs toward dead.
pub(crate) trait Liveness {
    fn is_alive(&self, owner: OwnerId) -> bool;
    /// Whether anyone who attached as `owner` or earlier is still attached.
    fn any_attached_through(&self, owner: OwnerId) -> bool;
}

/// A thread's cache line.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Slot {
    /// The epoch that the thread is pinned in, or 0.
    ///
    /// It doubles as the intent to allocate: a creator is pinned from before it takes space until
    /// it has published it, so only an owner that died pinned can have leaked any.
    pinned: AtomicU64,
    /// Whose thread it is, or 0.
    owner: AtomicU64,
    /// The owner's process id, for reports.
    pid: AtomicU64,
}

impl Slot {
    /// Whether the slot is pinned. For its own thread to ask.
    #[inline(always)]
    pub(crate) fn is_pinned(&self) -> bool {
        self.pinned.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(crate) fn pin(&self, memory: &Memory<'_>) {
        // Release, because the reclaimer may see this store in place of the last `unpin`.
        self.pinned.store(memory.epoch().0, Release);
        // Pairs with the fence in `advance`: either the reclaimer sees this pin, or this thread
        // sees all that the reclaimer did before it advanced.
        fence(SeqCst);
        pause("write.pinned");
    }

    /// Moves a pin on to an epoch that every thread behind it has seen.
    pub(crate) fn catch_up(&self, epoch: Epoch) {
        // Release, as in `unpin`, for the threads that have left.
        self.pinned.store(epoch.0, Release);
    }

    #[inline(always)]
    pub(crate) fn unpin(&self) {
        pause("write.done");
        // Release pairs with the Acquire in `laggards`: the thread's writes precede any reuse.
        self.pinned.store(0, Release);
    }

    /// Makes the slot free for anyone.
    pub(crate) fn vacate(&self) {
        self.pinned.store(0, Release);
        // Release pairs with the Acquire in `take`.
        self.owner.store(0, Release);
    }

    fn take(&self, from: u64, owner: OwnerId) -> bool {
        self.owner.load(Relaxed) == from
            && self.owner.compare_exchange(from, owner.0, Acquire, Relaxed).is_ok()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.load(Relaxed) as u32
    }
}

impl<'a> Memory<'a> {
    #[inline(always)]
    pub(crate) fn epoch(&self) -> Epoch {
        // Acquire pairs with the Release in `advance`.
        Epoch(self.control.epoch.0.load(Acquire))
    }

    /// Starts a new epoch. For the reclaimer alone.
    pub(crate) fn advance(&self) -> Epoch {
        let epoch = self.control.epoch.0.fetch_add(1, Release).wrapping_add(1);
        // Pairs with the fence in `pin`.
        fence(SeqCst);
        Epoch(epoch)
    }

    /// The slots that were pinned before `epoch` began, and still are.
    pub(crate) fn laggards(&self, epoch: Epoch) -> impl Iterator<Item = &'a Slot> + use<'a> {
        // Acquire pairs with the Release in `pin` and `unpin`.
        self.slots.iter().filter(move |slot| (1..epoch.0).contains(&slot.pinned.load(Acquire)))
    }

    /// Finds `owner` a slot: a free one, or else a dead owner's.
    pub(crate) fn claim_slot(&self, owner: OwnerId, pid: u32, liveness: &impl Liveness) -> Option<usize> {
        let free = self.slots.iter().position(|slot| slot.take(0, owner));
        let index =
            free.or_else(|| self.slots.iter().position(|slot| self.inherit(slot, owner, liveness)))?;
        self.slots[index].pid.store(pid.into(), Relaxed);
        Some(index)
    }

    /// Gives `slot` to `heir`, unpinned, if its owner is dead.
    pub(crate) fn inherit(&self, slot: &Slot, heir: OwnerId, liveness: &impl Liveness) -> bool {
        let owner = slot.owner.load(Relaxed);
        if owner == 0 || liveness.is_alive(OwnerId(owner)) || !slot.take(owner, heir) {
            return false;
        }
        pause("reclaim.slot_taken");
        if slot.is_pinned() {
            self.want_audit();
            slot.pinned.store(0, Release);
        }
        true
    }
}

/// Remembers where a record is, for as long as the epoch stays the same.
///
/// A record that is alive in one epoch is not freed until a later one has begun. So a pinned thread
/// that still reads that epoch may use the record without looking it up.
#[derive(Default)]
pub(crate) struct Shortcut(AtomicU64);

impl Shortcut {
    /// The remembered record, which may have died since. The caller is pinned.
    #[inline(always)]
    pub(crate) fn follow<'a>(&self, memory: &Memory<'a>) -> Option<Record<'a>> {
        // Acquire pairs with the Release in `refresh`, for threads that share a shortcut.
        let word = self.0.load(Acquire);
        if word as u32 != memory.epoch().0 as u32 {
            return None;
        }
        memory.record(Ref((word >> 32) as u32))
    }

    /// Remembers the live record that `find` returns. The caller is pinned.
    pub(crate) fn refresh<'a>(
        &self,
        memory: &Memory<'a>,
        find: impl FnOnce() -> Option<Record<'a>>,
    ) -> Option<Record<'a>> {
        // Read first: the record must be seen alive after the epoch that vouches for it began.
        let epoch = memory.epoch();
        let record = find()?;
        self.0.store(u64::from(record.at.0) << 32 | u64::from(epoch.0 as u32), Release);
        Some(record)
    }
}
