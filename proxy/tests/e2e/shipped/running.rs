//! Running the confs in `conf/` inside a sandbox.
//!
//! *Shipped* here means supplied with the program, not sent to a sink. These helpers put `@` in place of
//! `127.0.0.1`, and `Sandbox::write` turns each `@` into the test's own loopback address.

use super::repository::read_repo_file;
use crate::harness::{Instance, METRICS_PORT, PROXY_PORT, Sandbox};

/// Runs `conf`, the text of one of the files in `conf/`, on the sandbox's address and on `PROXY_PORT` and
/// `METRICS_PORT`, with its pid file and zone in the sandbox's folder. `metrics_port` is the port that the
/// original text names for serving metrics.
pub fn start_shipped_conf<'a>(sandbox: &'a Sandbox, conf: &str, metrics_port: u16) -> Instance<'a> {
    let conf = conf
        .replace("127.0.0.1:8080", &format!("@:{PROXY_PORT}"))
        .replace(&format!("127.0.0.1:{metrics_port}"), &format!("@:{METRICS_PORT}"))
        .replace("127.0.0.1", "@")
        .replace("\nshm_zone ", "\npid test.pid; shm_zone path=test.zone ");
    sandbox.write("test.conf", &conf);
    sandbox.start_configured()
}

/// Runs the demo, `conf/shmeter.conf`. Its series are made to expire after a second, so that the
/// metrics about reclaiming have something to show.
pub fn start_demo(sandbox: &Sandbox) -> Instance<'_> {
    let conf = read_repo_file("conf/shmeter.conf").replace("expire 10m", "expire 1s");
    // The demo serves its metrics on this port.
    start_shipped_conf(sandbox, &conf, 9145)
}
