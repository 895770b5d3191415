//! The runnable examples of both crates.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

fn example(site: &Site, name: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_shmeter")).with_file_name("examples").join(name);
    assert!(path.exists(), "this test needs the examples: run scripts/test, or cargo build --examples");
    let mut command = Command::new(path);
    command.current_dir(site.path("")).env_remove("NOTIFY_SOCKET");
    command
}

fn adopt(site: &Site, conf: &str) {
    let conf = conf.replace("127.0.0.1:9145", &format!("@:{METRICS}"));
    site.write("test.conf", &conf.replace("127.0.0.1:8080", &format!("@:{PROXY}")));
}

#[test]
fn an_embedded_proxy_keeps_its_counts_across_a_graceful_upgrade() {
    let site = Site::new();
    adopt(&site, include_str!("../../examples/embed.conf"));
    let settings =
        "upgrade_sock: upgrade.sock\ngrace_period_seconds: 1\ngraceful_shutdown_timeout_seconds: 1\n";
    site.write("pingora.yml", settings);
    let start = |more: &[&str]| {
        let [listen, upstream] = [PROXY, UPSTREAM].map(|port| site.address(port).to_string());
        let mut command = example(&site, "embed");
        Process(
            command.args(["test.conf", &listen, &upstream, "-c", "pingora.yml"]).args(more).spawn().unwrap(),
        )
    };
    let mut old = start(&[]);
    wait_until("it listens", || {
        [PROXY, METRICS].iter().all(|&port| std::net::TcpStream::connect(site.address(port)).is_ok())
    });
    let mut member = site.client();
    member.request("GET", "/order", &[("Cookie", b"a=b")], b"");
    site.expect("requests_by_plan_total{plan=\"member\"}", 1);
    site.expect("shmeter_http_connections{state=\"waiting\"}", 1);
    let scrape =
        site.expect(r#"shmeter_http_requests_total{host="",route="order",method="GET",status="200"}"#, 1);
    assert_eq!([scrape.get("orders_total{channel=\"web\"}"), scrape.get("passed_total")], [1.0, 1.0]);
    scrape.assert_promtool_accepts();
    drop(member);

    let _new = start(&["--upgrade"]);
    wait_until("the new process waits for the sockets", || site.path("upgrade.sock").exists());
    send(old.0.id(), Signal::QUIT);
    let mut sent = 1;
    wait_until("the old process exits", || {
        assert_eq!(site.get("/").status, 200);
        sent += 1;
        site.scrape();
        old.0.try_wait().unwrap().is_some()
    });
    site.expect("requests_by_plan_total", sent);
    site.expect("orders_total", 1);
}

#[test]
fn a_proxy_under_the_master_keeps_its_own_metrics_across_a_reload() {
    let site = Site::new();
    let conf = include_str!("../../examples/supervised.conf");
    adopt(&site, &conf.replace("http {", "http { access_log unused.log;"));
    let command = |args: &[&str]| {
        let mut command = example(&site, "supervised");
        command.env("UPSTREAM", site.address(UPSTREAM).to_string()).args(["-c", "test.conf"]).args(args);
        command
    };
    let _instance = Instance::start(&site, command(&[]));
    let (load, writers) = (Load::start(site.address(PROXY), 4, |_| "/order".into()), site.workers("writer"));
    load.goes_on();
    output_of(&mut command(&["-s", "reload"]));
    wait_until("the writers are replaced", || !writers.iter().any(|&pid| is_alive(pid)));
    load.goes_on();
    let (answered, failed) = load.finish();
    assert_eq!((writers.len(), failed), (2, 0));
    site.expect("orders_total", answered);
    site.expect("requests_by_plan_total{plan=\"guest\"}", answered);
    assert!(!site.path("unused.log").exists());
}

#[test]
fn workers_with_no_pingora_add_up_across_runs() {
    let site = Site::new();
    for runs in [1.0, 2.0] {
        let scrape = Scrape::parse(&output_of(example(&site, "workers").arg("test.zone")));
        assert_eq!(scrape.get("jobs_total{queue=\"mail\"}"), runs * 2000.0);
        assert_eq!(scrape.sum("job_seconds_count"), runs * 4000.0);
    }
}

#[test]
fn a_zone_is_a_collector_in_another_registry() {
    let site = Site::new();
    output_of(example(&site, "workers").arg("test.zone"));
    let scrape = Scrape::parse(&output_of(example(&site, "collector").arg("test.zone")));
    assert_eq!([scrape.get("starts_total"), scrape.get("runs_total{of=\"collector\"}")], [1.0, 1.0]);
    assert_eq!(scrape.get("job_seconds_bucket{queue=\"mail\",le=\"+Inf\"}"), 2000.0);
}
