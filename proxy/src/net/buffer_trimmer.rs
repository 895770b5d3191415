//! Freeing the memory behind the buffer into which a Pingora session reads a slow body.
//!
//! A session allocates 64 KiB to read a body, and keeps that until the body ends. A stream of events or a
//! WebSocket may last for hours, and use only the first few hundred bytes. The other pages still take memory if
//! they have ever been written, whether by one large message or before the allocator handed them out again.
//!
//! The session gives no access to its buffer, but it lends the buffer to each read. So while a read waits, the
//! buffer can be *trimmed*: its pages go back to the kernel, which supplies new ones when they are next written.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pingora::protocols::Stream;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Sleep, sleep};

/// A read of up to this many bytes is small. What such reads write is not worth trimming.
const SMALL_READ: usize = 4096;

/// Passes on the reads of one body, and trims their buffer when they have slowed down.
#[derive(Debug)]
pub(crate) struct BufferTrimmer {
    /// How many bytes at the start of the buffer may take memory.
    dirty_bytes: usize,
    /// Runs from the first wait after a large read.
    timer: Option<Pin<Box<Sleep>>>,
}

impl BufferTrimmer {
    /// A buffer is trimmed once it has had no large read for this long. Trimming a buffer that is about to be
    /// filled would only cost page faults.
    pub(crate) const DELAY: Duration = Duration::from_secs(1);

    /// Creates the trimmer for a new buffer, all of which may take memory.
    pub(crate) fn new() -> BufferTrimmer {
        BufferTrimmer { dirty_bytes: usize::MAX, timer: None }
    }

    /// Reads from `socket` into `buffer`.
    #[inline]
    pub(crate) fn poll_read(
        &mut self,
        socket: &mut Stream,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(socket).poll_read(context, buffer);
        if read.is_pending() {
            // The timer wakes the task, which then tries the read again.
            let _ = self.poll_trim(context, buffer);
        } else if buffer.filled().len() > SMALL_READ {
            self.dirty_bytes = self.dirty_bytes.max(buffer.filled().len());
            self.timer = None;
        }
        read
    }

    /// Trims the unfilled part of `buffer` once the delay is over. This is ready when there is nothing to trim.
    fn poll_trim(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<()> {
        let length = self.dirty_bytes.min(buffer.remaining());
        if length <= SMALL_READ {
            return Poll::Ready(());
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(BufferTrimmer::DELAY)));
        ready!(timer.as_mut().poll(context));
        self.timer = None;

        shmeter::shm::discard_pages(buffer.initialize_unfilled_to(length));
        self.dirty_bytes = 0;
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncWriteExt;

    use super::*;

    const OLD_BYTE: u8 = b'o';

    /// Has a read wait until the byte at `offset` in `buffer` has been cleared.
    async fn wait_for_trim(
        trimmer: &mut BufferTrimmer,
        socket: &mut Stream,
        buffer: &mut ReadBuf<'_>,
        offset: usize,
    ) {
        let trimmed = poll_fn(|context| {
            assert!(trimmer.poll_read(socket, context, buffer).is_pending());
            if buffer.initialized()[offset] == 0 { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::time::timeout(30 * BufferTrimmer::DELAY, trimmed).await.expect("the buffer is trimmed");
    }

    #[tokio::test]
    async fn a_waiting_read_trims_what_is_unfilled_and_again_after_a_large_read() {
        let (mut peer, socket) = tokio::io::duplex(1 << 20);
        let mut socket: Stream = Box::new(socket);
        let mut trimmer = BufferTrimmer::new();
        let mut memory = vec![OLD_BYTE; 1 << 20];
        let mut buffer = ReadBuf::new(&mut memory);
        buffer.advance(10_000);
        wait_for_trim(&mut trimmer, &mut socket, &mut buffer, 800_000).await;
        assert_eq!(buffer.filled(), [OLD_BYTE; 10_000]);

        let message = vec![b'm'; 500_000];
        peer.write_all(&message).await.unwrap();
        buffer.clear();
        poll_fn(|context| trimmer.poll_read(&mut socket, context, &mut buffer)).await.unwrap();
        assert_eq!(buffer.filled(), message);
        buffer.clear();
        wait_for_trim(&mut trimmer, &mut socket, &mut buffer, message.len() / 2).await;
    }
}
