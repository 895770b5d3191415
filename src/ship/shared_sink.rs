//! The application's sink, as the threads that ship different metrics share it.
//!
//! A [`Sink`] takes one call at a time. The threads get it in the order in which they ask, a page of rows each,
//! so a metric with a long backlog does not keep the others from it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{FairMutex, Mutex};

use super::error::ShipError;
use super::row::Row;
use super::sink::interface::Sink;
use crate::flush::lifecycle::{Lifecycle, Stage};

/// A sink that several threads may write to.
pub(super) struct SharedSink {
    sink: FairMutex<Box<dyn Sink>>,
    /// How many threads are writing, or waiting to.
    writers: AtomicUsize,
    /// The name of the metric that is being written, and since when.
    current_write: Mutex<Option<(String, Instant)>>,
}

impl SharedSink {
    pub(super) fn new(sink: Box<dyn Sink>) -> SharedSink {
        SharedSink {
            sink: FairMutex::new(sink),
            writers: AtomicUsize::new(0),
            current_write: Mutex::new(None),
        }
    }

    /// Waits for the sink to be free, and gives it the `rows` of `metric`. A panic in the sink is an error.
    pub(super) fn write(&self, metric: &str, rows: &[Row], lifecycle: &Lifecycle) -> Result<(), ShipError> {
        self.writers.fetch_add(1, Relaxed);
        let mut sink = self.sink.lock();
        // If the flush has stopped during the wait, the rows have been put back for the next reader.
        let mut written = Err(ShipError::Stopped);
        if lifecycle.stage() != Stage::Stopped {
            *self.current_write.lock() = Some((metric.to_owned(), Instant::now()));
            let result = catch_unwind(AssertUnwindSafe(|| sink.write(rows)));
            *self.current_write.lock() = None;
            written = result.unwrap_or_else(|_panic| Err("it panicked".into())).map_err(ShipError::Sink);
        }
        self.writers.fetch_sub(1, Relaxed);
        written
    }

    /// Calls [`Sink::begin_shutdown`].
    pub(super) fn begin_shutdown(&self) {
        self.sink.lock().begin_shutdown();
    }

    /// Whether a thread is waiting for another's write to end.
    pub(super) fn has_queue(&self) -> bool {
        self.writers.load(Relaxed) > 1
    }

    /// Returns the metric that is being written, if the write has been going on for longer than `limit`.
    pub(super) fn write_longer_than(&self, limit: Duration) -> Option<String> {
        let current_write = self.current_write.lock();
        let (metric, began) = current_write.as_ref()?;
        (began.elapsed() > limit).then(|| metric.clone())
    }
}
