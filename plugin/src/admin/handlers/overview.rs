//! `/api/v1/overview`: the built-in metrics, added up by route and by upstream.
//!
//! A *route* is the name under which a `location`'s requests are counted. The status page and `shmeter top`
//! poll this endpoint, and work out rates from the totals. It saves them from fetching and parsing a whole
//! scrape.
//!
//! The handler's doc comment is published in the OpenAPI description.
//!
//! A `ZoneSnapshot` is a copy of the built-in metrics' series, taken in one walk of the zone. Its `counts`
//! and `series` methods list one metric's series, each with its values for the labels that are asked for.

use std::collections::BTreeMap;

use shmeter::Value;

use crate::admin::api_types::overview::{
    Certificate, Connections, Overview, ProcessTotals, RouteTotals, ServerDurations, ServerTotals, Traffic,
    UpstreamTotals, WriteErrors,
};
use crate::admin::error::ApiError;
use crate::admin::openapi_components::{AccessErrors, BadParameter, ZoneUnreadable};
use crate::admin::parameters::QueryParameters;
use crate::admin::reply::Reply;
use crate::admin::snapshot::{METRIC_ERRORS, ZoneSnapshot};
use crate::admin::state::{AdminState, Freshness};
use crate::builtin::{self, BuiltinMetric};

/// The labels that identify a route.
const ROUTE_LABELS: [&str; 2] = ["host", "route"];

/// Get running totals by route and by upstream
#[utoipa::path(
    get,
    path = "/api/v1/overview",
    operation_id = "overview",
    tag = "zone",
    responses(
        (
            status = 200,
            description = "Totals that are up to a second old, so two responses may have the same `time_ms`. \
                A total falls when series that it includes are removed.",
            body = Overview,
        ),
        BadParameter,
        AccessErrors,
        ZoneUnreadable,
    ),
)]
pub(in crate::admin) async fn overview(
    state: &AdminState,
    query: QueryParameters,
) -> Result<Reply, ApiError> {
    // The argument lists the endpoint's parameters for the error message. This endpoint has none, so the
    // error for an unexpected parameter ends in "give none".
    query.reject_remaining("none")?;
    let snapshot = state.snapshot(Freshness::Cached).await?;
    let has_traffic_metrics = state.conf.metrics.builtin;
    Ok(Reply::json(&Overview {
        time_ms: snapshot.time_ms,
        connections: connections(&snapshot),
        accepted_connections: snapshot.total(builtin::CONNECTIONS_ACCEPTED.name),
        traffic: has_traffic_metrics.then(|| traffic(&snapshot)),
        errors: write_errors(&snapshot),
        dropped_log_lines: snapshot.total(builtin::LOG_LINES_DROPPED.name),
        processes: process_totals(&snapshot),
        certificates: certificates(&snapshot),
    }))
}

fn process_totals(snapshot: &ZoneSnapshot) -> Vec<ProcessTotals> {
    let mut processes = Vec::new();
    for ([role], count) in snapshot.counts(builtin::PROCESSES.name, ["role"]) {
        let value_of = |metric: &BuiltinMetric| {
            let series = snapshot.series(metric.name, ["role"]);
            match series.into_iter().find(|(labels, _)| *labels == [role]) {
                Some((_, &(Value::Counter(number) | Value::Gauge(number)))) => number,
                _ => 0.0,
            }
        };
        if count > 0 {
            processes.push(ProcessTotals {
                role: role.to_owned(),
                count,
                cpu_seconds: value_of(&builtin::PROCESS_CPU),
                private_memory_bytes: value_of(&builtin::PROCESS_PRIVATE_MEMORY) as u64,
                open_fds: value_of(&builtin::PROCESS_OPEN_FDS) as u64,
                fd_usage: value_of(&builtin::PROCESS_FD_USAGE),
                started_ms: (value_of(&builtin::PROCESS_START_TIME) * 1000.0) as u64,
            });
        }
    }
    processes.sort_unstable_by(|a, b| a.role.cmp(&b.role));
    processes
}

