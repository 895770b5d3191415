//! Writing the built-in metrics about requests and upstreams, which `builtin off` turns off.
//!
//! A `Scope` is the view of one request from which variables are read. An `Attempt` is one try at an upstream
//! server, so a request that is retried has several.

use std::time::Instant;

use http::Method;
use shmeter::{Counter, Error, Histogram, InFlight, InFlightGuard, Metrics};

use crate::builtin;
use crate::request::failure::Blame;
use crate::request::{Attempt, RequestInfo};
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
}

impl TrafficMetrics {
    pub(super) fn declare(metrics: &Metrics) -> Result<TrafficMetrics, Error> {
        Ok(TrafficMetrics {
            requests: metrics.counter(builtin::REQUESTS.spec(metrics))?,
            request_duration: metrics.histogram(builtin::REQUEST_DURATION.spec(metrics))?,
            request_bytes: metrics.counter(builtin::REQUEST_BYTES.spec(metrics))?,
            response_bytes: metrics.counter(builtin::RESPONSE_BYTES.spec(metrics))?,
            in_flight: metrics.in_flight(builtin::IN_FLIGHT.spec(metrics))?,
            upstream_requests: metrics.counter(builtin::UPSTREAM_REQUESTS.spec(metrics))?,
            upstream_duration: metrics.histogram(builtin::UPSTREAM_DURATION.spec(metrics))?,
        })
    }

    /// Counts a request as in flight, until the result is dropped.
    pub(super) fn start_request(&self) -> InFlightGuard {
        // The gauge has no labels, which `()` stands for.
        self.in_flight.enter(())
    }

    /// Writes the metrics of a request that ended at `now`.
    pub(super) fn end_request(&self, scope: &Scope<'_>, now: Instant) {
        let info = scope.info;
        let host = info.server_name();
        let route = info.route();
        let method = method_label(&scope.request().method);
        let status = scope.status();

        self.requests.inc([host, route, method, itoa::Buffer::new().format(status)]);
        self.request_bytes.inc_by([host, route], scope.request_length());
        self.response_bytes.inc_by([host, route], scope.bytes_sent());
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
            append_display(&attempt.server, &mut server);
        }
        let mut digits = itoa::Buffer::new();
        let status = match attempt.status {
            Some(status) => digits.format(status),
            None => failure_label(attempt.blame),
        };
        self.upstream_requests.inc([upstream.as_bytes(), &server, status.as_bytes()]);
        if attempt.status != Some(SWITCHING_PROTOCOLS) {
            self.upstream_duration.observe([upstream], seconds(attempt.duration(now)));
        }
    }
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
