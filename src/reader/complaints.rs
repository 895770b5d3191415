//! Logging what goes wrong for writers, who only count it.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::Counter;
use crate::catalogue::Catalogue;
use crate::metrics::own::Reason;
use crate::usage::ERROR_NAME;

/// The least time between two lines about one thing.
const QUIET: Duration = Duration::from_secs(10);

/// Keeps the log from flooding with lines about one thing.
#[derive(Default)]
pub(crate) struct Throttle(Option<Instant>);

impl Throttle {
    /// Whether a line may be written now.
    pub(crate) fn admits(&mut self) -> bool {
        let admitted = self.0.is_none_or(|at| at.elapsed() >= QUIET);
        if admitted {
            self.0 = Some(Instant::now());
        }
        admitted
    }
}

type Counts = [u64; Reason::ALL.len()];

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
        self.told.retain(|name, _| name == ERROR_NAME || catalogue.find(name).is_some());
        for name in names(catalogue) {
            let now = counts(&self.errors, name);
            let (before, throttle) = self.told.entry(name.into()).or_default();
            if now == *before || !throttle.admits() {
                continue;
            }
            let news: Vec<String> = (Reason::ALL.iter().zip(now).zip(*before))
                .filter(|&((_, now), before)| now > before)
                .map(|((reason, now), before)| {
                    format!(
                        "{}: {} writes {}",
                        reason.label(),
                        now - before,
                        reason.advice(name == ERROR_NAME)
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
        if !pids.is_empty() && self.told_of_stall.admits() {
            log::warn!("reclaim waits for the processes {pids:?}, stopped in a write; continue or kill them");
        }
    }
}

fn names(catalogue: &Catalogue) -> impl Iterator<Item = &str> {
    catalogue.metrics.iter().map(|listed| listed.shape.name.as_str()).chain([ERROR_NAME])
}

fn counts(errors: &Counter, metric: &str) -> Counts {
    Reason::ALL.map(|reason| errors.get([metric, reason.label()]).unwrap_or(0.0) as u64)
}
