//! An upstream's peers, and choosing among them by the upstream's balancing method.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A choice has two steps. An algorithm
//! proposes one of the peers that seem to be available. That peer is then *acquired*, which checks the health
//! that all writers share. If another writer has meanwhile taken the peer out of use, the steps are repeated.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use super::conf::{BalancingMethod, MAX_PEERS, PeerPolicy, ServerConf, UpstreamConf};
use super::hash::HashSelector;
use super::load::{Load, LoadGuard};
use super::methods;
use super::peer::{HealthTracking, Peer};
use super::round_robin::RoundRobin;
use crate::net::Address;

/// One upstream, shared by the threads of one writer process.
pub(crate) struct LoadBalancer {
    pub(crate) conf: UpstreamConf,
    /// Set by [`LoadBalancer::start`].
    tracking: OnceLock<HealthTracking>,
    /// Replaced whenever a server's host name resolves to new addresses.
    peers: RwLock<Arc<PeerSet>>,
}

/// The peers that an upstream has at one time. A request keeps to one set for all of its attempts, so it can
/// know each peer by its index.
#[derive(Default)]
pub(super) struct PeerSet {
    /// The primary peers and then the backups, each in the order of the conf.
    peers: Vec<Peer>,
    /// The primary peers, and then the backups. A group gets a request only if no earlier group can take it.
    groups: Vec<PeerGroup>,
}

/// Peers that share requests among themselves.
struct PeerGroup {
    indexes: Range<usize>,
    round_robin: RoundRobin,
    selector: Selector,
}

/// A balancing method, ready for use.
enum Selector {
    RoundRobin,
    Hash(HashSelector),
    IpHash,
    LeastConn,
    Random,
    BetterOfTwo,
}

/// The peers of a [`PeerSet`] that one request must not use, by index. An empty set allocates nothing.
#[derive(Default)]
pub(super) struct ExcludedPeers(Vec<bool>);

impl LoadBalancer {
    /// Creates a balancer that has no peers until [`LoadBalancer::start`]. The master process only checks the
    /// conf and never calls `start`, so it is spared building the rings of consistent hashes.
    pub(crate) fn new(conf: UpstreamConf) -> LoadBalancer {
        LoadBalancer { conf, tracking: OnceLock::new(), peers: RwLock::default() }
    }

    /// Creates a started balancer for a host that one request has named. Its peers have no series, and their
    /// health is not shared.
    pub(crate) fn for_one_request(name: Arc<str>, addresses: Vec<SocketAddr>) -> LoadBalancer {
        let addresses = addresses.into_iter().map(Address::Ip).collect();
        let server = ServerConf { addresses, host_name: None, policy: PeerPolicy::default() };
        let balancer = LoadBalancer::new(UpstreamConf::new(name, vec![server]));
        balancer.start(HealthTracking::default());
        balancer
    }

    /// Creates the peers, at the addresses that the servers had when the conf was loaded.
    pub(super) fn start(&self, tracking: HealthTracking) {
        self.tracking.get_or_init(|| tracking);
        let addresses: Vec<_> = self.conf.servers.iter().map(|server| server.addresses.clone()).collect();
        self.set_addresses(&addresses);
    }

    /// Replaces the peers of a started balancer. `addresses` has one list for each server of the conf. A
    /// peer's health is stored under its address, so a peer that stays keeps its health.
    pub(super) fn set_addresses(&self, addresses: &[Vec<Address>]) {
        let Some(tracking) = self.tracking.get() else { return };
        let servers = self.conf.servers.iter().zip(addresses);
        let mut wanted: Vec<(Address, PeerPolicy)> = servers
            .flat_map(|(server, addresses)| addresses.iter().map(|&address| (address, server.policy)))
            .take(MAX_PEERS)
            .collect();
        // If two servers of one group have one address, the first server's parameters apply.
        let mut seen = HashSet::new();
        wanted.retain(|(address, policy)| seen.insert((*address, policy.is_backup)));
        // As in nginx, failures never take the only peer of an upstream out of use.
        if let [(_, policy)] = &mut wanted[..] {
            policy.max_fails = 0;
        }

        let balances_by_load =
            matches!(self.conf.method, BalancingMethod::LeastConn | BalancingMethod::BetterOfTwo);
        // A peer that stays keeps its count of the requests in progress.
        let old_peers = self.peers();
        let old_loads: HashMap<_, _> =
            old_peers.all().iter().map(|peer| ((peer.address, peer.policy.is_backup), &peer.load)).collect();
        let new_peer = |(address, policy): (Address, PeerPolicy)| {
            let load = match old_loads.get(&(address, policy.is_backup)) {
                _ if !balances_by_load && policy.max_conns == u32::MAX => Load::default(),
                Some(&load) => load.clone(),
                None => Load::counted(),
            };
            Peer::new(&self.conf.name, address, policy, load, tracking)
        };
        let peers = PeerSet::new(wanted.into_iter().map(new_peer).collect(), &self.conf.method);
        *self.peers.write() = Arc::new(peers);
    }

