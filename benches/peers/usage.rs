//! Whether a poll of the usage ledger costs in proportion to what it returns.

use std::time::{Duration, Instant};

use shmeter::usage::{Flow, LedgerConfig, UsageQuery};
use shmeter::{Flush, Reclaim, ReclaimHandle, store};

use crate::report::{Figures, Report, Target};
use crate::subjects::zone;
use shmeter_test_kit::Redis;

const CHANGED: usize = 100;
const POLLS: usize = 20;

struct Books {
    tenants: usize,
    requests: Flow,
    reclaiming: ReclaimHandle,
    cursor: String,
}

impl Books {
    fn of(tenants: usize, url: &str) -> Books {
        let metrics = zone(32);
        let (requests, bytes) = (metrics.flow("requests").unwrap(), metrics.stock("bytes").unwrap());
        let flush = Flush::new(store::open(url, &format!("n{tenants}")).unwrap()).usage(LedgerConfig::new());
        let reclaiming = Reclaim::new(&metrics).flush(flush).spawn().unwrap();
        for index in 0..tenants {
            requests.add(format!("tenant-{index}"), "", 1.0);
            bytes.report(format!("tenant-{index}"), "", 1.0);
        }
        assert!(reclaiming.flushing().unwrap().flush_now(Duration::from_secs(120)));
        let mut books = Books { tenants, requests, reclaiming, cursor: String::new() };
        books.list_all();
        books
    }

    /// Milliseconds for a whole poll, which must list `expected` tenants.
    fn poll(&mut self, poll: UsageQuery, expected: usize) -> f64 {
        let (began, flushing) = (Instant::now(), self.reclaiming.flushing().unwrap());
        let mut page = flushing.usage(&poll).unwrap();
        let mut listed = page.tenants.len();
        self.cursor = page.cursor.clone();
        while page.more {
            page = flushing.usage(&poll.clone().after(&page.tenants.last().unwrap().tenant)).unwrap();
            listed += page.tenants.len();
        }
        assert_eq!(listed, expected);
        began.elapsed().as_secs_f64() * 1e3
    }

    /// Microseconds per tenant.
    fn list_all(&mut self) -> f64 {
        self.poll(UsageQuery::new(), self.tenants) * 1e3 / self.tenants as f64
    }

    /// The changes are still pending, so the poll flushes them too.
    fn list_changes(&mut self, random: &mut fastrand::Rng) -> f64 {
        let poll = |_| {
            let stride = self.tenants / CHANGED;
            (0..CHANGED).for_each(|index| {
                self.requests.add(format!("tenant-{}", index * stride + random.usize(..stride)), "", 1.0)
            });
            self.poll(UsageQuery::new().changed_since(&self.cursor), CHANGED)
        };
        (0..POLLS).map(poll).sum::<f64>() / POLLS as f64
    }
}

pub fn polls(report: &Report) {
    for kind in ["memory", "Redis"] {
        let row = format!("usage poll of {CHANGED} changed tenants, {kind}");
        if !report.wants(&row) {
            continue;
        }
        let redis = Redis::start("save \"\"\nslowlog-log-slower-than 500\nslowlog-max-len 100000");
        let url = if kind == "Redis" { redis.url() } else { kind.into() };
        let [mut many, mut few] = [100_000, 1000].map(|tenants| Books::of(tenants, &url));
        let filling = redis.longest_script();
        redis.execute("SLOWLOG RESET");
        let [mut one, mut other] = [1, 2].map(fastrand::Rng::with_seed);
        report.compare(
            &row,
            "ms",
            Target::RatioAtMost(2.0),
            &mut [
                ("among 100000", &mut || many.list_changes(&mut one)),
                ("among 1000", &mut || few.list_changes(&mut other)),
            ],
        );
        report.compare(
            &format!("usage listing, per tenant, {kind}"),
            "µs",
            Target::None,
            &mut [("of 100000", &mut || many.list_all()), ("of 1000", &mut || few.list_all())],
        );
        if kind == "Redis" {
            for (doing, longest) in [("polls", redis.longest_script()), ("for 100000 new tenants", filling)] {
                let figures = vec![Figures::new("shmeter", vec![longest.as_secs_f64() * 1e3])];
                report.record(
                    &format!("longest Redis call of usage {doing}"),
                    "ms",
                    Target::AtMost(10.0),
                    figures,
                );
            }
        }
    }
}