fn certificates(snapshot: &ZoneSnapshot) -> Vec<Certificate> {
    let mut expiries = snapshot.counts(builtin::CERTIFICATE_EXPIRY.name, ["file", "subject"]);
    expiries.sort_unstable_by_key(|&(labels, seconds)| (seconds, labels));
    let mut certificates = Vec::new();
    for ([file, subject], seconds) in expiries {
        let expires_ms = seconds.saturating_mul(1000);
        certificates.push(Certificate { expires_ms, file: file.to_owned(), subject: subject.to_owned() });
    }
    certificates
}

fn connections(snapshot: &ZoneSnapshot) -> Connections {
    let mut connections = Connections::default();
    for ([state], count) in snapshot.counts(builtin::CONNECTIONS.name, ["state"]) {
        match state {
            "reading" => connections.reading = count,
            "waiting" => connections.waiting = count,
            "writing" => connections.writing = count,
            _ => {}
        }
    }
    connections
}

/// Lists how many writes to each metric have had an error, by reason. Counts of 0 are left out.
fn write_errors(snapshot: &ZoneSnapshot) -> Vec<WriteErrors> {
    let mut errors = Vec::new();
    for ([metric, reason], count) in snapshot.counts(METRIC_ERRORS, ["metric", "reason"]) {
        if count > 0 {
            errors.push(WriteErrors { metric: metric.to_owned(), reason: reason.to_owned(), count });
        }
    }
    errors.sort_unstable();
    errors
}

fn traffic(snapshot: &ZoneSnapshot) -> Traffic {
    // The histograms of request and upstream durations have the same bounds, so one list serves both.
    let bounds = match snapshot.builtin_metric(builtin::REQUEST_DURATION.name) {
        Some(histogram) => histogram.bounds.clone(),
        None => Vec::new(),
    };
    // The last bucket, whose bound is infinite, has no entry in `bounds`.
    let bucket_count = bounds.len() + 1;
    Traffic {
        in_flight: snapshot.total(builtin::IN_FLIGHT.name),
        bounds,
        routes: route_totals(snapshot, bucket_count),
        upstreams: upstream_totals(snapshot, bucket_count),
    }
}

/// Joins the four metrics about requests into one entry for each host and route.
fn route_totals(snapshot: &ZoneSnapshot, bucket_count: usize) -> Vec<RouteTotals> {
    let mut by_route: BTreeMap<[&str; 2], RouteTotals> = BTreeMap::new();
    for ([host, route, status], count) in snapshot.counts(builtin::REQUESTS.name, ["host", "route", "status"])
    {
        let totals = by_route.entry([host, route]).or_default();
        add_saturating(&mut totals.requests, count);
        if status.starts_with('4') {
            add_saturating(&mut totals.client_errors, count);
        } else if status.starts_with('5') {
            add_saturating(&mut totals.server_errors, count);
        }
    }
    for (key, bytes) in snapshot.counts(builtin::REQUEST_BYTES.name, ROUTE_LABELS) {
        let totals = by_route.entry(key).or_default();
        add_saturating(&mut totals.received_bytes, bytes);
    }
    for (key, bytes) in snapshot.counts(builtin::RESPONSE_BYTES.name, ROUTE_LABELS) {
        let totals = by_route.entry(key).or_default();
        add_saturating(&mut totals.sent_bytes, bytes);
    }
    for (key, value) in snapshot.series(builtin::REQUEST_DURATION.name, ROUTE_LABELS) {
        let totals = by_route.entry(key).or_default();
        if let Value::Histogram { sum, counts, .. } = value {
            totals.seconds += sum;
            add_cumulative(&mut totals.buckets, counts);
        }
    }

    let mut routes = Vec::new();
    for ([host, route], mut totals) in by_route {
        totals.host = host.to_owned();
        totals.route = route.to_owned();
        // A route that has no histogram series yet gets buckets of zeros.
        totals.buckets.resize(bucket_count, 0);
        routes.push(totals);
    }
    routes
}

