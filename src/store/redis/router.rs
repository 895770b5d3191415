//! Gets each script call to the Redis server that has its keys. After a transient failure, the router sends
//! the call again, until the call is answered or the retry timeout has passed.
//!
//! Depending on the URL, that server is a standalone Redis, the primary that the sentinels name, or the node
//! of a cluster that owns the key's hash slot. Every script of the store is safe to repeat, so a call whose
//! reply is lost is simply resent.
//!
//! The redis crate's own cluster and sentinel clients do not fit. They do not pipeline scripts, and they
//! follow an `ASK` redirection to a node that has only some of a migrating slot's keys. This router instead
//! retries the old node until the migration is over and that node answers `MOVED`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{RedisError, RedisResult, Value};

use super::call::{Call, ScriptForm};
use super::cluster_map::{ClusterMap, MAX_KNOWN_KEYS};
use super::connection::Connection;
use super::connector::Connector;
use super::errors::to_store_error;
use super::monitor::Monitor;
use super::url::{Node, Topology};
use crate::error::store::StoreError;
use crate::store::result::Result;

/// How often the sentinels are asked for the primary. A primary that they have replaced goes on accepting
/// writes for some seconds, and those writes are lost, so the router cannot wait for an error to find out.
const PRIMARY_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// If the sentinels are slow to answer, the next check is put off by this multiple of the time that they
/// took, so that asking them cannot take up most of the router's time.
const SLOW_SENTINEL_FACTOR: u32 = 10;

/// How many retries a call gets even if its retry timeout is zero. A healthy cluster can need two: one after
/// a redirection, and one to send a script that the new node lacks.
const ROUTINE_RETRIES: u32 = 2;
/// The time within which the routine retries are allowed, if the retry timeout is shorter.
const ROUTINE_RETRY_TIMEOUT: Duration = Duration::from_millis(250);
/// The pause before a retry grows by this much with each failure beyond the routine ones.
const RETRY_DELAY_STEP: Duration = Duration::from_millis(5);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The connections of one `RedisStore` value, and what the router has learnt about where keys are.
pub(super) struct RedisRouter {
    connector: Connector,
    /// Is given each server's replies to `INFO`. All the routers of one store share it.
    monitor: Arc<Monitor>,
    /// How long to go on retrying before a call fails.
    retry_timeout: Duration,
    connections: HashMap<Node, Connection>,
    /// `None` unless the URL is a cluster's. All the routers of one store share the map.
    cluster: Option<Arc<ClusterMap>>,
    /// In a cluster, the node to which this router last sent each key. Another router can change the cluster's
    /// map at any time, and this is how the change gets counted in `disruptions`.
    last_nodes: HashMap<String, Node>,
    /// With sentinels, the server that they last named.
    primary: Option<KnownPrimary>,
    /// The number of attempts to open a connection. When it changes, the format of the data in Redis is
    /// checked again.
    connection_attempts: u64,
    /// The number of new connections and failures. A read that spans several calls starts over when this
    /// changes, because its scan cursor is valid only on the server process that issued it.
    disruptions: u64,
}

struct KnownPrimary {
    node: Node,
    /// When to ask the sentinels again.
    recheck_at: Instant,
}

/// A call that has not been answered yet.
struct PendingCall<'a> {
    /// The call's index in the caller's list, and so the index of its reply.
    index: usize,
    call: &'a Call,
    /// Whether to send the script's hash, or its whole source because the server has answered `NOSCRIPT`.
    script_form: ScriptForm,
}

impl RedisRouter {
    pub(super) fn new(connector: Connector, retry_timeout: Duration) -> RedisRouter {
        let is_cluster = connector.url.topology == Topology::Cluster;
        let cluster = is_cluster.then(|| Arc::new(ClusterMap::new(connector.url.nodes.clone())));
        RedisRouter {
            connector,
            monitor: Arc::default(),
            retry_timeout,
            connections: HashMap::new(),
            cluster,
            last_nodes: HashMap::new(),
            primary: None,
            connection_attempts: 0,
            disruptions: 0,
        }
    }

