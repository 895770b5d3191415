//! Choosing among the peers of an upstream, by weighted round robin or by a hash of a key.
//!
//! Pingora's selection algorithms give the order in which to consider the peers. Each [`Peer`] says whether
//! it is available.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use pingora::lb::Backend;
use pingora::lb::selection::{BackendIter, BackendSelection, Consistent, FNVHash, RoundRobin};
use shmeter::Gauge;

use super::conf::{HashConf, MAX_PEERS, PeerPolicy, UpstreamConf};
use super::peer::Peer;

/// A hash yields an endless sequence of peers, with repeats. After this many steps times the number of peers,
/// the balancer gives up on the sequence and takes any peer that is available.
const HASH_STEPS_PER_PEER: usize = 20;

type PeerMap = BTreeMap<SocketAddr, Arc<Peer>>;

/// The peers of one upstream, shared by the threads of one writer process.
pub(crate) struct LoadBalancer {
    pub(crate) conf: UpstreamConf,
    /// The `upstream_server_up` gauge, unless the built-in metrics are off.
    up_gauge: OnceLock<Gauge>,
    /// Replaced whenever a server's host name resolves to new addresses.
    groups: RwLock<Groups>,
}

/// An upstream's peers. The backups get a request only if no primary peer can take it.
#[derive(Default)]
struct Groups {
    primary: PeerGroup,
    backup: PeerGroup,
}

/// Peers that share requests among themselves.
#[derive(Default)]
struct PeerGroup {
    peers: PeerMap,
    /// `None` if there are fewer than two peers.
    round_robin: Option<Arc<RoundRobin>>,
    /// `None` if there are fewer than two peers, or if the upstream has no `hash`.
    hash: Option<HashSelector>,
}

enum HashSelector {
    Plain(Arc<FNVHash>),
    Consistent(Arc<Consistent>),
}

impl LoadBalancer {
    /// Creates a balancer that has no peers until [`LoadBalancer::start`]. The master process only checks the
    /// conf and never calls `start`, so it is spared building the rings of consistent hashes.
    pub(crate) fn new(conf: UpstreamConf) -> LoadBalancer {
        LoadBalancer { conf, up_gauge: OnceLock::new(), groups: RwLock::default() }
    }

    /// Creates the peers, at the addresses that the servers had when the conf was loaded.
    pub(super) fn start(&self, up_gauge: Option<&Gauge>) {
        if let Some(gauge) = up_gauge {
            self.up_gauge.get_or_init(|| gauge.clone());
        }
        let addresses: Vec<_> = self.conf.servers.iter().map(|server| server.addresses.clone()).collect();
        self.set_addresses(&addresses);
    }

    /// Replaces the peers. `addresses` has one list for each server of the conf. A peer whose address and
    /// parameters are unchanged keeps its count of failures and the result of its health check.
    pub(super) fn set_addresses(&self, addresses: &[Vec<SocketAddr>]) {
        let previous: PeerMap = self.peers().into_iter().map(|peer| (peer.address, peer)).collect();
        let servers = self.conf.servers.iter().zip(addresses);
        let wanted =
            servers.flat_map(|(server, addresses)| addresses.iter().map(|&address| (address, server.policy)));

        let mut primary = PeerMap::new();
        let mut backup = PeerMap::new();
        for (address, policy) in wanted.take(MAX_PEERS) {
            let group = if policy.is_backup { &mut backup } else { &mut primary };
            // If two servers have one address, the first server's parameters apply.
            group.entry(address).or_insert_with(|| match previous.get(&address) {
                Some(peer) if peer.policy == policy => peer.clone(),
                _ => Arc::new(self.new_peer(address, policy)),
            });
        }
        let hash = self.conf.hash.as_ref();
        let groups = Groups { primary: PeerGroup::new(primary, hash), backup: PeerGroup::new(backup, hash) };
        *self.groups.write() = groups;
    }

    fn new_peer(&self, address: SocketAddr, policy: PeerPolicy) -> Peer {
        let Some(gauge) = self.up_gauge.get() else {
            return Peer::new(address, policy, None);
        };
        let labels = [&*self.conf.name, &address.to_string()];
        // A new peer is assumed to be up, unless the conf marks it `down`. But all writers share the gauge,
        // and another writer may already have found the peer down. The assumption is therefore written only
        // if the gauge has no value yet.
        if policy.is_down || gauge.get(labels).is_none() {
            gauge.set(labels, f64::from(!policy.is_down));
        }
        Peer::new(address, policy, Some(gauge.series(labels)))
    }

