//! Why a request failed, and what the receiver's reply says about it.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::time::{Duration, SystemTime};

use ureq::http::header::{DATE, RETRY_AFTER};
use ureq::http::{HeaderMap, StatusCode};

use super::secrets::Secrets;

/// A longer `Retry-After` is reduced to this, so that one mistaken reply cannot stop all requests for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How much of a reply's body is searched for its first line. This is far more than is logged, so that a long
/// secret is read whole and can be recognised.
const MAX_BODY_BYTES_READ: u64 = 16 << 10;
const MAX_LOGGED_CHARACTERS: usize = 300;

/// Why one request failed. The message follows words such as "cannot post to HOST: ".
#[derive(Debug, thiserror::Error)]
pub(crate) enum PostError {
    #[error("{0}")]
    Refused(Refusal),
    /// The receiver closed the connection without an answer, or before it had read the request.
    #[error("it closes the connection: {0}")]
    Closed(io::Error),
    #[error("it has not answered in time")]
    TimedOut,
    #[error("its URL is invalid")]
    InvalidUrl,
    #[error(transparent)]
    Transport(ureq::Error),
}

impl From<ureq::Error> for PostError {
    fn from(error: ureq::Error) -> PostError {
        match error {
            // ureq's message for this error quotes the whole URL, so another error takes its place.
            ureq::Error::BadUri(_) => PostError::InvalidUrl,
            ureq::Error::Timeout(_) => PostError::TimedOut,
            ureq::Error::Io(cause) if is_closed_connection(&cause) => PostError::Closed(cause),
            other => PostError::Transport(other),
        }
    }
}

fn is_closed_connection(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof)
}

/// A reply whose status is not 2xx.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    /// How long the receiver wants to get no request. It is zero if the reply has no valid `Retry-After`.
    pub(crate) retry_after: Duration,
    /// The first line of the body, in a form that is safe to log. It is empty if the body is.
    pub(crate) first_line: String,
}

impl Refusal {
    /// Reads a reply. `secrets` are those of the request that it answers.
    pub(crate) fn read(
        status: StatusCode,
        headers: &HeaderMap,
        body: impl Read,
        secrets: &Secrets,
    ) -> Refusal {
        let retry_after = retry_after(headers, SystemTime::now()).unwrap_or_default();
        Refusal { status, retry_after: retry_after.min(MAX_RETRY_AFTER), first_line: loggable(body, secrets) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "it answers {}", self.status)?;
        if self.status.is_redirection() {
            write!(formatter, " (redirects are not followed, so give the final URL)")?;
        }
        if !self.retry_after.is_zero() {
            write!(formatter, " (no request is sent for {} s)", self.retry_after.as_secs())?;
        }
        if !self.first_line.is_empty() {
            write!(formatter, ": {}", self.first_line)?;
        }
        Ok(())
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date. Returns `None` if it is missing, malformed or
/// in the past.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        // Parsing digits fails only if the number is too large.
        return Some(Duration::from_secs(value.parse().unwrap_or(u64::MAX)));
    }
    let retry_at = httpdate::parse_http_date(value).ok()?;
    // The date is by the receiver's clock, which may differ from this host's.
    let replied_at = reply_date(headers).unwrap_or(now);
    retry_at.duration_since(replied_at).ok()
}

fn reply_date(headers: &HeaderMap) -> Option<SystemTime> {
    let value = headers.get(DATE)?.to_str().ok()?;
    httpdate::parse_http_date(value).ok()
}

/// Returns the first line of `text`, which comes from a receiver, in a form that is safe to log.
pub(crate) fn loggable(text: impl Read, secrets: &Secrets) -> String {
    printable(&secrets.hide_in(&first_line(text)))
}

/// Returns the first line of `body` that is not blank. If the body breaks off, this returns what has arrived.
fn first_line(body: impl Read) -> String {
    let mut body = BufReader::new(body.take(MAX_BODY_BYTES_READ));
    loop {
        let mut line = Vec::new();
        let has_ended = matches!(body.read_until(b'\n', &mut line), Ok(0) | Err(_));
        let line = line.trim_ascii();
        if has_ended || !line.is_empty() {
            return String::from_utf8_lossy(line).into_owned();
        }
    }
}

/// Shortens `text`, and escapes each character that could forge a line of the log or control a terminal.
fn printable(text: &str) -> String {
    let mut characters = text.chars();
    let mut printable = String::new();
    for character in characters.by_ref().take(MAX_LOGGED_CHARACTERS) {
        match character {
            // `escape_debug` would escape these too, which makes a reply in JSON hard to read.
            '"' | '\'' | '\\' => printable.push(character),
            _ => printable.extend(character.escape_debug()),
        }
    }
    if characters.next().is_some() {
        printable.push_str("...");
    }
    printable
}

#[cfg(test)]
mod tests {
    use ureq::http::Uri;

    use super::*;

    fn refusal(status: u16, headers: &[(&'static str, &str)], body: &[u8]) -> Refusal {
        let mut header_map = HeaderMap::new();
        for &(name, value) in headers {
            header_map.insert(name, value.parse().unwrap());
        }
        let secrets = Secrets::of_request(&Uri::from_static("http://host/?key=hunter2"), &HeaderMap::new());
        Refusal::read(StatusCode::from_u16(status).unwrap(), &header_map, body, &secrets)
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_receivers_clock_and_has_a_cap() {
        let date = ("date", "Sun, 06 Nov 1994 08:49:00 GMT");
        let cases = [
            ("7", 7),
            ("0", 0),
            ("86400", 300),
            ("99999999999999999999999", 300),
            ("Sun, 06 Nov 1994 08:49:37 GMT", 37),
            ("Sunday, 06-Nov-94 08:49:37 GMT", 37),
            ("Sun, 06 Nov 1994 08:48:00 GMT", 0),
            ("Fri, 31 Dec 9999 23:59:59 GMT", 300),
            ("-1", 0),
            ("soon", 0),
            ("", 0),
        ];
        for (value, seconds) in cases {
            let refusal = refusal(429, &[date, ("retry-after", value)], b"");
            assert_eq!(refusal.retry_after, Duration::from_secs(seconds), "{value}");
        }
    }

    #[test]
    fn a_date_in_a_reply_that_is_not_dated_is_on_this_hosts_clock() {
        let mut headers = HeaderMap::new();
        headers.insert(RETRY_AFTER, "Thu, 01 Jan 1970 00:01:00 GMT".parse().unwrap());
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(20);
        assert_eq!(retry_after(&headers, now), Some(Duration::from_secs(40)));
    }

    #[test]
    fn the_message_has_the_first_line_as_plain_text_and_without_secrets() {
        let body = b"\r\n{\"error\": \"hunter2\"}\r\x1b[2J\0\xff\xe2\x80\xa8end\r\nsecond line";
        assert_eq!(
            refusal(400, &[], body).to_string(),
            "it answers 400 Bad Request: {\"error\": \"***\"}\\r\\u{1b}[2J\\0\u{fffd}\\u{2028}end"
        );
        assert_eq!(refusal(500, &[], b"\n\n").to_string(), "it answers 500 Internal Server Error");
        assert!(refusal(308, &[], b"").to_string().contains("redirects are not followed"));
    }

    #[test]
    fn a_long_line_is_cut() {
        let first_line = refusal(500, &[], "é".repeat(100_000).as_bytes()).first_line;
        assert_eq!(first_line, "é".repeat(MAX_LOGGED_CHARACTERS) + "...");
    }
}
