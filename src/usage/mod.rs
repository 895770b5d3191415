//! The usage ledger: what each tenant has used, kept current so that a billing system can poll it cheaply.
//!
//! - A **tenant** is whoever gets the bill. A **resource** is a part of a tenant's usage, such as one site.
//! - A **meter** is a named quantity, of one of two kinds. A [`Flow`] adds up over each UTC day, as requests
//!   do. A [`Stock`] is an amount that is held, such as stored bytes, and each report replaces the last.
//! - The **ledger** is the part of the store that has these amounts for each resource, with totals for each
//!   tenant. It keeps flows by day and by calendar month, and a query can ask for any [`Period`].
//! - A [`Quota`] caps what a tenant may use of a flow in a day or a month.
//!
//! Any process can write to a meter. A [`Flush`](crate::Flush) that has a [`LedgerConfig`] takes those writes
//! to the ledger, exactly once, and [`FlushHandle::usage`](crate::FlushHandle::usage) reads the ledger. A
//! query for a first page flushes this host's usage, which is why the example sees its writes at once. Each
//! answer has a *cursor*, with which a later query can ask for only the tenants that have changed since.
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

mod changed_tenants;
pub(crate) mod config;
mod cursor;
mod marked;
mod measure;
mod meters;
mod months;
pub(crate) mod page;
pub(crate) mod period;
pub(crate) mod quota;
mod quota_lookup;
pub(crate) mod read;
mod reconcile;
pub(crate) mod state;
pub(crate) mod upkeep;

pub use self::config::LedgerConfig;
pub use self::measure::MeasureError;
pub use self::meters::{Flow, Stock, check_meter_name};
pub use self::page::{Instance, MAX_PAGE_SIZE, Page, Resource, Tenant, UsageQuery};
pub use self::period::{Coverage, Period};
pub use self::quota::handle::{Allowance, Quota, QuotaUsage};
pub use self::quota::reservation::Reservation;
pub use self::quota_lookup::check_quota_name;
pub use crate::flush::marks::Marks;
pub use crate::format::quota::QuotaPeriod;
pub use crate::store::ledger::{Day, Month, OVERFLOW};

/// The former name of [`LedgerConfig`].
#[deprecated(note = "renamed to `LedgerConfig`")]
pub type Ledger = LedgerConfig;
/// The former name of [`UsageQuery`].
#[deprecated(note = "renamed to `UsageQuery`")]
pub type Poll = UsageQuery;
