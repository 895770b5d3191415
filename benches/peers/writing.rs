//! What one write costs.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use shmeter::Reclaim;

use crate::report::Report;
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
        }
        if report.wants(&expiring) {
            let metrics = zone(32);
            let with_expiry = metrics.counter(spec(Some(Duration::from_secs(600)))).unwrap();
            let _reclaiming = Reclaim::new(&metrics).spawn().unwrap();
            report.compare(
                &expiring,
                "ns",
                &mut [
                    ("shmeter, expiry on", &mut || time(&work, |values| with_expiry.inc(values))),
                    ("shmeter, expiry off", &mut || time(&work, |values| ours.inc(values))),
                ],
            );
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
        let ours = zone(48).histogram(spec(None).buckets(BUCKETS)).unwrap();
        let options = prometheus::histogram_opts!("latency", "Latency.", BUCKETS.to_vec());
        let prometheus = prometheus::HistogramVec::new(options, &LABELS).unwrap();
        let client = Family::<ClientLabels, Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
        report.compare(
            &row,
            "ns",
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
    }
}

pub fn kept_handle(report: &Report) {
    let row = "add through a kept handle";
    if !report.wants(row) {
        return;
    }
    let kept = zone(32).counter(spec(None)).unwrap().series(["tenant-1", "200"]);
    let bare = AtomicU64::new(0);
    report.compare(
        row,
        "ns",
        &mut [
            ("shmeter", &mut || time(&[&kept; 1000], |kept| kept.inc())),
            ("a bare fetch_add", &mut || {
                time(&[&bare; 1000], |bare| {
                    bare.fetch_add(1, Relaxed);
                })
            }),
        ],
    );
}
