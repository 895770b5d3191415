//! What changes in a request's head on its way to a server. It is worked out once, and then either made
//! to Pingora's copy of the head, or written out with the rest.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Method, Version};
use percent_encoding::percent_encode;
use pingora::Result;
use pingora::http::{HeaderNameVariant, RequestHeader};
use smallvec::SmallVec;

use super::headers::{IN_PATH, append_query, items, repeated_length, value};
use crate::conf::location::Location;
use crate::conf::pass::Pass;
use crate::conf::settings::{Header, UpstreamVersion};
use crate::net::target::{self, Target};
use crate::vars::{Scope, Text};

/// Whether all that a request says of its own connection is whether to keep it, and its method has no bearing
/// on where the response ends.
pub(super) fn is_plain(request: &RequestHeader) -> bool {
    let is_plain = |(name, value): (&HeaderName, &HeaderValue)| match name.as_str() {
        "connection" => {
            [&b"keep-alive"[..], b"close"].iter().any(|word| value.as_bytes().eq_ignore_ascii_case(word))
        }
        "expect" | "upgrade" | "transfer-encoding" | "trailer" | "keep-alive" | "http2-settings" => false,
        "proxy-connection" | "proxy-authenticate" | "proxy-authorization" => false,
        _ => true,
    };
    let target = request.raw_path();
    !matches!(request.method, Method::CONNECT | Method::HEAD)
        && target.starts_with(b"/")
        && target.iter().all(|&byte| byte > b' ')
        && request.headers.iter().all(is_plain)
}

/// Whether a location leaves a body's framing as it is.
pub(super) fn keeps_framing(set: &[Header]) -> bool {
    set.iter().all(|header| header.name != CONTENT_LENGTH && header.name != TRANSFER_ENCODING)
}

pub(super) struct Changes<'a> {
    scope: &'a Scope<'a>,
    original: &'a RequestHeader,
    /// By the conf.
    set: &'a [Header],
    target: Cow<'a, [u8]>,
    version: UpstreamVersion,
    /// What takes the place of several headers of the name.
    length: Option<HeaderValue>,
    cookie: Option<HeaderValue>,
}

impl<'a> Changes<'a> {
    /// `has_length` is whether the size of the body is known.
    pub(super) fn new(location: &'a Location, pass: &Pass, has_length: bool, scope: &'a Scope<'a>) -> Self {
        let (session, original) = (scope.session, scope.session.req_header());
        let version = match pass.dial.version {
            // HTTP/1.0 has neither upgrades nor bodies of unknown length.
            UpstreamVersion::Http10 if !has_length || session.is_upgrade_req() => UpstreamVersion::Http11,
            version => version,
        };
        // HTTP/2 sends each cookie by itself, and HTTP/1 has room for only one such header.
        let cookies = || original.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        let has_crumbs =
            session.is_http2() && version != UpstreamVersion::Http2 && cookies().nth(1).is_some();
        Changes {
            scope,
            original,
            set: &location.settings.set_headers,
            target: target_for(location, pass, original),
            version,
            length: repeated_length(&original.headers),
            cookie: has_crumbs.then(|| value(&cookies().collect::<Vec<&[u8]>>().join(&b"; "[..]))),
        }
    }

    fn sets(&self, name: &HeaderName) -> bool {
        self.set.iter().any(|header| header.name == name)
    }

    fn drops(&self, name: &HeaderName) -> bool {
        // Many servers would take `X_User` or `X.User` for the `X-User` that a proxy in front vouches for.
        name.as_str().bytes().any(|byte| matches!(byte, b'_' | b'.'))
            || name == HOST
            || name == EXPECT
            || name == CONTENT_LENGTH && self.length.is_some()
            || name == COOKIE && self.cookie.is_some()
            || name == CONNECTION && self.version == UpstreamVersion::Http10
            || self.sets(name)
    }

