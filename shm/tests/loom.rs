//! Explores the interleavings and weak-memory outcomes of the dictionary's own protocols.

#[allow(dead_code)]
#[path = "../src/raw/mod.rs"]
mod raw;

mod sync {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
    pub fn pause(_: &str) {}
    pub fn prefetch<T>(_: &T) {}
}

use loom::thread;
use raw::epoch::{Liveness, OwnerId, Shortcut, Slot};
use raw::heap::Priority;
use raw::index::{Blueprint, Sections};
use raw::key::Seed;
use raw::record::{Millis, Record, TableId};
use raw::sweep::{Progress, Sweeper};
use raw::{Control, Memory};
use std::rc::Rc;
use sync::Ordering::Relaxed;
use sync::{AtomicU32, AtomicU64};

const COUNTER: Blueprint = Blueprint { words: 1, initial: &[], limit: u32::MAX, priority: Priority::Normal };
const KEY: &[u64] = &[7];
const OTHER: &[u64] = &[8];

struct Immortal;

impl Liveness for Immortal {
    fn is_alive(&self, _: OwnerId) -> bool {
        true
    }
    fn any_attached_through(&self, _: OwnerId) -> bool {
        true
    }
}

/// A zone of one block and one table, whose records all share one chain.
struct Tiny {
    control: Control,
    slots: [Slot; 2],
    heads: [AtomicU32; 3],
    maps: [AtomicU64; 2],
    heap: [AtomicU64; 40],
    table: TableId,
}

impl Tiny {
    fn new() -> Rc<Tiny> {
        let mut tiny = Tiny {
            control: Control::default(),
            slots: Default::default(),
            heads: Default::default(),
            maps: Default::default(),
            heap: std::array::from_fn(|_| AtomicU64::new(0)),
            table: TableId::CATALOGUE,
        };
        tiny.control.epoch.0.store(1, Relaxed);
        let memory = tiny.memory();
        let (table, descriptor) = memory.declare(b"t", 1).unwrap();
        descriptor.ttl.store(1, Relaxed);
        tiny.table = table;
        Rc::new(tiny)
    }

    fn memory(&self) -> Memory<'_> {
        Memory {
            control: &self.control,
            slots: &self.slots,
            heads: &self.heads,
            used: &self.maps[..1],
            changed: &self.maps[1..],
            heap: &self.heap,
            sections: Sections { holds: 1, records: 1, catalogue: 1 },
            area_ends: [1, 0, 0, 0],
            seed: Seed([1, 3]),
        }
    }

    fn pinned<R>(&self, slot: usize, work: impl FnOnce(&Memory) -> R) -> R {
        self.slots[slot].pin(&self.memory());
        let result = work(&self.memory());
        self.slots[slot].unpin();
        result
    }

    /// Adds 1, and says whether that created the record.
    fn add(&self, slot: usize, key: &[u64]) -> bool {
        self.pinned(slot, |memory| {
            let (record, created) = memory.upsert(self.table, key, COUNTER).unwrap();
            record.value[0].fetch_add(1, Relaxed);
            created
        })
    }

    /// The live values of `key`, as a scrape meets them.
    fn values(&self, slot: usize, key: &[u64]) -> Vec<u64> {
        let mut values = Vec::new();
        self.pinned(slot, |memory| {
            memory.walk(1..2, &mut Vec::new(), |_, record| {
                if !record.state().is_dead() && record.key[0].load(Relaxed) == key[0] {
                    values.push(record.value[0].load(Relaxed));
                }
            });
        });
        values
    }

    fn granules_used(&self) -> u32 {
        self.maps[0].load(Relaxed).count_ones()
    }
}

struct Reclaimer {
    sweeper: Sweeper,
    clock: u64,
    finals: u64,
}

impl Reclaimer {
    fn new(tiny: &Tiny) -> Reclaimer {
        Reclaimer { sweeper: Sweeper::new(&tiny.memory(), OwnerId(9)), clock: 0, finals: 0 }
    }

    /// Runs until the pass ends or has to wait, and says whether it ended.
    fn pass(&mut self, tiny: &Tiny) -> bool {
        self.clock += 10;
        let mut removed = |record: Record| self.finals += record.value[0].load(Relaxed);
        let step = || self.sweeper.step(&tiny.memory(), &Immortal, Millis(self.clock), &mut removed);
        std::iter::repeat_with(step).find(|&progress| progress != Progress::More) == Some(Progress::Done)
    }
}

