//! What happens when a reload changes a metric's declaration, and what a metric is called in the store.
//!
//! A metric's shape is its kind, labels, buckets and resolution (the length of its windows). The store keeps
//! each shape apart, under the metric's name followed by a hash of the shape. A shape is *retired* once a
//! reload has replaced or removed it.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` and
//! `set_time_and_flush` take seconds since that clock's start, and `flushed` declares a metric with windows
//! of one minute. `by_minute` lists the shipped rows as pairs of a minute and a value.

use std::time::Duration;

use serde_json::{Value, json};
use shmeter::Spec;
use shmeter::query::Query;
use shmeter::store::Millis;
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Fleet, Host, MB, MINUTE, flushed, minute_of, on_both_stores, redis_store};

/// Acts as one version of a program after a reload. It declares a counter, a histogram and a summary with
/// `spec`. It then writes once to the counter's series `old`, once to the counter's series for each of
/// `labels`, and once each to the histogram and the summary.
fn reload_and_write(host: &Host, spec: fn(&str) -> Spec, labels: &[&str]) {
    let metrics = host.reopen_zone();
    let counter = metrics.counter(spec("c").labels(["l"]).max_series(2)).unwrap();
    let histogram = metrics.histogram(spec("h")).unwrap();
    let summary = metrics.summary(spec("s")).unwrap();
    // This removes the metrics that this version has not declared.
    metrics.retain_declared().unwrap();
    host.flush();

    // A write through a series' handle runs different code from a write by label, so both are used.
    counter.series(["old"]).inc();
    for label in labels {
        counter.inc([label]);
    }
    histogram.observe((), 1.0);
    summary.observe((), 1.0);
}

fn not_flushed(name: &str) -> Spec {
    Spec::new(name)
}

#[test]
fn adding_and_removing_flush_keeps_the_values_and_flushes_only_what_came_between() {
    let fleet = Fleet::default();
    let mut host = Host::start(fleet.flush_with_sink(fleet.memory_store()));
    // The counter has room for two series, so `over` goes to its overflow series.
    reload_and_write(&host, not_flushed, &["old"]);
    reload_and_write(&host, flushed, &["old", "new", "over"]);
    reload_and_write(&host, not_flushed, &["old", "new", "over"]);
    host.flush();
    reload_and_write(&host, flushed, &["new"]);
    host.finish();

    // A scrape has the writes of all four versions.
    assert_eq!(host.scraped("c{"), 12.0);
    assert_eq!(host.scraped("h_count"), 4.0);
    assert_eq!(host.scraped("s_count"), 4.0);
    // The rows have only those of the two versions with `flush`.
    let counts: Vec<Value> = fleet.rows("c").iter().map(|row| json!([row["labels"], row["value"]])).collect();
    assert_eq!(
        counts,
        [json!([{ "l": "new" }, 2]), json!([{ "l": "old" }, 3]), json!([{ "overflow": "true" }, 1])]
    );
    assert_eq!(fleet.total("h", "count"), 2.0);
    assert_eq!(fleet.total("s", "count"), 2.0);
}

