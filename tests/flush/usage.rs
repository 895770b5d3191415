//! Writing usage to the ledger, and polling it.
//!
//! Expected pages are written as `NAME:REQUESTS/BYTES` for each tenant. `requests` is a flow, which adds up
//! over a day, and `bytes` is a stock, for which each report replaces the last.
//!
//! A write names a tenant and a *resource* of that tenant, which is `""` where it does not matter. A *poll*
//! reads the tenants a page at a time. It returns a *cursor*, with which the next poll asks for only those
//! that have changed. A cursor is `EPOCH.DAY.SEQUENCE`: the sequence counts the ledger's changes, and the
//! *epoch* is an id that changes whenever the ledger may have lost history, as when Redis restarts.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use shmeter::store::{self, Store};
use shmeter::usage::{Day, LedgerConfig, Page, UsageQuery};
use shmeter_test_kit::{Redis, RedisCluster, SentinelGroup, free_port, wait_until};

use crate::harness::{DURABLE_REDIS, Fleet, Host, MB, MINUTE, START, on_both_stores, redis_store};
use crate::usage_harness::{DAY_SECONDS, MeteredHost, summarize};

/// The day on which the tests' clock starts, counted from 1970.
const FIRST_DAY: Day = Day(20_000);
/// A cursor begins with the ledger's epoch, in this many hexadecimal digits.
const EPOCH_DIGITS: usize = 8;

fn tenant_names(page: &Page) -> Vec<&str> {
    page.tenants.iter().map(|tenant| tenant.tenant.as_str()).collect()
}

#[test]
fn a_write_needs_neither_a_reader_nor_a_store() {
    on_both_stores(|fleet, store| {
        let mut host = Host::new(MB);
        let requests = host.metrics.flow("requests").unwrap();
        host.metrics.stock("bytes").unwrap().report("a", "", 5.0);
        for _ in 0..1000 {
            requests.add("a", "", 1.0);
        }
        assert!(host.metrics.has_unflushed_changes().unwrap());

        host.start_reader(fleet.flush_without_sink(store).usage(LedgerConfig::new()));
        assert_eq!(summarize(&host.handle().usage(&UsageQuery::new()).unwrap()), "a:1000/5");
    });
}

#[test]
fn changes_are_applied_once_and_their_series_leave_the_zone() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::start(fleet.flush_without_sink(store));
        let write_and_flush = || {
            for round in 0..6000 {
                let tenant = ["a", "b", "c"][round / 2000];
                metered.requests.add(tenant, (round % 300).to_string(), 2.0);
                if round % 500 == 0 {
                    metered.host.flush();
                }
            }
        };
        thread::scope(|scope| {
            scope.spawn(write_and_flush);
            scope.spawn(write_and_flush);
        });
        let expected = "a:8000/0 b:8000/0 c:8000/0";
        assert_eq!(metered.list_all(), expected);

        // Each flow and stock has a table in the zone, whose name is JSON that starts with `{"meter"`.
        wait_until("the series leave the zone", || {
            let tables = metered.host.metrics.zone().view().tables().unwrap();
            tables
                .iter()
                .filter(|table| table.name.starts_with(b"{\"meter\""))
                .all(|table| table.records == 0)
        });
        assert_eq!(metered.list_all(), expected);
        // *Drift* is the number of errors that the ledger's own checks have had to correct.
        assert_eq!(metered.drift(), 0.0);
    });
}

fn check_usage_of_two_hosts(fleet: &Fleet, store: Box<dyn Store>) {
    fleet.set_time(60);
    let slow_flush =
        fleet.flush_without_sink(store.handle()).clock(fleet.skewed_clock(-5000)).instance("slow");
    let mut slow = MeteredHost::start(slow_flush);
    let correct = MeteredHost::start(fleet.flush_without_sink(store.handle()));
    // The reports of the host whose clock is slow are the older ones, whether they arrive first or last.
    let reports = [(&correct, "x", 7.0), (&slow, "x", 100.0), (&slow, "y", 30.0), (&correct, "y", 20.0)];
    for (metered, resource, bytes) in reports {
        metered.requests.add("a", resource, 1.0);
        metered.bytes.report("a", resource, bytes);
        metered.host.flush();
    }
    slow.host.finish();
    drop(correct);

    let successor = MeteredHost::start(fleet.flush_without_sink(store));
    let page = successor.page(UsageQuery::new());
    // The stock is the sum of the two reports from `correct`, 7 and 20.
    assert_eq!(summarize(&page), "a:4/27");
    assert_eq!(page.tenants[0].resources, 2);
    // `slow` has shut down, so it is no longer listed. `correct` and `successor` are both called `host`.
    assert_eq!(json!(page.instances), json!([{ "name": "host", "flushed_through": START + 60_000 }]));
}

