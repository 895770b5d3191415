//! `require("resty.shmeter")` with `shmeter` beside nginx: usage, quotas and the built-in metrics about requests.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use serde_json::json;
use shmeter_test_kit::{Client, LuaConf, LuaNginx, ParsedScrape, Redis, wait_until};

use super::configure_readers;
use crate::harness::{METRICS_PORT, PROXY_PORT, Sandbox, UPSTREAM_PORT, avoid_midnight};

const CONF: LuaConf = LuaConf {
    init_worker: r#"
        shmeter = require("resty.shmeter").open("test.zone", "4m")
        prometheus = shmeter
    "#,
    ..LuaConf::DEFAULT
};

const USAGE: &str = "usage {
    tenant '';
    flow requests;
    flow tokens;
    quota calls { flow requests; period month; }
    quota tokens { flow tokens; period day; }
}";

/// Writes the conf of readers that keep [`USAGE`] in the store at `url`.
fn configure_ledger(sandbox: &Sandbox, nginx: &LuaNginx, url: &str) {
    configure_readers(sandbox, nginx, "", "", &format!("store {{ url {url}; interval 50ms; }} {USAGE}"));
}

#[track_caller]
fn wait_for_billed(sandbox: &Sandbox, tenant: &str, flow: &str, expected: u32) {
    wait_until(&format!("{tenant} is billed for {expected} {flow}"), || {
        let reply = sandbox.reader_get(&format!("/api/v1/usage/{tenant}"));
        reply.status == 200 && reply.json()["flows"][flow] == expected
    });
}

/// Calls `method` of the quota `name`, and returns whether the tenant is allowed and what is left.
fn ask(nginx: &LuaNginx, name: &str, method: &str) -> String {
    nginx.eval(&format!(
        r#"local is_allowed, remaining = shmeter:quota("{name}"):{method}
        return tostring(is_allowed) .. " " .. remaining"#
    ))
}

