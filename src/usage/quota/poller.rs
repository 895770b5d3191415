//! The `quota` thread, which keeps the fleet's totals in the zone by polling the ledger.
//!
//! Twice in each flush interval, the thread reads the totals of the tenants that have changed since its last poll.
//! So its load on the store follows those tenants, and a zone without quotas causes none.
//!
//! A *load* reads the totals of all tenants. One is made when a reader starts, when a quota is declared, when the
//! ledger may have lost history, and at the start of each day. The polls for changes go on between a load's pages.
//!
//! The thread finds the quotas in the zone, so it serves those of any writer.

use std::time::{Duration, Instant};

use shmeter_shm::ChainIndex;

use super::review;
use super::totals::{QuotaTotals, Reason, TrackedQuota};
use crate::flush::context::FlushContext;
use crate::flush::lifecycle::Stage;
use crate::metrics::self_metrics;
use crate::store::ledger::{CHANGES_PAGE_SIZE, Day, Ledger, LedgerHead, Month, OVERFLOW, Spans};
use crate::store::{Clock, Millis, Result, Store};
use crate::util::throttle::Throttle;
use crate::util::watchdog;
use crate::{Gauge, Overridable};

/// The longest sleep. New writers wait for the totals of a new quota, so the thread must notice one soon.
const MAX_SLEEP: Duration = Duration::from_millis(200);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The most that a load goes on for, before the thread polls for changes again.
const LOAD_SLICE: Duration = Duration::from_millis(200);
const LOAD_PAGE_SIZE: usize = 1000;
/// How often a load is tried again while some tenants have no room in the zone.
const RELOAD_INTERVAL: Duration = Duration::from_secs(60);
/// How long the first load waits for a flush, which it needs in order to lower any totals.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(1500);
/// A review walks the whole zone. The pause after one is this many times as long as the walk, within a bound.
const REVIEW_PAUSE_FACTOR: u32 = 100;
const MAX_REVIEW_PAUSE: Duration = Duration::from_secs(10);

/// The body of the thread. It returns when the flush stops.
pub(crate) fn run(context: &FlushContext, store: &dyn Store) {
    let Some(ledger) = store.usage_ledger() else { return };
    let lifecycle = &context.lifecycle;
    // In a reload, the new writers wait for the totals while this reader still stands by. The active reader does not
    // load them if its conf has no ledger. A memory store is empty until this reader takes over.
    let stage = lifecycle.wait_until(MAX_SLEEP, |stage| stage != Stage::Standby);
    if stage == Stage::Standby && store.capabilities().shared {
        let mut poller = Poller::new(context, ledger);
        poller.find_quotas();
        while poller.is_awaited() && lifecycle.stage() == Stage::Standby {
            poller.poll();
        }
    }

    lifecycle.wait_for_start();
    let interval = (context.settings.interval / 2).max(MIN_POLL_INTERVAL);
    let mut poller = Poller::new(context, ledger);
    let mut polled_at = Instant::now();
    while lifecycle.is_running() {
        let has_new_quotas = poller.find_quotas();
        if has_new_quotas || poller.is_awaited() || poller.is_loading() || polled_at.elapsed() >= interval {
            polled_at = Instant::now();
            poller.poll();
        }
        watchdog::record_progress();
        if poller.totals.quotas.is_empty() {
            lifecycle.sleep(MAX_SLEEP);
        } else if !poller.is_loading() {
            lifecycle.sleep(interval.saturating_sub(polled_at.elapsed()).min(MAX_SLEEP));
        }
    }
}

/// How far the thread has read the ledger's changes.
#[derive(Clone, Copy)]
struct Cursor {
    /// The ledger's epoch, which changes whenever the ledger may have lost history.
    epoch: u32,
    sequence: u64,
}

/// The latest load.
struct Load {
    began: Instant,
    day: Day,
    /// The last tenant that has been loaded, or `None` once the load is complete.
    after: Option<String>,
}

struct Poller<'a> {
    context: &'a FlushContext,
    totals: QuotaTotals<'a>,
    cursor: Option<Cursor>,
    load: Option<Load>,
    /// Whether the ledger meters every new tenant as `OVERFLOW`.
    is_ledger_full: bool,
    next_review: Instant,
    /// Where in the zone the quotas' records are, which saves most reviews a walk of the whole zone.
    record_index: ChainIndex,
    has_failed: bool,
    faults_gauge: Option<Overridable<Gauge>>,
    failure_log: Throttle,
    room_log: Throttle,
}

