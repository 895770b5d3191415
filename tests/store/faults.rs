//! Tests of the Redis store under lost replies, restarts, failovers, slot migrations and evictions.
//!
//! Several tests compare every answer with that of a memory store, which has no faults. Equal answers show
//! that no call was lost, applied twice or applied out of order.
//!
//! Those tests call `assert_agrees_with_*`, whose two numbers are a random seed and a count of random calls
//! to make. The hook runs before each of those calls.
//!
//! The *relay* is a TCP proxy between the store and Redis. For each request, its policy chooses a `Delivery`:
//! to pass the request on, to close the connection at some point, to withhold the reply, or to delay the
//! request until `deliver_delayed`. The argument of `Redis::start` is extra lines for the server's
//! `redis.conf`.
//!
//! - A *claim* hides windows or records (events) while they are being shipped, until an *ack* deletes them.
//! - A *recovery* puts back the claimed data of hosts that are presumed dead. `recover` takes the least age
//!   of the claims to put back, so `Duration::ZERO` covers them all.
//! - A *level* is a gauge's value.
//! - A *format check* is the extra request in which a store reads its namespace's format version after it has
//!   connected.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use shmeter::store::{
    Append, BatchId, Increment, LevelMode, LevelWrite, Millis, Recovery, RedisOptions, RedisStore, Store,
    StoreError, Uuid,
};
use shmeter_test_kit::{Delivery, FaultyRelay, Redis, RedisCluster, SentinelGroup, wait_until};

use crate::agreement::{assert_agrees_with_hook, assert_agrees_with_memory_store};
use crate::support::{METRIC, address, claim_all_windows, open_store, open_store_in_namespace, record_at};

/// Settings with which Redis has every write on disk before it answers, so that a kill loses nothing.
const DURABLE_SETTINGS: &str = "appendonly yes\nappendfsync always";
/// How long the sentinels wait for a silent primary before they replace it, in milliseconds.
const FAILOVER_AFTER_MILLIS: u32 = 2000;

/// Opens a store whose calls fail almost at once, rather than being retried until they get through.
fn open_store_that_gives_up(url: &str) -> RedisStore {
    RedisOptions::new(url).patience(Duration::ZERO).open().unwrap()
}

/// Adds 1 to the series with the key `k` in each of `windows` (given by their start times), in one batch.
fn increment_windows(store: &RedisStore, windows: impl IntoIterator<Item = i64>) {
    let batch: Vec<Increment<'_>> =
        windows.into_iter().map(|window| Increment::new(address(window, "k"), 1.0)).collect();
    store.increment(&batch, None).unwrap();
}

#[test]
fn nothing_is_applied_twice_or_late_through_a_faulty_relay() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let mut random = fastrand::Rng::with_seed(1);
    relay.set_policy(move || match random.u16(..400) {
        // This fault is rare because each one costs a whole timeout.
        0 => Delivery::WithholdReply,
        1..=15 => Delivery::CloseBeforeRequest,
        16..=30 => Delivery::CloseMidRequest,
        31..=60 => Delivery::DelayRequest,
        61..=120 => Delivery::CloseBeforeReply,
        _ => Delivery::Normal,
    });

    assert_agrees_with_hook(&open_store(&relay.url), 1, 1000, |step| {
        // Now and then Redis forgets its scripts. More often, the delayed requests arrive, long out of date.
        let step_in_cycle = step % 50;
        if step_in_cycle == 0 {
            redis.execute("SCRIPT FLUSH");
        } else if step_in_cycle % 7 == 0 {
            relay.deliver_delayed();
        }
    });
    // Without many faults, the run would have tested little.
    assert!(relay.faults() > 300);
}

