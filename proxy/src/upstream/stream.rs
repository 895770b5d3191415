//! The wrapper through which Pingora's HTTP/1 session reads and writes a connection to an upstream server.
//!
//! The wrapper gets round five limits of that session, and passes all other bytes through untouched.
//!
//! - **The session parses at most 256 headers.** Of a longer head, it gets only the headers that say where
//!   the response ends and whether the connection stays open. The others wait in the wrapper for
//!   [`UpstreamStream::take_withheld_headers`].
//! - **The session takes a 101 for an upgrade only in HTTP/1.1.** Some simple servers say HTTP/1.0 in every
//!   response, so the wrapper corrects the version.
//! - **The session cannot hold every target that clients send**, such as one with `"` in its query. The
//!   wrapper can send another head in place of the one that the session writes.
//! - **The session cannot read while it waits to write.** The wrapper lets a request's body be written without
//!   the session.
//! - **The session keeps a buffer of 64 KiB for as long as a body lasts.** The wrapper frees that buffer's memory
//!   if the body arrives slowly.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use bytes::{Buf, Bytes, BytesMut};
use http::HeaderValue;
use parking_lot::Mutex;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID, UniqueIDType,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::{BufferTrimmer, PINGORA_MAX_HEADERS, head_length};

/// A head that is still incomplete at this size goes to the session as it is.
const MAX_HELD_BYTES: usize = 256 << 10;
/// The headers that the session acts on.
const SESSION_HEADERS: [&str; 4] = ["connection", "content-length", "keep-alive", "transfer-encoding"];

/// A header's name, as the server spelt it, and its value.
pub(super) type Header = (Bytes, HeaderValue);

/// A connection to an upstream server, as a Pingora session sees it.
#[derive(Debug)]
pub(super) struct UpstreamStream {
    /// Only [`UpstreamStream::poll_write_past_session`] takes the lock. The session has exclusive access.
    socket: Mutex<Stream>,
    // These are copied from the socket, so that asking for them takes no lock either.
    id: UniqueIDType,
    socket_digest: Option<Arc<SocketDigest>>,
    is_write_vectored: bool,
    /// Whether the next bytes from the server belong to the head of a response.
    expects_head: bool,
    /// The bytes that have been read from the socket, and that start with a head which is yet to be examined.
    held: BytesMut,
    /// The offset in `held` at which the search for the end of the head goes on.
    search_from: usize,
    /// The bytes that are ready for the session.
    released: Bytes,
    withheld_headers: Slot<Vec<Header>>,
    /// What is left to send in place of the session's next write.
    replacement_head: Slot<Bytes>,
    trimmer: BufferTrimmer,
}

/// A place for a value that is rarely there. The session lends out its stream only as a shared reference, so
/// the value needs a lock. The flag saves ordinary requests from taking that lock.
#[derive(Debug, Default)]
struct Slot<T> {
    value: Mutex<Option<T>>,
    is_filled: AtomicBool,
}

impl<T> Slot<T> {
    fn put(&self, value: T) {
        *self.value.lock() = Some(value);
        self.is_filled.store(true, Relaxed);
    }

    fn take(&self) -> Option<T> {
        if !self.is_filled.load(Relaxed) {
            return None;
        }
        self.is_filled.store(false, Relaxed);
        self.value.lock().take()
    }
}

impl UpstreamStream {
    /// Prepares a connection for one request. A connection that has been used before is already wrapped.
    pub(super) fn for_request(stream: Stream) -> Stream {
        let mut wrapped = if UpstreamStream::behind(&stream).is_some() {
            stream.into_any().downcast::<UpstreamStream>().expect("the type has just been checked")
        } else {
            Box::new(UpstreamStream::new(stream))
        };
        wrapped.expects_head = true;
        wrapped.trimmer = BufferTrimmer::new();
        wrapped
    }

