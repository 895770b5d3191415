//! The TLS handshake with a client, and why one fails.

use std::time::Duration;

use openssl::ssl;
use pingora::protocols::{Peek, Stream, l4};
use tokio::time::{Instant, timeout_at};

use super::acceptor::Acceptor;
use super::context::reason_of;
use super::stream::TlsStream;

/// The type of the TLS record that starts every handshake.
const HANDSHAKE_RECORD: u8 = 22;
/// The bit that is set in the first byte of a hello in SSL 2's format, which some old clients still use.
const SSL2_HELLO_BIT: u8 = 0x80;

/// OpenSSL's reasons for the alerts with which a client refuses a certificate: bad, unsupported, revoked,
/// expired, unknown, and from an unknown authority. Each is 1000 more than the alert's own code.
const CERTIFICATE_ALERTS: [i32; 6] = [1042, 1043, 1044, 1045, 1046, 1048];
/// OpenSSL's reasons for having nothing in common with a client: no key share, signature algorithm (118 and
/// 376), cipher, application protocol, version (258 and 396), or group.
const NOTHING_IN_COMMON: [i32; 8] = [101, 118, 376, 193, 235, 258, 396, 410];

/// How the start of a connection to a TLS address has turned out.
pub(crate) enum Handshake {
    Succeeded(Stream),
    /// The client's first byte is not TLS, and is probably plain HTTP. The byte is still unread.
    NotTls(Stream),
    /// The client has sent nothing, as a check of the port does.
    NeverBegan,
    Failed(HandshakeError),
}

/// Why a handshake that a client began has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error("timed out")]
    TimedOut,
    #[error("the client closed the connection")]
    Closed,
    #[error("{0}")]
    CertificateRefused(&'static str),
    #[error("{0}")]
    NothingInCommon(&'static str),
    #[error("{0}")]
    Other(&'static str),
}

impl HandshakeError {
    /// Returns the `reason` label under which the failure is counted.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            HandshakeError::TimedOut => "timeout",
            HandshakeError::Closed => "closed",
            HandshakeError::CertificateRefused(_) => "certificate_refused",
            HandshakeError::NothingInCommon(_) => "incompatible",
            HandshakeError::Other(_) => "other",
        }
    }
}

impl From<ssl::Error> for HandshakeError {
    fn from(error: ssl::Error) -> HandshakeError {
        let Some(errors) = error.ssl_error() else {
            return HandshakeError::Closed;
        };
        let is_any_of =
            |codes: &[i32]| errors.errors().iter().any(|error| codes.contains(&error.reason_code()));
        if is_any_of(&CERTIFICATE_ALERTS) {
            HandshakeError::CertificateRefused(reason_of(errors))
        } else if is_any_of(&NOTHING_IN_COMMON) {
            HandshakeError::NothingInCommon(reason_of(errors))
        } else {
            HandshakeError::Other(reason_of(errors))
        }
    }
}

/// Does the handshake on a new connection, which may take up to `time_limit`.
pub(crate) async fn accept(
    acceptor: &Acceptor,
    mut socket: l4::stream::Stream,
    time_limit: Duration,
) -> Handshake {
    let deadline = Instant::now() + time_limit;
    let mut first_byte = [0];
    let Ok(Ok(_)) = timeout_at(deadline, socket.try_peek(&mut first_byte)).await else {
        return Handshake::NeverBegan;
    };
    if first_byte[0] != HANDSHAKE_RECORD && first_byte[0] & SSL2_HELLO_BIT == 0 {
        return Handshake::NotTls(Box::new(socket));
    }

    let mut stream = match acceptor.new_ssl().and_then(|ssl| TlsStream::new(ssl, socket)) {
        Ok(stream) => stream,
        Err(errors) => {
            log::error!("cannot set up TLS: {}", reason_of(&errors));
            return Handshake::Failed(HandshakeError::Other(reason_of(&errors)));
        }
    };
    match timeout_at(deadline, stream.handshake()).await {
        Ok(Ok(())) => Handshake::Succeeded(stream),
        Ok(Err(error)) => Handshake::Failed(error.into()),
        Err(_) => Handshake::Failed(HandshakeError::TimedOut),
    }
}
