//! The body of an upstream's response, which the proxy's request pipeline reads piece by piece and sends to
//! the client.
//!
//! Once the proxy has chosen to pass a response's head (its status and headers) to the client, the request
//! cannot be retried. A failure in the body is logged, and ends the response early.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. A *frame* is a piece of the body, or
//! its trailers. An `Exchange` is the request in progress at the peer.

use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::http::ResponseHeader;
use pingora::{Error, Result};
use shmeter_pingora::request::failure::gateway_status;

use super::exchange::Exchange;
use super::load::LoadGuard;
use super::retry::log_failure;
use crate::http::{BodySource, Frame, Request, Response};
use crate::net::{Address, Pipe};

/// Creates the response for a final (not interim 1xx) `head`, which arrived at `now` from the peer at
/// `address`.
///
/// A short response has usually arrived whole along with its head. Its connection then returns to the pool at
/// once, and the response needs no `BodySource` to supply further frames. The exception is a peer that
/// answered before it had the request's whole body, which may still have to be sent.
pub(super) async fn into_response(
    request: &mut Request,
    head: Box<ResponseHeader>,
    mut exchange: Exchange,
    address: Address,
    load: LoadGuard,
    now: Instant,
) -> Response {
    let (first_frame, early_error) = match exchange.try_read_frame() {
        Some(Ok(frame)) => (frame, None),
        // The client still gets the head, and then sees the response end early.
        Some(Err(error)) => (Frame::Data(Bytes::new()), Some(error)),
        None => (Frame::Data(Bytes::new()), None),
    };
    record_data(request, &first_frame);
    if first_frame.is_end() {
        record_end(request, &first_frame, now);
        if !exchange.is_uploading() {
            exchange.release(now).await;
            return Response::proxied(head, first_frame, None);
        }
    }
    let is_accepted = head.status.as_u16() < 300;
    let has_ended = first_frame.is_end();
    let source = UpstreamBody { exchange, address, _load: load, early_error, is_accepted, has_ended };
    Response::proxied(head, first_frame, Some(Box::new(source)))
}

/// The rest of a response that is still arriving, or of a request that is still being sent.
struct UpstreamBody {
    exchange: Exchange,
    /// The peer, for the error log.
    address: Address,
    /// Counts the request as in progress at the peer.
    _load: LoadGuard,
    /// An error in the body that came before the head had been sent to the client. The first call of
    /// `next_frame` returns it.
    early_error: Option<Box<Error>>,
    /// Whether the response's status accepts the request. A peer that has refused or redirected the request may
    /// never read the rest of its body.
    is_accepted: bool,
    /// Whether the response has been read to its end. Nothing reads the body that `proxy_method` fetches for a
    /// client's `HEAD`.
    has_ended: bool,
}

impl UpstreamBody {
    fn record_failure(&self, request: &mut Request, error: &Error) {
        request.info.end_attempt(Some(error), Instant::now());
        // Only a failure that the peer caused has a gateway status (502 or 504).
        if gateway_status(error).is_some() {
            log_failure(request.info.upstream(), self.address, request, error);
        }
    }
}

#[async_trait]
impl BodySource for UpstreamBody {
    async fn next_frame(&mut self, request: &mut Request) -> Result<Frame> {
        let result: Result<Frame> = match self.early_error.take() {
            Some(error) => Err(error),
            None => self.exchange.read(request).await,
        };
        if let Ok(frame) = &result {
            record_data(request, frame);
        }
        match &result {
            Ok(frame) if frame.is_end() => {
                self.has_ended = true;
                record_end(request, frame, Instant::now());
            }
            Ok(_) => {}
            Err(error) => self.record_failure(request, error),
        }
        result
    }

    fn can_splice(&self) -> bool {
        self.early_error.is_none() && self.exchange.can_splice()
    }

    async fn next_spliced(&mut self, request: &mut Request) -> Result<Option<Pipe>> {
        let result: Result<Option<Pipe>> = self.exchange.read(request).await;
        match &result {
            Ok(Some(pipe)) => request.info.record_upstream_data(pipe.length()),
            Ok(None) => {}
            Err(error) => self.record_failure(request, error),
        }
        result
    }

    fn outlives_client(&self) -> bool {
        self.exchange.ignores_client_abort
    }

    async fn finish(mut self: Box<Self>, request: &mut Request) -> Result<()> {
        if !self.has_ended {
            return Ok(());
        }
        if self.is_accepted {
            self.exchange.finish_upload(request).await?;
        }
        self.exchange.release(Instant::now()).await;
        Ok(())
    }
}

fn record_data(request: &mut Request, frame: &Frame) {
    if let Frame::Data(data) | Frame::Last(data) = frame {
        request.info.record_upstream_data(data.len());
    }
}

/// Records that the response ended with `last_frame` at `now`. That ends the *attempt*, which is one try of
/// the request at one peer.
fn record_end(request: &mut Request, last_frame: &Frame, now: Instant) {
    if let Frame::Trailers(trailers) = last_frame {
        request.info.record_trailers(trailers, request.thread.recorder.upstream_headers());
    }
    request.info.end_attempt(None, now);
}
