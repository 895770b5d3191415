//! Changing a request on its way to the upstream, so that the reply will have token counts which can be read.
//! A request is refused if no change could bring that about.

use async_trait::async_trait;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, StatusCode};
use pingora::{Error, Result};

use super::api::{Api, ApiPath};
use super::background::BackgroundReader;
use super::stream_options::{Change, Finding, RequestReader, StreamHint};
use crate::http::{Decoder, Request, status_error, uri};
use crate::upstream::{
    BodyFileMode, MAX_READ_AHEAD_IN_MEMORY, RequestEdit, RequestEditor, WholeBody, WholeBodyReader,
    WholeBodyWriter,
};

/// The most bytes to which a compressed request may expand, if `client_max_body_size` sets no limit.
const MAX_EXPANDED_BYTES: u64 = 256 << 20;
/// The character sets in which a body's ASCII bytes are always ASCII characters.
const PLAIN_CHARSETS: [&str; 4] = ["utf-8", "utf8", "us-ascii", "iso-8859-1"];

/// What is to be done with the reply to a request that has gone to the upstream. This is kept in the request's
/// state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyHandling {
    Pass,
    /// The reply repeats the result of an earlier request, which has been billed for the counts in it.
    Ignore,
    /// The proxy has asked for the counts, and the client does not expect an event that has only those.
    RemoveUsageEvent,
    /// The proxy could not read the request, and so could not ask for the counts. Refusing only a reply that is a
    /// stream lets the client see the upstream's own answer to a request that is merely malformed.
    RefuseStream,
}

pub(super) struct UsageRequester;

#[async_trait]
impl RequestEditor for UsageRequester {
    async fn edit(&self, request: &mut Request, target: &[u8], body: &WholeBody) -> Result<RequestEdit> {
        let path = ApiPath::of(target);
        let has_body = !matches!(body, WholeBody::InMemory(data) if data.is_empty());
        if has_body && path.may_allow_background() {
            refuse_background_work(request, body).await?;
        }
        let is_fetch = request.head().method == Method::GET && !has_body;
        let (handling, body) = match path.api() {
            _ if is_fetch && path.is_of_stored_result() => (ReplyHandling::Ignore, None),
            Api::Other => (ReplyHandling::Pass, None),
            api => ask_for_usage(request, api, body).await?,
        };
        request.info.state_mut().insert(handling);
        // An event cannot be taken out of a compressed stream without decompressing it.
        Ok(RequestEdit { body, allows_gzip: handling != ReplyHandling::RemoveUsageEvent })
    }
}

/// Fails if the request asks for work in the background, or cannot be read well enough to rule that out.
async fn refuse_background_work(request: &mut Request, body: &WholeBody) -> Result<()> {
    let mut reader = BackgroundReader::default();
    let mut pieces = DecodedBody::open(request, body)?;
    while let Some(piece) = pieces.next().await? {
        reader.read(&piece);
    }
    if reader.asks_for_background() {
        return Err(refuse(request, StatusCode::BAD_REQUEST, "work in the background cannot be billed"));
    }
    if reader.is_unreadable() || pieces.decoder.is_corrupt() || has_unusual_charset(&request.head().headers) {
        return Err(refuse(request, StatusCode::BAD_REQUEST, "its body is not JSON in UTF-8"));
    }
    Ok(())
}

