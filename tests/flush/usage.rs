//! Writing and reading the ledger. A test's name starts with its rule's in `docs/usage.md`.

use shmeter::usage::*;

use crate::*;

pub const DAY: i64 = 86_400;
pub const FIRST_DAY: Day = Day(20_000);

pub struct Meters {
    pub host: Host,
    pub requests: Flow,
    pub bytes: Stock,
}

impl Meters {
    pub fn start(flush: Flush, ledger: LedgerConfig) -> Meters {
        let host = Host::start(flush.usage(ledger));
        Meters {
            requests: host.metrics.flow("requests").unwrap(),
            bytes: host.metrics.stock("bytes").unwrap(),
            host,
        }
    }

    pub fn page(&self, poll: UsageQuery) -> Page {
        self.host.flushing().usage(&poll).unwrap()
    }

    /// Each tenant as `NAME:REQUESTS/BYTES`.
    pub fn list(&self, poll: UsageQuery) -> String {
        brief(&self.page(poll))
    }

    pub fn errors(&self, reason: &str) -> f64 {
        self.host.scraped(&format!("shmeter_metric_errors_total{{metric=\"usage\",reason=\"{reason}\"}}"))
    }

    pub fn drift(&self) -> f64 {
        self.host.scraped("shmeter_usage_drift_corrections_total")
    }
}

pub fn brief(page: &Page) -> String {
    let one = |each: &Tenant| format!("{}:{}/{}", each.tenant, each.flows["requests"], each.stocks["bytes"]);
    page.tenants.iter().map(one).collect::<Vec<_>>().join(" ")
}

#[test]
fn u1_a_write_needs_neither_a_reader_nor_a_store() {
    on_both(|world, store| {
        let mut host = Host::new(MB);
        let requests = host.metrics.flow("requests").unwrap();
        host.metrics.stock("bytes").unwrap().report("a", "", 5.0);
        (0..1000).for_each(|_| requests.add("a", "", 1.0));
        assert!(host.metrics.has_unflushed_changes().unwrap());
        host.read(world.keeping(store).usage(LedgerConfig::new()));
        assert_eq!(brief(&host.flushing().usage(&UsageQuery::new()).unwrap()), "a:1000/5");
    });
}

#[test]
fn u2_changes_are_applied_once_and_their_series_leave_the_zone() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store), LedgerConfig::new());
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    for round in 0..6000 {
                        meters.requests.add(["a", "b", "c"][round / 2000], (round % 300).to_string(), 2.0);
                        if round % 500 == 0 {
                            meters.host.flush();
                        }
                    }
                });
            }
        });
        assert_eq!(meters.list(UsageQuery::new()), "a:8000/0 b:8000/0 c:8000/0");
        wait_until("the series leave", || {
            let tables = meters.host.metrics.zone().view().tables().unwrap();
            tables.iter().all(|table| !table.name.starts_with(b"{\"meter\"") || table.records == 0)
        });
        assert_eq!((meters.list(UsageQuery::new()).len(), meters.drift()), (26, 0.0));
    });
}

#[test]
fn u3_the_ledger_is_the_sum_over_hosts_and_the_newest_report_of_a_stock_stands() {
    let test = |world: &World, store: Box<dyn Store>| {
        world.set_seconds(60);
        let mut late = Meters::start(
            world.keeping(store.handle()).clock(world.clock(-5000)).instance("late"),
            LedgerConfig::new(),
        );
        let first = Meters::start(world.keeping(store.handle()), LedgerConfig::new());
        for (host, resource, amount) in
            [(&first, "x", 7.0), (&late, "x", 100.0), (&late, "y", 30.0), (&first, "y", 20.0)]
        {
            host.requests.add("a", resource, 1.0);
            host.bytes.report("a", resource, amount);
            host.host.flush();
        }
        late.host.finish();
        drop(first);
        let next = Meters::start(world.keeping(store), LedgerConfig::new());
        let page = next.page(UsageQuery::new());
        assert_eq!((brief(&page), page.tenants[0].resources), ("a:4/27".into(), 2));
        assert_eq!(json!(page.instances), json!([{ "name": "host", "flushed_through": START + 60_000 }]));
    };
    on_both(test);
    let (cluster, watched) =
        (shmeter_test_kit::RedisCluster::start(), shmeter_test_kit::SentinelGroup::start(60_000));
    for url in [cluster.url(), watched.url()] {
        test(&World::default(), store::open(&url, "shmeter").unwrap());
    }
}

