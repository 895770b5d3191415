//! Measures the memory of shmeter's reader while it pushes millions of series, or writes them as protobuf.
//!
//! Each round gives a sample from a new reader, which a reload starts. A reader that had done the work before might
//! still hold the memory.

use std::process::Command;
use std::time::Duration;

use shmeter::{Metrics, Spec};
use shmeter_test_kit::{MockUpstream, stdout_of, wait_until};

use crate::report::{Contender, Report, Target};
use crate::servers::shmeter::{Settings, open_zone, start};
use crate::servers::{Server, Testbed};

pub(super) const SERIES_COUNT: usize = 4_000_000;
const ZONE_MEBIBYTES: u64 = 384;
const TARGET: Target = Target::AtMost(64.0);

/// How often the reader's memory is read.
const SAMPLING_INTERVAL: Duration = Duration::from_millis(2);
const PROTOBUF: &str =
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";

pub fn run(report: &Report, testbed: &Testbed) {
    let row = |work: &str| format!("the reader's private memory in {work}, {SERIES_COUNT} series");
    // The mock answers 200 to whatever it is sent, or to a request for `/status/503` with that status.
    let receiver = MockUpstream::start(([127, 0, 0, 1], 0).into());
    let address = receiver.address();

    let scrape_row = row("a protobuf scrape");
    if report.wants(&scrape_row) {
        let proxy = start_with_series(testbed, &receiver, "");
        let measure = || {
            reload(testbed, &proxy);
            peak_mebibytes_during(&proxy, || scrape_protobuf(&proxy))
        };
        report.compare(&scrape_row, "MiB", TARGET, vec![Contender::new("shmeter", measure)]);
    }

    let pushes = [
        ("a push by remote write", format!("push remote_write http://{address}/ every=1h;")),
        ("a push by OTLP", format!("push otlp http://{address}/ every=1h;")),
        (
            "a push beside a dead target",
            format!("push otlp http://{address}/ every=1h; push remote_write http://{address}/status/503;"),
        ),
    ];
    for (work, directives) in pushes {
        if !report.wants(&row(work)) {
            continue;
        }
        let proxy = start_with_series(testbed, &receiver, &directives);
        let measure = || peak_mebibytes_in_push(testbed, &proxy, &address.to_string());
        report.compare(&row(work), "MiB", TARGET, vec![Contender::new("shmeter", measure)]);
    }
}

/// Starts shmeter with `directives` in its `metrics` block, and fills one counter with series.
pub(super) fn start_with_series(testbed: &Testbed, upstream: &MockUpstream, directives: &str) -> Server {
    let settings = Settings {
        zone_mebibytes: ZONE_MEBIBYTES,
        metrics: format!(
            "counter tenants_total {{ label tenant $http_x_tenant; max_series off; }} {directives}"
        ),
        ..Settings::builtin_metrics()
    };
    let proxy = start(testbed, upstream.address(), &settings);
    let spec = Spec::new("tenants_total").labels(["tenant"]).max_series(None);
    let counter = open_zone(&proxy, &settings).counter(spec).unwrap();
    for number in 0..SERIES_COUNT {
        counter.inc([format!("tenant-{number}")]);
    }
    proxy
}

fn reload(testbed: &Testbed, proxy: &Server) {
    stdout_of(Command::new(&testbed.shmeter).arg("-c").arg(proxy.path("conf")).args(["-s", "reload"]));
}

fn scrape_protobuf(proxy: &Server) {
    let request = ureq::get(format!("http://{}/metrics", proxy.addresses.metrics)).header("accept", PROTOBUF);
    let response = request.config().proxy(None).build().call().unwrap();
    let bytes = std::io::copy(&mut response.into_body().into_reader(), &mut std::io::sink()).unwrap();
    // The labels alone take more than 20 bytes for each series.
    assert!(bytes > 20 * SERIES_COUNT as u64, "the scrape has only {bytes} bytes");
}

/// Has a new reader make its first push, and returns its peak of memory until the target called `target` has
/// accepted every series.
fn peak_mebibytes_in_push(testbed: &Testbed, proxy: &Server, target: &str) -> f64 {
    // Reading the count straight from the zone keeps the memory of scrapes out of the measurement.
    let zone = Metrics::open(proxy.path("zone"), ZONE_MEBIBYTES << 20).unwrap();
    let samples =
        zone.counter(Spec::new("shmeter_push_samples_total").labels(["target", "outcome"])).unwrap();
    let sent = || samples.get([target, "sent"]).unwrap_or(0.0);
    let goal = sent() + SERIES_COUNT as f64;
    reload(testbed, proxy);
    peak_mebibytes_during(proxy, || wait_until("every series is pushed", || sent() >= goal))
}

/// Runs `work`, and returns the peak of private memory in the proxy's largest process, which is the reader.
/// Private memory is resident memory without mapped files, so it leaves out the zone.
fn peak_mebibytes_during(proxy: &Server, work: impl FnOnce() + Send) -> f64 {
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut peak_bytes = 0;
        while !worker.is_finished() {
            peak_bytes = peak_bytes.max(proxy.largest_private_bytes());
            std::thread::sleep(SAMPLING_INTERVAL);
        }
        worker.join().unwrap();
        peak_bytes as f64 / f64::from(1 << 20)
    })
}
