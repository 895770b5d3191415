//! Several processes writing to one zone at the same time.
//!
//! Each test starts copies of this test program that run only that same test. In those children,
//! [`Writer::in_child_process`] returns a writer, and the test does the writer's work and returns. In the
//! parent, the test checks the result.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shmeter::{Metrics, Reclaim, Removed, Spec, Value};
use shmeter_test_kit::{KillOnDrop, wait_until};

use crate::helpers::{MB, TempZone, samples, sum};

const ZONE_SIZE: u64 = 8 * MB;
const WRITER_COUNT: u64 = 4;

/// What a child process needs to play the part of a writer.
struct Writer {
    metrics: Metrics,
    /// This child's number, from 0.
    number: u64,
}

impl Writer {
    /// In a child process, opens the zone and waits until all the children have started. In the parent,
    /// returns `None`.
    fn in_child_process() -> Option<Writer> {
        let zone_path = std::env::var_os("TEST_ZONE")?;
        let metrics = Metrics::open(zone_path, ZONE_SIZE).unwrap();
        let number = std::env::var("TEST_WRITER").unwrap().parse().unwrap();
        // The parent gives the signal to start by closing the standard input of every child.
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        Some(Writer { metrics, number })
    }
}

/// Runs the current test in [`WRITER_COUNT`] child processes, and lets them all start writing at once.
fn start_writers(zone: &TempZone) -> Vec<KillOnDrop> {
    // The test harness names each thread after the test that it runs.
    let thread = std::thread::current();
    let test_name = thread.name().unwrap();

    let mut writers = Vec::new();
    for number in 0..WRITER_COUNT {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test_name]);
        command.env("TEST_ZONE", &zone.path).env("TEST_WRITER", number.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        writers.push(KillOnDrop::spawn(&mut command));
    }
    for writer in &mut writers {
        // Dropping the pipe closes it.
        writer.stdin = None;
    }
    writers
}

/// Returns whether every writer has exited, and panics on finding one that failed.
fn have_all_succeeded(writers: &mut [KillOnDrop]) -> bool {
    for writer in writers {
        let Some(status) = writer.try_wait().unwrap() else {
            return false;
        };
        assert!(status.success(), "a writer ended with {status}");
    }
    true
}

#[test]
fn processes_that_race_to_create_a_series_share_it_and_lose_no_increment() {
    if let Some(writer) = Writer::in_child_process() {
        let counter = writer.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
        for index in 0..10_000 {
            counter.inc([index.to_string()]);
        }
        return;
    }

    let zone = TempZone::new(ZONE_SIZE);
    let mut writers = start_writers(&zone);
    wait_until("the writers finish", || have_all_succeeded(&mut writers));

    let series = samples(&zone.metrics, "c");
    assert_eq!(series.len(), 10_000);
    assert!(series.values().all(|&value| value == WRITER_COUNT as f64));
}

const RACING_SERIES: u64 = 2000;
const WRITES_PER_SERIES: u32 = 4;

/// Writes to each of [`RACING_SERIES`] series at about the moment when that series expires.
///
/// Each series has its own pause between writes. The pauses run from the expiry time to 40 ms more, so some
/// writes arrive just before their series is removed, and others just after.
fn write_around_expiry(writer: &Writer) {
    const EXPIRE: Duration = Duration::from_secs(1);
    let counter = writer.metrics.counter(Spec::new("c").labels(["l"]).expire(EXPIRE)).unwrap();

    let mut schedule = Vec::new();
    for series in 0..RACING_SERIES {
        // Steps of 20 microseconds spread the 2,000 series' pauses over those 40 ms.
        let pause = EXPIRE + Duration::from_micros(series * 20);
        for round in 0..WRITES_PER_SERIES {
            schedule.push((pause * round, series));
        }
    }
    schedule.sort();

    // The four writers form two pairs, each with its own series. The two writers of a pair also race with
    // each other to create a series again after it has expired.
    let pair = writer.number % 2;
    let start = Instant::now();
    for (due, series) in schedule {
        std::thread::sleep(due.saturating_sub(start.elapsed()));
        counter.inc([format!("{pair}-{series}")]);
    }
}

/// The expired series that the reclaim thread has removed.
#[derive(Default)]
struct Removals {
    series_count: AtomicU64,
    /// The sum of the series' final values.
    total: AtomicU64,
}

impl Removals {
    fn add(&self, series: Removed<'_>) {
        let Value::Counter(value) = series.value() else {
            panic!("{} is not a counter", series.metric());
        };
        self.total.fetch_add(value as u64, Relaxed);
        self.series_count.fetch_add(1, Relaxed);
    }
}

#[test]
fn writes_that_race_with_expiry_are_each_counted_once() {
    if let Some(writer) = Writer::in_child_process() {
        write_around_expiry(&writer);
        return;
    }

    let zone = TempZone::new(ZONE_SIZE);
    let removals = Arc::new(Removals::default());
    let removals_for_callback = Arc::clone(&removals);
    let reclaim_handle = Reclaim::new(&zone.metrics)
        .interval(Duration::from_millis(10))
        .on_removed(move |series| removals_for_callback.add(series))
        .spawn()
        .unwrap();

    let mut writers = start_writers(&zone);
    wait_until("the writers finish", || {
        // This panics if a scrape during the race has any series twice.
        samples(&zone.metrics, "c");
        have_all_succeeded(&mut writers)
    });
    drop(reclaim_handle);

    assert!(removals.series_count.load(Relaxed) > 0, "no series expired");
    let removed_total = removals.total.load(Relaxed);
    let live_total = sum(&zone.metrics, "c") as u64;
    assert_eq!(removed_total + live_total, WRITER_COUNT * RACING_SERIES * u64::from(WRITES_PER_SERIES));
}

#[test]
fn an_in_flight_gauge_drops_by_what_a_killed_process_held() {
    if let Some(writer) = Writer::in_child_process() {
        let in_flight = writer.metrics.in_flight(Spec::new("open")).unwrap();
        // Each guard adds 1 to the gauge for as long as the guard lives.
        let _guards: Vec<_> = (0..50).map(|_| in_flight.enter(())).collect();
        // The parent kills this process long before the sleep ends.
        std::thread::sleep(Duration::from_secs(120));
        return;
    }

    let zone = TempZone::new(ZONE_SIZE);
    let mut writers = start_writers(&zone);
    wait_until("every writer holds its 50", || sum(&zone.metrics, "open") == 200.0);
    while let Some(mut writer) = writers.pop() {
        writer.kill().unwrap();
        writer.wait().unwrap();
        assert_eq!(sum(&zone.metrics, "open"), 50.0 * writers.len() as f64);
    }
}
