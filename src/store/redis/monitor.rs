//! Notices, logs and counts the ways in which Redis can lose data without failing a call.
//!
//! - **Forgotten calls.** Redis keeps the number of each handle's latest call, beside the data that the call
//!   changed, and reports that number to the next call. If it is lower than one that Redis has acknowledged,
//!   Redis has been emptied, or has gone back to an earlier state in a restart or a failover.
//! - **Evictions.** The router adds `INFO` to its calls from time to time. The reply has the server's eviction
//!   policy, and how many keys the server has evicted.
//!
//! A *handle* is one `RedisStore` value. All the handles of one store share a [`Monitor`], so that each fault is
//! reported once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{FromRedisValue, InfoDict, Value};

use super::url::Node;
use crate::store::health::StoreHealth;
use crate::util::throttle::Throttle;

/// The shortest time between two `INFO` commands to one server.
const INFO_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait before asking again a server that refuses `INFO`. Each refusal is in Redis's ACL log.
const REFUSED_INFO_INTERVAL: Duration = Duration::from_secs(60);
/// A server that has not been called for this long, such as a former primary, is forgotten.
const SERVER_MEMORY: Duration = Duration::from_secs(600);

/// What the handles of one store have found out about its servers.
#[derive(Default)]
pub(super) struct Monitor {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    servers: HashMap<Node, Server>,
    data_losses: u64,
    last_loss_noticed_at: Option<Instant>,
    loss_log: Throttle,
    evicted_keys: u64,
    eviction_log: Throttle,
}

/// A server's latest answer to `INFO`.
struct Server {
    asked_at: Instant,
    /// `None` if the server refused the command, or left out the fields.
    info: Option<EvictionInfo>,
}

/// What `INFO` says about evictions.
struct EvictionInfo {
    /// Identifies the server's process. `evicted_keys` counts from the start of that process.
    run_id: String,
    policy: String,
    evicted_keys: u64,
}

impl EvictionInfo {
    fn parse(reply: Value) -> Option<EvictionInfo> {
        let info = InfoDict::from_redis_value(reply.extract_error().ok()?).ok()?;
        Some(EvictionInfo {
            run_id: info.get("run_id").unwrap_or_default(),
            policy: info.get("maxmemory_policy")?,
            evicted_keys: info.get("evicted_keys")?,
        })
    }

    /// Returns whether the server's policy lets it evict counts. The `volatile-*` policies evict only keys that
    /// have a TTL, and no key that holds or guards a count has one.
    fn can_evict_counts(&self) -> bool {
        self.policy.starts_with("allkeys")
    }

    /// Returns how many keys that may have held counts have been evicted since the `earlier` answer.
    fn evictions_since(&self, earlier: &EvictionInfo) -> u64 {
        let is_same_process = self.run_id == earlier.run_id;
        if is_same_process && (self.can_evict_counts() || earlier.can_evict_counts()) {
            self.evicted_keys.saturating_sub(earlier.evicted_keys)
        } else {
            0
        }
    }
}

impl Monitor {
    /// Returns whether the next calls to `node` should be followed by `INFO`.
    pub(super) fn is_info_due(&self, node: &Node) -> bool {
        let state = self.state.lock();
        let Some(server) = state.servers.get(node) else {
            return true;
        };
        let interval = if server.info.is_some() { INFO_INTERVAL } else { REFUSED_INFO_INTERVAL };
        server.asked_at.elapsed() >= interval
    }

    /// Takes in a server's reply to the `INFO` that was sent at `asked_at`. The reply may be an error value.
    pub(super) fn record_info(&self, node: &Node, asked_at: Instant, reply: Value) {
        let mut state = self.state.lock();
        // Two handles can ask at once, and their replies can come in either order.
        if state.servers.get(node).is_some_and(|server| server.asked_at > asked_at) {
            return;
        }
        let info = EvictionInfo::parse(reply);
        let previous = state.servers.remove(node);
        match &info {
            Some(info) => state.compare(node, previous.and_then(|server| server.info), info),
            None if previous.is_none() => log::warn!(
                "cannot check whether Redis at {node} evicts keys, because it does not answer INFO; \
                 give its user +info"
            ),
            None => {}
        }
        state.servers.retain(|_, server| server.asked_at.elapsed() < SERVER_MEMORY);
        state.servers.insert(node.clone(), Server { asked_at, info });
    }

