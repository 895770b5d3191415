//! TLS, by way of OpenSSL. `docs/internals/tls.md` says why OpenSSL was chosen.
//!
//! ```text
//! handshake, acceptor   the handshake with a client, and the servers of a listening address
//! hello, alpn, facts    what a client asks for, and what its handshake has agreed on
//! settings              a server's `ssl_*` directives
//! negotiation           the directives for versions and ciphers
//! verification          the directives for clients' certificates
//! identity, tickets     a server's certificates, and the keys with which its sessions are resumed
//! expiry                when a certificate expires
//! stream, socket        an encrypted connection, to a client or to an upstream server
//! context, pem          the settings that both sides share, and reading certificates and keys
//! ```

mod acceptor;
mod alpn;
mod context;
mod expiry;
mod facts;
mod handshake;
mod hello;
mod identity;
mod negotiation;
mod pem;
mod settings;
mod socket;
mod stream;
mod tickets;
mod verification;

pub(crate) use self::acceptor::{Acceptor, TlsServers};
pub(crate) use self::context::{context_builder, reason_of};
pub(crate) use self::expiry::Expiry;
pub(crate) use self::facts::{ClientRefusal, TlsFacts};
pub(super) use self::handshake::{Handshake, accept};
pub(crate) use self::identity::Identity;
pub(crate) use self::negotiation::Negotiation;
pub(crate) use self::pem::{Passwords, RevocationLists, read_certificates};

pub(crate) use self::settings::{DIRECTIVES, TlsSettings};
pub(crate) use self::stream::TlsStream;
pub(crate) use self::tickets::TicketKeys;
pub(crate) use self::verification::{VerifyClient, parse_depth};
