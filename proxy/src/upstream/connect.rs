//! Opening a connection to one of an upstream's peers, and the settings for that: the protocol, TLS and the
//! timeouts.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use pingora::protocols::Stream;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::failure::explained;
use tokio::net::{TcpSocket, UnixStream};

use super::pool::PoolKey;
use super::reuse::ReuseLimits;
use super::tls::{ServerName, SessionCache, TlsConnector};
use crate::net::{Address, Socket};

/// Hashes the TLS and socket settings of a connection. Its key is secret, because a client may be able to choose the
/// name for the handshake, and must not be able to find two names that share their connections.
static SETUP_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The version of HTTP to speak to an upstream. HTTP/1.0 and HTTP/1.1 connect in the same way, and
/// `request_head.rs` applies the difference between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http10,
    #[default]
    Http11,
    Http2,
}

/// How a location connects to the peers of its upstream.
#[derive(Clone, Default)]
pub(crate) struct ConnectOptions {
    pub(crate) protocol: Protocol,
    /// `None` for plain TCP.
    pub(crate) tls: Option<TlsConnector>,
}

/// The `proxy_*_timeout` directives.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// The longest wait for a connection, including its TLS handshake.
    pub(crate) connect: Duration,
    /// The longest wait between two reads of the response.
    pub(crate) read: Duration,
    /// The longest wait for one write of the request.
    pub(crate) send: Duration,
}

impl Default for Timeouts {
    fn default() -> Timeouts {
        let minute = Duration::from_secs(60);
        Timeouts { connect: minute, read: minute, send: minute }
    }
}

/// How a connection's socket is set up.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct SocketOptions {
    /// The local address. With port 0, the system chooses the port.
    pub(super) source: Option<SocketAddr>,
    /// Whether TCP probes the connection while it is idle.
    pub(super) has_keepalive: bool,
}

/// Parses the value of `proxy_bind`, which is an IP address with or without a port.
pub(crate) fn parse_source_address(text: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(text).ok()?;
    match text.parse::<IpAddr>() {
        Ok(ip) => Some((ip, 0).into()),
        Err(_) => text.parse().ok(),
    }
}

/// One peer, and how to connect to it.
pub(super) struct Destination<'a> {
    address: Address,
    protocol: Protocol,
    tls: Option<(&'a TlsConnector, ServerName)>,
    pub(super) socket: SocketOptions,
    /// Upstreams with different limits do not share connections.
    pub(super) reuse_limits: ReuseLimits,
}

/// A connection that has just been opened.
pub(super) struct Connected {
    pub(super) stream: Stream,
    /// The protocol that the peer chose in its TLS handshake, if it chose one.
    pub(super) agreed_protocol: Option<Protocol>,
}

impl ConnectOptions {
    /// Describes a connection to `address`. `tls_name` is the value of `proxy_ssl_name`, and may be empty.
    pub(super) fn destination(
        &self,
        address: Address,
        upstream_name: &str,
        tls_name: &[u8],
    ) -> Result<Destination<'_>> {
        let mut destination = Destination {
            address,
            protocol: self.protocol,
            tls: None,
            socket: SocketOptions::default(),
            reuse_limits: ReuseLimits::default(),
        };
        if let Some(connector) = &self.tls {
            let ip = address.as_ip().map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip());
            // The name may come from the request, so this error is not marked as the peer's.
            let name = ServerName::choose(tls_name, upstream_name, ip)
                .ok_or_else(|| explained(ErrorType::HTTPStatus(502), "proxy_ssl_name is not a host name"))?;
            destination.tls = Some((connector, name));
        }
        Ok(destination)
    }
}

impl Destination<'_> {
    /// Returns the key that this destination's connections have in a pool.
    pub(super) fn pool_key(&self) -> PoolKey {
        let is_plain = self.tls.is_none()
            && self.socket == SocketOptions::default()
            && self.reuse_limits == ReuseLimits::default();
        let setup_hash =
            (!is_plain).then(|| SETUP_HASHER.hash_one((&self.tls, self.socket, self.reuse_limits)));
        PoolKey { address: self.address, setup_hash }
    }

    /// Opens a connection. With `sessions`, its TLS handshake may resume an earlier session.
    pub(super) async fn connect(
        &self,
        timeout: Duration,
        sessions: Option<&SessionCache>,
    ) -> Result<Connected> {
        let mut timer = pin!(tokio::time::sleep(timeout));
        let socket = tokio::select! {
            biased;
            socket = open_socket(self.address, self.socket) => socket?,
            () = &mut timer => return Err(Error::new_up(ErrorType::ConnectTimedout)),
        };
        let Some((connector, name)) = &self.tls else {
            return Ok(Connected { stream: Box::new(socket), agreed_protocol: None });
        };

        let alpn: &[u8] = if self.protocol == Protocol::Http2 { b"\x02h2" } else { b"\x08http/1.1" };
        let session = sessions.map(|sessions| sessions.slot(self.pool_key()));
        let stream = tokio::select! {
            biased;
            stream = connector.handshake(socket, name, alpn, session) => stream?,
            () = &mut timer => return Err(Error::new_up(ErrorType::TLSHandshakeTimedout)),
        };
        let agreed_protocol = match stream.ssl().selected_alpn_protocol() {
            Some(b"h2") => Some(Protocol::Http2),
            Some(_) => Some(Protocol::Http11),
            None => None,
        };
        Ok(Connected { stream, agreed_protocol })
    }
}

async fn open_socket(address: Address, options: SocketOptions) -> Result<Socket> {
    let address = match address {
        Address::Ip(address) => address,
        Address::Unix(path) => return Ok(UnixStream::connect(path).await.map_err(connect_error)?.into()),
    };
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let socket = socket.map_err(connect_error)?;
    if options.has_keepalive {
        socket.set_keepalive(true).map_err(connect_error)?;
    }
    if let Some(source) = options.source {
        // A failure here is this host's, so the error is not marked as the peer's.
        bind(&socket, source).map_err(|cause| {
            explained(
                ErrorType::HTTPStatus(500),
                format!("cannot connect from {source} for proxy_bind: {cause}"),
            )
        })?;
    }
    let stream = socket.connect(address).await.map_err(connect_error)?;
    stream.set_nodelay(true).map_err(connect_error)?;
    Ok(stream.into())
}

fn bind(socket: &TcpSocket, source: SocketAddr) -> io::Result<()> {
    // Without this, a fixed port could not be used again until its last connection had left `TIME_WAIT`.
    if source.port() != 0 {
        socket.set_reuseaddr(true)?;
    }
    socket.bind(source)
}

/// Keeps `cause` in the error, because it may show that this host is at fault and not the peer.
fn connect_error(cause: io::Error) -> Box<Error> {
    let kind = match cause.kind() {
        io::ErrorKind::ConnectionRefused => ErrorType::ConnectRefused,
        io::ErrorKind::TimedOut => ErrorType::ConnectTimedout,
        _ => ErrorType::ConnectError,
    };
    Error::because(kind, "while connecting", cause).into_up()
}
