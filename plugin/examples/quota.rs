//! A Pingora server of your own that enforces a monthly quota.
//!
//! ```sh
//! cargo run -p shmeter-pingora --example quota -- plugin/examples/quota.conf 127.0.0.1:8080 127.0.0.1:8081
//! curl -i -H 'X-Api-Key: key-of-acme' 127.0.0.1:8080
//! ```
//!
//! The server listens on the first address, and passes requests to the second. The conf says who the tenant is and
//! what its limit is, so the fourth `curl` gets 429.

use std::error::Error;
use std::net::SocketAddr;

use async_trait::async_trait;
use pingora::prelude::*;
use shmeter_pingora::{Conf, Embedded, Plugin, RequestInfo};

struct Gateway {
    upstream: SocketAddr,
    plugin: Plugin,
}

#[async_trait]
impl ProxyHttp for Gateway {
    type CTX = RequestInfo;

    fn new_ctx(&self) -> RequestInfo {
        RequestInfo::default()
    }

    async fn request_filter(&self, session: &mut Session, info: &mut RequestInfo) -> Result<bool> {
        // A proxy with authentication of its own would first name the tenant with `info.set_variable`.
        self.plugin.enforce_quota(session, info, &["calls"]).await
    }

    async fn upstream_peer(&self, _session: &mut Session, _info: &mut RequestInfo) -> Result<Box<HttpPeer>> {
        let use_tls = false;
        let tls_server_name = String::new();
        Ok(Box::new(HttpPeer::new(self.upstream, use_tls, tls_server_name)))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().collect();
    let [_, conf_path, listen_address, upstream_address] = &args[..] else {
        return Err("give a conf, an address to listen on, and the upstream's address".into());
    };
    let mut server = Server::new(None)?;
    server.bootstrap();

    let shmeter = Embedded::open(Conf::load(conf_path)?)?;
    let gateway = Gateway { upstream: upstream_address.parse()?, plugin: shmeter.plugin().clone() };
    // `traced_in` gives shmeter the same `RequestInfo` that `enforce_quota` has written to.
    let metered_gateway = shmeter.plugin().wrap(gateway).traced_in(|context| context);
    let mut proxy_service = metered_gateway.into_service(&server.configuration);
    proxy_service.add_tcp(listen_address);
    server.add_service(proxy_service);
    server.add_service(shmeter.reader());
    server.run_forever()
}
