//! Logs that take no lines. They must hold up no request, reload or exit, and each line that they lose must
//! be counted.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Resource, Rlimit};
use shmeter_test_kit::{Signal, wait_until};

use super::{
    DROPPED_ACCESS_LINES, DROPPED_ERROR_LINES, create_named_pipe, open_named_pipe, quit, send_requests,
    start_with_streams,
};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// This many lines of [`long_target`] are more than a pipe and a log's queue hold together.
const REQUESTS: usize = 500;

fn long_target(prefix: &str) -> String {
    format!("{prefix}{}", "x".repeat(4000))
}

fn read_available(pipe: &mut impl Read, text: &mut Vec<u8>) {
    if let Err(error) = pipe.read_to_end(text) {
        assert_eq!(error.kind(), io::ErrorKind::WouldBlock);
    }
}

#[test]
fn a_pipe_that_nobody_reads_gets_whole_lines_and_the_rest_are_counted() {
    let sandbox = Sandbox::new();
    create_named_pipe(&sandbox, "access.pipe");
    let mut pipe = open_named_pipe(&sandbox, "access.pipe");
    let conf =
        TestConf { writers: 1, http: "log_format uri $uri; access_log access.pipe uri;", ..DEFAULT_CONF };
    let instance = sandbox.start(conf);
    let target = long_target("/");

    send_requests(&sandbox, &target, REQUESTS, 200);
    wait_until("dropped lines are counted", || sandbox.scrape().sum(DROPPED_ACCESS_LINES) > 0.0);
    sandbox.wait_for_log("access.pipe has dropped");
    sandbox.reload(conf);
    send_requests(&sandbox, &target, 10, 200);
    instance.quit();

    let text = io::read_to_string(&mut pipe).unwrap();
    let written = text.lines().count();
    assert_eq!(text, format!("{target}\n").repeat(written));
    assert_eq!(written + sandbox.dump().sum(DROPPED_ACCESS_LINES) as usize, REQUESTS + 10);
}

#[test]
fn a_standard_error_that_nobody_reads_holds_up_neither_the_workers_nor_the_master() {
    let (_pipe_reader, pipe) = io::pipe().unwrap();
    let (_socket_reader, socket) = UnixStream::pair().unwrap();
    for stderr in [OwnedFd::from(pipe), OwnedFd::from(socket)] {
        let sandbox = Sandbox::new();
        // Nothing listens on port 1, so each of these requests logs an error that quotes its path.
        let server = "location /refused { proxy_pass http://@:1; }";
        sandbox.configure(TestConf { writers: 1, server, ..DEFAULT_CONF });
        let mut command = sandbox.command(&[]);
        command.stderr(stderr);
        let master = start_with_streams(&sandbox, command);

        wait_until("dropped lines are counted", || {
            send_requests(&sandbox, &long_target("/refused"), 100, 502);
            sandbox.scrape().sum(DROPPED_ERROR_LINES) > 0.0
        });
        sandbox.run(&["-s", "reload"]);
        assert_eq!(sandbox.get("/").status, 200);
        quit(&sandbox, master);
    }
}

#[test]
fn an_error_log_that_works_again_says_how_many_lines_it_has_dropped() {
    let sandbox = Sandbox::new();
    create_named_pipe(&sandbox, "error.pipe");
    let server = "location /refused { proxy_pass http://@:1; }";
    let top = "error_log stderr; error_log error.pipe;";
    let _instance = sandbox.start(TestConf { writers: 1, top, server, ..DEFAULT_CONF });
    wait_until("dropped lines are counted", || {
        send_requests(&sandbox, &long_target("/refused"), 100, 502);
        sandbox.scrape().sum(DROPPED_ERROR_LINES) > 0.0
    });

    let mut pipe = open_named_pipe(&sandbox, "error.pipe");
    let mut text = Vec::new();
    wait_until("the log reports its loss", || {
        read_available(&mut pipe, &mut text);
        String::from_utf8_lossy(&text).contains("error.pipe has dropped")
    });
}

#[test]
fn lines_wait_for_the_reader_of_a_named_pipe() {
    let sandbox = Sandbox::new();
    create_named_pipe(&sandbox, "access.pipe");
    let instance = sandbox.start(TestConf { http: "access_log access.pipe;", ..DEFAULT_CONF });

    // The first request finds a pipe that has never had a reader, and the second one whose reader has gone.
    for target in ["/first", "/second"] {
        assert_eq!(sandbox.get(target).status, 200);
        instance.signal(Signal::USR1);
        let mut pipe = open_named_pipe(&sandbox, "access.pipe");
        let mut text = Vec::new();
        wait_until("the line arrives", || {
            read_available(&mut pipe, &mut text);
            String::from_utf8_lossy(&text).contains(target)
        });
    }
    assert_eq!(sandbox.scrape().sum(DROPPED_ACCESS_LINES), 0.0);
}

#[test]
fn lines_for_a_full_disk_are_counted_and_reported() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { http: "access_log /dev/full;", ..DEFAULT_CONF });
    send_requests(&sandbox, "/", 20, 200);
    sandbox.wait_for_sum(DROPPED_ACCESS_LINES, 20);
    sandbox.wait_for_log("the access log /dev/full has dropped");
    sandbox.wait_for_log("No space left on device");
}

#[test]
fn a_file_that_fills_up_is_left_with_whole_lines() {
    let sandbox = Sandbox::new();
    let http = "log_format uri $uri; access_log access.log uri;";
    let _instance = sandbox.start(TestConf { writers: 1, http, ..DEFAULT_CONF });
    let writer = Pid::from_raw(sandbox.worker_pids("writer")[0] as i32);
    // The file has room for two and a half lines.
    let limit = Rlimit { current: Some(10_000), maximum: Some(10_000) };
    rustix::process::prlimit(writer, Resource::Fsize, limit).unwrap();

    let target = long_target("/");
    send_requests(&sandbox, &target, 5, 200);
    sandbox.wait_for_sum(DROPPED_ACCESS_LINES, 3);
    assert_eq!(sandbox.read("access.log"), format!("{target}\n").repeat(2));
}
