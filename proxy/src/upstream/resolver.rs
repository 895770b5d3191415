//! Resolving the host names of an upstream's servers again while the proxy runs, so that the peers follow
//! DNS.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. Some built-in metrics have a series
//! for each peer, which is removed from the zone when the peer's address is gone.

use std::sync::Arc;
use std::time::Duration;

use shmeter_pingora::syntax::resolve_host;

use super::balancer::LoadBalancer;
use super::series;
use crate::http::ServiceContext;
use crate::net::Address;

/// The system's resolver does not say how long an answer is valid, so names are resolved at a fixed interval.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps the peers of `balancer` up to date, until the future is dropped. `all_balancers` is every upstream
/// of the conf. They are needed because `http://app` and `https://app` are two upstreams that share series,
/// so a peer's series must stay while either of them has that peer.
pub(super) async fn follow_host_names(
    balancer: &'static LoadBalancer,
    all_balancers: &'static [Arc<LoadBalancer>],
    context: ServiceContext,
) {
    let upstream = &*balancer.conf.name;
    let mut servers: Vec<ResolvedServer> = Vec::new();
    for server in &balancer.conf.servers {
        servers.push(ResolvedServer {
            host_name: server.host_name.as_deref(),
            addresses: server.addresses.clone(),
            is_failing: false,
        });
    }
    let remove_departed_series = || {
        let context = context.clone();
        // This walks the zone, which would hold up the requests on this thread.
        tokio::task::spawn_blocking(move || series::remove_departed_peers(&context, all_balancers, upstream))
    };

    // The first round counts as a change, to remove the series that earlier writer processes left for
    // addresses that are now gone.
    let mut has_changed = true;
    loop {
        for server in &mut servers {
            has_changed |= server.resolve(upstream).await;
        }
        // A failure to remove a series leaves only a stale line in the scrape, so the results are ignored.
        if has_changed {
            let addresses: Vec<_> = servers.iter().map(|server| server.addresses.clone()).collect();
            balancer.set_addresses(&addresses);
            let _ = remove_departed_series().await;
        }
        tokio::time::sleep(RESOLVE_INTERVAL).await;
        // A departed peer's series may have been created again during the sleep, by a request to that peer
        // that was still open, or by another writer that had not yet looked the name up again. So the removal
        // is repeated once.
        if has_changed {
            let _ = remove_departed_series().await;
        }
        has_changed = false;
    }
}

/// The latest addresses of one server.
struct ResolvedServer {
    /// `None` for a server that is given by its IP address.
    host_name: Option<&'static str>,
    addresses: Vec<Address>,
    /// Whether the last lookup failed. Only the first failure in a row is logged.
    is_failing: bool,
}

impl ResolvedServer {
    /// Looks the name up, and returns whether the addresses have changed. A name that does not resolve keeps
    /// the addresses that it had.
    async fn resolve(&mut self, upstream: &str) -> bool {
        let Some(host) = self.host_name else { return false };
        let lookup = tokio::task::spawn_blocking(|| resolve_host(host))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        let was_failing = self.is_failing;
        self.is_failing = lookup.is_err();
        match lookup.map(|addresses| Vec::from_iter(addresses.into_iter().map(Address::Ip))) {
            Ok(addresses) if addresses != self.addresses => {
                log::info!("upstream {upstream}: {host} is now at {addresses:?}");
                self.addresses = addresses;
                true
            }
            Err(error) if !was_failing => {
                log::error!(
                    "upstream {upstream}: cannot resolve {host}, which stays at {:?}: {error}",
                    self.addresses
                );
                false
            }
            _ => false,
        }
    }
}
