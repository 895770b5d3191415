//! The wrapper that adds metrics to a user's `ProxyHttp`.
//!
//! The wrapper forwards every one of Pingora's hooks to the wrapped proxy. In some hooks it also records a
//! time or a status in the request's [`RequestInfo`], and at the end of the request it has the `Recorder`,
//! which holds the metrics, update them from that `RequestInfo`. An *attempt* is one try at an upstream
//! server, so a request that is retried has several.
//!
//! Under `shmeter_proxy::Program`, a request may arrive marked with a [`Refusal`]. The wrapper answers and counts
//! such a request itself, and the wrapped proxy's hooks never see it.

use std::any::Any;
use std::borrow::Cow;
use std::os::fd::RawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use pingora::apps::ServerApp;
use pingora::cache::key::HashBinary;
use pingora::cache::{CacheKey, CacheMeta, ForcedFreshness, HitHandler, PurgeAction, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::protocols::Digest;
use pingora::proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, PurgeStatus, RangeType, Session};
use pingora::server::configuration::ServerConf;
use pingora::services::listening::Service;
use pingora::upstreams::peer::{HttpPeer, Peer};
use pingora::{Error, ErrorType, Result};
use tokio::sync::mpsc::Sender;

use super::connections::{ConnectionCounter, set_connection_state};
use super::recorder::{ConnectionState, Recorder};
use crate::request::RequestInfo;
use crate::request::failure::{Blame, has_client_left};
use crate::request::head::is_interim;
use crate::request::prepared::{PreparedHead, Refusal};
use crate::request::target::OriginalTarget;

/// A proxy with metrics, which [`Plugin::wrap`](crate::Plugin::wrap) creates.
///
/// In-flight gauges go up after the wrapped proxy's `early_request_filter`. The other metrics are written
/// after the wrapped proxy's `logging`.
pub struct Metered<P: ProxyHttp> {
    recorder: Arc<Recorder>,
    inner: P,
    /// Set by [`Metered::traced_in`], if the wrapped proxy keeps the [`RequestInfo`] in its own context.
    info_in_context: Option<InfoAccessor<P::CTX>>,
}

/// Finds the [`RequestInfo`] in a context of type `C`.
type InfoAccessor<C> = fn(&mut C) -> &mut RequestInfo;

/// The per-request context of a [`Metered`] proxy.
pub struct MeteredCtx<C> {
    /// The wrapped proxy's own context.
    inner: C,
    /// `None` if the wrapped proxy keeps the [`RequestInfo`] in `inner`.
    info: Option<RequestInfo>,
}

impl<P: ProxyHttp> Metered<P> {
    pub(super) fn new(recorder: Arc<Recorder>, inner: P) -> Self {
        Metered { recorder, inner, info_in_context: None }
    }

    /// Uses a [`RequestInfo`] that the wrapped proxy keeps in its own context, and that `find_info` finds
    /// there. Through that value, the wrapped proxy can name a request's route and upstream, and set
    /// variables.
    #[must_use]
    pub fn traced_in(mut self, find_info: fn(&mut P::CTX) -> &mut RequestInfo) -> Self {
        self.info_in_context = Some(find_info);
        self
    }

    /// Counts the bytes so far of a response that has no stated length, such as a WebSocket or an event stream.
    fn record_progress_of_stream(&self, session: &Session, is_ending: bool, ctx: &mut MeteredCtx<P::CTX>) {
        let is_stream =
            |head: &ResponseHeader| !is_interim(head) && !head.headers.contains_key(CONTENT_LENGTH);
        if is_ending || !session.response_written().is_some_and(is_stream) {
            return;
        }
        // A proxy that keeps the info itself may name the route as late as in `logging`.
        let info = self.info(ctx);
        if self.info_in_context.is_none() || !info.route().is_empty() {
            self.recorder.record_progress(session, info);
        }
    }

    fn info<'a>(&self, ctx: &'a mut MeteredCtx<P::CTX>) -> &'a mut RequestInfo {
        match self.info_in_context {
            Some(find_info) => find_info(&mut ctx.inner),
            None => ctx.info.get_or_insert_default(),
        }
    }
}

impl<P> Metered<P>
where
    P: ProxyHttp + Send + Sync + 'static,
    P::CTX: Send + Sync,
{
    /// Like Pingora's `http_proxy_service`, but also counts connections by state in the built-in gauge
    /// `shmeter_http_connections`. A connection is `writing` while it serves an HTTP/1 request, and is
    /// otherwise `waiting`. An HTTP/2 connection is always `waiting`.
    pub fn into_service(
        self,
        configuration: &Arc<ServerConf>,
    ) -> Service<impl ServerApp + Send + Sync + use<P>> {
        let recorder = self.recorder.clone();
        let app = Arc::new(pingora::proxy::http_proxy(configuration, self));
        Service::new("shmeter proxy".into(), ConnectionCounter { recorder, app })
    }
}

