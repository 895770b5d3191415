//! The settings of an upstream and its servers. The proxy module reads these from the conf.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A server that is given by a host name
//! has a peer for each address of that name.

use std::sync::Arc;
use std::time::Duration;

use shmeter_pingora::vars::Template;

use super::reuse::ReuseLimits;
use crate::net::Address;

/// The most servers that one upstream may have, and also the most peers. A conf with more servers is refused.
/// If the servers resolve to more addresses than this in all, the rest are ignored.
pub(crate) const MAX_PEERS: usize = 4096;

/// An `upstream` block, or the single server that a `proxy_pass` names by its address.
pub(crate) struct UpstreamConf {
    /// The block's name, or the address as `proxy_pass` wrote it.
    pub(crate) name: Arc<str>,
    /// At least one of the servers is not a backup.
    pub(crate) servers: Vec<ServerConf>,
    pub(crate) method: BalancingMethod,
    /// How many idle connections the `keepalive` directive asks each thread to keep.
    pub(crate) keepalive: Option<u32>,
    pub(crate) reuse_limits: ReuseLimits,
}

impl UpstreamConf {
    /// Creates an upstream that has only the default settings.
    pub(crate) fn new(name: Arc<str>, servers: Vec<ServerConf>) -> UpstreamConf {
        let method = BalancingMethod::RoundRobin;
        UpstreamConf { name, servers, method, keepalive: None, reuse_limits: ReuseLimits::default() }
    }

    /// Returns the default `Host` of the requests to the upstream called `name`. As in nginx, that is `localhost`
    /// for a `proxy_pass` that names a Unix socket.
    #[inline]
    pub(crate) fn host_for(name: &str) -> &str {
        if name.starts_with("unix:") { "localhost" } else { name }
    }

    /// Returns whether any server is given by a host name, so that its addresses can change while the proxy
    /// runs.
    pub(super) fn has_host_names(&self) -> bool {
        self.servers.iter().any(|server| server.host_name.is_some())
    }
}

/// How an upstream chooses among its peers.
pub(crate) enum BalancingMethod {
    RoundRobin,
    Hash(HashConf),
    IpHash,
    LeastConn,
    Random,
    /// `random two`.
    BetterOfTwo,
}

/// The `hash` directive, which sends all requests that have the same key to the same peer.
pub(crate) struct HashConf {
    pub(crate) key: Template,
    /// Whether to use a consistent hash, with which adding or removing a peer moves few keys.
    pub(crate) is_consistent: bool,
}

/// A `server` directive of an upstream.
pub(crate) struct ServerConf {
    /// The addresses that the server had when the conf was loaded. Each becomes a peer.
    pub(crate) addresses: Vec<Address>,
    /// `HOST:PORT`, unless the server is given by its IP address or is a Unix socket.
    pub(crate) host_name: Option<String>,
    pub(crate) policy: PeerPolicy,
}

/// The parameters of a `server` directive, which apply to each of the server's peers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PeerPolicy {
    pub(crate) weight: u32,
    /// A backup gets requests only when no other peer can take them.
    pub(crate) is_backup: bool,
    /// A peer that is marked `down` never gets a request.
    pub(crate) is_down: bool,
    /// How many failures take the peer out of use, if each is within `fail_timeout` of the one before. With
    /// 0, or if the peer is its upstream's only one, failures never take it out of use.
    pub(crate) max_fails: u32,
    /// Both the longest gap between failures that add up, and how long a peer that is out of use waits for
    /// each trial request.
    pub(crate) fail_timeout: Duration,
    /// The most requests that one writer may have in progress at the peer. `u32::MAX` means no limit.
    pub(crate) max_conns: u32,
}

impl Default for PeerPolicy {
    /// Returns nginx's defaults.
    fn default() -> PeerPolicy {
        PeerPolicy {
            weight: 1,
            is_backup: false,
            is_down: false,
            max_fails: 1,
            max_conns: u32::MAX,
            fail_timeout: Duration::from_secs(10),
        }
    }
}

/// The `health_check` directive.
pub(crate) struct HealthCheckConf {
    /// The path to request.
    pub(crate) uri: Box<str>,
    pub(crate) interval: Duration,
}
