//! Writing shmeter's built-in metrics about requests and upstreams, for the requests that nginx serves.
//!
//! The status page, the dashboard and the alerts read these metrics. `shmeter` declares them too, when it runs beside
//! nginx, so each must have the name, labels and help text that `plugin/src/builtin.rs` gives it. A test in
//! `proxy/tests/e2e/openresty/resty_shmeter.rs` compares the two.

use std::time::Duration;

use shmeter::{Counter, Error, Gauge, Histogram, Metrics, Spec};

use crate::attempts::{Attempt, Outcome, ShmeterAttempts};
use crate::failure::{free, guard};
use crate::text::ShmeterText;
use crate::zone::ShmeterZone;

const REQUEST_DURATION: &str = "shmeter_http_request_duration_seconds";

/// The most series of each metric. Lua code chooses the routes, and may let clients choose them.
const MAX_SERIES: u32 = 10_000;
/// nginx does not say when a server has been removed. So a server is forgotten once it has not been tried for this
/// long, and its alert then ends.
const SERVER_UP_EXPIRY: Duration = Duration::from_secs(60);

/// The status of an upgraded connection, such as a WebSocket, whose duration is not a latency.
const SWITCHING_PROTOCOLS: &[u8] = b"101";

/// The label values of a request that has ended.
#[repr(C)]
pub struct ShmeterRequest {
    host: ShmeterText,
    route: ShmeterText,
    method: ShmeterText,
    status: ShmeterText,
}

/// The built-in metrics about traffic, declared in a zone.
pub struct ShmeterTraffic {
    metrics: Metrics,
    /// The upper bounds of the histograms.
    bounds: Option<Vec<f64>>,
    requests: Counter,
    request_duration: Histogram,
    request_bytes: Counter,
    response_bytes: Counter,
    upstream_requests: Counter,
    upstream_duration: Histogram,
    server_duration: Histogram,
    server_up: Gauge,
}

impl ShmeterTraffic {
    /// Declares the metrics in the zone of `zone_metrics`. The histograms keep any buckets that they have there,
    /// because the conf of `shmeter` decides those.
    fn declare(zone_metrics: &Metrics) -> Result<ShmeterTraffic, Error> {
        // One `Metrics` would refuse a second declaration with other buckets.
        let metrics = Metrics::new(zone_metrics.zone().clone())?;
        let bounds_in_zone = metrics.histogram_bounds(REQUEST_DURATION)?;

        let spec = |name: &str, labels: &[&str], help: &str| {
            Spec::new(name).labels(labels.iter().copied()).help(help).max_series(MAX_SERIES)
        };
        let histogram = |spec: Spec| match &bounds_in_zone {
            Some(bounds) => metrics.histogram(spec.buckets(bounds.iter().copied())),
            None => metrics.histogram(spec),
        };
        let requests = spec(
            "shmeter_http_requests_total",
            &["host", "route", "method", "status"],
            "Requests that have ended.",
        );
        let request_duration = spec(
            REQUEST_DURATION,
            &["host", "route"],
            "Time from receiving a request's headers to sending the last byte of its response.",
        );
        let request_bytes = spec(
            "shmeter_http_request_bytes_total",
            &["host", "route"],
            "Bytes received from clients, including headers.",
        );
        let response_bytes = spec(
            "shmeter_http_response_bytes_total",
            &["host", "route"],
            "Bytes sent to clients, including headers.",
        );
        let upstream_requests = spec(
            "shmeter_upstream_requests_total",
            &["upstream", "server", "status"],
            "Attempts to have an upstream server answer a request.",
        );
        let upstream_duration = spec(
            "shmeter_upstream_duration_seconds",
            &["upstream"],
            "Time from the start of an attempt at an upstream server to its end.",
        );
        let server_duration = spec(
            "shmeter_upstream_server_duration_seconds",
            &["upstream", "server"],
            "Time from the start of an attempt to its end, by server.",
        );
        let server_up = spec(
            "shmeter_upstream_server_up",
            &["upstream", "server"],
            "0 if the server is marked down, is out of use, or has just failed. Otherwise 1.",
        );

        Ok(ShmeterTraffic {
            // With the status kept, the share of errors stays right when the series overflow.
            requests: metrics.counter(requests.keep(["host", "status"]))?,
            request_duration: histogram(request_duration)?,
            request_bytes: metrics.counter(request_bytes)?,
            response_bytes: metrics.counter(response_bytes)?,
            upstream_requests: metrics.counter(upstream_requests.keep(["status"]))?,
            upstream_duration: histogram(upstream_duration)?,
            server_duration: histogram(server_duration)?,
            server_up: metrics.gauge(server_up.expire(SERVER_UP_EXPIRY))?,
            bounds: metrics.histogram_bounds(REQUEST_DURATION)?,
            metrics,
        })
    }

