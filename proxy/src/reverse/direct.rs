//! The short way for a request that can be sent whole before its response is read.
//!
//! Pingora's proxy streams both ways at once, through two channels and a dozen boxed hooks, which is a
//! fifth of a small request's cost. A request with a short body or none, for a server of HTTP/1, needs none
//! of that. It goes through Pingora's sessions and connector here, and any other is handed to its proxy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use pingora::apps::{HttpPersistentSettings, HttpServerApp, ReusedHttpStream};
use pingora::connectors::{ConnectorOptions, TransportConnector};
use pingora::http::ResponseHeader;
use pingora::protocols::Stream;
use pingora::protocols::http::v1::client::HttpSession as UpstreamSession;
use pingora::protocols::http::{HttpTask, ServerSession};
use pingora::proxy::HttpProxy;
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
use pingora::upstreams::peer::Peer;
use pingora::{Error, ErrorType, Result};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::idle::{Destination, Idle};
use super::request::{self, Changes};
use super::{Ctx, Reverse, announced_length, reply};
use crate::conf::settings::UpstreamVersion;
use crate::net::read_request;
use crate::vars::Scope;
use crate::{Metered, Plugin};

/// A socket takes this much at once, so sending it cannot wait for a server that answers without reading.
const SHORT_BODY: u64 = 16 << 10;
/// Room for most heads.
const HEAD_BYTES: usize = 1024;
/// How many pieces of a response go to the client in one write, if they have arrived.
const PIECES: usize = 4;

/// One thread's reverse proxy.
pub(crate) struct Direct {
    reverse: Reverse,
    plugin: Plugin,
    connector: TransportConnector,
    idle: Idle,
    streaming: Arc<HttpProxy<Metered<Reverse>>>,
}

#[async_trait]
impl HttpServerApp for Direct {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        draining: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        read_request(&mut session).await?;
        let mut ctx = Ctx::default();
        if !self.takes(&mut session, &mut ctx) {
            if !session.is_http2() {
                // Pingora's proxy reads the head for itself.
                session.set_pipelined_prefix(session.to_h1_raw()[..].into());
            }
            return self.streaming.process_new_http(session, draining).await;
        }
        if *draining.borrow() {
            session.set_keepalive(None);
        }

        self.plugin.start(&session, &mut ctx.trace);
        let served = self.serve(&mut session, &mut ctx).await;
        if let Err(error) = &served {
            let status = Box::pin(self.reverse.give_up(&mut session, &ctx, error)).await;
            ctx.trace.note_failure(error, status);
        }
        self.reverse.log(&session, &ctx);
        self.plugin.end(&session, &mut ctx.trace);
        served.ok()?;

        let mut settings = HttpPersistentSettings::for_session(&session);
        ctx.keep_alive().into_iter().for_each(|chosen| settings.set_user_context(chosen));
        Some(ReusedHttpStream::from_reusable_stream(session.finish().await.ok()??, settings))
    }
}

impl Direct {
    /// Each of its two ways keeps `most_idle` connections to servers.
    pub(crate) fn new(reverse: &Reverse, plugin: &Plugin, most_idle: usize) -> Direct {
        let settings = Arc::new(ServerConf {
            upstream_keepalive_pool_size: most_idle,
            // The proxy itself decides when to give up.
            max_retries: usize::MAX,
            ..ServerConf::default()
        });
        let metered = plugin.wrap(reverse.clone()).traced_in(|ctx| &mut ctx.trace);
        Direct {
            reverse: reverse.clone(),
            plugin: plugin.clone(),
            connector: TransportConnector::new(Some(ConnectorOptions::from_server_conf(&settings))),
            idle: Idle::new(most_idle),
            streaming: pingora::proxy::http_proxy(&settings, metered).into(),
        }
    }

    /// Routes the request, if it can go the short way.
    fn takes(&self, session: &mut ServerSession, ctx: &mut Ctx) -> bool {
        request::is_plain(session.req_header())
            && announced_length(session)
                .map_or_else(|| session.is_body_empty(), |length| length <= SHORT_BODY)
            && self.reverse.route(session, ctx).is_ok()
            && ctx.pass().is_none_or(|(pass, settings)| {
                pass.dial.version != UpstreamVersion::Http2 && request::keeps_framing(&settings.set_headers)
            })
    }

