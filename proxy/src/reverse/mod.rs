//! The reverse proxy that the `http` block describes.
//!
//! This file has the steps of a request. Two drivers take them: `direct` for the common requests, which
//! it can pass with less work, and Pingora's own proxy, through `hooks`, for all the rest.

pub(crate) mod access_log;
mod balance;
mod direct;
mod headers;
mod hooks;
mod idle;
mod reply;
mod request;
mod response;
mod route;
mod upstreams;

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;

use http::{StatusCode, Version};
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, Result, RetryType};
use shmeter::Metrics;

use self::access_log::AccessLogs;
use self::balance::{Pool, Turn};
pub(crate) use self::direct::Direct;
use self::upstreams::Upstreams;
pub(crate) use self::upstreams::tidy_upstream_series;
use crate::conf::http::Http;
use crate::conf::location::{Action, Location};
use crate::conf::pass::Pass;
use crate::conf::settings::Settings;
use crate::net::KeepAlive;
use crate::net::target::{self, Target};
use crate::plugin::{gateway_status, has_client_left};
use crate::vars::Scope;
use crate::{Conf, RequestInfo};

#[derive(Clone)]
pub(crate) struct Reverse {
    /// A worker's conf lasts for as long as the worker, so requests need not count references to it.
    http: &'static Http,
    upstreams: Arc<Upstreams>,
    logs: Arc<AccessLogs>,
}

#[derive(Default)]
pub(crate) struct Ctx {
    trace: RequestInfo,
    /// Known once the request is routed.
    location: Option<&'static Location>,
    /// Whether the path lacks only the final slash of the location's pattern.
    needs_slash: bool,
    turn: Turn,
}

impl Ctx {
    fn location(&self) -> Result<&'static Location> {
        self.location.ok_or_else(|| status_error(500))
    }

    fn pass(&self) -> Option<(&'static Pass, &'static Settings)> {
        let Location { action: Action::Proxy(pass), settings, .. } = self.location? else { return None };
        Some((pass, settings))
    }

    /// What the connection keeps for the wait for its next request.
    fn keep_alive(&self) -> Option<Box<dyn Any + Send + Sync>> {
        let chosen = KeepAlive(self.location?.settings.keepalive);
        (chosen != KeepAlive::DEFAULT).then(|| Box::new(chosen) as _)
    }
}

fn status_error(status: u16) -> Box<Error> {
    Error::new(ErrorType::HTTPStatus(status))
}

impl Reverse {
    /// One for all the threads of a writer, which each wrap a clone.
    pub(crate) fn new(conf: &'static Conf, metrics: &Metrics) -> Result<Reverse, shmeter::Error> {
        let reverse = Reverse {
            http: &conf.http,
            upstreams: Upstreams::new(conf, metrics)?.into(),
            logs: AccessLogs::of(conf).into(),
        };
        reverse.open_logs();
        Ok(reverse)
    }

    /// A log that cannot be opened any more is no reason to serve nothing.
    pub(crate) fn open_logs(&self) {
        self.logs.open().unwrap_or_else(|failure| log::error!("{failure}"));
    }

    /// Checks health and resolves names, until it is dropped.
    pub(crate) fn watch_upstreams(&self) -> impl Future<Output = ()> + use<> {
        self.upstreams.clone().watch()
    }

    fn pool(&self, ctx: &Ctx) -> Result<(&Pool, &'static Pass, &'static Settings)> {
        let (pass, settings) = ctx.pass().ok_or_else(|| status_error(500))?;
        Ok((&self.upstreams.pools[pass.upstream.0], pass, settings))
    }

    /// Logs a failed try, and asks for another if `may_retry` and a server is left.
    fn after_failure(&self, session: &ServerSession, ctx: &mut Ctx, error: &mut Error, may_retry: bool) {
        error.set_retry(false);
        if let (Ok((pool, _, settings)), Some(_), Some(server)) =
            (self.pool(ctx), gateway_status(error), &ctx.turn.current)
        {
            log::error!(
                "upstream {} at {}: {}, for {}",
                pool.conf.name,
                server.address,
                cause(error),
                summary(session)
            );
            if reply::is_unanswered(session) {
                server.fail();
            }
            let has_tries = settings.tries == 0 || ctx.turn.tries() < settings.tries as usize;
            error.set_retry(
                may_retry && has_tries && pool.advance(&mut ctx.turn, &Scope::new(session, &ctx.trace)),
            );
        }
    }
}

/// An error's own text may quote headers, except that of a handshake.
fn cause(error: &Error) -> String {
    match error.etype {
        ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert => {
            format!("TLS fails: {}", error.root_cause().to_string().trim())
        }
        ref other => other.as_str().into(),
    }
}

/// It leaves out the query, which may hold a secret.
fn summary(session: &ServerSession) -> String {
    let request = session.req_header();
    format!("{} {}", request.method, String::from_utf8_lossy(Target::of(request).path))
}

/// The steps of a request, in their order.
impl Reverse {
    fn route(&self, session: &mut ServerSession, ctx: &mut Ctx) -> Result<()> {
        let is_valid = route::choose(self.http, session, ctx);
        let location = ctx.location()?;
        ctx.trace.set_route(location.route.clone());
        ctx.trace.set_record(location.settings.record);
        ctx.trace.client =
            location.settings.real_ip.client(|| target::client(session), &session.req_header().headers);
        if let Action::Proxy(pass) = &location.action {
            ctx.trace.set_upstream(Arc::clone(&self.http.upstreams[pass.upstream.0].name));
        }
        if location.settings.keepalive.is_zero() {
            session.set_keepalive(None);
        }
        // A client of HTTP/1.0 would take an interim response for the final one.
        session.set_ignore_info_resp(session.req_header().version == Version::HTTP_10);
        session.set_write_timeout(Some(reply::CLIENT_TIMEOUT));
        if is_valid { Ok(()) } else { Err(status_error(400)) }
    }

