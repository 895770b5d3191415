//! Measures the two jobs of a reader: scraping, and *reclaiming*, which frees the series that have expired.

use std::time::Duration;

use measured::metric::MetricFamilyEncoding;
use measured::metric::name::MetricName;
use prometheus::Encoder;
use shmeter::shm::{Progress, Reclaimer};
use shmeter::{Counter, Scrape, Scraper};

use crate::fixtures::{
    ClientLabels, HUGE, LARGE, METRIC_NAME, client_counter, each_series, increment_series,
    lines_starting_with, new_zone, new_zone_for, prometheus_counter, spec,
};
use crate::measured_labels::{Interned, MeasuredLabels};
use crate::report::{Contender, Report, Samples, Target};
use crate::timing::time_in_milliseconds;

/// Ten times the series should take little more than ten times as long.
const SCALING_TARGET: Target = Target::RatioAtMost(12.0);

/// How long a series of an `ExpiringZone` lasts without a write.
const EXPIRE: Duration = Duration::from_millis(1);

/// The length of a *slice*, which is one uninterrupted period of the reclaimer's work. shmeter's own
/// reclaim loop uses the same length.
const SLICE_BUDGET: Duration = Duration::from_micros(500);

pub fn run(report: &Report) {
    scrape_against_peers(report);
    reclaim(report);
    scrape_at_scale(report);
    reclaim_at_scale(report);
}

fn scrape_against_peers(report: &Report) {
    let row = format!("text scrape, {LARGE} series");
    if !report.wants(&row) {
        return;
    }
    // The size is in MiB. `LARGE` series fill about half of it.
    let zone = new_zone(32);
    let shmeter = zone.counter(spec()).unwrap();
    let prometheus = prometheus_counter();
    let client = client_counter();
    let measured = measured::CounterVec::<Interned>::sparse();
    let mut random = fastrand::Rng::with_seed(3);
    for [tenant, status] in each_series(LARGE) {
        let value = random.u64(1..100_000);
        shmeter.inc_by([tenant, status], value);
        prometheus.with_label_values(&[tenant, status]).inc_by(value);
        client.get_or_create(&ClientLabels { tenant, status }).inc_by(value);
        measured.inc_by(MeasuredLabels { tenant, status }, value);
    }

    let mut scraper = zone.scraper();
    let prometheus_registry = prometheus::Registry::new();
    prometheus_registry.register(Box::new(prometheus)).unwrap();
    let mut client_registry = prometheus_client::registry::Registry::default();
    // `prometheus-client` adds `_total` to the name of a counter.
    client_registry.register("requests", "Requests", client);

    // Each library writes into a buffer that is kept between scrapes.
    let mut shmeter_text = Vec::new();
    let mut prometheus_text = Vec::new();
    let mut client_text = String::new();
    let mut measured_encoder = measured::text::TextEncoder::new(Vec::new());
    let measured_name = MetricName::from_str(METRIC_NAME);
    let contenders = vec![
        Contender::new("shmeter", || {
            shmeter_text.clear();
            time_in_milliseconds(|| scraper.write(&Scrape::default(), &mut shmeter_text).unwrap())
        }),
        Contender::new("prometheus", || {
            prometheus_text.clear();
            time_in_milliseconds(|| {
                let families = prometheus_registry.gather();
                prometheus::TextEncoder::new().encode(&families, &mut prometheus_text).unwrap();
            })
        }),
        Contender::new("prometheus-client", || {
            client_text.clear();
            time_in_milliseconds(|| {
                prometheus_client::encoding::text::encode(&mut client_text, &client_registry).unwrap();
            })
        }),
        Contender::new("measured", || {
            measured_encoder.writer.clear();
            time_in_milliseconds(|| {
                measured.collect_family_into(measured_name, &mut measured_encoder).unwrap()
            })
        }),
    ];
    report.compare(&row, "ms", Target::RatioAtMost(1.0), contenders);

    for text in [&shmeter_text, &prometheus_text, client_text.as_bytes(), &measured_encoder.writer] {
        assert_eq!(lines_starting_with(text, METRIC_NAME).count(), LARGE);
    }
}

