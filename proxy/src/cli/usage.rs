//! `shmeter usage`: prints what each tenant (customer) has used, or one tenant's usage by resource (a
//! subdivision of a tenant).
//!
//! Usage consists of *stocks*, which are current levels (such as bytes stored), and *flows*, which add up
//! over a UTC day or month (such as requests). The table has a column for each stock and each flow.
//!
//! The options are passed to the API as text. The server checks them, and its error message is printed.
//!
//! The API lists tenants a page at a time. Each page has a *cursor*, which identifies the ledger's latest
//! change when the page was read. Passing the cursor to a later `--changed-since` lists only the tenants that
//! have changed since then.

use std::io::{self, IsTerminal, Write};

use http::Response;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use shmeter::store::Clock;
use shmeter::usage::{Day, Month};

use super::api_client::{ApiClient, ApiRequest};
use super::error::CommandError;
use super::json_table::{self, JsonRow};
use super::usage_notes::{UsageNotes, usage_header};
use super::{quotas, sanitize};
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

    /// The flows of a calendar month
    #[arg(long, value_name = "YYYY-MM", conflicts_with = "day")]
    month: Option<String>,

    /// The flows of a range of days, starting with this one
    #[arg(long, value_name = "YYYY-MM-DD", requires = "to", conflicts_with_all = ["day", "month"])]
    from: Option<String>,

    /// The last day of that range
    #[arg(long, value_name = "YYYY-MM-DD", requires = "from", conflicts_with_all = ["day", "month"])]
    to: Option<String>,

    /// One row for each resource of each tenant
    #[arg(long, value_parser = ["resource"])]
    by: Option<String>,

    /// Start after this tenant
    #[arg(long, value_name = "TENANT")]
    after: Option<String>,

    /// Only one page, of this many tenants
    #[arg(long, value_name = "N")]
    page_size: Option<String>,

    /// Only the tenants that have changed since this cursor
    #[arg(long, value_name = "CURSOR")]
    changed_since: Option<String>,

    /// Print CSV, with any warnings on standard error
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    /// Print the API's answer as it is, which is one page
    #[arg(long)]
    json: bool,
}

impl UsageArgs {
    /// Calls the API, and returns the text to print.
    pub(super) fn run(&self, api: &ApiClient) -> Result<String, CommandError> {
        let first_request = self.request(self.day.as_deref(), self.after.as_deref());
        if self.json {
            Ok(api.get_printable_json(&first_request)?)
        } else if self.csv {
            self.csv(api, first_request)
        } else if self.tenant.is_some() {
            let usage: TenantUsage = api.get(&first_request)?;
            let notes = UsageNotes::of_tenant(&usage);
            let rows = usage.breakdown.into_iter().map(|row| resource_row(JsonRow::default(), row));
            Ok(render_report(rows.collect(), &notes) + &self.quota_section(api))
        } else {
            Ok(self.table_of_tenants(api, &first_request)? + &self.quota_section(api))
        }
    }

    /// Returns the text about quotas, if the report is of today or of this month.
    fn quota_section(&self, api: &ApiClient) -> String {
        let this_month = Month::from(Day::from(Clock::default().now())).to_string();
        let is_other_month = self.month.as_ref().is_some_and(|month| *month != this_month);
        if is_other_month || self.day.is_some() || self.from.is_some() {
            return String::new();
        }
        quotas::section(api, self.tenant.as_deref())
    }

    /// Lists the tenants on all pages, or only on the first page if `--page-size` is given.
    fn table_of_tenants(&self, api: &ApiClient, first_request: &ApiRequest) -> Result<String, CommandError> {
        let mut page: UsagePage = api.get(first_request)?;
        let mut notes = UsageNotes::of_page(&page);
        let mut rows = Vec::new();
        loop {
            let last_tenant = page.tenants.last().map(|tenant| tenant.tenant.clone());
            rows.extend(page.tenants.into_iter().flat_map(tenant_rows));
            notes.more = page.more;
            let Some(request) = self.next_request(&notes, last_tenant.as_deref()) else {
                return Ok(render_report(rows, &notes));
            };
            page = api.get(&request)?;
        }
    }

