//! nginx's smooth weighted round robin, which spreads each peer's turns evenly among those of the others.
//!
//! Each peer has a *credit*. At every choice, each candidate's credit grows by its weight. The candidate with
//! the most credit wins, and pays the sum of the candidates' weights. So the weights 5, 1 and 1 give the order
//! `a a b a c a a`, and a choice takes one step for each peer, whatever the weights are.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use parking_lot::Mutex;

/// The position of one writer process in the rotation of some peers.
pub(super) struct RoundRobin(Mutex<Vec<Entry>>);

struct Entry {
    /// The number by which the caller knows the peer.
    peer: usize,
    weight: i64,
    credit: i64,
}

impl RoundRobin {
    /// Creates a rotation of peers, each given as its number and its weight. The earlier peer wins a tie.
    pub(super) fn new(peers: impl Iterator<Item = (usize, u32)>) -> RoundRobin {
        let entries = peers.map(|(peer, weight)| Entry { peer, weight: weight.into(), credit: 0 });
        RoundRobin(Mutex::new(entries.collect()))
    }

    /// Returns the peer whose turn it is, among those for which `is_candidate` holds.
    pub(super) fn choose(&self, is_candidate: impl Fn(usize) -> bool) -> Option<usize> {
        let mut entries = self.0.lock();
        let mut total_weight = 0;
        let mut best: Option<&mut Entry> = None;
        for entry in entries.iter_mut().filter(|entry| is_candidate(entry.peer)) {
            entry.credit += entry.weight;
            total_weight += entry.weight;
            if best.as_ref().is_none_or(|best| entry.credit > best.credit) {
                best = Some(entry);
            }
        }
        let best = best?;
        best.credit -= total_weight;
        Some(best.peer)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn order(weights: &[u32], choices: usize, is_candidate: fn(usize) -> bool) -> Vec<usize> {
        let round_robin = RoundRobin::new(weights.iter().copied().enumerate());
        (0..choices).map(|_| round_robin.choose(is_candidate).unwrap()).collect()
    }

    #[test]
    fn turns_are_interleaved_in_proportion_to_the_weights() {
        assert_eq!(order(&[5, 1, 1], 7, |_| true), [0, 0, 1, 0, 2, 0, 0]);
        assert_eq!(order(&[100, 100], 4, |_| true), [0, 1, 0, 1]);
    }

    #[test]
    fn the_candidates_keep_their_proportions_without_the_others() {
        assert_eq!(order(&[1000, 2, 1], 6, |peer| peer != 0), [1, 2, 1, 1, 2, 1]);
    }

    #[test]
    fn a_choice_considers_each_peer_once_whatever_the_weights() {
        let round_robin = RoundRobin::new((0..400).map(|peer| (peer, 1000)));
        let steps = Cell::new(0);
        let reject = |_| {
            steps.set(steps.get() + 1);
            false
        };
        assert_eq!(round_robin.choose(reject), None);
        assert_eq!(steps.get(), 400);
    }
}
