//! Sending a response to the client. The response to every `Request` goes through this file, whether an
//! upstream or the proxy itself made it.
//!
//! The head passes through the location's filters and gets its framing (`Content-Length` or
//! `Transfer-Encoding`). Each filter may also supply a *body filter*, to transform this response's body.
//! `filtered_body.rs` sends a body that has such filters. A *frame* is a piece of the body, or its trailers.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{Method, StatusCode, Version};
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::head::is_interim;
use shmeter_pingora::request::prepared::Refusal;

use super::filter::BodyFilter;
use super::filtered_body::FilteredBody;
use super::request::Request;
use super::response::{BodySource, CLOSE_WITHOUT_RESPONSE, Frame, Origin, Response, status_allows_body};
use crate::net::{announce_close, can_splice_to, write_spliced};

type BodyFilters = Vec<Box<dyn BodyFilter>>;

/// The location setting of `chunked_transfer_encoding off`.
#[derive(Clone)]
pub(crate) struct NoChunks;

/// Sends the response that a handler has returned.
pub(super) async fn send_response(request: &mut Request, response: Response) -> Result<()> {
    // A local response is one that the proxy made itself, so nothing has read the request's body.
    if response.origin == Origin::Local {
        discard_request_body(request).await?;
    }
    write_response(request, response).await
}

/// Reads and drops the request's body, which lets the connection be used again, and counts the body in the
/// metrics. If the body cannot be read to its end, the connection is closed after the response.
async fn discard_request_body(request: &mut Request) -> Result<()> {
    // A client that sent `Expect` may or may not send its body now, so the proxy could not tell where the
    // next request starts.
    if request.has_expectation() || request.announces_oversized_body() {
        request.session.set_keepalive(None);
        return Ok(());
    }
    // An HTTP/2 client may wait for the response before it ends a body of unknown length, as in a gRPC stream.
    // Leaving that body unread costs only its own stream, and not the connection.
    if request.session.is_http2() && request.content_length().is_none() {
        return Ok(());
    }
    let too_large = ErrorType::HTTPStatus(StatusCode::PAYLOAD_TOO_LARGE.as_u16());
    match request.read_whole_body(drop).await {
        // As in nginx, the size of a body that nothing uses does not change the response.
        Err(error) if error.etype == too_large => {
            request.session.set_keepalive(None);
            Ok(())
        }
        outcome => outcome,
    }
}

/// Tells the client that its request has failed with `status`, unless a response has already begun. No
/// response is sent for `CLOSE_WITHOUT_RESPONSE` either, which is nginx's 444.
pub(super) async fn send_error(request: &mut Request, status: u16) {
    let has_responded = request.session.response_written().is_some_and(|head| !is_interim(head));
    let needs_response = Refusal::of(request.head()).is_none_or(|refusal| refusal.needs_response);
    if has_responded || !needs_response || status == CLOSE_WITHOUT_RESPONSE {
        reset_http2_stream(&mut request.session).await;
        return;
    }
    // The request's body may be half read, so the connection cannot be used again.
    request.session.set_keepalive(None);
    if let Ok(status) = StatusCode::from_u16(status)
        && let Ok(response) = Response::for_status(status)
    {
        // The request has failed already, so a failure to say so changes nothing.
        let _ = write_response(request, response).await;
    }
}

/// Tells an HTTP/2 client that its response will not be completed. Merely dropping the stream would send
/// `CANCEL`, which a gRPC client reports as if it had cancelled the call itself.
async fn reset_http2_stream(session: &mut ServerSession) {
    if let ServerSession::H2(stream) = session {
        // A reset discards the frames that are still queued, so the connection gets a turn to send them first.
        tokio::task::yield_now().await;
        stream.shutdown_with_reason(h2::Reason::INTERNAL_ERROR);
    }
}

/// Sends a 1xx response, such as `103 Early Hints`, ahead of the real response.
pub(crate) async fn send_interim(request: &mut Request, mut head: Box<ResponseHeader>) -> Result<()> {
    // A client of HTTP/1.0 would take an interim response for the final one.
    if request.head().version == Version::HTTP_10 {
        return Ok(());
    }
    run_header_filters(request, &mut head, Origin::Upstream)?;
    request.session.write_response_header(head).await.map_err(|error| error.into_down())
}

