//! TLS toward clients.

use std::sync::Arc;

use pingora::listeners::tls::Acceptor;
use rustls::ServerConfig;
use shmeter_pingora::config::tls::{CertificateResolver, Identity, crypto_provider};

/// It speaks TLS 1.2 and 1.3.
pub(crate) fn acceptor(
    identity: impl Fn(&str) -> Option<Identity> + Send + Sync + 'static,
    has_http2: bool,
) -> Result<Arc<Acceptor>, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions()?;
    let mut config =
        builder.with_no_client_auth().with_cert_resolver(Arc::new(CertificateResolver(identity)));
    config.alpn_protocols =
        ["h2", "http/1.1", "http/1.0"].into_iter().skip(usize::from(!has_http2)).map(Vec::from).collect();
    Ok(Arc::new(Acceptor::from_server_config(config.into())))
}
