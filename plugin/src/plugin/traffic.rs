//! Writing the built-in metrics about requests and upstreams, which `builtin off` turns off.
//!
//! A `Scope` is the view of one request from which variables are read. An `Attempt` is one try at an upstream
//! server, so a request that is retried has several.

use std::net::SocketAddr::V4;
use std::time::Instant;

use http::Method;
use pingora::protocols::l4::socket::SocketAddr;
use shmeter::{Counter, Error, Histogram, InFlight, InFlightGuard, Metrics, Overridable};

use super::route_cap::{RouteSet, is_series_of};
use crate::builtin;
use crate::request::failure::Blame;
use crate::request::{Attempt, BodyBytes, RequestInfo};
use crate::vars::{Scope, Text, append_display, seconds};

/// The status of an upgraded connection, such as a WebSocket. Such a connection lasts as long as the client
/// likes, so its duration is not a latency, and the histograms leave it out.
const SWITCHING_PROTOCOLS: u16 = 101;

pub(super) struct TrafficMetrics {
    requests: Counter,
    request_duration: Histogram,
    request_bytes: Counter,
    response_bytes: Counter,
    in_flight: InFlight,
    upstream_requests: Counter,
    upstream_duration: Histogram,
    server_duration: Overridable<Histogram>,
}

impl TrafficMetrics {
    /// Declares the metrics. `buckets` is the conf's `builtin_buckets`, if it has that.
    pub(super) fn declare(metrics: &Metrics, buckets: Option<&[f64]>) -> Result<TrafficMetrics, Error> {
        Ok(TrafficMetrics {
            requests: metrics.counter(builtin::REQUESTS.spec(metrics))?,
            request_duration: metrics
                .histogram(builtin::REQUEST_DURATION.histogram_spec(metrics, buckets))?,
            request_bytes: metrics.counter(builtin::REQUEST_BYTES.spec(metrics))?,
            response_bytes: metrics.counter(builtin::RESPONSE_BYTES.spec(metrics))?,
            in_flight: metrics.in_flight(builtin::IN_FLIGHT.spec(metrics))?,
            upstream_requests: metrics.counter(builtin::UPSTREAM_REQUESTS.spec(metrics))?,
            upstream_duration: metrics
                .histogram(builtin::UPSTREAM_DURATION.histogram_spec(metrics, buckets))?,
            server_duration: metrics
                .overridable_histogram(builtin::UPSTREAM_SERVER_DURATION.histogram_spec(metrics, buckets))?,
        })
    }

    /// Counts a request as in flight, until the result is dropped.
    pub(super) fn start_request(&self) -> InFlightGuard {
        // The gauge has no labels, which `()` stands for.
        self.in_flight.enter(())
    }

    /// Adds `bytes` of an open request's bodies to the byte counters.
    pub(super) fn record_progress(&self, info: &RequestInfo, bytes: BodyBytes) {
        let labels = [info.server_name(), info.route()];
        if bytes.received > 0 {
            self.request_bytes.inc_by(labels, bytes.received);
        }
        if bytes.sent > 0 {
            self.response_bytes.inc_by(labels, bytes.sent);
        }
    }

    /// Removes the series of `routes`. This walks the whole zone for each metric.
    pub(super) fn remove_routes(&self, routes: &RouteSet) {
        let should_keep = |labels: &[String]| !is_series_of(routes, labels);
        self.requests.retain(should_keep);
        self.request_duration.retain(should_keep);
        self.request_bytes.retain(should_keep);
        self.response_bytes.retain(should_keep);
    }

    /// Writes the metrics of a request that ended at `now`.
    pub(super) fn end_request(&self, scope: &Scope<'_>, now: Instant) {
        let info = scope.info;
        let host = info.server_name();
        let route = info.route();
        let method = method_label(&scope.request().method);
        let status = scope.status();

        self.requests.inc([host, route, method, itoa::Buffer::new().format(status)]);
        self.request_bytes
            .inc_by([host, route], scope.request_length().saturating_sub(info.counted_bytes.received));
        self.response_bytes.inc_by([host, route], scope.bytes_sent().saturating_sub(info.counted_bytes.sent));
        if status != SWITCHING_PROTOCOLS {
            self.request_duration.observe([host, route], seconds(now - info.started));
        }
        self.record_attempts(info, now);
    }

    /// Writes the metrics of a request's attempts at upstream servers.
    pub(super) fn record_attempts(&self, info: &RequestInfo, now: Instant) {
        for attempt in &info.attempts {
            let upstream = attempt.earlier_upstream.as_deref().unwrap_or(info.upstream());
            self.record_attempt(upstream, attempt, now);
        }
    }

    fn record_attempt(&self, upstream: &str, attempt: &Attempt, now: Instant) {
        let mut server = Text::new();
        if attempt.is_dynamic {
            server.extend_from_slice(builtin::DYNAMIC_SERVER.as_bytes());
        } else {
            append_address(&attempt.server, &mut server);
        }
        let mut digits = itoa::Buffer::new();
        let status = match attempt.status {
            Some(status) => digits.format(status),
            None => failure_label(attempt.blame),
        };
        self.upstream_requests.inc([upstream.as_bytes(), &server, status.as_bytes()]);
        if attempt.status != Some(SWITCHING_PROTOCOLS) {
            let duration = seconds(attempt.duration(now));
            self.upstream_duration.observe([upstream], duration);
            if let Some(server_duration) = self.server_duration.get() {
                server_duration.observe([upstream.as_bytes(), &server], duration);
            }
        }
    }
}

/// Appends `address` as `Display` would. Every proxied request does this, so the usual IPv4 address is written
/// without the cost of `fmt`.
fn append_address(address: &SocketAddr, output: &mut Text) {
    let Some(V4(address)) = address.as_inet() else {
        return append_display(address, output);
    };
    let mut digits = itoa::Buffer::new();
    for (octet, separator) in address.ip().octets().into_iter().zip(*b"...:") {
        output.extend(digits.format(octet).bytes());
        output.push(separator);
    }
    output.extend(digits.format(address.port()).bytes());
}

/// Returns the value of the `status` label for an attempt that got no response. Dashboards and alerts take
/// `error` to be the server's fault, so each other cause has a value of its own.
fn failure_label(blame: Option<Blame>) -> &'static str {
    match blame {
        Some(Blame::Server) | None => "error",
        Some(Blame::Client) => "cancelled",
        Some(Blame::Host) => "local",
        Some(Blame::StaleConnection) => "stale",
    }
}

/// Returns the value of the `method` label. All methods that are not standard share one value, so that a
/// client cannot create any number of series by inventing methods.
fn method_label(method: &Method) -> &str {
    match method.as_str() {
        standard @ ("GET" | "POST" | "PUT" | "DELETE" | "HEAD" | "PATCH" | "OPTIONS" | "CONNECT"
        | "TRACE") => standard,
        _ => "OTHER",
    }
}
