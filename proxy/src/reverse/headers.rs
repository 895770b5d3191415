//! What changes in a head on its way through.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, LOCATION, TE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use pingora::Result;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::authority::validate_request_authority;
use smallvec::SmallVec;

use crate::Trace;
use crate::conf::location::{Action, Location};
use crate::conf::pass::Pass;
use crate::conf::settings::{Header, UpstreamVersion};
use crate::net::target::{self, Target};
use crate::vars::{Scope, Text};

/// What is escaped when a decoded path goes back into a URI.
pub(super) const IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// `text` as a header's value. A decoded path can hold a line break, which goes back to its escape.
pub(super) fn value(text: &[u8]) -> HeaderValue {
    HeaderValue::from_bytes(text).unwrap_or_else(|_| {
        HeaderValue::try_from(percent_encode(text, CONTROLS).to_string())
            .unwrap_or(HeaderValue::from_static(""))
    })
}

/// The headers whose values are not empty.
fn render<'a>(headers: impl Iterator<Item = &'a Header>, scope: &Scope<'_>) -> Vec<(Bytes, HeaderValue)> {
    let rendered = headers.map(|header| (header, header.value.render(scope)));
    rendered
        .filter(|(_, text)| !text.is_empty())
        .map(|(header, text)| (header.spelling.clone(), value(&text)))
        .collect()
}

/// Whether all that a request says of its own connection is whether to keep it.
pub(super) fn is_plain(request: &RequestHeader) -> bool {
    let is_plain = |(name, value): (&HeaderName, &HeaderValue)| match name.as_str() {
        "connection" => {
            [&b"keep-alive"[..], b"close"].iter().any(|word| value.as_bytes().eq_ignore_ascii_case(word))
        }
        "expect" | "upgrade" | "transfer-encoding" | "trailer" | "keep-alive" | "http2-settings" => false,
        "proxy-connection" | "proxy-authenticate" | "proxy-authorization" => false,
        _ => true,
    };
    request.method != Method::CONNECT
        && request.raw_path().starts_with(b"/")
        && request.headers.iter().all(is_plain)
}

/// The head that goes to a server of HTTP/1 for a request that [`is_plain`].
pub(super) fn plain_request(location: &Location, scope: &Scope<'_>) -> Result<Box<RequestHeader>> {
    let original = scope.session.req_header();
    let mut request = Box::new(original.clone());
    request.set_version(Version::HTTP_11);
    for name in [CONNECTION, TE].iter().filter(|&name| original.headers.contains_key(name)) {
        request.remove_header(name);
    }
    prepare_request(&mut request, false, location, scope)?;
    if !location.settings.set_headers.is_empty() {
        validate_request_authority(&request).map_err(|error| error.into_in())?;
    }
    Ok(request)
}

pub(super) fn prepare_request(
    request: &mut RequestHeader,
    has_body: bool,
    location: &Location,
    scope: &Scope<'_>,
) -> Result<()> {
    let original = scope.session.req_header();
    let Target { whole, path, query } = Target::of(original);
    let Action::Proxy(Pass { uri, dial, .. }) = &location.action else { return Ok(()) };
    if let Some(uri) = uri {
        let path = target::normalize(path).unwrap_or_default();
        let mut rewritten = Text::from_slice(uri.as_bytes());
        let rest = path.get(location.pattern.len()..).unwrap_or_default();
        percent_encode(rest, IN_PATH).for_each(|piece| rewritten.extend_from_slice(piece.as_bytes()));
        append_query(&mut rewritten, query);
        request.set_raw_path(&rewritten)?;
    } else if whole.len() != original.raw_path().len() {
        request.set_raw_path(&[if whole.starts_with(b"/") { &b""[..] } else { b"/" }, whole].concat())?;
    } else if scope.session.is_http2() && dial.version != UpstreamVersion::Http2 {
        // This drops the authority, which Pingora would want the `Host` to be fit for.
        request.set_raw_path(whole)?;
    }

    // Many servers would take `X_User` or `X.User` for the `X-User` that a proxy in front vouches for.
    let doubtful: Vec<&HeaderName> = original
        .headers
        .keys()
        .filter(|name| name.as_str().bytes().any(|byte| matches!(byte, b'_' | b'.')))
        .collect();
    request.insert_header(HOST, value(scope.trace.upstream().as_bytes()))?;
    if original.headers.contains_key(EXPECT) {
        request.remove_header(&EXPECT);
    }
    if let Some(length) = repeated_length(&original.headers) {
        request.insert_header(CONTENT_LENGTH, length)?;
    }
    if dial.version != UpstreamVersion::Http2 {
        adapt_to_http1(request, has_body, dial.version, scope.session)?;
    }
    let set = &location.settings.set_headers;
    for name in doubtful.into_iter().chain(set.iter().map(|header| &header.name)) {
        request.remove_header(name);
    }
    for (name, value) in render(set.iter(), scope) {
        request.append_header(name, value)?;
    }
    if dial.version == UpstreamVersion::Http2 {
        // A conf may set these for its other locations, and HTTP/2 forbids them.
        for name in ["connection", "upgrade", "keep-alive", "proxy-connection"] {
            request.remove_header(name);
        }
    } else if !set.is_empty() && !request.headers.contains_key(HOST) {
        // HTTP/1.1 needs one, if only an empty one.
        request.insert_header(HOST, "")?;
    }
    Ok(())
}

