//! The built-in metrics, which this crate keeps about the zone, the writes to it, and the flush.
//!
//! This file only defines their names, labels and help texts. Each scrape computes the gauges about the zone
//! afresh. The other built-in metrics are stored in the zone like the metrics that the program using this
//! crate declares.

use super::spec::Spec;
use crate::format::kind::Kind;

/// The definition of one built-in metric.
pub(crate) struct SelfMetric {
    /// The metric's name without the prefix, which is `shmeter_` unless the program chooses another.
    name: &'static str,
    pub(crate) kind: Kind,
    labels: &'static [&'static str],
    pub(crate) help: &'static str,
}

impl SelfMetric {
    /// Returns the metric's full name.
    pub(crate) fn name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.name)
    }

    /// Returns the spec with which to declare the metric. The spec is [essential](Spec::essential), which
    /// lets the metric use the zone's reserved space, so that trouble is still reported when the rest of the
    /// zone is full.
    pub(crate) fn spec(&self, prefix: &str) -> Spec {
        Spec::new(self.name(prefix)).help(self.help).labels(self.labels.iter().copied()).essential()
    }
}

/// The built-in metrics that every zone has.
pub(crate) const ZONE_METRICS: [SelfMetric; 6] =
    [ERRORS, RECLAIMED, SERIES, ZONE_SIZE, ZONE_USED, ZONE_STALLED];

/// The built-in metrics about flushing, shipping and the ledger. A reader declares them only if it flushes to
/// a store.
pub(crate) const FLUSH_METRICS: [SelfMetric; 7] =
    [STORE_UP, FLUSH_BACKLOG, LAST_FLUSH, SHIPPED_ROWS, SINK_ERRORS, USAGE_DRIFT, RECONCILE_MISSED];

pub(crate) const ERRORS: SelfMetric = SelfMetric {
    name: "metric_errors_total",
    kind: Kind::Counter,
    labels: &["metric", "reason"],
    help: "Writes that were dropped or went to an overflow series.",
};

pub(crate) const RECLAIMED: SelfMetric = SelfMetric {
    name: "series_reclaimed_total",
    kind: Kind::Counter,
    labels: &["metric"],
    help: "Expired and deleted series whose space in the zone has been freed.",
};

/// Only a process that has a limiter declares this, and a user's metric may take its name.
pub(crate) const LIMIT_OVERFLOWS: SelfMetric = SelfMetric {
    name: "limit_overflows_total",
    kind: Kind::Counter,
    labels: &["zone"],
    help: "Requests whose key found no room in a limit, and which were limited together as one key.",
};

pub(crate) const SERIES: SelfMetric =
    SelfMetric { name: "series", kind: Kind::Gauge, labels: &["metric"], help: "Live series." };

pub(crate) const ZONE_SIZE: SelfMetric =
    SelfMetric { name: "zone_size_bytes", kind: Kind::Gauge, labels: &[], help: "The size of the zone." };

pub(crate) const ZONE_USED: SelfMetric = SelfMetric {
    name: "zone_used_bytes",
    kind: Kind::Gauge,
    labels: &[],
    help: "Bytes that series and their share of the index use. The zone is full when this equals its size.",
};

pub(crate) const ZONE_STALLED: SelfMetric = SelfMetric {
    name: "zone_stalled_writers",
    kind: Kind::Gauge,
    labels: &[],
    help: "Threads of any process that are stopped in the middle of a write, and so delay reclaim.",
};

pub(crate) const STORE_UP: SelfMetric = SelfMetric {
    name: "store_up",
    kind: Kind::Gauge,
    labels: &[],
    help: "0 if the last flush failed, and otherwise 1.",
};

pub(crate) const FLUSH_BACKLOG: SelfMetric = SelfMetric {
    name: "flush_backlog_bytes",
    kind: Kind::Gauge,
    labels: &[],
    help: "Bytes of changes that are queued in the zone until the store has accepted them.",
};

pub(crate) const LAST_FLUSH: SelfMetric = SelfMetric {
    name: "flush_last_success_timestamp_seconds",
    kind: Kind::Gauge,
    labels: &[],
    help: "Everything that was written before this time is in the store.",
};

pub(crate) const SHIPPED_ROWS: SelfMetric = SelfMetric {
    name: "shipped_rows_total",
    kind: Kind::Counter,
    labels: &["metric"],
    help: "Rows from this host that the sink has accepted.",
};

pub(crate) const SINK_ERRORS: SelfMetric = SelfMetric {
    name: "sink_errors_total",
    kind: Kind::Counter,
    labels: &["metric"],
    help: "Attempts to ship rows that failed, in the sink or in the store.",
};

