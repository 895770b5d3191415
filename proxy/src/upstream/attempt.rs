//! One attempt to have a peer answer a request: getting a connection, sending the request, and waiting for
//! the head of the final response.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. An `Exchange` is a request in
//! progress at a peer: it passes on the request's body while it reads the response.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::uri::Scheme;
use http::{Method, StatusCode};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::Stream;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::failure::explained;
use shmeter_pingora::request::grpc;
use shmeter_pingora::request::head::{head_length, is_interim};

use super::body;
use super::client::UpstreamClient;
use super::conf::UpstreamConf;
use super::connect::{Connected, Destination, Protocol, SocketOptions, parse_source_address};
use super::direct::DirectConnection;
use super::exchange::{Exchange, Transport};
use super::http1::{Http1Connection, PoolPlace};
use super::http2::Http2Stream;
use super::http2_pool::{ClientId, Http2Connection, Lease};
use super::options::{ForwardOptions, HeadEditor, Route};
use super::ordinary_head::Details;
use super::peer::Peer;
use super::request_body::RequestBody;
use super::request_framing::RequestFraming;
use super::request_head::RequestHead;
use super::request_shape::RequestShape;
use super::response_head::remove_hop_by_hop;
use super::retry::{Progress, RetryState};
use super::reuse::Allowance;
use crate::http::{Request, Response, send_interim};

/// The room that is allocated for a request's head, which is enough for most.
const TYPICAL_HEAD_BYTES: usize = 1024;

/// One attempt at one peer.
pub(super) struct Attempt<'a, E> {
    pub(super) route: Route<'a>,
    pub(super) options: &'static ForwardOptions,
    /// Rewrites the request's path and query, and the heads of the responses.
    pub(super) editor: &'a E,
    /// This thread's pools of connections.
    pub(super) client: &'static UpstreamClient,
    /// Whether the request has a body, asks for an upgrade, and so on.
    pub(super) shape: &'a RequestShape,
    pub(super) body: &'a RequestBody,
    pub(super) peer: &'a Peer,
    /// Whether the attempt must open a connection, because an earlier attempt has found a stale one.
    pub(super) needs_new_connection: bool,
    /// Whether the attempt has a connection yet, and whether that is new or reused. If the attempt fails,
    /// this helps to decide whether the request is retried.
    pub(super) progress: Progress,
}

