//! Takes measurements of private memory, each in a fresh process. *Private* memory is a process's heap and
//! stacks, without mapped files such as shmeter's zone.
//!
//! An allocator keeps memory that has been freed, so an earlier benchmark in the same process would distort
//! these figures. The benchmark therefore runs its own program again, with a [`Probe`] as JSON in an
//! environment variable. That copy prints its result as JSON and exits.

use std::process::Command;
use std::time::Duration;
use std::{env, io, thread};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use shmeter::{Reclaim, Scrape};
use shmeter_test_kit::{private_memory, stdout_of};

use crate::fixtures::{
    ClientLabels, METRIC_NAME, increment_series, labels_of, lines_starting_with, new_zone, new_zone_for,
    prometheus_counter, spec,
};
use crate::measured_labels::{Interned, MeasuredLabels};

const PROBE_VARIABLE: &str = "PEERS_MEMORY_PROBE";

/// How many rounds [`Probe::Churn`] runs. Each takes a second.
pub const CHURN_ROUNDS: usize = 80;
/// By this round, old series expire as fast as new ones are created, and memory should grow no more.
pub const EARLY_CHURN_ROUNDS: usize = 8;
const NEW_SERIES_PER_CHURN_ROUND: usize = 5000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Library {
    Shmeter,
    Prometheus,
    PrometheusClient,
    Measured,
}

/// A measurement to take.
#[derive(Serialize, Deserialize)]
pub enum Probe {
    /// Writes to this many series. The result is the bytes of private memory afterwards.
    Writer { library: Library, series_count: usize },
    /// Scrapes this many series and then reclaims them. The result is the peak of private memory, in bytes.
    Reader { series_count: usize },
    /// Keeps creating series that expire, and scraping them. The result is two [`ChurnPeaks`]: after
    /// [`EARLY_CHURN_ROUNDS`], and after [`CHURN_ROUNDS`].
    Churn,
}

/// The highest values that [`Probe::Churn`] has seen up to some round.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ChurnPeaks {
    pub scraped_series: usize,
    pub zone_bytes: u64,
    pub private_bytes: u64,
}

impl Probe {
    /// Takes the measurement in a new process. Each variant says what its result is.
    pub fn run_in_new_process<T: DeserializeOwned>(&self) -> T {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(PROBE_VARIABLE, serde_json::to_string(self).unwrap());
        serde_json::from_str(&stdout_of(&mut command)).unwrap()
    }

    /// Returns the probe that this process was started for, if [`Probe::run_in_new_process`] started it.
    pub fn requested() -> Option<Probe> {
        match env::var(PROBE_VARIABLE) {
            Ok(json) => Some(serde_json::from_str(&json).unwrap()),
            Err(_) => None,
        }
    }

    /// Takes the measurement and prints the result.
    pub fn run_in_this_process(self) {
        let result = match self {
            Probe::Writer { library, series_count } => json!(private_bytes_of_writer(library, series_count)),
            Probe::Reader { series_count } => json!(peak_private_bytes_of_reader(series_count)),
            Probe::Churn => json!(churn()),
        };
        println!("{result}");
    }
}

/// Returns the private memory that this process has now.
fn private_bytes() -> u64 {
    private_memory(std::process::id())
}

fn private_bytes_of_writer(library: Library, series_count: usize) -> u64 {
    // All four counters are created whichever one is measured. The zone has 32 MiB.
    let shmeter = new_zone(32).counter(spec()).unwrap();
    let prometheus = prometheus_counter();
    // A real program's label values come from requests, so the keys of prometheus-client's `Family` are owned
    // `String`s here, and `measured` interns its values.
    let client = Family::<ClientLabels<String>, Counter>::default();
    let measured = measured::CounterVec::<Interned>::sparse();

    for series_number in 0..series_count {
        let (tenant, status) = labels_of(series_number);
        match library {
            Library::Shmeter => shmeter.inc([tenant.as_str(), status]),
            Library::Prometheus => prometheus.with_label_values(&[tenant.as_str(), status]).inc(),
            Library::PrometheusClient => {
                client.get_or_create(&ClientLabels { tenant, status: status.into() }).inc();
            }
            Library::Measured => measured.inc(MeasuredLabels { tenant: &tenant, status }),
        }
    }
    private_bytes()
}

/// Keeps the peak of private memory. As a destination for a scrape, it takes a sample at every write and
/// discards the text.
#[derive(Default)]
struct PeakTracker {
    peak_bytes: u64,
}

impl PeakTracker {
    fn sample(&mut self) {
        self.peak_bytes = self.peak_bytes.max(private_bytes());
    }
}

impl io::Write for PeakTracker {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.sample();
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sample();
        Ok(())
    }
}

fn peak_private_bytes_of_reader(series_count: usize) -> u64 {
    let metrics = new_zone_for(series_count);
    increment_series(&metrics.counter(spec().expire(Duration::from_secs(1))).unwrap(), 0..series_count);

    let mut tracker = PeakTracker::default();
    metrics.scraper().write(&Scrape::default(), &mut tracker).unwrap();

    let used_when_full = metrics.zone().usage().used;
    let _reclaim = Reclaim::new(&metrics).spawn().unwrap();
    // This samples until the series have expired and reclaim has freed 99% of the space that was in use.
    while metrics.zone().usage().used > used_when_full / 100 {
        tracker.sample();
        thread::sleep(Duration::from_millis(1));
    }
    tracker.peak_bytes
}

/// Once a second, creates new series that expire after a second, and scrapes.
fn churn() -> Vec<ChurnPeaks> {
    const SECOND: Duration = Duration::from_secs(1);
    // The zone has 32 MiB.
    let metrics = new_zone(32);
    let counter = metrics.counter(spec().expire(SECOND)).unwrap();
    let _reclaim = Reclaim::new(&metrics).spawn().unwrap();
    let mut scraper = metrics.scraper();
    let mut text = Vec::new();

    let mut peaks = ChurnPeaks::default();
    let mut reported = Vec::new();
    for round in 1..=CHURN_ROUNDS {
        let first_series = round * NEW_SERIES_PER_CHURN_ROUND;
        increment_series(&counter, first_series..first_series + NEW_SERIES_PER_CHURN_ROUND);
        text.clear();
        scraper.write(&Scrape::default(), &mut text).unwrap();

        peaks.scraped_series = peaks.scraped_series.max(lines_starting_with(&text, METRIC_NAME).count());
        peaks.zone_bytes = peaks.zone_bytes.max(metrics.zone().usage().used);
        peaks.private_bytes = peaks.private_bytes.max(private_bytes());
        if round == EARLY_CHURN_ROUNDS || round == CHURN_ROUNDS {
            reported.push(peaks);
        }
        thread::sleep(SECOND);
    }
    reported
}
