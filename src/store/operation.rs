//! What the four kinds of write operation have in common, and the limits on their arguments.
//!
//! The four kinds are an increment of a counter, an observation, a write to a level (a gauge's value), and an
//! append of a record (an event). A *batch* is the list of operations that one write call takes.
//!
//! The memory store and the Redis store both check the limits here, before they look at any stored data, so
//! they refuse the same operations.

use std::time::Duration;

use super::data::{Field, MAX_SAFE_INTEGER};
use super::result::Result;
use super::writes::{Address, Append, Increment, LevelWrite, Observation};
use crate::error::store::{Refusal, StoreError};
use crate::util::millis::{MAX_TIME, Millis, duration_to_millis};

/// The maximum number of operations in one part of a batch. A store applies a batch part by part.
///
/// A batch without a `BatchId` fails at its first refused operation. If that operation is one of a run of
/// consecutive operations on the same window, the `Store` trait promises to undo the whole run, provided that
/// it has at most 1,000. A store can undo only within one part, so a part must have room for such a run.
///
/// A `BatchId` lets a store recognise a batch that is sent twice. In a batch with one, a refused operation is
/// skipped and nothing is undone, so the parts can be smaller.
pub(super) const MAX_PART_SIZE: usize = 1000;

/// How deeply lists and maps may be nested in a record.
const MAX_FIELD_DEPTH: usize = 32;

/// One item of a batch of writes.
pub(super) trait Operation: Copy {
    /// The maximum number of operations on one metric in one part of a batch that has a `BatchId`.
    ///
    /// When such a batch is sent again, Redis skips the parts whose numbers it has already applied. If a
    /// newer version resent the batch in parts of another size, operations would be lost or applied twice. So
    /// this size is part of the stored format, and must not change.
    const PART_SIZE_WITH_ID: usize = MAX_PART_SIZE;

    fn metric(&self) -> &str;

    /// Returns the window that the operation is aimed at, or `None` if it appends a record.
    fn window(&self) -> Option<Millis>;

    /// Returns whether the arguments are within the limits. If not, the operation is refused with
    /// [`Refusal::OutOfRange`].
    fn is_in_range(&self) -> bool;
}

impl Operation for Increment<'_> {
    fn metric(&self) -> &str {
        self.at.metric
    }

    fn window(&self) -> Option<Millis> {
        Some(self.at.window)
    }

    fn is_in_range(&self) -> bool {
        is_valid_address(&self.at)
    }
}

impl Operation for Observation<'_> {
    fn metric(&self) -> &str {
        self.at.metric
    }

    fn window(&self) -> Option<Millis> {
        Some(self.at.window)
    }

    fn is_in_range(&self) -> bool {
        // `fold` summarises the observed values, and its `count` is how many there were. Redis keeps that in
        // an f64, which is exact only up to `MAX_SAFE_INTEGER`.
        is_valid_address(&self.at) && (1..=MAX_SAFE_INTEGER).contains(&self.fold.count)
    }
}

impl Operation for LevelWrite<'_> {
    /// Level writes are slower than the others: a thousand of them can keep Redis busy for 10 ms.
    const PART_SIZE_WITH_ID: usize = 250;

    fn metric(&self) -> &str {
        self.at.metric
    }

    fn window(&self) -> Option<Millis> {
        Some(self.at.window)
    }

    fn is_in_range(&self) -> bool {
        is_valid_address(&self.at)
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
        is_valid_time(self.record.ts)
            && self.record.fields.values().all(|field| is_nested_at_most(field, MAX_FIELD_DEPTH))
    }
}

/// Fails with [`Refusal::OutOfRange`] if `time` is outside the range that writes are limited to.
pub(super) fn check_time(metric: &str, time: Millis) -> Result<()> {
    if is_valid_time(time) { Ok(()) } else { Err(out_of_range(metric)) }
}

/// Fails with [`Refusal::OutOfRange`] if the window's start or its length (`resolution`) is outside the
/// limits that apply to writes.
pub(super) fn check_window(metric: &str, window: Millis, resolution: Duration) -> Result<()> {
    if is_valid_time(window) && is_valid_resolution(resolution) { Ok(()) } else { Err(out_of_range(metric)) }
}

fn out_of_range(metric: &str) -> StoreError {
    StoreError::Refused { metric: metric.into(), refusal: Refusal::OutOfRange }
}

fn is_valid_address(address: &Address<'_>) -> bool {
    is_valid_time(address.window) && is_valid_resolution(address.resolution)
}

/// Times are limited so that their sums stay exact in the f64s of Redis's Lua scripts.
fn is_valid_time(time: Millis) -> bool {
    (-MAX_TIME..=MAX_TIME).contains(&time.0)
}

fn is_valid_resolution(resolution: Duration) -> bool {
    let is_whole_millis = resolution.subsec_nanos().is_multiple_of(1_000_000);
    is_whole_millis && (1..=MAX_TIME).contains(&duration_to_millis(resolution))
}

/// Returns whether the lists and maps in `field` are nested at most `max_depth` deep.
fn is_nested_at_most(field: &Field, max_depth: usize) -> bool {
    match field {
        Field::List(_) | Field::Map(_) if max_depth == 0 => false,
        Field::List(items) => items.iter().all(|item| is_nested_at_most(item, max_depth - 1)),
        Field::Map(members) => members.values().all(|member| is_nested_at_most(member, max_depth - 1)),
        _ => true,
    }
}
