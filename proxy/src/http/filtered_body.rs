//! Sending the body of a response that has body filters, once its head has been sent.
//!
//! A filter may hold bytes back, as compression does. Whenever an upstream has nothing more ready, the filters
//! are flushed, so the client never waits for bytes that the proxy already has.
//!
//! A filter that meters the body may need its end even if the client has left. The rest of the body then still
//! passes through the filters, and is dropped.
//!
//! A *frame* is a piece of the body, or its trailers.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use http::HeaderMap;
use http::header::TRANSFER_ENCODING;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, Result};
use tokio::time::{Instant, sleep_until};

use super::filter::{BodyFilter, Trailer};
use super::pacer::Pacer;
use super::request::Request;
use super::response::{BodySource, Frame, Origin};
use crate::net::replace_last_chunk;

/// For how long a body is read after its client has left. Without a limit, an endless body would never be let go.
const MAX_TIME_WITHOUT_CLIENT: Duration = Duration::from_secs(3600);

/// A response's body on its way through the filters to the client.
pub(super) struct FilteredBody<'a> {
    request: &'a mut Request,
    filters: Vec<Box<dyn BodyFilter>>,
    /// Set if a filter limits the rate.
    pacer: Option<Pacer>,
    /// Whether the body is read to its end even if the client leaves.
    outlives_client: bool,
    /// Set once a write has failed, after which nothing more is written.
    departure: Option<Departure>,
}

/// How and when the client was found to have left.
struct Departure {
    error: Box<Error>,
    time: Instant,
}

impl Departure {
    /// Returns the departure that the outcome of a write shows, if the write has failed.
    fn after(written: Result<()>) -> Option<Departure> {
        written.err().map(|error| Departure { error, time: Instant::now() })
    }
}

impl Request {
    /// Returns whether a filter would change the length of the body of the response with `head`, as
    /// compression does. Ranges of the original body cannot be served then.
    pub(crate) fn will_change_body_length(&self, head: &ResponseHeader) -> bool {
        self.settings.filters.iter().any(|filter| filter.changes_length(self.scope(), head))
    }
}

