//! Crash points: named steps at which this project's tests can kill the process, to show that the
//! next process recovers from a death at exactly that step. Tests can also make a thread panic or hang.
//!
//! A test sets the environment variable `SHMETER_CRASH_POINTS` to a folder, and arms a point by
//! creating a file there with the point's name. Only builds with the feature `crash-points` look
//! for such files.

/// Marks a crash point. This build lacks the feature `crash-points`, so the call compiles to nothing.
#[cfg(not(feature = "crash-points"))]
#[inline(always)]
pub(crate) fn point(_name: &str) {}

/// Marks a thread's main loop. This build lacks the feature `crash-points`, so the call compiles to nothing.
#[cfg(not(feature = "crash-points"))]
#[inline(always)]
pub(crate) fn thread_point(_thread: &str) {}

/// Marks a crash point, and kills this process with `SIGKILL` if a test has armed the point.
#[cfg(feature = "crash-points")]
pub(crate) fn point(name: &str) {
    use rustix::process::{Signal, getpid, kill_process};

    if disarm(name) {
        // A process may always signal itself, so there is no error to handle.
        let _ = kill_process(getpid(), Signal::KILL);
    }
}

/// Marks the main loop of the thread called `thread`. The thread panics if a test has armed the point
/// `panic.THREAD`, and hangs for good if a test has armed `hang.THREAD`.
#[cfg(feature = "crash-points")]
pub(crate) fn thread_point(thread: &str) {
    if disarm(&format!("panic.{thread}")) {
        panic!("a test has asked for this panic");
    }
    if disarm(&format!("hang.{thread}")) {
        loop {
            std::thread::park();
        }
    }
}

/// Returns whether a point was armed. Removing its file disarms it, so that only one process fails there and
/// its successor gets past.
#[cfg(feature = "crash-points")]
fn disarm(name: &str) -> bool {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("SHMETER_CRASH_POINTS").map(PathBuf::from));

    FOLDER.as_ref().is_some_and(|folder| std::fs::remove_file(folder.join(name)).is_ok())
}
