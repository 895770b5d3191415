//! The work for upstreams that belongs to no request: creating the peers and each thread's client, keeping
//! the peers' gauges up to date, running health checks, and resolving the servers' host names again.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A thread's *client* holds its
//! connections to the peers.

use std::collections::HashSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use http::Extensions;
use shmeter_pingora::builtin;
use tokio::task::JoinSet;

use super::balancer::LoadBalancer;
use super::client::UpstreamClient;
use super::health_check::HealthCheck;
use super::health_table::HealthTable;
use super::peer::HealthTracking;
use super::{resolver, series};
use crate::http::{Service, ServiceContext, ServiceError};

/// How many idle connections the upstreams that have no `keepalive` add, all together, to each thread's pool.
const DEFAULT_IDLE_CONNECTIONS: usize = 1024;
/// How often each peer's gauge is brought up to date.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// All of a conf's upstreams.
pub(crate) struct UpstreamService {
    pub(crate) balancers: Vec<Arc<LoadBalancer>>,
    pub(crate) health_checks: Vec<HealthCheck>,
    /// The `upstream` labels under which requests count if their host is none of the `balancers`.
    pub(crate) dynamic_labels: Vec<Arc<str>>,
    /// Used by the master, to reset the peers' health once for this conf.
    health_reset: Once,
}

impl UpstreamService {
    /// Creates a service that has no upstreams yet.
    pub(crate) fn new() -> UpstreamService {
        UpstreamService {
            balancers: Vec::new(),
            health_checks: Vec::new(),
            dynamic_labels: Vec::new(),
            health_reset: Once::new(),
        }
    }

    /// Does every peer's periodic work, until the future is dropped.
    async fn refresh_peers(&self) {
        let mut was_shared = true;
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            let mut is_shared = true;
            for balancer in &self.balancers {
                for peer in balancer.peers().all() {
                    is_shared &= peer.refresh();
                }
            }
            if was_shared && !is_shared {
                log::warn!("the zone is full, so each writer tracks some upstream servers' health by itself");
            } else if is_shared && !was_shared {
                log::info!("the writers share the health of all upstream servers again");
            }
            was_shared = is_shared;
        }
    }

    /// Returns the size of a thread's pool of idle connections. The upstreams share the pool, and each
    /// `keepalive` adds to its size.
    fn max_idle_connections(&self) -> usize {
        let keepalives = || self.balancers.iter().map(|balancer| balancer.conf.keepalive);
        let requested: usize = keepalives().flatten().map(|count| count as usize).sum();
        // The default is added once if any upstream has no `keepalive`, or if there are no upstreams.
        let needs_default = requested == 0
            || !self.dynamic_labels.is_empty()
            || keepalives().any(|keepalive| keepalive.is_none());
        if needs_default { requested + DEFAULT_IDLE_CONNECTIONS } else { requested }
    }
}

#[async_trait]
impl Service for UpstreamService {
    fn remove_stale_series(&self, context: &ServiceContext) -> Result<(), ServiceError> {
        // The first call is when this conf takes effect. Later calls, such as after a reload that has failed,
        // must not bring failed servers back into use.
        if !self.balancers.is_empty() {
            self.health_reset.call_once(|| HealthTable::open(context.metrics.zone()).reset());
        }
        Ok(series::remove_unconfigured(context, &self.balancers, &self.dynamic_labels)?)
    }

    fn start(&self, context: &ServiceContext) -> Result<(), ServiceError> {
        let metrics = &context.metrics;
        let up_gauge = if context.has_builtin_metrics {
            Some(metrics.gauge(builtin::UPSTREAM_UP.spec(metrics))?)
        } else {
            None
        };
        if self.balancers.is_empty() {
            return Ok(());
        }
        let table = HealthTable::open(metrics.zone());
        let checked: HashSet<_> =
            self.health_checks.iter().map(|check| Arc::as_ptr(&check.balancer)).collect();
        for balancer in &self.balancers {
            let has_health_check = checked.contains(&Arc::as_ptr(balancer));
            balancer.start(HealthTracking {
                table: table.clone(),
                up_gauge: up_gauge.clone(),
                has_health_check,
            });
        }
        Ok(())
    }

    fn init_thread(&self, state: &mut Extensions) {
        state.insert(Arc::new(UpstreamClient::new(self.max_idle_connections())));
    }

    async fn run(&'static self, context: ServiceContext) {
        let mut tasks = JoinSet::new();
        if !self.balancers.is_empty() {
            tasks.spawn(self.refresh_peers());
        }
        for check in &self.health_checks {
            tasks.spawn(check.run());
        }
        for balancer in &self.balancers {
            if balancer.conf.has_host_names() {
                tasks.spawn(resolver::follow_host_names(balancer, &self.balancers, context.clone()));
            }
        }
        tasks.join_all().await;
    }
}
