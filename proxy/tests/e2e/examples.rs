//! The example programs of the workspace's crates, run as a user would run them.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use shmeter_test_kit::{KillOnDrop, ParsedScrape, Signal, is_alive, send_signal, stdout_of, wait_until};

use crate::harness::{Instance, METRICS_PORT, PROXY_PORT, Sandbox, UPSTREAM_PORT};
use crate::push::receiver::Receiver;

/// Returns a command that runs the example `name` in the sandbox's folder.
fn example_command(sandbox: &Sandbox, name: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_shmeter")).with_file_name("examples").join(name);
    assert!(path.exists(), "this test needs the examples: run scripts/test, or cargo build --examples");
    let mut command = Command::new(path);
    // If the tests themselves run under systemd, the example must not report to it.
    command.current_dir(sandbox.folder()).env_remove("NOTIFY_SOCKET");
    command
}

/// Writes an example's conf to `test.conf`, with the sandbox's address and ports in place of its own.
fn write_example_conf(sandbox: &Sandbox, conf: &str) {
    let conf = conf
        .replace("127.0.0.1:9145", &format!("@:{METRICS_PORT}"))
        .replace("127.0.0.1:8080", &format!("@:{PROXY_PORT}"));
    sandbox.write("test.conf", &conf);
}

/// Starts the `embed` example, a Pingora proxy that records metrics with shmeter's plugin for Pingora.
/// `extra_args` are for Pingora.
fn start_embed_example(sandbox: &Sandbox, extra_args: &[&str]) -> KillOnDrop {
    let listen_address = sandbox.address(PROXY_PORT).to_string();
    let upstream_address = sandbox.address(UPSTREAM_PORT).to_string();
    let mut command = example_command(sandbox, "embed");
    command.args(["test.conf", &listen_address, &upstream_address, "-c", "pingora.yml"]).args(extra_args);
    KillOnDrop::spawn(&mut command)
}

#[test]
fn the_quota_example_refuses_a_tenant_that_is_over_its_quota() {
    let sandbox = Sandbox::new();
    write_example_conf(&sandbox, include_str!("../../../plugin/examples/quota.conf"));
    let addresses = [PROXY_PORT, UPSTREAM_PORT].map(|port| sandbox.address(port).to_string());
    let _process = KillOnDrop::spawn(example_command(&sandbox, "quota").arg("test.conf").args(addresses));
    for port in [PROXY_PORT, METRICS_PORT] {
        wait_until("the example listens", || TcpStream::connect(sandbox.address(port)).is_ok());
    }

    let mut client = sandbox.client();
    for (status, left) in [(200, 2), (200, 1), (200, 0), (429, 0)] {
        let response = client.get_with_headers("/", &[("X-Api-Key", b"key-of-acme")]);
        assert_eq!(response.status, status);
        assert!(response.header("ratelimit").unwrap().starts_with(&format!("\"calls\";r={left};t=")));
        assert_eq!(response.header("retry-after").is_some(), status == 429);
    }
    assert_eq!(client.get("/").status, 403);
    assert_eq!(sandbox.api("usage/acme")["flows"]["requests"], 3);
}

