//! One request to a peer over HTTP/2, which is one stream of a connection.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A *frame* here is a piece of the
//! response's body, or its trailers.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use http::Version;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::{Error, ErrorType, Result};
use tokio::time::timeout;

use super::connect::Timeouts;
use super::http2_pool::Lease;
use crate::http::Frame;

/// A stream of an HTTP/2 connection. Dropping the stream cancels the request if that is unfinished.
pub(super) struct Http2Stream {
    request_body: SendStream<Bytes>,
    response: Response,
    pub(super) timeouts: &'static Timeouts,
    /// The stream's hold on its connection. This field is the last, so that the stream has been cancelled by
    /// the time that the connection is idle.
    lease: Arc<Lease>,
}

/// The part of the response that comes next.
enum Response {
    Head(ResponseFuture),
    Body(RecvStream),
}

impl Http2Stream {
    /// Starts a request on the leased connection. `ends_request` is set for a request that has no body.
    pub(super) fn start(
        lease: Arc<Lease>,
        head: RequestHeader,
        ends_request: bool,
        timeouts: &'static Timeouts,
    ) -> Result<Box<Http2Stream>> {
        let mut request = http::Request::from_parts(head.into(), ());
        *request.version_mut() = Version::HTTP_2;
        let (response, request_body) = match lease.sender().send_request(request, ends_request) {
            Ok(stream) => stream,
            Err(cause) => {
                // The connection may have closed, or have used up its stream ids.
                lease.retire();
                // The peer has seen none of the request, so it can be sent again.
                let mut error = Error::because(ErrorType::H2Error, "while starting a stream", cause);
                error.set_retry(true);
                return Err(error);
            }
        };
        Ok(Box::new(Http2Stream { request_body, response: Response::Head(response), timeouts, lease }))
    }

    /// Sends as much of `data` as the peer's flow control allows, and removes that from `data`. This is ready
    /// once all has been sent.
    pub(super) fn poll_write_body(
        &mut self,
        context: &mut Context<'_>,
        data: &mut Bytes,
        is_last: bool,
    ) -> Poll<Result<()>> {
        let write_error = |cause| Error::because(ErrorType::WriteError, "while sending the body", cause);
        if data.is_empty() && is_last {
            self.request_body.send_data(Bytes::new(), true).map_err(write_error)?;
        }
        while !data.is_empty() {
            self.request_body.reserve_capacity(data.len());
            let capacity = match self.request_body.capacity() {
                0 => match ready!(self.request_body.poll_capacity(context)) {
                    Some(capacity) => capacity.map_err(write_error)?,
                    None => return Poll::Ready(Err(self.why_closed(context))),
                },
                capacity => capacity,
            };
            let part = data.split_to(capacity.min(data.len()));
            self.request_body.send_data(part, is_last && data.is_empty()).map_err(write_error)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Returns the error for a stream that takes no more of the request's body.
    fn why_closed(&mut self, context: &mut Context<'_>) -> Box<Error> {
        match self.request_body.poll_reset(context) {
            Poll::Ready(Ok(reason)) => {
                let mut error =
                    Error::because(ErrorType::H2Error, "while sending the body", h2::Error::from(reason));
                error.set_retry(reason == Reason::REFUSED_STREAM);
                error
            }
            Poll::Ready(Err(cause)) => Error::because(ErrorType::WriteError, "while sending the body", cause),
            Poll::Pending => Error::new(ErrorType::WriteError),
        }
    }

    /// Reads the head of the final response. Cancelling the call loses no data.
    pub(super) async fn read_head(&mut self) -> Result<Box<ResponseHeader>> {
        let Response::Head(response) = &mut self.response else {
            return Err(Error::new_in(ErrorType::InternalError));
        };
        let Ok(response) = timeout(self.timeouts.read, response).await else {
            return Err(self.time_out());
        };
        let (head, body) = response.map_err(head_error)?.into_parts();
        self.response = Response::Body(body);
        Ok(Box::new(head.into()))
    }

    /// Reads the next frame of the response's body. Cancelling the call loses no data.
    pub(super) async fn read_frame(&mut self) -> Result<Frame> {
        let Response::Body(body) = &mut self.response else {
            return Err(Error::new_in(ErrorType::InternalError));
        };
        let Ok(frame) = timeout(self.timeouts.read, read_data_or_trailers(body)).await else {
            return Err(self.time_out());
        };
        frame.map_err(|cause| Error::because(ErrorType::ReadError, "while reading the body", cause))
    }

    /// Keeps new requests off this stream's connection.
    pub(super) fn retire_connection(&self) {
        self.lease.retire();
    }

    /// Returns the error for a read that has timed out, after which the whole connection may be dead.
    fn time_out(&self) -> Box<Error> {
        self.retire_connection();
        Error::new(ErrorType::ReadTimedout)
    }
}

async fn read_data_or_trailers(body: &mut RecvStream) -> Result<Frame, h2::Error> {
    if let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        return Ok(if body.is_end_stream() { Frame::Last(data) } else { Frame::Data(data) });
    }
    Ok(match body.trailers().await? {
        Some(trailers) => Frame::Trailers(Box::new(trailers)),
        None => Frame::Last(Bytes::new()),
    })
}

/// Describes a failure that came before the head of the response, and marks it as one to retry if the peer has
/// said that it never began on the request.
fn head_error(cause: h2::Error) -> Box<Error> {
    let is_graceful_close = cause.is_go_away() && cause.reason() == Some(Reason::NO_ERROR);
    let is_refusal = cause.is_reset() && cause.reason() == Some(Reason::REFUSED_STREAM);
    let is_unprocessed = cause.is_remote() && (is_graceful_close || is_refusal);
    let kind = if cause.is_io() { ErrorType::ReadError } else { ErrorType::H2Error };
    let mut error = Error::because(kind, "while reading the head", cause);
    error.set_retry(is_unprocessed);
    error
}
