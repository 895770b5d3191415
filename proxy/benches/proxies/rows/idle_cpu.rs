//! Measures the CPU time that shmeter takes while it has millions of series, and gets no requests or scrapes.
//!
//! The time is that of all the processes together: the master, one writer and the reader.

use std::thread;
use std::time::{Duration, Instant};

use shmeter_test_kit::MockUpstream;

use super::push_memory::{SERIES_COUNT, start_with_series};
use crate::report::{Contender, Report, Target};
use crate::servers::{Server, Testbed};

/// How long the reader is given to catch up with the new series.
const SETTLING_TIME: Duration = Duration::from_secs(6);
const ROUND: Duration = Duration::from_secs(2);

pub fn run(report: &Report, testbed: &Testbed) {
    let row = format!("an idle proxy's CPU, {SERIES_COUNT} series");
    if !report.wants(&row) {
        return;
    }
    let upstream = MockUpstream::start(([127, 0, 0, 1], 0).into());
    let proxy = start_with_series(testbed, &upstream, "");
    thread::sleep(SETTLING_TIME);

    let contenders = vec![Contender::new("shmeter", || percent_of_core(&proxy))];
    report.compare(&row, "% of a core", Target::AtMost(1.0), contenders);
}

/// Sleeps for a round, and returns how much CPU time `proxy` has taken meanwhile.
fn percent_of_core(proxy: &Server) -> f64 {
    let began = Instant::now();
    let microseconds_before = proxy.cpu_microseconds();
    thread::sleep(ROUND);
    let microseconds = proxy.cpu_microseconds() - microseconds_before;
    100.0 * microseconds / began.elapsed().as_micros() as f64
}
