//! The TLS handshake with an upstream server.
//!
//! A *context* is OpenSSL's set of settings for new connections. A context is costly to make, so the locations
//! that inherit the same trusted certificates share one. A location gets its own only for revocation lists,
//! versions or ciphers. The other settings are applied to each connection.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::sha::Sha256;
use openssl::ssl::{self, Ssl, SslContext, SslContextBuilder, SslMethod, SslOptions, SslVerifyMode};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509StoreContextRef, X509VerifyResult};
use pingora::protocols::l4;
use pingora::{Error, ErrorType};
use shmeter_openssl::Side;
use shmeter_pingora::request::failure::explained;
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word};

use super::name::ServerName;
use super::options::TlsOptions;
use super::sessions::SessionSlot;
use crate::net::tls::{Identity, TlsStream, context_builder, reason_of};

/// `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`, which the `openssl` crate does not
/// name.
const NAME_MISMATCHES: [i32; 2] = [62, 64];
/// `SSL_OP_LEGACY_SERVER_CONNECT`, which allows a server that is too old to know secure renegotiation.
const LEGACY_SERVER_CONNECT: SslOptions = SslOptions::from_bits_retain(0x4);

/// The system's root certificates. Reading them is slow, so only a conf that needs them does so.
static SYSTEM_ROOTS: LazyLock<Result<TrustedRoots, ErrorStack>> = LazyLock::new(TrustedRoots::of_system);
/// The context for the connections whose certificates are not checked.
static NO_ROOTS: LazyLock<Result<TrustedRoots, ErrorStack>> = LazyLock::new(|| TrustedRoots::new(Vec::new()));

/// A set of trusted certificates, in a context.
#[derive(Clone)]
pub(crate) struct TrustedRoots {
    context: SslContext,
    /// `None` stands for the system's certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    certificates: Option<Arc<[X509]>>,
    /// A hash of the certificates, or `None` for the system's.
    fingerprint: Option<[u8; 32]>,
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
fn context_trusting(certificates: Option<&[X509]>) -> Result<SslContextBuilder, ErrorStack> {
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

/// Does the handshakes of one location.
#[derive(Clone)]
pub(crate) struct TlsConnector {
    pub(crate) options: TlsOptions,
    context: SslContext,
    /// The certificate that the proxy presents.
    identity: Option<Identity>,
    /// A hash of all that decides whether a server is accepted, and whom the server takes the proxy for.
    rules_hash: u64,
}

impl TlsConnector {
    /// `url` is the argument of `proxy_pass`, at which an error points if no other word is to blame.
    pub(crate) fn new(
        options: TlsOptions,
        url: &Word,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<TlsConnector> {
        let unusable = |errors: ErrorStack| url.error(format!("cannot set up TLS: {}", reason_of(&errors)));
        let mut roots = match &options.trusted_roots {
            _ if !options.verify => NO_ROOTS.clone().map_err(unusable)?,
            Some(roots) => roots.clone(),
            None => SYSTEM_ROOTS.clone().map_err(unusable)?,
        };

        let mut rules = DefaultHasher::new();
        (options.verify, options.verify_depth, options.sends_name, roots.fingerprint).hash(&mut rules);
        if options.negotiation.is_some() || options.revoked.is_some() {
            let mut builder = context_trusting(roots.certificates.as_deref()).map_err(unusable)?;
            if let Some(lists) = &options.revoked {
                lists.apply_to(&mut builder).map_err(unusable)?;
                lists.fingerprint.hash(&mut rules);
            }
            if let Some(negotiation) = &options.negotiation {
                negotiation.apply_to(&mut builder, Side::Client)?;
                negotiation.hash(&mut rules);
            }
            roots.context = builder.build();
        }
        let identity = options.read_identity(snapshot)?;
        for fingerprint in identity.iter().flat_map(Identity::fingerprints) {
            fingerprint.hash(&mut rules);
        }
        Ok(TlsConnector { options, context: roots.context, identity, rules_hash: rules.finish() })
    }

    /// Encrypts `socket`. `alpn` lists the protocols to offer, each after a byte that gives its length.
    pub(crate) async fn handshake(
        &self,
        socket: l4::stream::Stream,
        name: &ServerName,
        alpn: &[u8],
        session: Option<SessionSlot>,
    ) -> pingora::Result<Box<TlsStream>> {
        let session = session.filter(|_| self.options.reuses_sessions);
        let stream = self.new_ssl(name, alpn, session.as_ref()).and_then(|ssl| TlsStream::new(ssl, socket));
        let mut stream = stream.map_err(|errors| {
            explained(ErrorType::InternalError, format!("cannot set up TLS: {}", reason_of(&errors)))
        })?;
        let Err(error) = stream.handshake().await else {
            return Ok(stream);
        };
        // The session may be what the server has failed on.
        if let Some(session) = session {
            session.clear();
        }
        Err(self.explain_failure(&error, stream.ssl().verify_result(), name).into_up())
    }

    fn new_ssl(
        &self,
        name: &ServerName,
        alpn: &[u8],
        session: Option<&SessionSlot>,
    ) -> Result<Ssl, ErrorStack> {
        let mut ssl = Ssl::new(&self.context)?;
        ssl.set_connect_state();
        ssl.set_alpn_protos(alpn)?;
        name.apply_to(&mut ssl, self.options.sends_name)?;
        if let Some(identity) = &self.identity {
            identity.apply_to(&mut ssl)?;
        }
        if self.options.verify {
            let name = name.clone();
            ssl.set_verify_callback(SslVerifyMode::PEER, move |has_passed, check| {
                has_passed || accept_other_form_of_name(check, &name)
            });
        }
        if let Some(depth) = self.options.verify_depth {
            ssl.param_mut().set_depth(depth);
        }
        if let Some(session) = session {
            session.attach_to(&mut ssl)?;
        }
        Ok(ssl)
    }

    /// Puts a failed handshake into words, for the error log and `$upstream_error`.
    fn explain_failure(
        &self,
        error: &ssl::Error,
        verdict: X509VerifyResult,
        name: &ServerName,
    ) -> Box<Error> {
        // OpenSSL gives a verdict on the certificate even if it has been told not to act on it.
        if self.options.verify && verdict != X509VerifyResult::OK {
            let words = if NAME_MISMATCHES.contains(&verdict.as_raw()) {
                format!("TLS fails: the certificate is not valid for the name \"{name}\"")
            } else {
                format!("TLS fails: the certificate is not trusted: {}", verdict.error_string())
            };
            return explained(ErrorType::InvalidCert, words);
        }
        let reason = match (error.ssl_error(), error.io_error()) {
            (Some(errors), _) => reason_of(errors).into(),
            (None, Some(cause)) => cause.to_string(),
            (None, None) => "the server closed the connection in the handshake".into(),
        };
        explained(ErrorType::TLSHandshakeFailure, format!("TLS fails: {reason}"))
    }
}

/// A connection or a session is reused only where this hash is the same. So reuse never skips a check, and
/// never lends one location's certificate to another.
impl Hash for TlsConnector {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.rules_hash.hash(hasher);
    }
}

/// Overrules a failed `check` if its only complaint is the name, and the certificate has `name` in a form that
/// OpenSSL does not look for. Returns whether it has done so.
fn accept_other_form_of_name(check: &mut X509StoreContextRef, name: &ServerName) -> bool {
    let is_accepted = NAME_MISMATCHES.contains(&check.error().as_raw())
        && check.current_cert().is_some_and(|certificate| name.is_also_covered_by(certificate));
    if is_accepted {
        check.set_error(X509VerifyResult::OK);
    }
    is_accepted
}
