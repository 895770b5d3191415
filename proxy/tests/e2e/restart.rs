//! Starting on a zone that is already there.

use std::fs;

use shmeter_test_kit::*;

use crate::harness::*;

/// A request that is open when the master dies may or may not be counted, so it is given no id.
const COUNTING: TestConf =
    TestConf { metrics: "counter ids_total { label id $arg_id; when $arg_id; }", ..DEFAULT_CONF };

fn count(sandbox: &Sandbox, ids: std::ops::Range<u32>) {
    let (before, mut client) = (sandbox.scrape().sum("ids_total"), sandbox.client());
    ids.clone().for_each(|id| drop(client.get(&format!("/?id={id:0200}"))));
    sandbox.expect("ids_total", before + ids.len() as f64);
}

#[test]
fn counters_go_on_after_a_stop_and_after_everything_is_killed() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(COUNTING);
    count(&sandbox, 0..10);
    instance.quit();

    let instance = sandbox.start(COUNTING);
    count(&sandbox, 0..10);
    let _hanging = sandbox.client().start_get("/hang");
    sandbox.expect("shmeter_http_requests_in_flight", 1);
    instance.crash();
    assert_contains(&sandbox.refusal(&["-s", "stop"]), "not running");
    assert_contains(&sandbox.run(&["verify"]), "ok");

    let _instance = sandbox.start(COUNTING);
    count(&sandbox, 0..10);
    let scrape = sandbox.expect("shmeter_http_requests_in_flight", 0);
    assert_eq!(
        scrape.with_prefix("ids_total").iter().map(|(_, count)| *count).collect::<Vec<_>>(),
        [3.0; 10]
    );
}

#[test]
fn a_second_instance_on_the_same_zone_names_the_first() {
    let (first, second) = (Sandbox::new(), Sandbox::new());
    let instance = first.start(COUNTING);
    count(&first, 0..1);
    second.write(
        "test.conf",
        &DEFAULT_CONF.text().replace("test.zone", first.path("test.zone").to_str().unwrap()),
    );
    for sandbox in [&first, &second] {
        assert_contains(&sandbox.refusal(&[]), &format!("pid {}", instance.pid()));
    }
    count(&first, 0..1);
    instance.quit();
}

#[test]
fn a_new_size_carries_the_values_over_unless_they_do_not_fit() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(COUNTING);
    count(&sandbox, 0..6000);
    let before = sandbox.scrape();
    instance.quit();
    for zone in ["16m", "2m"] {
        let instance = sandbox.start(TestConf { zone, ..COUNTING });
        assert_contains(&sandbox.log(), "resized");
        assert_eq!(sandbox.scrape().with_prefix("ids_total"), before.with_prefix("ids_total"));
        instance.quit();
    }
    sandbox.configure(TestConf { zone: "1m", ..COUNTING });
    assert_contains(&sandbox.refusal(&[]), "do not fit");
    assert_eq!(sandbox.dump().with_prefix("ids_total"), before.with_prefix("ids_total"));
}

#[test]
fn a_damaged_zone_is_set_aside_and_a_new_one_started() {
    let sandbox = Sandbox::new();
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[..64].fill(0x5a),
        |bytes| {
            let mut random = fastrand::Rng::with_seed(5);
            let length = bytes.len();
            (0..2000).for_each(|_| bytes[random.usize(..length)] = random.u8(..));
        },
    ];
    for damage in damages {
        let instance = sandbox.start(COUNTING);
        count(&sandbox, 0..100);
        instance.quit();
        let mut bytes = fs::read(sandbox.path("test.zone")).unwrap();
        damage(&mut bytes);
        fs::write(sandbox.path("test.zone"), &bytes).unwrap();
        assert_contains(&sandbox.refusal(&["verify"]), "is damaged");

        let instance = sandbox.start(COUNTING);
        assert_contains(&sandbox.log(), "set aside as");
        assert_eq!(sandbox.scrape().sum("ids_total"), 0.0);
        assert!(fs::read(sandbox.path("test.zone.damaged")).unwrap() == bytes);
        instance.quit();
    }
}

#[test]
fn another_file_at_the_zones_or_the_pid_files_path_is_refused_and_untouched() {
    for name in ["test.zone", "test.pid"] {
        let sandbox = Sandbox::new();
        sandbox.configure(DEFAULT_CONF);
        sandbox.write(name, "someone's notes");
        assert_contains(&sandbox.refusal(&[]), name);
        fs::rename(sandbox.path(name), sandbox.path("notes")).unwrap();
        std::os::unix::fs::symlink(sandbox.path("notes"), sandbox.path(name)).unwrap();
        assert_contains(&sandbox.refusal(&[]), name);
        assert_eq!(fs::read_to_string(sandbox.path("notes")).unwrap(), "someone's notes");
    }
}

#[test]
fn a_zone_larger_than_its_file_system_names_both_sizes() {
    let sandbox = Sandbox::new();
    let is_small = |folder: &&str| {
        rustix::fs::statvfs(*folder)
            .is_ok_and(|space| (1..64 << 30).contains(&(space.f_blocks * space.f_frsize)))
    };
    let folder = ["/dev/shm", "/run", "/tmp"]
        .into_iter()
        .find(is_small)
        .expect("this test needs a file system under 64 GiB");
    let folder = tempfile::tempdir_in(folder).unwrap();
    let path = folder.path().join("test.zone");
    sandbox.write(
        "test.conf",
        &TestConf { zone: "64g", ..DEFAULT_CONF }.text().replace("test.zone", path.to_str().unwrap()),
    );
    let refusal = sandbox.refusal(&[]);
    assert_contains(&refusal, "needs 68719476736 bytes, but its file system has ");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

/// The zone was left by a run of this conf, and every later version must open it whole.
#[test]
fn a_zone_of_format_1_opens_whole_at_its_own_size_and_another() {
    let expected = ParsedScrape::parse(include_str!("fixtures/zone-v1.prom"));
    for size in ["size=1m", "size=4m"] {
        let sandbox = Sandbox::new();
        let mut zone = flate2::read::GzDecoder::new(&include_bytes!("fixtures/zone-v1.gz")[..]);
        std::io::copy(&mut zone, &mut fs::File::create(sandbox.path("test.zone")).unwrap()).unwrap();
        let conf = include_str!("fixtures/zone-v1.conf").replace("url redis://@:1;", "");
        sandbox.write("test.conf", &conf.replace("size=1m", size));
        let dumped = sandbox.dump();
        let _instance = Instance::start(&sandbox, sandbox.command(&[]));
        for scrape in [dumped, sandbox.scrape()] {
            expected
                .samples
                .iter()
                .for_each(|(series, value)| assert_eq!(scrape.get(series), *value, "{series}"));
        }
        for (route, pointer, stored) in [
            ("query?metric=spent_total&by=&step=all", "/rows/0/value", 10_000_000_010.5),
            ("query?metric=sizes&step=all", "/rows/0/buckets/+Inf", 6.0),
            ("query?metric=lengths&step=all", "/rows/0/max", 123.0),
            ("events?metric=purchases", "/pending", 6.0),
            ("usage", "/tenants/2/stocks/length", 99.0),
        ] {
            let answer = || sandbox.ask("GET", &format!("/api/v1/{route}")).json();
            wait_until(route, || answer().pointer(pointer).and_then(|found| found.as_f64()) == Some(stored));
        }
        sandbox.get("/?tenant=acme&cost=1");
        sandbox.expect("spent_total{tenant=\"acme\"", 4.5);
    }
}
