//! The API's endpoints for the instance's status, and for deleting series.

use serde_json::json;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_bad_request};

#[test]
fn the_status_route_lists_the_workers_the_zone_and_the_metrics() {
    let sandbox = Sandbox::new();
    let metrics = "histogram sizes { value 1; label id $arg_id; }";
    let instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    sandbox.get("/?id=1");
    sandbox.get("/?id=2");
    sandbox.wait_for_sum("sizes_count", 2);

    let status = sandbox.api("status");
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(status["store"]["up"], true);
    // `DEFAULT_CONF` has a zone of 8 MiB, two writers and one reader.
    assert_eq!(status["zone"]["size_bytes"], 8 << 20);
    assert!(status["zone"]["path"].as_str().unwrap().ends_with("/test.zone"));
    // The exact size is not the point: the zone is in use, and nearly empty.
    assert!((1..100_000).contains(&status["zone"]["used_bytes"].as_u64().unwrap()));
    // `bookkeeping` is true only for the built-in metrics about shmeter itself.
    let sizes = json!({"name": "sizes", "kind": "histogram", "series": 2, "bookkeeping": false});
    assert!(status["metrics"].as_array().unwrap().contains(&sizes));

    let writers = sandbox.worker_pids("writer");
    let readers = sandbox.worker_pids("reader");
    assert_eq!(writers.len(), 2);
    assert_eq!(readers.len(), 1);
    assert!(instance.children().iter().all(|pid| writers.contains(pid) || readers.contains(pid)));
}

#[test]
fn series_are_deleted_only_with_admin_on_and_valid_parameters() {
    let sandbox = Sandbox::new();
    let counter = "counter ids_total { label id $arg_id; label kind $arg_kind; }";
    let _instance = sandbox.start(TestConf { metrics: counter, ..DEFAULT_CONF });
    for target in ["/?id=a+b&kind=x", "/?id=2&kind=x", "/?id=3&kind=y"] {
        sandbox.get(target);
    }
    sandbox.wait_for_sum("ids_total", 3);
    let delete = |query: &str| sandbox.reader_request("DELETE", &format!("/api/v1/series?{query}"));
    assert_eq!(delete("metric=ids_total").status, 403);

    // A misspelt filter must be an error. If it were ignored, the request would delete every series.
    sandbox.reload(TestConf { metrics: &format!("admin on; {counter}"), ..DEFAULT_CONF });
    for (query, cause) in [
        ("", "missing"),
        ("metric=nope", "nope"),
        ("metric=ids_total&lable.id=2", "lable"),
        ("metric=ids_total&label.di=2", "di"),
    ] {
        assert_bad_request(&delete(query), cause);
    }

    // `$arg_id` is not decoded, so the first series has a real `+` in its label.
    assert_eq!(delete("metric=ids_total&label.id=a%2Bb&label.kind=x").json(), json!({"deleted": 1}));
    assert_eq!(sandbox.scrape().sum("ids_total"), 2.0);
    assert_eq!(delete("metric=ids_total").json(), json!({"deleted": 2}));

    // A deleted series starts again from zero.
    sandbox.get("/?id=2&kind=x");
    sandbox.wait_for_sum("ids_total", 1);
}
