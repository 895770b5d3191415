//! A proxy with bugs, which shows how shmeter's master deals with a writer that panics or hangs.
//!
//! ```sh
//! UPSTREAM=127.0.0.1:8081 cargo run --example faulty -- -c conf/shmeter.conf
//! ```
//!
//! A request for `/panic` panics, and one for `/hang` blocks its thread for good. Any other request goes to
//! the address in `UPSTREAM`. Watch the log, and `shmeter_worker_faults_total`.

use std::net::SocketAddr;
use std::process::ExitCode;

use async_trait::async_trait;
use pingora::proxy::{ProxyHttp, Session};
use pingora::upstreams::peer::HttpPeer;
use shmeter_proxy::Program;

struct Faulty {
    upstream: SocketAddr,
}

#[async_trait]
impl ProxyHttp for Faulty {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn upstream_peer(&self, session: &mut Session, _: &mut ()) -> pingora::Result<Box<HttpPeer>> {
        match session.req_header().uri.path() {
            "/panic" => panic!("a bug in the proxy"),
            "/hang" => loop {
                std::thread::park();
            },
            _ => {}
        }
        let use_tls = false;
        let tls_server_name = String::new();
        Ok(Box::new(HttpPeer::new(self.upstream, use_tls, tls_server_name)))
    }
}

fn main() -> ExitCode {
    let program = Program::new(|_metrics, plugin| {
        let Ok(upstream) = std::env::var("UPSTREAM") else {
            return Err("set UPSTREAM to an address and port".into());
        };
        Ok(plugin.wrap(Faulty { upstream: upstream.parse()? }))
    });
    program.main()
}
