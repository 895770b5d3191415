//! TLS, HTTP/2, WebSockets and gRPC, with other people's clients.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use shmeter_test_kit::*;

use crate::harness::*;

const BODIES: &str = "counter calls_total { label protocol $server_protocol; label scheme $scheme; }
    counter received_total { value $body_bytes_received; }
    counter sent_total { value $body_bytes_sent; }";

/// A server with TLS on 18443, and HTTP/2 in the clear on 18444.
fn secure_server(sandbox: &Sandbox, locations: &str) -> String {
    sandbox.create_certificate("a", "a.test");
    format!(
        "server {{
            listen @:18443 ssl http2; listen @:18444 http2; server_name a.test;
            ssl_certificate a.pem; ssl_certificate_key a.key; {locations}
        }}"
    )
}

#[test]
fn curl_is_counted_to_the_byte_over_each_protocol() {
    let sandbox = Sandbox::new();
    let http = secure_server(&sandbox, "location / { proxy_pass http://app; }");
    let _instance = sandbox.start(TestConf { metrics: BODIES, http: &http, ..DEFAULT_CONF });
    sandbox.write("body", &"x".repeat(50_000));
    let (mut calls, mut whole_out, mut bodies_out) = (0, 0.0, 0.0);
    for (flag, url, labels) in [
        ("--http1.1", "http://a.test:18444", r#"protocol="HTTP/1.1",scheme="http""#),
        ("--http1.1", "https://a.test:18443", r#"protocol="HTTP/1.1",scheme="https""#),
        ("--http2-prior-knowledge", "http://a.test:18444", r#"protocol="HTTP/2.0",scheme="http""#),
        ("--http2", "https://a.test:18443", r#"protocol="HTTP/2.0",scheme="https""#),
    ] {
        let (url, sizes) = (format!("{url}/echo"), "%{size_header} %{size_download}");
        let said =
            stdout_of(&mut sandbox.curl(&[flag, "--data-binary", "@body", "-o", "reply", "-w", sizes, &url]));
        let [head, body] = [0, 1].map(|at| said.split(' ').nth(at).unwrap().parse::<f64>().unwrap());
        assert!(std::fs::read_to_string(sandbox.path("reply")).unwrap().ends_with(&"x".repeat(50_000)));
        // For HTTP/2, curl counts a status line that is shorter than that of HTTP/1.1.
        let line = if flag == "--http1.1" { 0 } else { ".1".len() + "Whatever".len() };
        (calls, whole_out, bodies_out) =
            (calls + 1, whole_out + head + body + line as f64, bodies_out + body);
        sandbox.expect(&format!("calls_total{{{labels}}}"), 1);
        sandbox.expect("received_total", calls * 50_000);
        sandbox.expect("sent_total", bodies_out);
        assert_eq!(sandbox.scrape().sum("shmeter_http_response_bytes_total"), whole_out, "{labels}");
    }
    sandbox.expect("shmeter_http_requests_total{host=\"a.test\"", 4);
    sandbox.expect("shmeter_http_connections{state=\"writing\"}", 0);
}

#[test]
fn each_server_name_has_its_certificate_and_a_reload_reads_them_again() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("b", "*.b.test");
    let http = secure_server(&sandbox, "location / { return 200 \"a $ssl_protocol\"; }")
        + "server {
            listen @:18443 ssl http2; server_name *.b.test; ssl_certificate b.pem; ssl_certificate_key b.key;
            location / { return 200 b; }
        }";
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });
    let works =
        |host: &str| sandbox.curl(&[&format!("https://{host}:18443")]).output().unwrap().status.success();
    assert_eq!(stdout_of(&mut sandbox.curl(&["https://a.test:18443"])), "a TLSv1.3");
    assert_eq!(stdout_of(&mut sandbox.curl(&["--tls-max", "1.2", "https://a.test:18443"])), "a TLSv1.2");
    assert_eq!(stdout_of(&mut sandbox.curl(&["https://x.b.test:18443"])), "b");
    assert!(!works("c.test"));

    sandbox.create_certificate("a", "c.test");
    sandbox.run(&["-s", "reload"]);
    wait_until("the default server has its new certificate", || works("c.test") && !works("a.test"));
    std::fs::copy(sandbox.path("b.key"), sandbox.path("a.key")).unwrap();
    assert_contains(&sandbox.refusal(&["-t"]), "a.key");
}

