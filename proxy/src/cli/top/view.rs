//! Two samples as lines of text.

use std::cmp::Ordering;

use super::Samples;
use super::rates::{self, Latency, Quantile, Rates, Row};
use crate::cli::answers::{Route, Upstream};
use crate::cli::table::{self, Column};
use crate::cli::{harmless, units};

/// Room for most numbers, so that the columns stay put as those change.
const STEADY: usize = 6;
/// A window lower than this has no line to spare.
const CRAMPED: usize = 8;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Order {
    /// The most requests a second
    Rate,
    /// The most server errors a second
    Errors,
    /// The highest p99
    Latency,
    /// The first name in the alphabet
    Name,
}

#[derive(Clone, Copy)]
pub(super) enum Look {
    Plain,
    Titles,
    Alarm,
    Faint,
}

pub(super) struct Line {
    pub(super) text: String,
    pub(super) look: Look,
}

impl Line {
    pub(super) fn new(look: Look, text: &str) -> Line {
        Line { text: harmless::text(text), look }
    }
}

/// The tables are made to fit, but the lines above them can be wider or more than there is room for.
pub(super) fn lines(samples: &Samples, order: Order, width: usize, height: usize) -> Vec<Line> {
    let (overview, status) = (&samples.now.overview, &samples.now.status);
    let plain = |text: &str| Line::new(Look::Plain, text);
    let connections =
        units::count(overview.connections.values().copied().fold(0, u64::saturating_add), "connection");
    let mut lines = vec![plain(&format!("shmeter {}, zone {}", status.version, status.zone.fill()))];
    let Some(traffic) = &overview.traffic else {
        let why = "The conf says \"builtin off\", so routes and upstreams are not counted.";
        lines.extend(
            [&*connections, "", why, "\"shmeter status\" lists the metrics that there are."].map(plain),
        );
        return lines;
    };
    let since = samples.before.as_ref().and_then(|before| {
        Some((before.traffic.as_ref()?, overview.time_ms.saturating_sub(before.time_ms) as f64 / 1e3))
    });
    let (routes, upstreams) =
        (sorted(rates::routes(traffic, since), order), sorted(rates::upstreams(traffic, since), order));
    let rate = routes.iter().filter_map(|row| row.rates).fold(0.0, |sum, rates| sum + rates.requests);
    let rate = or_dash(since.map(|_| units::number(rate)));
    lines.push(plain(&format!("{rate} requests/s, {} in flight, {connections}", traffic.in_flight)));
    lines.extend((height >= CRAMPED).then(|| plain("")));

    // Upstreams get a third of the room, or what the routes leave. Their table needs a gap and titles.
    let room = height.saturating_sub(lines.len());
    let for_upstreams = (room / 3).max(room.saturating_sub(routes.len().max(1) + 1)).min(upstreams.len() + 2);
    let for_upstreams = if for_upstreams < 3 { 0 } else { for_upstreams };
    if routes.is_empty() {
        lines.push(plain("No requests yet."));
    } else {
        lines.extend(section(
            route_columns(&routes),
            routes.iter().map(is_failing),
            width,
            room - for_upstreams,
        ));
    }
    if for_upstreams > 0 {
        let alarms =
            upstreams.iter().map(|row| is_failing(row) || row.of.servers.iter().any(|server| !server.up));
        lines.push(plain(""));
        lines.extend(section(upstream_columns(&upstreams), alarms, width, for_upstreams - 1));
    }
    lines
}

fn is_failing<T>(row: &Row<T>) -> bool {
    row.rates.is_some_and(|rates| rates.errors > 0.0)
}

fn sorted<T>(mut rows: Vec<Row<T>>, order: Order) -> Vec<Row<T>> {
    let weight = |row: &Row<T>| {
        let Rates { requests, errors, client_errors, .. } = row.rates.unwrap_or_default();
        match order {
            Order::Rate => (None, [requests, row.total as f64, 0.0]),
            Order::Errors => (None, [errors, client_errors, requests]),
            Order::Latency => (row.latency.map(|latency| (latency.p99, latency.mean)), [0.0; 3]),
            Order::Name => (None, [0.0; 3]),
        }
    };
    rows.sort_by(|a, b| {
        weight(b).partial_cmp(&weight(a)).unwrap_or(Ordering::Equal).then(a.name.cmp(&b.name))
    });
    rows
}

