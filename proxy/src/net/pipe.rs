//! *Splicing*: moving bytes from one socket to another through a pipe, so that the kernel need not copy them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use super::socket::Socket;

/// The most bytes that a [`Pipe`] holds. The kernel may take fewer.
pub(super) const MAX_PIPED_BYTES: usize = 1 << 20;
/// The most pipes that a process has. A pipe takes two descriptors, and a slow client keeps its pipe for long, so
/// without a limit many slow downloads would leave no descriptors for connections.
const MAX_PIPES: usize = 8;
/// The capacity of a pipe, which is four times Linux's default, so that a body takes fewer system calls. By default,
/// all of a user's pipes together may have 64 MiB.
const PIPE_CAPACITY: usize = 256 << 10;

static POOL: Mutex<Pool> = Mutex::new(Pool { empty: Vec::new(), open_count: 0 });

/// The pipes of this process.
struct Pool {
    /// The pipes that are not in use.
    empty: Vec<Ends>,
    /// How many pipes exist, in use or not.
    open_count: usize,
}

#[derive(Debug)]
struct Ends {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// Bytes that have left one socket, and are on their way to another.
#[derive(Debug)]
pub(crate) struct Pipe {
    /// Always `Some`, until `drop` takes the ends out.
    ends: Option<Ends>,
    length: usize,
}

impl Pipe {
    /// Waits until `socket` has bytes, and moves up to `limit` of them into a pipe.
    ///
    /// Returns `None` if the caller must use an ordinary read instead, because no pipe is free or because the socket
    /// has given nothing, as it does at its end.
    pub(crate) fn poll_fill_from(
        socket: &Socket,
        context: &mut Context<'_>,
        limit: usize,
    ) -> Poll<io::Result<Option<Pipe>>> {
        socket.poll_read_with(context, |socket| {
            let Some(mut pipe) = Pipe::empty() else { return Ok(None) };
            pipe.length = move_bytes(socket, pipe.ends()?.writer.as_fd(), limit.min(MAX_PIPED_BYTES))?;
            Ok((pipe.length > 0).then_some(pipe))
        })
    }

    /// Returns how many bytes the pipe holds.
    pub(crate) fn length(&self) -> usize {
        self.length
    }

    /// Waits until `socket` takes bytes, moves up to `limit` of them there, and returns how many have moved.
    pub(super) fn poll_drain_to(
        &mut self,
        socket: &Socket,
        context: &mut Context<'_>,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        socket.poll_write_with(context, |socket| {
            let moved = move_bytes(self.ends()?.reader.as_fd(), socket, limit.min(self.length))?;
            self.length -= moved;
            Ok(moved)
        })
    }

    /// Takes a pipe from the pool, or else opens one if the limit allows that.
    fn empty() -> Option<Pipe> {
        let mut pool = POOL.lock();
        if pool.empty.is_empty() && pool.open_count < MAX_PIPES {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // This fails if the user has used up that allowance. A smaller pipe would be slower than copying.
            fcntl_setpipe_size(&writer, PIPE_CAPACITY).ok()?;
            pool.empty.push(Ends { reader, writer });
            pool.open_count += 1;
        }
        let ends = pool.empty.pop()?;
        Some(Pipe { ends: Some(ends), length: 0 })
    }

    fn ends(&self) -> io::Result<&Ends> {
        self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        if self.length == 0 {
            pool.empty.extend(self.ends.take());
        } else {
            // The pipe is closed, so that its bytes cannot reach another client.
            pool.open_count -= 1;
        }
    }
}

fn move_bytes(from: BorrowedFd<'_>, to: BorrowedFd<'_>, limit: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, limit, SpliceFlags::NONBLOCK)?)
}
