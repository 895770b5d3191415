//! The rows that each kind of metric ships.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` and
//! `set_time_and_flush` take seconds since that clock's start, and `flushed` declares a metric with windows
//! of one minute. `by_minute` lists the shipped rows as pairs of a minute and a value.
//!
//! A `Host` is a zone with its reader. `Host::new` takes the zone's size, and starts no reader yet. A `Fleet`
//! is what a test's hosts share: the clock and the sink.
//! `expect_total` waits until a field of a metric's shipped rows adds up to the given number.
//!
//! A series that was written is flushed repeatedly until the reader finds it idle. `wait_until_idle` waits
//! for that. Without it, moving the clock would make a gauge's last write count in the next window too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use shmeter::query::Query;
use shmeter::store::{Millis, Uuid};
use shmeter::{Counter, GaugeSamples, Spec, Summary};
use shmeter_test_kit::wait_until;

use crate::harness::{Fleet, Host, MB, MINUTE, SHORT_INTERVAL, START, flushed, on_both_stores};

/// Removes a row's id, after checking that it has the length of a UUID.
fn without_id(mut row: Value) -> Value {
    let id = row.as_object_mut().unwrap().remove("id").unwrap();
    assert_eq!(id.as_str().unwrap().len(), 36);
    row
}

/// Returns a row of the first minute, without an id. `fields` are added to it, and may replace its window.
fn expected_row(metric: &str, kind: &str, labels: Value, fields: Value) -> Value {
    let mut row =
        json!({ "metric": metric, "kind": kind, "window": START, "resolution_ms": 60_000, "labels": labels });
    row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    row
}

#[test]
fn each_kind_ships_what_its_window_saw() {
    on_both_stores(|fleet, store| {
        let host = Host::start(fleet.flush_with_sink(store));
        let counter = host.metrics.counter(flushed("c").labels(["z", "a"])).unwrap();
        let histogram = host.metrics.histogram(flushed("h").labels(["l"]).buckets([1.0, 2.5])).unwrap();
        let summary = host.metrics.summary(flushed("s")).unwrap();

        // In the store, a key is a JSON array of the label values, followed by a suffix such as `sum` or a
        // bucket's number. These label values imitate the end of such a key, and must not be taken for it.
        counter.inc_by(["\"]sum\n", ""], 2);
        host.flush();
        counter.add(["\"]sum\n", ""], 0.5);
        for value in [0.5, 2.0, 2.5, 9.0] {
            histogram.observe(["]1"], value);
        }
        summary.observe((), 5.0);
        summary.observe((), -3.0);
        host.flush();
        summary.observe((), 1.0);
        fleet.set_time_and_flush(60, &host);
        for value in [2.0, 4.0, 3.0] {
            summary.series(()).observe(value);
        }
        fleet.set_time_and_flush(120, &host);

        fleet.expect_total("s", "count", 6.0);
        fleet.expect_total("h", "count", 4.0);
        fleet.expect_total("c", "value", 2.5);
        let shipped: Vec<Value> =
            ["c", "h", "s"].iter().flat_map(|name| fleet.rows(name)).map(without_id).collect();
        let histogram_fields = json!({ "buckets": { "1": 1, "2.5": 3, "+Inf": 4 }, "sum": 14, "count": 4 });
        let first_summary = json!({ "last": 1, "min": -3, "max": 5, "sum": 3, "count": 3 });
        let second_summary =
            json!({ "window": START + 60_000, "last": 3, "min": 2, "max": 4, "sum": 9, "count": 3 });
        assert_eq!(
            shipped,
            [
                // The label `a` is empty, so the row leaves it out.
                expected_row("c", "counter", json!({ "z": "\"]sum\n" }), json!({ "value": 2.5 })),
                expected_row("h", "histogram", json!({ "l": "]1" }), histogram_fields),
                expected_row("s", "summary", json!({}), first_summary),
                expected_row("s", "summary", json!({}), second_summary),
            ]
        );
        // Flushing leaves the scraped totals alone.
        assert_eq!(host.scraped("s_sum "), 12.0);
        assert_eq!(host.scraped("s_count "), 6.0);
    });
}

