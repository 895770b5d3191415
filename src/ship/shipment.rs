//! One metric's way out of the store: to the sink, or with no sink, to nowhere once it is old.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::row::Rows;
use super::shipper::{Desk, Fate};
use super::{Row, Sink};
use crate::Kind;
use crate::flush::levels;
use crate::flush::shared::{Shared, Stage};
use crate::metrics::self_metrics::ErrorReason;
use crate::store::{Claim, ClaimRange, Millis, Store, StoreError};
use crate::util::crash;

/// About how many cells or events one claim takes, so that a long backlog ships in bounded memory.
const CELLS: usize = 50_000;
const EVENTS: usize = 5_000;
/// The most events of one metric that the memory store keeps with no sink.
const KEPT_EVENTS: u64 = 1_000_000;
/// How often the levels are read again before a shipment gives way to their writers.
const ATTEMPTS: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Sink(String),
    #[error("the reader has stopped")]
    CutShort,
}

/// How far a shipment goes.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// Levels are held through the windows before this.
    pub(super) finished: Millis,
    /// The windows and events before this leave the store.
    pub(super) leaving: Millis,
    /// No host has this metric any more, so its levels end.
    pub(super) is_abandoned: bool,
}

pub(super) struct Shipment<'a> {
    pub(super) shared: &'a Shared,
    pub(super) desk: &'a Desk,
    pub(super) store: &'a dyn Store,
    pub(super) sink: Option<&'a mut (dyn Sink + 'static)>,
    pub(super) rows: Rows<'a>,
    /// Whether anything has left the store.
    pub(super) has_shipped: bool,
}

impl Shipment<'_> {
    pub(super) fn run(&mut self, reach: Reach) -> Result<(), Failure> {
        self.store.recover(&self.rows.metric, self.shared.settings.recover_after)?;
        match self.rows.stored.shape.kind {
            Kind::Event => self.events(reach.leaving).and_then(|()| self.shed_events()),
            Kind::Gauge => self.levels(reach),
            _ => self.windows(ClaimRange::up_to(reach.leaving)),
        }
    }

    fn go_on(&self) -> Result<(), Failure> {
        if self.shared.progress(|progress| progress.stage == Stage::Over) {
            Err(Failure::CutShort)
        } else {
            Ok(())
        }
    }

    fn levels(&mut self, reach: Reach) -> Result<(), Failure> {
        let mut attempts = 0;
        while attempts < ATTEMPTS {
            self.go_on()?;
            let held = levels::hold(self.store, self.rows.stored, reach.finished, reach.is_abandoned)?;
            crash::point("ship.held");
            let is_whole = held.up_to == reach.finished;
            let up_to = if is_whole { reach.leaving } else { reach.leaving.min(held.up_to) };
            match self.windows(ClaimRange { up_to, ..held }) {
                Err(Failure::Store(StoreError::LevelsChanged { .. })) => attempts += 1,
                Ok(()) if !is_whole => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    fn windows(&mut self, cut: ClaimRange) -> Result<(), Failure> {
        let mut at_once = 2;
        loop {
            self.go_on()?;
            let windows = self.store.list_windows(&self.rows.metric, Millis::MIN..cut.up_to, at_once)?;
            let Some(last) = windows.last() else { return Ok(()) };
            let claim =
                self.store.claim(&self.rows.metric, ClaimRange { up_to: Millis(last.0 + 1), ..cut })?;
            at_once = (windows.len() * CELLS / claim.rows.len().max(1)).clamp(1, 8 * windows.len());
            self.deliver(claim)?;
        }
    }

    fn events(&mut self, before: Millis) -> Result<(), Failure> {
        // Those that come meanwhile wait for the next turn, or a busy metric would keep this one.
        let mut left = usize::try_from(self.store.count_pending(&self.rows.metric)?).unwrap_or(usize::MAX);
        while left > 0 {
            self.go_on()?;
            let mut wanted = left.min(EVENTS);
            if before < Millis::MAX {
                let oldest = self.store.read_pending(&self.rows.metric, Millis::ALL, Some(wanted))?;
                wanted = oldest.iter().take_while(|record| record.ts < before).count();
            }
            if wanted == 0 {
                break;
            }
            let claim = self.store.claim_records(&self.rows.metric, Some(wanted))?;
            if claim.records.iter().any(|record| record.ts >= before) {
                // Another host has just deleted the old ones.
                return Ok(self.store.release(&claim.ticket)?);
            }
            left = if claim.records.len() < EVENTS { 0 } else { left - EVENTS };
            self.deliver(claim)?;
        }
        Ok(())
    }

    /// With no sink, `keep` alone would let a busy metric's events take all of this process's memory.
    fn shed_events(&mut self) -> Result<(), Failure> {
        let Shipment { shared, store, rows, .. } = &*self;
        while self.sink.is_none() && !store.capabilities().shared {
            let surplus = store.count_pending(&rows.metric)?.saturating_sub(KEPT_EVENTS).min(EVENTS as u64);
            if surplus == 0 {
                break;
            }
            store.ack(&store.claim_records(&rows.metric, Some(surplus as usize))?.ticket)?;
            shared.metrics.errors.inc_by([&rows.stored.shape.name, ErrorReason::EventLimit.label()], surplus);
        }
        Ok(())
    }

    fn deliver(&mut self, Claim { ticket, rows: cells, records, .. }: Claim) -> Result<(), Failure> {
        self.desk.open(ticket, Fate::Release);
        crash::point("ship.claimed");
        let is_empty = cells.is_empty() && records.is_empty();
        let written = self.sink.as_mut().filter(|_| !is_empty).map_or(Ok(()), |sink| {
            let events = records.into_iter().map(|record| self.rows.of_record(record));
            let rows: Vec<Row> = self.rows.of_cells(&cells).chain(events).collect();
            let written = catch_unwind(AssertUnwindSafe(|| sink.write(&rows)));
            let (name, written) =
                ([&self.rows.stored.shape.name], written.unwrap_or(Err("it panicked".into())));
            self.shared.shipped.inc_by(name, if written.is_ok() { rows.len() as u64 } else { 0 });
            self.shared.sink_errors.inc_by(name, written.is_err().into());
            written
        });
        crash::point("ship.written");
        if written.is_ok() {
            self.desk.decide(Fate::Ack);
            self.has_shipped |= !is_empty;
            self.shared.progress(|progress| progress.deliveries += 1);
        }
        let settled = self.desk.settle(self.store);
        crash::point("ship.settled");
        written.map_err(|error| Failure::Sink(error.to_string()))?;
        Ok(settled?)
    }
}
