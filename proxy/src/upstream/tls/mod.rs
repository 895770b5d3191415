//! TLS to upstream servers.
//!
//! ```text
//! connector   the `proxy_ssl_*` settings, and the handshake
//! name        the name to ask for, and whether a certificate is for that name
//! sessions    the sessions that later handshakes resume
//! ```

mod connector;
mod name;
mod sessions;

pub(crate) use self::connector::{TlsConnector, TlsOptions, TrustedRoots};
pub(super) use self::name::ServerName;
pub(super) use self::sessions::SessionCache;
