//! Turns what goes wrong with Redis into a [`StoreError`] that a person can act on.
//!
//! The variant matters too. `Unavailable` means that waiting may help, so the call is sent again until the
//! retry timeout has passed. `Rejected` means that someone has to change the server or its settings, so the
//! call fails at once.

use redis::{ErrorKind, RedisError};

use super::url::{Node, RedisUrl};
use crate::error::store::StoreError;

/// The error codes with which a server answers while it is busy, loading, failing over or migrating a slot.
const TRANSIENT_CODES: [&str; 9] =
    ["ASK", "BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "NOREPLICAS", "READONLY", "TRYAGAIN"];

/// Returns the error for a script's reply, or a stored value, that does not have the expected form.
pub(super) fn unexpected_data() -> StoreError {
    StoreError::Rejected("Redis holds something unexpected in this namespace".into())
}

/// Converts an error from talking to `node`. The message contains none of the passwords in `url`.
pub(super) fn to_store_error(error: &RedisError, node: &Node, url: &RedisUrl) -> StoreError {
    let mut cause = describe(error);
    // A server that does not know a command, even `AUTH`, quotes the command's arguments in its error.
    for password in url.passwords() {
        cause = cause.replace(password, "***");
    }
    let message = format!("Redis at {node}: {cause}");

    let has_transient_code = error.code().is_some_and(|code| TRANSIENT_CODES.contains(&code));
    if error.is_io_error() || has_transient_code || is_at_client_limit(error) {
        StoreError::Unavailable(message)
    } else {
        StoreError::Rejected(message)
    }
}

/// Returns whether a server has refused a connection because it has reached its `maxclients`.
pub(super) fn is_at_client_limit(error: &RedisError) -> bool {
    error.detail().is_some_and(|detail| detail.starts_with("max number of clients"))
}

/// Describes the common failures in plain words, and any other as the server or the redis crate does.
fn describe(error: &RedisError) -> String {
    if error.is_timeout() {
        return "it did not answer in time".into();
    }
    if error.kind() == ErrorKind::AuthenticationFailed {
        return "the user name or password is wrong".into();
    }
    if let Some(advice) = tls_advice(error) {
        return format!("{error}; {advice}");
    }
    match (error.code(), error.detail()) {
        (Some("NOAUTH"), _) => "it needs a password".into(),
        (Some("OOM"), _) => "it is full, having reached its maxmemory".into(),
        (Some(code), Some(detail)) if !code.is_empty() => format!("{code} {detail}"),
        _ => error.to_string(),
    }
}

/// Says what to change in the URL, if `error` is one of the usual failures of a TLS handshake.
fn tls_advice(error: &RedisError) -> Option<&'static str> {
    if !error.is_io_error() {
        return None;
    }
    // The redis crate has wrapped the error from rustls, and offers only its text.
    let text = error.to_string();
    let advice_by_cause = [
        ("CertificateRequired", "it needs a client certificate, so add cert=FILE and key=FILE to the URL"),
        ("UnknownCA", "it does not trust the issuer of the URL's cert"),
        ("UnknownIssuer", "add ca=FILE to the URL, with the server's certificate or its issuer's"),
        ("CaUsedAsEndEntity", "add ca=FILE to the URL, with the server's self-signed certificate"),
        ("not valid for any names", "its certificate needs a subjectAltName"),
        ("UnsupportedCertVersion", "its certificate needs a subjectAltName"),
        ("not valid for name", "add server_name=NAME to the URL, with a name from the certificate"),
    ];
    advice_by_cause.into_iter().find(|(cause, _)| text.contains(cause)).map(|(_, advice)| advice)
}
