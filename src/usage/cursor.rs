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
//! day. A cursor for a month or a range has the first and the last day, as in `01a3f0c2.20788-20818.4711`.

use super::period::Period;
use crate::store::ledger::LedgerHead;

/// Returns the cursor for a poll of `period` that began when the ledger stood at `head`.
pub(super) fn encode(head: &LedgerHead, period: Period) -> String {
    format!("{}{}", prefix(head, period), head.sequence)
}

/// Returns the sequence number in `cursor`, or `None` if the cursor is not valid for this ledger and this
/// period.
pub(super) fn decode(cursor: &str, head: &LedgerHead, period: Period) -> Option<u64> {
    let digits = cursor.strip_prefix(&prefix(head, period))?;
    // A number beyond the ledger's latest change is refused, because a poll from there would skip changes.
    match digits.parse() {
        Ok(sequence) if sequence <= head.sequence => Some(sequence),
        _ => None,
    }
}

fn prefix(head: &LedgerHead, period: Period) -> String {
    match period {
        Period::Day(day) => format!("{:08x}.{}.", head.epoch, day.0),
        _ => format!("{:08x}.{}-{}.", head.epoch, period.first_day().0, period.last_day().0),
    }
}
