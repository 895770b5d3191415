//! The usage ledger's background work: reconciling, measuring and forgetting.
//!
//! - *Reconciling* checks a few tenants in each *pass*. It compares a tenant's totals with the sum of its
//!   resources, and its stocks with a new measurement if there is a callback. A difference is called *drift*.
//! - A *resource* is a part of a tenant's usage that is counted separately. It is `""` where it does not
//!   matter.
//! - *Measuring* runs the application's callback for a resource's stocks. A *mark* asks for a resource to be
//!   measured again.
//!
//! A `MeteredHost` has the flow `requests` and the stock `bytes`. Expected pages are written as
//! `NAME:REQUESTS/BYTES` for each tenant. The tests' clock starts on day 20000, counted from 1970, and
//! Redis's keys and fields name days by that number.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use shmeter::Reclaim;
use shmeter::store::Millis;
use shmeter::usage::{Day, LedgerConfig, MeasureError, UsageQuery};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Fleet, Host, MB, MINUTE, SHORT_INTERVAL, on_both_stores, redis_store};
use crate::usage_harness::{DAY_SECONDS, MeteredHost, summarize};

/// Returns the settings of a ledger that checks some tenants every 10 ms, and all of them within 50 ms.
fn fast_reconcile() -> LedgerConfig {
    LedgerConfig::new().reconcile(SHORT_INTERVAL, 5 * SHORT_INTERVAL)
}

#[test]
fn totals_edited_by_hand_are_corrected_reported_and_counted() {
    let fleet = Fleet::default();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    let metered = MeteredHost::with_ledger(fleet.flush_without_sink(redis_store(&redis)), fast_reconcile());
    for day in 0..3 {
        fleet.set_time_and_flush(day * DAY_SECONDS, &metered.host);
        metered.add_requests((0..50).map(|index| format!("t{index:02}")));
        // With 900 resources on each of three days, this tenant is too large to check in one script call.
        for resource in 0..900 {
            metered.requests.add("t49", resource.to_string(), 1.0);
        }
    }
    metered.bytes.report("t07", "", 5.0);
    let cursor = metered.cursor();

    redis.execute("HSET shmeter:{usage}:totals:t00 flow:20002:requests 99");
    redis.execute("HSET shmeter:{usage}:totals:t07 stock:bytes inf");
    redis.execute("DEL shmeter:{usage}:totals:t20");
    redis.execute("HSET shmeter:{usage}:totals:t49 flow:20001:requests 1");
    wait_until("all four tenants are corrected", || metered.drift() >= 4.0);

    assert_eq!(metered.list(UsageQuery::new().changed_since(cursor)), "t00:1/0 t07:1/5 t20:1/0 t49:901/0");
    assert_eq!(metered.list(UsageQuery::new().day(Day(20_001)).after("t48")), "t49:901/0");
    assert_eq!(metered.drift(), 4.0);
    // This tenant lost all its totals, so only its rows showed that it had usage on the earlier days.
    for day in [20_000, 20_001] {
        assert_eq!(metered.list(UsageQuery::new().day(Day(day)).after("t19").page_size(1)), "t20:1/0");
    }
}

#[test]
fn a_reconcile_pass_takes_the_next_slice_of_tenants_and_a_cycle_covers_all() {
    on_both_stores(|fleet, store| {
        let mut metered = MeteredHost::start(fleet.flush_without_sink(store.handle()));
        for tenant in 0..10 {
            metered.bytes.report(tenant.to_string(), "", 1.0);
        }
        metered.host.finish();

        // A new reader makes a pass at once if the store grants it the *turn*, the right to make the fleet's
        // next pass. Its second pass would be an hour later, so each of these four readers makes one. The
        // cycle is four hours, so a pass covers a quarter of the ten tenants, rounded up to three.
        let measured_tenants = Arc::new(Mutex::new(Vec::new()));
        for pass in 1..=4 {
            let log = measured_tenants.clone();
            let measure = move |tenant: &str, _resource: &str| {
                log.lock().push(tenant.to_owned());
                Ok(Some(vec![1]))
            };
            // The store refuses a turn soon after the previous one. So the test takes a turn itself, dated
            // 1970 (`Millis(0)`), which makes the latest turn old enough for the new reader to be granted
            // one. `Duration::ZERO` is the gap required since the previous turn, so the test is not refused.
            store.take_turn("usage:reconcile", Millis(0), Duration::ZERO).unwrap();
            let ledger = LedgerConfig::new().reconcile(60 * MINUTE, 240 * MINUTE).measure(["bytes"], measure);
            metered.host.start_reader(fleet.flush_without_sink(store.handle()).usage(ledger));
            wait_until("the pass has run", || measured_tenants.lock().len() >= 3 * pass);
            // Reading a page flushes, and waits for any measurements that are queued. The page is not needed.
            metered.page(UsageQuery::new());
            metered.host.wait_until_idle();
            metered.host.finish();
        }

        // The four passes measure twelve tenants, wrapping from 9 to 0. Where they start depends on the
        // reader that ran before the loop, which made one pass of its own. If that pass came before the
        // tenants were flushed, it found none, and the order starts at 0. Otherwise it checked tenant 0 (the
        // default pace covers one of ten tenants), and the order starts at 1.
        let order = measured_tenants.lock().concat();
        assert!(order == "012345678901" || order == "123456789012", "{order}");
        assert_eq!(metered.drift(), 0.0);
    });
}

