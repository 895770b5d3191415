//! Killing a reader at a chosen step of its work.
//!
//! With the `crash-points` feature, the `shmeter` crate calls `crash::point("NAME")` at each step of flushing
//! and shipping. If the folder named by `SHMETER_CRASH_POINTS` has a file called `NAME`, the process removes
//! the file and is killed. The harness sets that variable to the test's own folder, so a test arms a crash
//! point by creating the file, and knows that a reader has crashed there once the file is gone.

use std::collections::BTreeSet;

/// Returns the names of all crash points. They are read from the source of the `shmeter` crate, so that a new
/// crash point is tested without a change to the tests.
pub fn crash_points() -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for path in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/../src/**/*.rs")).unwrap() {
        let source = std::fs::read_to_string(path.unwrap()).unwrap();
        for after_call in source.split("crash::point(\"").skip(1) {
            let (name, _) = after_call.split_once('"').unwrap();
            names.insert(name.to_owned());
        }
    }
    names
}
