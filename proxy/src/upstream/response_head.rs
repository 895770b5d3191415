//! Removing from an upstream's response what concerns only the connection to that upstream.
//!
//! That is the *framing*, which says where the body ends, and the *hop-by-hop* headers, which manage the
//! connection. The client's connection gets its own from `http/writer.rs` and from Pingora. Only a
//! `Content-Length` is passed on.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, StatusCode, Version};
use pingora::http::ResponseHeader;
use pingora::{ErrorType, Result};
use shmeter_pingora::request::failure::explained;
use smallvec::SmallVec;

use crate::http::header::{header_value, is_framing, list_items};

/// Makes the head of an upstream's response fit to send on the client's connection. Fails if the body has a
/// transfer coding that the proxy cannot decode.
pub(super) fn remove_hop_by_hop(head: &mut ResponseHeader) -> Result<()> {
    let mut to_remove = SmallVec::<[HeaderName; 4]>::new();
    let mut lengths = SmallVec::<[&[u8]; 1]>::new();
    let mut codings = SmallVec::<[&[u8]; 1]>::new();
    // One pass over the few headers of a response costs less than a hash lookup for each name of interest.
    for (name, value) in &head.headers {
        if name == CONTENT_LENGTH {
            lengths.extend(list_items(value.as_bytes()));
        } else if name == TRANSFER_ENCODING {
            codings.push(value.as_bytes());
            to_remove.push(TRANSFER_ENCODING);
        } else if name == CONNECTION {
            // `Connection` itself stays, because Pingora overwrites or removes it in a final response.
            to_remove.extend(headers_named_by(value.as_bytes()));
        } else if matches!(name.as_str(), "keep-alive" | "proxy-connection" | "te") {
            to_remove.push(name.clone());
        }
    }

    let status = head.status;
    let has_no_length = status.is_informational() || status == StatusCode::NO_CONTENT;
    let has_no_body = has_no_length || status == StatusCode::NOT_MODIFIED;
    let can_decode = match codings[..] {
        [] => true,
        [coding] => coding.eq_ignore_ascii_case(b"chunked"),
        _ => false,
    };
    if !can_decode && !has_no_body {
        let cause = "the response has a Transfer-Encoding other than chunked";
        return Err(explained(ErrorType::InvalidHTTPHeader, cause).into_up());
    }
    // Pingora accepts a repeated length, such as `4, 4`, if the values agree. A client might treat that as no
    // length at all, so the length is passed on only once.
    let single_length = lengths.get(1).map(|length| header_value(length));
    // These borrow from the head, which is about to change.
    drop(lengths);
    drop(codings);
    if let Some(length) = single_length {
        head.insert_header(CONTENT_LENGTH, length)?;
    }

    if has_no_length {
        to_remove.push(CONTENT_LENGTH);
    }
    if status.is_informational() {
        to_remove.push(CONNECTION);
    }
    // In these two, `Upgrade` tells the client which protocol it is now to speak, or would have to ask for.
    if matches!(status, StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED) {
        to_remove.retain(|name| *name != UPGRADE);
    }
    for name in &to_remove {
        head.remove_header(name);
    }
    if status == StatusCode::SWITCHING_PROTOCOLS {
        head.insert_header(CONNECTION, "upgrade")?;
    }
    // A client that saw an upstream's `HTTP/1.0` would not expect the body to come in chunks.
    head.set_version(Version::HTTP_11);
    Ok(())
}

/// Lists the headers that the value of a `Connection` header marks as hop-by-hop. The framing headers,
/// `Content-Length` and `Transfer-Encoding`, are never listed, because they say where the body ends.
fn headers_named_by(connection: &[u8]) -> impl Iterator<Item = HeaderName> {
    list_items(connection)
        // Most responses name `keep-alive`, which is removed anyway. Parsing that name would allocate.
        .filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|item| HeaderName::from_bytes(item).ok())
        .filter(|name| !is_framing(name))
}
