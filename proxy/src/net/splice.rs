//! Sending a part of a response's body to a client from a [`Pipe`].
//!
//! Pingora's session counts the bytes of a body, and applies the send timeout, but can write only from memory. So
//! the session is given as many zeros as the pipe has bytes, and the connection's `DownstreamStream` sends the
//! pipe's bytes in their place. Nothing ever reads the zeros.

use std::sync::LazyLock;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, Result};

use super::pipe::{MAX_PIPED_BYTES, Pipe};
use super::stream::DownstreamStream;

static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; MAX_PIPED_BYTES]);

/// Returns whether the body of the response that `session` has begun goes to a socket exactly as it is. That rules
/// out TLS, HTTP/2 and chunks.
pub(crate) fn can_splice_to(session: &ServerSession) -> bool {
    let Some(head) = session.response_written() else { return false };
    let has_length =
        head.headers.contains_key(CONTENT_LENGTH) && !head.headers.contains_key(TRANSFER_ENCODING);
    has_length
        && session.stream().and_then(DownstreamStream::of).is_some_and(DownstreamStream::is_plain_socket)
}

/// Sends the bytes in `pipe` as the next part of the body. [`can_splice_to`] must be true of `session`.
pub(crate) async fn write_spliced(session: &mut ServerSession, pipe: Pipe) -> Result<()> {
    let unsupported = || Error::new_in(ErrorType::InternalError);
    let ServerSession::H1(session) = session else { return Err(unsupported()) };
    let placeholder = &ZEROS[..pipe.length()];
    DownstreamStream::of(session.stream()).ok_or_else(unsupported)?.write_from(Some(pipe));
    let outcome = session.write_body(placeholder).await;
    DownstreamStream::of(session.stream()).ok_or_else(unsupported)?.write_from(None);
    outcome.map(drop).map_err(|error| error.into_down())
}
