//! The built-in metrics that say how each target is doing, such as `shmeter_push_up`.
//!
//! They are ordinary series in the zone. So any reader can scrape them, although only the reader that pushes writes
//! them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use shmeter_shm::{Table, TableId};

use crate::format::catalogue::Catalogue;
use crate::metrics::labels::label_values;
use crate::metrics::self_metrics::{
    PUSH_BACKLOG, PUSH_ERRORS, PUSH_LAST_SUCCESS, PUSH_METRICS, PUSH_SAMPLES, PUSH_UP,
};
use crate::util::millis::Millis;
use crate::{Counter, Error, Gauge, Metrics, Overridable};

/// What has become of a sample.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Sent,
    /// The receiver has refused the sample for good.
    Rejected,
    /// The sample has been given up after failures that might have passed.
    Dropped,
}

/// Writes the series of one target.
pub(super) struct TargetStatus {
    /// The value of the `target` label.
    name: String,
    up: Overridable<Gauge>,
    last_success: Overridable<Gauge>,
    backlog_bytes: Overridable<Gauge>,
    samples: Overridable<Counter>,
    errors: Overridable<Counter>,
    is_muted: AtomicBool,
}

impl TargetStatus {
    pub(super) fn declare(metrics: &Metrics, name: String) -> Result<TargetStatus, Error> {
        let prefix = metrics.prefix();
        Ok(TargetStatus {
            name,
            up: metrics.overridable_gauge(PUSH_UP.spec(prefix))?,
            last_success: metrics.overridable_gauge(PUSH_LAST_SUCCESS.spec(prefix))?,
            backlog_bytes: metrics.overridable_gauge(PUSH_BACKLOG.spec(prefix))?,
            samples: metrics.overridable_counter(PUSH_SAMPLES.spec(prefix))?,
            errors: metrics.overridable_counter(PUSH_ERRORS.spec(prefix))?,
            is_muted: AtomicBool::new(false),
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Creates the counts of samples at 0, so that a query can see the first loss as an increase.
    pub(super) fn begin(&self) {
        for outcome in [Outcome::Sent, Outcome::Rejected, Outcome::Dropped] {
            self.count_samples(outcome, 0);
        }
    }

    /// Stops all writing. From then on the series belong to the next reader, which may have other targets.
    pub(super) fn mute(&self) {
        self.is_muted.store(true, Relaxed);
    }

    /// Records that all of the push which `began` at that time has been accepted.
    pub(super) fn record_success(&self, began: Millis) {
        self.set(&self.last_success, began.0 as f64 / 1000.0);
        self.set(&self.up, 1.0);
    }

    /// Records a request that has failed, wholly or in part.
    pub(super) fn record_failure(&self, reason: &str) {
        self.count_error(reason);
        self.set(&self.up, 0.0);
    }

    pub(super) fn count_error(&self, reason: &str) {
        self.count(&self.errors, reason, 1);
    }

    pub(super) fn count_samples(&self, outcome: Outcome, count: u64) {
        let outcome = match outcome {
            Outcome::Sent => "sent",
            Outcome::Rejected => "rejected",
            Outcome::Dropped => "dropped",
        };
        self.count(&self.samples, outcome, count);
    }

    pub(super) fn set_backlog_bytes(&self, bytes: usize) {
        self.set(&self.backlog_bytes, bytes as f64);
    }

    fn set(&self, gauge: &Overridable<Gauge>, value: f64) {
        if let Some(gauge) = self.writable(gauge) {
            gauge.set([&self.name], value);
        }
    }

    fn count(&self, counter: &Overridable<Counter>, second_label: &str, amount: u64) {
        if let Some(counter) = self.writable(counter) {
            counter.inc_by([self.name.as_str(), second_label], amount);
        }
    }

    fn writable<'a, M>(&self, metric: &'a Overridable<M>) -> Option<&'a M> {
        metric.get().filter(|_| !self.is_muted.load(Relaxed))
    }
}

/// Deletes the series of every target that is not among `current_names`. Otherwise a target that was down when it
/// was taken out of the conf would show as down for ever. This walks the zone only if the zone has such metrics.
pub(super) fn forget_former_targets(metrics: &Metrics, current_names: &[&str]) -> Result<(), Error> {
    let view = metrics.zone().view();
    let catalogue = Catalogue::read(&view)?;
    let mut tables: FxHashMap<TableId, Table> = FxHashMap::default();
    for definition in &PUSH_METRICS {
        // The help text tells a built-in metric from a user's metric that has taken the name.
        if let Some(metric) = catalogue.find(&definition.name(metrics.prefix()))
            && metric.help == definition.help
            && metric.series.records > 0
            && let Some(table) = metrics.zone().open_table(&metric.series)
        {
            tables.insert(table.id(), table);
        }
    }
    if tables.is_empty() {
        return Ok(());
    }
    view.for_each(|entry| {
        let Some(table) = tables.get(&entry.table()) else { return };
        let values: Vec<String> = label_values(entry).collect();
        if values.first().is_some_and(|target| !current_names.contains(&target.as_str())) {
            table.delete(&values);
        }
    })?;
    Ok(())
}
