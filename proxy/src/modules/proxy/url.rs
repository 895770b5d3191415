//! The URL of a location's `proxy_pass` or `grpc_pass`, as its requests use it.
//!
//! A request's *target* is the path and query in its request line.

use std::sync::Arc;

use super::dynamic_url::DynamicUrl;
use crate::upstream::{ConnectOptions, LoadBalancer};

/// The argument of `proxy_pass` or `grpc_pass`.
#[derive(Clone)]
pub(super) enum Url {
    Fixed(Box<FixedUrl>),
    Dynamic(Box<DynamicUrl>),
}

/// A URL that has no variables.
#[derive(Clone)]
pub(super) struct FixedUrl {
    pub(super) balancer: Arc<LoadBalancer>,
    pub(super) connect: ConnectOptions,
    /// The URL's port, or else the default port of its scheme.
    pub(super) port: u16,
    /// `None` if the URL has no path. The client's target then goes to the upstream as it is.
    pub(super) prefixes: Option<PrefixMapping>,
}

/// For `location /app/ { proxy_pass http://backend/v1/; }`, the client's `/app/x` is the upstream's `/v1/x`.
#[derive(Clone)]
pub(super) struct PrefixMapping {
    pub(super) client: Box<str>,
    pub(super) upstream: Box<str>,
}
