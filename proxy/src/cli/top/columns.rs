//! The columns of the two tables in `shmeter top`: one table of routes, and one of upstreams.
//!
//! A *route* is the name of a `location` in the conf, which is the `route` label of the built-in metrics.
//!
//! A narrow terminal drops columns from the right, so each table lists its most important columns first.

use super::rates::{Latency, Quantile, Rates, Row};
use crate::cli::table::Column;
use crate::cli::units;
use shmeter_pingora::admin::api_types::overview::{RouteTotals, UpstreamTotals};

/// What a cell shows if its value is unknown or empty.
pub(super) const NO_VALUE: &str = "-";

/// The minimum width of a column of changing numbers. Most values fit, so the columns do not shift about.
const MIN_NUMBER_WIDTH: usize = 6;
/// The minimum width of a column of sizes, such as `1.23 KiB`.
const MIN_BYTES_WIDTH: usize = 8;

/// Returns the columns of the table of routes. The `HOST` column is left out if no route has a `host`
/// label, which comes from its server's `server_name`.
pub(super) fn route_columns(rows: &[Row<'_, RouteTotals>]) -> Vec<Column> {
    let mut columns = Vec::new();
    if rows.iter().any(|row| !row.totals.host.is_empty()) {
        columns.push(Column::text("HOST", rows.iter().map(|row| name_cell(&row.totals.host))));
    }
    columns.extend([
        Column::text("ROUTE", rows.iter().map(|row| name_cell(&row.totals.route))),
        rate_column("REQ/S", rows, |rates| units::number(rates.requests)),
        rate_column("4XX", rows, |rates| error_percentage(rates.client_errors, rates.requests)),
        rate_column("5XX", rows, |rates| error_percentage(rates.server_errors, rates.requests)),
    ]);
    columns.extend(latency_columns(rows));
    columns.extend([
        Column::numbers("TOTAL", rows.iter().map(|row| row.total_requests)),
        rate_column("OUT/S", rows, |rates| units::bytes(rates.sent_bytes)).with_min_width(MIN_BYTES_WIDTH),
        rate_column("IN/S", rows, |rates| units::bytes(rates.received_bytes)).with_min_width(MIN_BYTES_WIDTH),
    ]);
    columns
}

/// Returns the columns of the table of upstreams.
pub(super) fn upstream_columns(rows: &[Row<'_, UpstreamTotals>]) -> Vec<Column> {
    let mut columns = vec![
        Column::text("UPSTREAM", rows.iter().map(|row| name_cell(&row.totals.upstream))),
        Column::numbers("UP", rows.iter().map(|row| servers_up_cell(row.totals))),
        rate_column("REQ/S", rows, |rates| units::number(rates.requests)),
        // For an upstream, `server_errors` covers 5xx responses and attempts that got no response.
        rate_column("ERRORS", rows, |rates| error_percentage(rates.server_errors, rates.requests)),
    ];
    columns.extend(latency_columns(rows));
    columns.push(Column::numbers("TOTAL", rows.iter().map(|row| row.total_requests)));
    columns
}

/// Builds a column by calling `format` on each row's rates.
fn rate_column<Totals>(title: &str, rows: &[Row<'_, Totals>], format: fn(Rates) -> String) -> Column {
    number_column(title, rows.iter().map(|row| row.rates.map(format)))
}

fn latency_columns<Totals>(rows: &[Row<'_, Totals>]) -> [Column; 3] {
    [
        latency_column("P50", rows, |latency| quantile_cell(latency.p50)),
        latency_column("P99", rows, |latency| quantile_cell(latency.p99)),
        latency_column("MEAN", rows, |latency| units::duration(latency.mean_seconds)),
    ]
}

/// Builds a column by calling `format` on each row's latency.
fn latency_column<Totals>(title: &str, rows: &[Row<'_, Totals>], format: fn(Latency) -> String) -> Column {
    number_column(title, rows.iter().map(|row| row.latency.map(format)))
}

/// Builds a column of changing numbers, in which `None` is an unknown value.
fn number_column(title: &str, cells: impl Iterator<Item = Option<String>>) -> Column {
    let cells = cells.map(|cell| cell.unwrap_or_else(|| NO_VALUE.to_owned()));
    Column::numbers(title, cells).with_min_width(MIN_NUMBER_WIDTH)
}

fn name_cell(name: &str) -> &str {
    if name.is_empty() { NO_VALUE } else { name }
}

/// Shows how many of an upstream's servers are up: `2/3`.
fn servers_up_cell(upstream: &UpstreamTotals) -> String {
    let up_count = upstream.servers.iter().filter(|server| server.up).count();
    format!("{up_count}/{}", upstream.servers.len())
}

fn error_percentage(error_rate: f64, request_rate: f64) -> String {
    if request_rate > 0.0 { units::percent(error_rate / request_rate) } else { NO_VALUE.to_owned() }
}

/// Shows a quantile, which is in seconds. The first and the last bucket of the histogram have only one bound
/// to estimate from, so a quantile in either is shown as that bound: `<5ms` or `>10s`.
fn quantile_cell(quantile: Quantile) -> String {
    match quantile {
        Quantile::Below(bound) => format!("<{}ms", bound * 1e3),
        Quantile::About(seconds) => units::duration(seconds),
        Quantile::Above(bound) => format!(">{bound}s"),
    }
}
