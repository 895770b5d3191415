//! Getting each call to the server that has its keys, and sending it again until it is answered.
//!
//! Every script that changes something is safe to repeat, so a call whose reply is lost is simply sent
//! again. The redis crate's own cluster and sentinel clients do not fit: they pipeline no scripts,
//! and follow `ASK` into a slot whose keys are only partly there.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use redis::{Connection, RedisError, Value};

use super::dial::Dialer;
use super::script::Call;
use super::url::{Node, Topology};
use crate::store::{Result, StoreError};

/// How often the sentinels are asked. A primary that they have replaced takes writes for some
/// seconds more, and those are lost.
const PRIMARY_CHECK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Homes are learnt again when there are more than this.
const MAX_HOMES: usize = 1 << 16;

pub(super) struct Link {
    dialer: Dialer,
    patience: Duration,
    connections: HashMap<Node, Connection>,
    /// In a cluster, the nodes that keys have been redirected to.
    homes: HashMap<String, Node>,
    /// With sentinels, the primary, and until when to believe that.
    primary: Option<(Node, Instant)>,
    /// Goes up with each new connection, which may be to a server with other contents.
    pub(super) connects: u64,
    /// Goes up whenever a call may go to another server than the one before did.
    pub(super) upsets: u64,
}

/// A call that has yet to be answered.
struct Pending<'a> {
    place: usize,
    call: &'a Call,
    with_source: bool,
}

impl Link {
    pub(super) fn new(dialer: Dialer, patience: Duration) -> Link {
        Link {
            dialer,
            patience,
            connections: HashMap::new(),
            homes: HashMap::new(),
            primary: None,
            connects: 0,
            upsets: 0,
        }
    }

    pub(super) fn another(&self) -> Link {
        Link::new(self.dialer.clone(), self.patience)
    }

    /// Runs calls that are each on other keys, pipelined, and gives their answers in order.
    pub(super) fn run(&mut self, calls: &[Call]) -> Result<Vec<Value>> {
        self.run_within(calls, self.patience)
    }

    pub(super) fn run_within(&mut self, calls: &[Call], patience: Duration) -> Result<Vec<Value>> {
        let mut answers = vec![Value::Nil; calls.len()];
        let mut pending: Vec<Pending<'_>> = calls
            .iter()
            .enumerate()
            .map(|(place, call)| Pending { place, call, with_source: false })
            .collect();
        let began = Instant::now();
        for round in 0_u32.. {
            let Err(failure) = self.round(&mut pending, &mut answers) else { break };
            self.upsets += 1;
            // A redirection and a missing script take a round each, and are no reason to wait.
            let pause = (Duration::from_millis(5) * round.saturating_sub(2)).min(LONGEST_PAUSE);
            let patience = if round < 2 { patience.max(LONGEST_PAUSE) } else { patience };
            if began.elapsed() + pause >= patience || !matches!(failure, StoreError::Unavailable(_)) {
                return Err(failure);
            }
            std::thread::sleep(pause);
        }
        Ok(answers)
    }

    /// Sends each pending call once. On an error, those that were not answered are still pending.
    fn round(&mut self, pending: &mut Vec<Pending<'_>>, answers: &mut [Value]) -> Result<()> {
        let fallback = self.fallback()?;
        let mut by_node: HashMap<Node, Vec<Pending<'_>>> = HashMap::new();
        for each in pending.drain(..) {
            by_node
                .entry(self.homes.get(&each.call.key).unwrap_or(&fallback).clone())
                .or_default()
                .push(each);
        }
        let mut outcome = Ok(());
        let mut note = |failure: StoreError| {
            if !matches!(outcome, Err(StoreError::Rejected(_))) {
                outcome = Err(failure);
            }
        };
        for (node, calls) in by_node {
            let replies = match self.exchange(&node, &calls) {
                Ok(replies) => replies,
                Err(failure) => {
                    self.forget(&node);
                    pending.extend(calls);
                    note(failure);
                    continue;
                }
            };
            for (mut each, reply) in calls.into_iter().zip(replies) {
                match reply.extract_error() {
                    Ok(answer) => answers[each.place] = answer,
                    Err(error) => {
                        note(self.learn(&node, &mut each, &error));
                        pending.push(each);
                    }
                }
            }
        }
        outcome
    }

