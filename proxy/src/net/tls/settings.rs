//! The `ssl_*` directives of `http` and `server`.
//!
//! A *context* is OpenSSL's set of settings for new connections. A context is costly to make, so a server gets
//! its own only if its block changes something in it. Certificates are not part of it: they are applied to each
//! connection.

use std::ffi::CString;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use openssl::dh::Dh;
use openssl::error::ErrorStack;
use openssl::pkey::Params;
use openssl::sha::Sha256;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslOptions, SslRef};
use shmeter_openssl::Side;
use shmeter_pingora::syntax::{
    Block, ConfigSnapshot, Context, Directive, DirectiveSpec, Result, Word, values,
};

use super::alpn::choose_protocol;
use super::context::{context_builder, reason_of};
use super::identity::Identity;
use super::negotiation::Negotiation;
use super::pem::Passwords;
use super::verification::{Verification, VerifyClient};

const HTTP_OR_SERVER: &[Context] = &[Context::Http, Context::Server];

/// The directives that [`TlsSettings`] reads, apart from those for the certificates.
pub(crate) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("ssl_ciphers", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_client_certificate", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_conf_command", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_crl", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_dhparam", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_ecdh_curve", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_password_file", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_prefer_server_ciphers", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_protocols", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_reject_handshake", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_session_cache", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_session_tickets", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_session_timeout", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_trusted_certificate", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_verify_client", HTTP_OR_SERVER),
    DirectiveSpec::new("ssl_verify_depth", HTTP_OR_SERVER),
];

/// The ciphers for TLS 1.2, which are nginx's default.
const DEFAULT_CIPHERS: &str = "HIGH:!aNULL:!MD5";
/// How many sessions a process remembers for the clients that do not take tickets.
const DEFAULT_CACHE_SIZE: i32 = 1024;
/// The size of `ssl_session_cache builtin`, which is also the most that a process remembers for one address.
const MAX_CACHE_SIZE: i32 = 20480;
/// How much of a shared cache nginx needs for one session.
const BYTES_PER_SESSION: u64 = 256;

/// The context of the servers that have none of [`DIRECTIVES`].
static DEFAULT_CONTEXT: LazyLock<Result<SslContext, ErrorStack>> =
    LazyLock::new(|| Ok(server_context_builder()?.build()));

/// The TLS settings of one `http`, `server` or `metrics` block.
#[derive(Clone)]
pub(crate) struct TlsSettings {
    /// The certificates and their private keys.
    pub(crate) identity: Option<Identity>,
    /// `http2 on`.
    pub(crate) has_http2: bool,
    pub(crate) rejects_handshakes: bool,
    /// How many sessions each process remembers. Only the value of an address's default server is used.
    pub(super) cache_size: i32,
    /// `None` leaves OpenSSL's default. Only the value of an address's default server is used.
    pub(super) session_timeout: Option<Duration>,
    /// The fingerprint of `verification`.
    pub(super) verification_id: [u8; 32],
    verification: Verification,
    passwords: Passwords,
    negotiation: Negotiation,
    prefers_own_ciphers: bool,
    sends_tickets: bool,
    dh_parameters: Option<Arc<Dh<Params>>>,
    /// The groups for key exchange. A connection does not take these from the context that it moves to.
    groups: Option<CString>,
    /// `None` if neither this block nor the one around it has any of [`DIRECTIVES`].
    context: Option<SslContext>,
}

impl TlsSettings {
    /// Returns the settings of a block that has no directive but those for `identity`.
    pub(crate) fn new(identity: Option<Identity>) -> TlsSettings {
        TlsSettings {
            identity,
            has_http2: false,
            rejects_handshakes: false,
            cache_size: DEFAULT_CACHE_SIZE,
            session_timeout: None,
            verification_id: [0; 32],
            verification: Verification::default(),
            passwords: Passwords::default(),
            negotiation: Negotiation::default(),
            prefers_own_ciphers: false,
            sends_tickets: true,
            dh_parameters: None,
            groups: None,
            context: None,
        }
    }

