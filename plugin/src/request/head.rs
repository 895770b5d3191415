//! Reading a request's head, and finding the host, the client and the credentials in it.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST};
use http::{HeaderMap, Method, StatusCode};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;

use super::prepared::{PreparedHead, Refusal};
use super::target::split_authority;

/// Reads the head of the session's request, and returns whether the request is to be served. If it is not, the
/// client has been told, and the caller must drop the session.
pub async fn read_request(session: &mut ServerSession) -> bool {
    if !read_head(session).await {
        return false;
    }
    let Some(refusal) = Refusal::of(session.req_header()).cloned() else {
        return true;
    };
    Box::pin(refusal.send(session)).await;
    false
}

/// Reads the head of the session's request, and returns whether that worked. The head may be marked with a
/// [`Refusal`], which the caller must then act on.
///
/// After any failure, such as a malformed head or a timeout, this function tries to answer with 400 and then
/// shuts the connection down. The caller must drop the session.
pub async fn read_head(session: &mut ServerSession) -> bool {
    if matches!(session.read_request().await, Ok(true)) {
        if let Some(context) = session.take_connection_user_context() {
            PreparedHead::install(context, session);
        }
        return true;
    }
    // Boxing keeps the state of `respond_error` out of the future that every request carries. The allocation
    // matters little, because a connection gets here at most once. If the write fails, the client has left,
    // and there is nobody to tell.
    let _ = Box::pin(session.respond_error(400)).await;
    session.shutdown().await;
    false
}

/// Returns the host that a request names, without a port or a final dot. The host is empty if the request
/// names none, and `None` if it is malformed.
pub fn host(request: &RequestHeader) -> Option<&[u8]> {
    let authority = authority(request);
    let has_forbidden_byte = authority.iter().any(|&byte| byte <= b' ' || byte == b'/');
    let has_empty_label = authority.windows(2).any(|pair| pair == b"..");
    if has_forbidden_byte || has_empty_label {
        return None;
    }
    let host_end = if authority.starts_with(b"[") {
        memchr::memchr(b']', authority)? + 1
    } else {
        memchr::memchr(b':', authority).unwrap_or(authority.len())
    };
    let host = &authority[..host_end];
    Some(host.strip_suffix(b".").unwrap_or(host))
}

/// Returns the host, which may be followed by a port, from the first of these that the request has: an
/// absolute target, HTTP/2's `:authority`, or the `Host` header.
fn authority(request: &RequestHeader) -> &[u8] {
    if let (Some(authority), _) = split_authority(request.raw_path()) {
        return authority;
    }
    if let Some(host) = request.uri.host() {
        return host.as_bytes();
    }
    request.headers.get(HOST).map(|host| host.as_bytes()).unwrap_or_default()
}

/// Returns the address at the other end of the connection, which may be a load balancer's and not the
/// client's. An IPv4 address that arrived on an IPv6 socket is returned as IPv4.
pub fn peer_address(session: &ServerSession) -> Option<IpAddr> {
    let address = session.client_addr()?.as_inet()?;
    Some(address.ip().to_canonical())
}

/// Returns the credentials in the `Authorization` header, if the header uses `scheme`, such as `Bearer`.
pub fn credentials<'a>(request: &'a RequestHeader, scheme: &str) -> Option<&'a [u8]> {
    let header = request.headers.get(AUTHORIZATION)?.as_bytes();
    let (used_scheme, rest) = header.split_at_checked(scheme.len())?;
    if !used_scheme.eq_ignore_ascii_case(scheme.as_bytes()) {
        return None;
    }
    Some(rest.strip_prefix(b" ")?.trim_ascii())
}

/// Returns the decoded `NAME:PASSWORD` of a request that uses basic authentication.
pub fn basic_login(request: &RequestHeader) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(credentials(request, "Basic")?).ok()
}

/// Returns the length of the body that the client expects after the final `response`, if the head settles it.
pub(crate) fn promised_body_length(request: &RequestHeader, response: &ResponseHeader) -> Option<usize> {
    let has_no_body = matches!(response.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    if has_no_body || request.method == Method::HEAD {
        return Some(0);
    }
    response.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Returns the size in HTTP/1.1 of a head that has `headers`, and whose first line has `line_length` bytes.
pub fn head_length(line_length: usize, headers: &HeaderMap) -> usize {
    let lines = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    // The head ends with a blank line.
    line_length + lines.sum::<usize>() + "\r\n".len()
}

/// Returns the size of a response's head in HTTP/1.1.
pub(crate) fn response_head_length(response: &ResponseHeader) -> usize {
    // Every status has three digits, so 200 stands for any of them.
    let status_line = "HTTP/1.1 200 \r\n".len() + response.get_reason_phrase().map_or(0, str::len);
    head_length(status_line, &response.headers)
}

/// Returns whether `response` is a 1xx that the real response will follow. A 101 is final, because the
/// connection stops speaking HTTP after it.
#[inline]
pub fn is_interim(response: &ResponseHeader) -> bool {
    response.status.is_informational() && response.status != StatusCode::SWITCHING_PROTOCOLS
}
