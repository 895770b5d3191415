//! A request as handlers see it, and reading the request's body.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT};
use http::{Extensions, StatusCode, Version};
use pingora::http::RequestHeader;
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::RequestInfo;
use shmeter_pingora::plugin::Recorder;
use shmeter_pingora::request::target::Slashes;
use shmeter_pingora::syntax::{Regex, TooCostly};
use shmeter_pingora::vars::{Scope, Stage, Template};

use super::error_page::ErrorPages;
use super::filter::ResponseFilter;
use super::uri;
use crate::net::ClientLimits;

/// Creates the error that ends a request with `status`, and then closes the connection.
pub(crate) fn status_error(status: StatusCode) -> Box<Error> {
    Error::new(ErrorType::HTTPStatus(status.as_u16()))
}

/// Creates the error that ends a request for which a regular expression was too costly to match.
pub(super) fn too_costly(_: TooCostly) -> Box<Error> {
    status_error(StatusCode::INTERNAL_SERVER_ERROR)
}

/// The settings of a location that apply to each of its requests, whichever handler answers. They are applied
/// by the code that takes a request through its phases and sends the response.
#[derive(Default)]
pub(crate) struct RequestSettings {
    /// The value of `$route`, until `variable_route` replaces it.
    pub(crate) route: Arc<str>,
    /// The argument of the `route` directive, if that has variables.
    pub(crate) variable_route: Option<Template>,
    /// The value of `$upstream_name`, if the location proxies.
    pub(crate) upstream_name: Option<Arc<str>>,
    /// Whether requests are counted in metrics, which `record off` turns off.
    pub(crate) record: bool,
    /// `client_max_body_size`, or `None` for no limit.
    pub(crate) max_body_size: Option<u64>,
    /// How long the connection may stay idle after the response. Zero closes the connection.
    pub(crate) keepalive_timeout: Duration,
    pub(crate) client_limits: ClientLimits,
    /// `merge_slashes`. Only a server's setting is used.
    pub(crate) slashes: Slashes,
    pub(crate) error_pages: ErrorPages,
    /// The filters for the response, in order.
    pub(crate) filters: Vec<Box<dyn ResponseFilter>>,
    /// The settings that variables and other modules read, such as the document root, looked up by their
    /// type with `RequestInfo::location_setting`.
    pub(crate) by_type: Extensions,
}

/// What the requests of one thread share.
pub(crate) struct ThreadContext {
    /// Writes the requests' metrics.
    pub(crate) recorder: Arc<Recorder>,
    /// The modules' own state for this thread, such as a pool of upstream connections, looked up by its type.
    /// See [`Service::init_thread`](super::Service::init_thread).
    pub(crate) state: Extensions,
}

/// Looks at a request's body as it is read, by whichever handler reads it.
pub(crate) trait BodyWatcher: Send + Sync {
    /// Looks at the next `chunk`, and can report what it saw by setting a variable in `info`.
    fn watch(&mut self, info: &mut RequestInfo, chunk: &[u8]);
}

/// A client's request, from when its head has been read until it has been logged.
///
/// A worker keeps its conf and its thread contexts until it exits. So a request holds `'static` references to
/// both, and needs no `Arc` for either.
pub(crate) struct Request {
    /// The HTTP exchange with the client. Handlers may read from the session, but only the code in
    /// `http/writer.rs` sends responses.
    pub(crate) session: ServerSession,
    /// The timings and names from which variables and metrics are computed.
    pub(crate) info: RequestInfo,
    /// The settings of the location that is handling the request.
    pub(super) settings: &'static RequestSettings,
    /// The location's `variable_route`, until the request has its final route.
    pub(super) unsettled_route: Option<&'static Template>,
    pub(crate) thread: &'static ThreadContext,
    /// The request's `VirtualServer`, once that has been chosen, for its subrequests. The type is erased because
    /// a server holds handlers, which depend on this file.
    pub(super) server: Option<&'static (dyn Any + Send + Sync)>,
    /// The status with which the response will be sent, if the response is to be an error page.
    pub(super) error_page_status: Option<StatusCode>,
    body_watchers: Vec<Box<dyn BodyWatcher>>,
    /// The status of the last error that an `error_page` has replaced.
    pub(super) replaced_status: Option<StatusCode>,
}

