//! What the writers record on the board, against which the zone and the store are checked.

use shmeter_campaign::{Board, SharedArray, Tally};

use crate::ROLES;
use crate::workload::KEYS;

/// A write that changes two numbers has two tallies, because a kill can come between the changes.
pub struct Expected {
    pub lasting: Tally,
    pub expiring: Tally,
    pub size_counts: Tally,
    pub size_sums: Tally,
    pub rate_charges: Tally,
    pub ledger: Tally,
    pub quota_used: Tally,
    /// Each tenant's limit under the quota. Writers raise it a little at a time, so that they keep racing for the
    /// last units.
    pub quota_limits: SharedArray,
    /// For each key of the concurrency limit, the id of the worker that has its permit, or else 0.
    pub permit_holders: SharedArray,
    /// For each slot, how many guards of the in-flight gauge its writer has. The writer is allowed one more while it
    /// takes or drops a guard.
    pub guard_counts: SharedArray,
}

impl Expected {
    pub fn open(board: &Board) -> Expected {
        Expected {
            lasting: Tally::open(board, "the lasting counter", KEYS),
            expiring: Tally::open(board, "the expiring counter", KEYS),
            size_counts: Tally::open(board, "the histogram's count", KEYS),
            size_sums: Tally::open(board, "the histogram's sum", KEYS),
            rate_charges: Tally::open(board, "the rate limit", KEYS),
            ledger: Tally::open(board, "the ledger", KEYS),
            quota_used: Tally::open(board, "the quota", KEYS),
            quota_limits: board.array("quota limits", KEYS),
            permit_holders: board.array("permit holders", KEYS),
            guard_counts: board.array("guard counts", ROLES.len()),
        }
    }
}