async fn write_response(request: &mut Request, response: Response) -> Result<()> {
    let Response { mut head, first_frame, mut source, origin, .. } = response;
    request.settle_route(Some(&head));
    let mut body_filters = run_header_filters(request, &mut head, origin)?;
    let has_trailers = body_filters.iter().any(|filter| filter.has_trailers());
    finish_head(request, &mut head, has_trailers)?;

    let mut frame = first_frame;
    if request.head().method == Method::HEAD {
        frame = Frame::Last(Bytes::new());
        body_filters.clear();
    }
    let is_sent_at_once = source.is_none() && body_filters.is_empty();
    if is_sent_at_once
        && let Some(session) = request.session.as_http1()
        && !session.will_keepalive()
    {
        announce_close(session.stream());
    }
    let has_no_body = body_filters.is_empty() && matches!(&frame, Frame::Last(data) if data.is_empty());
    let head_sent =
        write_head(&mut request.session, head, has_no_body).await.map_err(|error| error.into_down());

    if !body_filters.is_empty() {
        // Boxing keeps the filters' state out of the future of a response that has none.
        Box::pin(FilteredBody::new(request, body_filters, head_sent).send(frame, &mut source, origin))
            .await?;
    } else if has_no_body {
        head_sent?;
    } else {
        head_sent?;
        while !frame.is_end() {
            write_frame(&mut request.session, frame).await?;
            request.record_progress();
            // The source supplies the frames after the first. A response whose first frame does not end the
            // body always has a source.
            let source = source.as_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
            if source.can_splice() && can_splice_to(&request.session) {
                Box::pin(splice_body(request, &mut **source)).await?;
            }
            frame = source.next_frame(request).await?;
        }
        write_frame(&mut request.session, frame).await?;
    }
    request.info.record_completion();
    match source {
        Some(source) => source.finish(request).await,
        None => Ok(()),
    }
}

/// Sends the body from `source` without copying it, for as long as the source can supply it in that way.
async fn splice_body(request: &mut Request, source: &mut dyn BodySource) -> Result<()> {
    while source.can_splice()
        && let Some(pipe) = source.next_spliced(request).await?
    {
        write_spliced(&mut request.session, pipe).await?;
        request.record_progress();
    }
    Ok(())
}

/// Passes `head` through the location's filters, and returns the body filters that those filters ask for.
fn run_header_filters(request: &Request, head: &mut ResponseHeader, origin: Origin) -> Result<BodyFilters> {
    let mut body_filters = Vec::new();
    let mut awaits_default_type = origin == Origin::Local && status_allows_body(head.status);
    for filter in &request.settings.filters {
        if awaits_default_type && filter.needs_content_type() {
            set_default_type(head)?;
            awaits_default_type = false;
        }
        body_filters.extend(filter.filter_head(request.scope(), head)?);
    }
    if awaits_default_type {
        set_default_type(head)?;
    }
    Ok(body_filters)
}

fn set_default_type(head: &mut ResponseHeader) -> Result<()> {
    if !head.headers.contains_key(CONTENT_TYPE) {
        head.insert_header(CONTENT_TYPE, "text/plain")?;
    }
    Ok(())
}

/// Decides how the body will be delimited, which must follow the filters. This also applies the
/// `keepalive_*` directives.
fn finish_head(request: &mut Request, head: &mut ResponseHeader, has_trailers: bool) -> Result<()> {
    let limits = &request.settings.client_limits;
    if request.settings.keepalive_timeout.is_zero() || limits.ends_keep_alive(&request.session) {
        request.session.set_keepalive(None);
    } else if let Some(seconds) = limits.announced_timeout
        && request.session.as_http1().is_some_and(|session| session.will_keepalive())
    {
        head.insert_header("Keep-Alive", format!("timeout={seconds}"))?;
    }
    let has_body = status_allows_body(head.status) && request.head().method != Method::HEAD;
    let has_length = head.headers.keys().any(|name| name == CONTENT_LENGTH);
    if !has_body || (has_length && !has_trailers) {
        return Ok(());
    }
    // In HTTP/1.1, chunks let a body have trailers, or an unknown length with the connection staying open.
    // Without chunks, a body of unknown length ends when the connection closes.
    if request.head().version == Version::HTTP_11 && request.info.location_setting::<NoChunks>().is_none() {
        if has_length {
            head.remove_header(&CONTENT_LENGTH);
        }
        head.insert_header(TRANSFER_ENCODING, "chunked")?;
    } else if !has_length {
        request.session.set_keepalive(None);
    }
    Ok(())
}

/// Writes the head of a final response, as opposed to a 1xx. If `ends_response` is set, this also ends
/// the response.
async fn write_head(
    session: &mut ServerSession,
    head: Box<ResponseHeader>,
    ends_response: bool,
) -> Result<()> {
    // gRPC puts the status of a call that has no body in the head, and that head must itself end the stream.
    if let ServerSession::H2(stream) = session {
        return stream.write_response_header(head, ends_response);
    }
    session.write_response_header(head).await?;
    if ends_response {
        session.finish_body().await?;
    }
    Ok(())
}

pub(super) async fn write_frame(session: &mut ServerSession, frame: Frame) -> Result<()> {
    let is_last = frame.is_end();
    let (data, trailers) = match frame {
        Frame::Data(data) | Frame::Last(data) => (data, None),
        Frame::Trailers(trailers) => (Bytes::new(), Some(trailers)),
    };
    let ends_with_data = is_last && trailers.is_none();
    session.write_response_body(data, ends_with_data).await.map_err(|error| error.into_down())?;
    if let Some(trailers) = trailers {
        session.write_response_trailers(*trailers).await.map_err(|error| error.into_down())?;
        session.finish_body().await.map_err(|error| error.into_down())?;
    }
    Ok(())
}
