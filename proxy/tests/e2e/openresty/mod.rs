//! nginx with the Lua module, by itself and with `shmeter` running readers beside it.
//!
//! The tests of the Lua module that need no `shmeter` program are in `openresty/tests/nginx/`.

mod resty_shmeter;

use std::os::unix::fs::MetadataExt;

use shmeter_test_kit::{
    Client, Load, LuaConf, LuaNginx, ParsedScrape, Signal, is_alive, send_signal, wait_until,
};

use crate::harness::{Instance, METRICS_PORT, Prometheus, Sandbox};

const WORKERS: usize = 4;

/// Each request is answered and counted in one turn of the worker's event loop. So a worker that kills itself in
/// `/die` has counted exactly the requests that it has answered.
const NGINX_CONF: LuaConf = LuaConf {
    workers: WORKERS as u32,
    init_worker: r#"
        prometheus = require("prometheus").init("prometheus_metrics", {zone_path = "test.zone"})
        hits = prometheus:counter("hits_total", "Hits.", {"path"})
        sizes = prometheus:histogram("size_bytes", "Sizes.", nil, {100, 1000})
        brief = prometheus:counter("brief_total", "Series that soon expire.", {"id"}, 0.05)
        flushed = prometheus:counter("flushed_total", "Flushed.", {"tenant"}, {flush = 60})
    "#,
    server: r#"
        location /hit/ {
            return 200;
            log_by_lua_block {
                hits:inc(1, {ngx.var.uri})
                sizes:observe(tonumber(ngx.var.bytes_sent))
                brief:inc(1, {ngx.var.connection})
            }
        }
        location = /die {
            content_by_lua_block {
                local ffi = require("ffi")
                ffi.cdef("int raise(int signal);")
                ffi.C.raise(9)
            }
        }
    "#,
    ..LuaConf::DEFAULT
};

/// Starts `shmeter` with no `http` block on the zone of `nginx`. `zone_options` are further options of `shm_zone`.
fn start_readers<'a>(sandbox: &'a Sandbox, nginx: &LuaNginx, zone_options: &str) -> Instance<'a> {
    configure_readers(sandbox, nginx, zone_options, "", "");
    sandbox.start_configured()
}

/// Writes the conf of [`start_readers`], with further directives in its `metrics` block and at its top level.
fn configure_readers(
    sandbox: &Sandbox,
    nginx: &LuaNginx,
    zone_options: &str,
    metrics: &str,
    top_level: &str,
) {
    let zone = nginx.zone_path();
    let zone = zone.display();
    // If the tests run as root, nginx's workers run as `nobody`.
    let is_root = sandbox.folder().metadata().unwrap().uid() == 0;
    let user = if is_root { "user nobody nogroup;" } else { "" };
    let conf = format!(
        "{user} pid test.pid; shm_zone path={zone} {zone_options}; {top_level}
        metrics {{ listen @:{METRICS_PORT}; {metrics} }}"
    );
    sandbox.write("test.conf", &conf);
}

fn wait_for_workers(nginx: &LuaNginx) {
    wait_until("nginx has all its workers", || nginx.workers().len() == WORKERS);
}

