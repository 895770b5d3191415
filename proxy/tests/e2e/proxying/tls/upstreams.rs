//! TLS from the proxy to upstream servers: which certificates it accepts, what it says about the others, and
//! how it resumes sessions.
//!
//! The servers are those of `fixtures/tls_servers.py`, on ports from 18100 up. In the text of a conf, `@`
//! stands for the test's own loopback address.

use std::pin::Pin;

use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod};
use shmeter_test_kit::{KillOnDrop, stdout_of, wait_until};
use tokio_openssl::SslStream;

use super::certificates::{P256, create, create_chain, create_each_kind, create_version_1};
use crate::harness::{DEFAULT_CONF, Instance, Sandbox, SideBySide, TestConf, assert_contains};

const FIRST_PORT: usize = 18100;

/// Starts one server for each of `servers`, which are arguments of `tls_servers.py`.
fn start_servers(sandbox: &Sandbox, servers: &[&str]) -> KillOnDrop {
    let mut python = KillOnDrop::spawn(sandbox.python("tls_servers.py", "ssl", "python3").args(servers));
    wait_until("the TLS servers listen", || {
        assert!(!python.has_exited());
        sandbox.path("listening").exists()
    });
    python
}

/// A server, how a location verifies it, and what comes of that: `ok` or `502`.
struct Case {
    server: String,
    directives: String,
    outcome: &'static str,
}

fn case(server: &str, name: &str, trusted_stem: &str, outcome: &'static str) -> Case {
    let directives = format!("proxy_ssl_name {name}; proxy_ssl_trusted_certificate {trusted_stem}.pem;");
    Case { server: server.into(), directives, outcome }
}

/// Starts the cases' servers, and returns a location for each case, whose path is the case's index.
fn start_cases(sandbox: &Sandbox, cases: &[Case]) -> (KillOnDrop, String) {
    let servers: Vec<&str> = cases.iter().map(|case| case.server.as_str()).collect();
    let mut locations = String::new();
    for (index, Case { directives, .. }) in cases.iter().enumerate() {
        let port = FIRST_PORT + index;
        locations += &format!("location = /{index} {{ proxy_pass https://@:{port}; {directives} }}\n");
    }
    (start_servers(sandbox, &servers), locations)
}

