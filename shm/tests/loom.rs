//! Model checks of the lock-free protocols, with [loom](https://docs.rs/loom).
//!
//! Loom runs each test many times, with different interleavings of its threads and different outcomes
//! that the memory model allows. It can do that only for code that uses its own atomics. So this file
//! compiles the crate's `raw` folder a second time, against the `sync` module below, and runs it on a
//! tiny zone in ordinary memory.
//!
//! - A *record* is a key with its value, and a *table* is a named set of records, such as one metric's
//!   series. A *chain* is the list of records in one hash bucket.
//! - Each thread has a *slot* in the zone. While it uses records, it *pins* the slot by copying a counter,
//!   the *epoch*, into it. Before the reclaimer frees records, it advances the epoch, and waits until no slot
//!   shows an older one.
//! - A *pass* is one round of the reclaimer over all records. A write marks its record as *touched*. A pass
//!   resets each touched record to *idle*, which means "not written since this pass". A later pass expires
//!   the record if it has stayed idle for its table's time to live.
//! - The heap is allocated in *granules* of 32 bytes, and a *block* is 64 granules.

// The tests use only part of the folder.
#[allow(dead_code)]
#[path = "../src/raw/mod.rs"]
mod raw;

/// Stands in for the crate's `sync` module.
mod sync {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
    pub fn pause(_point: &str) {}
    pub fn prefetch<T>(_value: &T) {}
}

use std::rc::Rc;

use loom::thread;
use raw::cached_ref::CachedRef;
use raw::control::Control;
use raw::hash::Seed;
use raw::heap::Priority;
use raw::insert::{NO_LIMIT, RecordSpec};
use raw::memory::{Memory, Sections};
use raw::owner::{Liveness, OwnerId};
use raw::record::{Millis, Record, TableId};
use raw::slot::Slot;
use raw::sweep::{Progress, Sweeper};
use raw::walk::WalkQueue;
use sync::Ordering::Relaxed;
use sync::{AtomicU32, AtomicU64};

/// A record whose value is one word, which starts at 0.
const COUNTER: RecordSpec =
    RecordSpec { value_words: 1, initial: &[], limit: NO_LIMIT, priority: Priority::Normal };
const KEY: &[u64] = &[7];
const OTHER_KEY: &[u64] = &[8];

// Each test has two threads. These are the indexes of their slots in the zone.
const MAIN_THREAD: usize = 0;
const SPAWNED_THREAD: usize = 1;

/// Reports every process as alive. The crash tests cover processes that die.
struct AlwaysAlive;

impl Liveness for AlwaysAlive {
    fn is_alive(&self, _: OwnerId) -> bool {
        true
    }

    fn any_attached_up_to(&self, _: OwnerId) -> bool {
        true
    }
}

/// A zone with part of one block of heap, and one table whose records all share one chain.
struct TinyZone {
    control: Control,
    slots: [Slot; 2],
    /// The starts of three chains: one for the per-process counters of in-flight gauges, which these tests do
    /// not use, one for ordinary records, and one for the records that describe tables.
    heads: [AtomicU32; 3],
    /// A bit for each granule, which is set if the granule is allocated.
    used_map: [AtomicU64; 1],
    /// A bit for each granule, which is set if the record that starts there may have changed.
    changed_map: [AtomicU64; 1],
    /// The first 10 granules of the block. The allocator assumes all 64, so a test must stay within these 10.
    heap: [AtomicU64; 40],
    /// The table of counters. Its records expire after 1 ms.
    table: TableId,
}

impl TinyZone {
    fn new() -> Rc<TinyZone> {
        let mut zone = TinyZone {
            control: Control::default(),
            slots: Default::default(),
            heads: Default::default(),
            used_map: Default::default(),
            changed_map: Default::default(),
            heap: std::array::from_fn(|_| AtomicU64::new(0)),
            // This is a placeholder until the table has been created.
            table: TableId::CATALOGUE,
        };
        // Epochs start at 1, because a slot that shows 0 is not pinned.
        zone.control.epoch.0.store(1, Relaxed);
        // The table is called `t`, and the value of each of its records is one word.
        let table = zone.memory().find_or_create_table(b"t", 1).unwrap();
        table.descriptor.ttl_millis.store(1, Relaxed);
        zone.table = table.id;
        Rc::new(zone)
    }

