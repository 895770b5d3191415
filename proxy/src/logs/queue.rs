//! The bounded queue between the threads that log lines and the one thread that writes them, which is the
//! log's *delivery thread*.
//!
//! The queue's lock is held only to copy or count lines, and never during a write.

use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::destination::Destination;
use super::lines::{Lines, Piece};

/// How many bytes may wait for a slow destination, beyond those that [`Buffering`] holds back on purpose.
const BACKLOG_BYTES: usize = 1 << 20;
/// A log is *stalled* once its destination has taken nothing for this long. Nothing waits for a stalled log.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Notified whenever any log of this process drops a line.
pub(super) static LINES_DROPPED: Notify = Notify::const_new();

/// What a log is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogKind {
    Access,
    Error,
}

impl LogKind {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            LogKind::Access => "access",
            LogKind::Error => "error",
        }
    }
}

/// How long lines are held back, so that several can be written at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Buffering {
    /// The lines are written once they have this many bytes.
    pub(crate) size: usize,
    /// The lines are also written once the oldest has waited this long.
    pub(crate) max_age: Option<Duration>,
}

impl Buffering {
    /// Every line is written as soon as possible.
    pub(crate) const NONE: Buffering = Buffering { size: 0, max_age: None };
}

/// Why lines were dropped.
#[derive(Debug, thiserror::Error)]
pub(super) enum DropCause {
    #[error("it does not take them fast enough")]
    TooSlow,
    #[error("it had not taken them when the log was closed")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
}

/// Lines that a log has dropped.
pub(super) struct Loss {
    pub(super) line_count: u64,
    /// Why the latest of the lines was dropped.
    pub(super) cause: DropCause,
}

/// The lines of one log that have not been written yet.
pub(super) struct Queue {
    pub(super) kind: LogKind,
    pub(super) destination: Destination,
    buffering: Buffering,
    state: Mutex<State>,
    /// Wakes the delivery thread.
    work: Condvar,
}

#[derive(Default)]
struct State {
    /// The lines that the delivery thread has not taken yet.
    pending: Lines,
    /// The number and the size of the lines in `pending`, together with those that the delivery thread has
    /// taken and not yet written.
    unwritten_lines: usize,
    unwritten_bytes: usize,
    /// When the delivery thread last made progress, or `None` if it has nothing to do.
    busy_since: Option<Instant>,
    /// The lines that have been dropped since `take_loss` was last called.
    loss: Option<Loss>,
    /// Whether no line has been written since the last one was dropped.
    is_dropping: bool,
    wants_flush: bool,
    wants_reopen: bool,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Open,
    /// No more lines will come, and the delivery thread ends once it has written the rest.
    Closing,
    /// The unwritten lines have been counted as dropped, and must not be written any more.
    Abandoned,
}

/// The side of the threads that log.
impl Queue {
    pub(super) fn new(kind: LogKind, destination: Destination, buffering: Buffering) -> Queue {
        // The delivery thread begins by opening the destination, which can stall too.
        let state = State { busy_since: Some(Instant::now()), ..State::default() };
        Queue { kind, destination, buffering, state: Mutex::new(state), work: Condvar::new() }
    }

    /// Adds the line that consists of `header` and then `text`, or drops it if the queue is full.
    pub(super) fn push(&self, header: &[u8], text: &[u8]) {
        let length = header.len() + text.len();
        // One buffer can be filling while another is being written.
        let capacity = BACKLOG_BYTES + 2 * self.buffering.size;

        let mut state = self.state.lock();
        // An empty queue takes a line of any length.
        let has_room = state.unwritten_bytes + length <= capacity || state.unwritten_lines == 0;
        if !has_room || state.stage == Stage::Abandoned {
            state.record_loss(1, DropCause::TooSlow);
            return;
        }
        let is_first = state.pending.is_empty();
        state.pending.push(header, text);
        state.unwritten_lines += 1;
        state.unwritten_bytes += length;
        // The first line starts the delivery thread's timer for `max_age`.
        let should_wake = is_first || state.pending.byte_count() >= self.buffering.size;
        drop(state);
        if should_wake {
            self.work.notify_one();
        }
    }

    /// Counts a line that was never added as dropped.
    pub(super) fn drop_line(&self, cause: io::Error) {
        self.state.lock().record_loss(1, DropCause::Io(cause));
    }

    /// Has the lines that are held back written, and the destination then opened again.
    pub(super) fn request_reopen(&self) {
        self.state.lock().wants_reopen = true;
        self.work.notify_one();
    }

    /// Has the lines that are held back written. Returns whether there are unwritten lines that are worth
    /// waiting for, which they are unless the log is stalled.
    pub(super) fn poll_flush(&self) -> bool {
        let mut state = self.state.lock();
        if !state.pending.is_empty() {
            state.wants_flush = true;
            self.work.notify_one();
        }
        state.unwritten_lines > 0 && !state.is_stalled()
    }

    /// Says that no more lines will come.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        if state.stage == Stage::Open {
            state.stage = Stage::Closing;
        }
        self.work.notify_one();
    }

    /// Counts any unwritten lines as dropped. If there were any, the log writes nothing more.
    pub(super) fn drop_unwritten_lines(&self) {
        self.state.lock().drop_unwritten_lines();
    }

    /// Returns the lines that have been dropped since the last call.
    pub(super) fn take_loss(&self) -> Option<Loss> {
        self.state.lock().loss.take()
    }

    /// Returns whether no line has been written since the last one was dropped.
    pub(super) fn is_dropping(&self) -> bool {
        self.state.lock().is_dropping
    }

    /// Returns whether the log is closed, and has nothing left to write or to report.
    pub(super) fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.stage != Stage::Open && state.unwritten_lines == 0 && state.loss.is_none()
    }
}

