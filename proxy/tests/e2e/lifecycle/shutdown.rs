//! Shutting down. In a graceful shutdown the instance first reports that it is not ready, keeps
//! accepting for `shutdown_delay`, and then *drains*: it finishes the requests that it has.
//!
//! The mock upstream acts on the end of a request's path: `/gate` waits until `/open` is requested, and
//! `/hang` is never answered. `Sandbox::dump` reads the metrics straight from the zone file.

use std::net::TcpStream;

use shmeter_test_kit::{Client, Signal, is_alive, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, TestConf, UPSTREAM_PORT, assert_contains};

#[test]
fn on_sigterm_the_instance_turns_unready_accepts_for_the_delay_and_drains() {
    let sandbox = Sandbox::new();
    let mut instance = sandbox.start(TestConf { top: "shutdown_delay 3s;", ..DEFAULT_CONF });
    let mut waiting_client = sandbox.client().start_get("/gate");
    sandbox.wait_for_in_flight(1);

    // systemd sends the signal to every process of a service, not only to the master.
    for worker in instance.children() {
        send_signal(worker, Signal::TERM);
    }
    instance.signal(Signal::TERM);
    wait_until("the instance is not ready", || sandbox.reader_get("/-/ready").status == 503);
    assert_eq!(sandbox.get("/").status, 200);
    wait_until("the listener closes", || TcpStream::connect(sandbox.address(PROXY_PORT)).is_err());

    // During the drain, a reader that dies is still replaced, but a reload is refused.
    let reader = sandbox.worker_pids("reader")[0];
    send_signal(reader, Signal::KILL);
    wait_until("the reader dies", || !is_alive(reader));
    assert_eq!(sandbox.reader_get("/-/healthy").status, 200);
    assert_contains(&sandbox.run_failing(&["-s", "reload"]), "shutting down");

    // The proxy accepts nothing now, so the gate is opened at the upstream itself.
    Client::new(sandbox.address(UPSTREAM_PORT)).get("/open");
    assert_eq!(waiting_client.receive().status, 200);
    assert!(instance.wait_for_exit().success());
    // The two requests are `/gate` and the `/` that was accepted during the delay.
    assert_eq!(sandbox.dump().sum("shmeter_http_requests_total"), 2.0);
}

#[test]
fn a_drain_ends_at_its_timeout_and_a_stop_does_not_wait() {
    let sandbox = Sandbox::new();
    // `quit` shuts down gracefully, and so waits for the timeout. `stop` must skip both the delay and the
    // timeout, which are set to an hour so that waiting for either fails the test.
    for (top, signal_name) in
        [("shutdown_timeout 200ms;", "quit"), ("shutdown_delay 1h; shutdown_timeout 1h;", "stop")]
    {
        let mut instance = sandbox.start(TestConf { top, ..DEFAULT_CONF });
        let mut hanging_client = sandbox.client().start_get("/hang");
        sandbox.wait_for_in_flight(1);
        sandbox.run(&["-s", signal_name]);
        assert!(instance.wait_for_exit().success());
        assert_eq!(hanging_client.read_until_closed(), b"");
    }
    // Both instances used the same zone, and each counted the request that it cut off. The status 499 is
    // nginx's code for a request whose connection closed before the response.
    let cut_off = r#"shmeter_http_requests_total{host="",route="/",method="GET",status="499"}"#;
    assert_eq!(sandbox.dump().get(cut_off), 2.0);
}

#[test]
fn idle_connections_do_not_hold_up_a_shutdown() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf {
        top: "shutdown_timeout 1h;",
        http: "keepalive_timeout 1h;",
        ..DEFAULT_CONF
    });
    let mut idle_client = sandbox.client();
    idle_client.get("/");
    let mut idle_scraper = sandbox.reader_client();
    idle_scraper.get("/metrics");

    instance.quit();
    assert!(!sandbox.log().contains("killed"), "a worker did not exit by itself");
}