    /// The server for keys that have no known home.
    fn fallback(&mut self) -> Result<Node> {
        let Topology::Sentinel(name, login) = self.dialer.url.topology.clone() else {
            return Ok(self.dialer.url.nodes[0].clone());
        };
        let known = self.primary.take();
        let asked = Instant::now();
        let (primary, until) = match known {
            Some((primary, until)) if asked < until => (primary, until),
            // Without any sentinel, the primary that still answers is the best there is.
            _ => {
                let primary = self
                    .dialer
                    .find_primary(&name, &login)
                    .or_else(|failure| known.map(|(primary, _)| primary).ok_or(failure))?;
                self.connections.retain(|node, _| *node == primary);
                (primary, Instant::now() + PRIMARY_CHECK.max(asked.elapsed() * 10))
            }
        };
        Ok(self.primary.insert((primary, until)).0.clone())
    }

    fn exchange(&mut self, node: &Node, calls: &[Pending<'_>]) -> Result<Vec<Value>> {
        let connection = match self.connections.entry(node.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(closed) => {
                (self.connects, self.upsets) = (self.connects + 1, self.upsets + 1);
                closed.insert(self.dialer.connect(node)?)
            }
        };
        let mut packed = Vec::new();
        calls.iter().for_each(|each| each.call.pack(each.with_source, &mut packed));
        let replies = connection
            .send_packed_command(&packed)
            .and_then(|()| calls.iter().map(|_| connection.recv_response()).collect());
        replies.map_err(|error| self.dialer.explain(node, &error))
    }

    /// Takes in a server's refusal of a call, so that the next round can do better.
    fn learn(&mut self, node: &Node, pending: &mut Pending<'_>, error: &RedisError) -> StoreError {
        let is_cluster = self.dialer.url.topology == Topology::Cluster;
        match error.code() {
            Some("NOSCRIPT") => {
                pending.with_source = true;
                return StoreError::Unavailable(format!("Redis at {node} lacks a script"));
            }
            Some("MOVED" | "ASK") if !is_cluster => {
                return StoreError::Rejected(format!(
                    "Redis at {node} is part of a cluster; use redis+cluster://"
                ));
            }
            Some("MOVED") => self.note_home(&pending.call.key, node, error),
            // A fresh connection may reach another server by the same name, or log in anew.
            Some("READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "NOAUTH" | "NOPERM") => self.forget(node),
            _ => {}
        }
        self.dialer.explain(node, error)
    }

    fn note_home(&mut self, key: &str, asked: &Node, moved: &RedisError) {
        let Some((host, Ok(port))) = moved
            .redirect_node()
            .and_then(|(address, _)| address.rsplit_once(':'))
            .map(|(host, port)| (host, port.parse()))
        else {
            return;
        };
        // An empty host means the same one.
        let home = Node {
            host: if host.is_empty() { &asked.host } else { host.trim_matches(['[', ']']) }.into(),
            port,
        };
        if self.homes.len() >= MAX_HOMES {
            self.homes.clear();
        }
        if !self.dialer.url.nodes.contains(&home) {
            self.dialer.url.nodes.push(home.clone());
        }
        self.homes.insert(key.into(), home);
    }

    /// Drops all that leads to a server which has failed.
    fn forget(&mut self, node: &Node) {
        self.connections.remove(node);
        self.homes.retain(|_, home| home != node);
        if let Some((_, until)) = &mut self.primary {
            // The sentinel that named it may be one that is cut off from the others.
            *until = Instant::now();
            self.dialer.url.nodes.rotate_left(1);
        } else if self.dialer.url.topology == Topology::Cluster && self.dialer.url.nodes[0] == *node {
            self.dialer.url.nodes.rotate_left(1);
        }
    }
}
