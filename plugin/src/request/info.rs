//! What is known about a request beyond its HTTP session: timings, upstream attempts, and the names that the
//! proxy gives the request.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::{Extensions, HeaderMap, HeaderName, HeaderValue};
use pingora::Error;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::l4::socket::SocketAddr;
use shmeter::InFlightGuard;
use smallvec::SmallVec;

use super::body_bytes::BodyBytes;
use super::failure::{Blame, describe, gateway_status, has_client_left};
use super::head::{is_interim, response_head_length};
use super::header_names::HeaderNames;
use super::id::RequestId;
use super::limits::Limits;
use super::quota::QuotaOutcome;
use super::target::Slashes;
use super::token::VerifiedToken;
use crate::syntax::{Captures, Regex};

mod subrequest;

/// A variable route is cut to this length, which is less than what a label can hold.
const MAX_ROUTE_BYTES: usize = 200;
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// One request's timings, and the names that its proxy gives it.
///
/// The request's time starts when this value is created. A proxy that wants to set the names keeps this
/// value in its own context; see [`Metered::traced_in`](crate::Metered::traced_in).
///
/// The server name, the route and the upstream become labels of built-in metrics, which have no cap on
/// their series. Never let a client choose those three.
pub struct RequestInfo {
    pub(crate) started: Instant,
    /// Set just before the metrics are written, so that all of them see the same duration.
    pub(crate) ended: Option<Instant>,
    id: RequestId,
    /// The head that the client sent, if this is a subrequest, which has a head of its own.
    pub(crate) main_head: Option<Box<RequestHeader>>,
    /// The client's address, if a load balancer has named one.
    pub(crate) client: Option<IpAddr>,
    /// The port that the load balancer has named along with `client`.
    pub(crate) client_port: Option<u16>,
    /// What `limit_req` and `limit_conn` have decided. This field is not part of the public API.
    #[doc(hidden)]
    pub limits: Limits,
    /// The token that `auth_jwt` has accepted. This field is not part of the public API.
    #[doc(hidden)]
    pub token: Option<Arc<VerifiedToken>>,
    /// Whether the request has left a location for another.
    has_moved: bool,
    server_name: Option<Arc<str>>,
    route: Option<Arc<str>>,
    /// Whether variables have produced `route`, which is then subject to `max_routes`.
    pub(crate) is_route_variable: bool,
    /// The bytes that were added to the built-in counters while the request was open.
    pub(crate) counted_bytes: BodyBytes,
    upstream: Option<Arc<str>>,
    /// Whether the upstream's servers may be the client's choice, and so must not become labels.
    is_upstream_dynamic: bool,
    /// The request's body, if the proxy has read it into memory.
    request_body: Vec<u8>,
    /// What the proxy's features remember about this request, by its type.
    state: Extensions,
    /// Those settings of the request's location that variables read, by their type.
    location_settings: Option<&'static Extensions>,
    /// Whether `try_files` has found the request's path inside the `alias` of a location with a regular
    /// expression. Such an alias otherwise names the whole file.
    is_path_inside_alias: bool,
    /// The encoded path and query that a rewrite or an internal redirect has put in place of the client's.
    pub(crate) redirected_target: Option<Box<[u8]>>,
    /// What becomes of repeated slashes in the client's path.
    pub(crate) slashes: Slashes,
    /// Whether the path has been rewritten without a location being chosen for the new path.
    has_left_location: bool,
    /// Whether a map has given up matching a regular expression. Maps are read through a shared reference.
    has_abandoned_match: AtomicBool,
    /// A flag that is true if the request is counted in metrics. The directive `record off` clears it.
    pub(crate) record: bool,
    /// The names and values that have been passed to `set_variable`. If a name was set more than once, the
    /// last value is used.
    variables: Vec<(String, Vec<u8>)>,
    /// The attempts at upstream servers, oldest first. One is kept inline, since most requests are not
    /// retried.
    pub(crate) attempts: SmallVec<[Attempt; 1]>,
    /// Those headers of the last attempt's response that the conf reads through `$upstream_http_NAME`.
    pub(crate) upstream_headers: Vec<(HeaderName, HeaderValue)>,
    /// The same for that response's trailers, and `$upstream_trailer_NAME`.
    pub(crate) upstream_trailers: Vec<(HeaderName, HeaderValue)>,
    /// The sizes of the last attempt's messages.
    pub(crate) upstream_sizes: UpstreamSizes,
    /// Which of the request's headers count.
    header_names: HeaderNames,
    /// The `grpc-status` field of the last attempt's response, for `$grpc_status`.
    pub(crate) grpc_status: Option<HeaderValue>,
    /// Why the last attempt failed, or why there was none, for `$upstream_error`.
    pub(crate) upstream_error: Option<Box<str>>,
    /// Whether the upstream had no server to try.
    pub(crate) found_no_server: bool,
    /// Whether the whole response has been sent, for `$request_completion`.
    is_complete: bool,
    /// The status with which the proxy gave up on the request, whether or not the status could be sent.
    pub(crate) failure_status: Option<u16>,
    /// What the quotas have decided, if the request has been checked against any.
    pub(crate) quotas: Option<Box<QuotaOutcome>>,
    /// The request counts in its in-flight gauges until these guards are dropped.
    pub(crate) in_flight_guards: SmallVec<[InFlightGuard; 2]>,
}

