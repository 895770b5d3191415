//! Writing to an open log, so that every line arrives whole and the lines of different processes do not mix.
//!
//! | Destination | How its lines are kept whole |
//! |---|---|
//! | A regular file | The kernel appends each write in one piece. If the disk fills up in the middle of a line, that part of the line is removed again. |
//! | A pipe, a socket or a terminal | A write happens under a lock that all processes take. It starts only when there is room, so that a process does not exit or wait with half a line written. |
//! | Syslog | Each line is a datagram. |

use std::fs::File;
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::os::unix::fs::FileTypeExt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use socket2::Socket;

use super::destination::Destination;
use super::open::{FileId, duplicate, file_id};
use super::other_user::open_as_worker;

/// The most bytes that are appended to a regular file at once.
const MAX_FILE_WRITE: usize = 256 << 10;
/// The most bytes that a pipe takes in one indivisible write. A pipe that polls as writable has room for that
/// many.
const PIPE_BUF: usize = 4096;
/// The capacity of a pipe whose owner has not changed it.
const PIPE_CAPACITY: usize = 64 << 10;

/// An open destination.
pub(super) enum Output {
    /// A regular file, or a device such as `/dev/null`.
    File(File),
    Stream(Stream),
    Datagrams(Socket),
}

/// A pipe, a stream socket or a terminal.
pub(super) struct Stream {
    file: File,
    is_pipe: bool,
    /// A file lock excludes only other processes. This excludes the other logs of this process, as when the
    /// access log and the error log both go to standard error.
    thread_lock: Arc<Mutex<()>>,
}

impl Output {
    /// Opens `destination`. A named pipe that has no reader fails with [`io::ErrorKind::WouldBlock`].
    pub(super) fn open(destination: &Destination) -> io::Result<Output> {
        let file = match destination {
            Destination::Stdout => duplicate(io::stdout())?,
            Destination::Stderr => duplicate(io::stderr())?,
            Destination::Path(path) => open_as_worker(path)?,
            Destination::Syslog(syslog) => return syslog.server.connect().map(Output::Datagrams),
        };
        let metadata = file.metadata()?;
        let is_pipe = metadata.file_type().is_fifo();
        if is_pipe || metadata.file_type().is_socket() || file.is_terminal() {
            return Ok(Output::Stream(Stream {
                file,
                is_pipe,
                thread_lock: thread_lock(file_id(&metadata)),
            }));
        }
        Ok(Output::File(file))
    }

    /// Returns how many bytes of lines one write should have at most. A longer line is written by itself.
    pub(super) fn max_write(&self) -> usize {
        match self {
            Output::File(_) => MAX_FILE_WRITE,
            Output::Stream(_) => PIPE_BUF,
            Output::Datagrams(_) => 0,
        }
    }

