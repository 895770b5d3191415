//! Workers share the zone without locks, so killing or stopping one at any moment must not hold up
//! the others, damage the zone, or lose what was already counted.
//!
//! The mock upstream acts on the end of a request's path: `/hang` is never answered. `DEFAULT_CONF` has two
//! writers and one reader. `sandbox.dump()` reads the metrics from the zone file, and so needs no reader.

use shmeter_test_kit::{Load, Signal, is_alive, is_stopped, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// A conf whose series expire quickly. Under [`start_churn`], the writers are then always creating
/// series and a reader is always reclaiming them, so a fault is likely to interrupt one or the other.
const CHURN_CONF: TestConf = TestConf {
    metrics: "reclaim_interval 50ms; counter ids_total { label id $arg_id; expire 100ms; }",
    ..DEFAULT_CONF
};

const CHURN_CLIENTS: u32 = 8;

/// Starts requests that each create a new series.
fn start_churn(sandbox: &Sandbox) -> Load {
    sandbox.start_load(CHURN_CLIENTS, |number| format!("/?id={number}"))
}

/// Waits until more series have been reclaimed than when it was called.
fn wait_for_reclaim(sandbox: &Sandbox) {
    let reclaimed = || sandbox.dump().sum("shmeter_series_reclaimed_total");
    let reclaimed_before = reclaimed();
    wait_until("more series are reclaimed", || reclaimed() > reclaimed_before);
}

fn kill_and_wait(pid: u32) {
    send_signal(pid, Signal::KILL);
    wait_until("the worker dies", || !is_alive(pid));
}

/// Stops a worker with `SIGSTOP`. The wait matters because a signal takes a moment to arrive, and a
/// writer could accept one more connection meanwhile.
fn stop_and_wait(pid: u32) {
    send_signal(pid, Signal::STOP);
    wait_until("the worker stops", || is_stopped(pid));
}

#[test]
fn a_killed_writer_or_reader_is_replaced_while_the_others_go_on() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(CHURN_CONF);
    let load = start_churn(&sandbox);

    for role in ["writer", "reader"] {
        load.wait_for_progress();
        let original_pids = sandbox.worker_pids(role);
        let victim = original_pids[0];
        kill_and_wait(victim);

        sandbox.wait_for_sum(&format!("shmeter_worker_restarts_total{{role=\"{role}\"}}"), 1);
        wait_until("the worker is replaced", || {
            let pids = sandbox.worker_pids(role);
            pids.len() == original_pids.len() && pids != original_pids
        });
        sandbox.wait_for_log(&format!("the {role} {victim} ended: signal: 9"));
        wait_for_reclaim(&sandbox);
    }

    let totals = load.finish();
    instance.quit();
    // Each client had at most one request on the killed writer, which may have been answered,
    // counted, both or neither.
    let counted = sandbox.dump().sum("shmeter_http_requests_total") as u32;
    assert!(totals.failed <= CHURN_CLIENTS, "{totals:?}");
    assert!(counted.abs_diff(totals.succeeded) <= CHURN_CLIENTS, "{counted} were counted of {totals:?}");
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
}

#[test]
fn a_stopped_writer_holds_no_one_up_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(CHURN_CONF);
    let load = start_churn(&sandbox);
    let writers = sandbox.worker_pids("writer");

    let mut probes_sent = 0;
    for &writer in writers.iter().cycle().take(10) {
        load.wait_for_progress();
        stop_and_wait(writer);
        // The other writer must serve these probes, each on a new connection, and the reader the scrape.
        for _ in 0..20 {
            assert_eq!(sandbox.get("/?id=probe").status, 200);
            probes_sent += 1;
        }
        sandbox.scrape();
        send_signal(writer, Signal::CONT);
    }

    let totals = load.finish();
    assert_eq!(totals.failed, 0);
    assert_eq!(sandbox.worker_pids("writer"), writers);
    instance.quit();
    assert_eq!(sandbox.dump().sum("shmeter_http_requests_total"), f64::from(totals.succeeded + probes_sent));
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
}

