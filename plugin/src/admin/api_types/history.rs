//! The JSON body of `GET /api/v1/history`: the traffic over time, and what has happened to the instance.
//!
//! The doc comments on these types are published in the OpenAPI description. The history file stores
//! [`Point`] and [`Event`] too, so a change to their fields needs new table names in `history/file.rs`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::faults::CurrentFault;

/// An instance's recent past.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct History {
    /// The start of the range, in Unix milliseconds.
    pub from_ms: u64,
    /// The end of the range, which is now.
    pub time_ms: u64,
    /// The length of each point's step.
    pub step_ms: u64,
    /// The steps that overlap the range, oldest first. A step in which no reader was recording is left out.
    /// There are none with `builtin off`.
    pub points: Vec<Point>,
    /// The events that overlap the range, oldest first.
    pub events: Vec<Event>,
}

/// The requests that ended during one step of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Point {
    /// The start of the step, in Unix milliseconds.
    pub time_ms: u64,
    /// How much time the counts cover. To get a rate, divide by this and not by `step_ms`.
    pub covered_ms: u64,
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
    /// The upper bounds of the latency buckets, in seconds, without the last bound, which is infinite.
    pub bounds: Vec<f32>,
    /// Cumulative counts of the durations: one count for each of `bounds`, and then the total. Both lists are
    /// empty if no duration was measured.
    pub buckets: Vec<u64>,
    /// The routes with the most 5xx responses, the worst first. A point has room for only some routes, so if
    /// many fail at once, their counts add up to less than `server_errors`.
    pub failing_routes: Vec<FailingRoute>,
}

/// A route that gave 5xx responses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FailingRoute {
    /// The value of the `host` label.
    pub host: String,
    /// The value of the `route` label.
    pub route: String,
    /// The number of requests that ended with a 5xx status.
    pub server_errors: u64,
}

/// Something that has happened to the instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = HistoryEvent)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// When it happened or began, in Unix milliseconds.
    pub time_ms: u64,
    /// When a fault was last seen. Restarts in quick succession make one event, and this is then the time of
    /// the last. Otherwise it equals `time_ms`.
    pub end_ms: u64,
    /// The fault, if `kind` is `fault`.
    #[schema(required = true)]
    pub fault: Option<CurrentFault>,
}

/// The kinds of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = HistoryEventKind)]
pub enum EventKind {
    /// The instance started.
    Start,
    /// The conf was reloaded.
    Reload,
    /// The instance moved to a new program file.
    Upgrade,
    /// A reload or an upgrade failed.
    FailedReload,
    /// A writer was replaced, because it had exited, panicked or hung.
    WriterRestart,
    /// A reader was replaced for one of the same reasons.
    ReaderRestart,
    /// A fault lasted from `time_ms` to `end_ms`.
    Fault,
}
