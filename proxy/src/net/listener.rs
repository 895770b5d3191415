//! A listening address: binding its socket, and the settings for the connections that arrive at it.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::http2::Http2Limits;
use super::tls::Acceptor;
use super::versions::HttpVersions;

/// How many connections the kernel may queue on a socket before a worker accepts them.
pub(super) const BACKLOG: i32 = 4096;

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
}

/// Binds a non-blocking listening socket. The master process calls this, and shares the socket with its
/// workers.
pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // As in nginx, `[::]:80` does not cover IPv4, so a conf can also listen on `0.0.0.0:80`.
        socket.set_only_v6(true)?;
    }
    // Accepted sockets inherit `TCP_NODELAY` from the listening socket, which saves a system call for each
    // connection.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
