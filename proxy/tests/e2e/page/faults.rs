//! The list of current faults, in the API and in `shmeter status`.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its ports 1 and 2.

use std::io::Write;
use std::net::TcpStream;

use serde_json::Value;
use shmeter_test_kit::{Redis, Signal, wait_for, wait_until};

use crate::harness::{DEFAULT_CONF, MockSink, Sandbox, SinkReply, TestConf, assert_contains};

fn find_fault(sandbox: &Sandbox, kind: &str) -> Option<Value> {
    sandbox.api("status")["faults"].as_array().unwrap().iter().find(|fault| fault["kind"] == kind).cloned()
}

#[track_caller]
fn wait_for_fault(sandbox: &Sandbox, kind: &str) -> Value {
    wait_for(&format!("there is a fault {kind}"), || find_fault(sandbox, kind))
}

#[track_caller]
fn wait_for_no_faults(sandbox: &Sandbox) {
    wait_until("there are no faults", || sandbox.api("status")["faults"].as_array().unwrap().is_empty());
}

#[test]
fn dropped_log_lines_and_failed_handshakes_are_faults_that_the_command_shows_with_advice() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("site", "site.test");
    let _instance = sandbox.start(TestConf {
        http: "access_log /dev/full;",
        server: "listen @:18082 ssl; ssl_certificate site.pem; ssl_certificate_key site.key;",
        ..DEFAULT_CONF
    });
    wait_for_no_faults(&sandbox);

    sandbox.get("/");
    let mut client = TcpStream::connect(sandbox.address(18082)).unwrap();
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();

    for kind in ["log_lines_dropped", "tls_handshakes_failing"] {
        let fault = wait_for_fault(&sandbox, kind);
        let [summary, advice] = ["summary", "advice"].map(|field| fault[field].as_str().unwrap());
        assert_contains(&sandbox.run(&["status"]), &format!("WARNING   {summary}\n          {advice}\n"));
    }
    assert_eq!(sandbox.api("overview")["dropped_log_lines"].as_u64().map(|count| count > 0), Some(true));
}

#[test]
fn having_no_writer_is_a_fault_until_one_runs() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    // The master waits longer and longer before it replaces a writer that keeps dying.
    wait_until("no writer runs", || {
        for pid in sandbox.worker_pids("writer") {
            // The writer may have gone since the list was made.
            let pid = rustix::process::Pid::from_raw(pid as i32).unwrap();
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        find_fault(&sandbox, "no_writers").is_some()
    });
    wait_until("a writer runs", || find_fault(&sandbox, "no_writers").is_none());
    assert_eq!(wait_for_fault(&sandbox, "worker_restarted")["subject"], "writer");
}

#[test]
fn every_reader_reports_a_failing_sink_and_the_history_remembers_it() {
    let sandbox = Sandbox::new();
    let redis = Redis::start("");
    let sink = MockSink::start();
    sink.set_reply(SinkReply::Fail);
    let top = format!(
        "reader_processes 2; store {{ url {}; interval 20ms; grace 0; sink http {} every=20ms; }}",
        redis.url(),
        sink.url
    );
    let _instance =
        sandbox.start(TestConf { top: &top, metrics: "event hit { field a $uri; }", ..DEFAULT_CONF });
    sandbox.get("/");
    let recorded = wait_for("the fault is recorded", || {
        let history = sandbox.api("history");
        history["events"]
            .as_array()
            .unwrap()
            .iter()
            .find(|event| event["fault"]["kind"] == "sink_failing")
            .cloned()
    });

    // While one reader is stopped, the other answers.
    for pid in sandbox.worker_pids("reader") {
        shmeter_test_kit::send_signal(pid, Signal::STOP);
        wait_until("the reader has stopped", || shmeter_test_kit::is_stopped(pid));
        let fault = find_fault(&sandbox, "sink_failing");
        shmeter_test_kit::send_signal(pid, Signal::CONT);
        assert_eq!(fault.unwrap()["since_ms"], recorded["time_ms"]);
    }

    sink.set_reply(SinkReply::Accept);
    wait_for_no_faults(&sandbox);
    assert_contains(&sandbox.api("history").to_string(), "sink_failing");
}

#[test]
fn a_server_that_fails_is_a_fault_until_the_conf_marks_it_down() {
    let sandbox = Sandbox::new();
    let server = "location /two { proxy_pass http://two; }";
    let http = |first: &str, second: &str| {
        format!("upstream two {{ server @:1 fail_timeout=1h {first}; server @:2 {second}; server @:18081; }}")
    };
    let _instance = sandbox.start(TestConf { http: &http("", "down"), server, ..DEFAULT_CONF });
    sandbox.get("/two");
    let summary = format!("A server of two is down: {}.", sandbox.address(1));
    assert_eq!(wait_for_fault(&sandbox, "server_down")["summary"], summary);

    sandbox.reload(TestConf { http: &http("down", ""), server, ..DEFAULT_CONF });
    wait_for_no_faults(&sandbox);
    let scrape = sandbox.wait_for_sum("shmeter_upstream_server_disabled", 1);
    let series =
        format!("shmeter_upstream_server_disabled{{upstream=\"two\",server=\"{}\"}}", sandbox.address(1));
    assert_eq!(scrape.get(&series), 1.0);
}
