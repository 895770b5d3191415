//! Holds, by which an in-flight gauge counts open requests and stops counting those of a dead process.
//!
//! The gauge takes a *hold* on a series' record when a request starts, and releases it when the request ends.
//! If all processes counted their holds in one shared number, a process that was killed would leave its share
//! in the number for ever. So each *owner* (one opening of the zone by a process) counts its holds on a
//! record in a *hold counter* of its own. A scrape adds up the counters of the owners that are alive, and the
//! reclaimer removes the counters of dead owners.
//!
//! A hold counter is an ordinary record in the built-in table [`TableId::HOLDS`]:
//!
//! ```text
//! key:    | owner id | id of the held record's table | hash of the held record's key |
//! value:  | count    |
//! ```
//!
//! The counter identifies the held record by its key and not by its location, so a record that is
//! deleted and created again keeps its holds.
//!
//! A *pinned* thread has shown in the zone that it is using records, which keeps the reclaimer from
//! freeing any that it can reach (see `epoch.rs`).

use super::hash::KeyHash;
use super::heap::Priority;
use super::insert::{InsertError, NO_LIMIT, RecordSpec};
use super::memory::Memory;
use super::owner::OwnerId;
use super::record::{Record, RecordRef, TableId};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::pause;

/// The contents of a hold counter, copied out of the zone.
pub(crate) struct HoldCounter {
    pub(crate) owner: OwnerId,
    /// The table of the held record.
    pub(crate) table: TableId,
    /// The hash of the held record's key.
    pub(crate) key_hash: KeyHash,
    /// How many holds the owner has on the record.
    pub(crate) count: u64,
}

impl HoldCounter {
    /// Returns the key of the counter for the holds that `owner` has on a record of `table`.
    #[inline]
    pub(crate) fn key(owner: OwnerId, table: TableId, key_hash: KeyHash) -> [u64; 3] {
        [owner.0, table.to_word(), key_hash.0]
    }

    /// Reads a record of [`TableId::HOLDS`]. Returns `None` if its key or its value has the wrong number of
    /// words, which only damage can cause.
    pub(crate) fn read(record: Record<'_>) -> Option<HoldCounter> {
        let [owner, table, key_hash] = record.key else {
            return None;
        };
        let [count] = record.value else {
            return None;
        };
        Some(HoldCounter {
            owner: OwnerId(owner.load(Relaxed)),
            table: TableId::from_word(table.load(Relaxed)),
            key_hash: KeyHash(key_hash.load(Relaxed)),
            // Acquire pairs with the Release in `release_hold`. The reclaimer frees a counter that it
            // reads as 0, and the decrement to 0 must happen before that space is reused.
            count: count.load(Acquire),
        })
    }
}

impl Memory<'_> {
    /// Adds a hold by `owner` on the record of `table` whose key has the hash `key_hash`. Returns the
    /// location of the hold counter, for [`Memory::release_hold`]. The caller must be pinned.
    pub(crate) fn add_hold(
        &self,
        owner: OwnerId,
        table: TableId,
        key_hash: KeyHash,
        priority: Priority,
    ) -> Result<RecordRef, InsertError> {
        let key = HoldCounter::key(owner, table, key_hash);
        let spec = RecordSpec { value_words: 1, initial: &[], limit: NO_LIMIT, priority };
        let counter = self.upsert(TableId::HOLDS, key.as_slice(), spec)?.record;
        // Only damage can leave the value empty. `InsertError` has no variant for that, so `Full` stands
        // in.
        let count = counter.value.first().ok_or(InsertError::Full)?;
        count.fetch_add(1, Relaxed);
        // The crash tests can kill or stop the process here. In other builds, `pause` does nothing.
        pause("hold.taken");
        Ok(counter.location)
    }

    /// Takes one hold away from the hold counter at `location`.
    ///
    /// The caller need not be pinned, because a living owner's counter is not freed while it is
    /// above 0.
    pub(crate) fn release_hold(&self, location: RecordRef) {
        if let Some(counter) = self.record(location)
            && let [count] = counter.value
        {
            // Release pairs with the Acquire in `HoldCounter::read`.
            count.fetch_sub(1, Release);
        }
    }
}
