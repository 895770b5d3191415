//! The wrapper through which Pingora's sessions read and write a client's connection.
//!
//! A *session* is Pingora's object for reading one request and writing its response. Every app that answers
//! requests uses sessions: the reverse proxy's pipeline, the admin server, and the Pingora `HttpProxy` around
//! a user's own proxy. The wrapper changes seven things about how an HTTP/1 session treats its connection.
//!
//! - **The session sees one request at a time.** While a proxy waits for the upstream, it has the session
//!   watch for the client leaving, and the session fails the request if more bytes arrive instead. So the
//!   bytes of a pipelined request are held back here until that request's turn. Likewise, bytes that follow a
//!   request to upgrade are held back until the response has agreed to the upgrade.
//! - **A connection with unread input outlives the session.** A session that is dropped closes its
//!   connection. With input unread, that would reset the connection, and the client could lose the response.
//!   So the wrapper hands such a connection back to the caller of `DownstreamStream::new`, which reads and
//!   discards the input before it closes the connection.
//! - **A response's head is sent together with the start of its body.** A session writes the two one after
//!   the other. The head (the status line and the headers) waits here for the next write, read or flush of
//!   the stream. That saves a system call and a packet, and unlike a buffered writer it needs no memory while
//!   the connection is idle.
//! - **The last response can share its packet with the connection's close.** See [`announce_close`].
//! - **A body in chunks can end with trailers.** A session cannot send any, so the wrapper can be given bytes to
//!   write in place of the session's last chunk.
//! - **A body can come from a pipe.** The wrapper then sends the pipe's bytes in place of those that the session
//!   writes. See `splice.rs`.
//! - **The connection can be aborted from outside**, after which reads and writes fail. A server does this to
//!   cut its open requests off.
//!
//! On an HTTP/2 connection, the wrapper also counts the errors that are sent to the client.

#[cfg(test)]
mod tests;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use async_trait::async_trait;
use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use pingora::protocols::http::ServerSession;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::tls::{SslDigest, TlsRef};
use pingora::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID, UniqueIDType,
};
use shmeter_pingora::plugin::Recorder;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::oneshot;

use super::buffer_trimmer::BufferTrimmer;
use super::connection_facts::{ConnectionFacts, OF_TASK, SharedFacts};
use super::http2_refusals::ErrorCounter;
use super::inspect::BodyLength;
use super::pipe::Pipe;
use super::socket::Socket;
use super::tls::TlsFacts;

/// How many bytes are read beyond the current request, in order to notice a client that leaves.
const MAX_READ_AHEAD: usize = 4096;
/// The size of each of those reads.
const READ_AHEAD_STEP: usize = 256;
/// The limit on a response's head and body together, above which the body is not copied to be sent with the
/// head.
const MAX_COMBINED_WRITE: usize = 16 << 10;
/// The room that is reserved after a response's head, so that adding a small body needs no second allocation.
const SMALL_BODY_ROOM: usize = 1024;

/// A client's connection, as a Pingora session sees it.
#[derive(Debug)]
pub(super) struct DownstreamStream {
    /// Always `Some`, until `drop` takes the socket out.
    inner: Option<Inner>,
    /// The bytes that have been read from the socket, and not yet given to a session.
    read_buffer: BytesMut,
    /// How many more bytes belong to the current request. `None` if only Pingora can tell where the request
    /// ends, as with a chunked body, an upgraded connection or HTTP/2.
    read_limit: Option<u64>,
    /// Whether the next write will be the head of a response.
    next_write_is_head: bool,
    /// The bytes that have been reported as written, and have not yet been written to the socket.
    write_buffer: BytesMut,
    /// What is written in place of the session's next write. The mutex is locked only to set this.
    last_chunk: Mutex<Option<Bytes>>,
    /// While this is set, the session's writes are placeholders for the pipe's bytes. The mutex is locked only to
    /// change this.
    pipe: Mutex<Option<Pipe>>,
    /// Whether the connection will be closed as soon as the current response has been written.
    is_closing: AtomicBool,
    /// Once this is set, every use of the socket fails.
    is_aborted: Arc<AtomicBool>,
    /// Set for an HTTP/2 connection whose errors are counted.
    http2_errors: Option<Box<ErrorCounter>>,
    /// Set for an upgraded connection, whose session keeps a large buffer for as long as the connection lasts.
    trimmer: Option<Box<BufferTrimmer>>,
    pub(super) facts: ConnectionFacts,
    /// Set if OpenSSL has done a handshake on the connection.
    pub(super) tls: Option<Arc<TlsFacts>>,
}