    /// Creates a router for the same servers, which will open connections of its own.
    pub(super) fn duplicate(&self) -> RedisRouter {
        let router = RedisRouter::new(self.connector.clone(), self.retry_timeout);
        RedisRouter { monitor: self.monitor.clone(), cluster: self.cluster.clone(), ..router }
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    pub(super) fn retry_timeout(&self) -> Duration {
        self.retry_timeout
    }

    pub(super) fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Counts the attempts to open a connection. A new connection may lead to a server with other contents.
    pub(super) fn connection_attempts(&self) -> u64 {
        self.connection_attempts
    }

    /// Counts the new connections and the failures. If the count is the same before and after a call, that
    /// call reached the same server process as the previous call on its key.
    pub(super) fn disruptions(&self) -> u64 {
        self.disruptions
    }

    /// Runs calls in a pipeline, and returns their replies in the same order.
    ///
    /// The calls must all have different keys. A call that is retried runs after the later calls that
    /// succeeded, so two calls on one key could take effect in the wrong order.
    pub(super) fn run(&mut self, calls: &[Call]) -> Result<Vec<Value>> {
        self.run_with_retry_timeout(calls, self.retry_timeout)
    }

    /// Does the same as [`run`](Self::run), with another limit on how long to retry.
    pub(super) fn run_with_retry_timeout(
        &mut self,
        calls: &[Call],
        retry_timeout: Duration,
    ) -> Result<Vec<Value>> {
        let mut replies = vec![Value::Nil; calls.len()];
        let mut pending: Vec<PendingCall<'_>> = calls
            .iter()
            .enumerate()
            .map(|(index, call)| PendingCall { index, call, script_form: ScriptForm::Hash })
            .collect();

        let started_at = Instant::now();
        let mut retries = 0;
        while let Err(error) = self.send_pending(&mut pending, &mut replies) {
            self.disruptions += 1;
            let timeout = if retries < ROUTINE_RETRIES {
                retry_timeout.max(ROUTINE_RETRY_TIMEOUT)
            } else {
                retry_timeout
            };
            let delay = (RETRY_DELAY_STEP * retries.saturating_sub(ROUTINE_RETRIES)).min(MAX_RETRY_DELAY);
            let is_transient = matches!(error, StoreError::Unavailable(_));
            let is_out_of_time = started_at.elapsed() + delay >= timeout;
            if !is_transient || (is_out_of_time && retries >= self.spare_nodes(calls)) {
                return Err(error);
            }
            std::thread::sleep(delay);
            retries += 1;
        }
        Ok(replies)
    }

    /// Returns how many other nodes could answer `calls` if one node fails. Each of them is tried, whatever the
    /// retry timeout. Only calls without a key have a choice of nodes.
    fn spare_nodes(&self, calls: &[Call]) -> u32 {
        match &self.cluster {
            Some(cluster) if !calls.iter().any(Call::has_key) => {
                cluster.node_count().saturating_sub(1) as u32
            }
            _ => 0,
        }
    }

    /// Sends each pending call once. An answered call leaves `pending`, and its reply goes into `replies`.
    /// Returns an error if any call is still pending.
    fn send_pending(&mut self, pending: &mut Vec<PendingCall<'_>>, replies: &mut [Value]) -> Result<()> {
        let primary = self.find_primary()?;
        let mut calls_by_node: HashMap<Node, Vec<PendingCall<'_>>> = HashMap::new();
        for pending_call in pending.drain(..) {
            let node = self.cluster_node_for(&pending_call.call.key).unwrap_or_else(|| primary.clone());
            calls_by_node.entry(node).or_default().push(pending_call);
        }

        let mut outcome = Ok(());
        for (node, calls) in calls_by_node {
            let node_replies = match self.round_trip(&node, &calls) {
                Ok(node_replies) => node_replies,
                Err(error) => {
                    if let Some(cluster) = &self.cluster {
                        cluster.mark_unreachable(&node);
                    }
                    self.forget_node(&node);
                    pending.extend(calls);
                    record_failure(&mut outcome, error);
                    continue;
                }
            };
            for (mut pending_call, reply) in calls.into_iter().zip(node_replies) {
                match reply.extract_error() {
                    Ok(reply) => replies[pending_call.index] = reply,
                    Err(error_reply) => {
                        let error = self.handle_error_reply(&node, &mut pending_call, &error_reply);
                        pending.push(pending_call);
                        record_failure(&mut outcome, error);
                    }
                }
            }
        }
        outcome
    }

    /// Returns the node to which to send `key`, or `None` if the URL is not a cluster's.
    fn cluster_node_for(&mut self, key: &str) -> Option<Node> {
        let node = self.cluster.as_ref()?.node_for(key);
        if self.last_nodes.get(key) != Some(&node) {
            self.disruptions += 1;
            if self.last_nodes.len() >= MAX_KNOWN_KEYS {
                self.last_nodes.clear();
            }
            self.last_nodes.insert(key.into(), node.clone());
        }
        Some(node)
    }

    /// Returns the server that the sentinels name, or else the URL's own server.
    fn find_primary(&mut self) -> Result<Node> {
        let Topology::Sentinel { primary_name, login } = self.connector.url.topology.clone() else {
            return Ok(self.connector.url.nodes[0].clone());
        };
        let asked_at = Instant::now();
        if let Some(primary) = &self.primary
            && asked_at < primary.recheck_at
        {
            return Ok(primary.node.clone());
        }

        let node = match self.connector.find_primary(&primary_name, &login) {
            Ok(node) => node,
            Err(error) => match self.primary.take() {
                // While no sentinel answers, the last known primary is the best guess.
                Some(primary) => primary.node,
                None => return Err(error),
            },
        };
        self.connections.retain(|connected_node, _| *connected_node == node);
        let interval = PRIMARY_CHECK_INTERVAL.max(asked_at.elapsed() * SLOW_SENTINEL_FACTOR);
        self.primary = Some(KnownPrimary { node: node.clone(), recheck_at: Instant::now() + interval });
        Ok(node)
    }

    /// Sends calls to one server, connecting first if necessary, and returns a reply for each. A reply may be
    /// an error value. This function itself fails only if the connection does.
    fn round_trip(&mut self, node: &Node, calls: &[PendingCall<'_>]) -> Result<Vec<Value>> {
        let connection = match self.connections.entry(node.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                self.connection_attempts += 1;
                self.disruptions += 1;
                entry.insert(self.connector.connect(node)?)
            }
        };
        send_and_receive(connection, node, calls, &self.monitor)
            .map_err(|error| to_store_error(&error, node, &self.connector.url))
    }

    /// Learns from a server's error reply, so that the next attempt can do better, and converts the error.
    fn handle_error_reply(
        &mut self,
        node: &Node,
        pending_call: &mut PendingCall<'_>,
        error: &RedisError,
    ) -> StoreError {
        match error.code() {
            Some("NOSCRIPT") => {
                pending_call.script_form = ScriptForm::Source;
                return StoreError::Unavailable(format!("Redis at {node} lacks a script"));
            }
            Some("MOVED" | "ASK") if !self.is_cluster() => {
                return StoreError::Rejected(format!(
                    "Redis at {node} is part of a cluster; use redis+cluster://"
                ));
            }
            Some("MOVED") => {
                if let Some(cluster) = &self.cluster
                    && let Some(owner) = redirect_target(error, node)
                {
                    cluster.set_owner(&pending_call.call.key, owner);
                }
            }
            // A new connection logs in again, and the host name may resolve to another server by then.
            Some("READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "NOAUTH" | "NOPERM") => self.forget_node(node),
            _ => {}
        }
        to_store_error(error, node, &self.connector.url)
    }

    /// Closes the connection to a server that has failed, and forgets which keys that server owns.
    fn forget_node(&mut self, node: &Node) {
        self.connections.remove(node);
        if let Some(cluster) = &self.cluster {
            cluster.demote(node);
        }

        // Only a URL with sentinels has a known primary, and its `nodes` are the sentinels.
        if let Some(primary) = &mut self.primary {
            primary.recheck_at = Instant::now();
            // The sentinel that named this server may be cut off from the others, so ask another one next.
            self.connector.move_first_node_to_end();
        }
    }
}

/// Writes all the calls at once, and then reads a reply for each. If `monitor` is due an `INFO` from this
/// server, that command follows the calls, so that it needs no round trip of its own.
fn send_and_receive(
    connection: &mut Connection,
    node: &Node,
    calls: &[PendingCall<'_>],
    monitor: &Monitor,
) -> RedisResult<Vec<Value>> {
    let mut commands = Vec::new();
    for pending_call in calls {
        pending_call.call.write_command(pending_call.script_form, &mut commands);
    }
    let asks_for_info = monitor.is_info_due(node);
    if asks_for_info {
        redis::cmd("INFO").write_packed_command(&mut commands);
    }

    let sent_at = Instant::now();
    connection.send(&commands)?;
    let replies = calls.iter().map(|_| connection.receive()).collect::<RedisResult<_>>()?;
    if asks_for_info {
        monitor.record_info(node, sent_at, connection.receive()?);
    }
    Ok(replies)
}

/// Makes `error` the outcome of an attempt, unless the outcome is a rejection already. A rejection ends the
/// retries, so a transient error from another call must not hide it.
fn record_failure(outcome: &mut Result<()>, error: StoreError) {
    if !matches!(outcome, Err(StoreError::Rejected(_))) {
        *outcome = Err(error);
    }
}

/// Returns the node to which a `MOVED` error from `sender` points, or `None` if its address is malformed.
fn redirect_target(moved: &RedisError, sender: &Node) -> Option<Node> {
    let (address, _slot) = moved.redirect_node()?;
    let (host, port) = address.rsplit_once(':')?;
    let Ok(port) = port.parse() else {
        return None;
    };
    // An empty host means the sender's own, and an IPv6 address may come in brackets.
    let host = if host.is_empty() { &sender.host } else { host.trim_matches(['[', ']']) };
    Some(Node { host: host.into(), port })
}
