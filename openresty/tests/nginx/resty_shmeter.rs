//! `require("resty.shmeter")` with no `shmeter` beside nginx, the demo, and the rockspec.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use shmeter_test_kit::{Client, LuaConf, LuaNginx, ParsedScrape, stdout_of, wait_until};

use crate::support::{ERRORS, init_and, scrape_until};

const OPEN: &str = r#"shmeter = require("resty.shmeter").open("test.zone", "4m")"#;

/// Starts an nginx in which the globals `prometheus` and `shmeter` share a zone.
fn start(server: &str) -> LuaNginx {
    LuaNginx::start(LuaConf { init_worker: &init_and(OPEN), server, ..LuaConf::DEFAULT })
}

#[test]
fn both_modules_share_a_zone_and_open_returns_one_object_for_it() {
    let nginx = start("");
    nginx.eval(
        r#"prometheus:counter("old_total"):inc(2)
        shmeter:histogram("new_seconds", "New.", {"path"}, {1, 2}):observe(1.5, {"/"})
        assert(require("resty.shmeter").open(prometheus.zone_path) == shmeter)
        assert(shmeter:flow("tokens") == shmeter:flow("tokens"))"#,
    );
    let scrape = ParsedScrape::parse(&nginx.eval("return table.concat(shmeter:metric_data())"));
    assert_eq!(scrape.get("old_total"), 2.0);
    assert_eq!(scrape.get(r#"new_seconds_bucket{path="/",le="2"}"#), 1.0);
    nginx.assert_no_errors();
}

#[test]
fn a_bad_path_size_or_name_throws_an_error_that_names_it() {
    let nginx = start("");
    for (call, message) in [
        (r#"require("resty.shmeter").open()"#, "the path of a zone must be a string"),
        (r#"require("resty.shmeter").open("other.zone")"#, "the size of a zone must be"),
        (r#"require("resty.shmeter").open("other.zone", "1m", 5)"#, "must be a table"),
        (r#"require("resty.shmeter").open("other.zone", "1m", {dict_name = "x"})"#, "no shared dict"),
        (r#"shmeter:flow()"#, "a flow's name must be a string"),
        (r#"shmeter:flow("tenant")"#, "taken by a column"),
        (r#"shmeter:quota("a b")"#, "a quota's name has 1 to 64"),
    ] {
        let error = nginx.eval(&format!("return select(2, pcall(function() {call} end))"));
        assert!(error.contains(message), "{call}: {error}");
    }
}

#[test]
fn a_bad_call_is_logged_and_counted_and_allows_nothing() {
    let nginx = start(r#"location /bad { return 204; log_by_lua_block { shmeter:log_request({}) } }"#);
    let calls = [
        (r#"flow("tokens"):add("acme", "chat")"#, "the amount must be a whole number"),
        (r#"flow("tokens"):add("acme", "chat", 0.5)"#, "the amount must be a whole number"),
        (r#"flow("tokens"):add("acme", "chat", -1)"#, "the amount must be a whole number"),
        (r#"flow("tokens"):add({"a", "b"}, "chat", 1)"#, "must each be a string"),
        (r#"quota("calls"):check("acme")"#, "the limit must be a whole number"),
        (r#"quota("calls"):check("acme", 0 / 0)"#, "the limit must be a whole number"),
        (r#"quota("calls"):consume("acme", "")"#, "the limit must be a whole number"),
        (r#"quota("calls"):consume("acme", 5)"#, "the zone has no such quota"),
        (r#"log_request()"#, "must be called in log_by_lua"),
    ];
    for (call, message) in calls {
        let logged_before = nginx.log().matches(message).count();
        assert_eq!(nginx.eval(&format!("return (shmeter:{call})")), "nil", "{call}");
        assert_eq!(nginx.log().matches(message).count(), logged_before + 1, "{call}");
    }
    nginx.get("/bad");
    nginx.wait_for_log("the route and the upstream of log_request must each be a string");
    assert_eq!(nginx.scrape().get(ERRORS), calls.len() as f64 + 1.0);
}

#[test]
fn while_the_zone_cannot_be_opened_writes_are_counted_as_errors_and_a_check_gives_the_cause() {
    let nginx = LuaNginx::prepare();
    std::fs::create_dir(nginx.zone_path()).unwrap();
    let server = r#"location /logged { return 204; log_by_lua_block { shmeter:log_request() } }"#;
    let init_worker = format!("{OPEN} prometheus = shmeter");
    nginx.configure(LuaConf { init_worker: &init_worker, server, ..LuaConf::DEFAULT });
    nginx.launch();
    nginx.get("/logged");
    nginx.eval(r#"shmeter:flow("tokens"):add("acme", "", 1)"#);
    let cause = nginx.eval(r#"return select(2, shmeter:quota("calls"):check("acme", 1))"#);
    assert!(cause.contains("test.zone"), "{cause}");

    std::fs::remove_dir(nginx.zone_path()).unwrap();
    nginx.wait_for_log("the metrics are in the zone");
    nginx.get("/logged");
    let scrape = nginx.scrape();
    assert_eq!(scrape.get(ERRORS), 3.0);
    assert_eq!(scrape.sum("shmeter_http_requests_total"), 1.0);
}

#[test]
fn a_malformed_request_is_recorded_by_a_module_that_was_opened_in_the_master() {
    let http = format!("init_by_lua_block {{ {OPEN} }} log_by_lua_block {{ shmeter:log_request() }}");
    let nginx =
        LuaNginx::start(LuaConf { init_worker: "prometheus = shmeter", http: &http, ..LuaConf::DEFAULT });
    Client::new(nginx.address).send(b"\x16\x03\x01 no request\r\n\r\n").read_until_closed();
    let series = r#"shmeter_http_requests_total{host="",route="",method="OTHER",status="400"}"#;
    scrape_until(&nginx, "the request is recorded", |scrape| scrape.sum(series) == 1.0);
    nginx.assert_no_errors();
}

#[test]
fn the_demo_counts_a_proxied_request() {
    let nginx = LuaNginx::prepare();
    let conf =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("demo/nginx.conf")).unwrap();
    let ip = nginx.address.ip();
    std::fs::write(nginx.path("nginx.conf"), conf.replace("127.0.0.1", &ip.to_string())).unwrap();
    assert!(nginx.command().status().unwrap().success());
    nginx.master();

    let response = Client::new(SocketAddr::new(ip, 8080)).get_with_headers("/", &[("X-Tenant", b"acme")]);
    assert_eq!(response.text(), "Hello from nginx.\n");
    wait_until("the request is counted", || {
        let scrape = ParsedScrape::parse(&Client::new(SocketAddr::new(ip, 9145)).get("/metrics").text());
        scrape.sum(r#"demo_visits_total{tenant="acme"}"#) == 1.0
            && scrape.sum("shmeter_http_requests_total") == 1.0
    });
}

#[test]
fn the_rockspec_installs_every_lua_file() {
    let rockspec = include_str!("../../../packaging/lua-resty-shmeter-dev-1.rockspec");
    let mut find = Command::new("find");
    find.current_dir(env!("CARGO_MANIFEST_DIR")).args(["lib", "-name", "*.lua", "-printf", "%P\\n"]);
    let files = stdout_of(&mut find);
    for file in files.lines() {
        let module = file.trim_end_matches(".lua").replace('/', ".");
        assert!(rockspec.contains(&format!(r#"["{module}"] = "openresty/lib/{file}""#)), "{file}");
    }
    assert_eq!(rockspec.matches("openresty/lib/").count(), files.lines().count());
}
