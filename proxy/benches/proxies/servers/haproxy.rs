//! Starts HAProxy with one thread, as a proxy with no metrics but the counters that it always keeps.

use std::net::SocketAddr;
use std::process::Command;

use super::process::{Addresses, Server};
use super::testbed::Testbed;

/// Starts a proxy that is tuned for CPU time. It logs nothing, shares its connections to the upstream among
/// all clients, and has the kernel move large responses from socket to socket. Its buffers keep their default
/// size, because larger ones make small requests take more CPU time.
pub fn start(testbed: &Testbed, upstream: SocketAddr) -> Server {
    let addresses = Addresses::free();
    let Addresses { plain, tls, metrics, .. } = addresses;
    let certificate = testbed.certificate();
    let conf = format!(
        "global
            nbthread 1
            maxconn 256
        defaults
            mode http
            timeout connect 60s
            timeout client 1h
            timeout server 60s
            http-reuse always
            option splice-response
        listen app
            bind {plain}
            bind {tls} ssl crt {certificate} alpn h2,http/1.1
            server one {upstream}
        frontend metrics
            bind {metrics}
            http-request use-service prometheus-exporter\n"
    );
    let mut command = Command::new("/usr/sbin/haproxy");
    command.args(["-f", "conf"]);
    Server::start(command, &conf, addresses)
        .counting_requests_in(r#"haproxy_backend_http_responses_total{proxy="app",code="2xx"}"#)
}
