//! Trouble with one node or one slot of a Redis Cluster, or a sink's refusal of one metric, delays no other
//! metric. The delayed counts arrive afterwards, once each and in their own windows.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` takes seconds since
//! that clock's start, and `flushed` declares a metric with windows of one minute. `by_minute` lists the shipped
//! rows as pairs of a minute and a value.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use shmeter::ship::{Row, Sink};
use shmeter::store::{RedisOptions, Store};
use shmeter::usage::{Flow, LedgerConfig, UsageQuery};
use shmeter::{Counter, Flush};
use shmeter_test_kit::{Redis, RedisCluster, Signal, send_signal, wait_until};

use crate::harness::{DURABLE_REDIS, Fleet, Host, MB, SHORT_INTERVAL, flushed, on_both_stores};

/// A patience with which a call that cannot get through outlasts the test. Anything that waits for such a call
/// therefore fails the test.
const ENDLESS_PATIENCE: Duration = Duration::from_secs(600);
/// The keys of the list of metrics, of the format's version and of the usage ledger.
const SHARED_KEYS: [&str; 3] = ["{metrics}", "shmeter:format", "{usage}"];

struct Metric {
    name: String,
    counter: Counter,
    slot: u16,
}

/// A host that flushes several counters and one flow to a cluster.
struct ClusterHost {
    host: Host,
    fleet: Fleet,
    metrics: Vec<Metric>,
    requests: Flow,
    options: RedisOptions,
    /// How many minutes have had their write.
    minutes: i64,
}

impl ClusterHost {
    fn start(cluster: &RedisCluster, patience: Duration) -> ClusterHost {
        let options = RedisOptions::new(cluster.url()).timeout(Duration::from_secs(1)).patience(patience);
        let host = Host::new(8 * MB);
        let requests = host.metrics.flow("requests").unwrap();
        let counters: Vec<Counter> =
            (0..10).map(|index| host.metrics.counter(flushed(&format!("c{index}"))).unwrap()).collect();
        let mut this =
            ClusterHost { host, fleet: Fleet::default(), metrics: Vec::new(), requests, options, minutes: 0 };
        this.host.start_reader(this.flush());
        this.host.flush();

        // The list is sorted by name, as the counters are. A metric's name in the store decides its slot.
        let announcements = this.options.open().unwrap().announcements().unwrap();
        for (index, (counter, announcement)) in counters.into_iter().zip(announcements).enumerate() {
            let slot = slot_of(cluster, &format!("{{m:{}}}", announcement.metric));
            this.metrics.push(Metric { name: format!("c{index}"), counter, slot });
        }
        for node in 0..3 {
            assert!(this.metrics.iter().any(|metric| node_of(metric.slot) == node));
        }
        this
    }

    fn flush(&self) -> Flush {
        self.fleet.flush_with_sink(Box::new(self.options.open().unwrap())).usage(LedgerConfig::new())
    }

    /// Adds 1 to everything and ends the minute. Then waits until the metrics whose slots `works` have shipped
    /// every minute so far.
    #[track_caller]
    fn count_a_minute(&mut self, works: impl Fn(u16) -> bool) {
        for metric in &self.metrics {
            metric.counter.inc(());
        }
        self.requests.add("acme", "", 1.0);
        self.minutes += 1;
        self.fleet.set_time(self.minutes * 60);
        self.expect_shipped(works);
    }

    #[track_caller]
    fn expect_shipped(&self, works: impl Fn(u16) -> bool) {
        let expected: Vec<(i64, f64)> = (0..self.minutes).map(|minute| (minute, 1.0)).collect();
        for metric in self.metrics.iter().filter(|metric| works(metric.slot)) {
            self.fleet.expect_total(&metric.name, "value", self.minutes as f64);
            assert_eq!(self.fleet.by_minute(&metric.name, "value"), expected);
        }
    }

    #[track_caller]
    fn expect_usage(&self) {
        wait_until("the ledger has the usage", || {
            let Ok(page) = self.host.handle().usage(&UsageQuery::new()) else { return false };
            page.tenants.first().is_some_and(|tenant| tenant.flows["requests"] == self.minutes as u64)
        });
    }

    /// Waits until nothing is delayed any more, and checks that every count has arrived once.
    #[track_caller]
    fn expect_recovery(&self) {
        self.host.flush();
        self.expect_shipped(|_| true);
        self.expect_usage();
        wait_until("the store shows as up", || self.host.handle().status().up);
    }
}

fn slot_of(cluster: &RedisCluster, key: &str) -> u16 {
    cluster.nodes[0].query(&format!("CLUSTER KEYSLOT {key}"))
}

/// Returns the index of the node that has `slot` in a new cluster.
fn node_of(slot: u16) -> usize {
    [5461, 10923].iter().filter(|&&first_slot| slot >= first_slot).count()
}

