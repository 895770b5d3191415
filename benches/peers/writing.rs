//! What one write costs.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use shmeter::{Reclaim, Scrape};

use crate::report::{ROUNDS, Report, Target};
use crate::subjects::*;

const WRITES: usize = 1_000_000;
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10.];

/// Nanoseconds per write, going through `inputs` as often as it takes.
#[inline(always)]
pub fn time<T>(inputs: &[T], mut write: impl FnMut(&T)) -> f64 {
    let laps = WRITES.div_ceil(inputs.len());
    let began = Instant::now();
    for _ in 0..laps {
        inputs.iter().for_each(|input| write(black_box(input)));
    }
    began.elapsed().as_nanos() as f64 / (laps * inputs.len()) as f64
}

/// Checks that the series of `work` add up to all that the rounds wrote.
fn assert_counted(series: usize, count: impl Fn(Values) -> u64) {
    assert_eq!(workload(series, 0).into_iter().map(count).sum::<u64>(), ((ROUNDS + 1) * WRITES) as u64);
}

/// The sum of the lines of a scrape that start with `start`.
fn sum(text: &[u8], start: &str) -> u64 {
    let lines = std::str::from_utf8(text).unwrap().lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

pub fn counters(report: &Report) {
    for series in [FEW, MANY] {
        let (plain, expiring) =
            (format!("counter add, {series} series"), format!("counter add with expiry, {series} series"));
        if !report.wants(&plain) && !report.wants(&expiring) {
            continue;
        }
        let work = workload(series, 10_000);
        let ours = zone(32).counter(spec(None)).unwrap();
        if report.wants(&plain) {
            let (prometheus, client) = (prometheus_counter(), client_counter());
            report.compare(
                &plain,
                "ns",
                Target::RatioAtMost(if series == FEW { 0.9 } else { 0.75 }),
                &mut [
                    ("shmeter", &mut || time(&work, |values| ours.inc(values))),
                    ("prometheus", &mut || time(&work, |values| prometheus.with_label_values(values).inc())),
                    ("prometheus-client", &mut || {
                        time(&work, |&[tenant, status]| {
                            client.get_or_create(&ClientLabels { tenant, status }).inc();
                        })
                    }),
                ],
            );
            assert_counted(series, |values| ours.get(values).unwrap() as u64);
            assert_counted(series, |values| prometheus.with_label_values(&values).get());
            assert_counted(series, |[tenant, status]| {
                client.get_or_create(&ClientLabels { tenant, status }).get()
            });
        }
        if report.wants(&expiring) {
            let metrics = zone(32);
            let with_expiry = metrics.counter(spec(Some(Duration::from_secs(600)))).unwrap();
            let _reclaiming = Reclaim::new(&metrics).spawn().unwrap();
            report.compare(
                &expiring,
                "ns",
                Target::RatioAtMost(1.05),
                &mut [
                    ("shmeter, expiry on", &mut || time(&work, |values| with_expiry.inc(values))),
                    ("expiry off", &mut || time(&work, |values| ours.inc(values))),
                ],
            );
            assert_counted(series, |values| with_expiry.get(values).unwrap() as u64);
        }
    }
}

pub fn histograms(report: &Report) {
    for series in [FEW, MANY] {
        let row = format!("histogram observe, {series} series");
        if !report.wants(&row) {
            continue;
        }
        let mut random = fastrand::Rng::with_seed(11);
        let latency = |values: Values| (values, 0.002 * 2000_f64.powf(random.f64()));
        let work: Vec<(Values, f64)> = workload(series, 10_000).into_iter().map(latency).collect();
        let metrics = zone(48);
        let ours = metrics.histogram(spec(None).buckets(BUCKETS)).unwrap();
        let options = prometheus::histogram_opts!("latency", "Latency.", BUCKETS.to_vec());
        let prometheus = prometheus::HistogramVec::new(options, &LABELS).unwrap();
        let client = Family::<ClientLabels, Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
        report.compare(
            &row,
            "ns",
            Target::RatioAtMost(0.9),
            &mut [
                ("shmeter", &mut || time(&work, |(values, latency)| ours.observe(values, *latency))),
                ("prometheus", &mut || {
                    time(&work, |(values, latency)| prometheus.with_label_values(values).observe(*latency))
                }),
                ("prometheus-client", &mut || {
                    time(&work, |&([tenant, status], latency)| {
                        client.get_or_create(&ClientLabels { tenant, status }).observe(latency);
                    })
                }),
            ],
        );
        assert_counted(series, |values| prometheus.with_label_values(&values).get_sample_count());
        let (mut registry, mut texts) =
            (prometheus_client::registry::Registry::default(), (Vec::new(), String::new()));
        registry.register("requests_total", "Latency", client);
        metrics.scraper().write(&Scrape::default(), &mut texts.0).unwrap();
        prometheus_client::encoding::text::encode(&mut texts.1, &registry).unwrap();
        for text in [&texts.0, texts.1.as_bytes()] {
            assert_eq!(sum(text, "requests_total_count"), ((ROUNDS + 1) * WRITES) as u64);
        }
    }
}

pub fn kept_handle(report: &Report) {
    let row = "add through a kept handle";
    if !report.wants(row) {
        return;
    }
    let counter = zone(32).counter(spec(None)).unwrap();
    let kept = counter.series(["tenant-0", "200"]);
    let bare = AtomicU64::new(0);
    report.compare(
        row,
        "ns",
        Target::RatioAtMost(3.0),
        &mut [
            ("shmeter", &mut || time(&[&kept; 1000], |kept| kept.inc())),
            ("a bare fetch_add", &mut || {
                time(&[&bare; 1000], |bare| {
                    bare.fetch_add(1, Relaxed);
                })
            }),
        ],
    );
    assert_counted(1, |values| counter.get(values).unwrap() as u64);
}

pub fn hot_series(report: &Report) {
    let row = "two writers on one series";
    if !report.wants(row) {
        return;
    }
    fn in_two_threads(write: impl Fn(&Values) + Sync) -> f64 {
        let (work, start) = (workload(1, 1000), std::sync::Barrier::new(2));
        let run = || {
            start.wait();
            time(&work, &write)
        };
        std::thread::scope(|scope| {
            [scope.spawn(run), scope.spawn(run)].map(|each| each.join().unwrap()).iter().sum::<f64>() / 2.0
        })
    }
    let (ours, prometheus) = (zone(32).counter(spec(None)).unwrap(), prometheus_counter());
    report.compare(
        row,
        "ns",
        Target::RatioAtMost(1.0),
        &mut [
            ("shmeter", &mut || in_two_threads(|values| ours.inc(values))),
            ("prometheus", &mut || in_two_threads(|values| prometheus.with_label_values(values).inc())),
        ],
    );
    assert_counted(1, |values| ours.get(values).unwrap() as u64 / 2);
    assert_counted(1, |values| prometheus.with_label_values(&values).get() / 2);
}
