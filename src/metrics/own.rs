//! The metrics that this crate keeps about the zone and the metrics in it.

use crate::{Kind, Spec};

/// One of them. The counters are stored, and the gauges are worked out by each scrape.
pub(crate) struct Own {
    name: &'static str,
    pub(crate) kind: Kind,
    labels: &'static [&'static str],
    pub(crate) help: &'static str,
}

impl Own {
    pub(crate) fn name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.name)
    }

    pub(crate) fn spec(&self, prefix: &str) -> Spec {
        Spec::new(self.name(prefix)).help(self.help).labels(self.labels.iter().copied()).essential()
    }
}

pub(crate) const ERRORS: Own = Own {
    name: "metric_errors_total",
    kind: Kind::Counter,
    labels: &["metric", "reason"],
    help: "Writes that were dropped or went to an overflow series.",
};
pub(crate) const RECLAIMED: Own = Own {
    name: "series_reclaimed_total",
    kind: Kind::Counter,
    labels: &["metric"],
    help: "Expired and deleted series whose room has returned.",
};
pub(crate) const SERIES: Own =
    Own { name: "series", kind: Kind::Gauge, labels: &["metric"], help: "Live series." };
pub(crate) const ZONE_SIZE: Own =
    Own { name: "zone_size_bytes", kind: Kind::Gauge, labels: &[], help: "The size of the zone." };
pub(crate) const ZONE_USED: Own = Own {
    name: "zone_used_bytes",
    kind: Kind::Gauge,
    labels: &[],
    help: "What series take, with their share of the index. The zone is full at its size.",
};
pub(crate) const ZONE_STALLED: Own = Own {
    name: "zone_stalled_writers",
    kind: Kind::Gauge,
    labels: &[],
    help: "Threads that are stopped in the middle of a write, and so delay reclaim.",
};

pub(crate) const ALL: [Own; 6] = [ERRORS, RECLAIMED, SERIES, ZONE_SIZE, ZONE_USED, ZONE_STALLED];

/// The `reason` label of [`ERRORS`].
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    BadValue,
    SeriesLimit,
    ZoneFull,
    LabelCount,
}

impl Reason {
    pub(crate) const ALL: [Reason; 4] =
        [Reason::BadValue, Reason::SeriesLimit, Reason::ZoneFull, Reason::LabelCount];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Reason::BadValue => "bad_value",
            Reason::SeriesLimit => "series_limit",
            Reason::ZoneFull => "zone_full",
            Reason::LabelCount => "label_count",
        }
    }

    /// What happened to such writes, and what to change.
    pub(crate) fn advice(self) -> &'static str {
        match self {
            Reason::BadValue => "had no usable number; check the metric's value",
            Reason::SeriesLimit => "met max_series; raise it, set expire, or drop a label",
            Reason::ZoneFull => "found the zone full; raise the shm_zone size, set expire, or drop a label",
            Reason::LabelCount => "had the wrong number of label values; fix the call",
        }
    }
}
