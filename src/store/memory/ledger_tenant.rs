//! The meters of one tenant in the memory store's usage ledger.
//!
//! A *meter* is a named quantity: a flow such as requests, or a stock such as stored bytes. Each meter is
//! kept per *resource*, which is a subdivision of a tenant such as a project. It is kept again as a total for
//! the tenant, so that a client's poll for usage does not have to add the resources up.
//!
//! A *posting* is one update to one meter of one resource. A posting to a flow adds to the amount of its UTC
//! day. A posting to a stock is a *report*, and replaces the whole amount.
//!
//! The store saves these types with postcard, which encodes by position, so the order of their fields is part
//! of the saved format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::store::ledger::{Amounts, Day, MAX_AMOUNT, Posting, Totals, add_amount};
use crate::util::millis::Millis;

/// Everything that the ledger holds for one tenant.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TenantUsage {
    /// The number of this tenant's latest change. The ledger numbers the changes of all tenants in one
    /// sequence, so that a poll can ask for only the tenants that have changed since a given number.
    pub(super) last_change: u64,
    /// The time of the newest posting. It decides when a tenant without resources expires.
    pub(super) last_seen: Millis,
    /// The sum of each stock over all resources.
    stock_totals: Amounts,
    /// The resources, by name.
    pub(super) resources: BTreeMap<String, Resource>,
    /// Flows are kept apart from `resources`, because they stay when a resource is removed.
    pub(super) flows_by_day: BTreeMap<Day, Flows>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Resource {
    /// The time of the newest posting. It decides when a resource that holds no stock expires.
    last_seen: Millis,
    /// The newest report of each stock, by meter.
    stocks: BTreeMap<String, StockReport>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct StockReport {
    amount: u64,
    reported_at: Millis,
}

/// A tenant's flows on one day, or in one month.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Flows {
    /// The sum of each flow over all resources.
    pub(super) totals: Amounts,
    pub(super) by_resource: BTreeMap<String, Amounts>,
}

/// What a posting did to a tenant's meters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PostingEffect {
    Changed,
    /// The posting reports a stock, and either repeats the stored amount or is older than the stored report.
    Unchanged,
    /// The amount was left out, because the tenant's total would exceed [`MAX_AMOUNT`].
    TooLarge,
}

impl TenantUsage {
    /// Returns the tenant's number of resources and its stocks, without any flows.
    pub(super) fn stock_totals(&self) -> Totals {
        Totals {
            resources: self.resources.len() as u64,
            flows: Amounts::new(),
            stocks: self.stock_totals.clone(),
        }
    }

    /// Returns each resource's stocks, without any flows, by the resource's name.
    pub(super) fn stock_rows(&self) -> BTreeMap<String, Totals> {
        let mut rows = BTreeMap::new();
        for (name, resource) in &self.resources {
            let stocks =
                resource.stocks.iter().map(|(meter, report)| (meter.clone(), report.amount)).collect();
            rows.insert(name.clone(), Totals { resources: 1, flows: Amounts::new(), stocks });
        }
        rows
    }

    /// Applies a posting to the resource called `resource_name`, which is created if it is new.
    ///
    /// `posting.resource` is ignored, because a tenant may have too many resources to add another.
    /// `resource_name` is then `_overflow`, the one resource under which all the excess is counted.
    pub(super) fn apply(&mut self, resource_name: &str, posting: &Posting<'_>) -> PostingEffect {
        let resource = self.resources.entry(resource_name.into()).or_default();
        resource.last_seen = resource.last_seen.max(posting.at);
        self.last_seen = self.last_seen.max(posting.at);

        if posting.is_stock {
            resource.set_stock(&mut self.stock_totals, posting)
        } else {
            self.flows_by_day.entry(Day::from(posting.at)).or_default().add(resource_name, posting)
        }
    }

    /// Removes a resource, and takes its stocks out of the totals. Returns whether the resource existed.
    pub(super) fn remove_resource(&mut self, name: &str) -> bool {
        let Some(resource) = self.resources.remove(name) else {
            return false;
        };
        for (meter, report) in &resource.stocks {
            if let Some(total) = self.stock_totals.get_mut(meter) {
                *total = total.saturating_sub(report.amount);
            }
        }
        true
    }

