//! The same metric in each library, and the label values to write to it.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use shmeter::{Metrics, Spec};

pub const FEW: usize = 100;
pub const MANY: usize = 200_000;
pub const MOST: usize = 2_000_000;
pub const LABELS: [&str; 2] = ["tenant", "status"];

pub type Values = [&'static str; 2];

/// Borrowed values spare `prometheus-client` an allocation per write, which is its best case.
#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct ClientLabels<T: prometheus_client::encoding::EncodeLabelValue = &'static str> {
    pub tenant: T,
    pub status: T,
}

pub fn values_of(series: usize) -> (String, &'static str) {
    (format!("tenant-{}", series / 4), ["200", "404", "500", "502"][series % 4])
}

/// At least `writes` label values that cover `series` series, in random order. They lie in memory
/// in that order, as a request's own values are at hand when it is counted.
pub fn workload(series: usize, writes: usize) -> Vec<Values> {
    let mut order: Vec<usize> = (0..writes.max(series)).map(|write| write % series).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut order);
    order.into_iter().map(values_of).map(|(tenant, status)| [&*tenant.leak(), status]).collect()
}

/// Metrics in a new zone, whose file is already unlinked.
pub fn zone(megabytes: u64) -> Metrics {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    Metrics::open(folder.path().join("bench.zone"), megabytes << 20).unwrap()
}

/// A zone that `series` fill by about half.
pub fn zone_for(series: usize) -> Metrics {
    zone(32 * series.div_ceil(MANY) as u64)
}

pub fn fill(counter: &shmeter::Counter, series: usize) {
    (0..series).map(values_of).for_each(|(tenant, status)| counter.inc([&*tenant, status]));
}

pub fn spec(expire: Option<Duration>) -> Spec {
    let spec = Spec::new("requests_total").labels(LABELS).max_series(None);
    expire.into_iter().fold(spec, Spec::expire)
}

pub fn prometheus_counter() -> prometheus::IntCounterVec {
    prometheus::IntCounterVec::new(prometheus::opts!("requests_total", "Requests."), &LABELS).unwrap()
}

pub fn client_counter() -> Family<ClientLabels, Counter> {
    Family::default()
}
