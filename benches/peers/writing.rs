//! Measures what one write to a metric costs, in shmeter and in its *peers*, the crates `prometheus`,
//! `prometheus-client` and `measured`. Each benchmark checks afterwards that no write was lost, except in the two
//! baselines, `plain` and `atomic`.
//!
//! `new_zone` takes the zone's size in MiB. A `WriteTimer` makes one write for each item of a slice, and
//! repeats the slice until it has made at least a million writes. So the 1,000 in `[&handle; 1000]` does not
//! set the length of the run.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use measured::metric::histogram::Thresholds;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use shmeter::{Counter, Reclaim, Scrape};

use crate::fixtures::{
    ClientLabels, LABEL_NAMES, LARGE, LabelValues, METRIC_NAME, SMALL, client_counter, each_series,
    lines_starting_with, new_zone, prometheus_counter, shuffled_writes, spec,
};
use crate::measured_labels::Borrowed;
use crate::report::{Contender, Report, Target};
use crate::timing::WriteTimer;

/// Prometheus's default buckets, in seconds.
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub fn run(report: &Report) {
    // `SMALL` series fit in the CPU's caches, and `LARGE` series do not. A ratio is shmeter's time divided by
    // that of the fastest peer.
    counter_add(report, SMALL);
    counter_add_with_expiry(report, SMALL);
    counter_add(report, LARGE);
    counter_add_with_expiry(report, LARGE);
    histogram_observe(report, SMALL);
    histogram_observe(report, LARGE);
    add_through_kept_handle(report);
    two_writers_on_one_series(report);
}

/// Returns the writes that a benchmark repeats. There are at least 10,000, so that the CPU's branch predictor
/// cannot learn their order.
pub fn writes_over(series_count: usize) -> Vec<LabelValues> {
    shuffled_writes(series_count, series_count.max(10_000))
}

/// Adds up the values of `series_count` series, each of which is read by `value_of`.
fn total(series_count: usize, value_of: impl Fn(LabelValues) -> u64) -> u64 {
    each_series(series_count).into_iter().map(value_of).sum()
}

fn shmeter_total(series_count: usize, counter: &Counter) -> u64 {
    total(series_count, |values| counter.get(values).unwrap() as u64)
}

fn counter_add(report: &Report, series_count: usize) {
    let row = format!("counter add, {series_count} series");
    if !report.wants(&row) {
        return;
    }
    let writes = writes_over(series_count);
    let shmeter = new_zone(32).counter(spec()).unwrap();
    let prometheus = prometheus_counter();
    let client = client_counter();
    let client_series =
        |[tenant, status]: LabelValues| client.get_or_create(&ClientLabels { tenant, status });
    let measured = measured::CounterVec::<Borrowed>::sparse();

    let mut shmeter_timer = WriteTimer::default();
    let mut prometheus_timer = WriteTimer::default();
    let mut client_timer = WriteTimer::default();
    let mut measured_timer = WriteTimer::default();
    let contenders = vec![
        Contender::new("shmeter", || {
            shmeter_timer.nanoseconds_per_write(&writes, |values| shmeter.inc(values))
        }),
        Contender::new("prometheus", || {
            prometheus_timer
                .nanoseconds_per_write(&writes, |values| prometheus.with_label_values(values).inc())
        }),
        Contender::new("prometheus-client", || {
            client_timer.nanoseconds_per_write(&writes, |&values| {
                client_series(values).inc();
            })
        }),
        Contender::new("measured", || {
            measured_timer.nanoseconds_per_write(&writes, |&values| measured.inc(values.into()))
        }),
    ];
    report.compare(&row, "ns", Target::RatioAtMost(0.75), contenders);

    assert_eq!(shmeter_total(series_count, &shmeter), shmeter_timer.writes());
    assert_eq!(
        total(series_count, |values| prometheus.with_label_values(&values).get()),
        prometheus_timer.writes()
    );
    assert_eq!(total(series_count, |values| client_series(values).get()), client_timer.writes());
    let measured_total = total(series_count, |values| {
        measured.get_metric(measured.with_labels(values.into())).count.load(Relaxed)
    });
    assert_eq!(measured_total, measured_timer.writes());
}