#[test]
fn the_ledger_is_the_sum_over_hosts_and_the_newest_report_of_a_stock_stands() {
    on_both_stores(check_usage_of_two_hosts);
    let cluster = RedisCluster::start();
    // The sentinels wait a minute before they replace a silent primary, so no failover disturbs the test.
    let sentinels = SentinelGroup::start(60_000);
    for url in [cluster.url(), sentinels.url()] {
        check_usage_of_two_hosts(&Fleet::default(), store::open(&url, "shmeter").unwrap());
    }
}

#[test]
fn bad_amounts_and_names_are_counted_and_no_two_names_merge() {
    on_both_stores(|fleet, store| {
        let ledger = LedgerConfig::new().max_tenants(6).max_resources(2);
        let metered = MeteredHost::with_ledger(fleet.flush_without_sink(store), ledger);
        // An amount must be a whole number, from 0 to 2^53 - 1.
        for bad_amount in [0.5, -1.0, f64::NAN, 2_f64.powi(53)] {
            metered.requests.add("a", "", bad_amount);
        }
        // An empty tenant is not metered, and is no error.
        metered.requests.add("", "", 1.0);
        assert_eq!(metered.list_all(), "");
        assert_eq!(metered.errors("bad_value"), 4.0);

        // A name may have 256 bytes. Usage under a name that is invalid, or over a limit, goes to the
        // reserved name `_overflow`.
        let longest = "z".repeat(256);
        let too_long = format!("{longest}z");
        let bad_tenants: [&[u8]; 3] = [b"\xff", b"_overflow", too_long.as_bytes()];
        let good_tenants: [&[u8]; 5] = [longest.as_bytes(), b"a", b"A", b"a:b", b"a\0"];
        for tenant in bad_tenants.into_iter().chain(good_tenants) {
            metered.requests.add(tenant, "b:c", 1.0);
        }
        metered.requests.add("big", "", (2_u64.pow(53) - 1) as f64);

        let later_writes = [
            // The store refuses this, because the total would pass 2^53 - 1.
            ("big", ""),
            // This is over the limit of tenants.
            ("seventh", ""),
            ("a", "c"),
            // This is over the limit of resources.
            ("a", "third"),
            // This has a reserved name.
            ("a", "_overflow"),
        ];
        for (tenant, resource) in later_writes {
            metered.host.flush();
            metered.requests.add(tenant, resource, 1.0);
        }
        let expected =
            format!("A:1/0 _overflow:4/0 a:4/0 a\0:1/0 a:b:1/0 big:9007199254740991/0 {longest}:1/0");
        assert_eq!(metered.list_all(), expected);
        // The bad values are the four amounts, the three bad tenants, and the resource with the reserved
        // name.
        assert_eq!(metered.errors("bad_value"), 8.0);
        assert_eq!(metered.errors("series_limit"), 2.0);
        assert_eq!(metered.errors("store_refused"), 1.0);

        let resources = metered.tenant("a").unwrap().breakdown.unwrap();
        let requests: Vec<(&str, u64)> =
            resources.iter().map(|row| (row.resource.as_str(), row.flows["requests"])).collect();
        assert_eq!(requests, [("_overflow", 2), ("b:c", 1), ("c", 1)]);
    });
}

#[test]
fn pages_go_by_name_and_the_first_has_what_was_pending() {
    on_both_stores(|fleet, store| {
        // With this interval, only the poll itself can flush the writes.
        let metered = MeteredHost::start(fleet.flush_without_sink(store).interval(60 * MINUTE));
        let mut names: Vec<String> =
            (0..2500).map(|index| format!("{}{index}", ["é", "Z", "a"][index % 3])).collect();
        metered.add_requests(&names);
        names.sort();

        let first_page = metered.page(UsageQuery::new());
        assert!(first_page.more);
        // A page has 500 tenants by default.
        assert_eq!(tenant_names(&first_page), names[..500]);
        let last_page = metered.page(UsageQuery::new().after(&names[499]).page_size(2000));
        assert!(!last_page.more);
        assert_eq!(tenant_names(&last_page), names[500..]);
    });
}

