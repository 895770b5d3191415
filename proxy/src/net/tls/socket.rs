//! The socket as OpenSSL sees it, whose writes never wait.
//!
//! After a write has had to wait, OpenSSL must be given the same bytes again. Rust's async code makes no such
//! promise, because a write may be cancelled. So what the socket does not take at once is queued here, and
//! `TlsStream` does the waiting before it encrypts any more.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::Socket;

/// The most bytes that may be queued. Data never comes near this, but OpenSSL also answers some of the peer's
/// messages by itself, and the peer may not be reading those answers.
const MAX_QUEUED_BYTES: usize = 1 << 20;

/// A socket, with a queue of encrypted bytes to send.
#[derive(Debug)]
pub(super) struct QueuedSocket {
    pub(super) inner: Socket,
    /// This holds no memory while it is empty.
    queue: BytesMut,
    /// Whether writes are only queued, so that several records can be sent in one system call.
    is_batching: bool,
}

impl QueuedSocket {
    pub(super) fn new(inner: Socket) -> QueuedSocket {
        QueuedSocket { inner, queue: BytesMut::new(), is_batching: false }
    }

    /// Holds the following writes, of about `size` bytes in all, until the next [`Self::poll_send_queue`].
    pub(super) fn start_batch(&mut self, size: usize) {
        self.queue.reserve(size);
        self.is_batching = true;
    }

    /// Is ready if a read might not have to wait. Like a read, this sends the queued bytes.
    pub(super) fn poll_read_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let _ = self.poll_send_queue(context);
        self.inner.poll_read_ready(context)
    }

    /// Sends the queued bytes, and is ready once none are left.
    pub(super) fn poll_send_queue(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_batching = false;
        while !self.queue.is_empty() {
            let written = ready!(Pin::new(&mut self.inner).poll_write(context, &self.queue))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            if written == self.queue.len() {
                self.queue = BytesMut::new();
            } else {
                self.queue.advance(written);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for QueuedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // The peer may be waiting for the queued bytes, as in a handshake. If they cannot be sent, the next
        // write reports that, and what the peer has already sent can still be read.
        let _ = self.poll_send_queue(context);
        Pin::new(&mut self.inner).poll_read(context, output)
    }
}

impl AsyncWrite for QueuedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.queue.len() > MAX_QUEUED_BYTES {
            return Poll::Ready(Err(io::Error::other("the peer is not reading")));
        }
        let mut unsent = bytes;
        if self.queue.is_empty()
            && !self.is_batching
            && let Poll::Ready(written) = Pin::new(&mut self.inner).poll_write(context, bytes)?
        {
            unsent = &bytes[written..];
        }
        self.queue.extend_from_slice(unsent);
        Poll::Ready(Ok(bytes.len()))
    }

    /// Does nothing, because OpenSSL takes a flush that has to wait for an error.
    fn poll_flush(self: Pin<&mut Self>, _context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Does nothing, because `TlsStream` shuts the socket down itself, once the queue has been sent.
    fn poll_shutdown(self: Pin<&mut Self>, _context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