    /// Returns the present peers.
    pub(super) fn peers(&self) -> Arc<PeerSet> {
        self.peers.read().clone()
    }
}

impl PeerSet {
    fn new(mut peers: Vec<Peer>, method: &BalancingMethod) -> PeerSet {
        peers.sort_by_key(|peer| peer.policy.is_backup);
        let first_backup = peers.partition_point(|peer| !peer.policy.is_backup);
        let ranges = [0..first_backup, first_backup..peers.len()];
        let groups = ranges.map(|indexes| PeerGroup::new(&peers, indexes, method));
        PeerSet { peers, groups: groups.into() }
    }

    /// Returns all of the peers, backups included.
    pub(super) fn all(&self) -> &[Peer] {
        &self.peers
    }

    /// Chooses an available peer that is not among `excluded`, and returns its index in [`PeerSet::all`]. The
    /// caller must send the request to that peer, because choosing a failed peer uses up its trial request.
    ///
    /// The request counts as in progress at the peer until the guard is dropped.
    ///
    /// `key` is the request's hash key. As in nginx, a request whose key is empty goes by round robin.
    pub(super) fn choose(&self, key: &[u8], excluded: &mut ExcludedPeers) -> Option<(usize, LoadGuard)> {
        loop {
            let is_candidate = |index| !excluded.contains(index) && self.peers[index].seems_available();
            let index = self.groups.iter().find_map(|group| group.propose(&self.peers, key, is_candidate))?;
            let peer = &self.peers[index];
            if let Some(guard) = peer.load.try_add(peer.policy.max_conns)
                && peer.try_acquire()
            {
                return Some((index, guard));
            }
            excluded.insert(index);
        }
    }

    /// Returns whether any peer besides `current` and the `excluded` seems to be available.
    pub(super) fn has_another(&self, current: usize, excluded: &ExcludedPeers) -> bool {
        let mut others = (0..self.peers.len()).filter(|&index| index != current && !excluded.contains(index));
        others.any(|index| self.peers[index].seems_available())
    }
}

impl PeerGroup {
    fn new(peers: &[Peer], indexes: Range<usize>, method: &BalancingMethod) -> PeerGroup {
        let members = || indexes.clone().map(|index| (index, &peers[index]));
        let round_robin = RoundRobin::new(members().map(|(index, peer)| (index, peer.policy.weight)));
        let selector = match method {
            _ if indexes.len() < 2 => Selector::RoundRobin,
            BalancingMethod::RoundRobin => Selector::RoundRobin,
            BalancingMethod::Hash(conf) => Selector::Hash(HashSelector::new(conf, members())),
            BalancingMethod::IpHash => Selector::IpHash,
            BalancingMethod::LeastConn => Selector::LeastConn,
            BalancingMethod::Random => Selector::Random,
            BalancingMethod::BetterOfTwo => Selector::BetterOfTwo,
        };
        PeerGroup { indexes, round_robin, selector }
    }

    /// Returns the index of the peer that should get the request, among those for which `is_candidate` holds.
    fn propose(&self, peers: &[Peer], key: &[u8], is_candidate: impl Fn(usize) -> bool) -> Option<usize> {
        let mut indexes = self.indexes.clone();
        match &self.selector {
            Selector::Hash(hash) if !key.is_empty() => hash.choose(key, is_candidate),
            Selector::IpHash => methods::by_ip_hash(peers, indexes, key, &is_candidate)
                .or_else(|| self.round_robin.choose(&is_candidate)),
            Selector::LeastConn => methods::least_loaded(peers, indexes, &self.round_robin, is_candidate),
            Selector::Random => methods::at_random(peers, indexes, is_candidate),
            Selector::BetterOfTwo => methods::better_of_two(peers, indexes, is_candidate),
            _ if indexes.len() > 1 => self.round_robin.choose(is_candidate),
            _ => indexes.find(|&index| is_candidate(index)),
        }
    }
}

impl ExcludedPeers {
    pub(super) fn insert(&mut self, index: usize) {
        if self.0.len() <= index {
            self.0.resize(index + 1, false);
        }
        self.0[index] = true;
    }

