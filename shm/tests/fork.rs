//! Tests a zone that is opened before a fork, and is then used by both the parent and the child.
//!
//! The test has an executable to itself. A forked child inherits the file locks of every test that is
//! running in the same process, which would disturb those tests.
//!
//! An in-flight gauge takes a *hold* on its series for each open request, and its value is the number of
//! holds. A hold ends when it is dropped or its process dies, so a dead process's requests stop counting.
//!
//! A thread is *pinned* while it uses records, as it does throughout `Zone::batch`, and the reclaimer waits
//! for pinned threads of living processes.

use std::time::Duration;

use rustix::process::{Pid, WaitOptions, waitpid};
use shmeter_shm::{Create, Dict, TableOptions, Zone};

#[test]
fn a_forked_child_has_its_own_pins_and_holds_which_end_when_it_dies() {
    let folder = tempfile::tempdir().unwrap();
    let zone = Zone::open(folder.path().join("zone"), 1 << 20).unwrap();
    // With `None`, the dictionary's keys never expire.
    let dict = Dict::open(&zone, "dict", None).unwrap();
    // The table's values are 0 words long, because holds are counted outside the record.
    let table = zone.table("table", 0, TableOptions::default()).unwrap();
    let parents_hold = table.hold(&["key"], Create::default()).unwrap();

    // SAFETY: the test harness's other thread is only waiting, so it holds no lock that the child needs.
    // The child ends with `_exit`, and never returns to the harness.
    let child_pid = unsafe { libc::fork() };
    if child_pid == 0 {
        // Dropping the child's copy must not end the parent's hold.
        drop(parents_hold);
        // The child exits with a hold and in the middle of a batch, as if it had been killed there.
        let _childs_hold = table.hold(&["key"], Create::default());
        zone.batch(|| {
            let exit_code = i32::from(dict.incr("key", 1).is_err());
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(exit_code) }
        });
    }
    let (_, status) = waitpid(Pid::from_raw(child_pid), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    assert_eq!(dict.get("key"), Some(1));

    // The child died pinned. If it had kept the id by which the zone knows its parent, that pin would seem to
    // belong to a living process, and the reclaimer's pass would have to wait. The pass is given no time to
    // wait, so it would then return `false`.
    let mut reclaimer = zone.reclaimer().unwrap().unwrap();
    assert!(reclaimer.pass(Duration::ZERO, |_| ()));

    // Only the parent's hold is left.
    let holds = zone.view().holds().unwrap();
    let mut hold_counts = Vec::new();
    table.for_each(|entry| hold_counts.push(holds.on(entry)));
    assert_eq!(hold_counts, [1]);
}
