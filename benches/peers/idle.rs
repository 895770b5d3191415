//! Measures the CPU time that a reader takes while nothing writes to its zone, and nothing scrapes it.

use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use shmeter::{Flush, Reclaim, store};

use crate::fixtures::{increment_series, new_zone, spec};
use crate::report::{Contender, Report, Target};

const SERIES_COUNT: usize = 4_000_000;
const ZONE_MEBIBYTES: u64 = 384;

/// How long a new reader is given for its first passes over the zone, which visit every series.
const SETTLING_TIME: Duration = Duration::from_secs(3);
/// The length of a round, which is the time of two passes.
const ROUND: Duration = Duration::from_millis(1800);

pub fn run(report: &Report) {
    let row = format!("an idle reader's CPU, {SERIES_COUNT} series");
    if !report.wants(&row) {
        return;
    }
    let zone = new_zone(ZONE_MEBIBYTES);
    increment_series(&zone.counter(spec()).unwrap(), 0..SERIES_COUNT);
    let flush = Flush::new(store::open("memory", "bench").unwrap());
    let _reclaim = Reclaim::new(&zone).flush(flush).spawn().unwrap();
    thread::sleep(SETTLING_TIME);

    let contenders = vec![Contender::new("shmeter", percent_of_core_while_sleeping)];
    report.compare(&row, "% of a core", Target::AtMost(1.0), contenders);
}

/// Sleeps for a round, and returns how much CPU time this process's other threads have taken meanwhile.
fn percent_of_core_while_sleeping() -> f64 {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let began = Instant::now();
    let cpu_time_before = cpu_time();
    thread::sleep(ROUND);
    100.0 * (cpu_time() - cpu_time_before).div_duration_f64(began.elapsed())
}