impl<'a> Poller<'a> {
    fn new(context: &'a FlushContext, ledger: &'a dyn Ledger) -> Poller<'a> {
        Poller {
            context,
            totals: QuotaTotals::new(ledger, context.settings.clock.clone()),
            cursor: None,
            load: None,
            is_ledger_full: false,
            next_review: Instant::now(),
            record_index: ChainIndex::default(),
            has_failed: false,
            faults_gauge: None,
            failure_log: Throttle::default(),
            room_log: Throttle::default(),
        }
    }

    /// Catches up with the zone's list of quotas, and returns whether it has changed.
    fn find_quotas(&mut self) -> bool {
        let metrics = &self.context.metrics;
        if !self.totals.find_quotas(metrics.zone()) {
            return false;
        }
        self.load = None;
        if !self.totals.quotas.is_empty() {
            // If the zone has no room for the gauge, the faults are still logged.
            self.faults_gauge =
                metrics.overridable_gauge(self_metrics::QUOTA_FAULTS.spec(metrics.prefix())).ok();
        }
        if let Some(gauge) = self.faults_gauge.as_ref().and_then(Overridable::get) {
            let exists =
                |name: &String| self.totals.quotas.iter().any(|quota| quota.table.declaration.name == *name);
            gauge.retain(|labels| labels.first().is_some_and(exists));
        }
        true
    }

    /// Returns whether a process may be waiting for the totals before it serves requests.
    fn is_awaited(&self) -> bool {
        self.totals.quotas.iter().any(|quota| !quota.table.is_loaded())
    }

    /// Returns whether a load is under way, and can go on at once.
    fn is_loading(&self) -> bool {
        !self.has_failed && self.load.as_ref().is_some_and(|load| load.after.is_some())
    }

    /// Brings the totals up to date, as far as one slice of a load allows, and reports how that went.
    fn poll(&mut self) {
        if self.totals.quotas.is_empty() {
            return;
        }
        let result = watchdog::waiting(|| self.read_ledger());
        self.has_failed = result.is_err();
        if let Err(error) = result {
            if self.failure_log.allow() {
                log::warn!("quotas go on from the last totals known, as the ledger cannot be read: {error}");
            }
            // A dead writer's reservations are given back even during an outage.
            self.walk_records_if_due();
        }
        self.report_faults();
        if !self.is_loading() {
            for quota in &self.totals.quotas {
                quota.table.set_loaded(true);
            }
        }
    }

    fn read_ledger(&mut self) -> Result<()> {
        let head = self.totals.ledger.head()?;
        self.begin_load_if_needed(&head);
        self.read_changes(&head)?;
        if !self.continue_load()? {
            return Ok(());
        }
        self.limit_new_tenants(&head)?;

        let tenants = self.walk_records_if_due();
        review::check_tenants(&mut self.totals, &tenants, self.is_ledger_full)?;
        // The zone may have totals from before a restart, which a new ledger lacks. Nobody must be refused for those.
        if self.is_awaited() && self.totals.has_records_ahead() && self.context.flush_usage_now(FLUSH_TIMEOUT)
        {
            return self.totals.recheck_records_ahead(Millis::MAX);
        }
        match self.context.flush_metrics.flushed_through() {
            // A time in the future is from before the clock was set back, and says nothing about recent writes.
            Some(time) if time <= self.context.settings.clock.now() => {
                self.totals.recheck_records_ahead(time)
            }
            _ => Ok(()),
        }
    }

    fn begin_load_if_needed(&mut self, head: &LedgerHead) {
        let has_same_history =
            self.cursor.is_some_and(|cursor| cursor.epoch == head.epoch && cursor.sequence <= head.sequence);
        if !has_same_history {
            self.cursor = Some(Cursor { epoch: head.epoch, sequence: head.sequence });
            self.load = None;
        }
        // Another host's day may begin a little earlier, and its first changes are then read for the old day.
        let today = Day::from(Clock::default().now());
        let lacks_tenants = self.totals.quotas.iter().any(TrackedQuota::is_short_of_room);
        let is_outdated =
            |load: &Load| load.day != today || (lacks_tenants && load.began.elapsed() > RELOAD_INTERVAL);
        if self.load.as_ref().is_none_or(is_outdated) {
            review::doubt_all_records(
                self.context.metrics.zone(),
                &mut self.record_index,
                &self.totals.quotas,
            );
            self.load = Some(Load { began: Instant::now(), day: today, after: Some(String::new()) });
        }
    }

    /// Reads the totals of the tenants that have changed, up to `head` or beyond.
    fn read_changes(&mut self, head: &LedgerHead) -> Result<()> {
        let Some(cursor) = &mut self.cursor else { return Ok(()) };
        while cursor.sequence < head.sequence {
            let changes = self.totals.ledger.changed_tenants(cursor.sequence)?;
            let last_change = changes.last().map_or(0, |&(_, sequence)| sequence);
            // Always moving on by at least one keeps a damaged ledger from causing an endless loop.
            let at_least =
                if changes.len() < CHANGES_PAGE_SIZE { head.sequence } else { cursor.sequence + 1 };
            let tenants: Vec<String> = changes.into_iter().map(|(tenant, _)| tenant).collect();
            self.totals.read(&tenants, Reason::Listed)?;
            cursor.sequence = last_change.max(at_least);
        }
        Ok(())
    }

    /// Does one slice of the load, if one is under way. Returns whether the load is complete.
    fn continue_load(&mut self) -> Result<bool> {
        let Some(load) = &mut self.load else { return Ok(true) };
        let began = Instant::now();
        while let Some(after) = &load.after {
            if began.elapsed() > LOAD_SLICE {
                return Ok(false);
            }
            let mut tenants =
                self.totals.ledger.month_tenant_names(Month::from(load.day), after, LOAD_PAGE_SIZE)?;
            self.totals.read(&tenants, Reason::Listed)?;
            load.after = if tenants.len() < LOAD_PAGE_SIZE { None } else { tenants.pop() };
            for quota in &self.totals.quotas {
                quota.table.record_load_progress();
            }
            // The records that the load has not met are checked as soon as it is complete.
            self.next_review = began;
        }
        Ok(true)
    }

    /// Tells the writers how many tenants may have a record, so that they count as `OVERFLOW` those that the ledger
    /// will.
    fn limit_new_tenants(&mut self, head: &LedgerHead) -> Result<()> {
        let max_tenants = self.context.usage.as_ref().map_or(u32::MAX, |usage| usage.limits.tenants);
        let mut tenants = u32::try_from(head.tenants).unwrap_or(u32::MAX);
        // The overflow tenant does not count towards the limit, which matters only when the limit is reached.
        if tenants == max_tenants {
            let found = self.totals.ledger.totals(&[OVERFLOW.into()], &Spans::default(), &[])?;
            tenants = tenants.saturating_sub(found.iter().flatten().count() as u32);
        }
        let vacancies = max_tenants.saturating_sub(tenants);
        self.is_ledger_full = vacancies == 0;

        for quota in &self.totals.quotas {
            // The zone may still have the records of tenants that have left the ledger.
            let allowed =
                if vacancies == 0 { 0 } else { quota.tenant_count.max(tenants).saturating_add(vacancies) };
            quota.table.set_max_tenants(allowed.min(quota.room));
        }
        Ok(())
    }

    /// Makes the walk of a [review](super::review) if one is due, and returns the tenants that it wants checked.
    fn walk_records_if_due(&mut self) -> Vec<String> {
        let began = Instant::now();
        if began < self.next_review {
            return Vec::new();
        }
        let zone = self.context.metrics.zone();
        let tenants =
            review::walk_records(zone, &mut self.record_index, &mut self.totals.quotas, self.is_ledger_full);
        let pause = (began.elapsed() * REVIEW_PAUSE_FACTOR).max(self.context.settings.interval);
        self.next_review = began + pause.min(MAX_REVIEW_PAUSE);
        tenants
    }

    fn report_faults(&mut self) {
        for quota in &self.totals.quotas {
            let name = quota.table.declaration.name.as_str();
            let is_short_of_room = quota.is_short_of_room();
            if is_short_of_room && self.room_log.allow() {
                log::error!(
                    "quota {name}: the zone has no room for more tenants, so the rest share one total; raise the \
                     shm_zone size"
                );
            }
            if let Some(gauge) = self.faults_gauge.as_ref().and_then(Overridable::get) {
                gauge.set([name, "stale"], f64::from(self.has_failed));
                gauge.set([name, "no_room"], f64::from(is_short_of_room));
            }
        }
    }
}
