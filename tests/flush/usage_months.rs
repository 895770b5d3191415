//! The usage ledger's calendar months and ranges of days, on both stores.
//!
//! A `MeteredHost` has the flow `requests` and the stock `bytes`. Expected pages are written as
//! `NAME:REQUESTS/BYTES` for each tenant. The tests' clock starts on 4 October 2024, and moves only when told
//! to.

use std::time::Duration;

use shmeter::usage::{Day, LedgerConfig, Month, Period, UsageQuery};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Fleet, SHORT_INTERVAL, START, on_both_stores, redis_store};
use crate::usage_harness::{DAY_SECONDS, MeteredHost, summarize};

pub const OCTOBER: Month = Month(657);
pub const NOVEMBER: Month = Month(658);
pub const DECEMBER: Month = Month(659);
const JANUARY: Month = Month(660);

/// Returns a ledger that keeps days for `days`, and forgets older ones within a few milliseconds.
pub fn keeping_days(days: u64) -> LedgerConfig {
    let keep = Duration::from_secs(days * DAY_SECONDS as u64);
    LedgerConfig::new().reconcile(SHORT_INTERVAL, SHORT_INTERVAL).keep(keep)
}

/// Sets the clock to the start of `day`.
pub fn set_day(fleet: &Fleet, day: Day) {
    fleet.set_time(day.0 * DAY_SECONDS - START / 1000);
}

/// Flushes what `metered` has, and moves it to the start of `day`.
pub fn move_to(fleet: &Fleet, metered: &MeteredHost, day: Day) {
    metered.host.flush();
    set_day(fleet, day);
    metered.host.flush();
}

pub fn month(month: Month) -> UsageQuery {
    UsageQuery::new().period(Period::Month(month))
}

fn days(from: Day, to: Day) -> UsageQuery {
    UsageQuery::new().period(Period::Days { from, to })
}

/// Returns the answer to `query` as `TENANT/RESOURCE:REQUESTS` for each resource.
pub fn list_resources(metered: &MeteredHost, query: UsageQuery) -> String {
    let mut rows = Vec::new();
    for tenant in metered.page(query.by_resource()).tenants {
        for row in tenant.breakdown.unwrap() {
            rows.push(format!("{}/{}:{}", tenant.tenant, row.resource, row.flows["requests"]));
        }
    }
    rows.join(" ")
}

#[test]
fn months_and_ranges_add_up_their_days_across_the_turn_of_a_year() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::with_ledger(fleet.flush_without_sink(store), keeping_days(35));
        let usage = [
            (NOVEMBER.last_day(), "x", 1.0),
            (DECEMBER.first_day(), "x", 20.0),
            (DECEMBER.last_day(), "y", 300.0),
            (JANUARY.first_day(), "x", 4000.0),
        ];
        for (day, resource, requests) in usage {
            move_to(fleet, &metered, day);
            metered.requests.add("a", resource, requests);
        }
        metered.bytes.report("b", "", 7.0);

        assert_eq!(metered.list(month(NOVEMBER)), "a:1/0 b:0/7");
        assert_eq!(metered.list(month(DECEMBER)), "a:320/0 b:0/7");
        assert_eq!(metered.list(month(JANUARY)), "a:4000/0 b:0/7");
        assert_eq!(metered.list(days(NOVEMBER.last_day(), DECEMBER.first_day())), "a:21/0 b:0/7");
        let two_days_and_a_month = || days(NOVEMBER.last_day(), JANUARY.first_day());
        assert_eq!(metered.list(two_days_and_a_month()), "a:4321/0 b:0/7");
        assert_eq!(list_resources(&metered, two_days_and_a_month()), "a/x:4021 a/y:300 b/:0");
        assert_eq!(list_resources(&metered, month(DECEMBER)), "a/x:20 a/y:300 b/:0");
        assert_eq!(metered.page(month(OCTOBER)).coverage.incomplete_before, None);
        assert_eq!(metered.drift(), 0.0);
    });
}

