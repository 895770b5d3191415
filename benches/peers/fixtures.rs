//! What the benchmarks of the `shmeter` crate work on: the same metric in `shmeter`, `prometheus` and
//! `prometheus-client`, label values to write to it, and zones. A zone is the shared memory-mapped file in
//! which shmeter keeps its series.

use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue};
use prometheus_client::metrics::family::Family;
use shmeter::{Counter, Metrics, Spec};
use shmeter_test_kit::Redis;

/// A number of series that fits in the CPU's caches.
pub const SMALL: usize = 100;
/// A number of series at which a lookup waits for memory.
pub const LARGE: usize = 200_000;
/// Ten times [`LARGE`], to show how a cost grows.
pub const HUGE: usize = 2_000_000;

pub const METRIC_NAME: &str = "requests_total";
pub const LABEL_NAMES: [&str; 2] = ["tenant", "status"];
const STATUSES: [&str; 4] = ["200", "404", "500", "502"];

/// A tenant and a status, which together identify a series.
pub type LabelValues = [&'static str; 2];

/// The labels in the form that `prometheus-client` takes.
///
/// The values are borrowed by default. That spares `prometheus-client` an allocation per write, and is its
/// best case.
#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct ClientLabels<T: EncodeLabelValue = &'static str> {
    pub tenant: T,
    pub status: T,
}

/// Returns the tenant and the status of the series with this number.
pub fn labels_of(series_number: usize) -> (String, &'static str) {
    let tenant = format!("tenant-{}", series_number / STATUSES.len());
    (tenant, STATUSES[series_number % STATUSES.len()])
}

/// Returns the label values of `writes` writes, spread evenly over `series_count` series. The order is
/// random, but the same in every run.
///
/// The strings are allocated in the order of the writes. So reading them costs no cache misses, just as a
/// request's own values are already in the cache when the request is counted.
pub fn shuffled_writes(series_count: usize, writes: usize) -> Vec<LabelValues> {
    let mut series_numbers: Vec<usize> = (0..writes).map(|write| write % series_count).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut series_numbers);

    let mut all = Vec::with_capacity(writes);
    for series_number in series_numbers {
        let (tenant, status) = labels_of(series_number);
        all.push([&*tenant.leak(), status]);
    }
    all
}

/// Returns the label values of each of `series_count` series once, in random order.
pub fn each_series(series_count: usize) -> Vec<LabelValues> {
    shuffled_writes(series_count, series_count)
}

/// Adds one to each series of `counter` whose number is in `series_numbers`.
pub fn increment_series(counter: &Counter, series_numbers: std::ops::Range<usize>) {
    for series_number in series_numbers {
        let (tenant, status) = labels_of(series_number);
        counter.inc([tenant.as_str(), status]);
    }
}

/// Returns the lines of a text scrape that start with `prefix`.
pub fn lines_starting_with<'a>(scrape: &'a [u8], prefix: &'a str) -> impl Iterator<Item = &'a str> {
    str::from_utf8(scrape).unwrap().lines().filter(move |line| line.starts_with(prefix))
}

/// Opens a new zone. Its file is removed at once, and its memory lasts as long as the mapping.
pub fn new_zone(mebibytes: u64) -> Metrics {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    Metrics::open(folder.path().join("bench.zone"), mebibytes << 20).unwrap()
}

/// Opens a new zone of 32 MiB for every [`LARGE`] series, rounded up. [`LARGE`] series of a counter fill
/// about half of 32 MiB.
pub fn new_zone_for(series_count: usize) -> Metrics {
    new_zone(32 * series_count.div_ceil(LARGE) as u64)
}

/// Describes the metric to shmeter, with no expiry and no limit on its series.
pub fn spec() -> Spec {
    Spec::new(METRIC_NAME).labels(LABEL_NAMES).max_series(None)
}

/// Returns the metric as an integer counter of the `prometheus` crate, which is faster than its float
/// counter.
pub fn prometheus_counter() -> prometheus::IntCounterVec {
    prometheus::IntCounterVec::new(prometheus::opts!(METRIC_NAME, "Requests."), &LABEL_NAMES).unwrap()
}

/// Returns the metric as a counter of the `prometheus-client` crate.
pub fn client_counter() -> Family<ClientLabels, prometheus_client::metrics::counter::Counter> {
    Family::default()
}

/// Starts a Redis that writes nothing to disk, and keeps every call of over 0.5 ms in its slow log.
pub fn redis_with_slow_log() -> Redis {
    Redis::start("save \"\"\nslowlog-log-slower-than 500\nslowlog-max-len 100000")
}
