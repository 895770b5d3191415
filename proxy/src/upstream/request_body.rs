//! Deciding where the body of the request to an upstream comes from, and reading the client's body first if that
//! is needed.
//!
//! A body that has been read stays with the request, in memory or in a file. It is then `$request_body`, and
//! can be sent again after an internal redirect. A request's *shape* is the facts about it that every attempt at
//! a server needs, such as whether it has a body.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Method, StatusCode};
use pingora::{Error, Result};

use super::body_file::{BodyFile, BodyFileMode};
use super::connect::Protocol;
use super::options::{Buffering, ForwardOptions, RequestOptions};
use super::request_shape::RequestShape;
use super::whole_body::{WholeBody, WholeBodyWriter};
use crate::http::{Request, status_error};

/// A body of up to this size is read into memory by default, and sent with its head. A socket accepts this much at
/// once, so the write cannot be held up by a peer that answers without reading.
const MAX_SHORT_BODY: u64 = 16 << 10;
/// With `proxy_request_buffering on`, a longer body than this goes to a file.
const MAX_BODY_IN_MEMORY: usize = 64 << 10;
/// The same for a body that a module looks into. Such a body is read several times, so a file costs more.
pub(crate) const MAX_READ_AHEAD_IN_MEMORY: usize = 1 << 20;

/// The body of the request to an upstream.
pub(super) enum RequestBody {
    /// The client's body, passed on as it arrives.
    Streamed,
    /// The client's body, which is whole in the request's info.
    InMemory,
    /// The client's body, which is whole in a file.
    InFile(Arc<BodyFile>),
    /// A body that takes the place of the client's. It may be empty.
    Replaced(Vec<u8>),
}

/// The start of a streamed body, which was read before the first attempt. It is kept in the request's state.
#[derive(Clone)]
pub(super) struct BodyStart(pub(super) Bytes);

impl RequestBody {
    /// Reads as much of the client's body as must be read before connecting, and makes `shape` describe the body
    /// that will be sent.
    #[inline]
    pub(super) async fn prepare(
        request: &mut Request,
        forward_options: &ForwardOptions,
        shape: &mut RequestShape,
        protocol: Protocol,
    ) -> Result<RequestBody> {
        let options = &forward_options.request;
        // A client that sent `Expect` may be holding its body back, so its request is streamed.
        let is_short = (shape.is_empty
            || request.content_length().is_some_and(|length| length <= MAX_SHORT_BODY))
            && !shape.has_expectation;
        let is_unread = request.session.body_bytes_read() == 0;
        let is_ordinary = is_unread && options.body_file == BodyFileMode::Unnamed && !options.replaces_body();
        if is_ordinary && options.buffering == Buffering::Never && !shape.is_empty {
            start_streaming(request, forward_options, protocol).await?;
            return Box::pin(prepare_without_waiting(request, shape)).await;
        }
        if is_ordinary && is_short && allows_single_write(request, shape, protocol) {
            let mut body = Vec::new();
            request.read_whole_body(|chunk| body.extend_from_slice(&chunk)).await?;
            request.info.set_request_body(body);
            return Ok(RequestBody::InMemory);
        }
        if is_ordinary && options.buffering != Buffering::Always {
            start_streaming(request, forward_options, protocol).await?;
            return Ok(RequestBody::Streamed);
        }
        // The future of the rarer cases is boxed, so that its state does not enlarge every request's future.
        Box::pin(prepare_whole(request, options, shape)).await
    }

    /// Returns the body, if it is all in memory.
    pub(super) fn in_memory<'a>(&'a self, request: &'a Request) -> Option<&'a [u8]> {
        match self {
            RequestBody::InMemory => Some(request.info.request_body()),
            RequestBody::Replaced(body) => Some(body),
            RequestBody::Streamed | RequestBody::InFile(_) => None,
        }
    }

    /// Returns whether the head and the body can go out in one write.
    pub(super) fn fits_single_write(
        &self,
        request: &Request,
        shape: &RequestShape,
        protocol: Protocol,
    ) -> bool {
        let is_short = self.in_memory(request).is_some_and(|body| body.len() as u64 <= MAX_SHORT_BODY);
        is_short && allows_single_write(request, shape, protocol)
    }
}

/// Returns whether a short request can be written straight to the socket.
fn allows_single_write(request: &Request, shape: &RequestShape, protocol: Protocol) -> bool {
    protocol != Protocol::Http2 && !shape.changes_response_framing(request.head())
}

/// Prepares the client's session for streaming. This must precede any read, or the copy for retries would have a gap.
async fn start_streaming(request: &mut Request, options: &ForwardOptions, protocol: Protocol) -> Result<()> {
    // The proxy answers `Expect` itself, because a peer might never do so.
    request.send_continue().await?;
    // With no body to keep, Pingora would keep what the client sends after an upgrade.
    if request.session.is_body_empty() {
        return Ok(());
    }
    // With retry buffering, Pingora keeps the first 64 KiB of the body. That copy is of use only if the request
    // may be sent twice: if its method allows that, if an HTTP/2 peer refuses it without starting on it, or if
    // an error page passes it to another upstream.
    let may_retry = request.head().method.is_idempotent() || options.retry.conditions.resends_non_idempotent;
    if may_retry || protocol == Protocol::Http2 || request.has_error_pages() {
        request.session.enable_retry_buffering();
    }
    Ok(())
}