#[test]
fn a_change_between_the_pages_of_one_poll_is_in_the_next_poll() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::start(fleet.flush_without_sink(store));
        metered.add_requests(["b", "d"]);
        let cursor = metered.page(UsageQuery::new().page_size(1)).cursor;
        // The ledger has had two changes, one for each tenant.
        assert_eq!(&cursor[EPOCH_DIGITS..], ".20000.2");

        metered.add_requests(["a", "b", "c"]);
        metered.host.flush();
        assert_eq!(metered.list(UsageQuery::new().after("b")), "c:1/0 d:1/0");
        assert_eq!(metered.list(UsageQuery::new().changed_since(cursor)), "a:1/0 b:2/0 c:1/0");
    });
}

#[test]
fn a_tenant_that_keeps_changing_is_in_every_poll() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::start(fleet.flush_without_sink(store));
        let cursor = metered.cursor();
        // Multiplying by 7 visits all 3000 tenants in a scattered order.
        let change_every_tenant = || metered.add_requests((0..3000).map(|index| index * 7 % 3000));
        change_every_tenant();
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for _ in 0..10 {
                    change_every_tenant();
                    metered.host.flush();
                }
            });
            metered.host.flush();
            // A request for a first page flushes before it reads, and this loop is to read while the other
            // thread flushes. `after(" ")` makes this a later page, and still lists every tenant, because a
            // space sorts before all of their names.
            let query = UsageQuery::new().changed_since(&cursor).after(" ").page_size(5000);
            while !writer.is_finished() {
                assert_eq!(metered.page(query.clone()).tenants.len(), 3000);
            }
        });
    });
}

#[test]
fn a_damaged_key_harms_no_other_tenant_and_a_renamed_host_is_listed_once() {
    let fleet = Fleet::default();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    let mut metered = MeteredHost::start(fleet.flush_without_sink(redis_store(&redis)));
    // This stops the reader, so the writes below wait in the zone for the renamed reader.
    metered.host.hand_over();

    // This stores a string where the ledger expects the hash of `b`'s totals, so the write to `b` is refused.
    // The key is deleted again before the poll.
    redis.execute("SET shmeter:{usage}:totals:b 5");
    metered.add_requests(["a", "b", "c"]);
    let renamed_flush = fleet.flush_without_sink(redis_store(&redis)).instance("renamed");
    metered.host.start_reader(renamed_flush.usage(LedgerConfig::new()));
    redis.execute("DEL shmeter:{usage}:totals:b");

    let page = metered.page(UsageQuery::new());
    assert_eq!(summarize(&page), "a:1/0 b:0/0 c:1/0");
    assert_eq!(metered.errors("store_refused"), 1.0);
    assert!(page.instances.iter().map(|instance| &instance.name).eq(["renamed"]));
}

#[test]
fn only_a_cursor_of_this_epoch_and_day_is_honoured() {
    on_both_stores(|fleet, store| {
        let metered = MeteredHost::start(fleet.flush_without_sink(store));
        metered.bytes.report("a", "", 1.0);
        metered.bytes.report("b", "", 1.0);
        let cursor = metered.cursor();
        // Reporting the same amount again is no change.
        metered.bytes.report("a", "", 1.0);
        metered.bytes.report("b", "", 2.0);
        let page = metered.page(UsageQuery::new().changed_since(&cursor));
        assert_eq!(summarize(&page), "b:0/2");
        assert!(page.changed_since_honoured);

        let epoch = &cursor[..EPOCH_DIGITS];
        // The ledger is at day 20000 and has had three changes.
        let other_day = format!("{epoch}.19999.2");
        let future_sequence = format!("{epoch}.20000.4");
        let other_epoch = "00000000.20000.2";
        // A poll whose cursor is not honoured lists every tenant.
        for bad_cursor in ["", "nonsense", other_epoch, &other_day, &future_sequence] {
            let page = metered.page(UsageQuery::new().changed_since(bad_cursor));
            assert_eq!(summarize(&page), "a:0/1 b:0/2");
            assert!(!page.changed_since_honoured);
        }
    });
}

