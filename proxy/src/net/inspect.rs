//! Deciding whether a request is to be served, from its head, before any app sees it.
//!
//! The *head* is the request line and the headers. The rules are nginx's, which differ from Pingora's both
//! ways. Pingora accepts heads that two servers could read differently, such as one with two `Authorization`
//! headers. It refuses others that real clients send, such as one with JSON in its query, and it keeps nothing
//! of a refused head that could be logged.
//!
//! Nearly every HTTP/1 head is *ordinary*: it is acceptable, and Pingora can parse it. Any other head is built
//! here, and reaches the app as a [`PreparedHead`].

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::HOST;
use http::{Method, StatusCode, Version};
use httparse::Status;
use pingora::http::RequestHeader;
use pingora::protocols::http::authority::{raw_target_authority, validate_request_authority};
use shmeter_pingora::request::prepared::{PreparedHead, Refusal};
use shmeter_pingora::request::target::{self, OriginalTarget};

use super::head::{HeadError, MAX_HEAD_SIZE, PINGORA_MAX_HEADERS};

/// The most headers that an HTTP/1 request may have.
const MAX_HEADERS: usize = 1000;
/// How much of a request line that cannot be parsed is kept for the access log.
const MAX_LOGGED_LINE: usize = 1024;

/// The headers that a request may have only once.
const UNIQUE_HEADERS: [&str; 11] = [
    "authorization",
    "content-length",
    "content-range",
    "expect",
    "host",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "transfer-encoding",
];

/// Where a request's body ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BodyLength {
    Known(u64),
    /// The body is in chunks, or the request is refused and nothing says where it ends.
    Unknown,
}

/// Returns the length of the body that follows `head` if the head is ordinary, and otherwise `None`.
pub(super) fn check_ordinary(head: &[u8]) -> Option<BodyLength> {
    let mut slots = [const { MaybeUninit::uninit() }; PINGORA_MAX_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    let Ok(Status::Complete(_)) = request.parse_with_uninit_headers(head, &mut slots) else {
        return None;
    };
    let target = request.path?.as_bytes();
    let is_plain_path = target.starts_with(b"/") && !target::may_need_encoding(target);
    if !is_plain_path || request.method == Some("CONNECT") || head.len() > MAX_HEAD_SIZE {
        return None;
    }
    let version = if request.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    check_headers(request.headers.iter().map(|header| (header.name, header.value)), version).ok()
}

/// Builds the head of a request that is not ordinary, and marks it with a [`Refusal`] if it is not acceptable.
///
/// `bytes` is the whole head, unless `read_error` says why only a part of it could be read.
pub(super) fn prepare(
    bytes: &[u8],
    read_error: Option<HeadError>,
) -> pingora::Result<(PreparedHead, BodyLength)> {
    let line_end = memchr::memchr(b'\n', bytes);
    let (line, header_lines) = bytes.split_at(line_end.map_or(bytes.len(), |end| end + 1));
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);

    let parsed_line = parse_request_line(line);
    let line_status = parsed_line.as_ref().err().copied();
    let mut head = parsed_line.or_else(|_| unknown_request())?;
    let parsed_headers = append_headers(&mut head, header_lines);

    let is_too_large = bytes.len() > MAX_HEAD_SIZE;
    let verdict = match (read_error, line_status) {
        _ if line.len() > MAX_HEAD_SIZE => Err(StatusCode::URI_TOO_LONG),
        (Some(error), _) => Err(error.status()),
        (None, Some(status)) => Err(status),
        (None, None) if is_too_large => Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
        (None, None) => parsed_headers.and_then(|()| check_http1(&mut head)),
    };
    if let Err(status) = verdict {
        let logged_line = &line[..line.len().min(MAX_LOGGED_LINE)];
        head.extensions_mut().insert(Refusal {
            status,
            needs_response: read_error != Some(HeadError::Closed),
            unparsed_line: line_status.map(|_| logged_line.into()),
        });
    }
    Ok((PreparedHead(head), verdict.unwrap_or(BodyLength::Unknown)))
}

/// Marks the head of an HTTP/2 request with a [`Refusal`] if it is not acceptable.
pub(super) fn mark_if_refused(head: &mut RequestHeader) {
    let header_sizes = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    let size = head.raw_path().len() + header_sizes.sum::<usize>();
    let refused_with = if size > MAX_HEAD_SIZE {
        Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)
    } else {
        check_method_and_headers(head).err()
    };
    if let Some(status) = refused_with {
        head.extensions_mut().insert(Refusal::new(status));
    }
}

/// Creates the head that stands for a request whose method and target are not known.
pub(super) fn unknown_request() -> pingora::Result<RequestHeader> {
    let mut head = RequestHeader::build("-", b"/", None)?;
    head.extensions_mut().insert(OriginalTarget(Box::default()));
    Ok(head)
}

