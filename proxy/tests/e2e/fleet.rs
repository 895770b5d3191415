//! Three instances that share one Redis and one sink, under load and through faults.
//!
//! Each instance *flushes* what its metrics have gained to Redis, which adds the gains up by time
//! window. The instances take turns to *ship* finished windows from Redis to the sink, as *rows*.
//! Whatever fails on the way, the rows must add up to exactly the requests that were answered.
//!
//! The mock upstream acts on the end of a request's path: `/slow/N` takes N milliseconds.

use std::collections::BTreeSet;

use serde_json::Value;
use shmeter_test_kit::{Delivery, FaultyRelay, Load, Redis, RedisCluster, wait_until};

use crate::harness::{
    DEFAULT_CONF, Instance, MockSink, Sandbox, SinkReply, TestConf, assert_contains, crash_points,
};

/// One flushed metric of each kind. The counter's `expire` time is shorter than its window, so
/// that reclaiming a series races with flushing it.
const METRICS_BLOCK: &str = "
    reclaim_interval 50ms;
    counter c { label tenant $arg_t; expire 100ms; flush 200ms; }
    histogram h { value $arg_v; label tenant $arg_t; buckets 1 2; flush 200ms; }
    summary s { value $arg_v; flush 200ms; }
    gauge g { value $arg_v; flush 200ms; }
    event e { field tenant $arg_t; when $arg_e; }";

/// The length of the windows in [`METRICS_BLOCK`].
const WINDOW_MILLIS: usize = 200;

/// The value that every request gives to the histogram, the summary and the gauge.
const REQUEST_VALUE: u32 = 2;

/// With these settings, a Redis that is killed loses nothing that it has acknowledged.
const DURABLE_REDIS: &str = "appendonly yes\nappendfsync always";

/// The sandboxes of three hosts, which are known by their index, and the sink that they ship to.
struct Fleet {
    sandboxes: [Sandbox; 3],
    sink: MockSink,
}

impl Fleet {
    /// Writes each host's conf, for the Redis at `redis_url`, and starts nothing but the sink.
    fn new(redis_url: &str) -> Fleet {
        let fleet = Fleet { sandboxes: std::array::from_fn(|_| Sandbox::new()), sink: MockSink::start() };
        for host in 0..3 {
            fleet.configure(host, redis_url, METRICS_BLOCK);
        }
        fleet
    }

    /// Writes one host's conf. `grace` is how long a window waits after its end before it is shipped.
    /// `recover_after` is how soon the rows of a shipment that a killed reader left unfinished ship again.
    fn configure(&self, host: usize, redis_url: &str, metrics: &str) {
        let sink_url = &self.sink.url;
        let top = format!(
            "store {{
                url {redis_url};
                instance host{host};
                interval 50ms;
                grace 100ms;
                recover_after 2s;
                sink http {sink_url} every=100ms;
            }}"
        );
        self.sandboxes[host].configure(TestConf {
            top: &top,
            metrics,
            writers: 1,
            zone: "32m",
            ..DEFAULT_CONF
        });
    }

    fn start_instances(&self) -> [Instance<'_>; 3] {
        self.sandboxes.each_ref().map(Sandbox::start_configured)
    }

    fn start_loads(&self) -> [Load; 3] {
        self.sandboxes.each_ref().map(start_load)
    }

    /// Kills the next reader, on any host, that comes to `point`. That is a *crash point*: a named step of
    /// flushing or shipping. A reader that finds a file of that name in its sandbox removes the file and is
    /// killed.
    fn kill_a_reader_at(&self, point: &str) {
        let trigger_files = self.sandboxes.each_ref().map(|sandbox| sandbox.path(point));
        for file in &trigger_files {
            std::fs::write(file, "").unwrap();
        }
        wait_until(&format!("a reader crashes at {point}"), || {
            trigger_files.iter().any(|file| !file.exists())
        });
        for file in &trigger_files {
            // The reader that crashed has removed its own file.
            let _ = std::fs::remove_file(file);
        }
    }

    /// Waits until the sink has had two more requests. One is not enough, because it may have been on its way
    /// before this call.
    fn wait_for_shipping(&self) {
        let posts_before = self.sink.post_count();
        wait_until("the sink is called", || self.sink.post_count() >= posts_before + 2);
    }

    /// Waits until everything is shipped, and asserts that the rows add up to exactly `requests`.
    #[track_caller]
    fn assert_rows_add_up_to(&self, requests: u32) {
        for (metric, field, expected) in [
            ("c", "value", requests),
            ("h", "count", requests),
            ("h", "sum", requests * REQUEST_VALUE),
            ("s", "count", requests),
            ("s", "sum", requests * REQUEST_VALUE),
        ] {
            self.sink.wait_for_exactly(&format!("the {field} of {metric}"), expected, |rows| {
                rows.sum(metric, field)
            });
        }
        self.sink.wait_for_exactly("the number of events", requests, |rows| rows.count("e"));

        // A histogram's sum and counts reach the store together. An observation is split between two windows
        // only if its writer is in the middle of it when a window ends, and each host has at most two requests
        // open.
        let max_split = 3 * 2 * u64::from(REQUEST_VALUE);
        for row in self.sink.rows().of_metric("h") {
            let count = row["count"].as_u64().unwrap();
            assert_eq!(row["buckets"]["+Inf"], row["count"], "{row}");
            let sum = row["sum"].as_u64().unwrap();
            assert!(sum.abs_diff(count * u64::from(REQUEST_VALUE)) <= max_split, "{row}");
        }

        // A gauge keeps its value without requests, so its rows go on after the counter's last row. This
        // checks them for a further second.
        let last_busy_window = self.sink.rows().of_metric("c").iter().map(window_start).max().unwrap();
        for instance in ["host0", "host1", "host2"] {
            wait_until("the gauge has a row in every window", || {
                self.gauge_has_every_window(instance, last_busy_window + 1000)
            });
        }
    }

    /// Returns whether the gauge of `instance` has a row for each window from its first until `end_millis`.
    fn gauge_has_every_window(&self, instance: &str, end_millis: i64) -> bool {
        let rows = self.sink.rows().of_metric("g");
        let windows: BTreeSet<i64> =
            rows.iter().filter(|row| row["labels"]["instance"] == instance).map(window_start).collect();
        let Some(&first_window) = windows.first() else {
            return false;
        };
        (first_window..end_millis).step_by(WINDOW_MILLIS).all(|window| windows.contains(&window))
    }
}

