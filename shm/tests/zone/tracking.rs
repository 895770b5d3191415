//! Tests of change tracking, by which a consumer such as a flush learns which records have been written.
//!
//! In a *tracked* table, `Reclaimer::take_changed` offers each changed record to a callback, which either
//! takes its value or declines it. The record must not disappear before its last value has been taken.
//!
//! A *pass* is one round of the reclaimer over all records. Two passes remove an untracked record that has
//! `SHORT_TTL`, so the tests run four to show that only an untaken change is keeping a record.
//!
//! A *held* record is kept from expiring by `Table::hold`. A *retired* table has been removed with
//! `Zone::retire`.

use std::sync::atomic::Ordering::Relaxed;

use shmeter_shm::{Create, Dict, Reclaimer, Table, TableOptions, Zone};

use crate::support::{MIB, SHORT_TTL, new_reclaimer, new_zone, run_passes};

/// Declares a tracked table of counters, which expire as soon as they can.
fn declare_tracked_table(zone: &Zone) -> Table {
    // Each record's value is 1 word long.
    let table = zone.table("tracked", 1, TableOptions::default().expire(SHORT_TTL)).unwrap();
    // Any value other than 0 turns tracking on.
    table.track(|_| Some(1));
    table
}

fn add(table: &Table, key: &str, amount: u64) {
    table.upsert(&[key], Create::default(), |value, _| value[0].fetch_add(amount, Relaxed)).unwrap();
}

/// How the consumer answers when it is offered a changed record.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Take,
    Decline,
}

/// Returns the values of the records that are offered as changed, in ascending order.
fn changed_values(reclaimer: &mut Reclaimer, answer: Answer) -> Vec<u64> {
    let mut values = Vec::new();
    reclaimer.take_changed(|entry| {
        values.push(entry.value()[0].load(Relaxed));
        answer == Answer::Take
    });
    values.sort();
    values
}

#[test]
fn a_changed_record_stays_until_its_change_is_taken() {
    let (_folder, zone) = new_zone();
    let table = declare_tracked_table(&zone);
    let mut reclaimer = new_reclaimer(&zone);
    // This change must never be offered, because its table is not tracked.
    Dict::open(&zone, "untracked", None).unwrap().set("key", 9).unwrap();
    let used_before = zone.usage().used;
    add(&table, "expired", 1);
    add(&table, "deleted", 2);
    table.delete(&["deleted"]);

    run_passes(&mut reclaimer, 4);
    assert_eq!(changed_values(&mut reclaimer, Answer::Decline), [1, 2]);

    run_passes(&mut reclaimer, 4);
    assert_eq!(changed_values(&mut reclaimer, Answer::Take), [1, 2]);

    run_passes(&mut reclaimer, 1);
    assert_eq!(changed_values(&mut reclaimer, Answer::Take), []);
    assert_eq!(zone.usage().used, used_before);
}

#[test]
fn each_write_to_a_held_record_is_offered() {
    let (_folder, zone) = new_zone();
    let table = declare_tracked_table(&zone);
    let mut reclaimer = new_reclaimer(&zone);
    let _hold = table.hold(&["key"], Create::default()).unwrap();

    for total in 1..=3 {
        add(&table, "key", 1);
        run_passes(&mut reclaimer, 1);
        assert_eq!(changed_values(&mut reclaimer, Answer::Take), [total]);
    }
}

#[test]
fn each_write_is_offered_even_with_no_pass_in_between() {
    let (_folder, zone) = new_zone();
    let table = declare_tracked_table(&zone);
    let mut reclaimer = new_reclaimer(&zone);
    run_passes(&mut reclaimer, 1);

    for total in 1..=3 {
        add(&table, "key", 1);
        assert_eq!(changed_values(&mut reclaimer, Answer::Take), [total]);
    }
}

#[test]
fn a_resize_keeps_the_untaken_change_of_a_deleted_record() {
    let (_folder, zone) = new_zone();
    let path = zone.path().to_owned();
    let table = declare_tracked_table(&zone);
    let mut reclaimer = new_reclaimer(&zone);
    run_passes(&mut reclaimer, 1);
    // Adding 0 creates the record.
    add(&table, "key", 0);
    assert_eq!(changed_values(&mut reclaimer, Answer::Take), [0]);

    // The key now gets two records with untaken changes: a deleted one with 1, and a live one with 2.
    add(&table, "key", 1);
    table.delete(&["key"]);
    add(&table, "key", 2);

    // Opening the 1 MiB zone with another size resizes it, provided that nothing else has it open.
    drop(reclaimer);
    drop(table);
    drop(zone);
    let resized = Zone::open(path, 2 * MIB).unwrap();

    assert_eq!(changed_values(&mut new_reclaimer(&resized), Answer::Take), [1, 2]);
    let live_value = declare_tracked_table(&resized).read(&["key"], |value| value[0].load(Relaxed));
    assert_eq!(live_value, Some(2));
}

#[test]
fn a_retired_table_keeps_its_changes_until_they_are_taken_even_through_a_resize() {
    let (_folder, zone) = new_zone();
    let path = zone.path().to_owned();
    let retired_table = declare_tracked_table(&zone);
    add(&retired_table, "early", 1);
    zone.retire(&zone.view().tables().unwrap()[0]);
    run_passes(&mut new_reclaimer(&zone), 4);

    // One more change goes to the retired table, and one to a new table of the same name.
    add(&retired_table, "late", 2);
    add(&declare_tracked_table(&zone), "early", 3);

    drop(retired_table);
    drop(zone);
    let resized = Zone::open(path, 2 * MIB).unwrap();
    let mut reclaimer = new_reclaimer(&resized);

    run_passes(&mut reclaimer, 2);
    assert_eq!(changed_values(&mut reclaimer, Answer::Take), [1, 2, 3]);

    run_passes(&mut reclaimer, 2);
    assert!(resized.view().tables().unwrap().iter().all(|table| table.records == 0));
}
