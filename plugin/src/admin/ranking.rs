//! Ranks the tenants in the usage ledger by how much they have used.
//!
//! The *ledger* is the part of the store that holds usage by *tenant* (a customer). A *meter* is one
//! measured quantity. It is either a *flow*, which adds up over a UTC day (such as requests), or a *stock*,
//! which is a current level (such as bytes stored).
//!
//! The ledger is sorted by tenant name, so finding the top tenants means reading all of it. One pass
//! therefore ranks every meter, and the admin server caches the result for all of its clients.

use std::cmp::Reverse;
use std::time::Duration;

use shmeter::FlushHandle;
use shmeter::usage::{Day, Tenant, UsageQuery};

use super::api_types::usage::{Meter, RankedTenant};
use super::parameters::MAX_TOP;
use super::time::now_unix_millis;

/// The longest time for which a ranking is cached. One that was quick to compute expires sooner: see
/// `TtlCache`.
pub(super) const MAX_TTL: Duration = Duration::from_secs(60);

/// The number of tenants that are read from the ledger in one call.
const PAGE_SIZE: usize = 2000;

/// The top tenants of every meter, from one pass over the ledger.
pub(super) struct Ranking {
    /// When the pass started, in Unix milliseconds.
    pub(super) time_ms: u64,
    /// The day whose flows are ranked.
    pub(super) day: Day,
    /// The number of tenants in the ledger.
    pub(super) tenant_count: usize,
    /// One entry for each meter, in the order given to [`Ranking::read`].
    pub(super) meters: Vec<MeterRanking>,
}

/// The top tenants of one meter.
pub(super) struct MeterRanking {
    pub(super) meter: Meter,
    /// The sum over all tenants, including those that are not in `top`.
    pub(super) total: u64,
    /// At most [`MAX_TOP`] tenants, greatest amount first. Tenants whose amount is 0 are left out.
    pub(super) top: Vec<RankedTenant>,
}

impl Ranking {
    /// Reads the whole ledger, a page at a time, and ranks today's usage of each of `meters`.
    pub(super) fn read(store: &FlushHandle, meters: Vec<Meter>) -> Result<Ranking, shmeter::Error> {
        let time_ms = now_unix_millis();
        let mut meters: Vec<MeterRanking> = meters.into_iter().map(MeterRanking::new).collect();
        let mut tenant_count = 0;
        let mut query = UsageQuery::new().page_size(PAGE_SIZE);
        loop {
            let page = store.usage(&query)?;
            tenant_count += page.tenants.len();
            for meter in &mut meters {
                meter.add_page(&page.tenants);
            }
            match page.tenants.last() {
                // Later pages ask for the same day as the first, so that a pass that runs past midnight does
                // not mix the flows of two days.
                Some(last) if page.more => query = query.day(page.day).after(&last.tenant),
                _ => return Ok(Ranking { time_ms, day: page.day, tenant_count, meters }),
            }
        }
    }
}

impl MeterRanking {
    fn new(meter: Meter) -> MeterRanking {
        MeterRanking { meter, total: 0, top: Vec::new() }
    }

    /// Adds one page of the ledger to the ranking.
    fn add_page(&mut self, tenants: &[Tenant]) {
        for tenant in tenants {
            let name = &self.meter.name;
            // A conf cannot give a flow and a stock the same name, so the name alone finds the meter.
            let amount = tenant.flows.get(name).or_else(|| tenant.stocks.get(name)).copied().unwrap_or(0);
            if amount > 0 {
                self.total = self.total.saturating_add(amount);
                self.top.push(RankedTenant { tenant: tenant.tenant.clone(), amount });
            }
        }
        // Pages arrive in order of name and this sort is stable, so tenants that tie stay in order of name.
        self.top.sort_by_key(|ranked| Reverse(ranked.amount));
        self.top.truncate(MAX_TOP);
    }
}
