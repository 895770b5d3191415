//! Tests of what the Redis store costs: the keys that it leaves behind, and the round trips that it makes.
//!
//! In a key, `{m:m}` stands for the metric called `m`. `docs/internals/redis-keys.md` describes the keys. The
//! argument of `Redis::start` is extra lines for the server's `redis.conf`.

use shmeter::store::{Append, BatchId, Increment, LevelMode, LevelWrite, RedisOptions, Store, Uuid};
use shmeter_test_kit::{FaultyRelay, Redis};

use crate::support::{METRIC, address, claim_all_windows, increment_of_metric, open_store, record_at};

#[test]
fn a_shipped_metric_leaves_few_keys_and_all_are_in_the_namespace() {
    let redis = Redis::start("");
    let store = RedisOptions::new(redis.url()).namespace("shop").open().unwrap();
    // This id names the sender of the numbered batches below. The store calls a sender a `writer`, but in a
    // real flush the sender is a zone, and not a worker process.
    let writer = Uuid::now_v7();
    let record = record_at(0);

    // Write and ship every kind of data, in each of 200 windows. A level is a gauge's value, and a record is
    // an event. Shipping is a claim, which hides the data, followed by an ack, which deletes it. The
    // last arguments of `None` give a write no `BatchId`, a claim no limit, and the drop no condition.
    for sequence in 0..200 {
        let window = sequence as i64 * 10;
        let increment = Increment::new(address(window, "total"), 1.0);
        store.increment(&[increment], Some(BatchId { writer, sequence })).unwrap();
        store.set_level(&[LevelWrite::new(address(window, "level"), LevelMode::Set, 1.0)], None).unwrap();
        store.append(&[Append::new(METRIC, &record)], None).unwrap();

        store.ack(&claim_all_windows(&store).ticket).unwrap();
        store.ack(&store.claim_records(METRIC, None).unwrap().ticket).unwrap();
        store.drop_levels(METRIC, &["level"], None).unwrap();
    }

    let mut keys: Vec<String> = redis.query("KEYS *");
    keys.sort();
    assert_eq!(keys.len(), 6, "{keys:?}");
    let (permanent_keys, writer_keys) = keys.split_at(4);
    assert_eq!(
        permanent_keys,
        ["shop:format", "shop:{m:m}:expiries", "shop:{m:m}:starts", "shop:{m:m}:state"]
    );
    // The key `starts` notes the windows in which a gauge's series began. The loop dropped the series each
    // time, so it began 200 times, but a claim forgets all but the latest of the starts in the windows that
    // it has closed.
    assert_eq!(redis.query::<u32>("ZCARD shop:{m:m}:starts"), 1);

    // To recognise a resent call, Redis keeps one key for each sender: one for `writer`, and one for `store`
    // itself, which numbers the calls that are given no `BatchId`. Each holds a sequence number and one
    // reply.
    for key in writer_keys {
        assert_eq!(redis.query::<u32>(&format!("HLEN {key}")), 2);
        let name = key.strip_prefix("shop:{m:m}:").unwrap();
        let expiry: Option<f64> = redis.query(&format!("ZSCORE shop:{{m:m}}:expiries {name}"));
        assert!(expiry.is_some(), "{key} must expire");
    }
}

/// Makes the time come for each key of [`METRIC`] that is to expire, and returns their full names.
fn make_keys_due(redis: &Redis) -> Vec<String> {
    let names: Vec<String> = redis.query("ZRANGE shmeter:{m:m}:expiries 0 -1");
    for name in &names {
        redis.execute(&format!("ZADD shmeter:{{m:m}}:expiries 1 {name}"));
    }
    names.iter().map(|name| format!("shmeter:{{m:m}}:{name}")).collect()
}

#[test]
fn the_keys_of_senders_that_are_long_gone_are_deleted_by_other_senders() {
    let redis = Redis::start("");
    let id = BatchId { writer: Uuid::now_v7(), sequence: 1 };
    open_store(&redis.url()).increment(&[increment_of_metric(METRIC)], Some(id)).unwrap();
    let old_keys = make_keys_due(&redis);
    assert_eq!(old_keys.len(), 2);
    // A sender that has gone back to the first release gives its key a TTL, and the key must then stay.
    redis.execute(&format!("EXPIRE {} 1000", old_keys[0]));

    open_store(&redis.url()).increment(&[increment_of_metric(METRIC)], None).unwrap();
    let exists = |key: &String| redis.query::<bool>(&format!("EXISTS {key}"));
    assert!(exists(&old_keys[0]));
    assert!(!exists(&old_keys[1]));
    assert_eq!(redis.query::<u32>("ZCARD shmeter:{m:m}:expiries"), 1);
}

#[test]
fn the_senders_keys_of_a_withdrawn_metric_are_deleted_when_their_time_comes() {
    let redis = Redis::start("");
    let store = open_store(&redis.url());
    store.announce(METRIC, "").unwrap();
    store.increment(&[increment_of_metric(METRIC)], None).unwrap();
    store.withdraw(&store.announcements().unwrap()[0]).unwrap();
    let sender_keys = || redis.query::<Vec<String>>("KEYS shmeter:{m:m}:writer:*");

    // A flush calls this about once a second.
    store.check_health();
    assert_eq!(sender_keys().len(), 1);

    make_keys_due(&redis);
    redis.execute("ZADD shmeter:{metrics}:withdrawn XX 1 m");
    store.check_health();
    assert_eq!(sender_keys().len(), 0);
    assert_eq!(redis.query::<u32>("EXISTS shmeter:{m:m}:expiries shmeter:{metrics}:withdrawn"), 0);
}

#[test]
fn a_batch_takes_one_round_trip_per_thousand_operations_whatever_its_metrics() {
    let redis = Redis::start("");
    // The relay is a TCP proxy in front of Redis. It causes no faults here, and only counts the round trips.
    let relay = FaultyRelay::start(redis.port);
    let store = open_store(&relay.url);
    let metrics: Vec<String> = (0..3000).map(|index| (index % 7).to_string()).collect();
    let batch: Vec<Increment<'_>> = metrics.iter().map(|metric| increment_of_metric(metric)).collect();

    // A store's first calls also load the script and check the namespace's format, so two calls are made
    // before counting begins. The first 7 operations cover all 7 metrics.
    for _ in 0..2 {
        store.increment(&batch[..7], None).unwrap();
    }

    let round_trips_before = relay.round_trips();
    store.increment(&batch, None).unwrap();
    assert_eq!(relay.round_trips() - round_trips_before, 3);
}
