//! The driver's checks of what the zone and the store have counted.
//!
//! The zone is *at rest* when the reader is its only worker. The checks that are made then wait for the reader
//! where they have to.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use shmeter::shm::Zone;
use shmeter::{Scrape, Value};
use shmeter_campaign::{Campaign, Fault, Victim};
use shmeter_test_kit::{ParsedScrape, wait_until};

use crate::expected::Expected;
use crate::stored::StoredTotals;
use crate::workload::{
    ANY_BURST, CHURN, EXPIRING, KEYS, LASTING, OBSERVED_SIZE, PERMITS_PER_KEY, RATE_INTERVAL, SIZES,
    Workload, label,
};

/// No stage takes this long.
const MAX_STAGE_TIME: Duration = Duration::from_secs(120);

pub struct TotalsChecker {
    workload: Workload,
    expected: Expected,
    stored: StoredTotals,
    /// When each key of the rate limit was first charged.
    first_charged_at: Instant,
    /// The number of counted writes that were in progress when their writer was killed.
    interrupted_writes: u64,
}

impl TotalsChecker {
    /// Creates the zone. The checker keeps it open, so that no worker finds it unused and tidies it up.
    pub fn new(campaign: &Campaign) -> TotalsChecker {
        let workload = Workload::open(campaign.folder());
        let expected = Expected::open(&campaign.board);
        for key in 0..KEYS {
            expected.rate_charges.count(key, || {
                workload.rate_limiter.charge(label(key), ANY_BURST).unwrap();
            });
            // A reader deletes the quota's record of a tenant that has used nothing. Calls that race with the deletion
            // are missing from the quota until the ledger has them.
            let add = || workload.flow.add(label(key), "", 1.0);
            expected.quota_used.count(key, || expected.ledger.count(key, add));
        }
        TotalsChecker {
            workload,
            expected,
            stored: StoredTotals::open(campaign.folder()),
            first_charged_at: Instant::now(),
            interrupted_writes: 0,
        }
    }

    pub fn zone(&self) -> &Zone {
        self.workload.metrics.zone()
    }

    /// Waits for the next month if that could begin during the next stage, because the quota then starts again.
    pub fn avoid_end_of_month(&self) {
        let time_left = self.workload.quota.check(label(0), None).resets_in;
        if time_left > MAX_STAGE_TIME {
            return;
        }
        std::thread::sleep(time_left);
        for key in 0..KEYS {
            self.expected.quota_used.reset(key, 0);
            self.expected.quota_limits.set(key, 0);
        }
    }

    /// Checks that a stopped writer still counts in the in-flight gauge, and that a killed one at once does not.
    pub fn check_in_flight(&self, Victim { slot, fault }: Victim) {
        let level = self.workload.in_flight.get([label(slot)]).unwrap();
        match fault {
            Fault::Stop => {
                let guards = self.expected.guard_counts.get(slot);
                assert!((guards..=guards + 1).contains(&level), "{level} in flight, for {guards} guards");
            }
            Fault::Kill => {
                assert_eq!(level, 0, "a killed writer still counts in the in-flight gauge");
                self.expected.guard_counts.set(slot, 0);
            }
        }
    }

    /// Checks and settles every tally.
    pub fn check_at_rest(&mut self) {
        let metrics = &self.workload.metrics;
        wait_until("everything is flushed", || !metrics.has_unflushed_changes().unwrap());
        wait_until("the killed writers' reservations are given back", || !self.has_open_reservations());
        self.check_no_errors();
        for key in 0..KEYS {
            self.interrupted_writes += self.check_counters(key);
            self.interrupted_writes += self.check_histogram(key);
            self.interrupted_writes += self.check_rate_limit(key);
            self.interrupted_writes += self.check_usage(key);
            self.check_concurrency_limit(key);
        }
    }

