//! How metrics count a request that moves between locations.
//!
//! In the text of a conf, `@` stands for the test's own loopback address, and `(at)` for a real `@`. Nothing
//! listens on port 1. The mock upstream `app` never answers a path that ends in `/hang`.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

const CONF: TestConf = TestConf {
    metrics: "counter hits_total { label route $route; label tenant $tenant; label status $status; }
        gauge open { in_flight; label route $route; label tenant $tenant; }",
    http: "upstream dead { server @:1; }",
    server: "location /old/ { set $tenant acme; rewrite ^/old(.*) /first$1 last; }
        location /first/ { error_page 502 = (at)second; proxy_pass http://dead; }
        location (at)second { proxy_pass http://app; }
        location /paged { error_page 502 /page; proxy_pass http://dead; }
        location /page { record off; return 200 sorry; }",
    ..DEFAULT_CONF
};

#[test]
fn a_redirected_request_counts_once_and_each_attempt_under_its_own_upstream() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    assert_eq!(sandbox.get("/old/a").status, 200);

    let scrape = sandbox.wait_for_sum("hits_total", 1);
    assert_eq!(scrape.get(r#"hits_total{route="@second",tenant="acme",status="200"}"#), 1.0);
    assert_eq!(scrape.sum("shmeter_http_requests_total"), 1.0);
    assert_eq!(scrape.sum(r#"shmeter_upstream_requests_total{upstream="dead""#), 1.0);
    assert_eq!(scrape.sum(r#"shmeter_upstream_requests_total{upstream="app""#), 1.0);
}

#[test]
fn a_redirected_request_is_in_flight_once_under_its_present_route() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    let client = sandbox.client().start_get("/old/hang");
    sandbox.wait_for_sum(r#"open{route="@second",tenant="acme"}"#, 1);
    sandbox.wait_for_sum("open", 1);
    sandbox.wait_for_in_flight(1);

    drop(client);
    sandbox.wait_for_sum("open", 0);
    sandbox.wait_for_in_flight(0);
}

#[test]
fn an_error_with_a_page_counts_under_the_route_and_method_that_failed() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    assert_eq!(sandbox.client().request("POST", "/paged", &[], b"body").text(), "sorry");

    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 1);
    let series = scrape.with_prefix("shmeter_http_requests_total")[0].0;
    assert!(series.ends_with(r#"route="/paged",method="POST",status="502"}"#), "{series}");
}