/// Compares a counter whose series can expire, with a reclaim loop running beside it, to one whose series
/// cannot.
fn counter_add_with_expiry(report: &Report, series_count: usize) {
    let row = format!("counter add with expiry, {series_count} series");
    if !report.wants(&row) {
        return;
    }
    let writes = writes_over(series_count);
    let plain = new_zone(32).counter(spec()).unwrap();
    let expiring_zone = new_zone(32);
    let expiring = expiring_zone.counter(spec().expire(Duration::from_secs(600))).unwrap();
    let _reclaim = Reclaim::new(&expiring_zone).spawn().unwrap();

    let mut expiring_timer = WriteTimer::default();
    let mut plain_timer = WriteTimer::default();
    let contenders = vec![
        Contender::new("shmeter, expiry on", || {
            expiring_timer.nanoseconds_per_write(&writes, |values| expiring.inc(values))
        }),
        Contender::new("expiry off", || {
            plain_timer.nanoseconds_per_write(&writes, |values| plain.inc(values))
        }),
    ];
    report.compare(&row, "ns", Target::RatioAtMost(1.05), contenders);

    assert_eq!(shmeter_total(series_count, &expiring), expiring_timer.writes());
}

/// One write to a histogram.
struct Observation {
    labels: LabelValues,
    seconds: f64,
}

/// Returns observations from 2 ms to 4 s. They are spread evenly on a logarithmic scale, as the buckets
/// roughly are.
fn observations_over(series_count: usize) -> Vec<Observation> {
    let mut random = fastrand::Rng::with_seed(11);
    let observation = |labels| Observation { labels, seconds: 0.002 * 2000_f64.powf(random.f64()) };
    writes_over(series_count).into_iter().map(observation).collect()
}

/// Adds up the `_count` lines of the histogram in a text scrape.
fn observations_in_scrape(scrape: &[u8]) -> u64 {
    let mut sum = 0;
    for line in lines_starting_with(scrape, &format!("{METRIC_NAME}_count")) {
        let (_, value) = line.rsplit_once(' ').unwrap();
        sum += value.parse::<u64>().unwrap();
    }
    sum
}

fn histogram_observe(report: &Report, series_count: usize) {
    let row = format!("histogram observe, {series_count} series");
    if !report.wants(&row) {
        return;
    }
    let observations = observations_over(series_count);
    let zone = new_zone(48);
    let shmeter = zone.histogram(spec().buckets(BUCKETS)).unwrap();
    let options = prometheus::histogram_opts!("latency", "Latency.", BUCKETS.to_vec());
    let prometheus = prometheus::HistogramVec::new(options, &LABEL_NAMES).unwrap();
    let client = Family::<ClientLabels, Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
    let measured = measured::HistogramVec::<Borrowed, { BUCKETS.len() }>::sparse_with_metadata(
        Thresholds::with_buckets(BUCKETS),
    );

    let mut shmeter_timer = WriteTimer::default();
    let mut prometheus_timer = WriteTimer::default();
    let mut client_timer = WriteTimer::default();
    let mut measured_timer = WriteTimer::default();
    let contenders = vec![
        Contender::new("shmeter", || {
            shmeter_timer.nanoseconds_per_write(&observations, |Observation { labels, seconds }| {
                shmeter.observe(labels, *seconds);
            })
        }),
        Contender::new("prometheus", || {
            prometheus_timer.nanoseconds_per_write(&observations, |Observation { labels, seconds }| {
                prometheus.with_label_values(labels).observe(*seconds);
            })
        }),
        Contender::new("prometheus-client", || {
            client_timer.nanoseconds_per_write(&observations, |Observation { labels, seconds }| {
                let [tenant, status] = *labels;
                client.get_or_create(&ClientLabels { tenant, status }).observe(*seconds);
            })
        }),
        Contender::new("measured", || {
            measured_timer.nanoseconds_per_write(&observations, |&Observation { labels, seconds }| {
                measured.observe(labels.into(), seconds);
            })
        }),
    ];
    report.compare(&row, "ns", Target::RatioAtMost(0.9), contenders);

    let mut shmeter_scrape = Vec::new();
    zone.scraper().write(&Scrape::default(), &mut shmeter_scrape).unwrap();
    assert_eq!(observations_in_scrape(&shmeter_scrape), shmeter_timer.writes());

    let prometheus_total =
        total(series_count, |values| prometheus.with_label_values(&values).get_sample_count());
    assert_eq!(prometheus_total, prometheus_timer.writes());

    let mut registry = prometheus_client::registry::Registry::default();
    registry.register(METRIC_NAME, "Latency", client);
    let mut client_scrape = String::new();
    prometheus_client::encoding::text::encode(&mut client_scrape, &registry).unwrap();
    assert_eq!(observations_in_scrape(client_scrape.as_bytes()), client_timer.writes());

    let measured_total = total(series_count, |values| {
        let series = measured.get_metric(measured.with_labels(values.into()));
        let counts = series.inner.read();
        counts.buckets.iter().chain([&counts.inf]).map(|count| count.load(Relaxed)).sum()
    });
    assert_eq!(measured_total, measured_timer.writes());
}

