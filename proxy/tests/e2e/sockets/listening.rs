//! The options of `listen`, and listening on a Unix socket.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use shmeter_test_kit::Client;

use crate::harness::*;

const UNIX_SERVER: &str = r#"server {
    listen unix:in.sock;
    location / { return 200 "from $remote_addr"; }
    location /allowed { allow unix:; deny all; return 200 allowed; }
    location /denied { deny unix:; return 200 allowed; }
    location /local { allow 127.0.0.0/8; deny all; return 200 allowed; }
    location /real { set_real_ip_from unix:; return 200 "from $remote_addr"; }
}"#;

/// Returns the whole response to a request that comes through the Unix socket.
fn get_through_socket(sandbox: &Sandbox, path: &str) -> String {
    let mut stream = UnixStream::connect(sandbox.path("in.sock")).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nX-Real-IP: 192.0.2.1\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_client_of_a_unix_socket_matches_the_rules_for_unix() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { http: UNIX_SERVER, ..DEFAULT_CONF });
    assert!(get_through_socket(&sandbox, "/").ends_with("from unix:"));
    assert!(get_through_socket(&sandbox, "/allowed").ends_with("allowed"));
    assert!(get_through_socket(&sandbox, "/denied").contains(" 403 "));
    assert!(get_through_socket(&sandbox, "/local").contains(" 403 "));
    assert!(get_through_socket(&sandbox, "/real").ends_with("from 192.0.2.1"));
}

#[test]
fn a_unix_socket_survives_a_crash_a_reload_and_an_upgrade_and_is_removed_at_shutdown() {
    let sandbox = Sandbox::new();
    let conf = TestConf { http: UNIX_SERVER, writers: 1, ..DEFAULT_CONF };
    sandbox.start(conf).crash();
    let instance = sandbox.start(conf);
    sandbox.reload(conf);
    assert!(get_through_socket(&sandbox, "/").ends_with("from unix:"));
    sandbox.run(&["-s", "upgrade"]);
    assert!(get_through_socket(&sandbox, "/").ends_with("from unix:"));
    instance.quit();
    assert!(!sandbox.path("in.sock").exists());
}

#[test]
fn a_server_with_socket_options_is_served() {
    let sandbox = Sandbox::new();
    let http = "
        server { listen @:18082; server_name first; return 200 first; }
        server {
            listen @:18082 default bind deferred reuseport backlog=64 rcvbuf=64k sndbuf=64k so_keepalive=30m::10;
            return 200 second;
        }";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    assert_eq!(Client::new(sandbox.address(18082)).get("/").text(), "second");
}
