//! Tests the example program that polls the usage ledger, as a billing system would.
//!
//! Each poll passes the *cursor* from the poll before, and gets only the tenants that have changed
//! since. Whatever goes wrong meanwhile, the poller must end up with every tenant's exact total.
//!
//! The mock upstream acts on the end of a request's path: `/slow/N` takes N milliseconds.

// The tests compile the example's own source, and do not use all of it.
#[allow(dead_code)]
#[path = "../../../examples/poller/poll.rs"]
mod example;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{DEFAULT_CONF, Instance, METRICS_PORT, Sandbox, TestConf, avoid_midnight, crash_points};

/// Small enough that most polls take several pages.
const PAGE_SIZE: u32 = 7;

/// The clients stop by themselves after this long. Otherwise a test that fails before it stops them
/// would wait for their threads for ever.
const MAX_TRAFFIC_TIME: Duration = Duration::from_secs(120);

/// Polls the readers of two instances in turn, and remembers what they have said.
struct Poller<'a> {
    sandboxes: &'a [Sandbox; 2],
    /// Decides which of the two readers is asked next.
    poll_count: usize,
    /// Empty before the first poll, which therefore lists every tenant.
    cursor: String,
    requests_by_tenant: BTreeMap<String, u64>,
}

impl<'a> Poller<'a> {
    fn new(sandboxes: &'a [Sandbox; 2]) -> Poller<'a> {
        Poller { sandboxes, poll_count: 0, cursor: String::new(), requests_by_tenant: BTreeMap::new() }
    }

    /// Polls once. Returns how many tenants had changed, or `None` if the poll failed.
    fn poll(&mut self) -> Option<usize> {
        self.poll_count += 1;
        let url = format!("http://{}", self.sandboxes[self.poll_count % 2].address(METRICS_PORT));
        // To the example, an empty day means today.
        let today = "";
        let Ok(changes) = example::poll(&url, today, &self.cursor, PAGE_SIZE) else {
            return None;
        };
        for tenant in &changes.tenants {
            let name = tenant["tenant"].as_str().unwrap();
            let requests = tenant["flows"]["requests"].as_u64().unwrap();
            self.requests_by_tenant.insert(name.to_owned(), requests);
        }
        self.cursor = changes.cursor;
        Some(changes.tenants.len())
    }

    fn total_requests(&self) -> u64 {
        self.requests_by_tenant.values().sum()
    }
}

/// Starts an instance that flushes usage to `redis` and *reconciles* part of the ledger, both every 50 ms.
/// Reconciling adds up each tenant's totals afresh, and corrects any that are wrong.
fn start_instance<'a>(sandbox: &'a Sandbox, name: &str, redis: &Redis) -> Instance<'a> {
    let url = redis.url();
    let top = format!(
        "store {{ url {url}; instance {name}; interval 50ms; }}
        usage {{ tenant $arg_t; resource $arg_r; flow requests; reconcile tick=50ms cycle=500ms; }}"
    );
    sandbox.start(TestConf { top: &top, writers: 1, metrics: "reclaim_interval 50ms;", ..DEFAULT_CONF })
}

/// Sends requests until `should_stop` is set, and returns the tenant of each.
fn send_traffic(sandbox: &Sandbox, seed: u64, should_stop: &AtomicBool) -> Vec<String> {
    let mut client = sandbox.client();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut tenants = Vec::new();
    let started = Instant::now();
    while !should_stop.load(Relaxed) && started.elapsed() < MAX_TRAFFIC_TIME {
        // Twenty tenants are active at a time. Every 40 requests, a new one joins and the oldest falls
        // silent. Pages are sorted by name, so the names are scattered to make new ones appear on any page.
        // 377 has no factor in common with 1000, so the first 1000 tenants all get different names.
        let tenant_number = tenants.len() / 40 + random.usize(..20);
        let tenant = format!("{:03}", tenant_number * 377 % 1000);
        let resource = random.u8(..3);
        assert_eq!(client.get(&format!("/slow/2?t={tenant}&r={resource}")).status, 200);
        tenants.push(tenant);
    }
    tenants
}

/// Kills a reader at each step of a flush, and now and then restarts Redis, polling all the while. The
/// steps are named *crash points*. A reader that finds a file of a step's name in its sandbox removes the
/// file and is killed there.
fn inject_faults(sandboxes: &[Sandbox; 2], redis: &mut Redis, poller: &mut Poller) {
    // The instances have no sink, so they never come to the steps of shipping.
    let flush_points = crash_points().into_iter().filter(|point| !point.starts_with("ship."));
    for (round, point) in flush_points.enumerate() {
        let trigger_file = sandboxes[round % 2].path(&point);
        std::fs::write(&trigger_file, "").unwrap();
        wait_until(&format!("a reader crashes at {point}"), || {
            poller.poll();
            !trigger_file.exists()
        });
        if round % 4 == 1 {
            redis.restart();
        }
        for _ in 0..3 {
            wait_until("a poll succeeds", || poller.poll().is_some());
        }
    }
}

#[test]
fn a_poller_of_changes_ends_exact_while_readers_are_killed_redis_restarts_and_tenants_appear() {
    // Flows start again from zero at midnight UTC, so this waits if midnight is near.
    avoid_midnight();
    let sandboxes = [Sandbox::new(), Sandbox::new()];
    // With these settings, a restart loses nothing that Redis has acknowledged.
    let mut redis = Redis::start("appendonly yes\nappendfsync always");
    let _instances =
        [start_instance(&sandboxes[0], "host0", &redis), start_instance(&sandboxes[1], "host1", &redis)];
    let mut poller = Poller::new(&sandboxes);

    let should_stop = AtomicBool::new(false);
    let tenant_of_each_request = std::thread::scope(|scope| {
        let first_client = scope.spawn(|| send_traffic(&sandboxes[0], 0, &should_stop));
        let second_client = scope.spawn(|| send_traffic(&sandboxes[1], 1, &should_stop));
        inject_faults(&sandboxes, &mut redis, &mut poller);
        should_stop.store(true, Relaxed);
        [first_client.join().unwrap(), second_client.join().unwrap()].concat()
    });

    let request_count = tenant_of_each_request.len() as u64;
    let mut expected: BTreeMap<String, u64> = BTreeMap::new();
    for tenant in tenant_of_each_request {
        *expected.entry(tenant).or_default() += 1;
    }
    wait_until("the poller has seen every request", || {
        poller.poll().is_some() && poller.total_requests() >= request_count
    });
    assert_eq!(poller.poll(), Some(0), "nothing has changed since the last poll");
    assert_eq!(poller.requests_by_tenant, expected);

    // The totals are exact by themselves, and not because reconciling has repaired them.
    for sandbox in &sandboxes {
        assert_eq!(sandbox.scrape().get("shmeter_usage_drift_corrections_total"), 0.0);
    }
}