/// Creates a head with no headers from `METHOD TARGET VERSION`. httparse cannot do this, because it refuses a
/// target that is not UTF-8.
fn parse_request_line(line: &[u8]) -> Result<RequestHeader, StatusCode> {
    let words: Vec<&[u8]> = line.splitn(3, |&byte| byte == b' ').collect();
    let (method, target, version) = match words[..] {
        [method, target, b"HTTP/1.1"] => (method, target, Version::HTTP_11),
        [method, target, b"HTTP/1.0"] => (method, target, Version::HTTP_10),
        _ => return Err(StatusCode::BAD_REQUEST),
    };
    let method = Method::from_bytes(method).map_err(|_| StatusCode::BAD_REQUEST)?;
    if target.is_empty() || target.iter().any(u8::is_ascii_control) {
        return Err(StatusCode::BAD_REQUEST);
    }

    let mut head = RequestHeader::build(method, b"/", None).map_err(|_| StatusCode::BAD_REQUEST)?;
    head.set_version(version);
    if head.set_raw_path(target).is_err() {
        // Once the target is encoded, only its length can keep Pingora from taking it.
        head.set_raw_path(&target::encode(target)).map_err(|_| StatusCode::URI_TOO_LONG)?;
        head.extensions_mut().insert(OriginalTarget(target::without_fragment(target).into()));
    }
    Ok(head)
}

/// Adds the headers in `lines` to `head`. After an error, `head` has the headers that came before the fault.
fn append_headers(head: &mut RequestHeader, lines: &[u8]) -> Result<(), StatusCode> {
    let mut slots = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let outcome = match httparse::parse_headers(lines, &mut slots) {
        Ok(Status::Complete(_)) => Ok(()),
        Err(httparse::Error::TooManyHeaders) => Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
        Ok(Status::Partial) | Err(_) => Err(StatusCode::BAD_REQUEST),
    };
    for header in slots.iter().take_while(|header| !header.name.is_empty()) {
        let name = Bytes::copy_from_slice(header.name.as_bytes());
        head.append_header(name, header.value).map_err(|_| StatusCode::BAD_REQUEST)?;
    }
    outcome
}

/// Checks a head that has been built here. If its target is a full URL, the URL's host replaces `Host`, as HTTP
/// requires of a proxy, so that no variable or upstream can see a second host.
fn check_http1(head: &mut RequestHeader) -> Result<BodyLength, StatusCode> {
    let body_length = check_method_and_headers(head)?;
    if head.headers.contains_key(HOST)
        && let Some(authority) = raw_target_authority(head.raw_path()).authority().map(<[u8]>::to_vec)
    {
        if !has_valid_port(&authority) {
            return Err(StatusCode::BAD_REQUEST);
        }
        head.insert_header(HOST, authority).map_err(|_| StatusCode::BAD_REQUEST)?;
    }
    // Pingora makes this check of the heads that it parses.
    validate_request_authority(head).map_err(|_| StatusCode::BAD_REQUEST)?;
    Ok(body_length)
}

/// Returns whether the port of `HOST[:PORT]` is absent or all digits. The host may be `[IPV6]`.
fn has_valid_port(authority: &[u8]) -> bool {
    let after_brackets = authority.rsplit(|&byte| byte == b']').next().unwrap_or_default();
    let mut port = after_brackets.iter().skip_while(|&&byte| byte != b':').skip(1);
    port.all(u8::is_ascii_digit)
}

fn check_method_and_headers(head: &RequestHeader) -> Result<BodyLength, StatusCode> {
    // A reverse proxy opens no tunnels.
    if head.method == Method::CONNECT {
        return Err(StatusCode::METHOD_NOT_ALLOWED);
    }
    check_headers(head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())), head.version)
}

/// Checks the names and values of a request's headers, and returns the length that they give the body.
fn check_headers<'a>(
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    version: Version,
) -> Result<BodyLength, StatusCode> {
    let mut is_present = [false; UNIQUE_HEADERS.len()];
    let mut content_length = None;
    let mut transfer_encoding = None;
    for (name, value) in headers {
        let Some(index) = UNIQUE_HEADERS.iter().position(|unique| unique.eq_ignore_ascii_case(name)) else {
            continue;
        };
        if is_present[index] {
            return Err(StatusCode::BAD_REQUEST);
        }
        is_present[index] = true;
        match UNIQUE_HEADERS[index] {
            "content-length" => content_length = Some(value),
            "transfer-encoding" => transfer_encoding = Some(value),
            // Some servers would take the text before the `@` for a user's name, and others for the host.
            "host" if value.contains(&b'@') => return Err(StatusCode::BAD_REQUEST),
            _ => {}
        }
    }

    match (content_length, transfer_encoding) {
        (None, None) => Ok(BodyLength::Known(0)),
        (Some(length), None) => parse_digits(length).map(BodyLength::Known).ok_or(StatusCode::BAD_REQUEST),
        (None, Some(_)) if version != Version::HTTP_11 => Err(StatusCode::BAD_REQUEST),
        (None, Some(coding)) if coding.eq_ignore_ascii_case(b"chunked") => Ok(BodyLength::Unknown),
        (None, Some(_)) => Err(StatusCode::NOT_IMPLEMENTED),
        (Some(_), Some(_)) => Err(StatusCode::BAD_REQUEST),
    }
}

