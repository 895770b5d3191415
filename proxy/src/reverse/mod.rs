//! The reverse proxy that the `http` block describes.

pub(crate) mod access_log;
mod balance;
mod headers;
mod reply;
mod route;
mod upstreams;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, Result, RetryType};
use shmeter::Metrics;

use self::access_log::AccessLogs;
use self::balance::{Pool, Turn};
use self::upstreams::Upstreams;
pub(crate) use self::upstreams::tidy_upstream_series;
use crate::conf::http::Http;
use crate::conf::location::{Action, Location};
use crate::conf::pass::Pass;
use crate::conf::settings::Settings;
use crate::net::KeepAlive;
use crate::net::target::{self, Target};
use crate::plugin::gateway_status;
use crate::vars::Scope;
use crate::{Conf, Metered, Plugin, Trace};

#[derive(Clone)]
pub(crate) struct Reverse {
    /// A worker's conf lasts for as long as the worker, so requests need not count references to it.
    http: &'static Http,
    upstreams: Arc<Upstreams>,
    logs: Arc<AccessLogs>,
}

#[derive(Default)]
pub(crate) struct Ctx {
    trace: Trace,
    /// Known from `early_request_filter` on.
    location: Option<&'static Location>,
    /// Whether the path lacks only the final slash of the location's pattern.
    needs_slash: bool,
    turn: Turn,
}

impl Ctx {
    fn location(&self) -> Result<&'static Location> {
        self.location.ok_or_else(|| status_error(500))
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

    pub(crate) fn metered(&self, plugin: &Plugin) -> Metered<Reverse> {
        plugin.wrap(self.clone()).traced_in(|ctx| &mut ctx.trace)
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
        match ctx.location()? {
            Location { action: Action::Proxy(pass), settings, .. } => {
                Ok((&self.upstreams.pools[pass.upstream.0], pass, settings))
            }
            _ => Err(status_error(500)),
        }
    }

