//! The certificates and private keys that a listener presents, from `ssl_certificate` and
//! `ssl_certificate_key`.
//!
//! A `ConfigSnapshot` keeps the text of the conf's files, so that a worker process sees what the master saw.

use std::sync::{Arc, LazyLock};

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslContext, SslMethod, SslRef};
use openssl::x509::X509;
use shmeter_pingora::config::tls::IdentityFiles;
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Result};

use super::context::{context_builder, reason_of};
use super::pem::{read_chain, read_private_key};

/// The strength of a 2048-bit RSA key, in bits of security.
const STRONG_KEY_BITS: u32 = 112;

/// The OpenSSL settings with which certificates are tried out while the conf loads.
static TRIAL_CONTEXT: LazyLock<Result<SslContext, ErrorStack>> =
    LazyLock::new(|| Ok(context_builder(SslMethod::tls_server())?.build()));

/// The certificates of one server. If there are several, such as one for RSA and one for ECDSA, each client
/// gets one that it supports. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Identity(Arc<[CertifiedKey]>);

/// One certificate, with the intermediate certificates to send along, and its private key.
struct CertifiedKey {
    certificate: X509,
    intermediates: Vec<X509>,
    key: PKey<Private>,
    /// Whether OpenSSL presents the certificate only at its lowest security level, as for one that was signed
    /// with SHA-1. Whether to trust such a signature is the client's decision.
    needs_lowest_security_level: bool,
    fingerprint: Vec<u8>,
}

impl Identity {
    /// Loads the certificates that `block` names. Returns `None` if it names none.
    pub(crate) fn read(block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<Option<Identity>> {
        let mut keys = Vec::new();
        for files in IdentityFiles::find(block)? {
            keys.push(CertifiedKey::read(&files, snapshot)?);
        }
        Ok((!keys.is_empty()).then(|| Identity(keys.into())))
    }

    /// Makes the handshake of `ssl` present these certificates.
    pub(super) fn apply_to(&self, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        for key in self.0.iter() {
            key.apply_to(ssl)?;
        }
        Ok(())
    }

    /// Returns a hash of each certificate.
    pub(super) fn fingerprints(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|key| key.fingerprint.as_slice())
    }
}

impl CertifiedKey {
    fn read(files: &IdentityFiles<'_>, snapshot: &mut ConfigSnapshot) -> Result<CertifiedKey> {
        let unusable = |errors: ErrorStack| {
            files.chain.error(format!("cannot use {} with its key: {}", files.chain, reason_of(&errors)))
        };
        let (certificate, intermediates) = read_chain(files.chain, snapshot)?;
        let key = read_private_key(files.key, snapshot)?;
        if !certificate.public_key().map_err(unusable)?.public_eq(&key) {
            return Err(files.key.expected(&format!("the key of {}", files.chain)));
        }

        let fingerprint = certificate.digest(MessageDigest::sha256()).map_err(unusable)?.to_vec();
        let mut certified =
            CertifiedKey { certificate, intermediates, key, needs_lowest_security_level: false, fingerprint };
        if let Err(errors) = certified.try_out() {
            // A weak key puts every connection at risk, so OpenSSL's refusal of one stands.
            if certified.key.security_bits() < STRONG_KEY_BITS {
                return Err(unusable(errors));
            }
            certified.needs_lowest_security_level = true;
            certified.try_out().map_err(unusable)?;
        }
        Ok(certified)
    }

    /// Checks that a handshake will be able to use the certificate.
    fn try_out(&self) -> Result<(), ErrorStack> {
        let context = TRIAL_CONTEXT.clone()?;
        let mut ssl = Ssl::new(&context)?;
        self.apply_to(&mut ssl)
    }

    fn apply_to(&self, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        if self.needs_lowest_security_level {
            ssl.set_security_level(0);
        }
        // OpenSSL keeps one certificate for each type of key. The later calls apply to the one set last.
        ssl.set_certificate(&self.certificate)?;
        ssl.set_private_key(&self.key)?;
        for intermediate in &self.intermediates {
            ssl.add_chain_cert(intermediate.clone())?;
        }
        Ok(())
    }
}
