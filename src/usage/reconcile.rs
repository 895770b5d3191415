//! Reconciling: checking the usage ledger for errors, a few tenants at a time.
//!
//! The ledger keeps each tenant's totals up to date by applying changes to them, so an error would stay for
//! ever. At a fixed interval, the *tick*, one host of the fleet therefore checks the next few tenants. That
//! is a *pass*, and it:
//!
//! - adds up each tenant's totals afresh from its resources;
//! - measures the stocks of those resources (a tenant's subdivisions, such as projects) again, if the
//!   application has supplied a callback for that;
//! - forgets the days, tenants and hosts that are older than the `keep` setting, which is how long the ledger
//!   keeps history, and the months that are older than `keep_months`.
//!
//! An error that is found is called drift, and is counted in a built-in metric. One more kind of drift, a
//! change in the zone that the flush was never told of, is caught by
//! [`Checkpointer::rescue_usage`](crate::flush::checkpoint::Checkpointer::rescue_usage).

use std::time::Duration;

use super::config::ReconcileSchedule;
use super::measure::{MeasureOutcome, Measurer, ResourceId, measurable_resources};
use super::months::update_months;
use super::state::LedgerState;
use crate::Error;
use crate::flush::context::FlushContext;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::store::ledger::{DAY, Day, Ledger};
use crate::store::{Millis, Store, TurnAnswer};
use crate::util::throttle::Throttle;

/// How many tenants are listed and checked in one call to the ledger.
const TENANTS_PER_CALL: usize = 250;
/// How long a pass waits for this host's pending usage to reach the ledger.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a pass spends on bringing the months up to date. Only the takeover of a large ledger from the
/// first release takes this long.
const MONTHS_TIMEOUT: Duration = Duration::from_secs(600);

/// Makes the passes, on the usage thread.
pub(super) struct Reconciler<'a> {
    context: &'a FlushContext,
    state: &'a LedgerState,
    store: &'a dyn Store,
    ledger: &'a dyn Ledger,
    failure_log: Throttle,
}

impl<'a> Reconciler<'a> {
    pub(super) fn new(
        context: &'a FlushContext,
        state: &'a LedgerState,
        store: &'a dyn Store,
        ledger: &'a dyn Ledger,
    ) -> Self {
        Reconciler { context, state, store, ledger, failure_log: Throttle::default() }
    }

    /// Makes one pass that does the work of `ticks` ticks, which is more than one if the pass comes late.
    /// A pass that fails is logged, and those ticks are counted as missed.
    pub(super) fn run_pass(&mut self, ticks: u64) {
        if let Err(error) = self.try_pass(ticks) {
            self.context.flush_metrics.reconcile_missed.inc_by((), ticks);
            if self.failure_log.allow() {
                log::error!("usage: a reconcile pass was missed: {error}");
            }
        }
    }

    fn try_pass(&self, ticks: u64) -> Result<(), Error> {
        if !self.take_turn()? {
            return Ok(());
        }
        let head = self.ledger.head()?;
        let now = self.context.settings.clock.now();
        // The earlier of the two clocks is used, so that a host whose clock is fast cannot delete data that
        // is not yet too old by the store's clock.
        let earlier_now = now.min(self.store.now()?);
        let keep_from = retention_start(earlier_now, self.state.keep);
        self.maintain_months(earlier_now)?;
        for (instance, &flushed_through) in &head.instances {
            if flushed_through < keep_from {
                // `None` takes the host off the ledger's list of hosts.
                self.ledger.set_instance(instance, None)?;
            }
        }

        let mut remaining = tenants_per_pass(self.state.reconcile, head.tenants, ticks);
        // The ledger remembers the position, so that the next pass goes on from there on whichever host.
        let mut position = head.last_reconciled;
        let mut first_error = None;
        while remaining > 0 && self.context.lifecycle.is_running() {
            let tenants = self.ledger.tenant_names(&position, TENANTS_PER_CALL.min(remaining as usize))?;
            let is_ledger_empty = tenants.is_empty() && position.is_empty();
            if is_ledger_empty {
                break;
            }
            // The audit adds up the totals afresh, forgets what is older than `keep_from`, and counts the
            // tenants whose totals were wrong.
            let corrected = self.ledger.audit(&tenants, Day::from(now), keep_from)?;
            self.context.flush_metrics.record_drift(corrected, "totals differed from their resources");
            if let Some(measurer) = &self.state.measurer
                && let Err(error) = self.remeasure_tenants(measurer, &tenants)
            {
                first_error.get_or_insert(error);
            }

            remaining = remaining.saturating_sub(tenants.len() as u64);
            // Beyond the last tenant the list is empty, and the empty position starts again from the first.
            position = tenants.last().cloned().unwrap_or_default();
            self.ledger.set_last_reconciled(&position)?;
        }
        first_error.map_or(Ok(()), Err)
    }