#[test]
fn a_stopped_reader_is_replaced_and_the_new_one_answers() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CHURN_CONF);
    let load = start_churn(&sandbox);
    let reader = sandbox.worker_pids("reader")[0];
    send_signal(reader, Signal::STOP);
    load.wait_for_progress();

    // This scrape waits in the listening socket until the master has replaced the reader.
    assert_eq!(sandbox.scrape().sum("shmeter_worker_restarts_total"), 1.0);
    sandbox.wait_for_log(&format!("the reader {reader} hangs"));
    wait_for_reclaim(&sandbox);
    let totals = load.finish();
    sandbox.wait_for_sum("shmeter_http_requests_total", totals.succeeded + totals.failed);
}

#[test]
fn any_of_several_readers_takes_over_reclaiming() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { top: "reader_processes 3;", ..CHURN_CONF });
    let _load = start_churn(&sandbox);
    let readers = sandbox.worker_pids("reader");

    // A stopped master starts no replacements, so the work must be done by a reader that is left.
    instance.signal(Signal::STOP);
    for &reader in &readers[..2] {
        kill_and_wait(reader);
        wait_for_reclaim(&sandbox);
        sandbox.scrape();
    }
    instance.signal(Signal::CONT);
    sandbox.wait_for_sum("shmeter_worker_restarts_total", 2);
}

#[test]
fn a_killed_writers_connections_leave_the_gauges() {
    let sandbox = Sandbox::new();
    let metrics = "gauge open { in_flight; label pid $pid; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    let writers = sandbox.worker_pids("writer");
    let victim = writers[0];
    let survivor = writers[1];

    // While one writer is stopped, the other takes every connection. So the victim gets 50 requests,
    // and the survivor 7.
    let mut hanging_clients = Vec::new();
    for (stopped_writer, request_count) in [(survivor, 50), (victim, 7)] {
        stop_and_wait(stopped_writer);
        for _ in 0..request_count {
            hanging_clients.push(sandbox.client().start_get("/hang"));
        }
        sandbox.wait_for_sum("open", hanging_clients.len() as u32);
        send_signal(stopped_writer, Signal::CONT);
    }

    send_signal(victim, Signal::KILL);
    for gauge in ["open", "shmeter_http_requests_in_flight", "shmeter_http_connections"] {
        sandbox.wait_for_sum(gauge, 7);
    }
}

#[test]
fn two_hundred_thousand_expired_series_are_left_by_the_writers_for_the_reader() {
    let sandbox = Sandbox::new();
    // The first `counter` block only sets the metric's options: no request has the argument `never`. The loop
    // adds 100 more blocks, so each request that has a new `id` creates 100 series. The 2,000 requests below
    // therefore create 200,000.
    let mut metrics =
        String::from("counter ids_total { label id -; when $arg_never; expire 1ms; max_series off; }");
    for index in 0..100 {
        metrics += &format!("counter ids_total {{ label id $arg_id-{index}; when $arg_id; }}");
    }
    let instance = sandbox.start(TestConf { zone: "32m", metrics: &metrics, ..DEFAULT_CONF });

    // The master is stopped as well, or it would replace the stopped reader.
    let reader = sandbox.worker_pids("reader")[0];
    instance.signal(Signal::STOP);
    send_signal(reader, Signal::STOP);
    let mut client = sandbox.client();
    for id in 1..=2000 {
        client.get(&format!("/?id={id}"));
    }

    // Four clients send a thousand more requests, and the writers must remove none of the expired series.
    let load = sandbox.start_load(4, |_| "/".into());
    // Each wait lasts until 200 more requests have succeeded.
    for _ in 0..5 {
        load.wait_for_progress();
    }
    assert_eq!(sandbox.dump().with_prefix("ids_total").len(), 200_000);

    send_signal(reader, Signal::CONT);
    instance.signal(Signal::CONT);
    sandbox.wait_for_sum("shmeter_series_reclaimed_total", 200_000);
    assert_eq!(load.finish().failed, 0);
}
