//! What the shipper's thread shares with the thread that starts and stops the flush.
//!
//! The *shipper* moves finished windows and events from the store to the sink. A sink may hang, so a shutdown
//! cannot rely on the shipper's thread to end. What the shutdown needs in order to clean up without that
//! thread is kept here.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::claim::OpenClaim;
use crate::store::MemoryStore;

/// The part of the shipper's state that other threads can reach.
#[derive(Default)]
pub(crate) struct ShipperState {
    /// The rows that the shipper has taken from the store to ship. It deletes them once the sink has
    /// accepted them, and puts them back if shipping fails.
    pub(crate) open_claim: OpenClaim,
    /// The memory store of the previous reader, if a reload has switched to another kind of store. Its
    /// rows go straight to the sink, after which this is `None`.
    pub(crate) inherited_store: Mutex<Option<MemoryStore>>,
    delivery_count: AtomicU64,
}

impl ShipperState {
    pub(super) fn record_delivery(&self) {
        self.delivery_count.fetch_add(1, Relaxed);
    }

    /// Returns a number that goes up whenever the sink accepts rows. A shutdown watches it to tell a slow
    /// sink from one that hangs.
    pub(crate) fn delivery_count(&self) -> u64 {
        self.delivery_count.load(Relaxed)
    }
}
