//! The state that all of the admin server's handlers share.

use std::sync::{Arc, Weak};

use shmeter::{FlushHandle, Metrics, Scraper};
use tokio::sync::watch;

use super::cache::TtlCache;
use super::error::{ApiError, StartError};
use super::executor::ScrapeExecutor;
use super::monitor::Monitor;
use super::ranking::{self, Ranking};
use super::snapshot::{self, ZoneSnapshot};
use super::store_reader::StoreReader;
use super::workers::WorkerList;
use crate::config::Conf;
use crate::config::UsageConf;

/// What a handler needs to answer a request.
pub(super) struct AdminState {
    /// The conf, of which the admin server reads the `metrics`, `store` and `usage` blocks.
    pub(super) conf: &'static Conf,
    /// The current list of worker processes.
    pub(super) workers: watch::Receiver<WorkerList>,
    /// Runs all work that walks the zone (the shared-memory file that holds the metrics).
    pub(super) executor: ScrapeExecutor,
    /// Runs all work that calls the store (memory or Redis, to which the zone is flushed).
    pub(super) store: StoreReader,
    /// Works out the current faults, and keeps the history.
    pub(super) monitor: Arc<Monitor>,
    /// The latest ranking of tenants by usage.
    pub(super) ranking_cache: Arc<TtlCache<Ranking>>,
    /// The latest snapshot of the zone, which has every metric's number of series and the values of the
    /// built-in metrics.
    snapshot_cache: Arc<TtlCache<ZoneSnapshot>>,
}

/// How up to date a snapshot of the zone must be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    /// The snapshot must show every write that finished before it was asked for.
    Current,
    /// A cached snapshot, less than a second old, is good enough.
    Cached,
}

impl AdminState {
    /// Creates the state, which takes one walk of the zone.
    pub(super) fn new(
        conf: &'static Conf,
        metrics: Metrics,
        scraper: Scraper,
        flush: FlushHandle,
        workers: watch::Receiver<WorkerList>,
    ) -> Result<AdminState, StartError> {
        let store = StoreReader::new(flush);
        // This snapshot is taken before the reader reports that it is ready, so that the monitor misses nothing
        // that happens afterwards.
        let first_snapshot = ZoneSnapshot::take(&metrics, &conf.metrics)?;
        let monitor = Arc::new(Monitor::new(conf, workers.clone(), store.flush.clone(), first_snapshot));
        Ok(AdminState {
            conf,
            workers,
            executor: ScrapeExecutor::spawn(metrics, scraper)?,
            store,
            monitor,
            ranking_cache: Arc::new(TtlCache::new(ranking::MAX_TTL)),
            snapshot_cache: Arc::new(TtlCache::new(snapshot::MAX_TTL)),
        })
    }

    /// Returns a snapshot of the zone, walking the zone unless a cached snapshot will do.
    pub(super) async fn snapshot(&self, freshness: Freshness) -> Result<Arc<ZoneSnapshot>, ApiError> {
        let cache = self.snapshot_cache.clone();
        let conf = &self.conf.metrics;
        let job = move |metrics: &Metrics| {
            if freshness == Freshness::Current {
                cache.clear();
            }
            cache.get_or_compute(|| ZoneSnapshot::take(metrics, conf))
        };
        let snapshot = self.executor.run(job).await?;
        snapshot.map_err(|_| ApiError::ZoneUnreadable)
    }

    /// Has the monitor take a sample at each of its intervals, until the state has been dropped.
    ///
    /// A change of the workers also causes a sample. The history then has the last requests before a shutdown,
    /// and little is left out when one reader takes over from another.
    pub(super) async fn keep_sampling(state: Weak<AdminState>, mut workers: watch::Receiver<WorkerList>) {
        while let Some(interval) = state.upgrade().map(|state| state.monitor.interval()) {
            tokio::select! {
                () = tokio::time::sleep(interval) => {}
                Ok(()) = workers.changed() => {}
            }
            let Some(state) = state.upgrade() else { return };
            let monitor = state.monitor.clone();
            let sample = move |metrics: &Metrics| monitor.sample(metrics);
            // The executor logs why a job fails. A failed sample shows as a gap in the history.
            let _ = state.executor.run(sample).await;
        }
    }

    /// Returns the conf's `usage` block, without which the usage endpoints answer 404.
    pub(super) fn usage_conf(&self) -> Result<&'static UsageConf, ApiError> {
        self.conf.usage.as_ref().ok_or(ApiError::NoUsageBlock)
    }
}
