//! Tests of the Redis store on a server that evicts keys.
//!
//! The argument of `Redis::start` is extra lines for the server's `redis.conf`. A *record* is an event, and a
//! *claim* hides windows or records while they are shipped, until an *ack* deletes them.

use std::time::Duration;

use shmeter::store::{Append, BatchId, Increment, LevelMode, LevelWrite, Millis, Store, Uuid};
use shmeter_test_kit::Redis;

use crate::support::{METRIC, address, claim_all_windows, open_store, record_at};

#[test]
fn a_batch_that_is_sent_again_counts_once_after_redis_has_evicted_all_that_it_may() {
    for policy in ["volatile-lru", "volatile-ttl"] {
        let redis = Redis::start(&format!("maxmemory-policy {policy}"));
        let batch = [Increment::new(address(10, "k"), 1.0)];
        let id = BatchId { writer: Uuid::now_v7(), sequence: 1 };
        open_store(&redis.url()).increment(&batch, Some(id)).unwrap();

        redis.execute("SET cached 1 EX 1000");
        redis.evict_all_that_policy_allows();
        assert!(!redis.query::<bool>("EXISTS cached"));

        let store = open_store(&redis.url());
        store.increment(&batch, Some(id)).unwrap();
        assert_eq!(store.sum_windows(METRIC, Millis::ALL).unwrap(), Some(1.0), "{policy}");
    }
}

/// Gives [`METRIC`] each kind of key: windows, a gauge, records, and unsettled claims.
fn write_every_kind_of_key(store: &dyn Store) {
    let record = record_at(0);
    store.append(&[Append::new(METRIC, &record); 5], None).unwrap();
    store.increment(&[Increment::new(address(10, "total"), 1.0)], None).unwrap();
    let _unsettled = claim_all_windows(store);
    let _unsettled = store.claim_records(METRIC, Some(3)).unwrap();
    store.increment(&[Increment::new(address(20, "total"), 1.0)], None).unwrap();
    store.set_level(&[LevelWrite::new(address(20, "level"), LevelMode::Set, 1.0)], None).unwrap();
}

#[test]
fn whichever_key_is_evicted_the_rest_of_the_metric_ships() {
    let redis = Redis::start("");
    for evicted in 0.. {
        redis.execute("FLUSHALL");
        let store = open_store(&redis.url());
        write_every_kind_of_key(&store);
        let mut keys: Vec<String> = redis.query("KEYS shmeter:{m:m}:*");
        keys.sort();
        let Some(key) = keys.get(evicted) else { break };
        // Deleting a key has the same effect as an eviction.
        redis.execute(&format!("DEL {key}"));

        store.recover(METRIC, Duration::ZERO).unwrap();
        let queued: u64 = redis.query("ZCARD shmeter:{m:m}:records");
        assert_eq!(store.count_pending(METRIC).unwrap(), queued, "{key}");
        let claim = store.claim_records(METRIC, None).unwrap();
        assert_eq!(claim.records.len() as u64, queued, "{key}");
        store.ack(&claim.ticket).unwrap();

        store.set_level(&[LevelWrite::new(address(30, "level"), LevelMode::Hold, 1.0)], None).unwrap();
        store.ack(&claim_all_windows(&store).ticket).unwrap();
        store.drop_levels(METRIC, &["level"], None).unwrap();
        assert!(store.is_empty(METRIC).unwrap(), "{key}");
    }
}
