use shmeter::Spec;

use crate::*;

#[test]
fn writes_past_max_series_overflow_with_their_kept_labels() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter =
        metrics.counter(Spec::new("c").labels(["user", "status"]).keep(["status"]).max_series(1)).unwrap();
    for labels in [["a", "200"], ["b", "200"], ["c", "200"], ["d", "500"], ["e", ""], ["a", "200"]] {
        counter.inc(labels);
    }
    let expected = [
        ("c{user=\"a\",status=\"200\"}", 2.0),
        ("c{status=\"200\",overflow=\"true\"}", 2.0),
        ("c{status=\"500\",overflow=\"true\"}", 1.0),
        ("c{overflow=\"true\"}", 1.0),
    ];
    assert_eq!(samples(metrics, "c"), expected.map(|(name, value)| (name.to_owned(), value)).into());
    assert_eq!(errors(metrics, "c", "series_limit"), 4.0);
}

#[test]
fn only_a_hundred_overflow_series_keep_labels() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let histogram = metrics.histogram(Spec::new("h").labels(["l"]).keep(["l"]).max_series(1)).unwrap();
    (0..500).for_each(|index| histogram.observe([index.to_string()], 1.0));
    assert_eq!(samples(metrics, "h_count").len(), 1 + 100 + 1);
    assert_eq!(sum(metrics, "h_count"), 500.0);
    assert_eq!(sum(metrics, "h_count{overflow=\"true\"}"), 399.0);
}

#[test]
fn past_the_limit_a_set_is_dropped_and_what_adds_up_overflows() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let gauge = metrics.gauge(Spec::new("g").labels(["l"]).max_series(1)).unwrap();
    gauge.set(["a"], 1.0);
    gauge.set(["b"], 2.0);
    gauge.add(["c"], 4.0);
    assert_eq!(sum(metrics, "g{"), 5.0);
    assert_eq!(errors(metrics, "g", "series_limit"), 2.0);

    let open = metrics.in_flight(Spec::new("open").labels(["l"]).max_series(1)).unwrap();
    let flights = ["a", "b", "c"].map(|value| open.enter([value]));
    assert_eq!((sum(metrics, "open{"), sum(metrics, "open{overflow")), (3.0, 2.0));
    drop(flights);
    assert_eq!(sum(metrics, "open{"), 0.0);
}

#[test]
fn a_full_zone_keeps_every_sum_and_spares_essential_metrics() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let spec = |index: u32| Spec::new(format!("c{index}")).labels(["id", "kept"]).keep(["kept"]);
    let counters: Vec<_> = (0..20).map(|index| metrics.counter(spec(index)).unwrap()).collect();
    let essential = metrics.counter(Spec::new("essential").labels(["l"]).essential()).unwrap();
    for counter in &counters {
        (0..3000).for_each(|id| counter.inc([id.to_string(), format!("{:0200}", id % 150)]));
    }
    (0..100).for_each(|id| essential.inc([id.to_string()]));
    assert_eq!(sum(metrics, "c"), 60_000.0);
    assert_eq!(errors(metrics, "c19", "zone_full"), 3000.0);
    assert_eq!(samples(metrics, "essential{l=").len(), 100);
}

#[test]
fn room_that_short_labels_had_serves_long_ones() {
    let fill = |metrics: &Metrics, width: usize| {
        let spec = Spec::new("c").labels(["l"]).max_series(None);
        let counter = metrics.counter(spec.expire(Duration::from_millis(1))).unwrap();
        (0..40_000).for_each(|index| counter.inc([format!("{index:0width$}")]));
        assert!(sum(metrics, "c{overflow") > 0.0, "the zone is not full");
        samples(metrics, "c{l=").len()
    };
    let in_a_new_zone = fill(&Fixture::new(MB).metrics, 200);

    let Fixture { metrics, .. } = &Fixture::new(MB);
    let short = fill(metrics, 5) as f64;
    let reclaiming = reclaim_fast(metrics);
    wait_until("all expire", || sum(metrics, "shmeter_series_reclaimed_total") == short + 1.0);
    drop(reclaiming);
    let after_short = fill(metrics, 200);
    assert!(after_short * 100 >= in_a_new_zone * 99, "{after_short} against {in_a_new_zone}");
}