#[test]
fn an_upstream_over_tls_is_checked_unless_the_conf_says_not_to() {
    let sandbox = Sandbox::new();
    let http = secure_server(&sandbox, "location / { return 200 \"$scheme $server_protocol\"; }");
    let server = "proxy_ssl_verify on; proxy_ssl_name a.test;
        location /good { proxy_pass https://@:18443; proxy_ssl_trusted_certificate ca.pem; }
        location /h2 { proxy_pass https://@:18443; proxy_ssl_trusted_certificate ca.pem; proxy_http_version 2; }
        location /name { proxy_pass https://@:18443; proxy_ssl_trusted_certificate ca.pem; proxy_ssl_name b.test; }
        location /root { proxy_pass https://@:18443; }
        location /any { proxy_pass https://@:18443; proxy_ssl_verify off; }";
    let _instance = sandbox.start(TestConf { writers: 1, http: &http, server, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/good").text(), "https HTTP/1.1");
    assert_eq!(sandbox.get("/h2").text(), "https HTTP/2.0");
    assert_eq!(sandbox.get("/any").status, 200);
    // The connections that are kept from above must not stand in for a check.
    assert_eq!([sandbox.get("/name").status, sandbox.get("/root").status], [502, 502]);
    assert_contains(&sandbox.log(), "TLS fails");
}

#[test]
fn a_websocket_is_a_101_with_its_bytes_and_no_duration() {
    let sandbox = Sandbox::new();
    let http = secure_server(&sandbox, "location / { proxy_pass http://@:18082; }");
    let _instance = sandbox.start(TestConf { metrics: BODIES, http: &http, ..DEFAULT_CONF });
    stdout_of(&mut sandbox.python("websocket_echo.py", "websockets", "python3-websockets"));
    let scrape = sandbox
        .expect(r#"shmeter_http_requests_total{host="a.test",route="/",method="GET",status="101"}"#, 1);
    assert_eq!(scrape.sum("shmeter_http_request_duration_seconds_count"), 0.0);
    assert_eq!(scrape.sum("shmeter_upstream_duration_seconds_count"), 0.0);
    // A frame has a head of 4 bytes and one that closes has 4 in all. A client's have a mask of 4 more.
    sandbox.expect("sent_total", 100 * 1004 + 4);
    sandbox.expect("received_total", 100 * 1008 + 8);
}

#[test]
fn grpc_calls_are_counted_by_their_status() {
    let sandbox = Sandbox::new();
    let http =
        secure_server(&sandbox, "proxy_set_header Connection keep-alive; location / { grpc_pass @:18082; }");
    let metrics = format!("{BODIES} counter grpc_total {{ label method $uri; label code $grpc_status; }}");
    let _instance = sandbox.start(TestConf { metrics: &metrics, http: &http, ..DEFAULT_CONF });
    stdout_of(&mut sandbox.python("grpc_calls.py", "grpc", "python3-grpcio"));
    let scrape = sandbox.expect("grpc_total", 26);
    for (method, code, calls) in
        [("Echo", 0, 20.0), ("Chat", 0, 2.0), ("Refuse", 5, 2.0), ("GiveUp", 15, 2.0)]
    {
        assert_eq!(scrape.get(&format!("grpc_total{{method=\"/test/{method}\",code=\"{code}\"}}")), calls);
    }
    // Each message follows a head of 5 bytes.
    sandbox.expect("received_total", 2 * 62 * 105);
    sandbox.expect("sent_total", 2 * 61 * 105);
}

#[test]
fn a_gigabyte_passes_each_way_in_flat_memory() {
    const SIZE: u32 = 1 << 30;
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let upstream = std::thread::spawn(move || {
        for stream in listener.incoming().take(2) {
            let mut stream = BufReader::with_capacity(1 << 16, stream.unwrap());
            read_head(&mut stream).unwrap();
            assert_eq!(
                io::copy(&mut (&mut stream).take(SIZE.into()), &mut io::sink()).unwrap(),
                u64::from(SIZE)
            );
            write!(
                stream.get_mut(),
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {SIZE}\r\n\r\n"
            )
            .unwrap();
            (0..SIZE >> 16).for_each(|_| stream.get_mut().write_all(&[0; 1 << 16]).unwrap());
        }
    });
    let http = secure_server(&sandbox, "client_max_body_size 0; location / { proxy_pass http://@:18082; }");
    let _instance = sandbox.start(TestConf { writers: 1, metrics: BODIES, http: &http, ..DEFAULT_CONF });
    std::fs::File::create(sandbox.path("body")).unwrap().set_len(SIZE.into()).unwrap();
    let writer = sandbox.workers("writer")[0];
    let before = private_memory(writer);
    for (flag, url) in [("--http1.1", "http://a.test:18444/"), ("--http2", "https://a.test:18443/")] {
        let mut curl = sandbox.curl(&[flag, "-f", "-T", "body", url]);
        let mut curl = KillOnDrop::spawn(curl.stdout(Stdio::null()));
        while curl.try_wait().unwrap().is_none() {
            assert!(
                private_memory(writer) < before + (32 << 20),
                "{flag}: {} from {before}",
                private_memory(writer)
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        assert!(curl.wait().unwrap().success());
    }
    upstream.join().unwrap();
    sandbox.expect("received_total", 2 * SIZE);
    sandbox.expect("sent_total", 2 * SIZE);
}

#[test]
fn an_upload_of_unknown_length_over_http2_ends_once() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let http = secure_server(&sandbox, "location / { proxy_pass http://@:18082; proxy_http_version 1.0; }");
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });
    let mut curl = sandbox.curl(&["--http2", "-f", "-T", "-", "https://a.test:18443/"]);
    let mut curl = KillOnDrop::spawn(curl.stdin(Stdio::piped()));
    curl.stdin.as_mut().unwrap().write_all(b"abc").unwrap();
    let mut stream = BufReader::new(listener.accept().unwrap().0);
    assert!(read_head(&mut stream).unwrap().starts_with(b"PUT / HTTP/1.1"));
    drop(curl.stdin.take());
    assert_eq!(read_head(&mut stream).unwrap(), b"3\r\nabc\r\n0\r\n\r\n");
    stream.get_mut().write_all(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n").unwrap();
    assert!(curl.wait().unwrap().success());
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}
