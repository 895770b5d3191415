//! The request and the answer types for reading the usage ledger.
//!
//! A poller is a program, such as a billing system, that reads the ledger from time to time. In one poll, it
//! reads one or more pages of tenants. Applications may serialize `Instance`, `Tenant` and `Resource`, so the
//! names and the order of their fields must not change. The HTTP API copies a `Page` into types of its own.
//!
//! A *meter* is one named flow or stock, such as `requests`. A *resource* is a part of a tenant's usage that
//! is counted separately, such as one bucket of files.

use std::collections::BTreeMap;

use serde::Serialize;

use super::period::{Coverage, Period};
use crate::store::Millis;
use crate::store::ledger::Day;

/// The most tenants on one page.
pub const MAX_PAGE_SIZE: usize = 10_000;
const DEFAULT_PAGE_SIZE: usize = 500;

/// A request for one page of tenants. The default asks for the first 500 tenants, with today's flows.
#[derive(Clone, Debug)]
pub struct UsageQuery {
    /// The last tenant of the previous page, or empty for the first page.
    pub(super) after: String,
    pub(super) page_size: usize,
    /// The cursor of an earlier poll, or `None` to list every tenant.
    pub(super) changed_since: Option<String>,
    /// `None` means today.
    pub(super) period: Option<Period>,
    pub(super) by_resource: bool,
}

impl Default for UsageQuery {
    fn default() -> UsageQuery {
        UsageQuery {
            after: String::new(),
            page_size: DEFAULT_PAGE_SIZE,
            changed_since: None,
            period: None,
            by_resource: false,
        }
    }
}

impl UsageQuery {
    /// Returns the default request.
    pub fn new() -> UsageQuery {
        UsageQuery::default()
    }

    /// Asks for the page that follows this tenant, which is usually the last tenant of the previous page.
    #[must_use]
    pub fn after(self, tenant: impl Into<String>) -> UsageQuery {
        UsageQuery { after: tenant.into(), ..self }
    }

    /// Sets the most tenants on the page. The number is brought into the range from 1 to [`MAX_PAGE_SIZE`].
    #[must_use]
    pub fn page_size(self, tenants: usize) -> UsageQuery {
        UsageQuery { page_size: tenants.clamp(1, MAX_PAGE_SIZE), ..self }
    }

    /// Asks for only the tenants that have changed since an earlier poll.
    ///
    /// `cursor` is the [cursor](Page::cursor) of that poll's first page. Give the same cursor for every page
    /// of the new poll.
    #[must_use]
    pub fn changed_since(self, cursor: impl Into<String>) -> UsageQuery {
        UsageQuery { changed_since: Some(cursor.into()), ..self }
    }

    /// Asks for the flows of another day than today. Stocks are always given as they stand now.
    #[must_use]
    pub fn day(self, day: Day) -> UsageQuery {
        self.period(Period::Day(day))
    }

    /// Asks for the flows of a day, a month or a range of days. Stocks are always given as they stand now.
    #[must_use]
    pub fn period(self, period: Period) -> UsageQuery {
        UsageQuery { period: Some(period), ..self }
    }

    /// Asks for each tenant's [breakdown](Tenant::breakdown) by resource. If the tenants have very many
    /// resources, a page may then end before it has [`page_size`](UsageQuery::page_size) tenants.
    #[must_use]
    pub fn by_resource(self) -> UsageQuery {
        UsageQuery { by_resource: true, ..self }
    }
}

/// One page of tenants: the answer to a [`UsageQuery`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The day that the tenants' flows belong to, or the first day of a longer period.
    pub day: Day,
    /// The period that the flows belong to, and whether they can be invoiced.
    pub coverage: Coverage,
    /// Whether another page follows.
    pub more: bool,
    /// The position in the ledger's sequence of changes just before this page was read. Keep the cursor of a
    /// poll's first page, and pass it to [`UsageQuery::changed_since`] in the next poll.
    pub cursor: String,
    /// Whether only changed tenants are listed. If this is `false`, every tenant is listed. That happens if
    /// the request had no cursor, if its cursor came from a poll of another period, or if the ledger may
    /// have lost changes since that cursor, as when Redis has restarted or a replica has been promoted.
    pub changed_since_honoured: bool,
    /// The hosts that write to the ledger or are expected to, in order of name.
    pub instances: Vec<Instance>,
    /// The tenants, in byte order of name.
    pub tenants: Vec<Tenant>,
}

/// A host that writes to the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Instance {
    /// The host's name, as set by [`Flush::instance`](crate::Flush::instance).
    pub name: String,
    /// Everything that the host metered before this time is in the ledger. A day is complete once this is
    /// past the day's end for every host.
    pub flushed_through: Millis,
    /// Whether the host is [expected](crate::usage::LedgerConfig::expect_instances) and is not in the ledger.
    /// Its `flushed_through` is then 0. This is serialized only if it is true.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub missing: bool,
}

/// What a tenant has used, on all hosts together. There is an amount, even if it is 0, for each meter that is
/// declared on the host that answers the query. Any other meters in the ledger are left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tenant {
    /// The tenant's name.
    pub tenant: String,
    /// The day that the flows belong to, or the first day of a longer period.
    #[serde(skip)]
    pub day: Day,
    /// The period that the flows belong to, and whether they can be invoiced.
    #[serde(skip)]
    pub coverage: Coverage,
    /// How many resources the tenant has.
    pub resources: u64,
    /// What the tenant's resources hold together, by meter.
    pub stocks: BTreeMap<String, u64>,
    /// What the tenant's resources have used together in the period, by meter.
    pub flows: BTreeMap<String, u64>,
    /// The tenant's resources, in order of name. This is filled in for a query
    /// [by resource](UsageQuery::by_resource), and by [`FlushHandle::tenant`](crate::FlushHandle::tenant).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breakdown: Option<Vec<Resource>>,
}

/// What one of a tenant's resources has used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Resource {
    /// The resource's name, which may be empty.
    pub resource: String,
    /// What the resource has used in the [period that was asked for](Tenant::coverage), by meter.
    pub flows: BTreeMap<String, u64>,
    /// What the resource holds, by meter.
    pub stocks: BTreeMap<String, u64>,
}
