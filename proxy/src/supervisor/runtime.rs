//! The Tokio runtime that the master, and each serving thread of a worker, runs on.

use std::io;

use tokio::runtime::{Builder, Runtime};

/// Creates a runtime that runs all of its tasks on the thread that drives it.
pub(super) fn single_threaded() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}