    /// Wraps a connection from which the start of a response, `received`, has already been read.
    pub(super) fn with_received(socket: Stream, received: Bytes) -> Stream {
        Box::new(UpstreamStream { held: received.into(), ..UpstreamStream::new(socket) })
    }

    /// Returns an idle connection without its wrapper, if it has one.
    pub(super) fn unwrap(stream: Stream) -> Stream {
        if UpstreamStream::behind(&stream).is_none() {
            return stream;
        }
        let wrapped = stream.into_any().downcast::<UpstreamStream>().expect("the type has just been checked");
        wrapped.socket.into_inner()
    }

    fn new(socket: Stream) -> UpstreamStream {
        UpstreamStream {
            id: socket.id(),
            socket_digest: socket.get_socket_digest(),
            is_write_vectored: socket.is_write_vectored(),
            socket: Mutex::new(socket),
            expects_head: false,
            held: BytesMut::new(),
            search_from: 0,
            released: Bytes::new(),
            withheld_headers: Slot::default(),
            replacement_head: Slot::default(),
            trimmer: BufferTrimmer::new(),
        }
    }

    /// Returns the headers that `stream` has left out of the head that the session has just read.
    pub(super) fn take_withheld_headers(stream: &Stream) -> Vec<Header> {
        let wrapper = UpstreamStream::behind(stream);
        wrapper.and_then(|wrapper| wrapper.withheld_headers.take()).unwrap_or_default()
    }

    /// Writes `data` to a `stream` that a session owns, and removes what has been written from `data`. This is
    /// ready once all has been written and flushed.
    pub(super) fn poll_write_past_session(
        stream: &Stream,
        context: &mut Context<'_>,
        data: &mut Bytes,
    ) -> Poll<io::Result<()>> {
        let wrapper = UpstreamStream::behind(stream).ok_or(io::ErrorKind::Unsupported)?;
        let mut socket = wrapper.socket.lock();
        while !data.is_empty() {
            let written = ready!(Pin::new(&mut *socket).poll_write(context, data))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            data.advance(written);
        }
        Pin::new(&mut *socket).poll_flush(context)
    }

    /// Makes `stream` send `head` in place of the head that the session is about to write.
    pub(super) fn replace_next_write(stream: &Stream, head: Bytes) {
        if let Some(wrapper) = UpstreamStream::behind(stream) {
            wrapper.replacement_head.put(head);
        }
    }

    fn behind(stream: &Stream) -> Option<&UpstreamStream> {
        (**stream).as_any().downcast_ref()
    }

    /// Releases the head that `held` starts with, if that is whole. If the bytes cannot become a head, they
    /// are all released, for the session to refuse.
    fn examine_held_bytes(&mut self) {
        let Some(length) = head_length(&self.held, self.search_from) else {
            // The `\n\r\n` that ends a head may have begun in the last two bytes.
            self.search_from = self.held.len().saturating_sub(2);
            let may_become_head = self.held.iter().zip(b"HTTP/").all(|(byte, expected)| byte == expected);
            if !may_become_head || self.held.len() > MAX_HELD_BYTES {
                self.release_after(BytesMut::new());
            }
            return;
        };

        let mut head = self.held.split_to(length);
        self.search_from = 0;
        if head.starts_with(b"HTTP/1.0 101") {
            head[.."HTTP/1.1".len()].copy_from_slice(b"HTTP/1.1");
        }
        if has_too_many_lines(&head)
            && let Some((short_head, withheld)) = shorten(&head)
        {
            head = short_head;
            self.withheld_headers.put(withheld);
        }
        if is_informational(&head) && !head.starts_with(b"HTTP/1.1 101") {
            // Another head follows.
            self.released = head.freeze();
        } else {
            self.release_after(head);
        }
    }

    /// Releases `head` and then all the held bytes, and stops looking for heads.
    fn release_after(&mut self, mut head: BytesMut) {
        head.extend_from_slice(&std::mem::take(&mut self.held));
        self.released = head.freeze();
        self.search_from = 0;
        self.expects_head = false;
    }
}

