//! What a poller asks, and what it is told.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Day;
use crate::store::Millis;

/// The most tenants on a page.
pub const MAX_PAGE_SIZE: usize = 10_000;

/// A request for one page of tenants. The default is the first 500, with today's flows.
#[derive(Clone, Debug)]
pub struct UsageQuery {
    pub(crate) after: String,
    pub(crate) page_size: usize,
    pub(crate) changed_since: Option<String>,
    pub(crate) day: Option<Day>,
}

impl Default for UsageQuery {
    fn default() -> UsageQuery {
        UsageQuery { after: String::new(), page_size: 500, changed_since: None, day: None }
    }
}

impl UsageQuery {
    /// The defaults.
    pub fn new() -> UsageQuery {
        UsageQuery::default()
    }

    /// The page that follows this tenant.
    #[must_use]
    pub fn after(self, tenant: impl Into<String>) -> UsageQuery {
        UsageQuery { after: tenant.into(), ..self }
    }

    /// From 1 to [`MAX_PAGE_SIZE`].
    #[must_use]
    pub fn page_size(self, tenants: usize) -> UsageQuery {
        UsageQuery { page_size: tenants.clamp(1, MAX_PAGE_SIZE), ..self }
    }

    /// Only the tenants that have changed since the [cursor](Page::cursor) of an earlier poll's first
    /// page. Give the same for every page of one poll.
    #[must_use]
    pub fn changed_since(self, cursor: impl Into<String>) -> UsageQuery {
        UsageQuery { changed_since: Some(cursor.into()), ..self }
    }

    /// The flows of another day. Stocks are always as they stand now.
    #[must_use]
    pub fn day(self, day: Day) -> UsageQuery {
        UsageQuery { day: Some(day), ..self }
    }
}

/// The answer to a [`UsageQuery`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The day of its flows.
    pub day: Day,
    /// Whether another page follows.
    pub more: bool,
    /// Where the ledger stood before the tenants were read.
    pub cursor: String,
    /// If not, every tenant is listed.
    pub changed_since_honoured: bool,
    /// The hosts that write to the ledger, in order of name.
    pub instances: Vec<Instance>,
    /// In byte order of name.
    pub tenants: Vec<Tenant>,
}

/// A host that writes to the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Instance {
    /// Its name.
    pub name: String,
    /// All that it metered before this time is in the ledger.
    pub flushed_through: Millis,
}

/// What a tenant has used. It has an amount for each meter that this host declares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tenant {
    /// Its name.
    pub tenant: String,
    /// The day of its flows.
    #[serde(skip)]
    pub day: Day,
    /// How many resources it has.
    pub resources: u64,
    /// What they hold together.
    pub stocks: BTreeMap<String, u64>,
    /// What they have used together that day.
    pub flows: BTreeMap<String, u64>,
    /// Each of them, in order of name. Only [`FlushHandle::tenant`](crate::FlushHandle::tenant) gives this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breakdown: Option<Vec<Resource>>,
}

/// What one of a tenant's resources has used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Resource {
    /// Its name, which may be empty.
    pub resource: String,
    /// What it has used that day.
    pub flows: BTreeMap<String, u64>,
    /// What it holds.
    pub stocks: BTreeMap<String, u64>,
}