/// Returns whether the head of a final response, as opposed to a 1xx, has been sent to the client.
fn has_responded(session: &Session) -> bool {
    session.response_written().is_some_and(|head| !is_interim(head))
}

/// Defines an async hook whose body ends by returning the wrapped proxy's future.
///
/// `async_trait` boxes the future of every `async fn`, so forwarding a hook in the usual way would allocate a
/// second box for each call. This macro writes out the signature that `async_trait` generates, so that the
/// wrapped proxy's box can be returned as it is.
macro_rules! forwarding_hook {
    (fn $name:ident<$($life:lifetime),+>($this:ident, $($arg:ident: $kind:ty),+ $(,)?) -> $output:ty $body:block) => {
        fn $name<'this, $($life,)+ 'future>(
            &'this $this,
            $($arg: $kind),+
        ) -> Pin<Box<dyn Future<Output = $output> + Send + 'future>>
        where
            'this: 'future,
            $($life: 'future,)+
            Self: 'future,
        $body
    };
}

#[async_trait]
#[deny(clippy::missing_trait_methods, reason = "a hook that is not forwarded would never run")]
impl<P> ProxyHttp for Metered<P>
where
    P: ProxyHttp + Send + Sync,
    P::CTX: Send + Sync,
{
    type CTX = MeteredCtx<P::CTX>;

    fn new_ctx(&self) -> Self::CTX {
        let info = self.info_in_context.is_none().then(RequestInfo::default);
        MeteredCtx { info, inner: self.inner.new_ctx() }
    }

    async fn early_request_filter(&self, session: &mut Session, ctx: &mut Self::CTX) -> Result<()> {
        set_connection_state(&self.recorder, ConnectionState::Writing);
        if let Some(refusal) = Refusal::of(session.req_header()) {
            return Err(Error::new(ErrorType::HTTPStatus(refusal.status.as_u16())));
        }
        self.inner.early_request_filter(session, &mut ctx.inner).await?;
        self.recorder.start_request(session, self.info(ctx));
        Ok(())
    }

    async fn upstream_peer(&self, session: &mut Session, ctx: &mut Self::CTX) -> Result<Box<HttpPeer>> {
        let peer = self.inner.upstream_peer(session, &mut ctx.inner).await?;
        self.info(ctx).begin_attempt(peer.address().clone(), Instant::now());
        Ok(peer)
    }

    fn fail_to_connect(
        &self,
        session: &mut Session,
        peer: &HttpPeer,
        ctx: &mut Self::CTX,
        error: Box<Error>,
    ) -> Box<Error> {
        self.info(ctx).end_attempt(Some(&error), Instant::now());
        self.inner.fail_to_connect(session, peer, &mut ctx.inner, error)
    }

    forwarding_hook! {
        fn connected_to_upstream<'a, 'b, 'c, 'd>(
            self,
            session: &'a mut Session,
            reused: bool,
            peer: &'b HttpPeer,
            fd: RawFd,
            digest: Option<&'c Digest>,
            ctx: &'d mut Self::CTX,
        ) -> Result<()> {
            self.info(ctx).record_connected(Instant::now());
            self.inner.connected_to_upstream(session, reused, peer, fd, digest, &mut ctx.inner)
        }
    }

    forwarding_hook! {
        fn upstream_response_filter<'a, 'b, 'c>(
            self,
            session: &'a mut Session,
            response: &'b mut ResponseHeader,
            ctx: &'c mut Self::CTX,
        ) -> Result<()> {
            self.info(ctx).record_response(response, self.recorder.upstream_headers(), Instant::now());
            self.inner.upstream_response_filter(session, response, &mut ctx.inner)
        }
    }

    fn upstream_response_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        end: bool,
        ctx: &mut Self::CTX,
    ) -> Result<Option<Duration>> {
        if end {
            self.info(ctx).end_attempt(None, Instant::now());
        }
        self.inner.upstream_response_body_filter(session, body, end, &mut ctx.inner)
    }

    fn upstream_response_trailer_filter(
        &self,
        session: &mut Session,
        trailers: &mut HeaderMap,
        ctx: &mut Self::CTX,
    ) -> Result<()> {
        self.info(ctx).record_trailers(trailers, self.recorder.upstream_headers());
        self.info(ctx).end_attempt(None, Instant::now());
        self.inner.upstream_response_trailer_filter(session, trailers, &mut ctx.inner)
    }

    fn error_while_proxy(
        &self,
        peer: &HttpPeer,
        session: &mut Session,
        error: Box<Error>,
        ctx: &mut Self::CTX,
        reused: bool,
    ) -> Box<Error> {
        let blame =
            if has_responded(session) { Blame::of(&error) } else { Blame::before_response(&error, reused) };
        self.info(ctx).fail_attempt(&error, blame, Instant::now());
        self.inner.error_while_proxy(peer, session, error, &mut ctx.inner, reused)
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, ctx: &mut Self::CTX) -> FailToProxy {
        let had_responded = has_responded(session);
        self.recorder.record_interruption(session, self.info(ctx), error);
        let failure = match Refusal::of(session.req_header()).cloned() {
            Some(refusal) => {
                refusal.send(session.as_downstream_mut()).await;
                FailToProxy { error_code: refusal.status.as_u16(), can_reuse_downstream: false }
            }
            None => self.inner.fail_to_proxy(session, error, &mut ctx.inner).await,
        };
        // As in nginx, an error page is a complete response.
        let has_sent_error_page = !had_responded && has_responded(session);
        if has_sent_error_page && !has_client_left(error) {
            self.info(ctx).record_completion();
        }
        // Pingora reports a status of 0 if there was nobody to send one to.
        let status = (failure.error_code != 0).then_some(failure.error_code);
        self.info(ctx).record_failure(error, status);
        failure
    }

    async fn logging(&self, session: &mut Session, error: Option<&Error>, ctx: &mut Self::CTX) {
        if error.is_none() && has_responded(session) {
            self.info(ctx).record_completion();
        }
        if Refusal::of(session.req_header()).is_none() {
            self.inner.logging(session, error, &mut ctx.inner).await;
        }
        self.recorder.end_request(session, self.info(ctx));
        set_connection_state(&self.recorder, ConnectionState::Waiting);
    }

    /// Pingora calls this hook first, with the session's user context if there is one. That is how a
    /// [`PreparedHead`] arrives.
    fn on_connection_reuse(
        &self,
        session: &mut Session,
        ctx: &mut Self::CTX,
        previous: Box<dyn Any + Send + Sync>,
    ) {
        if let Some(previous) = PreparedHead::install(previous, session.as_downstream_mut()) {
            self.inner.on_connection_reuse(session, &mut ctx.inner, previous);
        } else if Refusal::of(session.req_header()).is_none() {
            // The wrapped proxy sees the encoded target and may change it, so variables must read that one.
            session.req_header_mut().extensions_mut().remove::<OriginalTarget>();
        }
    }

    fn suppress_error_log(&self, session: &Session, ctx: &Self::CTX, error: &Error) -> bool {
        Refusal::of(session.req_header()).is_some()
            || self.inner.suppress_error_log(session, &ctx.inner, error)
    }

    // The remaining hooks only call the wrapped proxy's hooks, except that the two body filters also count bytes.

    fn init_downstream_modules(&self, modules: &mut HttpModules) {
        self.inner.init_downstream_modules(modules);
    }

    forwarding_hook! {
        fn request_filter<'a, 'b>(self, session: &'a mut Session, ctx: &'b mut Self::CTX) -> Result<bool> {
            self.inner.request_filter(session, &mut ctx.inner)
        }
    }

    fn allow_spawning_subrequest(&self, session: &Session, ctx: &Self::CTX) -> bool {
        self.inner.allow_spawning_subrequest(session, &ctx.inner)
    }

    forwarding_hook! {
        fn request_body_filter<'a, 'b, 'c>(
            self,
            session: &'a mut Session,
            body: &'b mut Option<Bytes>,
            end: bool,
            ctx: &'c mut Self::CTX,
        ) -> Result<()> {
            self.record_progress_of_stream(session, end, ctx);
            self.inner.request_body_filter(session, body, end, &mut ctx.inner)
        }
    }

    fn request_cache_filter(&self, session: &mut Session, ctx: &mut Self::CTX) -> Result<()> {
        self.inner.request_cache_filter(session, &mut ctx.inner)
    }

    fn cache_key_callback(&self, session: &Session, ctx: &mut Self::CTX) -> Result<CacheKey> {
        self.inner.cache_key_callback(session, &mut ctx.inner)
    }

    fn cache_miss(&self, session: &mut Session, ctx: &mut Self::CTX) {
        self.inner.cache_miss(session, &mut ctx.inner);
    }

    async fn cache_hit_filter(
        &self,
        session: &mut Session,
        meta: &CacheMeta,
        hit: &mut HitHandler,
        is_fresh: bool,
        ctx: &mut Self::CTX,
    ) -> Result<Option<ForcedFreshness>> {
        self.inner.cache_hit_filter(session, meta, hit, is_fresh, &mut ctx.inner).await
    }

    forwarding_hook! {
        fn proxy_upstream_filter<'a, 'b>(
            self,
            session: &'a mut Session,
            ctx: &'b mut Self::CTX,
        ) -> Result<bool> {
            self.inner.proxy_upstream_filter(session, &mut ctx.inner)
        }
    }

    fn response_cache_filter(
        &self,
        session: &Session,
        response: &ResponseHeader,
        ctx: &mut Self::CTX,
    ) -> Result<RespCacheable> {
        self.inner.response_cache_filter(session, response, &mut ctx.inner)
    }

    fn cache_vary_filter(
        &self,
        meta: &CacheMeta,
        ctx: &mut Self::CTX,
        request: &RequestHeader,
    ) -> Option<HashBinary> {
        self.inner.cache_vary_filter(meta, &mut ctx.inner, request)
    }

    fn cache_not_modified_filter(
        &self,
        session: &Session,
        response: &ResponseHeader,
        ctx: &mut Self::CTX,
    ) -> Result<bool> {
        self.inner.cache_not_modified_filter(session, response, &mut ctx.inner)
    }

    fn range_header_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        ctx: &mut Self::CTX,
    ) -> RangeType {
        self.inner.range_header_filter(session, response, &mut ctx.inner)
    }

    forwarding_hook! {
        fn upstream_request_filter<'a, 'b, 'c>(
            self,
            session: &'a mut Session,
            request: &'b mut RequestHeader,
            ctx: &'c mut Self::CTX,
        ) -> Result<()> {
            self.inner.upstream_request_filter(session, request, &mut ctx.inner)
        }
    }

    forwarding_hook! {
        fn response_filter<'a, 'b, 'c>(
            self,
            session: &'a mut Session,
            response: &'b mut ResponseHeader,
            ctx: &'c mut Self::CTX,
        ) -> Result<()> {
            if let Some(outcome) = self.info(ctx).quota_outcome()
                && let Err(error) = outcome.add_headers(response)
            {
                return Box::pin(std::future::ready(Err(error)));
            }
            self.inner.response_filter(session, response, &mut ctx.inner)
        }
    }

    async fn custom_forwarding(
        &self,
        session: &mut Session,
        ctx: &mut Self::CTX,
        to_upstream: Option<Sender<Bytes>>,
        to_downstream: Sender<Bytes>,
    ) -> Result<()> {
        self.inner.custom_forwarding(session, &mut ctx.inner, to_upstream, to_downstream).await
    }

    async fn downstream_custom_message_proxy_filter(
        &self,
        session: &mut Session,
        message: Bytes,
        ctx: &mut Self::CTX,
        final_hop: bool,
    ) -> Result<Option<Bytes>> {
        self.inner.downstream_custom_message_proxy_filter(session, message, &mut ctx.inner, final_hop).await
    }

    async fn upstream_custom_message_proxy_filter(
        &self,
        session: &mut Session,
        message: Bytes,
        ctx: &mut Self::CTX,
        final_hop: bool,
    ) -> Result<Option<Bytes>> {
        self.inner.upstream_custom_message_proxy_filter(session, message, &mut ctx.inner, final_hop).await
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        end: bool,
        ctx: &mut Self::CTX,
    ) -> Result<Option<Duration>> {
        self.record_progress_of_stream(session, end, ctx);
        self.inner.response_body_filter(session, body, end, &mut ctx.inner)
    }

    async fn response_trailer_filter(
        &self,
        session: &mut Session,
        trailers: &mut HeaderMap,
        ctx: &mut Self::CTX,
    ) -> Result<Option<Bytes>> {
        self.inner.response_trailer_filter(session, trailers, &mut ctx.inner).await
    }

    fn persist_connection_context(
        &self,
        session: &Session,
        ctx: &Self::CTX,
    ) -> Option<Box<dyn Any + Send + Sync>> {
        self.inner.persist_connection_context(session, &ctx.inner)
    }

    fn suppress_proxy_warn_log(
        &self,
        session: &Session,
        ctx: &Self::CTX,
        error: &Error,
        context: ProxyWarnLogContext,
    ) -> bool {
        self.inner.suppress_proxy_warn_log(session, &ctx.inner, error, context)
    }

    fn should_serve_stale(&self, session: &mut Session, ctx: &mut Self::CTX, error: Option<&Error>) -> bool {
        self.inner.should_serve_stale(session, &mut ctx.inner, error)
    }

    fn request_summary(&self, session: &Session, ctx: &Self::CTX) -> String {
        self.inner.request_summary(session, &ctx.inner)
    }

    fn is_purge(&self, session: &Session, ctx: &Self::CTX) -> bool {
        self.inner.is_purge(session, &ctx.inner)
    }

    fn purge_action(&self, session: &Session, ctx: &Self::CTX) -> PurgeAction {
        self.inner.purge_action(session, &ctx.inner)
    }

    fn purge_response_filter(
        &self,
        session: &Session,
        ctx: &mut Self::CTX,
        status: PurgeStatus,
        response: &mut Cow<'static, ResponseHeader>,
    ) -> Result<()> {
        self.inner.purge_response_filter(session, &mut ctx.inner, status, response)
    }
}