/// Returns the start of a row's window, in Unix milliseconds.
fn window_start(row: &Value) -> i64 {
    row["window"].as_i64().unwrap()
}

/// Starts 2 clients, whose requests go through 40 tenants in turn, with 50 requests for each tenant. Every
/// request records an event, and waits 2 ms in the upstream, which leaves the machine time for flushing and
/// shipping.
fn start_load(sandbox: &Sandbox) -> Load {
    sandbox.start_load(2, |number| format!("/slow/2?t={}&v={REQUEST_VALUE}&e=1", number / 50 % 40))
}

/// Ends the loads, asserts that no request failed, and returns the number of requests.
fn finish_loads(loads: impl IntoIterator<Item = Load>) -> u32 {
    let mut requests = 0;
    for load in loads {
        let totals = load.finish();
        assert_eq!(totals.failed, 0);
        requests += totals.succeeded;
    }
    requests
}

fn assert_rows_add_up_without_faults(redis_url: &str) {
    let fleet = Fleet::new(redis_url);
    let _instances = fleet.start_instances();
    let loads = fleet.start_loads();
    wait_until("several windows have shipped", || fleet.sink.rows().sum("c", "value") > 3000.0);
    fleet.assert_rows_add_up_to(finish_loads(loads));
}

#[test]
fn rows_add_up_to_the_requests_on_a_single_redis() {
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    assert_rows_add_up_without_faults(&redis.url());
}

#[test]
fn rows_add_up_to_the_requests_on_a_redis_cluster() {
    let cluster = RedisCluster::start();
    assert_rows_add_up_without_faults(&cluster.url());
}

#[test]
fn rows_add_up_while_readers_are_killed_at_every_step_and_replies_are_lost() {
    let redis = Redis::start(DURABLE_REDIS);
    // The relay is a TCP proxy between the instances and Redis, which can lose a request or its reply.
    let relay = FaultyRelay::start(redis.port);
    let fleet = Fleet::new(&relay.url);
    let _instances = fleet.start_instances();
    let loads = fleet.start_loads();

    // About 4% of requests to Redis fail. Withheld replies are rare, since each costs a whole timeout.
    let mut random = fastrand::Rng::with_seed(1);
    relay.set_policy(move || match random.u32(..600) {
        0 => Delivery::WithholdReply,
        1..20 => Delivery::CloseBeforeReply,
        20..25 => Delivery::CloseBeforeRequest,
        _ => Delivery::Normal,
    });
    let points = crash_points();
    // `crash_points` finds the names by searching the library's source. This assertion guards against a
    // search that finds too few.
    assert!(points.len() > 10);
    for _ in 0..2 {
        for point in &points {
            fleet.kill_a_reader_at(point);
        }
    }
    assert!(relay.faults() > 0);

    relay.set_policy(|| Delivery::Normal);
    fleet.assert_rows_add_up_to(finish_loads(loads));
}

