//! Load, churn and scrapes, while processes are killed, stopped and reloaded.
//!
//! `SOAK_SECONDS` and `SOAK_SEED` set its length and its faults.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shmeter_test_kit::*;

use crate::harness::*;

const CLIENTS: u32 = 8;
const LASTING: [&str; 4] =
    ["lasting_total", "sizes_", "shmeter_http_requests_total", "shmeter_http_request_duration"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn configure(sandbox: &Sandbox, round: u32) {
    let metrics = format!(
        "reclaim_interval 50ms;
        counter lasting_total {{ label tenant $arg_tenant; }}
        histogram sizes {{ value $arg_tenant; label tenant $arg_tenant; }}
        counter brief_total {{ label id $arg_id; expire 200ms; }}
        gauge open {{ in_flight; label id $arg_id; expire 100ms; }}
        histogram shifting {{ value 1; label tenant $arg_tenant; buckets {round}; }}"
    );
    sandbox.configure(TestConf {
        zone: "16m",
        writers: 2 + round % 3,
        top: "reader_processes 2;",
        metrics: &metrics,
        ..DEFAULT_CONF
    });
}

/// Scrapes until `done`, checking that each is valid and that nothing lasting went down.
fn watch(sandbox: &Sandbox, done: &AtomicBool) -> u32 {
    let (mut highest, mut scrapes) = (BTreeMap::<String, f64>::new(), 0);
    while !done.load(Relaxed) {
        // A reader may be killed in the middle of its reply.
        let Ok(response) =
            Client::new(sandbox.address(METRICS_PORT)).try_request("GET", "/metrics", &[], b"")
        else {
            continue;
        };
        assert_eq!(response.status, 200);
        let scrape = ParsedScrape::parse(&response.text());
        for (series, before) in &highest {
            assert!(scrape.get(series) >= *before, "{series} went down from {before}");
        }
        highest = LASTING
            .iter()
            .flat_map(|start| scrape.with_prefix(start))
            .map(|(series, value)| (series.into(), value))
            .collect();
        scrapes += 1;
        std::thread::sleep(Duration::from_millis(20));
    }
    scrapes
}

#[test]
fn nothing_is_lost_under_random_faults() {
    let (seed, length) = (setting("SOAK_SEED", 1), Duration::from_secs(setting("SOAK_SECONDS", 15)));
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
    configure(&sandbox, 0);
    let instance = Instance::start(&sandbox, sandbox.command(&[]));
    let load = Load::start(sandbox.address(PROXY_PORT), CLIENTS, |number| {
        format!("/?tenant={}&id={number:0width$}", number % 50, width = (number % 150) as usize)
    });
    let is_writer = |pid: u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"writer\0"))
    };
    let (mut writer_kills, mut reader_kills, mut stops, mut reloads) = (0, 0, 0, 0);
    let (done, began) = (AtomicBool::new(false), Instant::now());
    let scrapes = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| watch(&sandbox, &done));
        let faults = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            while began.elapsed() < length && !watcher.is_finished() {
                load.wait_for_progress();
                std::thread::sleep(Duration::from_millis(random.u64(..300)));
                let victim = random.choice(instance.children()).unwrap();
                match random.u8(..5) {
                    0 | 1 => {
                        *if is_writer(victim) { &mut writer_kills } else { &mut reader_kills } += 1;
                        send_signal(victim, Signal::KILL);
                    }
                    2 | 3 => {
                        send_signal(victim, Signal::STOP);
                        std::thread::sleep(Duration::from_millis(random.u64(..400)));
                        send_signal(victim, Signal::CONT);
                        stops += 1;
                    }
                    _ => {
                        reloads += 1;
                        configure(&sandbox, reloads);
                        sandbox.run(&["-s", "reload"]);
                    }
                }
            }
        }));
        done.store(true, Relaxed);
        faults.unwrap();
        watcher.join().unwrap()
    });
    let LoadTotals { succeeded: answered, failed } = load.finish();
    wait_until("the churn is reclaimed", || {
        let dump = sandbox.dump();
        dump.with_prefix("brief_total").is_empty()
            && dump.with_prefix("open").is_empty()
            && dump.sum("shmeter_http_connections") == 0.0
    });
    instance.quit();

    // A killed writer may have sent a response and not yet counted it. It has one thread, so one.
    let dump = sandbox.dump();
    let totals =
        ["lasting_total", "sizes_count", "shmeter_http_requests_total"].map(|start| dump.sum(start) as u32);
    let faults = writer_kills + reader_kills + stops + reloads;
    println!(
        "seed {seed}: {faults} faults ({writer_kills} writers and {reader_kills} readers killed, {stops} stops, {reloads} reloads), \
        {scrapes} scrapes, {answered} requests answered, {failed} cut off, and {totals:?} counted"
    );
    assert!(failed <= writer_kills * CLIENTS);
    assert!(totals.iter().all(|total| (answered - writer_kills..=answered).contains(total)));
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
}