#[test]
fn bad_amounts_and_names_are_counted_and_no_two_names_merge() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store), LedgerConfig::new().max_tenants(6).max_resources(2));
        [0.5, -1.0, f64::NAN, 2_f64.powi(53)]
            .into_iter()
            .for_each(|amount| meters.requests.add("a", "", amount));
        meters.requests.add("", "", 1.0);
        assert_eq!((meters.list(UsageQuery::new()), meters.errors("bad_value")), (String::new(), 4.0));
        let longest = "z".repeat(256);
        for tenant in [
            &b"\xff"[..],
            b"_overflow",
            format!("{longest}z").as_bytes(),
            longest.as_bytes(),
            b"a",
            b"A",
            b"a:b",
            b"a\0",
        ] {
            meters.requests.add(tenant, "b:c", 1.0);
        }
        meters.requests.add("big", "", (2_u64.pow(53) - 1) as f64);
        for (tenant, resource) in
            [("big", ""), ("seventh", ""), ("a", "c"), ("a", "third"), ("a", "_overflow")]
        {
            meters.host.flush();
            meters.requests.add(tenant, resource, 1.0);
        }
        let expected =
            format!("A:1/0 _overflow:4/0 a:4/0 a\0:1/0 a:b:1/0 big:9007199254740991/0 {longest}:1/0");
        assert_eq!(meters.list(UsageQuery::new()), expected);
        assert_eq!(
            ["bad_value", "series_limit", "store_refused"].map(|reason| meters.errors(reason)),
            [8.0, 2.0, 1.0]
        );
        let rows = meters.host.flushing().tenant("a", None).unwrap().unwrap().breakdown.unwrap();
        assert!(rows.iter().map(|row| (&*row.resource, row.flows["requests"])).eq([
            ("_overflow", 2),
            ("b:c", 1),
            ("c", 1)
        ]));
    });
}

#[test]
fn u7_pages_go_by_name_and_the_first_has_what_was_pending() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store).interval(60 * MINUTE), LedgerConfig::new());
        let mut names: Vec<String> =
            (0..2500).map(|index| format!("{}{index}", ["é", "Z", "a"][index % 3])).collect();
        names.iter().for_each(|name| meters.requests.add(name, "", 1.0));
        names.sort();
        let first = meters.page(UsageQuery::new());
        assert!(first.more && first.tenants.iter().map(|each| &each.tenant).eq(&names[..500]));
        let rest = meters.page(UsageQuery::new().after(&names[499]).page_size(2000));
        assert!(!rest.more && rest.tenants.iter().map(|each| &each.tenant).eq(&names[500..]));
    });
}

#[test]
fn u8_a_change_behind_the_pages_of_one_poll_is_in_the_next() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store), LedgerConfig::new());
        ["b", "d"].iter().for_each(|name| meters.requests.add(name, "", 1.0));
        let first = meters.page(UsageQuery::new().page_size(1));
        assert!(first.cursor.len() == 16 && first.cursor.ends_with(".20000.2"), "{}", first.cursor);
        ["a", "b", "c"].iter().for_each(|name| meters.requests.add(name, "", 1.0));
        meters.host.flush();
        assert_eq!(meters.list(UsageQuery::new().after("b")), "c:1/0 d:1/0");
        assert_eq!(meters.list(UsageQuery::new().changed_since(first.cursor)), "a:1/0 b:2/0 c:1/0");
    });
}

#[test]
fn u8_a_tenant_that_keeps_changing_is_in_every_poll() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store), LedgerConfig::new());
        let cursor = meters.page(UsageQuery::new()).cursor;
        let write =
            || (0..3000).for_each(|index| meters.requests.add((index * 7 % 3000).to_string(), "", 1.0));
        write();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..10).for_each(|_| (write(), meters.host.flush()).1));
            meters.host.flush();
            while !writer.is_finished() {
                assert_eq!(
                    meters
                        .page(UsageQuery::new().changed_since(&cursor).after(" ").page_size(5000))
                        .tenants
                        .len(),
                    3000
                );
            }
        });
    });
}

