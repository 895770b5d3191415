//! Counting semaphores by key, whose permits come back when the process that took them dies.
//!
//! A *permit* is a [`Hold`] on the key's record. Each *owner* (one opening of the zone by a process) counts
//! its holds on a record in a *hold counter* of its own, and the reclaimer removes the counters of dead owners
//! (see `raw/hold.rs`). No total is stored, so a killed process cannot leave one wrong. To take a permit, a
//! thread adds up the counters instead, and needs to know whose counters to look for:
//!
//! ```text
//! the zone's list of owners   | owner id | owner id | owner id | 0 | 0 | ...
//!
//!                              63           32 31            0
//! a key's record              |    version    |  owner bits   |
//! ```
//!
//! An owner joins the list before its first permit, and may take the place of a dead owner. Bit `n` of a key
//! is set once an owner whose place in the list is `n`, modulo 32, has had a permit for that key. So a key that
//! one process serves costs one lookup, however many processes there are.
//!
//! A thread takes a permit in three steps:
//!
//! 1. It reads the key's word, and adds up the counters. If the sum has reached the limit, it gives up.
//! 2. It takes a hold.
//! 3. It advances the version with a compare-and-swap. If another thread has been given a permit since step 1,
//!    that fails, and the thread drops its hold and starts again.
//!
//! Every permit's hold is counted before the version advances, so a successful step 3 proves that the sum
//! missed none.

use std::time::Duration;

use parking_lot::Mutex;

use crate::file::locks::LockProber;
use crate::hold::Hold;
use crate::raw::heap::Priority;
use crate::raw::hold::HoldCounter;
use crate::raw::insert::InsertError;
use crate::raw::key::BorrowedKey;
use crate::raw::owner::{Liveness, OwnerId};
use crate::raw::record::TableId;
use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::table::{Create, Table, TableOptions};
use crate::zone::Zone;

/// The table whose only record is the list of owners. All of a zone's semaphores share the list.
const OWNERS_TABLE: &str = "semaphore owners 1";
const OWNERS_KEY: &[&[u8]] = &[b""];
/// The length of the list. With its header and key, the record takes 16 KiB.
const MAX_OWNERS: usize = 2045;
/// Fills the places that no owner has had. The list fills from its start, so these are all at the end.
const NO_OWNER: u64 = 0;

const OWNER_BITS: usize = 32;
const ONE_VERSION: u64 = 1 << OWNER_BITS;

/// Keeps two threads of this process from each adding it to the list, after which its permits would count
/// twice.
static JOIN_LOCK: Mutex<()> = Mutex::new(());

/// A table with a counting semaphore for each key. Get one from [`Zone::semaphores`].
///
/// Taking a permit never waits. The permits of a process that has died stop counting in the next pass of the
/// [`Reclaimer`](crate::Reclaimer), which also removes the keys that have no permits.
#[derive(Clone, Debug)]
pub struct Semaphores {
    keys: Table,
    owners: Table,
}

impl Zone {
    /// Declares a table of semaphores: opens it if it exists, and creates it otherwise.
    pub fn semaphores(&self, name: impl AsRef<[u8]>) -> Result<Semaphores, InsertError> {
        let owners = self.table(OWNERS_TABLE, MAX_OWNERS, TableOptions::default())?;
        owners.upsert(OWNERS_KEY, Create::default().priority(Priority::Essential), |_, _| ())?;
        // A record that has holds never expires, and one that has none is of no further use.
        let keys = self.table(name, 1, TableOptions::default().expire(Some(Duration::ZERO)))?;
        Ok(Semaphores { keys, owners })
    }
}

impl Semaphores {
    /// Takes a permit for `key`, or returns `None` if the key already has `limit` permits.
    ///
    /// `create` applies if the key has no record, and must not set an initial value. The error is
    /// [`InsertError::Full`] too if 2,045 other living processes use the zone's semaphores.
    pub fn try_acquire(
        &self,
        key: &[impl AsRef<[u8]>],
        limit: u32,
        create: Create<'_>,
    ) -> Result<Option<Hold>, InsertError> {
        let zone = &self.keys.zone;
        let _pin = zone.pin();
        // Only damage can remove the list, or leave a key's value empty.
        let list = zone.memory().find(self.owners.id, &BorrowedKey(OWNERS_KEY)).ok_or(InsertError::Full)?;
        let place = find_or_join(zone, list.value).ok_or(InsertError::Full)?;
        let record = self.keys.find_or_create(key, create)?.record;
        let word = record.value.first().ok_or(InsertError::Full)?;

        loop {
            // Acquire pairs with the compare-and-swap below, and makes each earlier permit's hold visible.
            let seen = word.load(Acquire);
            if self.count_permits(key, list.value, seen) >= u64::from(limit) {
                // If the version has moved, the sum may count both a released permit and its successor.
                if word.load(Acquire) == seen {
                    return Ok(None);
                }
                continue;
            }
            let hold = self.keys.add_hold(key, create.priority)?;
            let advanced = seen.wrapping_add(ONE_VERSION) | owner_bit(place);
            if word.compare_exchange(seen, advanced, AcqRel, Relaxed).is_ok() {
                return Ok(Some(hold));
            }
        }
    }

    /// Adds up the holds on `key` of those owners in `list` that have their bit set in `word`. The caller
    /// must be pinned.
    fn count_permits(&self, key: &[impl AsRef<[u8]>], list: &[AtomicU64], word: u64) -> u64 {
        let memory = self.keys.zone.memory();
        let key_hash = memory.seed.hash(self.keys.id, &BorrowedKey(key));
        let mut total: u64 = 0;
        for (place, owner) in listed_owners(list).enumerate() {
            if word & owner_bit(place) == 0 {
                continue;
            }
            let counter_key = HoldCounter::key(owner, self.keys.id, key_hash);
            let counter = memory.find(TableId::HOLDS, counter_key.as_slice()).and_then(HoldCounter::read);
            total = total.saturating_add(counter.map_or(0, |counter| counter.count));
        }
        total
    }
}

fn owner_bit(place: usize) -> u64 {
    1 << (place % OWNER_BITS)
}

/// The ids need no ordering of their own. An owner is in the list before it advances any key's version.
fn listed_owners(list: &[AtomicU64]) -> impl Iterator<Item = OwnerId> {
    list.iter().map(|entry| entry.load(Relaxed)).take_while(|&id| id != NO_OWNER).map(OwnerId)
}

/// Returns this process's place in the list, or `None` if the list is full. The caller must be pinned.
fn find_or_join(zone: &Zone, list: &[AtomicU64]) -> Option<usize> {
    let own_id = zone.attachment.owner_id();
    listed_owners(list).position(|owner| owner == own_id).or_else(|| join(zone, list, own_id))
}

/// Takes the first place that is free or whose owner is dead. This makes a system call for each owner.
#[cold]
fn join(zone: &Zone, list: &[AtomicU64], own_id: OwnerId) -> Option<usize> {
    let _guard = JOIN_LOCK.lock();
    if let Some(place) = listed_owners(list).position(|owner| owner == own_id) {
        return Some(place);
    }
    let prober = LockProber(&zone.attachment.file);
    list.iter().position(|entry| {
        let id = entry.load(Relaxed);
        let is_vacant = id == NO_OWNER || !prober.is_alive(OwnerId(id));
        is_vacant && entry.compare_exchange(id, own_id.0, Relaxed, Relaxed).is_ok()
    })
}
