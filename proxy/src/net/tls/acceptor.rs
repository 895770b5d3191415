//! The handshakes of one listening address.
//!
//! A *context* is OpenSSL's set of settings for new connections. Every connection starts in the address's own
//! context, which holds the sessions and the key for their tickets. When the client's hello arrives, the
//! connection gets the settings of the server that the hello names. That is before OpenSSL chooses a version,
//! or looks for a session to resume.

use std::sync::Arc;
use std::time::SystemTime;

use openssl::error::ErrorStack;
use openssl::ssl::{ClientHelloResponse, Ssl, SslAlert, SslContext, SslRef, SslSessionCacheMode};
use parking_lot::Mutex;
use pingora::listeners::tls::Acceptor as RustlsAcceptor;
use shmeter_pingora::config::tls::{CertificateResolver, crypto_provider};

use super::alpn::allow_versions;
use super::hello::Hello;
use super::identity::Identity;
use super::settings::{TlsSettings, server_context_builder};
use super::tickets::TicketKeys;
use crate::net::versions::HttpVersions;

/// Returns the settings of the server that has a name, which is in lower case.
type FindServer = Arc<dyn Fn(&str) -> Option<Arc<TlsSettings>> + Send + Sync>;

/// The servers of one address.
#[derive(Clone)]
pub(crate) struct TlsServers {
    /// Serves the clients that ask for no known name. It also lends its certificates to servers without any.
    pub(crate) default: Arc<TlsSettings>,
    pub(crate) find: FindServer,
    /// Whether `listen ... http2` gives every server HTTP/2.
    pub(crate) all_have_http2: bool,
}

impl TlsServers {
    /// Describes an address that has one server, with no settings but its certificates.
    pub(crate) fn single(identity: Option<Identity>) -> TlsServers {
        let default = Arc::new(TlsSettings::new(identity));
        TlsServers { default, find: Arc::new(|_name| None), all_have_http2: false }
    }

    fn choose(&self, name: &str) -> Arc<TlsSettings> {
        let named = if name.is_empty() { None } else { (self.find)(name) };
        named.unwrap_or_else(|| self.default.clone())
    }

    fn identity_of<'a>(&'a self, server: &'a TlsSettings) -> Option<&'a Identity> {
        server.identity.as_ref().or(self.default.identity.as_ref())
    }

    fn versions_of(&self, server: &TlsSettings) -> HttpVersions {
        HttpVersions::with_http2_if(self.all_have_http2 || server.has_http2)
    }

    /// Gives a connection the settings of the server that its hello names.
    fn answer_hello(
        &self,
        ssl: &mut SslRef,
        alert: &mut SslAlert,
    ) -> Result<ClientHelloResponse, ErrorStack> {
        let hello = Hello::record(ssl, |name| self.choose(name))?;
        let server = &hello.server;
        let Some(identity) = self.identity_of(server).filter(|_| !server.rejects_handshakes) else {
            *alert = SslAlert::UNRECOGNIZED_NAME;
            return Err(ErrorStack::get());
        };
        server.apply_to(ssl, identity)?;
        allow_versions(ssl, self.versions_of(server))?;
        Ok(ClientHelloResponse::SUCCESS)
    }
}

/// Prepares the handshakes of one address.
pub(crate) struct Acceptor {
    servers: TlsServers,
    ticket_keys: TicketKeys,
    /// The context, and the period whose ticket key it has. `None` until the first handshake.
    context: Mutex<Option<(u64, SslContext)>>,
    /// Does the handshakes in place of OpenSSL, if it is set.
    pub(super) rustls: Option<RustlsAcceptor>,
}

impl Acceptor {
    pub(crate) fn new(servers: TlsServers, ticket_keys: TicketKeys) -> Acceptor {
        Acceptor { servers, ticket_keys, context: Mutex::new(None), rustls: None }
    }

    /// Hands the handshakes to Pingora's rustls, if that can do all that `all_servers` ask for.
    ///
    /// A user's own proxy may read its connection with Pingora's `get_ssl()`, which only Pingora's own TLS
    /// streams can answer.
    pub(crate) fn prefer_rustls<'a>(&mut self, mut all_servers: impl Iterator<Item = &'a TlsSettings>) {
        let servers = self.servers.clone();
        let versions = servers.versions_of(&servers.default);
        let suits_rustls = |server: &TlsSettings| {
            server.has_only_certificates()
                && servers.versions_of(server) == versions
                && servers.identity_of(server).and_then(Identity::for_rustls).is_some()
        };
        if !all_servers.all(suits_rustls) {
            return;
        }
        let builder = rustls::ServerConfig::builder_with_provider(crypto_provider().into());
        let Ok(builder) = builder.with_safe_default_protocol_versions() else {
            return;
        };
        let resolver = CertificateResolver(move |name: &str| {
            let server = servers.choose(name);
            servers.identity_of(&server)?.for_rustls()
        });
        let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver));
        if versions == HttpVersions::Http1AndHttp2 {
            config.alpn_protocols.push(b"h2".into());
        }
        config.alpn_protocols.extend([b"http/1.1".into(), b"http/1.0".into()]);
        self.rustls = Some(RustlsAcceptor::from_server_config(config.into()));
    }

    /// Returns OpenSSL's state for one new connection.
    pub(super) fn new_ssl(&self) -> Result<Ssl, ErrorStack> {
        let context = self.context_at(SystemTime::now())?;
        let mut ssl = Ssl::new(&context)?;
        ssl.set_accept_state();
        Ok(ssl)
    }

    /// Returns the context that has the ticket key for `now`. A context that is in use cannot be changed, so
    /// each period gets a new one.
    fn context_at(&self, now: SystemTime) -> Result<SslContext, ErrorStack> {
        let period = self.ticket_keys.period_at(now);
        let mut current = self.context.lock();
        if let Some((current_period, context)) = &*current
            && *current_period == period
        {
            return Ok(context.clone());
        }
        let context = self.build_context(period)?;
        *current = Some((period, context.clone()));
        Ok(context)
    }

    fn build_context(&self, period: u64) -> Result<SslContext, ErrorStack> {
        let mut builder = server_context_builder()?;
        shmeter_openssl::set_ticket_key(&mut builder, self.ticket_keys.key(period)?)?;
        let default = &self.servers.default;
        if default.cache_size == 0 {
            builder.set_session_cache_mode(SslSessionCacheMode::OFF);
        } else {
            builder.set_session_cache_size(default.cache_size);
        }
        if let Some(timeout) = default.session_timeout {
            // OpenSSL would take 0 to mean its default.
            let seconds = i32::try_from(timeout.as_secs()).unwrap_or(i32::MAX).max(1);
            shmeter_openssl::set_session_timeout(&mut builder, seconds);
        }

        // The servers' contexts lack this callback. So a client that is asked to send its hello again cannot
        // move to another server.
        let servers = self.servers.clone();
        builder.set_client_hello_callback(move |ssl, alert| servers.answer_hello(ssl, alert));
        Ok(builder.build())
    }
}
