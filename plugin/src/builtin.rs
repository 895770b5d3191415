//! The names, labels and help lines of the built-in metrics that describe the proxy and its traffic.
//!
//! These metrics are written by the Pingora plugin in this crate, and by the upstream code and the master
//! process of `shmeter-proxy`. The status API reads them. The metrics that describe the zone and the flush
//! belong to the `shmeter` crate.
//!
//! A metric of the kind `InFlight` is a gauge of things that are open, such as requests. When a process dies,
//! the things that it had open stop counting.
//!
//! The names of the first release's metrics are reserved: a conf that uses one is refused. Every metric added
//! since is *overridable*, so that a conf that already used its name keeps working. Declare such a metric with
//! `Metrics::overridable_counter`, or its like for a gauge or a histogram.

use shmeter::{Error, Gauge, Kind, Metrics, Schema, Spec};

/// The version of shmeter, which all of its crates share.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The definition of a built-in metric.
pub struct BuiltinMetric {
    /// The name without the conf's `prefix`, which is `shmeter_` by default.
    pub name: &'static str,
    kind: Kind,
    labels: &'static [&'static str],
    help: &'static str,
}

impl BuiltinMetric {
    /// Returns the spec with which to declare this metric in `metrics`.
    pub fn spec(&self, metrics: &Metrics) -> Spec {
        self.spec_with_prefix(metrics.prefix())
    }

    /// Like [`BuiltinMetric::spec`], for a histogram. `buckets` is the conf's `builtin_buckets`, if it has that.
    /// Declaring a histogram with other buckets than it has in the zone replaces the histogram.
    pub fn histogram_spec(&self, metrics: &Metrics, buckets: Option<&[f64]>) -> Spec {
        match buckets {
            Some(bounds) => self.spec(metrics).buckets(bounds.iter().copied()),
            None => self.spec(metrics),
        }
    }

    /// Adds this metric to `schema`, whose built-in metrics have names that start with `prefix`.
    pub(crate) fn add_to_schema(&self, schema: &mut Schema, prefix: &str) -> Result<(), Error> {
        schema.add(self.kind, &self.spec_with_prefix(prefix))
    }

    fn spec_with_prefix(&self, prefix: &str) -> Spec {
        let name = format!("{prefix}{}", self.name);
        // An essential metric can still create series when the user's metrics have filled the zone.
        Spec::new(name).labels(self.labels.iter().copied()).help(self.help).essential()
    }
}

pub const REQUESTS: BuiltinMetric = BuiltinMetric {
    name: "http_requests_total",
    kind: Kind::Counter,
    labels: &["host", "route", "method", "status"],
    help: "Requests that have ended.",
};

pub const REQUEST_DURATION: BuiltinMetric = BuiltinMetric {
    name: "http_request_duration_seconds",
    kind: Kind::Histogram,
    labels: &["host", "route"],
    help: "Time from receiving a request's headers to sending the last byte of its response.",
};

pub const REQUEST_BYTES: BuiltinMetric = BuiltinMetric {
    name: "http_request_bytes_total",
    kind: Kind::Counter,
    labels: &["host", "route"],
    help: "Bytes received from clients, including headers.",
};

pub const RESPONSE_BYTES: BuiltinMetric = BuiltinMetric {
    name: "http_response_bytes_total",
    kind: Kind::Counter,
    labels: &["host", "route"],
    help: "Bytes sent to clients, including headers.",
};

pub const INCOMPLETE_RESPONSES: BuiltinMetric = BuiltinMetric {
    name: "http_incomplete_responses_total",
    kind: Kind::Counter,
    labels: &["host", "route", "cause"],
    help: "Responses that were cut short after their status had been sent.",
};

pub const HTTP2_ERRORS: BuiltinMetric = BuiltinMetric {
    name: "http2_errors_total",
    kind: Kind::Counter,
    labels: &["code"],
    help: "HTTP/2 streams and connections of clients that were refused with an error code.",
};

pub const TLS_HANDSHAKE_FAILURES: BuiltinMetric = BuiltinMetric {
    name: "tls_handshake_failures_total",
    kind: Kind::Counter,
    labels: &["reason"],
    help: "Clients whose TLS handshake failed.",
};

