//! Removing from an upstream's response what concerns only the connection to that upstream.

use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderName, StatusCode, Version};
use pingora::Result;
use pingora::http::ResponseHeader;
use smallvec::SmallVec;

use crate::http::header::{deduplicated_content_length, is_framing, list_items};

/// Makes the head of an upstream's response fit to send on the client's connection.
///
/// `Connection` itself stays, because Pingora overwrites or removes that header as it sends a final response.
pub(super) fn remove_hop_by_hop(head: &mut ResponseHeader) -> Result<()> {
    let mut to_remove = SmallVec::<[HeaderName; 4]>::new();
    let mut length_count = 0;
    // One pass over the few headers of a response costs less than a hash lookup for each name of interest.
    for (name, value) in &head.headers {
        if name == CONTENT_LENGTH {
            length_count += list_items(value.as_bytes()).count();
        } else if name == CONNECTION {
            to_remove.extend(headers_named_by(value.as_bytes()));
        } else if name.as_str() == "keep-alive" {
            to_remove.push(name.clone());
        }
    }

    // Pingora accepts a repeated length, such as `4, 4`, if the values agree. A client might treat that as no
    // length at all, so the length is passed on only once.
    if length_count > 1
        && let Some(length) = deduplicated_content_length(&head.headers)
    {
        head.insert_header(CONTENT_LENGTH, length)?;
    }
    // A 101 needs its `Connection` and `Upgrade`, which describe the client's connection too.
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(());
    }
    // A client that saw an upstream's `HTTP/1.0` would not expect the body to come in chunks.
    head.set_version(Version::HTTP_11);
    for name in &to_remove {
        head.remove_header(name);
    }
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