/// Sizes in bytes, for variables such as `$upstream_bytes_received`. A head counts as the size that it has in
/// HTTP/1.1.
#[derive(Default)]
pub(crate) struct UpstreamSizes {
    pub(crate) request_head: usize,
    /// This is measured only if the conf reads something of the upstream's headers.
    pub(crate) response_head: usize,
    pub(crate) response_body: usize,
}

/// One attempt to have an upstream server answer a request.
pub struct Attempt {
    pub(crate) server: SocketAddr,
    /// Whether the server may be the client's choice.
    pub(crate) is_dynamic: bool,
    /// The server's upstream, if the request has since moved to another location, which may have another.
    pub(crate) earlier_upstream: Option<Arc<str>>,
    pub(crate) started: Instant,
    pub(crate) connected: Option<Instant>,
    /// When the head of the response arrived.
    pub(crate) responded: Option<Instant>,
    ended: Option<Instant>,
    /// The status that the server sent.
    pub(crate) status: Option<u16>,
    /// 502 or 504, if the attempt failed in talking to the server.
    failure_status: Option<u16>,
    /// Who made the attempt fail, if it has failed.
    pub(crate) blame: Option<Blame>,
}

impl Attempt {
    /// Returns how long the attempt took, or how long it has taken by `now` if it has not ended.
    pub(crate) fn duration(&self, now: Instant) -> Duration {
        self.ended.unwrap_or(now) - self.started
    }

    /// Returns the status that the server sent, or else 502 or 504 if the attempt failed in talking to the
    /// server.
    pub(crate) fn reported_status(&self) -> Option<u16> {
        self.status.or(self.failure_status)
    }
}

impl Default for RequestInfo {
    fn default() -> RequestInfo {
        RequestInfo {
            started: Instant::now(),
            ended: None,
            id: RequestId::default(),
            main_head: None,
            client: None,
            client_port: None,
            limits: Limits::default(),
            token: None,
            has_moved: false,
            server_name: None,
            route: None,
            is_route_variable: false,
            counted_bytes: BodyBytes::default(),
            upstream: None,
            is_upstream_dynamic: false,
            request_body: Vec::new(),
            state: Extensions::new(),
            location_settings: None,
            is_path_inside_alias: false,
            redirected_target: None,
            slashes: Slashes::Merged,
            has_left_location: false,
            has_abandoned_match: AtomicBool::new(false),
            record: true,
            variables: Vec::new(),
            attempts: SmallVec::new(),
            upstream_headers: Vec::new(),
            upstream_trailers: Vec::new(),
            upstream_sizes: UpstreamSizes::default(),
            header_names: HeaderNames::Strict,
            grpc_status: None,
            upstream_error: None,
            found_no_server: false,
            is_complete: false,
            failure_status: None,
            quotas: None,
            in_flight_guards: SmallVec::new(),
        }
    }
}

