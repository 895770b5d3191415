//! The confs that reproduce the metrics of two Lua exporters, nginx-lua-prometheus and APISIX's
//! plugin. Their series must have the same names, labels and buckets, so that dashboards keep working.
//!
//! `start_shipped_conf` runs a conf that is supplied with shmeter, in `conf/`. Its last argument is the
//! metrics port that the conf names, which it replaces with the test's own.

use shmeter_test_kit::ParsedScrape;

use super::repository::read_repo_file;
use super::running::start_shipped_conf;
use crate::harness::Sandbox;

/// Returns the bounds of a histogram's buckets in the scrape's order, separated by spaces.
/// `series_start` is the text of each bucket's line up to the comma before `le`.
fn bucket_bounds(scrape: &ParsedScrape, series_start: &str) -> String {
    let prefix = format!("{series_start},le=\"");
    let mut bounds = Vec::new();
    for rest_of_line in scrape.text.lines().filter_map(|line| line.strip_prefix(&prefix)) {
        let (bound, _) = rest_of_line.split_once('"').unwrap();
        bounds.push(bound);
    }
    bounds.join(" ")
}

#[test]
fn the_nginx_lua_prometheus_conf_gives_that_librarys_series() {
    let sandbox = Sandbox::new();
    let _instance = start_shipped_conf(&sandbox, &read_repo_file("conf/nginx-lua-prometheus.conf"), 9145);
    for (target, status) in [("/", 200), ("/a", 200), ("/missing", 404)] {
        assert_eq!(sandbox.get(target).status, status, "{target}");
    }

    sandbox.wait_for_sum("nginx_http_requests_total", 3);
    let scrape = sandbox.wait_for_sum(r#"nginx_http_request_duration_seconds_count{host="shop.example"}"#, 3);
    assert_eq!(
        scrape.with_prefix("nginx_http_requests_total"),
        [
            (r#"nginx_http_requests_total{host="shop.example",status="200"}"#, 2.0),
            (r#"nginx_http_requests_total{host="shop.example",status="404"}"#, 1.0),
        ]
    );
    assert_eq!(
        bucket_bounds(&scrape, r#"nginx_http_request_duration_seconds_bucket{host="shop.example""#),
        "0.005 0.01 0.02 0.03 0.05 0.075 0.1 0.2 0.3 0.4 0.5 0.75 1 1.5 2 3 4 5 10 +Inf"
    );
    for state in ["reading", "waiting", "writing"] {
        assert!(
            scrape.samples.contains_key(&format!("nginx_http_connections{{state=\"{state}\"}}")),
            "{state}"
        );
    }
    assert!(!scrape.with_prefix("nginx_metric_errors_total").is_empty());
    assert_eq!(scrape.sum("nginx_metric_errors_total"), 0.0);
    scrape.assert_promtool_accepts();
}

/// Returns a request with an API key, from which the APISIX conf identifies the *consumer*, which is APISIX's
/// term for a known client.
fn request_with_key(target: &str, api_key: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: shop.test\r\napikey: {api_key}\r\n\r\n")
}

#[test]
fn the_apisix_conf_gives_that_plugins_series() {
    let sandbox = Sandbox::new();
    let _instance = start_shipped_conf(&sandbox, &read_repo_file("conf/apisix.conf"), 9091);

    // The route `orders` is proxied, and the request for it has the API key of the consumer `alice`. The
    // proxy answers the route `ping` itself, and a key in the wrong letter case belongs to no consumer.
    let orders_request = request_with_key("/orders/7", "demo-key");
    let orders_response = sandbox.client().send(&orders_request).receive();
    assert_eq!(sandbox.client().send(request_with_key("/ping", "DEMO-KEY")).receive().status, 200);

    let orders_labels = format!(r#"service="shop",consumer="alice",node="{}""#, sandbox.ip);
    let ping_labels = r#"service="",consumer="",node="""#;
    let orders_series =
        |name: &str, kind: &str| format!(r#"apisix_{name}{{type="{kind}",route="orders",{orders_labels}}}"#);
    let ping_series =
        |name: &str, kind: &str| format!(r#"apisix_{name}{{type="{kind}",route="ping",{ping_labels}}}"#);

    sandbox.wait_for_sum(&orders_series("bandwidth", "ingress"), orders_request.len() as u32);
    sandbox.wait_for_sum(&orders_series("bandwidth", "egress"), orders_response.size as u32);
    sandbox.wait_for_sum("apisix_http_status", 2);
    // The types of latency are `request` (the whole), `upstream` and `apisix` (the time in the proxy).
    // `orders` has all three, and `ping` lacks `upstream`, which makes five observations.
    let scrape = sandbox.wait_for_sum("apisix_http_latency_count", 5);
    for kind in ["request", "apisix"] {
        assert_eq!(scrape.get(&ping_series("http_latency_count", kind)), 1.0);
    }
    for (route, uri, labels) in
        [("orders", "/orders/*", orders_labels.as_str()), ("ping", "/ping", ping_labels)]
    {
        let matched = format!(r#"matched_uri="{uri}",matched_host="shop.example""#);
        let series = format!(r#"apisix_http_status{{code="200",route="{route}",{matched},{labels}}}"#);
        assert_eq!(scrape.get(&series), 1.0);
    }

    // Latencies are in milliseconds. No exchange over TCP takes under 0.01 ms, so a smaller figure
    // would be in seconds. The time in the upstream and in the proxy are both parts of the whole.
    let whole = scrape.get(&orders_series("http_latency_sum", "request"));
    let in_upstream = scrape.get(&orders_series("http_latency_sum", "upstream"));
    let in_proxy = scrape.get(&orders_series("http_latency_sum", "apisix"));
    assert!(in_upstream > 0.01, "{in_upstream}");
    assert!(in_upstream + in_proxy <= whole + 0.01, "{in_upstream} and {in_proxy} of {whole}");
    for kind in ["request", "upstream", "apisix"] {
        assert_eq!(
            bucket_bounds(&scrape, orders_series("http_latency_bucket", kind).trim_end_matches('}')),
            "1 2 5 10 20 50 100 200 500 1000 2000 5000 10000 30000 60000 +Inf"
        );
    }
    assert_eq!(scrape.sum("apisix_metric_errors_total"), 0.0);
}
