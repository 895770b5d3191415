//! Threads that panic or hang. Each fault must show in the log and in a metric, and end in a replacement.
//!
//! A test makes one of a reader's threads panic by creating the file `panic.THREAD` in its folder. For a
//! writer, the example program `faulty` panics on `/panic`, and blocks its thread on `/hang`. The mock upstream
//! answers `/gate` once `/open` is requested.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use shmeter_test_kit::{KillOnDrop, Signal, is_alive, is_stopped, send_signal, wait_until};

use crate::harness::{
    DEFAULT_CONF, Instance, METRICS_PORT, PROXY_PORT, Sandbox, ShippedRows, TestConf, UPSTREAM_PORT,
    assert_contains,
};

/// Counts every request in a store in the reader's memory, which ships only at the shutdown.
const FLUSHING_CONF: TestConf = TestConf {
    top: "store { interval 50ms; sink file rows every=1h; }",
    metrics: "counter all_total { flush 366d; }",
    ..DEFAULT_CONF
};

fn wait_for_faults(sandbox: &Sandbox, role: &str, fault: &str, count: u32) {
    sandbox.wait_for_sum(&format!("shmeter_worker_faults_total{{role=\"{role}\",fault=\"{fault}\"}}"), count);
}

/// Waits until the store has `count` requests.
fn wait_for_stored(sandbox: &Sandbox, count: u32) {
    wait_until(&format!("the store has {count} requests"), || {
        sandbox.api("query?metric=all_total&step=all")["rows"][0]["value"] == f64::from(count)
    });
}

/// Empties the log, because dropping an `Instance` fails the test if the log shows a panic.
fn forgive_panics(sandbox: &Sandbox) {
    sandbox.write("stderr", "");
}

fn example_command(sandbox: &Sandbox, name: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_shmeter")).with_file_name("examples").join(name);
    assert!(path.exists(), "this test needs the examples: run scripts/test, or cargo build --examples");
    let mut command = Command::new(path);
    command.current_dir(sandbox.folder()).env_remove("NOTIFY_SOCKET");
    command.env("SHMETER_CRASH_POINTS", sandbox.folder());
    command
}

fn start_faulty_proxy<'a>(sandbox: &'a Sandbox, conf: TestConf) -> Instance<'a> {
    sandbox.configure(conf);
    let mut command = example_command(sandbox, "faulty");
    command.args(["-c", "test.conf"]).env("UPSTREAM", sandbox.address(UPSTREAM_PORT).to_string());
    Instance::start(sandbox, command)
}

#[test]
fn a_reader_whose_thread_panics_is_replaced_and_passes_its_memory_store_on() {
    let sandbox = Sandbox::new();
    let mut instance = sandbox.start(FLUSHING_CONF);

    for (count, thread) in (1..).zip(["reclaim", "flush", "ship"]) {
        sandbox.get("/");
        wait_for_stored(&sandbox, count);
        let reader = sandbox.worker_pids("reader")[0];
        sandbox.write(&format!("panic.{thread}"), "");

        wait_until("the reader exits", || !is_alive(reader));
        sandbox.wait_for_log(&format!("the {thread} thread has panicked"));
        wait_for_faults(&sandbox, "reader", "panic", count);
        sandbox.wait_for_sum("shmeter_worker_restarts_total", count);
        assert_eq!(sandbox.reader_get("/-/healthy").status, 200);
    }

    sandbox.run(&["-s", "quit"]);
    assert!(instance.wait_for_exit().success());
    assert_eq!(ShippedRows::from_file(&sandbox.path("rows")).sum("all_total", "value"), 3.0);
    forgive_panics(&sandbox);
}

#[test]
fn a_reader_that_crashes_in_its_last_flush_fails_the_shutdown() {
    let sandbox = Sandbox::new();
    let mut instance = sandbox.start(FLUSHING_CONF);
    sandbox.get("/");
    wait_for_stored(&sandbox, 1);

    // This file has the reader killed once it has taken rows to ship, which happens only at the shutdown.
    sandbox.write("ship.claimed", "");
    instance.signal(Signal::QUIT);
    assert_eq!(instance.wait_for_exit().code(), Some(1));
    assert_contains(&sandbox.log(), "a reader ended before its last flush was done: signal: 9");
}