fn pid_of(node: &Redis) -> u32 {
    let info: String = node.query("INFO server");
    info.lines().find_map(|line| line.strip_prefix("process_id:")).unwrap().parse().unwrap()
}

/// Begins to move `slot` to the next node, and returns the function that completes the move.
fn begin_migration(cluster: &RedisCluster, slot: u16) -> impl FnOnce() {
    let [source, target, bystander] = [0, 1, 2].map(|offset| &cluster.nodes[(node_of(slot) + offset) % 3]);
    let [source_id, target_id] = [source, target].map(|node| node.query::<String>("CLUSTER MYID"));
    target.execute(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source.execute(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    move || {
        while let Some(key) = source.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop() {
            // The last two arguments are the database and a timeout in milliseconds.
            source.execute(&format!("MIGRATE 127.0.0.1 {} {key} 0 10000", target.port));
        }
        for node in [target, source, bystander] {
            node.execute(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
        }
    }
}

#[test]
fn a_migrating_slot_delays_only_what_is_in_it() {
    let cluster = RedisCluster::start();
    let mut host = ClusterHost::start(&cluster, ENDLESS_PATIENCE);
    host.count_a_minute(|_| true);

    let metric_slot = host.metrics[0].slot;
    let complete_migration = begin_migration(&cluster, metric_slot);
    for _ in 0..2 {
        host.count_a_minute(|slot| slot != metric_slot);
    }
    host.expect_usage();
    assert_eq!(host.fleet.total("c0", "value"), 1.0);
    complete_migration();
    host.expect_recovery();

    let migrations = SHARED_KEYS.map(|key| begin_migration(&cluster, slot_of(&cluster, key)));
    for _ in 0..2 {
        host.count_a_minute(|_| true);
    }
    for complete_migration in migrations {
        complete_migration();
    }
    host.expect_recovery();
}

#[test]
fn a_node_that_hangs_delays_only_its_own_metrics() {
    let cluster = RedisCluster::start_with("cluster-require-full-coverage no");
    let mut host = ClusterHost::start(&cluster, ENDLESS_PATIENCE);
    for (index, node) in cluster.nodes.iter().enumerate() {
        let pid = pid_of(node);
        send_signal(pid, Signal::STOP);
        host.count_a_minute(|slot| node_of(slot) != index);
        send_signal(pid, Signal::CONT);
        host.expect_recovery();
    }
}

#[test]
fn a_node_that_is_down_shows_and_delays_only_its_own_metrics_even_for_a_new_reader() {
    let mut cluster = RedisCluster::start_with(&format!("cluster-require-full-coverage no\n{DURABLE_REDIS}"));
    let mut host = ClusterHost::start(&cluster, Duration::ZERO);
    // This node has the list of metrics.
    let down = node_of(slot_of(&cluster, SHARED_KEYS[0]));
    // A new reader has to find the cluster without that node.
    let addresses: Vec<String> = cluster.nodes.iter().map(Redis::address).collect();
    host.options =
        RedisOptions::new(format!("redis+cluster://{}", addresses.join(","))).patience(Duration::ZERO);
    cluster.nodes[down].kill();

    host.count_a_minute(|slot| node_of(slot) != down);
    wait_until("the failure shows", || {
        let status = host.host.handle().status();
        !status.up && status.error.is_some_and(|error| error.contains(&addresses[down]))
    });
    host.host.hand_over();
    host.host.start_reader(host.flush());
    host.count_a_minute(|slot| node_of(slot) != down);

    cluster.nodes[down].restart();
    host.expect_recovery();
}

#[test]
fn a_sink_that_refuses_one_metric_gets_the_others() {
    on_both_stores(|fleet, store| {
        let is_refusing = Arc::new(AtomicBool::new(true));
        let refuses = is_refusing.clone();
        let mut recorder = fleet.clone();
        let sink = move |rows: &[Row]| {
            if refuses.load(SeqCst) && rows[0].metric == "refused" {
                return Err("no such table".into());
            }
            recorder.write(rows)
        };
        let host = Host::start(fleet.flush_without_sink(store).sink(sink, SHORT_INTERVAL));
        let counters = ["refused", "taken"].map(|name| host.metrics.counter(flushed(name)).unwrap());
        for minute in 1..=2 {
            for counter in &counters {
                counter.inc(());
            }
            fleet.set_time_and_flush(minute * 60, &host);
            fleet.expect_total("taken", "value", minute as f64);
        }
        wait_until("the refusal shows", || {
            fleet.advance_millis(1);
            let error = host.handle().status().ship_error;
            error.is_some_and(|error| error.contains("refused") && error.contains("no such table"))
        });

        is_refusing.store(false, SeqCst);
        fleet.expect_total("refused", "value", 2.0);
        wait_until("the refusal has cleared", || host.handle().status().ship_error.is_none());
    });
}
