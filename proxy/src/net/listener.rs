//! The settings for the connections that arrive at one listening address.

use std::sync::Arc;
use std::time::Duration;

use super::client_limits::Http2Limits;
use super::tls::Acceptor;
use super::versions::HttpVersions;

/// How the connections to one address are served.
#[derive(Clone)]
pub(crate) struct ListenerConfig {
    /// How long a TLS handshake, or a request's line and headers, may take to arrive. This also limits how
    /// long a new connection may be idle before its first request.
    pub(crate) header_timeout: Duration,
    /// How long an HTTP/2 connection may be idle. For HTTP/1, see [`KeepAlive`](super::KeepAlive).
    pub(crate) http2_idle_timeout: Duration,
    pub(crate) http2_limits: Http2Limits,
    /// Performs the TLS handshakes. `None` if the address speaks plain HTTP.
    pub(crate) tls: Option<Arc<Acceptor>>,
    pub(crate) versions: HttpVersions,
    /// Whether each connection must start with a header of the PROXY protocol.
    pub(crate) has_proxy_protocol: bool,
}