impl<E: HeadEditor> Attempt<'_, E> {
    /// Connects, sends the request, and waits for the head of the final response.
    ///
    /// Returns `None` if `retries` has rejected the response for its status, so that another peer is to be tried.
    pub(super) async fn run(
        &mut self,
        request: &mut Request,
        retries: &mut RetryState<'_>,
    ) -> Result<Option<Response>> {
        let started = Instant::now();
        request.info.begin_attempt(self.peer.address.for_display(), started);
        // The futures of the less common paths are boxed, which keeps their state out of this function's
        // future, and so makes that future smaller for every request.
        let mut exchange = if self.route.connect.protocol == Protocol::Http2 {
            Box::pin(self.start_http2(request)).await?
        } else {
            let (stream, pool_place) = self.connect_http1(request, started).await?;
            if self.body.fits_single_write(request, self.shape, self.route.connect.protocol) {
                self.send_buffered(request, stream, pool_place).await?
            } else {
                Box::pin(self.start_streamed_http1(request, stream, Some(pool_place))).await?
            }
        };

        loop {
            let mut head: Box<ResponseHeader> = exchange.read(request).await?;
            let now = Instant::now();
            request.info.record_response(&head, request.thread.recorder.upstream_headers(), now);
            if head.status == StatusCode::SWITCHING_PROTOCOLS {
                exchange.accept_upgrade(request)?;
            }
            if retries.rejects(request, head.status) {
                retries.record_rejection(request, self.peer, head.status, now);
                return Ok(None);
            }
            // Any other response counts as a success for the peer, even one with a 5xx status.
            self.peer.record_success();
            remove_hop_by_hop(&mut head)?;
            self.editor.edit_response(request, &mut head)?;
            // With `proxy_method HEAD`, the client must not wait for the body that the length describes.
            let lacks_body =
                self.shape.method(request.head()) == Method::HEAD && request.head().method != Method::HEAD;
            if lacks_body && head.headers.contains_key(CONTENT_LENGTH) {
                head.insert_header(CONTENT_LENGTH, "0")?;
            }
            if !is_interim(&head) {
                let load = retries.take_load();
                return Ok(Some(
                    body::into_response(request, head, exchange, self.peer.address, load, now).await,
                ));
            }
            Box::pin(send_interim(request, head)).await?;
        }
    }

    /// Takes an idle HTTP/1 connection from the pool, or else opens one. Also returns where the connection is
    /// to be kept afterwards.
    async fn connect_http1(
        &mut self,
        request: &mut Request,
        started: Instant,
    ) -> Result<(Stream, PoolPlace)> {
        let destination = self.destination(request)?;
        let pool = &self.client.http1_pool;
        let key = destination.pool_key();
        let idle = if self.needs_new_connection { None } else { pool.take(key, started) };
        let (stream, mut allowance) = match idle {
            Some(idle) => {
                self.record_connected(request, Progress::ReusedConnection, started);
                idle
            }
            None => {
                let connected = Box::pin(self.open_connection(request, &destination)).await?;
                (connected.stream, Allowance::new(destination.reuse_limits, started))
            }
        };
        allowance.count_request(started);
        Ok((stream, PoolPlace { pool, key, allowance }))
    }

    async fn open_connection(&mut self, request: &mut Request, to: &Destination<'_>) -> Result<Connected> {
        let connected = to.connect(self.options.timeouts.connect, Some(&self.client.tls_sessions)).await?;
        self.record_connected(request, Progress::NewConnection, Instant::now());
        Ok(connected)
    }

    /// Sends the head and the whole body in one write.
    async fn send_buffered(
        &self,
        request: &mut Request,
        stream: Stream,
        pool_place: PoolPlace,
    ) -> Result<Exchange> {
        let body_length = self.body.in_memory(request).unwrap_or_default().len();
        let mut message = Vec::with_capacity(TYPICAL_HEAD_BYTES + body_length);
        let allows_reuse = self.request_head(request, self.route.connect.protocol).write_http1(&mut message);
        request.info.record_upstream_request_head(message.len());
        message.extend_from_slice(self.body.in_memory(request).unwrap_or_default());

        let mut connection = self.direct_connection(request, stream, allows_reuse.then_some(pool_place));
        connection.write_whole_request(&message).await.map_err(|error| error.into_up())?;
        Ok(Exchange::new(Transport::Direct(connection), self.options))
    }

    fn direct_connection(
        &self,
        request: &Request,
        stream: Stream,
        pool_place: Option<PoolPlace>,
    ) -> Box<DirectConnection> {
        let details = Details {
            has_spelling: !request.session.is_http2(),
            has_replaced_headers: !request.thread.recorder.upstream_headers().is_empty(),
        };
        DirectConnection::new(stream, pool_place, &self.options.timeouts, details)
    }

    /// Starts the request over HTTP/1. The returned exchange streams the body. `pool_place` is where the
    /// connection is kept for reuse afterwards, or `None` if it is to be closed.
    async fn start_streamed_http1(
        &self,
        request: &mut Request,
        stream: Stream,
        pool_place: Option<PoolPlace>,
    ) -> Result<Exchange> {
        // `Http2` occurs here only if the peer did not agree to HTTP/2 in its TLS handshake.
        let protocol = match self.route.connect.protocol {
            Protocol::Http10 => Protocol::Http10,
            Protocol::Http11 | Protocol::Http2 => Protocol::Http11,
        };
        if !self.shape.changes_response_framing(request.head()) {
            let mut head = Vec::with_capacity(TYPICAL_HEAD_BYTES);
            let allows_reuse = self.request_head(request, protocol).write_http1(&mut head);
            request.info.record_upstream_request_head(head.len());
            let mut connection = self.direct_connection(request, stream, pool_place.filter(|_| allows_reuse));
            connection.request_framing = self.request_framing(request);
            let mut exchange = self.start_upload(request, Transport::Direct(connection))?;
            exchange.send_head_first(request, head)?;
            return Ok(exchange);
        }

        let head = self.request_head(request, protocol).to_http1()?;
        request.info.record_upstream_request_head(request_head_length(&head.for_session));
        let mut connection = Http1Connection::new(stream, pool_place, &self.options.timeouts);
        connection.write_head(head).await.map_err(|error| error.into_up())?;
        self.start_upload(request, Transport::Http1(connection))
    }

    /// Returns how the head that goes to an HTTP/1 peer delimits the body.
    fn request_framing(&self, request: &Request) -> RequestFraming {
        if self.shape.has_unknown_length() {
            return RequestFraming::Chunked;
        }
        RequestFraming::Length(self.shape.own_length.or_else(|| request.content_length()).unwrap_or(0))
    }

    /// Finds or opens an HTTP/2 connection, and sends the head. The returned exchange streams the body.
    async fn start_http2(&mut self, request: &mut Request) -> Result<Exchange> {
        let destination = self.destination(request)?;
        let pool = &self.client.http2_pool;
        let key = destination.pool_key();
        let client = ClientId::of(&request.session);
        let now = Instant::now();
        if !self.needs_new_connection
            && let Some(lease) = pool.take(key, client, now)
        {
            self.record_connected(request, Progress::ReusedConnection, now);
            lease.count_request(now);
            return self.start_http2_stream(request, lease).await;
        }

        let Connected { stream, agreed_protocol } =
            Box::pin(self.open_connection(request, &destination)).await?;
        let speaks_http2 = match agreed_protocol {
            Some(protocol) => protocol == Protocol::Http2,
            // Some gRPC servers choose no protocol in their TLS handshake, and gRPC needs HTTP/2 in any case.
            None => self.route.connect.tls.is_none() || grpc::is_call(request.head()),
        };
        if !speaks_http2 {
            // The peer gets HTTP/1.1, on a connection that is not kept.
            return Box::pin(self.start_streamed_http1(request, stream, None)).await;
        }
        let started = Box::pin(Http2Connection::start(stream)).await;
        let connection = started.map_err(|cause| {
            Error::because(ErrorType::WriteError, "while starting HTTP/2", cause).into_up()
        })?;
        let lease = pool.lease(connection, Allowance::new(destination.reuse_limits, now), key, client);
        lease.count_request(now);
        self.start_http2_stream(request, lease).await
    }

    async fn start_http2_stream(&self, request: &mut Request, lease: Arc<Lease>) -> Result<Exchange> {
        let scheme = if self.route.connect.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP };
        let head = self.request_head(request, Protocol::Http2).to_http2(scheme)?;
        request.info.record_upstream_request_head(request_head_length(&head));
        let stream = match Http2Stream::start(lease, *head, self.shape.is_empty, &self.options.timeouts) {
            Ok(stream) => stream,
            Err(error) if self.progress == Progress::ReusedConnection => return Err(error.into_up()),
            // Nothing has been heard from the peer on a new connection, so the fault is in the request.
            Err(error) => return Err(error.into_in()),
        };
        self.start_upload(request, Transport::Http2(stream))
    }

    /// Creates the exchange for a request whose head has been sent. Any part of the body that an earlier
    /// attempt read from the client is sent again first.
    fn start_upload(&self, request: &Request, transport: Transport) -> Result<Exchange> {
        let mut exchange = Exchange::new(transport, self.options);
        if self.shape.is_empty {
            return Ok(exchange);
        }
        if let RequestBody::InFile(file) = self.body {
            exchange.upload_file(file);
        } else if let Some(body) = self.body.in_memory(request) {
            exchange.upload_whole(Bytes::copy_from_slice(body))?;
        } else {
            exchange.upload_from_client(request)?;
        }
        Ok(exchange)
    }

    fn record_connected(&mut self, request: &mut Request, progress: Progress, now: Instant) {
        self.progress = progress;
        request.info.record_connected(now);
    }

    fn request_head<'r>(&'r self, request: &'r Request, protocol: Protocol) -> RequestHead<'r> {
        let scope = request.scope();
        let target = self.editor.upstream_target(&scope);
        RequestHead::new(
            scope,
            self.shape,
            target,
            UpstreamConf::host_for(&self.route.balancer.conf.name),
            &self.options.request,
            protocol,
        )
    }

    /// Describes the connection to this attempt's peer.
    fn destination(&self, request: &Request) -> Result<Destination<'static>> {
        let Route { balancer, connect } = self.route;
        let name_template = connect.tls.as_ref().and_then(|tls| tls.options.server_name.as_ref());
        let tls_name = name_template.map(|template| template.render(&request.scope())).unwrap_or_default();
        let mut destination =
            connect.destination(self.peer.address, UpstreamConf::host_for(&balancer.conf.name), &tls_name)?;
        destination.socket = self.socket_options(request)?;
        destination.reuse_limits = balancer.conf.reuse_limits;
        Ok(destination)
    }

    fn socket_options(&self, request: &Request) -> Result<SocketOptions> {
        let mut socket = SocketOptions { source: None, has_keepalive: self.options.has_tcp_keepalive };
        let Some(template) = &self.options.source_address else { return Ok(socket) };
        let text = template.render(&request.scope());
        // As in nginx, an empty value leaves the address to the system.
        if !text.is_empty() {
            let invalid = || explained(ErrorType::HTTPStatus(500), "proxy_bind is not an IP address");
            socket.source = Some(parse_source_address(&text).ok_or_else(invalid)?);
        }
        Ok(socket)
    }
}

/// Returns the size of `head` in HTTP/1.1.
fn request_head_length(head: &RequestHeader) -> usize {
    head_length(head.method.as_str().len() + head.raw_path().len() + "  HTTP/1.1\r\n".len(), &head.headers)
}