pub const LIMITED_REQUESTS: BuiltinMetric = BuiltinMetric {
    name: "limited_requests_total",
    kind: Kind::Counter,
    labels: &["zone", "status"],
    help: "Requests that limit_req or limit_conn has delayed or refused, or would have but for a dry run.",
};

/// The `shmeter` library declares and writes this counter.
pub const LIMIT_OVERFLOWS: BuiltinMetric = BuiltinMetric {
    name: "limit_overflows_total",
    kind: Kind::Counter,
    labels: &["zone"],
    help: "Requests whose key found no room in a limit, and which were limited together as one key.",
};

pub const CERTIFICATE_EXPIRY: BuiltinMetric = BuiltinMetric {
    name: "tls_certificate_expiry_timestamp_seconds",
    kind: Kind::Gauge,
    labels: &["file", "subject"],
    help: "When each certificate that shmeter presents expires, in Unix time.",
};

pub const ROUTE_OVERFLOWS: BuiltinMetric = BuiltinMetric {
    name: "http_route_overflows_total",
    kind: Kind::Counter,
    labels: &[],
    help: "Requests whose route became other, because max_routes was reached.",
};

pub const CONNECTIONS_ACCEPTED: BuiltinMetric = BuiltinMetric {
    name: "connections_accepted_total",
    kind: Kind::Counter,
    labels: &[],
    help: "Client connections that have been accepted.",
};

pub const IN_FLIGHT: BuiltinMetric = BuiltinMetric {
    name: "http_requests_in_flight",
    kind: Kind::InFlight,
    labels: &[],
    help: "Requests that are open.",
};

pub const CONNECTIONS: BuiltinMetric = BuiltinMetric {
    name: "http_connections",
    kind: Kind::InFlight,
    labels: &["state"],
    help: "Client connections that are open.",
};

/// The `server` label of the attempts at a host that a variable has named, and that the conf does not list.
pub const DYNAMIC_SERVER: &str = "dynamic";

pub const UPSTREAM_REQUESTS: BuiltinMetric = BuiltinMetric {
    name: "upstream_requests_total",
    kind: Kind::Counter,
    labels: &["upstream", "server", "status"],
    help: "Attempts to have an upstream server answer a request.",
};

pub const UPSTREAM_DURATION: BuiltinMetric = BuiltinMetric {
    name: "upstream_duration_seconds",
    kind: Kind::Histogram,
    labels: &["upstream"],
    help: "Time from the start of an attempt at an upstream server to its end.",
};

pub const UPSTREAM_SERVER_DURATION: BuiltinMetric = BuiltinMetric {
    name: "upstream_server_duration_seconds",
    kind: Kind::Histogram,
    labels: &["upstream", "server"],
    help: "Time from the start of an attempt to its end, by server.",
};

pub const UPSTREAM_UP: BuiltinMetric = BuiltinMetric {
    name: "upstream_server_up",
    kind: Kind::Gauge,
    labels: &["upstream", "server"],
    help: "0 if the server is marked down, is out of use, or has just failed. Otherwise 1.",
};

pub const UPSTREAM_DISABLED: BuiltinMetric = BuiltinMetric {
    name: "upstream_server_disabled",
    kind: Kind::Gauge,
    labels: &["upstream", "server"],
    help: "1 for each server that the conf marks down.",
};

pub const RESTARTS: BuiltinMetric = BuiltinMetric {
    name: "worker_restarts_total",
    kind: Kind::Counter,
    labels: &["role"],
    help: "Workers that exited unexpectedly and were replaced.",
};

pub const WORKER_FAULTS: BuiltinMetric = BuiltinMetric {
    name: "worker_faults_total",
    kind: Kind::Counter,
    labels: &["role", "fault"],
    help: "Panics and hangs in the workers' threads.",
};

pub const PROCESSES: BuiltinMetric = BuiltinMetric {
    name: "processes",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "Processes that are running.",
};

pub const PROCESS_CPU: BuiltinMetric = BuiltinMetric {
    name: "process_cpu_seconds_total",
    kind: Kind::Counter,
    labels: &["role"],
    help: "User and system CPU time, including that of processes that have exited.",
};

pub const PROCESS_RESIDENT_MEMORY: BuiltinMetric = BuiltinMetric {
    name: "process_resident_memory_bytes",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "Resident memory. Shared pages count once for each process.",
};

