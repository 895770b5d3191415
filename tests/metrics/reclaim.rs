//! Expiry and reclaim. Writers never free anything. A *reader*, which here is a background thread, removes
//! the series that have expired, and frees the space of expired and deleted series.

use std::sync::mpsc;
use std::time::Duration;

use shmeter::{Reclaim, Removed, Spec, Value};
use shmeter_test_kit::{WAIT_TIMEOUT, wait_until};

use crate::helpers::{
    MB, TempZone, error_count, expected_samples, reclaimed_count, samples, start_fast_reclaim,
};

const SHORT_EXPIRY: Duration = Duration::from_millis(20);

/// A copy of what the callback is told about a removed series.
struct RemovedSeries {
    metric: String,
    /// Each label as `name=value`.
    labels: Vec<String>,
    value: Value,
}

#[test]
fn an_expired_series_reaches_the_callback_with_its_final_value() {
    let zone = TempZone::new(MB);
    let expiring = zone.metrics.counter(Spec::new("brief").labels(["l"]).expire(SHORT_EXPIRY)).unwrap();
    expiring.inc_by(["a"], 3);
    let lasting = zone.metrics.counter(Spec::new("lasting").labels(["l"])).unwrap();
    lasting.inc(["a"]);

    let (sender, receiver) = mpsc::channel();
    let callback = move |series: Removed<'_>| {
        let labels = series.labels().map(|(name, value)| format!("{name}={value}")).collect();
        let copy = RemovedSeries { metric: series.metric().to_owned(), labels, value: series.value() };
        sender.send(copy).unwrap();
    };
    let _reclaim_handle =
        Reclaim::new(&zone.metrics).interval(SHORT_EXPIRY).on_removed(callback).spawn().unwrap();

    let removed = receiver.recv_timeout(WAIT_TIMEOUT).unwrap();
    assert_eq!(removed.metric, "brief");
    assert_eq!(removed.labels, ["l=a"]);
    assert_eq!(removed.value, Value::Counter(3.0));
    assert_eq!(lasting.get(["a"]), Some(1.0));
}

#[test]
fn without_a_reader_nothing_expires_and_no_space_is_freed() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"]).expire(Duration::from_nanos(1))).unwrap();
    for index in 0..1000 {
        counter.inc([index.to_string()]);
    }
    let used_before = zone.metrics.zone().usage().used;

    // Only the deleted series leaves the scrape, although the others are past their expiry of 1 ns.
    counter.delete(["0"]);
    assert_eq!(samples(&zone.metrics, "c").len(), 999);
    assert_eq!(zone.metrics.zone().usage().used, used_before);
}

#[test]
fn a_series_does_not_expire_while_something_is_in_flight() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let in_flight = metrics.in_flight(Spec::new("open").labels(["l"]).expire(SHORT_EXPIRY)).unwrap();
    let guard = in_flight.enter(["held"]);
    let _reclaim_handle = start_fast_reclaim(metrics);

    // Each round waits for another series to expire. So by the end, the series that `guard` keeps in flight
    // has gone unwritten for at least three times its expiry.
    for _ in 0..3 {
        let brief_guard = in_flight.enter(["idle"]);
        drop(brief_guard);
        wait_until("the idle series expires", || samples(metrics, "open").len() < 2);
    }
    assert_eq!(samples(metrics, "open"), expected_samples(&[("open{l=\"held\"}", 1.0)]));

    drop(guard);
    wait_until("the held series expires too", || samples(metrics, "open").is_empty());
}

#[test]
fn a_second_reader_takes_over_from_the_first() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"]).expire(SHORT_EXPIRY)).unwrap();
    // `reopen` opens the zone again, as another process would.
    let mut reclaim_handle = start_fast_reclaim(&zone.reopen());
    for round in 1..=3 {
        counter.inc(["a"]);
        wait_until("the series is reclaimed", || reclaimed_count(&zone.metrics) == f64::from(round));
        // This starts the next reader, and then stops the previous one by dropping its handle.
        reclaim_handle = start_fast_reclaim(&zone.reopen());
    }
    // `beats` counts the heartbeats of the reader's loop.
    wait_until("the last reader has run its loop a few times", || reclaim_handle.beats() > 2);
}

#[test]
fn series_that_keep_coming_and_expiring_do_not_make_the_zone_fuller() {
    const ROUNDS: u32 = 80;
    const SERIES_PER_ROUND: u32 = 5000;

    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let counter = metrics.counter(Spec::new("c").labels(["l"]).expire(Duration::from_millis(1))).unwrap();
    let _reclaim_handle = start_fast_reclaim(metrics);

    let mut used_after_each_round = Vec::new();
    for round in 1..=ROUNDS {
        for index in 0..SERIES_PER_ROUND {
            counter.inc([format!("{round}-{index}")]);
        }
        let written_so_far = f64::from(round * SERIES_PER_ROUND);
        wait_until("the round's series are reclaimed", || reclaimed_count(metrics) == written_so_far);
        assert!(samples(metrics, "c").is_empty());
        used_after_each_round.push(metrics.zone().usage().used);
    }

    assert_eq!(used_after_each_round, [used_after_each_round[0]; ROUNDS as usize]);
    assert_eq!(error_count(metrics, "c", "zone_full"), 0.0);
}
