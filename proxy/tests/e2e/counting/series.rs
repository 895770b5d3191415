//! Clients choose label values and numbers. Whatever they send, the scrape stays valid, the number
//! of series stays bounded, and series that have expired go away.
//!
//! When a new series does not fit, its writes go to the metric's *overflow series*, which has the label
//! `overflow="true"`.

use std::time::Instant;

use shmeter_test_kit::{Signal, send_signal, wait_until};

use super::traffic::{PlannedRequest, REQUESTS_TOTAL, requests_series, send_in_parallel};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// A request whose `id` argument no other request has.
fn request_with_new_id(number: u32) -> PlannedRequest {
    PlannedRequest { target: format!("/?id={number}"), expected_status: 200 }
}

#[test]
fn a_full_zone_serves_every_request_keeps_the_sum_and_says_what_to_change() {
    let sandbox = Sandbox::new();
    let metrics = "counter ids_total { label id $arg_id; }";
    let _instance = sandbox.start(TestConf { zone: "1m", metrics, ..DEFAULT_CONF });
    sandbox.get("/?id=first");
    let started = Instant::now();
    // Eight clients ask for more series than a zone of 1 MiB holds. With the one request before and the one
    // after, there are 50,000 requests.
    send_in_parallel(&sandbox, 8, 49_998, request_with_new_id);
    // With the zone full, this request adds to an existing series of `ids_total`. As the first `PUT`, it also
    // needs a new series of the built-in request counter, which may use the zone's reserved space.
    sandbox.client().request("PUT", "/?id=first", &[], b"");

    // A write that finds no room goes to the metric's overflow series, and counts as an error.
    let scrape = sandbox.wait_for_sum("ids_total", 50_000);
    assert_eq!(
        scrape.get("shmeter_metric_errors_total{metric=\"ids_total\",reason=\"zone_full\"}"),
        scrape.get("ids_total{overflow=\"true\"}")
    );
    assert_eq!(scrape.get("ids_total{id=\"first\"}"), 2.0);
    assert_eq!(scrape.get(&requests_series("/", "PUT", 200)), 1.0);
    assert!(scrape.get("shmeter_zone_used_bytes") > 0.99 * scrape.get("shmeter_zone_size_bytes"));

    sandbox.wait_for_log("metric ids_total: zone_full");
    sandbox.wait_for_log("raise the shm_zone size");
    // The error is logged at most once every ten seconds.
    let times_logged = sandbox.log().matches("ids_total").count() as u64;
    assert!(times_logged <= 1 + started.elapsed().as_secs() / 10);
}

#[test]
fn any_number_of_invented_methods_and_hosts_adds_one_series() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.client();
    client.get("/");
    let series_before = sandbox.wait_for_sum(REQUESTS_TOTAL, 1).samples.len();

    for number in 0..2000 {
        let method = format!("M{number}");
        let host = format!("host{number}");
        client.request(&method, "/", &[("Host", host.as_bytes())], b"");
    }
    // An unknown method is labelled `OTHER`, and the `host` label is the conf's `server_name`, whatever the
    // client sends.
    let scrape = sandbox.wait_for_sum(&requests_series("/", "OTHER", 200), 2000);
    assert_eq!(scrape.samples.len(), series_before + 1);
}

#[test]
fn unusable_values_are_counted_as_errors_and_an_empty_one_is_not() {
    let sandbox = Sandbox::new();
    let metrics = "counter spent_total { value $http_x_cost; } histogram costs { value $http_x_cost; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    // One value is good, five are unusable (negative, or not one finite number), one is empty, and the last
    // request has none.
    let mut client = sandbox.client();
    for value in ["2.5", "-3", "abc", "NaN", "1e999", "1, 2", ""] {
        client.get_with_headers("/", &[("X-Cost", value.as_bytes())]);
    }
    client.get("/");

    let scrape = sandbox.wait_for_sum(REQUESTS_TOTAL, 8);
    assert_eq!(scrape.get("spent_total"), 2.5);
    assert_eq!(scrape.get("costs_sum"), 2.5);
    assert_eq!(scrape.get("costs_count"), 1.0);
    for metric in ["spent_total", "costs"] {
        let errors = format!("shmeter_metric_errors_total{{metric=\"{metric}\",reason=\"bad_value\"");
        assert_eq!(scrape.sum(&errors), 5.0);
    }
    scrape.assert_promtool_accepts();
}

#[test]
fn absent_invalid_and_awkward_label_values_give_a_valid_scrape() {
    let sandbox = Sandbox::new();
    let metrics = "counter tenants_total { label tenant $http_x_tenant; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    for value in [&b"\xff\xfe"[..], b"\xfe\xff", b"", b"a\"} 1 \\"] {
        client.get_with_headers("/", &[("X-Tenant", value)]);
    }
    // As in nginx, a header with an underscore in its name is ignored, so this tenant is empty too.
    client.get_with_headers("/", &[("X_Tenant", b"smuggled")]);

    let scrape = sandbox.wait_for_sum("tenants_total", 5);
    let expected = [
        ("tenants_total{tenant=\"\"}", 2.0),
        (r#"tenants_total{tenant="a\"} 1 \\"}"#, 1.0),
        // Both values that are not UTF-8 become the same text, and so must be the same series.
        ("tenants_total{tenant=\"\u{fffd}\u{fffd}\"}", 2.0),
    ];
    assert_eq!(scrape.with_prefix("tenants_total"), expected);
    scrape.assert_promtool_accepts();
}

#[test]
fn expired_series_are_reclaimed_by_the_reader_alone_with_nobody_scraping() {
    let sandbox = Sandbox::new();
    let metrics = "reclaim_interval 50ms; counter ids_total { label id $arg_id; expire 1s; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    // Four clients create 1,000 series between them.
    send_in_parallel(&sandbox, 4, 1000, request_with_new_id);

    // The writers are stopped once they are idle, so any reclaiming can only be the reader's work.
    sandbox.wait_for_sum("shmeter_http_connections", 0);
    for writer in sandbox.worker_pids("writer") {
        send_signal(writer, Signal::STOP);
    }
    // `dump` reads the zone file itself, so the reader gets no scrape to prompt it.
    wait_until("the series are reclaimed", || sandbox.dump().sum("shmeter_series_reclaimed_total") == 1000.0);
    assert_eq!(sandbox.dump().with_prefix("ids_total"), []);
}
