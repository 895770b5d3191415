//! A directed graph whose nodes are identified by their values, such as paths or module names. It wraps
//! `petgraph`, whose algorithms identify nodes by index.

use std::collections::BTreeMap;

use petgraph::algo::{has_path_connecting, tarjan_scc};
use petgraph::graph::{DiGraph, NodeIndex};

/// A directed graph that has at most one node for each value of `N`.
pub(crate) struct Graph<N> {
    graph: DiGraph<N, ()>,
    indexes: BTreeMap<N, NodeIndex>,
}

impl<N: Copy + Ord> Graph<N> {
    pub(crate) fn new() -> Graph<N> {
        Graph { graph: DiGraph::new(), indexes: BTreeMap::new() }
    }

    /// Adds `node` unless the graph has it already, and returns its index.
    pub(crate) fn add_node(&mut self, node: N) -> NodeIndex {
        *self.indexes.entry(node).or_insert_with(|| self.graph.add_node(node))
    }

    /// Adds an edge, and either of its nodes that is new.
    pub(crate) fn add_edge(&mut self, from: N, to: N) {
        let from = self.add_node(from);
        let to = self.add_node(to);
        self.graph.update_edge(from, to, ());
    }

    /// Returns the nodes, sorted.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = N> {
        self.indexes.keys().copied()
    }

    /// Returns whether edges lead from `from` to `to`. Every node in the graph has a path to itself.
    pub(crate) fn has_path(&self, from: N, to: N) -> bool {
        match (self.indexes.get(&from), self.indexes.get(&to)) {
            (Some(&from), Some(&to)) => has_path_connecting(&self.graph, from, to, None),
            _ => false,
        }
    }

    /// Divides the nodes into groups, in each of which every node has a path to all the others.
    pub(crate) fn strongly_connected_components(&self) -> Vec<Vec<N>> {
        let mut components = Vec::new();
        for indexes in tarjan_scc(&self.graph) {
            components.push(indexes.into_iter().map(|index| self.graph[index]).collect());
        }
        components
    }
}
