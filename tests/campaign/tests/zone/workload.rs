//! The metrics, limits and quota that the campaign declares in its zone.

use std::path::Path;
use std::time::Duration;

use shmeter::limits::{ConcurrencyLimiter, Rate, RateLimiter};
use shmeter::usage::{Flow, Quota, QuotaPeriod};
use shmeter::{Counter, Histogram, InFlight, Metrics, Spec};

/// The number of series of each metric, of keys of each limit, and of tenants. All writers share them.
pub const KEYS: usize = 16;

pub const LASTING: &str = "lasting_total";
pub const EXPIRING: &str = "expiring_total";
pub const SIZES: &str = "sizes";
pub const CHURN: &str = "churn_total";
pub const FLOW: &str = "requests";

/// Every observation has this value, so a histogram's sum is a count too.
pub const OBSERVED_SIZE: u64 = 3;
/// The rate limit allows any burst, and only one request in this time. So a key's excess is a count of its requests.
pub const RATE_INTERVAL: Duration = Duration::from_secs(60);
pub const ANY_BURST: u32 = u32::MAX;
/// With one permit for each key, two holders at once show that the limit has failed.
pub const PERMITS_PER_KEY: u32 = 1;

const ZONE_SIZE: u64 = 4 << 20;
const LIMITER_SIZE: u64 = 1 << 20;
const WINDOW: Duration = Duration::from_secs(60);
const SHORT_EXPIRY: Duration = Duration::from_millis(1);
/// The cap keeps the zone from filling up, which would send the other metrics' writes to overflow series.
const MAX_CHURN_SERIES: u32 = 2000;

/// One opening of the zone, with everything declared.
pub struct Workload {
    pub metrics: Metrics,
    /// A flushed counter whose series are never removed.
    pub lasting: Counter,
    /// A flushed counter whose series expire and are deleted, so that only the store has its totals.
    pub expiring: Counter,
    /// A flushed histogram.
    pub sizes: Histogram,
    /// A counter that gets a new series at each write, which keeps the allocator and the reclaimer busy.
    pub churn: Counter,
    /// An in-flight gauge, with a series for each writer's slot.
    pub in_flight: InFlight,
    pub rate_limiter: RateLimiter,
    pub concurrency_limiter: ConcurrencyLimiter,
    pub flow: Flow,
    pub quota: Quota,
}

impl Workload {
    pub fn open(folder: &Path) -> Workload {
        let metrics = open_zone(folder);
        let keyed = |name| Spec::new(name).labels(["key"]);
        let mut flow = metrics.flow(FLOW).unwrap();
        Workload {
            lasting: metrics.counter(keyed(LASTING).flush(WINDOW)).unwrap(),
            expiring: metrics.counter(keyed(EXPIRING).flush(WINDOW).expire(SHORT_EXPIRY)).unwrap(),
            sizes: metrics.histogram(keyed(SIZES).buckets([1.0, 10.0]).flush(WINDOW)).unwrap(),
            churn: metrics.counter(keyed(CHURN).max_series(MAX_CHURN_SERIES).expire(SHORT_EXPIRY)).unwrap(),
            in_flight: metrics.in_flight(keyed("in_flight").expire(SHORT_EXPIRY)).unwrap(),
            rate_limiter: metrics.rate_limiter("rate", LIMITER_SIZE, Rate::per_minute(1), ANY_BURST).unwrap(),
            concurrency_limiter: metrics.concurrency_limiter("concurrency", LIMITER_SIZE).unwrap(),
            quota: metrics.quota("calls", &mut flow, QuotaPeriod::Month).unwrap(),
            flow,
            metrics,
        }
    }
}

/// Opens the campaign's zone, and declares nothing.
pub fn open_zone(folder: &Path) -> Metrics {
    Metrics::open(folder.join("zone"), ZONE_SIZE).unwrap()
}

/// Returns the label value, limit key or tenant that stands for `key`.
pub fn label(key: usize) -> &'static str {
    &"abcdefghijklmnopqrstuvwxyz"[key..=key]
}