pub(crate) const USAGE_DRIFT: SelfMetric = SelfMetric {
    name: "usage_drift_corrections_total",
    kind: Kind::Counter,
    labels: &[],
    help: "Amounts in the usage ledger that its periodic check found wrong and corrected.",
};

pub(crate) const RECONCILE_MISSED: SelfMetric = SelfMetric {
    name: "usage_reconcile_missed_total",
    kind: Kind::Counter,
    labels: &[],
    help: "Periodic checks of the usage ledger that could not run.",
};

/// This metric is newer than the first release, so a user's metric may take its name.
pub(crate) const MISSING_INSTANCES: SelfMetric = SelfMetric {
    name: "usage_missing_instances",
    kind: Kind::Gauge,
    labels: &[],
    help: "Other hosts that are expected in the usage ledger, and are not there.",
};

/// This metric too is newer than the first release.
pub(crate) const QUOTA_FAULTS: SelfMetric = SelfMetric {
    name: "quota_faults",
    kind: Kind::Gauge,
    labels: &["quota", "fault"],
    help: "1 while a quota's totals cannot be read from the ledger, or do not fit in the zone.",
};

/// The `metric` label under which [`ERRORS`] counts data that the store has lost, whichever metric it was of.
pub(crate) const STORE_METRIC_LABEL: &str = "store";

/// The built-in metrics about each target of a push. A reader declares them only if it pushes, and a user's metric
/// may take their names.
pub(crate) const PUSH_METRICS: [SelfMetric; 5] =
    [PUSH_UP, PUSH_LAST_SUCCESS, PUSH_BACKLOG, PUSH_SAMPLES, PUSH_ERRORS];

pub(crate) const PUSH_UP: SelfMetric = SelfMetric {
    name: "push_up",
    kind: Kind::Gauge,
    labels: &["target"],
    help: "0 from a failed request to the target until a whole push has been accepted, and then 1.",
};

pub(crate) const PUSH_LAST_SUCCESS: SelfMetric = SelfMetric {
    name: "push_last_success_timestamp_seconds",
    kind: Kind::Gauge,
    labels: &["target"],
    help: "When the values of the last wholly accepted push were read.",
};

pub(crate) const PUSH_BACKLOG: SelfMetric = SelfMetric {
    name: "push_backlog_bytes",
    kind: Kind::Gauge,
    labels: &["target"],
    help: "Bytes of requests that wait to be pushed.",
};

pub(crate) const PUSH_SAMPLES: SelfMetric = SelfMetric {
    name: "push_samples_total",
    kind: Kind::Counter,
    labels: &["target", "outcome"],
    help: "Pushed samples, by whether they were sent, rejected by the target, or dropped.",
};

pub(crate) const PUSH_ERRORS: SelfMetric = SelfMetric {
    name: "push_errors_total",
    kind: Kind::Counter,
    labels: &["target", "reason"],
    help: "Failed requests to a push target, and pushes that fell behind.",
};

/// Why a write could not be made as asked. This is the `reason` label of [`ERRORS`].
#[derive(Clone, Copy)]
pub(crate) enum ErrorReason {
    /// The number was unusable, such as NaN or a negative amount for a counter.
    BadValue,
    /// The write needed a new series, and the metric already had its maximum number of series.
    SeriesLimit,
    /// The write needed a new entry in the zone, such as a series or an event, and there was no room for it.
    ZoneFull,
    /// The write had more or fewer label values than the metric has labels.
    LabelCount,
    /// An event was dropped, because too many other events were waiting to be flushed or shipped.
    EventLimit,
    /// The store refused a change that the flush sent.
    StoreRefused,
}

impl ErrorReason {
    pub(crate) const ALL: [ErrorReason; 6] = [
        ErrorReason::BadValue,
        ErrorReason::SeriesLimit,
        ErrorReason::ZoneFull,
        ErrorReason::LabelCount,
        ErrorReason::EventLimit,
        ErrorReason::StoreRefused,
    ];

    /// Returns the value of the `reason` label.
    pub(crate) fn label(self) -> &'static str {
        match self {
            ErrorReason::BadValue => "bad_value",
            ErrorReason::SeriesLimit => "series_limit",
            ErrorReason::ZoneFull => "zone_full",
            ErrorReason::LabelCount => "label_count",
            ErrorReason::EventLimit => "event_limit",
            ErrorReason::StoreRefused => "store_refused",
        }
    }
}
