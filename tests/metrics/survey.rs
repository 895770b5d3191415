use shmeter::{MetricSnapshot, Spec, Value};

use crate::*;

fn surveyed(metrics: &Metrics, name: &str, read: &[&str]) -> MetricSnapshot {
    metrics.survey(read).unwrap().into_iter().find(|found| found.metric.name == name).unwrap()
}

fn series_of(metrics: &Metrics, name: &str) -> BTreeMap<Vec<String>, Value> {
    let found = surveyed(metrics, name, &[name]);
    found.series.into_iter().map(|series| (series.labels, series.value)).collect()
}

#[test]
fn a_survey_tells_an_overflow_series_from_one_with_empty_labels() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["user"]).max_series(1)).unwrap();
    counter.inc([""]);
    counter.inc_by(["late"], 2);
    let expected =
        [(vec!["".into()], Value::Counter(1.0)), (vec!["".into(), "true".into()], Value::Counter(2.0))];
    assert_eq!(series_of(metrics, "c"), expected.into());
}

#[test]
fn a_survey_counts_every_metric_and_reads_only_those_that_it_is_asked_for() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    metrics.histogram(Spec::new("h").buckets([0.5, 2.0])).unwrap().observe((), 1.0);
    let _flight = metrics.in_flight(Spec::new("open")).unwrap().enter(());
    let unread = surveyed(metrics, "h", &["open"]);
    assert_eq!((unread.count, unread.bounds, unread.series), (1, vec![0.5, 2.0], vec![]));
    assert_eq!(series_of(metrics, "open"), [(vec![], Value::Gauge(1.0))].into());
}

#[test]
fn cardinality_ranks_labels_and_values_and_leaves_overflow_out_of_them() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["status", "user"]).max_series(3)).unwrap();
    for labels in [["200", "a"], ["200", "b"], ["500", "c"], ["404", "late"]] {
        counter.inc(labels);
    }
    let found = metrics.cardinality("c", 1).unwrap();
    let labels = Vec::from_iter(found.labels.iter().map(|label| (&*label.name, label.values, label.exact)));
    assert_eq!((found.series, labels), (4, vec![("user", 3, true), ("status", 2, true)]));
    let top = Vec::from_iter(found.labels[1].top.iter().map(|top| (&*top.value, top.series)));
    assert_eq!(top, [("200", 2)]);
}

#[test]
fn cardinality_lists_the_first_in_byte_order_of_values_that_tie() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["user", "status"])).unwrap();
    for user in (100..200).rev().map(|number| format!("u{number}")) {
        counter.inc([&*user, "200"]);
        counter.inc([&*user, "404"]);
    }
    counter.inc(["u150", "500"]);
    let found = metrics.cardinality("c", 3).unwrap();
    let top = Vec::from_iter(found.labels[0].top.iter().map(|top| (&*top.value, top.series)));
    assert_eq!(top, [("u150", 3), ("u100", 2), ("u101", 2)]);
    assert_eq!(metrics.cardinality("c", 3).unwrap(), found);
    assert_eq!(metrics.cardinality("c", 0).unwrap().labels[0].top, []);
}
