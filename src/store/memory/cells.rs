//! The memory store's arithmetic for totals and folds.
//!
//! A *cell* is what one series holds in one window. It is one of these:
//!
//! - A *total* is a counter's sum.
//! - A *fold* is the last, minimum, maximum, sum and count of some observations. Its type is `SummaryStats`.
//! - A *level* is a gauge's value. Writes to levels are in `levels.rs`.
//!
//! `redis/scripts/lib/cells.lua` has the same arithmetic, and the two must give bit-identical results and the
//! same refusals (reasons for not applying a write). Every change goes through a `Draft`, which is a metric's
//! state with an undo log.

use super::draft::Draft;
use crate::error::store::Refusal;
use crate::store::data::{Cell, MAX_SAFE_INTEGER, SummaryStats, is_exact_whole};
use crate::store::writes::{Address, Increment, Observation};

/// Which numbers a write may store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Allowed {
    AnyFinite,
    /// Only integers within ±(2^53 − 1), the range in which an f64 keeps every integer exact.
    SafeIntegers,
}

impl Allowed {
    /// Interprets the `integer` field of an operation.
    pub(super) fn from_integer_flag(integer: bool) -> Allowed {
        if integer { Allowed::SafeIntegers } else { Allowed::AnyFinite }
    }
}

/// Returns `number` in the form in which it is stored, or the reason why it may not be stored.
pub(super) fn checked_number(number: f64, allowed: Allowed) -> Result<f64, Refusal> {
    if !number.is_finite() {
        return Err(Refusal::NotFinite);
    }
    if allowed == Allowed::SafeIntegers && !is_exact_whole(number) {
        return Err(Refusal::NotWhole);
    }
    // Adding 0 turns -0 into 0.
    Ok(number + 0.0)
}

/// Does for a whole fold what [`checked_number`] does for one number.
fn checked_fold(fold: SummaryStats) -> Result<SummaryStats, Refusal> {
    let checked = SummaryStats {
        last: checked_number(fold.last, Allowed::AnyFinite)?,
        min: checked_number(fold.min, Allowed::AnyFinite)?,
        max: checked_number(fold.max, Allowed::AnyFinite)?,
        sum: checked_number(fold.sum, Allowed::AnyFinite)?,
        count: fold.count,
    };
    // The Redis store keeps the count in an f64, which is exact only up to this limit.
    if checked.count > MAX_SAFE_INTEGER {
        return Err(Refusal::NotWhole);
    }
    Ok(checked)
}

/// Combines two cells of the same series and window.
///
/// Totals add up, and `allowed` applies to their sum. Folds merge, with `last` taken from `newer`. Of two
/// levels, `newer` wins.
pub(super) fn merge(older: Option<Cell>, newer: Cell, allowed: Allowed) -> Result<Cell, Refusal> {
    match (older, newer) {
        (None, Cell::Total(delta)) => checked_number(delta, allowed).map(Cell::Total),
        (Some(Cell::Total(total)), Cell::Total(delta)) => {
            checked_number(total + delta, allowed).map(Cell::Total)
        }
        (None, Cell::Fold(fold)) => checked_fold(fold).map(Cell::Fold),
        (Some(Cell::Fold(older)), Cell::Fold(newer)) => merge_folds(older, newer).map(Cell::Fold),
        (None | Some(Cell::Level(..)), Cell::Level(..)) => Ok(newer),
        _ => Err(Refusal::WrongKind),
    }
}

fn merge_folds(older: SummaryStats, newer: SummaryStats) -> Result<SummaryStats, Refusal> {
    // `f64::min` and `f64::max` would hide a NaN, so the new values are checked by themselves first.
    let newer = checked_fold(newer)?;
    checked_fold(SummaryStats {
        last: newer.last,
        min: older.min.min(newer.min),
        max: older.max.max(newer.max),
        sum: older.sum + newer.sum,
        count: older.count.saturating_add(newer.count),
    })
}

/// Applies one increment, or changes nothing if it is refused.
pub(super) fn increment(draft: &mut Draft<'_>, increment: &Increment<'_>) -> Result<(), Refusal> {
    let allowed = Allowed::from_integer_flag(increment.integer);
    merge_at(draft, increment.at, Cell::Total(increment.delta), allowed)
}

/// Applies one observation, or changes nothing if it is refused.
pub(super) fn observe(draft: &mut Draft<'_>, observation: &Observation<'_>) -> Result<(), Refusal> {
    merge_at(draft, observation.at, Cell::Fold(observation.fold), Allowed::AnyFinite)
}

/// Merges `cell` into the cell at `address`, or into a later window's if that window is closed to writes.
/// A window closes when it, or a later window, is taken out for shipping.
fn merge_at(
    draft: &mut Draft<'_>,
    address: Address<'_>,
    cell: Cell,
    allowed: Allowed,
) -> Result<(), Refusal> {
    let window = draft.state().landing_window(address.window, address.resolution);
    let existing = draft.state().cell(window, address.key);
    let merged = merge(existing, cell, allowed)?;
    draft.put_cell(window, address.key, merged);
    Ok(())
}
