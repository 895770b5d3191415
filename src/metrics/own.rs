//! The metrics that this crate keeps about the zone, the metrics in it, and the flush.

use crate::{Kind, Spec};

/// One of them. The gauges of the zone are worked out by each scrape, and the rest are stored.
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

pub(crate) const STORE_UP: Own = Own {
    name: "store_up",
    kind: Kind::Gauge,
    labels: &[],
    help: "0 if the last flush failed, and otherwise 1.",
};
pub(crate) const BACKLOG: Own = Own {
    name: "flush_backlog_bytes",
    kind: Kind::Gauge,
    labels: &[],
    help: "What waits in the journal for the store.",
};
pub(crate) const LAST_FLUSH: Own = Own {
    name: "flush_last_success_timestamp_seconds",
    kind: Kind::Gauge,
    labels: &[],
    help: "All that was written before this time is in the store.",
};
pub(crate) const SHIPPED: Own = Own {
    name: "shipped_rows_total",
    kind: Kind::Counter,
    labels: &["metric"],
    help: "Rows that the sink has taken from this host.",
};
pub(crate) const SINK_ERRORS: Own = Own {
    name: "sink_errors_total",
    kind: Kind::Counter,
    labels: &["metric"],
    help: "Shipments that the sink did not take.",
};

pub(crate) const DRIFT: Own = Own {
    name: "usage_drift_corrections_total",
    kind: Kind::Counter,
    labels: &[],
    help: "Figures of the usage ledger that were found wrong, and put right.",
};
pub(crate) const MISSED: Own = Own {
    name: "usage_reconcile_missed_total",
    kind: Kind::Counter,
    labels: &[],
    help: "Reconcile passes that could not run.",
};

pub(crate) const OF_THE_ZONE: [Own; 6] = [ERRORS, RECLAIMED, SERIES, ZONE_SIZE, ZONE_USED, ZONE_STALLED];
/// Only a reader that flushes declares these.
pub(crate) const OF_THE_FLUSH: [Own; 7] =
    [STORE_UP, BACKLOG, LAST_FLUSH, SHIPPED, SINK_ERRORS, DRIFT, MISSED];

/// The `reason` label of [`ERRORS`].
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    BadValue,
    SeriesLimit,
    ZoneFull,
    LabelCount,
    EventsWaiting,
    StoreRefused,
}

impl Reason {
    pub(crate) const ALL: [Reason; 6] = [
        Reason::BadValue,
        Reason::SeriesLimit,
        Reason::ZoneFull,
        Reason::LabelCount,
        Reason::EventsWaiting,
        Reason::StoreRefused,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Reason::BadValue => "bad_value",
            Reason::SeriesLimit => "series_limit",
            Reason::ZoneFull => "zone_full",
            Reason::LabelCount => "label_count",
            Reason::EventsWaiting => "event_limit",
            Reason::StoreRefused => "store_refused",
        }
    }

    /// What happened to such writes, and what to change.
    pub(crate) fn advice(self, is_usage: bool) -> &'static str {
        match self {
            Reason::BadValue if is_usage => "had no whole number, or a name that cannot be kept",
            Reason::SeriesLimit if is_usage => "met max_tenants or max_resources, and went to _overflow",
            Reason::ZoneFull if is_usage => {
                "found the zone full, and went to _overflow; raise the shm_zone size"
            }
            Reason::BadValue => "had no usable number; check the metric's value",
            Reason::SeriesLimit => "met max_series; raise it, set expire, or drop a label",
            Reason::ZoneFull => "found the zone full; raise the shm_zone size, set expire, or drop a label",
            Reason::LabelCount => "had the wrong number of label values; fix the call",
            Reason::EventsWaiting => {
                "were dropped, as too many events wait; check the store, give it a sink, or raise the shm_zone size"
            }
            Reason::StoreRefused => {
                "were refused by the store and are not in its rows; check the metric's value"
            }
        }
    }
}
