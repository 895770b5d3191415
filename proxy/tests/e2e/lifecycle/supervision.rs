//! How the master starts and replaces its workers, and how they end with it.
//!
//! The mock upstream acts on the end of a request's path: `/gate` waits until `/open` is requested.

use std::collections::HashSet;
use std::process::Command;
use std::time::{Duration, Instant};

use shmeter_test_kit::{Signal, is_alive, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf};

#[test]
fn workers_exit_with_their_master_even_when_stopped() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(DEFAULT_CONF);
    send_signal(sandbox.worker_pids("writer")[0], Signal::STOP);
    // The default conf has two writers and one reader.
    assert_eq!(instance.children().len(), 3);
    // `crash` kills the master with `SIGKILL`, and fails unless all three workers then exit.
    instance.crash();
}

#[test]
fn a_worker_that_keeps_dying_is_restarted_after_ever_longer_delays() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    let reader = sandbox.worker_pids("reader")[0];

    // Each new writer is killed as soon as it appears.
    let started = Instant::now();
    let mut killed_writers = HashSet::new();
    while killed_writers.len() < 6 {
        for writer in instance.children().into_iter().filter(|&pid| pid != reader) {
            send_signal(writer, Signal::KILL);
            killed_writers.insert(writer);
        }
    }
    // The delay grows while writers keep dying within a second of their start. The five restarts wait for at
    // least 0, 0, 100, 200 and 400 ms.
    assert!(started.elapsed() >= Duration::from_millis(700), "there was no back-off");

    // With no writer, the instance is not ready. A request waits in the listening socket's queue for the next
    // writer.
    wait_until("the instance is not ready", || sandbox.reader_get("/-/ready").status == 503);
    assert_eq!(sandbox.get("/").status, 200);
}

#[test]
fn a_writer_that_gets_sigterm_finishes_its_requests_and_is_replaced() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    let mut waiting_client = sandbox.client().start_get("/gate");
    let writer = sandbox.worker_pids("writer")[0];
    sandbox.wait_for_in_flight(1);

    send_signal(writer, Signal::TERM);
    sandbox.wait_for_sum("shmeter_worker_restarts_total", 1);
    sandbox.get("/open");
    assert_eq!(waiting_client.receive().status, 200);
    wait_until("the old writer exits", || !is_alive(writer));
}

#[test]
fn new_workers_are_unaffected_by_a_replaced_program_or_a_broken_conf_on_disk() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    // The program is copied by `cp`. If this process wrote the copy, a child that another test is just
    // starting could inherit the open file, and running it would fail with "Text file busy".
    let program = sandbox.path("shmeter");
    let copy_status = Command::new("cp").arg(env!("CARGO_BIN_EXE_shmeter")).arg(&program).status().unwrap();
    assert!(copy_status.success());
    let mut command = Command::new(&program);
    command.arg("-c").arg(sandbox.path("test.conf"));
    let _instance = Instance::start(&sandbox, command);

    // A reload starts new workers from the program that is running, not from the file at its path.
    sandbox.write("new", "not a program");
    std::fs::rename(sandbox.path("new"), &program).unwrap();
    sandbox.run(&["-s", "reload"]);

    // A replacement worker gets the conf that the master last loaded, not the file.
    sandbox.write("test.conf", "half-edited {");
    for writer in sandbox.worker_pids("writer") {
        send_signal(writer, Signal::KILL);
    }
    sandbox.wait_for_sum("shmeter_worker_restarts_total", 2);
    assert_eq!(sandbox.get("/").status, 200);
}
