//! Which window a change goes in and when that window leaves the store, even if clocks are wrong.
//!
//! A `Fleet` is a clock and a sink that a test's hosts share. Its clock moves only when the test moves it.
//! `set_time` and `set_time_and_flush` take seconds since that clock's start, and `flushed` declares a metric
//! with windows of one minute. `by_minute` lists the shipped rows as pairs of a minute and a value.
//!
//! `expect_total` waits until the shipped values add up to the given total. Waits call `advance_millis`
//! because the memory store permits another shipment only once the clock has moved.

use std::time::Duration;

use serde_json::{Value, json};
use shmeter::Spec;
use shmeter::query::Query;
use shmeter::store::{Clock, Millis};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Fleet, Host, MINUTE, SHORT_INTERVAL, START, flushed, on_both_stores, redis_store};

#[test]
fn a_clock_that_steps_back_and_forward_loses_nothing_and_changes_no_shipped_row() {
    on_both_stores(|fleet, store| {
        let host = Host::start(fleet.flush_with_sink(store));
        let counter = host.metrics.counter(flushed("c")).unwrap();
        let gauge = host.metrics.gauge(flushed("g")).unwrap();
        // Each step is the time in seconds that the clock jumps to, and whether all that has been written can
        // ship then. A write that is aimed at a shipped window lands in a later one, so after a step back it
        // cannot ship until the clock has passed the end of that later window.
        let steps = [
            (60, true),
            (120, true),
            (30, false),
            (-3600, false),
            (86_400, true),
            (90, false),
            (86_460, false),
            (90_000, true),
        ];
        let mut written = 0.0;
        for (seconds, can_ship_all) in steps {
            counter.inc(());
            written += 1.0;
            gauge.set((), written);
            host.flush();
            fleet.set_time_and_flush(seconds, &host);
            if can_ship_all {
                fleet.expect_total("c", "value", written);
            }
        }

        // The clock ends at minute 1,500, and the gauge must have one row for each minute before that.
        wait_until("the gauge has caught up", || {
            fleet.advance_millis(10);
            fleet.by_minute("g", "value").last() == Some(&(1499, written))
        });
        assert!(fleet.by_minute("g", "value").iter().map(|&(minute, _)| minute).eq(0..1500));
    });
}

#[test]
fn hosts_a_minute_apart_lose_nothing_and_change_no_shipped_row() {
    let fleet = Fleet::default();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    // Each number is how far a host's clock is ahead of the fleet's, in milliseconds.
    let hosts = [-60_000, 0, 60_000]
        .map(|skew| Host::start(fleet.flush_with_sink(redis_store(&redis)).clock(fleet.skewed_clock(skew))));
    let counters = hosts.each_ref().map(|host| host.metrics.counter(flushed("c")).unwrap());
    for step in 0..40 {
        for counter in &counters {
            counter.inc(());
        }
        // Steps of 17 seconds fall at many different points within the windows.
        let seconds = step * 17;
        fleet.set_time(seconds);
        for host in &hosts {
            host.flush();
        }
        // From the third minute on, wait until the host that is ahead has shipped the fleet's current
        // window, which the host that is behind has yet to reach.
        if step >= 8 {
            wait_until("the current window has shipped", || {
                fleet.by_minute("c", "value").last().is_some_and(|&(minute, _)| minute >= seconds / 60)
            });
        }
    }
    fleet.set_time(3600);
    // Each of the three hosts added 1 in each of the 40 steps.
    fleet.expect_total("c", "value", 120.0);
}

#[test]
fn a_fast_host_ships_no_window_that_the_store_has_not_reached() {
    let fleet = Fleet::default();
    let store = fleet.memory_store();
    // This host's clock is an hour ahead.
    let fast_host = Host::start(fleet.flush_with_sink(store.handle()).clock(fleet.skewed_clock(3_600_000)));
    let correct_host = Host::start(fleet.flush_without_sink(store));
    let fast_counter = fast_host.metrics.counter(flushed("c")).unwrap();
    let correct_counter = correct_host.metrics.counter(flushed("c")).unwrap();

    // This goes in a window an hour ahead of the store's clock, so it must be in none of the shipped rows.
    fast_counter.inc(());
    for minute in 1..4 {
        correct_counter.inc(());
        fleet.set_time_and_flush(minute * 60, &correct_host);
        fleet.expect_total("c", "value", minute as f64);
    }
    assert_eq!(fleet.by_minute("c", "value"), [(0, 1.0), (1, 1.0), (2, 1.0)]);
}

#[test]
fn changes_are_flushed_at_the_end_of_a_window_however_long_the_interval() {
    let fleet = Fleet::default();
    let host = Host::start(fleet.flush_with_sink(fleet.memory_store()).interval(60 * MINUTE));
    let counter = host.metrics.counter(flushed("c")).unwrap();
    host.flush();
    counter.inc(());
    fleet.set_time(61);
    fleet.expect_total("c", "value", 1.0);
    assert_eq!(fleet.by_minute("c", "value"), [(0, 1.0)]);
}

#[test]
fn a_window_ships_only_after_its_grace() {
    let fleet = Fleet::default();
    let host = Host::start(fleet.flush_with_sink(fleet.memory_store()).grace(Duration::from_secs(30)));
    let counter = host.metrics.counter(flushed("c")).unwrap();
    // The grace period is how long a window waits after its end before it may ship. The second window ends
    // at 120 seconds, so its grace period lasts until 150.
    for seconds in [60, 149] {
        counter.inc(());
        fleet.set_time_and_flush(seconds, &host);
    }
    fleet.expect_total("c", "value", 1.0);
    fleet.set_time_and_flush(150, &host);
    fleet.expect_total("c", "value", 2.0);
}

#[test]
fn with_no_sink_windows_and_events_are_deleted_after_keep() {
    on_both_stores(|fleet, store| {
        // Events always have the system's time, so this test sets the fleet's clock near that.
        // `this_minute` is the start of the system's current minute, in seconds on the fleet's clock.
        let this_minute = (Clock::default().now().0 - START) / 60_000 * 60;
        // Of the two stores, only Redis is shared between processes.
        let is_redis = store.capabilities().shared;
        fleet.set_time(this_minute - 120);
        // `keep` is how long windows and events stay in a store that has no sink. `SHORT_INTERVAL` is 10 ms.
        let host = Host::start(fleet.flush_without_sink(store).keep(SHORT_INTERVAL));
        let counter = host.metrics.counter(flushed("c")).unwrap();
        let events = host.metrics.events(Spec::new("e")).unwrap();
        counter.inc(());
        events.record(());
        fleet.set_time_and_flush(this_minute - 60, &host);
        counter.inc_by((), 2);
        host.flush();

        let store_holds = |values: &[Value], event_count: u64| {
            fleet.advance_millis(10);
            let rows = host.handle().query(&Query::new("c")).unwrap();
            let stored_values: Vec<Value> = rows.iter().map(|row| json!(row)["value"].clone()).collect();
            // The limit of 0 asks for no events, only for their number.
            let pending_events = host.handle().events("e", Millis::ALL, 0).unwrap().pending;
            stored_values == values && pending_events == event_count
        };
        wait_until("the old window is deleted", || store_holds(&[json!(2)], 1));
        // Either jump takes the fleet's clock past all that is left. Deleting goes by the earlier of the
        // host's clock and the store's, and Redis keeps the system's time, so a longer jump would not help
        // there.
        let seconds_later = if is_redis { 120 } else { 3600 };
        fleet.set_time_and_flush(this_minute + seconds_later, &host);
        wait_until("the rest is deleted", || store_holds(&[], 0));
    });
}
