//! The certificates and private keys that a listener presents, from `ssl_certificate` and
//! `ssl_certificate_key`.
//!
//! A `ConfigSnapshot` keeps the text of the conf's files, so that a worker process sees what the master saw.

use std::sync::{Arc, LazyLock, OnceLock};

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslContext, SslMethod, SslRef};
use openssl::x509::X509;
use rustls::pki_types::PrivatePkcs8KeyDer;
use shmeter_pingora::config::tls::{Identity as RustlsIdentity, IdentityFiles, crypto_provider};
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Result};

use super::context::{context_builder, reason_of};
use super::expiry::Expiry;
use super::pem::{Passwords, read_chain, read_private_key};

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
    /// When the certificate and each of the intermediates expire.
    expiries: Vec<Expiry>,
    /// The same certificates and key for rustls, or `None` if it cannot use them.
    for_rustls: OnceLock<Option<RustlsIdentity>>,
}

impl Identity {
    /// Loads the certificates that `block` names. Returns `None` if it names none.
    pub(crate) fn read(block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<Option<Identity>> {
        Identity::read_with_passwords(block, &Passwords::default(), snapshot)
    }

    /// Like [`Identity::read`], for keys that may be encrypted with any of `passwords`.
    pub(super) fn read_with_passwords(
        block: Block<'_>,
        passwords: &Passwords,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<Option<Identity>> {
        let mut keys = Vec::new();
        for files in IdentityFiles::find(block)? {
            keys.push(CertifiedKey::read(&files, passwords, snapshot)?);
        }
        Ok((!keys.is_empty()).then(|| Identity(keys.into())))
    }

    /// Loads one certificate and its key.
    pub(crate) fn from_files(
        files: &IdentityFiles<'_>,
        passwords: &Passwords,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<Identity> {
        Ok(Identity([CertifiedKey::read(files, passwords, snapshot)?].into()))
    }

    /// Returns the certificate in the form that rustls takes, if there is only one and rustls can use it.
    pub(super) fn for_rustls(&self) -> Option<RustlsIdentity> {
        let [key] = &*self.0 else { return None };
        key.for_rustls.get_or_init(|| key.convert_for_rustls()).clone()
    }

    /// Makes the handshake of `ssl` present these certificates.
    pub(crate) fn apply_to(&self, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        for key in self.0.iter() {
            key.apply_to(ssl)?;
        }
        Ok(())
    }

    /// Returns when each certificate expires, the intermediates included.
    pub(crate) fn expiries(&self) -> impl Iterator<Item = &Expiry> {
        self.0.iter().flat_map(|key| &key.expiries)
    }

    /// Returns a hash of each certificate.
    pub(crate) fn fingerprints(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|key| key.fingerprint.as_slice())
    }
}

impl CertifiedKey {
    fn read(
        files: &IdentityFiles<'_>,
        passwords: &Passwords,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<CertifiedKey> {
        let unusable = |errors: ErrorStack| {
            files.chain.error(format!("cannot use {} with its key: {}", files.chain, reason_of(&errors)))
        };
        let (certificate, intermediates) = read_chain(files.chain, snapshot)?;
        let key = read_private_key(files.key, passwords, snapshot)?;
        if !certificate.public_key().map_err(unusable)?.public_eq(&key) {
            return Err(files.key.expected(&format!("the key of {}", files.chain)));
        }

        let fingerprint = certificate.digest(MessageDigest::sha256()).map_err(unusable)?.to_vec();
        let mut expiries = Vec::new();
        for link in std::iter::once(&certificate).chain(&intermediates) {
            // A date that cannot be read is for the peer to judge, and must not stop the conf from loading.
            expiries.extend(Expiry::of(link, files.chain.text()).ok());
        }
        let mut certified = CertifiedKey {
            certificate,
            intermediates,
            key,
            needs_lowest_security_level: false,
            fingerprint,
            expiries,
            for_rustls: OnceLock::new(),
        };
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

    fn convert_for_rustls(&self) -> Option<RustlsIdentity> {
        let mut chain = vec![self.certificate.to_der().ok()?.into()];
        for intermediate in &self.intermediates {
            chain.push(intermediate.to_der().ok()?.into());
        }
        let key = PrivatePkcs8KeyDer::from(self.key.private_key_to_pkcs8().ok()?);
        rustls::sign::CertifiedKey::from_der(chain, key.into(), &crypto_provider()).ok().map(Arc::new)
    }

    /// Checks that a handshake will be able to use the certificate.
    fn try_out(&self) -> Result<(), ErrorStack> {
        let context = TRIAL_CONTEXT.clone()?;
        let mut ssl = Ssl::new(&context)?;
        self.apply_to(&mut ssl)
    }

    fn apply_to(&self, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        let level = ssl.security_level();
        if self.needs_lowest_security_level && level > 0 {
            // The peer's certificate is still held to the usual level.
            ssl.param_mut().set_auth_level(level.cast_signed());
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
