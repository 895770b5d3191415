//! Which metrics a conf's `metrics` block brings into being, and under what names.
//!
//! The mock upstream acts on the end of a request's path: `/status/N` gets status N.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

#[test]
fn before_any_traffic_the_metrics_are_there_at_zero() {
    let sandbox = Sandbox::new();
    let metrics = "counter plain_total { } gauge level { value $arg_v; } histogram sizes { value $arg_v; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });

    let scrape = sandbox.scrape();
    for series in [
        "plain_total",
        "level",
        "sizes_count",
        "shmeter_http_requests_in_flight",
        "shmeter_http_connections{state=\"waiting\"}",
        "shmeter_worker_restarts_total{role=\"writer\"}",
        "shmeter_zone_stalled_writers",
        "shmeter_metric_errors_total{metric=\"plain_total\",reason=\"bad_value\"}",
    ] {
        assert_eq!(scrape.get(series), 0.0, "{series}");
    }
    // The mock upstream is the conf's only upstream server, and counts as up before any request.
    assert_eq!(scrape.sum("shmeter_upstream_server_up"), 1.0);
    assert_eq!(scrape.sum("shmeter_build_info"), 1.0);
    // A metric whose labels come from requests has no series yet, but already has its `# TYPE` line.
    assert_contains(&scrape.text, "# TYPE shmeter_http_requests_total counter");
    scrape.assert_promtool_accepts();
}

#[test]
fn blocks_of_one_name_feed_one_metric_and_builtin_off_frees_the_names() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        // With this prefix, `nginx_http_requests_total` would otherwise be a built-in metric.
        metrics: "
            prefix nginx_;
            builtin off;
            counter nginx_http_requests_total { label way in; label host $host; value 2; }
            counter nginx_http_requests_total { label host $host; label way out; when $status >= 500; }",
        server: "location /quiet { record off; return 500; }",
        ..DEFAULT_CONF
    });
    let mut client = sandbox.client();
    for target in ["/quiet", "/", "/status/503"] {
        client.get(target);
    }

    // The first block adds 2 for each of the two recorded requests, and the second adds 1 for the 503.
    let scrape = sandbox.wait_for_sum("nginx_http_requests_total", 5);
    // The tests' client sends `Host: test`.
    assert_eq!(scrape.get("nginx_http_requests_total{way=\"out\",host=\"test\"}"), 1.0);
    // `builtin off` removes only the metrics of requests and upstreams. The gauge of connections remains,
    // with a series for each of its three states.
    assert_eq!(scrape.with_prefix("nginx_http_connections").len(), 3);
    assert!(!scrape.text.contains("shmeter_"));
    assert!(!scrape.text.contains("upstream_"));
}
