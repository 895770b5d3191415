//! How a batch is cut up and checked, which both stores must do alike to give the same answers.
//!
//! A batch is cut into parts, and each part into a group per metric. A group is applied in one atomic
//! step, and the groups of a part in one round trip.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::data::MAX_WHOLE;
use super::{
    Address, Append, Field, Increment, LevelWrite, Millis, Observation, Receipt, Refusal, Result, StoreError,
};
use crate::util::millis::{MAX_TIME, duration_to_millis};

/// The most operations in a part. A refusal must undo this many, so only a named batch can do with less.
pub(super) const PART: usize = 1000;
const MAX_DEPTH: usize = 32;
/// How long a store remembers a writer that has sent nothing. It must outlast any backlog.
pub(super) const WRITER_MEMORY: Duration = Duration::from_secs(400 * 86_400);

pub(super) trait Operation {
    /// The most in a part of a named batch. Its parts are known by number when it is sent again, so
    /// this is part of the format in Redis.
    const NAMED_PART: usize = PART;

    fn metric(&self) -> &str;
    /// Neighbours with the same one are kept in the same part.
    fn window(&self) -> Option<Millis>;
    fn is_in_range(&self) -> bool;
}

/// The operations of one metric in one part, each with its place in the batch.
pub(super) struct Group<'a, T> {
    pub(super) metric: &'a str,
    pub(super) operations: Vec<(usize, &'a T)>,
}

/// The operations of a group that were refused, by their place in the batch.
pub(super) type Refusals = Vec<(usize, Refusal)>;

/// Passes each part to `apply`, with its number, and gathers the refusals.
///
/// With `skips`, `apply` leaves out what it refuses. Without, it leaves out that whole group, and
/// no later part is applied.
pub(super) fn apply_in_parts<T: Operation>(
    batch: &[T],
    skips: bool,
    mut apply: impl FnMut(usize, &[Group<'_, T>]) -> Result<Refusals>,
) -> Result<Receipt> {
    let mut receipt = Receipt::default();
    let mut note = |refusals: Refusals| match refusals.iter().min_by_key(|(index, _)| index) {
        Some(&(index, refusal)) if !skips => {
            Err(StoreError::Refused { metric: batch[index].metric().into(), refusal })
        }
        _ => {
            receipt.skipped.extend(refusals);
            Ok(())
        }
    };
    let (valid, invalid): (Vec<(usize, &T)>, Vec<_>) =
        batch.iter().enumerate().partition(|(_, each)| each.is_in_range());
    note(invalid.into_iter().map(|(index, _)| (index, Refusal::OutOfRange)).collect())?;

    let parts = if skips { parts_by_metric(&valid) } else { parts_in_order(&valid) };
    for (number, groups) in parts.iter().enumerate() {
        note(apply(number, groups)?)?;
    }
    receipt.skipped.sort_by_key(|&(index, _)| index);
    Ok(receipt)
}

/// Gathers runs that are each of one metric.
fn grouped<'a, 'run, T: Operation>(runs: impl Iterator<Item = &'run [(usize, &'a T)]>) -> Vec<Group<'a, T>>
where
    'a: 'run,
{
    let (mut groups, mut places) = (Vec::new(), FxHashMap::default());
    for run in runs {
        let metric = run[0].1.metric();
        let place = *places.entry(metric).or_insert_with(|| {
            groups.push(Group { metric, operations: Vec::new() });
            groups.len() - 1
        });
        groups[place].operations.extend(run);
    }
    groups
}

/// Parts that follow the batch's order, and keep neighbours in one window together.
fn parts_in_order<'a, T: Operation>(batch: &[(usize, &'a T)]) -> Vec<Vec<Group<'a, T>>> {
    let runs = batch.chunk_by(|(_, a), (_, b)| a.window() == b.window() && a.metric() == b.metric());
    let mut runs = runs.flat_map(|run| run.chunks(PART)).peekable();
    let next_part = || {
        let mut room = PART;
        let fitting =
            std::iter::from_fn(|| runs.next_if(|run| run.len() <= room).inspect(|run| room -= run.len()));
        Some(grouped(fitting)).filter(|groups| !groups.is_empty())
    };
    std::iter::from_fn(next_part).collect()
}

/// Parts that have the same of a metric whichever other metrics are sent with it.
fn parts_by_metric<'a, T: Operation>(batch: &[(usize, &'a T)]) -> Vec<Vec<Group<'a, T>>> {
    let mut parts: Vec<Vec<Group<'a, T>>> = Vec::new();
    for Group { metric, operations } in grouped(batch.chunk_by(|(_, a), (_, b)| a.metric() == b.metric())) {
        parts.resize_with(parts.len().max(operations.len().div_ceil(T::NAMED_PART)), Vec::new);
        for (part, chunk) in parts.iter_mut().zip(operations.chunks(T::NAMED_PART)) {
            part.push(Group { metric, operations: chunk.into() });
        }
    }
    parts
}

fn is_time(time: Millis) -> bool {
    (-MAX_TIME..=MAX_TIME).contains(&time.0)
}

/// Refuses a time, or a window and its resolution, that no write could have.
pub(super) fn check_time(metric: &str, time: Millis, resolution: Option<Duration>) -> Result<()> {
    if is_time(time) && resolution.is_none_or(is_resolution) {
        return Ok(());
    }
    Err(StoreError::Refused { metric: metric.into(), refusal: Refusal::OutOfRange })
}

fn is_resolution(resolution: Duration) -> bool {
    (1..=MAX_TIME).contains(&duration_to_millis(resolution))
        && resolution.subsec_nanos().is_multiple_of(1_000_000)
}

/// An operation on a cell.
pub(super) trait Addressed {
    const NAMED_PART: usize = PART;

    fn at(&self) -> &Address<'_>;

    fn has_valid_value(&self) -> bool {
        true
    }
}

impl<T: Addressed> Operation for T {
    const NAMED_PART: usize = <T as Addressed>::NAMED_PART;

    fn metric(&self) -> &str {
        self.at().metric
    }

    fn window(&self) -> Option<Millis> {
        Some(self.at().window)
    }

    fn is_in_range(&self) -> bool {
        is_time(self.at().window) && is_resolution(self.at().resolution) && self.has_valid_value()
    }
}

impl Addressed for Increment<'_> {
    fn at(&self) -> &Address<'_> {
        &self.at
    }
}

impl Addressed for LevelWrite<'_> {
    /// A thousand of these can hold Redis for 10 ms.
    const NAMED_PART: usize = 250;

    fn at(&self) -> &Address<'_> {
        &self.at
    }
}

impl Addressed for Observation<'_> {
    fn at(&self) -> &Address<'_> {
        &self.at
    }

    fn has_valid_value(&self) -> bool {
        (1..=MAX_WHOLE as u64).contains(&self.fold.count)
    }
}

impl Operation for Append<'_> {
    fn metric(&self) -> &str {
        self.metric
    }

    fn window(&self) -> Option<Millis> {
        None
    }

    fn is_in_range(&self) -> bool {
        fn fits(field: &Field, depth: usize) -> bool {
            match field {
                Field::List(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1)),
                Field::Map(items) => depth > 0 && items.values().all(|item| fits(item, depth - 1)),
                _ => true,
            }
        }
        is_time(self.record.ts) && self.record.fields.values().all(|field| fits(field, MAX_DEPTH))
    }
}
