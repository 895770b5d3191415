//! Which of an upstream's servers gets a request.

use std::collections::HashMap;

use shmeter_test_kit::*;

use crate::harness::*;

const SHOW: &str = "add_header Chosen $upstream_addr always;
    location /pool/ { proxy_pass http://pool; }";

/// The port of the server that answers.
#[track_caller]
fn chosen(sandbox: &Sandbox, target: &str) -> u16 {
    let response = sandbox.get(target);
    assert_eq!(response.status, 200);
    response.header("Chosen").unwrap().rsplit(':').next().unwrap().parse().unwrap()
}

fn start<'a>(sandbox: &'a Sandbox, pool: &str) -> Instance<'a> {
    sandbox.start(TestConf {
        writers: 1,
        http: &format!("upstream pool {{ {pool} }}"),
        server: SHOW,
        ..DEFAULT_CONF
    })
}

fn up(sandbox: &Sandbox, port: u16) -> String {
    format!("shmeter_upstream_server_up{{upstream=\"pool\",server=\"{}\"}}", sandbox.address(port))
}

#[test]
fn weights_share_the_requests_and_a_backup_waits_until_the_rest_fail() {
    let sandbox = Sandbox::new();
    let _servers = [18082, 18083, 18084].map(|port| MockUpstream::start(sandbox.address(port)));
    let instance = start(
        &sandbox,
        "server @:18081 weight=3; server @:18082; server @:18083 backup; server @:18084 down;",
    );
    let ports: Vec<u16> = (0..40).map(|_| chosen(&sandbox, "/pool/")).collect();
    assert_eq!([18081, 18082].map(|port| ports.iter().filter(|&&each| each == port).count()), [30, 10]);
    instance.quit();

    let _instance = start(&sandbox, "server @:18085 fail_timeout=1h; server @:18083 backup;");
    assert!((0..5).all(|_| chosen(&sandbox, "/pool/") == 18083));
    let tries =
        format!("shmeter_upstream_requests_total{{upstream=\"pool\",server=\"{}\"", sandbox.address(18085));
    assert_eq!(sandbox.expect(&tries, 1).get(&up(&sandbox, 18085)), 0.0);
}

#[test]
fn a_consistent_hash_moves_only_the_keys_of_a_server_that_leaves() {
    let sandbox = Sandbox::new();
    let _servers = [18082, 18083].map(|port| MockUpstream::start(sandbox.address(port)));
    let places = |servers: &str| -> HashMap<u32, u16> {
        let instance = start(&sandbox, &format!("hash $arg_key consistent; {servers}"));
        let places = (0..100).map(|key| (key, chosen(&sandbox, &format!("/pool/?key={key}")))).collect();
        instance.quit();
        places
    };
    let before = places("server @:18081; server @:18082; server @:18083;");
    let after = places("server @:18082; server @:18081;");
    assert!([18081, 18082, 18083].iter().all(|port| before.values().any(|each| each == port)));
    assert!(before.iter().all(|(key, &port)| port == 18083 || after[key] == port));
}

#[test]
fn requests_with_an_empty_hash_key_are_taken_in_turn() {
    let sandbox = Sandbox::new();
    let _second = MockUpstream::start(sandbox.address(18082));
    let _instance = start(&sandbox, "hash $arg_key consistent; server @:18081; server @:18082;");
    assert_ne!(chosen(&sandbox, "/pool/"), chosen(&sandbox, "/pool/"));
    assert_eq!(chosen(&sandbox, "/pool/?key=a"), chosen(&sandbox, "/pool/?key=a"));
}

#[test]
fn a_health_check_takes_a_server_out_before_a_request_fails_and_brings_it_back() {
    let sandbox = Sandbox::new();
    let _instance =
        start(&sandbox, "server @:18081; server @:18082; health_check uri=/health interval=100ms;");
    wait_until("the check fails", || sandbox.log().contains("fails its health check"));
    sandbox.expect(&up(&sandbox, 18082), 0);
    assert!((0..6).all(|_| chosen(&sandbox, "/pool/") == 18081));
    sandbox.expect("shmeter_http_requests_total", 6);
    sandbox.expect("shmeter_upstream_requests_total", 6);

    let _late = MockUpstream::start(sandbox.address(18082));
    sandbox.expect(&up(&sandbox, 18082), 1);
    assert!((0..2).any(|_| chosen(&sandbox, "/pool/") == 18082));
}

#[test]
fn only_an_idempotent_request_is_sent_to_a_second_server() {
    let sandbox = Sandbox::new();
    let _second = MockUpstream::start(sandbox.address(18082));
    let _instance = start(&sandbox, "server @:18081 max_fails=0; server @:18082 max_fails=0;");
    let mut tries = 0;
    for (method, more) in [("POST", 1), ("PATCH", 1), ("PUT", 2), ("GET", 2)] {
        assert_eq!(sandbox.client().request(method, "/pool/drop", &[], b"body").status, 502);
        tries += more;
        sandbox.expect("shmeter_upstream_requests_total", tries);
    }
}

#[test]
fn a_name_is_resolved_again() {
    let (sandbox, other) = (Sandbox::new(), Sandbox::new());
    let wrapper = glob::glob("/usr/lib/*/libnss_wrapper.so").unwrap().flatten().next();
    let wrapper =
        wrapper.expect("this test needs nss_wrapper: run scripts/test, or apt-get install libnss-wrapper");
    // The wrapper reads the file again when its time is another second.
    let point = |line: String, second: u64| {
        sandbox.write("hosts.new", &line);
        let time = std::time::UNIX_EPOCH + Duration::from_secs(second);
        std::fs::File::open(sandbox.path("hosts.new")).unwrap().set_modified(time).unwrap();
        std::fs::rename(sandbox.path("hosts.new"), sandbox.path("hosts")).unwrap();
    };
    point(format!("{} localhost\n", sandbox.ip), 1);
    sandbox.configure(TestConf {
        writers: 1,
        http: "upstream pool { server localhost:18081; }",
        server: SHOW,
        ..DEFAULT_CONF
    });
    let mut command = sandbox.command(&[]);
    command.env("LD_PRELOAD", wrapper).env("NSS_WRAPPER_HOSTS", sandbox.path("hosts"));
    let _instance = Instance::start(&sandbox, command);
    let goes_to = |place: &Sandbox| {
        sandbox.get("/pool/").header("Chosen") == Some(&place.address(UPSTREAM_PORT).to_string())
    };
    assert!(goes_to(&sandbox));
    point(format!("{} localhost\n", other.ip), 2);
    wait_until("it follows the name", || goes_to(&other));
    wait_until("the old address has no series", || {
        sandbox.scrape().with_prefix(&up(&sandbox, UPSTREAM_PORT)).is_empty()
    });
}

#[test]
fn a_client_that_stalls_its_body_takes_no_server_out() {
    let sandbox = Sandbox::new();
    let _second = MockUpstream::start(sandbox.address(18082));
    let http = "upstream pool { server @:18081; server @:18082; } proxy_read_timeout 2s;";
    let _instance = sandbox.start(TestConf { writers: 1, http, server: SHOW, ..DEFAULT_CONF });
    let stalled = "PUT /pool/ HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\nab";
    assert_eq!(sandbox.client().send(stalled).receive().status, 408);
    assert_ne!(chosen(&sandbox, "/pool/"), chosen(&sandbox, "/pool/"));
}
