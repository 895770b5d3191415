//! One request to a peer over HTTP/1, with Pingora's session parsing the response.
//!
//! A `HEAD` request and a request to upgrade start here, because both change where the response ends, so the
//! session must see them. Any other request starts in `direct.rs`, which hands the connection over if the response
//! needs the session, as a body in chunks does.
//!
//! A streamed body does not go through the session, which cannot read while one of its writes is blocked.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A *frame* is a piece of the
//! response's body.

use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::Stream;
use pingora::protocols::http::v1::client::HttpSession;
use pingora::{Error, ErrorType, Result};

use super::connect::Timeouts;
use super::pool::{ConnectionPool, PoolKey};
use super::request_framing::RequestFraming;
use super::reuse::Allowance;
use super::stream::UpstreamStream;
use crate::http::Frame;

/// The most reads of a response's body that are joined into one frame, and so into one write to the client.
/// A read is joined only if its data has already arrived.
const MAX_READS_PER_FRAME: usize = 4;

/// The pool of idle connections that a connection joins when its request is over, and its key in that pool.
#[derive(Clone, Copy)]
pub(super) struct PoolPlace {
    pub(super) pool: &'static ConnectionPool,
    pub(super) key: PoolKey,
    pub(super) allowance: Allowance,
}

/// The head of a request that goes through Pingora's session.
pub(super) struct Http1Head {
    pub(super) for_session: Box<RequestHeader>,
    /// The bytes to send instead, if `for_session` cannot hold the request's target. The session still needs
    /// its head, to find the end of the response.
    pub(super) replacement: Option<Bytes>,
}

/// A connection on which a request has been started.
pub(super) struct Http1Connection {
    session: HttpSession,
    /// `None` if the connection must be closed after this request.
    pool_place: Option<PoolPlace>,
    /// A read error that `read_frame` met when it already had data to return. The next call returns the
    /// error.
    deferred_error: Option<Box<Error>>,
    pub(super) timeouts: &'static Timeouts,
    pub(super) request_framing: RequestFraming,
    /// Whether the client has closed its side of an upgraded connection. As in nginx, that ends both sides.
    is_tunnel_closed: bool,
}

impl Http1Connection {
    /// Creates the connection for a request whose head has already been written to `stream`, or
    /// that [`Http1Connection::write_head`] will start.
    ///
    /// The connection is boxed because Pingora's session is large, and would be copied at every move.
    #[inline]
    pub(super) fn new(
        stream: Stream,
        pool_place: Option<PoolPlace>,
        timeouts: &'static Timeouts,
    ) -> Box<Http1Connection> {
        let session = HttpSession::new(UpstreamStream::for_request(stream));
        let mut connection = Box::new(Http1Connection {
            session,
            pool_place,
            deferred_error: None,
            timeouts,
            request_framing: RequestFraming::Length(0),
            is_tunnel_closed: false,
        });
        connection.session.read_timeout = Some(timeouts.read);
        connection.session.write_timeout = Some(timeouts.send);
        connection
    }

    /// Starts a request whose body, if it has one, will follow through [`Http1Connection::poll_write_body`].
    pub(super) async fn write_head(&mut self, head: Http1Head) -> Result<()> {
        if let Some(replacement) = head.replacement {
            UpstreamStream::replace_next_write(self.session.stream(), replacement);
        }
        self.request_framing = RequestFraming::of(&head.for_session.headers);
        self.session.write_request_header(head.for_session).await?;
        Ok(())
    }

    /// Returns the bytes to send for a chunk of the request's body. After an upgrade, the chunk is bytes of the
    /// new protocol.
    pub(super) fn encode_body(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        if self.is_upgraded() {
            self.request_framing = RequestFraming::Upgraded;
        }
        self.request_framing.encode(chunk, is_last)
    }

    /// Sends as much of `data`, which comes from `encode_body`, as the peer takes, and removes that from `data`.
    /// This is ready once all has been sent.
    pub(super) fn poll_write_body(
        &mut self,
        context: &mut Context<'_>,
        data: &mut Bytes,
        is_last: bool,
    ) -> Poll<Result<()>> {
        let written = ready!(UpstreamStream::poll_write_past_session(self.session.stream(), context, data));
        self.is_tunnel_closed = is_last && self.is_upgraded();
        Poll::Ready(
            written.map_err(|cause| Error::because(ErrorType::WriteError, "while sending the body", cause)),
        )
    }

    /// Reads the head of the next response, which may be an interim one. Cancelling the call loses no data.
    pub(super) async fn read_head(&mut self) -> Result<Box<ResponseHeader>> {
        let mut head = self.session.read_resp_header_parts().await?;
        for (name, value) in UpstreamStream::take_withheld_headers(self.session.stream()) {
            head.append_header(name, value)?;
        }
        Ok(head)
    }

    /// Reads the next frame of the response's body. Cancelling the call loses no data.
    pub(super) async fn read_frame(&mut self) -> Result<Frame> {
        if let Some(error) = self.deferred_error.take() {
            return Err(error);
        }
        if self.session.is_body_done() || self.is_tunnel_closed {
            return Ok(Frame::Last(Bytes::new()));
        }
        let first = self.session.read_body_ref().await?.unwrap_or_default();
        let mut data = BytesMut::with_capacity(first.len() * MAX_READS_PER_FRAME);
        data.extend_from_slice(first);

        for _ in 1..MAX_READS_PER_FRAME {
            if self.session.is_body_done() {
                break;
            }
            match self.session.read_body_ref().now_or_never() {
                Some(Ok(more)) => data.extend_from_slice(more.unwrap_or_default()),
                Some(Err(error)) => {
                    self.deferred_error = Some(error);
                    return Ok(Frame::Data(data.freeze()));
                }
                None => break,
            }
        }
        let data = data.freeze();
        Ok(if self.session.is_body_done() { Frame::Last(data) } else { Frame::Data(data) })
    }

    /// Returns whether the request that was sent asks to switch protocols.
    pub(super) fn asked_for_upgrade(&self) -> bool {
        self.session.is_upgrade_req()
    }

    /// Returns whether the peer has agreed to switch protocols.
    pub(super) fn is_upgraded(&self) -> bool {
        self.session.was_upgraded()
    }

    /// Returns the connection to the pool if both sides allow that, and otherwise closes it. The request and
    /// the response must both be complete.
    pub(super) async fn release(mut self: Box<Self>, now: Instant) {
        let Some(PoolPlace { pool, key, allowance }) = self.pool_place else { return };
        // This applies the `Connection` and `Keep-Alive` headers, which decide whether `reuse` gives the
        // stream back.
        self.session.respect_keepalive();
        if let Some(stream) = self.session.reuse().await {
            pool.put(key, stream, allowance, now);
        }
    }
}