/// Returns the ledger's epoch as `metered` sees it, even if Redis has just restarted.
fn current_epoch(metered: &MeteredHost) -> String {
    metered.host.flush();
    metered.reconnect();
    metered.cursor()[..EPOCH_DIGITS].to_owned()
}

#[test]
fn the_epoch_changes_whenever_history_may_be_lost() {
    let fleet = Fleet::default();
    let mut redis = Redis::start(DURABLE_REDIS);
    let start_host = |store| MeteredHost::start(fleet.flush_without_sink(store));
    let metered = start_host(redis_store(&redis));
    let mut epochs = BTreeSet::new();
    for _ in 0..2 {
        assert!(epochs.insert(current_epoch(&start_host(fleet.memory_store()))), "a new memory store");
    }

    let redis_epoch = current_epoch(&metered);
    assert_eq!(
        current_epoch(&start_host(redis_store(&redis))),
        redis_epoch,
        "another host of the same Redis"
    );
    assert!(epochs.insert(redis_epoch));

    redis.restart();
    assert!(epochs.insert(current_epoch(&metered)), "a restart");

    redis.execute("FLUSHALL");
    assert!(epochs.insert(current_epoch(&metered)), "an emptied Redis");

    // Redis becomes a replica, of a server that does not exist, and is then promoted as in a failover.
    redis.execute(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    redis.execute("REPLICAOF NO ONE");
    assert!(epochs.insert(current_epoch(&metered)), "a failover");
}

/// Returns how often Redis has run `command`, given its answer to `INFO commandstats`.
fn call_count(command_stats: &str, command: &str) -> u64 {
    let Some((_, rest)) = command_stats.split_once(&format!("cmdstat_{command}:calls=")) else { return 0 };
    let (count, _) = rest.split_once(',').unwrap();
    count.parse().unwrap()
}

/// This counts the commands that Redis runs, so that it does not depend on the machine's speed.
#[test]
fn a_whole_poll_reads_only_the_tenants_that_changed_and_each_once() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    for store in [fleet.memory_store(), redis_store(&redis)] {
        let is_redis = store.capabilities().shared;
        let metered = MeteredHost::start(fleet.flush_without_sink(store));
        metered.add_requests(0..6000);
        let cursor = metered.cursor();
        metered.add_requests((0..6000).step_by(2));
        metered.host.flush();

        redis.execute("CONFIG RESETSTAT");
        let mut query = UsageQuery::new().changed_since(&cursor).page_size(100);
        let mut listed = 0;
        loop {
            let page = metered.page(query.clone());
            assert!(page.tenants.iter().all(|tenant| tenant.flows["requests"] == 2));
            listed += page.tenants.len();
            query = query.after(&page.tenants.last().unwrap().tenant);
            if !page.more {
                break;
            }
        }
        assert_eq!(listed, 3000);

        if is_redis {
            // Reading a tenant takes one HLEN, which counts its resources. Reading the list of changes anew
            // for each of the 30 pages would take at least one ZRANGE for each.
            let stats: String = redis.query("INFO commandstats");
            assert_eq!(call_count(&stats, "hlen"), 3000, "{stats}");
            assert!(call_count(&stats, "zrange") < 30, "{stats}");
        }
    }
}

