//! Helpers that the tests in this folder share.

use std::path::PathBuf;
use std::time::Duration;

use shmeter_shm::{Reclaimer, Zone};
use tempfile::TempDir;

/// One mebibyte, which is also the size of the smallest zone.
pub const MIB: u64 = 1 << 20;

/// The shortest time to live that a table can have. It elapses between any two passes of [`run_passes`].
pub const SHORT_TTL: Option<Duration> = Some(Duration::from_millis(1));

/// Returns a new folder, which is removed when it is dropped, and a path for a zone in that folder.
pub fn temporary_path() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.zone");
    (folder, path)
}

/// Returns a new folder, which is removed when it is dropped, and an empty zone of 1 MiB in that folder.
pub fn new_zone() -> (TempDir, Zone) {
    let (folder, path) = temporary_path();
    let zone = Zone::open(path, MIB).unwrap();
    (folder, zone)
}

/// Returns the reclaimer of `zone`, which frees its expired and deleted records. A zone has only one
/// reclaimer at a time, so this panics if another exists.
pub fn new_reclaimer(zone: &Zone) -> Reclaimer {
    zone.reclaimer().unwrap().expect("the zone has no other reclaimer")
}

/// Runs `count` reclaim passes to their end. A pass is one sweep over all of the zone's records.
///
/// A record with [`SHORT_TTL`] is gone after two passes without a write. The first pass notes that it is
/// idle, and the second removes it.
pub fn run_passes(reclaimer: &mut Reclaimer, count: usize) {
    for _ in 0..count {
        // Expiry follows the real clock, so the time to live has to elapse by sleeping.
        std::thread::sleep(Duration::from_millis(2));
        // The pass fails only if a thread that is using records keeps it waiting for the 30 seconds.
        assert!(reclaimer.pass(Duration::from_secs(30), |_| ()));
    }
}