    fn record_attempt(&self, attempt: &Attempt<'_>) {
        // One name for all such attempts would have the alerts compare servers that have nothing in common.
        let upstream = attempt.upstream.unwrap_or(attempt.server);
        let status = match attempt.outcome {
            Outcome::Answered(status) => status,
            Outcome::Failed => b"error",
            Outcome::Cancelled => b"cancelled",
        };
        self.upstream_requests.inc([upstream, attempt.server, status]);
        match attempt.outcome {
            Outcome::Answered(_) => self.server_up.set([upstream, attempt.server], 1.0),
            Outcome::Failed => self.server_up.set([upstream, attempt.server], 0.0),
            Outcome::Cancelled => {}
        }
        if let Some(seconds) = attempt.seconds
            && status != SWITCHING_PROTOCOLS
        {
            self.upstream_duration.observe([upstream], seconds);
            self.server_duration.observe([upstream, attempt.server], seconds);
        }
    }
}

/// Returns the value of the `method` label. All methods that are not standard share one value, so that a client
/// cannot create series by inventing methods.
fn method_label(method: &[u8]) -> &[u8] {
    match method {
        b"GET" | b"POST" | b"PUT" | b"DELETE" | b"HEAD" | b"PATCH" | b"OPTIONS" | b"CONNECT" | b"TRACE" => {
            method
        }
        _ => b"OTHER",
    }
}

/// Declares the built-in metrics about traffic in `zone`. Returns null on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_traffic_declare(zone: &ShmeterZone) -> Option<Box<ShmeterTraffic>> {
    guard(None, || Ok(Some(Box::new(ShmeterTraffic::declare(&zone.metrics)?))))
}

/// Declares the metrics again if another process has changed their buckets. Returns `false` on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_traffic_refresh(traffic: &mut ShmeterTraffic) -> bool {
    guard(false, || {
        if traffic.metrics.histogram_bounds(REQUEST_DURATION)? != traffic.bounds {
            *traffic = ShmeterTraffic::declare(&traffic.metrics)?;
        }
        Ok(true)
    })
}

/// Frees the handle of the metrics, which stay in the zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_traffic_free(traffic: Option<Box<ShmeterTraffic>>) {
    free(traffic);
}

/// Records a request that has ended.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_traffic_record_request(
    traffic: &ShmeterTraffic,
    request: &ShmeterRequest,
    seconds: f64,
    bytes_received: u64,
    bytes_sent: u64,
) {
    guard((), || {
        let host = request.host.bytes();
        let route = request.route.bytes();
        let status = request.status.bytes();
        traffic.metrics.batch(|| {
            traffic.requests.inc([host, route, method_label(request.method.bytes()), status]);
            traffic.request_bytes.inc_by([host, route], bytes_received);
            traffic.response_bytes.inc_by([host, route], bytes_sent);
            if status != SWITCHING_PROTOCOLS {
                traffic.request_duration.observe([host, route], seconds);
            }
        });
        Ok(())
    });
}

/// Records a request's attempts at upstream servers.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_traffic_record_attempts(traffic: &ShmeterTraffic, attempts: &ShmeterAttempts) {
    guard((), || {
        traffic.metrics.batch(|| {
            for attempt in attempts.iter() {
                traffic.record_attempt(&attempt);
            }
        });
        Ok(())
    });
}