/// Compares a handle to one series, which needs no lookup, to a bare atomic. The atomic stands for the peers,
/// whose handles to a counter's series are bare atomics.
fn add_through_kept_handle(report: &Report) {
    let row = "add through a kept handle";
    if !report.wants(row) {
        return;
    }
    let counter = new_zone(32).counter(spec()).unwrap();
    let handle = counter.series(each_series(1)[0]);
    let atomic = AtomicU64::new(0);

    let mut handle_timer = WriteTimer::default();
    let mut atomic_timer = WriteTimer::default();
    let contenders = vec![
        Contender::new("shmeter", || {
            handle_timer.nanoseconds_per_write(&[&handle; 1000], |handle| handle.inc())
        }),
        Contender::new("a bare fetch_add", || {
            atomic_timer.nanoseconds_per_write(&[&atomic; 1000], |atomic| {
                atomic.fetch_add(1, Relaxed);
            })
        }),
    ];
    report.compare(row, "ns", Target::RatioAtMost(3.0), contenders);

    assert_eq!(shmeter_total(1, &counter), handle_timer.writes());
}

/// Measures contention for one series. The two writers here are threads of this process.
fn two_writers_on_one_series(report: &Report) {
    let row = "two writers on one series";
    if !report.wants(row) {
        return;
    }
    let shmeter = new_zone(32).counter(spec()).unwrap();
    let prometheus = prometheus_counter();

    let mut shmeter_timers = TwoThreadTimer::default();
    let mut prometheus_timers = TwoThreadTimer::default();
    let contenders = vec![
        Contender::new("shmeter", || shmeter_timers.nanoseconds_per_write(|values| shmeter.inc(values))),
        Contender::new("prometheus", || {
            prometheus_timers.nanoseconds_per_write(|values| prometheus.with_label_values(values).inc())
        }),
    ];
    report.compare(row, "ns", Target::RatioAtMost(1.0), contenders);

    assert_eq!(shmeter_total(1, &shmeter), shmeter_timers.writes());
    assert_eq!(total(1, |values| prometheus.with_label_values(&values).get()), prometheus_timers.writes());
}

/// Times two threads that write to the same series at the same time.
#[derive(Default)]
struct TwoThreadTimer {
    first: WriteTimer,
    second: WriteTimer,
}

impl TwoThreadTimer {
    /// Returns the mean of the two threads' nanoseconds per write.
    fn nanoseconds_per_write(&mut self, write: impl Fn(&LabelValues) + Sync) -> f64 {
        let writes = shuffled_writes(1, 1000);
        let start = Barrier::new(2);
        let time_one_thread = |timer: &mut WriteTimer| {
            start.wait();
            timer.nanoseconds_per_write(&writes, &write)
        };
        std::thread::scope(|scope| {
            let first = scope.spawn(|| time_one_thread(&mut self.first));
            let second = scope.spawn(|| time_one_thread(&mut self.second));
            (first.join().unwrap() + second.join().unwrap()) / 2.0
        })
    }

    fn writes(&self) -> u64 {
        self.first.writes() + self.second.writes()
    }
}