#[test]
fn events_ship_in_order_with_their_fields_and_leave_the_zone() {
    on_both_stores(|fleet, store| {
        let host = Host::start(fleet.flush_with_sink(store));
        let events = host.metrics.events(Spec::new("e").labels(["n", "message"])).unwrap();
        let long_message = "é".repeat(600);
        events.record(["0", &long_message]);
        for number in 1..1200 {
            events.record([number.to_string().as_str(), ""]);
        }
        // This has one value for two fields, so it is dropped and counted as a `label_count` error.
        events.record(["too few fields"]);
        wait_until("all events have shipped", || {
            fleet.advance_millis(10);
            fleet.rows("e").len() == 1200
        });

        let mut rows = fleet.rows("e");
        // An event's id is a UUID of version 7, which sorts by time.
        rows.sort_by_key(|row| row["id"].to_string());
        let numbers = rows.iter().map(|row| row["fields"]["n"].as_str().unwrap().parse::<u32>().unwrap());
        assert!(numbers.eq(0..1200));
        // An event's field is cut to 1000 bytes.
        assert_eq!(rows[0]["fields"], json!({ "n": "0", "message": long_message[..1000] }));

        // An event's time is the one in its id.
        let id: Uuid = rows[0]["id"].as_str().unwrap().parse().unwrap();
        let (seconds, nanos) = id.get_timestamp().unwrap().to_unix();
        assert_eq!(id.get_version_num(), 7);
        assert_eq!(rows[0]["ts"], json!(seconds * 1000 + u64::from(nanos) / 1_000_000));

        wait_until("the events leave the zone", || host.scraped("shmeter_series{metric=\"e\"}") == 0.0);
        assert_eq!(host.errors("e", "label_count"), 1.0);
    });
}

#[test]
fn events_past_their_room_are_dropped_and_counted_and_leave_room_for_series() {
    let fleet = Fleet::default();
    let mut host = Host::new(MB);
    let events = host.metrics.events(Spec::new("e").labels(["message"])).unwrap();
    for _ in 0..5000 {
        events.record(["x".repeat(200)]);
    }
    let dropped = host.errors("e", "event_limit");
    assert!(dropped > 0.0);
    // Events may take only a share of the zone, so most of it is still free.
    assert!(host.scraped("shmeter_zone_used_bytes") < MB as f64 / 3.0);
    assert_eq!(host.scraped("e"), 0.0, "events are not scraped");

    host.start_reader(fleet.flush_with_sink(fleet.memory_store()));
    host.finish();
    assert_eq!(fleet.rows("e").len() as f64, 5000.0 - dropped);
}

#[test]
fn a_gauge_has_a_row_in_every_window_until_it_expires_or_is_deleted() {
    on_both_stores(|fleet, store| {
        let mut host = Host::new(8 * MB);
        let steady = host.metrics.gauge(flushed("steady").labels(["l"])).unwrap();
        let expiring = host.metrics.gauge(flushed("expiring").expire(2 * MINUTE).labels(["l"])).unwrap();
        let deleted = host.metrics.gauge(flushed("deleted").labels(["l"])).unwrap();
        let in_flight = host.metrics.in_flight(flushed("open")).unwrap();
        for gauge in [&steady, &expiring, &deleted] {
            gauge.set(["x"], 1.0);
        }
        let guard = in_flight.enter(());
        host.start_reader(fleet.flush_with_sink(store));
        host.wait_until_idle();

        fleet.set_time_and_flush(60, &host);
        steady.add(["x"], 1.0);
        drop(guard);
        host.wait_until_idle();

        fleet.set_time_and_flush(180, &host);
        deleted.delete(["x"]);
        host.wait_until_idle();

        fleet.set_time_and_flush(300, &host);
        expiring.set(["x"], 7.0);
        host.wait_until_idle();
        fleet.set_time_and_flush(360, &host);

        // Each total is the sum of the gauge's values in minutes 0 to 5, which are listed below.
        fleet.expect_total("steady", "value", 11.0);
        fleet.expect_total("expiring", "value", 10.0);
        fleet.expect_total("deleted", "value", 4.0);
        wait_until("the in-flight metric has shipped", || fleet.rows("open").len() == 6);
        assert_eq!(
            fleet.by_minute("steady", "value"),
            [(0, 1.0), (1, 2.0), (2, 2.0), (3, 2.0), (4, 2.0), (5, 2.0)]
        );
        assert_eq!(fleet.by_minute("expiring", "value"), [(0, 1.0), (1, 1.0), (2, 1.0), (5, 7.0)]);
        assert_eq!(fleet.by_minute("deleted", "value"), [(0, 1.0), (1, 1.0), (2, 1.0), (3, 1.0)]);
        assert_eq!(fleet.by_minute("open", "value")[..3], [(0, 1.0), (1, 0.0), (2, 0.0)]);
        assert_eq!(fleet.rows("steady")[0]["labels"], json!({ "l": "x", "instance": "host" }));
    });
}

