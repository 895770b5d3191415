//! Tests of reading and writing records, and of the limits on keys, tables, space and threads.
//!
//! A `Dict` is a table that maps byte strings to `i64`s. In `zone.table(name, 1, ..)`, the 1 is the length of
//! the table's values in 64-bit words. `run_passes(reclaimer, 1)` runs one reclaim pass over the whole zone.
//! In `Dict::open(&zone, name, None)`, the `None` means that keys never expire.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;

use shmeter_shm::{Create, Dict, InsertError, Priority, TableOptions, Zone, verify};

use crate::support::{MIB, new_reclaimer, new_zone, run_passes, temporary_path};

/// Returns 300 keys, made of the bytes 0 and 1 so that many of them are alike.
///
/// They have every short length, and some lengths around and beyond the heap's block size of 2 KiB.
fn random_keys(random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
    let lengths = (0..40).chain([2000, 2100, 9000]).cycle().take(300);
    lengths.map(|length| (0..length).map(|_| random.u8(..2)).collect()).collect()
}

#[test]
fn a_dict_behaves_like_a_map_under_random_operations() {
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "dict", None).unwrap();
    let mut reclaimer = new_reclaimer(&zone);
    let mut random = fastrand::Rng::with_seed(1);
    let keys = random_keys(&mut random);
    let mut expected: BTreeMap<Vec<u8>, i64> = BTreeMap::new();

    for step in 0..20_000 {
        let key = random.choice(&keys).unwrap();
        let number = random.i64(..);
        match random.u8(..5) {
            0 => assert_eq!(dict.get(key), expected.get(key).copied()),
            1 => assert_eq!(dict.delete(key), expected.remove(key).is_some()),
            2 => {
                assert_eq!(dict.add(key, number), Ok(!expected.contains_key(key)));
                expected.entry(key.clone()).or_insert(number);
            }
            3 => {
                dict.set(key, number).unwrap();
                expected.insert(key.clone(), number);
            }
            _ => {
                let value = expected.entry(key.clone()).or_insert(0);
                *value = value.wrapping_add(number);
                assert_eq!(dict.incr(key, number), Ok(*value));
            }
        }
        if step % 1000 == 0 {
            run_passes(&mut reclaimer, 1);
        }
    }
    let mut entries = dict.entries();
    entries.sort();
    assert_eq!(entries, Vec::from_iter(expected));

    // A zone can be verified only when nothing has it open.
    let path = zone.path().to_owned();
    drop(reclaimer);
    drop(dict);
    drop(zone);
    let report = verify(path).unwrap();
    assert_eq!(report.records, entries.len() as u64);
    assert_eq!(report.leaked, 0);
}

#[test]
fn an_update_finds_its_own_key_whatever_the_length_and_the_place_in_the_chain() {
    let (_folder, zone) = new_zone();
    let table = zone.table("table", 1, TableOptions::default()).unwrap();
    // Keys of one length differ only in their first or their last byte. The longest have 300 bytes, and with
    // 4,000 keys, many share a chain.
    let key_of = |number: u64| {
        let mut key = vec![b'k'; 2 + number as usize / 20 * 3 / 2];
        key[0] = (number % 4) as u8;
        *key.last_mut().unwrap() = (number % 5) as u8;
        [key]
    };
    for number in 0..4000 {
        table.upsert(&key_of(number), Create::default().initial(&[number]), |_, _| ()).unwrap();
    }
    for number in (0..4000).step_by(3) {
        table.delete(&key_of(number));
    }

    for number in 0..4000 {
        let found = table.update(&key_of(number), |value| value[0].load(Relaxed));
        assert_eq!(found, (number % 3 != 0).then_some(number));
    }
}

#[test]
fn keys_that_differ_only_in_where_their_parts_end_are_different() {
    let (_folder, zone) = new_zone();
    let table = zone.table("table", 1, TableOptions::default()).unwrap();
    let keys: [&[&str]; 7] = [&[], &[""], &["", ""], &["ab", ""], &["a", "b"], &["ab"], &["ab\0"]];

    for key in keys {
        let created = table.upsert(key, Create::default(), |_, created| created);
        assert_eq!(created, Ok(true), "{key:?}");
    }

    let mut listed_keys: Vec<Vec<String>> = Vec::new();
    table.for_each(|entry| {
        let parts = entry.key().map(|part| String::from_utf8(part.to_vec()).unwrap());
        listed_keys.push(parts.collect());
    });
    assert_eq!(listed_keys.len(), keys.len());
    for key in keys {
        assert!(listed_keys.iter().any(|listed| listed == key), "{key:?} is not listed");
    }
}

