//! Deciding from one of Pingora's errors who caused a request to fail, and putting the cause into words.
//!
//! An *attempt* is one try at an upstream server. An error's *chain* is the error, its cause, the cause of
//! that, and so on.

use std::error::Error as StdError;
use std::io;

use pingora::{BError, Error, ErrorSource, ErrorType, RetryType};
use rustix::io::Errno;

/// Who or what made an attempt fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The upstream server, or the network on the way to it.
    Server,
    /// The client, which has left, stalled, or sent a body that cannot be accepted.
    Client,
    /// The host that the proxy runs on, or the proxy itself.
    Host,
    /// A connection that the server was already closing when the request was sent, as a healthy server may.
    StaleConnection,
}

impl Blame {
    /// Returns who is to blame for `error`, on the assumption that the connection was not stale.
    pub fn of(error: &Error) -> Blame {
        match (&error.esource, &error.etype) {
            (ErrorSource::Upstream, _) if Shortage::of(error).is_some() => Blame::Host,
            (ErrorSource::Upstream, _) => Blame::Server,
            // The proxy refuses a request, such as one whose body is too large, with a 4xx status.
            (ErrorSource::Downstream, _) | (_, ErrorType::HTTPStatus(400..500)) => Blame::Client,
            _ => Blame::Host,
        }
    }

    /// Returns who is to blame for an `error` that came before the head of a response. `is_reused` says
    /// whether earlier requests had used the connection.
    pub fn before_response(error: &Error, is_reused: bool) -> Blame {
        let is_stale = is_reused && (was_disconnected(error) || was_refused(error));
        match Blame::of(error) {
            Blame::Server if is_stale => Blame::StaleConnection,
            blame => blame,
        }
    }
}

/// Something that this host has run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// File descriptors, for the process or for the whole system.
    Descriptors,
    /// The kernel's memory for sockets.
    Memory,
    /// Local ports from which to connect to one address.
    Ports,
}

impl Shortage {
    /// Returns the shortage that caused `error`, if one did.
    pub fn of(error: &Error) -> Option<Shortage> {
        match Errno::from_io_error(find_cause::<io::Error>(error)?)? {
            Errno::MFILE | Errno::NFILE => Some(Shortage::Descriptors),
            // `ENOSPC` is how `epoll` says that it may watch no more sockets.
            Errno::NOMEM | Errno::NOBUFS | Errno::NOSPC => Some(Shortage::Memory),
            Errno::ADDRNOTAVAIL | Errno::ADDRINUSE => Some(Shortage::Ports),
            _ => None,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Shortage::Descriptors => "this host is out of file descriptors",
            Shortage::Memory => "this host is out of memory for sockets",
            Shortage::Ports => "this host is out of local ports",
        }
    }
}

/// Returns the status that nginx reports for an upstream's failure: 504 for a timeout, and otherwise 502.
/// Returns `None` if the error did not arise in talking to the upstream.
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

/// Returns whether the error is the end or the reset of an established connection.
pub fn was_disconnected(error: &Error) -> bool {
    matches!(error.etype, ErrorType::ConnectionClosed | ErrorType::ReadError | ErrorType::WriteError)
}

/// Returns whether an HTTP/2 server has said that it never began on the request.
pub fn was_refused(error: &Error) -> bool {
    // Pingora reports such a refusal as an HTTP/2 error that it has decided can be retried.
    error.etype == ErrorType::H2Error && matches!(error.retry, RetryType::Decided(true))
}

/// A cause that is already in words which are fit for a log.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Explanation(String);

/// Creates an error for which [`describe`] returns exactly `words`. The words must hold no secret.
pub fn explained(kind: ErrorType, words: impl Into<String>) -> Box<Error> {
    Error::create(kind, ErrorSource::Unset, None, Some(Box::new(Explanation(words.into()))))
}

/// Returns why an attempt failed, in words, for `$upstream_error` and the error log.
///
/// The text that Pingora attaches to an error may quote headers, which can be secret. So that text is used
/// only for a TLS handshake, which ends before any header is sent.
pub fn describe(error: &Error) -> String {
    use ErrorType::*;

    if let Some(Explanation(words)) = find_cause::<Explanation>(error) {
        return words.clone();
    }
    if let Some(shortage) = Shortage::of(error) {
        return with_reason(shortage.describe(), root_cause(error));
    }
    match &error.etype {
        ConnectRefused => "connection refused".into(),
        ConnectTimedout => "timed out while connecting".into(),
        TLSHandshakeTimedout => "timed out in the TLS handshake".into(),
        WriteTimedout => "timed out while sending the request".into(),
        ReadTimedout => "timed out while reading the response".into(),
        ConnectionClosed => "connection closed before the end of the response".into(),
        HTTPStatus(status) => format!("status {status}"),
        TLSHandshakeFailure | InvalidCert | HandshakeError => with_reason("TLS fails", tls_reason(error)),
        ConnectNoRoute | ConnectError | SocketError | BindError => {
            with_reason("cannot connect", root_cause(error))
        }
        WriteError => with_reason("cannot send the request", root_cause(error)),
        ReadError => with_reason("cannot read the response", root_cause(error)),
        InvalidHTTPHeader => with_reason("invalid response header", root_cause(error)),
        H1Error => with_reason("invalid response", root_cause(error)),
        H2Error | InvalidH2 | H2Downgrade => with_reason("HTTP/2 error", root_cause(error)),
        InternalError => with_reason("internal error", root_cause(error)),
        other => with_reason(other.as_str(), root_cause(error)),
    }
}

