//! The work that a module (a feature of the `http` block) does apart from any request, such as keeping files
//! open or checking upstreams in the background.

use async_trait::async_trait;
use http::Extensions;
use shmeter::Metrics;
use shmeter_pingora::config::MetricsConf;

use crate::logs::OpenLogError;

/// What a service needs in order to declare and write metrics in the zone.
#[derive(Clone)]
pub(crate) struct ServiceContext {
    pub(crate) metrics: Metrics,
    /// Whether the built-in metrics about traffic are on. `builtin off` turns them off.
    pub(crate) has_builtin_metrics: bool,
    /// The conf's `builtin_buckets`, without which a built-in histogram must not be declared.
    pub(crate) builtin_buckets: Option<Vec<f64>>,
}

impl ServiceContext {
    pub(crate) fn new(metrics: &Metrics, conf: &MetricsConf) -> ServiceContext {
        ServiceContext {
            metrics: metrics.clone(),
            has_builtin_metrics: conf.builtin,
            builtin_buckets: conf.builtin_buckets.clone(),
        }
    }
}

/// Why a service cannot work with a conf.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ServiceError {
    #[error(transparent)]
    Log(#[from] OpenLogError),
    #[error(transparent)]
    Metrics(#[from] shmeter::Error),
}

/// A *service* is a module's hooks, which the master and the writers (the processes that proxy requests) call
/// at set points.
///
/// The master and each writer build the conf for themselves, so each has its own copy of a service. No hook
/// is called for a [`Program`](crate::Program) that serves requests with a Pingora proxy of its own.
#[async_trait]
pub(crate) trait Service: Send + Sync {
    /// Runs in the master before it starts workers with this conf. An error fails the start or the reload.
    fn check(&self) -> Result<(), ServiceError> {
        Ok(())
    }

    /// Removes from the zone the series that another conf created and this conf does not use, such as those
    /// of a deleted upstream. This runs in the master, at the start and after a reload, even one that failed.
    fn remove_stale_series(&self, _context: &ServiceContext) -> Result<(), ServiceError> {
        Ok(())
    }

    /// Runs in each writer before the writer serves requests. An error stops the writer.
    fn start(&self, _context: &ServiceContext) -> Result<(), ServiceError> {
        Ok(())
    }

    /// Runs once for each thread of a writer. Handlers on that thread find what this adds to `state` in
    /// [`ThreadContext::state`](super::ThreadContext::state).
    fn init_thread(&self, _state: &mut Extensions) {}

    /// Runs in the background in each writer. The future is dropped when the writer starts to drain, that is,
    /// to finish its open requests before it exits.
    async fn run(&'static self, _context: ServiceContext) {}

    /// Runs in each writer when log files have been rotated.
    fn reopen_files(&self) {}
}
