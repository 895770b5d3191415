//! What each protocol does when its receiver refuses a request, and how the trouble shows.

use serde_json::Value;

use super::receiver::{RECEIVER_PORT, Receiver};
use super::wait_for_push_up;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Returns for each of the first `count` requests whether the request after it is a repeat.
fn repeats(requests: &[Value], count: usize) -> Vec<bool> {
    requests.windows(2).take(count).map(|pair| pair[0]["digest"] == pair[1]["digest"]).collect()
}

fn seconds_between(earlier: &Value, later: &Value) -> f64 {
    later["time"].as_f64().unwrap() - earlier["time"].as_f64().unwrap()
}

fn point_count(request: &Value) -> usize {
    request["points"].as_array().unwrap().len()
}

#[test]
fn otlp_repeats_a_request_after_429_and_503_but_not_after_400_500_or_a_partial_success() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let path = "/429,503,400,500,partial";
    let metrics =
        format!("push otlp http://@:18090{path} every=200ms \"header=Authorization: Bearer hunter2\";");
    let _instance = sandbox.start(TestConf { metrics: &metrics, ..DEFAULT_CONF });

    let requests = receiver.wait_for_requests(path, 6);
    assert_eq!(repeats(&requests, 5), [true, true, false, false, false]);
    assert!(seconds_between(&requests[0], &requests[1]) >= 1.0, "Retry-After was not honoured");
    assert_eq!(requests[0]["headers"]["authorization"], "Bearer hunter2");

    wait_for_push_up(&sandbox, RECEIVER_PORT, 1.0);
    let scrape = sandbox.scrape();
    let target = format!("target=\"{}\"", sandbox.address(RECEIVER_PORT));
    for reason in ["429", "503", "400", "500", "partial"] {
        assert_eq!(scrape.get(&format!("shmeter_push_errors_total{{{target},reason=\"{reason}\"}}")), 1.0);
    }
    let rejected = point_count(&requests[2]) + point_count(&requests[3]) + 2;
    assert_eq!(
        scrape.get(&format!("shmeter_push_samples_total{{{target},outcome=\"rejected\"}}")),
        rejected as f64
    );

    sandbox.wait_for_log("are accepted again");
    assert_contains(&sandbox.log(), "429 Too Many Requests (no request is sent for 1 s): no entry with ***");
    for text in [sandbox.log(), scrape.text, sandbox.api("status").to_string()] {
        assert!(!text.contains("hunter2") && !text.contains("503,400"), "{text}");
    }
}

#[test]
fn a_partial_success_is_a_fault_and_its_message_is_logged() {
    let sandbox = Sandbox::new();
    let _receiver = Receiver::start(&sandbox);
    let _instance =
        sandbox.start(TestConf { metrics: "push otlp http://@:18090/partial every=1h;", ..DEFAULT_CONF });
    wait_for_push_up(&sandbox, RECEIVER_PORT, 0.0);
    sandbox.wait_for_log("data points: two are too old");
}

#[test]
fn remote_write_repeats_a_request_after_5xx_and_429_but_not_after_400() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let path = "/500,429,400";
    let metrics = format!("push remote_write http://ann:p%40ss(at)@:18090{path} every=200ms;");
    let _instance = sandbox.start(TestConf { metrics: &metrics, ..DEFAULT_CONF });

    let requests = receiver.wait_for_requests(path, 4);
    assert_eq!(repeats(&requests, 3), [true, true, false]);
    assert!(seconds_between(&requests[0], &requests[1]) >= 0.05, "there was no backoff");
    let headers = &requests[0]["headers"];
    assert_eq!(headers["content-type"], "application/x-protobuf");
    assert_eq!(headers["x-prometheus-remote-write-version"], "0.1.0");
    assert_contains(headers["user-agent"].as_str().unwrap(), "shmeter/");
    // This is `ann:p@ss` in Base64.
    assert_eq!(headers["authorization"], "Basic YW5uOnBAc3M=");
    assert!(!sandbox.log().contains("YW5uOnBAc3M="), "{}", sandbox.log());
}

#[test]
fn remote_write_goes_on_repeating_a_request_that_gets_500() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let path = "/500,500,500,500";
    let metrics = format!("push remote_write http://@:18090{path} every=200ms;");
    let _instance = sandbox.start(TestConf { metrics: &metrics, ..DEFAULT_CONF });
    assert_eq!(repeats(&receiver.wait_for_requests(path, 6), 5), [true, true, true, true, false]);
}

#[test]
fn requests_get_smaller_after_a_413() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let counters: String = (0..40).map(|number| format!("counter t_{number}_total {{ }}")).collect();
    let metrics = format!("push otlp http://@:18090/413 every=200ms; {counters}");
    let _instance = sandbox.start(TestConf { metrics: &metrics, ..DEFAULT_CONF });
    let refused_count = point_count(&receiver.wait_for_requests("/413", 1)[0]);
    shmeter_test_kit::wait_until("a smaller request arrives", || {
        receiver.requests("/413").iter().any(|request| point_count(request) < refused_count * 3 / 4)
    });
    wait_for_push_up(&sandbox, RECEIVER_PORT, 1.0);
}
