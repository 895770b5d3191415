//! Reconciling, measuring and forgetting.

use std::collections::BTreeSet;

use shmeter::usage::*;

use crate::usage::{DAY, Meters, brief};
use crate::*;

fn eager() -> LedgerConfig {
    LedgerConfig::new().reconcile(BRIEF, 5 * BRIEF)
}

#[test]
fn u4_totals_edited_by_hand_are_corrected_reported_and_counted() {
    let (world, redis) = (World::default(), Redis::start(""));
    let meters = Meters::start(world.keeping(open(&redis)), eager());
    for day in 0..3 {
        world.go_to(day * DAY, &meters.host);
        (0..50).for_each(|index| meters.requests.add(format!("t{index:02}"), "", 1.0));
        (0..900).for_each(|index| meters.requests.add("t49", index.to_string(), 1.0));
    }
    meters.bytes.report("t07", "", 5.0);
    let cursor = meters.page(UsageQuery::new()).cursor;
    for edit in [
        "HSET @t00 flow:20002:requests 99",
        "HSET @t07 stock:bytes inf",
        "DEL @t20",
        "HSET @t49 flow:20001:requests 1",
    ] {
        redis.execute(&edit.replace('@', "shmeter:{usage}:totals:"));
    }
    wait_until("all are corrected", || meters.drift() >= 4.0);
    assert_eq!(meters.list(UsageQuery::new().changed_since(cursor)), "t00:1/0 t07:1/5 t20:1/0 t49:901/0");
    assert_eq!(
        (meters.list(UsageQuery::new().day(Day(20_001)).after("t48")), meters.drift()),
        ("t49:901/0".into(), 4.0)
    );
}

#[test]
fn u4_a_pass_takes_the_next_slice_and_the_cycle_covers_all() {
    on_both(|world, store| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let mut meters = Meters::start(world.keeping(store.handle()), LedgerConfig::new());
        (0..10).for_each(|index| meters.bytes.report(index.to_string(), "", 1.0));
        meters.host.finish();
        for pass in 1..=4 {
            let noted = seen.clone();
            let measure =
                move |tenant: &str, _: &str| Ok((noted.lock().push(tenant.to_owned()), Some(vec![1])).1);
            // A reader starts with a pass, if it gets the turn.
            store.take_turn("usage:reconcile", Millis(0), Duration::ZERO).unwrap();
            let ledger = LedgerConfig::new().reconcile(60 * MINUTE, 240 * MINUTE).measure(["bytes"], measure);
            meters.host.read(world.keeping(store.handle()).usage(ledger));
            wait_until("it has run", || seen.lock().len() >= 3 * pass);
            meters.page(UsageQuery::new());
            meters.host.settle();
            meters.host.finish();
        }
        // The first reader's own pass takes one tenant, if any has been flushed by then.
        let seen = seen.lock().concat();
        assert!(["012345678901", "123456789012"].contains(&&*seen) && meters.drift() == 0.0, "{seen}");
    });
}

#[test]
fn u4_a_change_whose_mark_was_lost_is_flushed_and_counted() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store), eager());
        let zone = meters.host.metrics.zone();
        let tables = zone.view().tables().unwrap();
        let table = zone
            .open_table(tables.iter().find(|table| table.name.ends_with(b"\"requests\"}}")).unwrap())
            .unwrap();
        let mut total = 0;
        // Reading a series does not mark it. The add counts as drift if it comes once the series is at rest.
        wait_until("drift is counted", || {
            meters.requests.add("a", "", 1.0);
            std::thread::sleep(10 * BRIEF);
            total += 1 + table.read(&["a", ""], |words| words[0].fetch_add(1, Relaxed)).map_or(0, |_| 1);
            wait_until("the series is freed", || {
                zone.view().tables().unwrap().iter().all(|info| info.id != table.id() || info.records == 0)
            });
            meters.drift() > 0.0
        });
        wait_until("it is all there", || meters.list(UsageQuery::new()) == format!("a:{total}/0"));
    });
}

#[test]
fn u5_a_pass_that_cannot_run_is_counted() {
    let (world, mut redis) = (World::default(), Redis::start(""));
    let missed = |meters: &Meters| meters.host.scraped("shmeter_usage_reconcile_missed_total");
    let meters = Meters::start(world.keeping(open(&redis)), eager());
    meters.host.settle();
    assert_eq!(missed(&meters), 0.0);
    redis.kill();
    wait_until("passes are missed", || missed(&meters) > 3.0);

    let meters = Meters::start(
        world.keeping(world.memory()),
        eager().measure(["bytes"], |_, _| Err("no disk".into())),
    );
    meters.bytes.report("a", "", 1.0);
    wait_until("passes are missed", || missed(&meters) > 3.0);
}

/// What an application would measure, and the calls that it has had.
#[derive(Default)]
struct Disk {
    sizes: BTreeMap<String, u64>,
    calls: Vec<String>,
    busy: BTreeSet<String>,
    has_overlapped: bool,
    is_broken: bool,
}

