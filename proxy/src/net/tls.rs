//! TLS toward clients.

use std::fmt;
use std::sync::Arc;

use pingora::listeners::tls::Acceptor;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, ResolvesServerCert};

use crate::conf::tls::Identity;

#[allow(deprecated, reason = "Pingora uses ring too, so no second provider is built")]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Chooses a certificate by the name that the client asks for, which may be empty.
pub(crate) struct ByName<F>(pub(crate) F);

impl<F> fmt::Debug for ByName<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ByName")
    }
}

impl<F: Fn(&str) -> Option<Identity> + Send + Sync> ResolvesServerCert for ByName<F> {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Identity> {
        self.0(hello.server_name().unwrap_or_default())
    }
}

/// It speaks TLS 1.2 and 1.3.
pub(crate) fn acceptor(
    identity: impl Fn(&str) -> Option<Identity> + Send + Sync + 'static,
    has_http2: bool,
) -> Result<Arc<Acceptor>, rustls::Error> {
    let builder =
        ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(ByName(identity)));
    config.alpn_protocols =
        ["h2", "http/1.1", "http/1.0"].into_iter().skip(usize::from(!has_http2)).map(Vec::from).collect();
    Ok(Arc::new(Acceptor::from_server_config(config.into())))
}
