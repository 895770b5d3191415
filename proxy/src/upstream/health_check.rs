//! Active health checks, which probe each peer of an upstream at intervals.
//!
//! The writer processes share the work. Each looks for peers whose check is due, and the first to claim a check
//! runs it. So a peer gets one check in each interval, however many writers there are.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::sync::Arc;
use std::time::Duration;

use pingora::{Error, ErrorType};
use shmeter_pingora::request::failure::{describe, explained};
use tokio::task::JoinSet;

use super::balancer::{LoadBalancer, PeerSet};
use super::blame::is_local_shortage;
use super::conf::HealthCheckConf;
use super::connect::ConnectOptions;
use super::health::HostTime;
use super::health_table::CheckClaim;
use super::peer::Peer;
use super::probe::Probe;

/// A probe may take as long as the interval between probes, within these bounds.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);
/// How long past its timeout a check is left to the writer that claimed it.
const LEASE_MARGIN: Duration = Duration::from_secs(1);
/// A writer looks for due checks ten times in each interval, within these bounds.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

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
    /// Probes the peers whose checks fall due, until the future is dropped.
    pub(super) async fn run(&'static self) {
        let Ok(probe) = Probe::new(&self.connect, self.upstream_name(), &self.conf.uri).map(Arc::new) else {
            log::error!(
                "upstream {}: its name cannot go in the Host of a health check",
                self.upstream_name()
            );
            return;
        };
        let interval = self.conf.interval;
        let lease = self.timeout() + LEASE_MARGIN;
        let mut checks = JoinSet::new();
        loop {
            let peers = self.balancer.peers();
            let now = HostTime::now();
            for (index, peer) in peers.all().iter().enumerate() {
                if !peer.policy.is_down
                    && let Some(claim) = peer.record.claim_check(interval, lease, now)
                {
                    checks.spawn(self.check_peer(probe.clone(), peers.clone(), index, claim));
                }
            }
            tokio::time::sleep((interval / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
            // The set holds on to each finished task until it is joined.
            while checks.try_join_next().is_some() {}
        }
    }

    /// Probes the peer at `index` in `peers`.
    async fn check_peer(&self, probe: Arc<Probe>, peers: Arc<PeerSet>, index: usize, claim: CheckClaim) {
        let peer = &peers.all()[index];
        let failure = match tokio::time::timeout(self.timeout(), probe.check(peer.address)).await {
            Ok(result) => result.err(),
            Err(_) => Some(explained(ErrorType::ReadTimedout, "no answer in time")),
        };
        if peer.record.finish_check(claim) {
            self.record_result(peer, failure.as_deref());
        }
    }

    /// Records the result of a check, and logs it if it is a change.
    fn record_result(&self, peer: &Peer, failure: Option<&Error>) {
        let name = self.upstream_name();
        let address = peer.address;
        if let Some(error) = failure
            && is_local_shortage(error, address)
        {
            // Such a failure says nothing about the peer, which keeps its previous result.
            log::error!("upstream {name} at {address} cannot be checked: {}", describe(error));
            return;
        }
        let has_changed = peer.record_health_check(failure.is_none());
        if !has_changed {
            return;
        }
        match failure.map(describe) {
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