fn measuring(ledger: LedgerConfig, disk: &Arc<Mutex<Disk>>) -> LedgerConfig {
    let disk = disk.clone();
    ledger.measure(["bytes"], move |tenant, resource| {
        let name = format!("{tenant}/{resource}");
        let is_alone = disk.lock().busy.insert(name.clone());
        std::thread::sleep(Duration::from_millis(1));
        let mut disk = disk.lock();
        disk.busy.remove(&name);
        disk.has_overlapped |= !is_alone;
        disk.calls.push(name.clone());
        if disk.is_broken {
            Err("it is broken".into())
        } else {
            Ok(disk.sizes.get(&name).map(|&size| vec![size]))
        }
    })
}

#[test]
fn u6_only_what_is_marked_or_new_is_measured() {
    on_both(|world, store| {
        let disk = Arc::new(Mutex::new(Disk::default()));
        let meters = Meters::start(world.keeping(store), measuring(LedgerConfig::new(), &disk));
        meters.host.settle();
        let marks = meters.host.reopen().marks().unwrap();
        let expect = |listing: &str, calls: &str| {
            wait_until("it is measured", || meters.list(UsageQuery::new()) == listing);
            assert_eq!(std::mem::take(&mut disk.lock().calls).join(" "), calls);
            disk.lock().sizes.values_mut().for_each(|size| *size *= 10);
        };
        disk.lock().sizes = [("a/x".into(), 1), ("a/y".into(), 2), ("b/x".into(), 3)].into();
        marks.resource("a", "x");
        expect("a:0/1", "a/x");
        meters.requests.add("a", "x", 1.0);
        meters.requests.add("a", "y", 1.0);
        expect("a:2/21", "a/y");
        marks.resource("b", "x");
        expect("a:2/21 b:0/300", "b/x");
        marks.tenant("a");
        expect("a:2/3000 b:0/300", "a/x a/y");
        disk.lock().sizes.remove("a/y");
        marks.everything();
        expect("a:2/10000 b:0/30000", "a/x a/y b/x");

        disk.lock().is_broken = true;
        marks.resource("b", "x");
        wait_until("it is tried again", || disk.lock().calls.len() > 1);
        assert!(meters.host.flushing().tenant("a", None).unwrap_err().to_string().contains("it is broken"));
        disk.lock().is_broken = false;
        wait_until("the mark is not forgotten", || meters.list(UsageQuery::new()) == "a:2/10000 b:0/300000");
        assert_eq!(
            (meters.host.flushing().tenant("a", None).unwrap().unwrap().stocks["bytes"], meters.drift()),
            (100_000, 0.0)
        );
    });
}

#[test]
fn u6_no_resource_is_measured_twice_at_once_and_reconcile_finds_an_unmarked_change() {
    on_both(|world, store| {
        let disk = Arc::new(Mutex::new(Disk { sizes: [("a/x".into(), 1)].into(), ..Disk::default() }));
        let hosts = [store.handle(), store]
            .map(|store| Meters::start(world.keeping(store), measuring(eager(), &disk)));
        std::thread::scope(|scope| {
            for meters in &hosts {
                let marks = meters.host.metrics.marks().unwrap();
                scope.spawn(move || {
                    for _ in 0..20 {
                        marks.resource("a", "x");
                        meters.host.flushing().tenant("a", None).unwrap();
                    }
                });
            }
        });
        hosts.iter().for_each(|meters| meters.host.settle());
        let drift = || hosts.iter().map(Meters::drift).sum::<f64>();
        assert_eq!((disk.lock().has_overlapped, drift()), (false, 0.0));
        disk.lock().sizes.insert("a/x".into(), 2);
        wait_until("it is found", || hosts[0].list(UsageQuery::new()) == "a:0/2" && drift() > 0.0);
    });
}

#[test]
fn what_is_idle_for_keep_and_holds_no_stock_is_forgotten() {
    let (redis, worlds) = (Redis::start(""), [World::default(), World::default()]);
    for (world, store) in worlds.iter().zip([worlds[0].memory(), open(&redis)]) {
        let meters = Meters::start(world.keeping(store), eager().keep(Duration::from_secs(DAY as u64)));
        for (tenant, resource, bytes) in
            [("idle", "", 0.0), ("holds", "full", 5.0), ("holds", "empty", 0.0), ("busy", "", 0.0)]
        {
            meters.requests.add(tenant, resource, 1.0);
            meters.bytes.report(tenant, resource, bytes);
        }
        meters.host.flush();
        world.go_to(DAY + 60, &meters.host);
        meters.requests.add("busy", "", 1.0);
        meters.host.flush();
        world.go_to(2 * DAY, &meters.host);
        wait_until("they are forgotten", || {
            let page = meters.page(UsageQuery::new());
            brief(&page) == "busy:0/0 holds:0/5" && page.tenants[1].resources == 1
        });
        assert_eq!(meters.drift(), 0.0);
    }
    wait_until("no key is left of them", || {
        let keys: Vec<String> = redis.query("KEYS *");
        !keys.iter().any(|key| key.ends_with(":idle") || key.contains(":20000:"))
    });
}
