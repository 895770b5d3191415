//! Counting the requests that are in progress at a peer, for `least_conn`, `random two` and `max_conns`.
//!
//! Each writer process counts its own requests. An upstream that uses none of those directives counts nothing.
//!
//! A *peer* is one address of one of an upstream's servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The number of requests in progress at one peer. Clones share the number. The default value does not count.
#[derive(Clone, Default)]
pub(super) struct Load(Option<Arc<AtomicU32>>);

/// Counts one request in a [`Load`] until it is dropped.
#[derive(Default)]
pub(super) struct LoadGuard(Option<Arc<AtomicU32>>);

impl Load {
    pub(super) fn counted() -> Load {
        Load(Some(Arc::default()))
    }

    #[inline]
    pub(super) fn get(&self) -> u32 {
        self.0.as_ref().map_or(0, |count| count.load(Relaxed))
    }

    /// Counts one more request, unless `limit` requests are in progress already.
    #[inline]
    pub(super) fn try_add(&self, limit: u32) -> Option<LoadGuard> {
        let Some(count) = &self.0 else { return Some(LoadGuard(None)) };
        count.fetch_update(Relaxed, Relaxed, |count| (count < limit).then(|| count + 1)).ok()?;
        Some(LoadGuard(Some(count.clone())))
    }
}

impl Drop for LoadGuard {
    #[inline]
    fn drop(&mut self) {
        if let Some(count) = &self.0 {
            count.fetch_sub(1, Relaxed);
        }
    }
}
