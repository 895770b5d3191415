//! Taking and releasing *holds*, which count things in progress in a way that survives a killed process.
//!
//! An in-flight gauge takes one hold on its record for each open request, and its value is the number of
//! holds. If all processes added to one shared number, a killed process's requests would count for ever. So
//! each process counts its holds on a record in a separate small record, the *hold counter* (see
//! `raw/hold.rs`). [`View::holds`](crate::View::holds) adds up the counters of the processes that are alive.
//!
//! A *pinned* thread has shown in the zone that it is using records, which keeps the reclaimer from
//! freeing any that it can reach (see `pin.rs`).

use crate::fork::ForkGeneration;
use crate::raw::heap::Priority;
use crate::raw::insert::InsertError;
use crate::raw::key::BorrowedKey;
use crate::raw::record::RecordRef;
use crate::table::{Create, Table};
use crate::zone::Zone;

/// One hold on a record, which ends when this value is dropped. See [`Table::hold`].
#[must_use = "a hold ends when it is dropped"]
pub struct Hold {
    zone: Zone,
    /// The location of the hold counter that this hold added 1 to.
    counter: RecordRef,
    /// Identifies the process that took the hold. A forked child has a different generation.
    generation: ForkGeneration,
}

impl Drop for Hold {
    fn drop(&mut self) {
        // A forked child's copy must not end its parent's hold.
        if self.generation.is_current() {
            self.zone.memory().release_hold(self.counter);
        }
    }
}

impl Table {
    /// Takes a hold on the record at `key`, after creating the record if there is none.
    ///
    /// A held record does not expire, and [`View::holds`](crate::View::holds) counts the holds on it.
    /// A hold ends when it is dropped or when its process dies.
    pub fn hold(&self, key: &[impl AsRef<[u8]>], create: Create<'_>) -> Result<Hold, InsertError> {
        let _pin = self.zone.pin();
        // `find_or_create` touches the record (notes it as written) before the hold is counted. A reclaim
        // pass that is under way may miss the new hold, but it cannot expire a record that has just been
        // touched.
        self.find_or_create(key, create)?;
        self.add_hold(key, create.priority)
    }

    /// Like [`Table::hold`], but never creates the record. Returns `None` if there is no record at
    /// `key`, or if the zone has no room to count the hold.
    #[inline]
    pub fn hold_existing(&self, key: &[impl AsRef<[u8]>]) -> Option<Hold> {
        // `update` pins the thread and touches the record. The error is dropped, because a lack of room
        // is reported as `None`.
        let added = self.update(key, |_| self.add_hold(key, Priority::Normal).ok());
        added.flatten()
    }

    /// Counts a hold on `key`. The caller must be pinned, and must have touched the key's record.
    #[inline]
    pub(crate) fn add_hold(&self, key: &[impl AsRef<[u8]>], priority: Priority) -> Result<Hold, InsertError> {
        let memory = self.zone.memory();
        let key_hash = memory.seed.hash(self.id, &BorrowedKey(key));
        // A process's first hold on a record creates a hold counter, which needs space even if ordinary
        // records have filled the zone. `Priority::Spill` lets the counter use space that is kept in reserve.
        let priority = priority.max(Priority::Spill);
        let counter = memory.add_hold(self.zone.attachment.owner_id(), self.id, key_hash, priority)?;
        Ok(Hold { zone: self.zone.clone(), counter, generation: ForkGeneration::current() })
    }
}
