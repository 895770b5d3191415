//! Three instances on one Redis, under load, whose rows must add up to the requests.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shmeter_test_kit::*;

use crate::harness::*;

const METRICS_BLOCK: &str = "reclaim_interval 50ms;
    counter c { label tenant $arg_t; expire 100ms; flush 200ms; }
    histogram h { value $arg_v; label tenant $arg_t; buckets 1 2; flush 200ms; }
    summary s { value $arg_v; flush 200ms; }
    gauge g { value $arg_v; flush 200ms; }
    event e { field tenant $arg_t; when $arg_e; }";

struct Fleet {
    sandboxes: [Sandbox; 3],
    sink: Arc<Sink>,
}

impl Fleet {
    fn new(url: &str) -> Fleet {
        let fleet = Fleet { sandboxes: [(); 3].map(|()| Sandbox::new()), sink: Sink::start() };
        (0..3).for_each(|index| fleet.configure(index, url, METRICS_BLOCK));
        fleet
    }

    fn configure(&self, index: usize, url: &str, metrics: &str) {
        let top = format!(
            "store {{ url {url}; instance host{index}; interval 50ms; grace 100ms; recover_after 2s; sink http {} every=100ms; }}",
            self.sink.url
        );
        self.sandboxes[index].configure(TestConf {
            top: &top,
            metrics,
            writers: 1,
            zone: "32m",
            ..DEFAULT_CONF
        });
    }

    fn start(&self, index: usize) -> Instance<'_> {
        Instance::start(&self.sandboxes[index], self.sandboxes[index].command(&[]))
    }

    /// Each request waits in the upstream, which leaves the machine time for the rest.
    fn load(&self, index: usize) -> Load {
        Load::start(self.sandboxes[index].address(PROXY_PORT), 2, |n| {
            format!("/slow/2?t={}&v=2&e=1", n / 50 % 40)
        })
    }

    fn finish(&self, load: Load) -> u32 {
        let LoadTotals { succeeded: answered, failed } = load.finish();
        assert_eq!(failed, 0);
        answered
    }

    #[track_caller]
    fn expect(&self, requests: u32) {
        for (metric, field, each) in [
            ("c", "value", 1),
            ("h", "count", 1),
            ("h", "sum", 2),
            ("s", "count", 1),
            ("s", "sum", 2),
            ("e", "", 1),
        ] {
            self.sink.expect(metric, field, requests * each);
        }
        assert!(self.sink.rows("h").iter().all(|row| row["buckets"]["+Inf"] == row["count"]
            && row["sum"].as_u64() == row["count"].as_u64().map(|count| count * 2)));
        let last = self.sink.rows("c").iter().map(|row| row["window"].as_i64().unwrap()).max().unwrap();
        for instance in ["host0", "host1", "host2"] {
            wait_until("the gauge has a row in every window", || {
                let rows = self.sink.rows("g");
                let own = rows.iter().filter(|row| row["labels"]["instance"] == instance);
                let windows: BTreeSet<i64> = own.map(|row| row["window"].as_i64().unwrap()).collect();
                windows.first().is_some_and(|&first| {
                    (first..last + 1000).step_by(200).all(|window| windows.contains(&window))
                })
            });
        }
    }

    /// Has the next reader that comes to `point` killed there.
    fn kill_at(&self, point: &str) {
        let files = self.sandboxes.each_ref().map(|sandbox| sandbox.path(point));
        files.iter().for_each(|file| std::fs::write(file, "").unwrap());
        wait_until(point, || files.iter().any(|file| !file.exists()));
        files.iter().for_each(|file| drop(std::fs::remove_file(file)));
    }
}

fn adds_up_on(url: &str) {
    let fleet = Fleet::new(url);
    let _instances = [0, 1, 2].map(|index| fleet.start(index));
    let loads = [0, 1, 2].map(|index| fleet.load(index));
    wait_until("windows have shipped", || fleet.sink.total("c", "value") > 3000.0);
    fleet.expect(loads.into_iter().map(|load| fleet.finish(load)).sum());
}

#[test]
fn the_rows_of_three_instances_add_up_to_their_requests() {
    adds_up_on(&Redis::start("").url());
}

#[test]
fn they_add_up_on_a_cluster_too() {
    adds_up_on(&RedisCluster::start().url());
}

