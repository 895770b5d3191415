//! What happens to a write when its series cannot be created, because the metric has reached `max_series` or
//! the zone is full. Such a write goes to an *overflow series*, so that the metric's sum stays right.
//!
//! An overflow series has the label `overflow="true"`, and of the metric's own labels only those that
//! `Spec::keep` names.

use std::time::Duration;

use shmeter::{Metrics, Spec};
use shmeter_test_kit::wait_until;

use crate::helpers::{
    MB, TempZone, error_count, expected_samples, reclaimed_count, samples, start_fast_reclaim, sum,
};

#[test]
fn writes_past_max_series_overflow_with_their_kept_labels() {
    let zone = TempZone::new(MB);
    let spec = Spec::new("c").labels(["user", "status"]).keep(["status"]).max_series(1);
    let counter = zone.metrics.counter(spec).unwrap();
    for labels in [["a", "200"], ["b", "200"], ["c", "200"], ["d", "500"], ["e", ""], ["a", "200"]] {
        counter.inc(labels);
    }

    // The write of `e` has an empty status, so its overflow series shows no `status` label.
    let expected = [
        ("c{user=\"a\",status=\"200\"}", 2.0),
        ("c{status=\"200\",overflow=\"true\"}", 2.0),
        ("c{status=\"500\",overflow=\"true\"}", 1.0),
        ("c{overflow=\"true\"}", 1.0),
    ];
    assert_eq!(samples(&zone.metrics, "c"), expected_samples(&expected));
    assert_eq!(error_count(&zone.metrics, "c", "series_limit"), 4.0);
}

#[test]
fn only_a_hundred_overflow_series_keep_labels() {
    let zone = TempZone::new(MB);
    let histogram = zone.metrics.histogram(Spec::new("h").labels(["l"]).keep(["l"]).max_series(1)).unwrap();
    for index in 0..500 {
        histogram.observe([index.to_string()], 1.0);
    }

    // There is one ordinary series, 100 overflow series with a label, and one without, which has the rest.
    assert_eq!(samples(&zone.metrics, "h_count").len(), 1 + 100 + 1);
    assert_eq!(sum(&zone.metrics, "h_count"), 500.0);
    assert_eq!(sum(&zone.metrics, "h_count{overflow=\"true\"}"), 399.0);
}

#[test]
fn past_max_series_setting_a_gauge_is_dropped_but_adding_to_it_overflows() {
    let zone = TempZone::new(MB);
    let gauge = zone.metrics.gauge(Spec::new("g").labels(["l"]).max_series(1)).unwrap();
    gauge.set(["a"], 1.0);
    gauge.set(["b"], 2.0);
    gauge.add(["c"], 4.0);
    // `sum` adds up the scrape's lines that start with the given text. The set of `b` is missing from it.
    assert_eq!(sum(&zone.metrics, "g{"), 5.0);
    assert_eq!(error_count(&zone.metrics, "g", "series_limit"), 2.0);
}

#[test]
fn past_max_series_an_in_flight_gauge_overflows_and_still_returns_to_zero() {
    let zone = TempZone::new(MB);
    let in_flight = zone.metrics.in_flight(Spec::new("open").labels(["l"]).max_series(1)).unwrap();
    let guards = ["a", "b", "c"].map(|value| in_flight.enter([value]));
    assert_eq!(sum(&zone.metrics, "open{"), 3.0);
    assert_eq!(sum(&zone.metrics, "open{overflow"), 2.0);

    drop(guards);
    assert_eq!(sum(&zone.metrics, "open{"), 0.0);
}

/// An *essential* metric may use space that the zone holds back from ordinary metrics.
#[test]
fn a_full_zone_keeps_every_sum_and_still_has_room_for_essential_metrics() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let mut counters = Vec::new();
    for index in 0..20 {
        let spec = Spec::new(format!("c{index}")).labels(["id", "kept"]).keep(["kept"]);
        counters.push(metrics.counter(spec).unwrap());
    }
    let essential = metrics.counter(Spec::new("essential").labels(["l"]).essential()).unwrap();

    // The kept label has many long values, so that the room for overflow series with labels runs out too.
    for counter in &counters {
        for id in 0..3000 {
            counter.inc([id.to_string(), format!("{:0200}", id % 150)]);
        }
    }
    for id in 0..100 {
        essential.inc([id.to_string()]);
    }

    // The prefix `c` covers all 20 counters, each with 3,000 writes. The zone was full before the last began.
    assert_eq!(sum(metrics, "c"), 60_000.0);
    assert_eq!(error_count(metrics, "c19", "zone_full"), 3000.0);
    assert_eq!(samples(metrics, "essential{l=").len(), 100);
}

/// Fills the zone with series whose label has `label_width` bytes, and returns how many fitted. The series
/// expire as soon as anything reclaims the zone.
fn fill_zone(metrics: &Metrics, label_width: usize) -> usize {
    let spec = Spec::new("c").labels(["l"]).max_series(None).expire(Duration::from_millis(1));
    let counter = metrics.counter(spec).unwrap();
    for index in 0..40_000 {
        counter.inc([format!("{index:0label_width$}")]);
    }
    assert!(sum(metrics, "c{overflow") > 0.0, "the zone is not full");
    samples(metrics, "c{l=").len()
}

#[test]
fn space_freed_by_small_series_can_be_reused_for_large_ones() {
    let large_in_new_zone = fill_zone(&TempZone::new(MB).metrics, 200);

    let zone = TempZone::new(MB);
    let small = fill_zone(&zone.metrics, 5);
    // The writes that did not fit went to one overflow series, which expires too.
    let small_and_overflow = (small + 1) as f64;
    let reclaim_handle = start_fast_reclaim(&zone.metrics);
    wait_until("every series is reclaimed", || reclaimed_count(&zone.metrics) == small_and_overflow);
    drop(reclaim_handle);

    let large_in_used_zone = fill_zone(&zone.metrics, 200);
    let is_within_one_percent = large_in_used_zone * 100 >= large_in_new_zone * 99;
    assert!(is_within_one_percent, "{large_in_used_zone} fitted, against {large_in_new_zone} in a new zone");
}
