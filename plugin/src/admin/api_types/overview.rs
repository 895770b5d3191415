//! The JSON body of `GET /api/v1/overview`: the built-in metrics, added up by route and by upstream.
//!
//! The doc comments on these types are published in the OpenAPI description.
//!
//! An *overflow series* collects the writes for which a metric could not create a new series, for example
//! because it has reached `max_series`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Running totals of an instance's traffic. To get rates, subtract an earlier overview from a later one.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// When the numbers were read, in Unix milliseconds.
    pub time_ms: u64,
    /// The client connections that are open.
    pub connections: Connections,
    /// The running total of the client connections that have been accepted.
    #[serde(default)]
    #[schema(required = true)]
    pub accepted_connections: u64,
    /// The totals by route and by upstream. It is null with `builtin off`.
    #[schema(required = true)]
    pub traffic: Option<Traffic>,
    /// The series of `metric_errors_total` that are above 0, sorted by metric and reason.
    pub errors: Vec<WriteErrors>,
    /// The number of lines that the access logs and the error logs could not take.
    // The commands also read the overview of an older instance, which lacks this field.
    #[serde(default)]
    #[schema(required = true)]
    pub dropped_log_lines: u64,
    /// What the processes of each role use, sorted by role.
    #[serde(default)]
    #[schema(required = true)]
    pub processes: Vec<ProcessTotals>,
    /// The certificates that the instance presents, starting with the first to expire.
    #[serde(default)]
    #[schema(required = true)]
    pub certificates: Vec<Certificate>,
}

/// What the processes of one role use together.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ProcessTotals {
    /// `master`, `writer` or `reader`, or `embedded` for a Pingora server of your own.
    pub role: String,
    /// The number of processes.
    pub count: u64,
    /// The running total of CPU time, including that of processes that have exited.
    pub cpu_seconds: f64,
    /// The resident memory, without the zone and other mapped files.
    pub private_memory_bytes: u64,
    /// The number of open file descriptors.
    pub open_fds: u64,
    /// The highest share of its limit on file descriptors that any one process uses, from 0 to 1.
    pub fd_usage: f64,
    /// When the newest process started, in Unix milliseconds.
    pub started_ms: u64,
}

/// A certificate that the instance presents.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Certificate {
    /// When the certificate expires, in Unix milliseconds.
    pub expires_ms: u64,
    /// The file that the certificate is from.
    pub file: String,
    /// The certificate's subject.
    pub subject: String,
}

/// The number of open client connections in each state.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Connections {
    /// Connections on which the head of a request is being read.
    pub reading: u64,
    /// Idle connections that are waiting for a request.
    pub waiting: u64,
    /// Connections on which a request is being answered.
    pub writing: u64,
}

/// The totals of the built-in metrics about requests and upstreams.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Traffic {
    /// The number of requests that are open.
    pub in_flight: u64,
    /// The upper bounds of the latency buckets, in seconds, without the last bound, which is infinite.
    pub bounds: Vec<f64>,
    /// The totals of each route, sorted by host and route.
    pub routes: Vec<RouteTotals>,
    /// The totals of each upstream, sorted by name.
    pub upstreams: Vec<UpstreamTotals>,
}

/// The totals of the finished requests of one route on one host.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Route)]
pub struct RouteTotals {
    /// The value of the `host` label.
    pub host: String,
    /// The value of the `route` label.
    pub route: String,
    /// The number of requests.
    pub requests: u64,
    /// The number of requests that ended with a 4xx status.
    pub client_errors: u64,
    /// The number of requests that ended with a 5xx status.
    pub server_errors: u64,
    /// The bytes received from clients, including request heads.
    pub received_bytes: u64,
    /// The bytes sent to clients, including response heads.
    pub sent_bytes: u64,
    /// The sum of the requests' durations.
    pub seconds: f64,
    /// Cumulative counts of the durations: one count for each of `bounds`, and then the total.
    pub buckets: Vec<u64>,
}

/// The totals of one upstream. They count attempts, so a request that is retried counts more than once.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Upstream)]
pub struct UpstreamTotals {
    /// The upstream's name.
    pub upstream: String,
    /// The number of attempts.
    pub requests: u64,
    /// The number of attempts that got a 5xx status or no response.
    pub errors: u64,
    /// The sum of the attempts' durations.
    pub seconds: f64,
    /// Cumulative counts of the durations: one count for each of `bounds`, and then the total.
    pub buckets: Vec<u64>,
    /// The totals of each of the upstream's servers.
    pub servers: Vec<ServerTotals>,
    /// The durations of the attempts at each server that has had any.
    #[serde(default)]
    #[schema(required = true)]
    pub server_durations: Vec<ServerDurations>,
}

/// The durations of the attempts at one server of an upstream.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ServerDurations {
    /// The server's address.
    pub server: String,
    /// The sum of the attempts' durations.
    pub seconds: f64,
    /// Cumulative counts of the durations: one count for each of `bounds`, and then the total.
    pub buckets: Vec<u64>,
}

/// The totals of one server of an upstream.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Server)]
pub struct ServerTotals {
    /// The server's address.
    pub server: String,
    /// False if the server's `upstream_server_up` gauge is 0.
    pub up: bool,
    /// True if the conf marks the server `down`, so that it is out of use on purpose. It is otherwise left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
    /// The number of attempts.
    pub requests: u64,
    /// The number of attempts that got a 5xx status or no response.
    pub errors: u64,
}

/// The writes to one metric that, for one reason, were dropped or went to an overflow series.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct WriteErrors {
    /// The metric's name.
    pub metric: String,
    /// The reason, such as `series_limit` or `bad_value`.
    pub reason: String,
    /// The number of writes.
    pub count: u64,
}
