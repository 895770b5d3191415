//! `proxy_next_upstream` and its limits: which failures and statuses send a request on to another server.

use std::time::Duration;

use http::StatusCode;
use pingora::{Error, ErrorType};
use shmeter_pingora::request::failure::gateway_status;

/// When a location tries another server.
#[derive(Clone, Default)]
pub(crate) struct RetryPolicy {
    pub(crate) conditions: RetryConditions,
    /// `proxy_next_upstream_tries`. `None` allows one attempt at each address of the upstream's servers.
    pub(crate) max_tries: Option<u32>,
    /// `proxy_next_upstream_timeout`. No attempt starts later than this after the first one did.
    pub(crate) time_limit: Option<Duration>,
}

/// The arguments of `proxy_next_upstream`.
#[derive(Clone)]
pub(crate) struct RetryConditions {
    pub(crate) on_error: bool,
    pub(crate) on_timeout: bool,
    pub(crate) on_invalid_header: bool,
    pub(crate) on_statuses: Vec<StatusCode>,
    /// Whether a request such as a `POST` may be sent again, even though a server may have acted on it.
    pub(crate) resends_non_idempotent: bool,
}

impl RetryConditions {
    /// `proxy_next_upstream off`.
    pub(crate) const OFF: RetryConditions = RetryConditions {
        on_error: false,
        on_timeout: false,
        on_invalid_header: false,
        on_statuses: Vec::new(),
        resends_non_idempotent: false,
    };

    /// Returns whether `error` is of a kind after which another server is tried.
    pub(super) fn cover(&self, error: &Error) -> bool {
        if error.etype == ErrorType::InvalidHTTPHeader {
            self.on_invalid_header
        } else if gateway_status(error) == Some(StatusCode::GATEWAY_TIMEOUT.as_u16()) {
            self.on_timeout
        } else {
            self.on_error
        }
    }
}

impl Default for RetryConditions {
    fn default() -> RetryConditions {
        RetryConditions { on_error: true, on_timeout: true, ..RetryConditions::OFF }
    }
}
