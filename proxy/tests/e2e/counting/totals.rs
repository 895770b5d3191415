//! Counts are exact: a request that reaches a location is counted once, whether it succeeds, fails or is
//! abandoned by its client, and however many writers there are.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its port 1.
//! The mock upstream acts on the end of a request's path: `/status/N` gets status N, `/slow/N` takes N
//! milliseconds, `/gate` waits until `/open` is requested, `/hang` is never answered, and `/upgrade` gets
//! status 101.

use shmeter_test_kit::wait_until;

use super::traffic::{PlannedRequest, REQUESTS_TOTAL, requests_series, send_in_parallel};
use crate::harness::{DEFAULT_CONF, METRICS_PORT, Prometheus, Sandbox, TestConf};

/// Of every 1000 requests, 1 times out, 10 find the upstream down, 20 are slow, 100 get status 500
/// and 869 succeed at once. Each block of 1000 belongs to the next of ten tenants. In the query,
/// `t` is the tenant and `c` is the request's cost, which the test's metrics read.
fn mixed_request(number: u32) -> PlannedRequest {
    let (path, expected_status) = match number % 1000 {
        0 => ("/late/hang", 504),
        1..=10 => ("/refused", 502),
        11..=30 => ("/slow/6", 200),
        31..=130 => ("/status/500", 500),
        _ => ("/", 200),
    };
    let tenant = number / 1000 % 10;
    PlannedRequest { target: format!("{path}?t={tenant}&c=3"), expected_status }
}

#[test]
fn four_writers_count_a_hundred_thousand_mixed_requests_exactly() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        writers: 4,
        top: "error_log stderr info;",
        metrics: "
            counter tenant_requests_total { label tenant $arg_t; label class $status_class; }
            counter writer_requests_total { label pid $pid; }
            counter cost_total { value $arg_c scale=0.25; }
            histogram latency_seconds { value $request_time; buckets 0.005 100; }",
        server: "
            location /refused { proxy_pass http://@:1; }
            location /late { proxy_pass http://app; proxy_read_timeout 20ms; }",
        ..DEFAULT_CONF
    });
    // Sixteen clients share the requests.
    send_in_parallel(&sandbox, 16, 100_000, mixed_request);

    let scrape = sandbox.wait_for_sum("latency_seconds_count", 100_000);
    assert_eq!(scrape.get(&requests_series("/", "GET", 200)), 88_900.0);
    assert_eq!(scrape.get(&requests_series("/", "GET", 500)), 10_000.0);
    assert_eq!(scrape.get(&requests_series("/refused", "GET", 502)), 1000.0);
    assert_eq!(scrape.get(&requests_series("/late", "GET", 504)), 100.0);
    for tenant in 0..10 {
        let series = |class: &str| format!("tenant_requests_total{{tenant=\"{tenant}\",class=\"{class}\"}}");
        assert_eq!(scrape.get(&series("2xx")), 8890.0);
        assert_eq!(scrape.get(&series("5xx")), 1110.0);
    }

    // All four writers took part.
    assert_eq!(scrape.with_prefix("writer_requests_total").len(), 4);
    assert_eq!(scrape.sum("writer_requests_total"), 100_000.0);
    // Each request costs 3, scaled by 0.25.
    assert_eq!(scrape.get("cost_total"), 75_000.0);
    // The 2000 slow requests and the 100 that timed out took longer than 5 ms.
    assert!(scrape.get("latency_seconds_bucket{le=\"0.005\"}") <= 100_000.0 - 2100.0);
    assert_eq!(scrape.sum("shmeter_http_request_duration_seconds_count"), 100_000.0);
    assert_eq!(scrape.sum("shmeter_upstream_requests_total"), 100_000.0);
    assert_eq!(scrape.sum("shmeter_metric_errors_total"), 0.0);
    sandbox.wait_for_in_flight(0).assert_promtool_accepts();
}

#[test]
fn prometheus_scrapes_the_counts_and_answers_a_rate_query() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    // Prometheus gets one scrape job, called `shmeter`, and no extra flags.
    let prometheus = Prometheus::start(&sandbox, &[("shmeter", METRICS_PORT)], &[]);

    // A rate needs traffic between two scrapes, so requests are sent until there is one.
    let mut sent = 0.0;
    wait_until("Prometheus has a rate", || {
        sandbox.get("/");
        sent += 1.0;
        prometheus.value(&format!("sum(rate({REQUESTS_TOTAL}[1m]))")).is_some_and(|rate| rate > 0.0)
    });
    wait_until("Prometheus has the total", || {
        prometheus.value(&format!("sum({REQUESTS_TOTAL})")) == Some(sent)
    });
    assert_eq!(prometheus.value("up"), Some(1.0));
}

#[test]
fn a_histogram_is_consistent_in_every_scrape_while_four_writers_observe() {
    // The 19 default buckets, and `+Inf`.
    const BUCKETS_PER_SERIES: usize = 20;

    let sandbox = Sandbox::new();
    let metrics = "histogram sizes { value $arg_v scale=0.01; label kind $arg_k; }";
    let _instance = sandbox.start(TestConf { writers: 4, metrics, ..DEFAULT_CONF });
    // Eight clients send requests. Multiplying by 37 scatters `v` over 0 to 1199, so the scaled values spread
    // from 0 to 12, over all the buckets. Every 500 requests, a new `k` starts a new series.
    let load = sandbox.start_load(8, |number| format!("/?v={}&k={}", number * 37 % 1200, number / 500));
    load.wait_for_progress();

    for _ in 0..300 {
        // Parsing a scrape also checks that each series's buckets agree with its count.
        let scrape = sandbox.scrape();
        let series_count = scrape.with_prefix("sizes_count").len();
        assert_eq!(scrape.with_prefix("sizes_bucket").len(), BUCKETS_PER_SERIES * series_count);
    }
    sandbox.wait_for_sum("sizes_count", load.finish().succeeded);
}

#[test]
fn a_client_that_leaves_before_its_response_is_counted_once_as_499() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let client = sandbox.client().start_get("/gate");
    sandbox.wait_for_in_flight(1);
    drop(client);
    sandbox.wait_for_sum(&requests_series("/", "GET", 499), 1);

    // This second request makes the upstream answer the first, which must not count it again.
    sandbox.get("/open");
    let scrape = sandbox.wait_for_sum(REQUESTS_TOTAL, 2);
    assert_eq!(scrape.sum("shmeter_upstream_server_up"), 1.0, "a client's leaving is not the server's fault");
}

#[test]
fn an_upgraded_connection_counts_as_101_and_has_no_duration() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.client();
    let response =
        client.get_with_headers("/upgrade", &[("Connection", b"Upgrade"), ("Upgrade", b"websocket")]);
    assert_eq!(response.status, 101);
    // The upstream now echoes bytes. These are shaped like a response so that the client can read them.
    assert_eq!(client.send("HTTP/1.1 299 Echoed\r\n\r\n").receive().status, 299);
    drop(client);

    let scrape = sandbox.wait_for_sum(&requests_series("/", "GET", 101), 1);
    // An upgraded connection lasts as long as its client likes, so the latency histograms leave it out.
    assert!(!scrape.text.contains("duration_seconds_count"));
}
