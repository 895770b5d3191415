//! Soak tests: constant requests and scrapes, through a random mix of faults.
//!
//! The proxy runs with limits, a quota, LLM metering, a push and its history. An nginx beside it writes to the same
//! zone from Lua. The workers of both are killed and stopped, both are reloaded, the instance is upgraded, Redis is
//! full, the sink fails and the access log is blocked. In the end, every answered request must be in the zone, in
//! the sink's rows, in Prometheus, in the usage ledger and under the quota, exactly once.
//!
//! The environment variable `SOAK_SECONDS` sets how long each test runs, and `SOAK_SEED` seeds its faults.

mod faults;
mod log_pipe;
mod nginx;
mod scrapes;
mod testbed;
mod totals;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use shmeter_test_kit::{LoadTotals, wait_until};

use self::faults::{Fault, FaultInjector};
use self::nginx::LuaWriters;
use self::testbed::{Outage, Testbed, request_target};
use self::totals::Totals;
use crate::harness::{Sandbox, assert_contains};

const CLIENTS: u32 = 8;

/// The faults that may lose no request and no count.
const LOSSLESS_FAULTS: [Fault; 10] = [
    Fault::KillReader,
    Fault::StopWorker,
    Fault::StopWorker,
    Fault::Reload,
    Fault::Upgrade,
    Fault::StopNginxWorker,
    Fault::ReloadNginx,
    Fault::Toggle(Outage::FullRedis),
    Fault::Toggle(Outage::FailingSink),
    Fault::Toggle(Outage::BlockedLog),
];

/// What a soak has left behind, once the instance has shut down.
struct Outcome {
    proxy_requests: LoadTotals,
    /// The requests that the proxy and nginx have answered. nginx fails some others whenever it reloads.
    answered: u32,
    writer_kills: u32,
    nginx_worker_kills: u32,
    totals: Totals,
    dropped_log_lines: u32,
}

#[test]
fn totals_are_exact_under_random_faults() {
    let testbed = Testbed::new();
    let Outcome { proxy_requests, answered, totals, dropped_log_lines, .. } =
        soak(&testbed, &LOSSLESS_FAULTS);

    assert_eq!(proxy_requests.failed, 0);
    assert_eq!(totals.requests, [answered; 4]);
    assert!(totals.quota_used.is_none_or(|used| used == answered));
    let [llm_requests, billed_llm_requests] = totals.llm_requests;
    assert_eq!(billed_llm_requests, llm_requests);

    let proxied = proxy_requests.succeeded;
    let log_lines = || testbed.log.lines_read() + dropped_log_lines;
    wait_until("each request's line has been read or counted as dropped", || log_lines() >= proxied);
    assert_eq!(log_lines(), proxied);
}

#[test]
fn a_killed_writer_loses_only_its_last_requests_under_random_faults() {
    let kills = [Fault::KillWriter, Fault::KillWriter, Fault::KillNginxWorker];
    let faults = [LOSSLESS_FAULTS.as_slice(), &kills].concat();
    let Outcome { proxy_requests, answered, writer_kills, nginx_worker_kills, totals, .. } =
        soak(&Testbed::new(), &faults);

    // Killing a writer can cut off one request of every client.
    assert!(proxy_requests.failed <= writer_kills * CLIENTS);
    // A killed writer may have sent a response and not yet counted it. A writer has one thread here,
    // so that is at most one request for each kill. The same goes for a worker of nginx.
    let least = answered - writer_kills - nginx_worker_kills;
    assert!(totals.requests.iter().all(|count| (least..=answered).contains(count)));
    // The quota may still count the open requests of a writer that has just been killed.
    assert!(totals.quota_used.is_none_or(|used| (least..=answered + proxy_requests.failed).contains(&used)));
    let [llm_requests, billed_llm_requests] = totals.llm_requests;
    assert!(billed_llm_requests.abs_diff(llm_requests) <= writer_kills);
}

/// Runs an instance and an nginx through rounds of `faults`. Asserts that the zone leaks no space.
fn soak(testbed: &Testbed, faults: &[Fault]) -> Outcome {
    let seed = number_from_env("SOAK_SEED", 1);
    let duration = Duration::from_secs(number_from_env("SOAK_SECONDS", 12));
    let sandbox = &testbed.sandbox;
    let first_day = totals::today();
    let prometheus = testbed.start_prometheus();
    let instance = sandbox.start_configured();
    let lua_writers = LuaWriters::start(&sandbox.path("test.zone"));
    let proxy_load = sandbox.start_load(CLIENTS, request_target);
    let nginx_load = lua_writers.start_load();

    let mut injector = FaultInjector::new(testbed, &instance, &lua_writers, seed);
    let started = Instant::now();
    let scrape_count = scrape_while_repeating(sandbox, || {
        injector.run_round(faults, [&proxy_load, &nginx_load]);
        started.elapsed() < duration
    });
    injector.end_outages();
    let proxy_requests = proxy_load.finish();
    let nginx_requests = nginx_load.finish();
    let writer_kills = injector.count(Fault::KillWriter);
    let nginx_worker_kills = injector.count(Fault::KillNginxWorker);
    println!("seed {seed}: {:?}, {scrape_count} scrapes", injector.counts);
    println!("the proxy: {proxy_requests:?}, nginx: {nginx_requests:?}");

    lua_writers.nginx.quit();
    let totals = totals::collect(testbed, &prometheus, &first_day);
    instance.quit();

    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
    let dropped_log_lines = sandbox.dump().sum("shmeter_log_lines_dropped_total{log=\"access\"}") as u32;
    println!("counted {totals:?}, and dropped {dropped_log_lines} lines of the access log");
    assert!(totals.llm_requests[0] > 0);
    let answered = proxy_requests.succeeded + nginx_requests.succeeded;
    Outcome { proxy_requests, answered, writer_kills, nginx_worker_kills, totals, dropped_log_lines }
}

/// Calls `step` until it returns false, while another thread checks scrapes. Returns the number of scrapes.
fn scrape_while_repeating(sandbox: &Sandbox, mut step: impl FnMut() -> bool) -> u32 {
    let should_stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let scraper = scope.spawn(|| scrapes::check_scrapes(sandbox, &should_stop));
        // The scope waits for the scraper, so the scraper must be stopped even if a step panics.
        let outcome = catch_unwind(AssertUnwindSafe(|| while step() && !scraper.is_finished() {}));
        should_stop.store(true, Relaxed);
        outcome.unwrap();
        scraper.join().unwrap()
    })
}

fn number_from_env(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(value) => value.parse().unwrap(),
        Err(_) => default,
    }
}
