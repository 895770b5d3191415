//! What one thread keeps in order to reuse its connections and TLS sessions with upstream peers.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use super::http2_pool::Http2Pool;
use super::pool::ConnectionPool;
use super::tls::SessionCache;

/// A thread's connections to peers. A connection is driven by the runtime of the thread that opened it, so
/// threads do not share connections.
pub(super) struct UpstreamClient {
    /// Keeps the idle HTTP/1 connections.
    pub(super) http1_pool: ConnectionPool,
    /// Keeps the HTTP/2 connections, both idle and in use.
    pub(super) http2_pool: Http2Pool,
    pub(super) tls_sessions: SessionCache,
}

impl UpstreamClient {
    /// Creates a client that keeps up to `max_idle` idle connections of HTTP/1, and as many of HTTP/2. Each
    /// limit is for all peers together.
    pub(super) fn new(max_idle: usize) -> UpstreamClient {
        UpstreamClient {
            http1_pool: ConnectionPool::new(max_idle),
            http2_pool: Http2Pool::new(max_idle),
            tls_sessions: SessionCache::default(),
        }
    }
}
