//! Measures what series cost in memory, both in the shared zone and in a process's *private* memory, which is
//! its heap and stacks. [`Probe`] takes each figure for private memory in a fresh process.
//!
//! The *peers* are the libraries that shmeter is compared with. A *row* is one line of the report, and its
//! `Target` is the result that the project aims at. Missing a target fails nothing. `SMALL`, `LARGE` and
//! `HUGE` are numbers of series, and `HUGE` is ten times `LARGE`.

use crate::fixtures::{HUGE, LARGE, SMALL, labels_of, new_zone, spec};
use crate::memory_probe::{CHURN_ROUNDS, ChurnPeaks, EARLY_CHURN_ROUNDS, Library, Probe};
use crate::report::{Contender, Report, Samples, Target};

const BYTES_PER_KB: f64 = 1e3;
const BYTES_PER_MB: f64 = 1e6;

pub fn run(report: &Report) {
    memory_per_series(report);
    writer_private_memory(report);
    smallest_zone_at_scale(report);
    reader_private_memory(report);
    churn(report);
}

/// Compares shmeter's whole zone with the growth of the peers' heaps.
fn memory_per_series(report: &Report) {
    let row = format!("memory per series, {LARGE} series");
    if !report.wants(&row) {
        return;
    }
    let series_count = LARGE as f64;
    let contenders = vec![
        Contender::new("shmeter", || smallest_zone_bytes(LARGE) / series_count),
        Contender::new("prometheus", || writer_growth_bytes(Library::Prometheus) / series_count),
        Contender::new("prometheus-client", || writer_growth_bytes(Library::PrometheusClient) / series_count),
        Contender::new("measured", || writer_growth_bytes(Library::Measured) / series_count),
    ];
    report.compare(&row, "bytes", Target::AtMost(96.0), contenders);
}

fn writer_private_memory(report: &Report) {
    let row = format!("a writer's private memory, {LARGE} series less {SMALL}");
    if !report.wants(&row) {
        return;
    }
    let contenders = vec![
        Contender::new("shmeter", || writer_growth_bytes(Library::Shmeter) / BYTES_PER_MB),
        Contender::new("prometheus", || writer_growth_bytes(Library::Prometheus) / BYTES_PER_MB),
        Contender::new("prometheus-client", || writer_growth_bytes(Library::PrometheusClient) / BYTES_PER_MB),
        Contender::new("measured", || writer_growth_bytes(Library::Measured) / BYTES_PER_MB),
    ];
    report.compare(&row, "MB", Target::AtMost(1.0), contenders);
}

fn smallest_zone_at_scale(report: &Report) {
    let row = format!("smallest zone, {HUGE} series");
    if report.wants(&row) {
        // Ten times the series should need at most twelve times the zone.
        report.record(&row, "MB", Target::RatioAtMost(12.0), megabytes_at_two_scales(smallest_zone_bytes));
    }
}

fn reader_private_memory(report: &Report) {
    let row = format!("a reader's private memory, {HUGE} series");
    if report.wants(&row) {
        let peak_bytes = |series_count| Probe::Reader { series_count }.run_in_new_process();
        report.record(&row, "MB", Target::AtMost(20.0), megabytes_at_two_scales(peak_bytes));
    }
}

/// Measures whether memory stays level when series keep being created and expiring. The peaks after all the
/// rounds should be at most 1.1 times the peaks after the early rounds.
fn churn(report: &Report) {
    if !report.wants("churn") {
        return;
    }
    let [early, late]: [ChurnPeaks; 2] = Probe::Churn.run_in_new_process();
    let record = |what: &str, unit: &str, peak_of: fn(&ChurnPeaks) -> f64| {
        let row = format!("churn, peak after {CHURN_ROUNDS} rounds: {what}");
        let samples = vec![
            Samples::new("shmeter", vec![peak_of(&late)]),
            Samples::new(&format!("after {EARLY_CHURN_ROUNDS}"), vec![peak_of(&early)]),
        ];
        report.record(&row, unit, Target::RatioAtMost(1.1), samples);
    };
    record("listed", "series", |peaks| peaks.scraped_series as f64);
    record("zone in use", "kB", |peaks| peaks.zone_bytes as f64 / BYTES_PER_KB);
    record("private memory", "kB", |peaks| peaks.private_bytes as f64 / BYTES_PER_KB);
}

/// Measures a size with [`HUGE`] and with [`LARGE`] series. Sizes do not vary, so each is measured once.
fn megabytes_at_two_scales(bytes_with: impl Fn(usize) -> f64) -> Vec<Samples> {
    vec![
        Samples::new("shmeter", vec![bytes_with(HUGE) / BYTES_PER_MB]),
        Samples::new(&format!("with {LARGE}"), vec![bytes_with(LARGE) / BYTES_PER_MB]),
    ]
}

/// Returns how much more private memory a writer has with [`LARGE`] series than with [`SMALL`].
fn writer_growth_bytes(library: Library) -> f64 {
    let with_large: f64 = Probe::Writer { library, series_count: LARGE }.run_in_new_process();
    let with_small: f64 = Probe::Writer { library, series_count: SMALL }.run_in_new_process();
    with_large - with_small
}

/// Returns the size of the smallest zone that holds `series_count` counters. That is the whole file, with its
/// index and reserves. The search goes up in steps of 1 MiB for every [`LARGE`] series.
fn smallest_zone_bytes(series_count: usize) -> f64 {
    let step_mebibytes = (series_count / LARGE) as u64;
    // Each series takes a record of 64 bytes in the zone. `LARGE` is 200,000, so its records alone take
    // 12.2 MiB, and the search need not start below 12 steps.
    let mut mebibytes = 12 * step_mebibytes;
    while !zone_holds(mebibytes, series_count) {
        mebibytes += step_mebibytes;
    }
    (mebibytes << 20) as f64
}

fn zone_holds(mebibytes: u64, series_count: usize) -> bool {
    let counter = new_zone(mebibytes).counter(spec()).unwrap();
    for series_number in 0..series_count {
        let (tenant, status) = labels_of(series_number);
        let label_values = [tenant.as_str(), status];
        counter.inc(label_values);
        // A full zone does not create the series.
        if counter.get(label_values).is_none() {
            return false;
        }
    }
    true
}
