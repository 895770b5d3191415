//! The head of the request that goes to an upstream.
//!
//! The head is the client's, with these changes:
//!
//! - `Host` is the upstream's name, and the conf's `proxy_set_header`s replace the client's headers of the
//!   same names.
//! - Hop-by-hop headers, which concern only the client's connection, are left out.
//! - The framing (`Content-Length` or `Transfer-Encoding`) and the cookies are adapted to the upstream's
//!   version of HTTP.
//!
//! [`RequestHead::for_each_header`] is the one place that decides on the headers. The other methods only put
//! the result in the form that a transport needs.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, COOKIE, EXPECT, HOST, UPGRADE};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderName, HeaderValue, StatusCode, Uri, Version};
use pingora::http::{HeaderNameVariant, RequestHeader};
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::target;
use shmeter_pingora::vars::Scope;

use super::connect::Protocol;
use super::http1::Http1Head;
use super::options::RequestOptions;
use super::request_shape::RequestShape;
use crate::http::header::{header_value, list_items};
use crate::http::status_error;

/// The head for one attempt at sending the request. `scope` is a read-only view of the client's request.
/// `shape` has the facts about that request which are the same for every attempt, such as whether it has a
/// body. `target` is the path and query to ask for.
pub(super) struct RequestHead<'a> {
    scope: Scope<'a>,
    shape: &'a RequestShape,
    target: Cow<'a, [u8]>,
    /// The upstream's name, which is the default for `Host`.
    host: &'a str,
    options: &'a RequestOptions,
    protocol: Protocol,
    /// The one `Cookie` to send, if the client's cookies have to be joined.
    cookie: Option<HeaderValue>,
}

impl<'a> RequestHead<'a> {
    /// Creates the head for a connection that speaks `protocol`. `target` is the path and query to ask for.
    pub(super) fn new(
        scope: Scope<'a>,
        shape: &'a RequestShape,
        target: Cow<'a, [u8]>,
        host: &'a str,
        options: &'a RequestOptions,
        mut protocol: Protocol,
    ) -> Self {
        // HTTP/1.0 has neither chunks nor upgrades, so a request that needs one is sent as HTTP/1.1.
        if protocol == Protocol::Http10 && (shape.has_unknown_length() || shape.asks_for_upgrade) {
            protocol = Protocol::Http11;
        }
        let original = scope.request();
        // HTTP/2 may send each cookie as a header of its own, but HTTP/1 allows only one `Cookie` header.
        let must_join_cookies =
            original.version == Version::HTTP_2 && protocol != Protocol::Http2 && options.passes_headers;
        RequestHead {
            scope,
            shape,
            target,
            host,
            options,
            protocol,
            cookie: if must_join_cookies { joined_cookies(original) } else { None },
        }
    }

    /// Calls `emit` with the name and the value of each header to send.
    fn for_each_header(&self, mut emit: impl FnMut(&[u8], &[u8])) {
        match self.shape.header_edits {
            None => self.for_each_unedited_header(emit),
            Some(edits) => edits.apply(|emit| self.for_each_unedited_header(emit), &mut emit),
        }
    }

    /// Calls `emit` with each header, as it is before the changes of `header_edits.rs`.
    fn for_each_unedited_header(&self, mut emit: impl FnMut(&[u8], &[u8])) {
        self.for_each_generated_header(|name, value| {
            let is_set_by_conf = self
                .options
                .set_headers
                .iter()
                .any(|header| header.spelling.eq_ignore_ascii_case(name.as_bytes()));
            if !is_set_by_conf {
                emit(name.as_bytes(), value);
            }
        });
        self.for_each_configured_header(&mut emit);

        // Pingora's `map` gives each name as the client spelt it, but `passes_on` needs the lower-case
        // `HeaderName`. `names` supplies those, in the same order.
        let original = self.scope.request();
        let mut names = original.headers.iter().map(|(name, _)| name);
        // The closure never fails, so neither does `map`.
        let _ = original.map(|spelling, value| {
            if names.next().is_some_and(|name| self.passes_on(name)) {
                let spelling = match &spelling {
                    HeaderNameVariant::Case(spelling) => spelling.as_slice(),
                    HeaderNameVariant::Titled(spelling) => spelling.as_bytes(),
                };
                emit(spelling, value.as_bytes());
            }
            Ok(())
        });
    }