#[test]
fn rows_add_up_while_redis_stops_the_sink_fails_and_instances_reload_and_restart() {
    let mut redis = Redis::start(DURABLE_REDIS);
    let fleet = Fleet::new(&redis.url());
    let [reloading_host, quitting_host, crashing_host] = &fleet.sandboxes;
    let [_reloading_instance, mut quitting_instance, crashing_instance] = fleet.start_instances();
    let [steady_load, load_before_quit, load_before_crash] = fleet.start_loads();
    fleet.wait_for_shipping();

    // While Redis is down, one host reloads, one shuts down and one crashes.
    redis.kill();
    for sandbox in &fleet.sandboxes {
        sandbox.wait_for_sum("shmeter_store_up", 0);
    }
    reloading_host.run(&["-s", "reload"]);

    // The shutdown reports a failure, because its last changes could not be flushed.
    let requests_before_quit = finish_loads([load_before_quit]);
    assert_contains(&quitting_host.run_failing(&["-s", "quit"]), "wait in the zone");
    assert_eq!(quitting_instance.wait_for_exit().code(), Some(1));
    drop(quitting_instance);

    // The crash comes only once every answered request is in the zone.
    let requests_before_crash = finish_loads([load_before_crash]);
    // The summary `s` observes each request once. Unlike the counter, it never expires, so its count is the
    // total.
    crashing_host.wait_for_sum("s_count", requests_before_crash);
    crashing_instance.crash();

    // Both hosts start again on their old zones, and then Redis comes back.
    let _instance_after_quit = quitting_host.start_configured();
    let load_after_quit = start_load(quitting_host);
    let _instance_after_crash = crashing_host.start_configured();
    let load_after_crash = start_load(crashing_host);
    redis.restart();
    fleet.wait_for_shipping();

    // The sink fails, and later hangs. Each time, all hosts reload as soon as it has recovered.
    for reply in [SinkReply::Fail, SinkReply::Hang] {
        fleet.sink.set_reply(reply);
        fleet.wait_for_shipping();
        fleet.sink.set_reply(SinkReply::Accept);
        for sandbox in &fleet.sandboxes {
            sandbox.run(&["-s", "reload"]);
        }
    }

    let other_requests = finish_loads([steady_load, load_after_quit, load_after_crash]);
    fleet.assert_rows_add_up_to(requests_before_quit + requests_before_crash + other_requests);
    // The failing sink answered with status 500, which a host must have logged.
    assert!(fleet.sandboxes.iter().any(|sandbox| sandbox.log().contains("it answers 500")));
}

/// Describes the buckets of a histogram's row, as `BOUND:all` for each that holds all of the row's
/// observations, and `BOUND:fewer` for the others.
fn describe_buckets(row: &Value) -> String {
    let mut buckets = Vec::new();
    for (bound, count) in row["buckets"].as_object().unwrap() {
        let share = if *count == row["count"] { "all" } else { "fewer" };
        buckets.push(format!("{bound}:{share}"));
    }
    buckets.join(" ")
}

#[test]
fn a_rolling_reload_to_other_buckets_never_mixes_the_old_and_new_in_a_row() {
    let redis = Redis::start("");
    let fleet = Fleet::new(&redis.url());
    let _instances = fleet.start_instances();
    let loads = fleet.start_loads();

    let new_metrics = METRICS_BLOCK.replace("buckets 1 2", "buckets 3");
    for (host, load) in loads.iter().enumerate() {
        load.wait_for_progress();
        fleet.configure(host, &redis.url(), &new_metrics);
        fleet.sandboxes[host].run(&["-s", "reload"]);
        load.wait_for_progress();
    }
    fleet.assert_rows_add_up_to(finish_loads(loads));

    // Every observation is 2, so it is in every bucket but the one with the bound 1.
    let mut rows = fleet.sink.rows().of_metric("h");
    // A row can hold only the sum of an observation that was counted in the previous window.
    rows.retain(|row| row["count"] != 0);
    let descriptions: BTreeSet<String> = rows.iter().map(describe_buckets).collect();
    assert_eq!(Vec::from_iter(descriptions), ["+Inf:all 1:fewer 2:all", "+Inf:all 3:all"]);
}