    /// Logs a failed try, and lets Pingora make another if `may_retry` and a server is left.
    fn after_failure(
        &self,
        session: &Session,
        ctx: &mut Ctx,
        mut error: Box<Error>,
        may_retry: bool,
    ) -> Box<Error> {
        error.set_retry(false);
        if let (Ok((pool, _, settings)), Some(_), Some(server)) =
            (self.pool(ctx), gateway_status(&error), &ctx.turn.current)
        {
            log::error!(
                "upstream {} at {}: {}, for {}",
                pool.conf.name,
                server.address,
                cause(&error),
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
        error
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
fn summary(session: &Session) -> String {
    let request = session.req_header();
    format!("{} {}", request.method, String::from_utf8_lossy(Target::of(request).path))
}

#[async_trait]
impl ProxyHttp for Reverse {
    type CTX = Ctx;

    fn new_ctx(&self) -> Ctx {
        Ctx::default()
    }

    /// Leaves out the compression module that Pingora would install.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn early_request_filter(&self, session: &mut Session, ctx: &mut Ctx) -> Result<()> {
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
        session.set_write_timeout(Some(reply::CLIENT_TIMEOUT));
        if is_valid { Ok(()) } else { Err(status_error(400)) }
    }

    async fn request_filter(&self, session: &mut Session, ctx: &mut Ctx) -> Result<bool> {
        let Location { settings, action, pattern, .. } = ctx.location()?;
        let length = session.req_header().headers.get(http::header::CONTENT_LENGTH);
        check_body_size(length.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0), settings)?;
        match action {
            _ if !settings.access.admits(Scope::new(session, &ctx.trace).client()) => {
                reply::status(session, ctx, StatusCode::FORBIDDEN).await?
            }
            Action::Proxy(..) if ctx.needs_slash => reply::add_slash(session, ctx, pattern).await?,
            Action::Proxy(..) => return reply::invite_body(session).await.map(|()| false),
            Action::Return(status, text) => reply::as_written(session, ctx, *status, text.as_ref()).await?,
            Action::NotFound => reply::status(session, ctx, StatusCode::NOT_FOUND).await?,
        }
        Ok(true)
    }

    async fn upstream_peer(&self, session: &mut Session, ctx: &mut Ctx) -> Result<Box<HttpPeer>> {
        let ((pool, Pass { dial, .. }, settings), scope) = (self.pool(ctx)?, Scope::new(session, &ctx.trace));
        if ctx.turn.current.is_none() {
            pool.advance(&mut ctx.turn, &scope);
        }
        let Some(server) = &ctx.turn.current else {
            log::error!("upstream {} has no server that is up, for {}", pool.conf.name, summary(session));
            return Err(status_error(502));
        };
        let name =
            dial.name.as_ref().filter(|_| dial.is_tls).map(|name| name.render(&scope)).unwrap_or_default();
        let mut peer = Box::new(dial.peer(server.address, &pool.conf.name, &name));
        peer.options.connection_timeout = Some(settings.connect_timeout);
        peer.options.read_timeout = Some(settings.read_timeout);
        peer.options.write_timeout = Some(settings.send_timeout);
        Ok(peer)
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        ctx: &mut Ctx,
    ) -> Result<()> {
        let has_body = !session.is_body_empty();
        headers::prepare_request(request, has_body, ctx.location()?, &Scope::new(session, &ctx.trace))
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        is_end: bool,
        ctx: &mut Ctx,
    ) -> Result<()> {
        // Pingora would send HTTP/2's empty last frame as an empty chunk, and then end the body again.
        body.take_if(|body| is_end && body.is_empty());
        if session.was_upgraded() {
            return Ok(());
        }
        check_body_size(session.body_bytes_read() as u64, &ctx.location()?.settings)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        ctx: &mut Ctx,
    ) -> Result<()> {
        ctx.turn.current.iter().for_each(|server| server.succeed());
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            // A WebSocket's client may be silent for as long as its server is not.
            session.set_read_timeout(None);
        }
        headers::prepare_response(response, ctx.location()?, session, &ctx.trace)
    }

    fn fail_to_connect(
        &self,
        session: &mut Session,
        _: &HttpPeer,
        ctx: &mut Ctx,
        error: Box<Error>,
    ) -> Box<Error> {
        self.after_failure(session, ctx, error, true)
    }

    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        session: &mut Session,
        mut error: Box<Error>,
        ctx: &mut Ctx,
        reused: bool,
    ) -> Box<Error> {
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
        if repeatable && (reused || was_refused) && gateway_status(&error) == Some(502) && ctx.turn.repeat() {
            error.set_retry(true);
            return error;
        }
        self.after_failure(session, ctx, error, repeatable)
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, ctx: &mut Ctx) -> FailToProxy {
        use ErrorType::{ConnectionClosed, HTTPStatus, ReadError, ReadTimedout, WriteError, WriteTimedout};
        let status = gateway_status(error).unwrap_or_else(|| match (&error.etype, &error.esource) {
            (HTTPStatus(status), _) => *status,
            (ConnectionClosed | ReadError | WriteError | WriteTimedout, ErrorSource::Downstream) => 0,
            (ReadTimedout, ErrorSource::Downstream) => 408,
            (_, ErrorSource::Downstream) => 400,
            (other, _) => {
                log::error!("cannot proxy a request: {}", other.as_str());
                500
            }
        });
        reply::failure(session, ctx, status).await;
        FailToProxy { error_code: status, can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, ctx: &mut Ctx) {
        for log in ctx.location.iter().flat_map(|location| location.settings.logs.iter()) {
            self.logs.write(log, &Scope::new(session, &ctx.trace));
        }
    }

    fn persist_connection_context(&self, _: &Session, ctx: &Ctx) -> Option<Box<dyn Any + Send + Sync>> {
        let chosen = KeepAlive(ctx.location?.settings.keepalive);
        (chosen != KeepAlive::DEFAULT).then(|| Box::new(chosen) as _)
    }

    fn suppress_error_log(&self, _: &Session, _: &Ctx, _: &Error) -> bool {
        true
    }

    fn suppress_proxy_warn_log(&self, _: &Session, _: &Ctx, _: &Error, _: ProxyWarnLogContext) -> bool {
        true
    }
}

fn check_body_size(bytes: u64, settings: &Settings) -> Result<()> {
    if settings.max_body != 0 && bytes > settings.max_body { Err(status_error(413)) } else { Ok(()) }
}
