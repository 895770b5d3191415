//! Ranks the tenants in the usage ledger by how much they have used.
//!
//! The *ledger* is the part of the store that holds usage by *tenant* (a customer). A *meter* is one
//! measured quantity. It is either a *flow*, which adds up over a UTC day (such as requests), or a *stock*,
//! which is a current level (such as bytes stored).
//!
//! The ledger is sorted by tenant name, so finding the top tenants means reading all of it. One pass
//! therefore ranks every meter, and the admin server caches the result for all of its clients.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use shmeter::FlushHandle;
use shmeter::usage::{Day, Instance, Tenant, UsageQuery};

use super::api_types::usage::{LaggingInstance, Meter, RankedTenant};
use super::parameters::MAX_TOP;
use super::time::now_unix_millis;

/// The longest time for which a ranking is cached. One that was quick to compute expires sooner: see
/// `TtlCache`.
pub(super) const MAX_TTL: Duration = Duration::from_secs(60);

/// A ranking is cached for at most this long for each tenant in the ledger. The time that a pass takes is no
/// guide by itself, because a pass that waits for the store to come back takes long however small the ledger is.
const TTL_PER_TENANT: Duration = Duration::from_millis(2);
/// A ranking that lacks some host's usage is cached for this many times less.
const LAGGING_TTL_DIVISOR: u32 = 10;
/// A host lags once it has not flushed for this many of the store's intervals, and for `MIN_LAG`.
const LAGGING_INTERVALS: u32 = 3;
const MIN_LAG: Duration = Duration::from_secs(5);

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
    /// When the store began to count, in Unix milliseconds, if it is one that forgets.
    pub(super) counted_since_ms: Option<i64>,
    /// The hosts whose latest usage was not in the ledger when the pass started.
    pub(super) lagging: Vec<LaggingInstance>,
    finished_at: Instant,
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
    /// `flush_interval` is the store's `interval`, if the conf sets one.
    pub(super) fn read(
        store: &FlushHandle,
        meters: Vec<Meter>,
        flush_interval: Option<Duration>,
    ) -> Result<Ranking, shmeter::Error> {
        let time_ms = now_unix_millis();
        let mut meters: Vec<MeterRanking> = meters.into_iter().map(MeterRanking::new).collect();
        let mut tenant_count = 0;
        let mut query = UsageQuery::new().page_size(PAGE_SIZE);
        let max_lag = flush_interval.unwrap_or_default().saturating_mul(LAGGING_INTERVALS).max(MIN_LAG);
        let mut lagging = Vec::new();
        loop {
            let page = store.usage(&query)?;
            // The first page has the hosts as they were before any tenant was read.
            if tenant_count == 0 {
                lagging = lagging_instances(&page.instances, time_ms, max_lag);
            }
            tenant_count += page.tenants.len();
            for meter in &mut meters {
                meter.add_page(&page.tenants);
            }
            match page.tenants.last() {
                // Later pages ask for the same day as the first, so that a pass that runs past midnight does
                // not mix the flows of two days.
                Some(last) if page.more => query = query.day(page.day).after(&last.tenant),
                _ => {
                    return Ok(Ranking {
                        time_ms,
                        day: page.day,
                        tenant_count,
                        meters,
                        counted_since_ms: store.counting_since().map(|time| time.0),
                        lagging,
                        finished_at: Instant::now(),
                    });
                }
            }
        }
    }

    /// Returns whether the ledger should be read again, although the cache's own time has not run out.
    pub(super) fn is_outdated(&self) -> bool {
        let ttl = TTL_PER_TENANT.saturating_mul(u32::try_from(self.tenant_count).unwrap_or(u32::MAX));
        let divisor = if self.lagging.is_empty() { 1 } else { LAGGING_TTL_DIVISOR };
        self.finished_at.elapsed() > ttl.min(MAX_TTL) / divisor
    }
}

/// Lists the hosts that at `time_ms` had not flushed for `max_lag`.
fn lagging_instances(instances: &[Instance], time_ms: u64, max_lag: Duration) -> Vec<LaggingInstance> {
    let mut lagging = Vec::new();
    for instance in instances {
        let flushed_through = u64::try_from(instance.flushed_through.0).unwrap_or(0);
        if Duration::from_millis(time_ms.saturating_sub(flushed_through)) > max_lag {
            lagging.push(LaggingInstance { name: instance.name.clone(), flushed_through });
        }
    }
    lagging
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
