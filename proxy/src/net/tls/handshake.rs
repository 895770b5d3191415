//! The TLS handshake with a client, and why one fails.

use std::sync::Arc;
use std::time::Duration;

use openssl::ssl;
use pingora::protocols::Stream;
use tokio::time::{Instant, timeout_at};

use super::acceptor::Acceptor;
use super::context::reason_of;
use super::facts::TlsFacts;
use super::stream::TlsStream;
use crate::net::Socket;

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
    /// There are no facts if rustls has done the handshake.
    Succeeded(Stream, Option<Arc<TlsFacts>>),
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
pub(crate) async fn accept(acceptor: &Acceptor, socket: Socket, time_limit: Duration) -> Handshake {
    let deadline = Instant::now() + time_limit;
    let Ok(Some(first_byte)) = timeout_at(deadline, socket.peek_byte()).await else {
        return Handshake::NeverBegan;
    };
    if first_byte != HANDSHAKE_RECORD && first_byte & SSL2_HELLO_BIT == 0 {
        return Handshake::NotTls(Box::new(socket));
    }

    if let Some(rustls) = &acceptor.rustls {
        return match timeout_at(deadline, rustls.tls_handshake(socket)).await {
            Ok(Ok(stream)) => Handshake::Succeeded(Box::new(stream), None),
            Ok(Err(_)) => Handshake::Failed(HandshakeError::Other("rustls could not complete it")),
            Err(_) => Handshake::Failed(HandshakeError::TimedOut),
        };
    }

    let mut stream = match acceptor.new_ssl().and_then(|ssl| TlsStream::new(ssl, socket)) {
        Ok(stream) => stream,
        Err(errors) => {
            log::error!("cannot set up TLS: {}", reason_of(&errors));
            return Handshake::Failed(HandshakeError::Other(reason_of(&errors)));
        }
    };
    match timeout_at(deadline, stream.handshake()).await {
        Ok(Ok(())) => {
            let facts = TlsFacts::collect(stream.ssl()).map(Arc::new);
            Handshake::Succeeded(stream, facts)
        }
        Ok(Err(error)) => Handshake::Failed(error.into()),
        Err(_) => Handshake::Failed(HandshakeError::TimedOut),
    }
}

#[cfg(test)]
mod tests {
    use openssl::asn1::Asn1Time;
    use openssl::hash::MessageDigest;
    use openssl::pkey::PKey;
    use openssl::ssl::{Ssl, SslMethod};
    use openssl::x509::X509;
    use tokio::net::UnixStream;

    use super::*;
    use crate::config::Conf;
    use crate::net::tls::context_builder;

    /// Returns a self-signed certificate of X.509 `version`, followed by its key.
    fn certificate_and_key(version: i32) -> Vec<u8> {
        let key = PKey::generate_ed25519().unwrap();
        let mut certificate = X509::builder().unwrap();
        let today = Asn1Time::days_from_now(0).unwrap();
        certificate.set_version(version - 1).unwrap();
        certificate.set_not_before(&today).unwrap();
        certificate.set_not_after(&today).unwrap();
        certificate.set_pubkey(&key).unwrap();
        certificate.sign(&key, MessageDigest::null()).unwrap();
        [certificate.build().to_pem().unwrap(), key.private_key_to_pem_pkcs8().unwrap()].concat()
    }

    /// Shakes hands with a user's own proxy, and returns the server name that it can read from `get_ssl()`.
    async fn name_seen_by_custom_proxy(version: i32, directives: &str) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.pem"), certificate_and_key(version)).unwrap();
        let server = "listen 127.0.0.1:1 ssl; ssl_certificate a.pem; ssl_certificate_key a.pem;";
        let path = folder.path().join("test.conf");
        std::fs::write(&path, format!("http {{ server {{ {server} {directives} }} }}")).unwrap();
        let conf: &'static Conf = Box::leak(Box::new(Conf::load(path).unwrap()));
        let port = &conf.http.ports.ports()[0];
        let mut acceptor = Acceptor::new(port.tls_servers(), conf.ticket_keys.clone());
        acceptor.prefer_rustls(port.servers.iter().map(|server| &*server.tls));

        let mut client = Ssl::new(&context_builder(SslMethod::tls_client()).unwrap().build()).unwrap();
        client.set_connect_state();
        client.set_hostname("a.test").unwrap();
        let (client_socket, server_socket) = UnixStream::pair().unwrap();
        let mut client = TlsStream::new(client, client_socket.into()).unwrap();
        let accepting = accept(&acceptor, server_socket.into(), Duration::from_secs(60));
        let (_, Handshake::Succeeded(stream, _)) = tokio::join!(client.handshake(), accepting) else {
            panic!("the handshake has failed");
        };
        stream.get_ssl()?.server_name().map(String::from)
    }

    #[tokio::test]
    async fn a_custom_proxy_gets_pingoras_stream_unless_the_address_needs_openssl() {
        assert_eq!(name_seen_by_custom_proxy(3, "").await.as_deref(), Some("a.test"));
        assert_eq!(name_seen_by_custom_proxy(3, "ssl_protocols TLSv1.3;").await, None);
        assert_eq!(name_seen_by_custom_proxy(1, "").await, None);
    }
}