impl<'a> FilteredBody<'a> {
    /// Prepares to send a body. `head_sent` is the outcome of writing the response's head.
    pub(super) fn new(
        request: &'a mut Request,
        filters: Vec<Box<dyn BodyFilter>>,
        head_sent: Result<()>,
    ) -> FilteredBody<'a> {
        let limit = filters.iter().find_map(|filter| filter.rate_limit());
        let pacer = limit.map(|limit| Pacer::new(limit, head_length(&request.session)));
        FilteredBody {
            request,
            filters,
            pacer,
            outlives_client: false,
            departure: Departure::after(head_sent),
        }
    }

    /// Sends the body, which starts with `frame`. Unless that frame ends the body, `source` has the rest.
    pub(super) async fn send(
        mut self,
        frame: Frame,
        source: &mut Option<Box<dyn BodySource>>,
        origin: Origin,
    ) -> Result<()> {
        self.outlives_client = self.filters.iter().any(|filter| filter.needs_whole_body())
            && source.as_ref().is_some_and(|source| source.outlives_client());
        let outcome = self.send_frames(frame, source, origin).await;
        match self.departure {
            Some(departure) => Err(departure.error),
            None => outcome,
        }
    }

    /// Filters and writes frames, until the body ends or is abandoned.
    async fn send_frames(
        &mut self,
        mut frame: Frame,
        source: &mut Option<Box<dyn BodySource>>,
        origin: Origin,
    ) -> Result<()> {
        loop {
            let data = match frame {
                Frame::Data(data) => data,
                Frame::Last(data) => return self.finish(data, None).await,
                Frame::Trailers(trailers) => return self.finish(Bytes::new(), Some(trailers)).await,
            };
            let data = self.filter(0, data, false)?;
            self.write(data, false).await;
            if self.is_abandoned() {
                return Ok(());
            }

            let source = source.as_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
            // A file has no events to hurry, so waiting for the disk is no reason to flush.
            if origin == Origin::Upstream && self.filters.iter().any(|filter| filter.needs_flush()) {
                match source.next_frame(self.request).now_or_never() {
                    Some(Ok(ready)) => {
                        frame = ready;
                        continue;
                    }
                    // The client still gets all that arrived before the failure.
                    Some(Err(error)) => return self.flush().await.and(Err(error)),
                    None => self.flush().await?,
                }
                if self.is_abandoned() {
                    return Ok(());
                }
            }
            frame = source.next_frame(self.request).await?;
        }
    }

    /// Returns whether the client has left, and the rest of the body is not to be read.
    fn is_abandoned(&self) -> bool {
        let Some(departure) = &self.departure else { return false };
        !self.outlives_client || departure.time.elapsed() > MAX_TIME_WITHOUT_CLIENT
    }

    /// Passes `data` through the filters, starting with the one at index `first`.
    fn filter(&mut self, first: usize, mut data: Bytes, is_last: bool) -> Result<Bytes> {
        for filter in &mut self.filters[first..] {
            data = filter.filter_chunk(&mut self.request.info, data, is_last)?;
        }
        Ok(data)
    }

    /// Sends the bytes that the filters have been holding back.
    async fn flush(&mut self) -> Result<()> {
        for index in 0..self.filters.len() {
            let held = self.filters[index].flush()?;
            if !held.is_empty() {
                let data = self.filter(index + 1, held, false)?;
                self.write(data, false).await;
            }
        }
        Ok(())
    }

    /// Sends the last of the data, and then the upstream's trailers and the filters'.
    async fn finish(&mut self, data: Bytes, upstream_trailers: Option<Box<HeaderMap>>) -> Result<()> {
        let data = self.filter(0, data, true)?;
        let added = self.added_trailers();
        let has_trailers = !added.is_empty() || upstream_trailers.is_some();
        self.write(data, !has_trailers).await;
        if !has_trailers || self.departure.is_some() {
            return Ok(());
        }

        let mut trailers = upstream_trailers.unwrap_or_default();
        match &self.request.session {
            ServerSession::H1(_) if added.is_empty() => {}
            ServerSession::H1(session) => replace_last_chunk(session.stream(), encode_last_chunk(&added)),
            _ => {
                for Trailer { name, value, .. } in added {
                    trailers.append(name, value);
                }
            }
        }
        let session = &mut self.request.session;
        session.write_response_trailers(*trailers).await.map_err(|error| error.into_down())?;
        session.finish_body().await.map_err(|error| error.into_down())
    }

    /// Returns the filters' trailers, or none if the response's framing has no place for them.
    fn added_trailers(&mut self) -> Vec<Trailer> {
        let session = &self.request.session;
        let is_chunked =
            session.response_written().is_some_and(|head| head.headers.contains_key(TRANSFER_ENCODING));
        let mut trailers = Vec::new();
        if is_chunked || session.is_http2() {
            for filter in &mut self.filters {
                trailers.extend(filter.trailers(session, &mut self.request.info));
            }
        }
        trailers
    }

    /// Writes filtered data, unless the client has left. A failure is kept in `departure`.
    async fn write(&mut self, data: Bytes, is_last: bool) {
        if self.departure.is_none() {
            self.departure = Departure::after(self.write_at_pace(data, is_last).await);
        }
    }

    /// Writes data, no faster than the limit on the rate allows.
    async fn write_at_pace(&mut self, mut data: Bytes, is_last: bool) -> Result<()> {
        loop {
            let mut length = data.len();
            if let Some(pacer) = &mut self.pacer {
                let due;
                (length, due) = pacer.next_write(length);
                wait_until(self.request, due).await?;
            }
            let part = data.split_to(length);
            let ends_body = is_last && data.is_empty();
            self.request
                .session
                .write_response_body(part, ends_body)
                .await
                .map_err(|error| error.into_down())?;
            if !ends_body {
                self.request.record_progress();
            }
            if data.is_empty() {
                return Ok(());
            }
        }
    }
}

/// Returns about how many bytes the response's head has. As in nginx, they count against a limit on the rate.
fn head_length(session: &ServerSession) -> u64 {
    let headers = session.response_written().into_iter().flat_map(|head| &head.headers);
    headers.map(|(name, value)| (name.as_str().len() + value.len() + ": \r\n".len()) as u64).sum()
}

/// Waits until `due`. Fails if the client is seen to leave before that.
async fn wait_until(request: &mut Request, due: Instant) -> Result<()> {
    if due <= Instant::now() {
        return Ok(());
    }
    let can_watch_client = request.session.is_body_done();
    tokio::select! {
        () = sleep_until(due) => Ok(()),
        error = request.client_disconnected(), if can_watch_client => Err(error),
    }
}

/// Returns the end of an HTTP/1.1 body that is sent in chunks: an empty chunk, and then `trailers`.
fn encode_last_chunk(trailers: &[Trailer]) -> Bytes {
    let mut encoded = BytesMut::from("0\r\n");
    for trailer in trailers {
        encoded.put_slice(&trailer.spelling);
        encoded.put_slice(b": ");
        encoded.put_slice(trailer.value.as_bytes());
        encoded.put_slice(b"\r\n");
    }
    encoded.put_slice(b"\r\n");
    encoded.freeze()
}
