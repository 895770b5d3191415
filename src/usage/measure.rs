//! Running the application's callback that measures a resource's stocks, such as the bytes in a bucket.
//!
//! The amounts that the callback returns are reported like any others: they are written to the zone, and a
//! flush takes them to the ledger. A *lease*, which is a lock in the ledger that expires, keeps two threads
//! or hosts from measuring one resource at once.
//!
//! A *mark* is a request, kept in the zone, to measure a resource, a tenant or everything. The flush leaves
//! one, for example, when a new resource has had a flow and has no stocks yet.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use uuid::Uuid;

use super::meters::Stock;
use crate::flush::context::FlushContext;
use crate::flush::marks::Marks;
use crate::store::ledger::{Ledger, MAX_AMOUNT, OVERFLOW, Spans, Totals};
use crate::util::watchdog;
use crate::{Error, Metrics};

/// Why a resource could not be measured. The message is logged.
pub type MeasureError = Box<dyn std::error::Error + Send + Sync>;

/// Takes a tenant and a resource. Returns an amount for each stock, or `None` if the resource is gone.
type MeasureCallback = Box<dyn Fn(&str, &str) -> Result<Option<Vec<u64>>, MeasureError> + Send + Sync>;

/// What the application gave to [`LedgerConfig::measure`](crate::usage::LedgerConfig::measure).
pub(super) struct MeasureConfig {
    /// In the order of the amounts that the callback returns.
    pub(super) stock_names: Vec<String>,
    pub(super) callback: MeasureCallback,
}

/// Names one resource of one tenant.
#[derive(Clone, Copy)]
pub(super) struct ResourceId<'a> {
    pub(super) tenant: &'a str,
    pub(super) resource: &'a str,
}

impl ResourceId<'_> {
    fn error(self, cause: impl ToString) -> Error {
        Error::Unmeasured {
            tenant: self.tenant.into(),
            resource: self.resource.into(),
            cause: cause.to_string(),
        }
    }
}

/// A resource as the ledger has it.
pub(super) struct KnownResource {
    pub(super) name: String,
    pub(super) amounts: Totals,
}

/// What an attempt to measure a resource found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MeasureOutcome {
    /// No stock differed from an amount that had been read from the ledger beforehand, and no resource was
    /// removed. A stock that was measured for the first time counts as unchanged.
    Unchanged,
    /// A stock differed from the ledger's amount, or the resource no longer exists and has been removed.
    Corrected,
    /// The resource was not measured, because another thread or host is measuring it.
    Busy,
}

struct MeasuredStock {
    name: String,
    meter: Stock,
}

/// The application's callback, with the stocks that it measures.
pub(super) struct Measurer {
    stocks: Vec<MeasuredStock>,
    callback: MeasureCallback,
    /// The zone's requests to measure resources.
    pub(super) marks: Marks,
}

impl Measurer {
    /// Declares the stocks and the table of marks in the zone.
    pub(super) fn new(metrics: &Metrics, config: MeasureConfig) -> Result<Measurer, Error> {
        let mut stocks = Vec::new();
        for name in config.stock_names {
            let meter = metrics.stock(&name)?;
            stocks.push(MeasuredStock { name, meter });
        }
        Ok(Measurer { stocks, callback: config.callback, marks: metrics.marks()? })
    }

    /// Whether a mark is waiting that covers this resource: one on everything, on its tenant, or on itself.
    pub(super) fn is_marked(&self, id: ResourceId<'_>) -> bool {
        let covering_keys: [&[&str]; 3] = [&[], &[id.tenant], &[id.tenant, id.resource]];
        covering_keys.iter().any(|key| self.marks.pending(key).is_some())
    }

    /// Measures a resource, unless somebody else is doing so, and reports its stocks.
    ///
    /// If `known` has the resource's amounts in the ledger, only the stocks that differ are reported. Fails
    /// with [`Error::Unmeasured`] if the callback does, and with [`Error::Store`] if the store does.
    pub(super) fn measure(
        &self,
        context: &FlushContext,
        ledger: &dyn Ledger,
        id: ResourceId<'_>,
        known: Option<&Totals>,
    ) -> Result<MeasureOutcome, Error> {
        // As JSON, no two pairs of names give the same text. Serializing two strings cannot fail.
        let lease_name = serde_json::to_string(&[id.tenant, id.resource]).unwrap_or_default();
        let holder = Uuid::now_v7();
        // If this process dies, the lease runs out after `recover_after`, the time after which a host with
        // unfinished work is presumed dead. A length of zero means giving a lease up, so the length here is
        // at least a millisecond.
        let lease_length = context.settings.recover_after.max(Duration::from_millis(1));
        if !ledger.lease(&lease_name, holder, lease_length)? {
            return Ok(MeasureOutcome::Busy);
        }
        let outcome = self.measure_under_lease(ledger, id, known, lease_length);
        ledger.lease(&lease_name, holder, Duration::ZERO)?;
        outcome
    }

    fn measure_under_lease(
        &self,
        ledger: &dyn Ledger,
        id: ResourceId<'_>,
        known: Option<&Totals>,
        lease_length: Duration,
    ) -> Result<MeasureOutcome, Error> {
        // A measurement may be slow, so the callback has not hung while its lease lasts.
        let Some(amounts) = watchdog::working(lease_length, || self.run_callback(id))? else {
            let was_in_ledger = ledger.remove(id.tenant, Some(id.resource))?;
            return Ok(if was_in_ledger { MeasureOutcome::Corrected } else { MeasureOutcome::Unchanged });
        };
        if amounts.len() != self.stocks.len() || amounts.iter().any(|&amount| amount > MAX_AMOUNT) {
            return Err(id.error("it must give an amount below 2^53 for each stock"));
        }

        let mut outcome = MeasureOutcome::Unchanged;
        for (stock, amount) in self.stocks.iter().zip(amounts) {
            let previous = known.and_then(|known| known.stocks.get(&stock.name));
            if previous == Some(&amount) {
                continue;
            }
            stock.meter.report(id.tenant, id.resource, amount as f64);
            // The first measurement of a stock corrects nothing.
            if previous.is_some() {
                outcome = MeasureOutcome::Corrected;
            }
        }
        Ok(outcome)
    }

    fn run_callback(&self, id: ResourceId<'_>) -> Result<Option<Vec<u64>>, Error> {
        match catch_unwind(AssertUnwindSafe(|| (self.callback)(id.tenant, id.resource))) {
            Ok(result) => result.map_err(|error| id.error(error)),
            Err(_panic) => Err(id.error("it panicked")),
        }
    }
}

/// Returns those of a tenant's resources that the callback can be asked about.
///
/// That leaves out resources which have been removed and remain only for their flows. It also leaves out
/// anything called [`OVERFLOW`], the name under which tenants or resources are metered together when there
/// are too many or their names are invalid. The application does not know that name.
pub(super) fn measurable_resources(ledger: &dyn Ledger, tenant: &str) -> Result<Vec<KnownResource>, Error> {
    // The spans select the flows, which are not needed here.
    let rows = ledger.breakdown(tenant, &Spans::default())?.unwrap_or_default();
    let mut resources = Vec::new();
    for (name, amounts) in rows {
        let is_removed = amounts.resources == 0;
        let is_overflow = name == OVERFLOW || tenant == OVERFLOW;
        if !is_removed && !is_overflow {
            resources.push(KnownResource { name, amounts });
        }
    }
    Ok(resources)
}
