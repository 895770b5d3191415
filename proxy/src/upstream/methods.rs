//! Choosing a peer by `ip_hash`, `least_conn` or `random`.
//!
//! Each function gets the peers of an upstream and the range of those to choose from. It returns the index of a
//! peer for which `is_candidate` holds. A *peer* is one address of one of an upstream's servers.

use std::net::IpAddr;
use std::ops::Range;

use smallvec::SmallVec;

use super::peer::Peer;
use super::round_robin::RoundRobin;

/// The constants of nginx's `ip_hash`. With the same ones, a client keeps its server when a site leaves nginx.
const IP_HASH_SEED: u32 = 89;
const IP_HASH_MULTIPLIER: u32 = 113;
const IP_HASH_MODULUS: u32 = 6271;
const IP_HASH_ROUNDS: usize = 21;

/// Returns the part of a client's address that `ip_hash` uses: the first three bytes of an IPv4 address, or all
/// of an IPv6 address. Every client of a Unix socket has the same key.
pub(super) fn ip_hash_key(client: Option<IpAddr>) -> SmallVec<[u8; 16]> {
    match client {
        Some(IpAddr::V4(address)) => SmallVec::from_slice(&address.octets()[..3]),
        Some(IpAddr::V6(address)) => SmallVec::from_slice(&address.octets()),
        None => SmallVec::from_slice(&[0; 3]),
    }
}

/// Hashes `key` again and again until it leads to a candidate. Returns `None` if that takes too many rounds.
pub(super) fn by_ip_hash(
    peers: &[Peer],
    indexes: Range<usize>,
    key: &[u8],
    is_candidate: impl Fn(usize) -> bool,
) -> Option<usize> {
    let total_weight: u32 = peers[indexes.clone()].iter().map(|peer| peer.policy.weight).sum();
    let mut hash = IP_HASH_SEED;
    for _ in 0..IP_HASH_ROUNDS {
        for &byte in key {
            hash = (hash * IP_HASH_MULTIPLIER + u32::from(byte)) % IP_HASH_MODULUS;
        }
        let index = at_weight(peers, indexes.clone(), hash.checked_rem(total_weight)?)?;
        if is_candidate(index) {
            return Some(index);
        }
    }
    None
}

/// Chooses the candidate with the fewest requests for its weight. Those that tie take turns.
pub(super) fn least_loaded(
    peers: &[Peer],
    indexes: Range<usize>,
    round_robin: &RoundRobin,
    is_candidate: impl Fn(usize) -> bool,
) -> Option<usize> {
    let best =
        indexes.filter(|&index| is_candidate(index)).reduce(|best, next| less_loaded(peers, best, next))?;
    let ties_with_best = |index| is_candidate(index) && less_loaded(peers, index, best) == index;
    round_robin.choose(ties_with_best).or(Some(best))
}

/// Draws a candidate, with chances in proportion to the weights.
pub(super) fn at_random(
    peers: &[Peer],
    indexes: Range<usize>,
    is_candidate: impl Fn(usize) -> bool,
) -> Option<usize> {
    let candidates: SmallVec<[usize; 16]> = indexes.filter(|&index| is_candidate(index)).collect();
    let total_weight: u32 = candidates.iter().map(|&index| peers[index].policy.weight).sum();
    if total_weight == 0 {
        return None;
    }
    at_weight(peers, candidates, fastrand::u32(..total_weight))
}

/// Draws two candidates, and chooses the one with fewer requests for its weight.
pub(super) fn better_of_two(
    peers: &[Peer],
    indexes: Range<usize>,
    is_candidate: impl Fn(usize) -> bool,
) -> Option<usize> {
    let first = at_random(peers, indexes.clone(), &is_candidate)?;
    let second = at_random(peers, indexes, |index| index != first && is_candidate(index));
    Some(second.map_or(first, |second| less_loaded(peers, first, second)))
}

/// Returns the peer that covers `point`, if the peers' weights are laid end to end.
fn at_weight(peers: &[Peer], indexes: impl IntoIterator<Item = usize>, point: u32) -> Option<usize> {
    let mut end = 0;
    indexes.into_iter().find(|&index| {
        end += peers[index].policy.weight;
        point < end
    })
}

/// Returns whichever of two peers has fewer requests for its weight, or `first` if they tie.
fn less_loaded(peers: &[Peer], first: usize, second: usize) -> usize {
    let scaled =
        |own: usize, other: usize| u64::from(peers[own].load.get()) * u64::from(peers[other].policy.weight);
    if scaled(second, first) < scaled(first, second) { second } else { first }
}
