//! The reverse proxy that the `http` block describes.

mod balance;
mod headers;
mod reply;
mod route;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, Result};
use shmeter::Metrics;

pub(crate) use self::balance::tidy_upstream_series;
use self::balance::{Pool, Turn};
use crate::conf::http::Http;
use crate::conf::location::{Action, Location, Settings};
use crate::conf::upstream::UpstreamId;
use crate::net::KeepAlive;
use crate::net::target::{self, Target};
use crate::plugin::gateway_status;
use crate::vars::Scope;
use crate::{Conf, Metered, Plugin, Trace};

pub(crate) struct Reverse {
    /// A worker's conf lasts for as long as the worker, so requests need not count references to it.
    http: &'static Http,
    /// One for each of the conf's upstreams.
    pools: Vec<Pool>,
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
    pub(crate) fn metered(
        conf: &'static Conf,
        metrics: &Metrics,
        plugin: &Plugin,
    ) -> Result<Metered<Reverse>, shmeter::Error> {
        let reverse = Reverse { http: &conf.http, pools: Pool::all(conf, metrics)? };
        Ok(plugin.wrap(reverse).traced_in(|ctx| &mut ctx.trace))
    }

    fn pool(&self, ctx: &Ctx) -> Result<(&Pool, &'static Settings)> {
        match ctx.location()? {
            Location { action: Action::Proxy(UpstreamId(index), _), settings, .. } => {
                Ok((&self.pools[*index], settings))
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
        if let (Ok((pool, settings)), Some(_)) = (self.pool(ctx), gateway_status(&error)) {
            // The error's own text may quote headers, and a query may hold a secret.
            let (request, what) = (session.req_header(), error.etype.as_str());
            let path = String::from_utf8_lossy(Target::of(request).path);
            log::error!(
                "upstream {} at {}: {what}, for {} {path}",
                pool.name,
                pool.fail(&ctx.turn),
                request.method
            );
            error.set_retry(may_retry && pool.has_next(&ctx.turn, settings.tries));
        }
        error
    }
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
        if let Action::Proxy(UpstreamId(index), _) = location.action {
            ctx.trace.set_upstream(Arc::clone(&self.pools[index].name));
        }
        if location.settings.keepalive.is_zero() {
            session.set_keepalive(None);
        }
        session.set_write_timeout(Some(reply::SEND_TIMEOUT));
        if is_valid { Ok(()) } else { Err(status_error(400)) }
    }

    async fn request_filter(&self, session: &mut Session, ctx: &mut Ctx) -> Result<bool> {
        let Location { settings, action, pattern, .. } = ctx.location()?;
        let length = session.req_header().headers.get(http::header::CONTENT_LENGTH);
        check_body_size(length.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0), settings)?;
        match action {
            _ if !settings.access.admits(target::client(session)) => {
                reply::status(session, ctx, StatusCode::FORBIDDEN).await?
            }
            Action::Proxy(..) if ctx.needs_slash => reply::add_slash(session, ctx, pattern).await?,
            Action::Proxy(..) => return reply::invite_body(session).await.map(|()| false),
            Action::Return(status, text) => reply::as_written(session, ctx, *status, text.as_ref()).await?,
            Action::NotFound => reply::status(session, ctx, StatusCode::NOT_FOUND).await?,
        }
        Ok(true)
    }

    async fn upstream_peer(&self, _: &mut Session, ctx: &mut Ctx) -> Result<Box<HttpPeer>> {
        let (pool, settings) = self.pool(ctx)?;
        let mut peer = Box::new(HttpPeer::new(pool.next(&mut ctx.turn), false, String::new()));
        peer.options.connection_timeout = Some(settings.connect_timeout);
        peer.options.read_timeout = Some(settings.read_timeout);
        peer.options.write_timeout = Some(settings.send_timeout);
        peer.options.idle_timeout = Some(balance::IDLE_TIMEOUT);
        Ok(peer)
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        ctx: &mut Ctx,
    ) -> Result<()> {
        headers::prepare_request(request, ctx.location()?, &Scope::new(session, &ctx.trace))
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        _: &mut Option<Bytes>,
        _: bool,
        ctx: &mut Ctx,
    ) -> Result<()> {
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
        self.pool(ctx)?.0.succeed(&ctx.turn);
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
        let repeatable = session.req_header().method.is_idempotent()
            && !session.retry_buffer_truncated()
            && reply::is_unanswered(session)
            && error.etype != ErrorType::InvalidHTTPHeader;
        // A server may close an idle connection just as it is reused, which is no fault of its own.
        if repeatable && reused && gateway_status(&error) == Some(502) && ctx.turn.repeat() {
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
