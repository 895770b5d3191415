//! The test build's implementation of crash points, at which a process can kill or stop itself. Tests use
//! them to check that the zone stays usable wherever an operation is interrupted.
//!
//! The lock-free code calls [`pause`] with a name between the steps of each operation that has several, such
//! as creating a record. The calls do nothing until the process calls [`arm`], as the child processes of
//! `crash_tests.rs` do.

use std::cell::Cell;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Signal, getpid, kill_process};

/// The crash point at which a new record has been filled in, and is about to be *published*: linked into
/// the hash table, where other threads can find it.
const BEFORE_PUBLISHING: &str = "create.filled";

/// When and how this process interrupts itself.
struct CrashPlan {
    /// How many crash points are passed before the one at which the signal is sent.
    points_to_pass: usize,
    signal: Signal,
}

static PLAN: OnceLock<CrashPlan> = OnceLock::new();
static POINTS_PASSED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static BEFORE_NEXT_PUBLISH: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// Makes this process pass `points_to_pass` crash points, and send itself `signal` at the next.
pub(crate) fn arm(points_to_pass: usize, signal: Signal) {
    let is_first_plan = PLAN.set(CrashPlan { points_to_pass, signal }).is_ok();
    assert!(is_first_plan, "a process can be armed only once");
}

/// Runs `action` just before this thread next publishes a record. If `action` creates the same key, the
/// interrupted call loses the race to create it, without any need for a second thread.
///
/// This works only in a process that has called `arm`, because `pause` otherwise returns at once.
pub(crate) fn before_next_publish(action: impl FnOnce() + 'static) {
    BEFORE_NEXT_PUBLISH.set(Some(Box::new(action)));
}

/// Sends a line to the parent process. This avoids `eprintln!`, whose output the test harness captures.
pub(crate) fn report(line: &str) {
    writeln!(std::io::stderr(), "{line}").unwrap();
}

/// Marks a crash point. If it is the planned one, reports its name and sends the planned signal.
pub(crate) fn pause(point: &'static str) {
    let Some(plan) = PLAN.get() else {
        return;
    };
    if POINTS_PASSED.fetch_add(1, Relaxed) == plan.points_to_pass {
        report(point);
        kill_process(getpid(), plan.signal).unwrap();
        // The signal may be delivered to the test harness's other thread, and so take effect a moment
        // later. Reading standard input, which is a pipe from the parent, keeps this thread at the crash
        // point until the parent closes that pipe.
        std::io::stdin().read_line(&mut String::new()).unwrap();
    }
    if point == BEFORE_PUBLISHING
        && let Some(action) = BEFORE_NEXT_PUBLISH.take()
    {
        action();
    }
}