#[test]
fn a_change_that_the_flush_was_not_told_of_is_flushed_and_counted_as_drift() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::with_ledger(fleet.flush_without_sink(store), fast_reconcile());
        let zone = metered.host.metrics.zone();
        let tables = zone.view().tables().unwrap();
        // This finds the zone's table for the flow `requests`. A table's name is JSON, which here ends with
        // the flow's name.
        let table_info = tables.iter().find(|table| table.name.ends_with(b"\"requests\"}}")).unwrap();
        let table = zone.open_table(table_info).unwrap();
        let is_table_empty =
            || zone.view().tables().unwrap().iter().all(|info| info.id != table.id() || info.records == 0);

        // `read` gives the series' 64-bit values, of which the first is its count. Adding to that directly
        // bypasses the list of changed series that the flush works from. If the series is still on that list,
        // the addition is flushed as usual, and if it has expired, there is nothing to add to. Only an
        // addition in between is drift. The test cannot observe that interval, so it repeats until an
        // addition falls inside it.
        let mut total = 0;
        wait_until("drift is counted", || {
            metered.add_requests(["a"]);
            total += 1;
            thread::sleep(10 * SHORT_INTERVAL);
            let has_added = table.read(&["a", ""], |words| words[0].fetch_add(1, Relaxed)).is_some();
            total += u64::from(has_added);
            wait_until("the series is freed", is_table_empty);
            metered.drift() > 0.0
        });
        wait_until("the ledger has every add", || metered.list_all() == format!("a:{total}/0"));
    });
}

#[test]
fn a_change_that_the_flush_was_not_told_of_survives_a_readers_first_pass_and_its_last() {
    for stops_at_once in [false, true] {
        let fleet = Fleet::default();
        let store = fleet.memory_store();
        let flush = || fleet.flush_without_sink(store.handle()).usage(LedgerConfig::new());
        let mut host = Host::new(MB);
        host.metrics.flow("requests").unwrap().add("a", "", 3.0);

        // This deletes the flow's series, and takes it off the list of changed series without flushing it. The
        // next pass then frees the series.
        let zone = host.metrics.zone().clone();
        let tables = zone.view().tables().unwrap();
        let table_info = tables.iter().find(|table| table.name.ends_with(b"\"requests\"}}")).unwrap();
        assert!(zone.open_table(table_info).unwrap().delete(&["a", ""]));
        let mut reclaimer = zone.reclaimer().unwrap().unwrap();
        while reclaimer.pass(MINUTE, |_| ()) {
            let mut was_listed = false;
            reclaimer.take_changed(|entry| {
                was_listed |= entry.table() == table_info.id;
                true
            });
            if was_listed {
                break;
            }
        }

        // This reader stands by until the reclaimer is dropped.
        let reader = Reclaim::new(&host.metrics).flush(flush()).spawn().unwrap();
        drop(reclaimer);
        let drift = |host: &Host| host.scraped("shmeter_usage_drift_corrections_total");
        wait_until("the series is freed", || stops_at_once || drift(&host) == 1.0);
        reader.finish().unwrap();

        host.start_reader(flush());
        wait_until("the ledger has the change", || {
            let tenants = host.handle().usage(&UsageQuery::new()).unwrap().tenants;
            tenants.first().is_some_and(|tenant| tenant.flows["requests"] == 3)
        });
        assert_eq!(drift(&host), 1.0);
    }
}