    async fn serve(&self, session: &mut ServerSession, ctx: &mut Ctx) -> Result<()> {
        if self.reverse.answer(session, ctx).await? {
            return Ok(());
        }
        let mut body = Vec::new();
        reply::read_body(session, ctx, |piece| body.extend_from_slice(&piece)).await?;
        loop {
            match self.try_once(session, ctx, &body).await {
                Err(error) if error.retry() => {}
                done => return done,
            }
        }
    }

    async fn try_once(&self, session: &mut ServerSession, ctx: &mut Ctx, body: &[u8]) -> Result<()> {
        let (server, (_, pass, settings)) = (self.reverse.server(session, ctx)?, self.reverse.pool(ctx)?);
        let peer = |ctx: &Ctx| self.reverse.peer(server, session, ctx);
        let tls = if pass.dial.is_tls { Some(peer(ctx)?.reuse_hash()) } else { None };
        let (destination, mut now) = (Destination { server, tls }, Instant::now());
        ctx.trace.begin_try(server.into(), now);

        let kept = self.idle.take(destination);
        let reused = kept.is_some();
        let mut stream = match kept {
            Some(stream) => stream,
            None => {
                let peer = peer(ctx)?;
                let connected = Box::pin(self.connector.new_stream(&*peer)).await;
                now = Instant::now();
                connected.map_err(|mut error| {
                    error.as_up();
                    ctx.trace.end_try(Some(&error), now);
                    self.reverse.after_failure(session, ctx, &mut error, true);
                    error
                })?
            }
        };
        ctx.trace.note_connected(now);

        let mut request = Vec::with_capacity(HEAD_BYTES + body.len());
        let scope = Scope::new(session, &ctx.trace);
        let stays_open = Changes::new(ctx.location()?, pass, true, &scope).write(&mut request);
        request.extend_from_slice(body);
        let exchanged = async {
            send(&mut stream, &request, settings.send_timeout).await?;
            let mut upstream = UpstreamSession::new(stream);
            upstream.read_timeout = Some(settings.read_timeout);
            self.pass_response(session, ctx, &mut upstream).await?;
            upstream.respect_keepalive();
            if stays_open && let Some(stream) = upstream.reuse().await {
                self.idle.put(destination, stream, ctx.trace.last_heard());
            }
            Ok(())
        };
        exchanged.await.map_err(|mut error: Box<Error>| {
            ctx.trace.end_try(Some(&error), Instant::now());
            self.reverse.after_exchange(session, ctx, &mut error, reused);
            error
        })
    }

    async fn pass_response(
        &self,
        session: &mut ServerSession,
        ctx: &mut Ctx,
        upstream: &mut UpstreamSession,
    ) -> Result<()> {
        loop {
            let mut next = tokio::select! {
                biased;
                piece = upstream.read_response_task() => Some(piece),
                left = session.read_body_or_idle(true) => {
                    return Err(left.err().unwrap_or_else(|| Error::new(ErrorType::ConnectionClosed)).into_down());
                }
            };
            let (mut pieces, now) = (Vec::with_capacity(PIECES), Instant::now());
            while let Some(piece) = next.take() {
                let mut piece = piece.unwrap_or_else(|error| HttpTask::Failed(error.into_up()));
                if let HttpTask::Header(response, is_end) = &mut piece {
                    ctx.trace.note_answer(response, &self.plugin, now);
                    frame(response, *is_end)?;
                    self.reverse.on_response(session, response, ctx)?;
                }
                if piece.is_end() {
                    ctx.trace.end_try(None, now);
                } else if pieces.len() + 1 < PIECES {
                    next = upstream.read_response_task().now_or_never();
                }
                pieces.push(piece);
            }
            if session.response_duplex_vec(pieces).await? {
                return Ok(());
            }
        }
    }
}

async fn send(stream: &mut Stream, request: &[u8], patience: Duration) -> Result<()> {
    let mut sending = std::pin::pin!(async {
        stream.write_all(request).await?;
        stream.flush().await
    });
    // It seldom has to wait, and a timer costs a reading of the clock.
    let sent = match sending.as_mut().now_or_never() {
        Some(sent) => sent,
        None => timeout(patience, sending).await.map_err(|_| Error::new_up(ErrorType::WriteTimedout))?,
    };
    sent.map_err(|_| Error::new_up(ErrorType::WriteError))
}

/// Sends in chunks a body that ends with the server's connection, so that the client's can stay open.
fn frame(response: &mut ResponseHeader, is_end: bool) -> Result<()> {
    let is_framed =
        [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers.contains_key(name));
    if !is_end && !is_framed && !response.status.is_informational() {
        response.insert_header(TRANSFER_ENCODING, "chunked")?;
    }
    Ok(())
}