/// Takes a short body whole if it has already arrived, and otherwise prepares to stream it.
async fn prepare_without_waiting(request: &mut Request, shape: &mut RequestShape) -> Result<RequestBody> {
    let mut start = Vec::new();
    while start.len() as u64 <= MAX_SHORT_BODY {
        match request.read_awaited_body_chunk().now_or_never().transpose()? {
            Some(Some(chunk)) => start.extend_from_slice(&chunk),
            Some(None) => {
                shape.set_length(start.len() as u64);
                request.info.set_request_body(start);
                return Ok(RequestBody::InMemory);
            }
            None => break,
        }
    }
    if !start.is_empty() {
        request.info.state_mut().insert(BodyStart(start.into()));
    }
    Ok(RequestBody::Streamed)
}

/// Prepares a body that is buffered or replaced, or that an earlier location has already read.
pub(super) async fn prepare_whole(
    request: &mut Request,
    options: &RequestOptions,
    shape: &mut RequestShape,
) -> Result<RequestBody> {
    let wants_body = options.buffering == Buffering::Always || options.body_file != BodyFileMode::Unnamed;
    if !shape.is_empty && request.session.body_bytes_read() == 0 {
        request.send_continue().await?;
        if wants_body {
            store(request, options, MAX_BODY_IN_MEMORY).await?;
        }
    }

    if options.replaces_body() {
        discard_rest(request, shape).await?;
        let body =
            options.own_body.as_ref().map(|body| body.render(&request.scope()).to_vec()).unwrap_or_default();
        shape.set_length(body.len() as u64);
        return Ok(RequestBody::Replaced(body));
    }
    if let Some(file) = request.info.state().get::<Arc<BodyFile>>() {
        shape.set_length(file.length());
        return Ok(RequestBody::InFile(file.clone()));
    }
    let bytes_read = request.session.body_bytes_read();
    if bytes_read == request.info.request_body().len() {
        shape.set_length(bytes_read as u64);
        return Ok(RequestBody::InMemory);
    }

    // An earlier location has streamed some of the body to its own upstream.
    if request.session.get_retry_buffer().is_some_and(|start| start.len() == bytes_read) {
        return Ok(RequestBody::Streamed);
    }
    // An error page or an `X-Accel-Redirect` makes the request a `GET`, which needs no body.
    if matches!(request.head().method, Method::GET | Method::HEAD) {
        discard_rest(request, shape).await?;
        shape.set_length(0);
        return Ok(RequestBody::Replaced(Vec::new()));
    }
    Err(already_streamed())
}

/// Logs that a body is needed which has not been kept, and returns the error that ends the request with 502.
pub(super) fn already_streamed() -> Box<Error> {
    log::error!(
        "cannot proxy a request again, because its body has been streamed to another upstream; \
        use \"proxy_request_buffering on\""
    );
    status_error(StatusCode::BAD_GATEWAY)
}

async fn discard_rest(request: &mut Request, shape: &RequestShape) -> Result<()> {
    if shape.is_empty { Ok(()) } else { request.read_whole_body(drop).await }
}

/// Reads the client's whole body before the request is proxied, and keeps the body with the request. This does
/// nothing if reading has already begun.
pub(crate) async fn read_ahead(request: &mut Request, options: &RequestOptions) -> Result<()> {
    if request.session.is_body_empty() || request.session.body_bytes_read() > 0 {
        return Ok(());
    }
    if request.announces_oversized_body() {
        return Err(status_error(StatusCode::PAYLOAD_TOO_LARGE));
    }
    request.send_continue().await?;
    store(request, options, MAX_READ_AHEAD_IN_MEMORY).await
}

/// Returns the client's body, if it has been read to its end and kept.
pub(crate) fn kept_body(request: &Request) -> Option<WholeBody> {
    if let Some(file) = request.info.state().get::<Arc<BodyFile>>() {
        return Some(WholeBody::InFile(file.clone()));
    }
    let in_memory = request.info.request_body();
    (!in_memory.is_empty()).then(|| WholeBody::InMemory(Bytes::copy_from_slice(in_memory)))
}

/// Reads the client's whole body into the request's memory, or into a file if it is over `max_in_memory`.
async fn store(request: &mut Request, options: &RequestOptions, max_in_memory: usize) -> Result<()> {
    let mut writer = WholeBodyWriter::new(max_in_memory, options.body_file, options.body_folder.as_deref());
    while let Some(chunk) = request.read_awaited_body_chunk().await? {
        writer.append(&chunk).await?;
    }
    match writer.finish().await? {
        WholeBody::InMemory(data) => request.info.set_request_body(data.into()),
        WholeBody::InFile(file) => {
            request.info.state_mut().insert(file);
        }
    }
    Ok(())
}