fn scrape_at_scale(report: &Report) {
    let row = format!("text scrape, {HUGE} series");
    if !report.wants(&row) {
        return;
    }
    let mut huge = scraper_of_filled_zone(HUGE);
    let mut large = scraper_of_filled_zone(LARGE);
    let contenders = vec![
        Contender::new("shmeter", || time_discarded_scrape(&mut huge)),
        Contender::new(&format!("with {LARGE}"), || time_discarded_scrape(&mut large)),
    ];
    report.compare(&row, "ms", SCALING_TARGET, contenders);
}

fn scraper_of_filled_zone(series_count: usize) -> Scraper {
    let zone = new_zone_for(series_count);
    increment_series(&zone.counter(spec()).unwrap(), 0..series_count);
    zone.scraper()
}

fn time_discarded_scrape(scraper: &mut Scraper) -> f64 {
    time_in_milliseconds(|| scraper.write(&Scrape::default(), std::io::sink()).unwrap())
}

fn reclaim(report: &Report) {
    let row = format!("reclaim, {LARGE} series");
    if !report.wants(&row) {
        return;
    }
    let mut zone = ExpiringZone::new(LARGE);
    report.compare(
        &row,
        "ms",
        Target::AtMost(25.0),
        vec![Contender::new("shmeter", || zone.fill_and_reclaim())],
    );

    let longest_slices = Samples::new("shmeter", zone.longest_slices);
    report.record("longest slice of that reclaim", "ms", Target::AtMost(1.0), vec![longest_slices]);
}

fn reclaim_at_scale(report: &Report) {
    let row = format!("reclaim, {HUGE} series");
    if !report.wants(&row) {
        return;
    }
    let mut huge = ExpiringZone::new(HUGE);
    let mut large = ExpiringZone::new(LARGE);
    let contenders = vec![
        Contender::new("shmeter", || huge.fill_and_reclaim()),
        Contender::new(&format!("with {LARGE}"), || large.fill_and_reclaim()),
    ];
    report.compare(&row, "ms", SCALING_TARGET, contenders);
}

/// A zone whose series are all created, and all expire, in every *round*: one call of `fill_and_reclaim`.
struct ExpiringZone {
    series_count: usize,
    counter: Counter,
    reclaimer: Reclaimer,
    /// For each round so far, the milliseconds of its longest uninterrupted slice of work.
    longest_slices: Vec<f64>,
}

impl ExpiringZone {
    fn new(series_count: usize) -> ExpiringZone {
        let metrics = new_zone_for(series_count);
        let counter = metrics.counter(spec().expire(EXPIRE)).unwrap();
        let reclaimer = metrics.zone().reclaimer().unwrap().unwrap();
        ExpiringZone { series_count, counter, reclaimer, longest_slices: Vec::new() }
    }

    /// Creates the series, and returns the milliseconds that the reclaimer works to remove them.
    ///
    /// That takes two passes over the zone. The first notes that the series were written, and the second
    /// finds them expired and frees them.
    fn fill_and_reclaim(&mut self) -> f64 {
        increment_series(&self.counter, 0..self.series_count);

        let mut total_time = 0.0;
        let mut longest_slice: f64 = 0.0;
        let mut removed = 0;
        while removed < self.series_count {
            let mut progress = Progress::More;
            let slice_time = time_in_milliseconds(|| {
                progress = self.reclaimer.slice(SLICE_BUDGET, |_| removed += 1);
            });
            total_time += slice_time;
            longest_slice = longest_slice.max(slice_time);
            if progress == Progress::Done {
                // The series expire between the passes.
                std::thread::sleep(2 * EXPIRE);
            }
        }

        // The next round must not begin in the middle of a pass, so this finishes the current one. The
        // duration is how long to wait for other threads that use the zone, and there are none.
        self.reclaimer.pass(Duration::ZERO, |_| ());
        self.longest_slices.push(longest_slice);
        total_time
    }
}
