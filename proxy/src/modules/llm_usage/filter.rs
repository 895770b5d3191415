//! Reading a reply on its way to the client.

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use pingora::http::ResponseHeader;
use pingora::{ErrorType, Result};
use shmeter_pingora::RequestInfo;
use shmeter_pingora::request::failure::explained;
use shmeter_pingora::vars::Scope;

use super::editor::ReplyHandling;
use super::errors::{MeteringError, MeteringErrors};
use super::remover::EventRemover;
use super::reply::{PATHS, Reply};
use crate::http::{BodyFilter, BodyScanner, ResponseFilter, is_event_stream, media_type, status_error};

pub(super) struct UsageFilter(pub(super) MeteringErrors);

impl ResponseFilter for UsageFilter {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> Result<Option<Box<dyn BodyFilter>>> {
        if head.status.is_informational() {
            return Ok(None);
        }
        let handling =
            scope.info.state().get::<ReplyHandling>().copied().filter(|_| head.status.is_success());
        if handling == Some(ReplyHandling::Ignore) {
            return Ok(None);
        }
        if handling == Some(ReplyHandling::RefuseStream) && is_event_stream(&head.headers) {
            self.0.report(MeteringError::UnreadableRequest, &scope);
            return Err(status_error(StatusCode::BAD_REQUEST));
        }
        let removes_usage = handling == Some(ReplyHandling::RemoveUsageEvent);
        Ok(Some(Box::new(ReplyReader::new(head, removes_usage))))
    }
}

/// Reads one reply into the [`Reply`] in the request's state.
pub(super) struct ReplyReader {
    status: StatusCode,
    /// `None` if the proxy cannot decode the reply.
    body: Option<BodyScanner>,
    /// Set if the event with the counts is to be removed.
    remover: Option<EventRemover>,
}

impl ReplyReader {
    /// Creates the reader for the reply with `head`, and changes `head` if the body may change.
    pub(super) fn new(head: &mut ResponseHeader, removes_usage: bool) -> ReplyReader {
        let body = BodyScanner::for_message(&head.headers);
        let may_have_events = !media_type(&head.headers).eq_ignore_ascii_case(b"application/json");
        let mut remover = None;
        if removes_usage && may_have_events && body.is_some() {
            head.remove_header(&CONTENT_LENGTH);
            // An upstream may compress the stream though it was asked not to. The client then gets it decoded.
            head.remove_header(&CONTENT_ENCODING);
            remover = Some(EventRemover::default());
        }
        ReplyReader { status: head.status, body, remover }
    }

    /// Reads `chunk` into `reply`, and returns the bytes to send in its place.
    fn read(&mut self, reply: &mut Reply, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        let Some(body) = &mut self.body else { return Ok(chunk) };
        let sends_decoded = self.remover.is_some() && body.decoder.is_compressed();
        let mut decoded = Vec::new();
        reply.usage_events.clear();
        body.scan(&chunk, &PATHS, reply, |piece| {
            if sends_decoded {
                decoded.extend_from_slice(piece);
            }
        });
        if is_last {
            body.scanner.finish(reply);
        }

        let Some(remover) = &mut self.remover else { return Ok(chunk) };
        if body.decoder.is_corrupt() && decoded.is_empty() {
            if !remover.is_at_start() {
                return Err(explained(ErrorType::ReadError, "the compressed body is corrupt").into_up());
            }
            // The body was never in the encoding that its head named, so it goes to the client as it is.
            self.remover = None;
            return Ok(chunk);
        }
        let data = if sends_decoded { decoded.into() } else { chunk };
        let undecided = body.scanner.open_event_start().filter(|_| reply.may_be_in_usage_event());
        Ok(remover.pass(data, &reply.usage_events, undecided))
    }
}

impl BodyFilter for ReplyReader {
    fn filter_chunk(&mut self, info: &mut RequestInfo, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        let started = info.started();
        let reply = info.state_mut().get_or_insert_default::<Reply>();
        reply.status = self.status;
        let output = self.read(reply, chunk, is_last)?;
        reply.has_ended = is_last;
        // In a reply that is not a stream, the first token arrives with the last.
        if reply.first_token_time.is_none() && (reply.has_output || (is_last && reply.tokens().is_some())) {
            reply.first_token_time = Some(started.elapsed());
        }
        Ok(output)
    }

    fn needs_whole_body(&self) -> bool {
        true
    }
}