/// The side of the delivery thread.
impl Queue {
    /// Waits until there is something to do, and moves the pending lines, if any, into `batch`. Returns false
    /// if the thread is to end.
    pub(super) fn take_batch(&self, batch: &mut Lines) -> bool {
        let mut state = self.state.lock();
        state.busy_since = None;
        let mut deadline = None;
        loop {
            let has_lines = !state.pending.is_empty();
            let is_full = has_lines && state.pending.byte_count() >= self.buffering.size;
            let has_request = state.wants_flush || state.wants_reopen || state.stage != Stage::Open;
            if is_full || has_request {
                break;
            }
            if has_lines && deadline.is_none() {
                deadline = self.buffering.max_age.and_then(|age| Instant::now().checked_add(age));
            }
            match deadline {
                Some(deadline) if deadline <= Instant::now() => break,
                Some(deadline) => {
                    self.work.wait_until(&mut state, deadline);
                }
                None => self.work.wait(&mut state),
            }
        }

        batch.clear();
        std::mem::swap(batch, &mut state.pending);
        state.wants_flush = false;
        state.busy_since = Some(Instant::now());
        state.stage == Stage::Open || !batch.is_empty()
    }

    /// Returns whether the destination is to be opened again, and clears that request.
    pub(super) fn take_reopen_request(&self) -> bool {
        std::mem::take(&mut self.state.lock().wants_reopen)
    }

    /// Returns whether the rest of the batch is still to be written. A log that is closed is given up once it
    /// stalls, so that its thread does not outlive it for ever.
    pub(super) fn should_continue(&self) -> bool {
        let mut state = self.state.lock();
        if state.stage == Stage::Closing && state.is_stalled() {
            state.drop_unwritten_lines();
        }
        state.stage != Stage::Abandoned
    }

    /// Records that `piece` has been written, or has been dropped because of `error`.
    pub(super) fn finish_piece(&self, piece: Piece<'_>, error: Option<io::Error>) {
        let now = Instant::now();
        let mut state = self.state.lock();
        if state.stage == Stage::Abandoned {
            return;
        }
        state.unwritten_lines -= piece.line_count;
        state.unwritten_bytes -= piece.bytes.len();
        state.busy_since = Some(now);
        match error {
            Some(error) => state.record_loss(piece.line_count, DropCause::Io(error)),
            None => state.is_dropping = false,
        }
    }
}

/// Names the log, as in `the access log /var/log/access.log`.
impl fmt::Display for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the {} log {}", self.kind.as_str(), self.destination)
    }
}

impl State {
    fn is_stalled(&self) -> bool {
        self.busy_since.is_some_and(|since| since.elapsed() >= STALL_TIMEOUT)
    }

    fn record_loss(&mut self, line_count: usize, cause: DropCause) {
        let earlier_count = self.loss.as_ref().map_or(0, |loss| loss.line_count);
        self.loss = Some(Loss { line_count: earlier_count + line_count as u64, cause });
        self.is_dropping = true;
        if earlier_count == 0 {
            LINES_DROPPED.notify_one();
        }
    }

    fn drop_unwritten_lines(&mut self) {
        if self.unwritten_lines == 0 {
            return;
        }
        self.record_loss(self.unwritten_lines, DropCause::Closed);
        self.pending.clear();
        self.unwritten_lines = 0;
        self.unwritten_bytes = 0;
        self.stage = Stage::Abandoned;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(buffering: Buffering) -> Queue {
        Queue::new(LogKind::Access, Destination::Stdout, buffering)
    }

    fn dropped_lines(queue: &Queue) -> u64 {
        queue.take_loss().map_or(0, |loss| loss.line_count)
    }

    #[test]
    fn lines_take_up_room_until_they_have_been_written() {
        let queue = queue(Buffering::NONE);
        let line = vec![b'x'; BACKLOG_BYTES / 2];
        for _ in 0..5 {
            queue.push(b"", &line);
        }
        assert_eq!(dropped_lines(&queue), 3);

        let mut batch = Lines::default();
        assert!(queue.take_batch(&mut batch));
        queue.push(b"", &line);
        assert_eq!(dropped_lines(&queue), 1);
        assert!(queue.is_dropping());

        queue.finish_piece(batch.piece(0, 1), None);
        queue.push(b"", &line);
        assert_eq!(dropped_lines(&queue), 0);
        assert!(!queue.is_dropping());
    }

    #[test]
    fn an_empty_queue_takes_a_line_of_any_length() {
        let queue = queue(Buffering::NONE);
        queue.push(b"", &vec![b'x'; 2 * BACKLOG_BYTES]);
        assert_eq!(dropped_lines(&queue), 0);
    }

    #[test]
    fn a_line_that_is_given_up_is_counted_once() {
        let queue = queue(Buffering::NONE);
        let mut batch = Lines::default();
        queue.push(b"", b"taken\n");
        queue.take_batch(&mut batch);
        queue.push(b"", b"pending\n");

        queue.drop_unwritten_lines();
        queue.finish_piece(batch.piece(0, 1), Some(io::ErrorKind::StorageFull.into()));
        assert_eq!(dropped_lines(&queue), 2);
        assert!(!queue.should_continue());
        assert!(!queue.take_batch(&mut batch));
    }

    #[test]
    fn closing_releases_the_lines_that_are_held_back() {
        let queue = queue(Buffering { size: 1024, max_age: None });
        let mut batch = Lines::default();
        queue.push(b"", b"line\n");
        queue.close();

        assert!(queue.take_batch(&mut batch));
        queue.finish_piece(batch.piece(0, 1), None);
        assert!(!queue.take_batch(&mut batch));
        assert!(queue.is_finished());
    }
}
