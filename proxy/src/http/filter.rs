//! Filters, through which a module changes or watches a response on its way to the client.
//!
//! Every response passes through its location's filters, whether an upstream sent the response, a handler
//! made it, or the pipeline made it for an error. The *pipeline* is the code that takes each request to its
//! handler and sends the response.
//!
//! A `Scope` is a read-only view of a request, from which variables get their values.

use bytes::Bytes;
use pingora::Result;
use pingora::http::ResponseHeader;
use shmeter_pingora::RequestInfo;
use shmeter_pingora::vars::Scope;

/// A filter that a module adds to a location. A location's filters run in the order of the list in
/// `modules/mod.rs`.
pub(crate) trait ResponseFilter: Send + Sync {
    /// Changes the head of a response before the head is sent. Interim responses such as 103 come here too.
    ///
    /// To see this response's body, return a [`BodyFilter`]. A filter that will change the body's length must
    /// remove `Content-Length` from the head.
    fn filter_head(&self, scope: Scope<'_>, head: &mut ResponseHeader)
    -> Result<Option<Box<dyn BodyFilter>>>;
}

/// Changes or watches the body of one response, a chunk at a time.
pub(crate) trait BodyFilter: Send {
    /// Returns the bytes to send in place of `chunk`. A filter that only watches returns `chunk` itself, and
    /// can report what it saw by setting a variable in `info`.
    ///
    /// The last call has `is_last` set, and its chunk may be empty. A filter must then return any bytes that
    /// it has been holding back.
    fn filter_chunk(&mut self, info: &mut RequestInfo, chunk: Bytes, is_last: bool) -> Result<Bytes>;
}
