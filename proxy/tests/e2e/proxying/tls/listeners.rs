//! TLS from clients to the proxy: the certificates and keys that a listener can have, the resumption of
//! sessions, and handshakes that fail.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. `tls_server_block` returns a server
//! called `a.test`, which listens with TLS on port 18443.

use std::io::{Read, Write};
use std::net::TcpStream;

use shmeter_test_kit::{Client, stdout_of};

use super::certificates::{P256, concatenate, create, create_chain, create_each_kind, openssl};
use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, SideBySide, TestConf, assert_contains};
use crate::proxying::tls_server::tls_server_block;

/// The port on which `SideBySide` runs nginx.
const NGINX_PORT: u16 = 18090;
const TLS_PORT: u16 = 18443;

/// Returns a server for `NAME.test` on the port `PORT`, which answers with its name.
fn server(name: &str, certificate: &str, key: &str) -> String {
    format!(
        "server {{
            listen @:PORT ssl; server_name {name}.test;
            ssl_certificate {certificate}; ssl_certificate_key {key};
            return 200 {name};
        }}"
    )
}

/// Asserts that curl, with `args`, gets an answer from the server `NAME.test` under both nginx and shmeter.
#[track_caller]
fn assert_both_serve(sandbox: &Sandbox, name: &str, args: &[&str]) {
    for port in [NGINX_PORT, PROXY_PORT] {
        assert_eq!(stdout_of(sandbox.curl(args).arg(format!("https://{name}.test:{port}"))), name);
    }
}

#[test]
fn every_kind_of_certificate_and_cipher_that_nginx_serves_is_served() {
    let sandbox = Sandbox::new();
    let stems = create_each_kind(&sandbox);
    let http = stems.map(|stem| server(stem, &format!("{stem}.pem"), &format!("{stem}.key"))).concat();
    let _proxies = SideBySide::start(&sandbox, &http);
    for stem in stems {
        let trusted = format!("{stem}.pem");
        assert_both_serve(&sandbox, stem, &["--cacert", &trusted]);
        assert_both_serve(&sandbox, stem, &["--cacert", &trusted, "--tls-max", "1.2"]);
    }
    for cipher in ["ECDHE-RSA-AES128-SHA", "AES256-SHA"] {
        assert_both_serve(&sandbox, "rsa", &["--cacert", "rsa.pem", "--tls-max", "1.2", "--ciphers", cipher]);
    }
}

#[test]
fn every_layout_of_files_that_nginx_reads_is_read() {
    let sandbox = Sandbox::new();
    create_chain(&sandbox);
    create(&sandbox, "ec", "ec", P256);
    create(&sandbox, "rsa", "rsa", "-newkey rsa:2048");
    openssl(&sandbox, "rsa -traditional -in rsa.key -out pkcs1.key");
    openssl(&sandbox, "ec -in ec.key -out bare.key");
    openssl(&sandbox, "ecparam -name prime256v1 -out parameters.pem");
    concatenate(&sandbox, "sec1.key", &["parameters.pem", "bare.key"]);
    openssl(&sandbox, "x509 -in ec.pem -text -trustout -addtrust serverAuth -out trusted.pem");
    concatenate(&sandbox, "key-first.pem", &["ec.key", "ec.pem"]);
    concatenate(&sandbox, "key-last.pem", &["chain.pem", "chain.key"]);

    let servers = [
        ("pkcs1", "rsa.pem", "pkcs1.key"),
        ("sec1", "ec.pem", "sec1.key"),
        ("trusted", "trusted.pem", "ec.key"),
        ("key-first", "key-first.pem", "key-first.pem"),
        ("chain", "key-last.pem", "key-last.pem"),
        ("two", "ec.pem; ssl_certificate rsa.pem", "ec.key; ssl_certificate_key rsa.key"),
    ];
    let http = servers.map(|(name, certificate, key)| server(name, certificate, key)).concat();
    let _proxies = SideBySide::start(&sandbox, &http);
    for (name, ..) in servers {
        assert_both_serve(&sandbox, name, &["--insecure"]);
    }
    // The client has only the root, so the server must send the intermediate. The proxy does not know the
    // client's first curve, so the second call sends its hello twice.
    assert_both_serve(&sandbox, "chain", &["--cacert", "root.pem"]);
    assert_both_serve(&sandbox, "chain", &["--cacert", "root.pem", "--curves", "secp256k1:P-256"]);
    for cipher in ["ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-RSA-AES128-GCM-SHA256"] {
        assert_both_serve(&sandbox, "two", &["--insecure", "--tls-max", "1.2", "--ciphers", cipher]);
    }
}

#[test]
fn a_certificate_that_was_signed_with_sha1_is_served() {
    let sandbox = Sandbox::new();
    create(&sandbox, "root", "root", P256);
    create(&sandbox, "old", "old", &format!("{P256} -sha1 -CA root.pem -CAkey root.key"));
    let http = server("old", "old.pem", "old.key").replace("PORT", "18443");
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });
    assert_eq!(stdout_of(&mut sandbox.curl(&["--insecure", "https://old.test:18443"])), "old");
}

