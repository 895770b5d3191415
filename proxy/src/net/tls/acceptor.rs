//! The TLS settings of one listening address.
//!
//! A *context* is OpenSSL's set of settings for new connections. An address has one context, with no
//! certificate. The settings of a `server` block are applied to each connection, once the client has said which
//! server it wants.

use std::sync::Arc;
use std::time::SystemTime;

use openssl::error::ErrorStack;
use openssl::ssl::{
    AlpnError, NameType, SniError, Ssl, SslContext, SslMethod, SslOptions, SslRef, select_next_proto,
};
use parking_lot::Mutex;

use super::context::context_builder;
use super::identity::Identity;
use super::tickets::TicketKeys;
use crate::net::versions::HttpVersions;

/// The ciphers for TLS 1.2, which are nginx's default.
const CIPHERS: &str = "HIGH:!aNULL:!MD5";
/// How many sessions a process remembers for the TLS 1.2 clients that do not take tickets.
const SESSION_CACHE_SIZE: i32 = 1024;

/// Returns the certificates for the server name that a client asks for. The name is in lower case, and is empty
/// if the client has sent none.
type FindIdentity = Arc<dyn Fn(&str) -> Option<Identity> + Send + Sync>;

/// Prepares the handshakes of one address. They speak TLS 1.2 and 1.3, and ask for no client certificate.
pub(crate) struct Acceptor {
    find_identity: FindIdentity,
    versions: HttpVersions,
    ticket_keys: TicketKeys,
    /// The context, and the period whose ticket key it has. `None` until the first handshake.
    context: Mutex<Option<(u64, SslContext)>>,
}

impl Acceptor {
    pub(crate) fn new(
        find_identity: impl Fn(&str) -> Option<Identity> + Send + Sync + 'static,
        versions: HttpVersions,
        ticket_keys: TicketKeys,
    ) -> Arc<Acceptor> {
        let find_identity = Arc::new(find_identity);
        Arc::new(Acceptor { find_identity, versions, ticket_keys, context: Mutex::new(None) })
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
        let mut builder = context_builder(SslMethod::tls_server())?;
        builder.set_options(SslOptions::NO_RENEGOTIATION);
        builder.set_cipher_list(CIPHERS)?;
        builder.set_session_cache_size(SESSION_CACHE_SIZE);
        shmeter_openssl::set_ticket_key(&mut builder, self.ticket_keys.key(period)?)?;

        // OpenSSL calls this even for a client that has sent no name.
        let find_identity = self.find_identity.clone();
        builder.set_servername_callback(move |ssl, _alert| choose_certificates(ssl, &find_identity));
        let protocols = alpn_protocols(self.versions);
        builder.set_alpn_select_callback(move |_ssl, offered| {
            select_next_proto(protocols, offered).ok_or(AlpnError::ALERT_FATAL)
        });
        Ok(builder.build())
    }
}

fn choose_certificates(ssl: &mut SslRef, find_identity: &FindIdentity) -> Result<(), SniError> {
    // A client that is asked for another key share sends its hello again.
    if ssl.certificate().is_some() {
        return Ok(());
    }
    let name = ssl.servername(NameType::HOST_NAME).unwrap_or_default().to_ascii_lowercase();
    let identity = find_identity(&name).ok_or(SniError::ALERT_FATAL)?;
    identity.apply_to(ssl).map_err(|_| SniError::ALERT_FATAL)
}

/// Returns the protocols that a client may choose in its handshake, the most preferred first. Each follows a
/// byte that gives its length.
fn alpn_protocols(versions: HttpVersions) -> &'static [u8] {
    match versions {
        HttpVersions::Http1Only => b"\x08http/1.1\x08http/1.0",
        HttpVersions::Http1AndHttp2 => b"\x02h2\x08http/1.1\x08http/1.0",
    }
}
