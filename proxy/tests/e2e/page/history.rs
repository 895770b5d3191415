//! `/api/v1/history`, as a real instance records it.

use serde_json::{Value, json};
use shmeter_test_kit::{Signal, is_stopped, send_signal, wait_for, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Adds up a field over the points of a history.
fn total(history: &Value, field: &str) -> u64 {
    history["points"].as_array().unwrap().iter().map(|point| point[field].as_u64().unwrap()).sum()
}

/// Waits until the history of the last hour has `count` requests, and returns that history.
#[track_caller]
pub fn wait_for_recorded_requests(sandbox: &Sandbox, count: u64) -> Value {
    wait_for("the history has the requests", || {
        let history = sandbox.api("history");
        (total(&history, "requests") == count).then_some(history)
    })
}

fn event_kinds(history: &Value) -> Vec<&str> {
    let kinds = history["events"].as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap());
    kinds.filter(|&kind| kind != "fault").collect()
}

#[test]
fn the_history_outlives_a_killed_reader_a_reload_and_a_crash() {
    let sandbox = Sandbox::new();
    let conf = TestConf { server: "route shop;", ..DEFAULT_CONF };
    let instance = sandbox.start(conf);
    for target in ["/", "/status/404", "/status/503", "/status/500"] {
        sandbox.get(target);
    }
    wait_for_recorded_requests(&sandbox, 4);

    send_signal(sandbox.worker_pids("reader")[0], Signal::KILL);
    sandbox.wait_for_sum("shmeter_worker_restarts_total", 1);
    sandbox.reload(conf);
    sandbox.configure(TestConf { server: "mistake;", ..conf });
    sandbox.run_failing(&["-s", "reload"]);
    instance.crash();
    let _instance = sandbox.start(conf);
    sandbox.get("/");

    let history = wait_for_recorded_requests(&sandbox, 5);
    assert_eq!(event_kinds(&history), ["start", "reader_restart", "reload", "failed_reload", "start"]);
    assert_eq!((total(&history, "client_errors"), total(&history, "server_errors")), (1, 2));
    let points = history["points"].as_array().unwrap();
    let failing = points.iter().find(|point| point["server_errors"] != 0).unwrap();
    assert_eq!(failing["failing_routes"][0]["route"], "shop");

    let day = sandbox.api("history?range=1d");
    assert_eq!((&history["step_ms"], &day["step_ms"]), (&json!(10_000), &json!(300_000)));
    assert_eq!(total(&day, "requests"), 5);
    for range in ["25h", "0", "-1", "soon"] {
        let response = sandbox.reader_get(&format!("/api/v1/history?range={range}"));
        assert_eq!(response.status, 400);
        assert_contains(&response.text(), "at most 24h");
    }
}

#[test]
fn requests_do_nothing_for_the_history_and_several_readers_record_each_once() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { top: "reader_processes 2;", ..DEFAULT_CONF });
    let history_file = sandbox.path("test.zone.history");
    let maps_history = |pid: u32| {
        std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains(history_file.to_str().unwrap())
    };
    let readers = sandbox.worker_pids("reader");
    assert!(readers.iter().all(|&pid| maps_history(pid)));
    assert!(!sandbox.worker_pids("writer").into_iter().any(maps_history));

    for &pid in &readers {
        send_signal(pid, Signal::STOP);
    }
    wait_until("the readers have stopped", || readers.iter().all(|&pid| is_stopped(pid)));
    let before = std::fs::read(&history_file).unwrap();
    let mut client = sandbox.client();
    for _ in 0..20 {
        assert_eq!(client.get("/").status, 200);
    }
    assert!(std::fs::read(&history_file).unwrap() == before, "a request has changed the history file");

    for &pid in &readers {
        send_signal(pid, Signal::CONT);
    }
    let covered_ms = total(&wait_for_recorded_requests(&sandbox, 20), "covered_ms");
    let later = wait_for("another sample is recorded", || {
        let history = sandbox.api("history");
        (total(&history, "covered_ms") > covered_ms).then_some(history)
    });
    assert_eq!(total(&later, "requests"), 20);
}

#[test]
fn an_instance_serves_without_a_history_if_its_file_cannot_be_opened() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("test.zone.history")).unwrap();
    let _instance = sandbox.start(DEFAULT_CONF);
    assert_eq!(sandbox.get("/").status, 200);
    assert_eq!(sandbox.api("status")["faults"][0]["kind"], "no_history");
    assert_eq!(sandbox.reader_get("/api/v1/history").status, 503);
}
