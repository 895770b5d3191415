//! Three hosts that share a quota through a real Redis.
//!
//! `benches/quota_overshoot.py` measures by how much such a fleet exceeds a limit. This test checks what holds however
//! slow the machine is.

use std::path::PathBuf;
use std::thread;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use shmeter_test_kit::{Redis, wait_until};

use super::{calls_quota, race, wait_for_billed, wait_for_used};
use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, avoid_midnight};

const LIMIT: u32 = 100;
const STALE_GAUGE: &str = "shmeter_quota_faults{quota=\"calls\",fault=\"stale\"}";

/// Starts a host whose time of day follows [`set_clock_ahead`].
fn start_host<'a>(sandbox: &'a Sandbox, name: &str, redis: &Redis) -> Instance<'a> {
    let top = calls_quota(redis, name, LIMIT);
    sandbox.configure(TestConf { writers: 1, top: &top, http: "enforce_quota calls;", ..DEFAULT_CONF });
    set_clock_ahead(sandbox, 0);
    let library: Option<PathBuf> =
        glob::glob("/usr/lib/*/faketime/libfaketimeMT.so.1").unwrap().flatten().next();
    let library =
        library.expect("this test needs libfaketime: run scripts/test, or apt-get install libfaketime");

    let mut command = sandbox.command(&[]);
    command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", sandbox.path("clock"));
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    Instance::start(sandbox, command)
}

fn set_clock_ahead(sandbox: &Sandbox, seconds: i64) {
    // Renaming keeps a process from reading a file that is half written.
    sandbox.write("clock.new", &format!("+{seconds}\n"));
    std::fs::rename(sandbox.path("clock.new"), sandbox.path("clock")).unwrap();
}

/// Sends `count` requests to each of `hosts` at once, and returns how many each has admitted.
fn race_everywhere(hosts: &[Sandbox; 3], tenant: &str, count: u32) -> [u32; 3] {
    thread::scope(|scope| {
        let races = hosts.each_ref().map(|host| scope.spawn(move || race(host, tenant, count)));
        races.map(|race| race.join().unwrap())
    })
}

fn wait_for_used_everywhere(hosts: &[Sandbox; 3], tenant: &str, expected: u32) {
    for host in hosts {
        wait_for_used(host, tenant, expected);
    }
}

#[test]
fn three_hosts_share_a_quota_through_an_outage_and_the_turn_of_a_month() {
    avoid_midnight();
    let mut redis = Redis::start("appendonly yes\nappendfsync always");
    let hosts = [(); 3].map(|()| Sandbox::new());
    let _instances = [0, 1, 2].map(|index| start_host(&hosts[index], &format!("edge-{index}"), &redis));

    // The other hosts learn the totals of tenants that they have never seen.
    for tenant in ["racing", "acme"] {
        assert_eq!(race(&hosts[0], tenant, 90), 90);
        wait_for_used_everywhere(&hosts, tenant, 90);
    }
    let admitted: u32 = race_everywhere(&hosts, "racing", 20).iter().sum();
    assert!((10..=30).contains(&admitted), "{admitted}");
    wait_for_used_everywhere(&hosts, "racing", 90 + admitted);
    assert_eq!(race_everywhere(&hosts, "racing", 2), [0; 3]);

    // In an outage, each host goes on from the last total that it knew, plus its own traffic.
    redis.kill();
    assert_eq!(race_everywhere(&hosts, "acme", 20), [10; 3]);
    hosts[0].wait_for_sum(STALE_GAUGE, 1);
    wait_until("the status shows the fault", || {
        hosts[0].api("status")["faults"].to_string().contains("quota_stale")
    });
    redis.restart();
    wait_for_used_everywhere(&hosts, "acme", 120);
    wait_for_billed(&hosts[0], "acme", 120);
    hosts[0].wait_for_sum(STALE_GAUGE, 0);

    let now = Timestamp::now();
    let next_month = now.to_zoned(TimeZone::UTC).date().first_of_month() + 1.month();
    let month_start = next_month.to_zoned(TimeZone::UTC).unwrap().timestamp();
    for host in &hosts {
        set_clock_ahead(host, month_start.as_second() - now.as_second() + 1);
        // A request is billed to the new month once its host has flushed in that month.
        wait_until("the host has flushed in the new month", || {
            host.scrape().get("shmeter_flush_last_success_timestamp_seconds")
                >= month_start.as_second() as f64
        });
    }
    assert_eq!(race_everywhere(&hosts, "acme", 30), [30; 3]);
    wait_for_used_everywhere(&hosts, "acme", 90);
    assert_eq!(race(&hosts[1], "acme", 30), 10);
    wait_for_billed(&hosts[2], "acme", LIMIT);
}
