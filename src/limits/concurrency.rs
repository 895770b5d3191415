//! Limiting how many requests each key may have open at once.

use std::fmt;

use shmeter_shm::{Hold, Semaphores};

use super::room::{RECORD_BYTES, Room};
use crate::error::Error;
use crate::metrics::Metrics;

/// A key takes its own record, and the record in which a process counts its permits for the key.
const BYTES_PER_KEY: u64 = 2 * RECORD_BYTES;

/// A limit on the requests that each key has open, across all of a zone's processes. Declare one with
/// [`Metrics::concurrency_limiter`].
pub struct ConcurrencyLimiter {
    semaphores: Semaphores,
    room: Room,
}

/// One open request of a key. It counts until it is dropped, or until the first reclaim pass after its process
/// has died.
#[must_use = "the request stops counting when this is dropped"]
pub struct Permit {
    _hold: Hold,
}

impl Metrics {
    /// Declares a limit on open requests. Processes that give the same `name` share the counts.
    ///
    /// The limiter has room for one key in every 128 bytes of `size`. A key keeps its room for up to three
    /// reclaim intervals after its last request has ended.
    pub fn concurrency_limiter(&self, name: &str, size: u64) -> Result<ConcurrencyLimiter, Error> {
        let semaphores = self.zone().semaphores(format!("concurrency limit 1 {name}"));
        Ok(ConcurrencyLimiter {
            semaphores: semaphores.map_err(|_| Error::NoRoom { metric: name.into() })?,
            room: Room::new(self, name, size, BYTES_PER_KEY)?,
        })
    }
}

impl ConcurrencyLimiter {
    /// Counts one more open request for `key`, or returns `None` if the key already has `limit`. This never
    /// waits, and racing calls never take the key past `limit`.
    pub fn try_acquire(&self, key: impl AsRef<[u8]>, limit: u32) -> Option<Permit> {
        let acquired = self
            .room
            .write(key.as_ref(), |stored, create| self.semaphores.try_acquire(stored, limit, create));
        acquired.flatten().map(|hold| Permit { _hold: hold })
    }
}

impl fmt::Debug for ConcurrencyLimiter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ConcurrencyLimiter").finish_non_exhaustive()
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Permit").finish_non_exhaustive()
    }
}