#[test]
fn a_key_that_cannot_be_used_is_an_error_in_the_conf() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a", P256);
    create(&sandbox, "other-type", "a", "-newkey ed25519");
    create(&sandbox, "weak", "a", "-newkey rsa:512");
    openssl(&sandbox, "pkey -in a.key -aes128 -passout pass:secret -out locked.key");
    for (certificate, key, message) in [
        ("a.pem", "other-type.key", "the key of"),
        ("a.pem", "locked.key", "no passphrase"),
        ("a.pem", "a.pem", "a private key"),
        ("a.key", "a.key", "certificates in PEM"),
        ("weak.pem", "weak.key", "key too small"),
        ("a.pem; ssl_certificate weak.pem", "a.key", "together"),
    ] {
        let directives = format!("ssl_certificate {certificate}; ssl_certificate_key {key};");
        for conf in [
            TestConf { http: &directives, ..DEFAULT_CONF },
            TestConf { metrics: &directives, ..DEFAULT_CONF },
        ] {
            sandbox.configure(conf);
            assert_contains(&sandbox.run_failing(&["-t"]), message);
        }
    }
}

#[test]
fn the_metrics_listener_takes_the_same_certificates() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a.test", "-newkey ec -pkeyopt ec_paramgen_curve:P-521");
    let conf = "
        pid test.pid; shm_zone size=8m path=test.zone; worker_processes 1;
        metrics { listen @:19145 ssl; ssl_certificate a.pem; ssl_certificate_key a.key; }
        http { server { listen @:18080; } }";
    sandbox.write("test.conf", conf);
    let _instance = sandbox.start_configured();
    let scrape = stdout_of(&mut sandbox.curl(&["--cacert", "a.pem", "https://a.test:19145/metrics"]));
    assert_contains(&scrape, "shmeter_build_info");
    sandbox.run(&["status"]);

    let plain = sandbox.reader_get("/metrics");
    assert_eq!(plain.status, 400);
}

#[test]
fn sessions_resume_at_every_worker_and_across_a_reload_that_keeps_the_certificates() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("b", "b.test");
    let default_server = tls_server_block(&sandbox, "return 200 a;");
    let http = default_server + &server("b", "b.pem", "b.key").replace("PORT", "18443");
    let _instance = sandbox.start(TestConf { writers: 4, http: &http, ..DEFAULT_CONF });
    let mut script = sandbox.python("tls_resumption.py", "ssl", "python3");
    stdout_of(script.arg(env!("CARGO_BIN_EXE_shmeter")));
}

#[test]
fn plain_http_to_a_tls_port_gets_a_400_that_is_logged_and_counted() {
    let sandbox = Sandbox::new();
    create(&sandbox, "a", "a", P256);
    let http = server("a", "a.pem", "a.key").replace("ssl;", "ssl http2; access_log PORT.log;");
    let proxies = SideBySide::start(&sandbox, &http);
    let outcomes = proxies.send(b"GET /plain HTTP/1.1\r\nHost: a.test\r\n\r\n");
    assert_eq!(outcomes.nginx, ["400"]);
    assert_eq!(outcomes.shmeter, ["400"]);
    // HTTP/2 without TLS is no way round.
    assert_eq!(sandbox.client().send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").receive().status, 400);

    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 2);
    assert_eq!(scrape.sum(r#"shmeter_tls_handshake_failures_total{reason="not_tls"}"#), 2.0);
    shmeter_test_kit::wait_until("the request is logged", || {
        sandbox.read_or_empty("18080.log").contains("\"GET /plain HTTP/1.1\" 400")
    });
}

#[test]
fn a_failed_handshake_is_counted_by_its_reason() {
    /// The header of a TLS record that holds 4 bytes of a handshake.
    const RECORD_HEADER: &[u8] = b"\x16\x03\x01\x00\x04";

    let sandbox = Sandbox::new();
    create(&sandbox, "other", "other", P256);
    let http = tls_server_block(&sandbox, "client_header_timeout 2s; return 200 ok;");
    let _instance = sandbox.start(TestConf { top: "error_log stderr info;", http: &http, ..DEFAULT_CONF });
    let connect = || TcpStream::connect(sandbox.address(TLS_PORT)).unwrap();
    let curl_succeeds =
        |args: &[&str]| sandbox.curl(args).arg("https://a.test:18443").output().unwrap().status.success();

    // A client that sends nothing has not begun a handshake.
    drop(connect());
    let mut silent = connect();
    let mut slow = connect();
    slow.write_all(RECORD_HEADER).unwrap();
    connect().write_all(RECORD_HEADER).unwrap();
    Client::new(sandbox.address(TLS_PORT)).send(RECORD_HEADER).send(b"\x63\0\0\0").read_until_closed();
    assert!(!curl_succeeds(&["--cacert", "other.pem"]));
    assert!(!curl_succeeds(&["--tls-max", "1.2", "--ciphers", "ECDHE-RSA-AES128-GCM-SHA256"]));
    assert!(curl_succeeds(&[]));
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);

    let scrape = sandbox.wait_for_sum("shmeter_tls_handshake_failures_total", 5);
    for reason in ["timeout", "closed", "other", "certificate_refused", "incompatible"] {
        assert_eq!(
            scrape.sum(&format!("shmeter_tls_handshake_failures_total{{reason=\"{reason}\"}}")),
            1.0,
            "{reason}"
        );
    }
    sandbox.wait_for_log("no shared cipher");
}
