//! TLS, by way of OpenSSL. `docs/internals/tls.md` says why OpenSSL was chosen.
//!
//! ```text
//! handshake, acceptor   the handshake with a client, and the settings of a listening address
//! identity, tickets     a server's certificates, and the keys with which its sessions are resumed
//! stream, socket        an encrypted connection, to a client or to an upstream server
//! context, pem          the settings that both sides share, and reading certificates and keys
//! ```

mod acceptor;
mod context;
mod handshake;
mod identity;
mod pem;
mod socket;
mod stream;
mod tickets;

pub(crate) use self::acceptor::Acceptor;
pub(crate) use self::context::{context_builder, reason_of};
pub(super) use self::handshake::{Handshake, accept};
pub(crate) use self::identity::Identity;
pub(crate) use self::pem::read_certificates;
pub(crate) use self::stream::TlsStream;
pub(crate) use self::tickets::TicketKeys;