/// Returns whether `bytes` start with the whole head of a final response that the session can take as it is.
fn starts_with_ordinary_head(bytes: &[u8]) -> bool {
    !is_informational(bytes)
        && head_length(bytes, 0).is_some_and(|length| !has_too_many_lines(&bytes[..length]))
}

/// Returns whether the status in `head` starts with 1.
fn is_informational(head: &[u8]) -> bool {
    head.get("HTTP/1.1 ".len()) == Some(&b'1')
}

fn has_too_many_lines(head: &[u8]) -> bool {
    // The shortest header is `a:` and a line feed, so the lines of most heads need not be counted.
    head.len() > 3 * PINGORA_MAX_HEADERS && memchr::memchr_iter(b'\n', head).count() > PINGORA_MAX_HEADERS
}

/// Splits `head` into a head for the session, and the remaining headers. Returns `None` if it is malformed.
fn shorten(head: &[u8]) -> Option<(BytesMut, Vec<Header>)> {
    let (status_line, header_lines) = head.split_at(memchr::memchr(b'\n', head)? + 1);
    let mut slots = vec![httparse::EMPTY_HEADER; memchr::memchr_iter(b'\n', header_lines).count()];
    let Ok(httparse::Status::Complete((_, headers))) = httparse::parse_headers(header_lines, &mut slots)
    else {
        return None;
    };

    let mut short_head = BytesMut::from(status_line);
    let mut withheld = Vec::new();
    for header in headers {
        if SESSION_HEADERS.iter().any(|name| name.eq_ignore_ascii_case(header.name)) {
            short_head.extend_from_slice(&[header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        } else {
            let value = HeaderValue::from_bytes(header.value).ok()?;
            withheld.push((Bytes::copy_from_slice(header.name.as_bytes()), value));
        }
    }
    short_head.extend_from_slice(b"\r\n");
    Some((short_head, withheld))
}

impl AsyncRead for UpstreamStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        loop {
            if this.released.is_empty() && !this.held.is_empty() {
                this.examine_held_bytes();
            }
            if !this.released.is_empty() {
                let length = this.released.len().min(output.remaining());
                output.put_slice(&this.released.split_to(length));
                return Poll::Ready(Ok(()));
            }
            if !this.expects_head {
                return this.trimmer.poll_read(this.socket.get_mut(), context, output);
            }

            let start = output.filled().len();
            let read = ready!(Pin::new(this.socket.get_mut()).poll_read(context, output));
            let received = &output.filled()[start..];
            if this.held.is_empty() && (received.is_empty() || starts_with_ordinary_head(received)) {
                this.expects_head = false;
                return Poll::Ready(read);
            }
            if received.is_empty() {
                // The connection has closed or failed within a head. The session gets the part that arrived,
                // and finds the connection closed at its next read.
                this.release_after(BytesMut::new());
            } else {
                this.held.extend_from_slice(received);
                output.set_filled(start);
            }
        }
    }
}

impl AsyncWrite for UpstreamStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = &mut *self;
        let Some(mut replacement) = this.replacement_head.take() else {
            return Pin::new(this.socket.get_mut()).poll_write(context, bytes);
        };
        while !replacement.is_empty() {
            let Poll::Ready(written) = Pin::new(this.socket.get_mut()).poll_write(context, &replacement)?
            else {
                this.replacement_head.put(replacement);
                return Poll::Pending;
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            replacement.advance(written);
        }
        // The session offers its whole head in one write, so all of that head is dropped here.
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.socket.get_mut()).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.is_write_vectored
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.socket.get_mut()).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.socket.get_mut()).poll_shutdown(context)
    }
}

// Pingora requires the traits below of every connection. A *digest* is Pingora's word for facts about a
// connection, such as its addresses. The proxy reads none of an upstream connection's timings.

