//! The types of metric.

use serde::{Deserialize, Serialize};

/// The type of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// See [`Counter`](crate::Counter).
    Counter,
    /// See [`Gauge`](crate::Gauge).
    Gauge,
    /// See [`InFlight`](crate::InFlight).
    InFlight,
    /// See [`Histogram`](crate::Histogram).
    Histogram,
    /// See [`Summary`](crate::Summary).
    Summary,
    /// See [`Events`](crate::Events).
    Event,
}

impl Kind {
    /// What scrapes and rows call it. An in-flight metric is a `gauge`.
    pub fn as_str(self) -> &'static str {
        match self {
            Kind::Counter => "counter",
            Kind::Gauge | Kind::InFlight => "gauge",
            Kind::Histogram => "histogram",
            Kind::Summary => "summary",
            Kind::Event => "event",
        }
    }
}