/// The parts of a [`DownstreamStream`] that its `drop` needs to own.
#[derive(Debug)]
struct Inner {
    /// The TCP or TLS connection.
    socket: Stream,
    /// Where the socket is sent if the client may still be sending when the stream is dropped.
    return_to: oneshot::Sender<Stream>,
}

impl ConnectionFacts {
    /// Returns the facts for `session`, which must be the request of the current task.
    pub(crate) fn of(session: &ServerSession) -> Option<ConnectionFacts> {
        match session.stream() {
            Some(stream) => Some(DownstreamStream::of(stream)?.facts),
            None => OF_TASK.try_with(|facts| facts.connection).ok(),
        }
    }

    /// Copies the facts of `session` for one of its subrequests.
    pub(crate) fn shared_by(session: &ServerSession) -> SharedFacts {
        let connection = ConnectionFacts::of(session).unwrap_or_else(ConnectionFacts::new);
        SharedFacts { connection, tls: TlsFacts::of(session) }
    }
}

impl TlsFacts {
    /// Returns the facts for `session`, which must be the request of the current task.
    pub(crate) fn of(session: &ServerSession) -> Option<Arc<TlsFacts>> {
        match session.stream() {
            Some(stream) => DownstreamStream::of(stream)?.tls.clone(),
            None => OF_TASK.try_with(|facts| facts.tls.clone()).ok()?,
        }
    }
}

impl DownstreamStream {
    /// Wraps `socket`. The returned receiver gets the socket back if the stream is dropped with input unread.
    pub(super) fn new(
        socket: Stream,
        is_aborted: Arc<AtomicBool>,
    ) -> (Box<DownstreamStream>, oneshot::Receiver<Stream>) {
        let (return_to, returned_socket) = oneshot::channel();
        let stream = Box::new(DownstreamStream {
            inner: Some(Inner { socket, return_to }),
            read_buffer: BytesMut::new(),
            read_limit: Some(0),
            next_write_is_head: false,
            write_buffer: BytesMut::new(),
            last_chunk: Mutex::new(None),
            pipe: Mutex::new(None),
            is_closing: AtomicBool::new(false),
            is_aborted,
            http2_errors: None,
            trimmer: None,
            facts: ConnectionFacts::new(),
            tls: None,
        });
        (stream, returned_socket)
    }

    /// Returns the wrapper that `stream` is, or `None` if `stream` is not a client's connection.
    pub(super) fn of(stream: &Stream) -> Option<&DownstreamStream> {
        (**stream).as_any().downcast_ref()
    }

    /// Returns whether the connection has no TLS.
    pub(super) fn is_plain_socket(&self) -> bool {
        self.inner.as_ref().is_some_and(|inner| Socket::of(&inner.socket).is_some())
    }

    /// Has the bytes of `pipe` sent in place of those that the session writes, until this is called with `None`.
    pub(super) fn write_from(&self, pipe: Option<Pipe>) {
        *self.pipe.lock() = pipe;
    }

    /// Returns the socket and the bytes that have been read ahead from it, or an error if the stream is
    /// aborted.
    pub(super) fn socket_and_buffer(&mut self) -> io::Result<(&mut Stream, &mut BytesMut)> {
        let socket = usable_socket(&mut self.inner, &self.is_aborted)?;
        Ok((socket, &mut self.read_buffer))
    }

    /// Prepares for a request whose head has been read. A session may then read `body_length` bytes, or any
    /// number if the length is unknown.
    pub(super) fn begin_request(&mut self, body_length: BodyLength) {
        self.read_limit = match body_length {
            BodyLength::Known(length) => Some(length),
            BodyLength::Unknown => None,
        };
        self.facts.request_count += 1;
        self.next_write_is_head = true;
    }

    /// Returns whether the current request has a body of known length that has not been read to its end.
    pub(super) fn has_unread_body(&self) -> bool {
        matches!(self.read_limit, Some(1..))
    }

    /// Notes that the current request has been read completely.
    pub(super) fn end_request(&mut self) {
        self.facts.is_pipelined = !self.read_buffer.is_empty();
        self.read_limit = Some(0);
    }

    /// Lets every byte through from now on, because HTTP/2 tells its requests apart by itself. The errors that
    /// are sent to the client are counted in `recorder`.
    pub(super) fn begin_http2(&mut self, recorder: Option<Arc<Recorder>>) {
        self.read_limit = None;
        self.next_write_is_head = false;
        self.http2_errors = recorder.map(|recorder| Box::new(ErrorCounter::new(recorder)));
    }

