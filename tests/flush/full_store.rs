//! Shipping makes room in a Redis that has reached its `maxmemory`, and so refuses every flush.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` and
//! `set_time_and_flush` take seconds since that clock's start, and `flushed` declares a metric with windows
//! of one minute. `by_minute` lists the shipped rows as pairs of a minute and a value. `flush_now` takes a
//! timeout, and returns false as soon as the store fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use shmeter::ship::{Row, Sink};
use shmeter::{Counter, Spec};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Fleet, Host, MB, MINUTE, SHORT_INTERVAL, flushed, redis_store};

/// Adds 1 to each of `series_count` series, which take about 300 bytes each in Redis.
fn increment_many(counter: &Counter, series_count: u32) {
    for index in 0..series_count {
        counter.inc([format!("{index:0200}")]);
    }
}

fn shipped_rows(host: &Host) -> f64 {
    host.scraped("shmeter_shipped_rows_total")
}

#[test]
fn a_redis_that_filled_up_behind_a_failing_sink_ships_every_count_in_its_own_window() {
    let fleet = Fleet::default();
    let redis = Redis::start("maxmemory 3mb");
    let is_sink_up = Arc::new(AtomicBool::new(false));
    let flush = || {
        let mut recorder = fleet.clone();
        let is_sink_up = is_sink_up.clone();
        let sink = move |rows: &[Row]| {
            if is_sink_up.load(SeqCst) { recorder.write(rows) } else { Err("503".into()) }
        };
        fleet.flush_without_sink(redis_store(&redis)).sink(sink, SHORT_INTERVAL)
    };
    let mut host = Host::new(32 * MB);
    host.start_reader(flush());
    let counter = host.metrics.counter(flushed("c").labels(["l"])).unwrap();

    // The writes go on for two minutes after Redis has filled up.
    let mut minutes = 0;
    let mut failed_flushes = 0;
    while failed_flushes < 3 {
        increment_many(&counter, 500);
        minutes += 1;
        fleet.set_time(minutes * 60);
        failed_flushes += u32::from(!host.handle().flush_now(MINUTE));
    }
    wait_until("both failures show", || {
        let status = host.handle().status();
        let is_full = status.error.is_some_and(|error| error.contains("maxmemory"));
        is_full && status.ship_error.is_some_and(|error| error.contains("503"))
    });

    // A reader that starts on a full Redis has never had a flush succeed.
    host.hand_over();
    host.start_reader(flush());
    is_sink_up.store(true, SeqCst);
    wait_until("every row has shipped", || shipped_rows(&host) >= (minutes * 500) as f64);
    let rows = fleet.by_minute("c", "value");
    let expected: Vec<(i64, f64)> = (0..minutes).flat_map(|minute| [(minute, 1.0); 500]).collect();
    assert!(rows == expected, "{} rows for {minutes} minutes", rows.len());
    wait_until("the failures have cleared", || {
        let status = host.handle().status();
        status.up && status.error.is_none() && status.ship_error.is_none()
    });
}

#[test]
fn every_kind_of_metric_ships_from_a_redis_that_stays_full() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let mut host = Host::start(fleet.flush_without_sink(redis_store(&redis)));
    let counter = host.metrics.counter(flushed("counter")).unwrap();
    counter.inc(());
    host.metrics.gauge(flushed("gauge")).unwrap().set((), 5.0);
    host.metrics.gauge(flushed("lapsing").labels(["l"]).expire(MINUTE)).unwrap().set(["x"], 2.0);
    host.metrics.histogram(flushed("histogram").buckets([1.0])).unwrap().observe((), 0.5);
    host.metrics.summary(flushed("summary")).unwrap().observe((), 3.0);
    host.metrics.events(Spec::new("event").labels(["l"])).unwrap().record(["x"]);
    host.wait_until_idle();
    host.finish();

    redis.execute("CONFIG SET maxmemory 1");
    fleet.set_time(180);
    // The sink fails once, so that rows also have to go back into the full Redis.
    let mut recorder = fleet.clone();
    let mut has_failed = false;
    let sink = move |rows: &[Row]| {
        if std::mem::replace(&mut has_failed, true) { recorder.write(rows) } else { Err("503".into()) }
    };
    counter.inc(());
    host.start_reader(fleet.flush_without_sink(redis_store(&redis)).sink(sink, SHORT_INTERVAL));
    assert!(!host.handle().status().up);

    fleet.expect_total("counter", "value", 1.0);
    fleet.expect_total("gauge", "value", 15.0);
    fleet.expect_total("lapsing", "value", 4.0);
    fleet.expect_total("histogram", "count", 1.0);
    fleet.expect_total("summary", "sum", 3.0);
    wait_until("the event has shipped", || fleet.rows("event").len() == 1);

    redis.execute("CONFIG SET maxmemory 0");
    fleet.set_time_and_flush(240, &host);
    fleet.expect_total("counter", "value", 2.0);
}

#[test]
fn a_window_that_is_larger_than_redis_ships_in_pieces() {
    let fleet = Fleet::default();
    let redis = Redis::start("maxmemory 3mb");
    let mut host = Host::new(32 * MB);
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)));
    increment_many(&host.metrics.counter(flushed("c").labels(["l"])).unwrap(), 10_000);
    assert!(!host.handle().flush_now(MINUTE));

    fleet.set_time(3600);
    wait_until("every row has shipped", || shipped_rows(&host) >= 10_000.0);
    assert_eq!(fleet.total("c", "value"), 10_000.0);
}