fn model(preemptions: usize, test: fn(Rc<Tiny>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.max_branches = 100_000;
    // Loom's first thread has too small a stack for an unoptimised build.
    model.check(move || {
        thread::Builder::new().stack_size(1 << 17).spawn(move || test(Tiny::new())).unwrap().join().unwrap()
    });
}

fn spawn<R: 'static>(tiny: &Rc<Tiny>, work: impl FnOnce(&Tiny) -> R + 'static) -> thread::JoinHandle<R> {
    let tiny = tiny.clone();
    thread::spawn(move || work(&tiny))
}

#[test]
fn of_two_creators_one_wins_and_both_are_counted() {
    model(3, |tiny| {
        let empty = tiny.granules_used();
        let rival = spawn(&tiny, |tiny| tiny.add(1, KEY));
        assert_ne!(tiny.add(0, KEY), rival.join().unwrap());
        assert_eq!(tiny.values(0, KEY), [2]);
        assert_eq!(tiny.granules_used(), empty + 1);
        assert_eq!(tiny.memory().descriptor(tiny.table).unwrap().tally.load(Relaxed) as u32, 1);
    });
}

#[test]
fn creators_of_two_keys_in_one_chain_both_publish() {
    model(3, |tiny| {
        let rival = spawn(&tiny, |tiny| tiny.add(1, OTHER));
        assert!(tiny.add(0, KEY) && rival.join().unwrap());
        assert_eq!((tiny.values(0, KEY), tiny.values(0, OTHER)), (vec![1], vec![1]));
    });
}

/// Races `write` against passes that expire its record, and a creator that reuses the space.
fn race_expiry(
    tiny: &Rc<Tiny>,
    mut reclaimer: Reclaimer,
    passes: usize,
    write: impl FnOnce(&Tiny) + 'static,
) {
    let writer = spawn(tiny, write);
    (0..passes).for_each(|_| _ = reclaimer.pass(tiny));
    tiny.add(0, OTHER);
    writer.join().unwrap();
    if reclaimer.sweeper.awaited().is_some() {
        assert!(reclaimer.pass(tiny));
    }
    let live = tiny.values(0, KEY);
    assert!(live.len() <= 1);
    assert_eq!(reclaimer.finals + live.iter().sum::<u64>(), 2);
    assert_eq!(tiny.values(0, OTHER), [1]);
}

#[test]
fn a_write_that_races_expiry_is_counted_once() {
    model(2, |tiny| {
        let mut reclaimer = Reclaimer::new(&tiny);
        assert!(reclaimer.pass(&tiny));
        tiny.add(0, KEY);
        race_expiry(&tiny, reclaimer, 2, |tiny| _ = tiny.add(1, KEY));
    });
}

#[test]
fn a_kept_handle_never_writes_to_reused_space() {
    model(2, |tiny| {
        let mut reclaimer = Reclaimer::new(&tiny);
        tiny.add(0, KEY);
        assert!(reclaimer.pass(&tiny));
        let shortcut = Shortcut::default();
        tiny.pinned(0, |memory| assert!(shortcut.refresh(memory, || memory.find(tiny.table, KEY)).is_some()));
        race_expiry(&tiny, reclaimer, 1, move |tiny| {
            let add = |memory: &Memory| {
                Some(memory.touch(shortcut.follow(memory)?)?.value[0].fetch_add(1, Relaxed))
            };
            if tiny.pinned(1, add).is_none() {
                tiny.add(1, KEY);
            }
        });
    });
}

#[test]
fn a_write_that_races_a_delete_is_counted_once() {
    model(2, |tiny| {
        let mut reclaimer = Reclaimer::new(&tiny);
        assert!(reclaimer.pass(&tiny));
        tiny.add(0, KEY);
        let writer = spawn(&tiny, |tiny| tiny.add(1, KEY));
        tiny.pinned(0, |memory| memory.find(tiny.table, KEY).unwrap().kill());
        let done = reclaimer.pass(&tiny);
        writer.join().unwrap();
        assert!(done || reclaimer.pass(&tiny));
        assert_eq!(reclaimer.finals + tiny.values(0, KEY).iter().sum::<u64>(), 2);
    });
}

#[test]
fn a_scrape_never_meets_a_key_twice() {
    model(3, |tiny| {
        tiny.add(0, KEY);
        let scraper = spawn(&tiny, |tiny| tiny.values(1, KEY));
        tiny.pinned(0, |memory| memory.find(tiny.table, KEY).unwrap().kill());
        tiny.add(0, KEY);
        assert!(scraper.join().unwrap().len() <= 1);
    });
}

#[test]
fn an_audit_never_frees_what_is_being_created() {
    model(2, |tiny| {
        let empty = tiny.granules_used();
        let creator = spawn(&tiny, |tiny| tiny.add(1, KEY));
        Reclaimer::new(&tiny).pass(&tiny);
        creator.join().unwrap();
        assert_eq!((tiny.values(0, KEY), tiny.granules_used()), (vec![1], empty + 1));
    });
}