    /// Returns all of the peers, backups included.
    pub(super) fn peers(&self) -> Vec<Arc<Peer>> {
        let groups = self.groups.read();
        groups.primary.peers.values().chain(groups.backup.peers.values()).cloned().collect()
    }

    /// Chooses an available peer that is not among `already_tried`. The caller must send the request to that
    /// peer, because choosing a failed peer uses up the one trial request that it gets in each
    /// `fail_timeout`. `key` is the request's hash key. As in nginx, a request whose key is empty goes by
    /// round robin.
    pub(super) fn choose(&self, key: &[u8], already_tried: &[SocketAddr]) -> Option<Arc<Peer>> {
        let groups = self.groups.read();
        // As in nginx, failures never take the only peer of an upstream out of use.
        let is_only_peer = groups.primary.peers.len() + groups.backup.peers.len() == 1;
        let accept = |peer: &Peer| !already_tried.contains(&peer.address) && peer.try_acquire(is_only_peer);
        let peer = groups.primary.choose(key, &accept).or_else(|| groups.backup.choose(key, &accept))?;
        Some(peer.clone())
    }
}

impl PeerGroup {
    fn new(peers: PeerMap, hash: Option<&HashConf>) -> PeerGroup {
        if peers.len() < 2 {
            return PeerGroup { peers, round_robin: None, hash: None };
        }
        let to_backend = |peer: &Arc<Peer>| Backend {
            addr: peer.address.into(),
            weight: peer.policy.weight as usize,
            ext: Default::default(),
        };
        let backends: BTreeSet<Backend> = peers.values().map(to_backend).collect();
        let hash = hash.map(|hash| {
            if hash.is_consistent {
                HashSelector::Consistent(Arc::new(Consistent::build(&backends)))
            } else {
                HashSelector::Plain(Arc::new(FNVHash::build(&backends)))
            }
        });
        PeerGroup { peers, round_robin: Some(Arc::new(RoundRobin::build(&backends))), hash }
    }

    /// Returns the first peer, in the order for `key`, that `accept` agrees to.
    fn choose(&self, key: &[u8], accept: &impl Fn(&Peer) -> bool) -> Option<&Arc<Peer>> {
        let preferred = match &self.hash {
            Some(HashSelector::Plain(hash)) if !key.is_empty() => self.choose_by_hash(hash.iter(key), accept),
            Some(HashSelector::Consistent(ring)) if !key.is_empty() => {
                self.choose_by_hash(ring.iter(key), accept)
            }
            _ => self.choose_by_round_robin(accept),
        };
        // Fall back to any available peer. A group with one peer has no selection algorithm, and an algorithm
        // can reach its limit of steps before it offers an available peer.
        preferred.or_else(|| self.peers.values().find(|peer| accept(peer)))
    }

    fn choose_by_hash(
        &self,
        mut sequence: impl BackendIter,
        accept: &impl Fn(&Peer) -> bool,
    ) -> Option<&Arc<Peer>> {
        for _ in 0..HASH_STEPS_PER_PEER * self.peers.len() {
            let peer = self.peer_for(sequence.next()?)?;
            if accept(peer) {
                return Some(peer);
            }
        }
        None
    }

    fn choose_by_round_robin(&self, accept: &impl Fn(&Peer) -> bool) -> Option<&Arc<Peer>> {
        let round_robin = self.round_robin.as_ref()?;
        let total_weight: u32 = self.peers.values().map(|peer| peer.policy.weight).sum();
        // One cycle of the round robin has this many steps, and offers each peer as often as its weight.
        for _ in 0..total_weight {
            // Only the first item of one of Pingora's sequences respects the weights, so each step starts a
            // new sequence. Round robin ignores the key, which is left empty.
            let peer = self.peer_for(round_robin.iter(b"").next()?)?;
            if accept(peer) {
                return Some(peer);
            }
        }
        None
    }

    fn peer_for(&self, backend: &Backend) -> Option<&Arc<Peer>> {
        self.peers.get(backend.addr.as_inet()?)
    }
}

#[cfg(test)]
mod tests {
    use shmeter_pingora::vars::Template;

    use super::super::conf::ServerConf;
    use super::*;

