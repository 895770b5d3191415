//! A soak test: constant requests and scrapes, while random workers are killed or stopped and the
//! conf is reloaded. Every answered request must be counted, except that a killed writer may have answered
//! one request without counting it.
//!
//! The environment variable `SOAK_SECONDS` sets how long it runs, and `SOAK_SEED` seeds its faults.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use shmeter_test_kit::{ParsedScrape, Signal, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, assert_contains};

const CLIENTS: u32 = 8;

/// The pause between scrapes, which leaves the machine time for the requests.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(20);

/// The prefixes of the series that neither expire nor change with a reload, and so may never go down.
const LASTING_SERIES: [&str; 4] =
    ["lasting_total", "sizes_", "shmeter_http_requests_total", "shmeter_http_request_duration"];

fn number_from_env(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(value) => value.parse().unwrap(),
        Err(_) => default,
    }
}

/// Writes the conf that is in force after `reload_count` reloads. Each reload changes the number of
/// writers, and the buckets of the histogram `shifting`. Every request creates a series of `brief_total`
/// and of `open`, which soon expire.
fn configure(sandbox: &Sandbox, reload_count: u32) {
    let metrics = format!(
        "reclaim_interval 50ms;
        counter lasting_total {{ label tenant $arg_tenant; }}
        histogram sizes {{ value $arg_tenant; label tenant $arg_tenant; }}
        counter brief_total {{ label id $arg_id; expire 200ms; }}
        gauge open {{ in_flight; label id $arg_id; expire 100ms; }}
        histogram shifting {{ value 1; label tenant $arg_tenant; buckets {reload_count}; }}"
    );
    sandbox.configure(TestConf {
        zone: "16m",
        writers: 2 + reload_count % 3,
        top: "reader_processes 2;",
        metrics: &metrics,
        ..DEFAULT_CONF
    });
}

/// Returns a target with one of 50 tenants, and a new id. The ids are padded to varying lengths, so
/// that their series take blocks of many sizes in the zone.
fn request_target(number: u32) -> String {
    let tenant = number % 50;
    let id_width = (number % 150) as usize;
    format!("/?tenant={tenant}&id={number:0id_width$}")
}

/// Scrapes until `should_stop` is set, and returns the number of scrapes. Asserts that each scrape passes the
/// checks of `ParsedScrape::parse`, and that none of the [`LASTING_SERIES`] has gone down or disappeared.
fn check_scrapes(sandbox: &Sandbox, should_stop: &AtomicBool) -> u32 {
    let mut previous_values: BTreeMap<String, f64> = BTreeMap::new();
    let mut scrape_count = 0;
    while !should_stop.load(Relaxed) {
        // A reader may be killed in the middle of its response.
        let Ok(response) = sandbox.reader_client().try_request("GET", "/metrics", &[], b"") else {
            continue;
        };
        assert_eq!(response.status, 200);
        let scrape = ParsedScrape::parse(&response.text());
        for (series, previous) in &previous_values {
            assert!(scrape.get(series) >= *previous, "{series} went down from {previous}");
        }
        for prefix in LASTING_SERIES {
            for (series, value) in scrape.with_prefix(prefix) {
                previous_values.insert(series.to_owned(), value);
            }
        }
        scrape_count += 1;
        std::thread::sleep(SCRAPE_INTERVAL);
    }
    scrape_count
}

/// How many faults of each kind the test has caused.
#[derive(Debug, Default)]
struct FaultCounts {
    writer_kills: u32,
    reader_kills: u32,
    stops: u32,
    reloads: u32,
}

/// Tells a writer from a reader by its command line. The status API would not list an old worker that is
/// finishing its requests after a reload.
fn is_writer(pid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|arguments| arguments.ends_with(b"writer\0"))
}

/// Waits for a random time, and then kills a worker, stops one for a while, or reloads the conf.
fn cause_a_fault(
    sandbox: &Sandbox,
    instance: &Instance,
    random: &mut fastrand::Rng,
    counts: &mut FaultCounts,
) {
    std::thread::sleep(Duration::from_millis(random.u64(..300)));
    let victim = random.choice(instance.children()).unwrap();
    // Of five faults, on average two are kills, two are stops and one is a reload.
    match random.u8(..5) {
        0 | 1 => {
            if is_writer(victim) {
                counts.writer_kills += 1;
            } else {
                counts.reader_kills += 1;
            }
            send_signal(victim, Signal::KILL);
        }
        2 | 3 => {
            counts.stops += 1;
            send_signal(victim, Signal::STOP);
            std::thread::sleep(Duration::from_millis(random.u64(..400)));
            send_signal(victim, Signal::CONT);
        }
        _ => {
            counts.reloads += 1;
            configure(sandbox, counts.reloads);
            sandbox.run(&["-s", "reload"]);
        }
    }
}

#[test]
fn nothing_is_lost_under_random_faults() {
    let seed = number_from_env("SOAK_SEED", 1);
    let duration = Duration::from_secs(number_from_env("SOAK_SECONDS", 15));
    let mut random = fastrand::Rng::with_seed(seed);
    let sandbox = Sandbox::new();
    configure(&sandbox, 0);
    let instance = sandbox.start_configured();
    let load = sandbox.start_load(CLIENTS, request_target);

    let mut faults = FaultCounts::default();
    let should_stop = AtomicBool::new(false);
    let started = Instant::now();
    let scrape_count = std::thread::scope(|scope| {
        let scraper = scope.spawn(|| check_scrapes(&sandbox, &should_stop));
        // The scope waits for the scraper, so the scraper must be stopped even if a fault panics.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while started.elapsed() < duration && !scraper.is_finished() {
                load.wait_for_progress();
                cause_a_fault(&sandbox, &instance, &mut random, &mut faults);
            }
        }));
        should_stop.store(true, Relaxed);
        outcome.unwrap();
        scraper.join().unwrap()
    });

    let totals = load.finish();
    // A dump has the metrics as `shmeter dump` reads them from the zone's file, so it needs no reader.
    wait_until("the expiring series are reclaimed, and no connection is left", || {
        let dump = sandbox.dump();
        dump.with_prefix("brief_total").is_empty()
            && dump.with_prefix("open").is_empty()
            && dump.sum("shmeter_http_connections") == 0.0
    });
    instance.quit();

    let dump = sandbox.dump();
    let counts =
        ["lasting_total", "sizes_count", "shmeter_http_requests_total"].map(|prefix| dump.sum(prefix) as u32);
    println!("seed {seed}: {faults:?}, {scrape_count} scrapes, {totals:?}, counted {counts:?}");

    // Killing a writer can cut off one request of every client.
    assert!(totals.failed <= faults.writer_kills * CLIENTS);
    // A killed writer may have sent a response and not yet counted it. A writer has one thread here,
    // so that is at most one request for each kill.
    let allowed_counts = totals.succeeded - faults.writer_kills..=totals.succeeded;
    assert!(counts.iter().all(|count| allowed_counts.contains(count)));
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
}
