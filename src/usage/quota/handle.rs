//! [`Quota`], with which a writer decides whether to serve a tenant. A decision only touches the zone.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use shmeter_shm::Zone;

use super::period::PeriodSpan;
use super::record::TenantRecord;
use super::reservation::Reservation;
use super::table::{QuotaTable, tenant_name};
use crate::format::quota::{QuotaDeclaration, QuotaPeriod};
use crate::metrics::self_metrics;
use crate::store::{Clock, Millis};
use crate::{Error, Metrics};

/// How long [`Quota::wait_until_loaded`] waits for a reader that makes no progress.
const LOAD_STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it waits in all.
const LOAD_TIMEOUT: Duration = Duration::from_secs(20);
const LOAD_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A cap on what each tenant may use of a [`Flow`](crate::usage::Flow) in a UTC day or a calendar month.
/// [`Metrics::quota`] declares one. Clones are cheap.
///
/// The zone has each tenant's total, so a check never waits for the store. A [`Flush`](crate::Flush) that keeps
/// the ledger brings in what other hosts have used. The limit is an argument of each check, so every tenant can
/// have its own. Periods follow the system's clock.
///
/// ```
/// use shmeter::Metrics;
/// use shmeter::usage::QuotaPeriod;
/// # let folder = tempfile::tempdir()?;
/// # let metrics = Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
///
/// let mut tokens = metrics.flow("tokens")?;
/// let quota = metrics.quota("monthly_tokens", &mut tokens, QuotaPeriod::Month)?;
///
/// assert!(quota.check("acme", Some(1000)).is_allowed);
/// tokens.add("acme", "chat", 1200.0);
/// assert!(!quota.check("acme", Some(1000)).is_allowed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quota(Arc<QuotaTable>);

/// The answer to whether a tenant may make a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowance {
    /// Whether the tenant had used less than its limit.
    pub is_allowed: bool,
    /// What the tenant had used in this period before the call, including its open reservations.
    pub used: u64,
    /// What was left of the limit before the call, or `None` if there is no limit.
    pub remaining: Option<u64>,
    /// The time until the period ends, rounded up to whole seconds.
    pub resets_in: Duration,
    /// The length of the current day or month.
    pub period_length: Duration,
}

/// What one tenant has used under a quota. See [`Quota::for_each_tenant`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaUsage {
    /// The tenant's name.
    pub tenant: String,
    /// What the tenant has used in this period.
    pub used: u64,
    /// The limit of the tenant's latest check on this host. It is `None` if that check had no limit, or if there
    /// has been no check.
    pub limit: Option<u64>,
}

impl Allowance {
    fn new(used: u64, limit: Option<u64>, span: PeriodSpan, now: Millis) -> Allowance {
        let remaining = limit.map(|limit| limit.saturating_sub(used));
        Allowance {
            is_allowed: remaining != Some(0),
            used,
            remaining,
            resets_in: span.time_left(now),
            period_length: span.length(),
        }
    }
}

impl Quota {
    /// Returns the quota's name.
    pub fn name(&self) -> &str {
        &self.0.declaration.name
    }

    /// Returns the name of the flow that the quota caps.
    pub fn flow(&self) -> &str {
        &self.0.declaration.flow
    }

    /// Returns whether the quota is by day or by month.
    pub fn period(&self) -> QuotaPeriod {
        self.0.declaration.period
    }

    /// Returns the end of the current period.
    pub fn resets_at(&self) -> Millis {
        self.0.span(Clock::default().now()).end
    }

    /// Says whether `tenant` has used less than `limit`, where `None` is no limit. An empty tenant is never allowed.
    ///
    /// This uses nothing up. So requests that are checked at the same time can all be allowed, and together exceed
    /// the limit. For a flow that adds 1 for each request, [`Quota::reserve`] prevents that.
    pub fn check(&self, tenant: impl AsRef<[u8]>, limit: Option<u64>) -> Allowance {
        self.decide(tenant.as_ref(), limit, |record, _, period| record.used(period))
    }

    /// Like [`Quota::check`], but also sets 1 aside if the tenant is allowed. However many threads and processes of
    /// one host race, exactly `limit` calls in a period are allowed.
    ///
    /// When the request ends, pass the reservation to [`Flow::redeem`](crate::usage::Flow::redeem). If the zone is
    /// full, an allowed call may have no reservation, and has then done only what `check` does.
    pub fn reserve(&self, tenant: impl AsRef<[u8]>, limit: u64) -> (Allowance, Option<Reservation>) {
        let mut reservation = None;
        let allowance = self.decide(tenant.as_ref(), Some(limit), |record, name, period| {
            let used = record.used(period);
            if used >= limit {
                return used;
            }
            // The hold comes first, so that the reader never sees a living process's reservation without one.
            let Some(hold) = self.0.records.hold_existing(&[name]) else { return used };
            match record.try_reserve(period, limit) {
                Ok(used) => {
                    reservation = Some(Reservation::new(self.0.clone(), name, hold));
                    used
                }
                Err(used) => used,
            }
        });
        (allowance, reservation)
    }

