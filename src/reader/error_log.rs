//! Logging what goes wrong for writers.
//!
//! A write is on the path of a request, so a writer never logs. It only counts a failed write in
//! `shmeter_metric_errors_total`, by metric and reason. The reclaim loop watches those counts, and logs each
//! increase together with advice on what to change.
//!
//! The *catalogue* is the list of the metrics in the zone.

use rustc_hash::FxHashMap;

use crate::Counter;
use crate::format::catalogue::Catalogue;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::metrics::self_metrics::ErrorReason;
use crate::util::throttle::Throttle;

/// One metric's errors, with a count for each of [`ErrorReason::ALL`] in that order.
type ErrorCounts = [u64; ErrorReason::ALL.len()];

/// What has been logged about one metric.
#[derive(Default)]
struct MetricLog {
    /// The metric's errors as of the latest line that was logged about it.
    logged_counts: ErrorCounts,
    /// Limits how often a line is logged about the metric.
    throttle: Throttle,
}

/// Logs the errors that writers have counted, and the writers that keep reclaim waiting because they are
/// stopped in the middle of a write.
pub(super) struct ErrorLogger {
    /// The built-in counter of failed writes.
    errors: Counter,
    by_metric: FxHashMap<String, MetricLog>,
    stall_log: Throttle,
}

impl ErrorLogger {
    /// Creates a logger that leaves out the errors which have been counted so far.
    pub(super) fn new(errors: &Counter, catalogue: &Catalogue) -> ErrorLogger {
        let mut by_metric = FxHashMap::default();
        for name in metric_names(catalogue) {
            let log = MetricLog { logged_counts: read_counts(errors, name), throttle: Throttle::default() };
            by_metric.insert(name.to_owned(), log);
        }
        ErrorLogger { errors: errors.clone(), by_metric, stall_log: Throttle::default() }
    }

    /// Logs a line for each metric that has new errors. If a metric's previous line is too recent, its errors
    /// are left for a later call.
    pub(super) fn log_write_errors(&mut self, catalogue: &Catalogue) {
        self.by_metric.retain(|name, _| name == USAGE_METRIC_LABEL || catalogue.find(name).is_some());
        for name in metric_names(catalogue) {
            let counts = read_counts(&self.errors, name);
            let metric_log = self.by_metric.entry(name.into()).or_default();
            if counts == metric_log.logged_counts || !metric_log.throttle.allow() {
                continue;
            }
            let increases = describe_increases(name, &metric_log.logged_counts, &counts);
            if !increases.is_empty() {
                log::warn!("metric {name}: {}", increases.join(". "));
            }
            metric_log.logged_counts = counts;
        }
    }

    /// Logs the processes that are stopped in the middle of a write, if there are any.
    pub(super) fn log_stalled_writers(&mut self, pids: &[u32]) {
        if !pids.is_empty() && self.stall_log.allow() {
            log::warn!("reclaim waits for the processes {pids:?}, stopped in a write; continue or kill them");
        }
    }
}

/// Returns every name under which errors are counted: that of each metric, and one that all the meters of the
/// usage ledger share.
fn metric_names(catalogue: &Catalogue) -> impl Iterator<Item = &str> {
    catalogue.metrics.iter().map(|metric| metric.shape.name.as_str()).chain([USAGE_METRIC_LABEL])
}

fn read_counts(errors: &Counter, metric: &str) -> ErrorCounts {
    ErrorReason::ALL.map(|reason| errors.get([metric, reason.label()]).unwrap_or(0.0) as u64)
}

/// Returns a sentence for each reason whose count has gone up. A count can also go down, if its series of
/// `shmeter_metric_errors_total` is deleted, and then gets no sentence.
fn describe_increases(metric: &str, before: &ErrorCounts, now: &ErrorCounts) -> Vec<String> {
    let mut sentences = Vec::new();
    for (index, reason) in ErrorReason::ALL.into_iter().enumerate() {
        let increase = now[index].saturating_sub(before[index]);
        if increase > 0 {
            let advice =
                if metric == USAGE_METRIC_LABEL { usage_advice(reason) } else { metric_advice(reason) };
            sentences.push(format!("{}: {increase} writes {advice}", reason.label()));
        }
    }
    sentences
}

/// Says what happened to a metric's failed writes, and what to change. The text follows "N writes".
fn metric_advice(reason: ErrorReason) -> &'static str {
    match reason {
        ErrorReason::BadValue => "had no usable number; check the metric's value",
        ErrorReason::SeriesLimit => "met max_series; raise it, set expire, or drop a label",
        ErrorReason::ZoneFull => "found the zone full; raise the shm_zone size, set expire, or drop a label",
        ErrorReason::LabelCount => "had the wrong number of label values; fix the call",
        ErrorReason::EventLimit => {
            "were dropped, as too many events wait; check the store, give it a sink, or raise the shm_zone size"
        }
        ErrorReason::StoreRefused => {
            "were refused by the store and are not in its rows; check the metric's value"
        }
    }
}

/// Does what [`metric_advice`] does, for writes to usage meters, which have other limits and settings.
fn usage_advice(reason: ErrorReason) -> &'static str {
    match reason {
        ErrorReason::BadValue => "had no whole number, or a name that cannot be kept",
        ErrorReason::SeriesLimit => "met max_tenants or max_resources, and went to _overflow",
        ErrorReason::ZoneFull => "found the zone full, and went to _overflow; raise the shm_zone size",
        _ => metric_advice(reason),
    }
}
