//! What the shipper's threads share with each other, with the flush's handles, and with the thread that starts
//! and stops the flush.
//!
//! The *shipper* moves finished windows and events from the store to the sink. A sink may hang, so a shutdown
//! cannot rely on the shipper's threads to end. What the shutdown needs in order to clean up without them is
//! kept here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::claim::OpenClaim;
use crate::format::store_schema::Fingerprint;
use crate::store::{MemoryStore, Store};

/// The part of the shipper's state that other threads can reach.
#[derive(Default)]
pub(crate) struct ShipperState {
    /// For each metric that is being shipped, the rows that the shipper has taken from the store. It deletes
    /// them once the sink has accepted them, and puts them back if shipping fails.
    open_claims: Mutex<FxHashMap<Fingerprint, Arc<OpenClaim>>>,
    /// The memory store of the previous reader, if a reload has switched to another kind of store. Its
    /// rows go straight to the sink, after which this is `None`.
    pub(crate) inherited_store: Mutex<Option<MemoryStore>>,
    delivery_count: AtomicU64,
    error: Mutex<Option<String>>,
}

impl ShipperState {
    /// Returns where the claim on `metric` is kept until it is settled.
    pub(super) fn open_claim(&self, metric: Fingerprint) -> Arc<OpenClaim> {
        self.open_claims.lock().entry(metric).or_default().clone()
    }

    /// Forgets a metric whose shipment has ended, unless it has left a claim that is not settled.
    pub(super) fn forget_if_settled(&self, metric: Fingerprint) {
        let mut open_claims = self.open_claims.lock();
        if open_claims.get(&metric).is_some_and(|claim| claim.is_settled()) {
            open_claims.remove(&metric);
        }
    }

    /// Settles the claims that are open, at a shutdown. This gives up at the first failure, since each could take
    /// as long as the store's timeout.
    pub(crate) fn settle_open_claims(&self, store: &dyn Store) {
        let open_claims: Vec<Arc<OpenClaim>> = self.open_claims.lock().values().cloned().collect();
        for claim in open_claims {
            if claim.settle(store).is_err() {
                return;
            }
        }
    }

    pub(super) fn record_delivery(&self) {
        self.delivery_count.fetch_add(1, Relaxed);
    }

    /// Returns a number that goes up whenever the sink accepts rows. A shutdown watches it to tell a slow
    /// sink from one that hangs.
    pub(crate) fn delivery_count(&self) -> u64 {
        self.delivery_count.load(Relaxed)
    }

    pub(super) fn set_error(&self, error: Option<String>) {
        *self.error.lock() = error;
    }

    /// Returns why some rows cannot be shipped, if any cannot.
    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }
}
