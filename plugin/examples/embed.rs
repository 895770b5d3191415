//! A Pingora server of your own, in one process, with shmeter inside it.
//!
//! ```sh
//! cargo run --example embed -- plugin/examples/embed.conf 127.0.0.1:8080 127.0.0.1:8081
//! ```
//!
//! It listens on the first address and passes to the second. Further arguments are Pingora's, so
//! `--upgrade` and a `SIGQUIT` to the old process replace it with no count lost.

use std::error::Error;
use std::net::SocketAddr;

use async_trait::async_trait;
use clap::Parser;
use pingora::prelude::*;
use shmeter::{Counter, Spec};
use shmeter_pingora::{Conf, Embedded, RequestInfo};

struct Shop {
    upstream: SocketAddr,
    /// In the zone.
    orders: Counter,
    /// In a registry that the program had before.
    passed: prometheus::IntCounter,
}

#[async_trait]
impl ProxyHttp for Shop {
    type CTX = RequestInfo;

    fn new_ctx(&self) -> RequestInfo {
        RequestInfo::default()
    }

    async fn upstream_peer(&self, session: &mut Session, trace: &mut RequestInfo) -> Result<Box<HttpPeer>> {
        let is_order = session.req_header().uri.path() == "/order";
        if is_order {
            self.orders.inc(["web"]);
        }
        self.passed.inc();
        trace.set_route(if is_order { "order" } else { "browse" });
        trace.set_variable("plan", if session.get_header("cookie").is_some() { "member" } else { "guest" });
        Ok(Box::new(HttpPeer::new(self.upstream, false, String::new())))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().collect();
    let [program, conf, listen, upstream, rest @ ..] = &args[..] else {
        return Err("give a conf, an address to listen on, and the upstream's address".into());
    };
    let mut server = Server::new(Some(Opt::parse_from([program].into_iter().chain(rest))))?;
    server.bootstrap();
    let (registry, passed) =
        (prometheus::Registry::new(), prometheus::IntCounter::new("passed_total", "Tries.")?);
    registry.register(Box::new(passed.clone()))?;

    let shmeter = Embedded::open(Conf::load_with_variables(conf, ["plan"])?)?;
    let orders = shmeter.metrics().counter(Spec::new("orders_total").help("Orders.").labels(["channel"]))?;
    let shop = shmeter.plugin().wrap(Shop { upstream: upstream.parse()?, orders, passed });
    let mut proxy = shop.traced_in(|trace| trace).into_service(&server.configuration);
    proxy.add_tcp(listen);
    server.add_service(proxy);
    server.add_service(shmeter.reader_with(shmeter.metrics().scraper().include(registry)));
    server.run_forever()
}
