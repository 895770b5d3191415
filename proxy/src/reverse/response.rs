//! What changes in a response's head on its way to the client.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, LOCATION, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Version};
use pingora::Result;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use smallvec::SmallVec;

use super::headers::{items, repeated_length, value};
use crate::RequestInfo;
use crate::conf::location::{Action, Location};
use crate::conf::pass::Pass;
use crate::vars::Scope;

pub(super) fn prepare(
    response: &mut ResponseHeader,
    location: &Location,
    session: &ServerSession,
    trace: &RequestInfo,
) -> Result<()> {
    let (is_upgrade, is_for_http10) =
        (response.status == 101, session.req_header().version == Version::HTTP_10);
    if !is_upgrade {
        // The version is that of one connection, and under HTTP/1.0 a client would not expect chunks.
        response.set_version(Version::HTTP_11);
    }
    // One look at each header costs less than looking for each that matters.
    let (mut dropped, mut redirect) = (SmallVec::<[HeaderName; 4]>::new(), None);
    for (name, text) in &response.headers {
        if name == CONNECTION && !is_upgrade {
            dropped.extend(named_by(text));
        } else if name == LOCATION {
            redirect = own_redirect(text, location, trace);
        }
        let is_dropped = match name.as_str() {
            "keep-alive" => !is_upgrade,
            // Without it, the body ends where the connection does.
            "transfer-encoding" => is_for_http10,
            // These are for an nginx in front of the server, and may name paths that clients must not know.
            other => other.starts_with("x-accel-"),
        };
        if is_dropped || location.settings.hide_headers.contains(name) {
            dropped.push(name.clone());
        }
    }
    if let Some(length) = repeated_length(&response.headers) {
        response.insert_header(CONTENT_LENGTH, length)?;
    }
    if let Some(target) = redirect {
        response.insert_header(LOCATION, target)?;
    }
    dropped.iter().for_each(|name| drop(response.remove_header(name)));
    add_headers(response, location, session, trace)
}

/// The headers that a server's `Connection` says are about that connection alone.
fn named_by(connection: &HeaderValue) -> impl Iterator<Item = HeaderName> {
    items(connection.as_bytes())
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .filter(|name| name != CONTENT_LENGTH && name != TRANSFER_ENCODING)
}

/// A redirect to the upstream by its own name, which clients cannot reach, as one to this location.
fn own_redirect(target: &HeaderValue, location: &Location, trace: &RequestInfo) -> Option<HeaderValue> {
    let Action::Proxy(Pass { uri, dial, .. }) = &location.action else { return None };
    let (theirs, ours) = uri.as_deref().map_or(("/", "/"), |uri| (uri, &location.pattern));
    let strip = |text, start: &str| <[u8]>::strip_prefix(text, start.as_bytes());
    let rest = [if dial.is_tls { "https://" } else { "http://" }, trace.upstream(), theirs]
        .into_iter()
        .try_fold(target.as_bytes(), strip)?;
    let path = [ours.as_bytes(), rest].concat();
    // A browser would read what follows two slashes as another host.
    (!matches!(path[..], [b'/', b'/' | b'\\', ..])).then(|| value(&path))
}

/// Applies `add_header`.
pub(super) fn add_headers(
    response: &mut ResponseHeader,
    location: &Location,
    session: &ServerSession,
    trace: &RequestInfo,
) -> Result<()> {
    let is_success = matches!(response.status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308);
    let wanted = location.settings.add_headers.iter().filter(|header| is_success || header.always);
    let scope = Scope::new(session, trace).sending(response);
    let added: Vec<(Bytes, HeaderValue)> = (wanted.map(|header| (header, header.value.render(&scope))))
        .filter(|(_, text)| !text.is_empty())
        .map(|(header, text)| (header.spelling.clone(), value(&text)))
        .collect();
    added.into_iter().try_for_each(|(name, value)| response.append_header(name, value).map(drop))
}
