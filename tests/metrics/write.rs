use shmeter::{Spec, Value};

use shmeter_test_kit::allocation_count;

use crate::*;

#[test]
fn a_counter_adds_whole_numbers_and_fractions() {
    let zone = Fixture::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    counter.inc(["a"]);
    counter.inc_by(["a"], 2);
    counter.add(["a"], 0.5);
    counter.series(["a"]).add(4.0);
    counter.inc_by(["big"], u64::MAX);
    counter.inc_by(["big"], u64::MAX);
    assert_eq!(counter.get(["a"]), Some(7.5));
    assert_eq!(counter.get(["big"]), Some(2.0 * u64::MAX as f64));
    assert_eq!(counter.get(["b"]), None);
    assert_eq!(sum(&zone.metrics, "c{l=\"a\"}"), 7.5);
}

#[test]
fn a_gauge_is_set_raised_and_lowered() {
    let zone = Fixture::new(MB);
    let gauge = zone.metrics.gauge(Spec::new("g").labels(["l"])).unwrap();
    gauge.set(["a"], 5.0);
    gauge.add(["a"], -7.25);
    let kept = gauge.series(["b"]);
    kept.set(1.0);
    kept.add(2.0);
    assert_eq!((gauge.get(["a"]), gauge.get(["b"])), (Some(-2.25), Some(3.0)));
}

#[test]
fn an_observation_on_a_bound_falls_in_that_bucket() {
    let zone = Fixture::new(MB);
    let histogram = zone.metrics.histogram(Spec::new("h").buckets([-1.0, 0.0, 1.0])).unwrap();
    for value in [-3.0, -1.0, 0.0, 0.5, 1.0] {
        histogram.observe((), value);
    }
    histogram.series(()).observe(9.0);
    let Some(Value::Histogram { sum, counts, .. }) = histogram.get(()) else { panic!("no series") };
    assert_eq!((sum, counts), (6.5, vec![2, 1, 2, 1]));
}

#[test]
fn unusable_numbers_write_nothing_and_are_counted() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    let gauge = metrics.gauge(Spec::new("g").labels(["l"])).unwrap();
    let histogram = metrics.histogram(Spec::new("h").labels(["l"])).unwrap();
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        counter.add(["a"], number);
        gauge.set(["a"], number);
        gauge.series(["a"]).add(number);
        histogram.observe(["a"], number);
    }
    counter.series(["a"]).add(-1.0);
    histogram.observe(["a"], -0.001);
    assert_eq!((counter.get(["a"]), gauge.get(["a"]), histogram.get(["a"])), (None, None, None));
    assert_eq!(["c", "g", "h"].map(|metric| errors(metrics, metric, "bad_value")), [4.0, 6.0, 4.0]);
}

#[test]
fn the_wrong_number_of_label_values_is_counted() {
    let zone = Fixture::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    counter.inc(());
    counter.inc(vec!["x"; 100]);
    assert!(samples(&zone.metrics, "c").is_empty());
    assert_eq!(errors(&zone.metrics, "c", "label_count"), 2.0);
}

#[test]
fn values_that_clean_to_the_same_text_share_a_series() {
    let zone = Fixture::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    counter.inc([b"\xff\xfe"]);
    counter.inc([b"\xfe\xff"]);
    counter.inc(["\u{fffd}\u{fffd}"]);
    let stem = "x".repeat(255);
    counter.inc([format!("{stem}é")]);
    counter.inc([format!("{stem}€{}", "y".repeat(70_000))]);
    let expected = [(format!("c{{l=\"{stem}\"}}"), 2.0), ("c{l=\"\u{fffd}\u{fffd}\"}".into(), 3.0)];
    assert_eq!(samples(&zone.metrics, "c"), expected.into());
}

#[test]
fn a_kept_series_starts_afresh_after_a_delete() {
    let zone = Fixture::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    let kept = counter.series(["a"]);
    kept.inc_by(5);
    assert!(counter.delete(["a"]));
    assert!(!counter.delete(["a"]));
    kept.inc();
    assert_eq!(counter.get(["a"]), Some(1.0));
}

#[test]
fn a_gauge_that_keeps_returning_to_zero_stays_one_series() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let _reclaiming = reclaim_fast(metrics);
    let gauge = metrics.gauge(Spec::new("g").labels(["l"])).unwrap();
    let open = metrics.in_flight(Spec::new("open").labels(["l"])).unwrap();
    for _ in 0..10_000 {
        gauge.set(["a"], 1.0);
        gauge.set(["a"], 0.0);
        drop(open.enter(["a"]));
    }
    assert_eq!(samples(metrics, "g"), [("g{l=\"a\"}".into(), 0.0)].into());
    assert_eq!(samples(metrics, "open"), [("open{l=\"a\"}".into(), 0.0)].into());
    // This counts every record that was ever created and not yet freed, dead ones included.
    let tables = metrics.zone().view().tables().unwrap();
    let of_gauge = tables.iter().filter(|table| String::from_utf8_lossy(&table.name).contains("\"g\""));
    assert_eq!(of_gauge.map(|table| table.records).sum::<u32>(), 1);
    assert_eq!(sum(metrics, "shmeter_series_reclaimed_total"), 0.0);
}

#[test]
fn writing_never_allocates() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["l"]).max_series(3)).unwrap();
    let histogram = metrics.histogram(Spec::new("h").labels(["l"])).unwrap();
    let open = metrics.in_flight(Spec::new("open").labels(["l"])).unwrap();
    let before = allocation_count();
    for value in [&b"a"[..], b"a", b"\xff", &[b'x'; 300], b"past the limit"] {
        counter.inc([value]);
        histogram.observe([value], 0.1);
        drop(open.enter([value]));
    }
    assert_eq!(allocation_count(), before);
    assert_eq!(sum(metrics, "c{"), 5.0);
    assert!(allocation_count() > before);
}
