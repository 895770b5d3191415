//! Starting on a zone that is already there.

use std::fs;

use crate::harness::*;

/// A request that is open when the master dies may or may not be counted, so it is given no id.
const COUNTING: Parts = Parts { metrics: "counter ids_total { label id $arg_id; when $arg_id; }", ..PLAIN };

fn count(site: &Site, ids: std::ops::Range<u32>) {
    let (before, mut client) = (site.scrape().sum("ids_total"), site.client());
    ids.clone().for_each(|id| drop(client.get(&format!("/?id={id:0200}"))));
    site.expect("ids_total", before + ids.len() as f64);
}

#[test]
fn counters_go_on_after_a_stop_and_after_everything_is_killed() {
    let site = Site::new();
    let instance = site.start(COUNTING);
    count(&site, 0..10);
    instance.quit();

    let instance = site.start(COUNTING);
    count(&site, 0..10);
    let _hanging = site.client().begin("/hang");
    site.expect("shmeter_http_requests_in_flight", 1);
    instance.crash();
    assert_has(&site.refusal(&["-s", "stop"]), "not running");
    assert_has(&site.run(&["verify"]), "ok");

    let _instance = site.start(COUNTING);
    count(&site, 0..10);
    let scrape = site.expect("shmeter_http_requests_in_flight", 0);
    assert_eq!(scrape.all("ids_total").iter().map(|(_, count)| *count).collect::<Vec<_>>(), [3.0; 10]);
}

#[test]
fn a_second_instance_on_the_same_zone_names_the_first() {
    let (first, second) = (Site::new(), Site::new());
    let instance = first.start(COUNTING);
    count(&first, 0..1);
    second.write("test.conf", &PLAIN.text().replace("test.zone", first.path("test.zone").to_str().unwrap()));
    for site in [&first, &second] {
        assert_has(&site.refusal(&[]), &format!("pid {}", instance.pid()));
    }
    count(&first, 0..1);
    instance.quit();
}

#[test]
fn a_new_size_carries_the_values_over_unless_they_do_not_fit() {
    let site = Site::new();
    let instance = site.start(COUNTING);
    count(&site, 0..6000);
    let before = site.scrape();
    instance.quit();
    for zone in ["16m", "2m"] {
        let instance = site.start(Parts { zone, ..COUNTING });
        assert_has(&site.log(), "resized");
        assert_eq!(site.scrape().all("ids_total"), before.all("ids_total"));
        instance.quit();
    }
    site.configure(Parts { zone: "1m", ..COUNTING });
    assert_has(&site.refusal(&[]), "do not fit");
    assert_eq!(site.dump().all("ids_total"), before.all("ids_total"));
}

#[test]
fn a_damaged_zone_is_set_aside_and_a_new_one_started() {
    let site = Site::new();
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
        let instance = site.start(COUNTING);
        count(&site, 0..100);
        instance.quit();
        let mut bytes = fs::read(site.path("test.zone")).unwrap();
        damage(&mut bytes);
        fs::write(site.path("test.zone"), &bytes).unwrap();
        assert_has(&site.refusal(&["verify"]), "is damaged");

        let instance = site.start(COUNTING);
        assert_has(&site.log(), "set aside as");
        assert_eq!(site.scrape().sum("ids_total"), 0.0);
        assert!(fs::read(site.path("test.zone.damaged")).unwrap() == bytes);
        instance.quit();
    }
}

#[test]
fn another_file_at_the_zones_or_the_pid_files_path_is_refused_and_untouched() {
    for name in ["test.zone", "test.pid"] {
        let site = Site::new();
        site.configure(PLAIN);
        site.write(name, "someone's notes");
        assert_has(&site.refusal(&[]), name);
        fs::rename(site.path(name), site.path("notes")).unwrap();
        std::os::unix::fs::symlink(site.path("notes"), site.path(name)).unwrap();
        assert_has(&site.refusal(&[]), name);
        assert_eq!(fs::read_to_string(site.path("notes")).unwrap(), "someone's notes");
    }
}

#[test]
fn a_zone_larger_than_its_file_system_names_both_sizes() {
    let site = Site::new();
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
    site.write(
        "test.conf",
        &Parts { zone: "64g", ..PLAIN }.text().replace("test.zone", path.to_str().unwrap()),
    );
    let refusal = site.refusal(&[]);
    assert_has(&refusal, "needs 68719476736 bytes, but its file system has ");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

/// The zone was left by a run of this conf, and every later version must open it whole.
#[test]
fn a_zone_of_format_1_opens_whole_at_its_own_size_and_another() {
    let expected = Scrape::parse(include_str!("fixtures/zone-v1.prom"));
    for size in ["size=1m", "size=4m"] {
        let site = Site::new();
        let mut zone = flate2::read::GzDecoder::new(&include_bytes!("fixtures/zone-v1.gz")[..]);
        std::io::copy(&mut zone, &mut fs::File::create(site.path("test.zone")).unwrap()).unwrap();
        let conf = include_str!("fixtures/zone-v1.conf").replace("url redis://@:1;", "");
        site.write("test.conf", &conf.replace("size=1m", size));
        let dumped = site.dump();
        let _instance = Instance::start(&site, site.command(&[]));
        for scrape in [dumped, site.scrape()] {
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
            let answer = || site.ask("GET", &format!("/api/v1/{route}")).json();
            wait_until(route, || answer().pointer(pointer).and_then(|found| found.as_f64()) == Some(stored));
        }
        site.get("/?tenant=acme&cost=1");
        site.expect("spent_total{tenant=\"acme\"", 4.5);
    }
}