#[test]
fn a_retired_shape_is_still_flushed_and_shipped_and_then_forgotten() {
    on_both_stores(|fleet, store| {
        let mut host = Host::new(8 * MB);
        let old_histogram = host.metrics.histogram(flushed("h").buckets([1.0])).unwrap();
        host.metrics.gauge(flushed("gone")).unwrap().set((), 1.0);
        old_histogram.observe((), 0.5);
        host.start_reader(fleet.flush_with_sink(store.handle()).recover_after(Duration::from_secs(1)));

        let next_version = host.reopen_zone();
        let new_histogram = next_version.histogram(flushed("h").buckets([2.0])).unwrap();
        next_version.retain_declared().unwrap();
        old_histogram.observe((), 0.5);
        new_histogram.observe((), 0.5);
        wait_until("the retired series are freed", || {
            // The zone keeps the series of each shape as the records of a table.
            let tables = host.metrics.zone().view().tables().unwrap();
            tables.iter().all(|table| !table.retired || table.records == 0)
        });

        fleet.set_time_and_flush(180, &host);
        fleet.expect_total("h", "count", 3.0);
        let mut buckets: Vec<String> = fleet.rows("h").iter().map(|row| row["buckets"].to_string()).collect();
        buckets.sort();
        assert_eq!(buckets, [r#"{"+Inf":1,"2":1}"#, r#"{"+Inf":2,"1":2}"#]);
        // An *announcement* is an entry in the store's list of the shapes that hosts flush.
        wait_until("only the new shape is listed", || {
            fleet.advance_millis(10);
            store.announcements().unwrap().len() == 1
        });
        assert_eq!(fleet.by_minute("gone", "value"), [(0, 1.0)]);
    });
}

#[test]
fn a_gauge_ends_with_its_flush_its_resolution_or_its_instance_and_a_reload_does_not_prolong_it() {
    let fleet = Fleet::default();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    let mut host = Host::new(8 * MB);
    for spec in
        [flushed("unflushed"), flushed("coarser"), flushed("renamed"), flushed("expiring").expire(2 * MINUTE)]
    {
        host.metrics.gauge(spec).unwrap().set((), 1.0);
    }
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)));
    // A series that was written is flushed repeatedly until the reader finds it idle. Without this wait, the
    // gauges would be written again in the next window when the clock moves.
    host.wait_until_idle();

    // In minute 1, a reload removes `flush` from `unflushed`, and changes the resolution of `coarser`.
    // `hand_over` stops the reader as a reload does, leaving its work for the next reader.
    fleet.set_time_and_flush(60, &host);
    let next_version = host.reopen_zone();
    next_version.gauge(Spec::new("unflushed")).unwrap();
    next_version.gauge(Spec::new("coarser").flush(2 * MINUTE)).unwrap();
    next_version.gauge(flushed("renamed")).unwrap();
    next_version.gauge(flushed("expiring").expire(2 * MINUTE)).unwrap();
    next_version.retain_declared().unwrap();
    host.hand_over();
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)));
    host.wait_until_idle();

    // In minute 3, another reload changes the host's instance name from `host` to `other`.
    fleet.set_time_and_flush(180, &host);
    host.hand_over();
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)).instance("other"));
    host.wait_until_idle();

    // Every gauge's value is 1, so each total is a number of rows. A gauge has a row in every window until
    // it ends, even without a write. In the window of the renaming, it has a row under each instance name.
    fleet.set_time_and_flush(360, &host);
    fleet.expect_total("renamed", "value", 7.0);
    // `unflushed` has rows for minutes 0 and 1.
    fleet.expect_total("unflushed", "value", 2.0);
    // `coarser` has two rows of one minute, and then two rows of two minutes under each instance name.
    fleet.expect_total("coarser", "value", 6.0);
    // `expiring` has three rows under each name, because the renaming sends its value again as a new series.
    fleet.expect_total("expiring", "value", 6.0);
    let minutes_with_rows = |metric, instance: &str| -> Vec<i64> {
        fleet.rows(metric).iter().filter(|row| row["labels"]["instance"] == instance).map(minute_of).collect()
    };
    assert_eq!(minutes_with_rows("renamed", "host"), [0, 1, 2, 3]);
    assert_eq!(minutes_with_rows("renamed", "other"), [3, 4, 5]);
    assert_eq!(minutes_with_rows("expiring", "host"), [0, 1, 2]);
}

/// A *level* is a gauge's value, and the *journal* is the queue in the zone where changes wait for the
/// store.
#[test]
fn more_levels_than_the_journal_holds_all_reach_the_store() {
    let fleet = Fleet::default();
    let mut host = Host::new(MB);
    let gauge = host.metrics.gauge(flushed("g").labels(["l"])).unwrap();
    for index in 0..8000 {
        gauge.set([index.to_string()], 1.0);
    }
    // The second reader has a new store, so it must send every level again although none has changed.
    for run in 1..=2 {
        host.start_reader(
            fleet.flush_with_sink(fleet.memory_store()).instance("a host with quite a long name"),
        );
        host.finish();
        assert_eq!(fleet.total("g", "value"), f64::from(8000 * run));
    }
}

#[test]
fn any_host_ships_what_a_vanished_one_flushed() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let mut vanished_host = Host::start(fleet.flush_without_sink(redis_store(&redis)));
    vanished_host.metrics.counter(flushed("c").labels(["a", "b"])).unwrap().inc(["1", "2"]);
    vanished_host.finish();

    let host = Host::start(fleet.flush_with_sink(redis_store(&redis)));
    fleet.set_time_and_flush(60, &host);
    fleet.expect_total("c", "value", 1.0);
}

/// These strings are in users' Redis servers and in their tables of rows, so they must never change.
#[test]
fn names_keys_and_ids_keep_their_spelling() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let host = Host::start(fleet.flush_without_sink(redis_store(&redis)));
    let histogram = host.metrics.histogram(flushed("h").labels(["z", "a"]).buckets([0.5])).unwrap();
    histogram.observe(["1", "é"], 1.0);
    host.flush();

    let store = redis_store(&redis);
    let announcement = store.announcements().unwrap().remove(0);
    assert_eq!(announcement.metric, "h:8fedf8a554ee132d");
    assert_eq!(
        announcement.description,
        r#"{"shape":{"name":"h","kind":"histogram","labels":["a","z"],"bounds":["0.5"]},"resolution_ms":60000,"hold_for_ms":null}"#
    );
    // The store has one cell for each number of a series. Its key is the label values, in order of the
    // labels' names, and then a bucket's index or `sum`.
    let cells = store.read_windows(&announcement.metric, Millis::ALL, None).unwrap();
    let keys: Vec<&str> = cells.iter().map(|cell| cell.key.as_str()).collect();
    assert_eq!(keys, [r#"["é","1"]1"#, r#"["é","1"]sum"#]);
    let row_id = host.handle().query(&Query::new("h")).unwrap()[0].id;
    assert_eq!(row_id.to_string(), "197d1fd2-34af-d1fb-90cc-964038399233");
}