#[test]
fn a_call_that_failed_cannot_take_effect_after_a_later_call() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let store = open_store_that_gives_up(&relay.url);
    let set_level =
        |value, id| store.set_level(&[LevelWrite::new(address(10, "k"), LevelMode::Set, value)], id);

    // The next request that the relay sees must be the write itself, and not a script load or a format check.
    // A call that has to connect can leave a format check to the call after it, so two calls must succeed.
    wait_until("the store is connected", || set_level(1.0, None).is_ok() && set_level(1.0, None).is_ok());
    relay.set_policy(|| Delivery::DelayRequest);
    assert!(matches!(set_level(2.0, None), Err(StoreError::Unavailable(_))));

    // The later call has a batch id and the failed one had none. Apart from batch ids, a `RedisStore` gives
    // its calls sequence numbers of its own. Those must make Redis ignore the failed call when it arrives.
    relay.set_policy(|| Delivery::Normal);
    let id = BatchId { writer: Uuid::nil(), sequence: 0 };
    wait_until("the store is connected again", || set_level(3.0, Some(id)).is_ok());

    relay.deliver_delayed();
    assert_eq!(store.read_level(METRIC, "k").unwrap().unwrap().value, 3.0);
}

#[test]
fn a_long_batch_or_claim_continues_from_the_step_whose_reply_was_lost() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let mut requests = 0;
    relay.set_policy(move || {
        requests += 1;
        if requests % 3 == 0 { Delivery::CloseBeforeReply } else { Delivery::Normal }
    });
    let store = open_store(&relay.url);

    // The store splits calls of this size into several requests, or *steps*. Windows are 10 ms long, so each
    // of 1,500 windows gets two increments.
    increment_windows(&store, (0..3000).map(|index| index / 2 * 10));
    store.append(&[Append::new(METRIC, &record_at(0)); 3000], None).unwrap();

    assert_eq!(claim_all_windows(&store).rows.len(), 1500);
    assert_eq!(store.claim_records(METRIC, Some(1700)).unwrap().records.len(), 1700);

    let recovery = store.recover(METRIC, Duration::ZERO).unwrap();
    assert_eq!(recovery.claims, 2);
    assert_eq!(recovery.windows, 1500);
    assert_eq!(recovery.records, 1700);
    assert_eq!(store.sum_windows(METRIC, Millis::ALL).unwrap(), Some(3000.0));
    assert_eq!(store.count_pending(METRIC).unwrap(), 3000);
}

#[test]
fn a_recovery_finishes_an_interrupted_ack_rather_than_undoing_it() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let store = open_store(&redis.url());
    let store_behind_relay = open_store_that_gives_up(&relay.url);

    // Acking an empty claim makes Redis cache the script, so that the interrupted ack gets to run.
    store.ack(&claim_all_windows(&store).ticket).unwrap();
    // With this many windows, an ack takes several requests, or *steps*.
    increment_windows(&store, (0..1500).map(|index| index * 10));
    let claim = claim_all_windows(&store);
    // The next request that the relay sees must be the ack itself. A call that has to connect can leave a
    // format check to the call after it, so two calls must succeed.
    wait_until("the store is connected", || {
        store_behind_relay.count_pending(METRIC).is_ok() && store_behind_relay.count_pending(METRIC).is_ok()
    });

    // Redis runs the first step of the ack, and nothing gets through after that.
    let mut first_delivery = Some(Delivery::CloseBeforeReply);
    relay.set_policy(move || first_delivery.take().unwrap_or(Delivery::CloseBeforeRequest));
    assert!(store_behind_relay.ack(&claim.ticket).is_err());
    assert!(!redis.query::<Vec<String>>("KEYS *:claim:*").is_empty());

    assert_eq!(store.recover(METRIC, Duration::ZERO).unwrap(), Recovery::default());
    assert_eq!(store.read_windows(METRIC, Millis::ALL, None).unwrap(), []);
    assert!(redis.query::<Vec<String>>("KEYS *:claim*").is_empty());
}

/// Runs `cause_faults`, while another thread compares the Redis store at `url` with a memory store.
///
/// That thread makes one run of random calls after another, each in a new namespace. Its last run starts
/// after the faults are over.
fn assert_agrees_during(url: &str, cause_faults: impl FnOnce()) {
    let faults_are_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for seed in 0.. {
                let is_last_run = faults_are_over.load(Ordering::Relaxed);
                let store = open_store_in_namespace(url, &seed.to_string());
                assert_agrees_with_memory_store(&store, seed, 500);
                if is_last_run {
                    break;
                }
            }
        });
        // The flag must be set even after a panic, or the scope would wait for the other thread for ever.
        let outcome = catch_unwind(AssertUnwindSafe(cause_faults));
        faults_are_over.store(true, Ordering::Relaxed);
        if let Err(panic) = outcome {
            resume_unwind(panic);
        }
    });
}

