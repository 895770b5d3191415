//! What the caller of [`forward`](super::forward) decides about a request: where it goes, and how its head
//! (its request line and headers) changes.
//!
//! A request's *target* is its path and query. A `Scope` is a read-only view of a request, from which
//! variables get their values.

use std::borrow::Cow;
use std::sync::Arc;

use pingora::Result;
use pingora::http::ResponseHeader;
use shmeter_pingora::vars::Scope;

use super::balancer::LoadBalancer;
use super::connect::{ConnectOptions, Timeouts};
use crate::http::header::HeaderTemplate;

/// Where and how a location forwards its requests.
#[derive(Clone)]
pub(crate) struct ForwardOptions {
    pub(crate) balancer: Arc<LoadBalancer>,
    pub(crate) connect: ConnectOptions,
    pub(crate) timeouts: Timeouts,
    /// The most attempts for one request, from `proxy_next_upstream_tries`. `None` allows one attempt at each
    /// address of the upstream's servers.
    pub(crate) max_tries: Option<u32>,
    /// The conf's `proxy_set_header`s.
    pub(crate) set_headers: Arc<[HeaderTemplate]>,
}

/// The changes that the caller of [`forward`](super::forward) makes to a request's target and to the
/// upstream's responses.
pub(crate) trait HeadEditor: Sync {
    /// Returns the path and query to ask the upstream for.
    fn upstream_target<'a>(&self, scope: &Scope<'a>) -> Cow<'a, [u8]>;

    /// Changes the head of a response from the upstream. This is also called for interim (1xx) responses.
    fn edit_response(&self, head: &mut ResponseHeader) -> Result<()>;
}