impl Request {
    /// Creates the request for a session whose head has been read. `settings` are those of the port's default
    /// server, and last only until `apply_settings` replaces them during routing.
    #[inline]
    pub(super) fn new(
        session: ServerSession,
        settings: &'static RequestSettings,
        thread: &'static ThreadContext,
    ) -> Request {
        Request {
            session,
            info: RequestInfo::default(),
            settings,
            unsettled_route: None,
            thread,
            server: None,
            error_page_status: None,
            body_watchers: Vec::new(),
            replaced_status: None,
        }
    }

    /// Makes a location's `settings` the ones that apply to the request.
    pub(super) fn apply_settings(&mut self, settings: &'static RequestSettings) {
        self.settings = settings;
        settings.client_limits.set_timeouts(&mut self.session);
        self.info.set_route(settings.route.clone());
        self.unsettled_route = settings.variable_route.as_ref();
        self.info.set_record(settings.record);
        self.info.set_location_settings(&settings.by_type);
        if let Some(name) = &settings.upstream_name {
            self.info.set_upstream(name.clone());
        }
    }

    /// Returns the head that the client sent.
    pub(crate) fn head(&self) -> &RequestHeader {
        self.session.req_header()
    }

    /// Returns the view from which variables are read.
    pub(crate) fn scope(&self) -> Scope<'_> {
        Scope::new(&self.session, &self.info)
    }

    /// Replaces `$uri` with a decoded `path`, and `$args` with `query`. The request stays in its location.
    pub(crate) fn set_uri(&mut self, path: &[u8], query: Option<&[u8]>) -> Result<()> {
        match uri::build_target(path, query) {
            Ok(target) => {
                self.info.set_target(target);
                Ok(())
            }
            Err(error) => {
                log::error!("a request for {} is refused: {error}", uri::for_log(self.head()));
                Err(status_error(error.status()))
            }
        }
    }

    /// Returns whether `regex` matches `text`, and if so sets the variables of its groups, such as `$1`. Fails
    /// with 500 if the match is too costly.
    pub(crate) fn match_and_capture(&mut self, regex: &Regex, text: &[u8]) -> Result<bool> {
        if !regex.has_groups() {
            return regex.is_match(text).map_err(too_costly);
        }
        let Some(captures) = regex.captures(text).map_err(too_costly)? else {
            return Ok(false);
        };
        self.info.set_groups(regex, &captures);
        Ok(true)
    }

    /// Returns whether the location has any `error_page`.
    pub(crate) fn has_error_pages(&self) -> bool {
        !self.settings.error_pages.pages.is_empty()
    }

    /// Returns whether the location has an `error_page` for `status`.
    pub(crate) fn has_error_page(&self, status: StatusCode) -> bool {
        self.settings.error_pages.find(status).is_some()
    }

    /// Returns the status that will replace the response's own, if the request is fetching an error page.
    pub(crate) fn error_page_status(&self) -> Option<StatusCode> {
        self.error_page_status
    }

    /// Returns the status of the error whose page the request is fetching, whatever status will be sent.
    pub(crate) fn replaced_status(&self) -> Option<StatusCode> {
        self.replaced_status
    }

    /// Returns the size of the body, if `Content-Length` gives it as one number.
    pub(crate) fn content_length(&self) -> Option<u64> {
        let header = self.head().headers.get(CONTENT_LENGTH)?;
        header.to_str().ok()?.parse().ok()
    }

    /// Returns whether the request has `Expect`, in which case the client may be holding its body back.
    pub(crate) fn has_expectation(&self) -> bool {
        self.head().headers.contains_key(EXPECT)
    }

    /// Returns whether `Content-Length` is over `client_max_body_size`. A body of unknown length is checked as
    /// it is read.
    pub(crate) fn announces_oversized_body(&mut self) -> bool {
        !self.session.is_body_empty()
            && self.content_length().is_some_and(|length| self.check_body_size(length).is_err())
    }

    /// Returns `client_max_body_size`, or `None` if there is no limit.
    pub(crate) fn max_body_size(&self) -> Option<u64> {
        self.settings.max_body_size
    }

    /// Shows `watcher` each chunk of the body that is read from now on.
    pub(crate) fn watch_body(&mut self, watcher: Box<dyn BodyWatcher>) {
        self.body_watchers.push(watcher);
    }

    /// Fails with 413 if a body of `size` bytes is over `client_max_body_size`.
    fn check_body_size(&self, size: u64) -> Result<()> {
        match self.settings.max_body_size {
            Some(max) if size > max => Err(status_error(StatusCode::PAYLOAD_TOO_LARGE)),
            _ => Ok(()),
        }
    }

    /// Tells a client that has sent `Expect: 100-continue` to go on and send its body.
    pub(crate) async fn send_continue(&mut self) -> Result<()> {
        let expectation = self.head().headers.get(EXPECT).map(|value| value.as_bytes());
        let expects_continue = expectation.is_some_and(|value| value.eq_ignore_ascii_case(b"100-continue"));
        if !expects_continue || self.head().version != Version::HTTP_11 {
            return Ok(());
        }
        // Pingora closes a connection if any response precedes the end of the request's body. It would treat
        // `100 Continue` as such a response, so that rule is turned off while this one is sent.
        self.session.set_close_on_response_before_downstream_finish(false);
        self.session.write_continue_response().await.map_err(|error| error.into_down())?;
        self.session.set_close_on_response_before_downstream_finish(true);
        Ok(())
    }

    /// Returns the next chunk of the body, or `None` at the body's end. Cancelling the call loses no data.
    ///
    /// After an upgrade, the chunks are the bytes of the new protocol, which have no size limit. Pingora
    /// applies `client_body_timeout` to an HTTP/1 read, unless that has been turned off for an upgrade. An
    /// HTTP/2 client may pause for any length of time, as a gRPC stream does, unless the conf has that directive.
    pub(crate) async fn read_body_chunk(&mut self) -> Result<Option<Bytes>> {
        let read = match self.settings.client_limits.body_timeout {
            Some(time_limit) if self.session.is_http2() => {
                // This future is boxed, so that its timer does not enlarge every request's future.
                let read = Box::pin(tokio::time::timeout(time_limit, self.session.read_request_body())).await;
                read.unwrap_or_else(|_| Err(Error::new(ErrorType::ReadTimedout)))
            }
            _ => self.session.read_request_body().await,
        };
        let chunk = read.map_err(|error| error.into_down())?;
        if !self.session.was_upgraded() {
            self.check_body_size(self.session.body_bytes_read() as u64)?;
            for watcher in &mut self.body_watchers {
                watcher.watch(&mut self.info, chunk.as_deref().unwrap_or_default());
            }
        }
        // A body that arrives in one piece is counted when the request ends.
        if !self.session.is_body_done() {
            self.record_progress();
        }
        Ok(chunk)
    }

    /// Adds the bodies' bytes so far to the built-in counters, unless the route waits for the response.
    pub(super) fn record_progress(&mut self) {
        if self.unsettled_route.is_none_or(|route| route.stage() == Stage::Start) {
            self.thread.recorder.record_progress(&self.session, &mut self.info);
        }
    }

    /// Reads the body to its end, and passes each chunk to `consume`. A client that pauses for too long gets
    /// 408.
    pub(crate) async fn read_whole_body(&mut self, mut consume: impl FnMut(Bytes)) -> Result<()> {
        while let Some(chunk) = self.read_awaited_body_chunk().await? {
            consume(chunk);
        }
        Ok(())
    }

    /// Like `read_body_chunk`, for a caller that can do nothing until it has the whole body. A client that pauses
    /// for too long gets 408.
    pub(crate) async fn read_awaited_body_chunk(&mut self) -> Result<Option<Bytes>> {
        if self.session.is_body_done() {
            return Ok(None);
        }
        let read =
            tokio::time::timeout(self.settings.client_limits.body_timeout(), self.read_body_chunk()).await;
        read.map_err(|_| status_error(StatusCode::REQUEST_TIMEOUT))?
    }

    /// Waits until the client leaves, as far as that can be seen without reading more of the request's body.
    pub(crate) async fn client_left(&mut self) -> Box<Error> {
        // A stream that an HTTP/2 client has reset holds part of its connection's flow-control window until the
        // request ends, so the request must not go on waiting.
        if let Some(reset) = self.session.watch_h2_stream_close() {
            let _ = reset.await;
            return Error::new_down(ErrorType::H2Error);
        }
        if self.session.is_body_done() && !self.session.was_upgraded() {
            return self.client_disconnected().await;
        }
        std::future::pending().await
    }

    /// Waits until the client closes its connection or resets its stream, and returns that as an error. The
    /// body must have been read to its end.
    pub(crate) async fn client_disconnected(&mut self) -> Box<Error> {
        // `true` tells Pingora that no more of the body is expected, so it only watches the connection.
        let error = match self.session.read_body_or_idle(true).await {
            Ok(_) => Error::new(ErrorType::ConnectionClosed),
            Err(error) => error,
        };
        error.into_down()
    }
}