/// The items of all the headers called `name`, each of which is a list with commas.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// Pingora lets a length through twice if both agree, and whoever is next might take that for none.
fn repeated_length(headers: &HeaderMap) -> Option<HeaderValue> {
    let mut lengths = items(headers, CONTENT_LENGTH);
    lengths.next().filter(|_| lengths.next().is_some()).map(value)
}

fn adapt_to_http1(
    request: &mut RequestHeader,
    has_body: bool,
    version: UpstreamVersion,
    session: &ServerSession,
) -> Result<()> {
    // HTTP/2 sends each cookie by itself, and HTTP/1 has room for only one such header.
    if session.is_http2() && request.headers.get_all(COOKIE).iter().nth(1).is_some() {
        let cookies: Vec<&[u8]> =
            session.req_header().headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        request.insert_header(COOKIE, value(&cookies.join(&b"; "[..])))?;
    }
    // HTTP/1.0 has neither upgrades nor bodies of unknown length.
    let has_length = !has_body || request.headers.contains_key(CONTENT_LENGTH);
    if version == UpstreamVersion::Http10 && has_length && !session.is_upgrade_req() {
        request.set_version(Version::HTTP_10);
        request.insert_header(CONNECTION, "close")?;
    }
    Ok(())
}

pub(super) fn append_query(uri: &mut Text, query: Option<&[u8]>) {
    if let Some(query) = query.filter(|query| !query.is_empty()) {
        uri.push(b'?');
        uri.extend_from_slice(query);
    }
}

pub(super) fn prepare_response(
    response: &mut ResponseHeader,
    location: &Location,
    session: &ServerSession,
    trace: &Trace,
) -> Result<()> {
    if response.status != 101 {
        remove_hop_by_hop(response);
        // The version is that of one connection too, and under HTTP/1.0 a client would not expect chunks.
        response.set_version(Version::HTTP_11);
    }
    if let Some(length) = repeated_length(&response.headers) {
        response.insert_header(CONTENT_LENGTH, length)?;
    }
    // Without it, the body ends where the connection does.
    if session.req_header().version == Version::HTTP_10 {
        response.remove_header(&TRANSFER_ENCODING);
    }
    for name in location.settings.hide_headers.iter() {
        response.remove_header(name);
    }
    if let Some(target) =
        response.headers.get(LOCATION).and_then(|target| own_redirect(target, location, trace))
    {
        response.insert_header(LOCATION, target)?;
    }
    add(response, location, session, trace)
}

/// Removes what an upstream says of its own connection.
fn remove_hop_by_hop(response: &mut ResponseHeader) {
    const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
    if response.headers.contains_key(KEEP_ALIVE) {
        response.remove_header(&KEEP_ALIVE);
    }
    let named: SmallVec<[HeaderName; 2]> = items(&response.headers, CONNECTION)
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    for name in named.iter().filter(|&name| name != CONTENT_LENGTH && name != TRANSFER_ENCODING) {
        response.remove_header(name);
    }
}

/// A redirect to the upstream by its own name, which clients cannot reach, as one to this location.
fn own_redirect(target: &HeaderValue, location: &Location, trace: &Trace) -> Option<HeaderValue> {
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
pub(super) fn add(
    response: &mut ResponseHeader,
    location: &Location,
    session: &ServerSession,
    trace: &Trace,
) -> Result<()> {
    let is_success = matches!(response.status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308);
    let wanted = location.settings.add_headers.iter().filter(|header| is_success || header.always);
    let added = render(wanted, &Scope::new(session, trace).sending(response));
    added.into_iter().try_for_each(|(name, value)| response.append_header(name, value).map(drop))
}
