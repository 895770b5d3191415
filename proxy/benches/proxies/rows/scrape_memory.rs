//! Measures how the memory of shmeter's reader, the process that serves scrapes, grows with the number of
//! series.

use std::time::Duration;

use shmeter::Spec;

use crate::report::{Contender, Report, Target};
use crate::servers::shmeter::{Settings, open_zone, start};
use crate::servers::{Server, Testbed, Upstream};

const LARGE_SERIES_COUNT: usize = 2_000_000;
const SMALL_SERIES_COUNT: usize = 200_000;

/// How often the reader's memory is read during a scrape.
const SAMPLING_INTERVAL: Duration = Duration::from_millis(2);

pub fn run(report: &Report, testbed: &Testbed) {
    let row = format!("the reader's private memory in a scrape, {LARGE_SERIES_COUNT} series");
    if !report.wants(&row) {
        return;
    }
    let upstream = Upstream::start();
    let large = start_with_series(testbed, &upstream, LARGE_SERIES_COUNT);
    let small = start_with_series(testbed, &upstream, SMALL_SERIES_COUNT);
    let contenders = vec![
        Contender::new("shmeter", || peak_megabytes_in_scrape(&large, LARGE_SERIES_COUNT)),
        Contender::new(&format!("with {SMALL_SERIES_COUNT}"), || {
            peak_megabytes_in_scrape(&small, SMALL_SERIES_COUNT)
        }),
    ];
    // The target is that ten times as many series take at most twice the memory.
    report.compare(&row, "MB", Target::RatioAtMost(2.0), contenders);
}

/// Starts shmeter with a counter that has `series_count` series, each with the value 1.
fn start_with_series(testbed: &Testbed, upstream: &Upstream, series_count: usize) -> Server {
    let settings = Settings {
        zone_mebibytes: 192,
        metrics: "counter tenants_total { label tenant $http_x_tenant; max_series off; }".into(),
        ..Settings::builtin_metrics()
    };
    let proxy = start(testbed, upstream.address(), &settings);

    // The series are written straight into the running proxy's zone, without sending it any requests.
    let spec = Spec::new("tenants_total").labels(["tenant"]).max_series(None);
    let counter = open_zone(&proxy, &settings).counter(spec).unwrap();
    for number in 0..series_count {
        counter.inc([format!("tenant-{number}")]);
    }
    proxy
}

/// Scrapes the proxy once, and returns the peak of private memory in its largest process, which is the
/// reader. Private memory is resident memory without mapped files, so it leaves out the zone.
fn peak_megabytes_in_scrape(proxy: &Server, series_count: usize) -> f64 {
    std::thread::scope(|scope| {
        let scrape = scope.spawn(|| proxy.sum_of_series("tenants_total"));
        let mut peak_bytes = 0;
        while !scrape.is_finished() {
            peak_bytes = peak_bytes.max(proxy.largest_private_bytes());
            std::thread::sleep(SAMPLING_INTERVAL);
        }
        assert_eq!(scrape.join().unwrap(), series_count);
        peak_bytes as f64 / 1e6
    })
}
