//! The metrics library, through its public API.

mod declare;
mod limits;
mod processes;
mod reclaim;
mod scrape;
mod survey;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use shmeter::{Metrics, Reclaim, ReclaimHandle, Scrape};
use shmeter_test_kit::{CountingAllocator, wait_until};
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const MB: u64 = 1 << 20;

struct Fixture {
    path: PathBuf,
    metrics: Metrics,
    size: u64,
    _folder: TempDir,
}

impl Fixture {
    fn new(size: u64) -> Fixture {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.zone");
        Fixture { metrics: Metrics::open(&path, size).unwrap(), path, size, _folder: folder }
    }

    /// The same zone, as another program would see it.
    fn reopen(&self) -> Metrics {
        Metrics::open(&self.path, self.size).unwrap()
    }
}

fn text(metrics: &Metrics) -> String {
    let mut text = Vec::new();
    metrics.scraper().write(&Scrape::default(), &mut text).unwrap();
    String::from_utf8(text).expect("a scrape is UTF-8")
}

/// The samples whose lines start with `start`. No series may be there twice.
fn samples(metrics: &Metrics, start: &str) -> BTreeMap<String, f64> {
    let mut samples = BTreeMap::new();
    for line in text(metrics).lines().filter(|line| line.starts_with(start)) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert!(
            samples.insert(series.to_owned(), value.parse().unwrap()).is_none(),
            "{series} is there twice"
        );
    }
    samples
}

fn sum(metrics: &Metrics, start: &str) -> f64 {
    samples(metrics, start).values().sum()
}

fn errors(metrics: &Metrics, metric: &str, reason: &str) -> f64 {
    sum(metrics, &format!("shmeter_metric_errors_total{{metric=\"{metric}\",reason=\"{reason}\"}}"))
}

fn reclaim_fast(metrics: &Metrics) -> ReclaimHandle {
    Reclaim::new(metrics).interval(Duration::from_millis(10)).spawn().unwrap()
}
