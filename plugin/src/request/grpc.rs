//! Working out the status with which a gRPC call ended for its client, for `$grpc_status`.
//!
//! A call that reaches its end has a `grpc-status` field. For any other call the client's library makes up a
//! status, by the rules of gRPC's specification, and this file follows the same rules.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use pingora::http::RequestHeader;

use super::info::RequestInfo;

const CANCELLED: u8 = 1;
const UNKNOWN: u8 = 2;
const DEADLINE_EXCEEDED: u8 = 4;
const PERMISSION_DENIED: u8 = 7;
const UNIMPLEMENTED: u8 = 12;
const INTERNAL: u8 = 13;
const UNAVAILABLE: u8 = 14;
const UNAUTHENTICATED: u8 = 16;

/// The most that the proxy's clock for a call is taken to have started later than the client's.
const MAX_START_DELAY: Duration = Duration::from_millis(250);

/// How a call ended that has no `grpc-status`.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// The client got a response with this HTTP status.
    HttpStatus(u16),
    /// The proxy reset the stream.
    Reset,
    /// The client left after this long.
    ClientLeft(Duration),
}

/// Returns whether `request` is a gRPC call. A call of gRPC-Web is not, because its status is in its body.
pub fn is_call(request: &RequestHeader) -> bool {
    let content_type = request.headers.get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// Returns the status that the client of `request` reports after `ending`.
pub(crate) fn implied_status(request: &RequestHeader, ending: Ending) -> u8 {
    match ending {
        Ending::HttpStatus(400) | Ending::Reset => INTERNAL,
        Ending::HttpStatus(401) => UNAUTHENTICATED,
        Ending::HttpStatus(403) => PERMISSION_DENIED,
        Ending::HttpStatus(404) => UNIMPLEMENTED,
        Ending::HttpStatus(429 | 502..=504) => UNAVAILABLE,
        Ending::HttpStatus(_) => UNKNOWN,
        // A client resets its stream in the same way whether it cancels the call or runs out of time.
        Ending::ClientLeft(elapsed) => match timeout(request) {
            Some(timeout) if has_run_out(timeout, elapsed) => DEADLINE_EXCEEDED,
            _ => CANCELLED,
        },
    }
}

/// Returns whether `request` is a gRPC call whose deadline has passed.
pub fn is_past_deadline(request: &RequestHeader, info: &RequestInfo) -> bool {
    is_call(request) && timeout(request).is_some_and(|timeout| has_run_out(timeout, info.started.elapsed()))
}

/// Returns the call's `grpc-timeout`, which is a number and a letter for its unit.
fn timeout(request: &RequestHeader) -> Option<Duration> {
    let text = request.headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// Returns whether a client's `timeout` had run out when the proxy had had the call for `elapsed`.
fn has_run_out(timeout: Duration, elapsed: Duration) -> bool {
    // Some clients round the timeout that they send up to three digits.
    let rounding = timeout / 100;
    let start_delay = MAX_START_DELAY.min(timeout / 4);
    elapsed + rounding + start_delay >= timeout
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request_with(name: &'static str, value: &str) -> RequestHeader {
        let mut request = RequestHeader::build("POST", b"/test/Echo", None).unwrap();
        request.insert_header(name, value).unwrap();
        request
    }

    #[test]
    fn a_call_is_known_by_its_content_type() {
        let has_type = |content_type| is_call(&request_with("content-type", content_type));
        assert!(has_type("application/grpc") && has_type("application/grpc+proto"));
        assert!(!has_type("application/grpc-web") && !has_type("application/json"));
    }

    #[test]
    fn a_client_that_leaves_at_its_deadline_has_not_cancelled() {
        let status = |timeout, elapsed_ms| {
            let ending = Ending::ClientLeft(Duration::from_millis(elapsed_ms));
            implied_status(&request_with("grpc-timeout", timeout), ending)
        };
        assert_eq!(status("1S", 990), DEADLINE_EXCEEDED);
        assert_eq!(status("1000m", 500), CANCELLED);
        assert_eq!(status("2M", 119_000), DEADLINE_EXCEEDED);
        assert_eq!(status("20000u", 5), CANCELLED);
        for malformed in ["", "S", "1", "-1S", "99999999999H"] {
            assert_eq!(status(malformed, 5000), CANCELLED, "{malformed}");
        }
    }
}
