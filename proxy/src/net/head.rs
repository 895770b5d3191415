//! Finding where an HTTP/1 request's head ends.
//!
//! The *head* is the request line and the headers, up to the first blank line. This file only cuts the head
//! out of the client's bytes. `inspect.rs` then checks it, and Pingora parses it.

use bytes::{Buf, BufMut, BytesMut};
use http::StatusCode;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The most bytes that one read of a head takes from a client.
pub(super) const READ_SIZE: usize = 4096;
/// A head of more bytes than this is refused.
pub(super) const MAX_HEAD_SIZE: usize = 64 << 10;
/// The most headers that Pingora parses in one HTTP/1 head, of a request or of a response.
pub(crate) const PINGORA_MAX_HEADERS: usize = 256;

/// Why a request's head could not be read, or must not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HeadError {
    /// The client has closed the connection, or the connection has failed.
    Closed,
    /// The first byte or the first line cannot start a request, as when a client speaks TLS to a plain port.
    NotHttp,
    /// The client speaks plain HTTP to a TLS port.
    NotEncrypted,
    TooLarge,
    /// `client_header_timeout` has run out. The caller of `read_rest_of_head` applies that timeout.
    TimedOut,
}

impl HeadError {
    /// Returns the status with which the request is refused. As in nginx, a client that leaves within a head
    /// is logged with 400.
    pub(super) fn status(self) -> StatusCode {
        match self {
            HeadError::Closed | HeadError::NotHttp | HeadError::NotEncrypted => StatusCode::BAD_REQUEST,
            HeadError::TooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            HeadError::TimedOut => StatusCode::REQUEST_TIMEOUT,
        }
    }
}

/// Removes the line breaks at the start of `buffer`. HTTP allows a client to send blank lines before a
/// request.
pub(super) fn skip_blank_lines(buffer: &mut BytesMut) {
    let line_breaks = buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    buffer.advance(line_breaks);
}

/// Returns the length of the head that `buffer` starts with, including its blank line, or `None` if the head
/// is incomplete. The search for the blank line starts at the offset `search_from`.
pub(crate) fn head_length(buffer: &[u8], search_from: usize) -> Option<usize> {
    for newline in memchr::memchr_iter(b'\n', buffer.get(search_from..)?) {
        let next_line = search_from + newline + 1;
        match buffer[next_line..] {
            [b'\n', ..] => return Some(next_line + 1),
            [b'\r', b'\n', ..] => return Some(next_line + 2),
            _ => {}
        }
    }
    None
}

/// Reads from `socket` until the incomplete head in `buffer` is whole, and returns the head's length.
pub(super) async fn read_rest_of_head(
    socket: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
) -> Result<usize, HeadError> {
    // While the end of the first line has not arrived, this is the offset at which the search for it goes on.
    let mut first_line_search = Some(0);
    loop {
        let searched = buffer.len();
        if searched > MAX_HEAD_SIZE {
            return Err(HeadError::TooLarge);
        }
        if buffer.first().is_some_and(|first| !first.is_ascii_graphic()) {
            return Err(HeadError::NotHttp);
        }
        if let Some(from) = first_line_search {
            first_line_search = match memchr::memchr(b'\n', &buffer[from..]) {
                Some(end) if names_a_version(&buffer[..from + end]) => None,
                Some(_) => return Err(HeadError::NotHttp),
                None => Some(searched),
            };
        }
        buffer.reserve(READ_SIZE);
        let Ok(1..) = socket.read_buf(&mut (&mut *buffer).limit(READ_SIZE)).await else {
            return Err(HeadError::Closed);
        };
        // The `\n\r\n` that ends a head may have begun in the last two bytes of the earlier read.
        if let Some(length) = head_length(buffer, searched.saturating_sub(2)) {
            return Ok(length);
        }
    }
}

/// Returns whether `line` could be a request line. A client of another protocol, such as SSH, sends one line and
/// then waits, so its head would never end.
fn names_a_version(line: &[u8]) -> bool {
    memchr::memmem::rfind(line, b" HTTP/").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_blank_lines_before_a_request_are_skipped() {
        let mut buffer = BytesMut::from("\r\n\nGET / HTTP/1.1\r\n\r\n");
        skip_blank_lines(&mut buffer);
        assert_eq!(buffer, "GET / HTTP/1.1\r\n\r\n");
    }

    #[test]
    fn a_head_ends_at_its_first_blank_line_with_either_line_ending() {
        for head in ["GET / HTTP/1.1\r\nHost: a\r\n\r\n", "GET / HTTP/1.1\nHost: a\n\n"] {
            let buffer = format!("{head}body\r\n\r\n");
            assert_eq!(head_length(buffer.as_bytes(), 0), Some(head.len()));
        }
    }

    #[test]
    fn an_incomplete_head_has_no_length() {
        let head = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
        for received in 0..head.len() {
            assert_eq!(head_length(&head[..received], 0), None);
        }
        assert_eq!(head_length(head, head.len() + 1), None);
    }

    async fn read_rest(received: &[u8], mut rest: &[u8]) -> Result<usize, HeadError> {
        read_rest_of_head(&mut rest, &mut BytesMut::from(received)).await
    }

    #[tokio::test]
    async fn a_head_is_found_wherever_the_reads_split_it() {
        let head = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
        for split in 1..head.len() {
            let (received, rest) = head.split_at(split);
            assert_eq!(read_rest(received, rest).await, Ok(head.len()), "split at {split}");
        }
    }

    #[tokio::test]
    async fn an_unreadable_head_is_reported_with_its_cause() {
        assert_eq!(read_rest(b"GET /", b" HTTP/1.1\r\n").await, Err(HeadError::Closed));
        // These three bytes are the start of a TLS handshake.
        assert_eq!(read_rest(b"\x16\x03\x01", b"\r\n\r\n").await, Err(HeadError::NotHttp));
        assert_eq!(read_rest(b"SSH-2.0", b"-client\r\n").await, Err(HeadError::NotHttp));
        assert_eq!(read_rest(b"GET /", &vec![b'a'; MAX_HEAD_SIZE]).await, Err(HeadError::TooLarge));
    }
}
