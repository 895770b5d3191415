//! Keeping track of the shipper's open claim on one metric. The *shipper* is the thread that moves rows from the store to
//! the sink, and a *row* is one series' data for one window, or one event.
//!
//! To ship rows, the shipper first claims them, which hides them in the store from every other host. It
//! must then settle the claim: acknowledge it, which deletes the rows, or release it, which puts them back.
//! A claim that is never settled keeps its rows hidden until the flush's `recover_after` setting has passed.

use parking_lot::Mutex;

use crate::store::{Result, Store, StoreError, Ticket};

/// How a claim is to be settled.
#[derive(Clone, Copy)]
enum Disposition {
    /// The rows have been delivered, so the store is to delete them.
    Ack,
    /// The rows have not been delivered, so the store is to put them back.
    Release,
}

struct Unsettled {
    /// Identifies the claim to the store.
    ticket: Ticket,
    disposition: Disposition,
}

/// The claim that has been taken and not yet settled, if there is one.
///
/// It is kept in shared state, and not in a local variable of the shipper, for two reasons. If the store is
/// down, the claim can be settled later. If the sink hangs at shutdown, another thread can settle the claim.
#[derive(Default)]
pub(crate) struct OpenClaim {
    unsettled: Mutex<Option<Unsettled>>,
}

impl OpenClaim {
    /// Records a new claim. Until [`OpenClaim::mark_delivered`] is called, settling will release it.
    pub(super) fn open(&self, ticket: Ticket) {
        *self.unsettled.lock() = Some(Unsettled { ticket, disposition: Disposition::Release });
    }

    /// Records that the claimed rows have been delivered, so that settling will delete them.
    pub(super) fn mark_delivered(&self) {
        if let Some(claim) = self.unsettled.lock().as_mut() {
            claim.disposition = Disposition::Ack;
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unsettled.lock().is_none()
    }

    /// Settles the claim, if there is one. If the store is unavailable, the claim stays open for another try.
    pub(crate) fn settle(&self, store: &dyn Store) -> Result<()> {
        let Some(claim) = self.unsettled.lock().take() else { return Ok(()) };
        let settled = match claim.disposition {
            Disposition::Ack => store.ack(&claim.ticket),
            Disposition::Release => store.release(&claim.ticket),
        };
        match settled {
            // The claim was open for longer than `recover_after`, so another host has presumed this host dead
            // and put the claimed rows back. The rows will ship again.
            Err(StoreError::Settled(_)) => Ok(()),
            Err(error @ StoreError::Unavailable(_)) => {
                *self.unsettled.lock() = Some(claim);
                Err(error)
            }
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::{Address, ClaimRange, Increment, MemoryStore, Millis};

    fn store_with_open_claim() -> (MemoryStore, OpenClaim) {
        let store = MemoryStore::new();
        let address = Address::new("m", Millis(0), Duration::from_secs(60), "[]");
        store.increment(&[Increment::new(address, 1.0)], None).unwrap();
        let claim = OpenClaim::default();
        claim.open(store.claim("m", ClaimRange::up_to(Millis(60_000))).unwrap().ticket);
        (store, claim)
    }

    #[test]
    fn rows_that_were_not_delivered_go_back_to_the_store() {
        let (store, claim) = store_with_open_claim();
        claim.settle(&store).unwrap();
        assert_eq!(store.sum_windows("m", Millis::ALL).unwrap(), Some(1.0));
    }

    #[test]
    fn rows_that_were_delivered_are_deleted() {
        let (store, claim) = store_with_open_claim();
        claim.mark_delivered();
        claim.settle(&store).unwrap();
        assert!(store.is_empty("m").unwrap());
    }
}
