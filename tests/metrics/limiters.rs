//! The limits on rates and on open requests. Each further opening of a zone stands for another process.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use shmeter::Metrics;
use shmeter::limits::Rate;
use shmeter::shm::{Create, Priority, TableOptions};
use shmeter_test_kit::{allocation_count, wait_until};

use crate::helpers::{MB, TempZone, start_fast_reclaim, sum};

/// Runs `work` on four threads that each open the zone, and returns their results.
fn race<R: Send>(zone: &TempZone, work: impl Fn(Metrics) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(|| work(zone.reopen()))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn key_count(metrics: &Metrics, table_name: &str) -> u32 {
    let tables = metrics.zone().view().tables().unwrap();
    tables.iter().find(|table| table.name == table_name.as_bytes()).unwrap().records
}

#[test]
fn racing_requests_are_admitted_exactly_up_to_the_burst() {
    let zone = TempZone::new(MB);
    let admitted = race(&zone, |metrics| {
        let limiter = metrics.rate_limiter("api", MB, Rate::per_minute(1), 9999).unwrap();
        (0..5000).filter(|_| limiter.charge("key", 9999).is_ok()).count()
    });
    assert_eq!(admitted.iter().sum::<usize>(), 10_000);
}

#[test]
fn a_check_changes_nothing_and_a_refund_undoes_a_charge() {
    let zone = TempZone::new(MB);
    let limiter = zone.metrics.rate_limiter("api", MB, Rate::per_minute(1), 0).unwrap();
    assert!(limiter.check("key", 0).is_ok());
    assert!(limiter.charge("key", 0).is_ok());
    assert!(limiter.check("key", 0).is_err());
    limiter.refund("key");
    assert!(limiter.charge("key", 0).is_ok());
}

#[test]
fn long_keys_that_differ_only_at_the_end_are_limited_apart() {
    let zone = TempZone::new(MB);
    let limiter = zone.metrics.rate_limiter("api", MB, Rate::per_minute(1), 0).unwrap();
    let outcomes = ["a", "b", "a"].map(|end| limiter.charge("k".repeat(70_000) + end, 0).is_ok());
    assert_eq!(outcomes, [true, true, false]);
}

#[test]
fn limiting_a_request_does_not_allocate() {
    let zone = TempZone::new(MB);
    let rate = zone.metrics.rate_limiter("rate", MB, Rate::per_minute(1), 5).unwrap();
    let open = zone.metrics.concurrency_limiter("open", MB).unwrap();
    let before = allocation_count();
    for _ in 0..3 {
        assert!(rate.charge("key", 5).is_ok());
        assert!(open.try_acquire("key", 1).is_some());
    }
    assert_eq!(allocation_count(), before);
}

#[test]
fn racing_requests_get_exactly_as_many_permits_as_the_limit() {
    let zone = TempZone::new(MB);
    let permits = race(&zone, |metrics| {
        let limiter = metrics.concurrency_limiter("open", MB).unwrap();
        (0..2000).filter_map(|_| limiter.try_acquire("key", 5000)).collect::<Vec<_>>()
    });
    assert_eq!(permits.iter().map(Vec::len).sum::<usize>(), 5000);
}

#[test]
fn a_key_never_has_more_permits_than_its_limit_while_the_zone_is_reclaimed() {
    let zone = TempZone::new(MB);
    let _reclaim = start_fast_reclaim(&zone.metrics);
    let open_now = AtomicU32::new(0);
    race(&zone, |metrics| {
        let limiter = metrics.concurrency_limiter("open", MB).unwrap();
        for round in 0..20_000 {
            let Some(_permit) = limiter.try_acquire("key", 2) else { continue };
            assert!(open_now.fetch_add(1, SeqCst) < 2);
            if round % 1000 == 0 {
                thread::yield_now();
            }
            open_now.fetch_sub(1, SeqCst);
        }
    });
}

#[test]
fn the_permits_of_more_processes_than_a_key_has_bits_for_are_all_counted() {
    let zone = TempZone::new(MB);
    let acquire = |_| zone.reopen().concurrency_limiter("open", MB).unwrap().try_acquire("key", 40);
    let permits: Vec<_> = (0..45).filter_map(acquire).collect();
    assert_eq!(permits.len(), 40);
}

#[test]
fn idle_keys_are_removed_and_a_key_with_a_permit_stays() {
    let zone = TempZone::new(MB);
    let rate = zone.metrics.rate_limiter("rate", MB, Rate::per_second(1000), 5).unwrap();
    let open = zone.metrics.concurrency_limiter("open", MB).unwrap();
    let _permit = open.try_acquire("held", 1).unwrap();
    for key in ["a", "b", "c"] {
        assert!(rate.charge(key, 5).is_ok());
        assert!(open.try_acquire(key, 1).is_some());
    }

    let _reclaim = start_fast_reclaim(&zone.metrics);
    wait_until("the idle keys have gone", || {
        key_count(&zone.metrics, "rate limit 1 rate") == 0
            && key_count(&zone.metrics, "concurrency limit 1 open") == 1
    });
    assert!(open.try_acquire("held", 1).is_none());
}

#[test]
fn keys_beyond_a_limiters_size_are_limited_as_one_and_counted() {
    let zone = TempZone::new(MB);
    let rate = zone.metrics.rate_limiter("rate", 10 * 64, Rate::per_minute(1), 2).unwrap();
    let admitted = (0..100).filter(|key| rate.charge(key.to_string(), 2).is_ok()).count();
    assert_eq!(admitted, 10 + 3);
    assert_eq!(sum(&zone.metrics, r#"shmeter_limit_overflows_total{zone="rate"}"#), 90.0);
    assert!(rate.charge("0", 2).is_ok(), "a key that has room keeps its own limit");

    let open = zone.metrics.concurrency_limiter("open", 10 * 128).unwrap();
    let permits: Vec<_> = (0..100).filter_map(|key| open.try_acquire(key.to_string(), 2)).collect();
    assert_eq!(permits.len(), 10 + 2);
}

#[test]
fn a_full_zone_lets_nobody_through_unlimited() {
    for (filled_up_to, expected) in [(Priority::Normal, 1), (Priority::LastResort, 0)] {
        let zone = TempZone::new(MB);
        let rate = zone.metrics.rate_limiter("rate", MB, Rate::per_minute(1), 0).unwrap();
        let open = zone.metrics.concurrency_limiter("open", MB).unwrap();
        let filler = zone.metrics.zone().table("filler", 0, TableOptions::default()).unwrap();
        let mut count = 0_u32;
        while filler
            .upsert(&[count.to_le_bytes()], Create::default().priority(filled_up_to), |_, _| ())
            .is_ok()
        {
            count += 1;
        }

        assert_eq!((0..20).filter(|key| rate.charge(key.to_string(), 0).is_ok()).count(), expected);
        let permits: Vec<_> = (0..20).filter_map(|key| open.try_acquire(key.to_string(), 1)).collect();
        assert_eq!(permits.len(), expected);
    }
}