#[test]
fn a_month_outlives_its_days_and_its_tenants_until_keep_months_has_passed() {
    let redis = Redis::start("");
    let fleets = [Fleet::default(), Fleet::default()];
    for (fleet, store) in fleets.iter().zip([fleets[0].memory_store(), redis_store(&redis)]) {
        let start = |store, keep_months| {
            MeteredHost::with_ledger(
                fleet.flush_without_sink(store),
                keeping_days(1).keep_months(keep_months),
            )
        };
        let metered = start(store.handle(), 1);
        // This is more tenants than Redis deletes in one step.
        metered.add_requests((0..300).map(|index| format!("t{index:03}")));
        move_to(fleet, &metered, NOVEMBER.last_day());
        metered.add_requests(["t001", "u"]);
        wait_until("the idle tenants are forgotten", || metered.list_all() == "t001:1/0 u:1/0");

        assert_eq!(metered.list(month(OCTOBER).page_size(3)), "t000:1/0 t001:1/0 t002:1/0");
        assert_eq!(metered.list(month(OCTOBER).after("t298")), "t299:1/0 u:0/0");
        let handle = metered.host.handle();
        assert_eq!(handle.tenant_in("t000", Period::Month(OCTOBER)).unwrap().unwrap().flows["requests"], 1);
        assert_eq!(handle.tenant_in("t000", Period::Month(NOVEMBER)).unwrap(), None);
        assert!(handle.remove_tenant("t000").unwrap());
        assert!(handle.remove_tenant("t001").unwrap());
        assert_eq!(metered.list(month(OCTOBER).page_size(1)), "t002:1/0");

        move_to(fleet, &metered, DECEMBER.first_day());
        let error = handle.usage(&month(OCTOBER)).unwrap_err().to_string();
        assert!(error.contains("keep_months; the oldest is 2024-11"), "{error}");
        // A host that keeps more months shows what is really left in the store.
        let witness = start(store, 25);
        wait_until("October is deleted", || witness.list(month(OCTOBER)) == "u:0/0");
        assert_eq!(witness.list(month(NOVEMBER)), "u:1/0");
    }
    assert_eq!(redis.query::<Vec<String>>(&format!("KEYS *month*:{}", OCTOBER.0)), [""; 0]);
}

#[test]
fn a_month_is_final_only_when_every_expected_host_has_flushed_past_its_end() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let start = |name: &str, clock: &Fleet| {
        let flush = clock.flush_without_sink(redis_store(&redis)).instance(name);
        MeteredHost::with_ledger(flush, LedgerConfig::new().expect_instances(["polled", "late"]))
    };
    let polled = start("polled", &fleet);
    let is_final = |query| polled.page(query).coverage.is_final;
    polled.add_requests(["a"]);
    move_to(&fleet, &polled, NOVEMBER.first_day());
    assert!(!is_final(month(OCTOBER)));

    // This host's clock is still in October.
    let slow_clock = Fleet::default();
    let late = start("late", &slow_clock);
    late.add_requests(["a"]);
    late.host.flush();
    assert!(!is_final(month(OCTOBER)));

    move_to(&slow_clock, &late, NOVEMBER.first_day());
    wait_until("October is final", || is_final(month(OCTOBER)));
    assert_eq!(polled.list(month(OCTOBER)), "a:2/0");
    assert!(polled.host.handle().tenant("a", Some(OCTOBER.last_day())).unwrap().unwrap().coverage.is_final);
    assert!(!is_final(month(NOVEMBER)));
    assert!(!is_final(days(OCTOBER.last_day(), NOVEMBER.first_day())));
}

#[test]
fn a_months_cursor_lists_the_changed_tenants_on_any_day_but_only_for_that_month() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::start(fleet.flush_without_sink(store));
        metered.add_requests(["a", "b"]);
        let cursor = metered.page(month(OCTOBER)).cursor;
        move_to(fleet, &metered, OCTOBER.last_day());
        metered.add_requests(["b"]);

        assert_eq!(metered.list(month(OCTOBER).changed_since(&cursor)), "b:2/0");
        for other_period in [month(NOVEMBER), UsageQuery::new().day(OCTOBER.first_day())] {
            assert!(!metered.page(other_period.changed_since(&cursor)).changed_since_honoured);
        }
    });
}

#[test]
fn a_range_by_resource_is_whole_for_a_tenant_that_is_too_large_for_one_call() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::start(fleet.flush_without_sink(store));
        for day in [20_000, 20_001, 20_002, NOVEMBER.first_day().0] {
            move_to(fleet, &metered, Day(day));
            for resource in 0..600 {
                metered.requests.add("a", resource.to_string(), 1.0);
            }
        }
        let page = metered.page(days(Day(20_000), NOVEMBER.last_day()).by_resource());
        assert_eq!(summarize(&page), "a:2400/0");
        assert!(page.tenants[0].breakdown.iter().flatten().all(|row| row.flows["requests"] == 4));
    });
}

#[test]
fn a_months_total_that_was_edited_by_hand_is_corrected() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let metered = MeteredHost::with_ledger(fleet.flush_without_sink(redis_store(&redis)), keeping_days(35));
    metered.add_requests(["a"]);
    move_to(&fleet, &metered, NOVEMBER.first_day());

    redis.execute(&format!("HSET shmeter:{{usage}}:month:a:{} requests 99", OCTOBER.0));
    wait_until("the total is corrected", || metered.drift() == 1.0);
    assert_eq!(metered.list(month(OCTOBER)), "a:1/0");
}
