//! One shipment: taking one metric's finished windows, or its events, out of the store.
//!
//! Each part of a shipment goes through the same steps. It is claimed, which hides it from other hosts. It
//! is written to the sink. The claim is then acknowledged, which deletes the part, or after a failure
//! released. A flush with no sink uses the same steps without the write, to delete what has grown old.
//!
//! - Acknowledging or releasing a claim *settles* it.
//! - A *cell* is what the store holds for one series in one window. The store's types call a cell with its
//!   window and key a `store::Row`, and an event a `Record`. A plain `Row` is what the sink receives.
//! - A gauge's *level* is its value. A gauge is *abandoned* once no host flushes it any more.
//!
//! The calls to `crash::point` name the steps at which tests can kill the process.

use super::claim::OpenClaim;
use super::error::ShipError;
use super::paging::{FIRST_PAGE_WINDOWS, next_page_windows};
use super::row::Row;
use super::row_builder::RowBuilder;
use super::shared_sink::SharedSink;
use super::state::ShipperState;
use crate::Kind;
use crate::flush::context::FlushContext;
use crate::flush::levels::{self, MetricStatus};
use crate::flush::lifecycle::Stage;
use crate::metrics::self_metrics::ErrorReason;
use crate::store::{self, Claim, ClaimRange, Millis, Record, Store, StoreError};
use crate::util::crash;

/// The most events in one claim, so that a long backlog ships in bounded memory.
const MAX_EVENTS_PER_CLAIM: usize = 5_000;
/// The most events of one metric that the memory store keeps if there is no sink.
const MAX_KEPT_EVENTS: u64 = 1_000_000;
/// How many claims of a gauge may fail because new series have appeared, before the shipment leaves the
/// gauge to a later shipment.
const MAX_GAUGE_ATTEMPTS: u32 = 5;

/// How far a shipment goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ExportRange {
    /// The windows before this are finished. A gauge's levels are carried forward through them.
    pub(super) finished_before: Millis,
    /// The windows and events before this leave the store. With no sink, this can be earlier than
    /// `finished_before`, because finished windows then stay for as long as the `keep` setting says. It is
    /// `Millis::MAX` to ship all of a metric's events, or all that a store holds before it is discarded.
    pub(super) remove_before: Millis,
}

/// All that is needed to ship one metric.
pub(super) struct Shipment<'a> {
    pub(super) context: &'a FlushContext,
    /// Counts the deliveries, so that a slow sink can be told from one that hangs.
    pub(super) state: &'a ShipperState,
    pub(super) store: &'a dyn Store,
    /// Where the claims on `store` are kept until they are settled.
    pub(super) open_claim: &'a OpenClaim,
    /// With `None`, the rows are deleted without being written anywhere.
    pub(super) sink: Option<&'a SharedSink>,
    /// The metric's schema and its name in the store. It turns cells and events into the sink's rows.
    pub(super) metric: RowBuilder<'a>,
    /// Whether any row has left the store so far.
    pub(super) has_removed_rows: bool,
}

