//! A table of integers under plain keys.

use std::time::Duration;

use crate::sync::{AtomicU64, Ordering::Relaxed};
use crate::{Create, InsertError, Table, TableOptions, Zone};

/// Integers under byte-string keys, much like a shared dict of OpenResty's.
///
/// Unlike there, a full zone refuses new keys and evicts none. [`Zone::usage`] gives the capacity
/// and the free space.
#[derive(Clone, Debug)]
pub struct Dict(Table);

fn number(value: &[AtomicU64]) -> i64 {
    value.first().map_or(0, |word| word.load(Relaxed) as i64)
}

impl Dict {
    /// Opens the dictionary called `name`, whose keys go when not written for `expire`.
    pub fn open(zone: &Zone, name: &str, expire: Option<Duration>) -> Result<Dict, InsertError> {
        zone.table(name, 1, TableOptions::default().expire(expire)).map(Dict)
    }

    /// The value at `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<i64> {
        self.0.read(&[key], number)
    }

    /// Stores `value` only if `key` has none, and says whether it did.
    pub fn add(&self, key: impl AsRef<[u8]>, value: i64) -> Result<bool, InsertError> {
        if self.get(&key).is_some() {
            return Ok(false);
        }
        self.0.upsert(&[key], Create::default().initial(&[value as u64]), |_, created| created)
    }

    /// Stores `value` at `key`.
    pub fn set(&self, key: impl AsRef<[u8]>, value: i64) -> Result<(), InsertError> {
        self.change(key, value, |word| word.swap(value as u64, Relaxed)).map(drop)
    }

    /// Adds `delta` to the value at `key`, which starts at 0 and wraps around. Returns the sum.
    pub fn incr(&self, key: impl AsRef<[u8]>, delta: i64) -> Result<i64, InsertError> {
        let before = self.change(key, delta, |word| word.fetch_add(delta as u64, Relaxed))?;
        Ok(before.wrapping_add(delta))
    }

    /// Creates `key` at `initial`, or else applies `change`. Returns the value before, or 0.
    fn change(
        &self,
        key: impl AsRef<[u8]>,
        initial: i64,
        change: impl FnOnce(&AtomicU64) -> u64,
    ) -> Result<i64, InsertError> {
        self.0.upsert(&[key], Create::default().initial(&[initial as u64]), |value, created| {
            value.first().filter(|_| !created).map_or(0, change) as i64
        })
    }

    /// Removes `key`, and says whether it was there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> bool {
        self.0.delete(&[key])
    }

    /// Every key with its value, in no particular order.
    pub fn entries(&self) -> Vec<(Vec<u8>, i64)> {
        let mut entries = Vec::new();
        self.0.for_each(|entry| {
            entries.extend(entry.key().next().map(|key| (key.to_vec(), number(entry.value()))))
        });
        entries
    }
}