#[test]
fn flows_read_zero_after_midnight_and_a_past_day_stays_for_keep() {
    on_both_stores(|fleet, store| {
        let ledger = LedgerConfig::new().keep(Duration::from_secs(2 * DAY_SECONDS as u64));
        let metered = MeteredHost::with_ledger(fleet.flush_without_sink(store), ledger);
        metered.bytes.report("a", "", 9.0);
        metered.add_requests(["a"]);
        let cursor = metered.cursor();
        metered.add_requests(["a"]);
        fleet.set_time_and_flush(DAY_SECONDS, &metered.host);

        let today = metered.page(UsageQuery::new().changed_since(&cursor));
        assert_eq!(today.day, Day(20_001));
        assert_eq!(summarize(&today), "a:0/9");
        assert!(!today.changed_since_honoured);
        let yesterday = metered.page(UsageQuery::new().changed_since(&cursor).day(FIRST_DAY));
        assert_eq!(summarize(&yesterday), "a:2/9");
        assert!(yesterday.changed_since_honoured);

        fleet.set_time_and_flush(3 * DAY_SECONDS, &metered.host);
        for (day, cause) in [(FIRST_DAY, "limit of keep"), (Day(20_005), "future")] {
            let error = metered.host.handle().usage(&UsageQuery::new().day(day)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    });
}

/// Whether every host has flushed all of the first day, so that a billing system may invoice that day.
fn is_first_day_complete(page: &Page) -> bool {
    page.instances.iter().all(|instance| instance.flushed_through.0 >= START + DAY_SECONDS * 1000)
}

#[test]
fn an_outage_over_midnight_leaves_each_request_in_its_own_day() {
    let fleet = Fleet::default();
    let mut redis = Redis::start(DURABLE_REDIS);
    fleet.set_time(DAY_SECONDS - 60);
    let early = MeteredHost::start(fleet.flush_without_sink(redis_store(&redis)).instance("early"));
    let mut late = MeteredHost::start(fleet.flush_without_sink(redis_store(&redis)).instance("late"));
    early.add_requests(["a", "b"]);
    let cursor = early.cursor();

    // During the outage, each host meters 10 requests just before midnight and 100 just after.
    redis.kill();
    for (seconds, amount) in [(DAY_SECONDS - 1, 10.0), (DAY_SECONDS + 1, 100.0)] {
        fleet.set_time(seconds);
        for metered in [&early, &late] {
            // Usage counts on the day of the host's previous flush. This flush cannot reach Redis, but it
            // still sets the day for the write below.
            assert!(!metered.host.handle().flush_now(MINUTE));
            metered.requests.add("a", "", amount);
        }
    }
    late.host.finish();

    // Only one host is running when Redis comes back.
    redis.restart();
    early.host.flush();
    early.reconnect();
    let page = early.page(UsageQuery::new().day(FIRST_DAY));
    assert_eq!(summarize(&page), "a:11/0 b:1/0");
    assert!(!is_first_day_complete(&page));

    let late_flush = fleet.flush_without_sink(redis_store(&redis)).instance("late");
    late.host.start_reader(late_flush.usage(LedgerConfig::new()));
    let page = early.page(UsageQuery::new().day(FIRST_DAY));
    assert_eq!(summarize(&page), "a:21/0 b:1/0");
    assert!(is_first_day_complete(&page));

    let today = early.page(UsageQuery::new().changed_since(cursor));
    assert_eq!(summarize(&today), "a:200/0 b:0/0");
    assert!(!today.changed_since_honoured);
}

fn resource_json(name: &str, requests: u64, bytes: u64) -> Value {
    json!({ "resource": name, "flows": { "requests": requests }, "stocks": { "bytes": bytes } })
}

#[test]
fn one_tenant_has_a_breakdown_and_can_be_removed() {
    on_both_stores(|fleet, store| {
        // With this interval, only the calls under test can flush the writes.
        let metered = MeteredHost::start(fleet.flush_without_sink(store).interval(60 * MINUTE));
        let handle = metered.host.handle();
        for (resource, amount) in [("y", 1.0), ("x", 2.0)] {
            metered.requests.add("a", resource, amount);
            metered.bytes.report("a", resource, amount * 10.0);
        }
        let expected = json!({
            "tenant": "a",
            "resources": 2,
            "flows": { "requests": 3 },
            "stocks": { "bytes": 30 },
            "breakdown": [resource_json("x", 2, 20), resource_json("y", 1, 10)],
        });
        assert_eq!(json!(metered.tenant("a")), expected);

        // A removed resource takes its stock with it, and leaves its flow.
        let cursor = metered.cursor();
        assert!(handle.remove_resource("a", "x").unwrap());
        assert!(!handle.remove_resource("a", "x").unwrap());
        assert_eq!(metered.list(UsageQuery::new().changed_since(&cursor)), "a:3/10");

        // A write that is pending at the removal does not bring the tenant back.
        metered.requests.add("a", "y", 1.0);
        assert!(handle.remove_tenant("a").unwrap());
        assert!(!handle.remove_tenant("a").unwrap());
        assert_eq!(metered.tenant("a"), None);
        assert_eq!(metered.list(UsageQuery::new().changed_since(cursor)), "");

        // A later write starts the tenant afresh.
        metered.requests.add("a", "y", 1.0);
        assert_eq!(metered.tenant("a").unwrap().flows["requests"], 1);
    });
}
