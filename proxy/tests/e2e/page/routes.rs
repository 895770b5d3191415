//! The API endpoints that the status page is drawn from: `overview`, `labels` and `tenants`. The helpers'
//! `route` arguments name such an endpoint. In a metric or an overview, `route` is the label for a location.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on ports 1, 2
//! and 3 of that address. By default, requests go to the upstream `app`, a mock that acts on the end of a
//! request's path: `/status/N` gets status N, `/slow/N` takes N milliseconds, and `/hang` is never answered.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use shmeter_test_kit::wait_for;

use super::USAGE_BLOCK;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_bad_request, avoid_midnight};

/// Requests `route` until its answer meets `condition`, and returns that answer. The reader caches
/// some answers briefly, so the first may be out of date.
#[track_caller]
fn wait_for_answer(sandbox: &Sandbox, route: &str, condition: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("{route} answers as expected"), || {
        let answer = sandbox.api(route);
        condition(&answer).then_some(answer)
    })
}

/// Returns an overview that was read from the zone after this call began.
fn fresh_overview(sandbox: &Sandbox) -> Value {
    let now_millis = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    wait_for_answer(sandbox, "overview", |overview| overview["time_ms"].as_u64().unwrap() > now_millis)
}

/// Turns an array of objects into a table: an array that has, for each object, the values of `fields`.
fn table_of(objects: &Value, fields: &[&str]) -> Value {
    let mut rows = Vec::new();
    for object in objects.as_array().unwrap() {
        let row: Vec<&Value> = fields.iter().map(|&field| &object[field]).collect();
        rows.push(row);
    }
    json!(rows)
}

