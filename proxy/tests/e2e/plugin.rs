//! The *plugin*, which adds shmeter's metrics to a user's own Pingora proxy by wrapping it. These tests run
//! that proxy in their own process, with no master and no reader.

use std::io::{BufReader, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use pingora::apps::ServerApp;
use pingora::prelude::*;
use pingora::protocols::l4::listener::Listener;
use shmeter::Metrics;
use shmeter_proxy::{Conf, Plugin};
use shmeter_test_kit::{ParsedScrape, allocation_count, read_head, wait_until};
use tokio::runtime::Runtime;

use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, TestConf, UPSTREAM_PORT};

/// A proxy such as a user might write. Its context is a number that one hook starts at 41, another
/// raises, and a third sends in the header `X-Ctx`. So a 42 there shows that all three shared it.
struct UserProxy {
    upstream: SocketAddr,
}

impl UserProxy {
    fn new(sandbox: &Sandbox) -> UserProxy {
        UserProxy { upstream: sandbox.address(UPSTREAM_PORT) }
    }
}

#[async_trait]
impl ProxyHttp for UserProxy {
    type CTX = u32;

    fn new_ctx(&self) -> u32 {
        41
    }

    async fn upstream_peer(&self, session: &mut Session, ctx: &mut u32) -> Result<Box<HttpPeer>> {
        assert_ne!(session.req_header().uri.path(), "/panic", "a bug in the wrapped proxy");
        *ctx += 1;
        // The upstream speaks plain HTTP, so TLS is off and there is no server name for it.
        Ok(Box::new(HttpPeer::new(self.upstream, false, String::new())))
    }

    async fn response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        ctx: &mut u32,
    ) -> Result<()> {
        response.insert_header("X-Ctx", *ctx)
    }
}

fn open_zone(sandbox: &Sandbox) -> Metrics {
    Metrics::open(sandbox.path("test.zone"), 1 << 20).unwrap()
}

/// Creates a plugin that records the metrics of `declarations` in `zone`.
fn create_plugin(sandbox: &Sandbox, zone: &Metrics, declarations: &str) -> Plugin {
    sandbox.configure(TestConf { metrics: declarations, ..DEFAULT_CONF });
    let conf = Conf::load(sandbox.path("test.conf")).unwrap();
    Plugin::from_conf(zone, &conf).unwrap()
}

fn scrape(zone: &Metrics) -> ParsedScrape {
    let mut text = Vec::new();
    zone.scraper().write(&Default::default(), &mut text).unwrap();
    ParsedScrape::parse(std::str::from_utf8(&text).unwrap())
}

/// Serves `proxy` at `address`, until the returned runtime is dropped.
fn serve<P>(proxy: P, address: SocketAddr) -> Runtime
where
    P: ProxyHttp<CTX: Send + Sync> + Send + Sync + 'static,
{
    let app = Arc::new(pingora::proxy::http_proxy(&Arc::default(), proxy));
    let runtime = Runtime::new().unwrap();
    let listener = Listener::from(runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap());
    runtime.spawn(async move {
        // Pingora wants a channel that announces a shutdown. Nothing is ever sent on this one.
        let (_shutdown_sender, shutdown) = tokio::sync::watch::channel(false);
        while let Ok(stream) = listener.accept().await {
            let app = app.clone();
            let shutdown = shutdown.clone();
            tokio::spawn(async move { app.process_new(Box::new(stream), &shutdown).await });
        }
    });
    runtime
}

#[test]
fn a_wrapped_proxy_keeps_its_hooks_gains_metrics_and_leaves_nothing_in_flight_when_it_panics() {
    let sandbox = Sandbox::new();
    let zone = open_zone(&sandbox);
    let declarations = "
        counter answers_total { label ctx $sent_http_x_ctx; }
        gauge open { in_flight; label uri $uri; }";
    let plugin = create_plugin(&sandbox, &zone, declarations);
    let _runtime = serve(plugin.wrap(UserProxy::new(&sandbox)), sandbox.address(PROXY_PORT));

    assert_eq!(sandbox.get("/").header("x-ctx"), Some("42"));
    // This path makes `UserProxy::upstream_peer` panic, so the connection closes with no response.
    assert_eq!(sandbox.client().start_get("/panic").read_until_closed(), b"");
    wait_until("nothing is in flight", || {
        let scrape = scrape(&zone);
        scrape.sum("open") == 0.0 && scrape.sum("shmeter_http_requests_in_flight") == 0.0
    });

    let scrape = scrape(&zone);
    assert_eq!(scrape.get("open{uri=\"/panic\"}"), 0.0);
    assert_eq!(scrape.get("answers_total{ctx=\"42\"}"), 1.0);
    assert_eq!(scrape.sum("shmeter_upstream_requests_total"), 1.0);
}

