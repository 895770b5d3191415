//! Deciding from one of Pingora's errors whether the upstream or the client caused a request to fail.

use pingora::{Error, ErrorSource, ErrorType};

/// Returns the status that nginx reports for an upstream's failure: 504 for a timeout, and otherwise 502.
/// Returns `None` if the upstream did not cause the error.
pub fn gateway_status(error: &Error) -> Option<u16> {
    use ErrorType::{ConnectTimedout, ReadTimedout, TLSHandshakeTimedout, WriteTimedout};

    if error.esource != ErrorSource::Upstream {
        return None;
    }
    match error.etype {
        ConnectTimedout | TLSHandshakeTimedout | ReadTimedout | WriteTimedout => Some(504),
        _ => Some(502),
    }
}

/// Returns whether the error means that the client has gone, or has stopped reading its response.
///
/// `H2Error` is included because a client of HTTP/2 leaves by resetting its stream. Pingora's own proxy would
/// report that as a bad request.
pub fn has_client_left(error: &Error) -> bool {
    use ErrorType::{ConnectionClosed, H2Error, ReadError, WriteError, WriteTimedout};

    error.esource == ErrorSource::Downstream
        && matches!(error.etype, ConnectionClosed | H2Error | ReadError | WriteError | WriteTimedout)
}
