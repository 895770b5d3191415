//! `X-Accel-Redirect`, with which an upstream has the proxy answer from another location.

use http::{HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode;
use pingora::Result;
use pingora::http::ResponseHeader;

use crate::http::{Action, Redirect, Response, is_safe_path};

pub(super) const X_ACCEL_REDIRECT: HeaderName = HeaderName::from_static("x-accel-redirect");

/// The upstream's headers that the other location's response gets, as in nginx.
const KEPT_HEADERS: [&str; 6] =
    ["Accept-Ranges", "Cache-Control", "Content-Disposition", "Content-Type", "Expires", "Set-Cookie"];

/// Returns what to do about a response with `head`, whose `X-Accel-Redirect` is `target`.
pub(super) fn follow(target: &HeaderValue, head: &ResponseHeader) -> Result<Action> {
    let Some(redirect) = parse(target.as_bytes()) else {
        log::error!("an upstream's X-Accel-Redirect is not a path, or has a \"..\" segment or a NUL");
        return Response::for_status(StatusCode::NOT_FOUND).map(Action::Respond);
    };
    let mut headers = Vec::new();
    for name in KEPT_HEADERS {
        headers.extend(head.headers.get_all(name).into_iter().map(|value| (name, value.clone())));
    }
    Ok(Action::Redirect(redirect.with_response_headers(headers)))
}

/// Parses `@NAME`, or an encoded path with an optional query.
pub(super) fn parse(target: &[u8]) -> Option<Redirect> {
    if target.starts_with(b"@") {
        return Some(Redirect::parse(target));
    }
    let mut parts = target.splitn(2, |&byte| byte == b'?');
    let path: Vec<u8> = percent_decode(parts.next()?).collect();
    let is_safe = path.starts_with(b"/") && is_safe_path(&path);
    is_safe.then(|| Redirect::to_uri(&path, parts.next()).as_get())
}
