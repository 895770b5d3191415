//! A Pingora proxy of your own, run by shmeter's master process, with its workers, reloads and commands.
//!
//! ```sh
//! UPSTREAM=127.0.0.1:8081 cargo run --example supervised -- -c proxy/examples/supervised.conf
//! ```
//!
//! The proxy passes every request to `UPSTREAM`. The conf says where to listen, and which metrics to keep.
//! The code adds a counter of its own, and a variable, `$plan`, that the conf can use.

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;

use async_trait::async_trait;
use pingora::proxy::{ProxyHttp, Session};
use pingora::upstreams::peer::HttpPeer;
use shmeter::{Counter, Metrics, Spec};
use shmeter_proxy::{Metered, Plugin, Program, RequestInfo};

/// The proxy in front of an online shop.
struct Shop {
    upstream: SocketAddr,
    /// This counter is in shared memory, so all the worker processes add to the same value.
    orders: Counter,
}

#[async_trait]
impl ProxyHttp for Shop {
    /// What the proxy tells shmeter about a request. A larger context could hold this as one of its fields.
    type CTX = RequestInfo;

    fn new_ctx(&self) -> RequestInfo {
        RequestInfo::default()
    }

    async fn upstream_peer(
        &self,
        session: &mut Session,
        info: &mut RequestInfo,
    ) -> pingora::Result<Box<HttpPeer>> {
        if session.req_header().uri.path() == "/order" {
            // `"web"` is the value of the counter's one label, `channel`.
            self.orders.inc(["web"]);
        }
        let plan = if session.get_header("cookie").is_some() { "member" } else { "guest" };
        info.set_variable("plan", plan);

        let use_tls = false;
        let tls_server_name = String::new();
        Ok(Box::new(HttpPeer::new(self.upstream, use_tls, tls_server_name)))
    }
}

/// Builds the proxy. This runs once for each thread that serves requests, and in the master whenever it loads
/// the conf.
fn build_proxy(metrics: &Metrics, plugin: &Plugin) -> Result<Metered<Shop>, Box<dyn Error + Send + Sync>> {
    let Ok(upstream) = std::env::var("UPSTREAM") else {
        return Err("set UPSTREAM to an address and port".into());
    };
    let orders = metrics.counter(Spec::new("orders_total").help("Orders.").labels(["channel"]))?;
    let shop = Shop { upstream: upstream.parse()?, orders };
    // `wrap` adds the conf's metrics to the proxy. `traced_in` takes a function that finds the `RequestInfo`
    // in the proxy's per-request context. Here the context is the `RequestInfo` itself.
    Ok(plugin.wrap(shop).traced_in(|context| context))
}

fn main() -> ExitCode {
    Program::new(build_proxy).variable("plan").main()
}
