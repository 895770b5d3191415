//! `proxy_next_upstream`, the ways to choose a server, the limits on connections, and servers on Unix sockets.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use shmeter_test_kit::{Client, wait_until};

use crate::harness::*;

fn start<'a>(sandbox: &'a Sandbox, http: &str, server: &str) -> Instance<'a> {
    sandbox.start(TestConf { http, server, writers: 1, ..DEFAULT_CONF })
}

#[test]
fn the_next_server_is_tried_in_the_same_cases_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = "
        upstream refusing { server @:1 max_fails=0; server @:18091 backup; }
        upstream busy { server unix:FOLDER/PORT.sock max_fails=0; server @:18091 backup; }
        upstream only_busy { server unix:FOLDER/PORT.sock; server @:18091 down; }
        server { listen unix:FOLDER/PORT.sock; return 503; }
        server {
            listen @:PORT;
            location /default { proxy_pass http://refusing; }
            location /off { proxy_pass http://refusing; proxy_next_upstream off; }
            location /timeout { proxy_pass http://refusing; proxy_next_upstream timeout; }
            location /unlisted { proxy_pass http://busy; proxy_next_upstream error http_500; }
            location /listed { proxy_pass http://busy; proxy_next_upstream http_503; }
            location /any { proxy_pass http://busy; proxy_next_upstream http_503 non_idempotent; }
            location /once { proxy_pass http://busy; proxy_next_upstream http_503; proxy_next_upstream_tries 1; }
            location /last { proxy_pass http://only_busy; proxy_next_upstream http_503; }
        }";
    let proxies = SideBySide::start(&sandbox, &http.replace("FOLDER", &sandbox.folder().to_string_lossy()));
    for path in ["default", "off", "timeout", "unlisted", "listed", "any", "once", "last"] {
        for method in ["GET", "POST"] {
            let request = format!("{method} /{path} HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi");
            let outcomes = proxies.send(request.as_bytes());
            assert_eq!(outcomes.shmeter[0], outcomes.nginx[0], "{method} /{path}");
        }
    }
}

#[test]
fn a_streamed_post_reaches_the_next_server_whole() {
    let sandbox = Sandbox::new();
    let http = "
        upstream pair { server @:18082; server @:18083 backup; }
        server { listen @:18082; return 503; }
        server { listen @:18083; location / { proxy_pass http://app; add_header X-Length $content_length; } }";
    let server = "location /post { proxy_pass http://pair; proxy_next_upstream http_503 non_idempotent; }";
    let _instance = start(&sandbox, http, server);
    let response = sandbox.client().request("POST", "/post", &[], &[b'a'; 30_000]);
    assert_eq!(response.status, 200);
    // The last server answers only once it has read that many bytes.
    assert_eq!(response.header("x-length").unwrap(), "30000");
}

#[test]
fn ip_hash_sends_each_client_to_the_same_server_as_nginx() {
    let sandbox = Sandbox::new();
    let http = "
        upstream sticky { ip_hash; server @:18092 weight=2; server @:1 down; server @:18091; }
        server { listen @:PORT; set_real_ip_from 127.0.0.0/8; location / { proxy_pass http://sticky; } }";
    let proxies = SideBySide::start(&sandbox, http);
    for client in (0..20).flat_map(|number| [format!("10.{number}.7.1"), format!("2001:db8::{number}")]) {
        let outcomes =
            proxies.send(format!("GET / HTTP/1.1\r\nHost: a\r\nX-Real-IP: {client}\r\n\r\n").as_bytes());
        assert_eq!(outcomes.shmeter[0], outcomes.nginx[0], "{client}");
    }
}

/// Sends a request that `listener` begins to answer and never finishes. Returns both ends.
fn hold_request(sandbox: &Sandbox, listener: &TcpListener, path: &str) -> (Client, TcpStream) {
    let mut client = sandbox.client().start_get(path);
    let (mut stream, _) = listener.accept().unwrap();
    BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na").unwrap();
    client.try_receive_head().unwrap();
    (client, stream)
}

#[test]
fn a_response_that_is_still_arriving_counts_for_least_conn_and_max_conns() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let http = "
        upstream least { least_conn; server @:18082; server @:18081; }
        upstream limited { server @:18082 max_conns=1; }";
    let server = "
        proxy_read_timeout 10s;
        location /least { proxy_pass http://least; }
        location /limited { proxy_pass http://limited; add_header X-Error $upstream_addr always; }";
    let _instance = start(&sandbox, http, server);
    let _held = hold_request(&sandbox, &listener, "/least");
    for _ in 0..4 {
        assert_eq!(sandbox.get("/least").status, 200);
    }

    let held = hold_request(&sandbox, &listener, "/limited");
    assert_eq!(sandbox.get("/limited").status, 502);
    drop((held, listener));
    wait_until("the server is tried again", || {
        sandbox.get("/limited").header("x-error").is_some_and(|address| address.ends_with(":18082"))
    });
}

#[test]
fn random_and_a_consistent_hash_use_every_server_that_is_up() {
    let sandbox = Sandbox::new();
    let http = "
        upstream one { random; server unix:a.sock; server unix:b.sock; server @:1 down; }
        upstream two { random two least_conn; server unix:a.sock; server unix:b.sock; server @:1 down; }
        upstream ring { hash $args consistent; server unix:a.sock; server unix:b.sock; }
        server { listen unix:a.sock; return 200 a; }
        server { listen unix:b.sock; return 200 b; }";
    let server = "
        location /one { proxy_pass http://one; }
        location /two { proxy_pass http://two; }
        location /ring { proxy_pass http://ring; }";
    let _instance = start(&sandbox, http, server);
    let mut client = sandbox.client();
    for path in ["one", "two", "ring"] {
        let answers: BTreeSet<String> =
            (0..50).map(|key| client.get(&format!("/{path}?{key}")).text().to_string()).collect();
        assert_eq!(Vec::from_iter(answers), ["a", "b"], "{path}");
    }
}

#[test]
fn a_connection_is_replaced_after_keepalive_requests() {
    let sandbox = Sandbox::new();
    let http = "
        upstream short { server @:18082; keepalive 4; keepalive_requests 2; keepalive_time 1h; keepalive_timeout 5m; }
        upstream never { server @:18082; keepalive_timeout 0; }
        server { listen @:18082 http2; return 200 $connection_requests; }";
    let server = "
        location /1 { proxy_pass http://short; }
        location /2 { proxy_pass http://short; proxy_http_version 2; }
        location /never { proxy_pass http://never; }";
    let _instance = start(&sandbox, http, server);
    let mut client = sandbox.client();
    for (path, expected) in [("/1", "12121"), ("/2", "12121"), ("/never", "11111")] {
        let counts: String = (0..5).map(|_| client.get(path).text().to_string()).collect();
        assert_eq!(counts, expected, "{path}");
    }
}

#[test]
fn proxy_pass_reaches_a_unix_socket_as_localhost() {
    let sandbox = Sandbox::new();
    let http = r#"server { listen unix:app.sock; return 200 "$http_host $uri"; }"#;
    let server = "
        location /whole { proxy_pass http://unix:app.sock; add_header X-Server $upstream_addr; }
        location /variable { proxy_pass http://unix:app.sock:/$arg_path; }
        location /chosen { proxy_pass http://unix:$arg_socket; }
        location /app/ { proxy_pass http://unix:app.sock:/v1/; }";
    let _instance = start(&sandbox, http, server);
    let response = sandbox.get("/whole");
    assert_eq!(response.text(), "localhost /whole");
    assert!(response.header("x-server").unwrap().starts_with("unix:/"));
    assert_eq!(sandbox.get("/app/a").text(), "localhost /v1/a");
    assert_eq!(sandbox.get("/variable?path=b").text(), "localhost /b");
    assert_eq!(sandbox.get("/chosen?socket=other.sock").status, 500);
}
