//! The work for upstreams that belongs to no request: creating the peers and each thread's client, running
//! health checks, and resolving the servers' host names again from time to time.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A thread's *client* holds its
//! connections to the peers.

use std::sync::Arc;

use async_trait::async_trait;
use http::Extensions;
use shmeter_pingora::builtin;
use tokio::task::JoinSet;

use super::balancer::LoadBalancer;
use super::client::UpstreamClient;
use super::health_check::HealthCheck;
use super::{resolver, series};
use crate::http::{Service, ServiceContext, ServiceError};

/// How many idle connections the upstreams that have no `keepalive` add, all together, to each thread's pool.
const DEFAULT_IDLE_CONNECTIONS: usize = 1024;

/// All of a conf's upstreams.
pub(crate) struct UpstreamService {
    pub(crate) balancers: Vec<Arc<LoadBalancer>>,
    pub(crate) health_checks: Vec<HealthCheck>,
}

impl UpstreamService {
    /// Returns the size of a thread's pool of idle connections. The upstreams share the pool, and each
    /// `keepalive` adds to its size.
    fn max_idle_connections(&self) -> usize {
        let keepalives = || self.balancers.iter().map(|balancer| balancer.conf.keepalive);
        let requested: usize = keepalives().flatten().map(|count| count as usize).sum();
        // The default is added once if any upstream has no `keepalive`, or if there are no upstreams.
        let needs_default = requested == 0 || keepalives().any(|keepalive| keepalive.is_none());
        if needs_default { requested + DEFAULT_IDLE_CONNECTIONS } else { requested }
    }
}

#[async_trait]
impl Service for UpstreamService {
    fn remove_stale_series(&self, context: &ServiceContext) -> Result<(), ServiceError> {
        Ok(series::remove_unconfigured(context, &self.balancers)?)
    }

    fn start(&self, context: &ServiceContext) -> Result<(), ServiceError> {
        let metrics = &context.metrics;
        let up_gauge = if context.has_builtin_metrics {
            Some(metrics.gauge(builtin::UPSTREAM_UP.spec(metrics))?)
        } else {
            None
        };
        for balancer in &self.balancers {
            balancer.start(up_gauge.as_ref());
        }
        Ok(())
    }

    fn init_thread(&self, state: &mut Extensions) {
        state.insert(Arc::new(UpstreamClient::new(self.max_idle_connections())));
    }

    async fn run(&'static self, context: ServiceContext) {
        let mut tasks = JoinSet::new();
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
