//! Each test here runs itself again in child processes, which take the part of writers.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shmeter::{Spec, Value};

use crate::*;

const SIZE: u64 = 8 * MB;
const WRITERS: u64 = 4;

/// In a child, the zone and the child's number. It returns once all its siblings have started.
fn as_writer() -> Option<(Metrics, u64)> {
    let metrics = Metrics::open(std::env::var_os("TEST_ZONE")?, SIZE).unwrap();
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    Some((metrics, std::env::var("TEST_WRITER").unwrap().parse().unwrap()))
}

fn start_writers(zone: &Fixture) -> Vec<Child> {
    let start = |number: u64| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]);
        command.env("TEST_ZONE", &zone.path).env("TEST_WRITER", number.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
    };
    let mut writers: Vec<Child> = (0..WRITERS).map(start).collect();
    writers.iter_mut().for_each(|writer| drop(writer.stdin.take()));
    writers
}

fn all_done(writers: &mut [Child]) -> bool {
    writers
        .iter_mut()
        .all(|writer| writer.try_wait().unwrap().inspect(|status| assert!(status.success())).is_some())
}

#[test]
fn racing_creators_leave_each_series_once_with_every_increment() {
    if let Some((metrics, _)) = as_writer() {
        let counter = metrics.counter(Spec::new("c").labels(["l"])).unwrap();
        return (0..10_000).for_each(|index| counter.inc([index.to_string()]));
    }
    let zone = Fixture::new(SIZE);
    let mut writers = start_writers(&zone);
    wait_until("the writers finish", || all_done(&mut writers));
    let series = samples(&zone.metrics, "c");
    assert_eq!(series.len(), 10_000);
    assert!(series.values().all(|&value| value == WRITERS as f64));
}

#[test]
fn writes_that_race_with_expiry_are_each_counted_once() {
    const EXPIRE: Duration = Duration::from_secs(1);
    const SERIES: u64 = 2000;
    const ROUNDS: u64 = 4;
    if let Some((metrics, number)) = as_writer() {
        let counter = metrics.counter(Spec::new("c").labels(["l"]).expire(EXPIRE)).unwrap();
        // Each series has its own pause between writes, from just under its expiry to just over.
        let mut writes: Vec<(Duration, u64)> = (0..SERIES * ROUNDS)
            .map(|write| (write / SERIES, write % SERIES))
            .map(|(round, index)| ((EXPIRE + Duration::from_micros(index * 20)) * round as u32, index))
            .collect();
        writes.sort();
        let began = Instant::now();
        for (at, index) in writes {
            std::thread::sleep(at.saturating_sub(began.elapsed()));
            counter.inc([format!("{}-{index}", number % 2)]);
        }
        return;
    }
    let zone = Fixture::new(SIZE);
    let (finals, removals) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (to_finals, to_removals) = (finals.clone(), removals.clone());
    let reclaim = Reclaim::new(&zone.metrics).interval(Duration::from_millis(10)).on_removed(move |series| {
        let Value::Counter(total) = series.value() else { panic!("not a counter") };
        to_finals.fetch_add(total as u64, Relaxed);
        to_removals.fetch_add(1, Relaxed);
    });
    let reclaiming = reclaim.spawn().unwrap();
    let mut writers = start_writers(&zone);
    wait_until("the writers finish", || {
        samples(&zone.metrics, "c");
        all_done(&mut writers)
    });
    drop(reclaiming);
    assert!(removals.load(Relaxed) > 0, "no write met the expiry");
    assert_eq!(finals.load(Relaxed) + sum(&zone.metrics, "c") as u64, WRITERS * SERIES * ROUNDS);
}

#[test]
fn what_a_killed_process_had_in_flight_goes_with_it() {
    if let Some((metrics, _)) = as_writer() {
        let open = metrics.in_flight(Spec::new("open")).unwrap();
        let _flights: Vec<_> = (0..50).map(|_| open.enter(())).collect();
        return std::thread::sleep(Duration::from_secs(120));
    }
    let zone = Fixture::new(SIZE);
    let mut writers = start_writers(&zone);
    wait_until("all are in flight", || sum(&zone.metrics, "open") == 200.0);
    while let Some(mut writer) = writers.pop() {
        writer.kill().unwrap();
        writer.wait().unwrap();
        assert_eq!(sum(&zone.metrics, "open"), 50.0 * writers.len() as f64);
    }
}
