//! The one view of each upstream server's health that all writers share.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Every sandbox has a mock upstream
//! on port 18081 of that address. Nothing listens on port 18082 until a test starts a server there.

use std::io::{BufReader, Write};
use std::net::TcpListener;

use shmeter_test_kit::{MockUpstream, Signal, is_stopped, read_head, send_signal, wait_for, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

const SECOND_PORT: u16 = 18082;

/// A conf with two writers that sends `/pool` to the upstream `pool`, which each test defines in `http`.
const POOL_CONF: TestConf = TestConf {
    server: "
        add_header Tries $upstream_tries always;
        add_header Writer $pid always;
        location /pool { proxy_pass http://pool; }",
    ..DEFAULT_CONF
};

/// The server on the second port gets every request while it is in use.
const FAILS_FOR_AN_HOUR: &str = "upstream pool { server @:18082 fail_timeout=1h; server @:18081 backup; }";

/// Sends a request that must succeed, and returns how many attempts it took.
#[track_caller]
fn tries(sandbox: &Sandbox) -> u32 {
    let response = sandbox.get("/pool");
    assert_eq!(response.status, 200);
    response.header("Tries").unwrap().parse().unwrap()
}

#[track_caller]
fn wait_for_second_server_gauge(sandbox: &Sandbox, value: u32) {
    let server = sandbox.address(SECOND_PORT);
    let series = format!("shmeter_upstream_server_up{{upstream=\"pool\",server=\"{server}\"}}");
    wait_until("the gauge has its value", || {
        sandbox.scrape().with_prefix(&series).iter().any(|&(_, shown)| shown == f64::from(value))
    });
}

/// Has one writer find that the server on the second port has failed, and checks that the other knows.
fn assert_writers_share_a_failure(sandbox: &Sandbox) {
    let response = sandbox.get("/pool");
    assert_eq!(response.header("Tries"), Some("2"));
    let first_writer = response.header("Writer").unwrap().parse().unwrap();

    // While the first writer is stopped, the other gets all of the connections.
    send_signal(first_writer, Signal::STOP);
    wait_until("the writer has stopped", || is_stopped(first_writer));
    let tries_of_other_writer = tries(sandbox);
    send_signal(first_writer, Signal::CONT);
    assert_eq!(tries_of_other_writer, 1);
}

#[test]
fn a_failure_that_one_writer_sees_keeps_the_others_from_the_server() {
    for metrics in ["", "builtin off;"] {
        let sandbox = Sandbox::new();
        let _instance = sandbox.start(TestConf { metrics, http: FAILS_FOR_AN_HOUR, ..POOL_CONF });
        assert_writers_share_a_failure(&sandbox);
    }
}

#[test]
fn writers_share_the_health_of_a_server_that_is_added_to_a_full_zone() {
    let sandbox = Sandbox::new();
    let metrics = "counter filler_total { label text $arg_text; max_series 1000000; }";
    let conf = TestConf { zone: "1m", metrics, http: "upstream pool { server @:18081; }", ..POOL_CONF };
    let _instance = sandbox.start(conf);
    let load = sandbox.start_load(2, |number| format!("/?text={number:0200}"));
    wait_until("the zone is full", || sandbox.scrape().sum("filler_total{overflow=") > 0.0);
    load.finish();

    sandbox.reload(TestConf { http: FAILS_FOR_AN_HOUR, ..conf });
    assert_writers_share_a_failure(&sandbox);
}

#[test]
fn a_server_that_gets_no_more_requests_is_up_again_after_its_fail_timeout() {
    let sandbox = Sandbox::new();
    // Nothing listens on port 1, so the request goes on to the backup, and fails there too.
    let http = "upstream pool { server @:1 fail_timeout=1s; server @:18082 backup fail_timeout=1s; }";
    let _instance = sandbox.start(TestConf { http, ..POOL_CONF });
    // The request is repeated in case a busy machine lets the whole second pass before the scrape.
    wait_until("both servers are down", || {
        assert_eq!(sandbox.get("/pool").status, 502);
        sandbox.scrape().sum("shmeter_upstream_server_up{upstream=\"pool\"") == 0.0
    });
    sandbox.wait_for_sum("shmeter_upstream_server_up{upstream=\"pool\"", 2);
}

#[test]
fn failures_outlast_a_writer_and_a_refused_reload_but_not_a_reload_or_a_restart() {
    let sandbox = Sandbox::new();
    let conf = TestConf { writers: 1, http: FAILS_FOR_AN_HOUR, ..POOL_CONF };
    let instance = sandbox.start(conf);
    assert_eq!(tries(&sandbox), 2);

    let writer = wait_for("the reader lists the writer", || sandbox.worker_pids("writer").pop());
    send_signal(writer, Signal::KILL);
    sandbox.wait_for_sum("shmeter_worker_restarts_total", 1);
    assert_eq!(tries(&sandbox), 1);

    sandbox.configure(TestConf { top: "no_such_directive;", ..conf });
    sandbox.run_failing(&["-s", "reload"]);
    assert_eq!(tries(&sandbox), 1);
    wait_for_second_server_gauge(&sandbox, 0);

    sandbox.reload(conf);
    wait_for_second_server_gauge(&sandbox, 1);
    assert_eq!(tries(&sandbox), 2);
    instance.quit();

    let _instance = sandbox.start(conf);
    wait_for_second_server_gauge(&sandbox, 1);
    assert_eq!(tries(&sandbox), 2);
}

#[test]
fn one_writer_checks_a_server_for_all_and_its_result_lasts_as_long_as_the_conf_has_a_check() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(SECOND_PORT)).unwrap();
    let http = "upstream pool { server @:18082; server @:18081 backup; health_check interval=1h; }";
    let conf = TestConf { writers: 4, http, ..POOL_CONF };
    let _instance = sandbox.start(conf);

    let (mut check, _) = listener.accept().unwrap();
    read_head(&mut BufReader::new(&check)).unwrap();
    check.write_all(b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n").unwrap();
    sandbox.wait_for_log("fails its health check");
    for _ in 0..8 {
        assert_eq!(tries(&sandbox), 1);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "the server has had a second check or a request");

    // The new conf's first check gets no answer, so only the old result can keep the server out of use.
    sandbox.reload(conf);
    assert_eq!(tries(&sandbox), 1);

    drop(listener);
    let _second_server = MockUpstream::start(sandbox.address(SECOND_PORT));
    sandbox.reload(TestConf { http: "upstream pool { server @:18082; }", ..conf });
    assert_eq!(tries(&sandbox), 1);
    wait_for_second_server_gauge(&sandbox, 1);
}
