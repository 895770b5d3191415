//! The *delivery thread* of one log, which takes lines from the log's queue and writes them. It is the only
//! thread that opens the destination or writes to it, and so the only one that the destination can hold up.
//!
//! If the destination has no room, or is a named pipe with no reader, the lines wait. If a write fails for
//! any other reason, such as a full disk, its lines are dropped.

use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::sys::signal::SigSet;

use super::destination::Destination;
use super::layout::{Layout, LinePath, compress};
use super::lines::{Lines, Piece};
use super::open_files::OpenFiles;
use super::output::Output;
use super::queue::Queue;

/// The pause before trying a destination that had no room again. It doubles for as long as there is no room.
const MIN_RETRY_DELAY: Duration = Duration::from_micros(100);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Starts the thread that writes the lines of `queue`, until the queue is closed.
pub(super) fn spawn(queue: Arc<Queue>, layout: Layout) -> io::Result<()> {
    let delivery = Delivery { queue, layout, output: None, open_files: OpenFiles::default() };
    thread::Builder::new().name("shmeter-log".into()).spawn(move || delivery.run())?;
    Ok(())
}

struct Delivery {
    queue: Arc<Queue>,
    /// `None` while the destination cannot be opened. Each write then tries to open it.
    output: Option<Output>,
    layout: Layout,
    /// What takes the place of `output` in a log that is spread over many files.
    open_files: OpenFiles,
}

/// The outcome of one try at writing some lines.
enum Step<'a> {
    Written(Piece<'a>),
    Dropped(Piece<'a>, io::Error),
    TryAgain,
}

impl Delivery {
    fn run(mut self) {
        // Signals are left to the other threads, which must be able to hold them back during an upgrade. This
        // also keeps a terminal from stopping the process for a write. Setting a valid mask cannot fail.
        let _ = SigSet::all().thread_block();
        // The destination is opened before there is a line for it. Otherwise a reload could leave a named
        // pipe without a writer for a moment, which its reader would take for the end.
        if !matches!(self.layout, Layout::ManyFiles(_)) {
            self.output = Output::open(&self.queue.destination).ok();
        }
        let mut batch = Lines::default();
        while self.queue.take_batch(&mut batch) {
            let mut next_line = 0;
            let write_and_reopen = AssertUnwindSafe(|| {
                self.write_batch(&batch, &mut next_line);
                self.reopen_if_requested();
            });
            // Nothing else watches this thread, so a panic must cost one batch and not the whole log.
            if panic::catch_unwind(write_and_reopen).is_err() {
                self.output = None;
                let error = io::Error::other("the log's thread has failed");
                self.queue.finish_piece(batch.within(next_line, usize::MAX), Some(error));
            }
        }
    }

    /// Writes or drops the lines of `batch` from the index `next_line` on, and advances that index.
    fn write_batch(&mut self, batch: &Lines, next_line: &mut usize) {
        let mut retry_delay = MIN_RETRY_DELAY;
        while *next_line < batch.line_count() && self.queue.should_continue() {
            let (piece, error) = match self.try_write(batch, *next_line) {
                Step::Written(piece) => (piece, None),
                Step::Dropped(piece, error) => (piece, Some(error)),
                Step::TryAgain => {
                    thread::sleep(retry_delay);
                    retry_delay = MAX_RETRY_DELAY.min(retry_delay * 2);
                    // The path may lead to something that works by now.
                    self.reopen_if_requested();
                    continue;
                }
            };
            self.queue.finish_piece(piece, error);
            *next_line += piece.line_count;
            retry_delay = MIN_RETRY_DELAY;
        }
    }

    /// Makes one write, which starts with the line of `batch` at index `first`.
    fn try_write<'a>(&mut self, batch: &'a Lines, first: usize) -> Step<'a> {
        if let Layout::ManyFiles(limits) = self.layout {
            let piece = batch.piece(first, 1);
            let (path, line) = LinePath::decode(piece.bytes);
            return match self.open_files.append(path, line, limits) {
                Ok(()) => Step::Written(piece),
                Err(error) => Step::Dropped(piece, error),
            };
        }
        let output = match &mut self.output {
            Some(output) => output,
            closed @ None => match Output::open(&self.queue.destination) {
                Ok(output) => closed.insert(output),
                Err(error) if is_temporary(&error) => return Step::TryAgain,
                Err(error) => return Step::Dropped(batch.within(first, usize::MAX), error),
            },
        };
        let mut piece = batch.within(first, output.max_write());
        if piece.line_count == 0 {
            piece = batch.piece(first, 1);
        }

        if let Layout::Gzip { level } = self.layout {
            // A compressed piece can be read only if all of it is there.
            return match compress(piece.bytes, level).and_then(|member| output.write_whole(&member)) {
                Ok(()) => Step::Written(piece),
                Err(error) => self.handle_write_error(piece, error),
            };
        }
        let length = match output.write(piece.bytes) {
            Ok(length) if length >= piece.bytes.len() => return Step::Written(piece),
            Ok(length) => length,
            Err(error) => return self.handle_write_error(piece, error),
        };
        let whole_lines = batch.within(first, length);
        // If the part of a line cannot be removed, as from an append-only file, it has to stay.
        let _ = output.take_back(length - whole_lines.bytes.len());
        if whole_lines.line_count == 0 {
            return Step::Dropped(piece, ErrorKind::StorageFull.into());
        }
        Step::Written(whole_lines)
    }

    fn handle_write_error<'a>(&mut self, piece: Piece<'a>, error: io::Error) -> Step<'a> {
        if is_temporary(&error) {
            return Step::TryAgain;
        }
        match &self.queue.destination {
            // The reader of a named pipe has gone. The next reader may use the same pipe, or make a new one.
            Destination::Path(_) if error.kind() == ErrorKind::BrokenPipe => {
                if let Ok(output) = Output::open(&self.queue.destination) {
                    self.output = Some(output);
                }
                Step::TryAgain
            }
            // A syslog server that has restarted has a new Unix socket, to which the next try connects. If
            // the server is not back yet, connecting fails, and that drops the lines.
            Destination::Syslog(syslog)
                if syslog.is_local() && error.kind() == ErrorKind::ConnectionRefused =>
            {
                self.output = None;
                Step::TryAgain
            }
            _ => Step::Dropped(piece, error),
        }
    }

    /// Opens the path again after a rotation. If that fails, lines keep going to the file that is open.
    fn reopen_if_requested(&mut self) {
        let is_requested = self.queue.take_reopen_request();
        if !is_requested || !matches!(self.queue.destination, Destination::Path(_)) {
            return;
        }
        if let Layout::ManyFiles(_) = self.layout {
            self.open_files = OpenFiles::default();
            return;
        }
        match Output::open(&self.queue.destination) {
            Ok(output) => self.output = Some(output),
            Err(error) if is_temporary(&error) => {}
            Err(error) => log::error!("cannot open {}: {error}", self.queue),
        }
    }
}

fn is_temporary(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
