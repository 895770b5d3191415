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
    if error.is_io_error() || has_transient_code {
        StoreError::Unavailable(message)
    } else {
        StoreError::Rejected(message)
    }
}

/// Describes the common failures in plain words, and any other as the server or the redis crate does.
fn describe(error: &RedisError) -> String {
    if error.is_timeout() {
        return "it did not answer in time".into();
    }
    if error.kind() == ErrorKind::AuthenticationFailed {
        return "the user name or password is wrong".into();
    }
    match (error.code(), error.detail()) {
        (Some("NOAUTH"), _) => "it needs a password".into(),
        (Some("OOM"), _) => "it is full, having reached its maxmemory".into(),
        (Some(code), Some(detail)) if !code.is_empty() => format!("{code} {detail}"),
        _ => error.to_string(),
    }
}
