//! What the reader's work costs.

use std::time::{Duration, Instant};

use prometheus::Encoder;
use shmeter::shm::{Progress, Reclaimer};
use shmeter::{Counter, Scrape};

use crate::report::{Figures, Report, Target};
use crate::subjects::*;

fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

pub fn scrape(report: &Report) {
    let row = format!("text scrape, {MANY} series");
    if !report.wants(&row) {
        return;
    }
    let metrics = zone(32);
    let (ours, prometheus, client) =
        (metrics.counter(spec(None)).unwrap(), prometheus_counter(), client_counter());
    let mut random = fastrand::Rng::with_seed(3);
    for values @ [tenant, status] in workload(MANY, MANY) {
        let count = random.u64(1..100_000);
        ours.inc_by(values, count);
        prometheus.with_label_values(&values).inc_by(count);
        client.get_or_create(&ClientLabels { tenant, status }).inc_by(count);
    }
    let registry = prometheus::Registry::new();
    registry.register(Box::new(prometheus)).unwrap();
    let mut client_registry = prometheus_client::registry::Registry::default();
    client_registry.register("requests", "Requests", client);

    // Each writes into a buffer that it keeps between scrapes.
    let (mut scraper, mut texts) = (metrics.scraper(), (Vec::new(), Vec::new(), String::new()));
    report.compare(
        &row,
        "ms",
        Target::RatioAtMost(0.25),
        &mut [
            ("shmeter", &mut || {
                texts.0.clear();
                millis(|| scraper.write(&Scrape::default(), &mut texts.0).unwrap())
            }),
            ("prometheus", &mut || {
                texts.1.clear();
                millis(|| prometheus::TextEncoder::new().encode(&registry.gather(), &mut texts.1).unwrap())
            }),
            ("prometheus-client", &mut || {
                texts.2.clear();
                millis(|| prometheus_client::encoding::text::encode(&mut texts.2, &client_registry).unwrap())
            }),
        ],
    );
    for text in [&texts.0, &texts.1, texts.2.as_bytes()] {
        assert_eq!(
            text.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"requests_total")).count(),
            MANY
        );
    }
}

/// A zone whose series all expire in each round.
struct Expiring {
    series: usize,
    counter: Counter,
    reclaimer: Reclaimer,
    longest_slices: Vec<f64>,
}

impl Expiring {
    fn new(series: usize) -> Expiring {
        let metrics = zone_for(series);
        let counter = metrics.counter(spec(Some(Duration::from_millis(1)))).unwrap();
        Expiring {
            series,
            counter,
            reclaimer: metrics.zone().reclaimer().unwrap().unwrap(),
            longest_slices: Vec::new(),
        }
    }

    /// Two passes: one finds the series written, and the next finds them expired and frees them.
    fn round(&mut self) -> f64 {
        fill(&self.counter, self.series);
        let (mut total, mut longest, mut removed) = (0.0, 0.0_f64, 0);
        while removed < self.series {
            let mut progress = Progress::More;
            let slice =
                millis(|| progress = self.reclaimer.slice(Duration::from_micros(500), |_| removed += 1));
            (total, longest) = (total + slice, longest.max(slice));
            if progress == Progress::Done {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        self.reclaimer.pass(Duration::ZERO, |_| ());
        self.longest_slices.push(longest);
        total
    }
}

pub fn reclaim(report: &Report) {
    let row = format!("reclaim, {MANY} series");
    if report.wants(&row) {
        let mut expiring = Expiring::new(MANY);
        report.compare(&row, "ms", Target::AtMost(25.0), &mut [("shmeter", &mut || expiring.round())]);
        let slices = vec![Figures::new("shmeter", expiring.longest_slices)];
        report.record("longest slice of that reclaim", "ms", Target::AtMost(1.0), slices);
    }
}

pub fn at_scale(report: &Report) {
    let (row, target, fewer) =
        (format!("text scrape, {MOST} series"), Target::RatioAtMost(12.0), format!("with {MANY}"));
    if report.wants(&row) {
        let [mut most, mut many] = [MOST, MANY].map(|series| {
            let metrics = zone_for(series);
            fill(&metrics.counter(spec(None)).unwrap(), series);
            let mut scraper = metrics.scraper();
            move || millis(|| scraper.write(&Scrape::default(), std::io::sink()).unwrap())
        });
        report.compare(&row, "ms", target, &mut [("shmeter", &mut most), (&fewer, &mut many)]);
    }
    let row = format!("reclaim, {MOST} series");
    if report.wants(&row) {
        let [mut most, mut many] = [MOST, MANY].map(Expiring::new);
        report.compare(
            &row,
            "ms",
            target,
            &mut [("shmeter", &mut || most.round()), (&fewer, &mut || many.round())],
        );
    }
}
