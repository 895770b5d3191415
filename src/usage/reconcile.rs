//! The thread that measures what has been marked, and checks a slice of the tenants at each tick.
//!
//! The other kind of drift, a change in the zone whose mark was lost, is caught by
//! [`Cutter::rescue`](crate::flush::cut::Cutter::rescue) as its series is about to be freed.

use std::time::{Duration, Instant};

use super::keeper::Keeper;
use super::measure::{Finding, Measure};
use super::{Day, USAGE_METRIC_LABEL};
use crate::Error;
use crate::flush::shared::Shared;
use crate::store::ledger::{DAY, Ledger};
use crate::store::{Store, TurnAnswer};
use crate::util::throttle::Throttle;

/// Tenants that are listed at a time.
const CHUNK: usize = 250;
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

struct Reconciler<'a> {
    shared: &'a Shared,
    keeper: &'a Keeper,
    store: &'a dyn Store,
    ledger: &'a dyn Ledger,
    told_of_miss: Throttle,
    told_of_measure: Throttle,
}

pub(crate) fn run(shared: &Shared, keeper: &Keeper, store: &dyn Store) {
    let (Some(ledger), true) = (store.usage_ledger(), shared.await_turn()) else {
        return;
    };
    let (told_of_miss, told_of_measure) = Default::default();
    let mut reconciler = Reconciler { shared, keeper, store, ledger, told_of_miss, told_of_measure };
    let mut last: Option<Instant> = None;
    loop {
        reconciler.measure_marked();
        let ticks = last.map_or(1, |last| last.elapsed().as_nanos() / keeper.tick.as_nanos());
        if ticks > 0 {
            last = Some(Instant::now());
            reconciler.tick(ticks as u64);
        }
        let left = keeper.tick.saturating_sub(last.map_or(keeper.tick, |last| last.elapsed()));
        if !shared.rest(left, |progress| !progress.stale.is_empty()) {
            return;
        }
    }
}

impl Reconciler<'_> {
    fn is_working(&self) -> bool {
        self.shared.rest(Duration::ZERO, |_| true)
    }

    /// A pass that comes late does the work of those that it has kept from running.
    fn tick(&mut self, ticks: u64) {
        if let Err(error) = self.pass(ticks) {
            self.shared.missed.inc_by((), ticks);
            if self.told_of_miss.allow() {
                log::error!("usage: a reconcile pass was missed: {error}");
            }
        }
    }

    fn pass(&mut self, ticks: u64) -> Result<(), Error> {
        let Reconciler { shared, keeper, store, ledger, .. } = *self;
        // The gap is short of a tick, or a host that came a moment early would leave that tick out.
        if store.capabilities().shared
            && let TurnAnswer::Refused(_) = store.take_turn(
                &format!("{USAGE_METRIC_LABEL}:reconcile"),
                store.now()?,
                keeper.tick - keeper.tick / 10,
            )?
        {
            return Ok(());
        }
        let (head, now) = (ledger.head()?, shared.settings.clock.now());
        // A host whose clock is fast must not delete what the others still keep.
        let oldest = now.min(store.now()?).minus(keeper.keep);
        // The oldest day that can be asked for must still have all its tenants.
        let oldest = if keeper.keep < DAY { oldest } else { oldest.floor(DAY) };
        for (name, _) in head.instances.iter().filter(|&(_, &through)| through < oldest) {
            ledger.set_instance(name, None)?;
        }

        let passes = (keeper.cycle.as_nanos() / keeper.tick.as_nanos()).clamp(1, u64::MAX.into()) as u64;
        let (mut left, mut place) =
            (head.tenants.div_ceil(passes).saturating_mul(ticks).min(head.tenants), head.last_reconciled);
        let mut outcome = Ok(());
        while left > 0 && self.is_working() {
            let tenants = ledger.tenant_names(&place, CHUNK.min(left as usize))?;
            if tenants.is_empty() && place.is_empty() {
                break;
            }
            self.count_drift(ledger.audit(&tenants, Day::from(now), oldest)?);
            if let Some(measure) = &keeper.measure {
                self.flush_now();
                outcome =
                    tenants.iter().map(|tenant| self.remeasure(measure, tenant)).fold(outcome, Result::and);
            }
            (left, place) =
                (left.saturating_sub(tenants.len() as u64), tenants.last().cloned().unwrap_or_default());
            ledger.set_last_reconciled(&place)?;
        }
        outcome
    }

    fn flush_now(&self) {
        self.shared.flush_now(FLUSH_PATIENCE);
    }

    fn count_drift(&self, tenants: u64) {
        self.shared.note_drift(tenants, "totals differed from their resources");
    }

    /// One resource that cannot be measured keeps none of the others from it.
    fn remeasure(&self, measure: &Measure, tenant: &str) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (resource, known) in
            measure.resources(self.ledger, tenant)?.iter().take_while(|_| self.is_working())
        {
            let names = [tenant, resource];
            match measure.run(self.shared, self.ledger, names, Some(known)) {
                Ok(Finding::Different) if !measure.is_marked(names) => {
                    self.shared.note_drift(1, "a resource had changed without being marked");
                }
                Err(error @ Error::Store(_)) => return Err(error),
                found => outcome = outcome.and(found.map(drop)),
            }
        }
        outcome
    }

    /// What fails keeps its mark, and the next cut queues it again.
    fn measure_marked(&mut self) {
        let Some(measure) = &self.keeper.measure else { return };
        let keys = self.shared.progress(|progress| {
            progress.is_measuring = true;
            std::mem::take(&mut progress.stale)
        });
        for key in keys {
            let Some(marks) = measure.marks.pending(&key).filter(|_| self.is_working()) else { continue };
            let is_done = match &key[..] {
                [tenant, resource] => self.measure_resource(measure, [tenant, resource]),
                [tenant] => self.measure_tenant(measure, tenant),
                _ => self.measure_all(measure),
            };
            match is_done {
                Ok(true) => measure.marks.settle(&key, marks),
                Ok(false) => {}
                // The sender says why the store is down.
                Err(_) => break,
            }
        }
        self.shared
            .tell(|progress| (progress.is_measuring, progress.measures) = (false, progress.measures + 1));
    }

    /// These say whether the mark has been dealt with, and fail only if the store does.
    fn measure_resource(&mut self, measure: &Measure, names: [&str; 2]) -> Result<bool, Error> {
        match measure.run(self.shared, self.ledger, names, None) {
            Err(error @ Error::Unmeasured { .. }) => {
                if self.told_of_measure.allow() {
                    log::error!("usage: {error}");
                }
                Ok(false)
            }
            found => Ok(found? != Finding::Busy),
        }
    }

    fn measure_tenant(&mut self, measure: &Measure, tenant: &str) -> Result<bool, Error> {
        for (resource, _) in measure.resources(self.ledger, tenant)? {
            if !self.is_working() {
                return Ok(false);
            }
            if !self.measure_resource(measure, [tenant, &resource])? {
                measure.marks.resource(tenant, &resource);
            }
        }
        Ok(true)
    }

    fn measure_all(&mut self, measure: &Measure) -> Result<bool, Error> {
        let mut tenants = self.ledger.tenant_names("", CHUNK)?;
        while let Some(last) = tenants.last() {
            for tenant in &tenants {
                if !self.measure_tenant(measure, tenant)? {
                    return Ok(false);
                }
            }
            tenants = self.ledger.tenant_names(last, CHUNK)?;
        }
        Ok(true)
    }
}
