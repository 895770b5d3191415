//! The view of a request from which variables are read.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Instant;

use http::header::HOST;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;

use crate::request::RequestInfo;
use crate::request::head::{head_length, is_interim, peer_address, response_head_length};
use crate::request::target::{self, Target};

/// The status that nginx gives a request whose client left before any response was sent.
const CLIENT_CLOSED_REQUEST: u16 = 499;

/// A read-only view of a request as it stands at one moment.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The HTTP exchange with the client.
    pub session: &'a ServerSession,
    /// The request's timings and upstream attempts, and the server name, route and upstream that the proxy
    /// has chosen for it.
    pub info: &'a RequestInfo,
    /// The head of the final response, once that has been sent or is about to be.
    pub(super) response: Option<&'a ResponseHeader>,
}

impl<'a> Scope<'a> {
    /// Creates the view of a request, with the response that has been sent so far.
    #[inline]
    pub fn new(session: &'a ServerSession, info: &'a RequestInfo) -> Self {
        let response = session.response_written().filter(|response| !is_interim(response));
        Scope { session, info, response }
    }

    /// Returns the view of the request as it will be once `response` has been sent.
    pub fn with_response(self, response: &'a ResponseHeader) -> Self {
        Scope { response: Some(response), ..self }
    }

    /// Returns the head of the client's request.
    #[inline]
    pub fn request(&self) -> &'a RequestHeader {
        self.session.req_header()
    }

    /// Returns the head from which variables such as `$request_method` are read. In a subrequest, that is
    /// still the client's.
    #[inline]
    pub(super) fn main_request(&self) -> &'a RequestHeader {
        self.info.main_head.as_deref().unwrap_or_else(|| self.request())
    }

    /// Returns the path and query that are being served. These are the client's, unless there has been an
    /// internal redirect.
    #[inline]
    pub fn target(&self) -> Target<'a> {
        match &self.info.redirected_target {
            Some(target) => Target::without_authority(target),
            None => Target::of(self.request()),
        }
    }

    /// Returns `$uri`, the decoded path that is being served, or `None` if the client's path is invalid.
    ///
    /// The path never has a `..` segment or a NUL. The client's path has been normalized. A path that the conf
    /// has put in its place has not, so it may have `//`, and may even lack the leading slash.
    #[inline]
    pub fn path(&self) -> Option<Cow<'a, [u8]>> {
        let path = self.target().path;
        if self.info.redirected_target.is_some() {
            return Some(percent_encoding::percent_decode(path).into());
        }
        target::normalize_with(path, self.info.slashes)
    }

    /// Returns the client's address. That is the other end of the connection, unless a load balancer in front
    /// of the proxy has reported the real client's address.
    pub fn client(&self) -> Option<IpAddr> {
        self.info.client.or_else(|| peer_address(self.session))
    }

    /// Returns the status of the response. If none was sent, this is the status with which the proxy gave up,
    /// or 499 if the client left first.
    pub(crate) fn status(&self) -> u16 {
        match self.response {
            Some(response) => response.status.as_u16(),
            None => self.info.failure_status.unwrap_or(CLIENT_CLOSED_REQUEST),
        }
    }

    /// Returns the time at which the request ended, or the present time if it has not ended.
    pub(super) fn now(&self) -> Instant {
        self.info.ended.unwrap_or_else(Instant::now)
    }

    /// Returns the bytes received from the client. The head counts as the size that it has in HTTP/1.1.
    pub(crate) fn request_length(&self) -> u64 {
        let request = self.request();
        // The two spaces are those after the method and after the target.
        let request_line =
            request.method.as_str().len() + target::as_sent(request).len() + "  HTTP/1.1\r\n".len();
        let mut length = head_length(request_line, &request.headers) + self.session.body_bytes_read();
        // HTTP/2 sends `:authority` where HTTP/1.1 has a `Host` header.
        if let Some(authority) = request.uri.authority()
            && !request.headers.contains_key(HOST)
        {
            length += "Host: \r\n".len() + authority.as_str().len();
        }
        length as u64
    }

    /// Returns the bytes sent to the client. The head counts as the size that it has in HTTP/1.1.
    pub(crate) fn bytes_sent(&self) -> u64 {
        let mut length = self.session.body_bytes_sent();
        if let Some(response) = self.response {
            length += response_head_length(response);
        }
        length as u64
    }
}
