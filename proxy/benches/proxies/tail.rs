//! Whether requests feel it when 200,000 series expire at once, with ten workers and a scrape.

use std::time::Duration;

use shmeter::{Metrics, Spec};

use crate::contestants::{self, Running};
use crate::load::Load;
use crate::report::{Report, Target};

const SERIES: usize = 200_000;
const EXPIRE: Duration = Duration::from_secs(1);
/// Three seconds of them.
const REQUESTS: usize = 15_000;
const GAP: Duration = Duration::from_micros(200);

struct Subject {
    proxy: Running,
    load: Load,
    expire: Option<Duration>,
}

impl Subject {
    fn start(upstream: &Running, expire: Option<Duration>) -> Subject {
        let line = expire.map_or(String::new(), |time| format!("expire {}s;", time.as_secs()));
        let metrics =
            format!("counter tenants_total {{ label tenant $http_x_tenant; max_series off; {line} }}");
        let proxy = contestants::shmeter(upstream, 10, 64, &metrics);
        Subject { load: Load::connect(proxy.address), proxy, expire }
    }

    /// In milliseconds.
    fn p99(&mut self) -> f64 {
        let spec = self
            .expire
            .into_iter()
            .fold(Spec::new("tenants_total").labels(["tenant"]).max_series(None), Spec::expire);
        let idle = Metrics::open(self.proxy.path("zone"), 64 << 20).unwrap().counter(spec).unwrap();
        (0..SERIES).for_each(|number| idle.inc([format!("idle-{number}")]));
        let (listed, mut latencies) = std::thread::scope(|scope| {
            let scrape = scope.spawn(|| self.proxy.fetch("/metrics").unwrap().matches('\n').count());
            let latencies = self.load.send(REQUESTS, Some(GAP));
            (scrape.join().unwrap(), latencies)
        });
        assert!(listed > SERIES, "the series expired before the load began");
        assert_eq!(self.proxy.sum("tenants_total{tenant=\"idle") == 0, self.expire.is_some());
        assert_eq!(self.proxy.sum("shmeter_http_requests_total"), self.load.sent);
        latencies.sort();
        latencies[REQUESTS * 99 / 100].as_secs_f64() * 1e3
    }
}

pub fn while_reclaiming(report: &Report, upstream: &Running) {
    let row = format!("p99 latency while {SERIES} series expire");
    if report.wants(&row) {
        let [mut on, mut off] = [Some(EXPIRE), None].map(|expire| Subject::start(upstream, expire));
        let contenders: &mut [crate::report::Contender<'_>] =
            &mut [("shmeter", &mut || on.p99()), ("expiry off", &mut || off.p99())];
        report.compare(&row, "ms", Target::RatioAtMost(1.2), contenders);
    }
}
