use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use shmeter_shm::{Create, Dict, Entry, Reclaimer, Table, TableOptions, Zone, verify};

use crate::{MIB, new_zone, passes, scratch};

const BRIEF: Option<Duration> = Some(Duration::from_millis(1));

fn holds(zone: &Zone, table: &Table) -> Vec<u64> {
    let (holds, mut counts) = (zone.view().holds().unwrap(), Vec::new());
    table.for_each(|entry| counts.push(holds.on(entry)));
    counts
}

#[test]
fn only_idle_keys_of_an_expiring_table_go() {
    let (_folder, zone) = new_zone();
    let (brief, lasting) =
        (Dict::open(&zone, "brief", BRIEF).unwrap(), Dict::open(&zone, "lasting", None).unwrap());
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    brief.set("idle", 0).unwrap();
    lasting.set("idle", 0).unwrap();
    for _ in 0..4 {
        brief.incr("busy", 1).unwrap();
        passes(&mut reclaimer, 1);
    }
    assert_eq!((brief.entries(), lasting.get("idle")), (vec![(b"busy".to_vec(), 4)], Some(0)));
}

#[test]
fn a_zone_has_one_reclaimer_at_a_time() {
    let (_folder, zone) = new_zone();
    let first = zone.reclaimer().unwrap();
    assert!(first.is_some() && zone.reclaimer().unwrap().is_none());
    drop(first);
    assert!(zone.reclaimer().unwrap().is_some());
}

#[test]
fn a_stalled_writer_delays_reuse_and_is_reported() {
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "d", None).unwrap();
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    let empty = zone.usage().used;
    dict.set("k", 1).unwrap();
    passes(&mut reclaimer, 1);
    zone.batch(|| {
        dict.delete("k");
        assert!(!reclaimer.pass(Duration::from_millis(1100), |_| panic!("freed under a pin")));
        reclaimer.slice(Duration::ZERO, |_| ());
        assert_eq!((reclaimer.stalled(), zone.usage().stalled), (vec![std::process::id()], 1));
    });
    passes(&mut reclaimer, 1);
    assert_eq!((zone.usage().used, zone.usage().stalled), (empty, 0));
}

#[test]
fn a_kept_handle_follows_its_key_and_not_its_place() {
    let (_folder, zone) = new_zone();
    let table = zone.table("t", 1, TableOptions::default().expire(BRIEF)).unwrap();
    let kept = table.keep(&["a"]);
    let add = || kept.update(|value| value[0].fetch_add(1, Relaxed));
    let create = |key, value| table.upsert(&[key], Create::default().initial(&[value]), |_, _| ()).unwrap();
    assert_eq!(add(), None);
    create("a", 10);
    assert_eq!([add(), add()], [Some(10), Some(11)]);
    passes(&mut zone.reclaimer().unwrap().unwrap(), 2);
    create("b", 20);
    assert_eq!(add(), None);
    create("a", 30);
    assert_eq!(add(), Some(30));
}

#[test]
fn holds_add_up_over_owners_and_keep_a_record_from_expiring() {
    let (_folder, zone) = new_zone();
    let open = |zone: &Zone| zone.table("t", 0, TableOptions::default().expire(BRIEF)).unwrap();
    let (ours, theirs) = (open(&zone), open(&zone.renew().unwrap()));
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    let empty = zone.usage().used;
    let mut taken =
        Vec::from([&ours, &ours, &theirs].map(|table| table.hold(&["k"], Create::default()).unwrap()));
    passes(&mut reclaimer, 4);
    assert_eq!(holds(&zone, &ours), [3]);
    taken.truncate(1);
    assert_eq!(holds(&zone, &ours), [1]);
    taken.clear();
    passes(&mut reclaimer, 3);
    assert_eq!((holds(&zone, &ours), zone.usage().used), (vec![], empty));
}

