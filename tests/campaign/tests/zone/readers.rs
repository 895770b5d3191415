//! The two workers that read the zone: one reclaims and flushes it, and the other scrapes it.

use std::time::Duration;

use shmeter::usage::LedgerConfig;
use shmeter::{Flush, Reclaim, Scrape};
use shmeter_campaign::Worker;
use shmeter_test_kit::ParsedScrape;

use crate::expected::Expected;
use crate::stored::open_store;
use crate::workload::{KEYS, LASTING, SIZES, label, open_zone};

/// The time between reclaim passes, and between flushes. It is so short that the reader is seldom idle.
const INTERVAL: Duration = Duration::from_millis(2);
const HEARTBEAT_POLL_INTERVAL: Duration = Duration::from_micros(300);

/// Reclaims the zone, and flushes it to Redis.
///
/// A step is a heartbeat of the reclaim loop. It cannot be a whole pass, because a writer that is stopped in the
/// middle of a write is meant to keep a pass from ending.
pub fn run_reader(worker: &Worker) -> ! {
    let metrics = open_zone(worker.folder());
    let flush = Flush::new(open_store(worker.folder())).interval(INTERVAL).usage(LedgerConfig::new());
    let reclaim = Reclaim::new(&metrics).interval(INTERVAL).flush(flush).spawn().unwrap();
    let mut heartbeats = 0;
    worker.repeat(|| {
        while reclaim.beats() == heartbeats {
            std::thread::sleep(HEARTBEAT_POLL_INTERVAL);
        }
        heartbeats = reclaim.beats();
    })
}

/// Scrapes, and checks that each scrape has every write that finished before it, and none that began after it.
pub fn run_scraper(worker: &Worker) -> ! {
    let expected = Expected::open(&worker.board);
    let mut scraper = open_zone(worker.folder()).scraper();
    worker.repeat(|| {
        let (metric, tally) =
            if fastrand::bool() { (LASTING, &expected.lasting) } else { (SIZES, &expected.size_counts) };
        let key = fastrand::usize(..KEYS);

        let finished = tally.finished(key);
        let mut text = Vec::new();
        scraper.write(&Scrape::default().only([metric]), &mut text).unwrap();
        let begun = tally.begun(key);

        // Parsing checks that no series is there twice, and that a histogram's buckets agree with its count.
        let scrape = ParsedScrape::parse(str::from_utf8(&text).unwrap());
        let suffix = if metric == SIZES { "_count" } else { "" };
        let series = format!("{metric}{suffix}{{key=\"{}\"}}", label(key));
        let total = scrape.sum(&series) as u64;
        assert!((finished..=begun).contains(&total), "{series} is {total}, outside {finished}..={begun}");
    })
}
