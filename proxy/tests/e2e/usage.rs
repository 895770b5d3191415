//! The usage ledger, through the conf, the API and the example poller.

#[allow(dead_code)]
#[path = "../../examples/poller/poll.rs"]
mod poller;

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use shmeter_test_kit::*;

use crate::harness::*;

const USAGE: &str = "usage {
    tenant $upstream_http_x_tenant; resource $arg_r;
    flow requests;
    flow refused { when $status ~ ^(401|403|429)$; }
    flow units { value $arg_u scale=1000000; }
    stock stored { value $arg_s; }";

fn send_as(client: &mut Client, tenant: &str, target: &str) {
    client.request("GET", target, &[("Reply-X-Tenant", tenant.as_bytes())], b"");
}

fn escaped(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

fn on_both(test: impl Fn(&str)) {
    avoid_midnight();
    test("");
    let redis = Redis::start("");
    test(&format!("store {{ url {}; }}", redis.url()));
}

#[test]
fn requests_are_metered_and_read_through_the_api_and_the_command() {
    on_both(|store| {
        let sandbox = Sandbox::new();
        let parts = TestConf {
            top: &format!("{store} {USAGE} }}"),
            server: "location /off { record off; proxy_pass http://app; }",
            ..DEFAULT_CONF
        };
        let _instance = sandbox.start(parts);
        let mut client = sandbox.client();
        for target in
            ["/off", "/?r=x&u=0.000123&s=100", "/status/429?r=x&s=70", "/?r=y&u=0.0000015&s=2", "/?r=y"]
        {
            send_as(&mut client, "acme", target);
        }
        client.get("/");
        sandbox.expect("shmeter_http_requests_total", 5).get("shmeter_usage_reconcile_missed_total");
        sandbox.expect("shmeter_metric_errors_total{metric=\"usage\",reason=\"bad_value\"}", 1);
        let acme = json!({ "tenant": "acme", "resources": 2, "stocks": { "stored": 72 }, "flows": { "requests": 4, "refused": 1, "units": 123 } });
        let page = sandbox.ask("GET", "/api/v1/usage").json();
        let (day, cursor) =
            (jiff::Timestamp::now().to_string()[..10].to_owned(), page["cursor"].as_str().unwrap());
        assert_eq!(
            [&page["tenants"], &page["day"], &page["more"]],
            [&json!([acme]), &json!(day), &json!(false)]
        );
        assert!(
            page["instances"][0]["flushed_through"].as_i64().unwrap()
                > jiff::Timestamp::now().as_millisecond() - 60_000
        );
        assert_eq!(
            sandbox.ask("GET", "/api/v1/usage/acme").json()["breakdown"][1]["stocks"],
            json!({ "stored": 2 })
        );
        let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(
            words(sandbox.run(&["usage"])),
            format!(
                "TENANT RESOURCES STORED REFUSED REQUESTS UNITS acme 2 72 1 4 123 day {day}, cursor {cursor}"
            )
        );
        assert_contains(&words(sandbox.run(&["usage", "acme", "--day", &day])), "x 70 1 2 123 y 2 0 2 0");
        assert_contains(&sandbox.refusal(&["usage", "nobody"]), "no such tenant");

        for (method, target, status) in [
            ("GET", "/nobody", 404),
            ("GET", "/%ff", 404),
            ("DELETE", "/acme", 403),
            ("DELETE", "", 405),
            ("GET", "?page_size=10001", 400),
            ("GET", "?day=20261225", 400),
            ("GET", "?day=1999-01-01", 400),
            ("GET", "?format=xml", 400),
            ("GET", "?since=1", 400),
            ("GET", "?after=&page_size=&changed_since=&day=", 200),
        ] {
            assert_eq!(sandbox.ask(method, &format!("/api/v1/usage{target}")).status, status, "{target}");
        }
        sandbox.configure(TestConf { metrics: "admin on;", ..parts });
        sandbox.run(&["-s", "reload"]);
        let page = sandbox.ask("GET", &format!("/api/v1/usage?changed_since={cursor}")).json();
        assert_eq!([&page["tenants"], &page["changed_since_honoured"]], [&json!([]), &json!(true)]);
        assert_eq!(
            ["DELETE", "DELETE", "GET"].map(|method| sandbox.ask(method, "/api/v1/usage/acme").status),
            [200, 404, 404]
        );
    });
}

#[test]
fn u13_odd_names_round_trip_through_the_api_and_csv_and_stay_text() {
    on_both(|store| {
        let sandbox = Sandbox::new();
        let _instance = sandbox.start(TestConf { top: &format!("{store} {USAGE} }}"), ..DEFAULT_CONF });
        let mut names = [
            "a/b/../c",
            "a b+c",
            "{x}}",
            "\"q\",'",
            "100%2F",
            "日本語",
            "=1+1",
            "'=1",
            "-2",
            "@x",
            "a;=1",
            "..",
            "a?b#c&d",
        ];
        names.iter().for_each(|name| send_as(&mut sandbox.client(), name, "/?r=%3d"));
        sandbox.expect("shmeter_http_requests_total", names.len() as u32);
        names.sort();
        let mut after = String::new();
        for name in names {
            let page = sandbox.ask("GET", &format!("/api/v1/usage?page_size=1&after={after}")).json();
            after = escaped(name);
            let one = sandbox.ask("GET", &format!("/api/v1/usage/{after}")).json();
            assert_eq!(
                [&page["tenants"][0]["tenant"], &one["tenant"], &one["flows"]["requests"]],
                [&json!(name), &json!(name), &json!(1)]
            );
        }

        let response = sandbox.ask("GET", "/api/v1/usage?format=csv");
        assert_eq!(
            (response.header("content-type"), response.header("x-usage-more")),
            (Some("text/csv; charset=utf-8"), Some("false"))
        );
        let mut csv = csv::Reader::from_reader(&response.body[..]);
        assert!(csv.headers().unwrap().iter().eq([
            "tenant",
            "resources",
            "stored",
            "requests",
            "refused",
            "units"
        ]));
        let rows: Vec<csv::StringRecord> = csv.records().map(Result::unwrap).collect();
        assert!(rows.iter().all(|row| !row[0].starts_with(['=', '+', '-', '@'])
            && row.iter().skip(1).eq(["1", "0", "1", "0", "0"])));
        assert!(rows.iter().map(|row| row[0].strip_prefix('\'').unwrap_or(&row[0])).eq(names));
        assert_contains(
            &sandbox.ask("GET", "/api/v1/usage/%3D1+1?format=csv").text(),
            "\n\"'=1+1\",\"%3d\",0,1,0,0\n",
        );
    });
}

fn totals(tenants: &[Value]) -> impl Iterator<Item = (String, u64)> {
    tenants.iter().map(|each| {
        (each["tenant"].as_str().unwrap().to_owned(), each["flows"]["requests"].as_u64().unwrap())
    })
}

#[test]
fn a_flood_of_invented_tenants_stops_at_the_limit_and_leaves_the_real_ones_exact() {
    on_both(|store| {
        let sandbox = Sandbox::new();
        let top = &format!("{store} usage {{ tenant $arg_t; flow requests; max_tenants 50; }}");
        let _instance = sandbox.start(TestConf { top, ..DEFAULT_CONF });
        let (mut client, mut real) = (sandbox.client(), 1);
        client.get("/?t=real");
        sandbox.expect("shmeter_http_requests_total", 1);
        sandbox.ask("GET", "/api/v1/usage");
        let flood = Load::start(sandbox.address(PROXY_PORT), 4, |n| format!("/?t=invented-{n}"));
        while flood.succeeded() < 20_000 {
            client.get("/?t=real");
            real += 1;
            std::thread::sleep(Duration::from_millis(real % 7 * 50));
        }
        let invented = flood.finish().succeeded;
        sandbox.expect("shmeter_http_requests_total", invented + real as u32);
        let page = sandbox.ask("GET", "/api/v1/usage").json();
        let all: BTreeMap<String, u64> = totals(page["tenants"].as_array().unwrap()).collect();
        assert_eq!((all.len(), all["real"], all["_overflow"]), (51, real, u64::from(invented) - 49));
        assert!(sandbox.scrape().sum("shmeter_metric_errors_total{metric=\"usage\"") > 0.0);
        wait_until("the log says so", || sandbox.log().contains("met max_tenants"));
    });
}

#[test]
fn a_poller_of_changes_ends_exact_while_readers_are_killed_redis_restarts_and_tenants_appear() {
    avoid_midnight();
    let (sandboxes, mut redis) =
        ([Sandbox::new(), Sandbox::new()], Redis::start("appendonly yes\nappendfsync always"));
    let _instances = [0, 1].map(|index| {
        let store = format!("store {{ url {}; instance host{index}; interval 50ms; }}", redis.url());
        let top = &format!("{store} usage {{ tenant $arg_t; resource $arg_r; flow requests; reconcile tick=50ms cycle=500ms; }}");
        sandboxes[index].start(TestConf { top, writers: 1, metrics: "reclaim_interval 50ms;", ..DEFAULT_CONF })
    });
    let (mut known, mut cursor, mut rounds) = (BTreeMap::new(), String::new(), 0);
    let mut poll = || {
        rounds += 1;
        let Ok(polled) =
            poller::poll(&format!("http://{}", sandboxes[rounds % 2].address(METRICS_PORT)), "", &cursor, 7)
        else {
            return None;
        };
        known.extend(totals(&polled.tenants));
        cursor = polled.cursor;
        Some((known.clone(), polled.tenants.len()))
    };

    let is_over = std::sync::atomic::AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let clients = [0, 1].map(|index| {
            let (mut client, mut random, is_over) =
                (sandboxes[index].client(), fastrand::Rng::with_seed(index as u64), &is_over);
            scope.spawn(move || {
                let (began, mut sent) = (Instant::now(), Vec::new());
                while !is_over.load(std::sync::atomic::Ordering::Relaxed) && began.elapsed().as_secs() < 120 {
                    // New tenants keep coming, all over the order of names, and old ones fall silent.
                    let tenant = format!("{:03}", (sent.len() / 40 + random.usize(..20)) * 377 % 1000);
                    assert_eq!(client.get(&format!("/slow/2?t={tenant}&r={}", random.u8(..3))).status, 200);
                    sent.push(tenant);
                }
                sent
            })
        });
        let points = crate::fleet::crash_points().into_iter().filter(|point| !point.starts_with("ship."));
        for (round, point) in points.enumerate() {
            let file = sandboxes[round % 2].path(&point);
            std::fs::write(&file, "").unwrap();
            wait_until(&point, || (poll(), !file.exists()).1);
            if round % 4 == 1 {
                redis.restart();
            }
            (0..3).for_each(|_| wait_until("a poll succeeds", || poll().is_some()));
        }
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
        clients.map(|client| client.join().unwrap()).concat()
    });
    let mut expected: BTreeMap<String, u64> = BTreeMap::new();
    sent.iter().for_each(|tenant| *expected.entry(tenant.clone()).or_default() += 1);
    wait_until("the poller has it all", || {
        poll().is_some_and(|(known, _)| known.values().sum::<u64>() >= sent.len() as u64)
    });
    assert_eq!(poll(), Some((expected, 0)));
    assert_eq!(
        sandboxes.each_ref().map(|sandbox| sandbox.scrape().get("shmeter_usage_drift_corrections_total")),
        [0.0; 2]
    );
}
