//! Which process pushes and when, and what a dead target costs.

use shmeter::push::{Protocol, PushTarget};
use shmeter::{Metrics, Reclaim, Spec};
use shmeter_test_kit::{Redis, Signal, send_signal, wait_until};

use super::receiver::{RECEIVER_PORT, Receiver};
use super::wait_for_push_up;
use crate::harness::{DEFAULT_CONF, Sandbox, ShippedRows, TestConf, UPSTREAM_PORT};

#[test]
fn one_reader_pushes_at_a_time_and_the_last_pushes_the_final_values() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let redis = Redis::start("");
    let top = format!("reader_processes 2; store {{ url {}; }}", redis.url());
    let metrics = "push otlp http://@:18090/ every=1h; counter t_total { }";
    let instance = sandbox.start(TestConf { top: &top, metrics, ..DEFAULT_CONF });
    let pushed_totals = || -> Vec<f64> {
        receiver.points("/", "t_total").iter().map(|point| point["as_double"].as_f64().unwrap()).collect()
    };
    wait_until("the first reader pushes", || !pushed_totals().is_empty());

    sandbox.get("/");
    sandbox.wait_for_sum("t_total", 1);
    assert_eq!(pushed_totals(), [0.0]);
    for reader in sandbox.worker_pids("reader") {
        send_signal(reader, Signal::KILL);
    }
    wait_until("another reader takes over", || pushed_totals().contains(&1.0));

    sandbox.get("/");
    instance.quit();
    assert_eq!(pushed_totals().last(), Some(&2.0));
}

#[test]
fn a_target_that_hangs_holds_up_nothing_else_and_is_forgotten_when_it_is_removed() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let top = "store { interval 100ms; grace 0; sink file rows.jsonl every=100ms; }";
    let healthy = "push otlp http://@:18090/ every=100ms; counter t_total { flush 1s; }";
    // The first of these waits for an answer for the whole of the test.
    let metrics = format!(
        "push otlp http://@:18081/hang every=100ms timeout=1h;
         push remote_write http://@:18081/hang every=100ms timeout=100ms;
         push remote_write http://@:1/ every=100ms;
         {healthy}"
    );
    let _instance = sandbox.start(TestConf { top, metrics: &metrics, ..DEFAULT_CONF });
    wait_for_push_up(&sandbox, 1, 0.0);
    let has_fault = |summary: &str| sandbox.api("status")["faults"].to_string().contains(summary);
    let dead_target_fault = format!("Pushes to {} are failing.", sandbox.address(1));
    wait_until("the dead target is a fault", || has_fault(&dead_target_fault));
    let timeouts = format!(
        "shmeter_push_errors_total{{target=\"{}#2\",reason=\"timeout\"}}",
        sandbox.address(UPSTREAM_PORT)
    );
    wait_until("a request times out", || sandbox.scrape().sum(&timeouts) > 0.0);

    sandbox.get("/");
    sandbox.wait_for_sum("t_total", 1);
    wait_until("the healthy target gets the count", || {
        receiver.points("/", "t_total").last().is_some_and(|point| point["as_double"] == 1.0)
    });
    wait_until("the count is flushed and shipped", || {
        ShippedRows::from_file(&sandbox.path("rows.jsonl")).sum("t_total", "value") == 1.0
    });

    sandbox.reload(TestConf { top, metrics: healthy, ..DEFAULT_CONF });
    wait_until("only the healthy target is left", || {
        sandbox.scrape().with_prefix("shmeter_push_up").len() == 1
    });
    wait_for_push_up(&sandbox, RECEIVER_PORT, 1.0);
    wait_until("the fault clears", || !has_fault("push_failing"));
    sandbox.reload(TestConf { top, ..DEFAULT_CONF });
    wait_until("no target is left", || sandbox.scrape().with_prefix("shmeter_push_").is_empty());
}

#[test]
fn a_conf_with_no_http_block_pushes_what_another_program_writes() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let zone = Metrics::open(sandbox.path("test.zone"), 8 << 20).unwrap();
    zone.counter(Spec::new("jobs_total")).unwrap().inc_by((), 7);
    let conf =
        "pid test.pid; shm_zone path=test.zone; metrics { listen @:19145; push otlp http://@:18090/; }";
    sandbox.write("test.conf", conf);
    let _instance = sandbox.start_configured();
    receiver.wait_for_requests("/", 1);
    assert_eq!(receiver.points("/", "jobs_total")[0]["as_double"], 7.0);
}

#[test]
fn a_program_that_only_uses_the_library_pushes_even_if_it_finishes_at_once() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let zone = Metrics::open(sandbox.path("test.zone"), 1 << 20).unwrap();
    zone.counter(Spec::new("jobs_total")).unwrap().inc_by((), 7);
    let target =
        PushTarget::new(Protocol::Otlp, &format!("http://{}/", sandbox.address(RECEIVER_PORT))).unwrap();
    Reclaim::new(&zone).push(target).spawn().unwrap().finish().unwrap();
    receiver.wait_for_requests("/", 1);
    assert_eq!(receiver.points("/", "jobs_total")[0]["as_double"], 7.0);
}