    /// Deletes the days that ended before `keep_from`, and the resources that hold no stock and have been
    /// idle since before then.
    pub(super) fn remove_expired(&mut self, keep_from: Millis) {
        let first_day_to_keep = Day::from(keep_from);
        self.flows_by_day.retain(|&day, _| day >= first_day_to_keep);
        self.resources.retain(|_, resource| resource.last_seen >= keep_from || resource.holds_stock());
    }

    /// Recomputes every total from the resources' amounts. Returns whether any total was wrong.
    pub(super) fn correct_totals(&mut self) -> bool {
        let stock_reports = self.resources.values().flat_map(|resource| &resource.stocks);
        let stock_amounts = stock_reports.map(|(meter, report)| (meter, report.amount));
        let mut has_drifted = replace_with_sums(&mut self.stock_totals, stock_amounts);

        for flows in self.flows_by_day.values_mut() {
            let flow_amounts = flows.by_resource.values().flatten().map(|(meter, &amount)| (meter, amount));
            has_drifted |= replace_with_sums(&mut flows.totals, flow_amounts);
        }
        has_drifted
    }
}

impl Resource {
    fn holds_stock(&self) -> bool {
        self.stocks.values().any(|report| report.amount > 0)
    }

    /// Replaces a stock, unless a newer report is stored, and adjusts the tenant's total to match.
    fn set_stock(&mut self, tenant_totals: &mut Amounts, posting: &Posting<'_>) -> PostingEffect {
        let old_amount = match self.stocks.get(posting.meter) {
            Some(report) if posting.at < report.reported_at => return PostingEffect::Unchanged,
            Some(report) => report.amount,
            None => 0,
        };
        let total = tenant_totals.entry(posting.meter.into()).or_default();
        let Some(new_total) = add_within_max(total.saturating_sub(old_amount), posting.amount) else {
            return PostingEffect::TooLarge;
        };
        *total = new_total;
        self.stocks
            .insert(posting.meter.into(), StockReport { amount: posting.amount, reported_at: posting.at });

        if posting.amount == old_amount { PostingEffect::Unchanged } else { PostingEffect::Changed }
    }
}

impl Flows {
    /// Returns the resource, the meter and the amount of each row.
    pub(super) fn rows(&self) -> impl Iterator<Item = (&str, &str, u64)> {
        self.by_resource.iter().flat_map(|(resource, amounts)| {
            amounts.iter().map(move |(meter, &amount)| (resource.as_str(), meter.as_str(), amount))
        })
    }

    /// Like [`Flows::add`], but an amount that would exceed [`MAX_AMOUNT`] stops there.
    pub(super) fn saturating_add(&mut self, resource_name: &str, meter: &str, amount: u64) {
        add_amount(&mut self.totals, meter, amount);
        add_amount(self.by_resource.entry(resource_name.into()).or_default(), meter, amount);
    }

    /// Adds to a flow, both for one resource and in the tenant's total.
    fn add(&mut self, resource_name: &str, posting: &Posting<'_>) -> PostingEffect {
        let total = self.totals.entry(posting.meter.into()).or_default();
        let Some(new_total) = add_within_max(*total, posting.amount) else {
            return PostingEffect::TooLarge;
        };
        *total = new_total;

        let resource_flows = self.by_resource.entry(resource_name.into()).or_default();
        *resource_flows.entry(posting.meter.into()).or_default() += posting.amount;
        PostingEffect::Changed
    }
}

/// Returns the sum, or `None` if it would exceed [`MAX_AMOUNT`].
fn add_within_max(total: u64, amount: u64) -> Option<u64> {
    total.checked_add(amount).filter(|&sum| sum <= MAX_AMOUNT)
}

/// Replaces `totals` with the sums of `amounts` by meter. Returns whether that changed anything.
fn replace_with_sums<'a>(totals: &mut Amounts, amounts: impl Iterator<Item = (&'a String, u64)>) -> bool {
    // A meter whose resources are all gone has a stored total of 0. It gets a sum of 0 here too, or the
    // comparison below would report a change.
    let mut sums: Amounts = totals.keys().map(|meter| (meter.clone(), 0)).collect();
    for (meter, amount) in amounts {
        *sums.entry(meter.clone()).or_default() += amount;
    }
    let has_changed = sums != *totals;
    *totals = sums;
    has_changed
}
