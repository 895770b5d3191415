//! Tests of the Redis store over TLS, against real servers with certificates from `openssl`.

use shmeter::store::{Increment, RedisOptions, Store};
use shmeter_test_kit::{Certificates, Redis, RedisCluster};

use crate::agreement::assert_agrees_with_memory_store;
use crate::errors::{assert_write_fails, try_write};
use crate::support::{increment_of_metric, open_store};

/// Starts a server that presents the certificate `name`, and asks its clients for none.
fn start_without_client_auth(certificates: &Certificates, name: &str) -> (Redis, u16) {
    Redis::start_with_tls(&format!("{}tls-auth-clients no", certificates.redis_settings(name, name)))
}

/// Returns the option `OPTION=PATH` of a URL.
fn file_option(certificates: &Certificates, option: &str, file_name: &str) -> String {
    format!("{option}={}", certificates.path(file_name).display())
}

#[test]
fn a_certificate_must_come_from_a_trusted_issuer_and_name_the_server() {
    let certificates = Certificates::new();
    certificates.self_signed("ca", "");
    certificates.self_signed("other", "");
    certificates.signed("redis", "ca", "IP:127.0.0.1,DNS:redis.example");
    let (_redis, port) = start_without_client_auth(&certificates, "redis");
    let url =
        |host: &str, ca: &str| format!("rediss://{host}:{port}?{}", file_option(&certificates, "ca", ca));

    // The numbers are a random seed, and how many random calls to compare.
    assert_agrees_with_memory_store(&open_store(&url("127.0.0.1", "ca.pem")), 1, 200);
    assert_write_fails(&url("127.0.0.1", "other.pem"), "UnknownIssuer; add ca=FILE");
    assert_write_fails(&format!("rediss://127.0.0.1:{port}"), "UnknownIssuer; add ca=FILE");

    assert_write_fails(&url("localhost", "ca.pem"), "add server_name=NAME");
    let url_with_name = |name: &str| format!("{}&server_name={name}", url("localhost", "ca.pem"));
    try_write(&open_store(&url_with_name("redis.example"))).unwrap();
    assert_write_fails(&url_with_name("other.example"), "not valid for name");
}

#[test]
fn a_self_signed_certificate_works_if_it_is_the_ca_file() {
    let certificates = Certificates::new();
    certificates.self_signed("named", "-addext subjectAltName=DNS:localhost");
    certificates.self_signed("nameless", "");
    let (_named, named_port) = start_without_client_auth(&certificates, "named");
    let (_nameless, nameless_port) = start_without_client_auth(&certificates, "nameless");
    let url = |host: &str, port: u16, ca: &str| {
        format!("rediss://{host}:{port}?{}", file_option(&certificates, "ca", ca))
    };

    try_write(&open_store(&url("localhost", named_port, "named.pem"))).unwrap();
    try_write(&open_store(&url("127.0.0.1", nameless_port, "nameless.pem"))).unwrap();
    assert_write_fails(&url("127.0.0.1", named_port, "named.pem"), "not valid for name");
    assert_write_fails(&url("localhost", named_port, "nameless.pem"), "invalid peer certificate");
    assert_write_fails(&url("localhost", nameless_port, "named.pem"), "invalid peer certificate");
}

#[test]
fn a_client_certificate_is_sent_to_a_redis_that_wants_one() {
    let certificates = Certificates::new();
    certificates.self_signed("ca", "");
    certificates.signed("redis", "ca", "DNS:localhost");
    certificates.signed("client", "ca", "DNS:client");
    certificates.signed_without_extensions("plain", "ca");
    let read = |file_name| std::fs::read_to_string(certificates.path(file_name)).unwrap();
    std::fs::write(certificates.path("both.pem"), read("client.key") + &read("client.pem")).unwrap();
    let option = |option, file_name| file_option(&certificates, option, file_name);

    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let settings = format!("{}tls-protocols {protocol}", certificates.redis_settings("redis", "ca"));
        let (_redis, port) = Redis::start_with_tls(&settings);
        let url = format!("rediss://localhost:{port}?{}", option("ca", "ca.pem"));

        for client_options in [
            [option("cert", "client.pem"), option("key", "client.key")].join("&"),
            [option("cert", "plain.pem"), option("key", "plain.key")].join("&"),
            option("cert", "both.pem"),
        ] {
            try_write(&open_store(&format!("{url}&{client_options}"))).unwrap();
        }
        // Redis sends an alert and closes the connection, and the store may see either first.
        assert_write_fails(&url, &format!("localhost:{port}"));
    }
}

#[test]
fn a_cluster_works_with_a_certificate_that_names_only_a_host() {
    let certificates = Certificates::new();
    certificates.self_signed("ca", "");
    certificates.signed("redis", "ca", "DNS:localhost");
    let (cluster, port) = RedisCluster::start_with_tls(&certificates.redis_settings("redis", "ca"));
    let files = [("ca", "ca.pem"), ("cert", "redis.pem"), ("key", "redis.key")];
    let options = files.map(|(option, file_name)| file_option(&certificates, option, file_name)).join("&");

    // The first node redirects most of these metrics to the IP addresses of the others.
    let metrics: Vec<String> = (0..30).map(|index| index.to_string()).collect();
    let batch: Vec<Increment<'_>> = metrics.iter().map(|metric| increment_of_metric(metric)).collect();
    open_store(&format!("rediss+cluster://localhost:{port}?{options}")).increment(&batch, None).unwrap();
    for node in &cluster.nodes {
        assert!(node.query::<u32>("DBSIZE") > 1);
    }

    let url_with_address = format!("rediss+cluster://127.0.0.1:{port}?{options}");
    assert_write_fails(&url_with_address, "add server_name=NAME");
    open_store(&format!("{url_with_address}&server_name=localhost")).increment(&batch, None).unwrap();
}

#[test]
fn files_that_cannot_work_are_refused_before_any_connection() {
    let certificates = Certificates::new();
    certificates.self_signed("one", "");
    certificates.self_signed("two", "");
    let option = |option, file_name| file_option(&certificates, option, file_name);

    for (options, expected_cause) in [
        (option("ca", "missing.pem"), "cannot read the Redis URL's ca"),
        (option("ca", "one.key"), "ca must be a PEM file with a certificate"),
        (option("cert", "one.key"), "cert must be a PEM file with a certificate"),
        (option("cert", "one.pem"), "give key=FILE"),
        ([option("cert", "one.pem"), option("key", "two.key")].join("&"), "key does not belong to its cert"),
    ] {
        let Err(error) = RedisOptions::new(format!("rediss://localhost?{options}")).open() else {
            panic!("{options} was accepted");
        };
        assert!(error.to_string().contains(expected_cause), "{error}");
    }
}
