//! What must hold for any request and any reply. The property tests and the fuzzer both call these checks, which
//! panic if they fail.

use bytes::Bytes;
use memchr::memmem;
use pingora::http::ResponseHeader;
use serde_json::{Value as Json, json};
use shmeter_pingora::RequestInfo;

use super::errors::MeteringError;
use super::filter::ReplyReader;
use super::reply::Reply;
use super::stream_options::{Finding, RequestReader};
use super::tokens::Tokens;
use crate::http::BodyFilter;

/// What has come of one reply.
#[derive(Debug, PartialEq)]
pub(super) struct Outcome {
    pub(super) sent: Bytes,
    pub(super) model: Bytes,
    pub(super) tokens: Option<Tokens>,
    pub(super) error: Option<MeteringError>,
}

/// Passes a successful reply that arrives as `chunks` through the filter. `encoding` is its `Content-Encoding`.
pub(super) fn read_reply<'a>(
    chunks: impl IntoIterator<Item = &'a [u8]>,
    encoding: &str,
    removes_usage: bool,
) -> Outcome {
    let mut head = ResponseHeader::build(200, None).unwrap();
    head.insert_header("Content-Encoding", encoding).unwrap();
    let mut reader = ReplyReader::new(&mut head, removes_usage);
    let mut info = RequestInfo::default();
    let mut sent = Vec::new();
    for chunk in chunks {
        sent.extend(reader.filter_chunk(&mut info, Bytes::copy_from_slice(chunk), false).unwrap());
    }
    sent.extend(reader.filter_chunk(&mut info, Bytes::new(), true).unwrap());
    let reply = info.state().get::<Reply>().unwrap();
    let model = Bytes::copy_from_slice(reply.model());
    Outcome { sent: sent.into(), model, tokens: reply.tokens(), error: MeteringError::of(reply) }
}

/// Returns what a request's `body` is changed to if it arrives in chunks of `chunk_length`, or `None` if it is
/// not changed.
pub(super) fn edit_request(body: &[u8], chunk_length: usize) -> Option<Vec<u8>> {
    let mut reader = RequestReader::default();
    for chunk in body.chunks(chunk_length) {
        reader.read(chunk);
    }
    let Finding::NeedsChange(mut change) = reader.finish() else { return None };
    Some(body.chunks(chunk_length).flat_map(|chunk| change.apply(chunk)).collect())
}

/// Checks `body` both as a request and as a reply, whole and in chunks of `chunk_length`.
pub(crate) fn check(body: &[u8], chunk_length: usize) {
    check_request(body, chunk_length);
    check_reply(body, chunk_length);
}

fn check_request(body: &[u8], chunk_length: usize) {
    let edited = edit_request(body, chunk_length);
    assert_eq!(edited, edit_request(body, body.len().max(1)));
    let Some(edited) = edited else { return };
    assert_eq!(edit_request(&edited, chunk_length), None, "one change is enough");

    let Ok(Json::Object(before)) = serde_json::from_slice(body) else { return };
    let after: Json = serde_json::from_slice(&edited).unwrap();
    assert_eq!(after["stream_options"]["include_usage"], json!(true));
    for (key, value) in before {
        let is_options = key.replace('_', "").to_uppercase() == "STREAMOPTIONS";
        assert!(is_options || after[&key] == value);
    }
}

fn check_reply(body: &[u8], chunk_length: usize) {
    let watched = read_reply(body.chunks(chunk_length), "identity", false);
    assert_eq!(watched.sent, body);
    assert_eq!(read_reply(body.chunks(chunk_length), "gzip", false).sent, body);

    let edited = read_reply(body.chunks(chunk_length), "identity", true);
    assert_eq!(edited.tokens, watched.tokens);
    assert!(edited.tokens.is_some() || edited.sent == body);

    // An event is parsed if a chunk ends inside it, and may otherwise be passed over for lack of the marker. That
    // changes nothing, except for a key that no provider puts in an event: Ollama's, or one with an escape.
    if memmem::find(body, b"eval_c").is_none() && memmem::find(body, b"\\u").is_none() {
        assert_eq!(edited, read_reply([body], "identity", true));
    }
}
