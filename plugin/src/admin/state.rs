//! The state that all of the admin server's handlers share.

use std::io;
use std::sync::Arc;

use shmeter::{FlushHandle, Metrics, Scraper};
use tokio::sync::watch;

use super::cache::TtlCache;
use super::error::ApiError;
use super::executor::ScrapeExecutor;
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
    /// Creates the state. Fails if the executor's thread cannot be started.
    pub(super) fn new(
        conf: &'static Conf,
        metrics: Metrics,
        scraper: Scraper,
        flush: FlushHandle,
        workers: watch::Receiver<WorkerList>,
    ) -> io::Result<AdminState> {
        Ok(AdminState {
            conf,
            workers,
            executor: ScrapeExecutor::spawn(metrics, scraper)?,
            store: StoreReader::new(flush),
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

    /// Returns the conf's `usage` block, without which the usage endpoints answer 404.
    pub(super) fn usage_conf(&self) -> Result<&'static UsageConf, ApiError> {
        self.conf.usage.as_ref().ok_or(ApiError::NoUsageBlock)
    }
}
