//! Logging what goes wrong for writers, who only count it.

use rustc_hash::FxHashMap;

use crate::Counter;
use crate::format::catalogue::Catalogue;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::metrics::self_metrics::ErrorReason;
use crate::util::throttle::Throttle;

type Counts = [u64; ErrorReason::ALL.len()];

pub(super) struct Complaints {
    errors: Counter,
    /// Each metric's errors as of its last line.
    told: FxHashMap<String, (Counts, Throttle)>,
    told_of_stall: Throttle,
}

impl Complaints {
    /// Errors that have been counted so far are not logged.
    pub(super) fn new(errors: &Counter, catalogue: &Catalogue) -> Complaints {
        let told =
            names(catalogue).map(|name| (name.into(), (counts(errors, name), Throttle::default()))).collect();
        Complaints { errors: errors.clone(), told, told_of_stall: Throttle::default() }
    }

    pub(super) fn log_errors(&mut self, catalogue: &Catalogue) {
        self.told.retain(|name, _| name == USAGE_METRIC_LABEL || catalogue.find(name).is_some());
        for name in names(catalogue) {
            let now = counts(&self.errors, name);
            let (before, throttle) = self.told.entry(name.into()).or_default();
            if now == *before || !throttle.allow() {
                continue;
            }
            let news: Vec<String> = (ErrorReason::ALL.iter().zip(now).zip(*before))
                .filter(|&((_, now), before)| now > before)
                .map(|((reason, now), before)| {
                    format!(
                        "{}: {} writes {}",
                        reason.label(),
                        now - before,
                        advice(*reason, name == USAGE_METRIC_LABEL)
                    )
                })
                .collect();
            if !news.is_empty() {
                log::warn!("metric {name}: {}", news.join(". "));
            }
            *before = now;
        }
    }

    pub(super) fn log_stall(&mut self, pids: &[u32]) {
        if !pids.is_empty() && self.told_of_stall.allow() {
            log::warn!("reclaim waits for the processes {pids:?}, stopped in a write; continue or kill them");
        }
    }
}

fn names(catalogue: &Catalogue) -> impl Iterator<Item = &str> {
    catalogue.metrics.iter().map(|listed| listed.shape.name.as_str()).chain([USAGE_METRIC_LABEL])
}

fn counts(errors: &Counter, metric: &str) -> Counts {
    ErrorReason::ALL.map(|reason| errors.get([metric, reason.label()]).unwrap_or(0.0) as u64)
}

/// What happened to such writes, and what to change.
fn advice(reason: ErrorReason, is_usage: bool) -> &'static str {
    match reason {
        ErrorReason::BadValue if is_usage => "had no whole number, or a name that cannot be kept",
        ErrorReason::SeriesLimit if is_usage => "met max_tenants or max_resources, and went to _overflow",
        ErrorReason::ZoneFull if is_usage => {
            "found the zone full, and went to _overflow; raise the shm_zone size"
        }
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
