//! The contents of the memory store's usage ledger: all tenants, and the order in which they last changed.
//!
//! The ledger records what each tenant has used, broken down by resource. `ledger_tenant.rs` has the meters
//! of one tenant. The store saves these types with postcard, which encodes by position, so the order of their
//! fields is part of the saved format.
//!
//! - A *resource* is a subdivision of a tenant, such as one site or bucket.
//! - A *meter* is one flow or stock.
//! - A *posting* is one update to one meter of one resource.
//! - A *batch* is a list of postings. Its id lets a batch that is sent again count only once. The id's
//!   `writer` is the batch's source, which for a flush is the zone and not a worker process. The id's
//!   `sequence` numbers that source's batches, and is unrelated to the ledger's own `sequence` of changes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ledger_months::Months;
use super::ledger_tenant::{Flows, PostingEffect, TenantUsage};
use crate::store::ledger::{
    CHANGES_PAGE_SIZE, Day, FlowTotals, Gap, LedgerHead, LedgerLimits, Month, OVERFLOW, Posting,
    PostingOutcome, Spans, Totals,
};
use crate::store::writes::BatchId;
use crate::util::millis::Millis;

/// The whole usage ledger.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LedgerData {
    /// The sequence number of the latest change to any tenant.
    sequence: u64,
    tenants: BTreeMap<String, TenantUsage>,
    /// Each tenant's name, by the sequence number of its last change. A poll for changes reads the end of
    /// this map, so its cost does not depend on the number of tenants.
    tenants_by_change: BTreeMap<u64, String>,
    /// The last tenant that the periodic audit has checked with `audit_tenant`. The audit, which is also
    /// called reconciling, continues after this tenant.
    pub(super) last_reconciled: String,
    /// The time through which each instance (host) has flushed its usage, by the instance's name.
    pub(super) instances: BTreeMap<String, Millis>,
    /// Each source's latest batch of postings, by which a repeat is recognised.
    latest_batches: HashMap<Uuid, LatestBatch>,
    /// Who has the sole right to measure each resource's stocks, by a name that identifies the tenant and the
    /// resource. That right is called a *lease*. The holders are in this process, so leases are not saved.
    #[serde(skip)]
    pub(super) leases: HashMap<String, Uuid>,
    /// The store saves the months after everything else, where the first release does not look.
    #[serde(skip)]
    pub(super) months: Months,
}

#[derive(Serialize, Deserialize)]
struct LatestBatch {
    sequence: u64,
    /// What [`LedgerData::post_batch`] returned for the batch. A repeat gets the same again.
    outcomes: Vec<(usize, PostingOutcome)>,
}

/// Reading.
impl LedgerData {
    /// Returns the state of the ledger as a whole. The store supplies `epoch`, a number that changes whenever
    /// the ledger may have lost history, so that sequence numbers from before then are not trusted.
    pub(super) fn head(&self, epoch: u32) -> LedgerHead {
        LedgerHead {
            epoch,
            sequence: self.sequence,
            tenants: self.tenants.len() as u64,
            last_reconciled: self.last_reconciled.clone(),
            instances: self.instances.clone(),
        }
    }

    /// Returns a tenant's stocks, and its flows added up over `spans`.
    pub(super) fn totals(&self, name: &str, spans: &Spans) -> Option<Totals> {
        let mut totals = self.tenants.get(name).map(TenantUsage::stock_totals);
        for flows in self.flows_in(name, spans) {
            let totals = totals.get_or_insert_default();
            for (meter, &amount) in &flows.totals {
                totals.add_flow(meter, amount);
            }
        }
        totals
    }

    /// Returns each of a tenant's resources by name, with its stocks and with its flows added up over
    /// `spans`.
    pub(super) fn breakdown(&self, name: &str, spans: &Spans) -> Option<BTreeMap<String, Totals>> {
        let mut rows = self.tenants.get(name).map(TenantUsage::stock_rows);
        for flows in self.flows_in(name, spans) {
            let rows = rows.get_or_insert_default();
            for (resource, meter, amount) in flows.rows() {
                // A resource that has been removed gets a row here, with `resources` at 0.
                rows.entry(resource.into()).or_default().add_flow(meter, amount);
            }
        }
        rows
    }