pub const PROCESS_PRIVATE_MEMORY: BuiltinMetric = BuiltinMetric {
    name: "process_private_memory_bytes",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "Resident memory, without the zone and other mapped files.",
};

pub const PROCESS_VIRTUAL_MEMORY: BuiltinMetric = BuiltinMetric {
    name: "process_virtual_memory_bytes",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "Virtual memory.",
};

pub const PROCESS_OPEN_FDS: BuiltinMetric = BuiltinMetric {
    name: "process_open_fds",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "Open file descriptors.",
};

pub const PROCESS_MAX_FDS: BuiltinMetric = BuiltinMetric {
    name: "process_max_fds",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "The sum of the processes' limits on open file descriptors.",
};

pub const PROCESS_FD_USAGE: BuiltinMetric = BuiltinMetric {
    name: "process_fd_usage_ratio",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "The highest share of its limit on file descriptors that any one process uses.",
};

pub const PROCESS_START_TIME: BuiltinMetric = BuiltinMetric {
    name: "process_start_time_seconds",
    kind: Kind::Gauge,
    labels: &["role"],
    help: "When the newest process started, in Unix time.",
};

pub const RELOAD_SUCCESSFUL: BuiltinMetric = BuiltinMetric {
    name: "config_last_reload_successful",
    kind: Kind::Gauge,
    labels: &[],
    help: "0 if the last reload failed, and otherwise 1.",
};

pub const BUILD_INFO: BuiltinMetric =
    BuiltinMetric { name: "build_info", kind: Kind::Gauge, labels: &["version"], help: "Always 1." };

pub const LOG_LINES_DROPPED: BuiltinMetric = BuiltinMetric {
    name: "log_lines_dropped_total",
    kind: Kind::Counter,
    labels: &["log"],
    help: "Lines that the access logs or the error logs could not take.",
};

pub const STUB_STATUS: BuiltinMetric = BuiltinMetric {
    name: "stub_status_requests_total",
    kind: Kind::Counter,
    labels: &[],
    help: "Requests that have begun, for the stub_status page.",
};

/// The `shmeter` library declares and writes this gauge. It is listed here because a conf may take its name.
const MISSING_INSTANCES: BuiltinMetric = BuiltinMetric {
    name: "usage_missing_instances",
    kind: Kind::Gauge,
    labels: &[],
    help: "Other hosts that are expected in the usage ledger, and are not there.",
};

// The `shmeter` library declares and writes the metrics about push targets, if the conf has any.

pub const PUSH_UP: BuiltinMetric = BuiltinMetric {
    name: "push_up",
    kind: Kind::Gauge,
    labels: &["target"],
    help: "0 from a failed request to the target until a whole push has been accepted, and then 1.",
};

pub const PUSH_LAST_SUCCESS: BuiltinMetric = BuiltinMetric {
    name: "push_last_success_timestamp_seconds",
    kind: Kind::Gauge,
    labels: &["target"],
    help: "When the values of the last wholly accepted push were read.",
};

pub const PUSH_BACKLOG: BuiltinMetric = BuiltinMetric {
    name: "push_backlog_bytes",
    kind: Kind::Gauge,
    labels: &["target"],
    help: "Bytes of requests that wait to be pushed.",
};

pub const PUSH_SAMPLES: BuiltinMetric = BuiltinMetric {
    name: "push_samples_total",
    kind: Kind::Counter,
    labels: &["target", "outcome"],
    help: "Pushed samples, by whether they were sent, rejected by the target, or dropped.",
};

pub const PUSH_ERRORS: BuiltinMetric = BuiltinMetric {
    name: "push_errors_total",
    kind: Kind::Counter,
    labels: &["target", "reason"],
    help: "Failed requests to a push target, and pushes that fell behind.",
};

pub const QUOTA_REJECTIONS: BuiltinMetric = BuiltinMetric {
    name: "quota_rejections_total",
    kind: Kind::Counter,
    labels: &["quota"],
    help: "Requests that were refused because their tenant had used up a quota.",
};

/// The `shmeter` library declares and writes this gauge too.
pub const QUOTA_FAULTS: BuiltinMetric = BuiltinMetric {
    name: "quota_faults",
    kind: Kind::Gauge,
    labels: &["quota", "fault"],
    help: "1 while a quota's totals cannot be read from the ledger, or do not fit in the zone.",
};