#[test]
fn a_wrapped_proxy_has_the_variables_of_a_requests_outcome() {
    let sandbox = Sandbox::new();
    let zone = open_zone(&sandbox);
    let declarations = "
        counter ids_total { label id $request_id; }
        counter outcomes_total {
            label done $request_completion;
            label tries $upstream_statuses;
            label cause $upstream_error;
        }";
    let plugin = create_plugin(&sandbox, &zone, declarations);
    let _runtime = serve(plugin.wrap(UserProxy::new(&sandbox)), sandbox.address(PROXY_PORT));
    let wait_for_series = |series: &str| wait_until(series, || scrape(&zone).sum(series) == 1.0);

    // This request goes first, so that it has a new connection and Pingora does not retry it.
    assert_eq!(sandbox.get("/drop").status, 502);
    wait_for_series(r#"outcomes_total{done="OK",tries="502",cause="connection closed"#);
    assert_eq!(sandbox.get("/").status, 200);
    wait_for_series(r#"outcomes_total{done="OK",tries="200""#);
    drop(sandbox.client().start_get("/hang"));
    let cancelled = format!(
        r#"shmeter_upstream_requests_total{{upstream="",server="{}",status="cancelled"}}"#,
        sandbox.address(UPSTREAM_PORT)
    );
    wait_for_series(&cancelled);
    wait_for_series(r#"outcomes_total{done="",tries="-""#);
    assert_eq!(scrape(&zone).with_prefix("ids_total").len(), 3);
}

#[test]
fn a_wrapped_proxy_counts_a_response_that_is_cut_off_with_its_cause() {
    let sandbox = Sandbox::new();
    let zone = open_zone(&sandbox);
    let plugin = create_plugin(&sandbox, &zone, "");
    let upstream = std::net::TcpListener::bind(sandbox.address(18082)).unwrap();
    let proxy = UserProxy { upstream: sandbox.address(18082) };
    let _runtime = serve(plugin.wrap(proxy), sandbox.address(PROXY_PORT));

    for cause in ["upstream", "client"] {
        let mut client = sandbox.client().start_get("/");
        let (mut connection, _) = upstream.accept().unwrap();
        read_head(&mut BufReader::new(&connection)).unwrap();
        connection.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n").unwrap();
        assert_eq!(client.try_receive_head().unwrap().status, 200);
        if cause == "upstream" {
            drop(connection);
        } else {
            drop(client);
        }
        let series =
            format!(r#"shmeter_http_incomplete_responses_total{{host="",route="",cause="{cause}"}}"#);
        wait_until(&series, || scrape(&zone).sum(&series) == 1.0);
    }
    assert_eq!(scrape(&zone).sum("shmeter_http_incomplete_responses_total"), 2.0);
}

/// Calls the hooks of `proxy` in the order in which Pingora does for one proxied request, and returns
/// how many allocations they made. The session is in memory, so everything runs on this thread.
async fn count_allocations_of_hooks<P>(proxy: &P) -> u64
where
    P: ProxyHttp<CTX: Send + Sync> + Send + Sync,
{
    let raw_request = b"GET /a/b?n=2 HTTP/1.1\r\nHost: test\r\nX-Tenant: acme\r\n\r\n".to_vec();
    let session = &mut Session::new_h1(Box::new(std::io::Cursor::new(raw_request)));
    assert!(session.read_request().await.unwrap());
    let mut request = session.req_header().clone();
    let mut response = ResponseHeader::build(200, None).unwrap();
    // The response is written in advance, so that Pingora's own allocations for it are not counted.
    session.write_response_header(Box::new(response.clone()), true).await.unwrap();

    let allocations_before = allocation_count();
    let ctx = &mut proxy.new_ctx();
    proxy.early_request_filter(session, ctx).await.unwrap();
    proxy.request_filter(session, ctx).await.unwrap();
    proxy.proxy_upstream_filter(session, ctx).await.unwrap();
    let peer = proxy.upstream_peer(session, ctx).await.unwrap();
    let is_reused = true;
    let unused_fd = 0;
    proxy.connected_to_upstream(session, is_reused, &peer, unused_fd, None, ctx).await.unwrap();
    proxy.upstream_request_filter(session, &mut request, ctx).await.unwrap();
    let is_end_of_body = true;
    proxy.request_body_filter(session, &mut None, is_end_of_body, ctx).await.unwrap();
    proxy.upstream_response_filter(session, &mut response, ctx).await.unwrap();
    proxy.response_filter(session, &mut response, ctx).await.unwrap();
    proxy.logging(session, None, ctx).await;
    allocation_count() - allocations_before
}

/// Pingora's hooks return boxed futures. Three of the plugin's hooks await the wrapped proxy's hook
/// inside a future of their own, so each of the three allocates one more box than the bare proxy's hook.
/// Recording the metrics must allocate nothing beyond those three boxes.
#[tokio::test]
async fn recording_a_request_allocates_nothing_but_the_futures_of_three_hooks() {
    let sandbox = Sandbox::new();
    let zone = open_zone(&sandbox);
    let declarations = "
        counter hits_total { label tenant $http_x_tenant; label at $host$uri; label status $status; }
        histogram times { label method $request_method; value $request_time; when $status < 500; }
        gauge last { value $arg_n; }
        gauge open { in_flight; label tenant $http_x_tenant; }";
    let plugin = create_plugin(&sandbox, &zone, declarations);
    let bare = UserProxy::new(&sandbox);
    let wrapped = plugin.wrap(UserProxy::new(&sandbox));

    // The first request is a warm-up, which creates the series and may allocate.
    count_allocations_of_hooks(&wrapped).await;
    let with_plugin = count_allocations_of_hooks(&wrapped).await;
    let without_plugin = count_allocations_of_hooks(&bare).await;
    assert_eq!(with_plugin, without_plugin + 3);

    // Both requests were really recorded. The gauge `last` is 2 because the requests have `n=2`.
    let dump = sandbox.dump();
    for metric in ["hits_total", "times_count", "last", "shmeter_upstream_requests_total"] {
        assert_eq!(dump.sum(metric), 2.0, "{metric}");
    }
}
