//! Lays out the report of `shmeter top` as lines of text: a heading, the routes, and the upstreams.
//!
//! This file does no I/O. The same lines are drawn on the live screen and printed by `--once`.
//!
//! A *sample* is one reading of the instance's totals. Rates cover the *interval* between the latest sample
//! and the one before it, the *baseline*. They are unknown until there is a baseline.

use super::columns::{NO_VALUE, route_columns, upstream_columns};
use super::rates::{self, Row};
use super::samples::Samples;
use super::sort::{SortOrder, sort_rows};
use crate::cli::table::{self, Column};
use crate::cli::{sanitize, units};
use shmeter_pingora::admin::api_types::overview::{Connections, RouteTotals, UpstreamTotals};

/// The report has a blank line below its heading only if it may take at least this many lines.
const MIN_HEIGHT_FOR_GAP: usize = 8;
/// The table of upstreams needs two lines besides its rows: a gap above it, and its titles.
const UPSTREAM_TABLE_OVERHEAD: usize = 2;

/// The space that is available, in terminal cells.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) width: usize,
    pub(super) height: usize,
}

impl Size {
    /// The size for plain-text output, from which nothing is cut.
    pub(super) const UNLIMITED: Size = Size { width: usize::MAX, height: usize::MAX };
}

/// How a line is drawn on the live screen.
#[derive(Clone, Copy)]
pub(super) enum LineStyle {
    Plain,
    /// The column titles of a table.
    TableHeader,
    /// Something that is failing.
    Alert,
    /// A hint, such as the list of keys.
    Dim,
}

/// One line of the report. Its text is safe to print.
pub(super) struct Line {
    pub(super) text: String,
    pub(super) style: LineStyle,
}

impl Line {
    /// Creates a line, sanitizing `text`.
    pub(super) fn new(style: LineStyle, text: &str) -> Line {
        Line { text: sanitize::text(text), style }
    }

    pub(super) fn plain(text: &str) -> Line {
        Line::new(LineStyle::Plain, text)
    }

    pub(super) fn blank() -> Line {
        Line::plain("")
    }
}

/// Lays out the report. The tables are made to fit in `size`. The heading is not, so on a very small
/// terminal the caller must cut off what does not fit.
pub(super) fn lines(samples: &Samples, order: SortOrder, size: Size) -> Vec<Line> {
    let status = &samples.latest().status;
    let overview = &samples.latest().overview;
    let zone_fullness = units::fullness(status.zone.used_bytes, status.zone.size_bytes);
    let mut lines = vec![Line::plain(&format!("shmeter {}, zone {zone_fullness}", status.version))];

    let connections = describe_connections(&overview.connections);
    let Some(traffic) = &overview.traffic else {
        lines.extend([
            Line::plain(&connections),
            Line::blank(),
            Line::plain("The conf says \"builtin off\", so routes and upstreams are not counted."),
            Line::plain("\"shmeter status\" lists the metrics that there are."),
        ]);
        return lines;
    };

    let baseline = samples.baseline();
    let mut routes = rates::route_rows(traffic, baseline);
    let mut upstreams = rates::upstream_rows(traffic, baseline);
    sort_rows(&mut routes, order);
    sort_rows(&mut upstreams, order);

    let request_rate = if baseline.is_some() { total_request_rate(&routes) } else { NO_VALUE.to_owned() };
    let in_flight = traffic.in_flight;
    lines.push(Line::plain(&format!("{request_rate} requests/s, {in_flight} in flight, {connections}")));
    if size.height >= MIN_HEIGHT_FOR_GAP {
        lines.push(Line::blank());
    }

    let tables_height = size.height.saturating_sub(lines.len());
    let upstreams_height = upstreams_height(tables_height, routes.len(), upstreams.len());
    lines.extend(route_table(&routes, Size { height: tables_height - upstreams_height, ..size }));
    if upstreams_height > 0 {
        lines.push(Line::blank());
        // The blank line above has taken one of the upstreams' lines.
        lines.extend(upstream_table(&upstreams, Size { height: upstreams_height - 1, ..size }));
    }
    lines
}

fn describe_connections(connections: &Connections) -> String {
    let total = connections.reading.saturating_add(connections.writing).saturating_add(connections.waiting);
    units::count(total, "connection")
}

/// Adds up the request rates of the routes whose rates are known.
fn total_request_rate(routes: &[Row<'_, RouteTotals>]) -> String {
    let total: f64 = routes.iter().filter_map(|row| row.rates).map(|rates| rates.requests).sum();
    units::number(total)
}

/// Returns how many of the `available` lines go to the table of upstreams, including the gap above it.
///
/// The upstreams may take a third of the lines, or all that the routes do not need if that is more. They
/// get no lines if not even one upstream would be shown.
fn upstreams_height(available: usize, route_count: usize, upstream_count: usize) -> usize {
    // The routes need a line of titles, and a line for each route. With no routes, one row is assumed.
    let needed_by_routes = route_count.max(1) + 1;
    let allowed = (available / 3).max(available.saturating_sub(needed_by_routes));
    let height = allowed.min(upstream_count + UPSTREAM_TABLE_OVERHEAD);
    if height > UPSTREAM_TABLE_OVERHEAD { height } else { 0 }
}

/// Lays out the routes. A route that had server errors during the interval is highlighted.
fn route_table(routes: &[Row<'_, RouteTotals>], size: Size) -> Vec<Line> {
    if routes.is_empty() {
        return vec![Line::plain("No requests yet.")];
    }
    let row_styles = routes.iter().map(error_style);
    table_lines(route_columns(routes), row_styles, size)
}

/// Lays out the upstreams. An upstream that had errors, or has a server that is down, is highlighted.
fn upstream_table(upstreams: &[Row<'_, UpstreamTotals>], size: Size) -> Vec<Line> {
    let row_styles = upstreams.iter().map(|row| {
        let has_server_down = row.totals.servers.iter().any(|server| !server.up && !server.disabled);
        if has_server_down { LineStyle::Alert } else { error_style(row) }
    });
    table_lines(upstream_columns(upstreams), row_styles, size)
}

/// Returns the alert style if the row had server errors during the interval, and otherwise the plain style.
fn error_style<Totals>(row: &Row<'_, Totals>) -> LineStyle {
    let has_errors = row.rates.is_some_and(|rates| rates.server_errors > 0.0);
    if has_errors { LineStyle::Alert } else { LineStyle::Plain }
}

/// Fits a table in `size`. `row_styles` has a style for each row below the titles.
fn table_lines(
    mut columns: Vec<Column>,
    row_styles: impl Iterator<Item = LineStyle>,
    size: Size,
) -> Vec<Line> {
    table::fit_to_width(&mut columns, size.width);
    let styles = std::iter::once(LineStyle::TableHeader).chain(row_styles);
    // The table has sanitized its cells already.
    let mut lines: Vec<Line> =
        table::lines(&columns).into_iter().zip(styles).map(|(text, style)| Line { text, style }).collect();

    // If the table is too tall, its last line says how many rows are hidden. The note is left out unless
    // there is room for three lines: the titles, one row and the note.
    if lines.len() > size.height && size.height > 2 {
        let shown_lines = size.height - 1;
        let hidden_rows = lines.len() - shown_lines;
        lines.truncate(shown_lines);
        lines.push(Line::new(LineStyle::Dim, &format!("and {hidden_rows} more")));
    }
    lines.truncate(size.height);
    lines
}
