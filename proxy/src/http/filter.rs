//! Filters, through which a module changes or watches a response on its way to the client.
//!
//! Every response passes through its location's filters, whether an upstream sent the response, a handler
//! made it, or the pipeline made it for an error. The *pipeline* is the code that takes each request to its
//! handler and sends the response.
//!
//! A `Scope` is a read-only view of a request, from which variables get their values.

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use pingora::Result;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use shmeter_pingora::RequestInfo;
use shmeter_pingora::vars::Scope;

use super::pacer::RateLimit;

/// A filter that a module adds to a location. A location's filters run in the order of the list in
/// `modules/mod.rs`.
pub(crate) trait ResponseFilter: Send + Sync {
    /// Changes the head of a response before the head is sent. Interim responses such as 103 come here too.
    ///
    /// To see this response's body, return a [`BodyFilter`]. A filter that will change the body's length must
    /// remove `Content-Length` from the head.
    fn filter_head(&self, scope: Scope<'_>, head: &mut ResponseHeader)
    -> Result<Option<Box<dyn BodyFilter>>>;

    /// Returns whether the filter depends on `Content-Type`. A response of the proxy's own that has no type
    /// gets the default type just before the first such filter, so that an earlier filter can still set one.
    fn needs_content_type(&self) -> bool {
        false
    }

    /// Returns whether the filter would change the length of the body of the response with `head`.
    fn changes_length(&self, _scope: Scope<'_>, _head: &ResponseHeader) -> bool {
        false
    }
}

/// Changes or watches the body of one response, a chunk at a time.
pub(crate) trait BodyFilter: Send {
    /// Returns the bytes to send in place of `chunk`. A filter that only watches returns `chunk` itself, and
    /// can report what it saw by setting a variable in `info`.
    ///
    /// The last call has `is_last` set, and its chunk may be empty. A filter must then return any bytes that
    /// it has been holding back.
    fn filter_chunk(&mut self, info: &mut RequestInfo, chunk: Bytes, is_last: bool) -> Result<Bytes>;

    /// Returns whether [`BodyFilter::flush`] would return any bytes now.
    fn needs_flush(&self) -> bool {
        false
    }

    /// Returns the bytes that the filter has been holding back. This is called if the filter needs a flush and an
    /// upstream has sent nothing more for now, so that the events of a stream reach the client at once.
    fn flush(&mut self) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    /// Returns whether the filter should see the rest of the body even if the client leaves. It does so only if the
    /// body's source allows that, as under `proxy_ignore_client_abort on`.
    fn needs_whole_body(&self) -> bool {
        false
    }

    /// Returns whether [`BodyFilter::trailers`] may return any. HTTP/1.1 then sends the body in chunks.
    fn has_trailers(&self) -> bool {
        false
    }

    /// Returns the trailers to send after the body. This is called once, after the last chunk, and only if
    /// the client's protocol can carry trailers.
    fn trailers(&mut self, _session: &ServerSession, _info: &mut RequestInfo) -> Vec<Trailer> {
        Vec::new()
    }

    /// Returns how fast the filtered body may be sent, if the filter sets a limit.
    fn rate_limit(&self) -> Option<RateLimit> {
        None
    }
}

/// A header that follows a response's body.
pub(crate) struct Trailer {
    pub(crate) name: HeaderName,
    /// The name in the letter case in which HTTP/1 sends it.
    pub(crate) spelling: Bytes,
    pub(crate) value: HeaderValue,
}