    /// Returns what a tenant has used of `flow` on `day`, and in the month of that day.
    pub(super) fn flow_totals(&self, name: &str, day: Day, flow: &str) -> FlowTotals {
        let total =
            |flows: Option<&Flows>| flows.and_then(|flows| flows.totals.get(flow)).copied().unwrap_or(0);
        FlowTotals {
            day: total(self.day_flows(name, day)),
            month: total(self.months.flows(name, Month::from(day))),
        }
    }

    /// Returns a tenant's flows on each of the days, and in each of the months, in which the tenant had any.
    fn flows_in<'a>(&'a self, name: &'a str, spans: &'a Spans) -> impl Iterator<Item = &'a Flows> {
        let on_days = spans.days.iter().filter_map(move |&day| self.day_flows(name, day));
        let in_months = spans.months.iter().filter_map(move |&month| self.months.flows(name, month));
        on_days.chain(in_months)
    }

    fn day_flows(&self, name: &str, day: Day) -> Option<&Flows> {
        self.tenants.get(name)?.flows_by_day.get(&day)
    }

    /// Returns the names of the first `limit` tenants that come after `after` in byte order.
    pub(super) fn tenant_names(&self, after: &str, limit: usize) -> Vec<String> {
        let later_tenants = self.tenants.range::<str, _>((Excluded(after), Unbounded));
        later_tenants.take(limit).map(|(name, _)| name.clone()).collect()
    }

    /// Returns one page of the tenants whose last change came after `sequence`, each with that change's
    /// number.
    pub(super) fn changed_tenants(&self, sequence: u64) -> Vec<(String, u64)> {
        let later_changes = self.tenants_by_change.range((Excluded(sequence), Unbounded));
        later_changes.take(CHANGES_PAGE_SIZE).map(|(&sequence, name)| (name.clone(), sequence)).collect()
    }
}

