//! gRPC calls that fail, stall or stream slowly, with gRPC's own client and server.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on port 1. The script
//! `fixtures/grpc_faults.py` is both the client and the server, and describes each scenario.

use std::io::{Read, Write};
use std::net::TcpListener;

use shmeter_test_kit::{KillOnDrop, stdout_of, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

const HTTP: &str = "
    log_format grpc '$uri $grpc_status';
    log_format http '$uri $status';
    server {
        listen @:18444 http2;
        access_log grpc.log grpc;
        access_log http.log http;
        location / { grpc_pass @:18082; }
        location /down/ { grpc_pass @:1; }
        location /dying/ { grpc_pass @:18083; }
        location /denied/ { deny all; grpc_pass @:18082; }
        location /missing/ { return 404; }
        location /unauthorized/ { return 401; }
        location /closed/ { return 444; }
        location /custom/ { add_header grpc-status 8; add_header content-type application/grpc; return 204; }
        location /impatient/ {
            proxy_read_timeout 1s;
            proxy_send_timeout 1s;
            client_max_body_size 0;
            grpc_pass @:18082;
        }
    }";

fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Runs a scenario, and asserts that the client saw the `expected` statuses, and that `$grpc_status` agrees.
/// Each expected item is a call's path and the number of its status.
#[track_caller]
fn assert_statuses(sandbox: &Sandbox, scenario: &str, expected: &[&str]) {
    let _instance = sandbox.start(TestConf { writers: 1, http: HTTP, ..DEFAULT_CONF });
    let seen = stdout_of(sandbox.python("grpc_faults.py", "grpc", "python3-grpcio").arg(scenario));
    assert_eq!(seen.lines().collect::<Vec<_>>(), expected);

    for log in ["grpc.log", "http.log"] {
        wait_until("every call is logged", || sandbox.read(log).lines().count() == expected.len());
    }
    assert_eq!(sorted_lines(&sandbox.read("grpc.log")), sorted_lines(&seen));
}

#[test]
fn every_call_is_logged_with_the_status_that_its_client_saw() {
    let expected = [
        "/cancelled/Hang 1",
        "/deadline/Hang 4",
        "/impatient/Hang 14",
        "/test/Refuse 5",
        "/test/Echo 0",
        "/down/Echo 14",
        "/denied/Echo 7",
        "/missing/Echo 12",
        "/unauthorized/Echo 16",
        "/custom/Echo 8",
        "/closed/Echo 13",
    ];
    assert_statuses(&Sandbox::new(), "statuses", &expected);
}

#[test]
fn a_call_that_is_over_the_body_limit_is_refused_at_once() {
    let sandbox = Sandbox::new();
    // gRPC has no status of its own for 413. The stream is reset instead if its response has begun.
    assert_statuses(&sandbox, "too_large", &["/test/Echo 2", "/test/Chat 13", "/after/Echo 0"]);
    assert!(sandbox.read("http.log").contains("/test/Echo 413\n"));
}

#[test]
fn a_bidirectional_call_is_refused_while_its_client_still_has_the_stream_open() {
    assert_statuses(&Sandbox::new(), "refusals", &["/denied/Chat 7", "/missing/Chat 12", "/down/Chat 14"]);
}

#[test]
fn a_server_that_dies_in_the_middle_of_a_stream_is_an_internal_error_and_not_a_cancellation() {
    assert_statuses(&Sandbox::new(), "death", &["/dying/Chat 13"]);
}

#[test]
fn progress_in_either_direction_restarts_the_timeouts() {
    assert_statuses(&Sandbox::new(), "slow_streams", &["/impatient/Tick 0", "/impatient/Count 0"]);
}

#[test]
fn a_server_that_cancels_a_call_at_its_deadline_has_not_failed() {
    const PREFACE_LENGTH: usize = 24;
    const HEADERS_FRAME: u8 = 1;
    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    const CANCEL_FIRST_STREAM: [u8; 13] = [0, 0, 4, 3, 0, 0, 0, 0, 1, 0, 0, 0, 8];

    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let _instance = sandbox.start(TestConf { writers: 1, http: HTTP, ..DEFAULT_CONF });
    // Unlike a gRPC client, curl does not act on the deadline, so the server is sure to be first.
    let mut curl = sandbox.curl(&["--http2-prior-knowledge", "--stderr", "curl.log", "http://a:18444/late"]);
    let _curl =
        KillOnDrop::spawn(curl.args(["-H", "content-type: application/grpc", "-H", "grpc-timeout: 1n"]));

    let (mut server, _) = listener.accept().unwrap();
    server.read_exact(&mut [0; PREFACE_LENGTH]).unwrap();
    loop {
        // A frame's header starts with three bytes of length, and then its type.
        let mut header = [0; 9];
        server.read_exact(&mut header).unwrap();
        server.read_exact(&mut vec![0; u16::from_be_bytes([header[1], header[2]]).into()]).unwrap();
        if header[3] == HEADERS_FRAME {
            break;
        }
    }
    server.write_all(&[&EMPTY_SETTINGS[..], &CANCEL_FIRST_STREAM].concat()).unwrap();

    wait_until("the call is logged", || {
        !sandbox.read("http.log").is_empty() && !sandbox.read("grpc.log").is_empty()
    });
    assert_eq!(sandbox.read("http.log"), "/late 499\n");
    assert_eq!(sandbox.read("grpc.log"), "/late 4\n");
}
