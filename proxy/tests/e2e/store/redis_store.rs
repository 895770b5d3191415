//! Tests of one instance that flushes to Redis, for the cases in which Redis is down or the conf's URL for it
//! changes.
//!
//! `TENANT_COUNTER` declares the flushed counter `c`. `send_requests` adds to it, and `stored_total` reads
//! its sum from the store.
//!
//! In the text of a conf, `(at)` stands for a real `@`, because the harness replaces `@` itself with the
//! test's own loopback address.

use std::time::Instant;

use serde_json::{Value, json};
use shmeter_test_kit::{Redis, private_memory, wait_until};

use super::tenant_counter::{TENANT_COUNTER, TENANT_COUNTER_SERIES, send_requests, stored_total};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

fn store_status(sandbox: &Sandbox) -> Value {
    sandbox.api("status")["store"].take()
}

/// Returns whether the journal, where changes wait in the zone for the store, is over 90% full.
fn is_journal_full(sandbox: &Sandbox) -> bool {
    let status = store_status(sandbox);
    match (status["backlog_bytes"].as_f64(), status["capacity_bytes"].as_f64()) {
        (Some(backlog), Some(capacity)) => backlog > 0.9 * capacity,
        _ => false,
    }
}

#[test]
fn with_redis_down_from_the_start_the_proxy_serves_logs_why_and_keeps_its_counts() {
    let sandbox = Sandbox::new();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let mut redis = Redis::start("");
    redis.kill();
    // A small zone, short windows and many tenants fill the journal quickly.
    let _instance = sandbox.start(TestConf {
        zone: "1m",
        top: &format!("store {{ url redis://:hunter2(at){}; interval 10ms; }}", redis.address()),
        metrics: "counter c { label tenant $arg_t; flush 10ms; }",
        ..DEFAULT_CONF
    });
    let started = Instant::now();
    let reader = sandbox.worker_pids("reader")[0];
    // Two clients send requests in the background, for 1000 different tenants.
    let load = sandbox.start_load(2, |number| format!("/?t={}", number % 1000));
    wait_until("the journal is full", || is_journal_full(&sandbox));

    // With the journal full, further changes must not pile up in the reader's own memory.
    let memory_before = private_memory(reader);
    let succeeded_before = load.succeeded();
    wait_until("many more requests are answered", || load.succeeded() > succeeded_before + 10_000);
    // The reader's heap and stacks must have grown by less than 4 MiB.
    assert!(private_memory(reader) < memory_before + (4 << 20));

    let totals = load.finish();
    assert_eq!(totals.failed, 0);
    let scrape = sandbox.wait_for_sum(TENANT_COUNTER_SERIES, totals.succeeded);
    assert_eq!(scrape.get("shmeter_store_up"), 0.0);
    assert_eq!(sandbox.reader_get("/api/v1/query?metric=c").status, 503);

    // The failure is logged, at most once every ten seconds.
    sandbox.wait_for_log("cannot flush");
    let log = sandbox.log();
    let times_logged = log.lines().filter(|line| line.contains(&redis.address())).count() as u64;
    assert!((1..=1 + started.elapsed().as_secs() / 10).contains(&times_logged), "{log}");

    // Once Redis is up, it gets every count, including those that did not fit in the journal.
    redis.restart();
    // This is the password in the conf's URL. It must appear in neither the log nor the status.
    redis.execute("CONFIG SET requirepass hunter2");
    wait_until("everything is flushed", || stored_total(&sandbox) == Some(f64::from(totals.succeeded)));
    sandbox.wait_for_sum("shmeter_store_up", 1);
    assert!(!sandbox.log().contains("hunter2"));
    assert!(!store_status(&sandbox).to_string().contains("hunter2"));
}

/// Writes a conf that flushes to the Redis at `url`.
fn configure_with_redis(sandbox: &Sandbox, url: &str) {
    let top = format!("reader_processes 2; store {{ url {url}; interval 20ms; }}");
    sandbox.configure(TestConf { metrics: TENANT_COUNTER, top: &top, ..DEFAULT_CONF });
}

/// Reloads with the Redis at `url`, and waits until no worker with the previous URL is left.
fn reload_with_redis(sandbox: &Sandbox, url: &str) {
    configure_with_redis(sandbox, url);
    sandbox.run(&["-s", "reload"]);
    wait_until("the old workers have exited", || sandbox.api("status")["draining"] == json!([]));
}

#[test]
fn a_reload_switches_to_another_redis_address_and_password() {
    let sandbox = Sandbox::new();
    let first = Redis::start("");
    let second = Redis::start("requirepass right");
    configure_with_redis(&sandbox, &first.url());
    let _instance = sandbox.start_configured();
    send_requests(&sandbox, 10);
    wait_until("the first Redis has the ten requests", || stored_total(&sandbox) == Some(10.0));

    // These seven requests wait in the zone while the password is wrong.
    reload_with_redis(&sandbox, &format!("redis://:wrong(at){}", second.address()));
    send_requests(&sandbox, 7);
    sandbox.wait_for_sum("shmeter_store_up", 0);
    reload_with_redis(&sandbox, &format!("redis://:right(at){}", second.address()));
    wait_until("the second Redis has the seven requests", || stored_total(&sandbox) == Some(7.0));

    // Each count went to only one Redis, so the first still has just its own ten.
    reload_with_redis(&sandbox, &first.url());
    assert_eq!(stored_total(&sandbox), Some(10.0));
}
