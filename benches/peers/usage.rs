//! Measures reads of the *ledger*, which keeps each tenant's usage in a store.
//!
//! A billing system *polls* the ledger for the tenants that have changed since its last poll. The cost should
//! follow the number of tenants that a poll returns, and not the number in the ledger. So these benchmarks do
//! the same work on a large ledger and on a small one.

use std::time::Duration;

use shmeter::usage::{Flow, LedgerConfig, UsageQuery};
use shmeter::{Flush, Reclaim, ReclaimHandle, store};

use crate::fixtures::{new_zone, redis_with_slow_log};
use crate::report::{Contender, Report, Samples, Target};
use crate::timing::{milliseconds, time_in_milliseconds};

const LARGE_LEDGER_TENANTS: usize = 100_000;
const SMALL_LEDGER_TENANTS: usize = 1000;

/// How many tenants change between one poll and the next.
const CHANGED_TENANTS: usize = 100;

/// One poll is too short to time well, so each round of a benchmark reports the mean of this many polls.
const POLLS_PER_ROUND: usize = 20;

pub fn run(report: &Report) {
    if report.wants(&poll_row_name("memory")) {
        Ledgers::fill("memory").compare(report, "memory");
    }

    if report.wants(&poll_row_name("Redis")) {
        let redis = redis_with_slow_log();
        let mut ledgers = Ledgers::fill(&redis.url());
        let longest_while_filling = redis.longest_script();
        redis.execute("SLOWLOG RESET");
        ledgers.compare(report, "Redis");

        record_longest_call(report, "polls", redis.longest_script());
        record_longest_call(
            report,
            &format!("for {LARGE_LEDGER_TENANTS} new tenants"),
            longest_while_filling,
        );
    }
}

fn poll_row_name(store_name: &str) -> String {
    format!("usage poll of {CHANGED_TENANTS} changed tenants, {store_name}")
}

fn record_longest_call(report: &Report, activity: &str, longest: Duration) {
    let row = format!("longest Redis call of usage {activity}");
    report.record(
        &row,
        "ms",
        Target::AtMost(10.0),
        vec![Samples::new("shmeter", vec![milliseconds(longest)])],
    );
}

/// The two ledgers that are compared, in the same kind of store.
struct Ledgers {
    large: Ledger,
    small: Ledger,
}

impl Ledgers {
    fn fill(store_url: &str) -> Ledgers {
        Ledgers {
            large: Ledger::fill(store_url, LARGE_LEDGER_TENANTS),
            small: Ledger::fill(store_url, SMALL_LEDGER_TENANTS),
        }
    }

    /// Adds two rows to the report: one for polls, and one for listings of all tenants.
    fn compare(&mut self, report: &Report, store_name: &str) {
        let Ledgers { large, small } = self;
        let polls = vec![
            Contender::new(&format!("among {LARGE_LEDGER_TENANTS}"), || large.milliseconds_per_poll()),
            Contender::new(&format!("among {SMALL_LEDGER_TENANTS}"), || small.milliseconds_per_poll()),
        ];
        report.compare(&poll_row_name(store_name), "ms", Target::RatioAtMost(2.0), polls);

        let listings = vec![
            Contender::new(&format!("of {LARGE_LEDGER_TENANTS}"), || large.microseconds_per_listed_tenant()),
            Contender::new(&format!("of {SMALL_LEDGER_TENANTS}"), || small.microseconds_per_listed_tenant()),
        ];
        report.compare(&format!("usage listing, per tenant, {store_name}"), "µs", Target::None, listings);
    }
}

/// A ledger, with the zone and the background flush that feed it.
struct Ledger {
    tenant_count: usize,
    /// A running total for each tenant. Adding to it makes the tenant count as changed.
    requests: Flow,
    reclaim: ReclaimHandle,
    /// The position in the ledger's sequence of changes at the last query. A poll asks what has changed since
    /// that position.
    cursor: String,
    random: fastrand::Rng,
}

impl Ledger {
    /// Creates a ledger in which each tenant has one flow (a running total) and one stock (a current level).
    fn fill(store_url: &str, tenant_count: usize) -> Ledger {
        // The size is in MiB.
        let zone = new_zone(32);
        let requests = zone.flow("requests").unwrap();
        let bytes = zone.stock("bytes").unwrap();
        // Both ledgers may be in one Redis, so each has a namespace of its own.
        let store = store::open(store_url, &format!("n{tenant_count}")).unwrap();
        let reclaim =
            Reclaim::new(&zone).flush(Flush::new(store).usage(LedgerConfig::new())).spawn().unwrap();

        for number in 0..tenant_count {
            let tenant = format!("tenant-{number}");
            // The second argument names one of the tenant's resources. Here each tenant has only the resource
            // with the empty name.
            requests.add(&tenant, "", 1.0);
            bytes.report(&tenant, "", 1.0);
        }
        assert!(reclaim.flushing().unwrap().flush_now(Duration::from_secs(120)));

        let random = fastrand::Rng::with_seed(1);
        let mut ledger = Ledger { tenant_count, requests, reclaim, cursor: String::new(), random };
        // This listing provides the cursor for the first poll.
        ledger.read_all_pages(&UsageQuery::new(), tenant_count);
        ledger
    }

    fn microseconds_per_listed_tenant(&mut self) -> f64 {
        let elapsed = time_in_milliseconds(|| self.read_all_pages(&UsageQuery::new(), self.tenant_count));
        elapsed * 1e3 / self.tenant_count as f64
    }

    /// Returns the mean time of a poll. That includes the flush with which a poll begins, which takes the
    /// tenants' changes from the zone to the ledger.
    fn milliseconds_per_poll(&mut self) -> f64 {
        let mut total = 0.0;
        for _ in 0..POLLS_PER_ROUND {
            self.change_some_tenants();
            let query = UsageQuery::new().changed_since(&self.cursor);
            total += time_in_milliseconds(|| self.read_all_pages(&query, CHANGED_TENANTS));
        }
        total / POLLS_PER_ROUND as f64
    }

    /// Divides the tenants into [`CHANGED_TENANTS`] equal groups, and changes one at random in each group.
    fn change_some_tenants(&mut self) {
        let group_size = self.tenant_count / CHANGED_TENANTS;
        for group in 0..CHANGED_TENANTS {
            let number = group * group_size + self.random.usize(..group_size);
            self.requests.add(format!("tenant-{number}"), "", 1.0);
        }
    }

    /// Reads every page of a query, checks how many tenants it listed, and keeps its cursor.
    fn read_all_pages(&mut self, query: &UsageQuery, expected_tenants: usize) {
        let flush = self.reclaim.flushing().unwrap();
        let mut page = flush.usage(query).unwrap();
        self.cursor = page.cursor.clone();
        let mut listed_tenants = page.tenants.len();
        while page.more {
            let last_tenant = &page.tenants.last().unwrap().tenant;
            page = flush.usage(&query.clone().after(last_tenant)).unwrap();
            listed_tenants += page.tenants.len();
        }
        assert_eq!(listed_tenants, expected_tenants);
    }
}
