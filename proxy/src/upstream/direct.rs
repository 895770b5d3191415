//! One request to a peer over HTTP/1, without Pingora's session for as long as that is possible.
//!
//! Most responses are *ordinary* (see `ordinary_head.rs`): a short head, and then as many bytes as `Content-Length`
//! says. Pingora's session would build such a head twice, and copy the body through a buffer of 64 KiB. So the
//! request is written here, and the first bytes of the response are read here. If those bytes are not an ordinary
//! head, the connection is handed over to the session (`http1.rs`), which reads the same bytes again.
//!
//! A `HEAD` request and a request to upgrade never come here, because both change where the response ends.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A *frame* is a piece of the response's
//! body.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use pingora::http::ResponseHeader;
use pingora::protocols::Stream;
use pingora::{Error, ErrorType, Result};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::connect::Timeouts;
use super::http1::{Http1Connection, PoolPlace};
use super::ordinary_head::{Details, OrdinaryHead};
use super::request_framing::RequestFraming;
use super::stream::UpstreamStream;
use crate::http::Frame;
use crate::net::{Pipe, Socket, poll_read_up_to};

/// The size of the read that gets the head, and with it the whole of a short body.
const FIRST_READ_SIZE: usize = 8 << 10;
/// The most bytes in a frame.
const MAX_FRAME_SIZE: u64 = 256 << 10;
/// A shorter rest of a body is cheaper to copy than to splice.
const MIN_SPLICED_BYTES: u64 = 32 << 10;

/// A connection whose response is ordinary, or has not begun.
pub(super) struct DirectConnection {
    /// Always `Some`, until the connection is handed over to the session.
    stream: Option<Stream>,
    /// `None` if the connection must be closed after this request.
    pool_place: Option<PoolPlace>,
    pub(super) timeouts: &'static Timeouts,
    /// How a streamed body of the request is delimited.
    pub(super) request_framing: RequestFraming,
    details: Details,
    /// The part of the body that arrived with the head, until it has been returned as a frame.
    body_start: Bytes,
    /// How many bytes of the body are still to be read from the stream.
    unread_length: u64,
}

/// The outcome of the first read of a response.
pub(super) enum FirstRead {
    Ordinary(Box<ResponseHeader>),
    /// The response is not ordinary, and this connection of Pingora's has taken over.
    HandedOver(Box<Http1Connection>),
}

impl DirectConnection {
    /// Creates the connection for one request.
    pub(super) fn new(
        stream: Stream,
        pool_place: Option<PoolPlace>,
        timeouts: &'static Timeouts,
        details: Details,
    ) -> Box<DirectConnection> {
        Box::new(DirectConnection {
            stream: Some(UpstreamStream::unwrap(stream)),
            pool_place,
            timeouts,
            request_framing: RequestFraming::Length(0),
            details,
            body_start: Bytes::new(),
            unread_length: 0,
        })
    }

    /// Writes a whole request, head and body.
    pub(super) async fn write_whole_request(&mut self, mut request: &[u8]) -> Result<()> {
        let time_limit = self.timeouts.send;
        let mut write = poll_fn(|context| self.poll_write(context, &mut request));
        // The write seldom has to wait, so it is tried first without a timer, which would cost a reading of the
        // clock.
        match (&mut write).now_or_never() {
            Some(outcome) => outcome,
            None => timeout(time_limit, write).await.map_err(|_| Error::new(ErrorType::WriteTimedout))?,
        }
    }

    /// Sends as much of `data` as the peer takes, and removes that from `data`. This is ready once all has been sent.
    pub(super) fn poll_write(&mut self, context: &mut Context<'_>, data: &mut impl Buf) -> Poll<Result<()>> {
        let written = ready!(poll_write_all(self.stream()?, context, data));
        Poll::Ready(written.map_err(|cause| Error::because(ErrorType::WriteError, "while sending", cause)))
    }

    /// Waits for the response to begin. Cancelling the call loses no data.
    pub(super) async fn read_head(&mut self) -> Result<FirstRead> {
        let received = self.wait_for(poll_read_up_to::<FIRST_READ_SIZE>).await?;
        if received.is_empty() {
            return Err(Error::new(ErrorType::ConnectionClosed));
        }
        let mut received = received.freeze();
        let Some(ordinary) = OrdinaryHead::parse(&received, self.details) else {
            return self.hand_over(received).map(FirstRead::HandedOver);
        };
        if ordinary.closes_connection {
            self.pool_place = None;
        }
        received.advance(ordinary.length);
        self.unread_length = ordinary.body_length;
        self.body_start = self.take_as_body(received);
        Ok(FirstRead::Ordinary(ordinary.head))
    }