    /// Applies the directives of `block` to the settings that it inherits.
    pub(crate) fn merge(&mut self, block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<()> {
        block.merge_value("http2", &mut self.has_http2, values::switch)?;
        block
            .merge_value("ssl_password_file", &mut self.passwords, |file| Passwords::read(file, snapshot))?;
        if let Some(identity) = Identity::read_with_passwords(block, &self.passwords, snapshot)? {
            self.identity = Some(identity);
        }
        let is_own =
            |directive: &&Directive| DIRECTIVES.iter().any(|spec| spec.name == directive.name.text());
        let Some(first) = block.directives().iter().find(is_own) else {
            return Ok(());
        };

        block.merge_value("ssl_reject_handshake", &mut self.rejects_handshakes, values::switch)?;
        block.merge_value("ssl_prefer_server_ciphers", &mut self.prefers_own_ciphers, values::switch)?;
        block.merge_value("ssl_session_tickets", &mut self.sends_tickets, values::switch)?;
        block.merge_value("ssl_session_timeout", &mut self.session_timeout, |word| {
            values::time(word).map(Some)
        })?;
        if let Some(directive) = block.all("ssl_session_cache").last() {
            self.cache_size = read_cache_size(directive)?;
        }
        block
            .merge_value("ssl_dhparam", &mut self.dh_parameters, |file| read_dh_parameters(file, snapshot))?;
        block.merge_value("ssl_ecdh_curve", &mut self.groups, parse_groups)?;
        self.negotiation.merge(block, "ssl")?;
        if let Some(list) = self.negotiation.groups() {
            self.groups = parse_groups(list)?;
        }
        self.verification.merge(block, snapshot)?;
        // As in nginx, a server without a certificate is excused. It trusts nobody.
        let is_tls_server = block.context() == Context::Server && self.identity.is_some();
        if is_tls_server && self.verification.lacks_authorities() {
            let directive = block.single("ssl_verify_client")?.unwrap_or(first);
            let diagnostic = directive.error("\"ssl_verify_client\" needs \"ssl_client_certificate\"");
            return Err(diagnostic.for_lack_of(&["ssl_client_certificate", "ssl_trusted_certificate"]));
        }

        let unusable = |errors: ErrorStack| first.error(format!("cannot set up TLS: {}", reason_of(&errors)));
        self.verification_id = self.verification.fingerprint().map_err(unusable)?;
        let mut builder = self.start_context().map_err(unusable)?;
        self.negotiation.apply_to(&mut builder, Side::Server)?;
        self.context = Some(builder.build());
        Ok(())
    }

    pub(crate) fn verify_client(&self) -> VerifyClient {
        self.verification.mode
    }

    /// Returns whether the certificates are all that the conf says about TLS.
    pub(super) fn has_only_certificates(&self) -> bool {
        self.context.is_none()
    }

    pub(super) fn context(&self) -> Result<SslContext, ErrorStack> {
        self.context.clone().map_or_else(|| DEFAULT_CONTEXT.clone(), Ok)
    }

    /// Applies the settings to a connection whose hello has just arrived, and makes it present `identity`.
    pub(super) fn apply_to(&self, ssl: &mut SslRef, identity: &Identity) -> Result<(), ErrorStack> {
        let context = self.context()?;
        shmeter_openssl::switch_context(ssl, &context)?;
        if let Some(groups) = &self.groups {
            shmeter_openssl::set_groups(ssl, groups)?;
        }
        identity.apply_to(ssl)?;
        self.verification.apply_to_connection(ssl);

        // A resumed session keeps the verdict on its client. So it may be resumed only where the same verdict
        // would be reached, and where the client would be shown the same certificates.
        let mut session_scope = Sha256::new();
        session_scope.update(&self.verification_id);
        for fingerprint in identity.fingerprints() {
            session_scope.update(fingerprint);
        }
        shmeter_openssl::set_session_id_context(ssl, &session_scope.finish())
    }

    fn start_context(&self) -> Result<SslContextBuilder, ErrorStack> {
        let mut builder = server_context_builder()?;
        if self.prefers_own_ciphers {
            builder.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
        }
        if !self.sends_tickets {
            builder.set_options(SslOptions::NO_TICKET);
        }
        if let Some(parameters) = &self.dh_parameters {
            builder.set_tmp_dh(parameters)?;
        }
        self.verification.apply_to_context(&mut builder)?;
        Ok(builder)
    }
}

/// Starts a context with the defaults for connections from clients.
pub(super) fn server_context_builder() -> Result<SslContextBuilder, ErrorStack> {
    let mut builder = context_builder(SslMethod::tls_server())?;
    builder.set_options(SslOptions::NO_RENEGOTIATION);
    builder.set_cipher_list(DEFAULT_CIPHERS)?;
    // With this callback, OpenSSL tells the client that the name which it asked for has been used.
    builder.set_servername_callback(|_ssl, _alert| Ok(()));
    builder.set_alpn_select_callback(choose_protocol);
    Ok(builder)
}

/// Reads `ssl_session_cache off | none | [builtin[:SESSIONS]] [shared:NAME:SIZE]` as a number of sessions.
fn read_cache_size(directive: &Directive) -> Result<i32> {
    let mut largest = 0;
    for word in directive.args_between(1, 2)? {
        let parts: Vec<&str> = word.text().splitn(3, ':').collect();
        let last_part = |part: &str| word.skip_bytes(word.text().len() - part.len());
        let sessions = match parts[..] {
            ["off" | "none"] => 0,
            ["builtin"] => u64::MAX,
            ["builtin", count] => values::integer(&last_part(count), 0..=u32::MAX)?.into(),
            ["shared", name, size] if !name.is_empty() => values::size(&last_part(size))? / BYTES_PER_SESSION,
            _ => return Err(word.expected("off, none, builtin[:SESSIONS] or shared:NAME:SIZE")),
        };
        largest = largest.max(sessions);
    }
    Ok(i32::try_from(largest).unwrap_or(i32::MAX).min(MAX_CACHE_SIZE))
}

fn read_dh_parameters(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<Option<Arc<Dh<Params>>>> {
    match Dh::params_from_pem(values::file_text(file, snapshot)?.as_bytes()) {
        Ok(parameters) => Ok(Some(Arc::new(parameters))),
        Err(_) => Err(file.expected("a file of Diffie-Hellman parameters in PEM")),
    }
}

/// Parses a list such as `X25519:prime256v1`. `auto` leaves the choice to OpenSSL.
fn parse_groups(list: &Word) -> Result<Option<CString>> {
    if list.text() == "auto" {
        return Ok(None);
    }
    let try_out = || {
        let groups = CString::new(list.text()).ok()?;
        let mut ssl = Ssl::new(DEFAULT_CONTEXT.as_ref().ok()?).ok()?;
        shmeter_openssl::set_groups(&mut ssl, &groups).ok()?;
        Some(groups)
    };
    try_out().map(Some).ok_or_else(|| list.expected("curves that OpenSSL has, such as X25519:prime256v1"))
}