    /// Brings the months up to date before any day is forgotten, and forgets the months that are too old.
    fn maintain_months(&self, now: Millis) -> Result<(), Error> {
        update_months(self.context, self.state, self.ledger, MONTHS_TIMEOUT)?;
        let first_kept = self.state.retention(now).first_month;
        let mut is_finished = false;
        while !is_finished && self.context.lifecycle.is_running() {
            is_finished = self.ledger.expire_months(first_kept)?;
        }
        Ok(())
    }

    /// Returns whether this host is the one to make the pass of this tick.
    fn take_turn(&self) -> Result<bool, Error> {
        if !self.store.capabilities().shared {
            return Ok(true);
        }
        // A *turn* is the right to make a pass. The store grants it to the first host that asks, and then
        // refuses every request for `min_gap`. If that gap were a whole tick, a host that asked again after
        // 59.9 s of a 60 s tick would be refused, and that tick would have no pass.
        let tick = self.state.reconcile.tick;
        let min_gap = tick - tick / 10;
        let turn_name = format!("{USAGE_METRIC_LABEL}:reconcile");
        let answer = self.store.take_turn(&turn_name, self.store.now()?, min_gap)?;
        Ok(matches!(answer, TurnAnswer::Granted(_)))
    }

    /// Measures every resource of `tenants`. A tenant that fails does not keep the others from being
    /// measured. The first error is returned at the end.
    fn remeasure_tenants(&self, measurer: &Measurer, tenants: &[String]) -> Result<(), Error> {
        // Amounts of stocks that still wait in the zone would make the ledger look wrong. The pass goes on
        // even if this flush fails or times out.
        self.context.flush_usage_now(FLUSH_TIMEOUT);
        let mut first_error = None;
        for tenant in tenants {
            if let Err(error) = self.remeasure_tenant(measurer, tenant) {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    /// Measures every resource of `tenant`. A resource whose callback fails does not keep the others from
    /// being measured, but a failure of the store does.
    fn remeasure_tenant(&self, measurer: &Measurer, tenant: &str) -> Result<(), Error> {
        let mut first_error = None;
        for resource in measurable_resources(self.ledger, tenant)? {
            if !self.context.lifecycle.is_running() {
                break;
            }
            let id = ResourceId { tenant, resource: &resource.name };
            match measurer.measure(self.context, self.ledger, id, Some(&resource.amounts)) {
                // A difference is not drift if the application has marked the resource, which is how it says
                // that the resource has changed and must be measured again.
                Ok(MeasureOutcome::Corrected) if !measurer.is_marked(id) => {
                    self.context.flush_metrics.record_drift(1, "a resource had changed without being marked");
                }
                Ok(_) => {}
                Err(error @ Error::Store(_)) => return Err(error),
                Err(error) => {
                    first_error.get_or_insert(error);
                }
            }
        }
        first_error.map_or(Ok(()), Err)
    }
}

/// Returns the time before which the ledger may forget things.
fn retention_start(now: Millis, keep: Duration) -> Millis {
    let start = now.minus(keep);
    // A query may ask for the day that contains `start`, and must find all of that day's tenants. So `start`
    // is rounded down to midnight, unless `keep` is less than a day.
    if keep < DAY { start } else { start.floor(DAY) }
}

/// Returns how many tenants a pass must check, if it stands for `ticks` ticks, so that all `tenant_count`
/// are covered within the time `schedule.cycle`.
fn tenants_per_pass(schedule: ReconcileSchedule, tenant_count: u64, ticks: u64) -> u64 {
    let ticks_per_cycle = schedule.cycle.as_nanos() / schedule.tick.as_nanos();
    let ticks_per_cycle = u64::try_from(ticks_per_cycle).unwrap_or(u64::MAX).max(1);
    let tenants_per_tick = tenant_count.div_ceil(ticks_per_cycle);
    tenants_per_tick.saturating_mul(ticks).min(tenant_count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::testing::MINUTE;

    #[test]
    fn a_late_pass_checks_more_tenants_but_none_twice() {
        let schedule = ReconcileSchedule { tick: MINUTE, cycle: 4 * MINUTE };
        assert_eq!([1, 2, 100].map(|ticks| tenants_per_pass(schedule, 10, ticks)), [3, 6, 10]);
    }

    #[test]
    fn a_cycle_shorter_than_a_tick_checks_every_tenant_in_each_pass() {
        let schedule = ReconcileSchedule { tick: MINUTE, cycle: Duration::ZERO };
        assert_eq!(tenants_per_pass(schedule, 10, 1), 10);
    }

    #[test]
    fn whole_days_are_kept_unless_keep_is_less_than_a_day() {
        let midnight = Millis(0).plus(10 * DAY);
        let noon = midnight.plus(DAY / 2);
        assert_eq!(retention_start(noon, 2 * DAY), midnight.minus(2 * DAY));
        assert_eq!(retention_start(noon, MINUTE), noon.minus(MINUTE));
    }
}
