//! A limiter's share of the zone: how its keys are stored, and what happens to a key for which there is no room.
//!
//! A long key is stored as its hash, so that every record fits in [`RECORD_BYTES`]. A cap on the number of
//! records is then a cap on their size, whatever keys clients send.

use parking_lot::Mutex;
use shmeter_shm::{Create, InsertError, Priority};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::error::Error;
use crate::metrics::Metrics;
use crate::metrics::counter::Counter;
use crate::metrics::overridable::Overridable;
use crate::metrics::self_metrics::LIMIT_OVERFLOWS;
use crate::util::throttle::Throttle;

/// The most that a key's record takes.
pub(super) const RECORD_BYTES: u64 = 64;
/// The longest key that fits in a record of that size, beside a value of one word.
const MAX_PLAIN_KEY_BYTES: usize = 38;

/// The key of a record. A plain key has one part, a hashed key has two and the overflow key has three, so that
/// no key that a client chooses can pass for another kind.
pub(super) type StoredKey<'a> = &'a [&'a [u8]];

/// The key of the record that is shared by all keys that have found no room.
const OVERFLOW_KEY: StoredKey<'static> = &[b"", b"", b""];

/// The cap on one limiter's keys.
pub(super) struct Room {
    name: Box<str>,
    max_keys: u32,
    /// The seed for hashing long keys, which is the same in all of a zone's processes.
    seed: u64,
    overflows: Overridable<Counter>,
    /// Only a request that finds no room takes this lock, which is local to the process.
    overflow_log: Mutex<Throttle>,
}

impl Room {
    /// Creates the room of the limiter `name`, which has `size` bytes and needs `bytes_per_key` for each key.
    pub(super) fn new(metrics: &Metrics, name: &str, size: u64, bytes_per_key: u64) -> Result<Room, Error> {
        let overflows = metrics.overridable_counter(LIMIT_OVERFLOWS.spec(metrics.prefix()))?;
        if let Some(counter) = overflows.get() {
            // Adding zero creates the series, so that a query can see the first overflow as an increase.
            counter.inc_by([name], 0);
        }
        let (_, seed) = metrics.zone().uuid().as_u64_pair();
        Ok(Room {
            name: name.into(),
            max_keys: u32::try_from(size / bytes_per_key).unwrap_or(u32::MAX),
            seed,
            overflows,
            overflow_log: Mutex::default(),
        })
    }

    /// Calls `access` with the form in which `key` is stored.
    #[inline]
    pub(super) fn with_stored_key<R>(&self, key: &[u8], access: impl FnOnce(StoredKey<'_>) -> R) -> R {
        if key.len() <= MAX_PLAIN_KEY_BYTES {
            return access(&[key]);
        }
        let hash = xxh3_128_with_seed(key, self.seed).to_le_bytes();
        access(&[&hash, b""])
    }

    /// Calls `write` for the record of `key`. If `write` cannot create that record, it is called again for the
    /// overflow record. Returns `None` if the zone has no room even for that.
    #[inline]
    pub(super) fn write<R>(
        &self,
        key: &[u8],
        write: impl Fn(StoredKey<'_>, Create<'_>) -> Result<R, InsertError>,
    ) -> Option<R> {
        match self.with_stored_key(key, |stored| write(stored, Create::default().limit(self.max_keys))) {
            Ok(result) => Some(result),
            Err(error) => {
                self.report_overflow(error);
                write(OVERFLOW_KEY, Create::default().priority(Priority::Essential)).ok()
            }
        }
    }

    #[cold]
    fn report_overflow(&self, error: InsertError) {
        if let Some(counter) = self.overflows.get() {
            counter.inc([&*self.name]);
        }
        if !self.overflow_log.try_lock().is_some_and(|mut throttle| throttle.allow()) {
            return;
        }
        let Room { name, max_keys, .. } = self;
        match error {
            InsertError::Limit => log::error!(
                "the limit {name:?} has all the {max_keys} keys that its size allows, so new keys are limited \
                together as one; raise its size"
            ),
            _ => log::error!(
                "the zone is full, so the new keys of the limit {name:?} are limited together as one; raise \
                the zone's size"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use shmeter_shm::Zone;

    use super::*;

    #[test]
    fn the_record_of_any_key_fits_in_its_share() {
        let folder = tempfile::tempdir().unwrap();
        let metrics = Metrics::open(folder.path().join("test.zone"), 1 << 20).unwrap();
        let room = Room::new(&metrics, "test", 1 << 16, RECORD_BYTES).unwrap();
        for length in (0..100).chain([70_000]) {
            let size = room.with_stored_key(&vec![b'k'; length], |stored| Zone::record_size(stored, 1));
            assert!(size <= RECORD_BYTES, "a key of {length} bytes takes {size}");
        }
    }
}
