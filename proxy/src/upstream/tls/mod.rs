//! TLS to upstream servers.
//!
//! ```text
//! options     the `proxy_ssl_*` settings
//! connector   the handshake
//! name        the name to ask for, and whether a certificate is for that name
//! roots       the certificates that are trusted
//! sessions    the sessions that later handshakes resume
//! ```

mod connector;
mod name;
mod options;
mod roots;
mod sessions;

pub(crate) use self::connector::TlsConnector;
pub(super) use self::name::ServerName;
pub(crate) use self::options::TlsOptions;
pub(crate) use self::roots::TrustedRoots;
pub(super) use self::sessions::SessionCache;
