//! Finding where an HTTP/1 request's head ends, and how long its body is.
//!
//! The *head* is the request line and the headers, up to the first blank line. This file only splits the
//! client's bytes into requests, so that the bytes of a pipelined request can be held back until the request
//! before it has ended. Pingora parses and validates each head afterwards.

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// How many bytes of buffer space to reserve for one read from a client.
pub(super) const READ_SIZE: usize = 4096;
/// A head that is still incomplete beyond this many bytes is refused.
const MAX_HEAD_SIZE: usize = 64 << 10;

/// Why a request's head could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HeadError {
    /// The client has closed the connection, or the connection has failed.
    Closed,
    /// The first byte cannot start a request, as when a client speaks TLS to a plain port.
    NotHttp,
    TooLarge,
    /// `client_header_timeout` has run out. The caller of `read_rest_of_head` applies that timeout.
    TimedOut,
}

impl HeadError {
    /// Returns the status and reason to answer with, or `None` if there is no client left to answer.
    pub(super) fn status(self) -> Option<&'static str> {
        match self {
            HeadError::Closed => None,
            HeadError::NotHttp => Some("400 Bad Request"),
            HeadError::TooLarge => Some("431 Request Header Fields Too Large"),
            HeadError::TimedOut => Some("408 Request Timeout"),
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
pub(super) fn head_length(buffer: &[u8], search_from: usize) -> Option<usize> {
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
    loop {
        let searched = buffer.len();
        if searched > MAX_HEAD_SIZE {
            return Err(HeadError::TooLarge);
        }
        if buffer.first().is_some_and(|first| !first.is_ascii_graphic()) {
            return Err(HeadError::NotHttp);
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

/// Returns the length of the body that follows `head`, if the head alone settles where the request ends.
///
/// The length is the value of the head's one valid `Content-Length`, or 0 if there is no such header. The
/// result is `None` for a request with `Transfer-Encoding` or `Upgrade`, or with an invalid or repeated
/// `Content-Length`. Pingora's reads of the connection are then not limited to any length.
pub(super) fn body_length(head: &[u8]) -> Option<u64> {
    let mut content_length = None;
    for newline in memchr::memchr_iter(b'\n', head) {
        let from_line = &head[newline + 1..];
        if let Some(from_value) = strip_header_name(from_line, b"content-length:") {
            if content_length.is_some() {
                return None;
            }
            content_length = Some(parse_content_length(from_value)?);
        } else if strip_header_name(from_line, b"transfer-encoding:").is_some()
            || strip_header_name(from_line, b"upgrade:").is_some()
        {
            return None;
        }
    }
    Some(content_length.unwrap_or(0))
}

/// Returns what follows `name` in `text`, if `text` starts with `name` in upper or lower case.
#[inline]
fn strip_header_name<'a>(text: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(rest)
}

/// Parses the number that takes up the first line of `text`.
fn parse_content_length(text: &[u8]) -> Option<u64> {
    let line_end = memchr::memchr(b'\n', text)?;
    let value = std::str::from_utf8(text[..line_end].trim_ascii()).ok()?;
    value.parse().ok()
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
        assert_eq!(read_rest(b"GET /", &vec![b'a'; MAX_HEAD_SIZE]).await, Err(HeadError::TooLarge));
    }

    fn body_length_with(headers: &str) -> Option<u64> {
        body_length(format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
    }

    #[test]
    fn content_length_gives_the_length_of_the_body() {
        assert_eq!(body_length_with("Content-Length: 12"), Some(12));
        assert_eq!(body_length_with("Host: a\r\nCONTENT-LENGTH:\t7 "), Some(7));
    }

    #[test]
    fn a_request_without_content_length_has_no_body() {
        assert_eq!(body_length_with("X-Content-Length: 12"), Some(0));
        assert_eq!(body_length_with("Upgrade-Insecure-Requests: 1"), Some(0));
    }

    #[test]
    fn the_length_is_unknown_if_the_head_does_not_settle_it() {
        for headers in [
            "Transfer-Encoding: chunked",
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "Upgrade: websocket",
            "Content-Length: 5\r\nContent-Length: 5",
            "Content-Length: five",
            "Content-Length: -1",
            "Content-Length: 99999999999999999999",
        ] {
            assert_eq!(body_length_with(headers), None, "{headers}");
        }
    }
}