/// Joins the metrics about upstreams into one entry for each upstream.
fn upstream_totals(snapshot: &ZoneSnapshot, bucket_count: usize) -> Vec<UpstreamTotals> {
    let mut by_upstream: BTreeMap<&str, UpstreamTotals> = BTreeMap::new();
    for ([upstream, _], server) in server_totals(snapshot) {
        let totals = by_upstream.entry(upstream).or_default();
        add_saturating(&mut totals.requests, server.requests);
        add_saturating(&mut totals.errors, server.errors);
        totals.servers.push(server);
    }
    for ([upstream], value) in snapshot.series(builtin::UPSTREAM_DURATION.name, ["upstream"]) {
        let totals = by_upstream.entry(upstream).or_default();
        if let Value::Histogram { sum, counts, .. } = value {
            totals.seconds += sum;
            add_cumulative(&mut totals.buckets, counts);
        }
    }
    for ([upstream, server], value) in
        snapshot.series(builtin::UPSTREAM_SERVER_DURATION.name, ["upstream", "server"])
    {
        if let Value::Histogram { sum, counts, .. } = value {
            let mut durations =
                ServerDurations { server: server.to_owned(), seconds: *sum, buckets: Vec::new() };
            add_cumulative(&mut durations.buckets, counts);
            by_upstream.entry(upstream).or_default().server_durations.push(durations);
        }
    }

    let mut upstreams = Vec::new();
    for (upstream, mut totals) in by_upstream {
        totals.upstream = upstream.to_owned();
        // An upstream that has no histogram series yet gets buckets of zeros.
        totals.buckets.resize(bucket_count, 0);
        totals.server_durations.sort_unstable_by(|a, b| a.server.cmp(&b.server));
        upstreams.push(totals);
    }
    upstreams
}

/// Returns the totals of every upstream server, keyed by the upstream's name and the server's address.
fn server_totals(snapshot: &ZoneSnapshot) -> BTreeMap<[&str; 2], ServerTotals> {
    let disabled_servers = snapshot.disabled_servers();
    let mut by_server = BTreeMap::new();
    for ([upstream, server], gauge) in snapshot.counts(builtin::UPSTREAM_UP.name, ["upstream", "server"]) {
        let disabled = disabled_servers.contains(&[upstream, server]);
        let totals =
            ServerTotals { server: server.to_owned(), up: gauge > 0, disabled, ..ServerTotals::default() };
        by_server.insert([upstream, server], totals);
    }

    let attempts = snapshot.counts(builtin::UPSTREAM_REQUESTS.name, ["upstream", "server", "status"]);
    for ([upstream, server, status], count) in attempts {
        // When shmeter is a plugin in another proxy, nothing sets the `up` gauge. Such servers count as up.
        let totals = by_server.entry([upstream, server]).or_insert_with(|| ServerTotals {
            server: server.to_owned(),
            up: true,
            ..ServerTotals::default()
        });
        add_saturating(&mut totals.requests, count);
        // The status `error` marks an attempt that got no response.
        if status == "error" || status.starts_with('5') {
            add_saturating(&mut totals.errors, count);
        }
    }
    by_server
}

/// Adds the count of each bucket of one series to `totals`, in which a bucket includes all lower ones.
///
/// One entry can have two series, because an overflow series has the same empty labels as an ordinary one may.
fn add_cumulative(totals: &mut Vec<u64>, counts: &[u64]) {
    totals.resize(counts.len(), 0);
    let mut running_total = 0;
    for (total, &count) in totals.iter_mut().zip(counts) {
        add_saturating(&mut running_total, count);
        add_saturating(total, running_total);
    }
}

fn add_saturating(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

#[cfg(test)]
mod tests {
    use super::add_cumulative;

    #[test]
    fn the_buckets_of_two_series_add_up() {
        let mut totals = Vec::new();
        add_cumulative(&mut totals, &[1, 0, 2]);
        add_cumulative(&mut totals, &[0, 10, 0]);
        assert_eq!(totals, [1, 11, 13]);
    }
}
