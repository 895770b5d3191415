//! TLS for connections to Redis: the files that a `rediss` URL names, and the handshake.
//!
//! `verifier.rs` decides whether to trust a server's certificate.

use std::io;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, InconsistentKeys, StreamOwned};

use super::url::{Node, TlsOptions};
use super::verifier::ServerVerifier;
use crate::error::store::StoreError;

/// What is wrong with a URL's TLS files. A message names the URL's option and not the file, because a typing
/// mistake can put the password anywhere in a URL.
#[derive(Debug, thiserror::Error)]
pub(super) enum TlsError {
    #[error("cannot read the Redis URL's {option}: {cause}")]
    Unreadable { option: &'static str, cause: io::Error },
    #[error("the Redis URL's {option} must be a PEM file with a certificate")]
    NoCertificate { option: &'static str },
    #[error("the Redis URL's cert needs its private key, in a PEM file with no passphrase; give key=FILE")]
    NoKey,
    #[error("the Redis URL's key does not belong to its cert")]
    KeyMismatch,
    #[error("the Redis URL's TLS settings cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
}

impl From<TlsError> for StoreError {
    fn from(error: TlsError) -> StoreError {
        StoreError::Invalid(error.to_string())
    }
}

/// The contents of the files that a URL names. This type has no `Debug`, because it holds a private key.
#[derive(Clone, Default)]
pub(super) struct TlsFiles {
    ca: Option<Vec<u8>>,
    cert: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
}

impl TlsFiles {
    /// Calls `read_file` for each file that `options` name.
    pub(super) fn read(
        options: &TlsOptions,
        mut read_file: impl FnMut(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<TlsFiles, TlsError> {
        let mut read = |option: &'static str, path: &Option<PathBuf>| {
            let contents = path.as_deref().map(&mut read_file).transpose();
            contents.map_err(|cause| TlsError::Unreadable { option, cause })
        };
        Ok(TlsFiles {
            ca: read("ca", &options.ca_file)?,
            cert: read("cert", &options.cert_file)?,
            key: read("key", &options.key_file)?,
        })
    }
}

/// The TLS settings for all the servers of one URL.
#[derive(Clone)]
pub(super) struct TlsClient {
    config: Arc<ClientConfig>,
    /// The URL's `server_name`, which replaces a server's own host as the name that the handshake asks for.
    server_name: Option<ServerName<'static>>,
}

impl TlsClient {
    /// Checks the files, and builds the settings. `nodes` are the servers that the URL lists.
    pub(super) fn new(options: &TlsOptions, files: &TlsFiles, nodes: &[Node]) -> Result<TlsClient, TlsError> {
        // rustls deprecates its `ring` provider of cryptography, because it has no post-quantum algorithms.
        #[allow(deprecated, reason = "the HTTP sink uses ring too, so no second provider is built")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());

        let url_hosts = nodes.iter().filter_map(|node| ServerName::try_from(node.host.clone()).ok());
        let url_host_names = url_hosts.filter(|host| matches!(host, ServerName::DnsName(_))).collect();
        let trusted = match &files.ca {
            Some(pem) => parse_certificates("ca", pem)?,
            // A system certificate that cannot be loaded is skipped. If it is needed, the handshake fails.
            None => rustls_native_certs::load_native_certs().certs,
        };
        let verifier =
            ServerVerifier::new(trusted, url_host_names, provider.signature_verification_algorithms);

        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &files.cert {
            Some(cert_pem) => {
                let key_pem = files.key.as_ref().unwrap_or(cert_pem);
                let identity = client_identity(cert_pem, key_pem, &provider)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        // Connections last long, and the nodes of a cluster may share a name but never share their sessions.
        config.resumption = Resumption::disabled();
        Ok(TlsClient { config: Arc::new(config), server_name: options.server_name.clone() })
    }

    /// Starts TLS on a new connection to `host`.
    pub(super) fn handshake(
        &self,
        host: &str,
        mut socket: TcpStream,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        };
        let mut session = ClientConnection::new(self.config.clone(), name).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        Ok(StreamOwned::new(session, socket))
    }
}

/// Parses the file of the URL's `option`, which must hold at least one certificate.
fn parse_certificates(option: &'static str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(TlsError::NoCertificate { option }),
    }
}

/// Returns the certificate chain and the key with which this host identifies itself to Redis.
fn client_identity(
    cert_pem: &[u8],
    key_pem: &[u8],
    provider: &CryptoProvider,
) -> Result<CertifiedKey, TlsError> {
    let chain = parse_certificates("cert", cert_pem)?;
    let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| TlsError::NoKey)?;
    let identity = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(TlsError::KeyMismatch),
        // Any other error means that rustls cannot parse the certificate. That is so for X.509 version 1,
        // which `openssl x509 -req` makes and Redis accepts, so such a certificate is sent unchecked.
        _ => Ok(identity),
    }
}