/// Waits until the store has made some more calls on `servers`, so that the next fault hits a busy store.
fn wait_for_traffic(servers: &[Redis]) {
    let total_calls = || servers.iter().map(count_hmget_calls).sum::<u64>();
    let calls_before = total_calls();
    wait_until("more calls are made", || total_calls() > calls_before + 100);
}

/// Returns how often a server has run `HMGET`, which every write of the store does and the tests do not.
fn count_hmget_calls(server: &Redis) -> u64 {
    let stats: String = server.query("INFO commandstats");
    // The line looks like `cmdstat_hmget:calls=12,usec=34,...`, and is absent before the first call.
    let Some((_, after_label)) = stats.split_once("cmdstat_hmget:calls=") else {
        return 0;
    };
    let (count, _) = after_label.split_once(',').unwrap();
    count.parse().unwrap()
}

#[test]
fn nothing_is_lost_when_redis_is_killed_with_appendfsync_always() {
    let mut redis = Redis::start(DURABLE_SETTINGS);
    assert_agrees_during(&redis.url(), || {
        for _ in 0..5 {
            wait_for_traffic(std::slice::from_ref(&redis));
            redis.restart();
        }
    });
}

#[test]
fn nothing_is_lost_when_a_slot_migrates_key_by_key() {
    let cluster = RedisCluster::start();
    let nodes = &cluster.nodes;
    // All the keys of `METRIC`, which is named "m", have the hash tag `{m:m}` in every namespace. So they are
    // all in one hash slot of the cluster.
    let slot: u16 = nodes[0].query("CLUSTER KEYSLOT {m:m}");
    // Every node but the slot's owner answers with a redirection.
    let first_owner = nodes.iter().position(|node| node.try_query::<()>("GET {m:m}").is_ok()).unwrap();

    // The slot moves from node to node, until it is back where it started.
    assert_agrees_during(&cluster.url(), || {
        for moves_done in 0..nodes.len() {
            let [source, target, bystander] =
                [0, 1, 2].map(|offset| &nodes[(first_owner + moves_done + offset) % nodes.len()]);
            wait_for_traffic(nodes);
            migrate_slot(slot, source, target, bystander);
        }
    });
}