#[test]
fn a_reconcile_pass_that_cannot_run_is_counted() {
    let fleet = Fleet::default();
    let missed_passes = |metered: &MeteredHost| metered.host.scraped("shmeter_usage_reconcile_missed_total");

    let mut redis = Redis::start("");
    let with_redis =
        MeteredHost::with_ledger(fleet.flush_without_sink(redis_store(&redis)), fast_reconcile());
    with_redis.host.wait_until_idle();
    assert_eq!(missed_passes(&with_redis), 0.0);
    redis.kill();
    wait_until("passes are missed for want of a store", || missed_passes(&with_redis) > 3.0);

    let ledger = fast_reconcile().measure(["bytes"], |_, _| Err("no disk".into()));
    let with_broken_callback =
        MeteredHost::with_ledger(fleet.flush_without_sink(fleet.memory_store()), ledger);
    with_broken_callback.bytes.report("a", "", 1.0);
    wait_until("passes are missed for want of a measurement", || missed_passes(&with_broken_callback) > 3.0);
}

/// What an application's callback measures, with a record of the calls. A resource is called
/// `TENANT/RESOURCE`.
#[derive(Default)]
struct Disk {
    sizes: BTreeMap<String, u64>,
    /// The resources that have been measured, in order.
    calls: Vec<String>,
    being_measured: BTreeSet<String>,
    /// Whether any resource has ever been measured by two calls at once.
    has_overlapped: bool,
    /// Makes every call fail.
    is_broken: bool,
}

fn measure_disk(disk: &Mutex<Disk>, tenant: &str, resource: &str) -> Result<Option<Vec<u64>>, MeasureError> {
    let name = format!("{tenant}/{resource}");
    let is_only_call = disk.lock().being_measured.insert(name.clone());
    // A measurement takes a while, which gives another call the chance to overlap it.
    thread::sleep(Duration::from_millis(1));

    let mut disk = disk.lock();
    disk.being_measured.remove(&name);
    disk.has_overlapped |= !is_only_call;
    disk.calls.push(name.clone());
    if disk.is_broken {
        return Err("the disk is broken".into());
    }
    Ok(disk.sizes.get(&name).map(|&size| vec![size]))
}

/// Makes `ledger` measure the stock `bytes` on `disk`.
fn measuring(ledger: LedgerConfig, disk: &Arc<Mutex<Disk>>) -> LedgerConfig {
    let disk = disk.clone();
    ledger.measure(["bytes"], move |tenant, resource| measure_disk(&disk, tenant, resource))
}

#[test]
fn only_what_is_marked_or_new_is_measured() {
    on_both_stores(|fleet, store| {
        let disk = Arc::new(Mutex::new(Disk::default()));
        let metered =
            MeteredHost::with_ledger(fleet.flush_without_sink(store), measuring(LedgerConfig::new(), &disk));
        metered.host.wait_until_idle();
        // The marks come through a second opening of the zone, as they would from another process.
        let marks = metered.host.reopen_zone().marks().unwrap();
        // After each check every size grows tenfold, so an amount in the ledger shows when it was measured.
        // `expected_calls` lists the resources that were measured since the previous check.
        let check_and_grow = |expected_usage: &str, expected_calls: &str| {
            wait_until("the measurements are in the ledger", || metered.list_all() == expected_usage);
            let mut disk = disk.lock();
            assert_eq!(disk.calls.join(" "), expected_calls);
            disk.calls.clear();
            for size in disk.sizes.values_mut() {
                *size *= 10;
            }
        };
        disk.lock().sizes = [("a/x".into(), 1), ("a/y".into(), 2), ("b/x".into(), 3)].into();

        marks.resource("a", "x");
        check_and_grow("a:0/1", "a/x");

        // Of these two resources, only `y` is new.
        metered.requests.add("a", "x", 1.0);
        metered.requests.add("a", "y", 1.0);
        check_and_grow("a:2/21", "a/y");

        marks.resource("b", "x");
        check_and_grow("a:2/21 b:0/300", "b/x");

        marks.tenant("a");
        check_and_grow("a:2/3000 b:0/300", "a/x a/y");

        disk.lock().sizes.remove("a/y");
        marks.everything();
        check_and_grow("a:2/10000 b:0/30000", "a/x a/y b/x");

        // A mark outlasts a callback that fails.
        disk.lock().is_broken = true;
        marks.resource("b", "x");
        wait_until("the measurement is tried again", || disk.lock().calls.len() > 1);
        // Reading a tenant calls the callback for its resources, so `a` fails too, although only `b` is
        // marked. `None` asks for the current day.
        let error = metered.host.handle().tenant("a", None).unwrap_err().to_string();
        assert!(error.contains("the disk is broken"), "{error}");
        disk.lock().is_broken = false;
        wait_until("the mark is dealt with", || metered.list_all() == "a:2/10000 b:0/300000");

        // Reading one tenant measures it without any mark.
        assert_eq!(metered.tenant("a").unwrap().stocks["bytes"], 100_000);
        assert_eq!(metered.drift(), 0.0);
    });
}

