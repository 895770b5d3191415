//! Scraping all through the soak test, and checking each scrape against the one before it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use shmeter_test_kit::ParsedScrape;

use crate::harness::Sandbox;

/// The pause between scrapes, which leaves the machine time for the requests.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(20);

/// The prefixes of the series that neither expire nor change with a reload, and so may never go down.
const LASTING_SERIES: [&str; 4] =
    ["lasting_total", "sizes_", "shmeter_http_requests_total", "shmeter_http_request_duration"];

/// Scrapes until `should_stop` is set, and returns the number of scrapes. Asserts that each scrape passes the
/// checks of `ParsedScrape::parse`, and that none of the [`LASTING_SERIES`] has gone down or disappeared.
pub(super) fn check_scrapes(sandbox: &Sandbox, should_stop: &AtomicBool) -> u32 {
    let mut previous_values: BTreeMap<String, f64> = BTreeMap::new();
    let mut scrape_count = 0;
    while !should_stop.load(Relaxed) {
        // A reader may be killed in the middle of its response.
        let Ok(response) = sandbox.reader_client().try_request("GET", "/metrics", &[], b"") else {
            continue;
        };
        assert_eq!(response.status, 200);
        let scrape = ParsedScrape::parse(&response.text());
        for (series, previous) in &previous_values {
            assert!(scrape.get(series) >= *previous, "{series} went down from {previous}");
        }
        for prefix in LASTING_SERIES {
            for (series, value) in scrape.with_prefix(prefix) {
                previous_values.insert(series.to_owned(), value);
            }
        }
        scrape_count += 1;
        std::thread::sleep(SCRAPE_INTERVAL);
    }
    scrape_count
}
