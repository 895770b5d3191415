//! The arithmetic of totals and folds. `redis/scripts/cells.lua` must give the same bits.

use super::metric::Draft;
use crate::store::data::{MAX_WHOLE, is_exact_whole};
use crate::store::{Address, Cell, Increment, Observation, Refusal, SummaryStats};

/// `number` as it is stored, if it may be.
pub(super) fn storable(number: f64, integer: bool) -> Result<f64, Refusal> {
    match number {
        _ if !number.is_finite() => Err(Refusal::NotFinite),
        _ if integer && !is_exact_whole(number) => Err(Refusal::NotWhole),
        // This turns -0 into 0.
        _ => Ok(number + 0.0),
    }
}

/// Joins two cells of one series and window. `later` supplies a fold's `last`, and a level whole.
pub(super) fn merge(earlier: Option<Cell>, later: Cell, integer: bool) -> Result<Cell, Refusal> {
    match (earlier, later) {
        (None, Cell::Total(delta)) => storable(delta, integer).map(Cell::Total),
        (Some(Cell::Total(total)), Cell::Total(delta)) => storable(total + delta, integer).map(Cell::Total),
        (None, Cell::Fold(fold)) => storable_fold(fold).map(Cell::Fold),
        (Some(Cell::Fold(earlier)), Cell::Fold(later)) => {
            let SummaryStats { last, min, max, sum, count } = storable_fold(later)?;
            let (min, max) = (earlier.min.min(min), earlier.max.max(max));
            storable_fold(SummaryStats {
                last,
                min,
                max,
                sum: earlier.sum + sum,
                count: earlier.count.saturating_add(count),
            })
            .map(Cell::Fold)
        }
        (None | Some(Cell::Level(..)), Cell::Level(..)) => Ok(later),
        _ => Err(Refusal::WrongKind),
    }
}

fn storable_fold(SummaryStats { last, min, max, sum, count }: SummaryStats) -> Result<SummaryStats, Refusal> {
    let [last, min, max, sum] = [last, min, max, sum].map(|number| storable(number, false));
    let fold = SummaryStats { last: last?, min: min?, max: max?, sum: sum?, count };
    if count > MAX_WHOLE as u64 { Err(Refusal::NotWhole) } else { Ok(fold) }
}

fn merge_into(draft: &mut Draft<'_>, at: Address<'_>, cell: Cell, integer: bool) -> Result<(), Refusal> {
    let window = draft.metric().landing(at.window, at.resolution);
    let merged = merge(draft.metric().cell(window, at.key), cell, integer)?;
    draft.put(window, at.key, merged);
    Ok(())
}

pub(super) fn increment(draft: &mut Draft<'_>, increment: &Increment<'_>) -> Result<(), Refusal> {
    merge_into(draft, increment.at, Cell::Total(increment.delta), increment.integer)
}

pub(super) fn observe(draft: &mut Draft<'_>, observation: &Observation<'_>) -> Result<(), Refusal> {
    merge_into(draft, observation.at, Cell::Fold(observation.fold), false)
}
