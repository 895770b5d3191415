//! Active health checks, which probe each peer of an upstream at intervals.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::sync::Arc;
use std::time::Duration;

use shmeter_pingora::request::failure::describe;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::balancer::LoadBalancer;
use super::conf::HealthCheckConf;
use super::connect::ConnectOptions;
use super::peer::Peer;
use super::probe::Probe;

/// A probe may take as long as the interval between probes, within these bounds.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

/// The health check of one upstream.
pub(crate) struct HealthCheck {
    pub(crate) balancer: Arc<LoadBalancer>,
    pub(crate) conf: HealthCheckConf,
    /// How to connect to the peers. These are the options of the location that has the `health_check`. If the
    /// directive is in the `upstream` block, they are those of the first location that proxies to the
    /// upstream, or plain HTTP/1.1 if no location does.
    pub(crate) connect: ConnectOptions,
}

impl HealthCheck {
    /// Probes all of the peers at once, at each interval, until the future is dropped.
    pub(super) async fn run(&'static self) {
        let Ok(probe) = Probe::new(&self.connect, self.upstream_name(), &self.conf.uri).map(Arc::new) else {
            log::error!(
                "upstream {}: its name cannot go in the Host of a health check",
                self.upstream_name()
            );
            return;
        };
        let mut ticks = tokio::time::interval(self.conf.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let mut probes = JoinSet::new();
            for peer in self.balancer.peers() {
                probes.spawn(self.check_peer(probe.clone(), peer));
            }
            probes.join_all().await;
        }
    }

    /// Probes one peer, and records the result. Only a change is logged.
    async fn check_peer(&self, probe: Arc<Probe>, peer: Arc<Peer>) {
        let address = peer.address;
        let failure = match tokio::time::timeout(self.timeout(), probe.check(address)).await {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(describe(&error)),
            Err(_) => Some("no answer in time".into()),
        };
        let has_changed = peer.record_health_check(failure.is_none());
        if !has_changed {
            return;
        }
        let name = self.upstream_name();
        match failure {
            Some(cause) => log::error!("upstream {name} at {address} fails its health check: {cause}"),
            None => log::info!("upstream {name} at {address} passes its health check again"),
        }
    }

    fn timeout(&self) -> Duration {
        self.conf.interval.clamp(MIN_TIMEOUT, MAX_TIMEOUT)
    }

    fn upstream_name(&self) -> &str {
        &self.balancer.conf.name
    }
}
