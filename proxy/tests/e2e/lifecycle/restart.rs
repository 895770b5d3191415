//! Starting on a zone file that already exists, or that cannot be created.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its port 1, so
//! `redis://@:1` is a Redis that is down. `Sandbox::dump` reads the metrics straight from the zone file.
//! The mock upstream acts on the end of a request's path: `/hang` is never answered.

use std::fs;
use std::ops::Range;

use flate2::read::GzDecoder;
use shmeter_test_kit::{ParsedScrape, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Counts requests by their `id`. A request that is open when the master dies may or may not be
/// counted, so such a request is sent without an id, and the `when` leaves it out.
const COUNTING_CONF: TestConf =
    TestConf { metrics: "counter ids_total { label id $arg_id; when $arg_id; }", ..DEFAULT_CONF };

/// Sends one request for each of `ids`, and waits until they are counted. The ids are padded to 200
/// digits, so that a few thousand series fill a mebibyte.
fn count_ids(sandbox: &Sandbox, ids: Range<u32>) {
    let expected_sum = sandbox.scrape().sum("ids_total") + ids.len() as f64;
    let mut client = sandbox.client();
    for id in ids {
        client.get(&format!("/?id={id:0200}"));
    }
    sandbox.wait_for_sum("ids_total", expected_sum);
}

#[test]
fn counters_continue_after_a_shutdown_and_after_a_crash() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(COUNTING_CONF);
    count_ids(&sandbox, 0..10);
    instance.quit();

    let instance = sandbox.start(COUNTING_CONF);
    count_ids(&sandbox, 0..10);
    let _hanging_client = sandbox.client().start_get("/hang");
    sandbox.wait_for_in_flight(1);
    instance.crash();
    // The crash leaves a stale pid file, and an intact zone.
    assert_contains(&sandbox.run_failing(&["-s", "stop"]), "not running");
    assert_contains(&sandbox.run(&["verify"]), "ok");

    let _instance = sandbox.start(COUNTING_CONF);
    count_ids(&sandbox, 0..10);
    // The request that was open at the crash is no longer in flight.
    let scrape = sandbox.wait_for_in_flight(0);
    let counts: Vec<f64> = scrape.with_prefix("ids_total").iter().map(|(_, count)| *count).collect();
    // Each of the three instances counted each of the ten ids once.
    assert_eq!(counts, [3.0; 10]);
}

#[test]
fn a_second_instance_on_the_same_zone_is_refused_and_names_the_first() {
    let first = Sandbox::new();
    let instance = first.start(COUNTING_CONF);
    count_ids(&first, 0..1);

    // The second sandbox has its own pid file and ports, and shares only the zone.
    let second = Sandbox::new();
    let shared_zone = first.path("test.zone");
    second.write("test.conf", &DEFAULT_CONF.text().replace("test.zone", shared_zone.to_str().unwrap()));
    for sandbox in [&first, &second] {
        // With no arguments, `shmeter` tries to start an instance.
        assert_contains(&sandbox.run_failing(&[]), &format!("pid {}", instance.pid()));
    }

    // The first instance still serves and counts.
    count_ids(&first, 0..1);
    instance.quit();
}

#[test]
fn a_new_zone_size_carries_the_values_over_unless_they_do_not_fit() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(COUNTING_CONF);
    // These series need between 1 and 2 MiB.
    count_ids(&sandbox, 0..6000);
    let original = sandbox.scrape();
    instance.quit();

    for zone in ["16m", "2m"] {
        let instance = sandbox.start(TestConf { zone, ..COUNTING_CONF });
        assert_contains(&sandbox.log(), "resized");
        assert_eq!(sandbox.scrape().with_prefix("ids_total"), original.with_prefix("ids_total"));
        instance.quit();
    }

    sandbox.configure(TestConf { zone: "1m", ..COUNTING_CONF });
    assert_contains(&sandbox.run_failing(&[]), "do not fit");
    assert_eq!(sandbox.dump().with_prefix("ids_total"), original.with_prefix("ids_total"));
}

/// The ways in which a test damages a zone file.
enum Damage {
    CutInHalf,
    HeaderOverwritten,
    RandomBytesChanged,
}

impl Damage {
    fn apply(&self, zone: &mut Vec<u8>) {
        match self {
            Damage::CutInHalf => zone.truncate(zone.len() / 2),
            Damage::HeaderOverwritten => zone[..64].fill(0x5a),
            Damage::RandomBytesChanged => {
                let mut random = fastrand::Rng::with_seed(5);
                for _ in 0..2000 {
                    let byte = random.u8(..);
                    let offset = random.usize(..zone.len());
                    zone[offset] = byte;
                }
            }
        }
    }
}

