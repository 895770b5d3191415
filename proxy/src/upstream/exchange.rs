//! Relaying one request and its response between the client and a peer, once the request's head has been
//! sent.
//!
//! A peer may answer before it has the whole request, and in a gRPC stream or a WebSocket both sides talk at
//! once. So whenever an [`Exchange`] waits for the response, it also passes on the request's body. Once that
//! body has been sent, the exchange watches for the client to leave instead.
//!
//! Every error says which side caused it, in its `esource`: `into_up` blames the peer, and `new_down` the
//! client.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. The *upload* is the passing on of the
//! request's body. A *frame* is a piece of the response's body, or its trailers.

use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use pingora::http::ResponseHeader;
use pingora::{Error, ErrorType, Result};

use super::http1::Http1Connection;
use super::http2::Http2Stream;
use crate::http::{Frame, Request};

/// The peer's end of an exchange.
pub(super) enum Transport {
    Http1(Box<Http1Connection>),
    Http2(Box<Http2Stream>),
}

impl Transport {
    async fn write_body(&mut self, chunk: Bytes, is_last: bool) -> Result<()> {
        let written = match self {
            Transport::Http1(connection) => connection.write_body(&chunk, is_last).await,
            Transport::Http2(stream) => stream.write_body(chunk, is_last).await,
        };
        written.map_err(|error| error.into_up())
    }
}

/// How far the request's body has been passed to the peer.
pub(super) enum Upload {
    InProgress,
    Finished,
    /// The peer has stopped taking the body. The peer may have sent a response first, such as a 413, so this
    /// error is reported only if reading the response fails too.
    Failed(Box<Error>),
}

/// A request in progress at one peer.
pub(super) struct Exchange {
    pub(super) transport: Transport,
    pub(super) upload: Upload,
}

/// A part of a response that an exchange can wait for: a head, or a frame of the body.
pub(super) trait ResponsePart: Sized + Send {
    /// Reads the part from the peer. Cancelling the future loses no data.
    fn read_from(transport: &mut Transport) -> impl Future<Output = Result<Self>> + Send;
}

impl ResponsePart for Box<ResponseHeader> {
    async fn read_from(transport: &mut Transport) -> Result<Self> {
        let head = match transport {
            Transport::Http1(connection) => connection.read_head().await,
            Transport::Http2(stream) => stream.read_head().await,
        };
        head.map_err(|error| error.into_up())
    }
}

impl ResponsePart for Frame {
    async fn read_from(transport: &mut Transport) -> Result<Self> {
        let frame = match transport {
            Transport::Http1(connection) => connection.read_frame().await,
            Transport::Http2(stream) => stream.read_frame().await,
        };
        frame.map_err(|error| error.into_up())
    }
}

impl Exchange {
    /// Waits for the next part of the response. Meanwhile this passes on the request's body, or watches for
    /// the client to leave.
    pub(super) async fn read<P: ResponsePart>(&mut self, request: &mut Request) -> Result<P> {
        // Most requests have no upload, and boxing the upload's future keeps this function's future small for
        // them.
        if self.is_uploading()
            && let Some(part) = Box::pin(self.read_while_uploading(request)).await?
        {
            return Ok(part);
        }
        let has_upload_failed = matches!(self.upload, Upload::Failed(_));
        let part = tokio::select! {
            biased;
            part = P::read_from(&mut self.transport) => part,
            // Watching for the client to leave reads from its connection, and takes any data for an error.
            // After a failed upload the rest of the body may still arrive, so the client is not watched.
            error = request.client_disconnected(), if !has_upload_failed => return Err(error),
        };
        part.map_err(|read_error| self.take_upload_error().unwrap_or(read_error))
    }

    /// Passes on the request's body until the next part of the response arrives. Returns `None` if the upload
    /// ends first.
    async fn read_while_uploading<P: ResponsePart>(&mut self, request: &mut Request) -> Result<Option<P>> {
        while self.is_uploading() {
            // If both are ready the choice is random, so that a busy direction cannot starve the other.
            let chunk = tokio::select! {
                part = P::read_from(&mut self.transport) => return part.map(Some),
                chunk = request.read_body_chunk() => chunk?,
            };
            self.upload_chunk(request, chunk).await?;
        }
        Ok(None)
    }

