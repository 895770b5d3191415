//! What `status` and `top` read of the API's answers.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::units;

/// `/api/v1/status`.
#[derive(Deserialize)]
pub(super) struct Status {
    pub(super) version: String,
    pub(super) workers: Vec<Worker>,
    pub(super) draining: Vec<Worker>,
    pub(super) restarts: u64,
    pub(super) last_reload_successful: bool,
    pub(super) zone: Zone,
    pub(super) metrics: Vec<Metric>,
    pub(super) store: Store,
}

#[derive(Deserialize)]
pub(super) struct Worker {
    pub(super) pid: u32,
    pub(super) role: String,
}

#[derive(Deserialize)]
pub(super) struct Zone {
    pub(super) path: String,
    size_bytes: f64,
    used_bytes: f64,
}

impl Zone {
    pub(super) fn fill(&self) -> String {
        let share = units::percent(self.used_bytes / self.size_bytes);
        format!("{share} full, {} of {}", units::bytes(self.used_bytes), units::bytes(self.size_bytes))
    }
}

#[derive(Deserialize)]
pub(super) struct Metric {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) series: u64,
}

#[derive(Deserialize)]
pub(super) struct Store {
    pub(super) kind: String,
    pub(super) sink: Option<String>,
    pub(super) up: bool,
    pub(super) error: Option<String>,
    pub(super) backlog_bytes: f64,
    pub(super) capacity_bytes: f64,
    pub(super) flushed_through: Option<i64>,
}

/// `/api/v1/labels`.
#[derive(Deserialize)]
pub(super) struct Labels {
    pub(super) metric: String,
    pub(super) series: u64,
    pub(super) labels: Vec<Label>,
}

#[derive(Deserialize)]
pub(super) struct Label {
    pub(super) name: String,
    pub(super) values: u64,
    pub(super) exact: bool,
    pub(super) top: Vec<LabelValue>,
}

#[derive(Deserialize)]
pub(super) struct LabelValue {
    pub(super) value: String,
    pub(super) series: u64,
}

/// `/api/v1/overview`, whose counts are cumulative.
#[derive(Deserialize)]
pub(super) struct Overview {
    pub(super) time_ms: u64,
    pub(super) connections: BTreeMap<String, u64>,
    pub(super) traffic: Option<Traffic>,
    pub(super) errors: Vec<WriteErrors>,
}

#[derive(Deserialize)]
pub(super) struct WriteErrors {
    pub(super) metric: String,
    pub(super) reason: String,
    pub(super) count: u64,
}

#[derive(Default, Deserialize)]
pub(super) struct Traffic {
    pub(super) in_flight: u64,
    pub(super) bounds: Vec<f64>,
    pub(super) routes: Vec<Route>,
    pub(super) upstreams: Vec<Upstream>,
}

#[derive(Default, Deserialize)]
pub(super) struct Route {
    pub(super) host: String,
    pub(super) route: String,
    pub(super) requests: u64,
    pub(super) client_errors: u64,
    pub(super) server_errors: u64,
    pub(super) received_bytes: u64,
    pub(super) sent_bytes: u64,
    #[serde(flatten)]
    pub(super) durations: Durations,
}

#[derive(Default, Deserialize)]
pub(super) struct Upstream {
    pub(super) upstream: String,
    pub(super) requests: u64,
    #[serde(flatten)]
    pub(super) durations: Durations,
    pub(super) servers: Vec<Server>,
}

#[derive(Default, Deserialize)]
pub(super) struct Server {
    pub(super) server: String,
    pub(super) up: bool,
    pub(super) requests: u64,
    pub(super) errors: u64,
}

#[derive(Default, Deserialize)]
pub(super) struct Durations {
    pub(super) seconds: f64,
    /// Each counts those before it too. The last has no bound.
    pub(super) buckets: Vec<u64>,
}