/// Returns the first error of type `T` in the chain of `error`.
pub fn find_cause<T: StdError + 'static>(error: &Error) -> Option<&T> {
    chain(error).find_map(|cause| cause.downcast_ref::<T>())
}

fn with_reason(summary: &str, reason: Option<String>) -> String {
    match reason {
        Some(reason) => format!("{summary}: {reason}"),
        None => summary.into(),
    }
}

/// Returns the text of the last error in the chain, unless that is one of Pingora's own.
fn root_cause(error: &Error) -> Option<String> {
    let last = chain(error).last()?;
    as_pingora_error(last).is_none().then(|| last.to_string())
}

/// Returns the TLS library's reason for a failed handshake.
///
/// Pingora's connectors do not keep the library's error. They format it into their own error's text, after
/// the word `cause:`, and end the chain with the connection's local address.
fn tls_reason(error: &Error) -> Option<String> {
    let pingora_errors = chain(error).filter_map(as_pingora_error);
    let text = pingora_errors.filter_map(|error| error.context.as_ref()).last()?.as_str();
    let reason = text.rsplit_once("cause:").map_or(text, |(_, reason)| reason);
    Some(reason.trim().into())
}

fn chain(error: &Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &(dyn StdError + 'static)), |&error| direct_cause(error))
}

/// Pingora's errors do not return their cause from `source`, so this reads their field.
fn direct_cause<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match as_pingora_error(error) {
        Some(error) => Some(error.cause.as_deref()?),
        None => error.source(),
    }
}

/// A Pingora error that is the cause of another is usually in a box of its own.
fn as_pingora_error<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Error> {
    match error.downcast_ref::<BError>() {
        Some(boxed) => Some(&**boxed),
        None => error.downcast_ref::<Error>(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the error that Pingora's connector gives when a system call fails with `errno`.
    fn connect_error(errno: Errno) -> Box<Error> {
        let inner = Error::because(ErrorType::SocketError, "failed to create socket", io::Error::from(errno));
        Error::because(ErrorType::InternalError, "Fail to connect", inner).into_up()
    }

    #[test]
    fn a_shortage_anywhere_in_the_chain_is_blamed_on_this_host_and_named() {
        for (errno, resource) in [
            (Errno::MFILE, "file descriptors"),
            (Errno::NFILE, "file descriptors"),
            (Errno::NOBUFS, "memory"),
            (Errno::NOMEM, "memory"),
            (Errno::ADDRNOTAVAIL, "local ports"),
        ] {
            let error = connect_error(errno);
            assert_eq!(Blame::of(&error), Blame::Host);
            assert!(describe(&error).starts_with(&format!("this host is out of {resource}")));
        }
        assert_eq!(Blame::of(&connect_error(Errno::HOSTUNREACH)), Blame::Server);
    }

    #[test]
    fn only_a_disconnection_on_a_reused_connection_is_stale() {
        let blame = |kind, is_reused| Blame::before_response(&Error::new_up(kind), is_reused);
        assert_eq!(blame(ErrorType::ConnectionClosed, true), Blame::StaleConnection);
        assert_eq!(blame(ErrorType::ConnectionClosed, false), Blame::Server);
        assert_eq!(blame(ErrorType::ReadTimedout, true), Blame::Server);
        assert_eq!(blame(ErrorType::InvalidHTTPHeader, true), Blame::Server);
    }

    #[test]
    fn a_client_is_blamed_for_leaving_and_for_a_body_that_is_too_large() {
        assert_eq!(
            Blame::before_response(&Error::new_down(ErrorType::ConnectionClosed), true),
            Blame::Client
        );
        assert_eq!(Blame::of(&Error::new(ErrorType::HTTPStatus(413))), Blame::Client);
    }

    #[test]
    fn a_description_never_quotes_a_response() {
        let cause = io::Error::other("invalid header name");
        let error = Error::because(ErrorType::InvalidHTTPHeader, "buf: Set-Cookie: secret", cause);
        let error = error.more_context("Set-Cookie: secret");
        assert_eq!(describe(&error), "invalid response header: invalid header name");
    }

    #[test]
    fn a_failed_handshake_is_described_by_its_reason_and_not_by_the_local_address() {
        let text = "TLS connect() failed: context: tls connect error cause: invalid peer certificate";
        let address = io::Error::other("local address 127.0.0.1:50000");
        let error = Error::because(ErrorType::TLSHandshakeFailure, text, address);
        assert_eq!(describe(&error), "TLS fails: invalid peer certificate");
    }

    #[test]
    fn an_explanation_is_used_as_it_is() {
        let error = explained(ErrorType::InvalidCert, "the certificate has expired").more_context("outer");
        assert_eq!(describe(&error), "the certificate has expired");
    }
}
