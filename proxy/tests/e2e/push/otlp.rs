//! What an OTLP request holds, as the official `opentelemetry-proto` types decode it.
//!
//! In the JSON form of a data point, a 64-bit integer is a string, and most fields that are zero are left out.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shmeter::{Metrics, Spec};
use shmeter_test_kit::{wait_for, wait_until};

use super::receiver::{Receiver, is_mark, points_of};
use super::{EVERY_KIND, TRACE_ID, send_requests};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// The `temporality` of totals.
const CUMULATIVE: u32 = 2;

/// Waits for a push that begins after this call, and returns its one request.
fn next_push(receiver: &Receiver, path: &str) -> Value {
    let pushes =
        || receiver.requests(path).into_iter().filter(|request| !points_of(request, "t_open").is_empty());
    // Other pushes may be on their way, so this one is recognised by its time.
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    wait_for("another push arrives", || pushes().find(|push| time_of(&points_of(push, "t_open")[0]) > now))
}

fn time_of(point: &Value) -> u64 {
    point["time_unix_nano"].as_str().unwrap().parse().unwrap()
}

/// Asserts that `request` has a point of `metric` with all the fields of `expected`.
#[track_caller]
fn assert_has_point(request: &Value, metric: &str, expected: Value) {
    let points = points_of(request, metric);
    let matches =
        |point: &Value| expected.as_object().unwrap().iter().all(|(name, value)| point[name] == *value);
    assert!(points.iter().any(matches), "no {expected} among {points:#?}");
}

#[test]
fn every_kind_of_metric_arrives_with_its_type_its_value_and_its_exemplars() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let metrics = format!(
        "push otlp http://@:18090/native every=200ms label.deployment.environment.name=test;
         push otlp http://@:18090/classic every=200ms native_histograms=off gzip=off;
         {EVERY_KIND}"
    );
    let top = "store { instance edge-1; }";
    let _instance = sandbox.start(TestConf { top, metrics: &metrics, ..DEFAULT_CONF });
    let first = receiver.wait_for_requests("/native", 1).remove(0);
    send_requests(&sandbox, 6);
    let push = next_push(&receiver, "/native");

    let resource = json!({
        "service.name": "shmeter", "service.instance.id": "edge-1", "deployment.environment.name": "test",
    });
    assert_eq!(push["resource"], resource);
    assert_eq!(push["headers"]["content-type"], "application/x-protobuf");
    assert_eq!(push["headers"]["content-encoding"], "gzip");

    let ann = json!({"who": "ann"});
    let hits = json!({
        "kind": "sum", "temporality": CUMULATIVE, "is_monotonic": true, "description": "Hits.",
        "attributes": {"who": "ann", "Zone": "a"}, "as_double": 5.0, "trace_ids": [TRACE_ID],
    });
    assert_has_point(&push, "t_hits_total", hits);
    assert_has_point(&push, "t_capped_total", json!({"attributes": {"overflow": "true"}}));
    assert_has_point(&push, "t_last", json!({"kind": "gauge", "as_double": 0.25}));
    assert_has_point(&push, "t_open", json!({"kind": "gauge", "as_double": 0.0}));
    assert_has_point(
        &push,
        "t_spread",
        json!({"kind": "summary", "attributes": ann, "count": "5", "sum": 26.5}),
    );
    // `t_sizes` has no negative bound, and so drops the value -3.
    let sizes = json!({
        "kind": "histogram", "temporality": CUMULATIVE, "attributes": ann, "count": "4", "sum": 29.5,
        "explicit_bounds": [1.0, 10.0], "bucket_counts": ["1", "1", "2"],
    });
    assert_has_point(&push, "t_sizes", sizes);
    let exemplar = &points_of(&push, "t_sizes")[0]["exemplars"][0];
    assert_eq!(exemplar["filtered_attributes"][0]["key"], "request");
    // The bucket with the index `i` holds the values above `2^i`, up to `2^(i+1)`.
    let fine = json!({
        "kind": "exponential_histogram", "temporality": CUMULATIVE, "attributes": ann, "count": "5", "sum": 26.5,
        "scale": null, "zero_count": "1", "trace_ids": [TRACE_ID, TRACE_ID, TRACE_ID],
        "positive": {"bucket_counts": ["1", "0", "0", "2"]}, "negative": {"offset": 1, "bucket_counts": ["1"]},
    });
    assert_has_point(&push, "t_fine", fine);
    assert!(points_of(&push, "t_event").is_empty());

    let classic = next_push(&receiver, "/classic");
    assert_eq!(classic["headers"]["content-encoding"], Value::Null);
    assert_has_point(&classic, "t_fine", json!({"kind": "histogram", "bucket_counts": ["1", "1", "3"]}));

    // A total's first point starts at its own time, which means that its start is unknown. Later points agree.
    let first_point = &points_of(&first, "shmeter_worker_restarts_total")[0];
    assert_eq!(first_point["start_time_unix_nano"], first_point["time_unix_nano"]);
    let same_start = json!({"attributes": first_point["attributes"], "start_time_unix_nano": first_point["time_unix_nano"]});
    assert_has_point(&push, "shmeter_worker_restarts_total", same_start);
}

