//! Reading the zone without a scrape: `Metrics::survey`, which returns series as values, and
//! `Metrics::cardinality`, which reports the values of each label.
//!
//! An *overflow series* takes a metric's writes once it has `max_series` series. In a survey it has one
//! more label value, `true`.

use std::collections::BTreeMap;

use shmeter::{LabelCardinality, MetricSnapshot, Metrics, Spec, Value};

use crate::helpers::{MB, TempZone};

/// Returns the snapshot of the metric called `name` from the result of a survey.
fn find_metric(survey: Vec<MetricSnapshot>, name: &str) -> MetricSnapshot {
    survey.into_iter().find(|snapshot| snapshot.metric.name == name).unwrap()
}

/// Surveys the metric called `name`, and returns the value of each series by its label values.
fn surveyed_series(metrics: &Metrics, name: &str) -> BTreeMap<Vec<String>, Value> {
    let snapshot = find_metric(metrics.survey(&[name]).unwrap(), name);
    snapshot.series.into_iter().map(|series| (series.labels, series.value)).collect()
}

/// Returns a label's most common values, each with its number of series.
fn top_values(label: &LabelCardinality) -> Vec<(&str, u64)> {
    label.top.iter().map(|top| (top.value.as_str(), top.series)).collect()
}

#[test]
fn a_survey_tells_an_overflow_series_from_one_with_empty_labels() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["user"]).max_series(1)).unwrap();
    counter.inc([""]);
    counter.inc_by(["over the limit"], 2);

    let ordinary_labels = vec![String::new()];
    let overflow_labels = vec![String::new(), "true".to_owned()];
    let expected =
        BTreeMap::from([(ordinary_labels, Value::Counter(1.0)), (overflow_labels, Value::Counter(2.0))]);
    assert_eq!(surveyed_series(&zone.metrics, "c"), expected);
}

#[test]
fn a_survey_counts_every_metric_and_reads_only_those_that_it_is_asked_for() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    metrics.histogram(Spec::new("h").buckets([0.5, 2.0])).unwrap().observe((), 1.0);
    let _guard = metrics.in_flight(Spec::new("open")).unwrap().enter(());

    let not_asked_for = find_metric(metrics.survey(&["open"]).unwrap(), "h");
    // `count` is the number of series.
    assert_eq!(not_asked_for.count, 1);
    assert_eq!(not_asked_for.bounds, [0.5, 2.0]);
    assert_eq!(not_asked_for.series, []);

    assert_eq!(surveyed_series(metrics, "open"), BTreeMap::from([(Vec::new(), Value::Gauge(1.0))]));
}

#[test]
fn cardinality_ranks_labels_and_values_and_leaves_overflow_series_out_of_them() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["status", "user"]).max_series(3)).unwrap();
    for labels in [["200", "a"], ["200", "b"], ["500", "c"], ["404", "over the limit"]] {
        counter.inc(labels);
    }

    // The argument 1 is how many of each label's most common values to report.
    let report = zone.metrics.cardinality("c", 1).unwrap();
    // The fourth write went to the overflow series, which counts here but adds no values to the labels.
    assert_eq!(report.series, 4);
    let value_counts: Vec<_> =
        report.labels.iter().map(|label| (label.name.as_str(), label.values)).collect();
    assert_eq!(value_counts, [("user", 3), ("status", 2)]);
    // `exact` means that the number of values was counted, and not estimated.
    assert!(report.labels.iter().all(|label| label.exact));
    assert_eq!(top_values(&report.labels[1]), [("200", 2)]);
}

#[test]
fn cardinality_breaks_ties_between_values_by_byte_order() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let counter = metrics.counter(Spec::new("c").labels(["user", "status"])).unwrap();
    // Every user has two series, except that one has three.
    for number in (100..200).rev() {
        let user = format!("u{number}");
        counter.inc([user.as_str(), "200"]);
        counter.inc([user.as_str(), "404"]);
    }
    counter.inc(["u150", "500"]);

    let report = metrics.cardinality("c", 3).unwrap();
    assert_eq!(top_values(&report.labels[0]), [("u150", 3), ("u100", 2), ("u101", 2)]);
    // Each report hashes the values with another random seed, which must not affect the result.
    assert_eq!(metrics.cardinality("c", 3).unwrap(), report);
    assert_eq!(metrics.cardinality("c", 0).unwrap().labels[0].top, []);
}

#[test]
fn surveys_that_share_an_index_follow_the_series_as_they_change() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let [read, counted] = ["read", "counted"]
        .map(|name| metrics.counter(Spec::new(name).labels(["user"]).max_series(2)).unwrap());
    let mut index = shmeter::shm::ChainIndex::default();
    let sorted = |mut survey: Vec<MetricSnapshot>| {
        for metric in &mut survey {
            metric.series.sort_by(|left, right| left.labels.cmp(&right.labels));
        }
        survey
    };

    for user in ["a", "a", "b", "over the limit", "b"] {
        read.inc([user]);
        counted.inc([user]);
        let with_index = metrics.survey_with_index(&["read"], &mut index).unwrap();
        assert_eq!(sorted(with_index), sorted(metrics.survey(&["read"]).unwrap()));
    }
}
