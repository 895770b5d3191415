//! The calls that APISIX's exporter makes. APISIX itself needs OpenResty, which Debian does not package.

use std::os::unix::fs::MetadataExt;

use shmeter_test_kit::{LuaConf, LuaNginx, ParsedScrape, wait_for};

use crate::support::{DefaultZones, install_lua_module};

#[test]
fn the_calls_of_the_exporter_give_its_series() {
    let nginx = LuaNginx::prepare();
    let _zones = DefaultZones(&nginx);
    install_lua_module(&nginx, "apisix_calls");
    nginx.configure(LuaConf {
        init_worker: r#"exporter = require("apisix_calls") prometheus = exporter.init_worker()"#,
        http: "lua_shared_dict prometheus-metrics 2m;",
        server: "location / { return 200; log_by_lua_block { exporter.log() } }",
        ..LuaConf::DEFAULT
    });
    nginx.launch();
    let first_scrape = ParsedScrape::parse(&nginx.eval("return exporter.first_scrape"));
    assert_eq!(first_scrape.with_prefix("apisix_"), [("apisix_nginx_metric_errors_total", 0.0)]);

    nginx.get("/");
    nginx.get("/");
    nginx.eval("exporter.refresh()");
    let text = wait_for("the timer has scraped", || {
        Some(nginx.eval("return exporter.cached_scrape or ''")).filter(|text| !text.is_empty())
    });
    let scrape = ParsedScrape::parse(&text);
    for (series, value) in [
        (r#"apisix_http_status{code="200",route="chat",consumer=""}"#, 2),
        (r#"apisix_http_latency_bucket{type="request",le="20"}"#, 2),
        (r#"apisix_http_latency_sum{type="request"}"#, 25),
        (r#"apisix_bandwidth{type="ingress"}"#, 208),
        (r#"apisix_llm_prompt_tokens{route="chat"}"#, 14),
        (r#"apisix_llm_prompt_tokens_dist_count{route="chat"}"#, 2),
        (r#"apisix_llm_active_connections{route="chat"}"#, 0),
        (r#"apisix_batch_process_entries{name="http logger"}"#, 3),
        (r#"apisix_etcd_modify_indexes{key="x_etcd_index"}"#, 4711),
        (r#"apisix_upstream_status{name="/apisix/routes/1",ip="127.0.0.1",port="1980"}"#, 1),
        ("apisix_http_requests_total", 1),
        ("apisix_nginx_metric_errors_total", 0),
    ] {
        assert_eq!(scrape.get(series), f64::from(value), "{series}");
    }
    // A 0 here would say that etcd is down.
    assert!(scrape.with_prefix("apisix_etcd_reachable").is_empty());
    nginx.assert_no_errors();
}

/// Debian's nginx has no privileged agent. A second nginx stands in for one: its worker keeps the user who runs the
/// tests, says that it is an agent, and is told the workers' user as a real agent is, through the shared dict.
#[test]
fn a_privileged_agent_shares_the_zone_and_leaves_it_to_the_workers_user() {
    let workers = LuaNginx::start(LuaConf::DEFAULT);
    let workers_user = workers.eval(r#"return prometheus.dict:get("shmeter:worker_user")"#);
    workers.eval(r#"prometheus:counter("hits_total"):inc(3)"#);

    let agent = LuaNginx::prepare();
    let init_worker = format!(
        r#"
        require("ngx.process").type = function() return "privileged agent" end
        ngx.shared.prometheus_metrics:set("shmeter:worker_user", {workers_user})
        prometheus = require("prometheus").init(nil, {{zone_path = {:?}}})
        prometheus:gauge("set_by_agent"):set(1)
        "#,
        workers.zone_path()
    );
    agent.configure(LuaConf { init_worker: &init_worker, ..LuaConf::DEFAULT });
    // Unless the tests run as root, nginx ignores this directive.
    assert!(agent.command().args(["-g", "user root;"]).status().unwrap().success());

    assert_eq!(agent.scrape().get("hits_total"), 3.0);
    assert_eq!(workers.scrape().get("set_by_agent"), 1.0);
    assert_eq!(workers.zone_path().metadata().unwrap().uid().to_string(), workers_user);
    agent.assert_no_errors();
}
