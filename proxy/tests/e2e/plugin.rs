//! The plugin around someone else's proxy, in this process.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use pingora::apps::ServerApp;
use pingora::prelude::*;
use pingora::protocols::l4::listener::Listener;
use shmeter::Metrics;
use shmeter_proxy::{Conf, Plugin};

use shmeter_test_kit::*;

use crate::harness::*;

struct Theirs(SocketAddr);

#[async_trait]
impl ProxyHttp for Theirs {
    type CTX = u32;

    fn new_ctx(&self) -> u32 {
        41
    }

    async fn upstream_peer(&self, session: &mut Session, ctx: &mut u32) -> Result<Box<HttpPeer>> {
        assert_ne!(session.req_header().uri.path(), "/panic", "a bug in the wrapped proxy");
        *ctx += 1;
        Ok(Box::new(HttpPeer::new(self.0, false, String::new())))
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

#[test]
fn a_wrapped_proxy_keeps_its_hooks_gains_metrics_and_may_panic() {
    let sandbox = Sandbox::new();
    let declared =
        "counter answers_total { label ctx $sent_http_x_ctx; } gauge open { in_flight; label uri $uri; }";
    sandbox.configure(TestConf { metrics: declared, ..DEFAULT_CONF });
    let metrics = Metrics::open(sandbox.path("test.zone"), 1 << 20).unwrap();
    let plugin = Plugin::from_conf(&metrics, &Conf::load(sandbox.path("test.conf")).unwrap()).unwrap();
    let app = Arc::new(pingora::proxy::http_proxy(
        &Arc::default(),
        plugin.wrap(Theirs(sandbox.address(UPSTREAM_PORT))),
    ));

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener =
        Listener::from(runtime.block_on(tokio::net::TcpListener::bind(sandbox.address(PROXY_PORT))).unwrap());
    runtime.spawn(async move {
        let (_never, shutdown) = tokio::sync::watch::channel(false);
        while let Ok(stream) = listener.accept().await {
            let (app, shutdown) = (app.clone(), shutdown.clone());
            tokio::spawn(async move { app.process_new(Box::new(stream), &shutdown).await });
        }
    });
    let scrape = || {
        let mut text = Vec::new();
        metrics.scraper().write(&Default::default(), &mut text).unwrap();
        ParsedScrape::parse(std::str::from_utf8(&text).unwrap())
    };

    assert_eq!(sandbox.get("/").header("x-ctx"), Some("42"));
    assert_eq!(sandbox.client().start_get("/panic").read_until_closed(), b"");
    wait_until("nothing is in flight", || {
        scrape().sum("open") + scrape().sum("shmeter_http_requests_in_flight") == 0.0
    });
    assert_eq!(scrape().get("open{uri=\"/panic\"}"), 0.0);
    assert_eq!(scrape().get("answers_total{ctx=\"42\"}"), 1.0);
    assert_eq!(scrape().sum("shmeter_upstream_requests_total"), 1.0);
}

/// How often the hooks of one proxied request allocate.
async fn allocations_of<P: ProxyHttp<CTX: Send + Sync> + Send + Sync>(proxy: &P) -> u64 {
    let request = b"GET /a/b?n=2 HTTP/1.1\r\nHost: test\r\nX-Tenant: acme\r\n\r\n".to_vec();
    let mut session = Session::new_h1(Box::new(std::io::Cursor::new(request)));
    assert!(session.read_request().await.unwrap());
    let (mut request, mut response) =
        (session.req_header().clone(), ResponseHeader::build(200, None).unwrap());
    session.write_response_header(Box::new(response.clone()), true).await.unwrap();

    let (before, session) = (allocation_count(), &mut session);
    let ctx = &mut proxy.new_ctx();
    proxy.early_request_filter(session, ctx).await.unwrap();
    proxy.request_filter(session, ctx).await.unwrap();
    proxy.proxy_upstream_filter(session, ctx).await.unwrap();
    let peer = proxy.upstream_peer(session, ctx).await.unwrap();
    proxy.connected_to_upstream(session, true, &peer, 0, None, ctx).await.unwrap();
    proxy.upstream_request_filter(session, &mut request, ctx).await.unwrap();
    proxy.request_body_filter(session, &mut None, true, ctx).await.unwrap();
    proxy.upstream_response_filter(session, &mut response, ctx).await.unwrap();
    proxy.response_filter(session, &mut response, ctx).await.unwrap();
    proxy.logging(session, None, ctx).await;
    allocation_count() - before
}

#[tokio::test]
async fn recording_a_request_allocates_nothing_but_the_futures_of_three_hooks() {
    let sandbox = Sandbox::new();
    let declared =
        "counter hits_total { label tenant $http_x_tenant; label at $host$uri; label status $status; }
        histogram times { label method $request_method; value $request_time; when $status < 500; }
        gauge last { value $arg_n; } gauge open { in_flight; label tenant $http_x_tenant; }";
    sandbox.configure(TestConf { metrics: declared, ..DEFAULT_CONF });
    let metrics = Metrics::open(sandbox.path("test.zone"), 1 << 20).unwrap();
    let plugin = Plugin::from_conf(&metrics, &Conf::load(sandbox.path("test.conf")).unwrap()).unwrap();
    let (bare, wrapped) =
        (Theirs(sandbox.address(UPSTREAM_PORT)), plugin.wrap(Theirs(sandbox.address(UPSTREAM_PORT))));
    allocations_of(&wrapped).await;
    assert_eq!(allocations_of(&wrapped).await, allocations_of(&bare).await + 3);
    let scrape = sandbox.dump();
    assert_eq!(
        ["hits_total", "times_count", "last", "shmeter_upstream_requests_total"].map(|name| scrape.sum(name)),
        [2.0; 4]
    );
}
