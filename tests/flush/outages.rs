//! Nothing is lost when the store is down, the zone is full, or the reader is replaced.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` and
//! `set_time_and_flush` take seconds since that clock's start, and `flushed` declares a metric with windows
//! of one minute. `by_minute` lists the shipped rows as pairs of a minute and a value. `host.finish` stops
//! the host's reader as at a shutdown. `flush_now` takes a timeout, and returns false as soon as the store
//! fails.
//!
//! The *journal* is the queue in the zone where changes wait for the store, and the *backlog* is what it
//! holds. In a *handover*, a reader that is being replaced passes its memory store to the next one through
//! a file.

use std::time::Duration;

use serde_json::json;
use shmeter::Counter;
use shmeter::query::Query;
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{DURABLE_REDIS, Fleet, Host, MB, MINUTE, flushed, redis_store};

/// Adds 1 to each of `series_count` series.
fn increment_many(counter: &Counter, series_count: u32) {
    for index in 0..series_count {
        counter.inc([index.to_string()]);
    }
}

#[test]
fn an_outage_longer_than_expire_leaves_each_count_in_its_own_window() {
    let fleet = Fleet::default();
    let mut redis = Redis::start(DURABLE_REDIS);
    let host = Host::start(fleet.flush_with_sink(redis_store(&redis)));
    let counter = host.metrics.counter(flushed("c").labels(["l"]).expire(Duration::from_millis(1))).unwrap();

    redis.kill();
    for minute in 1..=3 {
        counter.inc_by(["x"], minute);
        wait_until("the series expires", || counter.get(["x"]).is_none());
        fleet.set_time(minute as i64 * 60);
        assert!(!host.handle().flush_now(MINUTE));
    }
    let status = host.handle().status();
    assert!(!status.up);
    assert!(status.backlog_bytes > 0);
    assert!(status.error.unwrap().contains(&redis.address()));
    assert_eq!(host.scraped("shmeter_store_up"), 0.0);
    assert!(host.metrics.has_unflushed_changes().unwrap());

    redis.restart();
    fleet.expect_total("c", "value", 6.0);
    assert_eq!(fleet.by_minute("c", "value"), [(0, 1.0), (1, 2.0), (2, 3.0)]);
    assert_eq!(host.scraped("shmeter_store_up"), 1.0);
    assert_eq!(host.scraped("shmeter_flush_backlog_bytes"), 0.0);
}

#[test]
fn a_full_journal_delays_changes_and_loses_none() {
    let fleet = Fleet::default();
    let mut redis = Redis::start(DURABLE_REDIS);
    let mut host = Host::new(MB);
    redis.kill();
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)));
    let counter = host.metrics.counter(flushed("c").labels(["l"])).unwrap();
    for minute in 1..=10 {
        increment_many(&counter, 2000);
        fleet.set_time(minute * 60);
        assert!(!host.handle().flush_now(MINUTE));
    }
    let status = host.handle().status();
    let nearly_full = status.capacity_bytes * 9 / 10..=status.capacity_bytes;
    assert!(nearly_full.contains(&status.backlog_bytes));

    redis.restart();
    host.flush();
    // The clock moves well past the last write, so that every window has ended and can be shipped.
    fleet.set_time_and_flush(3600, &host);
    fleet.expect_total("c", "value", 20_000.0);
    // Once the journal was full, each series kept adding up its writes of several minutes, and those reached
    // the store as one change. So there are fewer rows than writes.
    assert!(fleet.rows("c").len() < 20_000, "no change had to wait");
}

#[test]
fn a_zone_that_is_full_of_unflushed_series_empties() {
    let fleet = Fleet::default();
    let mut host = Host::new(MB);
    let counter = host.metrics.counter(flushed("c").labels(["l"]).expire(Duration::from_millis(1))).unwrap();
    increment_many(&counter, 20_000);
    assert!(host.errors("c", "zone_full") > 0.0);

    host.start_reader(fleet.flush_with_sink(fleet.memory_store()));
    wait_until("all series have expired", || host.scraped("c") == 0.0);
    host.finish();
    assert_eq!(fleet.total("c", "value"), 20_000.0);
}

#[test]
fn a_backlog_outlives_a_restart_with_another_zone_size() {
    let fleet = Fleet::default();
    let mut redis = Redis::start(DURABLE_REDIS);
    let mut host = Host::new(8 * MB);
    let counter = host.metrics.counter(flushed("c").labels(["l"])).unwrap();
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)));

    // A third of the writes reach Redis, a third stay in the journal, and a third stay in their series.
    increment_many(&counter, 500);
    host.flush();
    redis.kill();
    increment_many(&counter, 500);
    host.finish();
    increment_many(&counter, 500);
    drop(counter);

    redis.restart();
    let mut host = host.resize_zone(MB);
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)));
    fleet.set_time_and_flush(60, &host);
    fleet.expect_total("c", "value", 1500.0);
}

#[test]
fn a_memory_store_is_handed_over_whole_even_to_a_reader_of_redis() {
    let fleet = Fleet::default();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    let handover_file = tempfile::tempfile().unwrap();
    let mut host = Host::new(8 * MB);
    let counter = host.metrics.counter(flushed("c")).unwrap();
    for expected_total in 1..=2 {
        let flush = fleet.flush_with_sink(fleet.memory_store());
        host.start_reader(flush.hand_over_through(handover_file.try_clone().unwrap()));
        counter.inc(());
        host.flush();
        let rows = host.handle().query(&Query::new("c")).unwrap();
        assert_eq!(json!(rows)[0]["value"], expected_total);
        host.hand_over();
    }
    assert_eq!(fleet.total("c", "value"), 0.0, "a handover ships nothing");

    host.start_reader(fleet.flush_with_sink(redis_store(&redis)).hand_over_through(handover_file));
    fleet.expect_total("c", "value", 2.0);
}

/// Each of the two readers starts with an empty memory store, and ships its own part of the same window. If
/// the two rows had one id, the receiver would drop the second as a duplicate.
#[test]
fn two_runs_of_the_memory_store_give_one_window_two_ids() {
    let fleet = Fleet::default();
    let mut host = Host::new(MB);
    let counter = host.metrics.counter(flushed("c")).unwrap();
    for amount in [1, 2] {
        host.start_reader(fleet.flush_with_sink(fleet.memory_store()));
        counter.inc_by((), amount);
        host.finish();
    }
    assert_eq!(fleet.rows("c").len(), 2);
    assert_eq!(fleet.total("c", "value"), 3.0);
}
