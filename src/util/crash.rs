//! Crash points: named steps at which this project's tests can kill the process, to show that the
//! next process recovers from a death at exactly that step.
//!
//! A test sets the environment variable `SHMETER_CRASH_POINTS` to a folder, and arms a point by
//! creating a file there with the point's name. Only builds with the feature `crash-points` look
//! for such files.

/// Marks a crash point. This build lacks the feature `crash-points`, so the call compiles to nothing.
#[cfg(not(feature = "crash-points"))]
#[inline(always)]
pub(crate) fn point(_name: &str) {}

/// Marks a crash point, and kills this process with `SIGKILL` if a test has armed the point.
#[cfg(feature = "crash-points")]
pub(crate) fn point(name: &str) {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    use rustix::process::{Signal, getpid, kill_process};

    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("SHMETER_CRASH_POINTS").map(PathBuf::from));

    let Some(folder) = FOLDER.as_ref() else {
        return;
    };
    // Removing the file disarms the point, so that only one process dies and its successor gets past.
    let was_armed = std::fs::remove_file(folder.join(name)).is_ok();
    if was_armed {
        // A process may always signal itself, so there is no error to handle.
        let _ = kill_process(getpid(), Signal::KILL);
    }
}