#[test]
fn a_damaged_key_harms_no_other_tenant_and_a_renamed_host_is_listed_once() {
    let (world, redis) = (World::default(), Redis::start(""));
    let mut meters = Meters::start(world.keeping(open(&redis)), LedgerConfig::new());
    meters.host.reclaiming.take().unwrap().hand_over().unwrap();
    redis.execute("SET shmeter:{usage}:totals:b 5");
    ["a", "b", "c"].iter().for_each(|name| meters.requests.add(name, "", 1.0));
    meters.host.read(world.keeping(open(&redis)).instance("renamed").usage(LedgerConfig::new()));
    redis.execute("DEL shmeter:{usage}:totals:b");
    let page = meters.page(UsageQuery::new());
    assert_eq!((brief(&page), meters.errors("store_refused")), ("a:1/0 b:0/0 c:1/0".into(), 1.0));
    assert!(page.instances.iter().map(|instance| &instance.name).eq(["renamed"]));
}

#[test]
fn u9_only_a_cursor_of_this_epoch_and_day_is_honoured() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store), LedgerConfig::new());
        ["a", "b"].iter().for_each(|name| meters.bytes.report(name, "", 1.0));
        let cursor = meters.page(UsageQuery::new()).cursor;
        meters.bytes.report("a", "", 1.0);
        meters.bytes.report("b", "", 2.0);
        let page = meters.page(UsageQuery::new().changed_since(&cursor));
        assert_eq!((brief(&page), page.changed_since_honoured), ("b:0/2".into(), true));
        let epoch = &cursor[..8];
        for other in [
            "".into(),
            "nonsense".into(),
            "00000000.20000.2".into(),
            format!("{epoch}.19999.2"),
            format!("{epoch}.20000.4"),
        ] {
            let page = meters.page(UsageQuery::new().changed_since(other));
            assert_eq!((brief(&page), page.changed_since_honoured), ("a:0/1 b:0/2".into(), false));
        }
    });
}

#[test]
fn u9_the_epoch_changes_whenever_history_may_be_lost() {
    let (world, mut redis) = (World::default(), Redis::start("appendonly yes\nappendfsync always"));
    let epoch = |meters: &Meters| {
        meters.host.flush();
        // The first call after a restart finds its connection gone.
        let _ = meters.host.flushing().usage(&UsageQuery::new());
        meters.page(UsageQuery::new()).cursor[..8].to_owned()
    };
    let start = |store| Meters::start(world.keeping(store), LedgerConfig::new());
    let meters = start(open(&redis));
    let mut epochs = vec![epoch(&start(world.memory())), epoch(&start(world.memory())), epoch(&meters)];
    assert_eq!(epoch(&start(open(&redis))), epochs[2]);
    redis.restart();
    epochs.push(epoch(&meters));
    redis.execute("FLUSHALL");
    epochs.push(epoch(&meters));
    redis.execute(&format!("REPLICAOF 127.0.0.1 {}", shmeter_test_kit::free_port()));
    redis.execute("REPLICAOF NO ONE");
    epochs.push(epoch(&meters));
    assert_eq!(epochs.iter().collect::<std::collections::BTreeSet<_>>().len(), 6);
}

/// The work that Redis does is counted, not timed. `cargo bench` has the times.
#[test]
fn u10_a_whole_poll_reads_only_the_tenants_that_changed_and_each_once() {
    let (world, redis) = (World::default(), Redis::start(""));
    for store in [world.memory(), open(&redis)] {
        let is_redis = store.capabilities().shared;
        let meters = Meters::start(world.keeping(store), LedgerConfig::new());
        (0..6000).for_each(|index| meters.requests.add(index.to_string(), "", 1.0));
        let cursor = meters.page(UsageQuery::new()).cursor;
        (0..6000).step_by(2).for_each(|index| meters.requests.add(index.to_string(), "", 1.0));
        meters.host.flush();
        redis.execute("CONFIG RESETSTAT");
        let (mut listed, mut after, mut more) = (0, String::new(), true);
        while more {
            let page = meters.page(UsageQuery::new().changed_since(&cursor).after(after).page_size(100));
            assert!(page.tenants.iter().all(|tenant| tenant.flows["requests"] == 2));
            (listed, after, more) =
                (listed + page.tenants.len(), page.tenants.last().unwrap().tenant.clone(), page.more);
        }
        let stats: String = redis.query("INFO commandstats");
        let calls = |name: &str| {
            stats
                .split(&format!("cmdstat_{name}:calls="))
                .nth(1)
                .map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
        };
        assert_eq!(listed, 3000);
        assert!(!is_redis || calls("hlen") == 3000 && calls("zrange") < 30, "{stats}");
    }
}

