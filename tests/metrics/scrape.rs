//! Scrapes in the text format: what they look like, and that they stay consistent while the zone changes.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flate2::read::GzDecoder;
use shmeter::{Histogram, Scrape, Scraper, Spec};

use crate::helpers::{MB, TempZone, scrape_text};

fn scrape_bytes(scraper: &mut Scraper, scrape: &Scrape) -> Vec<u8> {
    let mut bytes = Vec::new();
    scraper.write(scrape, &mut bytes).unwrap();
    bytes
}

#[test]
fn the_text_is_sorted_and_escaped() {
    let zone = TempZone::new(MB);
    let metrics = &zone.metrics;
    let counter =
        metrics.counter(Spec::new("a_total").help("One \\ two\nthree.").labels(["x", "y"])).unwrap();
    counter.inc(["z", ""]);
    counter.inc(["\"quoted\" \\ and\nbroken", "é"]);
    let histogram = metrics.histogram(Spec::new("b").labels(["x"]).buckets([0.5, 1.0])).unwrap();
    histogram.observe(["v"], 0.75);
    metrics.gauge(Spec::new("c_level")).unwrap();

    // `b_sum` selects all of the histogram `b`, and the unknown name `absent` is ignored.
    let scrape = Scrape::default().only(["c_level", "b_sum", "a_total", "absent"]);
    let text = scrape_bytes(&mut metrics.scraper(), &scrape);
    let expected = r#"# HELP a_total One \\ two\nthree.
# TYPE a_total counter
a_total{x="\"quoted\" \\ and\nbroken",y="é"} 1
a_total{x="z",y=""} 1
# HELP b b
# TYPE b histogram
b_bucket{x="v",le="0.5"} 0
b_bucket{x="v",le="1"} 1
b_bucket{x="v",le="+Inf"} 1
b_sum{x="v"} 0.75
b_count{x="v"} 1
# HELP c_level c level
# TYPE c_level gauge
c_level 0
"#;
    assert_eq!(String::from_utf8(text).unwrap(), expected);
}

#[test]
fn gzip_and_a_read_only_scraper_give_the_same_text() {
    let zone = TempZone::new(4 * MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    for index in 0..900 {
        counter.inc([index.to_string()]);
    }
    let _guard = zone.metrics.in_flight(Spec::new("open")).unwrap().enter(());

    let plain = scrape_text(&zone.metrics);
    assert!(plain.contains("\nopen 1\n"));
    assert!(plain.contains("\nshmeter_series{metric=\"c\"} 900\n"));

    let compressed = scrape_bytes(&mut zone.metrics.scraper(), &Scrape::default().gzip(true));
    let mut decompressed = String::new();
    GzDecoder::new(compressed.as_slice()).read_to_string(&mut decompressed).unwrap();
    assert_eq!(decompressed, plain);

    let mut read_only_scraper = Scraper::open(&zone.path).unwrap();
    assert_eq!(scrape_bytes(&mut read_only_scraper, &Scrape::default()), plain.as_bytes());
}

#[test]
fn a_scraper_notices_metrics_that_are_declared_or_removed_after_it_was_made() {
    let zone = TempZone::new(MB);
    let mut scraper = zone.metrics.scraper();
    let scrape = Scrape::default().only(["late"]);
    assert!(scrape_bytes(&mut scraper, &scrape).is_empty());

    zone.reopen().counter(Spec::new("late")).unwrap().inc(());
    assert!(scrape_bytes(&mut scraper, &scrape).ends_with(b"counter\nlate 1\n"));

    // `retain_declared` keeps only the metrics that were declared through `zone.metrics`. `late` was declared
    // through the second handle that `reopen` returned, so it is removed.
    zone.metrics.retain_declared().unwrap();
    assert!(scrape_bytes(&mut scraper, &scrape).is_empty());
}

/// Observes random values between 0 and 12, mostly small so that they spread over many default buckets, until
/// `should_stop` is set.
fn observe_until(should_stop: &AtomicBool, histogram: &Histogram, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    while !should_stop.load(Relaxed) {
        histogram.observe((), random.f64() * random.f64() * 12.0);
    }
}

#[test]
fn a_histograms_buckets_agree_with_its_count_while_it_is_being_written() {
    let zone = TempZone::new(MB);
    let histogram = zone.metrics.histogram(Spec::new("h")).unwrap();
    let should_stop = AtomicBool::new(false);
    let scrapes: Vec<String> = std::thread::scope(|scope| {
        scope.spawn(|| observe_until(&should_stop, &histogram, 0));
        scope.spawn(|| observe_until(&should_stop, &histogram, 1));
        let scrapes = (0..200).map(|_| scrape_text(&zone.metrics)).collect();
        should_stop.store(true, Relaxed);
        scrapes
    });

    for scrape in scrapes {
        let lines = scrape.lines().filter(|line| line.starts_with("h_bucket") || line.starts_with("h_count"));
        let counts: Vec<u64> = lines.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect();
        // These are the 19 default bounds, then `+Inf`, and then `_count`.
        assert_eq!(counts.len(), 21, "{counts:?}");
        assert!(counts.is_sorted(), "{counts:?}");
        assert_eq!(counts[19], counts[20], "{counts:?}");
    }
}

/// A destination for a scrape that calls a function before it accepts each write.
struct OutputWithHook<F> {
    bytes: Vec<u8>,
    before_write: F,
}

impl<F: FnMut()> Write for OutputWithHook<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.before_write)();
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A large metric is written in parts while the scrape walks the zone. Between those parts, this test
/// deletes, frees and recreates every series.
#[test]
fn a_streamed_scrape_does_not_block_reclaim_and_has_each_series_once() {
    let zone = TempZone::new(MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    let create_all_series = || {
        for index in 0..2000 {
            counter.inc([index.to_string()]);
        }
    };
    create_all_series();

    let mut reclaimer = zone.metrics.zone().reclaimer().unwrap().expect("no other reclaimer is running");
    let mut write_count = 0;
    let mut output = OutputWithHook {
        bytes: Vec::new(),
        before_write: || {
            counter.reset();
            // A pass is one round of reclaim over all series. With a timeout of zero, it finishes only if no
            // thread is in the middle of reading the zone.
            let has_finished = reclaimer.pass(Duration::ZERO, |_removed| ());
            assert!(has_finished, "the scrape blocks reclaim while it writes");
            create_all_series();
            write_count += 1;
        },
    };
    zone.metrics.scraper().write(&Scrape::default().only(["c"]), &mut output).unwrap();

    let text = String::from_utf8(output.bytes).unwrap();
    let series: Vec<&str> = text.lines().filter(|line| line.starts_with("c{")).collect();
    let distinct_series: BTreeSet<&str> = series.iter().copied().collect();
    assert_eq!(series.len(), 2000);
    assert_eq!(distinct_series.len(), 2000);
    assert!(write_count > 2, "the scrape was not streamed");
}
