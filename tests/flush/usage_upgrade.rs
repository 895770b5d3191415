//! The usage ledger's months in a Redis that the first release has written, or still writes.
//!
//! The first release keeps only days. [`FirstRelease`] changes the keys in the ways that it does, at dates of
//! the test's choosing. The end-to-end tests replay that release's own calls, which are all from one date.

use shmeter::store::Uuid;
use shmeter::usage::{Day, LedgerConfig, Month};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Fleet, redis_store};
use crate::usage_harness::{DAY_SECONDS, MeteredHost};
use crate::usage_months::{DECEMBER, NOVEMBER, OCTOBER, keeping_days, list_resources, month, set_day};

const PREFIX: &str = "shmeter:{usage}:";

/// Stands in for a host of the first release.
struct FirstRelease<'a>(&'a Redis);

impl FirstRelease<'_> {
    /// Begins a ledger on `day`.
    fn begin(redis: &Redis, day: Day) -> FirstRelease<'_> {
        // A UUIDv7 starts with 48 bits of Unix milliseconds, which are followed by its version.
        let origin = Uuid::from_u128((((day.0 * DAY_SECONDS * 1000) as u128) << 80) | (7 << 76));
        redis.execute(&format!("HSET {PREFIX}state origin {origin}"));
        FirstRelease(redis)
    }

    /// Adds `requests` to each of `days`, in one transaction.
    fn post(&self, tenant: &str, resource: &str, days: impl IntoIterator<Item = i64>, requests: u32) {
        let mut commands = format!("MULTI\nZADD {PREFIX}tenants 0 {tenant}\n");
        for day in days {
            let time = day * DAY_SECONDS * 1000;
            commands += &format!(
                "HSET {PREFIX}totals:{tenant} seen {time}
                HSET {PREFIX}resources:{tenant} {resource} {time}
                HINCRBY {PREFIX}totals:{tenant} flow:{day}:requests {requests}
                HINCRBY {PREFIX}flows:{day}:{tenant} requests:{resource} {requests}\n"
            );
        }
        let mark_changed =
            "redis.call('ZADD', KEYS[1], redis.call('HINCRBY', KEYS[2], 'sequence', 1), ARGV[1])";
        commands += &format!("EVAL \"{mark_changed}\" 2 {PREFIX}changed {PREFIX}state {tenant}\nEXEC\n");
        self.0.run_cli(&[], commands.as_bytes());
    }

    /// Forgets an idle tenant, all of whose usage was on `day`.
    fn forget(&self, tenant: &str, day: Day) {
        let commands = format!(
            "MULTI
            DEL {PREFIX}totals:{tenant} {PREFIX}resources:{tenant} {PREFIX}flows:{}:{tenant}
            ZREM {PREFIX}tenants {tenant}
            ZREM {PREFIX}changed {tenant}
            EXEC\n",
            day.0
        );
        self.0.run_cli(&[], commands.as_bytes());
    }
}

fn start(fleet: &Fleet, redis: &Redis, ledger: LedgerConfig) -> MeteredHost {
    MeteredHost::with_ledger(fleet.flush_without_sink(redis_store(redis)), ledger)
}

fn incomplete_before(metered: &MeteredHost, wanted: Month) -> Option<Day> {
    metered.page(month(wanted)).coverage.incomplete_before
}

#[test]
fn months_are_built_from_the_days_that_are_left_and_say_which_days_were_not() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let old = FirstRelease::begin(&redis, OCTOBER.last_day());
    // These 36 days of 20 resources are too many for one step.
    let oldest_day = Day(NOVEMBER.last_day().0 - 4);
    for resource in 0..20 {
        old.post("a", &resource.to_string(), oldest_day.0..=DECEMBER.last_day().0, 1);
    }
    old.post("b", "x", [NOVEMBER.last_day().0], 7);

    // The new host keeps fewer days, and so deletes nearly all of them at once.
    set_day(&fleet, DECEMBER.last_day());
    let metered = start(&fleet, &redis, keeping_days(1));
    wait_until("the old days are deleted", || {
        redis.query::<Vec<String>>(&format!("KEYS {PREFIX}flows:*")).len() == 2
    });
    assert_eq!(metered.list(month(NOVEMBER)), "a:100/0 b:7/0");
    assert_eq!(metered.list(month(DECEMBER)), "a:620/0");
    assert_eq!(incomplete_before(&metered, OCTOBER.previous()), None);
    assert_eq!(incomplete_before(&metered, OCTOBER), Some(oldest_day));
    assert_eq!(incomplete_before(&metered, NOVEMBER), Some(oldest_day));
    assert_eq!(incomplete_before(&metered, DECEMBER), None);
    assert_eq!(metered.drift(), 0.0);
}

