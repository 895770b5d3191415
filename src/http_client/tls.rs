//! The TLS settings of an endpoint: which servers to trust, and the client's own certificate.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

/// What is wrong with a certificate or a key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("a PEM file with a certificate is needed")]
    NoCertificate,
    #[error("the client certificate needs its private key, in a PEM file with no passphrase")]
    NoKey,
    #[error("the client certificate cannot be used with its key: {0}")]
    Unusable(#[from] rustls::Error),
}

/// By default, a client trusts the system's certificates, and has no certificate of its own.
#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    authorities: Option<Vec<Certificate<'static>>>,
    identity: Option<ClientCert>,
}

impl TlsSettings {
    /// Trusts the authorities in `pem`, in place of the system's.
    pub(crate) fn trust(&mut self, pem: &[u8]) -> Result<(), TlsError> {
        self.authorities = Some(convert(&parse_certificates(pem)?));
        Ok(())
    }

    /// Sets the certificate chain and the key with which the client identifies itself.
    pub(crate) fn identify_with(&mut self, chain_pem: &[u8], key_pem: &[u8]) -> Result<(), TlsError> {
        let chain = parse_certificates(chain_pem)?;
        // ureq makes this same check when it first connects, and panics if the check fails.
        let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| TlsError::NoKey)?;
        CertifiedKey::from_der(chain.clone(), key, &crypto_provider())?;

        let key = PrivateKey::from_pem(key_pem).map_err(|_| TlsError::NoKey)?;
        self.identity = Some(ClientCert::new_with_certs(&convert(&chain), key));
        Ok(())
    }

    /// Returns the settings in ureq's form. The system's certificates are read only if `is_https`.
    pub(super) fn build(&self, is_https: bool) -> TlsConfig {
        let authorities = match &self.authorities {
            Some(authorities) => authorities.clone(),
            // Certificates that cannot be loaded are skipped. If one of them is needed, the request fails.
            None if is_https => convert(&rustls_native_certs::load_native_certs().certs),
            None => Vec::new(),
        };
        TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&authorities))
            .client_cert(self.identity.clone())
            .unversioned_rustls_crypto_provider(Arc::new(crypto_provider()))
            .build()
    }
}

// rustls deprecates its `ring` provider of cryptography, because it has no post-quantum algorithms.
#[allow(deprecated, reason = "Pingora uses ring too, so no second provider is built")]
fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn parse_certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(TlsError::NoCertificate),
    }
}

/// Converts certificates from rustls's type to ureq's.
fn convert(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}
