//! How an app, such as the reverse proxy, tells the network layer how long to keep an idle connection open.

use std::time::Duration;

/// How long an HTTP/1 connection may be idle before its next request.
///
/// An app sets the time after each request, by storing a `KeepAlive` as the user context of the
/// [`HttpPersistentSettings`](pingora::apps::HttpPersistentSettings) that it returns with the connection. The
/// *user context* is a field in which Pingora carries a value of any type from one request on a connection to
/// the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeepAlive(pub(crate) Duration);

impl KeepAlive {
    /// The time that applies if the app sets none. This is the default of nginx's `keepalive_timeout`.
    pub(crate) const DEFAULT: KeepAlive = KeepAlive(Duration::from_secs(75));
}
