//! The settings that the `proxy_ssl_*` directives make, or their `grpc_ssl_*` twins.

use shmeter_pingora::config::tls::IdentityFiles;
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word};
use shmeter_pingora::vars::Template;

use super::roots::TrustedRoots;
use crate::net::tls::{Identity, Negotiation, Passwords, RevocationLists};

/// The `proxy_ssl_*` directives of one block.
#[derive(Clone)]
pub(crate) struct TlsOptions {
    /// The name to ask for in the handshake, and to check the certificate against. The default is the
    /// upstream's name.
    pub(crate) server_name: Option<Template>,
    /// Whether the handshake tells the server that name.
    pub(crate) sends_name: bool,
    /// Whether to check the server's certificate.
    pub(crate) verify: bool,
    /// The most intermediate certificates that the server's chain may have. `None` sets no limit.
    pub(crate) verify_depth: Option<i32>,
    /// `None` means the system's root certificates.
    pub(crate) trusted_roots: Option<TrustedRoots>,
    pub(crate) revoked: Option<RevocationLists>,
    /// Whether a new connection resumes the session of an earlier one.
    pub(crate) reuses_sessions: bool,
    /// `None` if the conf leaves versions and ciphers at their defaults.
    pub(crate) negotiation: Option<Negotiation>,
    /// The files of the certificate that the proxy presents. Each is inherited by itself, so they are read
    /// only once a location uses them.
    pub(crate) certificate_file: Option<Word>,
    pub(crate) key_file: Option<Word>,
    pub(crate) passwords: Passwords,
}

impl Default for TlsOptions {
    fn default() -> TlsOptions {
        // Unlike in nginx, the name is sent and the upstream's certificate is verified by default.
        TlsOptions {
            server_name: None,
            sends_name: true,
            verify: true,
            verify_depth: None,
            trusted_roots: None,
            revoked: None,
            reuses_sessions: true,
            negotiation: None,
            certificate_file: None,
            key_file: None,
            passwords: Passwords::default(),
        }
    }
}

impl TlsOptions {
    /// Loads the certificate that the proxy presents, if there is one.
    pub(super) fn read_identity(&self, snapshot: &mut ConfigSnapshot) -> Result<Option<Identity>> {
        let Some(chain) = &self.certificate_file else { return Ok(None) };
        let Some(key) = &self.key_file else {
            let diagnostic = chain.error(format!("the certificate {chain} is given no key"));
            return Err(
                diagnostic.for_lack_elsewhere_of(&["proxy_ssl_certificate_key", "grpc_ssl_certificate_key"])
            );
        };
        Identity::from_files(&IdentityFiles { chain, key }, &self.passwords, snapshot).map(Some)
    }
}