fn section(
    mut columns: Vec<Column>,
    alarms: impl Iterator<Item = bool>,
    width: usize,
    height: usize,
) -> Vec<Line> {
    table::fit(&mut columns, width);
    let looks =
        [Look::Titles].into_iter().chain(alarms.map(|alarm| if alarm { Look::Alarm } else { Look::Plain }));
    let mut lines: Vec<Line> =
        table::lines(&columns).into_iter().zip(looks).map(|(text, look)| Line { text, look }).collect();
    if lines.len() > height && height > 2 {
        let more = lines.drain(height - 1..).len();
        lines.push(Line::new(Look::Faint, &format!("and {more} more")));
    }
    lines.truncate(height);
    lines
}

fn route_columns(rows: &[Row<Route>]) -> Vec<Column> {
    let names = |title, part: usize| Column::text(title, rows.iter().map(|row| name(row.name[part])));
    let has_hosts = rows.iter().any(|row| !row.of.host.is_empty());
    let mut columns = Vec::from_iter(has_hosts.then(|| names("HOST", 0)));
    columns.extend([
        names("ROUTE", 1),
        of_rates("REQ/S", rows, |rates| Some(units::number(rates.requests))),
        of_rates("4XX", rows, |rates| share(rates.client_errors, rates)),
        of_rates("5XX", rows, |rates| share(rates.errors, rates)),
    ]);
    columns.extend(of_latency(rows));
    columns.extend([
        Column::numbers("TOTAL", rows.iter().map(|row| row.total)),
        of_rates("OUT/S", rows, |rates| Some(units::bytes(rates.sent_bytes))).at_least(8),
        of_rates("IN/S", rows, |rates| Some(units::bytes(rates.received_bytes))).at_least(8),
    ]);
    columns
}

fn upstream_columns(rows: &[Row<Upstream>]) -> Vec<Column> {
    let up = |row: &Row<Upstream>| {
        format!("{}/{}", row.of.servers.iter().filter(|server| server.up).count(), row.of.servers.len())
    };
    let mut columns = vec![
        Column::text("UPSTREAM", rows.iter().map(|row| name(&row.of.upstream))),
        Column::numbers("UP", rows.iter().map(up)),
        of_rates("REQ/S", rows, |rates| Some(units::number(rates.requests))),
        of_rates("ERRORS", rows, |rates| share(rates.errors, rates)),
    ];
    columns.extend(of_latency(rows));
    columns.push(Column::numbers("TOTAL", rows.iter().map(|row| row.total)));
    columns
}

fn of_rates<T>(title: &str, rows: &[Row<T>], cell: fn(Rates) -> Option<String>) -> Column {
    Column::numbers(title, rows.iter().map(|row| or_dash(row.rates.and_then(cell)))).at_least(STEADY)
}

fn of_latency<T>(rows: &[Row<T>]) -> [Column; 3] {
    let column = |title, cell: fn(Latency) -> String| {
        Column::numbers(title, rows.iter().map(|row| or_dash(row.latency.map(cell)))).at_least(STEADY)
    };
    [
        column("P50", |latency| quantile(latency.p50)),
        column("P99", |latency| quantile(latency.p99)),
        column("MEAN", |latency| units::seconds(latency.mean)),
    ]
}

fn quantile(quantile: Quantile) -> String {
    match quantile {
        Quantile::Below(bound) => format!("<{}ms", bound * 1e3),
        Quantile::About(seconds) => units::seconds(seconds),
        Quantile::Above(bound) => format!(">{bound}s"),
    }
}

fn share(part: f64, of: Rates) -> Option<String> {
    (of.requests > 0.0).then(|| units::percent(part / of.requests))
}

fn name(name: &str) -> &str {
    if name.is_empty() { "-" } else { name }
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}
