//! [`Reservation`], which holds a place under a quota from when a request is admitted until it is metered.

use std::fmt;
use std::sync::Arc;

use shmeter_shm::Hold;
use smallvec::SmallVec;

use super::table::QuotaTable;

/// One unit of a quota, which [`Quota::reserve`](crate::usage::Quota::reserve) has set aside for a request.
///
/// [`Flow::redeem`](crate::usage::Flow::redeem) turns the reservation into usage. If the reservation is dropped
/// before that, or its process dies, the tenant gets the unit back.
#[must_use = "a reservation is given back when it is dropped"]
pub struct Reservation {
    table: Arc<QuotaTable>,
    /// The name of the record that has the reservation, which is the tenant's or `_overflow`.
    record_name: SmallVec<[u8; 40]>,
    /// Shows the reader that the reservation's process is alive. This is `None` once the reservation is closed.
    hold: Option<Hold>,
}

impl Reservation {
    pub(super) fn new(table: Arc<QuotaTable>, record_name: &[u8], hold: Hold) -> Reservation {
        Reservation { table, record_name: SmallVec::from_slice(record_name), hold: Some(hold) }
    }

    pub(super) fn is_open_in(&self, table: &QuotaTable) -> bool {
        self.hold.is_some() && self.table.records.id() == table.records.id()
    }

    pub(super) fn record_name(&self) -> &[u8] {
        &self.record_name
    }

    /// Ends the hold. The record must already show the reservation as redeemed or cancelled. A reader that finds the
    /// hold gone would otherwise take the reservation for a dead process's.
    pub(super) fn close(&mut self) {
        self.hold = None;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.hold.is_some() {
            self.table.with_existing(&self.record_name, |record| record.cancel());
            self.close();
        }
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Reservation")
            .field("quota", &self.table.declaration.name)
            .finish_non_exhaustive()
    }
}