/// Reloads nginx and kills its workers under load, and checks the counts in `scrape` and in a real Prometheus,
/// which scrapes `target`. `between_faults` is called after each reload.
fn assert_counts_survive_faults(
    sandbox: &Sandbox,
    nginx: &LuaNginx,
    target: std::net::SocketAddr,
    between_faults: impl Fn(),
) {
    let settings = format!(
        "scrape_configs: [{{job_name: nginx, scrape_interval: 200ms, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    let prometheus = Prometheus::with_settings(sandbox, &settings, &[]);
    let scrape = || ParsedScrape::parse(&Client::new(target).get("/metrics").text());
    let start_load = || Load::start(nginx.address, 8, |number| format!("/hit/{}", number % 50));

    let load = start_load();
    for _ in 0..2 {
        load.wait_for_progress();
        nginx.reload(NGINX_CONF);
        between_faults();
        load.wait_for_progress();
        assert!(Client::new(nginx.address).try_request("GET", "/die", &[], b"").is_err());
        wait_for_workers(nginx);
    }
    load.wait_for_progress();
    let answered = f64::from(load.finish().succeeded);
    wait_until("every answered request is counted", || scrape().get("size_bytes_count") >= answered);
    assert_eq!(scrape().sum("hits_total"), answered);
    assert_eq!(scrape().get("size_bytes_count"), answered);

    // A signal from outside can come at any instruction, even between a worker's answer and its log phase.
    let load = start_load();
    for worker in nginx.workers() {
        load.wait_for_progress();
        send_signal(worker, Signal::KILL);
        wait_until("the worker has died", || !is_alive(worker));
    }
    load.wait_for_progress();
    let answered = answered + f64::from(load.finish().succeeded);
    // Once the workers have been replaced, no log phase is left to run.
    wait_for_workers(nginx);
    nginx.reload(NGINX_CONF);
    let counted = scrape().sum("hits_total");
    assert!((answered - WORKERS as f64..=answered).contains(&counted), "{counted} of {answered}");

    wait_until("the brief series have expired", || scrape().with_prefix("brief_total").is_empty());
    assert_eq!(scrape().get("nginx_metric_errors_total"), 0.0);
    wait_until("Prometheus has the total", || prometheus.value("sum(hits_total)") == Some(counted));
    assert!(!nginx.log().contains("[error]"));
}

#[test]
fn four_workers_count_exactly_through_reloads_and_kills_and_serve_prometheus_themselves() {
    let sandbox = Sandbox::new();
    let nginx = LuaNginx::start(NGINX_CONF);
    assert_counts_survive_faults(&sandbox, &nginx, nginx.address, || ());
}

#[test]
fn four_workers_count_exactly_through_reloads_and_kills_with_a_separate_reader_that_started_first() {
    let sandbox = Sandbox::new();
    let nginx = LuaNginx::prepare();
    let readers = start_readers(&sandbox, &nginx, "size=6m");
    nginx.configure(NGINX_CONF);
    nginx.launch();
    // Even a worker that serves a scrape leaves the reclaiming to `shmeter`.
    assert_eq!(nginx.scrape().get("shmeter_zone_size_bytes"), f64::from(6 << 20));

    assert_counts_survive_faults(&sandbox, &nginx, sandbox.address(METRICS_PORT), || {
        sandbox.run(&["-s", "reload"]);
    });
    assert!(!nginx.log().contains("now reclaims"));
    readers.quit();
}

#[test]
fn readers_that_start_later_adopt_the_zone_flush_it_and_reclaim_for_as_long_as_they_run() {
    let sandbox = Sandbox::new();
    let nginx = LuaNginx::start(LuaConf { workers: 1, ..NGINX_CONF });
    nginx.eval(r#"hits:inc(3, {"/"}) flushed:inc(5, {"acme"})"#);
    nginx.scrape();
    nginx.wait_for_log("this process now reclaims");

    let readers = start_readers(&sandbox, &nginx, "");
    nginx.wait_for_log("this process no longer reclaims");
    let scrape = sandbox.scrape();
    assert_eq!(scrape.sum("hits_total"), 3.0);
    assert_eq!(scrape.get("shmeter_zone_size_bytes"), f64::from(4 << 20));
    assert_eq!(sandbox.reader_get("/-/ready").status, 200);
    assert_eq!(sandbox.reader_get("/").status, 200);
    assert!(sandbox.worker_pids("writer").is_empty());
    sandbox.run(&["status"]);
    wait_until("the store has the flushed metric", || {
        sandbox.api("query?metric=flushed_total&step=all")["rows"][0]["value"] == 5
    });

    readers.quit();
    wait_until("nginx reclaims again", || nginx.log().matches("this process now reclaims").count() == 2);

    // With nginx stopped too, a conf that gives no size still leaves the zone at the size that nginx chose.
    nginx.quit();
    let _readers = start_readers(&sandbox, &nginx, "");
    assert_eq!(sandbox.scrape().get("shmeter_zone_size_bytes"), f64::from(4 << 20));
}
