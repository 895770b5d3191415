//! Notices when one of a reader's background threads panics or hangs.
//!
//! Every such thread is started with [`Watchdog::spawn`]. At any moment, the thread is either *working* or
//! *waiting*. It is waiting while it sleeps, and while it calls the store or the sink, because replacing the
//! process would not make a slow Redis any faster. It has hung if it works for too long without a wait.
//!
//! A thread says which it is doing through [`waiting`] and [`working`]. Those functions find the thread's
//! state in a thread-local variable, so code at any depth can call them. On a thread that no watchdog has
//! started, they only run their closure.

use std::any::Any;
use std::cell::OnceCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// For how long a thread may work without a wait, unless the application sets another limit.
pub(crate) const DEFAULT_HANG_TIMEOUT: Duration = Duration::from_secs(30);

/// What is wrong with one of the background threads of a [`Reclaim`](crate::Reclaim) loop.
///
/// The threads are called `reclaim`, `flush`, `ship`, `collect`, `usage`, `watch` and `push`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ThreadFault {
    /// The thread has panicked, and its work is no longer being done.
    #[error("the {thread} thread has panicked: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The thread's name.
        thread: &'static str,
        /// The panic's message.
        message: String,
    },

    /// The thread has been stuck for longer than the [`hang_timeout`](crate::Reclaim::hang_timeout).
    #[error("the {thread} thread has hung for {duration:.1?}")]
    #[non_exhaustive]
    Hung {
        /// The thread's name.
        thread: &'static str,
        /// For how long the thread has been stuck.
        duration: Duration,
    },
}

thread_local! {
    /// The state of the current thread, if a watchdog has started it.
    static CURRENT: OnceCell<Arc<WatchedThread>> = const { OnceCell::new() };
}

#[derive(Clone, Copy)]
enum Activity {
    Waiting,
    /// The work may take as long as the hang timeout or as `allowance`, whichever is longer.
    Working {
        allowance: Duration,
    },
}

struct WatchedThread {
    name: &'static str,
    /// What the thread is doing, and since when.
    activity: Mutex<(Activity, Instant)>,
}

impl WatchedThread {
    /// Starts `activity`, and returns the one that it replaces.
    fn begin(&self, activity: Activity) -> Activity {
        let (previous, _) = std::mem::replace(&mut *self.activity.lock(), (activity, Instant::now()));
        previous
    }

    fn hang(&self, timeout: Duration) -> Option<ThreadFault> {
        let (Activity::Working { allowance }, since) = *self.activity.lock() else { return None };
        let duration = since.elapsed();
        (duration > timeout.max(allowance)).then_some(ThreadFault::Hung { thread: self.name, duration })
    }
}

/// Starts the threads of one reclaim loop and its flush, and reports their faults.
pub(crate) struct Watchdog {
    hang_timeout: Duration,
    threads: Mutex<Vec<Arc<WatchedThread>>>,
    first_panic: OnceLock<ThreadFault>,
}

impl Watchdog {
    pub(crate) fn new(hang_timeout: Duration) -> Arc<Watchdog> {
        Arc::new(Watchdog { hang_timeout, threads: Mutex::default(), first_panic: OnceLock::new() })
    }