impl RequestInfo {
    /// Sets `$server_name`, which is the `host` label of the built-in metrics.
    pub fn set_server_name(&mut self, name: impl Into<Arc<str>>) {
        self.server_name = Some(name.into());
    }

    /// Sets `$route`, which is the `route` label of the built-in metrics.
    pub fn set_route(&mut self, route: impl Into<Arc<str>>) {
        self.route = Some(route.into());
        self.is_route_variable = false;
    }

    /// Sets `$upstream_name`, which is the `upstream` label of the built-in metrics.
    pub fn set_upstream(&mut self, name: impl Into<Arc<str>>) {
        self.upstream = Some(name.into());
    }

    /// Chooses whether the request writes metrics. By default it does.
    pub fn set_record(&mut self, record: bool) {
        self.record = record;
    }

    /// Sets `$remote_addr`, for a client behind a load balancer.
    pub fn set_client(&mut self, address: IpAddr) {
        self.set_client_and_port(address, None);
    }

    /// Sets one of the variables that the conf was [loaded with](crate::Conf::load_with_variables).
    pub fn set_variable(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) {
        self.variables.push((name.into(), value.into()));
    }

    /// Returns `$request_id`, which is 32 random hexadecimal digits. The id is made at the first call, and
    /// stays the same for the rest of the request.
    pub fn request_id(&self) -> &str {
        self.id.as_str()
    }

    /// Sets a route that variables have produced. An empty `text` leaves the route as it is.
    pub(crate) fn set_variable_route(&mut self, text: &[u8]) {
        if !text.is_empty() {
            let text = &text[..text.len().min(MAX_ROUTE_BYTES)];
            self.set_route(String::from_utf8_lossy(text));
            self.is_route_variable = true;
        }
    }

    /// Returns whether the request is counted under its route, which a subrequest never is.
    pub(crate) fn is_counted(&self) -> bool {
        self.record && self.main_head.is_none()
    }

    pub(crate) fn route(&self) -> &str {
        self.route.as_deref().unwrap_or_default()
    }

    /// Returns the value that `set_variable` last gave `name`.
    pub fn variable(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.variables.iter().rfind(|(candidate, _)| candidate == name)?;
        Some(value)
    }

