//! Tests of the pipeline, which takes a request through its phases and sends the response. They use made-up
//! handlers and filters, over an in-memory connection.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use pingora::apps::HttpServerApp;
use pingora::http::ResponseHeader;
use pingora::protocols::SocketDigest;
use pingora::protocols::http::ServerSession;
use pingora::{Error, ErrorType, Result};
use shmeter::Metrics;
use shmeter_pingora::vars::{Matcher, Scope};
use shmeter_pingora::{Plugin, RequestInfo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// A handler that calls a closure.
struct Calls<F>(F);

#[async_trait]
impl<F: Fn(&mut Request) -> Result<Action> + Send + Sync> Handler for Calls<F> {
    async fn handle(&'static self, request: &mut Request) -> Result<Action> {
        (self.0)(request)
    }
}

/// The steps that a request has been through, in order.
#[derive(Clone, Default)]
struct Steps(Arc<Mutex<Vec<String>>>);

impl Steps {
    /// Returns a handler that records `step`, and lets the request continue.
    fn handler(&self, step: &str) -> impl Handler + use<> {
        let steps = self.clone();
        let step = step.to_owned();
        Calls(move |_: &mut Request| {
            steps.0.lock().push(step.clone());
            Ok(Action::Continue)
        })
    }

    fn recorded(&self) -> String {
        self.0.lock().join(" ")
    }
}

impl Logger for Steps {
    fn log(&self, _: &Scope<'_>) {
        self.0.lock().push("log".into());
    }
}

/// A filter that puts a body in upper case, and appends `!` to it.
struct Shout;

impl ResponseFilter for Shout {
    fn filter_head(&self, _: Scope<'_>, head: &mut ResponseHeader) -> Result<Option<Box<dyn BodyFilter>>> {
        head.remove_header("content-length");
        head.insert_header("X-Filtered", "yes")?;
        Ok(Some(Box::new(Shout)))
    }
}

impl BodyFilter for Shout {
    fn filter_chunk(&mut self, _: &mut RequestInfo, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        let mut shouted = chunk.to_ascii_uppercase();
        if is_last {
            shouted.push(b'!');
        }
        Ok(shouted.into())
    }
}

/// A response body that yields prepared *frames*, the pieces in which a body is streamed. It fails if they
/// run out before a frame such as `Frame::Last` ends the body.
struct Frames(VecDeque<Frame>);

#[async_trait]
impl BodySource for Frames {
    async fn next_frame(&mut self, _: &mut Request) -> Result<Frame> {
        self.0.pop_front().ok_or_else(|| Error::new_up(ErrorType::ReadError))
    }

    async fn finish(self: Box<Self>, _: &mut Request) -> Result<()> {
        Ok(())
    }
}

/// Returns a 200 whose body is streamed: first the text `one`, and then `more_frames`.
fn streamed(more_frames: Vec<Frame>) -> Result<Action> {
    let head = Box::new(ResponseHeader::build(200, None)?);
    let source = Box::new(Frames(more_frames.into()));
    Ok(Action::Respond(Response::proxied(head, Frame::Data("one".into()), Some(source))))
}

fn empty_location() -> Location {
    // The default timeout of zero would turn keep-alive off.
    Location::new(RequestSettings { keepalive_timeout: Duration::from_secs(1), ..RequestSettings::default() })
}

fn location_with(
    phase: Phase,
    handle: impl Fn(&mut Request) -> Result<Action> + Send + Sync + 'static,
) -> Location {
    let mut location = empty_location();
    location.add_handler(phase, Calls(handle));
    location
}

/// Sends `GET target` to a server that has these prefix locations, and returns the raw response. `fallback`
/// stands for the directives of the `server` block itself.
async fn get(target: &str, fallback: Location, prefixes: Vec<(&str, Location)>) -> String {
    let mut locations = LocationTree::default();
    for (prefix, location) in prefixes {
        assert!(locations.insert(LocationKind::Prefix, prefix, location, LocationTree::default()));
    }
    let server = VirtualServer {
        name: "test".into(),
        header_timeout: Duration::MAX,
        max_http2_streams: None,
        tls: Arc::new(crate::net::tls::TlsSettings::new(None)),
        fallback,
        locations,
    };
    let address: SocketAddr = ([127, 0, 0, 1], 80).into();
    let servers_by_name = Matcher::for_host_names();
    let port = Port {
        address: address.into(),
        has_proxy_protocol: false,
        socket: Default::default(),
        servers: Vec::new(),
        servers_by_name,
        default_server: Arc::new(server),
        is_tls: false,
        has_http2: false,
    };
    let ports = Box::leak(Box::new(PortTable::new(vec![port])));

    let folder = tempfile::tempdir().unwrap();
    let metrics = Metrics::open(folder.path().join("test.zone"), 1 << 20).unwrap();
    let recorder = Plugin::new(&metrics).unwrap().recorder().clone();
    let pipeline = Arc::new(Pipeline::new(ports, ThreadContext { recorder, state: Default::default() }));

    let (mut client, proxy_end) = tokio::io::duplex(1 << 16);
    client
        .write_all(format!("GET {target} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut session = ServerSession::new_http1(Box::new(proxy_end));
    // The pipeline finds the server by the connection's local address. An in-memory connection has none, so
    // it is given one, with -1 for its file descriptor.
    let socket = SocketDigest::from_raw_fd(-1);
    socket.local_addr.set(Some(address.into())).unwrap();
    session.digest_mut().unwrap().socket_digest = Some(Arc::new(socket));

    // This channel would tell the pipeline that the worker is shutting down. It stays `false`.
    let (_sender, draining) = tokio::sync::watch::channel(false);
    pipeline.process_new_http(session, &draining).await;
    let mut response = String::new();
    client.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn phases_run_in_order_whatever_order_their_handlers_were_added_in() {
    let steps = Steps::default();
    let mut server = empty_location();
    server.add_handler(Phase::PostRead, steps.handler("post-read"));
    let mut location = empty_location();
    location.add_logger(steps.clone());
    location.add_handler(Phase::Content, steps.handler("content"));
    location.add_handler(Phase::Access, steps.handler("access-1"));
    location.add_handler(Phase::Access, steps.handler("access-2"));
    location.add_handler(Phase::PreAccess, steps.handler("pre-access"));
    location.add_handler(Phase::Rewrite, steps.handler("rewrite"));

    let response = get("/", server, vec![("/", location)]).await;
    assert_eq!(steps.recorded(), "post-read rewrite pre-access access-1 access-2 content log");
    // Every handler let the request continue, and the pipeline answers such a request with 404.
    assert!(response.starts_with("HTTP/1.1 404"), "{response}");
}

#[tokio::test]
async fn a_response_or_an_error_skips_the_remaining_handlers_but_not_the_log() {
    let respond = |_: &mut Request| Response::for_status(StatusCode::FORBIDDEN).map(Action::Respond);
    let fail = |_: &mut Request| Err(status_error(StatusCode::FORBIDDEN));
    for mut location in [location_with(Phase::Access, respond), location_with(Phase::Access, fail)] {
        let steps = Steps::default();
        location.add_handler(Phase::Content, steps.handler("content"));
        location.add_logger(steps.clone());

        let response = get("/", empty_location(), vec![("/", location)]).await;
        assert!(response.starts_with("HTTP/1.1 403"), "{response}");
        assert_eq!(steps.recorded(), "log");
    }
}

#[tokio::test]
async fn an_internal_redirect_runs_the_new_location_with_the_new_target() {
    let old = location_with(Phase::Content, |_| Ok(Action::Redirect(Redirect::parse(b"/new/page?a=1"))));
    let steps = Steps::default();
    let mut new = location_with(Phase::Content, |request| {
        let target = Bytes::copy_from_slice(request.scope().target().whole);
        Response::text(StatusCode::OK, target).map(Action::Respond)
    });
    new.add_handler(Phase::Access, steps.handler("access"));

    let response = get("/old", empty_location(), vec![("/old", old), ("/new", new)]).await;
    assert!(response.ends_with("\r\n\r\n/new/page?a=1"), "{response}");
    assert_eq!(steps.recorded(), "access");
}

#[tokio::test]
async fn a_loop_of_internal_redirects_ends_with_500_after_ten() {
    let steps = Steps::default();
    let mut location = location_with(Phase::Content, |_| Ok(Action::Redirect(Redirect::parse(b"/"))));
    location.add_handler(Phase::Rewrite, steps.handler("pass"));

    let response = get("/", empty_location(), vec![("/", location)]).await;
    assert!(response.starts_with("HTTP/1.1 500"), "{response}");
    // The location runs once for the request itself, and once for each of the ten redirects.
    assert_eq!(steps.0.lock().len(), 1 + 10);
}

#[tokio::test]
async fn filters_see_made_streamed_and_error_responses_alike() {
    let made = |_: &mut Request| Response::text(StatusCode::OK, "made".into()).map(Action::Respond);
    let stream = |_: &mut Request| streamed(vec![Frame::Last("two".into())]);
    let fail = |_: &mut Request| Err(status_error(StatusCode::BAD_GATEWAY));
    // `made` is a response that a handler builds whole. Each expected body is in chunked encoding, in which a
    // chunk's length is in hex.
    let cases = [
        (location_with(Phase::Content, made), "5\r\nMADE!\r\n0\r\n\r\n"),
        (location_with(Phase::Content, stream), "3\r\nONE\r\n4\r\nTWO!\r\n0\r\n\r\n"),
        (location_with(Phase::Content, fail), "11\r\n502 BAD GATEWAY\n!\r\n0\r\n\r\n"),
    ];
    for (mut location, chunked_body) in cases {
        location.add_filter(Shout);
        let response = get("/", empty_location(), vec![("/", location)]).await;
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.contains("X-Filtered: yes") && head.contains("Transfer-Encoding: chunked"), "{head}");
        assert_eq!(body, chunked_body);
    }
}

#[tokio::test]
async fn a_body_that_fails_midway_is_not_ended_as_if_it_were_complete() {
    let location = location_with(Phase::Content, |_| streamed(Vec::new()));
    let response = get("/", empty_location(), vec![("/", location)]).await;
    assert!(response.starts_with("HTTP/1.1 200") && response.ends_with("\r\n\r\n3\r\none\r\n"), "{response}");
}
