//! Which of an upstream's servers gets a request.
//!
//! Each writer has its own place in the round robin, so these tests run a single writer to make the order predictable.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Every sandbox has a mock upstream
//! on port 18081 of that address.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::{Duration, UNIX_EPOCH};

use shmeter_test_kit::{MockUpstream, wait_until};
use socket2::{Domain, Socket, Type};

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, SideBySide, TestConf, UPSTREAM_PORT};

/// A conf that sends `/pool/` to the upstream `pool`, and reports in the header `Chosen` which of
/// its servers answered. Each test defines `pool` in `http`.
const POOL_CONF: TestConf = TestConf {
    writers: 1,
    server: "
        add_header Chosen $upstream_addr always;
        location /pool/ { proxy_pass http://pool; }",
    ..DEFAULT_CONF
};

/// Starts an instance whose `upstream pool` block holds `directives`.
fn start_with_pool<'a>(sandbox: &'a Sandbox, directives: &str) -> Instance<'a> {
    sandbox.start(TestConf { http: &format!("upstream pool {{ {directives} }}"), ..POOL_CONF })
}

/// Sends a request that must succeed, and returns the port of the server that answered.
#[track_caller]
fn chosen_port(sandbox: &Sandbox, target: &str) -> u16 {
    let response = sandbox.get(target);
    assert_eq!(response.status, 200);
    let (_ip, port) = response.header("Chosen").unwrap().rsplit_once(':').unwrap();
    port.parse().unwrap()
}

/// Sends `count` requests, and returns the port of the server that answered each.
fn chosen_ports(sandbox: &Sandbox, count: usize) -> Vec<u16> {
    (0..count).map(|_| chosen_port(sandbox, "/pool/")).collect()
}

/// Returns the series that shows whether the pool's server at `port` is up.
fn server_up_series(sandbox: &Sandbox, port: u16) -> String {
    format!("shmeter_upstream_server_up{{upstream=\"pool\",server=\"{}\"}}", sandbox.address(port))
}

#[test]
fn weights_share_the_requests_and_a_backup_waits_until_the_rest_fail() {
    let sandbox = Sandbox::new();
    let _servers = [18082, 18083, 18084].map(|port| MockUpstream::start(sandbox.address(port)));
    let instance = start_with_pool(
        &sandbox,
        "server @:18081 weight=3; server @:18082; server @:18083 backup; server @:18084 down;",
    );
    let ports = chosen_ports(&sandbox, 40);
    assert_eq!(ports.iter().filter(|&&port| port == 18081).count(), 30);
    assert_eq!(ports.iter().filter(|&&port| port == 18082).count(), 10);
    instance.quit();

    // Nothing listens on 18085. That server is tried once, and then left alone for an hour.
    let _instance = start_with_pool(&sandbox, "server @:18085 fail_timeout=1h; server @:18083 backup;");
    assert_eq!(chosen_ports(&sandbox, 5), [18083; 5]);
    // `wait_for_sum` adds up the series that start with this text. It has no closing brace, so any labels may
    // follow.
    let tries_of_failed_server =
        format!("shmeter_upstream_requests_total{{upstream=\"pool\",server=\"{}\"", sandbox.address(18085));
    let scrape = sandbox.wait_for_sum(&tries_of_failed_server, 1);
    assert_eq!(scrape.get(&server_up_series(&sandbox, 18085)), 0.0);
}

