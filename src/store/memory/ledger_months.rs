//! The calendar months of the memory store's usage ledger.
//!
//! Each flow is added up by month as well as by day. The months are kept apart from the tenants, because a
//! tenant that has been idle for a while is forgotten, and its months must still be there to invoice.
//!
//! The store saves these types with postcard, which encodes by position, so the order of their fields is part
//! of the saved format.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use serde::{Deserialize, Serialize};

use super::ledger_tenant::Flows;
use crate::store::ledger::{Day, Gap, Month};

/// What each tenant has used in each month.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Months {
    by_month: BTreeMap<Month, BTreeMap<String, Flows>>,
    /// Whether the months have just been built from the days of a release that kept no months, so that `gap`
    /// has yet to be worked out.
    pub(super) is_newly_built: bool,
    /// The days that the earlier release may have dropped before the months were built.
    pub(super) gap: Option<Gap>,
}

impl Months {
    /// Adds to a flow of a tenant's resource, in the month of `day`.
    pub(super) fn add(&mut self, tenant: &str, resource: &str, meter: &str, day: Day, amount: u64) {
        let tenants = self.by_month.entry(Month::from(day)).or_default();
        tenants.entry(tenant.into()).or_default().saturating_add(resource, meter, amount);
    }

    /// Returns a tenant's flows in `month`, or `None` if the tenant had none.
    pub(super) fn flows(&self, tenant: &str, month: Month) -> Option<&Flows> {
        self.by_month.get(&month)?.get(tenant)
    }

    /// Returns the first `limit` names after `after`, among the tenants that had flows in `month`.
    pub(super) fn tenant_names(&self, month: Month, after: &str, limit: usize) -> Vec<String> {
        let Some(tenants) = self.by_month.get(&month) else {
            return Vec::new();
        };
        let later_tenants = tenants.range::<str, _>((Excluded(after), Unbounded));
        later_tenants.take(limit).map(|(name, _)| name.clone()).collect()
    }

    /// Removes a tenant from every month. Returns whether any month had the tenant.
    pub(super) fn remove_tenant(&mut self, tenant: &str) -> bool {
        let mut existed = false;
        for tenants in self.by_month.values_mut() {
            existed |= tenants.remove(tenant).is_some();
        }
        existed
    }

    pub(super) fn remove_before(&mut self, first_kept: Month) {
        self.by_month.retain(|&month, _| month >= first_kept);
    }
}