    /// Runs `body` on a new thread, and watches that thread. The thread's result is `None` after a panic.
    pub(crate) fn spawn<R: Send + 'static>(
        self: &Arc<Self>,
        name: &'static str,
        body: impl FnOnce() -> R + Send + 'static,
    ) -> io::Result<JoinHandle<Option<R>>> {
        let watched =
            Arc::new(WatchedThread { name, activity: Mutex::new((Activity::Waiting, Instant::now())) });
        self.threads.lock().push(watched.clone());
        let watchdog = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || {
            CURRENT.with(|current| {
                current.get_or_init(|| watched);
            });
            working(Duration::ZERO, || watchdog.catch_panic(name, body))
        })
    }

    /// Runs `work`. If it panics, this records a fault of the thread called `thread`, and returns `None`.
    pub(crate) fn catch_panic<R>(&self, thread: &'static str, work: impl FnOnce() -> R) -> Option<R> {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(result) => Some(result),
            Err(payload) => {
                let fault = ThreadFault::Panicked { thread, message: panic_message(&*payload) };
                self.first_panic.get_or_init(|| fault.clone());
                log::error!("{fault}");
                None
            }
        }
    }

    /// Returns the first panic, if there has been one, and otherwise a current hang.
    pub(crate) fn fault(&self) -> Option<ThreadFault> {
        if let Some(panic) = self.first_panic.get() {
            return Some(panic.clone());
        }
        self.threads.lock().iter().find_map(|thread| thread.hang(self.hang_timeout))
    }

    /// Whether a thread called `name` has hung.
    pub(crate) fn has_hung(&self, name: &str) -> bool {
        let threads = self.threads.lock();
        threads.iter().any(|thread| thread.name == name && thread.hang(self.hang_timeout).is_some())
    }
}

/// Runs `wait`, which sleeps or calls the store or the sink. However long it takes, the thread has not hung.
pub(crate) fn waiting<R>(wait: impl FnOnce() -> R) -> R {
    with_activity(Activity::Waiting, wait)
}

/// Shows that a thread which is too busy to wait is not stuck.
pub(crate) fn record_progress() {
    waiting(|| ());
}

/// Runs `work`, which has hung once it has taken longer than both the hang timeout and `allowance`.
pub(crate) fn working<R>(allowance: Duration, work: impl FnOnce() -> R) -> R {
    with_activity(Activity::Working { allowance }, work)
}

/// Runs `body` as `activity`. The thread's previous activity then starts afresh. `body` must catch any panic
/// that the thread is to survive.
fn with_activity<R>(activity: Activity, body: impl FnOnce() -> R) -> R {
    // `try_with` fails while the thread's local variables are being destroyed.
    let Ok(Some(thread)) = CURRENT.try_with(|current| current.get().cloned()) else { return body() };
    let previous = thread.begin(activity);
    let result = body();
    thread.begin(previous);
    result
}

fn panic_message(payload: &(dyn Any + Send)) -> String {
    if let Some(message) = payload.downcast_ref::<&str>() {
        return (*message).to_owned();
    }
    payload.downcast_ref::<String>().cloned().unwrap_or_else(|| "no message".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(1);

    /// Returns the fault that a watchdog sees in its thread at the end of a sleep that `wrap` runs.
    fn fault_during(
        wrap: fn(&dyn Fn() -> Option<ThreadFault>) -> Option<ThreadFault>,
    ) -> Option<ThreadFault> {
        let watchdog = Watchdog::new(TIMEOUT);
        let observer = watchdog.clone();
        let sleep_and_look = move || {
            thread::sleep(2 * TIMEOUT);
            observer.fault()
        };
        let fault = watchdog.spawn("test", move || wrap(&sleep_and_look)).unwrap().join().unwrap().unwrap();
        assert_eq!(watchdog.fault(), None, "a thread that has ended has not hung");
        fault
    }

    #[test]
    fn long_work_is_a_hang_and_a_long_wait_is_not() {
        assert!(matches!(fault_during(|sleep| sleep()), Some(ThreadFault::Hung { thread: "test", .. })));
        assert_eq!(fault_during(|sleep| waiting(sleep)), None);
        assert!(fault_during(|sleep| waiting(|| working(Duration::ZERO, sleep))).is_some());
    }

    #[test]
    fn an_allowance_extends_the_timeout() {
        assert_eq!(fault_during(|sleep| working(Duration::MAX, sleep)), None);
    }

    #[test]
    fn the_first_panic_is_kept_with_its_message() {
        let watchdog = Watchdog::new(DEFAULT_HANG_TIMEOUT);
        for name in ["first", "second"] {
            let thread = watchdog.spawn::<()>(name, move || panic!("{name} broke")).unwrap();
            assert_eq!(thread.join().unwrap(), None);
        }
        assert_eq!(watchdog.fault().unwrap().to_string(), "the first thread has panicked: first broke");
    }
}
