//! One request to a peer over HTTP/2, which is one stream of a connection that other requests share.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A *frame* here is a piece of the
//! response's body, or its trailers.

use bytes::Bytes;
use pingora::connectors::http::v2::Connector;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::v2::client::Http2Session;
use pingora::upstreams::peer::{HttpPeer, Peer};
use pingora::{Error, ErrorType, Result};

use super::connect::Timeouts;
use crate::http::Frame;

/// A stream of an HTTP/2 connection. Dropping the stream cancels the request if that is unfinished, and gives
/// the connection back to Pingora's `Connector`, which pools the connections.
pub(super) struct Http2Stream {
    /// `None` only while the stream is being dropped.
    session: Option<Http2Session>,
    connector: &'static Connector,
    /// The peer's address and TLS settings, which are the connection's key in the connector's pool.
    peer: HttpPeer,
}

impl Http2Stream {
    pub(super) fn new(
        mut session: Http2Session,
        connector: &'static Connector,
        peer: HttpPeer,
        timeouts: &Timeouts,
    ) -> Http2Stream {
        session.read_timeout = Some(timeouts.read);
        session.write_timeout = Some(timeouts.send);
        Http2Stream { session: Some(session), connector, peer }
    }

    fn session(&mut self) -> Result<&mut Http2Session> {
        self.session.as_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))
    }

    /// Starts the request. `ends_request` is set for a request that has no body.
    pub(super) fn write_head(&mut self, head: Box<RequestHeader>, ends_request: bool) -> Result<()> {
        self.session()?.write_request_header(head, ends_request)
    }

    /// Sends a chunk of the request's body, waiting for the peer's flow control if need be.
    pub(super) async fn write_body(&mut self, chunk: Bytes, is_last: bool) -> Result<()> {
        if chunk.is_empty() && !is_last {
            return Ok(());
        }
        self.session()?.write_request_body(chunk, is_last).await
    }

    /// Reads the head of the response. Cancelling the call loses no data.
    pub(super) async fn read_head(&mut self) -> Result<Box<ResponseHeader>> {
        let session = self.session()?;
        let read = session.read_response_header().await;
        retire_connection_after_timeout(session, read)?;
        let head = session.response_header().ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
        Ok(Box::new(head.clone()))
    }

    /// Reads the next frame of the response's body. Cancelling the call loses no data.
    pub(super) async fn read_frame(&mut self) -> Result<Frame> {
        let session = self.session()?;
        let read = read_data_or_trailers(session).await;
        retire_connection_after_timeout(session, read)
    }
}

async fn read_data_or_trailers(session: &mut Http2Session) -> Result<Frame> {
    if let Some(data) = session.read_response_body().await? {
        let is_last = session.check_response_end_or_error()?;
        return Ok(if is_last { Frame::Last(data) } else { Frame::Data(data) });
    }
    Ok(match session.read_trailers().await? {
        Some(trailers) => Frame::Trailers(Box::new(trailers)),
        None => Frame::Last(Bytes::new()),
    })
}

/// Returns `read` unchanged. If the read has timed out, the whole connection may be dead, so this also keeps
/// new requests off the connection.
fn retire_connection_after_timeout<T>(session: &Http2Session, read: Result<T>) -> Result<T> {
    if read.as_ref().is_err_and(|error| error.etype == ErrorType::ReadTimedout) {
        session.conn.mark_shutdown();
    }
    read
}

impl Drop for Http2Stream {
    fn drop(&mut self) {
        // Releasing a connection spawns a task, which would panic if the thread's runtime had already gone.
        let has_runtime = tokio::runtime::Handle::try_current().is_ok();
        if has_runtime && let Some(session) = self.session.take() {
            self.connector.release_http_session(session, &self.peer, self.peer.idle_timeout());
        }
    }
}
