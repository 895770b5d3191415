//! A zone that is opened before a fork. Alone in its file, as a child inherits every test's locks.

use std::time::Duration;

use shmeter_shm::{Create, Dict, TableOptions, Zone};

#[test]
fn a_forked_child_is_an_owner_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let zone = Zone::open(folder.path().join("zone"), 1 << 20).unwrap();
    let dict = Dict::open(&zone, "d", None).unwrap();
    let table = zone.table("t", 0, TableOptions::default()).unwrap();
    let inherited = table.hold(&["k"], Create::default()).unwrap();

    // SAFETY: the harness's other thread is only waiting, and the child leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(inherited);
        let _hold = table.hold(&["k"], Create::default());
        zone.batch(|| {
            let failed = dict.incr("k", 1).is_err();
            // SAFETY: it ends the process, pinned and with a hold.
            unsafe { libc::_exit(failed.into()) }
        });
    }
    let (_, status) = rustix::process::waitpid(
        rustix::process::Pid::from_raw(child),
        rustix::process::WaitOptions::empty(),
    )
    .unwrap()
    .unwrap();
    assert_eq!((status.exit_status(), dict.get("k")), (Some(0), Some(1)));

    assert!(zone.reclaimer().unwrap().unwrap().pass(Duration::ZERO, |_| ()));
    let (holds, mut counts) = (zone.view().holds().unwrap(), Vec::new());
    table.for_each(|entry| counts.push(holds.on(entry)));
    assert_eq!(counts, [1]);
}
