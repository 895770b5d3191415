//! Sends a batch of writes to the Redis store.
//!
//! A *batch* is the list of operations that one write call takes. An operation appends a *record* (an event),
//! or changes a *cell*, which is what one series holds in one window. A *refusal* is the reason why Redis
//! would not apply an operation.
//!
//! [`apply_in_parts`] splits the batch into parts of bounded size, and each part into one group per metric.
//! Each group becomes one script call, which Redis applies atomically, and the calls of a part go in one
//! pipeline.

use super::call::Call;
use super::codec::{CellOperation, decode_refusal, encode_record};
use super::errors::unexpected_data;
use super::script::{self, Script};
use super::session::{BatchPart, Session};
use crate::store::batch::{Group, Refusals, apply_in_parts};
use crate::store::operation::Operation;
use crate::store::result::Result;
use crate::store::writes::{Append, BatchId, Receipt};

/// A write script's reply: the index within the group, and the refusal code, of each refused operation.
type WriteReply = Vec<(usize, i64)>;

/// Sends increments, observations or writes to levels (gauges' values) to `script`. The script must include
/// `scripts/lib/draft.lua`, which reads the arguments in the order in which they are added here.
pub(super) fn write_cells<T: CellOperation>(
    session: &mut Session,
    script: &'static Script,
    batch: &[T],
    id: Option<BatchId>,
) -> Result<Receipt> {
    // An id lets Redis recognise a batch that is sent again. The id also decides what a refusal does, as
    // `apply_in_parts` requires: with an id, the script skips the refused operation, and without one it
    // cancels the whole group.
    let skip_refused = id.is_some();
    write_batch(session, script, batch, id, |call, group| {
        let mut packed_operations = Vec::new();
        for indexed in &group.operations {
            indexed.operation.encode(&mut packed_operations);
        }
        let mut call = call.arg(skip_refused).arg(packed_operations);
        for indexed in &group.operations {
            call = call.arg(indexed.operation.address().key);
        }
        call
    })
}

/// Appends records to their metrics' queues.
pub(super) fn append_records(
    session: &mut Session,
    batch: &[Append<'_>],
    id: Option<BatchId>,
) -> Result<Receipt> {
    write_batch(session, &script::APPEND, batch, id, |mut call, group| {
        for indexed in &group.operations {
            call = call.arg(encode_record(indexed.operation.record));
        }
        call
    })
}

/// Sends a batch, one part after another. `add_arguments` adds a group's operations to that group's call.
fn write_batch<T: Operation>(
    session: &mut Session,
    script: &'static Script,
    batch: &[T],
    id: Option<BatchId>,
    add_arguments: impl Fn(Call, &Group<'_, T>) -> Call,
) -> Result<Receipt> {
    apply_in_parts(batch, id, |part_number, groups| {
        let batch_part = id.map(|id| BatchPart { id, number: part_number });
        let mut calls = Vec::with_capacity(groups.len());
        for group in groups {
            let call = session.metric_call(script, group.metric);
            // The call gets a sequence number, so that it takes effect at most once even if it is resent.
            let call = session.number_call(call, batch_part);
            calls.push(add_arguments(call, group));
        }
        let replies = session.run_pipeline(&calls)?;
        collect_refusals(groups, replies)
    })
}

/// Reads the replies to the calls for `groups`, and turns each index within a group into an index in the
/// batch.
fn collect_refusals<T>(groups: &[Group<'_, T>], replies: Vec<WriteReply>) -> Result<Refusals> {
    let mut refusals = Refusals::new();
    for (group, reply) in groups.iter().zip(replies) {
        for (index_in_group, code) in reply {
            let refused = group.operations.get(index_in_group).ok_or_else(unexpected_data)?;
            let refusal = decode_refusal(code).ok_or_else(unexpected_data)?;
            refusals.push((refused.index, refusal));
        }
    }
    Ok(refusals)
}
