//! Epoch-based reclamation: knowing when no living thread can still reach a removed record.
//!
//! The zone has a counter, the *epoch*, and each thread has an entry in the zone, its [`Slot`]. A slot
//! belongs to an *owner*, which is one opening of the zone by a process. Each zone has one *reclaimer*,
//! and only it may free a record that has ever been linked into the zone's hash table. The protocol is:
//!
//! 1. Before a thread uses records, it *pins* its slot by copying the epoch into it. It unpins the
//!    slot when it has finished.
//! 2. The reclaimer unlinks deleted and expired records from the hash table. A thread that was pinned
//!    already may still have a reference to one of them.
//! 3. The reclaimer advances the epoch. A thread that reads the new epoch also sees the unlinking,
//!    so it cannot reach those records.
//! 4. The reclaimer waits until no slot is pinned in an older epoch, and then frees the records.
//!
//! A process can die while pinned. The reclaimer then takes its slot over and unpins it. A process
//! that is merely stopped, as by `SIGSTOP`, could resume at any moment, so the reclaimer waits for it,
//! however long that takes.

use super::memory::Memory;
use super::owner::{Liveness, OwnerId};
use super::slot::{Epoch, Slot};
use crate::sync::Ordering::{Acquire, Release, SeqCst};
use crate::sync::{fence, pause};

impl<'a> Memory<'a> {
    /// Returns the current epoch.
    #[inline(always)]
    pub(crate) fn epoch(&self) -> Epoch {
        // Acquire pairs with the Release in `advance_epoch`.
        Epoch(self.control.epoch.0.load(Acquire))
    }

    /// Starts a new epoch, and returns it. Only the reclaimer may call this.
    pub(crate) fn advance_epoch(&self) -> Epoch {
        // Release pairs with the Acquire in `epoch`, so that a thread that reads the new epoch sees
        // what the reclaimer has unlinked.
        let previous = self.control.epoch.0.fetch_add(1, Release);
        // This fence pairs with the fence in `Slot::pin`. A thread whose pin the reclaimer misses
        // afterwards sees what the reclaimer has unlinked, even if it read the old epoch.
        fence(SeqCst);
        Epoch(previous.wrapping_add(1))
    }

    /// Returns the slots that were pinned before `epoch` began, and still are.
    pub(crate) fn slots_pinned_before(&self, epoch: Epoch) -> impl Iterator<Item = &'a Slot> + use<'a> {
        self.slots.iter().filter(move |slot| slot.is_pinned_before(epoch))
    }

    /// Claims a slot for a thread of `owner`, and returns its index. Returns `None` if every slot
    /// belongs to a living owner.
    ///
    /// Free slots are tried first, because finding out whether an owner is dead takes a system call.
    pub(crate) fn claim_slot(&self, owner: OwnerId, pid: u32, liveness: &impl Liveness) -> Option<usize> {
        let index = match self.slots.iter().position(|slot| slot.try_claim(None, owner)) {
            Some(index) => index,
            None => self.slots.iter().position(|slot| self.take_over_dead_slot(slot, owner, liveness))?,
        };
        self.slots[index].set_pid(pid);
        Some(index)
    }

    /// If the owner of `slot` is dead, gives the slot to `new_owner` and unpins it. Returns whether
    /// it did.
    pub(crate) fn take_over_dead_slot(
        &self,
        slot: &Slot,
        new_owner: OwnerId,
        liveness: &impl Liveness,
    ) -> bool {
        let Some(old_owner) = slot.owner() else {
            return false;
        };
        if liveness.is_alive(old_owner) {
            return false;
        }
        // Several processes may find the same dead owner, and only one of them may unpin its slot.
        if !slot.try_claim(Some(old_owner), new_owner) {
            return false;
        }
        // The crash tests kill or stop the process here. In other builds, `pause` does nothing.
        pause("reclaim.slot_taken");
        if slot.is_pinned() {
            // The owner may have died between allocating a record and linking it into the hash table. An
            // audit finds and frees such space (see `audit.rs`).
            self.control.request_audit();
            slot.clear_pin();
        }
        true
    }
}
