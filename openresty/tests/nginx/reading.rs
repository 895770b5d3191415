//! What a worker does as a reader: scrapes that let other requests run, and reclaiming.

use std::collections::BTreeSet;

use shmeter_test_kit::{Client, LuaConf, LuaNginx, ParsedScrape, Signal, send_signal, wait_until};

use crate::support::{init_and, lines, scrape_until};

/// Returns the pids of the workers that have logged that they reclaim.
fn reclaimers(nginx: &LuaNginx) -> BTreeSet<u32> {
    let log = nginx.log();
    let lines = log.lines().filter(|line| line.contains("this process now reclaims"));
    // A line starts with `DATE TIME [LEVEL] PID#THREAD:`.
    lines.map(|line| line.split([' ', '#']).nth(3).unwrap().parse().unwrap()).collect()
}

#[test]
fn a_large_scrape_lets_the_worker_do_other_things_and_survives_clients_that_leave() {
    const SERIES: usize = 30_000;
    let nginx = LuaNginx::start(LuaConf {
        dict_size: "16m",
        server: r#"
            location = /watched {
                content_by_lua_block {
                    -- A thread of the same request can run only while the scrape has yielded.
                    turns = 0
                    local watcher = ngx.thread.spawn(function()
                        while true do ngx.sleep(0.001) turns = turns + 1 end
                    end)
                    if ngx.var.arg_lines then ngx.print(prometheus:metric_data()) else prometheus:collect() end
                    ngx.thread.kill(watcher)
                }
            }
        "#,
        ..LuaConf::DEFAULT
    });
    nginx.eval(&format!(
        r#"
        local wide = prometheus:counter("wide_total", nil, {{"id", "padding"}})
        for id = 1, {SERIES} do wide:inc(1, {{id, ("x"):rep(100)}}) end
        "#
    ));
    let workers = nginx.workers();

    let mut leaving = Client::new(nginx.address).start_get("/metrics");
    leaving.try_receive_head().unwrap();
    drop(leaving);
    assert!(Client::new(nginx.address).request("HEAD", "/metrics", &[], b"").body.is_empty());

    for target in ["/watched", "/watched?lines=1"] {
        let scrape = ParsedScrape::parse(&nginx.get(target).text());
        assert_eq!(scrape.sum("wide_total"), SERIES as f64);
        assert_ne!(nginx.eval("return turns"), "0", "{target}");
    }
    assert_eq!(nginx.workers(), workers);
}

#[test]
fn only_the_worker_that_serves_scrapes_reclaims_and_another_takes_over_if_it_dies() {
    let init_worker = init_and(
        r#"
        brief = prometheus:counter("m_brief", nil, {"id"}, 0.05)
        lasting = prometheus:gauge("m_lasting", nil, nil, 0)
        "#,
    );
    let nginx = LuaNginx::start(LuaConf { workers: 3, init_worker: &init_worker, ..LuaConf::DEFAULT });
    nginx.eval("brief:inc(1, {'a'}) lasting:set(1)");
    assert!(reclaimers(&nginx).is_empty());

    let first: u32 = nginx.eval("prometheus:metric_data() return ngx.worker.pid()").parse().unwrap();
    wait_until("a worker reclaims", || !reclaimers(&nginx).is_empty());
    let scrape =
        scrape_until(&nginx, "the series expires", |scrape| scrape.sum("shmeter_series_reclaimed") == 1.0);
    assert_eq!(lines(&scrape, "m_"), ["m_lasting 1"]);
    assert_eq!(reclaimers(&nginx), [first].into());

    send_signal(first, Signal::KILL);
    wait_until("the worker has been replaced", || {
        let workers = nginx.workers();
        workers.len() == 3 && !workers.contains(&first)
    });
    nginx.eval("brief:inc(1, {'b'})");
    scrape_until(&nginx, "the next series expires", |scrape| scrape.sum("shmeter_series_reclaimed") == 2.0);
}
