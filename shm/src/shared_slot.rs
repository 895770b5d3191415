//! The slot that threads share when the zone has no free slot for them.
//!
//! A thread normally has a slot of its own in the zone. While the thread uses records, it keeps the slot
//! *pinned*: the slot holds the *epoch* at which the thread began. The epoch is a counter that the
//! *reclaimer*, which frees removed records, advances. The reclaimer waits for pins of older epochs to end
//! before it frees anything (see `raw/epoch.rs`).
//!
//! A zone has a fixed number of slots, so a process reserves one as a fallback each time that it opens the
//! zone. Its threads use that slot under a mutex, which is slower but never waits for another process.
//!
//! The shared slot always shows the oldest epoch in which any of its threads is still pinned. If it
//! kept its first epoch until all threads had finished, threads that kept overlapping would block the
//! reclaimer for ever.

use crate::raw::memory::Memory;
use crate::raw::slot::Epoch;

/// One slot of the zone, with the pins of the threads that are sharing it.
pub(crate) struct SharedSlot {
    slot_index: usize,
    /// The pins that are in force, grouped by epoch, with the oldest epoch first.
    pins: Vec<PinsInEpoch>,
}

struct PinsInEpoch {
    epoch: Epoch,
    count: usize,
}

impl SharedSlot {
    /// Wraps an unpinned slot that the caller has claimed.
    pub(crate) fn new(slot_index: usize) -> SharedSlot {
        SharedSlot { slot_index, pins: Vec::new() }
    }

    /// Adds a pin for the calling thread. Returns its epoch, to be passed to [`SharedSlot::unpin`].
    pub(crate) fn pin(&mut self, memory: &Memory<'_>) -> Epoch {
        if self.pins.is_empty() {
            memory.slots[self.slot_index].pin(memory.epoch());
        }
        // The slot is now pinned in this epoch or an older one, and either protects this thread. The thread's
        // own epoch is noted so that `unpin` can move the slot forward once the older pins have ended.
        let epoch = memory.epoch();
        match self.pins.last_mut() {
            Some(newest) if newest.epoch == epoch => newest.count += 1,
            _ => self.pins.push(PinsInEpoch { epoch, count: 1 }),
        }
        epoch
    }

    /// Removes one of the pins that were added in `epoch`.
    pub(crate) fn unpin(&mut self, memory: &Memory<'_>, epoch: Epoch) {
        self.pins.retain_mut(|pins| {
            if pins.epoch == epoch {
                pins.count -= 1;
            }
            pins.count > 0
        });
        let slot = &memory.slots[self.slot_index];
        match self.pins.first() {
            Some(oldest) => slot.advance_pin(oldest.epoch),
            None => slot.unpin(),
        }
    }
}
