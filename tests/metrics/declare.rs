//! Declaring metrics: which declarations are refused, what declaring a metric again does to its values, and
//! removing metrics and series. A metric's *shape* is its name, kind, labels and buckets.
//!
//! An *overflow series* takes the writes for which a metric cannot create a series of their own.
//!
//! `TempZone::reopen` opens the same zone with nothing declared, as a newly started program would.

use std::time::Duration;

use shmeter::shm::{Dict, Zone};
use shmeter::{Kind, Metrics, Schema, Spec};
use shmeter_test_kit::wait_until;

use crate::helpers::{MB, TempZone, expected_samples, samples, scrape_text, start_fast_reclaim, sum};

#[test]
fn an_invalid_declaration_is_refused_with_its_cause() {
    let too_many_labels = (0..33).map(|index| format!("l{index}"));
    let cases = [
        (Kind::Counter, Spec::new(""), "must match"),
        (Kind::Counter, Spec::new("9a"), "must match"),
        (Kind::Counter, Spec::new("a".repeat(257)), "limit of 256 bytes"),
        (Kind::Counter, Spec::new("a").labels(["a:b"]), "label name \"a:b\""),
        (Kind::Counter, Spec::new("a").labels(["overflow"]), "reserved"),
        (Kind::Counter, Spec::new("a").labels(["__name__"]), "reserves"),
        (Kind::Counter, Spec::new("a").labels(["l", "l"]), "twice"),
        (Kind::Counter, Spec::new("a").labels(too_many_labels), "limit of 32 labels"),
        (Kind::Counter, Spec::new("a").keep(["l"]), "no label \"l\" to keep"),
        (Kind::Counter, Spec::new("a").buckets([1.0]), "only a histogram"),
        (Kind::Counter, Spec::new("a").max_series(0), "above zero"),
        (Kind::Counter, Spec::new("a").expire(Duration::ZERO), "above zero"),
        (Kind::Counter, Spec::new("a").help("x".repeat(4097)), "limit of 4096 bytes"),
        (Kind::Histogram, Spec::new("a").labels(["le"]), "reserved"),
        (Kind::Histogram, Spec::new("a").buckets([]), "at least one"),
        (Kind::Histogram, Spec::new("a").buckets([2.0, 1.0]), "1 follows 2"),
        (Kind::Histogram, Spec::new("a").buckets([f64::NAN]), "finite"),
        (Kind::Histogram, Spec::new("a").buckets((0..129).map(f64::from)), "limit of 128 buckets"),
        (Kind::Gauge, Spec::new("shmeter_series"), "built-in"),
        (Kind::Gauge, Spec::new("taken_count"), "also one of the metric \"taken\""),
        (Kind::Gauge, Spec::new("taken"), "another type"),
    ];
    let mut schema = Schema::new("shmeter_").unwrap();
    schema.add(Kind::Histogram, &Spec::new("taken")).unwrap();
    for (kind, spec, expected_cause) in cases {
        let message = schema.add(kind, &spec).unwrap_err().to_string();
        assert!(message.contains(expected_cause), "{spec:?} gave {message}");
    }
}

#[test]
fn values_outlive_a_change_of_help_expiry_or_limit() {
    let zone = TempZone::new(MB);
    let old_spec = Spec::new("c").labels(["l"]).help("Old.");
    zone.metrics.counter(old_spec).unwrap().inc(["a"]);

    let new_program = zone.reopen();
    let new_spec = Spec::new("c").labels(["l"]).help("New.").expire(Duration::from_secs(60)).max_series(5);
    new_program.counter(new_spec).unwrap().inc(["a"]);

    assert!(scrape_text(&zone.metrics).contains("# HELP c New.\n# TYPE c counter\nc{l=\"a\"} 2\n"));
}

#[test]
fn a_new_shape_starts_from_zero_and_hides_writes_to_the_old_shape() {
    let zone = TempZone::new(MB);
    let old_histogram = zone.metrics.histogram(Spec::new("h").buckets([1.0])).unwrap();
    old_histogram.observe((), 0.5);

    let new_program = zone.reopen();
    let new_histogram = new_program.histogram(Spec::new("h").buckets([2.0])).unwrap();
    new_histogram.observe((), 1.5);
    old_histogram.observe((), 0.5);

    let expected =
        [("h_bucket{le=\"2\"}", 1.0), ("h_bucket{le=\"+Inf\"}", 1.0), ("h_sum", 1.5), ("h_count", 1.0)];
    assert_eq!(samples(&zone.metrics, "h"), expected_samples(&expected));
}

#[test]
fn the_space_of_an_old_shape_is_freed_once_its_users_have_closed_the_zone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.zone");
    let old_program = Metrics::open(&path, MB).unwrap();
    let used_when_empty = old_program.zone().usage().used;
    let old_counter = old_program.counter(Spec::new("c").labels(["l"])).unwrap();
    for index in 0..5000 {
        old_counter.inc([index.to_string()]);
    }

    let new_program = Metrics::open(&path, MB).unwrap();
    new_program.gauge(Spec::new("c")).unwrap();
    let _reclaim_handle = start_fast_reclaim(&new_program);

    drop(old_program);
    drop(old_counter);
    // The margin of 2000 bytes allows for the new gauge, and is far less than the old series took.
    wait_until("the space is freed", || new_program.zone().usage().used < used_when_empty + 2000);
}

