//! A Pingora proxy that does nothing but pass requests on, with the settings that make it fastest.
//!
//! Pingora is a library, so the benchmark runs its own program a second time to be this proxy. Environment
//! variables tell that second process to act as the proxy, where to listen, and where the upstream is.

use std::env;
use std::net::SocketAddr;
use std::process::Command;

use async_trait::async_trait;
use pingora::modules::http::HttpModules;
use pingora::prelude::{HttpPeer, ProxyHttp, Session, http_proxy_service};
use pingora::server::configuration::ServerConf;

use super::process::{Addresses, Server};

const LISTEN_VARIABLE: &str = "BARE_PINGORA_LISTEN";
const UPSTREAM_VARIABLE: &str = "BARE_PINGORA_UPSTREAM";

/// Starts the proxy in a process of its own.
pub fn start(upstream: SocketAddr) -> Server {
    let addresses = Addresses::free();
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(LISTEN_VARIABLE, addresses.plain.to_string());
    command.env(UPSTREAM_VARIABLE, upstream.to_string());
    // The empty string is the text of the conf file, which this proxy does not read.
    Server::start(command, "", addresses)
}

/// If [`start`] started this process, serves as the proxy and never returns. Otherwise does nothing.
pub fn serve_if_requested() {
    let Ok(listen) = env::var(LISTEN_VARIABLE) else { return };
    let upstream = env::var(UPSTREAM_VARIABLE).unwrap().parse().unwrap();

    let settings = ServerConf { threads: 1, work_stealing: false, ..ServerConf::default() };
    let mut server = pingora::server::Server::new_with_opt_and_conf(None, settings);
    let mut service = http_proxy_service(&server.configuration, PassThrough { upstream });
    service.add_tcp(&listen);
    server.add_service(service);
    server.run_forever()
}

struct PassThrough {
    upstream: SocketAddr,
}

#[async_trait]
impl ProxyHttp for PassThrough {
    type CTX = ();

    fn new_ctx(&self) {}

    /// The default would add a compression module, which costs time even when it is off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> pingora::Result<Box<HttpPeer>> {
        let uses_tls = false;
        Ok(Box::new(HttpPeer::new(self.upstream, uses_tls, String::new())))
    }
}