    fn memory(&self) -> Memory<'_> {
        Memory {
            control: &self.control,
            slots: &self.slots,
            heads: &self.heads,
            used_map: &self.used_map,
            changed_map: &self.changed_map,
            heap: &self.heap,
            sections: Sections { hold_heads: 1, record_heads: 1, catalogue_heads: 1 },
            // Each number is the block at which an area of the heap ends. The first area is for any record,
            // and gets the only block. The other three are reserves for records of higher priority. An area
            // is empty if it ends at or before its start, so 0 makes each reserve empty.
            area_ends: [1, 0, 0, 0],
            // Any seed will do, because each kind of record has only one chain.
            seed: Seed { initial: 1, multiplier: 3 },
        }
    }

    /// Runs `work` with the given slot pinned, as every operation of a real zone does.
    fn while_pinned<R>(&self, slot: usize, work: impl FnOnce(&Memory) -> R) -> R {
        let memory = self.memory();
        self.slots[slot].pin(memory.epoch());
        let result = work(&memory);
        self.slots[slot].unpin();
        result
    }

    /// Adds 1 to the counter at `key`, and returns whether this call created the counter.
    fn increment(&self, slot: usize, key: &[u64]) -> bool {
        self.while_pinned(slot, |memory| {
            let upserted = memory.upsert(self.table, key, COUNTER).unwrap();
            upserted.record.value[0].fetch_add(1, Relaxed);
            upserted.created
        })
    }

    /// Deletes the counter at `key`, which must exist.
    fn delete(&self, slot: usize, key: &[u64]) {
        self.while_pinned(slot, |memory| memory.find(self.table, key).unwrap().delete());
    }

    /// Walks the table as a scrape does, and returns the value of each live record of `key`.
    fn scrape(&self, slot: usize, key: &[u64]) -> Vec<u64> {
        let mut values = Vec::new();
        self.while_pinned(slot, |memory| {
            memory.walk(memory.sections.records(), &mut WalkQueue::default(), |_, record| {
                if !record.state().is_dead() && record.key[0].load(Relaxed) == key[0] {
                    values.push(record.value[0].load(Relaxed));
                }
            });
        });
        values
    }

    /// Returns how many granules of the heap are allocated. A counter takes one.
    fn granules_used(&self) -> u32 {
        self.used_map[0].load(Relaxed).count_ones()
    }
}

/// A reclaimer with a simulated clock.
struct Reclaimer {
    sweeper: Sweeper,
    now: Millis,
    /// The sum of the final values of the records that have been freed.
    removed_total: u64,
}

impl Reclaimer {
    fn new(zone: &TinyZone) -> Reclaimer {
        // The owner id is arbitrary. It is used only to take over the slots of dead processes.
        Reclaimer { sweeper: Sweeper::new(&zone.memory(), OwnerId(9)), now: Millis(0), removed_total: 0 }
    }

    /// Advances the clock beyond the table's time to live, and works until the pass ends or has to wait
    /// for the other thread. Returns whether the pass ended.
    fn pass(&mut self, zone: &TinyZone) -> bool {
        self.now.0 += 10;
        let mut on_removed = |record: Record| self.removed_total += record.value[0].load(Relaxed);
        loop {
            match self.sweeper.step(&zone.memory(), &AlwaysAlive, self.now, &mut on_removed) {
                Progress::More => {}
                Progress::Waiting => return false,
                Progress::Done => return true,
            }
        }
    }
}

/// Runs `test` on a new zone, in every execution that has at most `max_preemptions` forced switches
/// between threads.
fn check_model(max_preemptions: usize, test: fn(Rc<TinyZone>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(max_preemptions);
    model.max_branches = 100_000;
    model.check(move || {
        // The stack of loom's first thread is too small for an unoptimized build, so the test's main
        // thread is a second one.
        let main_thread = thread::Builder::new().stack_size(1 << 17).spawn(move || test(TinyZone::new()));
        main_thread.unwrap().join().unwrap();
    });
}

fn spawn<R: 'static>(
    zone: &Rc<TinyZone>,
    work: impl FnOnce(&TinyZone) -> R + 'static,
) -> thread::JoinHandle<R> {
    let zone = Rc::clone(zone);
    thread::spawn(move || work(&zone))
}

#[test]
fn two_threads_that_create_one_key_share_one_record() {
    check_model(3, |zone| {
        let granules_before = zone.granules_used();

        let other_thread = spawn(&zone, |zone| zone.increment(SPAWNED_THREAD, KEY));
        let created_here = zone.increment(MAIN_THREAD, KEY);
        let created_there = other_thread.join().unwrap();

        assert_ne!(created_here, created_there);
        assert_eq!(zone.scrape(MAIN_THREAD, KEY), [2]);
        assert_eq!(zone.granules_used(), granules_before + 1);
        assert_eq!(zone.memory().descriptor(zone.table).unwrap().counts().records, 1);
    });
}

#[test]
fn two_threads_that_create_different_keys_in_one_chain_both_succeed() {
    check_model(3, |zone| {
        let other_thread = spawn(&zone, |zone| zone.increment(SPAWNED_THREAD, OTHER_KEY));
        assert!(zone.increment(MAIN_THREAD, KEY));
        assert!(other_thread.join().unwrap());

        assert_eq!(zone.scrape(MAIN_THREAD, KEY), [1]);
        assert_eq!(zone.scrape(MAIN_THREAD, OTHER_KEY), [1]);
    });
}