    /// Answers a request that is for no upstream, and says whether it did.
    async fn answer(&self, session: &mut ServerSession, ctx: &Ctx) -> Result<bool> {
        let Location { settings, action, pattern, .. } = ctx.location()?;
        check_body_size(announced_length(session).unwrap_or(0), settings)?;
        match action {
            _ if !settings.access.admits(Scope::new(session, &ctx.trace).client()) => {
                reply::status(session, ctx, StatusCode::FORBIDDEN).await?
            }
            Action::Proxy(..) if ctx.needs_slash => reply::add_slash(session, ctx, pattern).await?,
            Action::Proxy(..) => return Ok(false),
            Action::Return(status, text) => reply::as_written(session, ctx, *status, text.as_ref()).await?,
            Action::NotFound => reply::status(session, ctx, StatusCode::NOT_FOUND).await?,
        }
        Ok(true)
    }

    /// The server of the next try.
    fn server(&self, session: &ServerSession, ctx: &mut Ctx) -> Result<SocketAddr> {
        let pool = self.pool(ctx)?.0;
        if ctx.turn.current.is_none() {
            pool.advance(&mut ctx.turn, &Scope::new(session, &ctx.trace));
        }
        ctx.turn.current.as_ref().map(|server| server.address).ok_or_else(|| {
            log::error!("upstream {} has no server that is up, for {}", pool.conf.name, summary(session));
            status_error(502)
        })
    }

    fn peer(&self, server: SocketAddr, session: &ServerSession, ctx: &Ctx) -> Result<Box<HttpPeer>> {
        let ((pool, Pass { dial, .. }, settings), scope) = (self.pool(ctx)?, Scope::new(session, &ctx.trace));
        let name =
            dial.name.as_ref().filter(|_| dial.is_tls).map(|name| name.render(&scope)).unwrap_or_default();
        let mut peer = Box::new(dial.peer(server, &pool.conf.name, &name));
        peer.options.connection_timeout = Some(settings.connect_timeout);
        peer.options.read_timeout = Some(settings.read_timeout);
        peer.options.write_timeout = Some(settings.send_timeout);
        Ok(peer)
    }

    fn on_response(
        &self,
        session: &mut ServerSession,
        response: &mut ResponseHeader,
        ctx: &Ctx,
    ) -> Result<()> {
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            if !session.is_upgrade_req() {
                return Err(Error::new_up(ErrorType::InvalidHTTPHeader));
            }
            // A WebSocket's client may be silent for as long as its server is not.
            session.set_read_timeout(None);
        }
        ctx.turn.current.iter().for_each(|server| server.succeed());
        response::prepare(response, ctx.location()?, session, &ctx.trace)
    }

    /// Takes in a try that failed after it had connected. The error then says whether to make another.
    fn after_exchange(&self, session: &mut ServerSession, ctx: &mut Ctx, error: &mut Error, reused: bool) {
        // A server that waits for the rest of a body is not at fault, or one client could take them all out.
        if error.etype == ErrorType::ReadTimedout && reply::is_unanswered(session) && !session.is_body_done()
        {
            error.as_down();
        }
        // This is how HTTP/2 says that the server has not begun on a request.
        let was_refused =
            error.etype == ErrorType::H2Error && matches!(error.retry, RetryType::Decided(true));
        let repeatable = (session.req_header().method.is_idempotent() || was_refused)
            && !session.retry_buffer_truncated()
            && reply::is_unanswered(session)
            && error.etype != ErrorType::InvalidHTTPHeader;
        // A server may close an idle connection just as it is reused, which is no fault of its own.
        if repeatable && (reused || was_refused) && gateway_status(error) == Some(502) && ctx.turn.repeat() {
            return error.set_retry(true);
        }
        self.after_failure(session, ctx, error, repeatable);
    }

    /// Tells the client, and gives the status, which is 0 if the client has left.
    async fn give_up(&self, session: &mut ServerSession, ctx: &Ctx, error: &Error) -> u16 {
        use ErrorType::{HTTPStatus, ReadTimedout};
        let status = gateway_status(error).unwrap_or_else(|| match (&error.etype, &error.esource) {
            (HTTPStatus(status), _) => *status,
            _ if has_client_left(error) => 0,
            (ReadTimedout, ErrorSource::Downstream) => 408,
            (_, ErrorSource::Downstream) => 400,
            (other, _) => {
                log::error!("cannot proxy a request: {}", other.as_str());
                500
            }
        });
        reply::failure(session, ctx, status).await;
        status
    }

    fn log(&self, session: &ServerSession, ctx: &Ctx) {
        for log in ctx.location.iter().flat_map(|location| location.settings.logs.iter()) {
            self.logs.write(log, &Scope::new(session, &ctx.trace));
        }
    }
}

fn announced_length(session: &ServerSession) -> Option<u64> {
    session.req_header().headers.get(http::header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

fn check_body_size(bytes: u64, settings: &Settings) -> Result<()> {
    if settings.max_body != 0 && bytes > settings.max_body { Err(status_error(413)) } else { Ok(()) }
}
