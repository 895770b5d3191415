//! The certificates that are trusted for upstream servers, and the OpenSSL contexts that hold them. A *context*
//! is OpenSSL's set of settings for new connections.

use std::sync::{Arc, LazyLock};

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::sha::Sha256;
use openssl::ssl::{SslContext, SslContextBuilder, SslMethod, SslOptions};
use openssl::x509::X509;
use openssl::x509::verify::X509VerifyFlags;

use super::sessions::SessionSlot;
use crate::net::tls::context_builder;

/// `SSL_OP_LEGACY_SERVER_CONNECT`, which allows a server that is too old to know secure renegotiation.
const LEGACY_SERVER_CONNECT: SslOptions = SslOptions::from_bits_retain(0x4);

/// The system's root certificates. Reading them is slow, so only a conf that needs them does so.
pub(super) static SYSTEM_ROOTS: LazyLock<Result<TrustedRoots, ErrorStack>> =
    LazyLock::new(TrustedRoots::of_system);
/// The context for the connections whose certificates are not checked.
pub(super) static NO_ROOTS: LazyLock<Result<TrustedRoots, ErrorStack>> =
    LazyLock::new(|| TrustedRoots::new(Vec::new()));

/// A set of trusted certificates, in a context.
#[derive(Clone)]
pub(crate) struct TrustedRoots {
    pub(super) context: SslContext,
    /// `None` stands for the system's certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    pub(super) certificates: Option<Arc<[X509]>>,
    /// A hash of the certificates, or `None` for the system's.
    pub(super) fingerprint: Option<[u8; 32]>,
}

impl TrustedRoots {
    /// Trusts `certificates` and no others. Each may be a root, an intermediate, or a server's own.
    pub(crate) fn new(certificates: Vec<X509>) -> Result<TrustedRoots, ErrorStack> {
        let mut fingerprint = Sha256::new();
        for certificate in &certificates {
            fingerprint.update(&certificate.digest(MessageDigest::sha256())?);
        }
        let context = context_trusting(Some(&certificates))?.build();
        Ok(TrustedRoots {
            context,
            certificates: Some(certificates.into()),
            fingerprint: Some(fingerprint.finish()),
        })
    }

    fn of_system() -> Result<TrustedRoots, ErrorStack> {
        Ok(TrustedRoots { context: context_trusting(None)?.build(), certificates: None, fingerprint: None })
    }
}

/// Starts a context that trusts `certificates`, or else the system's.
pub(super) fn context_trusting(certificates: Option<&[X509]>) -> Result<SslContextBuilder, ErrorStack> {
    let mut builder = client_context_builder()?;
    if certificates.is_none() {
        builder.set_default_verify_paths()?;
    }
    for certificate in certificates.unwrap_or_default() {
        builder.cert_store_mut().add_cert(certificate.clone())?;
    }
    Ok(builder)
}

fn client_context_builder() -> Result<SslContextBuilder, ErrorStack> {
    let mut builder = context_builder(SslMethod::tls_client())?;
    builder.set_options(LEGACY_SERVER_CONNECT);
    // A chain may end at any trusted certificate, and not only at one that has signed itself.
    builder.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    SessionSlot::enable_saving(&mut builder);
    Ok(builder)
}
