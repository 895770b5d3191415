//! A Pingora server of your own, in one process, with shmeter's metrics inside it.
//!
//! ```sh
//! cargo run -p shmeter-pingora --example embed -- plugin/examples/embed.conf 127.0.0.1:8080 127.0.0.1:8081
//! ```
//!
//! The server listens on the first address, and passes every request to the second. The conf says which
//! metrics to keep, and where to serve them.
//!
//! Any further arguments are Pingora's own. So you can replace a running server by starting another with
//! `--upgrade` and sending `SIGQUIT` to the first. The new server carries on with the counts in the zone.

use std::error::Error;
use std::net::SocketAddr;

use async_trait::async_trait;
use clap::Parser;
use pingora::prelude::*;
use shmeter::{Counter, Spec};
use shmeter_pingora::{Conf, Embedded, RequestInfo};

/// The proxy in front of an online shop.
struct Shop {
    upstream: SocketAddr,
    /// This counter is in shmeter's shared-memory file, so its value survives a restart or an upgrade.
    orders: Counter,
    /// This counter stands for the metrics that a program already has in a registry of the `prometheus`
    /// crate.
    passed: prometheus::IntCounter,
}

#[async_trait]
impl ProxyHttp for Shop {
    /// What the proxy tells shmeter about a request. A larger context could hold this as one of its fields.
    type CTX = RequestInfo;

    fn new_ctx(&self) -> RequestInfo {
        RequestInfo::default()
    }

    async fn upstream_peer(&self, session: &mut Session, info: &mut RequestInfo) -> Result<Box<HttpPeer>> {
        let is_order = session.req_header().uri.path() == "/order";
        if is_order {
            self.orders.inc(["web"]);
        }
        self.passed.inc();

        let route = if is_order { "order" } else { "browse" };
        // This sets `$route`, which is also the `route` label of the built-in metrics.
        info.set_route(route);
        let plan = if session.get_header("cookie").is_some() { "member" } else { "guest" };
        info.set_variable("plan", plan);

        let use_tls = false;
        let tls_server_name = String::new();
        Ok(Box::new(HttpPeer::new(self.upstream, use_tls, tls_server_name)))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().collect();
    let [program_name, conf_path, listen_address, upstream_address, pingora_args @ ..] = &args[..] else {
        return Err("give a conf, an address to listen on, and the upstream's address".into());
    };

    // This part is what the program would have without shmeter.
    let options = Opt::parse_from(std::iter::once(program_name).chain(pingora_args));
    let mut server = Server::new(Some(options))?;
    server.bootstrap();
    let registry = prometheus::Registry::new();
    let passed = prometheus::IntCounter::new("passed_total", "Tries.")?;
    registry.register(Box::new(passed.clone()))?;

    // Naming the variable lets the conf use `$plan`, which the proxy sets for each request.
    let conf = Conf::load_with_variables(conf_path, ["plan"])?;
    let shmeter = Embedded::open(conf)?;
    let orders = shmeter.metrics().counter(Spec::new("orders_total").help("Orders.").labels(["channel"]))?;

    // `wrap` adds the conf's metrics to the proxy. `traced_in` says where in the context the `RequestInfo`
    // is. Here it is the whole context.
    let shop = Shop { upstream: upstream_address.parse()?, orders, passed };
    let metered_shop = shmeter.plugin().wrap(shop).traced_in(|context| context);
    let mut proxy_service = metered_shop.into_service(&server.configuration);
    proxy_service.add_tcp(listen_address);
    server.add_service(proxy_service);

    // The reader service answers scrapes. With `include`, a scrape has the registry's metrics as well as
    // shmeter's.
    let scraper = shmeter.metrics().scraper().include(registry);
    server.add_service(shmeter.reader_with(scraper));
    server.run_forever()
}
