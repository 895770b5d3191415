//! Renders usage as CSV, for the usage endpoints' `format=csv`.
//!
//! A *tenant* is a customer, and a *resource* is one of a tenant's things, such as a bucket. A *stock* is a
//! current level (such as bytes stored), and a *flow* adds up over a UTC day (such as requests). Each table
//! has a column for every stock and then for every flow that the conf declares.
//!
//! The names of tenants and resources come from requests, and people open these files in spreadsheets. So
//! names are escaped to keep a spreadsheet from running them as formulas.

use std::collections::BTreeMap;

use http::HeaderName;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use shmeter::usage::{Coverage, Page, Tenant};

use super::api_types::usage::PeriodFields;
use super::reply::Reply;
use crate::config::UsageConf;

// CSV has no place for the fields that the JSON response has beside its rows, so these headers carry them.
// Each is named after its field, which `api_types::usage::UsagePage` describes.
const DAY_HEADER: HeaderName = HeaderName::from_static("x-usage-day");
const MONTH_HEADER: HeaderName = HeaderName::from_static("x-usage-month");
const FROM_HEADER: HeaderName = HeaderName::from_static("x-usage-from");
const TO_HEADER: HeaderName = HeaderName::from_static("x-usage-to");
const FINAL_HEADER: HeaderName = HeaderName::from_static("x-usage-final");
const INCOMPLETE_BEFORE_HEADER: HeaderName = HeaderName::from_static("x-usage-incomplete-before");
const MORE_HEADER: HeaderName = HeaderName::from_static("x-usage-more");
const CURSOR_HEADER: HeaderName = HeaderName::from_static("x-usage-cursor");
const CHANGED_SINCE_HONOURED_HEADER: HeaderName = HeaderName::from_static("x-usage-changed-since-honoured");
/// Names the page's last tenant, percent-encoded, for the next page's `after`. The table does not show that
/// tenant if it is listed by resource and has none.
const LAST_TENANT_HEADER: HeaderName = HeaderName::from_static("x-usage-last-tenant");
/// Lists the hosts that the conf expects and the ledger lacks. It is empty if there are none.
const MISSING_INSTANCES_HEADER: HeaderName = HeaderName::from_static("x-usage-missing-instances");
/// The ASCII characters that are percent-encoded in the names of that list.
const ESCAPED_IN_LIST: &AsciiSet = &CONTROLS.add(b' ').add(b',').add(b'%');

/// The characters with which a spreadsheet formula can start, in their ASCII and full-width forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Renders a page of the usage ledger, with one row for each tenant, or with `by_resource` for each resource.
/// The second column is the number of the tenant's resources, or the resource's name.
pub(super) fn page_reply(conf: &UsageConf, page: &Page, by_resource: bool) -> Reply {
    let mut table = UsageTable::new(conf, if by_resource { "resource" } else { "resources" });
    for tenant in &page.tenants {
        if by_resource {
            table.write_resources(tenant);
        } else {
            table.write_row(&tenant.tenant, tenant.resources.to_string(), &tenant.stocks, &tenant.flows);
        }
    }
    let last_tenant = page.tenants.last().map_or("", |tenant| tenant.tenant.as_str());
    let reply = table
        .into_reply(page.coverage)
        .with_header(LAST_TENANT_HEADER, utf8_percent_encode(last_tenant, NON_ALPHANUMERIC))
        .with_header(MORE_HEADER, page.more)
        .with_header(CURSOR_HEADER, &page.cursor)
        .with_header(CHANGED_SINCE_HONOURED_HEADER, page.changed_since_honoured);

    let missing = page.instances.iter().filter(|instance| instance.missing);
    let missing_names: Vec<String> =
        missing.map(|instance| utf8_percent_encode(&instance.name, ESCAPED_IN_LIST).to_string()).collect();
    reply.with_header(MISSING_INSTANCES_HEADER, missing_names.join(","))
}

/// Renders one tenant's usage, with one row for each of its resources.
pub(super) fn tenant_reply(conf: &UsageConf, tenant: &Tenant) -> Reply {
    let mut table = UsageTable::new(conf, "resource");
    table.write_resources(tenant);
    table.into_reply(tenant.coverage)
}

/// A CSV table that is being written. Its columns are the tenant, a second column that the caller chooses,
/// the stocks and the flows.
struct UsageTable {
    stock_names: Vec<String>,
    flow_names: Vec<String>,
    writer: csv::Writer<Vec<u8>>,
}

impl UsageTable {
    /// Starts a table, and writes its header row.
    fn new(conf: &UsageConf, second_column_title: &str) -> UsageTable {
        // With every name in quotes, a spreadsheet that splits cells at semicolons cannot find a formula in
        // the middle of a name.
        let writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
        let mut table = UsageTable { stock_names: conf.stock_names(), flow_names: conf.flow_names(), writer };

        let mut titles = vec!["tenant".to_owned(), second_column_title.to_owned()];
        titles.extend_from_slice(&table.stock_names);
        titles.extend_from_slice(&table.flow_names);
        table.write_record(titles);
        table
    }

    /// Writes one row for each of a tenant's resources.
    fn write_resources(&mut self, tenant: &Tenant) {
        for resource in tenant.breakdown.as_deref().unwrap_or_default() {
            self.write_row(
                &tenant.tenant,
                escape_formula(&resource.resource),
                &resource.stocks,
                &resource.flows,
            );
        }
    }

    /// Writes one row. `stocks` and `flows` hold amounts by name, and a missing amount is written as 0.
    fn write_row(
        &mut self,
        tenant: &str,
        second_column: String,
        stocks: &BTreeMap<String, u64>,
        flows: &BTreeMap<String, u64>,
    ) {
        let mut cells = vec![escape_formula(tenant), second_column];
        for name in &self.stock_names {
            cells.push(stocks.get(name).unwrap_or(&0).to_string());
        }
        for name in &self.flow_names {
            cells.push(flows.get(name).unwrap_or(&0).to_string());
        }
        self.write_record(cells);
    }

    fn write_record(&mut self, cells: Vec<String>) {
        // This cannot fail, because the output is in memory and all rows have the same number of cells.
        let _ = self.writer.write_record(cells);
    }

    /// Finishes the table. `coverage` describes the period that its flows belong to.
    fn into_reply(self, coverage: Coverage) -> Reply {
        // This fails only if flushing the writer does, and flushing to memory cannot fail.
        let body = self.writer.into_inner().unwrap_or_default();
        let incomplete_before = coverage.incomplete_before.map(|day| day.to_string());
        let mut reply = Reply::new("text/csv; charset=utf-8", body)
            .with_header(FINAL_HEADER, coverage.is_final)
            .with_header(INCOMPLETE_BEFORE_HEADER, incomplete_before.unwrap_or_default());

        let PeriodFields { day, month, from, to } = coverage.period.into();
        for (header, value) in
            [(DAY_HEADER, day), (MONTH_HEADER, month), (FROM_HEADER, from), (TO_HEADER, to)]
        {
            if let Some(value) = value {
                reply = reply.with_header(header, value);
            }
        }
        reply
    }
}

/// Puts `'` before a name that a spreadsheet could run as a formula.
///
/// A name that already starts with `'` gets another, so removing one leading `'` always restores the name.
fn escape_formula(name: &str) -> String {
    let looks_like_formula = name.trim_start().starts_with(FORMULA_STARTS);
    let starts_with_control_character = name.starts_with(['\t', '\r', '\n']);
    if looks_like_formula || starts_with_control_character || name.starts_with('\'') {
        format!("'{name}")
    } else {
        name.to_owned()
    }
}