#[test]
fn an_embedded_proxy_keeps_its_counts_across_a_graceful_upgrade() {
    let sandbox = Sandbox::new();
    write_example_conf(&sandbox, include_str!("../../../plugin/examples/embed.conf"));
    sandbox.write(
        "pingora.yml",
        "upgrade_sock: upgrade.sock\ngrace_period_seconds: 1\ngraceful_shutdown_timeout_seconds: 1\n",
    );
    let mut old_process = start_embed_example(&sandbox, &[]);
    for port in [PROXY_PORT, METRICS_PORT] {
        wait_until("the example listens", || TcpStream::connect(sandbox.address(port)).is_ok());
    }

    // The example labels a request with the plan `member` if it has a cookie, and with `guest` otherwise.
    let mut member = sandbox.client();
    member.get_with_headers("/order", &[("Cookie", b"a=b")]);
    sandbox.wait_for_sum("requests_by_plan_total{plan=\"member\"}", 1);
    sandbox.wait_for_sum("shmeter_http_connections{state=\"waiting\"}", 1);
    let orders = r#"shmeter_http_requests_total{host="",route="order",method="GET",status="200"}"#;
    let scrape = sandbox.wait_for_sum(orders, 1);
    // The example's own code counts each `/order` in the zone. It counts each attempt to reach the upstream
    // in `passed_total`, which is in a `prometheus` registry that the scrape includes.
    assert_eq!(scrape.get("orders_total{channel=\"web\"}"), 1.0);
    assert_eq!(scrape.get("passed_total"), 1.0);
    scrape.assert_promtool_accepts();
    drop(member);
    sandbox.wait_for_sum("shmeter_processes{role=\"embedded\"}", 1);

    // In Pingora's graceful upgrade, SIGQUIT makes the old process hand its sockets to the new one.
    let _new_process = start_embed_example(&sandbox, &["--upgrade"]);
    wait_until("the new process waits for the sockets", || sandbox.path("upgrade.sock").exists());
    send_signal(old_process.id(), Signal::QUIT);

    // Requests and scrapes must succeed throughout the handover. The count starts at 1, for the member's
    // request above.
    let mut requests_sent = 1;
    wait_until("the old process exits", || {
        assert_eq!(sandbox.get("/").status, 200);
        requests_sent += 1;
        sandbox.scrape();
        old_process.has_exited()
    });
    sandbox.wait_for_sum("requests_by_plan_total", requests_sent);
    sandbox.wait_for_sum("orders_total", 1);
}

#[test]
fn an_embedded_proxy_pushes_its_zone_and_the_registry_that_its_scrapes_include() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let conf = include_str!("../../../plugin/examples/embed.conf");
    write_example_conf(
        &sandbox,
        &conf.replace("metrics {", "metrics { push otlp http://@:18090/ every=100ms;"),
    );
    sandbox.write("pingora.yml", "upgrade_sock: upgrade.sock\n");
    let _process = start_embed_example(&sandbox, &[]);
    wait_until("the example listens", || TcpStream::connect(sandbox.address(PROXY_PORT)).is_ok());

    sandbox.get("/order");
    for metric in ["orders_total", "passed_total"] {
        wait_until(&format!("{metric} is pushed"), || {
            receiver.points("/", metric).last().is_some_and(|point| point["as_double"] == 1.0)
        });
    }
}

#[test]
fn an_embedded_proxy_counts_its_connections_and_the_bytes_of_an_open_websocket() {
    let sandbox = Sandbox::new();
    write_example_conf(&sandbox, include_str!("../../../plugin/examples/embed.conf"));
    sandbox.write("pingora.yml", "upgrade_sock: upgrade.sock\n");
    let _process = start_embed_example(&sandbox, &[]);
    wait_until("the reader listens", || TcpStream::connect(sandbox.address(METRICS_PORT)).is_ok());
    let mut client = sandbox.client();
    let head = "GET /order/upgrade HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    wait_until("the proxy listens", || client.try_send(head.as_bytes()).is_ok());
    assert_eq!(client.try_receive_head().unwrap().status, 101);

    client.send([b'x'; 1000]);
    let scrape = sandbox.wait_for_sum("shmeter_http_request_bytes_total", 1000);
    assert_eq!(scrape.get("shmeter_connections_accepted_total"), 1.0);
    drop(client);
    sandbox.wait_for_sum("shmeter_http_request_bytes_total", 1000 + head.len() as u32);
}

/// Returns a command for the `supervised` example, a custom proxy that runs under shmeter's master
/// and has its command line.
fn supervised_example_command(sandbox: &Sandbox, args: &[&str]) -> Command {
    let mut command = example_command(sandbox, "supervised");
    command.env("UPSTREAM", sandbox.address(UPSTREAM_PORT).to_string());
    command.args(["-c", "test.conf"]).args(args);
    command
}

