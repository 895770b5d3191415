//! The TLS handshake with an upstream server.
//!
//! A *context* is OpenSSL's set of settings for new connections. A context is costly to make, so the locations
//! that inherit the same trusted certificates share one. A location gets its own only for revocation lists,
//! versions or ciphers. The other settings are applied to each connection.

use std::hash::{DefaultHasher, Hash, Hasher};

use openssl::error::ErrorStack;
use openssl::ssl::{self, Ssl, SslContext, SslVerifyMode};
use openssl::x509::{X509StoreContextRef, X509VerifyResult};
use pingora::{Error, ErrorType};
use shmeter_openssl::Side;
use shmeter_pingora::request::failure::explained;
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word};

use super::name::ServerName;
use super::options::TlsOptions;
use super::roots::{NO_ROOTS, SYSTEM_ROOTS, context_trusting};
use super::sessions::SessionSlot;
use crate::net::Socket;
use crate::net::tls::{Identity, TlsStream, reason_of};

/// `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`, which the `openssl` crate does not
/// name.
const NAME_MISMATCHES: [i32; 2] = [62, 64];

/// Does the handshakes of one location.
#[derive(Clone)]
pub(crate) struct TlsConnector {
    pub(crate) options: TlsOptions,
    context: SslContext,
    /// The certificate that the proxy presents.
    pub(crate) identity: Option<Identity>,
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
        socket: Socket,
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
