//! Bringing the zone's records into line with the ledger's totals, for the tenants that the poller names.
//!
//! A record that is below the ledger is raised at once. A record that is above the ledger usually has usage that is
//! not flushed yet. So the tenant is noted as *ahead*, and its total is read again after the next flush. If the
//! record is still too high then, the ledger has lost that usage, as when a tenant is removed or Redis is emptied,
//! and the record is lowered. [`super::record`] has the arithmetic.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use shmeter_shm::{Priority, Zone};

use super::record::TenantRecord;
use super::table::QuotaTable;
use crate::format::quota::{QuotaPeriod, WORDS};
use crate::store::ledger::{Day, Ledger, OVERFLOW};
use crate::store::{Clock, Millis, Result};

/// For how long a quota counts as short of room, after a tenant's record has failed to fit. This is longer than the
/// time between the poller's attempts to load the missing tenants.
const SHORTAGE_DURATION: Duration = Duration::from_secs(90);
/// The length of a typical tenant's name, from which the room that a record takes is estimated.
const TYPICAL_NAME_BYTES: usize = 16;

/// One quota, with what the reader remembers about it from one poll to the next.
pub(super) struct TrackedQuota {
    pub(super) table: QuotaTable,
    /// How many tenants' records fit in this quota's share of the zone.
    pub(super) room: u32,
    /// How many tenants had a record at the latest review.
    pub(super) tenant_count: u32,
    ahead: FxHashMap<String, Ahead>,
    no_room_at: Option<Instant>,
}

/// A note that a tenant's record was above the ledger's total.
#[derive(Clone, Copy)]
struct Ahead {
    /// The record's count of what had been written to the flow.
    written: u64,
    /// The number of the day or the month.
    period: i64,
    /// When the note was made, by the flush's clock.
    noted_at: Millis,
}

/// Why a tenant's total is being read.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// The ledger has listed the tenant, which is given a record if it has none.
    Listed,
    /// The tenant's record may be too high. Everything that was written before `flushed_through` is in the ledger.
    Doubted { flushed_through: Millis },
}

impl TrackedQuota {
    pub(super) fn is_short_of_room(&self) -> bool {
        self.no_room_at.is_some_and(|time| time.elapsed() < SHORTAGE_DURATION)
    }

    /// Applies the ledger's `total` for `tenant` in the day or month whose number is `period`.
    fn apply(&mut self, tenant: &str, total: u64, period: i64, reason: Reason, flush_clock: &Clock) {
        let mut flushed_note = None;
        match reason {
            Reason::Listed => {
                if !self.table.create_tenant(tenant.as_bytes(), period, self.room) {
                    self.no_room_at = Some(Instant::now());
                }
            }
            Reason::Doubted { flushed_through } => {
                if self.ahead.get(tenant).is_some_and(|note| note.noted_at < flushed_through) {
                    flushed_note = self.ahead.remove(tenant).filter(|note| note.period == period);
                }
            }
        }
        // Tenants without room count in the overflow record, but under their own names in the ledger. Lowering that
        // record would let them through without limit.
        let may_lower = tenant != OVERFLOW || !self.is_short_of_room();

        let update = |record: TenantRecord<'_>| {
            if matches!(reason, Reason::Listed) {
                record.set_checked(true);
            }
            record.raise_to(period, total);
            if let Some(note) = flushed_note.filter(|_| may_lower) {
                record.lower_to(period, total, note.written);
            }
            record.written_if_ahead_of(period, total).filter(|_| may_lower)
        };
        match self.table.with_existing(tenant.as_bytes(), update).flatten() {
            Some(written) => {
                // The clock is read after the count, so that a flush which begins later has all of the count.
                let note = Ahead { written, period, noted_at: flush_clock.now() };
                self.ahead.entry(tenant.into()).or_insert(note);
            }
            None => {
                self.ahead.remove(tenant);
            }
        }
    }
}

/// The zone's quotas, and the ledger from which their totals come.
pub(super) struct QuotaTotals<'a> {
    pub(super) ledger: &'a dyn Ledger,
    pub(super) quotas: Vec<TrackedQuota>,
    flush_clock: Clock,
}

impl<'a> QuotaTotals<'a> {
    pub(super) fn new(ledger: &'a dyn Ledger, flush_clock: Clock) -> QuotaTotals<'a> {
        QuotaTotals { ledger, quotas: Vec::new(), flush_clock }
    }

    /// Catches up with the quotas that other processes have declared or removed. Returns whether there were any.
    pub(super) fn find_quotas(&mut self, zone: &Zone) -> bool {
        let tables = QuotaTable::open_all(zone);
        let is_tracked = |table: &QuotaTable| {
            self.quotas.iter().any(|quota| quota.table.records.id() == table.records.id())
        };
        if tables.len() == self.quotas.len() && tables.iter().all(is_tracked) {
            return false;
        }
        // The quotas together take at most half of the zone, so that they cannot crowd out the usage to be billed.
        let record_size = Zone::record_size(&[[0_u8; TYPICAL_NAME_BYTES]], WORDS);
        let room = zone.room_for(Priority::Normal) / 2 / record_size / tables.len().max(1) as u64;
        let room = u32::try_from(room).unwrap_or(u32::MAX);
        let track = |table| TrackedQuota {
            table,
            room,
            tenant_count: 0,
            ahead: FxHashMap::default(),
            no_room_at: None,
        };
        self.quotas = tables.into_iter().map(track).collect();
        true
    }

    /// Reads the totals of `tenants` from the ledger, and applies them to every quota.
    pub(super) fn read(&mut self, tenants: &[String], reason: Reason) -> Result<()> {
        if tenants.is_empty() {
            return Ok(());
        }
        let now = Clock::default().now();
        let flows: Vec<String> =
            self.quotas.iter().map(|quota| quota.table.declaration.flow.clone()).collect();
        let all_totals = self.ledger.flow_totals(tenants, Day::from(now), &flows)?;

        for (tenant, totals_by_quota) in tenants.iter().zip(all_totals) {
            // Only a damaged ledger has a tenant with the empty name, which is the key of each table's header.
            if tenant.is_empty() {
                continue;
            }
            for (quota, totals) in self.quotas.iter_mut().zip(totals_by_quota) {
                let total = match quota.table.declaration.period {
                    QuotaPeriod::Day => totals.day,
                    QuotaPeriod::Month => totals.month,
                };
                let period = quota.table.span(now).number;
                quota.apply(tenant, total, period, reason, &self.flush_clock);
            }
        }
        Ok(())
    }

    /// Returns whether any record was above the ledger's total when that was last read.
    pub(super) fn has_records_ahead(&self) -> bool {
        self.quotas.iter().any(|quota| !quota.ahead.is_empty())
    }

    /// Reads again the totals of the tenants that were ahead before `flushed_through`, and lowers the records that
    /// are still too high.
    pub(super) fn recheck_records_ahead(&mut self, flushed_through: Millis) -> Result<()> {
        let notes = self.quotas.iter().flat_map(|quota| &quota.ahead);
        let due: BTreeSet<&String> =
            notes.filter(|(_, note)| note.noted_at < flushed_through).map(|(tenant, _)| tenant).collect();
        let due: Vec<String> = due.into_iter().cloned().collect();
        self.read(&due, Reason::Doubted { flushed_through })
    }
}
