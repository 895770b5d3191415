//! Responses that the proxy makes itself.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, EXPECT, LOCATION};
use http::{Method, StatusCode, Version};
use percent_encoding::percent_encode;
use pingora::Result;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use tokio::time::timeout;

use super::{Ctx, check_body_size, headers, response, status_error};
use crate::net::is_interim;
use crate::net::target::Target;
use crate::vars::{Scope, Template, Text};

/// How long a client may leave a response unread, or a body unsent.
pub(super) const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
/// nginx's status for closing the connection without a word.
const HANG_UP: u16 = 444;

/// Carries out `return`.
pub(super) async fn as_written(
    session: &mut ServerSession,
    ctx: &Ctx,
    status: StatusCode,
    text: Option<&Template>,
) -> Result<()> {
    let text = text.map(|text| text.render(&Scope::new(session, &ctx.trace)));
    match (status.as_u16(), text) {
        (HANG_UP, None) => Err(status_error(HANG_UP)),
        (301..=303 | 307 | 308, Some(target)) => {
            answer(session, ctx, status, Some(&target), Bytes::new()).await
        }
        (_, Some(body)) => answer(session, ctx, status, None, Bytes::copy_from_slice(&body)).await,
        (_, None) => answer(session, ctx, status, None, explanation(status)).await,
    }
}

/// Redirects to the location's `pattern`, which is the request's path and a slash.
pub(super) async fn add_slash(session: &mut ServerSession, ctx: &Ctx, pattern: &str) -> Result<()> {
    let mut target: Text =
        percent_encode(pattern.as_bytes(), headers::IN_PATH).flat_map(str::bytes).collect();
    headers::append_query(&mut target, Target::of(session.req_header()).query);
    answer(session, ctx, StatusCode::MOVED_PERMANENTLY, Some(&target), Bytes::new()).await
}

pub(super) async fn status(session: &mut ServerSession, ctx: &Ctx, status: StatusCode) -> Result<()> {
    answer(session, ctx, status, None, explanation(status)).await
}

/// Answers `Expect: 100-continue`, which an upstream might never do.
pub(super) async fn invite_body(session: &mut ServerSession) -> Result<()> {
    let request = session.req_header();
    let expects = request
        .headers
        .get(EXPECT)
        .is_some_and(|expect| expect.as_bytes().eq_ignore_ascii_case(b"100-continue"));
    if expects && request.version == Version::HTTP_11 {
        session.set_close_on_response_before_downstream_finish(false);
        session.write_continue_response().await.map_err(|error| error.into_down())?;
        session.set_close_on_response_before_downstream_finish(true);
    }
    Ok(())
}

pub(super) fn is_unanswered(session: &ServerSession) -> bool {
    session.response_written().is_none_or(is_interim)
}

/// Tells the client of a failure if it still can. The connection closes after it.
pub(super) async fn failure(session: &mut ServerSession, ctx: &Ctx, status: u16) {
    session.set_keepalive(None);
    if let Ok(status) = StatusCode::from_u16(status)
        && status != HANG_UP
        && is_unanswered(session)
    {
        let _ = send(session, ctx, status, None, explanation(status)).await;
    }
}

fn explanation(status: StatusCode) -> Bytes {
    if status.as_u16() < 400 { Bytes::new() } else { format!("{status}\n").into() }
}

/// Gives `take` each piece of the request's body.
pub(super) async fn read_body(
    session: &mut ServerSession,
    ctx: &Ctx,
    mut take: impl FnMut(Bytes),
) -> Result<()> {
    while !session.is_body_done() {
        // Pingora's own read timeout is for HTTP/1 alone.
        let read = timeout(CLIENT_TIMEOUT, session.read_request_body()).await.or(Err(status_error(408)))?;
        let Some(piece) = read.map_err(|error| error.into_down())? else { break };
        check_body_size(session.body_bytes_read() as u64, &ctx.location()?.settings)?;
        take(piece);
    }
    Ok(())
}

/// Reads the request's body, so that it is counted and the connection can go on, and then replies.
async fn answer(
    session: &mut ServerSession,
    ctx: &Ctx,
    status: StatusCode,
    target: Option<&[u8]>,
    body: Bytes,
) -> Result<()> {
    if session.req_header().headers.contains_key(EXPECT) {
        session.set_keepalive(None);
    } else {
        read_body(session, ctx, drop).await?;
    }
    send(session, ctx, status, target, body).await.map_err(|error| error.into_down())
}

async fn send(
    session: &mut ServerSession,
    ctx: &Ctx,
    status: StatusCode,
    target: Option<&[u8]>,
    body: Bytes,
) -> Result<()> {
    let mut response = Box::new(ResponseHeader::build(status, None)?);
    let may_have_body = !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    if may_have_body {
        response.insert_header(CONTENT_LENGTH, body.len())?;
    }
    if let Some(target) = target {
        response.insert_header(LOCATION, headers::value(target))?;
    }
    if let Some(location) = ctx.location {
        response::add_headers(&mut response, location, session, &ctx.trace)?;
    }
    if may_have_body && !response.headers.contains_key(CONTENT_TYPE) {
        response.insert_header(CONTENT_TYPE, "text/plain")?;
    }
    let has_body = may_have_body && session.req_header().method != Method::HEAD;
    session.write_response_header(response).await?;
    session.write_response_body(if has_body { body } else { Bytes::new() }, true).await
}
