//! Tests that a user's metric wins over a newer built-in metric of the same name.

use shmeter::{Counter, Metrics, Overridable, Spec};

use crate::helpers::{MB, TempZone, expected_samples, samples};

const NAME: &str = "shmeter_novel_total";

fn declare_built_in(metrics: &Metrics) -> Overridable<Counter> {
    metrics.overridable_counter(Spec::new(NAME).labels(["cause"]).essential()).unwrap()
}

#[test]
fn a_built_in_metric_is_written_while_no_other_metric_has_its_name() {
    let zone = TempZone::new(MB);
    for metrics in [&zone.metrics, &zone.metrics, &zone.reopen()] {
        declare_built_in(metrics).get().unwrap().inc(["a"]);
    }
    assert_eq!(samples(&zone.metrics, NAME), expected_samples(&[("shmeter_novel_total{cause=\"a\"}", 3.0)]));
}

#[test]
fn a_users_earlier_metric_keeps_its_name_in_every_process() {
    let zone = TempZone::new(MB);
    zone.metrics.counter(Spec::new(NAME)).unwrap().inc(());

    assert!(declare_built_in(&zone.metrics).get().is_none());
    assert!(declare_built_in(&zone.reopen()).get().is_none());
    assert_eq!(samples(&zone.metrics, NAME), expected_samples(&[(NAME, 1.0)]));
}

#[test]
fn a_users_later_metric_takes_the_name_from_a_built_in_metric() {
    for label in ["cause", "other"] {
        let zone = TempZone::new(MB);
        let built_in = declare_built_in(&zone.metrics);
        let counter = zone.metrics.counter(Spec::new(NAME).labels([label])).unwrap();
        zone.metrics.retain_declared().unwrap();
        counter.inc(["mine"]);

        assert!(built_in.get().is_none());
        assert!(declare_built_in(&zone.metrics).get().is_none());
        let series = format!("{NAME}{{{label}=\"mine\"}}");
        assert_eq!(samples(&zone.metrics, NAME), expected_samples(&[(&series, 1.0)]));
    }
}
