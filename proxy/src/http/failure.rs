//! The status that a client gets when its request fails with an error.

use http::StatusCode;
use pingora::{Error, ErrorSource, ErrorType};
use shmeter_pingora::request::failure::{gateway_status, has_client_left};

/// Returns the status for a request that has failed with `error`, or `None` if the client has left.
pub(super) fn status_for_error(error: &Error) -> Option<u16> {
    if let Some(status) = gateway_status(error) {
        return Some(status);
    }
    let status = match (&error.etype, &error.esource) {
        (ErrorType::HTTPStatus(status), _) => return Some(*status),
        _ if has_client_left(error) => return None,
        (ErrorType::ReadTimedout, ErrorSource::Downstream) => StatusCode::REQUEST_TIMEOUT,
        (_, ErrorSource::Downstream) => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Some(status.as_u16())
}

/// Logs `error` if it is the proxy's own fault, and no handler has chosen a status for it.
pub(super) fn log_if_unexpected(error: &Error) {
    let is_deliberate = matches!(error.etype, ErrorType::HTTPStatus(_));
    if !is_deliberate && status_for_error(error) == Some(StatusCode::INTERNAL_SERVER_ERROR.as_u16()) {
        log::error!("cannot proxy a request: {}", error.etype.as_str());
    }
}

/// Returns the status to send for an error. nginx's 494 to 497 let `error_page` tell some kinds of bad request
/// apart, such as plain HTTP on a TLS port. The client gets 400 for each of them.
pub(super) fn status_on_the_wire(status: StatusCode) -> StatusCode {
    if matches!(status.as_u16(), 494..=497) { StatusCode::BAD_REQUEST } else { status }
}