#[test]
fn u11_flows_read_zero_after_midnight_and_a_past_day_stays_for_keep() {
    on_both(|world, store| {
        let meters = Meters::start(
            world.keeping(store),
            LedgerConfig::new().keep(Duration::from_secs(2 * DAY as u64)),
        );
        meters.bytes.report("a", "", 9.0);
        meters.requests.add("a", "", 1.0);
        let cursor = meters.page(UsageQuery::new()).cursor;
        meters.requests.add("a", "", 1.0);
        world.go_to(DAY, &meters.host);
        let today = meters.page(UsageQuery::new().changed_since(&cursor));
        assert_eq!(
            (brief(&today), today.changed_since_honoured, today.day),
            ("a:0/9".into(), false, Day(20_001))
        );
        let yesterday = meters.page(UsageQuery::new().changed_since(&cursor).day(FIRST_DAY));
        assert_eq!((brief(&yesterday), yesterday.changed_since_honoured), ("a:2/9".into(), true));
        world.go_to(3 * DAY, &meters.host);
        for (day, cause) in [(FIRST_DAY, "limit of keep"), (Day(20_005), "future")] {
            assert!(
                meters
                    .host
                    .flushing()
                    .usage(&UsageQuery::new().day(day))
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
        }
    });
}

#[test]
fn u11_an_outage_over_midnight_leaves_each_request_in_its_own_day() {
    let (world, mut redis) = (World::default(), Redis::start("appendonly yes\nappendfsync always"));
    world.set_seconds(DAY - 60);
    let [early, mut late] = ["early", "late"]
        .map(|name| Meters::start(world.keeping(open(&redis)).instance(name), LedgerConfig::new()));
    early.requests.add("a", "", 1.0);
    early.requests.add("b", "", 1.0);
    let cursor = early.page(UsageQuery::new()).cursor;
    redis.kill();
    for (seconds, amount) in [(DAY - 1, 10.0), (DAY + 1, 100.0)] {
        world.set_seconds(seconds);
        for meters in [&early, &late] {
            assert!(!meters.host.flushing().flush_now(MINUTE));
            meters.requests.add("a", "", amount);
        }
    }
    late.host.finish();
    redis.restart();
    early.host.flush();
    let _ = early.host.flushing().usage(&UsageQuery::new());
    let is_whole =
        |page: &Page| page.instances.iter().all(|instance| instance.flushed_through.0 >= START + DAY * 1000);
    let page = early.page(UsageQuery::new().day(FIRST_DAY));
    assert_eq!((brief(&page), is_whole(&page)), ("a:11/0 b:1/0".into(), false));

    late.host.read(world.keeping(open(&redis)).instance("late").usage(LedgerConfig::new()));
    let page = early.page(UsageQuery::new().day(FIRST_DAY));
    assert_eq!((brief(&page), is_whole(&page)), ("a:21/0 b:1/0".into(), true));
    let page = early.page(UsageQuery::new().changed_since(cursor));
    assert_eq!((brief(&page), page.changed_since_honoured), ("a:200/0 b:0/0".into(), false));
}

#[test]
fn u12_one_tenant_has_a_breakdown_and_can_be_removed() {
    on_both(|world, store| {
        let meters = Meters::start(world.keeping(store).interval(60 * MINUTE), LedgerConfig::new());
        let flushing = meters.host.flushing();
        for (resource, amount) in [("y", 1.0), ("x", 2.0)] {
            meters.requests.add("a", resource, amount);
            meters.bytes.report("a", resource, amount * 10.0);
        }
        let row = |resource, requests, bytes| json!({ "resource": resource, "flows": { "requests": requests }, "stocks": { "bytes": bytes } });
        assert_eq!(
            json!(flushing.tenant("a", None).unwrap()),
            json!({ "tenant": "a", "resources": 2, "flows": { "requests": 3 }, "stocks": { "bytes": 30 }, "breakdown": [row("x", 2, 20), row("y", 1, 10)] })
        );
        let cursor = meters.page(UsageQuery::new()).cursor;
        assert_eq!([(); 2].map(|()| flushing.remove_resource("a", "x").unwrap()), [true, false]);
        assert_eq!(meters.list(UsageQuery::new().changed_since(&cursor)), "a:3/10");
        meters.requests.add("a", "y", 1.0);
        assert_eq!([(); 2].map(|()| flushing.remove_tenant("a").unwrap()), [true, false]);
        assert_eq!(
            (flushing.tenant("a", None).unwrap(), meters.list(UsageQuery::new().changed_since(cursor))),
            (None, String::new())
        );
        meters.requests.add("a", "y", 1.0);
        assert_eq!(flushing.tenant("a", None).unwrap().unwrap().flows["requests"], 1);
    });
}
