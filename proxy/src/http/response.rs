//! A response as a handler returns it, before any of it has been sent.
//!
//! A handler never writes to the client. It returns the head, and a source for the body. The *pipeline*,
//! which is the code that calls the handler, pulls the body from that source and sends it. So every response
//! takes the same path through the filters, and a response can still be replaced after it is made.

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use pingora::Result;
use pingora::http::ResponseHeader;

use super::header::header_value;
use super::request::Request;
use crate::net::Pipe;

/// nginx's status for closing the connection with no response. Only logs and metrics ever show this status.
pub(crate) const CLOSE_WITHOUT_RESPONSE: u16 = 444;

/// A piece of a response's body.
pub(crate) enum Frame {
    /// Data that more frames will follow. The data may be empty.
    Data(Bytes),
    /// The data that ends the body. The data may be empty.
    Last(Bytes),
    /// The trailers that end the body. Only an HTTP/2 client receives them.
    Trailers(Box<HeaderMap>),
}

impl Frame {
    /// Returns whether the body ends with this frame.
    pub(crate) fn is_end(&self) -> bool {
        !matches!(self, Frame::Data(_))
    }
}

/// Produces a body that is not all in memory, such as one that is arriving from an upstream.
///
/// If the response fails or is abandoned, the source is dropped.
#[async_trait]
pub(crate) trait BodySource: Send {
    /// Waits for the next frame. The pipeline does not call this after the frame that ends the body.
    async fn next_frame(&mut self, request: &mut Request) -> Result<Frame>;

    /// Returns whether `next_spliced` is worth calling now.
    fn can_splice(&self) -> bool {
        false
    }

    /// Waits for the next bytes of the body, and returns them in a pipe, so that they are never copied. Returns
    /// `None` if those bytes must come from `next_frame`, which is also what ends the body.
    async fn next_spliced(&mut self, _request: &mut Request) -> Result<Option<Pipe>> {
        Ok(None)
    }

    /// Returns whether the source can go on producing frames after the client has left.
    fn outlives_client(&self) -> bool {
        false
    }

    /// Does any remaining work, once the whole body has been sent to the client.
    async fn finish(self: Box<Self>, request: &mut Request) -> Result<()>;
}

/// Who made a response. This decides whether the pipeline must deal with an unread request body, and whether
/// the response gets a default `Content-Type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// This proxy made the response, without reading the request's body.
    Local,
    /// An upstream server made the response, and the request's body goes to that server.
    Upstream,
}

/// A response that is ready to be filtered and sent.
pub(crate) struct Response {
    pub(super) head: Box<ResponseHeader>,
    /// The part of the body that is already at hand. For most responses this is the whole body.
    pub(super) first_frame: Frame,
    /// Where the frames after `first_frame` come from. This may be `None` only if `first_frame` ends the
    /// body.
    pub(super) source: Option<Box<dyn BodySource>>,
    pub(super) origin: Origin,
    /// Whether an `error_page` for the status replaces this response.
    pub(super) allows_error_page: bool,
}

impl Response {
    /// Creates a response with `body`. The type is `text/plain`, unless a filter sets another.
    pub(crate) fn text(status: StatusCode, body: Bytes) -> Result<Response> {
        // `None` gives Pingora no hint of how many headers there will be.
        let mut head = Box::new(ResponseHeader::build(status, None)?);
        let mut first_frame = Frame::Last(Bytes::new());
        if status_allows_body(status) {
            head.insert_header(CONTENT_LENGTH, body.len())?;
            first_frame = Frame::Last(body);
        }
        Ok(Response { head, first_frame, source: None, origin: Origin::Local, allows_error_page: false })
    }

    /// Creates the default response for `status`. An error's body names the status, as in `404 Not Found`.
    /// An `error_page` may replace the response for an error or a redirect.
    pub(crate) fn for_status(status: StatusCode) -> Result<Response> {
        let is_error = status.as_u16() >= 400;
        let body = if is_error { format!("{status}\n").into() } else { Bytes::new() };
        let mut response = Response::text(status, body)?;
        if is_error || is_redirect(status) {
            response.allow_error_page();
        }
        Ok(response)
    }

    /// Creates a response that redirects the client to `url`.
    pub(crate) fn redirect(status: StatusCode, url: &[u8]) -> Result<Response> {
        let mut response = Response::text(status, Bytes::new())?;
        response.head.insert_header("Location", header_value(url))?;
        mark_own_location(&mut response.head);
        response.allow_error_page();
        Ok(response)
    }

    /// Creates the response that passes an upstream's response on. `source` may be `None` only if
    /// `first_frame` ends the body.
    pub(crate) fn proxied(
        head: Box<ResponseHeader>,
        first_frame: Frame,
        source: Option<Box<dyn BodySource>>,
    ) -> Response {
        Response { head, first_frame, source, origin: Origin::Upstream, allows_error_page: false }
    }

    /// Creates a response of the proxy's own from its parts. `source` may be `None` only if `first_frame` ends
    /// the body.
    pub(crate) fn local(
        head: Box<ResponseHeader>,
        first_frame: Frame,
        source: Option<Box<dyn BodySource>>,
    ) -> Response {
        Response { origin: Origin::Local, ..Response::proxied(head, first_frame, source) }
    }

    /// Gives the response the type that `types` and `default_type` choose for `request`, if the conf has either
    /// directive and the response can have a body.
    pub(crate) fn with_type_for(mut self, request: &Request) -> Result<Response> {
        if status_allows_body(self.head.status)
            && let Some(content_type) = request.content_type()
        {
            self.head.insert_header(CONTENT_TYPE, content_type)?;
        }
        Ok(self)
    }

    /// Returns the head, so that the handler can add headers.
    pub(crate) fn head_mut(&mut self) -> &mut ResponseHeader {
        &mut self.head
    }

    /// Returns the status and the headers.
    pub(crate) fn head(&self) -> &ResponseHeader {
        &self.head
    }

    /// Lets an `error_page` for this response's status replace the response, if the location has one.
    pub(crate) fn allow_error_page(&mut self) {
        self.allows_error_page = true;
    }

    /// Gives the response of an error page the `status` that the client is to see.
    pub(super) fn replace_status(&mut self, status: StatusCode) -> Result<()> {
        if self.head.status.is_informational() {
            return Ok(());
        }
        if !status_allows_body(status) {
            self.head.remove_header(&CONTENT_LENGTH);
            self.first_frame = Frame::Last(Bytes::new());
            self.source = None;
        } else if !status_allows_body(self.head.status) {
            self.head.insert_header(CONTENT_LENGTH, "0")?;
        }
        self.head.set_status(status)?;
        self.head.set_reason_phrase(None)
    }
}

/// The mark, in a head's extensions, of a `Location` that the proxy has written.
#[derive(Clone)]
struct OwnLocation;

/// Records that the proxy has written the `Location` of `head`, so that `absolute_redirect` applies to it.
pub(crate) fn mark_own_location(head: &mut ResponseHeader) {
    head.extensions_mut().insert(OwnLocation);
}

/// Returns whether [`mark_own_location`] has been called for `head`.
pub(crate) fn has_own_location(head: &ResponseHeader) -> bool {
    head.extensions.get::<OwnLocation>().is_some()
}

/// Returns whether `status` sends the client to the URL in `Location`.
pub(crate) fn is_redirect(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301..=303 | 307 | 308)
}

/// Returns whether HTTP lets a response with `status` have a body.
pub(super) fn status_allows_body(status: StatusCode) -> bool {
    !status.is_informational() && !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}
