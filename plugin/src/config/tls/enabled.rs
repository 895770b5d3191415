//! Loading certificates with rustls, and choosing one for each TLS handshake.
//!
//! Files are read through the `ConfigSnapshot`, which keeps their text so that a worker process sees what the
//! master saw. A `Word` is an argument of a directive, with its place in the conf.

use std::fmt;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::directives::IdentityFiles;
use crate::syntax::{ConfigSnapshot, Result, Word, values};

/// A chain of certificates, with the private key of the first.
pub type Identity = Arc<CertifiedKey>;

/// Returns rustls's `ring` provider, the implementation of cryptography that shmeter uses with rustls.
#[allow(deprecated, reason = "Pingora uses ring too, so no second provider is built")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Loads the files of one `ssl_certificate` and its `ssl_certificate_key`.
pub fn read_identity(files: &IdentityFiles<'_>, snapshot: &mut ConfigSnapshot) -> Result<Identity> {
    let IdentityFiles { chain, key } = files;
    let certificates = read_certificates(chain, snapshot)?;
    let key_text = values::file_text(key, snapshot)?;
    let private_key = PrivateKeyDer::from_pem_slice(key_text.as_bytes())
        .map_err(|_| key.expected("a file with a private key in PEM, and no passphrase"))?;
    match CertifiedKey::from_der(certificates, private_key, &crypto_provider()) {
        Ok(identity) => Ok(Arc::new(identity)),
        Err(rustls::Error::InconsistentKeys(_)) => Err(key.expected(&format!("the key of {chain}"))),
        Err(error) => Err(chain.error(format!("cannot use {chain} with its key: {error}"))),
    }
}

/// Reads the certificates in the PEM file that `file` names. There is at least one.
fn read_certificates(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<Vec<CertificateDer<'static>>> {
    let text = values::file_text(file, snapshot)?;
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    match parsed {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(file.expected("a file of certificates in PEM")),
    }
}

/// Chooses a handshake's certificate by calling a function with the server name that the client asks for. The
/// name is empty if the client sends none.
pub struct CertificateResolver<F>(pub F);

impl<F: Fn(&str) -> Option<Identity> + Send + Sync> ResolvesServerCert for CertificateResolver<F> {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Identity> {
        let server_name = hello.server_name().unwrap_or_default();
        (self.0)(server_name)
    }
}

impl<F> fmt::Debug for CertificateResolver<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("CertificateResolver")
    }
}
