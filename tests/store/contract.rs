//! The contract's suite, on each store.

use std::cell::RefCell;

use shmeter::store::contract::{Subject, check};

use crate::*;
use shmeter_test_kit::{Redis, RedisCluster, SentinelGroup};

struct InMemory;

impl Subject for InMemory {
    type Store = MemoryStore;

    fn fresh(&self) -> MemoryStore {
        MemoryStore::new()
    }

    fn plant(&self, store: &MemoryStore, metric: &str, row: &Row) {
        store.plant(metric, row);
    }
}

/// The options of the latest fresh store.
struct OnRedis(RefCell<RedisOptions>);

impl OnRedis {
    fn at(url: String) -> OnRedis {
        OnRedis(RedisOptions::new(url).patience(Duration::from_secs(60)).into())
    }
}

impl Subject for OnRedis {
    type Store = RedisStore;

    fn fresh(&self) -> RedisStore {
        self.0.replace_with(|options| options.clone().namespace(Uuid::now_v7()));
        self.0.borrow().open().unwrap()
    }

    fn sibling(&self, _: &RedisStore) -> Option<RedisStore> {
        self.0.borrow().open().ok()
    }

    fn plant(&self, store: &RedisStore, metric: &str, row: &Row) {
        store.plant(metric, row).unwrap();
    }
}

#[test]
fn the_memory_store_keeps_the_contract() {
    check(&InMemory);
}

#[test]
fn one_redis_keeps_the_contract() {
    let redis = Redis::start("");
    check(&OnRedis::at(format!("{}/3", redis.url())));
    let keyspace: String = redis.query("INFO keyspace");
    assert!(keyspace.contains("db3:") && !keyspace.contains("db0:"));
    let commands: String = redis.query("INFO commandstats");
    assert!(!commands.contains("cmdstat_keys") && !commands.contains("cmdstat_scan"));
}

#[test]
fn a_cluster_keeps_the_contract_and_spreads_the_metrics() {
    let cluster = RedisCluster::start();
    check(&OnRedis::at(cluster.url()));
    let names: Vec<String> = (0..30).map(|index| format!("{{same}}{index}")).collect();
    let everywhere = names
        .iter()
        .map(|name| Increment::new(Address::new(name, Millis(0), Duration::from_secs(1), "k"), 1.0));
    patient(&cluster.url()).increment(&everywhere.collect::<Vec<_>>(), None).unwrap();
    assert!(cluster.nodes.iter().all(|node| node.query::<Vec<String>>("KEYS shmeter:*same*").len() > 1));
}

#[test]
fn a_primary_behind_sentinels_keeps_the_contract() {
    let watched = SentinelGroup::start(60_000);
    check(&OnRedis::at(watched.url()));
}

#[test]
fn a_store_that_breaks_a_rule_fails_the_suite() {
    struct Forgetful;

    impl Subject for Forgetful {
        type Store = MemoryStore;

        fn fresh(&self) -> MemoryStore {
            MemoryStore::new()
        }

        fn plant(&self, _: &MemoryStore, _: &str, _: &Row) {}
    }

    let failure = std::panic::catch_unwind(|| check(&Forgetful)).unwrap_err();
    assert!(failure.downcast_ref::<String>().unwrap().contains("a_release_merges"));
}

#[test]
fn a_shipped_metric_leaves_few_keys_and_all_are_in_the_namespace() {
    let redis = Redis::start("");
    let store = RedisOptions::new(redis.url()).namespace("shop").open().unwrap();
    let (writer, record) =
        (Uuid::now_v7(), Record { id: Uuid::nil(), ts: Millis(0), fields: Default::default() });
    for sequence in 0..200 {
        let window = sequence as i64 * 10;
        store
            .increment(&[Increment::new(at(window, "total"), 1.0)], Some(BatchId { writer, sequence }))
            .unwrap();
        store.set_level(&[LevelWrite::new(at(window, "level"), LevelMode::Set, 1.0)], None).unwrap();
        store.append(&[Append::new(M, &record)], None).unwrap();
        store.ack(&store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap().ticket).unwrap();
        store.ack(&store.claim_records(M, None).unwrap().ticket).unwrap();
        store.drop_levels(M, &["level"], None).unwrap();
    }
    let mut keys: Vec<String> = redis.query("KEYS *");
    keys.sort();
    assert_eq!(keys[..3], ["shop:format", "shop:{m:m}:starts", "shop:{m:m}:state"]);
    assert_eq!((keys.len(), redis.query::<u32>("ZCARD shop:{m:m}:starts")), (5, 1));
    for writer in &keys[3..] {
        assert!(
            redis.query::<u32>(&format!("HLEN {writer}")) == 2
                && redis.query::<i64>(&format!("TTL {writer}")) > 0
        );
    }
}

#[test]
fn a_batch_takes_a_round_trip_per_thousand_operations_whatever_its_metrics() {
    let redis = Redis::start("");
    let relay = shmeter_test_kit::FaultyRelay::start(redis.port);
    let store = patient(&relay.url);
    let names: Vec<String> = (0..3000).map(|index| (index % 7).to_string()).collect();
    let batch: Vec<Increment> = names
        .iter()
        .map(|name| Increment::new(Address::new(name, Millis(0), Duration::from_secs(1), "k"), 1.0))
        .collect();
    (0..2).for_each(|_| drop(store.increment(&batch[..7], None).unwrap()));
    let before = relay.round_trips();
    store.increment(&batch, None).unwrap();
    assert_eq!(relay.round_trips() - before, 3);
}
