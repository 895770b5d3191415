//! Quotas through the library: what a host learns from the ledger, and what it must not.
//!
//! Quotas follow the system's clock, so these tests do not use a fleet's.

use std::time::Duration;

use shmeter::store::{self, Store};
use shmeter::usage::{Flow, LedgerConfig, OVERFLOW, Quota, QuotaPeriod};
use shmeter::{Flush, Metrics};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Host, MB, redis_store};

/// A host with the monthly quota `calls` on the flow `requests`.
struct QuotaHost {
    host: Host,
    requests: Flow,
    calls: Quota,
}

impl QuotaHost {
    fn start(name: &str, store: Box<dyn Store>) -> QuotaHost {
        QuotaHost::with_settings(name, store, LedgerConfig::new(), 8 * MB)
    }

    fn with_settings(name: &str, store: Box<dyn Store>, ledger: LedgerConfig, zone_size: u64) -> QuotaHost {
        let mut host = Host::new(zone_size);
        let mut requests = host.metrics.flow("requests").unwrap();
        let calls = host.metrics.quota("calls", &mut requests, QuotaPeriod::Month).unwrap();
        let hour = Duration::from_secs(3600);
        let flush = Flush::new(store).instance(name).interval(Duration::from_millis(40));
        host.start_reader(flush.usage(ledger.reconcile(hour, 10_000 * hour)));
        QuotaHost { host, requests, calls }
    }

    fn used(&self, tenant: &str) -> u64 {
        self.calls.check(tenant, None).used
    }

    #[track_caller]
    fn wait_for_used(&self, tenant: &str, expected: u64) {
        wait_until(&format!("{tenant} has used {expected}"), || self.used(tenant) == expected);
    }
}

#[test]
fn a_reservation_counts_until_it_is_dropped_and_only_once_when_it_is_redeemed() {
    let host = Host::new(MB);
    let mut requests = host.metrics.flow("requests").unwrap();
    let daily = host.metrics.quota("daily", &mut requests, QuotaPeriod::Day).unwrap();
    let monthly = host.metrics.quota("monthly", &mut requests, QuotaPeriod::Month).unwrap();

    let (first, reservation) = monthly.reserve("acme", 1);
    assert_eq!((first.is_allowed, first.remaining), (true, Some(1)));
    assert!(!monthly.reserve("acme", 1).0.is_allowed);
    drop(reservation);

    let mut reservations = [monthly.reserve("acme", 1).1.unwrap(), daily.reserve("acme", 1).1.unwrap()];
    requests.redeem("acme", "", &mut reservations);
    drop(reservations);
    assert_eq!(monthly.check("acme", None).used, 1);
    assert_eq!(daily.check("acme", None).used, 1);
    assert!(!monthly.check("", Some(1)).is_allowed);
}

#[test]
fn a_writer_with_no_conf_finds_the_flows_and_quotas_that_another_process_has_declared() {
    let declaring = Host::new(MB);
    let writer: Metrics = declaring.reopen_zone();
    assert!(writer.find_flow("tokens").unwrap().is_none());
    assert!(writer.find_quota("daily").unwrap().is_none());

    let mut tokens = declaring.metrics.flow("tokens").unwrap();
    declaring.metrics.quota("daily", &mut tokens, QuotaPeriod::Day).unwrap();
    writer.find_flow("tokens").unwrap().unwrap().add("acme", "", 70.0);
    let quota = writer.find_quota("daily").unwrap().unwrap();
    assert_eq!((quota.flow(), quota.period()), ("tokens", QuotaPeriod::Day));
    assert_eq!(quota.check("acme", Some(100)).remaining, Some(30));
}

#[test]
fn a_quota_that_is_declared_later_starts_from_the_ledgers_total() {
    let QuotaHost { host, mut requests, .. } = QuotaHost::start("a", store::open("memory", "app").unwrap());
    requests.add("acme", "", 40.0);
    host.flush();
    let later = host.metrics.quota("later", &mut requests, QuotaPeriod::Month).unwrap();
    wait_until("the total is loaded", || later.check("acme", None).used == 40);
}

