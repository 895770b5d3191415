//! Tests that the reclaimer skips most of an idle zone, and still notices each kind of new work at once.
//!
//! A *pass* is one round of the reclaimer's work. A record with `SHORT_TTL` is gone after two passes without a
//! write. Each test starts from an [`IdleZone`], whose passes have become short.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use shmeter_shm::{Create, Dict, Progress, Reclaimer, TableOptions, Zone};
use tempfile::TempDir;

use crate::support::{MIB, SHORT_TTL, new_reclaimer, run_passes, temporary_path};

const ZONE_MEBIBYTES: usize = 16;
const KEY_COUNT: usize = 200;

/// A zone with one table, `permanent`, whose [`keys`] do not expire.
struct IdleZone {
    zone: Zone,
    permanent: Dict,
    reclaimer: Reclaimer,
    steps_of_full_pass: usize,
    _folder: TempDir,
}

fn keys() -> impl Iterator<Item = String> {
    (0..KEY_COUNT).map(|number| number.to_string())
}

fn fill(dict: &Dict) {
    for key in keys() {
        dict.set(key, 1).unwrap();
    }
}

impl IdleZone {
    fn new() -> IdleZone {
        let (_folder, path) = temporary_path();
        let zone = Zone::open(path, ZONE_MEBIBYTES as u64 * MIB).unwrap();
        let permanent = Dict::open(&zone, "permanent", None).unwrap();
        fill(&permanent);
        let reclaimer = new_reclaimer(&zone);
        let mut idle = IdleZone { zone, permanent, reclaimer, steps_of_full_pass: 0, _folder };
        idle.steps_of_full_pass = idle.steps_of_next_pass();
        idle.assert_passes_become_short();
        idle
    }

    fn steps_of_next_pass(&mut self) -> usize {
        let mut steps = 1;
        // A slice with no time takes one step.
        while self.reclaimer.slice(Duration::ZERO, |_| ()) != Progress::Done {
            steps += 1;
        }
        steps
    }

    #[track_caller]
    fn assert_passes_become_short(&mut self) {
        run_passes(&mut self.reclaimer, 2);
        let steps = self.steps_of_next_pass();
        assert!(steps < self.steps_of_full_pass / 2, "{steps} of {} steps", self.steps_of_full_pass);
    }

    /// Runs `count` passes, and returns how many records they have removed.
    fn removed_by_passes(&mut self, count: usize) -> usize {
        let mut removed = 0;
        for _ in 0..count {
            // This lets `SHORT_TTL` elapse.
            std::thread::sleep(Duration::from_millis(2));
            assert!(self.reclaimer.pass(Duration::from_secs(30), |_| removed += 1));
        }
        removed
    }
}

#[test]
fn new_records_that_cannot_expire_leave_the_passes_short() {
    let mut idle = IdleZone::new();
    idle.permanent.set("new", 1).unwrap();
    assert!(idle.steps_of_next_pass() < idle.steps_of_full_pass / 2);
}

#[test]
fn deleted_records_are_freed_by_the_next_pass() {
    let mut idle = IdleZone::new();
    for key in keys().take(5) {
        idle.permanent.delete(key);
    }
    assert_eq!(idle.removed_by_passes(1), 5);
    idle.assert_passes_become_short();

    let table = idle.zone.open_table(&idle.zone.view().tables().unwrap()[0]).unwrap();
    table.delete_where(|_| true);
    assert_eq!(idle.removed_by_passes(1), KEY_COUNT - 5);
}

#[test]
fn records_that_the_first_release_has_deleted_are_freed_in_the_end() {
    /// Where in the file a process notes that it has deleted a record, which shmeter 0.1.0 does not do.
    const DELETION_NOTICE_OFFSET: u64 = 248;
    let mut idle = IdleZone::new();
    let file = File::options().write(true).open(idle.zone.path()).unwrap();
    let delete_without_notice = |dict: &Dict, key: String| {
        dict.delete(key);
        file.write_all_at(&[0; 8], DELETION_NOTICE_OFFSET).unwrap();
    };

    // Each short pass visits the chains of another mebibyte.
    delete_without_notice(&idle.permanent, "0".into());
    assert_eq!(idle.removed_by_passes(ZONE_MEBIBYTES), 1);
    idle.assert_passes_become_short();

    // A short pass that finds some of many deleted records is followed by a full pass.
    for key in keys() {
        delete_without_notice(&idle.permanent, key);
    }
    let removed_at_once = idle.removed_by_passes(1);
    assert!(removed_at_once < KEY_COUNT / 2);
    assert_eq!(removed_at_once + idle.removed_by_passes(3), KEY_COUNT - 1);
}

#[test]
fn new_records_expire_on_time() {
    let mut idle = IdleZone::new();
    let expiring = Dict::open(&idle.zone, "expiring", SHORT_TTL).unwrap();
    idle.assert_passes_become_short();

    fill(&expiring);
    assert_eq!(idle.removed_by_passes(2), KEY_COUNT);
    idle.assert_passes_become_short();
}

#[test]
fn short_passes_keep_a_record_while_it_is_written_or_held_and_then_expire_it() {
    let mut idle = IdleZone::new();
    let table = idle.zone.table("expiring", 1, TableOptions::default().expire(SHORT_TTL)).unwrap();
    table.upsert(&["written"], Create::default(), |_, _| ()).unwrap();
    let hold = table.hold(&["held"], Create::default()).unwrap();
    for _ in 0..4 {
        idle.removed_by_passes(1);
        assert!(table.update(&["written"], |_| ()).is_some());
    }
    assert!(idle.steps_of_next_pass() < idle.steps_of_full_pass / 2);
    assert_eq!(idle.removed_by_passes(2), 1);

    drop(hold);
    assert_eq!(idle.removed_by_passes(2), 1);
}

#[test]
fn old_records_expire_once_their_table_is_given_a_time_to_live() {
    let mut idle = IdleZone::new();
    Dict::open(&idle.zone, "permanent", SHORT_TTL).unwrap();
    assert_eq!(idle.removed_by_passes(2), KEY_COUNT);
}

#[test]
fn the_records_of_a_retired_table_are_freed_by_the_next_pass() {
    let mut idle = IdleZone::new();
    idle.zone.retire(&idle.zone.view().tables().unwrap()[0]);
    assert_eq!(idle.removed_by_passes(1), KEY_COUNT);
    idle.assert_passes_become_short();

    // A process that still has the table open can write to it.
    fill(&idle.permanent);
    assert_eq!(idle.removed_by_passes(1), KEY_COUNT);
}

#[test]
fn tracked_changes_are_offered_until_a_pass_has_seen_them_and_deleted_records_are_then_freed() {
    let mut idle = IdleZone::new();
    let take_changes = |idle: &mut IdleZone| {
        let mut offered = 0;
        idle.reclaimer.take_changed(|_| {
            offered += 1;
            true
        });
        offered
    };
    let table = idle.zone.open_table(&idle.zone.view().tables().unwrap()[0]).unwrap();
    table.track(|_| Some(1));
    for _ in 0..2 {
        fill(&idle.permanent);
        idle.removed_by_passes(1);
        assert_eq!(take_changes(&mut idle), KEY_COUNT);
        assert_eq!(take_changes(&mut idle), 0);
        idle.assert_passes_become_short();
    }

    table.delete_where(|_| true);
    assert_eq!(idle.removed_by_passes(1), 0);
    assert_eq!(take_changes(&mut idle), KEY_COUNT);
    assert_eq!(idle.removed_by_passes(1), KEY_COUNT);
}
