//! What each tenant has used, kept current so that a billing system can poll it cheaply.
//!
//! Any process writes to a [`Flow`] or a [`Stock`]. A [`Flush`](crate::Flush) that has a [`LedgerConfig`]
//! takes those to the store, exactly once, and [`FlushHandle::usage`](crate::FlushHandle::usage) reads them.
//!
//! ```
//! use shmeter::usage::{LedgerConfig, UsageQuery};
//! use shmeter::{Flush, Metrics, Reclaim, store};
//! # let folder = tempfile::tempdir()?;
//! # let metrics = Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
//!
//! let requests = metrics.flow("requests")?;
//! let flush = Flush::new(store::open("memory", "app")?).usage(LedgerConfig::new());
//! let reclaiming = Reclaim::new(&metrics).flush(flush).spawn()?;
//! let flushing = reclaiming.flushing().unwrap();
//!
//! requests.add("acme", "shop", 1.0);
//! let first = flushing.usage(&UsageQuery::new())?;
//! assert_eq!(first.tenants[0].flows["requests"], 1);
//!
//! requests.add("initech", "shop", 1.0);
//! let second = flushing.usage(&UsageQuery::new().changed_since(first.cursor))?;
//! assert_eq!(second.tenants[0].tenant, "initech");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod keeper;
pub(crate) mod measure;
pub(crate) mod meters;
mod page;
pub(crate) mod reconcile;

use std::time::Duration;

use self::measure::Callback;
pub use self::measure::MeasureError;
pub use self::meters::{Flow, Stock, check_meter_name};
pub use self::page::{Instance, MAX_PAGE_SIZE, Page, Resource, Tenant, UsageQuery};
pub use crate::flush::marks::Marks;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::store::ledger::{DAY, LedgerLimits};
pub use crate::store::ledger::{Day, OVERFLOW};

/// The former name of [`LedgerConfig`].
#[deprecated(note = "renamed to `LedgerConfig`")]
pub type Ledger = LedgerConfig;
/// The former name of [`UsageQuery`].
#[deprecated(note = "renamed to `UsageQuery`")]
pub type Poll = UsageQuery;

/// How a [`Flush`](crate::Flush) keeps the ledger. Every host of a fleet should have the same.
#[must_use = "a ledger does nothing until it is given to `Flush::usage`"]
pub struct LedgerConfig {
    limits: LedgerLimits,
    tick: Duration,
    cycle: Duration,
    keep: Duration,
    measure: Option<(Vec<String>, Callback)>,
}

impl Default for LedgerConfig {
    fn default() -> LedgerConfig {
        LedgerConfig {
            limits: LedgerLimits { tenants: 100_000, resources: 1000 },
            tick: Duration::from_secs(60),
            cycle: Duration::from_secs(1800),
            keep: 35 * DAY,
            measure: None,
        }
    }
}

impl LedgerConfig {
    /// The defaults.
    pub fn new() -> LedgerConfig {
        LedgerConfig::default()
    }

    /// Further tenants of the whole fleet are metered as [`OVERFLOW`]. The default is 100,000.
    pub fn max_tenants(mut self, count: u32) -> LedgerConfig {
        self.limits.tenants = count;
        self
    }

    /// The same, for the resources of each tenant. The default is 1,000.
    pub fn max_resources(mut self, count: u32) -> LedgerConfig {
        self.limits.resources = count;
        self
    }

    /// Every `tick`, checks enough tenants to cover all within `cycle`. The defaults are a minute and 30.
    pub fn reconcile(self, tick: Duration, cycle: Duration) -> LedgerConfig {
        LedgerConfig { tick: tick.max(Duration::from_millis(1)), cycle, ..self }
    }

    /// How long past days and idle tenants that hold no stock are kept. The default is 35 days.
    pub fn keep(self, keep: Duration) -> LedgerConfig {
        LedgerConfig { keep, ..self }
    }

    /// Supplies the application's own way to measure `stocks`.
    ///
    /// `measure` is given a tenant and a resource. It returns an amount for each of `stocks`, or `None`
    /// if the resource no longer exists. It is called for a resource that is new or has been
    /// [marked](Marks), by the reconcile pass, and by [`FlushHandle::tenant`](crate::FlushHandle::tenant).
    /// No lock is held meanwhile, and no two calls in the fleet have the same resource at once, unless one
    /// takes longer than [`recover_after`](crate::Flush::recover_after). After an error it is called again.
    pub fn measure(
        self,
        stocks: impl IntoIterator<Item = impl Into<String>>,
        measure: impl Fn(&str, &str) -> Result<Option<Vec<u64>>, MeasureError> + Send + Sync + 'static,
    ) -> LedgerConfig {
        LedgerConfig {
            measure: Some((stocks.into_iter().map(Into::into).collect(), Box::new(measure))),
            ..self
        }
    }
}
