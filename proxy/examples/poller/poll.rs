//! One poll of shmeter's usage ledger through `GET /api/v1/usage`, following all of its pages.
//!
//! The *ledger* holds what each *tenant* (customer) has used. *Flows*, such as requests, are totals for
//! each UTC day. A *cursor* marks a position in the ledger: a poll that passes the previous poll's cursor
//! gets only the tenants that have changed since.

use serde::Deserialize;
use serde_json::Value;

/// What a poll found.
///
/// Save the tenants and the cursor together, or else the cursor last. If the cursor were saved and the
/// tenants lost, the next poll would not list those tenants again.
pub struct PollResult {
    /// The UTC day that the flows belong to, as `YYYY-MM-DD`.
    pub day: String,
    /// The cursor to pass to the next poll.
    pub cursor: String,
    /// The totals of each changed tenant. Each replaces what is known about that tenant on that day. It is
    /// not a difference to add.
    pub tenants: Vec<Value>,
    /// The host with the earliest `flushed_through`, or `None` if the ledger lists no host. Once even that
    /// host has flushed past the end of `day`, the day's flows are final.
    pub slowest_host: Option<Host>,
}

/// A host that writes to the ledger.
#[derive(Deserialize)]
pub struct Host {
    /// The host's name.
    pub name: String,
    /// All usage that the host metered before this time, in Unix milliseconds, is in the ledger.
    pub flushed_through: i64,
}

/// Why a poll failed. It is always safe to poll again with the same cursor.
#[derive(Debug, thiserror::Error)]
pub enum PollError {
    /// The request failed, or got an error status.
    #[error(transparent)]
    Http(#[from] ureq::Error),

    /// The response was cut short, or is not the expected JSON.
    #[error(transparent)]
    Json(#[from] serde_json::Error),

    /// A tenant in the response has no name.
    #[error("the answer is not a page of usage")]
    UnnamedTenant,
}

/// The fields of a response that a poll needs.
#[derive(Deserialize)]
struct Page {
    day: String,
    cursor: String,
    /// Whether another page follows.
    more: bool,
    /// The hosts that write to the ledger.
    instances: Vec<Host>,
    tenants: Vec<Value>,
}

/// Lists the tenants whose usage on `day` has changed since `cursor`.
///
/// `base_url` is the address of shmeter's `metrics` block, such as `http://127.0.0.1:9145`. An empty `day`
/// means today. Pass an empty `cursor` the first time, to list every tenant.
pub fn poll(base_url: &str, day: &str, cursor: &str, page_size: u32) -> Result<PollResult, PollError> {
    let pages = PageSource { base_url, changed_since: cursor, page_size };
    let first_page = pages.fetch(day, "")?;

    // Only the first page's cursor is kept. With a later page's cursor, the next poll would miss the changes
    // that were made to the tenants on earlier pages while this poll was running.
    let mut result = PollResult {
        day: first_page.day,
        cursor: first_page.cursor,
        tenants: first_page.tenants,
        slowest_host: first_page.instances.into_iter().min_by_key(|host| host.flushed_through),
    };

    let mut has_more_pages = first_page.more;
    while has_more_pages && let Some(last_tenant) = result.tenants.last() {
        let last_name = last_tenant["tenant"].as_str().ok_or(PollError::UnnamedTenant)?;
        // Naming the first page's day keeps a poll that runs past midnight within one day.
        let page = pages.fetch(&result.day, last_name)?;
        has_more_pages = page.more;
        result.tenants.extend(page.tenants);
    }
    Ok(result)
}

/// What the requests for all the pages of one poll have in common.
struct PageSource<'a> {
    base_url: &'a str,
    changed_since: &'a str,
    page_size: u32,
}

impl PageSource<'_> {
    /// Fetches the page of `day` that starts after the tenant `after`, or the first page if `after` is empty.
    fn fetch(&self, day: &str, after: &str) -> Result<Page, PollError> {
        let request = ureq::get(format!("{}/api/v1/usage", self.base_url))
            .query("day", day)
            .query("changed_since", self.changed_since)
            .query("after", after)
            .query("page_size", self.page_size.to_string());
        // The request goes straight to shmeter, even if the environment names an HTTP proxy.
        let response = request.config().proxy(None).build().call()?;
        Ok(serde_json::from_reader(response.into_body().into_reader())?)
    }
}
