//! A running log, as the code that logs sees it.

use std::sync::Arc;

use jiff::Timestamp;
use log::Level;

use super::check::OpenLogError;
use super::destination::Destination;
use super::layout::{Layout, LinePath};
use super::queue::{Buffering, LogKind, Queue};
use super::{all, delivery};

/// One destination that this process logs to. No method waits for the destination.
///
/// Dropping the log closes it. The lines that it has accepted are still written.
pub(crate) struct Log {
    queue: Arc<Queue>,
}

impl Log {
    /// Starts the thread that opens `destination` and writes to it. This fails only if no thread can be
    /// started. While the destination cannot be opened, its lines are dropped and counted.
    pub(crate) fn start(
        kind: LogKind,
        destination: Destination,
        buffering: Buffering,
    ) -> Result<Log, OpenLogError> {
        Log::start_with_layout(kind, destination, buffering, Layout::Plain)
    }

    /// Like [`Log::start`], for a log that may be compressed or spread over many files.
    pub(crate) fn start_with_layout(
        kind: LogKind,
        destination: Destination,
        buffering: Buffering,
        layout: Layout,
    ) -> Result<Log, OpenLogError> {
        let queue = Arc::new(Queue::new(kind, destination, buffering));
        delivery::spawn(queue.clone(), layout)
            .map_err(|error| OpenLogError::new(kind, &queue.destination, error))?;
        all::register(queue.clone());
        Ok(Log { queue })
    }

    pub(crate) fn destination(&self) -> &Destination {
        &self.queue.destination
    }

    /// Logs `line`, which ends with a line break. `level` is the level of a line of the error log, which
    /// syslog gets as the line's severity.
    pub(crate) fn write(&self, line: &[u8], level: Option<Level>) {
        match self.destination() {
            Destination::Syslog(syslog) => {
                let header = syslog.header(level, Timestamp::now());
                self.queue.push(header.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line));
            }
            _ => self.queue.push(b"", line),
        }
    }

    /// Logs `line` to the file at `path`, in a log whose layout is [`Layout::ManyFiles`].
    pub(crate) fn write_to(&self, path: LinePath<'_>, line: &[u8]) {
        self.queue.push(&path.encode(), line);
    }

    /// Counts a line as dropped, because it cannot be logged for the given `reason`.
    pub(crate) fn drop_line(&self, reason: &'static str) {
        self.queue.drop_line(std::io::Error::other(reason));
    }

    /// Has the buffered lines written, and the log's path then opened again, as after a rotation.
    pub(crate) fn reopen(&self) {
        self.queue.request_reopen();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.queue.close();
    }
}
