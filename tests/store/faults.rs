//! Lost replies, restarts, failovers and migrations. Throughout, every answer must be the one that a
//! store with no faults gives, so nothing can have been applied twice or out of order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::agreement::assert_agrees;
use crate::*;
use shmeter_test_kit::{Delivery, FaultyRelay, Redis, RedisCluster, SentinelGroup};

#[test]
fn nothing_is_applied_twice_or_late_through_a_faulty_relay() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let mut random = fastrand::Rng::with_seed(1);
    relay.set_policy(move || match random.u16(..400) {
        0 => Delivery::WithholdReply,
        1..=15 => Delivery::CloseBeforeRequest,
        16..=30 => Delivery::CloseMidRequest,
        31..=60 => Delivery::DelayRequest,
        61..=120 => Delivery::CloseBeforeReply,
        _ => Delivery::Normal,
    });
    assert_agrees(&patient(&relay.url), 1, 1000, |step| match step % 50 {
        0 => redis.execute("SCRIPT FLUSH"),
        phase if phase % 7 == 0 => relay.deliver_delayed(),
        _ => {}
    });
    assert!(relay.faults() > 300);
}

#[test]
fn a_call_that_was_given_up_on_cannot_land_after_a_later_one() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let store = RedisOptions::new(&relay.url).patience(Duration::ZERO).open().unwrap();
    let set = |value| {
        let id = (value == 3.0).then_some(BatchId { writer: Uuid::nil(), sequence: 0 });
        store.set_level(&[LevelWrite::new(at(10, "k"), LevelMode::Set, value)], id)
    };
    wait_until("it is connected", || set(1.0).and(set(1.0)).is_ok());
    relay.set_policy(|| Delivery::DelayRequest);
    assert!(matches!(set(2.0), Err(StoreError::Unavailable(_))));
    relay.set_policy(|| Delivery::Normal);
    wait_until("it is connected again", || set(3.0).is_ok());
    relay.deliver_delayed();
    assert_eq!(store.read_level(M, "k").unwrap().unwrap().value, 3.0);
}

#[test]
fn a_long_batch_or_claim_goes_on_from_where_its_reply_was_lost() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let mut requests = 0;
    relay.set_policy(move || {
        requests += 1;
        if requests % 3 == 0 { Delivery::CloseBeforeReply } else { Delivery::Normal }
    });
    let store = patient(&relay.url);
    let record = Record { id: Uuid::nil(), ts: Millis(0), fields: Default::default() };
    store
        .increment(
            &(0..3000).map(|index| Increment::new(at(index / 2 * 10, "k"), 1.0)).collect::<Vec<_>>(),
            None,
        )
        .unwrap();
    store.append(&[Append::new(M, &record); 3000], None).unwrap();
    let taken = (
        store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap(),
        store.claim_records(M, Some(1700)).unwrap(),
    );
    assert_eq!((taken.0.rows.len(), taken.1.records.len()), (1500, 1700));
    let recovery = store.recover(M, Duration::ZERO).unwrap();
    assert_eq!((recovery.claims, recovery.windows, recovery.records), (2, 1500, 1700));
    assert_eq!(
        (store.sum_windows(M, Millis::ALL).unwrap(), store.count_pending(M).unwrap()),
        (Some(3000.0), 3000)
    );
}

#[test]
fn an_ack_that_is_cut_short_is_finished_by_a_recovery_and_never_undone() {
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    let (store, doomed) =
        (patient(&redis.url()), RedisOptions::new(&relay.url).patience(Duration::ZERO).open().unwrap());
    store.ack(&store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap().ticket).unwrap();
    store
        .increment(&(0..1500).map(|index| Increment::new(at(index * 10, "k"), 1.0)).collect::<Vec<_>>(), None)
        .unwrap();
    let claim = store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap();
    wait_until("it is connected", || doomed.count_pending(M).and(doomed.count_pending(M)).is_ok());
    let mut fates = [Delivery::CloseBeforeReply].into_iter();
    relay.set_policy(move || fates.next().unwrap_or(Delivery::CloseBeforeRequest));
    assert!(doomed.ack(&claim.ticket).is_err());

    assert!(!redis.query::<Vec<String>>("KEYS *:claim:*").is_empty());
    assert_eq!(store.recover(M, Duration::ZERO).unwrap(), Recovery::default());
    assert_eq!(
        (store.read_windows(M, Millis::ALL, None).unwrap(), redis.query::<Vec<String>>("KEYS *:claim*")),
        (vec![], vec![])
    );
}

/// Plays runs on fresh namespaces for as long as `trouble` lasts, and one more after it.
fn play_during(url: &str, trouble: impl FnOnce()) {
    let over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for seed in 0.. {
                let is_last = over.load(Relaxed);
                let options =
                    RedisOptions::new(url).namespace(seed.to_string()).patience(Duration::from_secs(60));
                assert_agrees(&options.open().unwrap(), seed, 500, |_| ());
                if is_last {
                    break;
                }
            }
        });
        let troubled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(trouble));
        over.store(true, Relaxed);
        troubled.unwrap();
    });
}

/// Waits until some more scripts have run on any of `servers`.
fn traffic_goes_on(servers: &[Redis]) {
    let calls = |server: &Redis| {
        let stats: String = server.query("INFO commandstats");
        let count =
            stats.split("cmdstat_hmget:calls=").nth(1).and_then(|rest| rest.split(',').next()?.parse().ok());
        count.unwrap_or(0_u64)
    };
    let before: u64 = servers.iter().map(calls).sum();
    wait_until("more calls are made", || servers.iter().map(calls).sum::<u64>() > before + 100);
}