#[test]
fn a_custom_proxy_refuses_authentication_that_it_would_ignore_and_warns_of_deny() {
    let sandbox = Sandbox::new();
    let run = |directive: &str, args: &[&str]| {
        let conf =
            include_str!("../../examples/supervised.conf").replace("http {", &format!("http {{ {directive}"));
        write_example_conf(&sandbox, &conf);
        let output = supervised_example_command(&sandbox, args).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    for args in [&["-t"][..], &[]] {
        let (has_succeeded, message) = run("auth_request /auth;", args);
        assert!(!has_succeeded && message.contains("would protect nothing"), "{message}");
    }
    let (has_succeeded, message) = run("deny all;", &["-t"]);
    assert!(has_succeeded && message.contains("protects nothing"), "{message}");
}

#[test]
fn a_custom_proxy_under_the_master_keeps_its_own_metrics_across_a_reload_and_an_upgrade() {
    let sandbox = Sandbox::new();
    // The access log belongs to shmeter's own proxy, so with a custom one it must not even be created.
    let conf =
        include_str!("../../examples/supervised.conf").replace("http {", "http { access_log unused.log;");
    write_example_conf(&sandbox, &conf);
    let _instance = Instance::start(&sandbox, supervised_example_command(&sandbox, &[]));
    let old_writers = sandbox.worker_pids("writer");
    // The example's conf has `worker_processes 2`.
    assert_eq!(old_writers.len(), 2);

    // Four clients request `/order` throughout. They send no cookie, so their plan is `guest`.
    let load = sandbox.start_load(4, |_| "/order".into());
    load.wait_for_progress();
    stdout_of(&mut supervised_example_command(&sandbox, &["-s", "reload"]));
    wait_until("the old writers exit", || !old_writers.iter().any(|&pid| is_alive(pid)));
    load.wait_for_progress();
    stdout_of(&mut supervised_example_command(&sandbox, &["-s", "upgrade"]));
    load.wait_for_progress();

    let totals = load.finish();
    assert_eq!(totals.failed, 0);
    sandbox.wait_for_sum("orders_total", totals.succeeded);
    sandbox.wait_for_sum("requests_by_plan_total{plan=\"guest\"}", totals.succeeded);
    assert!(!sandbox.path("unused.log").exists());
}

#[test]
fn a_custom_proxy_under_the_master_counts_refused_heads_and_gets_unusual_ones() {
    let sandbox = Sandbox::new();
    write_example_conf(&sandbox, include_str!("../../examples/supervised.conf"));
    let _instance = Instance::start(&sandbox, supervised_example_command(&sandbox, &[]));
    let two_logins = "GET /order HTTP/1.1\r\nHost: a\r\nAuthorization: a\r\nAuthorization: b\r\n\r\n";
    for request in ["nonsense\r\n\r\n", two_logins] {
        assert_eq!(sandbox.client().send(request).receive().status, 400);
    }
    // The mock upstream answers `/echo` with the request that it got.
    let upstream_request = sandbox.client().request("POST", r#"/echo?a="b""#, &[], b"body").text();
    assert!(upstream_request.starts_with("POST /echo?a=%22b%22 "), "{upstream_request}");
    assert!(upstream_request.ends_with("\r\n\r\nbody"), "{upstream_request}");

    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 3);
    assert_eq!(
        scrape.get(r#"shmeter_http_requests_total{host="",route="",method="OTHER",status="400"}"#),
        1.0
    );
    assert_eq!(scrape.sum("orders_total"), 0.0);
}

/// Runs an example that takes the path of a zone and prints a scrape.
fn run_on_zone(sandbox: &Sandbox, example: &str) -> ParsedScrape {
    ParsedScrape::parse(&stdout_of(example_command(sandbox, example).arg("test.zone")))
}

#[test]
fn the_workers_example_adds_up_across_runs_without_a_proxy() {
    let sandbox = Sandbox::new();
    // Each run does 4000 jobs, half of them from the queue `mail`.
    for run_count in [1.0, 2.0] {
        let scrape = run_on_zone(&sandbox, "workers");
        assert_eq!(scrape.get("jobs_total{queue=\"mail\"}"), run_count * 2000.0);
        assert_eq!(scrape.sum("job_seconds_count"), run_count * 4000.0);
    }
}

#[test]
fn the_collector_example_shows_a_zone_in_a_registry_of_the_prometheus_crate() {
    let sandbox = Sandbox::new();
    run_on_zone(&sandbox, "workers");
    let scrape = run_on_zone(&sandbox, "collector");
    // `collector` counts its own run twice: in its registry as `starts_total`, and in the zone as
    // `runs_total`.
    assert_eq!(scrape.get("starts_total"), 1.0);
    assert_eq!(scrape.get("runs_total{of=\"collector\"}"), 1.0);
    // This series is from the run of `workers`.
    assert_eq!(scrape.get("job_seconds_bucket{queue=\"mail\",le=\"+Inf\"}"), 2000.0);
}