#[test]
fn usage_from_before_shmeter_starts_is_billed_and_counts_towards_a_quota() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let nginx = LuaNginx::start(CONF);
    nginx.eval(r#"shmeter:flow("tokens"):add("acme", "chat", 70)"#);
    let answer = ask(&nginx, "tokens", r#"check("acme", 100)"#);
    assert!(answer.starts_with(r#"nil quota "tokens": the zone has no such quota"#), "{answer}");

    configure_ledger(&sandbox, &nginx, "memory");
    let _readers = sandbox.start_configured();
    wait_for_billed(&sandbox, "acme", "tokens", 70);
    wait_until("the quota has the usage", || ask(&nginx, "tokens", r#"check("acme", 100)"#) == "true 30");

    nginx.eval(r#"shmeter:flow("tokens"):add("acme", nil, "45")"#);
    wait_for_billed(&sandbox, "acme", "tokens", 115);
    wait_until("acme is refused", || ask(&nginx, "tokens", r#"check("acme", 100)"#) == "false 0");
    assert_eq!(ask(&nginx, "tokens", r#"check("acme", "off")"#), "true inf");
    assert_eq!(ask(&nginx, "tokens", r#"check("initech", "100")"#), "true 100");
    assert_eq!(ask(&nginx, "tokens", r#"check(nil, "off")"#), "false 0");
    assert_eq!(sandbox.scrape().get(r#"shmeter_quota_rejections_total{quota="tokens"}"#), 1.0);

    let times = r#"local _, _, left, length = shmeter:quota("tokens"):check("acme", "off")
        return math.abs(length - ngx.time() % length - left) < 60 and length"#;
    assert_eq!(nginx.eval(times), "86400");
}

#[test]
fn racing_workers_admit_exactly_the_limit_and_bill_what_they_admit() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let redis = Redis::start("");
    let nginx = LuaNginx::prepare();
    configure_ledger(&sandbox, &nginx, &redis.url());
    let _readers = sandbox.start_configured();
    let server = r#"location /api {
        content_by_lua_block { ngx.exit(shmeter:quota("calls"):consume("acme", 150, "api") and 204 or 429) }
    }"#;
    nginx.configure(LuaConf { workers: 4, server, ..CONF });
    nginx.launch();

    let admitted = AtomicU32::new(0);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..25 {
                    admitted.fetch_add((nginx.get("/api").status == 204).into(), Relaxed);
                }
            });
        }
    });
    assert_eq!(admitted.into_inner(), 150);
    wait_for_billed(&sandbox, "acme", "requests", 150);
    assert_eq!(sandbox.scrape().get(r#"shmeter_quota_rejections_total{quota="calls"}"#), 50.0);
    assert_eq!(ask(&nginx, "calls", r#"consume("initech", 5)"#), "true 4");
    nginx.assert_no_errors();
}

#[test]
fn metering_and_checking_are_compiled_by_the_jit_and_make_no_garbage() {
    let sandbox = Sandbox::new();
    let nginx = LuaNginx::start(CONF);
    configure_ledger(&sandbox, &nginx, "memory");
    let _readers = sandbox.start_configured();
    let module = include_str!("../../../../openresty/tests/lua/hot_path.lua");
    let figures = nginx.eval(&format!(
        r#"local hot_path = (function() {module} end)()
        local _, interpreted, garbage = hot_path.measure_calls(function(number)
            shmeter:flow("tokens"):add("acme", "chat", number)
            shmeter:quota("tokens"):check("acme", "off")
            shmeter:quota("calls"):consume("acme", 1000000)
        end)
        return interpreted .. " instructions, " .. garbage .. " bytes""#
    ));
    assert_eq!(figures, "0 instructions, 0 bytes");
    nginx.assert_no_errors();
}

/// Starts an nginx that records its requests. The first server of its upstream `app` is dead, so that each request
/// for `/api/` has two attempts.
fn start_proxy(sandbox: &Sandbox) -> LuaNginx {
    let alive = sandbox.address(UPSTREAM_PORT);
    let dead = sandbox.address(UPSTREAM_PORT + 1);
    let http = format!(
        "upstream app {{ server {dead} max_fails=0; server {alive} backup max_fails=0; }}
        map '' $upstream_name {{ default $proxy_host; }}"
    );
    let server = format!(
        r#"server_name shop.example;
        location /api/ {{
            proxy_pass http://app;
            log_by_lua_block {{ shmeter:log_request("api", ngx.var.upstream_name) }}
        }}
        location /direct/ {{ proxy_pass http://{alive}; log_by_lua_block {{ shmeter:log_request() }} }}
        location /local {{ return 404; log_by_lua_block {{ shmeter:log_request("local") }} }}"#
    );
    LuaNginx::start(LuaConf { http: &http, server: &server, ..CONF })
}

#[test]
fn one_call_in_the_log_phase_fills_the_overview_of_the_status_page() {
    let sandbox = Sandbox::new();
    let nginx = start_proxy(&sandbox);
    configure_readers(&sandbox, &nginx, "", "", "");
    let _readers = sandbox.start_configured();

    assert_eq!(nginx.get("/api/slow/30").status, 200);
    assert_eq!(nginx.get("/api/status/503").status, 503);
    let request = "BREW /local HTTP/1.1\r\nHost: other.example\r\nConnection: close\r\n\r\n";
    let response = Client::new(nginx.address).send(request).read_until_closed();
    let abandoned = Client::new(nginx.address).start_get("/direct/hang");
    // nginx has one worker, which has passed the first request on by the time that it has answered another.
    nginx.get("/direct/");
    drop(abandoned);

    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 5);
    scrape.assert_promtool_accepts();
    let requests =
        |labels: &str| scrape.get(&format!(r#"shmeter_http_requests_total{{host="shop.example",{labels}}}"#));
    assert_eq!(requests(r#"route="api",method="GET",status="200""#), 1.0);
    assert_eq!(requests(r#"route="local",method="OTHER",status="404""#), 1.0);
    assert_eq!(requests(r#"route="",method="GET",status="499""#), 1.0);
    let alive = sandbox.address(UPSTREAM_PORT);
    sandbox.wait_for_sum(
        &format!(
            r#"shmeter_upstream_requests_total{{upstream="{alive}",server="{alive}",status="cancelled"}}"#
        ),
        1,
    );

    let overview = sandbox.api("overview");
    let routes = overview["traffic"]["routes"].as_array().unwrap();
    let route = |name: &str| routes.iter().find(|route| route["route"] == name).unwrap();
    assert_eq!([&route("api")["requests"], &route("api")["server_errors"]], [2, 1]);
    assert!(route("api")["seconds"].as_f64().unwrap() >= 0.025);
    assert_eq!(route("local")["received_bytes"], request.len());
    assert_eq!(route("local")["sent_bytes"], response.len());
    let app = &overview["traffic"]["upstreams"][1];
    assert_eq!(app["upstream"], "app");
    let servers = app["servers"].as_array().unwrap();
    let servers: Vec<_> = servers.iter().map(|it| json!([it["up"], it["requests"], it["errors"]])).collect();
    assert_eq!(servers, [json!([true, 2, 1]), json!([false, 2, 2])]);
}

#[test]
fn the_histograms_follow_the_buckets_in_the_conf_of_shmeter() {
    let sandbox = Sandbox::new();
    let nginx = start_proxy(&sandbox);
    nginx.get("/local");
    configure_readers(&sandbox, &nginx, "", "builtin_buckets 7 70;", "");
    let _readers = sandbox.start_configured();
    wait_until("a request is in the new buckets", || {
        nginx.get("/local");
        sandbox.scrape().text.contains(r#"route="local",le="70"}"#)
    });
    nginx.assert_no_errors();
}

/// Returns the `# HELP` and `# TYPE` lines of the metrics about traffic and quotas, and each of their samples without
/// any values.
fn definitions(scrape: &ParsedScrape) -> BTreeSet<String> {
    let is_wanted = |line: &&str| {
        let name = line.trim_start_matches("# HELP ").trim_start_matches("# TYPE ");
        ["shmeter_http_", "shmeter_upstream_", "shmeter_quota_"].iter().any(|start| name.starts_with(start))
    };
    let without_values = |line: &str| match line.rsplit_once('}') {
        Some((series, _)) => series.split('"').step_by(2).collect(),
        None => line.to_owned(),
    };
    scrape.text.lines().filter(is_wanted).map(without_values).collect()
}

#[test]
fn the_built_in_metrics_have_the_same_definitions_as_in_the_proxy() {
    let sandbox = Sandbox::new();
    let conf = format!(
        "pid test.pid;
        shm_zone path=test.zone;
        metrics {{ listen @:{METRICS_PORT}; }}
        usage {{ tenant acme; flow requests; quota calls {{ flow requests; limit 1; period day; }} }}
        http {{
            upstream app {{ server @:{UPSTREAM_PORT}; }}
            server {{ listen @:{PROXY_PORT}; location / {{ proxy_pass http://app; }} }}
        }}"
    );
    sandbox.write("test.conf", &conf);
    let _proxy = sandbox.start_configured();
    sandbox.get("/");
    let in_proxy = definitions(&sandbox.wait_for_sum("shmeter_upstream_duration_seconds_count", 1));

    let nginx = start_proxy(&sandbox);
    nginx.eval(r#"shmeter:quota("calls")"#);
    nginx.get("/api/");
    let in_nginx = definitions(&nginx.scrape());
    assert_eq!(in_nginx.iter().filter(|line| line.starts_with("# HELP")).count(), 9);
    let only_in_nginx: Vec<_> = in_nginx.difference(&in_proxy).collect();
    assert!(only_in_nginx.is_empty(), "{only_in_nginx:#?}");
}
