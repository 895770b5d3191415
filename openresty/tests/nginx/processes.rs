//! nginx's processes: its master, reloads, upgrades and restarts, and several dicts and instances.

use std::os::unix::fs::MetadataExt;

use shmeter_test_kit::{LuaConf, LuaNginx, Signal, is_alive, send_signal, wait_for, wait_until};

use crate::support::{DefaultZones, ERRORS, init_and, lines, scrape_until, start_with};

#[test]
fn metrics_from_init_by_lua_reach_the_zone_through_the_workers_and_its_writes_count_once() {
    let conf = LuaConf {
        workers: 3,
        http: r#"
            init_by_lua_block {
                prometheus = require("prometheus").init("prometheus_metrics", {zone_path = "test.zone"})
                loads = prometheus:counter("loads_total", nil, {"what"})
                local labels = {"conf"}
                loads:inc(1, labels)
                labels[1] = "changed later"
                assert(prometheus:counter("bad-name") == nil)
            }
        "#,
        init_worker: r#"prometheus:init_worker() loads:inc(1, {"worker"})"#,
        ..LuaConf::DEFAULT
    };
    let nginx = LuaNginx::start(conf);
    let scrape = scrape_until(&nginx, "all workers have started", |scrape| scrape.sum("loads_total") >= 4.0);
    assert_eq!(lines(&scrape, "loads"), [r#"loads_total{what="conf"} 1"#, r#"loads_total{what="worker"} 3"#]);
    assert_eq!(scrape.get(ERRORS), 1.0);

    let zone_file = nginx.zone_path().metadata().unwrap();
    let worker = std::fs::metadata(format!("/proc/{}", nginx.workers()[0])).unwrap();
    assert_eq!((zone_file.uid(), zone_file.mode() & 0o777), (worker.uid(), 0o600));
    let master_mappings = std::fs::read_to_string(format!("/proc/{}/maps", nginx.master())).unwrap();
    assert!(!master_mappings.contains("test.zone"));

    // Without a call of `init_worker`, a worker opens the zone when it first needs to.
    nginx.reload(LuaConf { init_worker: "", ..conf });
    nginx.eval(r#"loads:inc(10, {"worker"})"#);
    let expected = [r#"loads_total{what="conf"} 2"#, r#"loads_total{what="worker"} 13"#];
    assert_eq!(lines(&nginx.scrape(), "loads"), expected);
    assert!(!nginx.log().contains("exited on signal"));
}

#[test]
fn a_reload_that_changes_a_metric_starts_it_afresh_frees_the_old_series_and_keeps_the_others() {
    let declare = |labels: &str| {
        init_and(&format!(
            r#"kept = prometheus:counter("kept") changed = prometheus:counter("changed", nil, {labels})"#
        ))
    };
    let nginx = LuaNginx::start(LuaConf { workers: 2, init_worker: &declare("{'id'}"), ..LuaConf::DEFAULT });
    nginx.eval("kept:inc() for id = 1, 5000 do changed:inc(1, {id}) end");
    let used_before = nginx.scrape().get("shmeter_zone_used_bytes");

    nginx.reload(LuaConf { workers: 2, init_worker: &declare("{'a', 'b'}"), ..LuaConf::DEFAULT });
    nginx.eval("kept:inc() changed:inc(1, {'x', 'y'})");
    let scrape = nginx.scrape();
    assert_eq!(lines(&scrape, "changed"), [r#"changed{a="x",b="y"} 1"#]);
    assert_eq!(scrape.get("kept"), 2.0);
    scrape_until(&nginx, "the old series have been freed", |scrape| {
        scrape.get("shmeter_zone_used_bytes") < used_before - 200_000.0
    });
    nginx.assert_no_errors();
}

/// Starts a binary upgrade, and returns the pids of the old master and the new.
fn upgrade(nginx: &LuaNginx) -> (u32, u32) {
    let old_master = nginx.master();
    send_signal(old_master, Signal::USR2);
    let new_master =
        wait_for("the new master runs", || Some(nginx.master()).filter(|&pid| pid != old_master));
    (old_master, new_master)
}

#[test]
fn counts_outlive_a_binary_upgrade_and_a_restart() {
    let nginx = start_with(r#"prometheus:counter("starts_total"):inc()"#);
    let (old_master, _) = upgrade(&nginx);
    scrape_until(&nginx, "the new worker has started", |scrape| scrape.get("starts_total") == 2.0);
    send_signal(old_master, Signal::QUIT);
    wait_until("the old master has exited", || !is_alive(old_master));

    nginx.quit();
    nginx.launch();
    assert_eq!(nginx.scrape().get("starts_total"), 3.0);
    nginx.assert_no_errors();
}

#[test]
fn rolling_back_an_upgrade_that_changed_a_metric_brings_the_old_series_back() {
    let nginx = start_with(r#"prometheus:counter("hits", nil, {"old"}):inc(5, {"x"})"#);
    let changed = init_and(r#"prometheus:counter("hits", nil, {"new"}):inc(1, {"x"})"#);
    nginx.configure(LuaConf { init_worker: &changed, ..LuaConf::DEFAULT });
    let (_, new_master) = upgrade(&nginx);
    scrape_until(&nginx, "the new metric shows", |scrape| lines(scrape, "hits") == [r#"hits{new="x"} 1"#]);

    send_signal(new_master, Signal::QUIT);
    wait_until("the new master has exited", || !is_alive(new_master));
    scrape_until(&nginx, "the old metric shows", |scrape| lines(scrape, "hits") == [r#"hits{old="x"} 5"#]);
}

#[test]
fn a_new_size_takes_effect_at_a_restart_and_keeps_the_counts() {
    let init_worker = init_and(r#"prometheus:counter("starts_total"):inc()"#);
    let conf = LuaConf { dict_size: "2m", init_worker: &init_worker, ..LuaConf::DEFAULT };
    let nginx = LuaNginx::start(conf);
    let size_and_count = || {
        let scrape = nginx.scrape();
        (scrape.get("shmeter_zone_size_bytes") as u64 >> 20, scrape.get("starts_total"))
    };

    // During an upgrade the old worker still has the zone open.
    nginx.configure(LuaConf { dict_size: "3m", ..conf });
    let (old_master, _) = upgrade(&nginx);
    nginx.wait_for_log("is in use, and so keeps its size");
    send_signal(old_master, Signal::QUIT);
    wait_until("the old master has exited", || !is_alive(old_master));
    assert_eq!(size_and_count(), (2, 2.0));

    nginx.quit();
    nginx.launch();
    assert_eq!(size_and_count(), (3, 3.0));
}

#[test]
fn each_dict_of_each_instance_has_a_zone_of_its_own_by_default() {
    let conf = LuaConf {
        http: "lua_shared_dict second 1m;",
        init_worker: r#"
            prometheus = require("prometheus").init("prometheus_metrics")
            second = require("prometheus").init("second")
            prometheus:counter("hits"):inc(1)
            second:counter("hits"):inc(20)
        "#,
        server: "location = /second { content_by_lua_block { second:collect() } }",
        ..LuaConf::DEFAULT
    };
    let instances = [LuaNginx::start(conf), LuaNginx::start(conf)];
    let zones = instances.each_ref().map(DefaultZones);
    for (nginx, zones) in instances.iter().zip(&zones) {
        assert_eq!(nginx.scrape().get("hits"), 1.0);
        assert!(nginx.get("/second").text().contains("\nhits 20\n"));
        let paths = zones.paths();
        assert_eq!(paths.len(), 2);
        assert!(paths.iter().all(|path| path.starts_with("/dev/shm") && path.exists()), "{paths:?}");
    }
}
