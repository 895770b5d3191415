//! The reader's memory while it serves a scrape.

use std::time::Duration;

use shmeter::{Metrics, Spec};

use crate::contestants::{self, Running};
use crate::report::{Report, Target};

const SIZES: [usize; 2] = [2_000_000, 200_000];

/// In MB, of whichever of its processes has the most.
fn private_memory(proxy: &Running) -> f64 {
    let of = |thread: std::path::PathBuf| {
        let thread_id = thread.file_name()?.to_str()?.parse().ok()?;
        shmeter_test_kit::try_private_memory(thread_id)
    };
    proxy.threads().into_iter().filter_map(of).max().unwrap_or(0) as f64 / 1e6
}

fn peak(proxy: &Running, series: usize) -> f64 {
    std::thread::scope(|scope| {
        let (scrape, mut peak) = (scope.spawn(|| proxy.sum("tenants_total")), 0.0);
        while !scrape.is_finished() {
            peak = private_memory(proxy).max(peak);
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(scrape.join().unwrap(), series);
        peak
    })
}

pub fn of_a_scrape(report: &Report, upstream: &Running) {
    let row = format!("the reader's private memory in a scrape, {} series", SIZES[0]);
    if !report.wants(&row) {
        return;
    }
    let [mut most, mut many] = SIZES.map(|series| {
        let declared = "counter tenants_total { label tenant $http_x_tenant; max_series off; }";
        let proxy = contestants::shmeter(upstream, 1, 192, declared);
        let spec = Spec::new("tenants_total").labels(["tenant"]).max_series(None);
        let counter = Metrics::open(proxy.path("zone"), 192 << 20).unwrap().counter(spec).unwrap();
        (0..series).for_each(|number| counter.inc([format!("tenant-{number}")]));
        move || peak(&proxy, series)
    });
    let fewer = format!("with {}", SIZES[1]);
    report.compare(&row, "MB", Target::RatioAtMost(2.0), &mut [("shmeter", &mut most), (&fewer, &mut many)]);
}