#[test]
fn a_key_too_long_to_store_is_refused() {
    // A stored key has at most 32,760 bytes, and two of them hold the length.
    const MAX_LENGTH: usize = 32_758;
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "dict", None).unwrap();

    dict.set(vec![0; MAX_LENGTH], 1).unwrap();

    // A stored length has 16 bits. If the code truncated a length before checking it, the last two would
    // become 0 and `MAX_LENGTH`, and be accepted.
    for length in [MAX_LENGTH + 1, 65_536, 65_536 + MAX_LENGTH] {
        assert_eq!(dict.set(vec![0; length], 1), Err(InsertError::TooLong));
    }
}

#[test]
fn a_full_zone_refuses_new_keys_but_each_higher_priority_still_has_its_reserve() {
    let (_folder, zone) = new_zone();
    let table = zone.table("table", 1, TableOptions::default()).unwrap();
    let record_size = Zone::record_size(&[0_u32.to_le_bytes()], 1);
    let mut unused_keys = (0_u32..).map(u32::to_le_bytes);

    for priority in [Priority::Normal, Priority::Spill, Priority::Essential, Priority::LastResort] {
        let create = Create::default().priority(priority);
        let mut records_created = 0;
        for key in unused_keys.by_ref() {
            if table.upsert(&[key], create, |_, _| ()) == Err(InsertError::Full) {
                break;
            }
            records_created += 1;
        }
        // The records fill the room of this priority. The 200 bytes allow for the zone's description of the
        // table, which takes a little of that room.
        let room_left = zone.room_for(priority) - records_created * record_size;
        assert!(room_left < 200, "{priority:?}");
        // `free` counts only the space for normal priority, which the first round has filled.
        assert_eq!(zone.usage().free, 0);
    }

    // Existing keys can still be written.
    let first_key = 0_u32.to_le_bytes();
    assert_eq!(table.update(&[first_key], |value| value[0].fetch_add(1, Relaxed)), Some(0));
}

#[test]
fn a_limit_refuses_new_keys_until_deleted_ones_are_reclaimed() {
    let (_folder, zone) = new_zone();
    let table = zone.table("table", 1, TableOptions::default()).unwrap();
    let write = |key| table.upsert(&[key], Create::default().limit(2), |_, _| ());

    assert_eq!(write("a"), Ok(()));
    assert_eq!(write("b"), Ok(()));
    assert_eq!(write("c"), Err(InsertError::Limit));
    assert_eq!(write("a"), Ok(()));

    table.delete(&["a"]);
    run_passes(&mut new_reclaimer(&zone), 1);
    assert_eq!(write("c"), Ok(()));
}

#[test]
fn no_write_is_lost_when_there_are_more_threads_than_slots() {
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "dict", None).unwrap();
    let thread_count = Zone::slots(MIB).unwrap() + 20;
    // Each thread takes one of the zone's fixed number of slots, in which it shows that it is using
    // records. It keeps the slot until it ends, so the barrier makes the slots run out.
    let all_have_written = Barrier::new(thread_count);

    std::thread::scope(|scope| {
        for _ in 0..thread_count {
            scope.spawn(|| {
                dict.incr("key", 1).unwrap();
                all_have_written.wait();
                dict.incr("key", 1).unwrap();
            });
        }
    });

    assert_eq!(dict.get("key"), Some(2 * thread_count as i64));
    // This pass would time out if a thread had left its slot showing that it was still using records.
    run_passes(&mut new_reclaimer(&zone), 1);
}

#[test]
fn a_key_is_found_behind_any_number_of_deleted_records() {
    const KEY_COUNT: i64 = 25_000;
    // The test needs one of the keys to share a chain (hash bucket) with the deleted records. Each zone has a
    // random hash seed, and a key shares that chain in about one zone of three. With 15 zones, the test is
    // almost sure to meet one.
    for _ in 0..15 {
        let (_folder, path) = temporary_path();
        let zone = Zone::open(path, 4 * MIB).unwrap();
        let dict = Dict::open(&zone, "dict", None).unwrap();
        for key in 0..KEY_COUNT {
            dict.set(key.to_string(), key).unwrap();
        }

        // There is no reclaimer, so each round leaves one more deleted record at the front of one chain.
        // The chain grows beyond 65,536 records, to catch a search that gives up after a fixed number.
        for _ in 0..66_000 {
            dict.set("churn", 1).unwrap();
            dict.delete("churn");
        }

        for key in 0..KEY_COUNT {
            assert_eq!(dict.get(key.to_string()), Some(key));
        }
    }
}
