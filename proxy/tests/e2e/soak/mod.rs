//! Soak tests: constant requests and scrapes, through a random mix of faults.
//!
//! Workers are killed and stopped, the instance is reloaded and upgraded, Redis is full, the sink fails and the
//! access log is blocked. In the end, every answered request must be in the zone, in the rows that the sink has
//! received and in the usage ledger, exactly once.
//!
//! The environment variable `SOAK_SECONDS` sets how long each test runs, and `SOAK_SEED` seeds its faults.

mod faults;
mod log_pipe;
mod scrapes;
mod testbed;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use shmeter_test_kit::{LoadTotals, wait_until};

use self::faults::{Fault, FaultInjector};
use self::testbed::{Outage, Testbed, request_target};
use crate::harness::{Sandbox, assert_contains};

const CLIENTS: u32 = 8;

/// The faults that may lose no request and no count.
const LOSSLESS_FAULTS: [Fault; 8] = [
    Fault::KillReader,
    Fault::StopWorker,
    Fault::StopWorker,
    Fault::Reload,
    Fault::Upgrade,
    Fault::Toggle(Outage::FullRedis),
    Fault::Toggle(Outage::FailingSink),
    Fault::Toggle(Outage::BlockedLog),
];

/// What a soak has left behind, once the instance has shut down.
struct Outcome {
    requests: LoadTotals,
    writer_kills: u32,
    /// The number of requests according to a counter, a histogram, a built-in metric and the usage ledger.
    counts: [u32; 4],
    dropped_log_lines: u32,
}

#[test]
fn totals_are_exact_under_random_faults() {
    let testbed = Testbed::new();
    let outcome = soak(&testbed, &LOSSLESS_FAULTS);
    let answered = outcome.requests.succeeded;

    assert_eq!(outcome.requests.failed, 0);
    assert_eq!(outcome.counts, [answered; 4]);
    let log_lines = || testbed.log.lines_read() + outcome.dropped_log_lines;
    wait_until("each request's line has been read or counted as dropped", || log_lines() >= answered);
    assert_eq!(log_lines(), answered);
}

#[test]
fn a_killed_writer_loses_only_its_last_requests_under_random_faults() {
    let faults = [LOSSLESS_FAULTS.as_slice(), &[Fault::KillWriter; 2]].concat();
    let Outcome { requests, writer_kills, counts, .. } = soak(&Testbed::new(), &faults);

    // Killing a writer can cut off one request of every client.
    assert!(requests.failed <= writer_kills * CLIENTS);
    // A killed writer may have sent a response and not yet counted it. A writer has one thread here,
    // so that is at most one request for each kill.
    let allowed_counts = requests.succeeded - writer_kills..=requests.succeeded;
    assert!(counts.iter().all(|count| allowed_counts.contains(count)));
}

/// Runs an instance through rounds of `faults`. Asserts that the sink receives exactly what the zone has
/// counted, and that the zone leaks no space.
fn soak(testbed: &Testbed, faults: &[Fault]) -> Outcome {
    let seed = number_from_env("SOAK_SEED", 1);
    let duration = Duration::from_secs(number_from_env("SOAK_SECONDS", 12));
    let sandbox = &testbed.sandbox;
    let first_day = today();
    let instance = sandbox.start_configured();
    let load = sandbox.start_load(CLIENTS, request_target);

    let mut injector = FaultInjector::new(testbed, &instance, seed);
    let started = Instant::now();
    let scrape_count = scrape_while_repeating(sandbox, || {
        injector.run_round(faults, &load);
        started.elapsed() < duration
    });
    injector.end_outages();
    let requests = load.finish();
    let writer_kills = injector.count(Fault::KillWriter);
    println!("seed {seed}: {:?}, {scrape_count} scrapes, {requests:?}", injector.counts);

    // A dump has the metrics as `shmeter dump` reads them from the zone's file, so it needs no reader.
    wait_until("the expiring series are reclaimed, and no connection is left", || {
        let dump = sandbox.dump();
        dump.with_prefix("brief_total").is_empty()
            && dump.with_prefix("open").is_empty()
            && dump.sum("shmeter_http_connections") == 0.0
    });
    let dump = sandbox.dump();
    let counter = dump.sum("lasting_total") as u32;
    let histogram = dump.sum("sizes_count") as u32;
    let built_in = dump.sum("shmeter_http_requests_total") as u32;
    testbed.sink.wait_for_exactly("the counter's rows", counter, |rows| rows.sum("lasting_total", "value"));
    testbed.sink.wait_for_exactly("the histogram's rows", histogram, |rows| rows.sum("sizes", "count"));
    let days = BTreeSet::from([first_day, today()]);
    let ledger = days.iter().map(|day| requests_in_ledger(sandbox, day)).sum();
    instance.quit();

    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
    let counts = [counter, histogram, built_in, ledger];
    let dropped_log_lines = sandbox.dump().sum("shmeter_log_lines_dropped_total{log=\"access\"}") as u32;
    println!("counted {counts:?}, and dropped {dropped_log_lines} lines of the access log");
    Outcome { requests, writer_kills, counts, dropped_log_lines }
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

/// Adds up all tenants' requests on `day`. The instance flushes its pending usage before it answers.
fn requests_in_ledger(sandbox: &Sandbox, day: &str) -> u32 {
    let page = sandbox.api(&format!("usage?day={day}"));
    let tenants = page["tenants"].as_array().unwrap_or_else(|| panic!("{page}"));
    tenants.iter().map(|tenant| tenant["flows"]["requests"].as_u64().unwrap() as u32).sum()
}

/// Returns the UTC day, as `YYYY-MM-DD`.
fn today() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%d").to_string()
}

fn number_from_env(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(value) => value.parse().unwrap(),
        Err(_) => default,
    }
}
