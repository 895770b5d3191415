//! A proxy of your own under shmeter's master, with its workers, reloads and commands.
//!
//! ```sh
//! UPSTREAM=127.0.0.1:8081 cargo run --example supervised -- -c proxy/examples/supervised.conf
//! ```

use std::net::SocketAddr;
use std::process::ExitCode;

use async_trait::async_trait;
use pingora::prelude::*;
use shmeter::{Counter, Spec};
use shmeter_proxy::{Program, RequestInfo};

struct Shop {
    upstream: SocketAddr,
    orders: Counter,
}

#[async_trait]
impl ProxyHttp for Shop {
    type CTX = RequestInfo;

    fn new_ctx(&self) -> RequestInfo {
        RequestInfo::default()
    }

    async fn upstream_peer(&self, session: &mut Session, trace: &mut RequestInfo) -> Result<Box<HttpPeer>> {
        if session.req_header().uri.path() == "/order" {
            self.orders.inc(["web"]);
        }
        trace.set_variable("plan", if session.get_header("cookie").is_some() { "member" } else { "guest" });
        Ok(Box::new(HttpPeer::new(self.upstream, false, String::new())))
    }
}

fn main() -> ExitCode {
    let program = Program::new(|metrics, plugin| {
        let upstream = std::env::var("UPSTREAM").or(Err("set UPSTREAM to an address and port"))?.parse()?;
        let orders = metrics.counter(Spec::new("orders_total").help("Orders.").labels(["channel"]))?;
        Ok(plugin.wrap(Shop { upstream, orders }).traced_in(|trace| trace))
    });
    program.variable("plan").main()
}
