//! Sending a response to the client. The response to every `Request` goes through this file, whether an
//! upstream or the proxy itself made it.
//!
//! The head passes through the location's filters and gets its framing (`Content-Length` or
//! `Transfer-Encoding`). Each filter may also supply a *body filter*, to transform this response's body.
//! Every *frame* of the body, which is a piece of data or the trailers, then passes through the body filters.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{Method, StatusCode, Version};
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::head::is_interim;
use shmeter_pingora::request::prepared::Refusal;

use super::filter::BodyFilter;
use super::request::Request;
use super::response::{CLOSE_WITHOUT_RESPONSE, Frame, Origin, Response, status_allows_body};

type BodyFilters = Vec<Box<dyn BodyFilter>>;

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
    run_header_filters(request, &mut head)?;
    request.session.write_response_header(head).await.map_err(|error| error.into_down())
}

async fn write_response(request: &mut Request, response: Response) -> Result<()> {
    let Response { mut head, first_frame, mut source, origin, .. } = response;
    let mut body_filters = run_header_filters(request, &mut head)?;
    finish_head(request, &mut head, origin)?;

    let mut frame = first_frame;
    if request.head().method == Method::HEAD {
        frame = Frame::Last(Bytes::new());
        body_filters.clear();
    }
    let has_no_body = body_filters.is_empty() && matches!(&frame, Frame::Last(data) if data.is_empty());
    write_head(&mut request.session, head, has_no_body).await.map_err(|error| error.into_down())?;

    if !has_no_body {
        while !frame.is_end() {
            write_frame(request, &mut body_filters, frame).await?;
            // The source supplies the frames after the first. A response whose first frame does not end the
            // body always has a source.
            let source = source.as_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
            frame = source.next_frame(request).await?;
        }
        write_frame(request, &mut body_filters, frame).await?;
    }
    request.info.record_completion();
    match source {
        Some(source) => source.finish(request).await,
        None => Ok(()),
    }
}

/// Passes `head` through the location's filters, and returns the body filters that those filters ask for.
fn run_header_filters(request: &Request, head: &mut ResponseHeader) -> Result<BodyFilters> {
    let mut body_filters = Vec::new();
    for filter in &request.settings.filters {
        body_filters.extend(filter.filter_head(request.scope(), head)?);
    }
    Ok(body_filters)
}

/// Makes the changes to a head that must follow the filters: the default `Content-Type`, and how the body
/// will be delimited. This also turns keep-alive off if `keepalive_timeout` is 0.
fn finish_head(request: &mut Request, head: &mut ResponseHeader, origin: Origin) -> Result<()> {
    if request.settings.keepalive_timeout.is_zero() {
        request.session.set_keepalive(None);
    }
    let allows_body = status_allows_body(head.status);
    if origin == Origin::Local && allows_body && !head.headers.contains_key(CONTENT_TYPE) {
        head.insert_header(CONTENT_TYPE, "text/plain")?;
    }
    // In HTTP/1.1, sending a body of unknown length in chunks lets the connection stay open. HTTP/1.0 has no
    // chunks, so such a body ends when the connection closes.
    let has_body = allows_body && request.head().method != Method::HEAD;
    let has_length = head.headers.keys().any(|name| name == CONTENT_LENGTH);
    if request.head().version == Version::HTTP_11 && has_body && !has_length {
        head.insert_header(TRANSFER_ENCODING, "chunked")?;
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

async fn write_frame(request: &mut Request, body_filters: &mut BodyFilters, frame: Frame) -> Result<()> {
    let is_last = frame.is_end();
    let (mut data, trailers) = match frame {
        Frame::Data(data) | Frame::Last(data) => (data, None),
        Frame::Trailers(trailers) => (Bytes::new(), Some(trailers)),
    };
    for filter in body_filters {
        data = filter.filter_chunk(&mut request.info, data, is_last)?;
    }

    let session = &mut request.session;
    let ends_with_data = is_last && trailers.is_none();
    session.write_response_body(data, ends_with_data).await.map_err(|error| error.into_down())?;
    if let Some(trailers) = trailers {
        session.write_response_trailers(*trailers).await.map_err(|error| error.into_down())?;
        session.finish_body().await.map_err(|error| error.into_down())?;
    }
    Ok(())
}
