//! Takes, settles and recovers claims in the Redis store.
//!
//! A claim sets a metric's windows or records (events) aside while a reader sends them to a sink. It is
//! settled by an ack, which deletes the data, or by a release, which puts the data back. To recover is to
//! release the old claims of readers that are presumed dead. A `Ticket` names one claim.
//!
//! Redis serves no other client while a script runs, so each script here does a limited amount of work,
//! called a *step*. The functions in this module repeat the call until the script says that it is done.
//!
//! Each step is a *numbered* call: it carries a sequence number, so that it takes effect once even if it is
//! resent.

use std::time::Duration;

use super::call::Call;
use super::codec::{clamp_time, decode_refusal};
use super::errors::unexpected_data;
use super::paging::{Selection, Source, read_records, read_windows};
use super::script::{self, Script};
use super::session::Session;
use crate::error::store::{StoreError, Ticket};
use crate::store::result::Result;
use crate::store::shipping::{Claim, ClaimRange, Recovery};
use crate::util::millis::{Millis, duration_to_millis};

// The reply to a step is a list of integers that starts with one of these statuses. `scripts/lib/claims.lua`
// has the same numbers.
const DONE: i64 = 0;
/// There is work left for another step.
const MORE: i64 = 1;
/// Another call has settled the claim, or has begun to.
const SETTLED: i64 = 2;
/// Before a reader claims a gauge, it copies each series' value into the windows that had no write. A new
/// series has started since then, and would ship with windows missing, so no claim was taken.
const LEVELS_CHANGED: i64 = 3;
/// A release could not put back a *cell*, which is what one series holds in one window. That happens if the
/// window has a cell for that series again, and the two cannot be combined. A code for the reason follows.
const REFUSED: i64 = 4;

/// The two ways to settle a claim.
#[derive(Clone, Copy)]
pub(super) enum Settlement {
    Ack,
    Release,
}

/// Claims the windows in `range`, and then reads their cells.
pub(super) fn claim_windows(session: &mut Session, metric: &str, range: ClaimRange) -> Result<Claim> {
    let ticket = Ticket::new(metric);
    let up_to = clamp_time(range.up_to);
    // The claim also takes the windows that start at or after `ahead_from`, which is meant for the final
    // shipment from a store that is not durable. The script requires this argument, so `None` is sent as a
    // time later than the start of any window.
    let ahead_from = clamp_time(range.ahead_from.unwrap_or(Millis::MAX));
    let levels_as_of = range.levels_as_of.map(|version| version.0);
    let last_reply = run_steps(session, &script::CLAIM, &ticket, |call| {
        call.arg(up_to).arg(ahead_from).arg(levels_as_of)
    })?;

    let rows = read_windows(session, Source::Claimed(&ticket), Millis::ALL, Selection::AllSeries)?;
    Ok(Claim { ticket, at: claim_time(&last_reply), rows, records: Vec::new() })
}

/// Claims up to `limit` records from the head of the queue, and then reads them.
pub(super) fn claim_records(session: &mut Session, metric: &str, limit: Option<usize>) -> Result<Claim> {
    let ticket = Ticket::new(metric);
    let limit = limit.unwrap_or(usize::MAX);
    let last_reply = run_steps(session, &script::CLAIM_RECORDS, &ticket, |call| call.arg(limit))?;

    let records = read_records(session, Source::Claimed(&ticket), Millis::ALL, None)?;
    Ok(Claim { ticket, at: claim_time(&last_reply), rows: Vec::new(), records })
}

/// Returns the time of a claim, which follows the status in the reply to a step of claiming.
fn claim_time(reply: &[i64]) -> Millis {
    Millis(reply.get(1).copied().unwrap_or(0))
}

pub(super) fn settle(session: &mut Session, ticket: &Ticket, settlement: Settlement) -> Result<()> {
    let fate = match settlement {
        Settlement::Ack => "ack",
        Settlement::Release => "release",
    };
    run_steps(session, &script::SETTLE, ticket, |call| call.arg(fate))?;
    Ok(())
}

/// Releases every claim on a metric that is at least `older_than` old, and adds up what the steps put back.
pub(super) fn recover(session: &mut Session, metric: &str, older_than: Duration) -> Result<Recovery> {
    let mut recovery = Recovery::default();
    loop {
        let call = session.numbered_metric_call(&script::RECOVER, metric).arg(duration_to_millis(older_than));
        let reply: Vec<i64> = session.run(call)?;
        let [status, claims, windows, records, oldest_taken_at] = reply[..] else {
            return Err(refusal_error(metric, &reply));
        };

        recovery.claims += claims as u64;
        recovery.windows += windows as u64;
        recovery.records += records as u64;
        // Claims are released oldest first, so the first step that releases any has the oldest.
        if recovery.oldest.is_none() && claims > 0 {
            recovery.oldest = Some(Millis(oldest_taken_at));
        }
        if status == DONE {
            return Ok(recovery);
        }
    }
}

/// Runs a script on one claim until the script is done, and returns the reply to the last step.
///
/// Each call gets the claim's id and whether it is the first step. `add_arguments` adds the rest.
fn run_steps(
    session: &mut Session,
    script: &'static Script,
    ticket: &Ticket,
    add_arguments: impl Fn(Call) -> Call,
) -> Result<Vec<i64>> {
    let mut is_first_step = true;
    loop {
        let call = session.numbered_metric_call(script, &ticket.metric);
        let call = call.arg(ticket.id.to_string()).arg(is_first_step);
        let reply: Vec<i64> = session.run(add_arguments(call))?;
        match reply[..] {
            [MORE, ..] => is_first_step = false,
            [DONE, ..] => return Ok(reply),
            [SETTLED] => return Err(StoreError::Settled(ticket.clone())),
            [LEVELS_CHANGED] => return Err(StoreError::LevelsChanged { metric: ticket.metric.clone() }),
            _ => return Err(refusal_error(&ticket.metric, &reply)),
        }
    }
}

/// Converts a reply that must be a refusal, because the caller has ruled out every other valid reply.
fn refusal_error(metric: &str, reply: &[i64]) -> StoreError {
    if let [REFUSED, code] = *reply
        && let Some(refusal) = decode_refusal(code)
    {
        return StoreError::Refused { metric: metric.into(), refusal };
    }
    unexpected_data()
}