#[test]
fn one_host_collects_a_gauge_in_each_window() {
    let fleet = Fleet::default();
    let store = fleet.memory_store();
    // Each host's callback sets the gauge to the number of runs on all hosts so far. So the values 1, 2 and 3
    // show that only one host ran its callback in each window.
    let run_count = Arc::new(AtomicU32::new(0));
    let hosts = [(); 3].map(|()| {
        let run_count = run_count.clone();
        let callback = move |samples: &mut GaugeSamples| {
            let this_run = run_count.fetch_add(1, Relaxed) + 1;
            samples.set(["mail"], f64::from(this_run));
        };
        Host::start(
            fleet.flush_with_sink(store.handle()).collect(flushed("depth").labels(["queue"]), callback),
        )
    });
    for minute in 0..3 {
        let from_this_minute = Query::new("depth").windows(Millis(START + minute * 60_000)..Millis::MAX);
        wait_until("the gauge is collected", || {
            !hosts[0].handle().query(&from_this_minute).unwrap().is_empty()
        });
        fleet.set_time((minute + 1) * 60);
    }
    fleet.expect_total("depth", "value", 6.0);
    assert_eq!(fleet.by_minute("depth", "value"), [(0, 1.0), (1, 2.0), (2, 3.0)]);
    assert_eq!(fleet.rows("depth")[0]["labels"], json!({ "queue": "mail" }));
}

/// Makes 30,000 writes to each metric under ever-changing labels, while it deletes series and moves the
/// clock.
fn write_with_churn(fleet: &Fleet, counter: &Counter, summary: &Summary, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for round in 0..30_000 {
        let label = [(round / 100 + random.u32(..80)).to_string()];
        counter.inc(&label);
        summary.observe(&label, 2.0);
        if round % 300 == 0 {
            counter.delete(&label);
            fleet.advance_millis(7000);
            // This paces the load, so that reclaim passes and flushes fall between the writes.
            thread::sleep(SHORT_INTERVAL);
        }
    }
}

#[test]
fn series_that_overflow_expire_or_are_deleted_under_load_ship_every_count() {
    let fleet = Fleet::default();
    let mut host = Host::start(fleet.flush_with_sink(fleet.memory_store()));
    let spec = |name| flushed(name).labels(["l"]).max_series(50).expire(Duration::from_millis(1));
    let counter = host.metrics.counter(spec("c")).unwrap();
    let summary = host.metrics.summary(spec("s")).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| write_with_churn(&fleet, &counter, &summary, 0));
        scope.spawn(|| write_with_churn(&fleet, &counter, &summary, 1));
        scope.spawn(|| write_with_churn(&fleet, &counter, &summary, 2));
    });
    host.finish();

    assert_eq!(fleet.total("c", "value"), 90_000.0);
    assert_eq!(fleet.total("s", "count"), 90_000.0);
    assert_eq!(fleet.total("s", "sum"), 180_000.0);
    assert!(fleet.rows("c").iter().any(|row| row["labels"] == json!({ "overflow": "true" })));
    assert!(host.scraped("shmeter_series_reclaimed_total") > 0.0);
    assert!(!host.metrics.has_unflushed_changes().unwrap());
}

#[test]
fn a_value_that_the_store_refuses_is_counted_and_blocks_nothing() {
    on_both_stores(|fleet, store| {
        let host = Host::start(fleet.flush_with_sink(store.handle()));
        let other_host = Host::start(fleet.flush_with_sink(store));
        let counter = host.metrics.counter(flushed("c").labels(["l"])).unwrap();
        let other_counter = other_host.metrics.counter(flushed("c").labels(["l"])).unwrap();
        other_counter.add(["huge"], f64::MAX);
        other_host.flush();

        // This would make the store's sum infinite.
        counter.add(["huge"], f64::MAX);
        counter.inc(["beside"]);
        host.flush();
        counter.inc(["behind"]);
        host.flush();
        assert_eq!(host.errors("c", "store_refused"), 1.0);

        fleet.set_time_and_flush(60, &host);
        // Adding the two 1s to `f64::MAX` rounds back to `f64::MAX`.
        fleet.expect_total("c", "value", f64::MAX);
        // The two 1s are `behind` and `beside`. `huge` has only the other host's amount.
        assert_eq!(fleet.by_minute("c", "value"), [(0, 1.0), (0, 1.0), (0, f64::MAX)]);
    });
}
