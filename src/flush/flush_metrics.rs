//! The built-in metrics in which a flush reports on itself, such as `shmeter_store_up`.
//!
//! They are ordinary series in the zone. So any reader can scrape them, although only the reader that
//! flushes writes them.

use parking_lot::Mutex;

use crate::metrics::self_metrics;
use crate::store::Millis;
use crate::util::throttle::Throttle;
use crate::{Counter, Error, Gauge, Metrics};

/// Handles on the built-in metrics of the flush, of shipping and of the usage ledger.
pub(crate) struct FlushMetrics {
    /// 0 while the store fails at any part of the flush, even a single metric, and otherwise 1.
    store_up: Gauge,
    /// How many bytes of changes wait in the journal, the zone's queue for the store.
    backlog_bytes: Gauge,
    /// The Unix time, in seconds, before which every write has reached the store. It is 0 at first.
    flushed_through_seconds: Gauge,
    /// The rows that the sink has accepted, by metric.
    pub(crate) shipped_rows: Counter,
    /// The shipments that failed, in the sink or in the store, by metric.
    pub(crate) sink_errors: Counter,
    /// The periodic checks of the usage ledger that could not run.
    pub(crate) reconcile_missed: Counter,
    /// The *drift*: errors in the usage ledger that were found and corrected, such as a tenant's total that
    /// differed from the sum over its resources.
    usage_drift: Counter,
    /// Limits how often drift is logged. It needs a lock because two threads can find drift: the one that
    /// reclaims series, and the one that checks the ledger.
    drift_log: Mutex<Throttle>,
}

impl FlushMetrics {
    /// Declares all of the metrics, whether or not the flush has a sink or a ledger.
    pub(super) fn declare(metrics: &Metrics) -> Result<FlushMetrics, Error> {
        let prefix = metrics.prefix();
        Ok(FlushMetrics {
            store_up: metrics.gauge(self_metrics::STORE_UP.spec(prefix))?,
            backlog_bytes: metrics.gauge(self_metrics::FLUSH_BACKLOG.spec(prefix))?,
            flushed_through_seconds: metrics.gauge(self_metrics::LAST_FLUSH.spec(prefix))?,
            shipped_rows: metrics.counter(self_metrics::SHIPPED_ROWS.spec(prefix))?,
            sink_errors: metrics.counter(self_metrics::SINK_ERRORS.spec(prefix))?,
            reconcile_missed: metrics.counter(self_metrics::RECONCILE_MISSED.spec(prefix))?,
            usage_drift: metrics.counter(self_metrics::USAGE_DRIFT.spec(prefix))?,
            drift_log: Mutex::default(),
        })
    }

    pub(crate) fn set_store_up(&self) {
        self.store_up.set((), 1.0);
    }

    pub(super) fn set_store_down(&self) {
        self.store_up.set((), 0.0);
    }

    pub(crate) fn is_store_up(&self) -> bool {
        self.store_up.get(()) == Some(1.0)
    }

    pub(crate) fn backlog_bytes(&self) -> u64 {
        self.backlog_bytes.get(()).unwrap_or(0.0) as u64
    }

    pub(super) fn set_backlog_bytes(&self, bytes: u64) {
        self.backlog_bytes.set((), bytes as f64);
    }

    /// Reports that everything written before `time` is in the store.
    pub(super) fn set_flushed_through(&self, time: Millis) {
        self.flushed_through_seconds.set((), time.0 as f64 / 1000.0);
    }

    /// Returns the time before which every write is in the store, or `None` if no reader of this zone
    /// has completed a flush.
    pub(crate) fn flushed_through(&self) -> Option<Millis> {
        let seconds = self.flushed_through_seconds.get(())?;
        if seconds == 0.0 {
            return None;
        }
        Some(Millis((seconds * 1000.0).round() as i64))
    }

    /// Adds `corrections` to the count of drift, and logs `problem`, which says what was wrong.
    pub(crate) fn record_drift(&self, corrections: u64, problem: &str) {
        self.usage_drift.inc_by((), corrections);
        if corrections > 0 && self.drift_log.lock().allow() {
            log::warn!("usage: {problem}, which has been put right");
        }
    }
}
