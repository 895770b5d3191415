//! Writing to each kind of metric from one thread: the values that result, and what becomes of bad input.

use shmeter::{Spec, Value};
use shmeter_test_kit::allocation_count;

use crate::helpers::{
    MB, TempZone, error_count, expected_samples, reclaimed_count, samples, start_fast_reclaim, sum,
};

#[test]
fn a_counter_adds_whole_numbers_and_fractions() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    counter.inc(["a"]);
    counter.inc_by(["a"], 2);
    counter.add(["a"], 0.5);
    counter.series(["a"]).add(4.0);
    // A total past the range of `u64` must not wrap around.
    counter.inc_by(["big"], u64::MAX);
    counter.inc_by(["big"], u64::MAX);

    assert_eq!(counter.get(["a"]), Some(7.5));
    assert_eq!(counter.get(["big"]), Some(2.0 * u64::MAX as f64));
    assert_eq!(counter.get(["b"]), None);
    assert_eq!(sum(&zone.metrics, "c{l=\"a\"}"), 7.5);
}

#[test]
fn a_gauge_is_set_raised_and_lowered() {
    let zone = TempZone::new(MB);
    let gauge = zone.metrics.gauge(Spec::new("g").labels(["l"])).unwrap();
    gauge.set(["a"], 5.0);
    gauge.add(["a"], -7.25);
    assert_eq!(gauge.get(["a"]), Some(-2.25));

    let series = gauge.series(["b"]);
    series.set(1.0);
    series.add(2.0);
    assert_eq!(gauge.get(["b"]), Some(3.0));
    assert_eq!(gauge.get(["a"]), Some(-2.25));
}

#[test]
fn an_observation_on_a_bound_falls_in_that_bucket() {
    let zone = TempZone::new(MB);
    let histogram = zone.metrics.histogram(Spec::new("h").buckets([-1.0, 0.0, 1.0])).unwrap();
    for value in [-3.0, -1.0, 0.0, 0.5, 1.0] {
        histogram.observe((), value);
    }
    histogram.series(()).observe(9.0);

    let Some(Value::Histogram { sum, counts, .. }) = histogram.get(()) else {
        panic!("the histogram has no series");
    };
    assert_eq!(sum, 6.5);
    // These counts are not cumulative, and the last is for `+Inf`.
    assert_eq!(counts, [2, 1, 2, 1]);
}

#[test]
fn an_unusable_number_writes_nothing_and_is_counted_as_an_error() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let counter = metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    let gauge = metrics.gauge(Spec::new("g").labels(["l"])).unwrap();
    let histogram = metrics.histogram(Spec::new("h").labels(["l"])).unwrap();
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        counter.add(["a"], number);
        gauge.set(["a"], number);
        gauge.series(["a"]).add(number);
        histogram.observe(["a"], number);
    }
    // A counter takes no negative number, and nor does a histogram that has no negative bound.
    counter.series(["a"]).add(-1.0);
    histogram.observe(["a"], -0.001);

    assert_eq!(counter.get(["a"]), None);
    assert_eq!(gauge.get(["a"]), None);
    assert_eq!(histogram.get(["a"]), None);
    // Each of the three numbers was refused twice by the gauge, and once by each of the other two metrics.
    // Those two also refused one negative number each.
    assert_eq!(error_count(metrics, "c", "bad_value"), 4.0);
    assert_eq!(error_count(metrics, "g", "bad_value"), 6.0);
    assert_eq!(error_count(metrics, "h", "bad_value"), 4.0);
}

#[test]
fn the_wrong_number_of_label_values_writes_nothing_and_is_counted_as_an_error() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    counter.inc(());
    counter.inc(vec!["x"; 100]);
    assert!(samples(&zone.metrics, "c").is_empty());
    assert_eq!(error_count(&zone.metrics, "c", "label_count"), 2.0);
}

#[test]
fn label_values_that_sanitize_to_the_same_text_share_a_series() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();

    // Each invalid byte becomes U+FFFD.
    counter.inc([b"\xff\xfe"]);
    counter.inc([b"\xfe\xff"]);
    counter.inc(["\u{fffd}\u{fffd}"]);
    // A label value is cut to 256 bytes. That limit falls inside the character after the stem, so only the
    // stem is kept.
    let stem = "x".repeat(255);
    counter.inc([format!("{stem}é")]);
    counter.inc([format!("{stem}€{}", "y".repeat(70_000))]);

    let truncated_series = format!("c{{l=\"{stem}\"}}");
    let expected = [("c{l=\"\u{fffd}\u{fffd}\"}", 3.0), (&truncated_series, 2.0)];
    assert_eq!(samples(&zone.metrics, "c"), expected_samples(&expected));
}

#[test]
fn a_series_handle_starts_from_zero_after_its_series_is_deleted() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    let series = counter.series(["a"]);
    series.inc_by(5);

    assert!(counter.delete(["a"]));
    assert!(!counter.delete(["a"]));
    series.inc();
    assert_eq!(counter.get(["a"]), Some(1.0));
}

#[test]
fn a_gauge_that_keeps_returning_to_zero_stays_one_series() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    // A thread frees deleted series every 10 ms while the test runs.
    let _reclaim_handle = start_fast_reclaim(metrics);
    let gauge = metrics.gauge(Spec::new("g").labels(["l"])).unwrap();
    let in_flight = metrics.in_flight(Spec::new("open").labels(["l"])).unwrap();
    for _ in 0..10_000 {
        gauge.set(["a"], 1.0);
        gauge.set(["a"], 0.0);
        let guard = in_flight.enter(["a"]);
        drop(guard);
    }
    assert_eq!(samples(metrics, "g"), expected_samples(&[("g{l=\"a\"}", 0.0)]));
    assert_eq!(samples(metrics, "open"), expected_samples(&[("open{l=\"a\"}", 0.0)]));

    // The zone keeps a metric's series as the records of a table, whose name has the metric's name in it.
    // The count of records includes those that are deleted but not yet freed. So if the gauge has one
    // record and none has been freed, only one was ever created.
    let tables = metrics.zone().view().tables().unwrap();
    let gauge_tables = tables.iter().filter(|table| String::from_utf8_lossy(&table.name).contains("\"g\""));
    let record_count: u32 = gauge_tables.map(|table| table.records).sum();
    assert_eq!(record_count, 1);
    assert_eq!(reclaimed_count(metrics), 0.0);
}

#[test]
fn writing_never_allocates() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let counter = metrics.counter(Spec::new("c").labels(["l"]).max_series(3)).unwrap();
    let histogram = metrics.histogram(Spec::new("h").labels(["l"])).unwrap();
    let in_flight = metrics.in_flight(Spec::new("open").labels(["l"])).unwrap();
    // A new series, an existing one, invalid UTF-8, a value that is too long, and one past `max_series`.
    let label_values: [&[u8]; 5] = [b"a", b"a", b"\xff", &[b'x'; 300], b"past the limit"];

    let allocations_before = allocation_count();
    for value in label_values {
        counter.inc([value]);
        histogram.observe([value], 0.1);
        let guard = in_flight.enter([value]);
        drop(guard);
    }
    assert_eq!(allocation_count(), allocations_before);

    assert_eq!(sum(metrics, "c{"), 5.0);
    // `sum` scrapes the zone, and a scrape does allocate, which shows that allocations are being counted.
    assert!(allocation_count() > allocations_before);
}
