//! The JSON body of `GET /api/v1/overview`: the built-in metrics, added up by route and by upstream.
//!
//! The doc comments on these types are published in the OpenAPI description.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Running totals of an instance's traffic. To get rates, subtract an earlier overview from a later one.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Overview {
    /// When the numbers were read, in Unix milliseconds.
    pub(crate) time_ms: u64,
    /// The client connections that are open.
    pub(crate) connections: Connections,
    /// The totals by route and by upstream. It is null with `builtin off`.
    #[schema(required = true)]
    pub(crate) traffic: Option<Traffic>,
    /// The series of `metric_errors_total` that are above 0, sorted by metric and reason.
    pub(crate) errors: Vec<WriteErrors>,
}

/// The number of open client connections in each state.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Connections {
    /// Connections on which the head of a request is being read.
    pub(crate) reading: u64,
    /// Idle connections that are waiting for a request.
    pub(crate) waiting: u64,
    /// Connections on which a request is being answered.
    pub(crate) writing: u64,
}

/// The totals of the built-in metrics about requests and upstreams.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Traffic {
    /// The number of requests that are open.
    pub(crate) in_flight: u64,
    /// The upper bounds of the latency buckets, in seconds, without the last bound, which is infinite.
    pub(crate) bounds: Vec<f64>,
    /// The totals of each route, sorted by host and route.
    pub(crate) routes: Vec<RouteTotals>,
    /// The totals of each upstream, sorted by name.
    pub(crate) upstreams: Vec<UpstreamTotals>,
}

/// The totals of the finished requests of one route on one host.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Route)]
pub(crate) struct RouteTotals {
    /// The value of the `host` label.
    pub(crate) host: String,
    /// The value of the `route` label.
    pub(crate) route: String,
    /// The number of requests.
    pub(crate) requests: u64,
    /// The number of requests that ended with a 4xx status.
    pub(crate) client_errors: u64,
    /// The number of requests that ended with a 5xx status.
    pub(crate) server_errors: u64,
    /// The bytes received from clients, including request heads.
    pub(crate) received_bytes: u64,
    /// The bytes sent to clients, including response heads.
    pub(crate) sent_bytes: u64,
    /// The sum of the requests' durations.
    pub(crate) seconds: f64,
    /// Cumulative counts of the durations: one count for each of `bounds`, and then the total.
    pub(crate) buckets: Vec<u64>,
}

/// The totals of one upstream. They count attempts, so a request that is retried counts more than once.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Upstream)]
pub(crate) struct UpstreamTotals {
    /// The upstream's name.
    pub(crate) upstream: String,
    /// The number of attempts.
    pub(crate) requests: u64,
    /// The number of attempts that got a 5xx status or no response.
    pub(crate) errors: u64,
    /// The sum of the attempts' durations.
    pub(crate) seconds: f64,
    /// Cumulative counts of the durations: one count for each of `bounds`, and then the total.
    pub(crate) buckets: Vec<u64>,
    /// The totals of each of the upstream's servers.
    pub(crate) servers: Vec<ServerTotals>,
}

/// The totals of one server of an upstream.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Server)]
pub(crate) struct ServerTotals {
    /// The server's address.
    pub(crate) server: String,
    /// False if the server's `upstream_server_up` gauge is 0.
    pub(crate) up: bool,
    /// The number of attempts.
    pub(crate) requests: u64,
    /// The number of attempts that got a 5xx status or no response.
    pub(crate) errors: u64,
}

/// The writes to one metric that, for one reason, were dropped or went to an overflow series.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub(crate) struct WriteErrors {
    /// The metric's name.
    pub(crate) metric: String,
    /// The reason, such as `series_limit` or `bad_value`.
    pub(crate) reason: String,
    /// The number of writes.
    pub(crate) count: u64,
}