#[test]
fn a_series_that_expires_or_loses_its_metric_gets_one_mark_after_its_last_value() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let kept = "push otlp http://@:18090/ every=100ms; reclaim_interval 100ms;
                histogram t_brief { label who $arg_who; value 1; buckets 1 10; expire 500ms; }";
    let metrics = format!("{kept} counter t_removed_total {{ label who $arg_who; }}");
    let instance = sandbox.start(TestConf { metrics: &metrics, ..DEFAULT_CONF });
    wait_until("both series are pushed", || {
        sandbox.get("/?who=ann");
        ["t_brief", "t_removed_total"].iter().all(|metric| !receiver.points("/", metric).is_empty())
    });
    let wait_for_mark = |metric| {
        wait_until(&format!("{metric} ends"), || receiver.points("/", metric).last().is_some_and(is_mark));
    };
    wait_for_mark("t_brief");
    sandbox.reload(TestConf { metrics: kept, ..DEFAULT_CONF });
    wait_for_mark("t_removed_total");
    instance.quit();

    for metric in ["t_brief", "t_removed_total"] {
        let points = receiver.points("/", metric);
        let [.., last_value, mark] = &points[..] else { panic!("{points:?}") };
        assert!(is_mark(mark) && !is_mark(last_value) && time_of(mark) > time_of(last_value), "{points:#?}");
        assert_eq!(mark["attributes"], json!({"who": "ann"}));
        assert_eq!(mark["explicit_bounds"], last_value["explicit_bounds"]);
    }
}

#[test]
fn a_large_push_has_each_series_once_in_requests_of_a_bounded_size() {
    const SERIES_COUNT: usize = 10_500;
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let metrics = "push otlp http://@:18090/ every=1h; counter t_total { label n $arg_n; max_series off; }";
    let instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    receiver.wait_for_requests("/", 1);
    let zone = Metrics::open(sandbox.path("test.zone"), 8 << 20).unwrap();
    let counter = zone.counter(Spec::new("t_total").labels(["n"]).max_series(None)).unwrap();
    for number in 0..SERIES_COUNT {
        counter.inc([number.to_string()]);
    }
    // A reload makes the next reader push at once.
    sandbox.reload(TestConf { metrics, ..DEFAULT_CONF });
    let requests = receiver.wait_for_requests("/", 4);
    instance.crash();

    let sizes: Vec<usize> =
        requests.iter().map(|request| request["points"].as_array().unwrap().len()).collect();
    assert_eq!(sizes[1..3], [5000, 5000]);
    let points: Vec<Value> = requests.iter().flat_map(|request| points_of(request, "t_total")).collect();
    let numbers: BTreeSet<&str> =
        points.iter().map(|point| point["attributes"]["n"].as_str().unwrap()).collect();
    assert_eq!((points.len(), numbers.len()), (SERIES_COUNT, SERIES_COUNT));
}