    /// Returns the next frame of the response's body if that has already arrived.
    pub(super) fn try_read_frame(&mut self) -> Option<Result<Frame>> {
        Frame::read_from(&mut self.transport).now_or_never()
    }

    /// Sends the start of the body again, if an earlier attempt to proxy this request has already read that
    /// part from the client.
    pub(super) async fn replay_body(&mut self, request: &mut Request) -> Result<()> {
        match request.session.get_retry_buffer() {
            // This write is not marked as the last. The upload goes on to find where the body ends.
            Some(consumed) => self.write_to_peer(request, consumed, false).await,
            None => Ok(()),
        }
    }

    /// Accepts a `101 Switching Protocols`, after which the request's and the response's bodies are the two
    /// directions of the new protocol. A 101 is the peer's error unless the client's request and the request
    /// that was sent to the peer both asked to upgrade.
    pub(super) fn accept_upgrade(&mut self, request: &mut Request) -> Result<()> {
        let connection = match &self.transport {
            Transport::Http1(connection)
                if connection.asked_for_upgrade() && request.session.is_upgrade_req() =>
            {
                connection
            }
            _ => return Err(Error::new_up(ErrorType::InvalidHTTPHeader)),
        };
        // The upload starts again, to carry the client's bytes of the new protocol.
        if connection.is_upgraded() && matches!(self.upload, Upload::Finished) {
            self.upload = Upload::InProgress;
        }
        // The client of a WebSocket may stay silent for as long as the server keeps talking.
        request.session.set_read_timeout(None);
        Ok(())
    }

    /// Returns whether some of the request's body is still to be passed on.
    pub(super) fn is_uploading(&self) -> bool {
        matches!(self.upload, Upload::InProgress)
    }

    /// Passes on the rest of the request's body, for a peer that answered before it had the whole request.
    pub(super) async fn finish_upload(&mut self, request: &mut Request) -> Result<()> {
        while self.is_uploading() {
            let chunk = request.read_body_chunk().await?;
            self.upload_chunk(request, chunk).await?;
        }
        Ok(())
    }

    /// Ends an exchange whose response was read to its end at `now`, and keeps the connection if it can be
    /// used again.
    pub(super) async fn release(self, now: Instant) {
        // An HTTP/2 stream gives its connection back when it is dropped.
        if let (Transport::Http1(connection), Upload::Finished) = (self.transport, self.upload) {
            connection.release(now).await;
        }
    }

    /// Passes on a chunk that has been read from the client. `None` is the end of the body.
    async fn upload_chunk(&mut self, request: &mut Request, chunk: Option<Bytes>) -> Result<()> {
        let is_last = chunk.is_none() || request.session.is_body_done();
        self.write_to_peer(request, chunk.unwrap_or_default(), is_last).await
    }

    /// Writes part of the request's body. This returns an error only if the client leaves. If the peer fails,
    /// the error is kept in `Upload::Failed`, and the result is `Ok`.
    async fn write_to_peer(&mut self, request: &mut Request, chunk: Bytes, is_last: bool) -> Result<()> {
        let write = self.transport.write_body(chunk, is_last);
        let written = match request.session.watch_h2_stream_close() {
            // An HTTP/2 stream that the client has reset holds part of its connection's flow-control window
            // until the request ends. So a reset ends the request at once, even if the write is blocked.
            Some(client_reset) => tokio::select! {
                biased;
                written = write => written,
                _ = client_reset => return Err(Error::new_down(ErrorType::H2Error)),
            },
            None => write.await,
        };
        match written {
            Ok(()) if is_last => self.upload = Upload::Finished,
            Ok(()) => {}
            Err(error) => self.upload = Upload::Failed(error),
        }
        Ok(())
    }

    fn take_upload_error(&mut self) -> Option<Box<Error>> {
        match std::mem::replace(&mut self.upload, Upload::Finished) {
            Upload::Failed(error) => Some(error),
            Upload::InProgress | Upload::Finished => None,
        }
    }
}
