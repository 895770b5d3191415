use std::sync::mpsc;

use shmeter::{Spec, Value};

use crate::*;

const BRIEF: Duration = Duration::from_millis(20);

#[test]
fn an_expired_series_reaches_the_callback_with_its_final_value() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let (sender, removed) = mpsc::channel();
    let report = move |series: shmeter::Removed| {
        let labels: Vec<_> = series.labels().map(|(name, value)| format!("{name}={value}")).collect();
        sender.send((series.metric().to_owned(), labels, series.value())).unwrap();
    };
    metrics.counter(Spec::new("brief").labels(["l"]).expire(BRIEF)).unwrap().inc_by(["a"], 3);
    let lasting = metrics.counter(Spec::new("lasting").labels(["l"])).unwrap();
    lasting.inc(["a"]);
    let _reclaiming = Reclaim::new(metrics).interval(BRIEF).on_removed(report).spawn().unwrap();
    let first = removed.recv_timeout(Duration::from_secs(60)).unwrap();
    assert_eq!(first, ("brief".into(), vec!["l=a".into()], Value::Counter(3.0)));
    assert_eq!(lasting.get(["a"]), Some(1.0));
}

#[test]
fn nothing_is_reclaimed_without_a_reader() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["l"]).expire(Duration::from_nanos(1))).unwrap();
    (0..1000).for_each(|index| counter.inc([index.to_string()]));
    let used = metrics.zone().usage().used;
    counter.delete(["0"]);
    assert_eq!(samples(metrics, "c").len(), 999);
    assert_eq!(metrics.zone().usage().used, used);
}

#[test]
fn a_series_does_not_expire_while_something_is_in_flight() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let open = metrics.in_flight(Spec::new("open").labels(["l"]).expire(BRIEF)).unwrap();
    let flight = open.enter(["held"]);
    let _reclaiming = reclaim_fast(metrics);
    for _ in 0..3 {
        drop(open.enter(["passing"]));
        wait_until("the idle series expires", || samples(metrics, "open").len() < 2);
    }
    assert_eq!(samples(metrics, "open"), [("open{l=\"held\"}".into(), 1.0)].into());
    drop(flight);
    wait_until("it expires too", || samples(metrics, "open").is_empty());
}

#[test]
fn a_second_reader_takes_over_from_the_first() {
    let zone = Fixture::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"]).expire(BRIEF)).unwrap();
    let mut reclaiming = reclaim_fast(&zone.reopen());
    for round in 1..=3 {
        counter.inc(["a"]);
        wait_until("it is reclaimed", || {
            sum(&zone.metrics, "shmeter_series_reclaimed_total") == f64::from(round)
        });
        reclaiming = reclaim_fast(&zone.reopen());
    }
    wait_until("the loop beats", || reclaiming.beats() > 2);
}

#[test]
fn churn_leaves_only_live_series_and_a_flat_zone() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["l"]).expire(Duration::from_millis(1))).unwrap();
    let _reclaiming = reclaim_fast(metrics);
    let mut levels = Vec::new();
    for round in 1..=80 {
        (0..5000).for_each(|index| counter.inc([format!("{round}-{index}")]));
        wait_until("the round is reclaimed", || {
            sum(metrics, "shmeter_series_reclaimed_total") == f64::from(round * 5000)
        });
        assert!(samples(metrics, "c").is_empty());
        levels.push(metrics.zone().usage().used);
    }
    assert_eq!(levels, [levels[0]; 80]);
    assert_eq!(errors(metrics, "c", "zone_full"), 0.0);
}
