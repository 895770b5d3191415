//! What the tests of the metrics library share: a temporary zone, and ways to read values from its scrape.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use shmeter::{Metrics, Reclaim, ReclaimHandle, Scrape};
use tempfile::TempDir;

pub const MB: u64 = 1 << 20;

/// A new zone in a temporary folder, which is removed when this value is dropped.
pub struct TempZone {
    pub path: PathBuf,
    pub metrics: Metrics,
    size: u64,
    _folder: TempDir,
}

impl TempZone {
    pub fn new(size: u64) -> TempZone {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.zone");
        let metrics = Metrics::open(&path, size).unwrap();
        TempZone { path, metrics, size, _folder: folder }
    }

    /// Opens the zone again, as another program would. The new `Metrics` has declared none of the test's
    /// metrics.
    pub fn reopen(&self) -> Metrics {
        Metrics::open(&self.path, self.size).unwrap()
    }
}

/// Sample values by their series, which is written as in a scrape: `name{label="value"}`.
pub type Samples = BTreeMap<String, f64>;

/// Builds the value that a test expects [`samples`] to return.
pub fn expected_samples(samples: &[(&str, f64)]) -> Samples {
    samples.iter().map(|&(series, value)| (series.to_owned(), value)).collect()
}

/// Scrapes every metric, in Prometheus's text format.
pub fn scrape_text(metrics: &Metrics) -> String {
    let mut text = Vec::new();
    metrics.scraper().write(&Scrape::default(), &mut text).unwrap();
    String::from_utf8(text).expect("a scrape is UTF-8")
}

/// Scrapes, and returns the samples whose lines start with `prefix`. Panics if a series is there twice.
pub fn samples(metrics: &Metrics, prefix: &str) -> Samples {
    let mut samples = Samples::new();
    for line in scrape_text(metrics).lines().filter(|line| line.starts_with(prefix)) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let earlier_value = samples.insert(series.to_owned(), value.parse().unwrap());
        assert!(earlier_value.is_none(), "{series} is there twice");
    }
    samples
}

/// Scrapes, and adds up the samples whose lines start with `prefix`.
pub fn sum(metrics: &Metrics, prefix: &str) -> f64 {
    samples(metrics, prefix).values().sum()
}

/// Returns how many writes to `metric` have been counted as errors for `reason`.
pub fn error_count(metrics: &Metrics, metric: &str, reason: &str) -> f64 {
    sum(metrics, &format!("shmeter_metric_errors_total{{metric=\"{metric}\",reason=\"{reason}\"}}"))
}

/// Returns how many series, of any metric, have had their space freed.
pub fn reclaimed_count(metrics: &Metrics) -> f64 {
    sum(metrics, "shmeter_series_reclaimed_total")
}

/// Starts a thread that reclaims expired and deleted series every 10 ms, until the handle is dropped.
pub fn start_fast_reclaim(metrics: &Metrics) -> ReclaimHandle {
    Reclaim::new(metrics).interval(Duration::from_millis(10)).spawn().unwrap()
}