#[test]
fn the_overview_adds_up_routes_and_upstreams_under_any_prefix() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        writers: 1,
        metrics: "prefix edge_; counter sized_total { value $arg_size; }",
        // Both servers of `gone` are down. `idle` gets no request, so its server counts as up.
        http: "
            upstream gone { server @:1 fail_timeout=1h; server @:2 fail_timeout=1h; }
            upstream idle { server @:3; }",
        server: "
            server_name shop;
            location /gone { proxy_pass http://gone; }
            location /idle { proxy_pass http://idle; }",
        ..DEFAULT_CONF
    });
    // The first request has a size that is not a number, and the last tries both servers of `gone`.
    for target in ["/?size=big", "/slow/30", "/status/404", "/status/503", "/gone"] {
        sandbox.get(target);
    }
    // Once those connections have closed, the hanging client's is the only one for the overview to count.
    sandbox.wait_for_sum("edge_http_connections", 0);
    let _hanging_client = sandbox.client().start_get("/hang");

    // The overview is not read until the metrics show all of these requests. There were six attempts on
    // upstreams: four on `app` and two on `gone`. The two servers that are up are those of `app` and `idle`.
    sandbox.wait_for_sum("edge_upstream_duration_seconds_count", 6);
    sandbox.wait_for_sum("edge_upstream_server_up", 2);
    sandbox.wait_for_sum("edge_metric_errors_total", 1);
    sandbox.wait_for_sum("edge_http_connections{state=\"writing\"}", 1);
    let scrape = sandbox.wait_for_sum("edge_http_requests_in_flight", 1);
    let overview = fresh_overview(&sandbox);

    assert_eq!(overview["connections"], json!({"reading": 0, "writing": 1, "waiting": 0}));
    assert_eq!(overview["errors"], json!([{"metric": "sized_total", "reason": "bad_value", "count": 1}]));
    let traffic = &overview["traffic"];
    assert_eq!(traffic["in_flight"], json!(1));
    // `bounds` has the upper bounds of the latency buckets, in seconds.
    assert_eq!(traffic["bounds"][0], json!(0.005));
    assert_eq!(
        table_of(&traffic["routes"], &["host", "route", "requests", "client_errors", "server_errors"]),
        json!([["shop", "/", 4, 1, 1], ["shop", "/gone", 1, 0, 1]])
    );

    // The bytes and latencies of the route `/` agree with the scrape.
    let root_route = &traffic["routes"][0];
    assert_eq!(
        root_route["received_bytes"],
        scrape.sum(r#"edge_http_request_bytes_total{host="shop",route="/"}"#)
    );
    assert_eq!(
        root_route["sent_bytes"],
        scrape.sum(r#"edge_http_response_bytes_total{host="shop",route="/"}"#)
    );
    let bucket_series =
        scrape.with_prefix(r#"edge_http_request_duration_seconds_bucket{host="shop",route="/","#);
    let mut bucket_counts: Vec<u64> = bucket_series.iter().map(|&(_, count)| count as u64).collect();
    // The series are in alphabetical order. Their counts are cumulative, so sorting orders them by bound.
    bucket_counts.sort_unstable();
    assert_eq!(root_route["buckets"], json!(bucket_counts));
    // `bounds` leaves out `+Inf`.
    assert_eq!(bucket_counts.len(), traffic["bounds"].as_array().unwrap().len() + 1);
    assert!(root_route["seconds"].as_f64().unwrap() >= 0.03);

    let upstreams = &traffic["upstreams"];
    assert_eq!(
        table_of(upstreams, &["upstream", "requests", "errors"]),
        json!([["app", 4, 1], ["gone", 2, 2], ["idle", 0, 0]])
    );
    assert_eq!(
        upstreams[1]["servers"][0],
        json!({"server": sandbox.address(1), "up": false, "requests": 1, "errors": 1})
    );
    assert_eq!(upstreams[2]["buckets"], json!(vec![0; bucket_counts.len()]));

    // The overview has no parameter `route`, and the error must name the unknown parameter.
    assert_bad_request(&sandbox.reader_get("/api/v1/overview?route=x"), "route");
}

#[test]
fn with_builtin_off_the_overview_does_not_mistake_a_declared_metric_for_traffic() {
    let sandbox = Sandbox::new();
    let metrics = "builtin off; counter shmeter_http_requests_total { label host $host; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    client.get("/");
    // The connection is `waiting` once its request is over.
    let overview = wait_for_answer(&sandbox, "overview", |overview| overview["connections"]["waiting"] == 1);
    assert_eq!(overview.get("traffic"), Some(&Value::Null));
}

#[test]
fn labels_are_listed_by_their_number_of_values_with_the_commonest_values() {
    let sandbox = Sandbox::new();
    let metrics = "
        counter ids_total { label kind $arg_kind keep; label id $arg_id; max_series 7; }
        counter bare_total { }
        event seen { field uri $uri; }";
    let _instance = sandbox.start(TestConf { metrics, writers: 1, ..DEFAULT_CONF });
    // The last request exceeds `max_series`. It goes to an overflow series, which takes the writes that
    // get no series of their own. That series counts in `series`, but adds no value to either label.
    let mut client = sandbox.client();
    for (kind, id) in [("a", 1), ("a", 2), ("a", 3), ("a", 4), ("", 1), ("", 2), ("b", 1), ("late", 9)] {
        client.get(&format!("/?kind={kind}&id={id}"));
    }
    sandbox.wait_for_sum("ids_total", 8);

    assert_eq!(
        sandbox.api("labels?metric=ids_total&top=2"),
        json!({
            "metric": "ids_total",
            "series": 8,
            "labels": [
                {
                    "name": "id",
                    "values": 4,
                    "exact": true,
                    "top": [{"value": "1", "series": 3}, {"value": "2", "series": 2}],
                },
                {
                    "name": "kind",
                    "values": 3,
                    "exact": true,
                    "top": [{"value": "a", "series": 4}, {"value": "", "series": 2}],
                },
            ],
        })
    );
    assert_eq!(
        sandbox.api("labels?metric=bare_total"),
        json!({"metric": "bare_total", "series": 1, "labels": []})
    );

    // Each query must be refused with an error that mentions `cause`. The most that `top` allows is 100.
    for (query, cause) in [
        ("", "missing"),
        ("metric=nope", "nope"),
        ("metric=seen", "event"),
        ("metric=ids_total&top=0", "top"),
        ("metric=ids_total&top=101", "100"),
        ("metric=ids_total&lable=id", "lable"),
    ] {
        assert_bad_request(&sandbox.reader_get(&format!("/api/v1/labels?{query}")), cause);
    }
}

/// A *meter* is a flow or a stock. `USAGE_BLOCK` has the flow `requests`, and the stock `held`, which the
/// query argument `held` sets.
#[test]
fn tenants_are_ranked_by_any_meter_over_all_the_ledgers_pages() {
    // Flows start again from zero at midnight UTC, so the test must not run across it.
    avoid_midnight();
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { top: USAGE_BLOCK, ..DEFAULT_CONF });
    // The ledger is read a page at a time, in order of name. These tenants fill several pages, and the
    // few that get more requests are spread over them.
    let mut client = sandbox.client();
    for tenant in 0..2500 {
        client.get(&format!("/?tenant=t{tenant:04}"));
    }
    for query in ["t2499", "t2499", "t1234", "t0007&held=5", "t2400&held=9", "t2400"] {
        client.get(&format!("/?tenant={query}"));
    }
    sandbox.wait_for_sum("shmeter_upstream_requests_total", 2506);

    // Tenants with equal amounts are in order of name.
    let ranking = wait_for_answer(&sandbox, "tenants?top=3", |ranking| ranking["total"] == 2506);
    assert_eq!(ranking["by"], "requests");
    assert_eq!(ranking["count"], json!(2500));
    assert_eq!(
        ranking["tenants"],
        json!([
            {"tenant": "t2400", "amount": 3},
            {"tenant": "t2499", "amount": 3},
            {"tenant": "t0007", "amount": 2},
        ])
    );
    assert_eq!(
        sandbox.api("tenants?by=held")["tenants"],
        json!([{"tenant": "t2400", "amount": 9}, {"tenant": "t0007", "amount": 5}])
    );
    assert_bad_request(&sandbox.reader_get("/api/v1/tenants?by=nope"), "nope");
}
