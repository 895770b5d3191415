//! What a reader keeps in memory in order to maintain and read the usage ledger.
//!
//! The ledger itself is in the store. This state is shared by the thread that maintains the ledger, and by
//! the handles through which the application reads it.

use std::time::Duration;

use super::changed_tenants::ChangedTenantsCache;
use super::config::{LedgerConfig, ReconcileSchedule};
use super::measure::Measurer;
use super::period::Retention;
use crate::flush::settings::UsageSettings;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::store::ledger::{Ledger, LedgerLimits};
use crate::store::{Millis, Store};
use crate::{Error, Metrics};

/// A [`LedgerConfig`] that has been checked, with the state that the reader needs to apply it.
pub(crate) struct LedgerState {
    /// How many tenants, and how many resources (such as projects) of each tenant, the ledger accepts under
    /// their own names. Any further ones are metered together under the name `_overflow`.
    limits: LedgerLimits,
    /// The pace at which the ledger is checked for errors, a few tenants at a time.
    pub(super) reconcile: ReconcileSchedule,
    /// How long past days and idle tenants are kept.
    pub(super) keep: Duration,
    /// How many past months are kept, besides the current one.
    keep_months: u32,
    /// The names of the hosts that should be in the ledger, in order.
    pub(crate) expected_instances: Vec<String>,
    /// `None` if the application has supplied no callback to measure stocks.
    pub(super) measurer: Option<Measurer>,
    /// The lists of changed tenants, kept from one page of a query to the next so that each list is read from
    /// the store only once.
    pub(super) changed_tenants: ChangedTenantsCache,
}

impl LedgerState {
    /// Fails if `store` cannot keep a ledger, or if the stocks that are to be measured cannot be declared.
    pub(crate) fn new(
        config: LedgerConfig,
        metrics: &Metrics,
        store: &dyn Store,
    ) -> Result<LedgerState, Error> {
        require_ledger(store)?;
        let measurer = config.measure.map(|measure| Measurer::new(metrics, measure)).transpose()?;
        Ok(LedgerState {
            limits: config.limits,
            reconcile: config.reconcile,
            keep: config.keep,
            keep_months: config.keep_months,
            expected_instances: config.expected_instances.into_iter().collect(),
            measurer,
            changed_tenants: ChangedTenantsCache::default(),
        })
    }

    /// Returns which days and months the ledger keeps at the time `now`.
    pub(super) fn retention(&self, now: Millis) -> Retention {
        Retention::new(now, self.keep, self.keep_months)
    }

    /// Returns what the flush needs in order to take usage from the zone to the ledger.
    pub(crate) fn flush_settings(&self) -> UsageSettings {
        // Marks are records in the zone, by which any process asks for stocks to be measured again.
        let marks = self.measurer.as_ref().map(|measurer| measurer.marks.clone());
        UsageSettings { limits: self.limits, marks }
    }
}

/// Returns the store's ledger, or an error if the store is of a kind that keeps none.
pub(super) fn require_ledger(store: &dyn Store) -> Result<&dyn Ledger, Error> {
    store.usage_ledger().ok_or_else(|| invalid_usage("only the memory store and Redis keep a ledger"))
}

/// Returns an [`Error::Invalid`] about the usage ledger as a whole. That error must name a metric, so it is
/// given the name `usage`.
pub(crate) fn invalid_usage(cause: &str) -> Error {
    Error::Invalid { metric: USAGE_METRIC_LABEL.into(), cause: cause.into() }
}