    /// Calls `emit` with each header that the proxy adds by default.
    fn for_each_generated_header(&self, mut emit: impl FnMut(&str, &[u8])) {
        emit("Host", self.host.as_bytes());
        if let Some(length) = self.shape.own_length.filter(|_| !self.omits_length()) {
            emit("Content-Length", length.to_string().as_bytes());
        }
        if let Some(cookie) = &self.cookie {
            emit("Cookie", cookie.as_bytes());
        }
        match self.protocol {
            Protocol::Http10 => emit("Connection", b"close"),
            Protocol::Http11 => {
                if self.shape.has_unknown_length() {
                    emit("Transfer-Encoding", b"chunked");
                }
                if let Some(protocols) = self.upgrade_to_pass_on() {
                    emit("Connection", b"Upgrade");
                    emit("Upgrade", protocols);
                }
            }
            Protocol::Http2 => {}
        }
    }

    /// Calls `emit` with each header that `proxy_set_header` gives a value.
    fn for_each_configured_header(&self, emit: &mut impl FnMut(&[u8], &[u8])) {
        let is_http2 = self.protocol == Protocol::Http2;
        for header in self.options.set_headers.iter() {
            // HTTP/2 forbids these headers. A location may have inherited them from an enclosing block, where
            // the conf sets them for the sake of its HTTP/1 locations.
            if is_http2
                && matches!(
                    header.name.as_str(),
                    "connection" | "upgrade" | "keep-alive" | "proxy-connection"
                )
            {
                continue;
            }
            let text = header.value.render(&self.scope);
            // An empty value removes a header, except that HTTP/1.1 needs a `Host` even if that is empty.
            let is_required = header.name == HOST && !is_http2;
            if is_required || !text.is_empty() {
                emit(&header.spelling, header_value(&text).as_bytes());
            }
        }
    }

    /// Returns whether the client's header `name` goes to the upstream unchanged.
    fn passes_on(&self, name: &HeaderName) -> bool {
        if name == CONTENT_LENGTH {
            return self.shape.own_length.is_none() && !self.omits_length();
        }
        if !self.options.passes_headers {
            return false;
        }
        let is_ambiguous = !self.scope.info.header_names().admits(name);
        // The proxy itself answers `Expect`.
        let is_handled_here = name == HOST || name == EXPECT;
        let is_replaced = (name == COOKIE && self.cookie.is_some())
            || self.options.set_headers.iter().any(|header| header.name == name);
        !is_ambiguous && !is_handled_here && !is_replaced && !self.is_hop_by_hop(name)
    }

    fn omits_length(&self) -> bool {
        self.options.omits_zero_length && self.shape.is_empty
    }

    fn is_hop_by_hop(&self, name: &HeaderName) -> bool {
        // Between two HTTP/2 connections every header passes. gRPC depends on that for its `TE: trailers`.
        if self.protocol == Protocol::Http2 && self.scope.request().version == Version::HTTP_2 {
            return false;
        }
        let is_standard_hop_by_hop = matches!(
            name.as_str(),
            "connection"
                | "http2-settings"
                | "keep-alive"
                | "proxy-authenticate"
                | "proxy-authorization"
                | "proxy-connection"
                | "te"
                | "trailer"
                | "transfer-encoding"
                | "upgrade"
        );
        is_standard_hop_by_hop || self.shape.connection_headers.contains(name)
    }

    /// Returns the client's `Upgrade`, if the upstream is to be asked for that upgrade by default.
    fn upgrade_to_pass_on(&self) -> Option<&[u8]> {
        if !self.shape.asks_for_upgrade || !self.options.passes_headers {
            return None;
        }
        let protocols = self.scope.request().headers.get(UPGRADE)?.as_bytes();
        let is_websocket = protocols.eq_ignore_ascii_case(b"websocket");
        let is_named_by_connection = self.shape.connection_headers.contains(&UPGRADE);
        let is_allowed = is_websocket || (is_named_by_connection && !list_items(protocols).any(carries_http));
        is_allowed.then_some(protocols)
    }