/// Returns what to do with the reply, and the body to send in place of `body` if that has to change.
async fn ask_for_usage(
    request: &mut Request,
    api: Api,
    body: &WholeBody,
) -> Result<(ReplyHandling, Option<WholeBody>)> {
    let is_completions = api == Api::Completions;
    if !is_completions && Decoder::for_message(&request.head().headers).is_none() {
        return Ok((ReplyHandling::Pass, None));
    }
    let mut reader = RequestReader::default();
    let mut pieces = DecodedBody::open(request, body)?;
    while let Some(piece) = pieces.next().await? {
        reader.read(&piece);
    }
    if !is_completions && !reader.has_prompt() {
        return Ok((ReplyHandling::Pass, None));
    }

    let is_opaque = pieces.decoder.is_corrupt() || has_unusual_charset(&request.head().headers);
    let may_hide_stream = match reader.finish() {
        Finding::NeedsChange(change) if !is_opaque => {
            let handling =
                if change.client_wants_usage { ReplyHandling::Pass } else { ReplyHandling::RemoveUsageEvent };
            let pieces = DecodedBody::open(request, body)?;
            return Ok((handling, Some(rewrite(pieces, change).await?)));
        }
        Finding::TooRepetitive => {
            return Err(refuse(request, StatusCode::BAD_REQUEST, "it repeats \"stream_options\" too often"));
        }
        Finding::Unreadable if !is_opaque => {
            let pieces = DecodedBody::open(request, body)?;
            hints_at_stream(pieces).await?
        }
        _ => is_opaque,
    };
    Ok((if may_hide_stream { ReplyHandling::RefuseStream } else { ReplyHandling::Pass }, None))
}

async fn rewrite(mut pieces: DecodedBody, mut change: Change) -> Result<WholeBody> {
    let mut writer = WholeBodyWriter::new(MAX_READ_AHEAD_IN_MEMORY, BodyFileMode::Unnamed, None);
    while let Some(piece) = pieces.next().await? {
        writer.append(&change.apply(&piece)).await?;
    }
    writer.finish().await
}

async fn hints_at_stream(mut pieces: DecodedBody) -> Result<bool> {
    let mut hint = StreamHint::default();
    while let Some(piece) = pieces.next().await? {
        hint.read(&piece);
    }
    Ok(hint.is_found)
}

/// Returns whether `Content-Type` names a character set such as UTF-7, in which a key could be spelt with other
/// bytes.
fn has_unusual_charset(headers: &HeaderMap) -> bool {
    headers.get_all(CONTENT_TYPE).iter().any(|value| {
        let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
        let parameters = value.split(';').filter_map(|parameter| parameter.split_once('='));
        let mut charsets = parameters.filter(|(name, _)| name.trim().starts_with("charset"));
        charsets.any(|(_, charset)| !PLAIN_CHARSETS.contains(&charset.trim().trim_matches('"')))
    })
}

fn refuse(request: &Request, status: StatusCode, reason: &str) -> Box<Error> {
    log::info!("\"llm_usage\" refuses a request for {}, because {reason}", uri::for_log(request.head()));
    status_error(status)
}

/// Reads a request's body from its start, and undoes its `Content-Encoding`.
struct DecodedBody {
    chunks: WholeBodyReader,
    /// What is left of the last chunk.
    undecoded: Bytes,
    decoder: Decoder,
    /// How many more bytes a compressed body may expand to.
    room: u64,
}

impl DecodedBody {
    /// Fails with 415 if the proxy cannot decode the body.
    fn open(request: &Request, body: &WholeBody) -> Result<DecodedBody> {
        let Some(decoder) = Decoder::for_message(&request.head().headers) else {
            let reason = "its Content-Encoding is neither gzip nor deflate";
            return Err(refuse(request, StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
        };
        let room = request.max_body_size().unwrap_or(MAX_EXPANDED_BYTES);
        Ok(DecodedBody { chunks: body.reader(), undecoded: Bytes::new(), decoder, room })
    }

    /// Returns the next piece, or `None` at the end. Fails with 413 if the body expands past its limit.
    async fn next(&mut self) -> Result<Option<Bytes>> {
        if !self.decoder.is_compressed() {
            return self.chunks.next_chunk().await;
        }
        // A body that expands a great deal must let the thread's other requests run.
        tokio::task::coop::consume_budget().await;
        loop {
            let mut rest = &self.undecoded[..];
            let piece = self.decoder.next_piece(&mut rest).map(Bytes::copy_from_slice);
            self.undecoded = self.undecoded.slice_ref(rest);
            if let Some(piece) = piece {
                let room = self.room.checked_sub(piece.len() as u64);
                self.room = room.ok_or_else(|| status_error(StatusCode::PAYLOAD_TOO_LARGE))?;
                return Ok(Some(piece));
            }
            match self.chunks.next_chunk().await? {
                Some(chunk) => self.undecoded = chunk,
                None => return Ok(None),
            }
        }
    }
}
