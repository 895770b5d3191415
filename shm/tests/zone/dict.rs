use std::collections::BTreeMap;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;

use shmeter_shm::{Create, Dict, InsertError, Priority, TableOptions, Zone, verify};

use crate::{MIB, new_zone, passes};

#[test]
fn behaves_like_a_map_under_random_operations() {
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "d", None).unwrap();
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let lengths = (0..40).chain([2000, 2100, 9000]).cycle().take(300);
    let keys: Vec<Vec<u8>> = lengths.map(|length| (0..length).map(|_| random.u8(..2)).collect()).collect();
    let mut model = BTreeMap::new();
    for step in 0..20_000 {
        let (key, number) = (random.choice(&keys).unwrap(), random.i64(..));
        match random.u8(..5) {
            0 => assert_eq!(dict.get(key), model.get(key).copied()),
            1 => assert_eq!(dict.delete(key), model.remove(key).is_some()),
            2 => {
                assert_eq!(dict.add(key, number), Ok(!model.contains_key(key)));
                model.entry(key.clone()).or_insert(number);
            }
            3 => {
                dict.set(key, number).unwrap();
                model.insert(key.clone(), number);
            }
            _ => {
                let value = model.entry(key.clone()).or_insert(0i64);
                *value = value.wrapping_add(number);
                assert_eq!(dict.incr(key, number), Ok(*value));
            }
        }
        if step % 1000 == 0 {
            passes(&mut reclaimer, 1);
        }
    }
    let mut entries = dict.entries();
    entries.sort();
    assert_eq!(entries, Vec::from_iter(model));

    let path = zone.path().to_owned();
    drop((zone, dict, reclaimer));
    let report = verify(path).unwrap();
    assert_eq!((report.records, report.leaked), (entries.len() as u64, 0));
}

#[test]
fn keys_that_differ_only_in_where_their_parts_end_are_different() {
    let (_folder, zone) = new_zone();
    let table = zone.table("t", 1, TableOptions::default()).unwrap();
    let keys: [&[&str]; 7] = [&[], &[""], &["", ""], &["ab", ""], &["a", "b"], &["ab"], &["ab\0"]];
    for key in keys {
        assert_eq!(table.upsert(key, Create::default(), |_, created| created), Ok(true), "{key:?}");
    }
    let mut listed = Vec::new();
    table.for_each(|entry| {
        listed.push(Vec::from_iter(entry.key().map(|part| String::from_utf8(part.to_vec()).unwrap())))
    });
    assert!(listed.len() == keys.len() && keys.iter().all(|key| listed.iter().any(|own| own == key)));
}

#[test]
fn a_key_too_long_to_store_is_refused() {
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "d", None).unwrap();
    dict.set(vec![0; 32_758], 1).unwrap();
    for length in [32_759, 65_536, 65_536 + 32_758] {
        assert_eq!(dict.set(vec![0; length], 1), Err(InsertError::TooLong));
    }
}

#[test]
fn a_full_zone_refuses_new_keys_and_keeps_its_reserves() {
    let (_folder, zone) = new_zone();
    let table = zone.table("t", 1, TableOptions::default()).unwrap();
    let mut keys = (0u32..).map(u32::to_le_bytes);
    for priority in [Priority::Normal, Priority::Spill, Priority::Essential, Priority::LastResort] {
        let create = |key: &[u8; 4]| table.upsert(&[key], Create::default().priority(priority), |_, _| ());
        let created = keys.by_ref().take_while(|key| create(key) != Err(InsertError::Full)).count() as u64;
        assert!(zone.room_for(priority) - created * Zone::record_size(&["four"], 1) < 200, "{priority:?}");
        assert_eq!(zone.usage().free, 0);
    }
    assert_eq!(table.update(&[[0; 4]], |value| value[0].fetch_add(1, Relaxed)), Some(0));
}

#[test]
fn a_limit_refuses_new_keys_until_deleted_ones_are_reclaimed() {
    let (_folder, zone) = new_zone();
    let table = zone.table("t", 1, TableOptions::default()).unwrap();
    let write = |key| table.upsert(&[key], Create::default().limit(2), |_, _| ());
    assert_eq!(["a", "b", "c", "a"].map(write), [Ok(()), Ok(()), Err(InsertError::Limit), Ok(())]);
    table.delete(&["a"]);
    passes(&mut zone.reclaimer().unwrap().unwrap(), 1);
    assert_eq!(write("c"), Ok(()));
}

#[test]
fn more_threads_than_slots_lose_no_write() {
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "d", None).unwrap();
    let threads = Zone::slots(MIB).unwrap() + 20;
    let all_started = Barrier::new(threads);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                dict.incr("k", 1).unwrap();
                all_started.wait();
                dict.incr("k", 1).unwrap();
            });
        }
    });
    assert_eq!(dict.get("k"), Some(2 * threads as i64));
    passes(&mut zone.reclaimer().unwrap().unwrap(), 1);
}

#[test]
fn a_key_is_found_behind_any_number_of_deleted_ones() {
    // Each zone hashes in its own way. In about one of three, a key shares the chain that churns.
    for _ in 0..15 {
        let (_folder, path) = crate::scratch();
        let dict = Dict::open(&shmeter_shm::Zone::open(path, 4 << 20).unwrap(), "d", None).unwrap();
        (0..25_000).for_each(|key: i64| dict.set(key.to_string(), key).unwrap());
        for _ in 0..66_000 {
            dict.set("churn", 1).unwrap();
            dict.delete("churn");
        }
        assert!((0..25_000).all(|key: i64| dict.get(key.to_string()) == Some(key)));
    }
}
