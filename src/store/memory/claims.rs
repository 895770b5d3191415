//! Claims in the memory store: taking a metric's windows or records out for shipping, and putting them back.
//!
//! A claim moves the data into [`MetricState::claims`], which hides it from reads and from other claims. The
//! shipper then *settles* the claim in one of two ways. An *ack*, after delivery, just removes that entry. A
//! *release* moves the data back.
//!
//! - A *cell* is what one series holds in one window.
//! - A *record* is an event.
//! - The *watermark* is the time below which claims have closed a metric's windows to writes.

use super::cells::{Allowed, merge};
use super::metric::{Cells, ClaimedData, MetricState, Windows, to_rows};
use super::records::{QueuedRecord, RecordQueue};
use crate::error::store::{Refusal, StoreError, Ticket};
use crate::store::data::{Record, Row};
use crate::store::result::Result;
use crate::store::shipping::ClaimRange;
use crate::util::millis::Millis;

/// Claims the windows in `range`, closes them to writes, and returns a copy of their cells.
pub(super) fn claim_windows(state: &mut MetricState, ticket: &Ticket, range: ClaimRange) -> Result<Vec<Row>> {
    if has_series_started_since_read(state, range) {
        return Err(StoreError::LevelsChanged { metric: ticket.metric.clone() });
    }

    // The watermark rises to the end of the range, but not further than just past the newest window.
    // Otherwise an `up_to` far in the future would close windows that have yet to be written.
    if let Some(end_of_data) = just_past_newest(&state.windows) {
        raise_watermark(state, end_of_data.min(range.up_to));
    }

    let unclaimed = state.windows.split_off(&range.up_to);
    let mut claimed = std::mem::replace(&mut state.windows, unclaimed);
    if let Some(ahead_from) = range.ahead_from {
        claimed.append(&mut state.windows.split_off(&ahead_from));
    }
    // The final shipment before the process exits sets `ahead_from`, to take windows beyond `up_to` as well.
    // Those must be closed too.
    if let Some(end_of_claim) = just_past_newest(&claimed) {
        raise_watermark(state, end_of_claim);
    }
    prune_series_starts(state);

    let rows = to_rows(claimed.iter());
    state.claims.insert(ticket.id, ClaimedData { windows: claimed, records: RecordQueue::new() });
    Ok(rows)
}

/// Returns whether claiming `range` would ship a series of a gauge with gaps.
///
/// Before the shipper claims a gauge's windows, it reads the *levels* (the series' current values) and copies
/// them into the windows that had no write. If a series then starts in a window before `range.up_to`, the
/// shipper has not seen it, and so has not filled in its later windows.
fn has_series_started_since_read(state: &MetricState, range: ClaimRange) -> bool {
    let Some(version_at_read) = range.levels_as_of else {
        return false;
    };
    // `series_starts` maps each window in which a series started to the value that the counter
    // `levels_version` then had. A new entry removes those for later windows, so the last entry in the range
    // has the highest version.
    let last_start = state.series_starts.range(..range.up_to).next_back();
    last_start.is_some_and(|(_, &version)| version > version_at_read)
}

/// Returns the time 1 ms after the start of the newest window, if there is any window. That is the lowest
/// watermark which closes that window.
fn just_past_newest(windows: &Windows) -> Option<Millis> {
    windows.last_key_value().map(|(newest, _)| Millis(newest.0 + 1))
}

fn raise_watermark(state: &mut MetricState, time: Millis) {
    if state.watermark.is_none_or(|watermark| watermark < time) {
        state.watermark = Some(time);
    }
}

/// Keeps the list of series starts short. No series can start below the watermark again, so of the entries
/// below the watermark only the last, which has the highest version, still matters.
fn prune_series_starts(state: &mut MetricState) {
    if let Some(watermark) = state.watermark
        && let Some((&last_below, _)) = state.series_starts.range(..watermark).next_back()
    {
        state.series_starts = state.series_starts.split_off(&last_below);
    }
}

/// Claims up to `limit` records from the head of the queue, and returns a copy of them.
pub(super) fn claim_records(state: &mut MetricState, ticket: &Ticket, limit: Option<usize>) -> Vec<Record> {
    let from_head = std::iter::from_fn(|| state.queue.pop_first());
    let claimed: RecordQueue = from_head.take(limit.unwrap_or(usize::MAX)).collect();
    let records = claimed.values().map(QueuedRecord::to_record).collect();
    state.claims.insert(ticket.id, ClaimedData { windows: Windows::new(), records: claimed });
    records
}

/// Removes a claim and returns its data. Fails if the claim has been settled already.
pub(super) fn remove_claim(state: &mut MetricState, ticket: &Ticket) -> Result<ClaimedData> {
    state.claims.remove(&ticket.id).ok_or_else(|| StoreError::Settled(ticket.clone()))
}

/// Puts a claim's data back. A cell cannot be put back if its window has gained a cell of the same series
/// with which it does not merge, because their kinds differ or the result would not be finite. The claim then
/// stays open with all that is left, so that none of it is lost.
pub(super) fn release(state: &mut MetricState, ticket: &Ticket) -> Result<()> {
    let ClaimedData { mut windows, records } = remove_claim(state, ticket)?;
    state.queue.extend(records);

    while let Some((window, mut claimed_cells)) = windows.pop_first() {
        let Some(live_cells) = state.windows.get_mut(&window) else {
            state.windows.insert(window, claimed_cells);
            continue;
        };
        if let Err(refusal) = merge_window(&mut claimed_cells, live_cells) {
            windows.insert(window, claimed_cells);
            state.claims.insert(ticket.id, ClaimedData { windows, records: RecordQueue::new() });
            return Err(StoreError::Refused { metric: ticket.metric.clone(), refusal });
        }
    }
    Ok(())
}

/// Moves a claimed window's cells into a live (unclaimed) window with the same start. Where both have a cell
/// for a series, the two are merged as if the live cell had been written later. After a refusal,
/// `claimed_cells` keeps the cells that were not moved.
///
/// This is only a safety net. The watermark keeps writes out of claimed windows, so in normal operation no
/// such live window exists.
fn merge_window(claimed_cells: &mut Cells, live_cells: &mut Cells) -> Result<(), Refusal> {
    while let Some(entry) = claimed_cells.first_entry() {
        let claimed_cell = *entry.get();
        let merged = match live_cells.get(entry.key()) {
            Some(&live_cell) => merge(Some(claimed_cell), live_cell, Allowed::AnyFinite)?,
            None => claimed_cell,
        };
        let (key, _) = entry.remove_entry();
        live_cells.insert(key, merged);
    }
    Ok(())
}