/// Moves a slot from `source` to `target` one key at a time, so that for a while each has only some of the
/// keys.
fn migrate_slot(slot: u16, source: &Redis, target: &Redis, bystander: &Redis) {
    let source_id: String = source.query("CLUSTER MYID");
    let target_id: String = target.query("CLUSTER MYID");
    target.execute(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source.execute(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));

    while let Some(key) = source.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop() {
        // The last two arguments are the database and a timeout in milliseconds.
        source.execute(&format!("MIGRATE 127.0.0.1 {} {key} 0 10000", target.port));
    }

    for node in [target, source, bystander] {
        node.execute(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
    }
}

#[test]
fn the_store_follows_a_failover_and_then_outlives_the_sentinels() {
    let mut group = SentinelGroup::start(FAILOVER_AFTER_MILLIS);
    assert_agrees_with_hook(&open_store(&group.url()), 1, 600, |step| {
        if step == 300 {
            // Replication is asynchronous, so whatever the replica has not received would be lost.
            wait_for_replica(&group.servers[0]);
            group.servers[0].kill();
        } else if step == 450 {
            for sentinel in &mut group.sentinels {
                sentinel.kill();
            }
            // The store trusts the sentinels' last answer for one second, and nothing shows when that has
            // passed. Afterwards it asks them in vain, and must stay with the primary that it knows.
            std::thread::sleep(Duration::from_millis(1100));
        }
    });
    let replication: String = group.servers[1].query("INFO replication");
    assert!(replication.contains("role:master"));
}

/// Waits until the replica of `primary` has received every write so far.
fn wait_for_replica(primary: &Redis) {
    // `WAIT` only covers the writes up to its own connection's last one, so make a write first.
    let mut connection = redis::Client::open(primary.url()).unwrap().get_connection().unwrap();
    redis::cmd("SET").arg("sync").arg(1).exec(&mut connection).unwrap();
    // The arguments are the number of replicas to wait for, and a timeout in milliseconds.
    let replicas_in_sync: u32 = redis::cmd("WAIT").arg(1).arg(60_000).query(&mut connection).unwrap();
    assert_eq!(replicas_in_sync, 1);
}

#[test]
fn a_failover_in_the_middle_of_writes_neither_repeats_nor_reorders_any() {
    const APPENDS_AFTER_KILL: i64 = 200;

    let mut group = SentinelGroup::start(FAILOVER_AFTER_MILLIS);
    let store = open_store(&group.url());
    let primary_is_dead = AtomicBool::new(false);

    // Appends records with the times 0, 1, 2 and so on, and returns how many it appended.
    let append_until_well_after_kill = || {
        let mut appended = 0;
        let mut appended_after_kill = 0;
        while appended_after_kill < APPENDS_AFTER_KILL {
            store.append(&[Append::new(METRIC, &record_at(appended))], None).unwrap();
            appended += 1;
            if primary_is_dead.load(Ordering::Relaxed) {
                appended_after_kill += 1;
            }
        }
        appended
    };
    let appended = std::thread::scope(|scope| {
        let writer = scope.spawn(append_until_well_after_kill);
        wait_for_traffic(&group.servers);
        group.servers[0].kill();
        primary_is_dead.store(true, Ordering::Relaxed);
        writer.join().unwrap()
    });

    let records = store.read_pending(METRIC, Millis::ALL, None).unwrap();
    let times: Vec<i64> = records.iter().map(|record| record.ts.0).collect();
    assert!(times.is_sorted_by(|earlier, later| earlier < later));
    // The failover may lose what the old primary acknowledged, and that can include the first append that was
    // counted as after the kill. All the others went to the new primary.
    let sent_to_new_primary = Vec::from_iter(appended - (APPENDS_AFTER_KILL - 1)..appended);
    assert!(times.ends_with(&sent_to_new_primary));
}

#[test]
fn a_paged_read_that_a_restart_interrupts_misses_nothing() {
    let redis = Arc::new(Mutex::new(Redis::start(DURABLE_SETTINGS)));
    let relay = FaultyRelay::start(redis.lock().port);
    let store = open_store(&relay.url);
    let keys: Vec<String> = (0..5000).map(|index| index.to_string()).collect();
    let sets: Vec<LevelWrite<'_>> =
        keys.iter().map(|key| LevelWrite::new(address(10, key), LevelMode::Set, 1.0)).collect();
    store.set_level(&sets, None).unwrap();

    // The store reads a large hash page by page, with a cursor. Each Redis process orders a hash in its own
    // way, so going on with a cursor from before the restart would miss series.
    restart_during_next_read(&relay, &redis);
    assert_eq!(store.read_levels(METRIC).unwrap().series.len(), 5000);

    restart_during_next_read(&relay, &redis);
    assert_eq!(claim_all_windows(&store).rows.len(), 5000);
    assert_eq!(relay.faults(), 2, "each read must have been interrupted");
}

/// Makes the relay restart Redis at the 13th request from now. That is partway through a read of 5,000
/// series, which takes about 20 pages, with one request for each.
fn restart_during_next_read(relay: &FaultyRelay, redis: &Arc<Mutex<Redis>>) {
    // The relay's threads outlive the test, so a strong reference would keep the server running.
    let redis = Arc::downgrade(redis);
    let mut requests = 0;
    relay.set_policy(move || {
        requests += 1;
        if requests != 13 {
            return Delivery::Normal;
        }
        redis.upgrade().unwrap().lock().restart();
        Delivery::CloseBeforeRequest
    });
}

#[test]
fn a_window_that_redis_has_evicted_does_not_block_the_others() {
    let redis = Redis::start("");
    let store = open_store(&redis.url());
    increment_windows(&store, [10, 20, 30]);

    // Deleting a key has the same effect as an eviction. Window 10 goes before it is claimed.
    redis.execute("DEL shmeter:{m:m}:window:10");
    let claim = claim_all_windows(&store);
    assert_eq!(claim.rows.len(), 2);

    // Window 20 goes while it is claimed, so only window 30 comes back.
    redis.execute(&format!("DEL shmeter:{{m:m}}:claim:{}:window:20", claim.ticket.id));
    assert_eq!(store.recover(METRIC, Duration::ZERO).unwrap().claims, 1);
    assert_eq!(store.sum_windows(METRIC, Millis::ALL).unwrap(), Some(1.0));
}
