//! What one thread needs in order to open and reuse connections to upstream peers.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use pingora::connectors::ConnectorOptions;
use pingora::connectors::http::v2::Connector;
use pingora::server::configuration::ServerConf;

use super::pool::ConnectionPool;

/// A thread's connections to peers. A connection is driven by the runtime of the thread that opened it, so
/// threads do not share connections.
pub(super) struct UpstreamClient {
    /// Opens the connections of both HTTP/1 and HTTP/2. It also pools the HTTP/2 connections, each of which
    /// many requests share.
    pub(super) connector: Connector,
    /// Keeps the idle HTTP/1 connections.
    pub(super) http1_pool: ConnectionPool,
}

impl UpstreamClient {
    /// Creates a client that keeps up to `max_idle` idle connections of HTTP/1, and as many of HTTP/2. Each
    /// limit is for all peers together.
    pub(super) fn new(max_idle: usize) -> UpstreamClient {
        let conf = ServerConf { upstream_keepalive_pool_size: max_idle, ..ServerConf::default() };
        UpstreamClient {
            connector: Connector::new(Some(ConnectorOptions::from_server_conf(&conf))),
            http1_pool: ConnectionPool::new(max_idle),
        }
    }
}