    /// Records that Redis has forgotten a call that was sent at `sent_at`, and that it acknowledged.
    pub(super) fn record_forgotten_call(&self, namespace: &str, sent_at: Instant) {
        let mut state = self.state.lock();
        // One loss erases the calls of every handle on every metric, and each is found out at its own time.
        if state.last_loss_noticed_at.is_some_and(|noticed_at| sent_at < noticed_at) {
            return;
        }
        state.last_loss_noticed_at = Some(Instant::now());
        state.data_losses += 1;
        if state.loss_log.allow() {
            log::error!(
                "Redis has lost data of the namespace {namespace:?}, so unshipped rows and usage may be gone; \
                 it has been emptied or has evicted keys, or a restart or failover lost its latest writes"
            );
        }
    }

    /// Returns what has been found so far.
    pub(super) fn health(&self) -> StoreHealth {
        let state = self.state.lock();
        let infos = state.servers.values().filter_map(|server| server.info.as_ref());
        let unsafe_policies = infos.filter(|info| info.can_evict_counts()).map(|info| &info.policy);
        StoreHealth {
            data_losses: state.data_losses,
            evicted_keys: state.evicted_keys,
            unsafe_eviction_policy: unsafe_policies.min().cloned(),
        }
    }
}

impl State {
    /// Logs a policy that is newly found to be unsafe, and logs and counts the evictions since `previous`.
    fn compare(&mut self, node: &Node, previous: Option<EvictionInfo>, current: &EvictionInfo) {
        let policy = &current.policy;
        let was_unsafe = previous.as_ref().is_some_and(EvictionInfo::can_evict_counts);
        if current.can_evict_counts() && !was_unsafe {
            log::warn!(
                "Redis at {node} has maxmemory-policy {policy}, so when it is full it will delete counts; \
                 set maxmemory-policy noeviction"
            );
        }

        let evicted = previous.map_or(0, |previous| current.evictions_since(&previous));
        self.evicted_keys = self.evicted_keys.saturating_add(evicted);
        if evicted > 0 && self.eviction_log.allow() {
            log::error!(
                "Redis at {node} has evicted {evicted} keys, so counts may be lost or doubled; \
                 set maxmemory-policy noeviction, and raise maxmemory"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives `monitor` a reply to `INFO`, and returns its count of evicted keys.
    fn evictions_after(monitor: &Monitor, run_id: &str, policy: &str, evicted_keys: u64) -> u64 {
        let text = format!("run_id:{run_id}\r\nmaxmemory_policy:{policy}\r\nevicted_keys:{evicted_keys}\r\n");
        let node = Node { host: "redis".into(), port: 6379 };
        monitor.record_info(&node, Instant::now(), Value::BulkString(text.into_bytes()));
        monitor.health().evicted_keys
    }

    #[test]
    fn evictions_count_only_while_the_policy_can_evict_counts() {
        let monitor = Monitor::default();
        assert_eq!(evictions_after(&monitor, "a", "volatile-lru", 100), 0);
        assert_eq!(evictions_after(&monitor, "a", "volatile-lru", 200), 0);
        assert_eq!(monitor.health().unsafe_eviction_policy, None);

        assert_eq!(evictions_after(&monitor, "a", "allkeys-lfu", 203), 3);
        assert_eq!(monitor.health().unsafe_eviction_policy.as_deref(), Some("allkeys-lfu"));

        assert_eq!(evictions_after(&monitor, "a", "noeviction", 204), 4);
        assert_eq!(monitor.health().unsafe_eviction_policy, None);
    }

    #[test]
    fn the_evictions_of_another_process_or_from_before_a_reset_are_not_counted() {
        let monitor = Monitor::default();
        assert_eq!(evictions_after(&monitor, "a", "allkeys-lru", 100), 0);
        assert_eq!(evictions_after(&monitor, "b", "allkeys-lru", 900), 0);
        assert_eq!(evictions_after(&monitor, "b", "allkeys-lru", 0), 0);
        assert_eq!(evictions_after(&monitor, "b", "allkeys-lru", 5), 5);
    }
}
