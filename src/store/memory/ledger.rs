//! The memory store's implementation of the [`Ledger`] trait, whose documentation specifies each method.
//!
//! The usage ledger records what each tenant has used. Each method here takes the store's lock and calls into
//! [`LedgerData`](super::ledger_data::LedgerData), so none can fail. The scripts in `redis/scripts/ledger/`
//! implement the same ledger, and the two must give the same answers.
//!
//! - A *posting* is one update to a flow or a stock of a *resource*, which is a subdivision of a tenant.
//! - An *instance* is a host that flushes to the ledger.
//! - The ledger numbers its changes, so that a client can ask which tenants have changed since a given
//!   number. The *epoch* is an id that changes when that history may have been lost, as after a restart.
//! - A *lease* is the sole right to ask the application for one resource's stocks.

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use super::store::MemoryStore;
use crate::store::ledger::{
    Day, FlowTotals, Ledger, LedgerHead, LedgerLimits, Month, MonthsStatus, Posting, PostingOutcome, Spans,
    Totals, merge_names,
};
use crate::store::result::Result;
use crate::store::writes::BatchId;
use crate::util::millis::Millis;

impl Ledger for MemoryStore {
    fn post(
        &self,
        batch: &[Posting<'_>],
        limits: LedgerLimits,
        id: BatchId,
    ) -> Result<Vec<(usize, PostingOutcome)>> {
        Ok(self.contents.lock().ledger.post_batch(batch, limits, id))
    }

    fn set_instance(&self, name: &str, flushed: Option<(Uuid, Millis)>) -> Result<()> {
        let instances = &mut self.contents.lock().ledger.instances;
        if let Some((_zone, flushed_through)) = flushed {
            // No other host can see this store, so any other name is an old name of this host.
            instances.clear();
            instances.insert(name.into(), flushed_through);
        } else {
            instances.remove(name);
        }
        Ok(())
    }

    fn head(&self) -> Result<LedgerHead> {
        let contents = self.contents.lock();
        // The store's epoch is a UUIDv7, whose low 32 bits are random, so they serve as the ledger's epoch.
        let epoch = contents.epoch.as_u128() as u32;
        Ok(contents.ledger.head(epoch))
    }

    fn tenant_names(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        Ok(self.contents.lock().ledger.tenant_names(after, limit))
    }

    fn month_tenant_names(&self, month: Month, after: &str, limit: usize) -> Result<Vec<String>> {
        let ledger = &self.contents.lock().ledger;
        let in_month = ledger.months.tenant_names(month, after, limit);
        Ok(merge_names(ledger.tenant_names(after, limit), in_month, limit))
    }

    fn changed_tenants(&self, sequence: u64) -> Result<Vec<(String, u64)>> {
        Ok(self.contents.lock().ledger.changed_tenants(sequence))
    }

    /// Returns every stored meter, because selecting `_meters` would save nothing here.
    fn totals(&self, tenants: &[String], spans: &Spans, _meters: &[String]) -> Result<Vec<Option<Totals>>> {
        let ledger = &self.contents.lock().ledger;
        Ok(tenants.iter().map(|name| ledger.totals(name, spans)).collect())
    }

    fn flow_totals(&self, tenants: &[String], day: Day, flows: &[String]) -> Result<Vec<Vec<FlowTotals>>> {
        let ledger = &self.contents.lock().ledger;
        let mut all_totals = Vec::with_capacity(tenants.len());
        for name in tenants {
            all_totals.push(flows.iter().map(|flow| ledger.flow_totals(name, day, flow)).collect());
        }
        Ok(all_totals)
    }

    fn breakdown(&self, tenant: &str, spans: &Spans) -> Result<Option<BTreeMap<String, Totals>>> {
        Ok(self.contents.lock().ledger.breakdown(tenant, spans))
    }

    /// No other release can share this store, so its months are always up to date.
    fn update_months(&self, today: Day, first_kept_day: Day) -> Result<MonthsStatus> {
        let mut contents = self.contents.lock();
        let origin = contents.epoch;
        let gap = contents.ledger.gap(today, first_kept_day, origin);
        Ok(MonthsStatus { is_up_to_date: true, gaps: Vec::from_iter(gap) })
    }

    fn expire_months(&self, first_kept: Month) -> Result<bool> {
        self.contents.lock().ledger.months.remove_before(first_kept);
        Ok(true)
    }

    /// Audits every stored day. Only the Redis store needs `_today`. It finds a tenant's days from the
    /// tenant's totals, and adds today in case those totals are missing.
    fn audit(&self, tenants: &[String], _today: Day, keep_from: Millis) -> Result<u64> {
        let ledger = &mut self.contents.lock().ledger;
        let mut drifted_tenants = 0;
        for tenant in tenants {
            if ledger.audit_tenant(tenant, keep_from) {
                drifted_tenants += 1;
            }
        }
        Ok(drifted_tenants)
    }

    fn set_last_reconciled(&self, tenant: &str) -> Result<()> {
        self.contents.lock().ledger.last_reconciled = tenant.into();
        Ok(())
    }

    fn remove(&self, tenant: &str, resource: Option<&str>) -> Result<bool> {
        let ledger = &mut self.contents.lock().ledger;
        match resource {
            Some(resource) => Ok(ledger.remove_resource(tenant, resource)),
            None => {
                let had_months = ledger.months.remove_tenant(tenant);
                Ok(ledger.remove_tenant(tenant) || had_months)
            }
        }
    }

    /// A lease here never expires. Its holder is in this process, and always gives it up, by calling this
    /// with a `duration` of zero.
    fn lease(&self, subject: &str, holder: Uuid, duration: Duration) -> Result<bool> {
        let leases = &mut self.contents.lock().ledger.leases;
        let current_holder = *leases.entry(subject.into()).or_insert(holder);
        if current_holder != holder {
            return Ok(false);
        }
        if duration.is_zero() {
            leases.remove(subject);
        }
        Ok(true)
    }
}