/// Parses a number that has no sign.
pub(crate) fn parse_digits(text: &[u8]) -> Option<u64> {
    if text.starts_with(b"+") {
        return None;
    }
    std::str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use pingora::protocols::http::ServerSession;
    use shmeter_pingora::request::target::Target;

    use super::*;

    fn with_headers(headers: &str) -> Vec<u8> {
        format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n").into_bytes()
    }

    fn prepared(bytes: &[u8], read_error: Option<HeadError>) -> RequestHeader {
        let (PreparedHead(head), _) = prepare(bytes, read_error).unwrap();
        head
    }

    fn refusal_status(bytes: &[u8]) -> Option<u16> {
        Refusal::of(&prepared(bytes, None)).map(|refusal| refusal.status.as_u16())
    }

    #[test]
    fn an_ordinary_head_gives_the_length_of_its_body() {
        for (headers, expected) in [
            ("Host: a\r\nCONTENT-LENGTH:\t7 ", BodyLength::Known(7)),
            ("X-Content-Length: 12", BodyLength::Known(0)),
            ("Upgrade: websocket", BodyLength::Known(0)),
            ("Transfer-Encoding: Chunked", BodyLength::Unknown),
        ] {
            assert_eq!(check_ordinary(&with_headers(headers)), Some(expected), "{headers}");
        }
    }

    #[test]
    fn a_head_that_leaves_the_length_of_its_body_in_doubt_is_refused() {
        for headers in [
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "Content-Length: 5\r\nContent-Length: 5",
            "Content-Length: 5, 5",
            "Content-Length: +5",
            "Content-Length: -1",
            "Content-Length:",
            "Content-Length: 99999999999999999999",
            "Content-Length : 5",
        ] {
            assert_eq!(check_ordinary(&with_headers(headers)), None, "{headers}");
            assert_eq!(refusal_status(&with_headers(headers)), Some(400), "{headers}");
        }
    }

    /// A head that passed as ordinary, and that Pingora then refused, would not be logged.
    #[tokio::test]
    async fn pingora_parses_every_ordinary_head_and_leaves_its_target_alone() {
        let valid = b"GET /path?query HTTP/1.1\r\nHost: name\r\nContent-Length: 10\r\n\r\n";
        for position in 0..valid.len() {
            for byte in 0..=u8::MAX {
                let mut head = valid.to_vec();
                head[position] = byte;
                if check_ordinary(&head).is_none() {
                    assert!(prepare(&head, None).is_ok());
                    continue;
                }
                let mut session = ServerSession::new_http1(Box::new(Cursor::new(head.clone())));
                assert!(matches!(session.read_request().await, Ok(true)), "{}", head.escape_ascii());
                assert!(memchr::memmem::find(&head, session.req_header().raw_path()).is_some());
            }
        }
    }

    #[test]
    fn a_target_that_pingora_cannot_hold_is_kept_as_the_client_sent_it() {
        let head = prepared(b"GET /<\xff>?a=\"b\"#c HTTP/1.0\r\n\r\n", None);
        assert!(Refusal::of(&head).is_none());
        assert_eq!(Target::of(&head).whole, b"/<\xff>?a=\"b\"");
        assert_eq!(head.raw_path(), b"/%3C%FF%3E?a=%22b%22");
    }

    #[test]
    fn an_incomplete_head_keeps_its_whole_headers() {
        let head = prepared(b"PUT /a HTTP/1.1\r\nHost: b\r\nCookie: c", Some(HeadError::TimedOut));
        assert_eq!(head.method, Method::PUT);
        assert_eq!(head.headers.keys().collect::<Vec<_>>(), ["host"]);
        assert_eq!(Refusal::of(&head).unwrap().status, StatusCode::REQUEST_TIMEOUT);
    }

    #[test]
    fn the_limits_on_size_and_on_the_number_of_headers_are_exact() {
        let with_count = |count: usize| with_headers(&vec!["A: b"; count].join("\r\n"));
        assert_eq!(refusal_status(&with_count(MAX_HEADERS)), None);
        assert_eq!(refusal_status(&with_count(MAX_HEADERS + 1)), Some(431));

        let room = MAX_HEAD_SIZE - with_headers("A: ").len();
        let with_value = |length: usize| with_headers(&format!("A: {}", "b".repeat(length)));
        assert!(check_ordinary(&with_value(room)).is_some());
        assert!(check_ordinary(&with_value(room + 1)).is_none());
        assert_eq!(refusal_status(&with_value(room + 1)), Some(431));
    }
}
