use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shmeter::{Scraper, Spec};

use crate::*;

fn scraped(scraper: &mut Scraper, scrape: Scrape) -> Vec<u8> {
    let mut bytes = Vec::new();
    scraper.write(&scrape, &mut bytes).unwrap();
    bytes
}

#[test]
fn the_text_is_sorted_and_escaped() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter =
        metrics.counter(Spec::new("a_total").help("One \\ two\nthree.").labels(["x", "y"])).unwrap();
    counter.inc(["z", ""]);
    counter.inc(["\"quoted\" \\ and\nbroken", "é"]);
    metrics.histogram(Spec::new("b").labels(["x"]).buckets([0.5, 1.0])).unwrap().observe(["v"], 0.75);
    metrics.gauge(Spec::new("c_level")).unwrap();
    let text =
        scraped(&mut metrics.scraper(), Scrape::default().only(["c_level", "b_sum", "a_total", "absent"]));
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
    let zone = Fixture::new(4 * MB);
    let counter = zone.metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    (0..900).for_each(|index| counter.inc([index.to_string()]));
    let _flight = zone.metrics.in_flight(Spec::new("open")).unwrap().enter(());
    let plain = text(&zone.metrics);
    assert!(plain.contains("\nopen 1\n") && plain.contains("\nshmeter_series{metric=\"c\"} 900\n"));

    let mut unpacked = String::new();
    let packed = scraped(&mut zone.metrics.scraper(), Scrape::default().gzip(true));
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut unpacked).unwrap();
    assert_eq!(unpacked, plain);
    assert_eq!(scraped(&mut Scraper::open(&zone.path).unwrap(), Scrape::default()), plain.as_bytes());
}

#[test]
fn a_scraper_follows_declarations_made_after_it() {
    let zone = Fixture::new(MB);
    let mut scraper = zone.metrics.scraper();
    let only = || Scrape::default().only(["late"]);
    assert!(scraped(&mut scraper, only()).is_empty());
    zone.reopen().counter(Spec::new("late")).unwrap().inc(());
    assert!(scraped(&mut scraper, only()).ends_with(b"counter\nlate 1\n"));
    zone.metrics.retain_declared().unwrap();
    assert!(scraped(&mut scraper, only()).is_empty());
}

#[test]
fn a_histogram_agrees_with_itself_while_it_is_written() {
    let Fixture { metrics, .. } = &Fixture::new(MB);
    let histogram = metrics.histogram(Spec::new("h")).unwrap();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for seed in 0..2 {
            let (histogram, done, mut random) = (&histogram, &done, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    histogram.observe((), random.f64() * random.f64() * 12.0);
                }
            });
        }
        let scrapes: Vec<String> = (0..200).map(|_| text(metrics)).collect();
        done.store(true, Relaxed);
        for scrape in scrapes {
            let counts =
                scrape.lines().filter(|line| line.starts_with("h_bucket") || line.starts_with("h_count"));
            let counts: Vec<u64> =
                counts.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect();
            assert!(counts.len() == 21 && counts.is_sorted() && counts[19] == counts[20], "{counts:?}");
        }
    });
}

#[test]
fn a_streamed_scrape_lets_reclaim_by_at_each_write_and_prints_no_series_twice() {
    struct Meddling<F>(Vec<u8>, F);
    impl<F: FnMut()> Write for Meddling<F> {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            (self.1)();
            self.0.write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let Fixture { metrics, .. } = &Fixture::new(MB);
    let counter = metrics.counter(Spec::new("c").labels(["l"])).unwrap();
    let write_all = || (0..2000).for_each(|index| counter.inc([index.to_string()]));
    write_all();
    let (mut reclaimer, mut writes) = (metrics.zone().reclaimer().unwrap().unwrap(), 0);
    let mut out = Meddling(Vec::new(), || {
        counter.reset();
        assert!(reclaimer.pass(Duration::ZERO, |_| ()), "the scrape is pinned while it writes");
        write_all();
        writes += 1;
    });
    metrics.scraper().write(&Scrape::default().only(["c"]), &mut out).unwrap();
    let text = String::from_utf8(out.0).unwrap();
    let series = Vec::from_iter(text.lines().filter(|line| line.starts_with("c{")));
    assert_eq!((series.len(), BTreeSet::from_iter(&series).len()), (2000, 2000));
    assert!(writes > 2, "it was not streamed");
}
