//! A Pingora proxy that does nothing but pass, with the settings that make it fastest.

use std::net::SocketAddr;

use async_trait::async_trait;
use pingora::modules::http::HttpModules;
use pingora::prelude::*;
use pingora::server::configuration::ServerConf;

/// Holds the address to listen on, and the upstream's.
pub const CHILD: &str = "BARE_PINGORA";

struct Bare(SocketAddr);

#[async_trait]
impl ProxyHttp for Bare {
    type CTX = ();

    fn new_ctx(&self) {}

    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> {
        Ok(Box::new(HttpPeer::new(self.0, false, String::new())))
    }
}

pub fn run_if_child() {
    let Ok(addresses) = std::env::var(CHILD) else { return };
    let (listen, upstream) = addresses.split_once(' ').unwrap();
    let settings = ServerConf { threads: 1, work_stealing: false, ..ServerConf::default() };
    let mut server = Server::new_with_opt_and_conf(None, settings);
    let mut proxy = http_proxy_service(&server.configuration, Bare(upstream.parse().unwrap()));
    proxy.add_tcp(listen);
    server.add_service(proxy);
    server.run_forever()
}
