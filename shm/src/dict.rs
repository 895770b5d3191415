//! [`Dict`], a simple map from byte strings to integers.
//!
//! It is a thin wrapper around a [`Table`] in which each key is one byte string and each value is one
//! atomic 64-bit word.

use std::time::Duration;

use crate::raw::insert::InsertError;
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;
use crate::table::{Create, Table, TableOptions};
use crate::zone::Zone;

/// A map from byte strings to integers that processes share, much like OpenResty's `ngx.shared.DICT`.
///
/// Unlike OpenResty's dictionary, it never evicts a key to make room. A full zone refuses new keys
/// instead. [`Zone::usage`] gives the capacity and the free space.
#[derive(Clone, Debug)]
pub struct Dict(Table);

impl Dict {
    /// Opens the dictionary called `name`, creating it if necessary. If `expire` is given, the
    /// [`Reclaimer`](crate::Reclaimer) removes keys that have not been written for that long.
    pub fn open(zone: &Zone, name: &str, expire: Option<Duration>) -> Result<Dict, InsertError> {
        // The 1 is the length of each value, in 64-bit words.
        let table = zone.table(name, 1, TableOptions::default().expire(expire))?;
        Ok(Dict(table))
    }

    /// Returns the value at `key`, if there is one.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<i64> {
        self.0.read(&[key], read_integer)
    }

    /// Stores `value` only if `key` has no value yet. Returns whether it stored the value.
    pub fn add(&self, key: impl AsRef<[u8]>, value: i64) -> Result<bool, InsertError> {
        // The key is looked up first, because `upsert` on an existing key would count as a write, and so
        // postpone the key's expiry.
        if self.get(&key).is_some() {
            return Ok(false);
        }
        // Another thread may create the key after that lookup. `created` is then false, and its value stays.
        self.0.upsert(&[key], Create::default().initial(&[value as u64]), |_, created| created)
    }

    /// Stores `value` at `key`, replacing any earlier value.
    pub fn set(&self, key: impl AsRef<[u8]>, value: i64) -> Result<(), InsertError> {
        self.create_or_modify(key, value, |word| word.swap(value as u64, Relaxed))?;
        Ok(())
    }

    /// Adds `delta` to the value at `key`, and returns the sum. A missing key counts as 0, and the sum
    /// wraps around on overflow.
    pub fn incr(&self, key: impl AsRef<[u8]>, delta: i64) -> Result<i64, InsertError> {
        let previous = self.create_or_modify(key, delta, |word| word.fetch_add(delta as u64, Relaxed))?;
        Ok(previous.wrapping_add(delta))
    }

    /// Removes `key`, and returns whether it was there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> bool {
        self.0.delete(&[key])
    }

    /// Returns every key with its value, in no particular order.
    pub fn entries(&self) -> Vec<(Vec<u8>, i64)> {
        let mut entries = Vec::new();
        self.0.for_each(|entry| {
            if let Some(key) = entry.key().next() {
                entries.push((key.to_vec(), read_integer(entry.value())));
            }
        });
        entries
    }

    /// If `key` is missing, creates it with the value `initial` and returns 0. Otherwise calls `modify` on
    /// the key's word. `modify` must return the word's previous value, which this method then returns.
    fn create_or_modify(
        &self,
        key: impl AsRef<[u8]>,
        initial: i64,
        modify: impl FnOnce(&AtomicU64) -> u64,
    ) -> Result<i64, InsertError> {
        let initial = [initial as u64];
        self.0.upsert(&[key], Create::default().initial(&initial), |value, created| match value.first() {
            Some(word) if !created => modify(word) as i64,
            _ => 0,
        })
    }
}

/// Reads a record's value as an integer. The value is empty only in a damaged zone, and then reads as 0.
fn read_integer(value: &[AtomicU64]) -> i64 {
    value.first().map_or(0, |word| word.load(Relaxed) as i64)
}
