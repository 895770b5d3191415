//! The directives that change the request to an upstream, or the connection that carries it.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The upstream `app` answers a path that
//! ends in `/echo` with the request that it got.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;

use shmeter_test_kit::{Client, Response, read_head, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

/// Returns a body of `length` bytes in which no two pieces could be swapped unnoticed.
fn numbered_body(length: usize) -> String {
    (0..length / 8).map(|number| format!("{number:07} ")).collect()
}

fn post_in_chunks(client: &mut Client, target: &str, body: &str) -> Response {
    let head = format!("POST {target} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    client.send(format!("{head}{:x}\r\n{body}\r\n0\r\n\r\n", body.len())).receive()
}

#[test]
fn the_method_the_headers_and_the_body_change_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = r#"
        server {
            listen @:PORT;
            location /no-body { proxy_pass http://@:18081; proxy_pass_request_body off;
                proxy_set_header Content-Length ""; }
            location /no-headers { proxy_pass http://@:18081; proxy_pass_request_headers off; }
            location /method { proxy_pass http://@:18081; proxy_method $arg_method; }
            location /own-body { proxy_pass http://@:18081; proxy_set_body "[$request_body|$arg_method]"; }
            location /buffered { proxy_pass http://@:18081; proxy_set_header X-Body $request_body; }
        }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let bodies =
        ["Content-Length: 3\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n", "\r\n"];
    for path in ["no-body", "no-headers", "method", "own-body", "buffered"] {
        for body in bodies {
            let request = format!("POST /{path}/echo?method=PUT HTTP/1.1\r\nHost: a\r\nX-A: b\r\n{body}");
            let [nginx, shmeter] = proxies.names_and_addresses().map(|(_, address)| {
                let mut client = Client::new(address);
                let received = client.send(&request).receive().text().replace("HTTP/1.0", "HTTP/1.1");
                // The connection is still in step.
                assert_eq!(client.get("/no-body").status, 200);
                let mut lines: Vec<_> = received.lines().map(String::from).collect();
                lines.retain(|line| line != "Connection: close");
                lines.sort();
                lines
            });
            assert_eq!(shmeter, nginx, "{request}");
        }
    }
}

#[test]
fn a_changed_method_leaves_both_connections_in_step() {
    let sandbox = Sandbox::new();
    let server = "location /as { proxy_pass http://app; proxy_method $arg_method; }";
    let _instance = sandbox.start(TestConf { server, writers: 1, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    let long = numbered_body(400_000);
    let head =
        format!("HEAD /as/echo?method=POST HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", long.len());
    assert_eq!(client.send(head + &long).try_receive_head().unwrap().status, 200);
    assert_eq!(client.get("/").text(), "ok");
    assert_eq!(client.get("/as?method=HEAD").text(), "");
    assert_eq!(client.get("/as?method=a(b").status, 500);
}

#[test]
fn a_buffered_body_is_sent_whole_with_its_length_and_can_be_sent_again() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        http: "server { listen @:18444 http2; client_max_body_size 0; location / { proxy_pass http://app; } }",
        server: "
            proxy_request_buffering on;
            location /h2 { proxy_pass http://@:18444; proxy_http_version 2; }
            location /again { proxy_pass http://app/drop?; error_page 502 = (at)other; }
            location (at)other { proxy_pass http://app; }",
        ..DEFAULT_CONF
    });
    for length in [8, 40_000, 900_000] {
        let body = numbered_body(length);
        for target in ["/echo", "/h2/echo", "/again/echo"] {
            let received = post_in_chunks(&mut sandbox.client(), target, &body).text();
            let (head, received_body) = received.split_once("\r\n\r\n").unwrap();
            assert_contains(&head.to_lowercase(), &format!("content-length: {length}"));
            assert!(received_body == body, "{target}, {length}");
        }
    }
    assert_eq!(post_in_chunks(&mut sandbox.client(), "/", &numbered_body((1 << 20) + 8)).status, 413);
}

#[test]
fn with_buffering_off_even_a_short_body_is_passed_on_as_it_arrives() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let server = "proxy_request_buffering off; location /slow { proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    client.send("POST /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nab");
    let mut upstream = BufReader::new(listener.accept().unwrap().0);
    read_head(&mut upstream).unwrap();
    let mut half = [0; 2];
    upstream.read_exact(&mut half).unwrap();
    assert_eq!(&half, b"ab");
    client.send("cd");
    upstream.read_exact(&mut half).unwrap();
    assert_eq!(&half, b"cd");

    for method in ["POST", "PUT"] {
        for length in [8, 40_000, 900_000] {
            let body = numbered_body(length);
            let received = sandbox.client().request(method, "/echo", &[], body.as_bytes()).text();
            assert!(received.ends_with(&format!("\r\n\r\n{body}")), "{method}, {length}");
        }
    }
}

#[test]
fn a_streamed_body_reaches_an_error_page_only_if_it_is_short_or_not_needed() {
    let sandbox = Sandbox::new();
    let server = "
        proxy_intercept_errors on;
        location /named { proxy_pass http://app/status/503?; error_page 503 = (at)other; }
        location /page { proxy_pass http://app/status/503?; error_page 503 = /echo; }
        location (at)other { proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let post =
        |target, length| sandbox.client().request("POST", target, &[], numbered_body(length).as_bytes());
    assert!(post("/named/echo", 40_000).text().ends_with(&numbered_body(40_000)));
    assert_eq!(post("/named/echo", 100_000).status, 502);
    assert!(post("/page", 100_000).text().starts_with("GET /echo"));
}

#[test]
fn a_body_can_be_handed_over_as_a_file() {
    let sandbox = Sandbox::new();
    let server = "
        client_body_temp_path bodies 1 2;
        proxy_pass_request_body off;
        proxy_set_header Reply-X-File $request_body_file;
        location /kept { client_body_in_file_only on; proxy_pass http://app; }
        location /removed { client_body_in_file_only clean; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let file_for =
        |target| sandbox.client().request("PUT", target, &[], b"abc").header("x-file").unwrap().to_owned();
    let kept = file_for("/kept");
    let removed = file_for("/removed");
    wait_until("the file is removed", || !std::fs::exists(&removed).unwrap());
    assert_contains(&kept, "/bodies/");
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "abc");
}

#[test]
fn grpc_has_its_own_settings_and_falls_back_on_the_released_proxy_ones() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        http: "
            server { listen @:18444 http2; return 200 $request_method/$http_x_from; }
            server {
                listen @:18445;
                grpc_set_header X-From grpc;
                location /grpc { proxy_set_header X-From proxy; grpc_pass @:18444; }
                location /variable { grpc_pass grpc://@:$arg_port; }
                location /proxy { proxy_pass http://@:18444; proxy_http_version 2; }
            }",
        server: "proxy_set_header X-From proxy; proxy_method PUT; location /grpc { grpc_pass @:18444; }",
        ..DEFAULT_CONF
    });
    assert_eq!(sandbox.get("/grpc").text(), "GET/proxy");
    let mut client = Client::new(sandbox.address(18445));
    assert_eq!(client.get("/grpc").text(), "GET/grpc");
    assert_eq!(client.get("/variable?port=18444").text(), "GET/grpc");
    assert_eq!(client.get("/proxy").text(), "GET/");
}

#[test]
fn a_connection_comes_from_the_bound_address_and_is_not_shared_with_others() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        http: "server { listen @:18444; return 200 $remote_addr; }",
        server: "location /from { proxy_pass http://@:18444; proxy_bind $arg_ip; proxy_socket_keepalive on; }",
        writers: 1,
        ..DEFAULT_CONF
    });
    let own_ip = sandbox.address(1).ip().to_string();
    let mut client = sandbox.client();
    for ip in [&own_ip, "127.0.0.1", &own_ip] {
        assert_eq!(client.get(&format!("/from?ip={ip}")).text(), ip);
    }
    assert_eq!(client.get("/from").status, 200);
    assert_eq!(client.get("/from?ip=nonsense").status, 500);
}

#[test]
fn a_request_outlives_its_client_only_if_the_conf_says_so() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let server = "
        location /ignored { proxy_pass http://@:18082; proxy_ignore_client_abort on; }
        location /watched { proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { server, writers: 1, ..DEFAULT_CONF });
    let mut connections = ["/ignored", "/watched"].map(|target| {
        let _leaving_client = sandbox.client().start_get(target);
        listener.accept().unwrap().0
    });
    let attempts = |status| {
        let server = sandbox.address(18082);
        format!(
            r#"shmeter_upstream_requests_total{{upstream="{server}",server="{server}",status="{status}"}}"#
        )
    };
    sandbox.wait_for_sum(&attempts("cancelled"), 1);
    connections[0].write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    sandbox.wait_for_sum(&attempts("204"), 1);
}