    fn hand_over(&mut self, received: Bytes) -> Result<Box<Http1Connection>> {
        let stream = self.stream.take().ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
        let stream = UpstreamStream::with_received(stream, received);
        let mut connection = Http1Connection::new(stream, self.pool_place, self.timeouts);
        connection.request_framing = self.request_framing;
        Ok(connection)
    }

    /// Reads the next frame of the response's body. Cancelling the call loses no data.
    pub(super) async fn read_frame(&mut self) -> Result<Frame> {
        let mut data = std::mem::take(&mut self.body_start);
        if data.is_empty() && self.unread_length > 0 {
            // The extra byte shows if the peer sends more than it has announced.
            let size = self.unread_length.saturating_add(1).min(MAX_FRAME_SIZE) as usize;
            let received = self.wait_for(|stream, context| poll_read_frame(stream, context, size)).await?;
            if received.is_empty() {
                return Err(Error::new(ErrorType::ConnectionClosed));
            }
            data = self.take_as_body(received);
        }
        Ok(if self.unread_length == 0 { Frame::Last(data) } else { Frame::Data(data) })
    }

    /// Returns whether the next bytes of the body are worth splicing, and can be spliced.
    pub(super) fn can_splice(&self) -> bool {
        let is_plain_socket = self.stream.as_ref().and_then(Socket::of).is_some();
        is_plain_socket && self.body_start.is_empty() && self.unread_length >= MIN_SPLICED_BYTES
    }

    /// Moves the next bytes of the body into a pipe. Returns `None` if those bytes must be read as a frame instead.
    /// Cancelling the call loses no data.
    pub(super) async fn splice(&mut self) -> Result<Option<Pipe>> {
        let limit = usize::try_from(self.unread_length).unwrap_or(usize::MAX);
        let fill = |stream: &mut Stream, context: &mut Context<'_>| match Socket::of(stream) {
            Some(socket) => Pipe::poll_fill_from(socket, context, limit),
            None => Poll::Ready(Ok(None)),
        };
        let pipe = self.wait_for(fill).await?;
        if let Some(pipe) = &pipe {
            self.unread_length -= pipe.length() as u64;
        }
        Ok(pipe)
    }

    /// Returns the connection to the pool if both sides allow that, and otherwise closes it. The request and the
    /// response must both be complete.
    pub(super) fn release(self, now: Instant) {
        if let (Some(stream), Some(PoolPlace { pool, key, allowance })) = (self.stream, self.pool_place) {
            pool.put(key, stream, allowance, now);
        }
    }

    /// Counts `received` as read, and returns the part of it that belongs to the body.
    fn take_as_body(&mut self, mut received: Bytes) -> Bytes {
        if received.len() as u64 > self.unread_length {
            // On a connection that was used again, what else this peer sends could pass for the next response.
            log::warn!("an upstream server has sent more than its response's Content-Length");
            self.pool_place = None;
            received.truncate(self.unread_length as usize);
        }
        self.unread_length -= received.len() as u64;
        received
    }

    /// Polls `read` until it is ready, or until the read timeout runs out.
    async fn wait_for<T>(
        &mut self,
        mut read: impl FnMut(&mut Stream, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Result<T> {
        let time_limit = self.timeouts.read;
        let stream = self.stream()?;
        match timeout(time_limit, poll_fn(|context| read(stream, context))).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(cause)) => Err(Error::because(ErrorType::ReadError, "while reading the response", cause)),
            Err(_) => Err(Error::new(ErrorType::ReadTimedout)),
        }
    }

    fn stream(&mut self) -> Result<&mut Stream> {
        self.stream.as_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))
    }
}

/// Writes and flushes `data`, and removes what has been written from `data`.
fn poll_write_all(
    stream: &mut Stream,
    context: &mut Context<'_>,
    data: &mut impl Buf,
) -> Poll<io::Result<()>> {
    while data.has_remaining() {
        let written = if data.chunk().len() == data.remaining() {
            // A plain write costs the kernel less than a vectored one.
            let written = ready!(Pin::new(&mut *stream).poll_write(context, data.chunk()))?;
            data.advance(written);
            written
        } else {
            ready!(pin!(stream.write_buf(data)).poll(context))?
        };
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
    }
    Pin::new(stream).poll_flush(context)
}

/// Reads up to `size` bytes. The buffer is dropped if nothing has arrived, so a response that pauses holds none.
fn poll_read_frame(stream: &mut Stream, context: &mut Context<'_>, size: usize) -> Poll<io::Result<Bytes>> {
    let mut buffer = BytesMut::with_capacity(size);
    ready!(pin!(stream.read_buf(&mut buffer)).poll(context))?;
    Poll::Ready(Ok(buffer.freeze()))
}
