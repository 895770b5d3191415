//! Recognising the head of an *ordinary* HTTP/1.1 response, and building Pingora's form of that head.
//!
//! An ordinary response is a final one whose head leaves no doubt about where the body ends, or about whether the
//! connection stays open. httparse parses the head, as it does for Pingora. Whatever is not ordinary, including
//! everything malformed, is left to Pingora's session.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use httparse::{Header, ParserConfig, Status};
use pingora::http::ResponseHeader;

use crate::net::{PINGORA_MAX_HEADERS, parse_digits};

/// Room for the headers that the proxy adds, so that adding them seldom makes the head's maps grow.
const ADDED_HEADERS: usize = 2;

/// The headers that the client's session sets in every response, whatever the upstream has sent.
const REPLACED_HEADERS: [&str; 2] = ["connection", "date"];

/// The details of a head that are costly to keep, and that some requests have no use for.
#[derive(Clone, Copy)]
pub(super) struct Details {
    /// The letter case of the headers' names, which only an HTTP/1 client can see.
    pub(super) has_spelling: bool,
    /// The [`REPLACED_HEADERS`], which only a variable such as `$upstream_http_date` can see.
    pub(super) has_replaced_headers: bool,
}

/// The head of an ordinary response.
pub(super) struct OrdinaryHead {
    pub(super) head: Box<ResponseHeader>,
    /// The size of the head as it was received.
    pub(super) length: usize,
    pub(super) body_length: u64,
    /// Whether the response has `Connection: close`.
    pub(super) closes_connection: bool,
}

impl OrdinaryHead {
    /// Returns the head that `bytes` start with, or `None` if that head is incomplete or is not ordinary. The request
    /// must not have been `HEAD`.
    pub(super) fn parse(bytes: &Bytes, details: Details) -> Option<OrdinaryHead> {
        let mut slots = [const { MaybeUninit::uninit() }; PINGORA_MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let parsed =
            ParserConfig::default().parse_response_with_uninit_headers(&mut response, bytes, &mut slots);
        let Ok(Status::Complete(length)) = parsed else { return None };

        let status = StatusCode::from_u16(response.code?).ok()?;
        let is_http11 = response.version == Some(1);
        if !is_http11 || status.is_informational() {
            return None;
        }
        let framing = Framing::of(response.headers)?;
        let has_no_body = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let body_length = if has_no_body { 0 } else { framing.content_length? };

        let capacity = Some(response.headers.len() + ADDED_HEADERS);
        let head = if details.has_spelling {
            ResponseHeader::build(status, capacity)
        } else {
            ResponseHeader::build_no_case(status, capacity)
        };
        let mut head = Box::new(head.ok()?);
        head.set_reason_phrase(response.reason).ok()?;
        for header in response.headers.iter() {
            let is_replaced = REPLACED_HEADERS.iter().any(|name| name.eq_ignore_ascii_case(header.name));
            if is_replaced && !details.has_replaced_headers {
                continue;
            }
            let name = bytes.slice_ref(header.name.as_bytes());
            let value = HeaderValue::from_maybe_shared(bytes.slice_ref(header.value)).ok()?;
            head.append_header(name, value).ok()?;
        }
        Some(OrdinaryHead { head, length, body_length, closes_connection: framing.closes_connection })
    }
}

/// What a response's headers say about the body and the connection.
struct Framing {
    content_length: Option<u64>,
    closes_connection: bool,
}

impl Framing {
    /// Returns `None` if `headers` say more than one plain length, and `keep-alive` or `close`.
    fn of(headers: &[Header<'_>]) -> Option<Framing> {
        let mut framing = Framing { content_length: None, closes_connection: false };
        for Header { name, value } in headers {
            if name.eq_ignore_ascii_case("content-length") {
                if framing.content_length.is_some() {
                    return None;
                }
                framing.content_length = Some(parse_digits(value)?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                return None;
            } else if name.eq_ignore_ascii_case("connection") && !value.eq_ignore_ascii_case(b"keep-alive") {
                if !value.eq_ignore_ascii_case(b"close") {
                    return None;
                }
                framing.closes_connection = true;
            }
        }
        Some(framing)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use pingora::protocols::http::v1::client::HttpSession;

    use super::*;

    const ALL_DETAILS: Details = Details { has_spelling: true, has_replaced_headers: true };

    fn parse(text: &str) -> Option<OrdinaryHead> {
        OrdinaryHead::parse(&Bytes::copy_from_slice(text.as_bytes()), ALL_DETAILS)
    }

    fn wire_format(head: &ResponseHeader) -> Vec<u8> {
        let mut bytes =
            format!("{:?} {} {:?}", head.version, head.status, head.get_reason_phrase()).into_bytes();
        head.header_to_h1_wire(&mut bytes);
        bytes
    }

    #[test]
    fn a_head_that_leaves_any_doubt_is_not_ordinary() {
        for text in [
            "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n",
            "HTTP/1.1 200 OK\r\n\r\n",
            "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n",
            "HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: +2\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close, x\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nA: b\r\n c\r\n\r\n",
        ] {
            assert!(parse(text).is_none(), "{text:?}");
        }
    }

    #[test]
    fn a_status_that_allows_no_body_has_none_whatever_its_length_says() {
        for text in ["HTTP/1.1 204 A\r\n\r\n", "HTTP/1.1 304 A\r\nContent-Length: 9\r\n\r\n"] {
            assert_eq!(parse(text).unwrap().body_length, 0, "{text:?}");
        }
    }

    #[tokio::test]
    async fn pingora_reads_every_ordinary_response_in_the_same_way() {
        let valid = b"HTTP/1.1 200 OK\r\ncontent-LENGTH: 4\r\nX-a: b\r\nConnection: keep-alive\r\n\r\n";
        let mut ordinary_count = 0;
        for position in 0..valid.len() {
            for byte in 0..=u8::MAX {
                let mut response = valid.to_vec();
                response[position] = byte;
                // No change of one byte announces a longer body than this.
                response.extend(0..100);
                let Some(ordinary) = OrdinaryHead::parse(&response.clone().into(), ALL_DETAILS) else {
                    continue;
                };
                ordinary_count += 1;
                let context = response.escape_ascii().to_string();
                let body = response[ordinary.length..][..ordinary.body_length as usize].to_vec();

                let mut session = HttpSession::new(Box::new(Cursor::new(response)));
                let head = session.read_resp_header_parts().await.expect(&context);
                assert_eq!(wire_format(&head), wire_format(&ordinary.head), "{context}");
                assert_eq!(session.read_body_bytes().await.unwrap().unwrap_or_default(), body, "{context}");
                assert!(session.is_body_done(), "{context}");
            }
        }
        assert!(ordinary_count > 1000);
    }
}