#[test]
fn nothing_is_lost_when_redis_is_killed_with_appendfsync_always() {
    let mut redis = Redis::start("appendonly yes\nappendfsync always");
    play_during(&redis.url(), || {
        for _ in 0..5 {
            traffic_goes_on(std::slice::from_ref(&redis));
            redis.restart();
        }
    });
}

#[test]
fn nothing_is_lost_when_a_slot_migrates_key_by_key() {
    let cluster = RedisCluster::start();
    let nodes = &cluster.nodes;
    let slot: u16 = nodes[0].query("CLUSTER KEYSLOT {m:m}");
    let ids = nodes.each_ref().map(|node| node.query::<String>("CLUSTER MYID"));
    play_during(&cluster.url(), || {
        let first = nodes.iter().position(|node| node.try_query::<()>("GET {m:m}").is_ok()).unwrap();
        for (from, to) in (first..first + 3).map(|from| (from % 3, (from + 1) % 3)) {
            traffic_goes_on(nodes);
            nodes[to].execute(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", ids[from]));
            nodes[from].execute(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", ids[to]));
            while let [key] =
                &nodes[from].query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))[..]
            {
                nodes[from].execute(&format!("MIGRATE 127.0.0.1 {} {key} 0 10000", nodes[to].port));
            }
            [to, from, 3 - to - from]
                .iter()
                .for_each(|&node| nodes[node].execute(&format!("CLUSTER SETSLOT {slot} NODE {}", ids[to])));
        }
    });
}

#[test]
fn the_store_follows_a_sentinel_failover() {
    let mut watched = SentinelGroup::start(2000);
    assert_agrees(&patient(&watched.url()), 1, 600, |step| {
        if step == 300 {
            // Replication is asynchronous, so what the replica lacked would be lost.
            let mut primary =
                redis::Client::open(watched.servers[0].url()).unwrap().get_connection().unwrap();
            let (replicas,): (u32,) = redis::pipe()
                .set("sync", 1)
                .ignore()
                .cmd("WAIT")
                .arg(1)
                .arg(60_000)
                .query(&mut primary)
                .unwrap();
            assert_eq!(replicas, 1);
            watched.servers[0].kill();
        } else if step == 450 {
            watched.sentinels.iter_mut().for_each(Redis::kill);
            // The store now asks them in vain, and stays with the primary that it has.
            std::thread::sleep(Duration::from_millis(1100));
        }
    });
    assert!(watched.servers[1].query::<String>("INFO replication").contains("role:master"));
}

#[test]
fn a_failover_in_the_middle_of_writes_repeats_and_reorders_none() {
    let mut watched = SentinelGroup::start(2000);
    let (store, killed) = (patient(&watched.url()), AtomicBool::new(false));
    let sent = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut after_the_kill = 0;
            (0..).find(|&number| {
                let record = Record { id: Uuid::nil(), ts: Millis(number), fields: Default::default() };
                store.append(&[Append::new(M, &record)], None).unwrap();
                after_the_kill += i64::from(killed.load(Relaxed));
                after_the_kill == 200
            })
        });
        traffic_goes_on(&watched.servers);
        watched.servers[0].kill();
        killed.store(true, Relaxed);
        writer.join().unwrap().unwrap()
    });
    let kept: Vec<i64> =
        store.read_pending(M, Millis::ALL, None).unwrap().iter().map(|record| record.ts.0).collect();
    assert!(kept.is_sorted_by(|a, b| a < b) && kept.ends_with(&(sent - 198..=sent).collect::<Vec<_>>()));
}

#[test]
fn a_scan_that_a_restart_interrupts_misses_nothing() {
    let redis = Arc::new(Mutex::new(Redis::start("appendonly yes\nappendfsync always")));
    let relay = FaultyRelay::start(redis.lock().port);
    let store = patient(&relay.url);
    let keys: Vec<String> = (0..5000).map(|key| key.to_string()).collect();
    store
        .set_level(
            &keys.iter().map(|key| LevelWrite::new(at(10, key), LevelMode::Set, 1.0)).collect::<Vec<_>>(),
            None,
        )
        .unwrap();
    // Each Redis process hashes in its own way, so a cursor from the one before leads elsewhere.
    let restart_midway = || {
        let (redis, mut requests) = (Arc::downgrade(&redis), 0..);
        relay.set_policy(move || {
            if requests.next() != Some(12) {
                return Delivery::Normal;
            }
            redis.upgrade().unwrap().lock().restart();
            Delivery::CloseBeforeRequest
        });
    };
    restart_midway();
    assert_eq!(store.read_levels(M).unwrap().series.len(), 5000);
    restart_midway();
    assert_eq!(
        (store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap().rows.len(), relay.faults()),
        (5000, 2)
    );
}

#[test]
fn a_window_that_redis_evicted_does_not_stop_the_others() {
    let redis = Redis::start("");
    let store = patient(&redis.url());
    store.increment(&[10, 20, 30].map(|window| Increment::new(at(window, "k"), 1.0)), None).unwrap();
    redis.execute("DEL shmeter:{m:m}:window:10");
    let claim = store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap();
    redis.execute(&format!("DEL shmeter:{{m:m}}:claim:{}:window:20", claim.ticket.id));
    assert_eq!((claim.rows.len(), store.recover(M, Duration::ZERO).unwrap().claims), (2, 1));
    assert_eq!(store.sum_windows(M, Millis::ALL).unwrap(), Some(1.0));
}
