//! How a worker shows the master that its threads are alive, and that one of them has panicked.
//!
//! The master replaces a worker whose heartbeats stop, and a writer that reports a panic.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::context::StatusSender;
use super::memory;
use crate::supervisor::control::Status;
use crate::supervisor::runtime;

pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// How many panics this process has had that the master has not been told of.
static UNREPORTED_PANICS: AtomicU64 = AtomicU64::new(0);

/// Starts counting this process's panics, and leaves printing them to the current panic hook.
///
/// Only a hook sees every panic. Tokio catches that of a task, and the thread then goes on without the task.
pub(super) fn count_panics() {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        UNREPORTED_PANICS.fetch_add(1, Relaxed);
        print_panic(panic);
    }));
}

/// Tells the master of any panics since the last call.
pub(super) fn report_panics(to_master: &StatusSender) {
    let count = UNREPORTED_PANICS.swap(0, Relaxed);
    if count > 0 {
        to_master.send(Status::Panicked(count));
    }
}

/// One of the threads on which a writer serves, other than its main thread.
pub(super) struct ServingThread {
    handle: JoinHandle<()>,
    /// The thread sets this whenever its runtime gets to a timer, and the main thread clears it.
    has_run: Arc<AtomicBool>,
}

impl ServingThread {
    /// Runs `serve` on a new thread, with a runtime of its own.
    pub(super) fn spawn(
        serve: impl Future<Output = io::Result<()>> + Send + 'static,
    ) -> io::Result<ServingThread> {
        let runtime = runtime::single_threaded()?;
        let has_run = Arc::new(AtomicBool::new(false));
        runtime.spawn(keep_setting(has_run.clone()));
        runtime.spawn(memory::keep_returning_free_memory());
        let handle = thread::Builder::new().spawn(move || {
            if let Err(error) = runtime.block_on(serve) {
                log::error!("a thread has stopped serving: {error}");
            }
        })?;
        Ok(ServingThread { handle, has_run })
    }

    pub(super) fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }
}

async fn keep_setting(flag: Arc<AtomicBool>) {
    loop {
        flag.store(true, Relaxed);
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

/// Sends a writer's heartbeats from its main thread, each once all of `other_threads` have run again.
pub(super) async fn send_writer_heartbeats(
    other_threads: &[ServingThread],
    draining: watch::Receiver<bool>,
    to_master: &StatusSender,
) -> Infallible {
    loop {
        sleep(HEARTBEAT_INTERVAL).await;
        report_panics(to_master);
        // A thread that ends before the writer drains has failed.
        let is_draining = *draining.borrow();
        let is_well =
            |thread: &ServingThread| thread.has_run.load(Relaxed) || (is_draining && thread.is_finished());
        if other_threads.iter().all(is_well) {
            for thread in other_threads {
                thread.has_run.store(false, Relaxed);
            }
            to_master.send(Status::Heartbeat);
        }
    }
}
