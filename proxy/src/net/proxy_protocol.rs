//! The PROXY protocol, with which a load balancer that passes TCP through says whose connection it is.
//!
//! The load balancer sends one header before anything else, even before a TLS handshake. Version 1 of the header
//! is a line of text, and version 2 is binary. The header is kept in the connection's *proxy digest*, the place
//! that Pingora has for facts about a proxy, which every request on the connection can reach.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::{GetProxyDigest, GetSocketDigest};
use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{sleep, timeout};

use super::http1::FIRST_REQUEST_GRACE;
use super::server::Server;
use super::socket::Socket;

/// How many bytes it takes to tell the two versions from each other, and from HTTP.
const START_BYTES: usize = 5;
/// The longest header of version 1.
const MAX_TEXT_BYTES: usize = 107;
/// The size of the fixed part of a version 2 header, whose last two bytes give the size of the rest.
const FIXED_BINARY_BYTES: usize = 16;
/// The longest header of version 2. This is nginx's limit.
const MAX_BINARY_BYTES: usize = 4096;

/// What a load balancer has said about a connection.
#[derive(Debug, PartialEq)]
pub(crate) struct ProxyHeader {
    pub(crate) client: SocketAddr,
    /// The address to which the client connected.
    pub(crate) server: SocketAddr,
    /// The extra fields of version 2, each encoded as a type, a length and a value.
    pub(crate) fields: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HeaderError {
    #[error("is missing")]
    Missing,
    #[error("is malformed")]
    Malformed,
    #[error("is too long")]
    TooLong,
    #[error("is incomplete")]
    Incomplete(#[from] io::Error),
}

impl ProxyHeader {
    /// Returns the header of the connection that carries `session`, if it had one with IP addresses.
    pub(crate) fn of(session: &ServerSession) -> Option<&ProxyHeader> {
        session.digest()?.proxy_digest.as_ref()?.user_data.as_ref()?.downcast_ref()
    }
}

/// Reads the header of a new connection, which may take up to `time_limit`. Returns `false` if the connection
/// must be closed.
pub(super) async fn accept<A>(server: &Server<A>, stream: &mut Socket, time_limit: Duration) -> bool {
    let mut draining = server.draining.clone();
    let drain_grace_over = async {
        let _ = draining.wait_for(|&draining| draining).await;
        sleep(FIRST_REQUEST_GRACE).await;
    };
    let outcome = tokio::select! {
        outcome = timeout(time_limit, read_header(stream)) => outcome,
        () = drain_grace_over => return false,
    };
    match outcome {
        Ok(Ok(Some(header))) => {
            // A digest must have the response of an HTTP proxy, which nothing here reads.
            let Ok(unused) = ResponseHeader::build_no_case(200, Some(0)) else { return false };
            stream.set_proxy_digest(ProxyDigest::new(Box::new(unused), Some(Box::new(header))));
            true
        }
        Ok(Ok(None)) => true,
        // A check of the port connects and sends nothing, which is not worth a line in the log.
        Ok(Err(HeaderError::Incomplete(_))) | Err(_) => false,
        Ok(Err(error)) => {
            let digest = stream.get_socket_digest();
            let peer = digest.as_ref().and_then(|digest| digest.peer_addr());
            let peer = peer.map_or_else(|| "unix:".into(), ToString::to_string);
            log::error!("the PROXY protocol header from {peer} {error}");
            false
        }
    }
}

/// Reads exactly one header. Returns `None` for a valid header that names no TCP client, such as that of a load
/// balancer's own health check.
pub(super) async fn read_header(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<Option<ProxyHeader>, HeaderError> {
    let mut bytes = vec![0; START_BYTES];
    stream.read_exact(&mut bytes).await?;
    if bytes == v1::PROTOCOL_PREFIX.as_bytes() {
        // Reading one byte at a time leaves whatever follows the header in the socket.
        while !bytes.ends_with(b"\n") {
            if bytes.len() == MAX_TEXT_BYTES {
                return Err(HeaderError::TooLong);
            }
            bytes.push(stream.read_u8().await?);
        }
        return parse_text(&bytes);
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&bytes) {
        return Err(HeaderError::Missing);
    }
    bytes.resize(FIXED_BINARY_BYTES, 0);
    stream.read_exact(&mut bytes[START_BYTES..]).await?;
    let rest = u16::from_be_bytes([bytes[FIXED_BINARY_BYTES - 2], bytes[FIXED_BINARY_BYTES - 1]]);
    let length = FIXED_BINARY_BYTES + usize::from(rest);
    if length > MAX_BINARY_BYTES {
        return Err(HeaderError::TooLong);
    }
    bytes.resize(length, 0);
    stream.read_exact(&mut bytes[FIXED_BINARY_BYTES..]).await?;
    parse_binary(&bytes)
}

fn parse_text(line: &[u8]) -> Result<Option<ProxyHeader>, HeaderError> {
    if !line.ends_with(b"\r\n") || !line.is_ascii() {
        return Err(HeaderError::Malformed);
    }
    // The protocol allows any text after this word, and the library does not.
    if line.starts_with(b"PROXY UNKNOWN") {
        return Ok(None);
    }
    let header = v1::Header::try_from(line).map_err(|_| HeaderError::Malformed)?;
    Ok(match header.addresses {
        v1::Addresses::Tcp4(addresses) => Some(from_ipv4(addresses, &[])),
        v1::Addresses::Tcp6(addresses) => Some(from_ipv6(addresses, &[])),
        v1::Addresses::Unknown => None,
    })
}

fn parse_binary(bytes: &[u8]) -> Result<Option<ProxyHeader>, HeaderError> {
    let header = match v2::Header::try_from(bytes) {
        Ok(header) => header,
        // As in nginx, a header of a kind that is not known is skipped.
        Err(v2::ParseError::Command(_) | v2::ParseError::AddressFamily(_) | v2::ParseError::Protocol(_)) => {
            return Ok(None);
        }
        Err(_) => return Err(HeaderError::Malformed),
    };
    if header.command != v2::Command::Proxy || header.protocol != v2::Protocol::Stream {
        return Ok(None);
    }
    Ok(match header.addresses {
        v2::Addresses::IPv4(addresses) => Some(from_ipv4(addresses, header.tlv_bytes())),
        v2::Addresses::IPv6(addresses) => Some(from_ipv6(addresses, header.tlv_bytes())),
        v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
    })
}

fn from_ipv4(addresses: v1::IPv4, fields: &[u8]) -> ProxyHeader {
    ProxyHeader {
        client: (addresses.source_address, addresses.source_port).into(),
        server: (addresses.destination_address, addresses.destination_port).into(),
        fields: fields.into(),
    }
}

fn from_ipv6(addresses: v1::IPv6, fields: &[u8]) -> ProxyHeader {
    ProxyHeader {
        client: (addresses.source_address, addresses.source_port).into(),
        server: (addresses.destination_address, addresses.destination_port).into(),
        fields: fields.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] = b"PROXY TCP4 192.0.2.1 192.0.2.2 123 80\r\n";
    const BINARY: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\0\x7b\0\x50";

    #[tokio::test]
    async fn both_versions_are_read_without_touching_the_request() {
        for header in [TEXT, BINARY] {
            let input = [header, b"GET"].concat();
            let mut rest = &input[..];
            let header = read_header(&mut rest).await.unwrap().unwrap();
            assert_eq!(header.client.to_string(), "192.0.2.1:123");
            assert_eq!(header.server.to_string(), "192.0.2.2:80");
            assert_eq!(rest, b"GET");
        }
    }

    #[tokio::test]
    async fn no_mangled_header_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..20_000 {
            let mut input = [TEXT, BINARY][round % 2].to_vec();
            input.extend((0..random.usize(..250)).map(|_| random.u8(..)));
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..input.len().min(TEXT.len()));
                input[at] = if random.bool() { random.u8(..) } else { b"\r\n 0\x21\x31"[random.usize(..6)] };
            }
            let _ = read_header(&mut &input[..]).await;
        }
    }
}