    /// Gives `add` the name and the value of each new header.
    fn additions(&self, mut add: impl FnMut(&[u8], &[u8])) {
        let is_http2 = self.version == UpstreamVersion::Http2;
        let own = [
            (HOST, "Host", Some(self.scope.trace.upstream().as_bytes())),
            (CONTENT_LENGTH, "Content-Length", self.length.as_ref().map(HeaderValue::as_bytes)),
            (COOKIE, "Cookie", self.cookie.as_ref().map(HeaderValue::as_bytes)),
            (CONNECTION, "Connection", (self.version == UpstreamVersion::Http10).then_some(b"close")),
        ];
        for (name, spelling, text) in own {
            text.filter(|_| !self.sets(&name)).into_iter().for_each(|text| add(spelling.as_bytes(), text));
        }
        for header in self.set {
            let text = header.value.render(self.scope);
            // A conf may set these for its other locations, and HTTP/2 forbids them.
            let is_forbidden = is_http2
                && matches!(
                    header.name.as_str(),
                    "connection" | "upgrade" | "keep-alive" | "proxy-connection"
                );
            // HTTP/1.1 needs a `Host`, if only an empty one.
            if !is_forbidden && (!text.is_empty() || header.name == HOST && !is_http2) {
                add(&header.spelling, value(&text).as_bytes());
            }
        }
    }

    /// `request` is Pingora's copy, from which it has taken what was about the client's connection.
    pub(super) fn apply(&self, request: &mut RequestHeader) -> Result<()> {
        // Setting the target drops HTTP/2's authority, which Pingora would want the `Host` to be fit for.
        if *self.target != *self.original.raw_path()
            || self.scope.session.is_http2() && self.version != UpstreamVersion::Http2
        {
            request.set_raw_path(&self.target)?;
        }
        if self.version == UpstreamVersion::Http10 {
            request.set_version(Version::HTTP_10);
        }
        let dropped: SmallVec<[HeaderName; 4]> =
            request.headers.keys().filter(|name| self.drops(name)).cloned().collect();
        dropped.iter().for_each(|name| drop(request.remove_header(name)));
        let mut added = Ok(true);
        self.additions(|name, text| {
            if added.is_ok() {
                added = request.append_header(Bytes::copy_from_slice(name), text);
            }
        });
        added.map(drop)
    }

    /// Writes the head of a request that [`is_plain`], and says whether it lets the connection stay open.
    pub(super) fn write(&self, out: &mut Vec<u8>) -> bool {
        let mut stays_open = self.version != UpstreamVersion::Http10;
        let version = if stays_open { b" HTTP/1.1\r\n" } else { b" HTTP/1.0\r\n" };
        out.extend_from_slice(self.original.method.as_str().as_bytes());
        out.push(b' ');
        out.extend_from_slice(&self.target);
        out.extend_from_slice(version);
        let mut line = |name: &[u8], text: &[u8]| {
            out.extend_from_slice(name);
            out.extend_from_slice(b": ");
            out.extend_from_slice(text);
            out.extend_from_slice(b"\r\n");
        };
        self.additions(|name, text| {
            line(name, text);
            if name.eq_ignore_ascii_case(b"connection") {
                stays_open &= !items(text).any(|item| item.eq_ignore_ascii_case(b"close"));
            }
        });
        // Pingora gives the names as they were spelt, in the order of the map.
        let mut names = self.original.headers.iter().map(|(name, _)| name);
        let _ = self.original.map(|spelling, text| {
            if names.next().is_some_and(|name| name != CONNECTION && name != TE && !self.drops(name)) {
                match spelling {
                    HeaderNameVariant::Case(spelling) => line(spelling.as_slice(), text.as_bytes()),
                    HeaderNameVariant::Titled(spelling) => line(spelling.as_bytes(), text.as_bytes()),
                }
            }
            Ok(())
        });
        out.extend_from_slice(b"\r\n");
        stays_open
    }
}

fn target_for<'a>(location: &Location, pass: &Pass, request: &'a RequestHeader) -> Cow<'a, [u8]> {
    let Target { whole, path, query } = Target::of(request);
    let Some(uri) = &pass.uri else {
        return if whole.starts_with(b"/") { whole.into() } else { [b"/", whole].concat().into() };
    };
    let (path, mut rewritten) =
        (target::normalize(path).unwrap_or_default(), Text::from_slice(uri.as_bytes()));
    let rest = path.get(location.pattern.len()..).unwrap_or_default();
    percent_encode(rest, IN_PATH).for_each(|piece| rewritten.extend_from_slice(piece.as_bytes()));
    append_query(&mut rewritten, query);
    rewritten.into_vec().into()
}