#[test]
fn servers_take_their_turns_in_the_same_order_as_under_nginx() {
    let sandbox = Sandbox::new();
    let http = "
        upstream equal { server @:18091 weight=100; server @:18092 weight=100; }
        upstream unequal { server @:18092 weight=500; server @:1 weight=1000 down; server @:18091 weight=200; }
        server {
            listen @:PORT;
            location /equal { proxy_pass http://equal; }
            location /unequal { proxy_pass http://unequal; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    for target in ["/equal", "/unequal"] {
        for _ in 0..30 {
            let outcomes = proxies.send(format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes());
            assert_eq!(outcomes.shmeter[0], outcomes.nginx[0]);
        }
    }
}

#[test]
fn a_consistent_hash_chooses_the_same_servers_as_nginx_and_a_plain_hash_does_not() {
    let sandbox = Sandbox::new();
    let http = "
        upstream ring { hash $arg_key consistent; server @:18092 weight=2; server @:18091; }
        upstream plain { hash $arg_key; server @:18091; server @:18092; }
        server {
            listen @:PORT;
            location /ring { proxy_pass http://ring; }
            location /plain { proxy_pass http://plain; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    let agrees = |path: &str, key: u32| {
        let outcomes =
            proxies.send(format!("GET {path}?key={key} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes());
        outcomes.shmeter[0] == outcomes.nginx[0]
    };
    assert!((0..50).all(|key| agrees("/ring", key)));
    assert!(!(0..50).all(|key| agrees("/plain", key)));
}

#[test]
fn a_request_to_hundreds_of_heavy_servers_tries_each_once_and_then_none() {
    let sandbox = Sandbox::new();
    // A socket that is bound and does not listen refuses connections, and keeps other programs off its port.
    let sockets: Vec<Socket> =
        (0..400).map(|_| Socket::new(Domain::IPV4, Type::STREAM, None).unwrap()).collect();
    let mut servers = String::new();
    for socket in &sockets {
        socket.bind(&sandbox.address(0).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        servers += &format!("server {address} weight=1000 fail_timeout=1h;");
    }
    let _instance = start_with_pool(&sandbox, &servers);
    for _ in 0..20 {
        assert_eq!(sandbox.get("/pool/").status, 502);
    }
    sandbox.wait_for_sum("shmeter_http_requests_total", 20);
    let scrape = sandbox.wait_for_sum("shmeter_upstream_requests_total", 400);
    assert_eq!(scrape.with_prefix("shmeter_upstream_requests_total").len(), 400);
}

/// Runs an instance with a consistent hash over `servers`, and returns the port chosen for each of 100 keys.
fn ports_by_hash_key(sandbox: &Sandbox, servers: &str) -> HashMap<u32, u16> {
    let instance = start_with_pool(sandbox, &format!("hash $arg_key consistent; {servers}"));
    let ports = (0..100).map(|key| (key, chosen_port(sandbox, &format!("/pool/?key={key}")))).collect();
    instance.quit();
    ports
}

#[test]
fn a_consistent_hash_moves_only_the_keys_of_a_server_that_leaves() {
    let sandbox = Sandbox::new();
    let _servers = [18082, 18083].map(|port| MockUpstream::start(sandbox.address(port)));
    let before = ports_by_hash_key(&sandbox, "server @:18081; server @:18082; server @:18083;");
    // The remaining servers also change places, which must make no difference.
    let after = ports_by_hash_key(&sandbox, "server @:18082; server @:18081;");

    for port in [18081, 18082, 18083] {
        assert!(before.values().any(|&chosen| chosen == port), "no key goes to {port}");
    }
    for (key, port) in before {
        if port != 18083 {
            assert_eq!(after[&key], port, "key {key} has moved");
        }
    }
}

#[test]
fn requests_with_an_empty_hash_key_are_balanced_round_robin() {
    let sandbox = Sandbox::new();
    let _second_server = MockUpstream::start(sandbox.address(18082));
    let _instance = start_with_pool(&sandbox, "hash $arg_key consistent; server @:18081; server @:18082;");
    assert_ne!(chosen_port(&sandbox, "/pool/"), chosen_port(&sandbox, "/pool/"));
    assert_eq!(chosen_port(&sandbox, "/pool/?key=a"), chosen_port(&sandbox, "/pool/?key=a"));
}

#[test]
fn a_health_check_takes_a_server_out_before_a_request_fails_and_brings_it_back() {
    let sandbox = Sandbox::new();
    // At first nothing listens on 18082.
    let _instance =
        start_with_pool(&sandbox, "server @:18081; server @:18082; health_check uri=/health interval=100ms;");
    sandbox.wait_for_log("fails its health check");
    sandbox.wait_for_sum(&server_up_series(&sandbox, 18082), 0);

    // There are as many tries as requests, so none went to the failed server first.
    assert_eq!(chosen_ports(&sandbox, 6), [18081; 6]);
    sandbox.wait_for_sum("shmeter_http_requests_total", 6);
    sandbox.wait_for_sum("shmeter_upstream_requests_total", 6);

    let _second_server = MockUpstream::start(sandbox.address(18082));
    sandbox.wait_for_sum(&server_up_series(&sandbox, 18082), 1);
    assert!(chosen_ports(&sandbox, 2).contains(&18082));
}

/// Replaces the sandbox's `hosts` file with one that resolves `localhost` to `ip`.
///
/// nss_wrapper reads the file again only if its modification time, in whole seconds, has changed. `version`
/// becomes that time, so each call needs a different one.
fn point_localhost_at(sandbox: &Sandbox, ip: Ipv4Addr, version: u64) {
    sandbox.write("hosts.new", &format!("{ip} localhost\n"));
    let file = std::fs::File::open(sandbox.path("hosts.new")).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(version)).unwrap();
    std::fs::rename(sandbox.path("hosts.new"), sandbox.path("hosts")).unwrap();
}

#[test]
fn a_servers_name_is_resolved_again_while_the_proxy_runs() {
    // This library makes a process resolve names from a hosts file of the test's choosing.
    let nss_wrapper = glob::glob("/usr/lib/*/libnss_wrapper.so")
        .unwrap()
        .flatten()
        .next()
        .expect("this test needs nss_wrapper: run scripts/test, or apt-get install libnss-wrapper");
    let sandbox = Sandbox::new();
    // The second sandbox is only there for its upstream server, at another address.
    let other = Sandbox::new();
    point_localhost_at(&sandbox, sandbox.ip, 1);
    sandbox.configure(TestConf { http: "upstream pool { server localhost:18081; }", ..POOL_CONF });
    let mut command = sandbox.command(&[]);
    command.env("LD_PRELOAD", nss_wrapper).env("NSS_WRAPPER_HOSTS", sandbox.path("hosts"));
    let _instance = Instance::start(&sandbox, command);

    let is_proxied_to = |destination: &Sandbox| {
        let expected = destination.address(UPSTREAM_PORT).to_string();
        sandbox.get("/pool/").header("Chosen") == Some(&expected)
    };
    assert!(is_proxied_to(&sandbox));

    point_localhost_at(&sandbox, other.ip, 2);
    wait_until("requests go to the new address", || is_proxied_to(&other));
    wait_until("the old address has no series", || {
        sandbox.scrape().with_prefix(&server_up_series(&sandbox, UPSTREAM_PORT)).is_empty()
    });
}

#[test]
fn a_client_that_stalls_its_body_takes_no_server_out() {
    let sandbox = Sandbox::new();
    let _second_server = MockUpstream::start(sandbox.address(18082));
    let http = "upstream pool { server @:18081; server @:18082; } proxy_read_timeout 2s;";
    let _instance = sandbox.start(TestConf { http, ..POOL_CONF });

    // The server waits for the rest of the body, so the timeout is the client's fault.
    let stalled_request = "PUT /pool/ HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\nab";
    assert_eq!(sandbox.client().send(stalled_request).receive().status, 408);
    // Both servers are still in use, so they alternate.
    assert_ne!(chosen_port(&sandbox, "/pool/"), chosen_port(&sandbox, "/pool/"));
}
