//! Tests of the reclaimer: what it removes, what it waits for, and how holds and retirement affect it.
//!
//! - A *table* is a named set of *records*, each of which is a key with its value. To *retire* a table is to
//!   remove it. A `Dict` is a table of integers. The number given to `Zone::table` is the length of a value,
//!   in 64-bit words.
//! - A *pass* is one round of the reclaimer over all records.
//! - A *hold* is what an in-flight gauge takes on its record for each open request. It counts until it is
//!   dropped or its process dies.
//! - An *attachment* is one opening of the zone by a process. `Zone::renew` makes another.
//! - A *slot* is where a thread shows the reclaimer that it is using records, as it does for the whole of a
//!   `Zone::batch`. Each attachment and each thread takes one of the zone's slots.
//!
//! The number given to `run_passes` is how many passes to run. A record with `SHORT_TTL` is gone after two
//! passes without a write: the first notes that the record is idle, and the second removes it.
//!
//! The duration given to `pass` and `finish` is how long they may wait for a thread that is using records.
//! The duration given to `slice` is how long it may work.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use shmeter_shm::{Create, Dict, Entry, Table, TableOptions, Zone, verify};

use crate::support::{MIB, SHORT_TTL, new_reclaimer, new_zone, run_passes, temporary_path};

#[test]
fn a_key_expires_only_if_it_is_idle_and_its_table_has_a_time_to_live() {
    let (_folder, zone) = new_zone();
    let expiring = Dict::open(&zone, "expiring", SHORT_TTL).unwrap();
    let permanent = Dict::open(&zone, "permanent", None).unwrap();
    let mut reclaimer = new_reclaimer(&zone);
    expiring.set("idle", 0).unwrap();
    permanent.set("idle", 0).unwrap();

    for _ in 0..4 {
        expiring.incr("busy", 1).unwrap();
        run_passes(&mut reclaimer, 1);
    }

    assert_eq!(expiring.entries(), [(b"busy".to_vec(), 4)]);
    assert_eq!(permanent.get("idle"), Some(0));
}

#[test]
fn a_zone_has_one_reclaimer_at_a_time() {
    let (_folder, zone) = new_zone();

    let first = zone.reclaimer().unwrap();
    assert!(first.is_some());
    assert!(zone.reclaimer().unwrap().is_none());

    drop(first);
    assert!(zone.reclaimer().unwrap().is_some());
}

#[test]
fn a_stalled_writer_delays_freeing_and_is_reported() {
    let (_folder, zone) = new_zone();
    let dict = Dict::open(&zone, "dict", None).unwrap();
    let mut reclaimer = new_reclaimer(&zone);
    let used_when_empty = zone.usage().used;
    dict.set("key", 1).unwrap();
    run_passes(&mut reclaimer, 1);

    // To the reclaimer, a thread that stays in a batch looks like a writer that has stopped mid-write.
    zone.batch(|| {
        dict.delete("key");
        // A thread counts as stalled after one second.
        let timeout = Duration::from_millis(1100);
        assert!(!reclaimer.pass(timeout, |_| panic!("a record was freed during a write")));
        // `slice` with no time does one step of the pass, and then stores the number of stalled threads in
        // the zone, where `usage` reads it.
        reclaimer.slice(Duration::ZERO, |_| ());
        assert_eq!(reclaimer.stalled(), [std::process::id()]);
        assert_eq!(zone.usage().stalled, 1);
    });

    run_passes(&mut reclaimer, 1);
    assert_eq!(zone.usage().used, used_when_empty);
    assert_eq!(zone.usage().stalled, 0);
}

#[test]
fn a_record_handle_follows_its_key_and_not_its_old_location() {
    let (_folder, zone) = new_zone();
    let table = zone.table("table", 1, TableOptions::default().expire(SHORT_TTL)).unwrap();
    let create = |key, value| table.upsert(&[key], Create::default().initial(&[value]), |_, _| ()).unwrap();
    let handle = table.keep(&["a"]);
    // This returns the value before the increment, or `None` if the key has no record.
    let increment = || handle.update(|value| value[0].fetch_add(1, Relaxed));
    assert_eq!(increment(), None);

    create("a", 10);
    assert_eq!(increment(), Some(10));
    assert_eq!(increment(), Some(11));

    // The record of "a" expires, and the record of "b" takes its space.
    run_passes(&mut new_reclaimer(&zone), 2);
    create("b", 20);
    assert_eq!(increment(), None);

    create("a", 30);
    assert_eq!(increment(), Some(30));
}