#[test]
fn every_day_goes_to_its_own_month_and_a_ledger_that_has_its_first_day_is_complete() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    // These 14 months include a leap day and the turn of a year.
    let months = (OCTOBER.0 - 13..=OCTOBER.0).map(Month);
    let first_day = Month(OCTOBER.0 - 13).first_day();
    FirstRelease::begin(&redis, first_day).post("a", "x", first_day.0..=OCTOBER.last_day().0, 1);

    set_day(&fleet, OCTOBER.last_day());
    let metered = start(&fleet, &redis, LedgerConfig::new());
    for wanted in months {
        let day_count = wanted.last_day().0 - wanted.first_day().0 + 1;
        assert_eq!(metered.list(month(wanted)), format!("a:{day_count}/0"), "{wanted}");
        assert_eq!(incomplete_before(&metered, wanted), None);
    }
}

#[test]
fn months_stay_exact_while_the_first_release_adds_to_their_days_and_deletes_them() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let today = Day(20_000);
    let metered = start(&fleet, &redis, LedgerConfig::new());
    let old = FirstRelease(&redis);

    metered.requests.add("a", "x", 1.0);
    metered.host.flush();
    old.post("a", "x", [today.0], 20);
    old.post("a", "y", [today.0], 300);
    metered.requests.add("a", "x", 4000.0);
    assert_eq!(list_resources(&metered, month(OCTOBER)), "a/x:4021 a/y:300");

    // The tenant comes back with the very amounts that had been counted before it was forgotten. Nobody reads
    // the month this time, so the host must count them by itself.
    old.forget("a", today);
    old.post("a", "x", [today.0], 4021);
    old.post("a", "y", [today.0], 300);
    wait_until("the host has counted the day", || {
        redis.query::<u32>(&format!("HGET {PREFIX}month:a:{} requests", OCTOBER.0)) == 8642
    });
    old.forget("a", today);
    assert_eq!(list_resources(&metered, month(OCTOBER)), "a/x:8042 a/y:600");

    // A host whose clock jumps has missed nothing.
    set_day(&fleet, DECEMBER.last_day());
    old.post("b", "x", [DECEMBER.last_day().0], 1);
    assert_eq!(incomplete_before(&metered, OCTOBER), None);
}

#[test]
fn a_rollback_that_lasts_longer_than_keep_leaves_only_its_own_months_incomplete() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let mut before_rollback = start(&fleet, &redis, keeping_days(10));
    before_rollback.add_requests(["a"]);
    assert_eq!(before_rollback.list(month(OCTOBER)), "a:1/0");
    before_rollback.host.finish();

    // A rollback is timed by Redis's own clock, which is past all of these months. So this one began on the
    // first of November, and has lasted until now.
    redis.execute(&format!("HSET {PREFIX}state months_day {}", NOVEMBER.first_day().0));
    FirstRelease(&redis).post("a", "x", [NOVEMBER.last_day().0], 20);
    set_day(&fleet, DECEMBER.first_day());
    let metered = start(&fleet, &redis, keeping_days(10));
    assert_eq!(metered.list(month(NOVEMBER)), "a:20/0");
    assert!(incomplete_before(&metered, NOVEMBER) > Some(DECEMBER.last_day()));
    assert_eq!(incomplete_before(&metered, OCTOBER), None);
}
