//! What the tests of the usage ledger share: a host with one flow and one stock, and a one-line summary of a
//! page for assertions.
//!
//! A *host* stands for one machine: a zone, and a reader that flushes it. A *page* is one answer from the
//! ledger, with some of its tenants. A *resource* is a part of a tenant's usage that is counted separately,
//! such as one bucket of files.

use shmeter::Flush;
use shmeter::usage::{Flow, LedgerConfig, Page, Stock, Tenant, UsageQuery};

use crate::harness::Host;

pub const DAY_SECONDS: i64 = 86_400;

/// A host that keeps the ledger, with the flow `requests` and the stock `bytes`.
pub struct MeteredHost {
    pub host: Host,
    pub requests: Flow,
    pub bytes: Stock,
}

impl MeteredHost {
    /// Starts a host whose ledger has the default settings.
    pub fn start(flush: Flush) -> MeteredHost {
        MeteredHost::with_ledger(flush, LedgerConfig::new())
    }

    pub fn with_ledger(flush: Flush, ledger: LedgerConfig) -> MeteredHost {
        let host = Host::start(flush.usage(ledger));
        let requests = host.metrics.flow("requests").unwrap();
        let bytes = host.metrics.stock("bytes").unwrap();
        MeteredHost { host, requests, bytes }
    }

    /// Meters one request for each of `tenants`, under the empty resource.
    pub fn add_requests(&self, tenants: impl IntoIterator<Item = impl ToString>) {
        for tenant in tenants {
            self.requests.add(tenant.to_string(), "", 1.0);
        }
    }

    pub fn page(&self, query: UsageQuery) -> Page {
        self.host.handle().usage(&query).unwrap()
    }

    /// Reads the ledger, and returns its cursor. A later query can pass the cursor to `changed_since`, to
    /// list only the tenants that have changed after this call.
    pub fn cursor(&self) -> String {
        self.page(UsageQuery::new()).cursor
    }

    /// Returns the answer to `query` in the form of [`summarize`].
    pub fn list(&self, query: UsageQuery) -> String {
        summarize(&self.page(query))
    }

    /// Returns today's usage of all tenants in the form of [`summarize`].
    pub fn list_all(&self) -> String {
        self.list(UsageQuery::new())
    }

    /// Returns one tenant with its resources, as of today.
    pub fn tenant(&self, name: &str) -> Option<Tenant> {
        self.host.handle().tenant(name, None).unwrap()
    }

    /// Makes the host's connection for queries usable after Redis has restarted. The first query finds the
    /// connection gone and fails, so this makes that query and ignores its result.
    pub fn reconnect(&self) {
        let _ = self.host.handle().usage(&UsageQuery::new());
    }

    /// Returns how many writes of usage have failed for `reason`.
    pub fn errors(&self, reason: &str) -> f64 {
        self.host.errors("usage", reason)
    }

    /// Returns how many errors in the ledger this host has found and corrected.
    pub fn drift(&self) -> f64 {
        self.host.scraped("shmeter_usage_drift_corrections_total")
    }
}

/// Returns a page's tenants as `NAME:REQUESTS/BYTES`, separated by spaces.
pub fn summarize(page: &Page) -> String {
    let tenants: Vec<String> = page
        .tenants
        .iter()
        .map(|tenant| format!("{}:{}/{}", tenant.tenant, tenant.flows["requests"], tenant.stocks["bytes"]))
        .collect();
    tenants.join(" ")
}
