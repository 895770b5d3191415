//! Tests of how an instance finds and keeps the files that its Redis URL names for TLS.

use shmeter_test_kit::{Certificates, Redis, Signal, send_signal, wait_until};

use super::tenant_counter::{TENANT_COUNTER, send_requests, stored_total};
use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, assert_contains};

#[test]
fn the_files_are_found_beside_the_conf_or_in_the_working_directory_and_only_the_master_reads_them() {
    let certificates = Certificates::new();
    certificates.self_signed("redis", "-addext subjectAltName=DNS:localhost");
    certificates.signed("client", "redis", "DNS:client");
    let (_redis, port) = Redis::start_with_tls(&certificates.redis_settings("redis", "redis"));

    let sandbox = Sandbox::new();
    let url = format!("rediss://localhost:{port}?ca=redis.pem&cert=client.pem&key=client.key");
    let top = format!("store {{ url {url}; interval 20ms; }}");
    sandbox.configure(TestConf { top: &top, metrics: TENANT_COUNTER, ..DEFAULT_CONF });
    assert_contains(&sandbox.run_failing(&["-t"]), "cannot read the Redis URL's ca");

    // The client's files move to the conf's folder, and the `ca` stays in the working directory.
    let client_files = ["client.pem", "client.key"];
    for name in client_files {
        std::fs::copy(certificates.path(name), sandbox.path(name)).unwrap();
        std::fs::remove_file(certificates.path(name)).unwrap();
    }
    let mut command = sandbox.command(&[]);
    command.current_dir(certificates.path(""));
    let _instance = Instance::start(&sandbox, command);
    send_requests(&sandbox, 3);
    wait_until("the requests are flushed", || stored_total(&sandbox) == Some(3.0));

    for name in client_files {
        std::fs::remove_file(sandbox.path(name)).unwrap();
    }
    send_signal(sandbox.worker_pids("reader")[0], Signal::KILL);
    send_requests(&sandbox, 2);
    wait_until("a new reader flushes", || stored_total(&sandbox) == Some(5.0));
}
