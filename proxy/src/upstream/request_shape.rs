//! The facts about a client's request that decide how the request is sent to an upstream.
//!
//! A *hop-by-hop* header concerns only one connection, so a proxy does not pass it on.

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, UPGRADE};
use http::{HeaderName, Method, StatusCode};
use pingora::Result;
use pingora::http::RequestHeader;

use super::header_edits::HeaderEdits;
use super::options::RequestOptions;
use crate::http::header::{is_framing, list_items};
use crate::http::{Request, status_error};

/// The limit on the items of a client's `Connection` headers. Each item is compared with every header, so a
/// long list would be costly. Pingora's own proxy has the same limit.
const MAX_CONNECTION_ITEMS: usize = 9;

/// The facts about a client's request that shape the upstream request. These stay the same when the request
/// is retried on another server.
pub(super) struct RequestShape {
    /// The method that `proxy_method` gives.
    own_method: Option<Method>,
    /// Whether the request has no body.
    pub(super) is_empty: bool,
    has_content_length: bool,
    /// The length of the body, if that replaces the client's `Content-Length` or chunks.
    pub(super) own_length: Option<u64>,
    /// Whether the request has `Expect`, in which case the client may be holding its body back.
    pub(super) has_expectation: bool,
    /// Whether the client asks to switch to any other protocol.
    pub(super) asks_for_upgrade: bool,
    /// The headers that the client's `Connection` header marks as hop-by-hop.
    pub(super) connection_headers: Vec<HeaderName>,
    /// Set if the proxy must be able to read the whole response.
    pub(super) header_edits: Option<HeaderEdits>,
}

impl RequestShape {
    /// Fails with 400 if the request's `Connection` header is not acceptable.
    pub(super) fn of(request: &mut Request, options: &RequestOptions) -> Result<RequestShape> {
        let mut has_content_length = false;
        let mut has_expectation = false;
        let mut has_upgrade = false;
        let mut connection_headers = Vec::new();
        // One pass over the names costs less than a hash lookup for each name of interest.
        for name in request.head().headers.keys() {
            if name == CONTENT_LENGTH {
                has_content_length = true;
            } else if name == EXPECT {
                has_expectation = true;
            } else if name == UPGRADE {
                has_upgrade = true;
            } else if name == CONNECTION {
                connection_headers =
                    parse_connection(request.head()).ok_or_else(|| status_error(StatusCode::BAD_REQUEST))?;
            }
        }
        let own_method = match &options.method {
            Some(template) => parse_method(&template.render(&request.scope()))?,
            None => None,
        };
        Ok(RequestShape {
            own_method,
            own_length: None,
            is_empty: request.session.is_body_empty(),
            has_content_length,
            has_expectation,
            // Only a request of HTTP/1.1 can be upgraded, which Pingora checks.
            asks_for_upgrade: has_upgrade && request.session.is_upgrade_req(),
            connection_headers,
            header_edits: None,
        })
    }

    /// Returns whether the request has a body whose length is not known in advance.
    pub(super) fn has_unknown_length(&self) -> bool {
        !self.is_empty && !self.has_content_length && self.own_length.is_none()
    }

    /// Returns whether the request is `HEAD` or asks to upgrade. Both change where the response ends, so Pingora's
    /// upstream session must see such a request.
    pub(super) fn changes_response_framing(&self, head: &RequestHeader) -> bool {
        self.asks_for_upgrade || self.method(head) == Method::HEAD
    }

    /// Returns the method to send for a client's request that has `head`.
    pub(super) fn method<'a>(&'a self, head: &'a RequestHeader) -> &'a Method {
        self.own_method.as_ref().unwrap_or(&head.method)
    }

    /// Records that the body to send has `length` bytes, whatever the client has sent.
    pub(super) fn set_length(&mut self, length: u64) {
        if length > 0 || !self.is_empty {
            self.own_length = Some(length);
            self.is_empty = length == 0;
        }
    }
}

/// Parses the value of `proxy_method`. An empty value leaves the client's method.
fn parse_method(text: &[u8]) -> Result<Option<Method>> {
    if text.is_empty() {
        return Ok(None);
    }
    // A server that accepts `CONNECT` turns the connection into a tunnel, which must not go back to the pool.
    match Method::from_bytes(text) {
        Ok(method) if method != Method::CONNECT => Ok(Some(method)),
        _ => {
            log::error!("the value of \"proxy_method\" is not a method that can be proxied");
            Err(status_error(StatusCode::INTERNAL_SERVER_ERROR))
        }
    }
}

/// Returns the headers that a request's `Connection` names, or `None` if the list is malformed, is too long,
/// or tries to remove a header that a proxy in front of this one may have set.
fn parse_connection(head: &RequestHeader) -> Option<Vec<HeaderName>> {
    let values = head.headers.get_all(CONNECTION).iter();
    let items = values.flat_map(|value| list_items(value.as_bytes())).filter(|item| !item.is_empty());
    let mut names = Vec::new();
    for (index, item) in items.enumerate() {
        if index == MAX_CONNECTION_ITEMS {
            return None;
        }
        if item.eq_ignore_ascii_case(b"keep-alive") || item.eq_ignore_ascii_case(b"close") {
            continue;
        }
        let name = HeaderName::from_bytes(item).ok()?;
        if matches!(name.as_str(), "host" | "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-proto") {
            return None;
        }
        // The body cannot be passed on without `Content-Length` or `Transfer-Encoding`, so those names are
        // ignored here.
        if !is_framing(&name) {
            names.push(name);
        }
    }
    Some(names)
}