/// Races `increment_key`, which adds 1 to [`KEY`], against the expiry of that key's record. The record
/// must have the value 1, and be due to expire in `passes` passes.
///
/// After the passes, the main thread creates another key, which reuses any space that they freed.
fn assert_increment_survives_expiry(
    zone: &Rc<TinyZone>,
    mut reclaimer: Reclaimer,
    passes: usize,
    increment_key: impl FnOnce(&TinyZone) + 'static,
) {
    let writer = spawn(zone, increment_key);
    for _ in 0..passes {
        reclaimer.pass(zone);
    }
    zone.increment(MAIN_THREAD, OTHER_KEY);
    writer.join().unwrap();
    let was_waiting_for_writer = reclaimer.sweeper.awaited_epoch().is_some();
    if was_waiting_for_writer {
        assert!(reclaimer.pass(zone));
    }

    // Each increment is either in the live record, or in the final value of a removed record.
    let live_values = zone.scrape(MAIN_THREAD, KEY);
    assert!(live_values.len() <= 1);
    assert_eq!(reclaimer.removed_total + live_values.iter().sum::<u64>(), 2);
    assert_eq!(zone.scrape(MAIN_THREAD, OTHER_KEY), [1]);
}

#[test]
fn a_write_that_races_expiry_is_counted_once() {
    check_model(2, |zone| {
        let mut reclaimer = Reclaimer::new(&zone);
        // A new reclaimer's first pass also audits the heap for leaks. This pass does that before the race.
        assert!(reclaimer.pass(&zone));
        zone.increment(MAIN_THREAD, KEY);

        // Of the two passes in the race, the first makes the record idle, and the second expires it.
        assert_increment_survives_expiry(&zone, reclaimer, 2, |zone| {
            zone.increment(SPAWNED_THREAD, KEY);
        });
    });
}

#[test]
fn a_write_through_a_cached_location_never_lands_in_reused_space() {
    check_model(2, |zone| {
        let mut reclaimer = Reclaimer::new(&zone);
        zone.increment(MAIN_THREAD, KEY);
        // This pass makes the record idle, so the next expires it. As the reclaimer's first pass, it also
        // completes the audit for leaks before the race.
        assert!(reclaimer.pass(&zone));
        // A `CachedRef` remembers a record's location for one epoch, so that a write can skip the lookup.
        let cached = CachedRef::default();
        zone.while_pinned(MAIN_THREAD, |memory| {
            assert!(cached.refresh(memory, || memory.find(zone.table, KEY)).is_some());
        });

        assert_increment_survives_expiry(&zone, reclaimer, 1, move |zone| {
            let written_through_cache = zone.while_pinned(SPAWNED_THREAD, |memory| {
                let record = memory.touch(cached.get(memory)?)?;
                Some(record.value[0].fetch_add(1, Relaxed))
            });
            if written_through_cache.is_none() {
                zone.increment(SPAWNED_THREAD, KEY);
            }
        });
    });
}

#[test]
fn a_write_that_races_a_delete_is_counted_once() {
    check_model(2, |zone| {
        let mut reclaimer = Reclaimer::new(&zone);
        // A new reclaimer's first pass also audits the heap for leaks. This pass does that before the race.
        assert!(reclaimer.pass(&zone));
        zone.increment(MAIN_THREAD, KEY);

        let writer = spawn(&zone, |zone| zone.increment(SPAWNED_THREAD, KEY));
        zone.delete(MAIN_THREAD, KEY);
        let pass_ended = reclaimer.pass(&zone);
        writer.join().unwrap();
        if !pass_ended {
            assert!(reclaimer.pass(&zone));
        }

        let live_total: u64 = zone.scrape(MAIN_THREAD, KEY).iter().sum();
        assert_eq!(reclaimer.removed_total + live_total, 2);
    });
}

#[test]
fn a_scrape_never_sees_a_recreated_key_twice() {
    check_model(3, |zone| {
        zone.increment(MAIN_THREAD, KEY);

        let scraper = spawn(&zone, |zone| zone.scrape(SPAWNED_THREAD, KEY));
        zone.delete(MAIN_THREAD, KEY);
        zone.increment(MAIN_THREAD, KEY);

        assert!(scraper.join().unwrap().len() <= 1);
    });
}

#[test]
fn an_audit_never_frees_a_record_that_is_being_created() {
    check_model(2, |zone| {
        let granules_before = zone.granules_used();

        let creator = spawn(&zone, |zone| zone.increment(SPAWNED_THREAD, KEY));
        // A new reclaimer starts an audit, which frees allocated space that no record in a chain uses. A
        // record that is being created has such space until it is linked into its chain.
        Reclaimer::new(&zone).pass(&zone);
        creator.join().unwrap();

        assert_eq!(zone.scrape(MAIN_THREAD, KEY), [1]);
        assert_eq!(zone.granules_used(), granules_before + 1);
    });
}
