//! Choosing a peer by a hash of a request's key, for the `hash` directive.
//!
//! Users' caches and sessions depend on which peer a key maps to, so the mapping must never change between
//! versions. It is Pingora's. The consistent hash agrees with nginx's for servers that are given by IP address
//! and port. The plain hash does not agree with nginx's.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use pingora::lb::Backend;
use pingora::lb::selection::{BackendIter, BackendSelection, Consistent, FNVHash};

use super::conf::HashConf;
use super::peer::Peer;
use crate::net::Address;

/// A hash yields an endless sequence of peers, with repeats. After this many steps times the number of peers,
/// the selector gives up on the sequence and takes the candidate with the lowest address.
const STEPS_PER_PEER: usize = 20;

/// Maps keys to some peers.
pub(super) struct HashSelector {
    algorithm: Algorithm,
    /// The number by which the caller knows each peer.
    peers: BTreeMap<SocketAddr, usize>,
}

enum Algorithm {
    Plain(Arc<FNVHash>),
    Consistent(Arc<Consistent>),
}

/// Returns the address by which the hashes know a peer. Pingora's consistent hash leaves Unix sockets out, so each
/// stands in as an IPv6 address that is made from its path, and that is never connected to.
fn hashed_address(address: Address) -> SocketAddr {
    match address {
        Address::Ip(address) => address,
        Address::Unix(path) => {
            let bits =
                path.bytes().fold(0u128, |bits, byte| bits.wrapping_mul(257).wrapping_add(byte.into()));
            (Ipv6Addr::from_bits(bits), 0).into()
        }
    }
}

impl HashSelector {
    /// Creates a selector for peers, each of which comes with its number.
    pub(super) fn new<'a>(
        conf: &HashConf,
        numbered: impl Iterator<Item = (usize, &'a Peer)>,
    ) -> HashSelector {
        let mut peers = BTreeMap::new();
        let mut backends = BTreeSet::new();
        for (number, peer) in numbered {
            let address = hashed_address(peer.address);
            peers.insert(address, number);
            let weight = peer.policy.weight as usize;
            backends.insert(Backend { addr: address.into(), weight, ext: Default::default() });
        }
        let algorithm = if conf.is_consistent {
            Algorithm::Consistent(Arc::new(Consistent::build(&backends)))
        } else {
            Algorithm::Plain(Arc::new(FNVHash::build(&backends)))
        };
        HashSelector { algorithm, peers }
    }

    /// Returns the first peer, in the order for `key`, for which `is_candidate` holds.
    pub(super) fn choose(&self, key: &[u8], is_candidate: impl Fn(usize) -> bool) -> Option<usize> {
        match &self.algorithm {
            Algorithm::Plain(hash) => self.first_candidate(hash.iter(key), is_candidate),
            Algorithm::Consistent(ring) => self.first_candidate(ring.iter(key), is_candidate),
        }
    }

    fn first_candidate(
        &self,
        mut sequence: impl BackendIter,
        is_candidate: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let mut hashed_peers = std::iter::from_fn(|| {
            let address = sequence.next()?.addr.as_inet()?;
            self.peers.get(address).copied()
        });
        if let Some(preferred) = hashed_peers.next()
            && is_candidate(preferred)
        {
            return Some(preferred);
        }
        // Finding the fallback first saves a long walk through the sequence if there is no candidate at all.
        let fallback = self.peers.values().copied().find(|&peer| is_candidate(peer))?;
        let remaining_steps = STEPS_PER_PEER * self.peers.len() - 1;
        Some(hashed_peers.take(remaining_steps).find(|&peer| is_candidate(peer)).unwrap_or(fallback))
    }
}
