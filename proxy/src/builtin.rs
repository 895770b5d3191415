//! The names, labels and help lines of the built-in metrics.

use shmeter::{Error, Gauge, Kind, Metrics, Schema, Spec};

pub(crate) struct Builtin {
    /// After the prefix.
    pub(crate) name: &'static str,
    kind: Kind,
    labels: &'static [&'static str],
    help: &'static str,
}

impl Builtin {
    pub(crate) fn spec(&self, metrics: &Metrics) -> Spec {
        self.prefixed(metrics.prefix())
    }

    fn prefixed(&self, prefix: &str) -> Spec {
        Spec::new(format!("{prefix}{}", self.name))
            .labels(self.labels.iter().copied())
            .help(self.help)
            .essential()
    }
}

pub(crate) const REQUESTS: Builtin = Builtin {
    name: "http_requests_total",
    kind: Kind::Counter,
    labels: &["host", "route", "method", "status"],
    help: "Requests that have ended.",
};
pub(crate) const REQUEST_DURATION: Builtin = Builtin {
    name: "http_request_duration_seconds",
    kind: Kind::Histogram,
    labels: &["host", "route"],
    help: "Time from a request's head to its response's last byte.",
};
pub(crate) const REQUEST_BYTES: Builtin = Builtin {
    name: "http_request_bytes_total",
    kind: Kind::Counter,
    labels: &["host", "route"],
    help: "Bytes received from clients, heads included.",
};
pub(crate) const RESPONSE_BYTES: Builtin = Builtin {
    name: "http_response_bytes_total",
    kind: Kind::Counter,
    labels: &["host", "route"],
    help: "Bytes sent to clients, heads included.",
};
pub(crate) const IN_FLIGHT: Builtin = Builtin {
    name: "http_requests_in_flight",
    kind: Kind::InFlight,
    labels: &[],
    help: "Requests that are open.",
};
pub(crate) const CONNECTIONS: Builtin = Builtin {
    name: "http_connections",
    kind: Kind::InFlight,
    labels: &["state"],
    help: "Client connections that are open.",
};
pub(crate) const UPSTREAM_REQUESTS: Builtin = Builtin {
    name: "upstream_requests_total",
    kind: Kind::Counter,
    labels: &["upstream", "server", "status"],
    help: "Tries at upstream servers.",
};
pub(crate) const UPSTREAM_DURATION: Builtin = Builtin {
    name: "upstream_duration_seconds",
    kind: Kind::Histogram,
    labels: &["upstream"],
    help: "Time from the start of a try to its end.",
};
pub(crate) const UPSTREAM_UP: Builtin = Builtin {
    name: "upstream_server_up",
    kind: Kind::Gauge,
    labels: &["upstream", "server"],
    help: "0 if the last try at the server failed, and otherwise 1.",
};
pub(crate) const RESTARTS: Builtin = Builtin {
    name: "worker_restarts_total",
    kind: Kind::Counter,
    labels: &["role"],
    help: "Workers that ended unasked and were replaced.",
};
pub(crate) const RELOAD_SUCCESSFUL: Builtin = Builtin {
    name: "config_last_reload_successful",
    kind: Kind::Gauge,
    labels: &[],
    help: "0 if the last reload failed, and otherwise 1.",
};
pub(crate) const BUILD_INFO: Builtin =
    Builtin { name: "build_info", kind: Kind::Gauge, labels: &["version"], help: "Always 1." };

/// Leaves `build_info` with this program's version alone.
pub(crate) fn show_version(build_info: &Gauge) {
    build_info.retain(|labels| labels == [crate::VERSION]);
    build_info.set([crate::VERSION], 1.0);
}

const ALWAYS: [Builtin; 4] = [CONNECTIONS, RESTARTS, RELOAD_SUCCESSFUL, BUILD_INFO];
/// What `builtin off` drops.
const OF_TRAFFIC: [Builtin; 8] = [
    REQUESTS,
    REQUEST_DURATION,
    REQUEST_BYTES,
    RESPONSE_BYTES,
    IN_FLIGHT,
    UPSTREAM_REQUESTS,
    UPSTREAM_DURATION,
    UPSTREAM_UP,
];

pub(crate) fn all(traffic: bool) -> impl Iterator<Item = &'static Builtin> {
    ALWAYS.iter().chain(OF_TRAFFIC.iter().filter(move |_| traffic))
}

/// The names that a conf's own metrics must keep clear of.
pub(crate) fn schema(prefix: &str, traffic: bool) -> Result<Schema, Error> {
    let mut schema = Schema::new(prefix)?;
    for builtin in all(traffic) {
        schema.add(builtin.kind, &builtin.prefixed(prefix))?;
    }
    Ok(schema)
}

/// Whether a metric clashes with one that `builtin off` drops, and with no other built-in one.
pub(crate) fn clashes_only_with_traffic(prefix: &str, kind: Kind, spec: &Spec) -> bool {
    let fits = |traffic| schema(prefix, traffic).and_then(|mut schema| schema.add(kind, spec)).is_ok();
    fits(false) && !fits(true)
}
