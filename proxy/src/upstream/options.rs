//! What the caller of [`forward`](super::forward) decides about a request: where it goes, and how its head
//! (its request line and headers) changes.
//!
//! A request's *target* is its path and query. A `Scope` is a read-only view of a request, from which
//! variables get their values.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use pingora::Result;
use pingora::http::ResponseHeader;
use shmeter_pingora::vars::{Scope, Template};

use super::balancer::LoadBalancer;
use super::body_file::BodyFileMode;
use super::connect::{ConnectOptions, Timeouts};
use super::retry_policy::RetryPolicy;
use crate::http::Request;
use crate::http::header::HeaderTemplate;

/// Where one request goes.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) balancer: &'a LoadBalancer,
    pub(crate) connect: &'static ConnectOptions,
}

/// How a location forwards its requests.
#[derive(Clone, Default)]
pub(crate) struct ForwardOptions {
    pub(crate) timeouts: Timeouts,
    pub(crate) retry: RetryPolicy,
    /// `proxy_bind`.
    pub(crate) source_address: Option<Template>,
    /// `proxy_socket_keepalive`.
    pub(crate) has_tcp_keepalive: bool,
    /// `proxy_ignore_client_abort`.
    pub(crate) ignores_client_abort: bool,
    pub(crate) request: RequestOptions,
}

/// How a location changes the method, the headers and the body of its requests.
#[derive(Clone)]
pub(crate) struct RequestOptions {
    /// `proxy_method`.
    pub(crate) method: Option<Template>,
    /// The conf's `proxy_set_header`s, except those for `Content-Length` and `Transfer-Encoding`.
    pub(crate) set_headers: Arc<[HeaderTemplate]>,
    /// Whether the conf has `proxy_set_header Content-Length ""`, which applies to a request with no body.
    pub(crate) omits_zero_length: bool,
    /// `proxy_pass_request_headers`.
    pub(crate) passes_headers: bool,
    /// `proxy_pass_request_body`.
    pub(crate) passes_body: bool,
    /// `proxy_set_body`.
    pub(crate) own_body: Option<Template>,
    pub(crate) buffering: Buffering,
    pub(crate) body_file: BodyFileMode,
    /// `client_body_temp_path`.
    pub(crate) body_folder: Option<Arc<Path>>,
}

/// `proxy_request_buffering`: which bodies the proxy waits for before it connects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Buffering {
    Never,
    /// The default, which waits only for a short body of known length.
    Short,
    Always,
}

impl Default for RequestOptions {
    fn default() -> RequestOptions {
        RequestOptions {
            method: None,
            set_headers: Arc::default(),
            omits_zero_length: false,
            passes_headers: true,
            passes_body: true,
            own_body: None,
            buffering: Buffering::Short,
            body_file: BodyFileMode::default(),
            body_folder: None,
        }
    }
}

impl RequestOptions {
    /// Returns whether the upstream gets another body than the client's, or none.
    pub(super) fn replaces_body(&self) -> bool {
        !self.passes_body || self.own_body.is_some()
    }
}

/// The changes that the caller of [`forward`](super::forward) makes to a request's target and to the
/// upstream's responses.
pub(crate) trait HeadEditor: Sync {
    /// Returns the path and query to ask the upstream for.
    fn upstream_target<'a>(&'a self, scope: &Scope<'a>) -> Cow<'a, [u8]>;

    /// Changes the head of a response from the upstream. This is also called for interim (1xx) responses.
    fn edit_response(&self, request: &mut Request, head: &mut ResponseHeader) -> Result<()>;
}