    fn contains(&self, index: usize) -> bool {
        self.0.get(index) == Some(&true)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use shmeter::shm::Zone;
    use shmeter_pingora::vars::Template;

    use super::super::conf::HashConf;
    use super::super::health_table::HealthTable;
    use super::*;

    fn address(port: u16) -> Address {
        Address::Ip(([127, 0, 0, 1], port).into())
    }

    /// Returns the tracking for a new zone, whose file is already unlinked.
    fn tracking_in_new_zone() -> HealthTracking {
        let folder = tempfile::tempdir().unwrap();
        let zone = Zone::open(folder.path().join("test.zone"), 1 << 20).unwrap();
        HealthTracking { table: HealthTable::open(&zone), ..HealthTracking::default() }
    }

    fn start(
        servers: impl IntoIterator<Item = (Address, PeerPolicy)>,
        hash: Option<HashConf>,
        tracking: HealthTracking,
    ) -> LoadBalancer {
        let server = |(address, policy)| ServerConf { addresses: vec![address], host_name: None, policy };
        let servers = servers.into_iter().map(server).collect();
        let method = hash.map_or(BalancingMethod::RoundRobin, BalancingMethod::Hash);
        let balancer = LoadBalancer::new(UpstreamConf { method, ..UpstreamConf::new("app".into(), servers) });
        balancer.start(tracking);
        balancer
    }

    /// Starts a balancer whose servers have `policies`, on ports 1, 2 and so on.
    fn balancer(policies: &[PeerPolicy], hash: Option<HashConf>) -> LoadBalancer {
        start((1..).map(address).zip(policies.iter().copied()), hash, tracking_in_new_zone())
    }

    fn hash(is_consistent: bool) -> Option<HashConf> {
        Some(HashConf { key: Template::default(), is_consistent })
    }

    fn chosen_port(balancer: &LoadBalancer, key: &str) -> u16 {
        let peers = balancer.peers();
        let (index, _) = peers.choose(key.as_bytes(), &mut ExcludedPeers::default()).unwrap();
        peers.all()[index].address.as_ip().unwrap().port()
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
        for peer in &balancer.peers().all()[..2] {
            peer.record_failure();
        }
        assert_eq!(shares(&balancer, 10), [0, 0, 10]);
    }

    #[test]
    fn a_request_tries_each_peer_once() {
        for hash in [None, hash(false), hash(true)] {
            let balancer = balancer(&[weighted(5), weighted(1), weighted(1)], hash);
            let mut excluded = ExcludedPeers::default();
            let mut tried = Vec::new();
            while let Some((index, _)) = balancer.peers().choose(b"key", &mut excluded) {
                excluded.insert(index);
                tried.push(index);
            }
            tried.sort();
            assert_eq!(tried, [0, 1, 2]);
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

    /// The expected text has the last digit of the port for each key, as the first release chose it.
    #[test]
    fn keys_map_to_the_same_peers_as_in_the_first_release() {
        let down = PeerPolicy { is_down: true, ..weighted(1) };
        let servers = [(8083, weighted(1)), (8081, weighted(3)), (8084, down), (8082, weighted(2))];
        let servers = servers.map(|(port, policy)| (Address::Ip(([127, 77, 0, 1], port).into()), policy));
        for (is_consistent, expected) in [
            (false, "3212213113121323212131322121131212113121312112121313211212312131"),
            (true, "1112112112113313222111122121122111131211222311112111132122113111"),
        ] {
            let balancer = start(servers, hash(is_consistent), HealthTracking::default());
            let last_digit = |number| (chosen_port(&balancer, &format!("key-{number}")) % 10).to_string();
            assert_eq!((0..64).map(last_digit).collect::<String>(), expected);
        }
    }

    #[test]
    fn failures_do_not_stop_the_only_peer() {
        let balancer = balancer(&[weighted(1)], None);
        balancer.peers().all()[0].record_failure();
        assert_eq!(shares(&balancer, 2), [2, 0, 0]);
    }

    #[test]
    fn a_peer_that_has_failed_for_one_writer_is_not_chosen_by_another() {
        let tracking = tracking_in_new_zone();
        let servers = [1, 2].map(|port| (address(port), weighted(1)));
        let first = start(servers, None, tracking.clone());
        let second = start(servers, None, tracking);
        first.peers().all()[0].record_failure();
        assert_eq!(shares(&second, 4), [0, 4, 0]);
    }

    #[test]
    fn a_failed_check_stops_even_the_only_peer_but_not_under_a_conf_without_checks() {
        let tracking = tracking_in_new_zone();
        let servers = [(address(1), weighted(1))];
        let checked = start(servers, None, HealthTracking { has_health_check: true, ..tracking.clone() });
        assert!(checked.peers().all()[0].record_health_check(false));
        assert!(!checked.peers().all()[0].record_health_check(false));
        assert!(checked.peers().choose(b"", &mut ExcludedPeers::default()).is_none());
        assert_eq!(shares(&start(servers, None, tracking), 2), [2, 0, 0]);
    }

    #[test]
    fn a_peer_keeps_its_failures_when_the_addresses_change() {
        let balancer = balancer(&[weighted(1), weighted(1)], None);
        balancer.peers().all()[0].record_failure();
        balancer.set_addresses(&[vec![address(1)], vec![address(2), address(3)]]);
        assert_eq!(shares(&balancer, 10), [0, 5, 5]);
    }
}