/// Asserts that each case has its outcome, under both nginx and shmeter.
fn assert_same_as_nginx(sandbox: &Sandbox, cases: &[Case]) {
    let (_servers, locations) = start_cases(sandbox, cases);
    let http =
        format!("server {{ listen @:PORT; proxy_ssl_verify on; proxy_http_version 1.1; {locations} }}");
    let proxies = SideBySide::start(sandbox, &http);
    for (index, Case { server, directives, outcome }) in cases.iter().enumerate() {
        let outcomes = proxies.send(format!("GET /{index} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes());
        assert_eq!(outcomes.nginx, [*outcome], "nginx: {server}: {directives}");
        assert_eq!(outcomes.shmeter, [*outcome], "{server}: {directives}");
    }
}

#[test]
fn every_kind_of_certificate_and_cipher_that_nginx_accepts_is_accepted() {
    let sandbox = Sandbox::new();
    let mut cases = Vec::new();
    for stem in create_each_kind(&sandbox) {
        cases.push(case(stem, &format!("{stem}.test"), stem, "ok"));
    }
    for cipher in ["ECDHE-RSA-AES128-SHA", "AES256-SHA"] {
        cases.push(case(&format!("rsa/{cipher}"), "rsa.test", "rsa", "ok"));
    }
    assert_same_as_nginx(&sandbox, &cases);
}

#[test]
fn names_chains_and_dates_are_checked_as_in_nginx() {
    let sandbox = Sandbox::new();
    create(&sandbox, "cn", "cn.test", P256);
    create(&sandbox, "wild", "cn.test", &format!("{P256} -addext subjectAltName=DNS:*.wild.test"));
    create(&sandbox, "ip-cn", "@", P256);
    create_version_1(&sandbox, "expired", "expired.test", "-signkey expired.key -days -1");
    create_chain(&sandbox);
    let with_depth = |depth: u32, outcome| {
        let mut case = case("chain", "chain.test", "root", outcome);
        case.directives += &format!("proxy_ssl_verify_depth {depth};");
        case
    };
    let cases = [
        case("cn", "CN.test:443", "cn", "ok"),
        case("cn", "other.test", "cn", "502"),
        case("cn", "cn.test", "root", "502"),
        case("wild", "a.wild.test", "wild", "ok"),
        case("wild", "a.b.wild.test", "wild", "502"),
        case("wild", "a_b.other.test", "wild", "502"),
        // An alternative name makes the common name count for nothing.
        case("wild", "cn.test", "wild", "502"),
        case("ip-cn", "@", "ip-cn", "ok"),
        case("ip-cn", "@", "root", "502"),
        case("ip-cn", "10.0.0.7", "ip-cn", "502"),
        case("expired", "expired.test", "expired", "502"),
        with_depth(1, "ok"),
        with_depth(0, "502"),
    ];
    assert_same_as_nginx(&sandbox, &cases);
}

#[test]
fn an_address_an_underscore_and_a_trusted_intermediate_are_accepted_too() {
    let sandbox = Sandbox::new();
    create(&sandbox, "ip", "a", &format!("{P256} -addext subjectAltName=IP:@"));
    create(&sandbox, "wild", "a", &format!("{P256} -addext subjectAltName=DNS:*.wild.test"));
    create_chain(&sandbox);
    let cases = [
        case("ip", "''", "ip", "ok"),
        case("wild", "my_app.wild.test", "wild", "ok"),
        case("chain", "chain.test", "middle", "ok"),
    ];
    let (_servers, server) = start_cases(&sandbox, &cases);
    let _instance = sandbox.start(TestConf { server: &server, ..DEFAULT_CONF });
    for (index, case) in cases.iter().enumerate() {
        assert_eq!(sandbox.get(&format!("/{index}")).text(), case.outcome, "{}", case.server);
    }
}

#[test]
fn the_systems_roots_are_trusted_only_if_the_conf_names_none() {
    let sandbox = Sandbox::new();
    create_chain(&sandbox);
    create(&sandbox, "other", "other", P256);
    let _servers = start_servers(&sandbox, &["chain"]);
    let server = "
        proxy_ssl_name chain.test;
        location /system { proxy_pass https://@:18100; }
        location /other { proxy_pass https://@:18100; proxy_ssl_trusted_certificate other.pem; }";
    sandbox.configure(TestConf { writers: 1, server, ..DEFAULT_CONF });
    let mut command = sandbox.command(&[]);
    command.env("SSL_CERT_FILE", sandbox.path("root.pem"));
    let _instance = Instance::start(&sandbox, command);
    assert_eq!(sandbox.get("/system").status, 200);
    assert_eq!(sandbox.get("/other").status, 502);
}

#[test]
fn the_log_says_why_a_handshake_has_failed() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a.test", P256);
    create_version_1(&sandbox, "expired", "expired.test", "-signkey expired.key -days -1");
    let cases = [
        case("a", "b.test", "a", "the certificate is not valid for the name \"b.test\""),
        case("a", "a.test", "expired", "the certificate is not trusted: self-signed certificate"),
        case("expired", "expired.test", "expired", "the certificate is not trusted: certificate has expired"),
    ];
    let (_servers, locations) = start_cases(&sandbox, &cases);
    // The kernel accepts connections for this listener, and nothing ever answers them.
    let _silent = std::net::TcpListener::bind(sandbox.address(18082)).unwrap();
    let server = format!(
        "{locations}
        location /plain {{ proxy_pass https://@:19145; proxy_ssl_verify off; }}
        location /silent {{ proxy_pass https://@:18082; proxy_ssl_verify off; proxy_connect_timeout 1s; }}"
    );
    let _instance = sandbox.start(TestConf { server: &server, ..DEFAULT_CONF });
    for (index, case) in cases.iter().enumerate() {
        assert_eq!(sandbox.get(&format!("/{index}")).status, 502);
        sandbox.wait_for_log(&format!("TLS fails: {}", case.outcome));
    }
    assert_eq!(sandbox.get("/plain").status, 502);
    sandbox.wait_for_log("TLS fails: wrong version number");
    assert_eq!(sandbox.get("/silent").status, 504);
    sandbox.wait_for_log("timed out in the TLS handshake");
}

#[test]
fn a_name_from_the_request_that_is_no_host_name_is_refused_without_blaming_the_server() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "www.a.test", P256);
    let _servers = start_servers(&sandbox, &["a"]);
    let server = "
        location /tls { proxy_pass https://@:18100; proxy_ssl_name $arg_name; proxy_ssl_trusted_certificate a.pem; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/tls?name=www.a.test").status, 200);
    assert_eq!(sandbox.get("/tls?name=.a.test").status, 502);
    sandbox.wait_for_log("proxy_ssl_name is not a host name");
}

#[test]
fn a_close_without_close_notify_ends_a_body_cleanly_unless_it_is_short_of_its_length() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a.test", P256);
    let _servers = start_servers(&sandbox, &["a", "a/HIGH"]);
    let server = "
        proxy_ssl_verify off;
        location /1.3 { proxy_pass https://@:18100; }
        location /1.2 { proxy_pass https://@:18101; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    for version in ["1.3", "1.2"] {
        let curl = |path: &str| sandbox.curl(&[&format!("http://a.test:18080/{version}/{path}")]);
        assert_eq!(stdout_of(&mut curl("")), "ok");
        assert_eq!(stdout_of(&mut curl("large")).len(), 4 << 20);
        assert!(!curl("cut").output().unwrap().status.success());
    }
}

#[test]
fn a_session_is_resumed_only_for_the_same_name_and_verification() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a.test", P256);
    let _servers = start_servers(&sandbox, &["a", "a/HIGH"]);
    let mut server = String::from("proxy_ssl_name $arg_name; proxy_ssl_trusted_certificate a.pem;");
    for port in [18100, 18101] {
        server += &format!(
            "location /{port}/verified {{ proxy_pass https://@:{port}; }}
            location /{port}/unverified {{ proxy_pass https://@:{port}; proxy_ssl_verify off; }}
            location /{port}/off {{ proxy_pass https://@:{port}; proxy_ssl_session_reuse off; }}"
        );
    }
    let _instance = sandbox.start(TestConf { writers: 1, server: &server, ..DEFAULT_CONF });
    for port in [18100, 18101] {
        // The server tells the paths apart by their ends, so the query ends like the path.
        let get =
            |location: &str, name: &str| sandbox.get(&format!("/{port}/{location}?name={name}&/handshake"));
        assert_eq!(get("verified", "a.test").text(), "new a.test");
        for _ in 0..3 {
            assert_eq!(get("verified", "a.test").text(), "resumed a.test");
        }
        assert_eq!(get("off", "a.test").text(), "new a.test");
        assert_eq!(get("unverified", "b.test").text(), "new b.test");
        assert_eq!(get("verified", "b.test").status, 502);
    }
}

/// Serves one HTTP/2 connection with the certificate `a`, and chooses no protocol in the handshake.
fn start_http2_server_without_alpn(sandbox: &Sandbox, port: u16) {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    acceptor.set_certificate_chain_file(sandbox.path("a.pem")).unwrap();
    acceptor.set_private_key_file(sandbox.path("a.key"), SslFiletype::PEM).unwrap();
    let ssl = Ssl::new(acceptor.build().context()).unwrap();
    let listener = std::net::TcpListener::bind(sandbox.address(port)).unwrap();
    listener.set_nonblocking(true).unwrap();

    let serve = async move {
        let (socket, _) = tokio::net::TcpListener::from_std(listener).unwrap().accept().await.unwrap();
        let mut stream = SslStream::new(ssl, socket).unwrap();
        Pin::new(&mut stream).accept().await.unwrap();
        let mut connection = h2::server::handshake(stream).await.unwrap();
        while let Some(Ok((_request, mut responder))) = connection.accept().await {
            responder.send_response(http::Response::new(()), true).unwrap();
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    std::thread::spawn(move || runtime.block_on(serve));
}

#[test]
fn a_server_that_chooses_no_protocol_gets_http2_only_for_a_grpc_call() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a.test", P256);
    let _http1_server = start_servers(&sandbox, &["a"]);
    start_http2_server_without_alpn(&sandbox, 18082);
    let server = "
        proxy_ssl_verify off;
        location /page { proxy_pass https://@:18100; proxy_http_version 2; }
        location /call { grpc_pass grpcs://@:18082; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/page").text(), "ok");
    let call = sandbox.client().request("POST", "/call", &[("Content-Type", b"application/grpc")], b"");
    assert_eq!(call.status, 200);
}

#[test]
fn a_health_check_accepts_and_refuses_the_same_certificates() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a.test", P256);
    create(&sandbox, "b", "b.test", P256);
    let _servers = start_servers(&sandbox, &["a", "b"]);
    let http = "upstream both { server @:18100; server @:18101; health_check interval=1s; }";
    let server = "location /tls { proxy_pass https://both; proxy_ssl_name a.test; proxy_ssl_trusted_certificate a.pem; }";
    let _instance = sandbox.start(TestConf { writers: 1, http, server, ..DEFAULT_CONF });
    sandbox.wait_for_log("18101 fails its health check: TLS fails: the certificate is not");
    assert_eq!(sandbox.get("/tls").text(), "ok");
    assert!(!sandbox.log().contains("18100 fails"));
}

#[test]
fn a_damaged_trusted_certificate_is_an_error_in_the_conf() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a.test", P256);
    let whole = sandbox.read("a.pem");
    let mut lines: Vec<&str> = whole.lines().collect();
    lines.remove(3);
    let not_der = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for text in [&lines.join("\n"), not_der, &whole[..200], ""] {
        sandbox.write("bad.pem", text);
        sandbox.configure(TestConf { server: "proxy_ssl_trusted_certificate bad.pem;", ..DEFAULT_CONF });
        assert_contains(&sandbox.run_failing(&["-t"]), "bad.pem");
    }
}
