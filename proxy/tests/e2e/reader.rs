//! The reader's HTTP.

use std::io::Read;

use serde_json::json;

use shmeter_test_kit::*;

use crate::harness::*;

#[test]
fn metrics_answers_get_and_head_and_nothing_else() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = Client::new(sandbox.address(METRICS_PORT));
    let head = client.request("HEAD", "/metrics", &[], b"");
    let get = client.get("/metrics");
    assert_eq!(head.header("content-length"), Some(&*get.body.len().to_string()));
    assert_eq!(get.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
    assert_eq!(get.header("cache-control"), Some("no-store"));
    let post = client.request("POST", "/metrics", &[], b"");
    assert_eq!((post.status, post.header("allow")), (405, Some("GET, HEAD")));
    assert_eq!(
        ["/favicon.ico", "/metrics/x", "/api/v1/series"].map(|target| client.get(target).status),
        [404, 404, 405]
    );
}

#[test]
fn a_scrape_is_compressed_only_if_the_client_takes_gzip() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let plain = sandbox.scrape().text;
    let offers = [
        ("gzip", true),
        ("br, GZIP ; q=0.5", true),
        ("*", true),
        ("gzip;q=0", false),
        ("*, gzip;q=0.0", false),
        ("br", false),
    ];
    for (offer, compressed) in offers {
        let response = Client::new(sandbox.address(METRICS_PORT)).request(
            "GET",
            "/metrics",
            &[("Accept-Encoding", offer.as_bytes())],
            b"",
        );
        assert_eq!(response.header("content-encoding"), compressed.then_some("gzip"), "{offer}");
        let mut text = String::new();
        match compressed {
            true => drop(flate2::read::GzDecoder::new(&response.body[..]).read_to_string(&mut text).unwrap()),
            false => text = response.text(),
        }
        assert_eq!(text.lines().count(), plain.lines().count());
    }
}

#[test]
fn name_parameters_pick_metrics() {
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { metrics: "counter a_total { } counter b_total { }", ..DEFAULT_CONF });
    let picked = ParsedScrape::parse(
        &sandbox.ask("GET", "/metrics?name[]=a_total&name%5B%5D=shmeter_zone_size_bytes").text(),
    );
    assert_eq!(picked.with_prefix(""), [("a_total", 0.0), ("shmeter_zone_size_bytes", 8388608.0)]);
}

#[test]
fn a_denied_address_gets_only_the_health_routes() {
    let sandbox = Sandbox::new();
    let _instance = sandbox
        .start(TestConf { metrics: "allow ::1; allow 10.0.0.0/8; deny all; admin on;", ..DEFAULT_CONF });
    let targets = ["/metrics", "/api/v1/status", "/other", "/-/healthy", "/-/ready"];
    assert_eq!(targets.map(|target| sandbox.ask("GET", target).status), [403, 403, 403, 200, 200]);
    assert_eq!(sandbox.ask("DELETE", "/api/v1/series?metric=shmeter_build_info").status, 403);
    sandbox.configure(TestConf { metrics: "allow 127.0.0.0/8; deny all;", ..DEFAULT_CONF });
    sandbox.run(&["-s", "reload"]);
    assert_eq!(sandbox.ask("GET", "/metrics").status, 200);
}

#[test]
fn status_lists_workers_the_zone_and_metrics() {
    let sandbox = Sandbox::new();
    let instance =
        sandbox.start(TestConf { metrics: "histogram sizes { value 1; label id $arg_id; }", ..DEFAULT_CONF });
    sandbox.get("/?id=1");
    sandbox.get("/?id=2");
    sandbox.expect("sizes_count", 2);
    let status = sandbox.ask("GET", "/api/v1/status").json();
    assert_eq!(
        (&status["version"], &status["store"]["up"]),
        (&json!(env!("CARGO_PKG_VERSION")), &json!(true))
    );
    assert_eq!(status["zone"]["size_bytes"], 8 << 20);
    assert!(status["zone"]["path"].as_str().unwrap().ends_with("/test.zone"));
    assert!((1..100_000).contains(&status["zone"]["used_bytes"].as_u64().unwrap()));
    assert!(
        status["metrics"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "sizes", "kind": "histogram", "series": 2, "bookkeeping": false}))
    );
    let (writers, readers) = (sandbox.workers("writer"), sandbox.workers("reader"));
    assert_eq!((writers.len(), readers.len()), (2, 1));
    assert!(instance.children().iter().all(|pid| writers.contains(pid) || readers.contains(pid)));
}

#[test]
fn series_are_deleted_only_with_admin_on_and_clear_parameters() {
    let sandbox = Sandbox::new();
    let counter = "counter ids_total { label id $arg_id; label kind $arg_kind; }";
    let _instance = sandbox.start(TestConf { metrics: counter, ..DEFAULT_CONF });
    for query in ["id=a+b&kind=x", "id=2&kind=x", "id=3&kind=y"] {
        sandbox.get(&format!("/?{query}"));
    }
    sandbox.expect("ids_total", 3);
    let delete = |query: &str| sandbox.ask("DELETE", &format!("/api/v1/series?{query}"));
    assert_eq!(delete("metric=ids_total").status, 403);

    sandbox.configure(TestConf { metrics: &format!("admin on; {counter}"), ..DEFAULT_CONF });
    sandbox.run(&["-s", "reload"]);
    for (query, cause) in [
        ("", "missing"),
        ("metric=nope", "nope"),
        ("metric=ids_total&lable.id=2", "lable"),
        ("metric=ids_total&label.di=2", "di"),
    ] {
        let refusal = delete(query);
        assert_eq!(refusal.status, 400);
        assert_contains(refusal.json()["error"].as_str().unwrap(), cause);
    }
    assert_eq!(delete("metric=ids_total&label.id=a%2Bb&label.kind=x").json(), json!({"deleted": 1}));
    assert_eq!(sandbox.scrape().sum("ids_total"), 2.0);
    assert_eq!(delete("metric=ids_total").json(), json!({"deleted": 2}));
    sandbox.get("/?id=2&kind=x");
    sandbox.expect("ids_total", 1);
}
