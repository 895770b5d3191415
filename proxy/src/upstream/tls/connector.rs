//! The `proxy_ssl_*` settings, and the TLS handshake with an upstream server.
//!
//! A *context* is OpenSSL's set of settings for new connections. A context is costly to make, so it holds only
//! the trusted certificates, and all locations that inherit those share it. The other settings are applied to
//! each connection.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::sha::Sha256;
use openssl::ssl::{self, Ssl, SslContext, SslContextBuilder, SslMethod, SslOptions, SslVerifyMode};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509StoreContextRef, X509VerifyResult};
use pingora::protocols::l4;
use pingora::{Error, ErrorType};
use shmeter_pingora::request::failure::explained;
use shmeter_pingora::vars::Template;

use super::name::ServerName;
use super::sessions::SessionSlot;
use crate::net::tls::{TlsStream, context_builder, reason_of};

/// `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`, which the `openssl` crate does not
/// name.
const NAME_MISMATCHES: [i32; 2] = [62, 64];
/// `SSL_OP_LEGACY_SERVER_CONNECT`, which allows a server that is too old to know secure renegotiation.
const LEGACY_SERVER_CONNECT: SslOptions = SslOptions::from_bits_retain(0x4);

/// The system's root certificates. Reading them is slow, so only a conf that needs them does so.
static SYSTEM_ROOTS: LazyLock<Result<TrustedRoots, ErrorStack>> = LazyLock::new(TrustedRoots::of_system);
/// The context for the connections whose certificates are not checked.
static NO_ROOTS: LazyLock<Result<TrustedRoots, ErrorStack>> = LazyLock::new(|| TrustedRoots::new(Vec::new()));

/// The `proxy_ssl_*` directives of one block.
#[derive(Clone)]
pub(crate) struct TlsOptions {
    /// The name to ask for in the handshake, and to check the certificate against. The default is the
    /// upstream's name.
    pub(crate) server_name: Option<Template>,
    /// Whether to check the server's certificate.
    pub(crate) verify: bool,
    /// The most intermediate certificates that the server's chain may have. `None` sets no limit.
    pub(crate) verify_depth: Option<i32>,
    /// `None` means the system's root certificates.
    pub(crate) trusted_roots: Option<TrustedRoots>,
    /// Whether a new connection resumes the session of an earlier one.
    pub(crate) reuses_sessions: bool,
}

impl Default for TlsOptions {
    fn default() -> TlsOptions {
        // Unlike in nginx, an upstream's certificate is verified by default.
        TlsOptions {
            server_name: None,
            verify: true,
            verify_depth: None,
            trusted_roots: None,
            reuses_sessions: true,
        }
    }
}

/// A set of trusted certificates, in a context.
#[derive(Clone)]
pub(crate) struct TrustedRoots {
    context: SslContext,
    /// A hash of the certificates, or `None` for the system's.
    fingerprint: Option<[u8; 32]>,
}

impl TrustedRoots {
    /// Trusts `certificates` and no others. Each may be a root, an intermediate, or a server's own.
    pub(crate) fn new(certificates: Vec<X509>) -> Result<TrustedRoots, ErrorStack> {
        let mut builder = client_context_builder()?;
        let mut fingerprint = Sha256::new();
        for certificate in certificates {
            fingerprint.update(&certificate.digest(MessageDigest::sha256())?);
            builder.cert_store_mut().add_cert(certificate)?;
        }
        Ok(TrustedRoots { context: builder.build(), fingerprint: Some(fingerprint.finish()) })
    }

    /// Trusts the system's certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    fn of_system() -> Result<TrustedRoots, ErrorStack> {
        let mut builder = client_context_builder()?;
        builder.set_default_verify_paths()?;
        Ok(TrustedRoots { context: builder.build(), fingerprint: None })
    }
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
    /// The certificates that apply, which are the system's if the options name none.
    roots: TrustedRoots,
}

impl TlsConnector {
    pub(crate) fn new(options: TlsOptions) -> Result<TlsConnector, ErrorStack> {
        let roots = match &options.trusted_roots {
            _ if !options.verify => NO_ROOTS.clone()?,
            Some(roots) => roots.clone(),
            None => SYSTEM_ROOTS.clone()?,
        };
        Ok(TlsConnector { options, roots })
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
        let mut ssl = Ssl::new(&self.roots.context)?;
        ssl.set_connect_state();
        ssl.set_alpn_protos(alpn)?;
        name.apply_to(&mut ssl)?;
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

/// Hashes all that decides whether a server is accepted. A connection or a session is reused only where this
/// hash is the same, so that reuse never skips a check.
impl Hash for TlsConnector {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.options.verify, self.options.verify_depth, self.roots.fingerprint).hash(hasher);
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
