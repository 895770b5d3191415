//! Finding JSON values in the body of a request or a response, whether or not the body is compressed.

use http::HeaderMap;

use super::decoder::Decoder;
use super::media_types::media_type;
use crate::json::{PathTree, Scanner, Visitor};

/// The media type of server-sent events.
const EVENT_STREAM: &str = "text/event-stream";
/// The media types of a body that has a JSON document on each line.
const JSON_LINES: [&str; 3] = ["application/jsonl", "application/ndjson", "application/x-ndjson"];

/// Returns whether `headers` say that their message's body is server-sent events.
pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    media_type(headers).eq_ignore_ascii_case(EVENT_STREAM.as_bytes())
}

/// The state of reading one body.
pub(crate) struct BodyScanner {
    pub(crate) decoder: Decoder,
    pub(crate) scanner: Scanner,
}

impl BodyScanner {
    /// Creates the scanner for a message that has `headers`, or returns `None` if the proxy cannot decode it.
    pub(crate) fn for_message(headers: &HeaderMap) -> Option<BodyScanner> {
        let media_type = media_type(headers);
        let has_lines = JSON_LINES.iter().any(|known| media_type.eq_ignore_ascii_case(known.as_bytes()));
        let scanner = Scanner::new(has_lines || is_event_stream(headers));
        Some(BodyScanner { decoder: Decoder::for_message(headers)?, scanner })
    }

    /// Reads the next `chunk` of the body, and also passes each piece of the decoded body to `on_decoded`.
    pub(crate) fn scan<V: Visitor>(
        &mut self,
        mut chunk: &[u8],
        paths: &PathTree<V::Field>,
        visitor: &mut V,
        mut on_decoded: impl FnMut(&[u8]),
    ) {
        while let Some(piece) = self.decoder.next_piece(&mut chunk) {
            self.scanner.scan(piece, paths, visitor);
            on_decoded(piece);
        }
    }
}