/// The metrics about shmeter's own processes and connections, which exist even with `builtin off`.
const BOOKKEEPING: [BuiltinMetric; 4] = [CONNECTIONS, RESTARTS, RELOAD_SUCCESSFUL, BUILD_INFO];

/// The metrics about traffic, which `builtin off` turns off.
const TRAFFIC: [BuiltinMetric; 8] = [
    REQUESTS,
    REQUEST_DURATION,
    REQUEST_BYTES,
    RESPONSE_BYTES,
    IN_FLIGHT,
    UPSTREAM_REQUESTS,
    UPSTREAM_DURATION,
    UPSTREAM_UP,
];

/// The overridable metrics that exist even with `builtin off`.
const OVERRIDABLE_BOOKKEEPING: &[BuiltinMetric] = &[
    CERTIFICATE_EXPIRY,
    CONNECTIONS_ACCEPTED,
    LIMIT_OVERFLOWS,
    LOG_LINES_DROPPED,
    MISSING_INSTANCES,
    PROCESSES,
    PROCESS_CPU,
    PROCESS_FD_USAGE,
    PROCESS_MAX_FDS,
    PROCESS_OPEN_FDS,
    PROCESS_PRIVATE_MEMORY,
    PROCESS_RESIDENT_MEMORY,
    PROCESS_START_TIME,
    PROCESS_VIRTUAL_MEMORY,
    PUSH_BACKLOG,
    PUSH_ERRORS,
    PUSH_LAST_SUCCESS,
    PUSH_SAMPLES,
    PUSH_UP,
    QUOTA_FAULTS,
    QUOTA_REJECTIONS,
    ROUTE_OVERFLOWS,
    STUB_STATUS,
    WORKER_FAULTS,
];

/// The overridable metrics that `builtin off` turns off.
const OVERRIDABLE_TRAFFIC: &[BuiltinMetric] = &[
    INCOMPLETE_RESPONSES,
    HTTP2_ERRORS,
    LIMITED_REQUESTS,
    TLS_HANDSHAKE_FAILURES,
    UPSTREAM_DISABLED,
    UPSTREAM_SERVER_DURATION,
];

/// Lists the built-in metrics whose names a conf's own metrics may take. `with_traffic` is false for a conf
/// that has `builtin off`.
pub(crate) fn overridable(with_traffic: bool) -> impl Iterator<Item = &'static BuiltinMetric> {
    let traffic = if with_traffic { OVERRIDABLE_TRAFFIC } else { &[] };
    OVERRIDABLE_BOOKKEEPING.iter().chain(traffic)
}

/// Lists the built-in metrics whose names are reserved. `with_traffic` is false for a conf that has
/// `builtin off`.
pub(crate) fn reserved(with_traffic: bool) -> impl Iterator<Item = &'static BuiltinMetric> {
    let traffic: &[BuiltinMetric] = if with_traffic { &TRAFFIC } else { &[] };
    BOOKKEEPING.iter().chain(traffic)
}

/// Returns a schema that holds the built-in metrics whose names are reserved, against which to check the names
/// of a conf's own metrics.
pub(crate) fn schema(prefix: &str, with_traffic: bool) -> Result<Schema, Error> {
    let mut schema = Schema::new(prefix)?;
    for metric in reserved(with_traffic) {
        metric.add_to_schema(&mut schema, prefix)?;
    }
    Ok(schema)
}

/// Checks that the built-in histograms can have the upper bounds `buckets`.
pub(crate) fn check_buckets(buckets: &[f64]) -> Result<(), Error> {
    let spec = REQUEST_DURATION.spec_with_prefix("").buckets(buckets.iter().copied());
    Schema::new("shmeter_")?.add(Kind::Histogram, &spec)
}

/// Returns whether a conf's metric clashes with a built-in metric, but would not under `builtin off`.
pub(crate) fn clashes_only_with_traffic(prefix: &str, kind: Kind, spec: &Spec) -> bool {
    let is_accepted =
        |with_traffic| schema(prefix, with_traffic).and_then(|mut schema| schema.add(kind, spec)).is_ok();
    is_accepted(false) && !is_accepted(true)
}

/// Sets the `build_info` gauge for this program's version, and removes the series of any earlier version.
pub fn publish_version(build_info: &Gauge) {
    build_info.retain(|labels| labels == [VERSION]);
    build_info.set([VERSION], 1.0);
}
