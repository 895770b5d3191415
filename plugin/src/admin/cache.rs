//! A cache of one value that is costly to compute, so that the cost does not grow with the number of
//! clients that poll for the value.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A value's time to live (TTL) is this many times as long as computing it took. A cheap value therefore
/// expires almost at once, and about 1% of the time is spent on recomputing a value that is polled
/// constantly. That share is higher only if `max_ttl` cuts the TTL short.
const TTL_PER_COMPUTE_TIME: u32 = 100;

/// Holds the latest value of `T`, with a time to live that depends on how long it took to compute.
pub(super) struct TtlCache<T> {
    /// The upper limit on the time to live. A value's time to live counts from the start of its computation.
    max_ttl: Duration,
    entry: Mutex<Option<CacheEntry<T>>>,
}

struct CacheEntry<T> {
    value: Arc<T>,
    expires_at: Instant,
}

impl<T> TtlCache<T> {
    pub(super) fn new(max_ttl: Duration) -> TtlCache<T> {
        TtlCache { max_ttl, entry: Mutex::new(None) }
    }

    /// Returns the cached value, or calls `compute` if there is none or it has expired. Errors are not
    /// cached.
    ///
    /// This blocks while another thread is computing the value.
    pub(super) fn get_or_compute<E>(&self, compute: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        // The clock is read before locking, so that a caller that waits for another thread's computation
        // can use its result, even if the result has expired by the time the lock is free.
        let requested_at = Instant::now();
        let mut entry = self.entry.lock();
        if let Some(cached) = &*entry
            && requested_at < cached.expires_at
        {
            return Ok(cached.value.clone());
        }

        let started_at = Instant::now();
        let value = Arc::new(compute()?);
        let ttl = (started_at.elapsed() * TTL_PER_COMPUTE_TIME).min(self.max_ttl);
        *entry = Some(CacheEntry { value: value.clone(), expires_at: started_at + ttl });
        Ok(value)
    }

    /// Discards the cached value if `is_outdated` holds for it.
    pub(super) fn clear_if(&self, is_outdated: impl FnOnce(&T) -> bool) {
        self.entry.lock().take_if(|cached| is_outdated(&cached.value));
    }

    /// Discards the cached value.
    pub(super) fn clear(&self) {
        *self.entry.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stands in for a computation that takes 200 ms.
    fn compute_slowly(value: u32) -> Result<u32, ()> {
        std::thread::sleep(Duration::from_millis(200));
        Ok(value)
    }

    #[test]
    fn a_costly_value_is_reused_until_the_cache_is_cleared() {
        let cache = TtlCache::new(Duration::MAX);
        assert_eq!(cache.get_or_compute(|| Err(())), Err(()));
        assert_eq!(cache.get_or_compute(|| compute_slowly(1)), Ok(Arc::new(1)));
        assert_eq!(cache.get_or_compute(|| compute_slowly(2)), Ok(Arc::new(1)));
        cache.clear();
        assert_eq!(cache.get_or_compute(|| compute_slowly(3)), Ok(Arc::new(3)));
    }

    #[test]
    fn a_value_is_not_reused_after_the_maximum_ttl() {
        let cache = TtlCache::new(Duration::from_millis(100));
        assert_eq!(cache.get_or_compute(|| compute_slowly(1)), Ok(Arc::new(1)));
        assert_eq!(cache.get_or_compute(|| compute_slowly(2)), Ok(Arc::new(2)));
    }
}