    pub fn print_summary(&self) {
        let Expected { lasting, expiring, size_counts, rate_charges, ledger, .. } = &self.expected;
        let tallies = [lasting, expiring, size_counts, rate_charges, ledger];
        let writes: u64 = tallies.iter().flat_map(|tally| (0..KEYS).map(|key| tally.finished(key))).sum();
        let reclaimed = self.scrape().sum("shmeter_series_reclaimed_total");
        let interrupted = self.interrupted_writes;
        println!("{writes} writes checked, {interrupted} of them cut short; {reclaimed} series reclaimed");
    }

    /// The product counts a write that it has dropped or diverted, and usage that it has had to correct.
    fn check_no_errors(&self) {
        let scrape = self.scrape();
        let mut errors = scrape.with_prefix("shmeter_metric_errors_total");
        errors.extend(scrape.with_prefix("shmeter_limit_overflows_total"));
        errors.extend(scrape.with_prefix("shmeter_usage_drift_corrections_total"));
        // The churning counter is meant to reach its limit.
        errors.retain(|&(series, count)| count > 0.0 && !series.contains(CHURN));
        assert_eq!(errors, []);
    }

    /// Like the next three methods, this returns how many writes to `key` a kill has interrupted.
    fn check_counters(&self, key: usize) -> u64 {
        let in_zone = self.workload.lasting.get([label(key)]).unwrap_or(0.0) as u64;
        assert_eq!(self.stored.counter(LASTING, key), in_zone, "the store differs from the zone's counter");
        let interrupted = self.expected.lasting.settle(key, in_zone);
        interrupted + self.expected.expiring.settle(key, self.stored.counter(EXPIRING, key))
    }

    fn check_histogram(&self, key: usize) -> u64 {
        let (count, sum) = match self.workload.sizes.get([label(key)]) {
            Some(Value::Histogram { counts, sum, .. }) => (counts.iter().sum(), sum as u64),
            _ => (0, 0),
        };
        assert_eq!(self.stored.histogram(SIZES, key), (count, sum), "the store differs from the histogram");
        self.expected.size_sums.settle(key, sum / OBSERVED_SIZE);
        self.expected.size_counts.settle(key, count)
    }

    fn check_rate_limit(&self, key: usize) -> u64 {
        let excess = self.workload.rate_limiter.check(label(key), ANY_BURST).unwrap();
        let allowed_by_rate = self.first_charged_at.elapsed().div_duration_f64(RATE_INTERVAL);
        let charges = (excess.requests() + allowed_by_rate).round() as u64;
        self.expected.rate_charges.settle(key, charges)
    }

    fn check_usage(&self, key: usize) -> u64 {
        let used = self.workload.quota.check(label(key), None).used;
        self.expected.quota_used.settle(key, used);
        self.expected.ledger.settle(key, self.stored.usage(key))
    }

    fn check_concurrency_limit(&self, key: usize) {
        let limiter = &self.workload.concurrency_limiter;
        wait_until("the killed writers' permits are given back", || {
            limiter.try_acquire(label(key), PERMITS_PER_KEY).is_some()
        });
    }

    /// The API does not tell open reservations from usage, so this reads the quota's records themselves.
    /// `src/usage/quota/record.rs` has their layout.
    fn has_open_reservations(&self) -> bool {
        let tables = self.zone().view().tables().unwrap();
        let quota = tables.iter().find(|table| table.name.starts_with(br#"{"quota""#)).unwrap();
        let records = self.zone().open_table(quota).unwrap();
        (0..KEYS).any(|key| {
            let is_open = records.read(&[label(key)], |words| {
                let [reserved, redeemed, cancelled] = [1, 2, 3].map(|index| words[index].load(SeqCst));
                reserved != redeemed + cancelled
            });
            is_open.expect("each tenant has a record")
        })
    }

    fn scrape(&self) -> ParsedScrape {
        let mut text = Vec::new();
        self.workload.metrics.scraper().write(&Scrape::default(), &mut text).unwrap();
        ParsedScrape::parse(str::from_utf8(&text).unwrap())
    }
}
