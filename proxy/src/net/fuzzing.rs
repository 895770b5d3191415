//! What the fuzzer checks of the parsers that see the first bytes of a connection.

use futures_util::FutureExt;
use shmeter_pingora::request::prepared::{PreparedHead, Refusal};

use super::head::head_length;
use super::{inspect, proxy_protocol};

/// Reads `input` as a PROXY protocol header, and as the head of an HTTP/1 request.
pub(crate) fn check(input: &[u8]) {
    check_proxy_header(input);
    check_request_head(input);
}

/// A header means the same whatever follows it, and none of what follows is consumed.
fn check_proxy_header(input: &[u8]) {
    let mut rest = input;
    let Some(Ok(header)) = proxy_protocol::read_header(&mut rest).now_or_never() else { return };
    let mut header_alone = &input[..input.len() - rest.len()];
    let read_again = proxy_protocol::read_header(&mut header_alone).now_or_never();
    assert_eq!(read_again.and_then(Result::ok), Some(header));
    assert!(header_alone.is_empty());
}

/// The quick check of an ordinary head and the full check must not disagree on where the body ends.
fn check_request_head(input: &[u8]) {
    let Some(length) = head_length(input, 0) else { return };
    let head = &input[..length];
    let (PreparedHead(built), body_length) = inspect::prepare(head, None).expect("any head can be prepared");
    if Refusal::of(&built).is_none()
        && let Some(ordinary_length) = inspect::check_ordinary(head)
    {
        assert_eq!(ordinary_length, body_length);
    }
}