#[test]
fn every_host_forgets_the_usage_that_the_ledger_no_longer_has() {
    let redis = Redis::start("");
    let first = QuotaHost::start("a", redis_store(&redis));
    let second = QuotaHost::start("b", redis_store(&redis));
    for tenant in ["acme", "initech"] {
        first.requests.add(tenant, "", 6.0);
        second.requests.add(tenant, "", 4.0);
        first.wait_for_used(tenant, 10);
        second.wait_for_used(tenant, 10);
    }

    assert!(first.host.handle().remove_tenant("acme").unwrap());
    for host in [&first, &second] {
        wait_until("the removed tenant is allowed", || host.calls.check("acme", Some(10)).is_allowed);
        assert_eq!(host.used("initech"), 10);
    }

    redis.execute("FLUSHALL");
    first.wait_for_used("initech", 0);
    second.wait_for_used("initech", 0);
}

#[test]
fn tenants_that_the_ledger_meters_as_overflow_share_one_total() {
    let redis = Redis::start("");
    let start =
        |name| QuotaHost::with_settings(name, redis_store(&redis), LedgerConfig::new().max_tenants(1), MB);
    let first = start("a");
    let second = start("b");
    first.requests.add("acme", "", 1.0);
    first.host.flush();

    first.requests.add("x".repeat(300), "", 2.0);
    second.requests.add("latecomer", "", 5.0);
    for host in [&first, &second] {
        for tenant in [OVERFLOW, "latecomer", "stranger"] {
            host.wait_for_used(tenant, 7);
        }
        host.wait_for_used("acme", 1);
    }
}

#[test]
fn a_zone_with_no_room_for_the_fleets_tenants_reports_a_fault() {
    let redis = Redis::start("");
    let large = QuotaHost::start("a", redis_store(&redis));
    let mut small = QuotaHost::with_settings("b", redis_store(&redis), LedgerConfig::new(), MB);
    // The quotas divide their part of the zone among them.
    for number in 0..15 {
        small.host.metrics.quota(&format!("q{number}"), &mut small.requests, QuotaPeriod::Day).unwrap();
    }
    for number in 0..400 {
        large.requests.add(format!("tenant-{number}"), "", 1.0);
    }
    let fault = r#"shmeter_quota_faults{quota="q14",fault="no_room"}"#;
    wait_until("the fault is reported", || small.host.scraped(fault) == 1.0);
}

/// `QUOTA_TENANTS` sets the number of tenants that do not change.
#[test]
fn once_the_totals_are_loaded_a_host_reads_only_those_of_the_tenants_that_change() {
    let tenant_count: u32 = std::env::var("QUOTA_TENANTS").map_or(1500, |count| count.parse().unwrap());
    let zone_size = 8 * MB + u64::from(tenant_count) * 1000;
    let redis = Redis::start("slowlog-max-len 1000000");
    let ledger = || LedgerConfig::new().max_tenants(u32::MAX);

    // The host that makes the changes has no quota, so all that is read for quotas is read by the other.
    let mut busy = Host::new(zone_size);
    let hour = Duration::from_secs(3600);
    busy.start_reader(Flush::new(redis_store(&redis)).usage(ledger().reconcile(hour, 10_000 * hour)));
    let requests = busy.metrics.flow("requests").unwrap();
    for number in 0..tenant_count {
        requests.add(format!("idle-{number}"), "", 3.0);
    }
    busy.flush();

    let watching = QuotaHost::with_settings("b", redis_store(&redis), ledger(), zone_size);
    wait_until("every total is loaded", || {
        let mut sum = 0;
        watching.calls.for_each_tenant(|usage| sum += usage.used);
        sum == 3 * u64::from(tenant_count)
    });

    // From here on, the slow log has every command, including those of scripts.
    redis.execute("CONFIG SET slowlog-log-slower-than 0");
    redis.execute("SLOWLOG RESET");
    for round in 1..=5 {
        requests.add("changing", "", 1.0);
        busy.flush();
        watching.wait_for_used("changing", round);
    }
    let commands = format!("{:?}", redis.query::<redis::Value>("SLOWLOG GET -1"));
    assert!(commands.contains("changing"));
    assert!(!commands.contains("idle-"));
}
