//! Agreeing on a version of HTTP in a handshake, which TLS calls ALPN.

use std::sync::LazyLock;

use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{AlpnError, Ssl, SslRef, select_next_proto};

use crate::net::versions::HttpVersions;

/// The place in OpenSSL's state of a connection at which its server's versions are kept.
static INDEX: LazyLock<Result<Index<Ssl, HttpVersions>, ErrorStack>> = LazyLock::new(Ssl::new_ex_index);

/// Sets the versions among which [`choose_protocol`] chooses for this connection.
pub(super) fn allow_versions(ssl: &mut SslRef, versions: HttpVersions) -> Result<(), ErrorStack> {
    ssl.set_ex_data(INDEX.clone()?, versions);
    Ok(())
}

/// Chooses the version of HTTP among those that the client has `offered`.
pub(super) fn choose_protocol<'a>(ssl: &mut SslRef, offered: &'a [u8]) -> Result<&'a [u8], AlpnError> {
    // The most preferred protocol is first. Each follows a byte that gives its length.
    let protocols: &'static [u8] = match INDEX.as_ref().ok().and_then(|index| ssl.ex_data(*index)) {
        Some(HttpVersions::Http1AndHttp2) => b"\x02h2\x08http/1.1\x08http/1.0",
        _ => b"\x08http/1.1\x08http/1.0",
    };
    select_next_proto(protocols, offered).ok_or(AlpnError::ALERT_FATAL)
}
