//! The dictionary, through its public API.

mod dict;
mod files;
mod reclaim;

use std::path::PathBuf;
use std::time::Duration;

use shmeter_shm::{Reclaimer, Zone};
use tempfile::TempDir;

const MIB: u64 = 1 << 20;

fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.zone");
    (folder, path)
}

fn new_zone() -> (TempDir, Zone) {
    let (folder, path) = scratch();
    (folder, Zone::open(path, MIB).unwrap())
}

/// Runs `count` passes, far enough apart for a record that expires after 1 ms.
fn passes(reclaimer: &mut Reclaimer, count: usize) {
    for _ in 0..count {
        std::thread::sleep(Duration::from_millis(2));
        assert!(reclaimer.pass(Duration::from_secs(30), |_| ()));
    }
}
