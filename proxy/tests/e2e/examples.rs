//! The runnable examples of both crates.

use std::path::Path;
use std::process::Command;

use shmeter_test_kit::*;

use crate::harness::*;

fn example(sandbox: &Sandbox, name: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_shmeter")).with_file_name("examples").join(name);
    assert!(path.exists(), "this test needs the examples: run scripts/test, or cargo build --examples");
    let mut command = Command::new(path);
    command.current_dir(sandbox.path("")).env_remove("NOTIFY_SOCKET");
    command
}

fn adopt(sandbox: &Sandbox, conf: &str) {
    let conf = conf.replace("127.0.0.1:9145", &format!("@:{METRICS_PORT}"));
    sandbox.write("test.conf", &conf.replace("127.0.0.1:8080", &format!("@:{PROXY_PORT}")));
}

#[test]
fn an_embedded_proxy_keeps_its_counts_across_a_graceful_upgrade() {
    let sandbox = Sandbox::new();
    adopt(&sandbox, include_str!("../../examples/embed.conf"));
    let settings =
        "upgrade_sock: upgrade.sock\ngrace_period_seconds: 1\ngraceful_shutdown_timeout_seconds: 1\n";
    sandbox.write("pingora.yml", settings);
    let start = |more: &[&str]| {
        let [listen, upstream] = [PROXY_PORT, UPSTREAM_PORT].map(|port| sandbox.address(port).to_string());
        let mut command = example(&sandbox, "embed");
        KillOnDrop::spawn(command.args(["test.conf", &listen, &upstream, "-c", "pingora.yml"]).args(more))
    };
    let mut old = start(&[]);
    wait_until("it listens", || {
        [PROXY_PORT, METRICS_PORT]
            .iter()
            .all(|&port| std::net::TcpStream::connect(sandbox.address(port)).is_ok())
    });
    let mut member = sandbox.client();
    member.request("GET", "/order", &[("Cookie", b"a=b")], b"");
    sandbox.expect("requests_by_plan_total{plan=\"member\"}", 1);
    sandbox.expect("shmeter_http_connections{state=\"waiting\"}", 1);
    let scrape =
        sandbox.expect(r#"shmeter_http_requests_total{host="",route="order",method="GET",status="200"}"#, 1);
    assert_eq!([scrape.get("orders_total{channel=\"web\"}"), scrape.get("passed_total")], [1.0, 1.0]);
    scrape.assert_promtool_accepts();
    drop(member);

    let _new = start(&["--upgrade"]);
    wait_until("the new process waits for the sockets", || sandbox.path("upgrade.sock").exists());
    send_signal(old.id(), Signal::QUIT);
    let mut sent = 1;
    wait_until("the old process exits", || {
        assert_eq!(sandbox.get("/").status, 200);
        sent += 1;
        sandbox.scrape();
        old.try_wait().unwrap().is_some()
    });
    sandbox.expect("requests_by_plan_total", sent);
    sandbox.expect("orders_total", 1);
}

#[test]
fn a_proxy_under_the_master_keeps_its_own_metrics_across_a_reload() {
    let sandbox = Sandbox::new();
    let conf = include_str!("../../examples/supervised.conf");
    adopt(&sandbox, &conf.replace("http {", "http { access_log unused.log;"));
    let command = |args: &[&str]| {
        let mut command = example(&sandbox, "supervised");
        command
            .env("UPSTREAM", sandbox.address(UPSTREAM_PORT).to_string())
            .args(["-c", "test.conf"])
            .args(args);
        command
    };
    let _instance = Instance::start(&sandbox, command(&[]));
    let (load, writers) =
        (Load::start(sandbox.address(PROXY_PORT), 4, |_| "/order".into()), sandbox.workers("writer"));
    load.wait_for_progress();
    stdout_of(&mut command(&["-s", "reload"]));
    wait_until("the writers are replaced", || !writers.iter().any(|&pid| is_alive(pid)));
    load.wait_for_progress();
    let LoadTotals { succeeded: answered, failed } = load.finish();
    assert_eq!((writers.len(), failed), (2, 0));
    sandbox.expect("orders_total", answered);
    sandbox.expect("requests_by_plan_total{plan=\"guest\"}", answered);
    assert!(!sandbox.path("unused.log").exists());
}

#[test]
fn workers_with_no_pingora_add_up_across_runs() {
    let sandbox = Sandbox::new();
    for runs in [1.0, 2.0] {
        let scrape = ParsedScrape::parse(&stdout_of(example(&sandbox, "workers").arg("test.zone")));
        assert_eq!(scrape.get("jobs_total{queue=\"mail\"}"), runs * 2000.0);
        assert_eq!(scrape.sum("job_seconds_count"), runs * 4000.0);
    }
}

#[test]
fn a_zone_is_a_collector_in_another_registry() {
    let sandbox = Sandbox::new();
    stdout_of(example(&sandbox, "workers").arg("test.zone"));
    let scrape = ParsedScrape::parse(&stdout_of(example(&sandbox, "collector").arg("test.zone")));
    assert_eq!([scrape.get("starts_total"), scrape.get("runs_total{of=\"collector\"}")], [1.0, 1.0]);
    assert_eq!(scrape.get("job_seconds_bucket{queue=\"mail\",le=\"+Inf\"}"), 2000.0);
}