impl Shipment<'_> {
    /// Ships the part of the metric that lies in `range`. If the metric is an abandoned gauge, this also
    /// stops its levels from being carried any further.
    pub(super) fn run(&mut self, range: ExportRange, status: MetricStatus) -> Result<(), ShipError> {
        // This puts back the rows that a host claimed and then died with, so that they ship now.
        self.store.recover(&self.metric.store_name, self.context.settings.recover_after)?;
        match self.metric.schema.shape.kind {
            Kind::Event => {
                self.ship_events(range.remove_before)?;
                self.drop_surplus_events()
            }
            Kind::Gauge => self.ship_gauge(range, status),
            _ => self.ship_windows(ClaimRange::up_to(range.remove_before)),
        }
    }

    fn check_not_stopped(&self) -> Result<(), ShipError> {
        match self.context.lifecycle.stage() {
            Stage::Stopped => Err(ShipError::Stopped),
            _ => Ok(()),
        }
    }

    /// Ships a gauge, whose levels must first be carried into the windows in which they were not written.
    fn ship_gauge(&mut self, range: ExportRange, status: MetricStatus) -> Result<(), ShipError> {
        let mut failed_attempts = 0;
        while failed_attempts < MAX_GAUGE_ATTEMPTS {
            self.check_not_stopped()?;
            // `hold_all` copies each series' level into the windows in which that series had no write. It
            // returns the range of windows that it has completed, which may stop short of `finished_before`.
            let filled = levels::hold_all(self.store, self.metric.schema, range.finished_before, status)?;
            crash::point("ship.held");
            // A long gap is filled and shipped in several steps. Each step but the last stops at the windows
            // that it has filled. The last goes on to `remove_before`, even if that is beyond them.
            let is_last_step = filled.up_to == range.finished_before;
            let up_to =
                if is_last_step { range.remove_before } else { range.remove_before.min(filled.up_to) };
            match self.ship_windows(ClaimRange { up_to, ..filled }) {
                Ok(()) if is_last_step => return Ok(()),
                Ok(()) => {}
                // A series has started since the levels were read, and its windows have not been filled.
                Err(ShipError::Store(StoreError::LevelsChanged { .. })) => failed_attempts += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Ships the windows in `range`, oldest first and a page at a time.
    fn ship_windows(&mut self, range: ClaimRange) -> Result<(), ShipError> {
        let mut page_windows = FIRST_PAGE_WINDOWS;
        loop {
            self.check_not_stopped()?;
            let name = &self.metric.store_name;
            let windows = self.store.list_windows(name, Millis::MIN..range.up_to, page_windows)?;
            let Some(last_window) = windows.last() else { return Ok(()) };
            // `up_to` is exclusive, so adding a millisecond includes the page's last window.
            let claim = self.store.claim(name, ClaimRange { up_to: Millis(last_window.0 + 1), ..range })?;
            page_windows = next_page_windows(windows.len(), claim.rows.len());
            self.deliver(claim)?;
        }
    }

    /// Ships events from the head of the queue, and stops at the first whose time is `before` or later.
    fn ship_events(&mut self, before: Millis) -> Result<(), ShipError> {
        // Events that arrive during the shipment wait for the next one. Otherwise a busy metric could keep
        // this shipment going for ever.
        let pending = self.store.count_pending(&self.metric.store_name)?;
        let mut remaining = usize::try_from(pending).unwrap_or(usize::MAX);
        while remaining > 0 {
            self.check_not_stopped()?;
            let wanted = self.count_events_before(before, remaining.min(MAX_EVENTS_PER_CLAIM))?;
            if wanted == 0 {
                break;
            }
            let claim = self.store.claim_records(&self.metric.store_name, Some(wanted))?;
            if claim.records.iter().any(|record| record.ts >= before) {
                // Another host has deleted the old events since they were counted, so these are newer ones.
                self.store.release(&claim.ticket)?;
                break;
            }
            let is_last_claim = claim.records.len() < MAX_EVENTS_PER_CLAIM;
            remaining = if is_last_claim { 0 } else { remaining - MAX_EVENTS_PER_CLAIM };
            self.deliver(claim)?;
        }
        Ok(())
    }

    /// Counts the events from the head of the queue, and stops at `limit` or at the first event whose time is
    /// `before` or later.
    fn count_events_before(&self, before: Millis, limit: usize) -> Result<usize, ShipError> {
        // No event is too new, so the queue is not read. The result may then exceed the number of events.
        if before == Millis::MAX {
            return Ok(limit);
        }
        let oldest = self.store.read_pending(&self.metric.store_name, Millis::ALL, Some(limit))?;
        Ok(oldest.iter().take_while(|record| record.ts < before).count())
    }

    /// Drops the oldest events of a memory store that has no sink, and counts them as errors. The `keep`
    /// setting alone would let a busy metric's events take all of this process's memory.
    fn drop_surplus_events(&self) -> Result<(), ShipError> {
        // A store that is shared with other processes does not use this process's memory.
        if self.sink.is_some() || self.store.capabilities().shared {
            return Ok(());
        }
        loop {
            let surplus = self.store.count_pending(&self.metric.store_name)?.saturating_sub(MAX_KEPT_EVENTS);
            if surplus == 0 {
                return Ok(());
            }
            let dropped = surplus.min(MAX_EVENTS_PER_CLAIM as u64);
            let claim = self.store.claim_records(&self.metric.store_name, Some(dropped as usize))?;
            self.store.ack(&claim.ticket)?;
            let name = &self.metric.schema.shape.name;
            self.context.metrics.errors.inc_by([name, ErrorReason::EventLimit.label()], dropped);
        }
    }

    /// Writes a claim's contents to the sink, and settles the claim according to the outcome.
    fn deliver(&mut self, claim: Claim) -> Result<(), ShipError> {
        let Claim { ticket, rows: cells, records, .. } = claim;
        self.open_claim.open(ticket);
        crash::point("ship.claimed");

        let is_empty = cells.is_empty() && records.is_empty();
        let written = if is_empty { Ok(()) } else { self.write_to_sink(&cells, records) };
        crash::point("ship.written");
        if written.is_ok() {
            self.open_claim.mark_delivered();
            self.has_removed_rows |= !is_empty;
            self.state.record_delivery();
        }

        let settled = self.open_claim.settle(self.store);
        crash::point("ship.settled");
        written?;
        settled.map_err(ShipError::Store)
    }

    /// Gives cells and events to the sink as rows, if there is a sink, and counts the outcome.
    fn write_to_sink(&self, cells: &[store::Row], events: Vec<Record>) -> Result<(), ShipError> {
        let Some(sink) = self.sink else { return Ok(()) };
        let event_rows = events.into_iter().map(|event| self.metric.event_row(event));
        let rows: Vec<Row> = self.metric.series_rows(cells).chain(event_rows).collect();
        let name = &self.metric.schema.shape.name;
        let written = sink.write(name, &rows, &self.context.lifecycle);

        // Both counters are written, so that each has a series for the metric even while it is 0.
        let has_failed = matches!(written, Err(ShipError::Sink(_)));
        let shipped = if written.is_ok() { rows.len() as u64 } else { 0 };
        self.context.flush_metrics.shipped_rows.inc_by([name], shipped);
        self.context.flush_metrics.sink_errors.inc_by([name], u64::from(has_failed));
        written
    }
}
