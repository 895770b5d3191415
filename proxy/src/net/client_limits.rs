//! How long a client may take over a request, and how much use it may make of one connection.

use std::time::Duration;

use http::Method;
use http::header::USER_AGENT;
use memchr::memmem;
use pingora::http::RequestHeader;
use pingora::protocols::http::ServerSession;

use super::connection_facts::ConnectionFacts;

/// The default of `send_timeout` and of `client_body_timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The limits that a block sets. `None` and `false` are the defaults.
#[derive(Clone, Copy, Default)]
pub(crate) struct ClientLimits {
    /// `send_timeout`.
    pub(crate) send_timeout: Option<Duration>,
    /// `client_body_timeout`.
    pub(crate) body_timeout: Option<Duration>,
    /// `keepalive_requests`.
    pub(crate) max_requests: Option<u32>,
    /// `keepalive_time`.
    pub(crate) max_age: Option<Duration>,
    /// `keepalive_disable msie6`.
    pub(crate) closes_for_old_msie: bool,
    /// `keepalive_disable safari`.
    pub(crate) closes_for_safari: bool,
    /// The second argument of `keepalive_timeout`, in seconds, for the `Keep-Alive` header.
    pub(crate) announced_timeout: Option<u64>,
}

/// What limits the HTTP/2 connections of an address.
#[derive(Clone, Copy, Default)]
pub(crate) struct Http2Limits {
    /// How many requests a connection may have open at once. `None` is the default.
    pub(crate) max_streams: Option<u32>,
    /// A connection starts closing once it has had the requests or the time that these allow.
    pub(crate) client: ClientLimits,
}

impl ClientLimits {
    /// Returns how long a client may pause in sending a body that the proxy is waiting for.
    pub(crate) fn body_timeout(&self) -> Duration {
        self.body_timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Gives `session` the timeouts. Pingora has no timeout for reading from an HTTP/2 client.
    pub(crate) fn set_timeouts(&self, session: &mut ServerSession) {
        session.set_write_timeout(Some(self.send_timeout.unwrap_or(DEFAULT_TIMEOUT)));
        session.set_read_timeout(Some(self.body_timeout()));
    }

    /// Returns whether an HTTP/1 connection must close after the response to the request in `session`.
    pub(crate) fn ends_keep_alive(&self, session: &ServerSession) -> bool {
        let has_quota = self.max_requests.is_some() || self.max_age.is_some();
        if has_quota && ConnectionFacts::of(session).is_some_and(|facts| self.is_used_up(&facts)) {
            return true;
        }
        (self.closes_for_old_msie || self.closes_for_safari) && self.is_listed_browser(session.req_header())
    }

    /// Returns whether a connection has had all its requests, or all its time.
    pub(super) fn is_used_up(&self, connection: &ConnectionFacts) -> bool {
        self.max_requests.is_some_and(|max| connection.request_count >= max.into())
            || self.max_age.is_some_and(|max| connection.opened.elapsed() > max)
    }

    fn is_listed_browser(&self, head: &RequestHeader) -> bool {
        let agent = head.headers.get(USER_AGENT).map_or(&b""[..], |value| value.as_bytes());
        let has = |text: &str| memmem::find(agent, text.as_bytes()).is_some();
        // Internet Explorer 6 was mended in the release that calls itself `SV1`.
        let is_old_msie = has("MSIE 4.") || has("MSIE 5.") || (has("MSIE 6.") && !has("SV1"));
        let is_other_browser = ["Opera", "MSIE ", "Gecko/", "Chrome/"].into_iter().any(has);
        let is_safari = has("Safari/") && has("Mac OS X") && !is_other_browser;
        (self.closes_for_old_msie && is_old_msie && head.method == Method::POST)
            || (self.closes_for_safari && is_safari)
    }
}