    /// Compares `limit` with the usage that `find_used` returns, given the tenant's record, that record's name and
    /// the number of the current period.
    fn decide(
        &self,
        tenant: &[u8],
        limit: Option<u64>,
        mut find_used: impl FnMut(TenantRecord<'_>, &[u8], i64) -> u64,
    ) -> Allowance {
        let now = Clock::default().now();
        let span = self.0.span(now);
        if tenant.is_empty() {
            return Allowance::new(0, Some(0), span, now);
        }
        let mut decide_by = |record: TenantRecord<'_>, name: &[u8]| {
            record.set_limit(limit);
            let allowance = Allowance::new(find_used(record, name, span.number), limit, span, now);
            if !allowance.is_allowed {
                // A refused tenant causes no change in the ledger, so the reader would not otherwise notice that
                // the tenant has been removed there.
                record.request_check();
            }
            allowance
        };
        // Tenants that may use nothing are given no record, so that a flood of them takes no room.
        let allowance = if limit == Some(0) {
            self.0.with_existing(tenant, |record| decide_by(record, tenant))
        } else {
            self.0.with_record_for(tenant, span.number, decide_by)
        };
        // A tenant whose usage cannot be counted is refused, unless it has no limit.
        allowance.unwrap_or_else(|| Allowance::new(0, limit.and(Some(0)), span, now))
    }

    /// Calls `visit` for each tenant that has used anything in this period, in no particular order. This walks the
    /// whole zone, and `visit` must not block.
    pub fn for_each_tenant(&self, mut visit: impl FnMut(QuotaUsage)) {
        let period = self.0.span(Clock::default().now()).number;
        self.0.records.for_each(|entry| {
            let Some(record) = self.0.record_of(entry) else { return };
            let used = record.used(period);
            if used > 0 {
                visit(QuotaUsage { tenant: tenant_name(entry), used, limit: record.limit() });
            }
        });
    }

    /// Says that the zone's totals may be out of date, as they are when a host has been stopped. The next
    /// [`Quota::wait_until_loaded`], in any process, then waits for a reader.
    pub fn expect_load(&self) {
        self.0.set_loaded(false);
    }

    /// Blocks until a reader has loaded the totals under `quotas` from the ledger, or has failed to. Call this before
    /// serving requests.
    ///
    /// This gives up, and logs a warning, if no reader makes progress for 2 seconds, or after 20 seconds in all.
    pub fn wait_until_loaded(quotas: &[Quota]) {
        let began = Instant::now();
        let mut progress = None;
        let mut progressed_at = began;
        while let Some(Quota(table)) = quotas.iter().find(|quota| !quota.0.is_loaded()) {
            let current = Some(table.load_progress());
            if current != progress {
                progress = current;
                progressed_at = Instant::now();
            }
            if progressed_at.elapsed() > LOAD_STALL_TIMEOUT || began.elapsed() > LOAD_TIMEOUT {
                log::warn!("the ledger's totals are late, so quotas start from the last totals known");
                // Processes that start later need not wait again.
                for quota in quotas {
                    quota.0.set_loaded(true);
                }
                return;
            }
            thread::sleep(LOAD_POLL_INTERVAL);
        }
    }
}

impl Quota {
    pub(in crate::usage) fn declare(
        metrics: &Metrics,
        declaration: QuotaDeclaration,
    ) -> Result<Quota, Error> {
        // The reader writes this gauge. Declaring it here keeps it in the zone for as long as there is a quota.
        metrics.overridable_gauge(self_metrics::QUOTA_FAULTS.spec(metrics.prefix()))?;
        let no_room = Error::NoRoom { metric: declaration.name.clone() };
        let table = QuotaTable::declare(metrics, declaration).map_err(|_| no_room)?;
        Ok(Quota(Arc::new(table)))
    }

    /// Opens each quota in the zone, with the most recently declared last.
    pub(in crate::usage) fn open_all(zone: &Zone) -> impl DoubleEndedIterator<Item = Quota> + use<> {
        QuotaTable::open_all(zone).into_iter().map(|table| Quota(Arc::new(table)))
    }

    pub(in crate::usage) fn is_same_as(&self, other: &Quota) -> bool {
        self.0.records.id() == other.0.records.id()
    }
}

/// Counts `amount` for `tenant` under each of `quotas`, and calls `write`, which writes the amount to their flow.
/// Those of `reservations` that belong to the quotas are redeemed. The tenant must not be empty.
pub(in crate::usage) fn meter(
    quotas: &[Quota],
    tenant: &[u8],
    amount: u64,
    reservations: &mut [Reservation],
    write: &dyn Fn(),
) {
    let Some((Quota(table), other_quotas)) = quotas.split_first() else { return write() };
    let period = table.span(Clock::default().now()).number;

    let position = reservations.iter().position(|reservation| reservation.is_open_in(table));
    let mut own_reservation = None;
    let mut other_reservations = reservations;
    if let Some(position) = position {
        other_reservations.swap(0, position);
        let (first, rest) = other_reservations.split_at_mut(1);
        own_reservation = first.first_mut();
        other_reservations = rest;
    }

    // Each record must count both before and after the write, so the calls nest, with the write innermost.
    let name = own_reservation.as_deref().map_or(tenant, Reservation::record_name);
    let mut meter_others = || meter(other_quotas, tenant, amount, other_reservations, write);
    let counted = table.with_record_for(name, period, |record, _| {
        record.meter(period, amount, position.is_some(), &mut meter_others);
    });
    if counted.is_none() {
        meter_others();
    }
    if let Some(reservation) = own_reservation {
        reservation.close();
    }
}

/// Forgets what `tenant` has used under every quota in the zone, after the ledger has removed the tenant.
pub(crate) fn forget_tenant(zone: &Zone, tenant: &str) {
    // The empty name is the key of each table's header.
    if tenant.is_empty() {
        return;
    }
    for table in QuotaTable::open_all(zone) {
        table.records.delete(&[tenant]);
    }
}