#[test]
fn retain_declared_removes_every_trace_of_other_metrics_and_spares_other_tables() {
    let zone = TempZone::new(MB);
    for name in ["stays", "goes"] {
        zone.metrics.counter(Spec::new(name).labels(["l"])).unwrap().inc(["a"]);
    }
    // A `Dict` is a table of keys and values that shares the zone with the metrics. `None` means that its
    // keys never expire.
    let dict = Dict::open(zone.metrics.zone(), "not a metric", None).unwrap();
    dict.set("key", 7).unwrap();

    let new_program = zone.reopen();
    new_program.counter(Spec::new("stays").labels(["l"])).unwrap();
    // This removes every metric that `new_program` has not declared.
    new_program.retain_declared().unwrap();

    // This also covers the series of the built-in metrics that have the label `metric="goes"`.
    assert!(!scrape_text(&new_program).contains("goes"));
    assert_eq!(sum(&new_program, "stays"), 1.0);
    let reopened_dict = Dict::open(new_program.zone(), "not a metric", None).unwrap();
    assert_eq!(reopened_dict.get("key"), Some(7));
}

#[test]
fn a_prefix_renames_the_built_in_metrics() {
    let folder = tempfile::tempdir().unwrap();
    let zone = Zone::open(folder.path().join("test.zone"), MB).unwrap();
    let metrics = Metrics::with_prefix(zone, "nginx_").unwrap();

    let text = scrape_text(&metrics);
    assert!(text.contains("\nnginx_metric_errors_total 0\n"));
    assert!(text.contains("\nnginx_zone_size_bytes 1048576\n"));
    assert!(!text.contains("shmeter"));
}

/// Each metric needs room for one overflow series in a reserved part of the zone. A histogram with 128
/// buckets has large series, so fewer than 100 such metrics fill that part.
#[test]
fn a_metric_is_refused_if_the_zone_cannot_reserve_its_overflow_series() {
    let zone = TempZone::new(MB);
    let declare_large_histogram = |index: u32| {
        let spec = Spec::new(format!("h{index}")).labels(["l"]).buckets((1..=128).map(f64::from));
        zone.metrics.histogram(spec)
    };
    let first_error = (0..100).map(declare_large_histogram).find_map(Result::err).unwrap();
    assert!(first_error.to_string().contains("raise its size"), "{first_error}");
}

#[test]
fn a_refused_metric_keeps_neither_its_name_nor_any_of_the_reserve() {
    let zone = TempZone::new(MB);
    // One series of such a histogram takes 24 KiB.
    let huge = |name: &str| Spec::new(name).labels(["l"]).native(1.001);
    let mut names = (0..100).map(|index| format!("h{index}"));
    let refused_name = names.find(|name| zone.metrics.histogram(huge(name)).is_err()).unwrap();

    zone.metrics.counter(Spec::new("small").labels(["l"])).unwrap();
    zone.metrics.counter(Spec::new(refused_name).labels(["l"])).unwrap();
}

#[test]
fn the_largest_valid_declaration_fits_in_the_zones_records() {
    let zone = TempZone::new(64 * MB);
    let labels = (0..32).map(|index| format!("l{index:0255}"));
    let bounds = (1..=128).map(|index| -1.234_567_890_123_456_7e-300 / f64::from(index));
    // The help text is stored as JSON, in which each of these characters takes six bytes.
    let spec = Spec::new("n".repeat(256)).help("\0".repeat(4096)).labels(labels).buckets(bounds);
    let spec = spec.native(1.001).exemplar("e".repeat(32)).flush(Duration::from_secs(1));
    zone.metrics.histogram(spec).unwrap();
}

#[test]
fn series_are_deleted_by_their_labels() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let counter = metrics.counter(Spec::new("c").labels(["a", "b"]).max_series(3)).unwrap();
    // The fourth write goes to an overflow series.
    for labels in [["1", "x"], ["1", "y"], ["2", "x"], ["3", "x"]] {
        counter.inc(labels);
    }

    assert_eq!(metrics.delete("c", &[("a", "1"), ("b", "x")]).unwrap(), 1);
    assert_eq!(metrics.delete("c", &[("overflow", "true")]).unwrap(), 1);
    assert!(metrics.delete("c", &[("z", "1")]).unwrap_err().to_string().contains("no label \"z\""));
    assert!(metrics.delete("d", &[]).unwrap_err().to_string().contains("no metric \"d\""));
    assert_eq!(samples(metrics, "c").len(), 2);
    // `reset` deletes the two remaining series, and returns how many it deleted.
    assert_eq!(counter.reset(), 2);
}

#[test]
fn deleting_the_only_series_of_a_metric_without_labels_leaves_it_at_zero() {
    let zone = TempZone::new(MB);
    zone.metrics.counter(Spec::new("plain")).unwrap().inc(());
    assert_eq!(zone.metrics.delete("plain", &[]).unwrap(), 1);
    assert_eq!(samples(&zone.metrics, "plain"), expected_samples(&[("plain", 0.0)]));
}
