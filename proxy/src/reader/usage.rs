//! The routes under `/api/v1/usage`.

use std::collections::BTreeMap;

use http::{HeaderName, StatusCode};
use jiff::civil::Date;
use serde::Serialize;
use serde_json::json;
use shmeter::usage::{Day, Instance, MAX_PAGE_SIZE, Page, Tenant, UsageQuery};

use super::{Parameters, Reader, Reply};
use crate::conf::usage::UsageConf;

const FIRST_DAY: Date = Date::constant(1970, 1, 1);

#[derive(Serialize)]
struct Listing<'a> {
    day: String,
    more: bool,
    cursor: &'a str,
    changed_since_honoured: bool,
    instances: &'a [Instance],
    tenants: &'a [Tenant],
}

#[derive(Serialize)]
struct Dated<'a> {
    day: String,
    #[serde(flatten)]
    tenant: &'a Tenant,
}

pub(super) fn date(day: Day) -> String {
    let date = jiff::Span::new().try_days(day.0).and_then(|days| FIRST_DAY.checked_add(days));
    date.map(|date| date.to_string()).unwrap_or_default()
}

fn not_found() -> Reply {
    Reply::error(StatusCode::NOT_FOUND, "there is no such tenant")
}

fn tenant_in(encoded: &[u8]) -> Result<String, Reply> {
    percent_encoding::percent_decode(encoded).decode_utf8().map(Into::into).map_err(|_| not_found())
}

/// The day that is asked for, and whether as CSV.
fn day_and_format(parameters: &mut Parameters) -> Result<(Option<Day>, bool), Reply> {
    let day = |text: &str| {
        let date = text.parse().ok().filter(|date: &Date| date.to_string() == text)?;
        Some(Day(date.duration_since(FIRST_DAY).as_hours() / 24))
    };
    let format = |text: &str| ["json", "csv"].contains(&text).then(|| text == "csv");
    let is_csv = parameters.parsed("format", "\"json\" or \"csv\"", format)?.unwrap_or(false);
    Ok((parameters.parsed("day", "a date, such as 2026-12-25", day)?, is_csv))
}

impl Reader {
    pub(super) fn usage_conf(&self) -> Result<&'static UsageConf, Reply> {
        self.conf
            .usage
            .as_ref()
            .ok_or_else(|| Reply::error(StatusCode::NOT_FOUND, "the conf has no \"usage\" block"))
    }

    pub(super) async fn usage(&self, mut parameters: Parameters) -> Result<Reply, Reply> {
        let (conf, (day, is_csv)) = (self.usage_conf()?, day_and_format(&mut parameters)?);
        let mut poll = day.into_iter().fold(UsageQuery::new(), UsageQuery::day);
        poll = parameters.optional("after")?.into_iter().fold(poll, UsageQuery::after);
        poll = parameters.optional("changed_since")?.into_iter().fold(poll, UsageQuery::changed_since);
        poll =
            parameters.count("page_size", 1..=MAX_PAGE_SIZE)?.into_iter().fold(poll, UsageQuery::page_size);
        parameters.finish("after, page_size, changed_since, day or format")?;
        self.read_store(move |store| Ok(listing(&store.usage(&poll)?, is_csv.then_some(conf)))).await
    }

    pub(super) async fn tenant(&self, name: &[u8], mut parameters: Parameters) -> Result<Reply, Reply> {
        let (conf, name, (day, is_csv)) =
            (self.usage_conf()?, tenant_in(name)?, day_and_format(&mut parameters)?);
        parameters.finish("day or format")?;
        let reply = move |tenant: Tenant| {
            let rows = tenant.breakdown.iter().flatten();
            match is_csv {
                true => csv(
                    conf,
                    "resource",
                    tenant.day,
                    rows.map(|row| (&*tenant.tenant, as_text(&row.resource), &row.stocks, &row.flows)),
                ),
                false => Reply::json(StatusCode::OK, &Dated { day: date(tenant.day), tenant: &tenant }),
            }
        };
        self.read_store(move |store| Ok(store.tenant(&name, day)?.map_or_else(not_found, reply))).await
    }

    pub(super) async fn remove_tenant(&self, name: &[u8], parameters: Parameters) -> Result<Reply, Reply> {
        let (_, name) = (self.usage_conf()?, tenant_in(name)?);
        parameters.finish("none")?;
        let deleted = || Reply::json(StatusCode::OK, &json!({ "deleted": 1 }));
        self.read_store(move |store| Ok(store.remove_tenant(&name)?.then(deleted).unwrap_or_else(not_found)))
            .await
    }
}

fn listing(page: &Page, as_csv: Option<&UsageConf>) -> Reply {
    let &Page { day, more, ref cursor, changed_since_honoured, ref instances, ref tenants, .. } = page;
    let Some(conf) = as_csv else {
        return Reply::json(
            StatusCode::OK,
            &Listing { day: date(day), more, cursor, changed_since_honoured, instances, tenants },
        );
    };
    let rows = tenants.iter().map(|row| (&*row.tenant, row.resources.to_string(), &row.stocks, &row.flows));
    csv(conf, "resources", day, rows)
        .with(HeaderName::from_static("x-usage-more"), more)
        .with(HeaderName::from_static("x-usage-cursor"), cursor)
        .with(HeaderName::from_static("x-usage-changed-since-honoured"), changed_since_honoured)
}

/// Puts `'` before a name that a spreadsheet would run. One that starts with `'` gets another, so
/// taking one off always gives the name back.
fn as_text(name: &str) -> String {
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula || name.starts_with(['\'', '\t', '\r', '\n']) { format!("'{name}") } else { name.into() }
}

type Amounts = BTreeMap<String, u64>;

/// Each row is a tenant, what goes in the `second` column, its stocks and its flows.
fn csv<'a>(
    conf: &UsageConf,
    second: &str,
    day: Day,
    rows: impl Iterator<Item = (&'a str, String, &'a Amounts, &'a Amounts)>,
) -> Reply {
    let (stocks, flows) = (conf.names(true), conf.names(false));
    // With every name quoted, a spreadsheet that splits at semicolons finds no formula in the middle of one.
    let mut out = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    // Writing rows of one length to memory cannot fail.
    let _ = out
        .write_record(["tenant", second].into_iter().chain(stocks.iter().chain(&flows).map(String::as_str)));
    for (tenant, second, own_stocks, own_flows) in rows {
        let amounts = stocks
            .iter()
            .map(|name| own_stocks.get(name))
            .chain(flows.iter().map(|name| own_flows.get(name)));
        let amounts = amounts.map(|amount| amount.unwrap_or(&0).to_string());
        let _ = out.write_record([as_text(tenant), second].into_iter().chain(amounts));
    }
    Reply::new(StatusCode::OK, "text/csv; charset=utf-8", out.into_inner().unwrap_or_default())
        .with(HeaderName::from_static("x-usage-day"), date(day))
}