    /// Joins the CSV of all pages, and prints on standard error whatever should be known before it is
    /// invoiced.
    fn csv(&self, api: &ApiClient, first_request: ApiRequest) -> Result<String, CommandError> {
        let get = |request: ApiRequest| api.get_response(&request.parameter("format", "csv"));
        let mut page: Response<String> = get(first_request)?;
        let mut notes = UsageNotes::of_csv(&page);
        let mut csv = page.body().clone();
        let titles = csv.split_inclusive('\n').next().unwrap_or_default().to_owned();
        loop {
            let last_tenant = usage_header(&page, "last-tenant").map(percent_decode_str);
            let last_tenant = last_tenant.map(|name| name.decode_utf8_lossy().into_owned());
            notes.more = usage_header(&page, "more") == Some("true");
            let Some(request) = self.next_request(&notes, last_tenant.as_deref()) else { break };
            page = get(request)?;
            csv.push_str(page.body().strip_prefix(&titles).ok_or(CommandError::MetersChanged)?);
        }

        for warning in notes.csv_warnings() {
            // If standard error cannot be written, there is nowhere to report that.
            let _ = writeln!(io::stderr(), "shmeter: warning: {}", sanitize::text(&warning));
        }
        // A file or a pipe gets the names exactly as they are.
        if io::stdout().is_terminal() {
            csv = csv.split('\n').map(sanitize::text).collect::<Vec<_>>().join("\n");
        }
        Ok(csv)
    }

    /// Builds the request for the page after `last_tenant`, unless there is none or only one page is wanted.
    fn next_request(&self, notes: &UsageNotes, last_tenant: Option<&str>) -> Option<ApiRequest> {
        if !notes.more || self.page_size.is_some() {
            return None;
        }
        // Naming the first page's day keeps a listing that runs past midnight within one day.
        Some(self.request(notes.day.as_deref(), Some(last_tenant?)))
    }

    /// Builds the request for one tenant, or for the page that starts after the tenant `after`. `day` takes
    /// the place of `--day`.
    fn request(&self, day: Option<&str>, after: Option<&str>) -> ApiRequest {
        let request = match &self.tenant {
            Some(tenant) => {
                ApiRequest::new(format!("usage/{}", utf8_percent_encode(tenant, NON_ALPHANUMERIC)))
            }
            None => ApiRequest::new("usage").optional("by", self.by.as_deref()),
        };
        request
            .optional("day", day)
            .optional("month", self.month.as_deref())
            .optional("from", self.from.as_deref())
            .optional("to", self.to.as_deref())
            .optional("after", after)
            .optional("page_size", self.page_size.as_deref())
            .optional("changed_since", self.changed_since.as_deref())
    }
}

/// Lays out a tenant as one row, or as one row for each resource if it has a breakdown.
fn tenant_rows(tenant: TenantTotals) -> Vec<JsonRow> {
    let named_row = || JsonRow::default().with_group([("tenant", tenant.tenant.as_str())]);
    match tenant.breakdown {
        Some(resources) => resources.into_iter().map(|row| resource_row(named_row(), row)).collect(),
        None => {
            let row = named_row().with_group([("resources", Value::from(tenant.resources))]);
            vec![row.with_group(tenant.stocks).with_group(tenant.flows)]
        }
    }
}

/// Appends a resource's columns to `row`.
fn resource_row(row: JsonRow, resource: ResourceUsage) -> JsonRow {
    row.with_group([("resource", resource.resource)]).with_group(resource.stocks).with_group(resource.flows)
}

/// Renders the table, and the notes on the lines below it.
fn render_report(rows: Vec<JsonRow>, notes: &UsageNotes) -> String {
    let mut report = if rows.is_empty() { "no tenants".to_owned() } else { json_table::render(&rows) };
    for line in notes.footer() {
        report.push('\n');
        report.push_str(&sanitize::text(&line));
    }
    report
}