#[test]
fn a_retired_table_keeps_its_id_until_its_users_have_gone() {
    let (_folder, old) = new_zone();
    let dict = Dict::open(&old, "d", None).unwrap();
    dict.set("k", 1).unwrap();
    let zone = old.renew().unwrap();
    zone.retire(&zone.view().tables().unwrap()[0]);
    assert_eq!(Dict::open(&zone, "d", None).unwrap().get("k"), None);

    let listing = |zone: &Zone| {
        Vec::from_iter(zone.view().tables().unwrap().iter().map(|table| (table.retired, table.records)))
    };
    passes(&mut zone.reclaimer().unwrap().unwrap(), 4);
    assert_eq!(listing(&zone), [(true, 0), (false, 0)]);

    dict.set("late", 1).unwrap();
    let renewed = zone.renew().unwrap();
    drop((old, dict, zone));
    passes(&mut renewed.reclaimer().unwrap().unwrap(), 3);
    assert_eq!(listing(&renewed), [(false, 0)]);
}

fn tracked(zone: &Zone) -> Table {
    let table = zone.table("tracked", 1, TableOptions::default().expire(BRIEF)).unwrap();
    table.track(|_| Some(1));
    table
}

fn add(table: &Table, key: &str, amount: u64) {
    table.upsert(&[key], Create::default(), |value, _| value[0].fetch_add(amount, Relaxed)).unwrap();
}

/// The values that are offered, in order of size. They are taken if `take`.
fn offered(reclaimer: &mut Reclaimer, take: bool) -> Vec<u64> {
    let mut values = Vec::new();
    reclaimer.take_changed(|entry| {
        values.push(entry.value()[0].load(Relaxed));
        take
    });
    values.sort();
    values
}

#[test]
fn a_changed_record_stays_until_its_change_is_taken() {
    let (_folder, zone) = new_zone();
    let (table, mut reclaimer) = (tracked(&zone), zone.reclaimer().unwrap().unwrap());
    Dict::open(&zone, "untracked", None).unwrap().set("x", 9).unwrap();
    let empty = zone.usage().used;
    add(&table, "expired", 1);
    add(&table, "deleted", 2);
    table.delete(&["deleted"]);
    for take in [false, true] {
        passes(&mut reclaimer, 4);
        assert_eq!(offered(&mut reclaimer, take), [1, 2]);
    }
    passes(&mut reclaimer, 1);
    assert_eq!((offered(&mut reclaimer, true), zone.usage().used), (vec![], empty));
}

#[test]
fn writes_to_a_held_record_are_offered() {
    let (_folder, zone) = new_zone();
    let (table, mut reclaimer) = (tracked(&zone), zone.reclaimer().unwrap().unwrap());
    let _hold = table.hold(&["k"], Create::default()).unwrap();
    for total in 1..4 {
        add(&table, "k", 1);
        passes(&mut reclaimer, 1);
        assert_eq!(offered(&mut reclaimer, true), [total]);
    }
}

#[test]
fn a_resize_keeps_the_changes_of_a_deleted_record() {
    let (_folder, zone) = new_zone();
    let (table, path) = (tracked(&zone), zone.path().to_owned());
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    passes(&mut reclaimer, 1);
    add(&table, "k", 0);
    assert_eq!(offered(&mut reclaimer, true), [0]);
    add(&table, "k", 1);
    table.delete(&["k"]);
    add(&table, "k", 2);
    drop((table, zone, reclaimer));
    let zone = Zone::open(path, 2 << 20).unwrap();
    assert_eq!(offered(&mut zone.reclaimer().unwrap().unwrap(), true), [1, 2]);
    assert_eq!(tracked(&zone).read(&["k"], |value| value[0].load(Relaxed)), Some(2));
}

#[test]
fn writes_between_two_passes_are_offered_each_time() {
    let (_folder, zone) = new_zone();
    let (table, mut reclaimer) = (tracked(&zone), zone.reclaimer().unwrap().unwrap());
    passes(&mut reclaimer, 1);
    for total in 1..4 {
        add(&table, "k", 1);
        assert_eq!(offered(&mut reclaimer, true), [total]);
    }
}

