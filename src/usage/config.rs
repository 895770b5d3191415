//! The settings of the usage ledger, which is the store's record of what each tenant has used.

use std::collections::BTreeSet;
use std::time::Duration;

use super::measure::{MeasureConfig, MeasureError};
use crate::store::ledger::{DAY, LedgerLimits};

/// How a [`Flush`](crate::Flush) keeps the usage ledger. Every host of a fleet should have the same settings.
#[must_use = "a ledger does nothing until it is given to `Flush::usage`"]
pub struct LedgerConfig {
    pub(super) limits: LedgerLimits,
    pub(super) reconcile: ReconcileSchedule,
    pub(super) keep: Duration,
    pub(super) keep_months: u32,
    pub(super) expected_instances: BTreeSet<String>,
    pub(super) measure: Option<MeasureConfig>,
}

/// The pace of [reconciling](super::reconcile), which checks the ledger for errors in *passes*, each over the
/// next few tenants.
#[derive(Clone, Copy)]
pub(super) struct ReconcileSchedule {
    /// The time between two passes. It is never zero.
    pub(super) tick: Duration,
    /// The time within which the passes cover every tenant.
    pub(super) cycle: Duration,
}

impl Default for LedgerConfig {
    fn default() -> LedgerConfig {
        LedgerConfig {
            limits: LedgerLimits { tenants: 100_000, resources: 1000 },
            reconcile: ReconcileSchedule { tick: Duration::from_secs(60), cycle: Duration::from_secs(1800) },
            keep: 35 * DAY,
            keep_months: 25,
            expected_instances: BTreeSet::new(),
            measure: None,
        }
    }
}

impl LedgerConfig {
    /// Returns the default settings.
    pub fn new() -> LedgerConfig {
        LedgerConfig::default()
    }

    /// Limits the number of tenants, for the whole fleet. Further tenants are metered together under the name
    /// [`OVERFLOW`](crate::usage::OVERFLOW). The default is 100,000.
    pub fn max_tenants(mut self, count: u32) -> LedgerConfig {
        self.limits.tenants = count;
        self
    }

    /// Limits the number of resources that each tenant has. A resource is a part of a tenant's usage, such as
    /// one site. Further resources are metered together under the name [`OVERFLOW`](crate::usage::OVERFLOW).
    /// The default is 1,000.
    pub fn max_resources(mut self, count: u32) -> LedgerConfig {
        self.limits.resources = count;
        self
    }

    /// Sets the pace at which the ledger is checked for errors.
    ///
    /// Every `tick`, one host adds up some tenants' totals afresh, and corrects those that were wrong. It
    /// takes enough tenants to cover them all within `cycle`. The defaults are one minute and 30 minutes.
    pub fn reconcile(self, tick: Duration, cycle: Duration) -> LedgerConfig {
        let tick = tick.max(Duration::from_millis(1));
        LedgerConfig { reconcile: ReconcileSchedule { tick, cycle }, ..self }
    }

    /// Sets how long the ledger keeps past days, and how long it keeps idle tenants that hold no stock. The
    /// default is 35 days.
    pub fn keep(self, keep: Duration) -> LedgerConfig {
        LedgerConfig { keep, ..self }
    }

    /// Sets how many past calendar months the ledger keeps, besides the current one. They stay however short
    /// [`keep`](LedgerConfig::keep) is. The default is 25.
    pub fn keep_months(self, count: u32) -> LedgerConfig {
        LedgerConfig { keep_months: count, ..self }
    }

    /// Lists the hosts that meter usage, by their [instance names](crate::Flush::instance).
    ///
    /// The ledger learns of a host only when that host reaches the store. One that starts while Redis is down
    /// holds usage of which the ledger knows nothing. With this list, such a host is reported as
    /// [missing](crate::usage::Instance::missing), so that no day looks complete without it.
    pub fn expect_instances(self, names: impl IntoIterator<Item = impl Into<String>>) -> LedgerConfig {
        LedgerConfig { expected_instances: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Supplies a callback with which the application measures `stocks` itself.
    ///
    /// `measure` is given a tenant and a resource. It returns one amount for each of `stocks`, in their
    /// order, or `None` if the resource no longer exists. It is called:
    ///
    /// - for a resource that is new, or has been [marked](crate::usage::Marks) as needing to be measured
    ///   again;
    /// - for each resource of the tenants that are being [reconciled](LedgerConfig::reconcile);
    /// - for each resource of a tenant that is read with [`FlushHandle::tenant`](crate::FlushHandle::tenant).
    ///
    /// No lock is held during a call. No two calls in the fleet measure the same resource at once, unless one
    /// takes longer than [`recover_after`](crate::Flush::recover_after). After an error, the resource is
    /// measured again later.
    pub fn measure(
        self,
        stocks: impl IntoIterator<Item = impl Into<String>>,
        measure: impl Fn(&str, &str) -> Result<Option<Vec<u64>>, MeasureError> + Send + Sync + 'static,
    ) -> LedgerConfig {
        let stock_names = stocks.into_iter().map(Into::into).collect();
        LedgerConfig { measure: Some(MeasureConfig { stock_names, callback: Box::new(measure) }), ..self }
    }
}