/// Changing.
impl LedgerData {
    /// Applies a batch, unless its source has sent this batch or a later one before. Returns the index and
    /// the outcome of each posting that was refused, was over a limit, or was a flow that created its
    /// resource. The flush uses the last of these to have the new resource's stocks measured.
    pub(super) fn post_batch(
        &mut self,
        batch: &[Posting<'_>],
        limits: LedgerLimits,
        id: BatchId,
    ) -> Vec<(usize, PostingOutcome)> {
        if let Some(latest) = self.latest_batches.get(&id.writer) {
            if id.sequence == latest.sequence {
                return latest.outcomes.clone();
            }
            if id.sequence < latest.sequence {
                return Vec::new();
            }
        }

        let mut outcomes = Vec::new();
        for (index, posting) in batch.iter().enumerate() {
            if let Some(outcome) = self.post(posting, limits) {
                outcomes.push((index, outcome));
            }
        }
        self.latest_batches
            .insert(id.writer, LatestBatch { sequence: id.sequence, outcomes: outcomes.clone() });
        outcomes
    }

    /// Applies one posting, and creates its tenant and resource if they are new.
    fn post(&mut self, posting: &Posting<'_>, limits: LedgerLimits) -> Option<PostingOutcome> {
        let tenant_name = name_within_limit(&self.tenants, posting.tenant, limits.tenants);
        let tenant = self.tenants.entry(tenant_name.into()).or_default();
        let resource_name = name_within_limit(&tenant.resources, posting.resource, limits.resources);
        let is_new_resource = !tenant.resources.contains_key(resource_name);

        let effect = tenant.apply(resource_name, posting);
        if !posting.is_stock && effect == PostingEffect::Changed {
            self.months.add(tenant_name, resource_name, posting.meter, Day::from(posting.at), posting.amount);
        }
        if is_new_resource || effect == PostingEffect::Changed {
            self.mark_changed(tenant_name);
        }

        if effect == PostingEffect::TooLarge {
            Some(PostingOutcome::Refused)
        } else if tenant_name != posting.tenant || resource_name != posting.resource {
            Some(PostingOutcome::OverLimit)
        } else if is_new_resource && !posting.is_stock {
            Some(PostingOutcome::NewResource)
        } else {
            None
        }
    }

    /// Deletes a tenant's data that has expired by `keep_from`, the oldest time to keep, and corrects the
    /// totals that differ from the sums over its resources. Returns whether any total was wrong.
    pub(super) fn audit_tenant(&mut self, name: &str, keep_from: Millis) -> bool {
        let Some(tenant) = self.tenants.get_mut(name) else {
            return false;
        };
        let resources_before = tenant.resources.len();
        tenant.remove_expired(keep_from);
        let has_lost_resources = tenant.resources.len() != resources_before;
        let has_drifted = tenant.correct_totals();

        if tenant.resources.is_empty() && tenant.last_seen < keep_from {
            self.remove_tenant(name);
        } else if has_drifted || has_lost_resources {
            self.mark_changed(name);
        }
        has_drifted
    }

    /// Builds the months from the days, after loading what a release without months has saved.
    pub(super) fn build_months(&mut self) {
        for (name, tenant) in &self.tenants {
            for (&day, flows) in &tenant.flows_by_day {
                for (resource, meter, amount) in flows.rows() {
                    self.months.add(name, resource, meter, day, amount);
                }
            }
        }
        self.months.is_newly_built = self.sequence > 0;
    }

    /// Returns the days that were dropped before the months were built. `origin` was made with the store.
    pub(super) fn gap(&mut self, today: Day, first_kept_day: Day, origin: Uuid) -> Option<Gap> {
        if std::mem::take(&mut self.months.is_newly_built) {
            let days = self.tenants.values().flat_map(|tenant| tenant.flows_by_day.keys().copied());
            // The day that expired at midnight does not count, because some tenants may have lost it already.
            let oldest_day = days.filter(|&day| day != first_kept_day.previous()).min().unwrap_or(today);
            self.months.gap = Gap::before(oldest_day, origin);
        }
        self.months.gap
    }

    /// Removes a tenant, except for its months. Returns whether the tenant existed.
    pub(super) fn remove_tenant(&mut self, name: &str) -> bool {
        let Some(tenant) = self.tenants.remove(name) else {
            return false;
        };
        self.tenants_by_change.remove(&tenant.last_change);
        true
    }

    /// Returns whether the resource existed.
    pub(super) fn remove_resource(&mut self, tenant_name: &str, resource_name: &str) -> bool {
        let Some(tenant) = self.tenants.get_mut(tenant_name) else {
            return false;
        };
        let existed = tenant.remove_resource(resource_name);
        if existed {
            self.mark_changed(tenant_name);
        }
        existed
    }

    /// Gives a tenant the next sequence number, so that a poll for changes reports the tenant.
    fn mark_changed(&mut self, name: &str) {
        let Some(tenant) = self.tenants.get_mut(name) else {
            return;
        };
        self.sequence += 1;
        // Reusing the string of the old entry saves an allocation for each posting.
        let owned_name = self.tenants_by_change.remove(&tenant.last_change).unwrap_or_else(|| name.into());
        self.tenants_by_change.insert(self.sequence, owned_name);
        tenant.last_change = self.sequence;
    }
}

/// Returns the name under which to meter a tenant or a resource. That is its own, unless it is new and
/// `existing` has `limit` names already. All such newcomers share the name [`OVERFLOW`], which does not count
/// towards the limit.
fn name_within_limit<'a, T>(existing: &BTreeMap<String, T>, name: &'a str, limit: u32) -> &'a str {
    let count = existing.len() - usize::from(existing.contains_key(OVERFLOW));
    if count < limit as usize || existing.contains_key(name) { name } else { OVERFLOW }
}
