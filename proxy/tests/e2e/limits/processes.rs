//! Limits across several writers, reloads, restarts and killed writers.

use std::thread;

use shmeter_test_kit::{Signal, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// Sends 40 requests from each of four clients at once, each on a new connection. Returns how many passed.
fn admitted_in_race(sandbox: &Sandbox) -> usize {
    let send = || (0..40).filter(|_| sandbox.get("/").status == 200).count();
    thread::scope(|scope| {
        let clients: Vec<_> = (0..4).map(|_| scope.spawn(send)).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    })
}

#[test]
fn four_writers_admit_one_burst_between_them_through_a_reload_and_a_restart() {
    let sandbox = Sandbox::new();
    let conf = TestConf {
        writers: 4,
        http: "limit_req_zone $binary_remote_addr zone=api:1m rate=1r/m;",
        server: "limit_req zone=api burst=99 nodelay;",
        ..DEFAULT_CONF
    };
    let instance = sandbox.start(conf);
    assert_eq!(admitted_in_race(&sandbox), 100);

    sandbox.reload(conf);
    assert_eq!(sandbox.get("/").status, 503);
    instance.crash();
    let _instance = sandbox.start(conf);
    assert_eq!(sandbox.get("/").status, 503);
    sandbox.wait_for_sum("shmeter_limited_requests_total", 62);
}

const OPEN_LIMIT: TestConf = TestConf {
    writers: 4,
    metrics: "reclaim_interval 100ms;",
    http: "limit_conn_zone $binary_remote_addr zone=open:1m;",
    server: "limit_conn open 10;",
    ..DEFAULT_CONF
};

#[test]
fn open_requests_count_across_writers_and_a_reload() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(OPEN_LIMIT);
    let clients: Vec<_> = (0..40).map(|_| sandbox.client().start_get("/hang")).collect();
    sandbox.wait_for_sum("shmeter_limited_requests_total", 30);
    sandbox.wait_for_in_flight(10);

    sandbox.reload(OPEN_LIMIT);
    assert_eq!(sandbox.get("/").status, 503);
    drop(clients);
    wait_until("the requests stop counting", || sandbox.get("/").status == 200);
}

#[test]
fn a_killed_writers_requests_stop_counting_and_a_stopped_writers_do_not() {
    let sandbox = Sandbox::new();
    let conf = TestConf { writers: 1, server: "limit_conn open 2;", ..OPEN_LIMIT };
    let _instance = sandbox.start(conf);
    let _first = sandbox.client().start_get("/hang");
    sandbox.wait_for_in_flight(1);
    let old_writer = sandbox.worker_pids("writer")[0];

    // The old writer is left to finish its request, so no process takes its place when it is killed.
    sandbox.reload(conf);
    wait_until("a new writer serves", || sandbox.worker_pids("writer").iter().any(|&pid| pid != old_writer));
    send_signal(old_writer, Signal::STOP);
    let _second = sandbox.client().start_get("/hang");
    sandbox.wait_for_in_flight(2);
    assert_eq!(sandbox.get("/").status, 503);

    send_signal(old_writer, Signal::KILL);
    wait_until("the killed writer's request stops counting", || sandbox.get("/").status == 200);
}

#[test]
fn a_reload_removes_the_series_of_a_limit_zone_that_has_gone() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(OPEN_LIMIT);
    sandbox.reload(TestConf { http: "limit_conn_zone $uri zone=other:1m;", server: "", ..OPEN_LIMIT });
    wait_until("only the new zone has series", || {
        let scrape = sandbox.scrape();
        let series = scrape.with_prefix("shmeter_limit");
        series.len() == 2 && series.iter().all(|(name, _)| name.contains("other"))
    });
}
