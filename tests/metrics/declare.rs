use shmeter::shm::Zone;
use shmeter::{Kind, Schema, Spec};

use crate::*;

#[test]
fn an_invalid_declaration_is_refused_with_its_cause() {
    let many = |count: usize| (0..count).map(|index| format!("l{index}"));
    let cases = [
        (Kind::Counter, Spec::new(""), "must match"),
        (Kind::Counter, Spec::new("9a"), "must match"),
        (Kind::Counter, Spec::new("a".repeat(257)), "limit of 256 bytes"),
        (Kind::Counter, Spec::new("a").labels(["a:b"]), "label name \"a:b\""),
        (Kind::Counter, Spec::new("a").labels(["overflow"]), "reserved"),
        (Kind::Counter, Spec::new("a").labels(["__name__"]), "reserves"),
        (Kind::Counter, Spec::new("a").labels(["l", "l"]), "twice"),
        (Kind::Counter, Spec::new("a").labels(many(33)), "limit of 32 labels"),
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
    for (kind, spec, cause) in cases {
        let error = schema.add(kind, &spec).unwrap_err().to_string();
        assert!(error.contains(cause), "{spec:?} gave {error}");
    }
}

#[test]
fn values_outlive_a_change_of_help_expiry_or_limit() {
    let zone = Fixture::new(MB);
    zone.metrics.counter(Spec::new("c").labels(["l"]).help("Old.")).unwrap().inc(["a"]);
    let later = zone.reopen();
    let spec = Spec::new("c").labels(["l"]).help("New.").expire(Duration::from_secs(60)).max_series(5);
    later.counter(spec).unwrap().inc(["a"]);
    assert!(text(&zone.metrics).contains("# HELP c New.\n# TYPE c counter\nc{l=\"a\"} 2\n"));
}

#[test]
fn another_shape_starts_afresh_while_the_old_is_still_written() {
    let zone = Fixture::new(MB);
    let old = zone.metrics.histogram(Spec::new("h").buckets([1.0])).unwrap();
    old.observe((), 0.5);
    let later = zone.reopen();
    later.histogram(Spec::new("h").buckets([2.0])).unwrap().observe((), 1.5);
    old.observe((), 0.5);
    let expected =
        [("h_bucket{le=\"2\"}", 1.0), ("h_bucket{le=\"+Inf\"}", 1.0), ("h_sum", 1.5), ("h_count", 1.0)];
    assert_eq!(samples(&zone.metrics, "h"), expected.map(|(name, value)| (name.to_owned(), value)).into());
}

#[test]
fn the_room_of_an_old_shape_returns_once_its_users_have_gone() {
    let Fixture { metrics: old, path, _folder, .. } = Fixture::new(MB);
    let empty = old.zone().usage().used;
    let counter = old.counter(Spec::new("c").labels(["l"])).unwrap();
    (0..5000).for_each(|index| counter.inc([index.to_string()]));
    let new = Metrics::open(path, MB).unwrap();
    new.gauge(Spec::new("c")).unwrap();
    let _reclaiming = reclaim_fast(&new);
    drop((old, counter));
    wait_until("the room returns", || new.zone().usage().used < empty + 2000);
}

#[test]
fn retaining_removes_other_metrics_and_what_is_said_of_them() {
    let zone = Fixture::new(MB);
    for name in ["stays", "goes"] {
        zone.metrics.counter(Spec::new(name).labels(["l"])).unwrap().inc(["a"]);
    }
    let stranger = shmeter::shm::Dict::open(zone.metrics.zone(), "not a metric", None).unwrap();
    stranger.set("key", 7).unwrap();
    let later = zone.reopen();
    later.counter(Spec::new("stays").labels(["l"])).unwrap();
    later.retain_declared().unwrap();
    assert!(!text(&later).contains("goes"));
    assert_eq!(sum(&later, "stays"), 1.0);
    assert_eq!(shmeter::shm::Dict::open(later.zone(), "not a metric", None).unwrap().get("key"), Some(7));
}

#[test]
fn a_prefix_renames_the_built_in_metrics() {
    let folder = tempfile::tempdir().unwrap();
    let metrics = Metrics::with_prefix(Zone::open(folder.path().join("z"), MB).unwrap(), "nginx_").unwrap();
    let text = text(&metrics);
    assert!(
        text.contains("\nnginx_metric_errors_total 0\n")
            && text.contains("\nnginx_zone_size_bytes 1048576\n")
    );
    assert!(!text.contains("shmeter"));
}

#[test]
fn a_zone_too_small_for_the_overflow_series_refuses_the_metric() {
    let zone = Fixture::new(MB);
    let spec = |index: u32| Spec::new(format!("h{index}")).labels(["l"]).buckets((1..=128).map(f64::from));
    let error = (0..100).find_map(|index| zone.metrics.histogram(spec(index)).err()).unwrap();
    assert!(error.to_string().contains("raise its size"), "{error}");
}

#[test]
fn series_are_deleted_by_their_labels() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["a", "b"]).max_series(3)).unwrap();
    for labels in [["1", "x"], ["1", "y"], ["2", "x"], ["3", "x"]] {
        counter.inc(labels);
    }
    assert_eq!(metrics.delete("c", &[("a", "1"), ("b", "x")]).unwrap(), 1);
    assert_eq!(metrics.delete("c", &[("overflow", "true")]).unwrap(), 1);
    assert!(metrics.delete("c", &[("z", "1")]).unwrap_err().to_string().contains("no label \"z\""));
    assert!(metrics.delete("d", &[]).unwrap_err().to_string().contains("no metric \"d\""));
    assert_eq!(samples(metrics, "c").len(), 2);
    assert_eq!(counter.reset(), 2);

    metrics.counter(Spec::new("plain")).unwrap().inc(());
    assert_eq!(metrics.delete("plain", &[]).unwrap(), 1);
    assert_eq!(samples(metrics, "plain"), [("plain".into(), 0.0)].into());
}
