//! The cursor with which a poller, such as a billing system, asks for only the tenants that have changed
//! since its last poll.
//!
//! ```text
//! 01a3f0c2.20812.4711
//! epoch    day   sequence
//! ```
//!
//! The sequence number counts the ledger's changes. It means something only within one epoch, and the epoch
//! changes whenever the ledger may have lost history, as when Redis restarts or a replica is promoted.
//!
//! The day is that of the flows that were polled, in days since 1970. A poller that moves on to another day
//! has seen none of that day's flows, and needs every tenant. So a cursor is valid only for its own epoch and
//! day.

use crate::store::ledger::{Day, LedgerHead};

/// Returns the cursor for a poll of `day` that began when the ledger stood at `head`.
pub(super) fn encode(head: &LedgerHead, day: Day) -> String {
    format!("{}{}", prefix(head, day), head.sequence)
}

/// Returns the sequence number in `cursor`, or `None` if the cursor is not valid for this ledger and this
/// day.
pub(super) fn decode(cursor: &str, head: &LedgerHead, day: Day) -> Option<u64> {
    let digits = cursor.strip_prefix(&prefix(head, day))?;
    // A number beyond the ledger's latest change is refused, because a poll from there would skip changes.
    match digits.parse() {
        Ok(sequence) if sequence <= head.sequence => Some(sequence),
        _ => None,
    }
}

fn prefix(head: &LedgerHead, day: Day) -> String {
    format!("{:08x}.{}.", head.epoch, day.0)
}