#[async_trait]
impl Shutdown for UpstreamStream {
    async fn shutdown(&mut self) {
        Shutdown::shutdown(&mut **self.socket.get_mut()).await;
    }
}

impl UniqueID for UpstreamStream {
    fn id(&self) -> UniqueIDType {
        self.id
    }
}

impl GetSocketDigest for UpstreamStream {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        self.socket_digest.clone()
    }
}

impl GetTimingDigest for UpstreamStream {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for UpstreamStream {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl Ssl for UpstreamStream {}

impl Peek for UpstreamStream {}

#[cfg(test)]
mod tests {
    use pingora::protocols::http::v1::client::HttpSession;
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// Returns a session to which a server sends `response`, at most `read_size` bytes at a time, and closes.
    fn session_receiving(response: String, read_size: usize) -> HttpSession {
        let (mut server, socket) = tokio::io::duplex(read_size);
        tokio::spawn(async move { server.write_all(response.as_bytes()).await });
        HttpSession::new(UpstreamStream::for_request(Box::new(socket)))
    }

    #[tokio::test]
    async fn long_heads_arrive_whole_however_the_reads_split_them() {
        let hints = "Link: a\r\n".repeat(300);
        let cookies = "Set-Cookie: a\r\n".repeat(400);
        let response =
            format!("HTTP/1.1 103 A\r\n{hints}\r\nHTTP/1.1 200 B\r\n{cookies}Content-Length: 1\r\n\r\nx");
        for read_size in [1, 2, 3, 1000, 100_000] {
            let mut session = session_receiving(response.clone(), read_size);
            for (status, withheld) in [(103, 300), (200, 400)] {
                assert_eq!(session.read_resp_header_parts().await.unwrap().status, status);
                assert_eq!(UpstreamStream::take_withheld_headers(session.stream()).len(), withheld);
            }
            assert_eq!(session.read_body_bytes().await.unwrap().unwrap(), "x");
            assert!(session.is_body_done());
        }
    }

    #[tokio::test]
    async fn a_body_is_not_mistaken_for_a_head() {
        let body = format!("HTTP/1.0 101 A\r\n{}\r\n", "A: b\r\n".repeat(300));
        for read_size in [1, 19, 100_000] {
            let mut session = session_receiving(format!("HTTP/1.1 200 OK\r\n\r\n{body}"), read_size);
            session.read_resp_header_parts().await.unwrap();
            let mut received = Vec::new();
            while let Some(chunk) = session.read_body_bytes().await.unwrap() {
                received.extend_from_slice(&chunk);
            }
            assert_eq!(received, body.as_bytes());
        }
    }

    #[tokio::test]
    async fn a_chunk_arrives_whole_if_the_buffer_is_trimmed_within_its_size_line() {
        let (mut server, socket) = tokio::io::duplex(100_000);
        let mut session = HttpSession::new(UpstreamStream::for_request(Box::new(socket)));
        // The session keeps an unfinished size line in its buffer. This one is longer than a page.
        let extension = "x".repeat(6000);
        let start = format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5;{extension}");
        tokio::spawn(async move {
            server.write_all(start.as_bytes()).await.unwrap();
            tokio::time::sleep(BufferTrimmer::DELAY.mul_f32(1.2)).await;
            server.write_all(b"\r\nhello\r\n0\r\n\r\n").await.unwrap();
        });

        session.read_resp_header_parts().await.unwrap();
        let mut received = Vec::new();
        while let Some(chunk) = session.read_body_bytes().await.unwrap() {
            received.extend_from_slice(&chunk);
        }
        assert_eq!(received, b"hello");
    }

    #[tokio::test]
    async fn what_is_not_a_whole_head_is_an_error() {
        for response in ["", "HTTP/1.1 200 OK\r\nA: b", "SSH-2.0\r\n"] {
            assert!(session_receiving(response.into(), 4).read_resp_header_parts().await.is_err());
        }
    }
}
