//! `buffer=` and `flush=`, and the occasions on which buffered lines must be written.

use shmeter_test_kit::{Signal, wait_until};

use super::send_requests;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[track_caller]
fn wait_for_text(sandbox: &Sandbox, file_name: &str, text: &str) {
    wait_until(&format!("{file_name} has {text:?}"), || sandbox.read_or_empty(file_name) == text);
}

#[test]
fn lines_are_held_until_the_buffer_is_full_or_the_flush_time_is_over() {
    let sandbox = Sandbox::new();
    let http = "log_format uri $uri;
        access_log by_size.log uri buffer=12;
        access_log by_time.log uri buffer=1m flush=100ms;";
    let _instance = sandbox.start(TestConf { writers: 1, http, ..DEFAULT_CONF });

    sandbox.get("/first");
    wait_for_text(&sandbox, "by_time.log", "/first\n");
    assert_eq!(sandbox.read("by_size.log"), "");
    sandbox.get("/second");
    wait_for_text(&sandbox, "by_size.log", "/first\n/second\n");
}

#[test]
fn buffered_lines_are_written_at_a_rotation_a_reload_and_an_exit() {
    let sandbox = Sandbox::new();
    let http = "log_format uri $uri; access_log access.log uri buffer=1m;";
    let conf = TestConf { writers: 1, http, ..DEFAULT_CONF };
    let instance = sandbox.start(conf);

    sandbox.get("/rotation");
    sandbox.wait_for_sum("shmeter_http_requests_total", 1);
    std::fs::rename(sandbox.path("access.log"), sandbox.path("rotated.log")).unwrap();
    instance.signal(Signal::USR1);
    wait_until("the log has a new file", || sandbox.path("access.log").exists());
    assert_eq!(sandbox.read("rotated.log"), "/rotation\n");

    sandbox.get("/reload");
    sandbox.reload(conf);
    wait_for_text(&sandbox, "access.log", "/reload\n");

    sandbox.get("/quit");
    instance.quit();
    assert_eq!(sandbox.read("access.log"), "/reload\n/quit\n");

    let _instance = sandbox.start(conf);
    send_requests(&sandbox, "/stop", 1, 200);
    sandbox.wait_for_sum("shmeter_http_requests_total", 4);
    sandbox.run(&["-s", "stop"]);
    assert_eq!(sandbox.read("access.log"), "/reload\n/quit\n/stop\n");
}

#[test]
fn every_request_is_logged_once_through_reloads_and_rotations_under_load() {
    let sandbox = Sandbox::new();
    let conf = TestConf { http: "log_format uri $uri; access_log access.log uri buffer=4k;", ..DEFAULT_CONF };
    let instance = sandbox.start(conf);
    let load = sandbox.start_load(2, |number| format!("/{number}"));
    for rotated in ["1.log", "2.log"] {
        load.wait_for_progress();
        std::fs::rename(sandbox.path("access.log"), sandbox.path(rotated)).unwrap();
        instance.signal(Signal::USR1);
        sandbox.reload(conf);
    }
    load.finish();
    instance.quit();

    let text = ["1.log", "2.log", "access.log"].map(|name| sandbox.read(name)).concat();
    assert!(text.lines().all(|line| line[1..].parse::<u32>().is_ok()));
    assert_eq!(text.lines().count() as f64, sandbox.dump().sum("shmeter_http_requests_total"));
}
