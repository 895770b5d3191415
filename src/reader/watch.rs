//! The `watch` thread, which looks for faults that make no call to the store fail.
//!
//! - The store has lost data that it had acknowledged, or Redis is evicting keys.
//! - A host that the usage ledger is told to expect is not in the ledger.
//!
//! The thread runs in every reader of a zone, so that each can say what is wrong. Only the *active* reader, the
//! one that flushes the zone, writes the built-in metrics and repairs what can be repaired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::flush::context::FlushContext;
use crate::flush::lifecycle::Stage;
use crate::metrics::self_metrics::{self, STORE_METRIC_LABEL};
use crate::store::Store;
use crate::store::health::StoreHealth;
use crate::util::throttle::Throttle;
use crate::util::watchdog;
use crate::{Error, Gauge, Overridable};

/// The time between two checks is the flush's interval, within these bounds.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// For how long a loss or an eviction stays among the warnings.
const WARNING_DURATION: Duration = Duration::from_secs(600);

/// The settings and the findings of the `watch` thread.
pub(super) struct StoreWatch {
    context: Arc<FlushContext>,
    /// The names of the other hosts that should be in the usage ledger.
    expected_instances: Vec<String>,
    missing_instances_gauge: Overridable<Gauge>,
    findings: Mutex<Findings>,
}

#[derive(Default)]
struct Findings {
    /// The store's latest report.
    health: StoreHealth,
    last_loss_at: Option<Instant>,
    last_eviction_at: Option<Instant>,
    /// Whether keys have been evicted since this host last resent what it can.
    awaits_repair: bool,
    /// Limits the repairs after evictions, which may go on all the time.
    repair_throttle: Throttle,
    missing_instances: Vec<String>,
}

impl StoreWatch {
    pub(super) fn new(
        context: Arc<FlushContext>,
        expected_instances: &[String],
    ) -> Result<StoreWatch, Error> {
        // This host is left out. If it cannot reach the ledger, its flush reports that.
        let other_instances = expected_instances.iter().filter(|name| **name != context.settings.instance);
        let gauge_spec = self_metrics::MISSING_INSTANCES.spec(context.metrics.prefix());
        Ok(StoreWatch {
            expected_instances: other_instances.cloned().collect(),
            missing_instances_gauge: context.metrics.overridable_gauge(gauge_spec)?,
            context,
            findings: Mutex::default(),
        })
    }

    /// Describes each current or recent threat to the data in the store, in a sentence for an operator.
    pub(super) fn warnings(&self) -> Vec<String> {
        let findings = self.findings.lock();
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| time.elapsed() < WARNING_DURATION);
        let minutes = WARNING_DURATION.as_secs() / 60;

        let mut warnings = Vec::new();
        if is_recent(findings.last_loss_at) {
            warnings.push(format!(
                "Redis has lost data in the last {minutes} minutes, so counts may be missing."
            ));
        }
        if is_recent(findings.last_eviction_at) {
            warnings.push(format!(
                "Redis has evicted keys in the last {minutes} minutes, so counts may be missing or doubled."
            ));
        }
        if let Some(policy) = &findings.health.unsafe_eviction_policy {
            warnings.push(format!(
                "Redis has maxmemory-policy {policy}, which can delete counts. Set noeviction."
            ));
        }
        warnings
    }

    /// Returns the other hosts that are expected in the usage ledger, and were not there at the last check.
    pub(super) fn missing_instances(&self) -> Vec<String> {
        self.findings.lock().missing_instances.clone()
    }

    /// The body of the thread. It returns when the flush stops.
    pub(super) fn run(&self, store: &dyn Store) {
        let lifecycle = &self.context.lifecycle;
        let interval = self.context.settings.interval.clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL);
        // A memory store is empty until this process becomes the active reader.
        if !store.capabilities().shared {
            lifecycle.wait_for_start();
        }
        while let stage @ (Stage::Standby | Stage::Running) = lifecycle.stage() {
            let is_active = stage == Stage::Running;
            self.check_for_lost_data(store, is_active);
            self.check_instances(store, is_active);
            lifecycle.wait_until(interval, |new_stage| new_stage != stage);
        }
    }

    /// Counts the losses and evictions since the last check. The store itself has logged them.
    fn check_for_lost_data(&self, store: &dyn Store, is_active: bool) {
        let health = watchdog::waiting(|| store.check_health());
        let mut findings = self.findings.lock();
        let losses = health.data_losses.saturating_sub(findings.health.data_losses);
        let evictions = health.evicted_keys.saturating_sub(findings.health.evicted_keys);
        findings.health = health;
        if losses > 0 {
            findings.last_loss_at = Some(Instant::now());
        }
        if evictions > 0 {
            findings.last_eviction_at = Some(Instant::now());
            findings.awaits_repair = true;
        }
        if !is_active {
            return;
        }

        let needs_repair = losses > 0 || (findings.awaits_repair && findings.repair_throttle.allow());
        if needs_repair {
            findings.awaits_repair = false;
        }
        drop(findings);

        for (reason, count) in [("data_lost", losses), ("keys_evicted", evictions)] {
            if count > 0 {
                self.context.metrics.errors.inc_by([STORE_METRIC_LABEL, reason], count);
            }
        }
        if needs_repair {
            // Lost counts cannot be sent again, but the list of metrics and the values of gauges can.
            self.context.assume_store_lost_data();
        }
    }

    fn check_instances(&self, store: &dyn Store, is_active: bool) {
        // While the store is down, the last findings stand.
        let Some(missing) = self.find_missing_instances(store) else { return };
        let missed_before = std::mem::replace(&mut self.findings.lock().missing_instances, missing.clone());
        if is_active && let Some(gauge) = self.missing_instances_gauge.get() {
            gauge.set((), missing.len() as f64);
        }

        if missing.iter().any(|name| !missed_before.contains(name)) {
            log::warn!(
                "usage: the expected instances {missing:?} are not in the ledger, so no day is complete; \
                 they are stopped, or have not reached the store since they started"
            );
        } else if missing.is_empty() && !missed_before.is_empty() {
            log::info!("usage: every expected instance is in the ledger");
        }
    }

    /// Returns the expected hosts that the ledger lacks, or `None` if the ledger cannot be read.
    fn find_missing_instances(&self, store: &dyn Store) -> Option<Vec<String>> {
        if self.expected_instances.is_empty() {
            return Some(Vec::new());
        }
        let ledger = store.usage_ledger()?;
        let listed = watchdog::waiting(|| ledger.head()).ok()?.instances;
        Some(self.expected_instances.iter().filter(|name| !listed.contains_key(*name)).cloned().collect())
    }
}