    /// Writes whole lines, and returns the number of bytes written. Only a file that has run out of space
    /// takes fewer than all.
    ///
    /// If the destination has no room just now, this writes nothing, and fails with
    /// [`io::ErrorKind::WouldBlock`].
    pub(super) fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        match self {
            Output::File(file) => file.write(lines),
            Output::Stream(stream) => stream.write(lines).map(|()| lines.len()),
            Output::Datagrams(socket) => {
                let length = socket.send(lines)?;
                // If nothing listens on a UDP port, the error comes only after the datagram has been sent.
                socket.take_error()?.map_or(Ok(length), Err)
            }
        }
    }

    /// Writes all of `bytes`, or fails and leaves none of them behind.
    pub(super) fn write_whole(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = self.write(bytes)?;
        if length < bytes.len() {
            self.take_back(length)?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// Removes the last `length` bytes that were written, which are the start of a line that did not fit.
    pub(super) fn take_back(&mut self, length: usize) -> io::Result<()> {
        let Output::File(file) = self else { return Ok(()) };
        let end_of_write = file.stream_position()?;
        // If another process has appended since, cutting the file would remove its lines too.
        if file.metadata()?.len() == end_of_write {
            let start_of_line = end_of_write.saturating_sub(length as u64);
            file.set_len(start_of_line)?;
            // An inherited standard stream may not be in append mode.
            file.seek(SeekFrom::Start(start_of_line))?;
        }
        Ok(())
    }
}

impl Stream {
    fn write(&self, lines: &[u8]) -> io::Result<()> {
        let _thread_guard = self.thread_lock.try_lock().ok_or(io::ErrorKind::WouldBlock)?;
        // The lock is `fcntl`'s, which belongs to a process. That of `flock` belongs to an open file, and all
        // of an instance's processes inherit the same open file as their standard error. Any error but these
        // two means that the system cannot lock such a file, and the write goes ahead without the lock.
        let locked = rustix::fs::fcntl_lock(&self.file, FlockOperation::NonBlockingLockExclusive);
        if matches!(locked, Err(Errno::AGAIN | Errno::ACCESS)) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let written = self.write_if_there_is_room(lines);
        let _ = rustix::fs::fcntl_lock(&self.file, FlockOperation::NonBlockingUnlock);
        written
    }

    fn write_if_there_is_room(&self, lines: &[u8]) -> io::Result<()> {
        if !self.has_room_for(lines.len())? {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        // The write has begun, so it must be finished even if that means waiting.
        let mut rest = lines;
        while !rest.is_empty() {
            match rustix::io::write(&self.file, rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(length) => rest = &rest[length..],
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => {
                    self.poll(None)?;
                }
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Returns whether a write of `length` bytes is likely to end without waiting.
    ///
    /// The descriptor cannot simply be made non-blocking. A standard stream shares that setting with other
    /// programs, such as the user's shell.
    fn has_room_for(&self, length: usize) -> io::Result<bool> {
        let events = self.poll(Some(&Timespec::default()))?;
        // If the other end has gone, the write fails at once and says why.
        if events.intersects(PollFlags::ERR | PollFlags::HUP) {
            return Ok(true);
        }
        if !self.is_pipe || length <= PIPE_BUF {
            return Ok(events.contains(PollFlags::OUT));
        }
        // A pipe keeps its data in pages. Any two neighbouring pages hold more than one page's worth, except
        // at the ends, so this is the most space that the data can take up.
        let unread = rustix::io::ioctl_fionread(&self.file)? as usize;
        let space_in_use = 2 * unread + 3 * PIPE_BUF;
        Ok(unread == 0 || space_in_use + length <= PIPE_CAPACITY)
    }

    /// Waits for up to `timeout` until the stream is writable or broken, and returns which it is.
    fn poll(&self, timeout: Option<&Timespec>) -> io::Result<PollFlags> {
        let mut descriptors = [PollFd::new(&self.file, PollFlags::OUT)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut descriptors, timeout))?;
        Ok(descriptors[0].revents())
    }
}

/// Returns the lock that is shared by all of this process's logs that write to the file `id`.
fn thread_lock(id: FileId) -> Arc<Mutex<()>> {
    static LOCKS: Mutex<Vec<(FileId, Weak<Mutex<()>>)>> = Mutex::new(Vec::new());

    let mut locks = LOCKS.lock();
    locks.retain(|(_, lock)| lock.strong_count() > 0);
    let existing = locks.iter().find(|(known_id, _)| *known_id == id);
    if let Some(lock) = existing.and_then(|(_, lock)| lock.upgrade()) {
        return lock;
    }
    let lock = Arc::default();
    locks.push((id, Arc::downgrade(&lock)));
    lock
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_pipe_that_fills_up_never_holds_part_of_a_line() {
        for line_length in [100, 2049, 5000, 30_000] {
            let (mut reader, writer) = io::pipe().unwrap();
            let file = File::from(OwnedFd::from(writer));
            let stream = Stream { file, is_pipe: true, thread_lock: Arc::default() };
            let line = vec![b'x'; line_length];
            let mut line_count = 0;
            while stream.write(&line).is_ok() {
                line_count += 1;
            }
            drop(stream);

            assert!(line_count > 0);
            assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), line_count * line_length);
        }
    }

    #[test]
    fn part_of_a_line_can_be_taken_back_from_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut output = Output::open(&Destination::Path(file.path().into())).unwrap();
        output.write(b"whole\nhal").unwrap();
        output.take_back(3).unwrap();
        output.write(b"next\n").unwrap();
        assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "whole\nnext\n");
    }
}