    fn address(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    /// Starts a balancer whose servers have `policies`, on ports 1, 2 and so on.
    fn balancer(policies: &[PeerPolicy], hash: Option<HashConf>) -> LoadBalancer {
        let server = |(&policy, port)| ServerConf { addresses: vec![address(port)], host_name: None, policy };
        let servers = policies.iter().zip(1..).map(server).collect();
        let balancer = LoadBalancer::new(UpstreamConf { name: "app".into(), servers, hash, keepalive: None });
        balancer.start(None);
        balancer
    }

    fn hash(is_consistent: bool) -> Option<HashConf> {
        Some(HashConf { key: Template::default(), is_consistent })
    }

    fn chosen_port(balancer: &LoadBalancer, key: &str) -> u16 {
        balancer.choose(key.as_bytes(), &[]).unwrap().address.port()
    }

    /// Makes `requests` choices with no key, and counts how many go to each of the ports 1 to 3.
    fn shares(balancer: &LoadBalancer, requests: usize) -> [usize; 3] {
        let mut counts = [0; 3];
        for _ in 0..requests {
            counts[usize::from(chosen_port(balancer, "")) - 1] += 1;
        }
        counts
    }

    fn weighted(weight: u32) -> PeerPolicy {
        PeerPolicy { weight, ..PeerPolicy::default() }
    }

    #[test]
    fn round_robin_follows_the_weights() {
        let balancer = balancer(&[weighted(3), weighted(2), weighted(1)], None);
        assert_eq!(shares(&balancer, 60), [30, 20, 10]);
    }

    #[test]
    fn the_remaining_peers_keep_their_proportions_when_one_is_down() {
        let down = PeerPolicy { is_down: true, ..weighted(3) };
        let balancer = balancer(&[down, weighted(2), weighted(1)], None);
        assert_eq!(shares(&balancer, 60), [0, 40, 20]);
    }

    #[test]
    fn a_backup_is_used_only_once_the_others_have_failed() {
        let backup = PeerPolicy { is_backup: true, ..PeerPolicy::default() };
        let balancer = balancer(&[weighted(1), weighted(1), backup], None);
        assert_eq!(shares(&balancer, 10), [5, 5, 0]);
        for peer in &balancer.peers()[..2] {
            peer.record_failure();
        }
        assert_eq!(shares(&balancer, 10), [0, 0, 10]);
    }

    #[test]
    fn a_request_tries_each_peer_once() {
        for hash in [None, hash(false), hash(true)] {
            let balancer = balancer(&[weighted(5), weighted(1), weighted(1)], hash);
            let mut tried = Vec::new();
            while let Some(peer) = balancer.choose(b"key", &tried) {
                tried.push(peer.address);
            }
            tried.sort();
            assert_eq!(tried, [address(1), address(2), address(3)]);
        }
    }

    #[test]
    fn a_key_stays_with_one_peer_and_an_empty_key_goes_by_round_robin() {
        for is_consistent in [false, true] {
            let balancer = balancer(&[weighted(1); 3], hash(is_consistent));
            let ports: BTreeSet<u16> = (0..20).map(|_| chosen_port(&balancer, "key")).collect();
            assert_eq!(ports.len(), 1);
            assert_eq!(shares(&balancer, 30), [10, 10, 10]);
        }
    }

    #[test]
    fn a_consistent_hash_moves_only_the_keys_of_a_peer_that_leaves() {
        let balancer = balancer(&[weighted(1); 3], hash(true));
        let keys: Vec<String> = (0..200).map(|number| format!("key-{number}")).collect();
        let before: Vec<u16> = keys.iter().map(|key| chosen_port(&balancer, key)).collect();
        assert!(before.contains(&3));

        balancer.set_addresses(&[vec![address(1)], vec![address(2)], vec![]]);
        for (key, old_port) in keys.iter().zip(before) {
            let new_port = chosen_port(&balancer, key);
            assert_ne!(new_port, 3);
            assert!(new_port == old_port || old_port == 3, "{key} moved from {old_port} to {new_port}");
        }
    }

    #[test]
    fn a_peer_keeps_its_failures_when_the_addresses_change() {
        let balancer = balancer(&[weighted(1), weighted(1)], None);
        balancer.peers()[0].record_failure();
        balancer.set_addresses(&[vec![address(1)], vec![address(2), address(3)]]);
        assert_eq!(shares(&balancer, 10), [0, 5, 5]);
    }
}
