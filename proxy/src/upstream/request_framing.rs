//! Marking where a streamed request's body ends, for an HTTP/1 peer.

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use pingora::{Error, ErrorType, Result};

/// How the rest of a request's body is delimited.
#[derive(Clone, Copy)]
pub(super) enum RequestFraming {
    /// The head has a `Content-Length`, of which this many bytes are still to come.
    Length(u64),
    Chunked,
    /// The connection has switched protocols, and its bytes pass as they are.
    Upgraded,
}

impl RequestFraming {
    /// Returns the framing that the `headers` of a request announce.
    pub(super) fn of(headers: &HeaderMap) -> RequestFraming {
        if headers.contains_key(TRANSFER_ENCODING) {
            return RequestFraming::Chunked;
        }
        let length = headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        RequestFraming::Length(length.unwrap_or(0))
    }

    /// Returns the bytes to send for the next `chunk` of the body.
    ///
    /// A body that does not have the announced length is refused, because the peer would take some of it for
    /// the next request, or some of the next request for this body.
    pub(super) fn encode(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        match self {
            RequestFraming::Upgraded => Ok(chunk),
            RequestFraming::Chunked => Ok(encode_chunked(&chunk, is_last)),
            RequestFraming::Length(remaining) => match remaining.checked_sub(chunk.len() as u64) {
                Some(rest) if rest == 0 || !is_last => {
                    *remaining = rest;
                    Ok(chunk)
                }
                _ => Err(Error::new_down(ErrorType::H1Error)),
            },
        }
    }
}

fn encode_chunked(chunk: &[u8], is_last: bool) -> Bytes {
    /// The most bytes that a chunk's size, its line breaks and the last chunk take up.
    const MAX_OVERHEAD: usize = 25;

    let mut encoded = BytesMut::with_capacity(chunk.len() + MAX_OVERHEAD);
    // An empty chunk would end the body.
    if !chunk.is_empty() {
        encoded.extend_from_slice(format!("{:X}\r\n", chunk.len()).as_bytes());
        encoded.extend_from_slice(chunk);
        encoded.extend_from_slice(b"\r\n");
    }
    if is_last {
        encoded.extend_from_slice(b"0\r\n\r\n");
    }
    encoded.freeze()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_chunk_ends_a_chunked_body() {
        let encode =
            |chunk: &'static str, is_last| RequestFraming::Chunked.encode(chunk.into(), is_last).unwrap();
        assert_eq!(encode("", false), "");
        assert_eq!(encode("0123456789", false), "A\r\n0123456789\r\n");
        assert_eq!(encode("a", true), "1\r\na\r\n0\r\n\r\n");
        assert_eq!(encode("", true), "0\r\n\r\n");
    }

    #[test]
    fn a_body_must_have_the_length_that_its_head_announced() {
        let mut framing = RequestFraming::Length(3);
        assert_eq!(framing.encode("ab".into(), false).unwrap(), "ab");
        assert!(framing.encode("cd".into(), false).is_err());
        assert!(framing.encode("".into(), true).is_err());
        assert_eq!(framing.encode("c".into(), true).unwrap(), "c");
    }
}
