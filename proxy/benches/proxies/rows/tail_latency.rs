//! Measures whether requests slow down while 200,000 series expire at once.
//!
//! Two proxies with ten writers each get the same steady load and one scrape. Both have 200,000 *idle*
//! series, which no request writes to. In one proxy those series expire during the load, and in the other
//! they stay.

use std::time::Duration;

use shmeter::Spec;

use crate::load::TenantClient;
use crate::report::{Contender, Report, Target};
use crate::servers::shmeter::{Settings, open_zone, start};
use crate::servers::{Server, Testbed, Upstream};

const IDLE_SERIES: usize = 200_000;
const EXPIRE: Duration = Duration::from_secs(1);

/// The load is 5,000 requests a second for three seconds, which is long enough for the idle series to expire
/// and be reclaimed.
const REQUESTS: usize = 15_000;
const REQUEST_GAP: Duration = Duration::from_micros(200);

pub fn run(report: &Report, testbed: &Testbed) {
    let row = format!("p99 latency while {IDLE_SERIES} series expire");
    if !report.wants(&row) {
        return;
    }
    let upstream = Upstream::start();
    let mut with_expiry = ProxyUnderLoad::start(testbed, &upstream, Some(EXPIRE));
    let mut without_expiry = ProxyUnderLoad::start(testbed, &upstream, None);
    let contenders = vec![
        Contender::new("shmeter", || with_expiry.p99_milliseconds()),
        Contender::new("expiry off", || without_expiry.p99_milliseconds()),
    ];
    // The target is a p99 with expiry of at most 1.2 times the p99 without it.
    report.compare(&row, "ms", Target::RatioAtMost(1.2), contenders);
}

/// A proxy with a counter by tenant, and the client that loads it.
struct ProxyUnderLoad {
    proxy: Server,
    settings: Settings,
    client: TenantClient,
    /// How long the counter's series may be idle, or `None` if they never expire.
    expire: Option<Duration>,
}

impl ProxyUnderLoad {
    fn start(testbed: &Testbed, upstream: &Upstream, expire: Option<Duration>) -> ProxyUnderLoad {
        let expire_directive = match expire {
            Some(expire) => format!("expire {}s;", expire.as_secs()),
            None => String::new(),
        };
        let settings = Settings {
            writers: 10,
            zone_mebibytes: 64,
            metrics: format!(
                "counter tenants_total {{ label tenant $http_x_tenant; max_series off; {expire_directive} }}"
            ),
            ..Settings::builtin_metrics()
        };
        let proxy = start(testbed, upstream.address(), &settings);
        let client = TenantClient::connect(proxy.addresses.plain);
        ProxyUnderLoad { proxy, settings, client, expire }
    }

    /// Runs one round: writes the idle series, then sends the load and scrapes at the same time.
    fn p99_milliseconds(&mut self) -> f64 {
        // This process creates the idle series directly in the proxy's zone, by declaring the same counter as
        // the proxy's conf does.
        let mut spec = Spec::new("tenants_total").labels(["tenant"]).max_series(None);
        if let Some(expire) = self.expire {
            spec = spec.expire(expire);
        }
        let counter = open_zone(&self.proxy, &self.settings).counter(spec).unwrap();
        for number in 0..IDLE_SERIES {
            counter.inc([format!("idle-{number}")]);
        }

        // The scrape starts together with the load, so it stands for the zone's state when the load began.
        let mut latencies = std::thread::scope(|scope| {
            let scrape = scope.spawn(|| self.proxy.fetch("/metrics").unwrap().lines().count());
            let latencies = self.client.send_paced(REQUESTS, REQUEST_GAP);
            let scraped_lines = scrape.join().unwrap();
            assert!(scraped_lines > IDLE_SERIES, "the series expired before the load began");
            latencies
        });

        let have_idle_series_gone = self.proxy.sum_of_series("tenants_total{tenant=\"idle") == 0;
        assert_eq!(have_idle_series_gone, self.expire.is_some());
        self.proxy.assert_counted(self.client.requests_sent());

        latencies.sort();
        latencies[REQUESTS * 99 / 100].as_secs_f64() * 1e3
    }
}
