//! Steps at which this project's tests kill a reader.

/// Nothing, without the feature `crash-points`.
#[cfg(not(feature = "crash-points"))]
#[inline(always)]
pub(crate) fn point(_name: &str) {}

/// Kills this process if it can remove a file of this name from the folder `SHMETER_CRASH_POINTS`.
#[cfg(feature = "crash-points")]
pub(crate) fn point(name: &str) {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    use rustix::process::{Signal, getpid, kill_process};

    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("SHMETER_CRASH_POINTS").map(PathBuf::from));
    if FOLDER.as_ref().is_some_and(|folder| std::fs::remove_file(folder.join(name)).is_ok()) {
        let _ = kill_process(getpid(), Signal::KILL);
    }
}
