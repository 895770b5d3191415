//! Active health checks, which probe each peer of an upstream at intervals.
//!
//! A peer that speaks HTTP/1 passes if it answers a `GET` with a status from 200 to 399. A peer that speaks
//! HTTP/2 passes if it accepts a TCP connection, because a gRPC server has no page to get.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::sync::Arc;
use std::time::Duration;

use pingora::lb::Backend;
use pingora::lb::health_check::{self, HttpHealthCheck, TcpHealthCheck};
use pingora::{Error, ErrorType};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::balancer::LoadBalancer;
use super::conf::HealthCheckConf;
use super::connect::{ConnectOptions, Protocol};
use super::peer::Peer;

/// A probe may take as long as the interval between probes, within these bounds.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

/// One of Pingora's implementations of a single check.
type Probe = Arc<dyn health_check::HealthCheck + Send + Sync>;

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
        let Ok(probe) = self.build_probe() else {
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
    async fn check_peer(&self, probe: Probe, peer: Arc<Peer>) {
        let address = peer.address;
        // Pingora's checks take a `Backend`, but make no use of its weight.
        let backend = Backend { addr: address.into(), weight: 1, ext: Default::default() };
        let failure = match tokio::time::timeout(self.timeout(), probe.check(&backend)).await {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(format!("{:?}", error.etype)),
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

    fn build_probe(&self) -> pingora::Result<Probe> {
        if self.connect.protocol == Protocol::Http2 {
            let mut probe = TcpHealthCheck::new();
            probe.peer_template.options.connection_timeout = Some(self.timeout());
            return Ok(Arc::new(*probe));
        }

        // A probe has no client request, so it can use `proxy_ssl_name` only if that directive's value has no
        // variables.
        let name_template = self.connect.tls.as_ref().and_then(|tls| tls.server_name.as_ref());
        let tls_name = name_template.and_then(|template| template.literal()).unwrap_or_default();
        // Pingora replaces this address with each peer's own.
        let placeholder_address = ([0, 0, 0, 0], 1).into();

        // The arguments are the host, and whether to use TLS. Neither matters, because the lines below
        // replace all that they set: the `Host` header and `peer_template`.
        let mut probe = HttpHealthCheck::new("", false);
        probe.peer_template =
            self.connect.pingora_peer(placeholder_address, self.upstream_name(), tls_name.as_bytes());
        probe.req.set_raw_path(self.conf.uri.as_bytes())?;
        probe.req.insert_header("Host", self.upstream_name())?;
        probe.req.insert_header("Connection", "close")?;
        probe.validator = Some(Box::new(|response| match response.status.as_u16() {
            200..400 => Ok(()),
            status => Err(Error::new(ErrorType::HTTPStatus(status))),
        }));
        Ok(Arc::new(probe))
    }

    fn timeout(&self) -> Duration {
        self.conf.interval.clamp(MIN_TIMEOUT, MAX_TIMEOUT)
    }

    fn upstream_name(&self) -> &str {
        &self.balancer.conf.name
    }
}