/// Returns the number of holds on each record of `table`.
fn hold_counts(table: &Table) -> Vec<u64> {
    let holds = table.zone().view().holds().unwrap();
    let mut counts = Vec::new();
    table.for_each(|entry| counts.push(holds.on(entry)));
    counts
}

#[test]
fn holds_add_up_across_attachments_and_keep_a_record_from_expiring() {
    let (_folder, zone) = new_zone();
    let options = TableOptions::default().expire(SHORT_TTL);
    let table = zone.table("table", 0, options).unwrap();
    // A renewed attachment has its own identity in the zone, as another process would.
    let same_table_elsewhere = zone.renew().unwrap().table("table", 0, options).unwrap();
    let mut reclaimer = new_reclaimer(&zone);
    let used_when_empty = zone.usage().used;

    let first_hold = table.hold(&["key"], Create::default()).unwrap();
    let second_hold = table.hold(&["key"], Create::default()).unwrap();
    let hold_elsewhere = same_table_elsewhere.hold(&["key"], Create::default()).unwrap();
    // Without its holds, the record would have expired after two of these passes.
    run_passes(&mut reclaimer, 4);
    assert_eq!(hold_counts(&table), [3]);

    drop(second_hold);
    drop(hold_elsewhere);
    assert_eq!(hold_counts(&table), [1]);

    drop(first_hold);
    run_passes(&mut reclaimer, 3);
    assert_eq!(hold_counts(&table), []);
    assert_eq!(zone.usage().used, used_when_empty);
}

#[derive(Debug, PartialEq)]
struct TableSummary {
    retired: bool,
    records: u32,
}

fn list_tables(zone: &Zone) -> Vec<TableSummary> {
    let tables = zone.view().tables().unwrap();
    tables.iter().map(|table| TableSummary { retired: table.retired, records: table.records }).collect()
}

#[test]
fn a_retired_table_stays_listed_until_every_older_attachment_has_ended() {
    const EMPTY_RETIRED: TableSummary = TableSummary { retired: true, records: 0 };
    const EMPTY_LIVE: TableSummary = TableSummary { retired: false, records: 0 };
    let (_folder, first_zone) = new_zone();
    let old_dict = Dict::open(&first_zone, "dict", None).unwrap();
    old_dict.set("key", 1).unwrap();

    // Declaring the name again after the retirement creates a new, empty table.
    let second_zone = first_zone.renew().unwrap();
    second_zone.retire(&second_zone.view().tables().unwrap()[0]);
    assert_eq!(Dict::open(&second_zone, "dict", None).unwrap().get("key"), None);

    run_passes(&mut new_reclaimer(&second_zone), 4);
    assert_eq!(list_tables(&second_zone), [EMPTY_RETIRED, EMPTY_LIVE]);

    // The old handle can still write, which is why the retired table's id must not be reused yet.
    old_dict.set("late", 1).unwrap();

    let third_zone = second_zone.renew().unwrap();
    drop(old_dict);
    drop(first_zone);
    drop(second_zone);
    run_passes(&mut new_reclaimer(&third_zone), 3);
    assert_eq!(list_tables(&third_zone), [EMPTY_LIVE]);
}

#[test]
fn a_table_that_was_declared_again_is_not_retired_by_an_old_listing() {
    let (_folder, zone) = new_zone();
    zone.table("table", 1, TableOptions::default()).unwrap();
    let old_listing = zone.view().tables().unwrap();
    zone.table("table", 1, TableOptions::default()).unwrap();

    zone.retire(&old_listing[0]);

    assert!(!zone.view().tables().unwrap()[0].retired);
}