    /// Keeps the head of a response back, to be sent with whatever follows it.
    fn buffer_head(&mut self, head: &[u8]) {
        let is_upgrade = head.starts_with(b"HTTP/1.1 101");
        if is_upgrade {
            // Whatever the client sends from now on, or has sent early, belongs to the new protocol.
            self.read_limit = None;
            self.trimmer = Some(Box::new(BufferTrimmer::new()));
        }
        // Any other 1xx response is followed by another head.
        self.next_write_is_head = !is_upgrade && head.starts_with(b"HTTP/1.1 1");
        self.write_buffer.reserve(head.len() + SMALL_BODY_ROOM);
        self.write_buffer.extend_from_slice(head);
    }

    fn pinned_socket(&mut self) -> io::Result<Pin<&mut Stream>> {
        usable_socket(&mut self.inner, &self.is_aborted).map(Pin::new)
    }

    /// Writes the write buffer to the socket, and is ready once the buffer is empty.
    fn poll_write_buffer(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.write_buffer.is_empty() {
            let socket = usable_socket(&mut self.inner, &self.is_aborted)?;
            let written = if self.is_closing.load(Relaxed)
                && let Some(socket) = Socket::of(socket)
            {
                ready!(socket.poll_write_before_close(context, &self.write_buffer))?
            } else {
                ready!(Pin::new(socket).poll_write(context, &self.write_buffer))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            if written == self.write_buffer.len() {
                // Replacing the buffer frees its memory, which an idle connection should not keep.
                self.write_buffer = BytesMut::new();
            } else {
                self.write_buffer.advance(written);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Sends up to `limit` bytes from the pipe, after whatever is in the write buffer.
    fn poll_write_pipe(&mut self, context: &mut Context<'_>, limit: usize) -> Poll<io::Result<usize>> {
        ready!(self.poll_write_buffer(context))?;
        let socket = Socket::of(usable_socket(&mut self.inner, &self.is_aborted)?);
        match (self.pipe.get_mut(), socket) {
            (Some(pipe), Some(socket)) => pipe.poll_drain_to(socket, context, limit),
            _ => Poll::Ready(Err(io::ErrorKind::Unsupported.into())),
        }
    }

    /// Is ready only when the client has closed the connection. Whatever the client sends meanwhile is
    /// buffered.
    ///
    /// Once the buffer is full this stops reading, and so no longer notices a close.
    fn poll_client_close(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (socket, read_buffer) = self.socket_and_buffer()?;
        while read_buffer.len() < MAX_READ_AHEAD {
            let mut space = [0; READ_AHEAD_STEP];
            let mut received = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut *socket).poll_read(context, &mut received))?;
            if received.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            read_buffer.extend_from_slice(received.filled());
        }
        Poll::Pending
    }

    /// Counts up to `available` bytes against the read limit, and returns how many belong to the current
    /// request.
    fn take_from_read_limit(&mut self, available: usize) -> usize {
        let Some(limit) = &mut self.read_limit else {
            return available;
        };
        let allowed = (*limit).min(available as u64);
        *limit -= allowed;
        allowed as usize
    }
}

/// Has `last_chunk`, which may have trailers, written in place of the last chunk of a session's body. `stream` is
/// that session's, and the session's next write must be the one that ends the body.
pub(crate) fn replace_last_chunk(stream: &Stream, last_chunk: Bytes) {
    if let Some(stream) = DownstreamStream::of(stream) {
        *stream.last_chunk.lock() = Some(last_chunk);
    }
}

/// Tells `stream`, which is a session's, that it will be closed right after the response that is about to be
/// written. The kernel then sends a short response and the close in one packet.
pub(crate) fn announce_close(stream: &Stream) {
    if let Some(stream) = DownstreamStream::of(stream) {
        stream.is_closing.store(true, Relaxed);
    }
}

/// Gives `stream` back the `bytes` that a session has read beyond its request, so that they are read again as the
/// start of the next request. Returns `None` if `stream` is not a client's connection.
pub(crate) fn put_back(stream: Stream, mut bytes: BytesMut) -> Option<Stream> {
    let mut stream = stream.into_any().downcast::<DownstreamStream>().ok()?;
    bytes.extend_from_slice(&stream.read_buffer);
    stream.read_buffer = bytes;
    Some(stream)
}

/// Returns the socket unless the stream is aborted. This is not a method, so that callers can also borrow a
/// buffer.
fn usable_socket<'a>(inner: &'a mut Option<Inner>, is_aborted: &AtomicBool) -> io::Result<&'a mut Stream> {
    match inner {
        Some(inner) if !is_aborted.load(Relaxed) => Ok(&mut inner.socket),
        _ => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

impl Drop for DownstreamStream {
    fn drop(&mut self) {
        // A head may still be waiting for its body. `drop` cannot wait, so it makes one attempt to write the
        // head.
        let _ = self.poll_write_buffer(&mut Context::from_waker(Waker::noop()));

        let may_have_unread_input = self.read_limit != Some(0) || !self.read_buffer.is_empty();
        if may_have_unread_input
            && !self.is_aborted.load(Relaxed)
            && let Some(Inner { socket, return_to }) = self.inner.take()
        {
            // If the receiver has gone, the socket is simply closed.
            let _ = return_to.send(socket);
        }
    }
}

impl AsyncRead for DownstreamStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // A proxy that is waiting for the upstream reads from the client, to notice if the client leaves.
        // Writing here therefore sends a buffered response head at once if the upstream is slow to send the
        // body. The read goes ahead even if the write is pending.
        let _ = self.poll_write_buffer(context)?;

        if self.read_limit == Some(0) {
            return self.poll_client_close(context);
        }
        if !self.read_buffer.is_empty() {
            let available = self.read_buffer.len().min(output.remaining());
            let length = self.take_from_read_limit(available);
            output.put_slice(&self.read_buffer[..length]);
            self.read_buffer.advance(length);
            return Poll::Ready(Ok(()));
        }

        let this = &mut *self;
        if let Some(trimmer) = &mut this.trimmer {
            return trimmer.poll_read(usable_socket(&mut this.inner, &this.is_aborted)?, context, output);
        }

        let start = output.filled().len();
        ready!(self.pinned_socket()?.poll_read(context, output))?;
        let request_end = start + self.take_from_read_limit(output.filled().len() - start);
        if request_end < output.filled().len() {
            // The read went past this request, so the rest is kept for the next request.
            self.read_buffer.extend_from_slice(&output.filled()[request_end..]);
            output.set_filled(request_end);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for DownstreamStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.next_write_is_head {
            self.buffer_head(bytes);
            // While the request's body is still arriving, the next use of the stream may be a long way off.
            if self.read_limit != Some(0) {
                let _ = self.poll_write_buffer(context)?;
            }
            return Poll::Ready(Ok(bytes.len()));
        }

        if self.pipe.get_mut().is_some() {
            return self.poll_write_pipe(context, bytes.len());
        }

        if let Some(last_chunk) = self.last_chunk.get_mut().take() {
            // The session flushes the stream next, which sends these bytes.
            self.write_buffer.extend_from_slice(&last_chunk);
            return Poll::Ready(Ok(bytes.len()));
        }

        let buffered = self.write_buffer.len();
        if buffered > 0 && buffered + bytes.len() <= MAX_COMBINED_WRITE {
            self.write_buffer.extend_from_slice(bytes);
            // What the socket does not take now goes out with the next write, read or flush.
            let _ = self.poll_write_buffer(context)?;
            return Poll::Ready(Ok(bytes.len()));
        }

        ready!(self.poll_write_buffer(context))?;
        let written = ready!(self.pinned_socket()?.poll_write(context, bytes))?;
        if let Some(errors) = &mut self.http2_errors {
            errors.count_in(&[io::IoSlice::new(bytes)], written);
        }
        Poll::Ready(Ok(written))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.next_write_is_head
            && let Some(head) = slices.first()
        {
            return self.poll_write(context, head);
        }
        ready!(self.poll_write_buffer(context))?;
        let written = ready!(self.pinned_socket()?.poll_write_vectored(context, slices))?;
        if let Some(errors) = &mut self.http2_errors {
            errors.count_in(slices, written);
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.as_ref().is_some_and(|inner| inner.socket.is_write_vectored())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_buffer(context))?;
        self.pinned_socket()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_buffer(context))?;
        self.pinned_socket()?.poll_shutdown(context)
    }
}

// Pingora requires the traits below of every connection. A *digest* is Pingora's word for facts about a
// connection, such as its addresses or its TLS cipher.

#[async_trait]
impl Shutdown for DownstreamStream {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

impl UniqueID for DownstreamStream {
    fn id(&self) -> UniqueIDType {
        self.inner.as_ref().map_or(-1, |inner| inner.socket.id())
    }
}

impl GetSocketDigest for DownstreamStream {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        self.inner.as_ref()?.socket.get_socket_digest()
    }
}

impl GetTimingDigest for DownstreamStream {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for DownstreamStream {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        self.inner.as_ref()?.socket.get_proxy_digest()
    }
}

impl Ssl for DownstreamStream {
    fn get_ssl(&self) -> Option<&TlsRef> {
        self.inner.as_ref()?.socket.get_ssl()
    }

    fn get_ssl_digest(&self) -> Option<Arc<SslDigest>> {
        self.inner.as_ref()?.socket.get_ssl_digest()
    }
}

impl Peek for DownstreamStream {}
