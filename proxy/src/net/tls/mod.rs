//! The TLS settings for connections from clients.

mod context;
mod pem;
mod socket;
mod stream;

use std::sync::Arc;

use pingora::listeners::tls::Acceptor;
use rustls::ServerConfig;
use shmeter_pingora::config::tls::{CertificateResolver, Identity, crypto_provider};

pub(crate) use self::context::{context_builder, reason_of};
pub(crate) use self::pem::read_certificates;
pub(crate) use self::stream::TlsStream;
use super::listener::HttpVersions;

/// Creates an acceptor that speaks TLS 1.2 and 1.3, and asks for no client certificate.
///
/// `find_identity` returns the certificate and key for the server name that a client asks for in its
/// handshake.
pub(crate) fn acceptor(
    find_identity: impl Fn(&str) -> Option<Identity> + Send + Sync + 'static,
    versions: HttpVersions,
) -> Result<Arc<Acceptor>, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(CertificateResolver(find_identity)));
    config.alpn_protocols = alpn_protocols(versions);
    Ok(Arc::new(Acceptor::from_server_config(config.into())))
}

/// Returns the protocols that a client may choose in its handshake, the most preferred first.
fn alpn_protocols(versions: HttpVersions) -> Vec<Vec<u8>> {
    let names: &[&str] = match versions {
        HttpVersions::Http1Only => &["http/1.1", "http/1.0"],
        HttpVersions::Http1AndHttp2 => &["h2", "http/1.1", "http/1.0"],
    };
    names.iter().map(|name| name.as_bytes().to_vec()).collect()
}
