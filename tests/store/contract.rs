//! Runs the store's public contract suite, `shmeter::store::contract`, on the memory store and on each way of
//! running Redis.
//!
//! A `Subject` tells the suite how to create a store. Its `sibling` opens a second handle on the same
//! contents, and its `plant` stores a value directly, even in a window that is closed to writes. The argument
//! of `Redis::start` is extra lines for the server's `redis.conf`.

use std::cell::RefCell;

use shmeter::store::contract::{Subject, check};
use shmeter::store::{Increment, MemoryStore, RedisStore, Row, Store, Uuid};
use shmeter_test_kit::{Redis, RedisCluster, SentinelGroup};

use crate::support::{increment_of_metric, open_store, open_store_in_namespace};

struct MemorySubject;

impl Subject for MemorySubject {
    type Store = MemoryStore;

    fn fresh(&self) -> MemoryStore {
        MemoryStore::new()
    }

    fn plant(&self, store: &MemoryStore, metric: &str, row: &Row) {
        store.plant(metric, row);
    }
}

/// Gives each test of the suite an empty store by using a new namespace on the same servers.
struct RedisSubject {
    url: String,
    /// The namespace of the store that `fresh` returned last.
    namespace: RefCell<String>,
}

impl RedisSubject {
    fn new(url: String) -> RedisSubject {
        RedisSubject { url, namespace: RefCell::default() }
    }

    fn open(&self) -> RedisStore {
        open_store_in_namespace(&self.url, &self.namespace.borrow())
    }
}

impl Subject for RedisSubject {
    type Store = RedisStore;

    fn fresh(&self) -> RedisStore {
        self.namespace.replace(Uuid::now_v7().to_string());
        self.open()
    }

    fn sibling(&self, _store: &RedisStore) -> Option<RedisStore> {
        Some(self.open())
    }

    fn plant(&self, store: &RedisStore, metric: &str, row: &Row) {
        store.plant(metric, row).unwrap();
    }
}

#[test]
fn the_memory_store_meets_the_contract() {
    check(&MemorySubject);
}

#[test]
fn a_single_redis_meets_the_contract_in_its_database_without_scanning_keys() {
    let redis = Redis::start("");
    // The URL selects database 3, to show that the store does not fall back to the default, database 0.
    check(&RedisSubject::new(format!("{}/3", redis.url())));

    let keyspace: String = redis.query("INFO keyspace");
    assert!(keyspace.contains("db3:"));
    assert!(!keyspace.contains("db0:"));
    let commands_used: String = redis.query("INFO commandstats");
    assert!(!commands_used.contains("cmdstat_keys"));
    assert!(!commands_used.contains("cmdstat_scan"));
}

#[test]
fn a_cluster_meets_the_contract_and_spreads_metrics_over_its_nodes() {
    let cluster = RedisCluster::start();
    check(&RedisSubject::new(cluster.url()));

    // If the store did not escape these braces, they would form a hash tag that puts every metric in one
    // hash slot, and so on one node.
    let metrics: Vec<String> = (0..30).map(|index| format!("{{same}}{index}")).collect();
    let batch: Vec<Increment<'_>> = metrics.iter().map(|metric| increment_of_metric(metric)).collect();
    open_store(&cluster.url()).increment(&batch, None).unwrap();
    for node in &cluster.nodes {
        let keys: Vec<String> = node.query("KEYS shmeter:*same*");
        // Every node has keys of these metrics, so the metrics are not all in one slot.
        assert!(keys.len() > 1);
    }
}

#[test]
fn a_primary_behind_sentinels_meets_the_contract() {
    // The sentinels wait a minute before a failover, so that a busy machine does not cause one.
    let group = SentinelGroup::start(60_000);
    check(&RedisSubject::new(group.url()));
}

#[test]
fn the_suite_fails_and_names_the_test_when_a_store_misbehaves() {
    /// A subject whose `plant` does nothing, so that the store seems to lose the values that the suite
    /// stores with it.
    struct BrokenSubject;

    impl Subject for BrokenSubject {
        type Store = MemoryStore;

        fn fresh(&self) -> MemoryStore {
            MemoryStore::new()
        }

        fn plant(&self, _store: &MemoryStore, _metric: &str, _row: &Row) {}
    }

    let panic = std::panic::catch_unwind(|| check(&BrokenSubject)).unwrap_err();
    let message = panic.downcast_ref::<String>().unwrap();
    // This is the name of a test of the suite that relies on `plant`.
    assert!(message.contains("a_release_merges_with_cells_that_are_already_there"), "{message}");
}
