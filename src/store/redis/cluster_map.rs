//! What is known about the nodes of a Redis Cluster, and about which node has which keys.
//!
//! All the handles of one store share a [`ClusterMap`]. So once one handle has waited in vain for a node, the
//! others go round that node, and a new handle need not be redirected for each key.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::url::Node;

/// When this many keys have a known node, they are all forgotten and learnt again, to bound the memory used.
pub(super) const MAX_KNOWN_KEYS: usize = 1 << 16;
/// For how long a node that could not be reached is asked only for the keys that it owns.
const AVOIDANCE: Duration = Duration::from_secs(30);

/// The nodes of one cluster, and the owners of the keys that have been redirected.
pub(super) struct ClusterMap {
    state: Mutex<State>,
}

struct State {
    /// The nodes of the URL and those that have been discovered, in the order in which to try them. This list
    /// is never empty.
    nodes: Vec<Node>,
    /// When each node last could not be reached.
    unreachable_at: HashMap<Node, Instant>,
    /// The node to which each key was last redirected.
    key_owners: HashMap<String, Node>,
}

impl ClusterMap {
    /// Creates the map of a cluster of which only `url_nodes` are known. There must be at least one.
    pub(super) fn new(url_nodes: Vec<Node>) -> ClusterMap {
        let state = State { nodes: url_nodes, unreachable_at: HashMap::new(), key_owners: HashMap::new() };
        ClusterMap { state: Mutex::new(state) }
    }

    pub(super) fn node_count(&self) -> usize {
        self.state.lock().nodes.len()
    }

    /// Returns the owner of `key` if that is known, and otherwise a node that is likely to answer. That node
    /// redirects the call if need be.
    pub(super) fn node_for(&self, key: &str) -> Node {
        let state = self.state.lock();
        if let Some(owner) = state.key_owners.get(key) {
            return owner.clone();
        }
        let is_avoided =
            |node: &Node| state.unreachable_at.get(node).is_some_and(|at| at.elapsed() < AVOIDANCE);
        state.nodes.iter().find(|node| !is_avoided(node)).unwrap_or(&state.nodes[0]).clone()
    }

    pub(super) fn set_owner(&self, key: &str, owner: Node) {
        let mut state = self.state.lock();
        if state.key_owners.len() >= MAX_KNOWN_KEYS {
            state.key_owners.clear();
        }
        // A discovered node is another way into the cluster, should the nodes of the URL fail.
        if !state.nodes.contains(&owner) {
            state.nodes.push(owner.clone());
        }
        state.key_owners.insert(key.into(), owner);
    }

    /// Forgets which keys a node owns, and makes it the last node to be tried, because it has failed a call.
    pub(super) fn demote(&self, node: &Node) {
        let mut state = self.state.lock();
        state.key_owners.retain(|_, owner| owner != node);
        state.nodes.retain(|known| known != node);
        state.nodes.push(node.clone());
    }

    /// Records that a node gave no reply at all. For a while it is then tried only after the others, even after
    /// those that are demoted later.
    pub(super) fn mark_unreachable(&self, node: &Node) {
        self.state.lock().unreachable_at.insert(node.clone(), Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(port: u16) -> Node {
        Node { host: "redis".into(), port }
    }

    #[test]
    fn a_key_of_unknown_owner_goes_to_a_node_that_answers_and_otherwise_to_each_in_turn() {
        let map = ClusterMap::new(vec![node(1)]);
        map.set_owner("known", node(2));
        assert_eq!([map.node_for("known"), map.node_for("other")], [node(2), node(1)]);

        map.mark_unreachable(&node(1));
        map.demote(&node(1));
        map.demote(&node(2));
        assert_eq!(map.node_for("other"), node(2));

        map.mark_unreachable(&node(2));
        assert_eq!(map.node_for("known"), node(1));
        map.demote(&node(1));
        assert_eq!(map.node_for("known"), node(2));
    }
}