    /// Appends the head to `output` in HTTP/1's format. Returns whether the head lets the connection be used
    /// again, which it does unless it is HTTP/1.0 or has `Connection: close`.
    pub(super) fn write_http1(&self, output: &mut Vec<u8>) -> bool {
        let is_http10 = self.protocol == Protocol::Http10;
        output.extend_from_slice(self.shape.method(self.scope.request()).as_str().as_bytes());
        output.push(b' ');
        output.extend_from_slice(&self.target);
        output.extend_from_slice(if is_http10 { b" HTTP/1.0\r\n" } else { b" HTTP/1.1\r\n" });

        let mut allows_reuse = !is_http10;
        self.for_each_header(|name, value| {
            output.extend_from_slice(name);
            output.extend_from_slice(b": ");
            output.extend_from_slice(value);
            output.extend_from_slice(b"\r\n");
            if name.eq_ignore_ascii_case(b"connection")
                && list_items(value).any(|item| item.eq_ignore_ascii_case(b"close"))
            {
                allows_reuse = false;
            }
        });
        output.extend_from_slice(b"\r\n");
        allows_reuse
    }

    /// Returns the head in the form that Pingora's HTTP/1 session sends.
    pub(super) fn to_http1(&self) -> Result<Http1Head> {
        let original = self.scope.request();
        let mut head =
            Box::new(RequestHeader::build(self.shape.method(original), b"/", Some(original.headers.len()))?);
        if self.protocol == Protocol::Http10 {
            head.set_version(Version::HTTP_10);
        }
        self.append_headers_to(&mut head)?;

        let mut replacement = None;
        if head.set_raw_path(&self.target).is_err() {
            let mut bytes = Vec::new();
            self.write_http1(&mut bytes);
            replacement = Some(bytes.into());
        }
        Ok(Http1Head { for_session: head, replacement })
    }

    /// Returns the head in the form that Pingora's HTTP/2 session sends, in which `:authority` takes the
    /// place of `Host`. The head is built with `/` as a placeholder, and gets its real URI once the authority
    /// is known.
    pub(super) fn to_http2(&self, scheme: Scheme) -> Result<Box<RequestHeader>> {
        let original = self.scope.request();
        let mut head = Box::new(RequestHeader::build_no_case(
            self.shape.method(original),
            b"/",
            Some(original.headers.len()),
        )?);
        self.append_headers_to(&mut head)?;

        // If the conf has emptied `Host`, an HTTP/2 client's own authority is used.
        let authority = match head.remove_header(&HOST) {
            Some(host) => Authority::try_from(host.as_bytes()).ok(),
            None => original.uri.authority().cloned(),
        };
        let authority = authority.ok_or_else(|| Error::new_in(ErrorType::InvalidHTTPHeader))?;
        // HTTP/1 tolerates bytes in a target that the HTTP/2 library cannot send unless they are encoded.
        let path = PathAndQuery::try_from(&*self.target)
            .or_else(|_| PathAndQuery::try_from(target::encode(&self.target)))
            .map_err(|_| status_error(StatusCode::URI_TOO_LONG))?;
        let uri = Uri::builder().scheme(scheme).authority(authority).path_and_query(path).build();
        head.set_uri(uri.map_err(|_| status_error(StatusCode::BAD_REQUEST))?);
        Ok(head)
    }

    fn append_headers_to(&self, head: &mut RequestHeader) -> Result<()> {
        let mut result = Ok(());
        self.for_each_header(|name, value| {
            if let Err(error) = head.append_header(Bytes::copy_from_slice(name), value) {
                result = Err(error);
            }
        });
        result
    }
}

/// Returns whether `protocol`, an item of `Upgrade` such as `TLS/1.2`, carries further HTTP requests. After
/// such an upgrade, a client could reach any path of the upstream, unseen by access rules and metrics.
fn carries_http(protocol: &[u8]) -> bool {
    let name = protocol.split(|&byte| byte == b'/').next().unwrap_or_default();
    ["h2", "h2c", "http", "tls"].iter().any(|carrier| name.eq_ignore_ascii_case(carrier.as_bytes()))
}

/// Returns the request's `Cookie` headers as one value, or `None` if there are fewer than two.
fn joined_cookies(head: &RequestHeader) -> Option<HeaderValue> {
    let cookies = head.headers.get_all(COOKIE);
    let has_several = cookies.iter().nth(1).is_some();
    if !has_several {
        return None;
    }
    let values: Vec<&[u8]> = cookies.iter().map(HeaderValue::as_bytes).collect();
    Some(header_value(&values.join(&b"; "[..])))
}