/// A thread that stays inside [`Zone::batch`] until it is told to leave.
struct ThreadInBatch {
    leave: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl ThreadInBatch {
    /// Starts the thread, and waits until it is inside the batch.
    fn start(zone: &Zone) -> ThreadInBatch {
        let (entered_sender, entered_receiver) = mpsc::channel();
        let (leave_sender, leave_receiver) = mpsc::channel();
        let zone = zone.clone();
        let thread = std::thread::spawn(move || {
            zone.batch(|| {
                entered_sender.send(()).unwrap();
                leave_receiver.recv().unwrap();
            });
        });
        entered_receiver.recv().unwrap();
        ThreadInBatch { leave: leave_sender, thread }
    }

    fn finish(self) {
        self.leave.send(()).unwrap();
        self.thread.join().unwrap();
    }
}

#[test]
fn overlapping_threads_that_share_a_slot_do_not_block_the_reclaimer_for_ever() {
    let (_folder, zone) = new_zone();
    let mut reclaimer = new_reclaimer(&zone);
    // Each attachment takes a slot. With none left, new threads must share their attachment's slot.
    let mut attachments = Vec::new();
    while let Ok(attachment) = zone.renew() {
        attachments.push(attachment);
    }

    // Each thread enters its batch before the previous one leaves, so the slot is always in use.
    let mut current_thread = ThreadInBatch::start(&zone);
    let mut pass_ended = false;
    for _ in 0..10 {
        pass_ended = reclaimer.pass(Duration::ZERO, |_| ());
        if pass_ended {
            break;
        }
        let next_thread = ThreadInBatch::start(&zone);
        current_thread.finish();
        current_thread = next_thread;
    }
    current_thread.finish();

    assert!(pass_ended);
}

/// What becomes of a reclaimer in the middle of its pass.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    CompletesThePass,
    CallsFinish,
    IsDropped,
}

/// Sets each of `keys`, written in decimal, to its own number.
fn set_keys(dict: &Dict, keys: Range<i64>) {
    for key in keys {
        dict.set(key.to_string(), key).unwrap();
    }
}

fn value_of(entry: Entry<'_>) -> u64 {
    entry.value()[0].load(Relaxed)
}

/// A pass *sweeps* the records, unlinking those that it removes, and frees their space afterwards. If it has
/// many to remove, it pauses the sweep to free those unlinked so far. These groups are the "batches" of the
/// test's name, and have nothing to do with `Zone::batch`.
///
/// A reclaimer's first pass also looks for leaked space. It must not mistake for leaks the records that are
/// created in the space that it has just freed.
#[test]
fn a_pass_that_frees_in_batches_loses_and_leaks_nothing_however_it_ends() {
    for ending in [Ending::CompletesThePass, Ending::CallsFinish, Ending::IsDropped] {
        let (_folder, path) = temporary_path();
        let zone = Zone::open(&path, 4 * MIB).unwrap();
        let dict = Dict::open(&zone, "dict", None).unwrap();
        set_keys(&dict, 0..30_000);
        for key in 0..20_000 {
            assert!(dict.delete(key.to_string()));
        }

        // Run the pass until it has freed some of the deleted records, and reuse their space.
        let mut reclaimer = new_reclaimer(&zone);
        let mut removed = Vec::new();
        while removed.len() < 5000 {
            reclaimer.slice(Duration::ZERO, |entry| removed.push(value_of(entry)));
        }
        let records_left = zone.view().tables().unwrap()[0].records;
        assert!(records_left > 10_000, "the sweep unlinked every deleted record before it freed any");
        set_keys(&dict, 30_000..35_000);

        match ending {
            Ending::CompletesThePass => {
                assert!(reclaimer.pass(Duration::ZERO, |entry| removed.push(value_of(entry))));
                drop(reclaimer);
            }
            Ending::CallsFinish => reclaimer.finish(Duration::ZERO, |entry| removed.push(value_of(entry))),
            Ending::IsDropped => drop(reclaimer),
        }
        let mut successor = new_reclaimer(&zone);
        assert!(successor.pass(Duration::ZERO, |entry| removed.push(value_of(entry))));
        // If a live record has been freed by mistake, these records overwrite it.
        set_keys(&dict, 35_000..60_000);

        removed.sort_unstable();
        assert!(removed.is_sorted_by(|a, b| a < b), "{ending:?}: a record was reported as removed twice");
        // A reclaimer that is dropped does not report the records that it has unlinked and not yet freed.
        if ending != Ending::IsDropped {
            assert_eq!(removed.len(), 20_000, "{ending:?}");
        }
        for key in 20_000..60_000 {
            assert_eq!(dict.get(key.to_string()), Some(key), "{ending:?}");
        }

        drop(successor);
        drop(dict);
        drop(zone);
        let report = verify(&path).unwrap();
        assert_eq!(report.records, 40_000, "{ending:?}");
        assert_eq!(report.leaked, 0, "{ending:?}");
    }
}