#[test]
fn a_damaged_zone_is_set_aside_and_a_new_one_started() {
    let sandbox = Sandbox::new();
    for damage in [Damage::CutInHalf, Damage::HeaderOverwritten, Damage::RandomBytesChanged] {
        let instance = sandbox.start(COUNTING_CONF);
        count_ids(&sandbox, 0..100);
        instance.quit();
        let mut zone = fs::read(sandbox.path("test.zone")).unwrap();
        damage.apply(&mut zone);
        fs::write(sandbox.path("test.zone"), &zone).unwrap();
        assert_contains(&sandbox.run_failing(&["verify"]), "is damaged");

        let instance = sandbox.start(COUNTING_CONF);
        assert_contains(&sandbox.log(), "set aside as");
        assert_eq!(sandbox.scrape().sum("ids_total"), 0.0);
        let set_aside = fs::read(sandbox.path("test.zone.damaged")).unwrap();
        assert!(set_aside == zone, "the damaged zone was not kept as it was");
        instance.quit();
    }
}

#[test]
fn another_file_at_the_path_of_the_zone_or_the_pid_file_is_refused_and_untouched() {
    for name in ["test.zone", "test.pid"] {
        let sandbox = Sandbox::new();
        sandbox.configure(DEFAULT_CONF);
        sandbox.write(name, "someone's notes");
        assert_contains(&sandbox.run_failing(&[]), name);

        // A symbolic link to such a file is refused too.
        fs::rename(sandbox.path(name), sandbox.path("notes")).unwrap();
        std::os::unix::fs::symlink(sandbox.path("notes"), sandbox.path(name)).unwrap();
        assert_contains(&sandbox.run_failing(&[]), name);
        assert_eq!(sandbox.read("notes"), "someone's notes");
    }
}

/// Returns whether `folder` is on a file system that cannot hold the largest zone, of 64 GiB.
fn is_on_small_file_system(folder: &str) -> bool {
    let Ok(file_system) = rustix::fs::statvfs(folder) else {
        return false;
    };
    let size = file_system.f_blocks * file_system.f_frsize;
    // A file system with no limit reports a size of zero.
    (1..64 << 30).contains(&size)
}

#[test]
fn a_zone_larger_than_its_file_system_is_refused_with_both_sizes() {
    let parent = ["/dev/shm", "/run", "/tmp"]
        .into_iter()
        .find(|folder| is_on_small_file_system(folder))
        .expect("this test needs a file system under 64 GiB");
    let folder = tempfile::tempdir_in(parent).unwrap();
    let zone_path = folder.path().join("test.zone");
    let sandbox = Sandbox::new();
    let conf = TestConf { zone: "64g", ..DEFAULT_CONF }.text();
    sandbox.write("test.conf", &conf.replace("test.zone", zone_path.to_str().unwrap()));

    assert_contains(&sandbox.run_failing(&[]), "needs 68719476736 bytes, but its file system has ");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "a partial file is left behind");
}

/// `zone-v1.gz` is a zone that a run of `zone-v1.conf` left, and `zone-v1.prom` has its metrics.
/// Every later version must open that zone and lose nothing, so these fixtures must never change.
#[test]
fn a_zone_of_format_1_opens_whole_at_its_own_size_and_another() {
    let expected = ParsedScrape::parse(include_str!("../fixtures/zone-v1.prom"));
    for size in ["size=1m", "size=4m"] {
        let sandbox = Sandbox::new();
        let mut zone = GzDecoder::new(&include_bytes!("../fixtures/zone-v1.gz")[..]);
        std::io::copy(&mut zone, &mut fs::File::create(sandbox.path("test.zone")).unwrap()).unwrap();
        // The fixture was made with a Redis that was down, so its changes stayed in the zone. Removing that
        // URL makes this instance flush them to the memory store.
        let conf = include_str!("../fixtures/zone-v1.conf").replace("url redis://@:1;", "");
        sandbox.write("test.conf", &conf.replace("size=1m", size));

        let dump = sandbox.dump();
        let _instance = sandbox.start_configured();
        for scrape in [dump, sandbox.scrape()] {
            for (series, value) in &expected.samples {
                assert_eq!(scrape.get(series), *value, "{series}");
            }
        }

        // The zone also holds changes that were waiting for Redis, which now reach the store. The expected
        // values come from the requests that were sent when the fixture was made. An empty `by=` adds all the
        // series together, and `step=all` adds all the windows together.
        for (route, pointer, stored_value) in [
            ("query?metric=spent_total&by=&step=all", "/rows/0/value", 10_000_000_010.5),
            ("query?metric=sizes&step=all", "/rows/0/buckets/+Inf", 6.0),
            ("query?metric=lengths&step=all", "/rows/0/max", 123.0),
            ("events?metric=purchases", "/pending", 6.0),
            ("usage", "/tenants/2/stocks/length", 99.0),
        ] {
            wait_until(&format!("{route} has {stored_value} at {pointer}"), || {
                sandbox.api(route).pointer(pointer).is_some_and(|value| *value == stored_value)
            });
        }

        // A new request adds 1 to the 3.5 that this tenant has in the old zone.
        sandbox.get("/?tenant=acme&cost=1");
        sandbox.wait_for_sum("spent_total{tenant=\"acme\"", 4.5);
    }
}
