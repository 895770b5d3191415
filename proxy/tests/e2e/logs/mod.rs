//! Where the access log and the error log go, and what happens when that place is slow, full or missing.

mod blocked;
mod buffering;
mod checking;
mod streams;
mod syslog;

use std::fs::File;
use std::net::TcpStream;
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use shmeter_test_kit::{KillOnDrop, wait_for, wait_until};

use crate::harness::{METRICS_PORT, Sandbox};

const DROPPED_ACCESS_LINES: &str = r#"shmeter_log_lines_dropped_total{log="access"}"#;
const DROPPED_ERROR_LINES: &str = r#"shmeter_log_lines_dropped_total{log="error"}"#;

/// Starts the sandbox's conf with `command`, which the test has given a standard output and a standard error
/// of its own. The harness's usual way to start an instance reads the log from a file.
fn start_with_streams(sandbox: &Sandbox, mut command: Command) -> KillOnDrop {
    let mut master = KillOnDrop::spawn(&mut command);
    wait_until("the instance is ready", || {
        assert!(!master.has_exited(), "the instance did not start");
        TcpStream::connect(sandbox.address(METRICS_PORT)).is_ok()
            && sandbox.reader_get("/-/ready").status == 200
    });
    master
}

/// Shuts down an instance that [`start_with_streams`] has started, and asserts that it exits cleanly.
#[track_caller]
fn quit(sandbox: &Sandbox, mut master: KillOnDrop) {
    sandbox.run(&["-s", "quit"]);
    assert!(wait_for("the master exits", || master.try_wait().unwrap()).success());
}

fn create_named_pipe(sandbox: &Sandbox, name: &str) {
    rustix::fs::mknodat(CWD, sandbox.path(name), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
}

/// Opens a named pipe for reading. Neither opening nor reading waits for a writer.
fn open_named_pipe(sandbox: &Sandbox, name: &str) -> File {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(sandbox.path(name), flags, Mode::empty()).unwrap().into()
}

/// Sends `count` requests for `target` on one connection, and asserts that each is answered with `status`.
#[track_caller]
fn send_requests(sandbox: &Sandbox, target: &str, count: usize, status: u16) {
    let mut client = sandbox.client();
    for _ in 0..count {
        assert_eq!(client.get(target).status, status);
    }
}
