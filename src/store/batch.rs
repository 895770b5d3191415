//! Splits a batch of writes into pieces of bounded size, and collects the refusals from applying them.
//!
//! A *batch* is the list of operations that one write call takes. A *refusal* is the reason why the store
//! will not apply an operation, such as a result that is not finite.
//!
//! A batch is split into *parts*, and each part into one *group* per metric. A store applies a group in one
//! atomic step, and the Redis store sends all the groups of a part in one round trip.
//!
//! The split decides which other operations are left out along with a refused one. The memory store and the
//! Redis store both use this module, so that they give the same answers.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::operation::{MAX_PART_SIZE, Operation};
use super::result::Result;
use super::writes::{BatchId, Receipt};
use crate::error::store::{Refusal, StoreError};

/// How long a store remembers the latest [`BatchId`] of a writer that sends nothing more. A host that stops
/// before it has the store's reply resends the batch when it starts again. If the store has forgotten the id
/// by then, the batch is applied twice, so this must be longer than a host may stay down.
///
/// The writer here is the source that a batch's id names. For a flush, that is the zone.
pub(super) const WRITER_TTL: Duration = Duration::from_secs(400 * 86_400);

/// An operation, and its index in the caller's batch.
#[derive(Clone, Copy)]
pub(super) struct Indexed<'a, T> {
    pub(super) index: usize,
    pub(super) operation: &'a T,
}

/// The operations of one part that are on the same metric, in batch order.
pub(super) struct Group<'a, T> {
    pub(super) metric: &'a str,
    pub(super) operations: Vec<Indexed<'a, T>>,
}

/// One part of a batch. It has at most one group for each metric.
type Part<'a, T> = Vec<Group<'a, T>>;

/// The index in the caller's batch of each refused operation, with the reason.
pub(super) type Refusals = Vec<(usize, Refusal)>;

/// Splits a batch, and calls `apply_part` with the number and the groups of each part in turn.
///
/// What `apply_part` must do with a refused operation depends on `id`, by which a store recognises a batch
/// that is sent again:
///
/// - With an id, it skips the operation and applies the others. The receipt lists what was skipped.
/// - Without an id, it applies nothing of that operation's group. This function then returns the refusal as
///   an error, and applies no later part.
pub(super) fn apply_in_parts<T: Operation>(
    batch: &[T],
    id: Option<BatchId>,
    mut apply_part: impl FnMut(usize, &[Group<'_, T>]) -> Result<Refusals>,
) -> Result<Receipt> {
    let mut in_range = Vec::with_capacity(batch.len());
    let mut refusals = Refusals::new();
    for (index, operation) in batch.iter().enumerate() {
        if operation.is_in_range() {
            in_range.push(Indexed { index, operation });
        } else {
            refusals.push((index, Refusal::OutOfRange));
        }
    }

    if id.is_some() {
        for (number, part) in split_by_metric(&in_range).iter().enumerate() {
            refusals.extend(apply_part(number, part)?);
        }
        refusals.sort_by_key(|&(index, _)| index);
        return Ok(Receipt { skipped: refusals });
    }

    fail_on_first_refusal(batch, &refusals)?;
    for (number, part) in split_in_order(&in_range).iter().enumerate() {
        let refusals = apply_part(number, part)?;
        fail_on_first_refusal(batch, &refusals)?;
    }
    Ok(Receipt::default())
}

/// Returns an error for the refused operation that comes first in the batch, if there is any.
fn fail_on_first_refusal<T: Operation>(batch: &[T], refusals: &Refusals) -> Result<()> {
    match refusals.iter().min_by_key(|(index, _)| index) {
        Some(&(index, refusal)) => Err(StoreError::Refused { metric: batch[index].metric().into(), refusal }),
        None => Ok(()),
    }
}

/// Splits a batch that has no id into consecutive parts.
///
/// The `Store` trait promises that a refusal also undoes the operations directly before it on the same
/// window. A store can undo only within one part, so a run of operations on one window is kept in one part,
/// unless the run is longer than `MAX_PART_SIZE`.
fn split_in_order<'a, T: Operation>(batch: &[Indexed<'a, T>]) -> Vec<Part<'a, T>> {
    let window_runs = batch.chunk_by(|left, right| {
        left.operation.window() == right.operation.window()
            && left.operation.metric() == right.operation.metric()
    });

    let mut parts = Vec::new();
    let mut current = Grouper::new();
    for run in window_runs.flat_map(|run| run.chunks(MAX_PART_SIZE)) {
        if current.operation_count + run.len() > MAX_PART_SIZE {
            parts.push(current.groups);
            current = Grouper::new();
        }
        current.add_run(run);
    }
    if current.operation_count > 0 {
        parts.push(current.groups);
    }
    parts
}

/// Splits a batch that has an id. Part 0 gets the first operations of every metric, part 1 the next, and
/// so on.
///
/// A store recognises a repeated group by its metric, the batch's id and the part's number. Split in this
/// way, a metric's groups get the same numbers whichever other metrics are sent along with it.
fn split_by_metric<'a, T: Operation>(batch: &[Indexed<'a, T>]) -> Vec<Part<'a, T>> {
    let mut whole_batch = Grouper::new();
    for run in batch.chunk_by(|left, right| left.operation.metric() == right.operation.metric()) {
        whole_batch.add_run(run);
    }

    let mut parts: Vec<Part<'a, T>> = Vec::new();
    for Group { metric, operations } in whole_batch.groups {
        for (number, chunk) in operations.chunks(T::PART_SIZE_WITH_ID).enumerate() {
            if number == parts.len() {
                parts.push(Part::new());
            }
            parts[number].push(Group { metric, operations: chunk.to_vec() });
        }
    }
    parts
}

/// Sorts operations into one group per metric.
struct Grouper<'a, T> {
    /// The groups, in the order in which their metrics first appeared.
    groups: Vec<Group<'a, T>>,
    /// The index in `groups` of each metric's group.
    group_indexes: FxHashMap<&'a str, usize>,
    /// The number of operations in all groups together.
    operation_count: usize,
}

impl<'a, T: Operation> Grouper<'a, T> {
    fn new() -> Self {
        Grouper { groups: Vec::new(), group_indexes: FxHashMap::default(), operation_count: 0 }
    }

    /// Adds operations that are all on the same metric. `run` must not be empty.
    fn add_run(&mut self, run: &[Indexed<'a, T>]) {
        let metric = run[0].operation.metric();
        let group_index = *self.group_indexes.entry(metric).or_insert(self.groups.len());
        if group_index == self.groups.len() {
            self.groups.push(Group { metric, operations: Vec::new() });
        }
        self.groups[group_index].operations.extend_from_slice(run);
        self.operation_count += run.len();
    }
}