#[test]
fn a_writer_that_panics_finishes_its_other_requests_and_is_replaced() {
    let sandbox = Sandbox::new();
    let _instance = start_faulty_proxy(&sandbox, TestConf { writers: 1, ..DEFAULT_CONF });
    let writer = sandbox.worker_pids("writer")[0];
    let mut waiting_client = sandbox.client().start_get("/gate");
    sandbox.wait_for_in_flight(1);

    assert!(sandbox.client().try_request("GET", "/panic", &[], b"").is_err());
    wait_for_faults(&sandbox, "writer", "panic", 1);
    sandbox.wait_for_log(&format!("the writer {writer} has panicked, and is replaced"));
    sandbox.wait_for_sum("shmeter_worker_restarts_total", 1);

    sandbox.get("/open");
    assert_eq!(waiting_client.receive().status, 200);
    drop(waiting_client);
    wait_until("the old writer exits", || !is_alive(writer));
    forgive_panics(&sandbox);
}

#[test]
fn a_writer_with_one_hung_thread_is_replaced_and_then_killed() {
    let sandbox = Sandbox::new();
    // Whichever of the four threads takes the request hangs, and the others go on serving.
    let conf = TestConf { writers: 1, top: "worker_threads 4; shutdown_timeout 100ms;", ..DEFAULT_CONF };
    let _instance = start_faulty_proxy(&sandbox, conf);
    let writer = sandbox.worker_pids("writer")[0];
    let mut hanging_client = sandbox.client().start_get("/hang");

    sandbox.wait_for_log(&format!("the writer {writer} hangs, and is replaced"));
    wait_for_faults(&sandbox, "writer", "hang", 1);
    assert_eq!(hanging_client.read_until_closed(), b"");
    wait_until("the old writer exits", || !is_alive(writer));
    assert_eq!(sandbox.get("/").status, 200);
}

#[test]
fn a_stopped_writer_is_replaced_and_loses_nothing_if_it_goes_on() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    let writer = sandbox.worker_pids("writer")[0];
    let mut waiting_client = sandbox.client().start_get("/gate");
    sandbox.wait_for_in_flight(1);
    send_signal(writer, Signal::STOP);
    wait_until("the writer stops", || is_stopped(writer));

    // This request waits in the listening socket until the master has started another writer.
    assert_eq!(sandbox.get("/open").status, 200);
    send_signal(writer, Signal::CONT);
    assert_eq!(waiting_client.receive().status, 200);
    wait_for_faults(&sandbox, "writer", "hang", 1);
    sandbox.wait_for_sum("shmeter_http_requests_total", 2);
}

#[test]
fn an_embedded_reader_restarts_its_threads_after_a_panic_and_keeps_its_memory_store() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "test.conf",
        &format!(
            "shm_zone size=8m path=test.zone; store {{ interval 50ms; }}
             metrics {{ listen @:{METRICS_PORT}; counter all_total {{ flush 366d; }} }}"
        ),
    );
    let mut command = example_command(&sandbox, "embed");
    command.arg("test.conf").args([PROXY_PORT, UPSTREAM_PORT].map(|port| sandbox.address(port).to_string()));
    let _process = KillOnDrop::spawn(command.stderr(std::fs::File::create(sandbox.path("stderr")).unwrap()));
    for port in [PROXY_PORT, METRICS_PORT] {
        wait_until("the example listens", || TcpStream::connect(sandbox.address(port)).is_ok());
    }

    for (count, thread) in (1..).zip(["reclaim", "flush"]) {
        sandbox.get("/");
        wait_for_stored(&sandbox, count);
        sandbox.write(&format!("panic.{thread}"), "");
        wait_for_faults(&sandbox, "reader", "panic", count);
        wait_until("the reader is healthy again", || sandbox.reader_get("/-/healthy").status == 200);
    }
    sandbox.get("/");
    wait_for_stored(&sandbox, 3);
}
