//! The types of metric. The zone keeps a metric's series in *tables*, and the name of each table includes the
//! metric's type as `serde` writes it. The `serde` names of the variants are therefore part of the zone's
//! format.

use serde::{Deserialize, Serialize};

/// The type of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A total that only goes up. See [`Counter`](crate::Counter).
    Counter,
    /// A value that can be set, raised and lowered. See [`Gauge`](crate::Gauge).
    Gauge,
    /// A count of what living processes have open, such as requests. See [`InFlight`](crate::InFlight).
    InFlight,
    /// Observations that are counted in buckets. See [`Histogram`](crate::Histogram).
    Histogram,
    /// The sum and count of observations. See [`Summary`](crate::Summary).
    Summary,
    /// Individual occurrences, which are never added up. See [`Events`](crate::Events).
    Event,
}

impl Kind {
    /// Returns the type's name in scrapes and in shipped rows. An in-flight metric is a `gauge` there.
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