#[test]
fn no_resource_is_measured_twice_at_once_and_reconcile_finds_an_unmarked_change() {
    on_both_stores(|fleet, store| {
        let disk = Arc::new(Mutex::new(Disk { sizes: [("a/x".into(), 1)].into(), ..Disk::default() }));
        let hosts = [store.handle(), store].map(|store| {
            MeteredHost::with_ledger(fleet.flush_without_sink(store), measuring(fast_reconcile(), &disk))
        });
        // On both hosts at once, marks, reads and reconcile passes all ask for the same resource.
        thread::scope(|scope| {
            for metered in &hosts {
                let marks = metered.host.metrics.marks().unwrap();
                scope.spawn(move || {
                    for _ in 0..20 {
                        marks.resource("a", "x");
                        metered.tenant("a");
                    }
                });
            }
        });
        for metered in &hosts {
            metered.host.wait_until_idle();
        }
        let total_drift = || hosts.iter().map(MeteredHost::drift).sum::<f64>();
        assert!(!disk.lock().has_overlapped);
        assert_eq!(total_drift(), 0.0);

        disk.lock().sizes.insert("a/x".into(), 2);
        wait_until("the change is found", || hosts[0].list_all() == "a:0/2" && total_drift() > 0.0);
    });
}

#[test]
fn what_is_idle_for_keep_and_holds_no_stock_is_forgotten() {
    let redis = Redis::start("");
    let fleets = [Fleet::default(), Fleet::default()];
    let stores = [fleets[0].memory_store(), redis_store(&redis)];
    // The hosts must outlive the loop. A pass may not have reached `busy` by the loop's end, and only a running
    // host deletes that tenant's keys for the first day.
    let mut running_hosts = Vec::new();
    for (fleet, store) in fleets.iter().zip(stores) {
        // `keep` is how long the ledger keeps past days, and idle tenants that hold no stock.
        let ledger = fast_reconcile().keep(Duration::from_secs(DAY_SECONDS as u64));
        let metered = MeteredHost::with_ledger(fleet.flush_without_sink(store), ledger);
        let first_day =
            [("idle", "", 0.0), ("holds", "full", 5.0), ("holds", "empty", 0.0), ("busy", "", 0.0)];
        for (tenant, resource, bytes) in first_day {
            metered.requests.add(tenant, resource, 1.0);
            metered.bytes.report(tenant, resource, bytes);
        }
        metered.host.flush();
        // `busy` is used again 60 seconds into the second day. When the third day starts, it has therefore
        // been idle for less than `keep`.
        fleet.set_time_and_flush(DAY_SECONDS + 60, &metered.host);
        metered.add_requests(["busy"]);
        metered.host.flush();

        fleet.set_time_and_flush(2 * DAY_SECONDS, &metered.host);
        wait_until("the idle tenant and the empty resource are forgotten", || {
            let page = metered.page(UsageQuery::new());
            summarize(&page) == "busy:0/0 holds:0/5" && page.tenants[1].resources == 1
        });
        assert_eq!(metered.drift(), 0.0);
        running_hosts.push(metered);
    }
    wait_until("Redis has no key of the first day, and only the month of the idle tenant", || {
        let keys: Vec<String> = redis.query("KEYS *");
        !keys.iter().any(|key| key.ends_with(":idle") || key.contains(":20000:"))
    });
}