    /// Like `variable`, but ignores letter case in the name, as nginx does.
    pub(crate) fn variable_in_any_case(&self, name: &str) -> Option<&[u8]> {
        let (_, value) =
            self.variables.iter().rfind(|(candidate, _)| candidate.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    pub(crate) fn record_abandoned_match(&self) {
        self.has_abandoned_match.store(true, Ordering::Relaxed);
    }
}

/// These methods are not part of the public API. [`Metered`](crate::Metered) and `shmeter-proxy` call them as
/// a request proceeds.
#[doc(hidden)]
impl RequestInfo {
    /// Returns `$server_name`.
    #[inline]
    pub fn server_name(&self) -> &str {
        self.server_name.as_deref().unwrap_or_default()
    }

    /// Returns `$upstream_name`.
    #[inline]
    pub fn upstream(&self) -> &str {
        self.upstream.as_deref().unwrap_or_default()
    }

    /// Records the settings of the location that the request has reached.
    #[inline]
    pub fn set_location_settings(&mut self, settings: &'static Extensions) {
        self.location_settings = Some(settings);
        self.is_path_inside_alias = false;
    }

    /// Returns the location's setting of type `T`, if the location has one.
    pub fn location_setting<T: Send + Sync + 'static>(&self) -> Option<&'static T> {
        self.location_settings?.get()
    }

    /// Records that the request's path names a file inside the location's `alias`, until the request moves to
    /// another location.
    pub fn set_path_inside_alias(&mut self) {
        self.is_path_inside_alias = true;
    }

    /// Returns whether `set_path_inside_alias` has been called in this location.
    pub fn is_path_inside_alias(&self) -> bool {
        self.is_path_inside_alias
    }

    /// Sets `$remote_addr` and `$remote_port`, for a client behind a load balancer.
    pub fn set_client_and_port(&mut self, address: IpAddr, port: Option<u16>) {
        self.client = Some(address);
        self.client_port = port;
    }

    /// Makes `$remote_addr` the address at the other end of the connection again, which undoes `set_client`.
    /// As in nginx, a request that has moved to another location keeps the client that it had.
    pub fn clear_client(&mut self) {
        if !self.has_moved {
            self.client = None;
        }
    }

    /// Replaces the path and query that `$uri` and `$args` read with an encoded `target`. `$request_uri` stays
    /// as the client sent it.
    pub fn set_target(&mut self, target: Box<[u8]>) {
        self.redirected_target = Some(target);
    }

    /// Chooses what becomes of repeated slashes in the client's path.
    #[inline]
    pub fn set_slashes(&mut self, slashes: Slashes) {
        self.slashes = slashes;
    }

    /// Returns whether `rewrite ... break` has changed the path, so that the path may not start with the
    /// location's prefix.
    #[inline]
    pub fn has_left_location(&self) -> bool {
        self.has_left_location
    }

    /// Sets what `has_left_location` returns.
    pub fn set_has_left_location(&mut self, has_left: bool) {
        self.has_left_location = has_left;
    }

    /// Prepares the request to move to another location, in which it will be counted as in flight anew.
    pub fn prepare_to_move(&mut self) {
        self.has_moved = true;
        self.in_flight_guards.clear();
        self.is_upstream_dynamic = false;
        if !self.attempts.is_empty() {
            self.end_attempt(None, Instant::now());
        }
        for attempt in &mut self.attempts {
            if attempt.earlier_upstream.is_none() {
                attempt.earlier_upstream = self.upstream.clone();
            }
        }
        // Once an upstream has been tried, its name stays with the other `$upstream_` variables.
        if self.attempts.is_empty() && !self.found_no_server {
            self.upstream = None;
        }
    }

    /// Makes `status` the value of `$status` while an error page is being prepared.
    pub fn record_replaced_status(&mut self, status: u16) {
        self.failure_status = Some(status);
    }

    /// Returns whether the request has been sent on by `error_page`.
    pub fn has_replaced_status(&self) -> bool {
        self.failure_status.is_some()
    }

    /// Returns what the quotas have decided, if the request has been checked against any.
    #[inline]
    pub fn quota_outcome(&self) -> Option<&QuotaOutcome> {
        self.quotas.as_deref()
    }

    /// Sets a variable for each group of a match of `regex`. Each is set by number, and by name if it has one.
    pub fn set_groups(&mut self, regex: &Regex, captures: &Captures<'_>) {
        // Group 0 is the whole match, which has no variable.
        for (number, name) in regex.group_names().enumerate().skip(1) {
            self.set_variable(number.to_string(), captures.get(number));
            if let Some(name) = name {
                self.set_variable(name, captures.get(number));
            }
        }
    }

    /// Like `set_variable`, but takes no more memory however often it is called with one name.
    pub fn replace_variable(&mut self, name: &str, value: &[u8]) {
        match self.variables.iter_mut().rfind(|(candidate, _)| candidate.eq_ignore_ascii_case(name)) {
            Some((_, old_value)) => value.clone_into(old_value),
            None => self.set_variable(name, value),
        }
    }

    /// Returns when the request started.
    #[inline]
    pub fn started(&self) -> Instant {
        self.started
    }

    /// Makes `$1` to `$9` empty.
    pub fn clear_numbered_groups(&mut self) {
        self.variables.retain(|(name, _)| !name.starts_with(|c: char| c.is_ascii_digit()));
    }

    /// Returns whether a map has taken its default because a match was too costly, since the last call.
    pub fn take_abandoned_match(&mut self) -> bool {
        std::mem::take(self.has_abandoned_match.get_mut())
    }

    /// Starts an attempt at `server`, and forgets what the previous attempt's response said.
    pub fn begin_attempt(&mut self, server: SocketAddr, now: Instant) {
        self.upstream_headers.clear();
        self.upstream_trailers.clear();
        self.upstream_sizes = UpstreamSizes::default();
        self.grpc_status = None;
        self.upstream_error = None;
        self.found_no_server = false;
        self.attempts.push(Attempt {
            server,
            is_dynamic: self.is_upstream_dynamic,
            earlier_upstream: None,
            started: now,
            connected: None,
            responded: None,
            ended: None,
            status: None,
            failure_status: None,
            blame: None,
        });
    }

    /// Records that no attempt could be made, because none of the upstream's servers is up.
    pub fn record_no_server(&mut self) {
        self.found_no_server = true;
        self.upstream_error = Some("no server is up".into());
    }

    /// Records that no attempt could be made, because the upstream's host has no address for `reason`.
    pub fn record_unresolved_host(&mut self, reason: &str) {
        self.found_no_server = true;
        self.upstream_error = Some(reason.into());
    }

    /// Keeps the addresses of this location's attempts out of the built-in metrics, because a client may have
    /// chosen them.
    pub fn set_upstream_is_dynamic(&mut self) {
        self.is_upstream_dynamic = true;
    }

    /// Returns the request's body, which is empty unless it has been passed to `set_request_body`.
    #[inline]
    pub fn request_body(&self) -> &[u8] {
        &self.request_body
    }

    /// Keeps the request's whole body.
    #[inline]
    pub fn set_request_body(&mut self, body: Vec<u8>) {
        self.request_body = body;
    }

    /// Returns what the proxy's features remember about this request, by its type. This allocates nothing until
    /// a value is inserted.
    #[inline]
    pub fn state(&self) -> &Extensions {
        &self.state
    }

    /// Like [`RequestInfo::state`], for changing the values.
    #[inline]
    pub fn state_mut(&mut self) -> &mut Extensions {
        &mut self.state
    }

    /// Returns how long the current attempt has taken by `now`.
    pub fn attempt_duration(&self, now: Instant) -> Duration {
        self.attempts.last().map_or(Duration::ZERO, |attempt| attempt.duration(now))
    }

    /// Records that the current attempt has a connection.
    pub fn record_connected(&mut self, now: Instant) {
        if let Some(attempt) = self.attempts.last_mut() {
            attempt.connected = Some(now);
        }
    }

    /// Records the head of the current attempt's response, and keeps the headers named in `headers_to_keep`.
    /// An interim response, which is any 1xx but 101, is ignored.
    pub fn record_response(
        &mut self,
        response: &ResponseHeader,
        headers_to_keep: &[HeaderName],
        now: Instant,
    ) {
        let Some(attempt) = self.attempts.last_mut() else { return };
        if is_interim(response) {
            return;
        }
        attempt.responded = Some(now);
        attempt.status = Some(response.status.as_u16());
        if !headers_to_keep.is_empty() {
            self.upstream_sizes.response_head = response_head_length(response);
        }
        for name in headers_to_keep {
            for value in response.headers.get_all(name) {
                self.upstream_headers.push((name.clone(), value.clone()));
            }
        }
        self.record_grpc_status(&response.headers);
    }

    /// Records the size of the head that the current attempt sends.
    #[inline]
    pub fn record_upstream_request_head(&mut self, length: usize) {
        self.upstream_sizes.request_head = length;
    }

    /// Records that `length` more bytes of the response's body have arrived.
    #[inline]
    pub fn record_upstream_data(&mut self, length: usize) {
        self.upstream_sizes.response_body += length;
    }

    /// Records the trailers of the current attempt's response, and keeps those named in `names_to_keep`.
    pub fn record_trailers(&mut self, trailers: &HeaderMap, names_to_keep: &[HeaderName]) {
        let kept = trailers.iter().filter(|(name, _)| names_to_keep.contains(name));
        self.upstream_trailers.extend(kept.map(|(name, value)| (name.clone(), value.clone())));
        self.record_grpc_status(trailers);
    }

    /// Returns which of the request's headers count.
    #[inline]
    pub fn header_names(&self) -> HeaderNames {
        self.header_names
    }

    /// Sets which of the request's headers count.
    pub fn set_header_names(&mut self, names: HeaderNames) {
        self.header_names = names;
    }

    /// Records `grpc-status` if `fields` has it. A gRPC server sends that field in its trailers, or in its
    /// headers if the response has no body.
    pub fn record_grpc_status(&mut self, fields: &HeaderMap) {
        if let Some(status) = fields.get(GRPC_STATUS) {
            self.grpc_status = Some(status.clone());
        }
    }

    /// Ends the current attempt, with the error that ended it if there was one. This may be called more than
    /// once. The first end time and the first failure are the ones that stay.
    pub fn end_attempt(&mut self, error: Option<&Error>, now: Instant) {
        if let Some(error) = error {
            self.fail_attempt(error, Blame::of(error), now);
        } else if let Some(attempt) = self.attempts.last_mut() {
            attempt.ended.get_or_insert(now);
        }
    }

    /// Like [`RequestInfo::end_attempt`], for a caller that knows more than `error` says about who is to
    /// blame.
    pub fn fail_attempt(&mut self, error: &Error, blame: Blame, now: Instant) {
        let Some(attempt) = self.attempts.last_mut() else { return };
        attempt.ended.get_or_insert(now);
        if attempt.blame.is_some() {
            return;
        }
        attempt.blame = Some(blame);
        attempt.failure_status = gateway_status(error);
        if blame != Blame::Client {
            self.upstream_error = Some(describe(error).into());
        }
    }

    /// Records that the whole response has been sent. An error page counts as a response.
    #[inline]
    pub fn record_completion(&mut self) {
        self.is_complete = true;
    }

    /// Returns whether the whole response has been sent.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Records that the proxy gave up because of `error`, with the status that the proxy chose, if any.
    pub fn record_failure(&mut self, error: &Error, status: Option<u16>) {
        // If the client has left, the status is dropped. A request that has no `failure_status` and has sent
        // no response is counted as 499, as in nginx.
        self.failure_status = if has_client_left(error) { None } else { status };
    }
}

#[cfg(test)]
mod tests {
    use pingora::ErrorType;

    use super::*;

    fn begin_attempt(info: &mut RequestInfo) {
        let server = std::net::SocketAddr::from(([127, 0, 0, 1], 1));
        info.begin_attempt(server.into(), Instant::now());
    }

    #[test]
    fn ending_an_attempt_again_keeps_its_first_failure() {
        let mut info = RequestInfo::default();
        begin_attempt(&mut info);
        info.end_attempt(Some(&Error::new_up(ErrorType::ReadTimedout)), Instant::now());
        info.end_attempt(None, Instant::now());
        info.end_attempt(Some(&Error::new_down(ErrorType::WriteError)), Instant::now());
        assert_eq!(info.attempts[0].reported_status(), Some(504));
        assert_eq!(info.attempts[0].blame, Some(Blame::Server));
        assert_eq!(info.upstream_error.as_deref(), Some("timed out while reading the response"));
    }

    #[test]
    fn the_upstream_error_is_that_of_the_last_attempt_and_never_the_clients() {
        let mut info = RequestInfo::default();
        begin_attempt(&mut info);
        info.end_attempt(Some(&Error::new_up(ErrorType::ConnectRefused)), Instant::now());
        begin_attempt(&mut info);
        info.end_attempt(Some(&Error::new_down(ErrorType::ConnectionClosed)), Instant::now());
        assert_eq!(info.upstream_error, None);
        assert_eq!(info.attempts[1].reported_status(), None);
    }
}
