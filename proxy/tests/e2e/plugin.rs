//! The plugin around someone else's proxy, in this process.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use pingora::apps::ServerApp;
use pingora::prelude::*;
use pingora::protocols::l4::listener::Listener;
use shmeter::Metrics;
use shmeter_proxy::{Conf, Plugin};

use crate::harness::{Scrape, *};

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
    let site = Site::new();
    let declared =
        "counter answers_total { label ctx $sent_http_x_ctx; } gauge open { in_flight; label uri $uri; }";
    site.configure(Parts { metrics: declared, ..PLAIN });
    let metrics = Metrics::open(site.path("test.zone"), 1 << 20).unwrap();
    let plugin = Plugin::from_conf(&metrics, &Conf::load(site.path("test.conf")).unwrap()).unwrap();
    let app =
        Arc::new(pingora::proxy::http_proxy(&Arc::default(), plugin.wrap(Theirs(site.address(UPSTREAM)))));

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener =
        Listener::from(runtime.block_on(tokio::net::TcpListener::bind(site.address(PROXY))).unwrap());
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
        Scrape::parse(std::str::from_utf8(&text).unwrap())
    };

    assert_eq!(site.get("/").header("x-ctx"), Some("42"));
    assert_eq!(site.client().begin("/panic").rest(), b"");
    wait_until("nothing is in flight", || {
        scrape().sum("open") + scrape().sum("shmeter_http_requests_in_flight") == 0.0
    });
    assert_eq!(scrape().get("open{uri=\"/panic\"}"), 0.0);
    assert_eq!(scrape().get("answers_total{ctx=\"42\"}"), 1.0);
    assert_eq!(scrape().sum("shmeter_upstream_requests_total"), 1.0);
}