pub fn crash_points() -> BTreeSet<String> {
    let files = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/../src/**/*.rs")).unwrap();
    let sources: Vec<String> = files.map(|path| std::fs::read_to_string(path.unwrap()).unwrap()).collect();
    let calls = sources.iter().flat_map(|source| source.split("crash::point(\"").skip(1));
    calls.map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
}

#[test]
fn they_add_up_while_readers_are_killed_at_every_step_and_replies_are_lost() {
    let redis = Redis::start("appendonly yes\nappendfsync always");
    let relay = FaultyRelay::start(redis.port);
    let fleet = Fleet::new(&relay.url);
    let _instances = [0, 1, 2].map(|index| fleet.start(index));
    let loads = [0, 1, 2].map(|index| fleet.load(index));
    let mut random = fastrand::Rng::with_seed(1);
    relay.set_policy(move || match random.u32(..600) {
        0 => Delivery::WithholdReply,
        1..20 => Delivery::CloseBeforeReply,
        20..25 => Delivery::CloseBeforeRequest,
        _ => Delivery::Normal,
    });
    let points = crash_points();
    assert!(points.len() > 10);
    points.iter().cycle().take(2 * points.len()).for_each(|point| fleet.kill_at(point));
    assert!(relay.faults() > 0);
    relay.set_policy(|| Delivery::Normal);
    fleet.expect(loads.into_iter().map(|load| fleet.finish(load)).sum());
}

#[test]
fn they_add_up_while_redis_stops_the_sink_fails_and_instances_reload_and_restart() {
    let mut redis = Redis::start("appendonly yes\nappendfsync always");
    let fleet = Fleet::new(&redis.url());
    let mut instances = [0, 1, 2].map(|index| Some(fleet.start(index)));
    let mut loads = [0, 1, 2].map(|index| Some(fleet.load(index)));
    let posts_go_on = || {
        let before = fleet.sink.posts.load(Relaxed);
        wait_until("the sink is called", || fleet.sink.posts.load(Relaxed) > before + 1);
    };
    posts_go_on();

    redis.kill();
    fleet.sandboxes.iter().for_each(|sandbox| drop(sandbox.expect("shmeter_store_up", 0)));
    fleet.sandboxes[0].run(&["-s", "reload"]);
    let mut requests = fleet.finish(loads[1].take().unwrap());
    assert_contains(&fleet.sandboxes[1].refusal(&["-s", "quit"]), "wait in the zone");
    assert_eq!(instances[1].take().unwrap().wait().code(), Some(1));
    let answered = fleet.finish(loads[2].take().unwrap());
    fleet.sandboxes[2].expect("s_count", answered);
    requests += answered;
    instances[2].take().unwrap().crash();
    for index in [1, 2] {
        (instances[index], loads[index]) = (Some(fleet.start(index)), Some(fleet.load(index)));
    }
    redis.restart();
    posts_go_on();

    for status in [500, 0] {
        fleet.sink.status.store(status, Relaxed);
        posts_go_on();
        fleet.sink.status.store(204, Relaxed);
        fleet.sandboxes.iter().for_each(|sandbox| drop(sandbox.run(&["-s", "reload"])));
    }
    requests += loads.into_iter().flatten().map(|load| fleet.finish(load)).sum::<u32>();
    fleet.expect(requests);
    assert!(fleet.sandboxes.iter().any(|sandbox| sandbox.log().contains("it answers 500")));
}

#[test]
fn a_rolling_reload_with_other_buckets_ships_both_shapes_unmixed() {
    let redis = Redis::start("");
    let fleet = Fleet::new(&redis.url());
    let _instances = [0, 1, 2].map(|index| fleet.start(index));
    let loads = [0, 1, 2].map(|index| fleet.load(index));
    for (index, load) in loads.iter().enumerate() {
        load.wait_for_progress();
        fleet.configure(index, &redis.url(), &METRICS_BLOCK.replace("buckets 1 2", "buckets 3"));
        fleet.sandboxes[index].run(&["-s", "reload"]);
        load.wait_for_progress();
    }
    fleet.expect(loads.into_iter().map(|load| fleet.finish(load)).sum());
    let shape = |row: &serde_json::Value| {
        let buckets = row["buckets"].as_object().unwrap().iter();
        buckets
            .map(|(bound, count)| format!("{bound}:{}", u8::from(*count == row["count"])))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let shapes: BTreeSet<String> = fleet.sink.rows("h").iter().map(shape).collect();
    assert_eq!(Vec::from_iter(shapes), ["+Inf:1 1:0 2:1", "+Inf:1 3:1"]);
}
