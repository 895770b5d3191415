//! `shmeter usage`: prints what each tenant (customer) has used, or one tenant's usage by resource (a
//! subdivision of a tenant).
//!
//! Usage consists of *stocks*, which are current levels (such as bytes stored), and *flows*, which add up
//! over a UTC day (such as requests). The printed table has a column for each stock and each flow.
//!
//! The options are passed to the API as text. The server checks them, and its error message is printed.
//!
//! The API lists tenants a page at a time. Each page has a *cursor*, which identifies the ledger's latest
//! change when the page was read. Passing the cursor to a later `--changed-since` lists only the tenants that
//! have changed since then.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::api_client::{ApiClient, ApiRequest};
use super::error::CommandError;
use super::json_table::{self, JsonRow};
use super::sanitize;
use shmeter_pingora::admin::api_types::usage::{ResourceUsage, TenantTotals, TenantUsage, UsagePage};

/// The arguments of `shmeter usage`. The fields' doc comments are the text of `--help`.
#[derive(clap::Args)]
pub(super) struct UsageArgs {
    /// One tenant, measured now and broken down by resource
    #[arg(conflicts_with_all = ["after", "page_size", "changed_since"])]
    tenant: Option<String>,

    /// The flows of another UTC day
    #[arg(long, value_name = "YYYY-MM-DD")]
    day: Option<String>,

    /// Start after this tenant
    #[arg(long, value_name = "TENANT")]
    after: Option<String>,

    /// Only one page, of this many tenants
    #[arg(long, value_name = "N")]
    page_size: Option<String>,

    /// Only the tenants that have changed since this cursor
    #[arg(long, value_name = "CURSOR")]
    changed_since: Option<String>,

    /// Print the API's answer as it is, which is one page
    #[arg(long)]
    json: bool,
}

impl UsageArgs {
    /// Calls the API, and returns the text to print.
    pub(super) fn run(&self, api: &ApiClient) -> Result<String, CommandError> {
        match &self.tenant {
            Some(tenant) => self.show_tenant(api, tenant),
            None => self.show_all_tenants(api),
        }
    }

    fn show_tenant(&self, api: &ApiClient, tenant: &str) -> Result<String, CommandError> {
        let route = format!("usage/{}", utf8_percent_encode(tenant, NON_ALPHANUMERIC));
        let request = ApiRequest::new(route).optional("day", self.day.as_deref());
        if self.json {
            return Ok(api.get_printable_json(&request)?);
        }
        let usage: TenantUsage = api.get(&request)?;
        let rows: Vec<JsonRow> = usage.breakdown.into_iter().map(resource_row).collect();
        Ok(render_report(&rows, &format!("day {}", usage.day)))
    }

    /// Lists the tenants on all pages, or only on the first page if `--page-size` is given.
    fn show_all_tenants(&self, api: &ApiClient) -> Result<String, CommandError> {
        let first_request = self.page_request(self.day.as_deref(), self.after.as_deref());
        if self.json {
            return Ok(api.get_printable_json(&first_request)?);
        }

        // The cursor to show is the first page's. A later page's cursor would make the next `--changed-since`
        // miss the changes that were made to earlier pages meanwhile.
        let UsagePage { day, cursor, instances, mut tenants, mut more, .. } = api.get(&first_request)?;
        let wants_all_pages = self.page_size.is_none();
        while wants_all_pages
            && more
            && let Some(last) = tenants.last()
        {
            // Naming the first page's day keeps a listing that runs past midnight within one day.
            let page: UsagePage = api.get(&self.page_request(Some(&day), Some(&last.tenant)))?;
            more = page.more;
            if page.tenants.is_empty() {
                break;
            }
            tenants.extend(page.tenants);
        }

        let rows: Vec<JsonRow> = tenants.into_iter().map(tenant_row).collect();
        let more_note = if more { ", and more follow" } else { "" };
        let mut report = render_report(&rows, &format!("day {day}, cursor {cursor}{more_note}"));

        let missing = instances.into_iter().filter(|instance| instance.missing);
        let missing_names: Vec<String> = missing.map(|instance| instance.name).collect();
        if !missing_names.is_empty() {
            let names = missing_names.join(", ");
            report.push_str(&format!("\nINCOMPLETE, missing instances: {}", sanitize::text(&names)));
        }
        Ok(report)
    }

    /// Builds the request for the page of `day` that starts after the tenant `after`.
    fn page_request(&self, day: Option<&str>, after: Option<&str>) -> ApiRequest {
        ApiRequest::new("usage")
            .optional("day", day)
            .optional("after", after)
            .optional("page_size", self.page_size.as_deref())
            .optional("changed_since", self.changed_since.as_deref())
    }
}

fn tenant_row(tenant: TenantTotals) -> JsonRow {
    let identity = [("tenant", Value::from(tenant.tenant)), ("resources", Value::from(tenant.resources))];
    JsonRow::default().with_group(identity).with_group(tenant.stocks).with_group(tenant.flows)
}

fn resource_row(resource: ResourceUsage) -> JsonRow {
    let identity = [("resource", resource.resource)];
    JsonRow::default().with_group(identity).with_group(resource.stocks).with_group(resource.flows)
}

/// Renders the table, and `footer` on a line below it.
fn render_report(rows: &[JsonRow], footer: &str) -> String {
    let table = if rows.is_empty() { "no tenants".to_owned() } else { json_table::render(rows) };
    format!("{table}\n{}", sanitize::text(footer))
}
