//! The routes that the page is drawn from.

use serde_json::{Value, json};

use super::USAGE_BLOCK;
use shmeter_test_kit::*;

use crate::harness::*;

/// Waits until what `target` gives `holds`, and gives that.
#[track_caller]
fn answer(sandbox: &Sandbox, target: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut answer = Value::Null;
    wait_until("the answer is as expected", || {
        answer = sandbox.ask("GET", target).json();
        holds(&answer)
    });
    answer
}

/// One that was read after this call began.
fn fresh_overview(sandbox: &Sandbox) -> Value {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    answer(sandbox, "/api/v1/overview", |overview| overview["time_ms"].as_u64().unwrap() > now)
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, target: &str, cause: &str) {
    let refusal = sandbox.ask("GET", target);
    assert_eq!(refusal.status, 400, "{target}");
    assert_contains(refusal.json()["error"].as_str().unwrap(), cause);
}

#[test]
fn the_overview_adds_up_routes_and_upstreams_under_any_prefix() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "prefix edge_; counter sized_total { value $arg_size; }",
        http: "upstream gone { server @:1 fail_timeout=1h; server @:2 fail_timeout=1h; } upstream idle { server @:3; }",
        server: "server_name shop; location /gone { proxy_pass http://gone; } location /idle { proxy_pass http://idle; }",
        writers: 1,
        ..DEFAULT_CONF
    });
    for target in ["/?size=big", "/slow/30", "/status/404", "/status/503", "/gone"] {
        sandbox.get(target);
    }
    sandbox.expect("edge_http_connections", 0);
    let _open = sandbox.client().start_get("/hang");
    sandbox.expect("edge_upstream_duration_seconds_count", 6);
    sandbox.expect("edge_upstream_server_up", 2);
    sandbox.expect("edge_metric_errors_total", 1);
    sandbox.expect("edge_http_connections{state=\"writing\"}", 1);
    let scrape = sandbox.expect("edge_http_requests_in_flight", 1);

    let overview = fresh_overview(&sandbox);
    assert_eq!(overview["connections"], json!({"reading": 0, "writing": 1, "waiting": 0}));
    assert_eq!(overview["errors"], json!([{"metric": "sized_total", "reason": "bad_value", "count": 1}]));
    let traffic = &overview["traffic"];
    assert_eq!((&traffic["in_flight"], &traffic["bounds"][0]), (&json!(1), &json!(0.005)));
    let columns = |list: &str, fields: &[&str]| -> Value {
        let rows = traffic[list].as_array().unwrap().iter();
        rows.map(|row| fields.iter().map(|&field| row[field].clone()).collect::<Value>()).collect()
    };
    assert_eq!(
        columns("routes", &["host", "route", "requests", "client_errors", "server_errors"]),
        json!([["shop", "/", 4, 1, 1], ["shop", "/gone", 1, 0, 1]])
    );
    let root = &traffic["routes"][0];
    for (field, metric) in [("received_bytes", "request_bytes_total"), ("sent_bytes", "response_bytes_total")]
    {
        assert_eq!(root[field], scrape.sum(&format!("edge_http_{metric}{{host=\"shop\",route=\"/\"}}")));
    }
    let buckets = scrape.with_prefix("edge_http_request_duration_seconds_bucket{host=\"shop\",route=\"/\",");
    let mut buckets: Vec<u64> = buckets.iter().map(|&(_, count)| count as u64).collect();
    buckets.sort_unstable();
    assert_eq!(root["buckets"], json!(buckets));
    assert_eq!(buckets.len(), traffic["bounds"].as_array().unwrap().len() + 1);
    assert!(root["seconds"].as_f64().unwrap() >= 0.03);

    assert_eq!(
        columns("upstreams", &["upstream", "requests", "errors"]),
        json!([["app", 4, 1], ["gone", 2, 2], ["idle", 0, 0]])
    );
    assert_eq!(
        traffic["upstreams"][1]["servers"][0],
        json!({"server": sandbox.address(1), "up": false, "requests": 1, "errors": 1})
    );
    assert_eq!(traffic["upstreams"][2]["buckets"], json!(vec![0; buckets.len()]));
    assert_refused(&sandbox, "/api/v1/overview?route=x", "route");
}

#[test]
fn with_builtin_off_the_overview_takes_no_declared_metric_for_traffic() {
    let sandbox = Sandbox::new();
    let metrics = "builtin off; counter shmeter_http_requests_total { label host $host; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    client.get("/");
    let overview = answer(&sandbox, "/api/v1/overview", |overview| overview["connections"]["waiting"] == 1);
    assert_eq!(overview.get("traffic"), Some(&Value::Null));
}

#[test]
fn labels_come_with_the_most_values_first_and_name_their_commonest() {
    let sandbox = Sandbox::new();
    let metrics = "counter ids_total { label kind $arg_kind keep; label id $arg_id; max_series 7; }
        counter bare_total { } event seen { field uri $uri; }";
    let _instance = sandbox.start(TestConf { metrics, writers: 1, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    for (kind, id) in [("a", 1), ("a", 2), ("a", 3), ("a", 4), ("", 1), ("", 2), ("b", 1), ("late", 9)] {
        client.get(&format!("/?kind={kind}&id={id}"));
    }
    sandbox.expect("ids_total", 8);
    let top = |value: &str, series: u32| json!({"value": value, "series": series});
    assert_eq!(
        sandbox.ask("GET", "/api/v1/labels?metric=ids_total&top=2").json(),
        json!({"metric": "ids_total", "series": 8, "labels": [
            {"name": "id", "values": 4, "exact": true, "top": [top("1", 3), top("2", 2)]},
            {"name": "kind", "values": 3, "exact": true, "top": [top("a", 4), top("", 2)]},
        ]})
    );
    assert_eq!(
        sandbox.ask("GET", "/api/v1/labels?metric=bare_total").json(),
        json!({"metric": "bare_total", "series": 1, "labels": []})
    );
    for (query, cause) in [
        ("", "missing"),
        ("metric=nope", "nope"),
        ("metric=seen", "event"),
        ("metric=ids_total&top=0", "top"),
        ("metric=ids_total&top=101", "100"),
        ("metric=ids_total&lable=id", "lable"),
    ] {
        assert_refused(&sandbox, &format!("/api/v1/labels?{query}"), cause);
    }
}

#[test]
fn tenants_are_ranked_by_any_meter_over_all_the_ledgers_pages() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { top: USAGE_BLOCK, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    for tenant in 0..2500 {
        client.get(&format!("/?tenant=t{tenant:04}"));
    }
    for query in ["t2499", "t2499", "t1234", "t0007&held=5", "t2400&held=9", "t2400"] {
        client.get(&format!("/?tenant={query}"));
    }
    sandbox.expect("shmeter_upstream_requests_total", 2506);
    let ranked = |tenant: &str, amount: u32| json!({"tenant": tenant, "amount": amount});
    let top = answer(&sandbox, "/api/v1/tenants?top=3", |top| top["total"] == 2506);
    assert_eq!((&top["by"], &top["count"]), (&json!("requests"), &json!(2500)));
    assert_eq!(top["tenants"], json!([ranked("t2400", 3), ranked("t2499", 3), ranked("t0007", 2)]));
    assert_eq!(
        sandbox.ask("GET", "/api/v1/tenants?by=held").json()["tenants"],
        json!([ranked("t2400", 9), ranked("t0007", 5)])
    );
    assert_refused(&sandbox, "/api/v1/tenants?by=nope", "nope");
}