#[test]
fn a_retired_table_keeps_its_changes_until_they_are_taken_and_through_a_resize() {
    let (_folder, zone) = new_zone();
    let (table, path) = (tracked(&zone), zone.path().to_owned());
    add(&table, "swept", 1);
    zone.retire(&zone.view().tables().unwrap()[0]);
    passes(&mut zone.reclaimer().unwrap().unwrap(), 4);
    add(&table, "late", 2);
    add(&tracked(&zone), "swept", 3);
    drop((table, zone));
    let zone = Zone::open(path, 2 << 20).unwrap();
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    passes(&mut reclaimer, 2);
    assert_eq!(offered(&mut reclaimer, true), [1, 2, 3]);
    passes(&mut reclaimer, 2);
    assert!(zone.view().tables().unwrap().iter().all(|table| table.records == 0));
}

#[test]
fn a_table_that_was_declared_again_is_not_retired_by_an_old_listing() {
    let (_folder, zone) = new_zone();
    tracked(&zone);
    let listing = zone.view().tables().unwrap();
    tracked(&zone);
    zone.retire(&listing[0]);
    assert!(!zone.view().tables().unwrap()[0].retired);
}

#[test]
fn threads_without_a_slot_that_keep_overlapping_do_not_stop_reclaim() {
    let (_folder, zone) = new_zone();
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    let _slots: Vec<Zone> = std::iter::from_fn(|| zone.renew().ok()).collect();
    let enter = || {
        let ((entered, inside), (leave, left), zone) = (mpsc::channel(), mpsc::channel::<()>(), zone.clone());
        let thread = std::thread::spawn(move || zone.batch(|| (entered.send(()), left.recv())));
        inside.recv().unwrap();
        move || drop((drop(leave), thread.join()))
    };
    let mut leave = enter();
    let passed = (0..10).any(|_| {
        let passed = reclaimer.pass(Duration::ZERO, |_| ());
        std::mem::replace(&mut leave, enter())();
        passed
    });
    leave();
    assert!(passed);
}

/// A reclaimer's first pass is also an audit, which must spare what is created in the freed space.
#[test]
fn a_sweep_that_frees_as_it_goes_loses_and_leaks_nothing_however_it_ends() {
    for ending in ["goes on", "finishes", "is dropped"] {
        let (_folder, path) = scratch();
        let zone = Zone::open(&path, 4 * MIB).unwrap();
        let dict = Dict::open(&zone, "d", None).unwrap();
        let create = |keys: Range<i64>| keys.for_each(|key| dict.set(key.to_string(), key).unwrap());
        create(0..30_000);
        (0..20_000).for_each(|key| assert!(dict.delete(key.to_string())));

        let (mut reclaimer, mut removed) = (zone.reclaimer().unwrap().unwrap(), Vec::new());
        let value = |entry: Entry<'_>| entry.value()[0].load(Relaxed);
        while removed.len() < 5000 {
            reclaimer.slice(Duration::ZERO, |entry| removed.push(value(entry)));
        }
        assert!(zone.view().tables().unwrap()[0].records > 10_000, "the sweep has not paused");
        create(30_000..35_000);
        match ending {
            "goes on" => {
                assert!(reclaimer.pass(Duration::ZERO, |entry| removed.push(value(entry))));
                drop(reclaimer);
            }
            "finishes" => reclaimer.finish(Duration::ZERO, |entry| removed.push(value(entry))),
            _ => drop(reclaimer),
        }
        let mut successor = zone.reclaimer().unwrap().unwrap();
        assert!(successor.pass(Duration::ZERO, |entry| removed.push(value(entry))));
        create(35_000..60_000);

        removed.sort_unstable();
        assert!(removed.is_sorted_by(|a, b| a < b), "one was removed twice when it {ending}");
        assert!(removed.len() == 20_000 || ending == "is dropped", "some went untold when it {ending}");
        assert!((20_000..60_000).all(|key| dict.get(key.to_string()) == Some(key)), "when it {ending}");
        drop((zone, dict, successor));
        let report = verify(&path).unwrap();
        assert_eq!((report.records, report.leaked), (40_000, 0), "when it {ending}");
    }
}
