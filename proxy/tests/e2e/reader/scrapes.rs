//! The HTTP side of `/metrics`: methods, headers, compression, filtering and long responses.

use std::io::Read;

use flate2::read::GzDecoder;
use shmeter::{Metrics, Spec};
use shmeter_test_kit::ParsedScrape;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn the_metrics_route_answers_only_get_and_head() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.reader_client();

    // One unchanging metric is asked for, because the length of a whole scrape varies.
    let target = "/metrics?name[]=shmeter_zone_size_bytes";
    // The last two arguments of `request` are the extra headers and the body.
    let head = client.request("HEAD", target, &[], b"");
    let get = client.get(target);
    assert!(!get.body.is_empty());
    assert_eq!(head.header("content-length"), Some(get.body.len().to_string().as_str()));
    assert_eq!(get.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
    assert_eq!(get.header("cache-control"), Some("no-store"));

    let post = client.request("POST", "/metrics", &[], b"");
    assert_eq!(post.status, 405);
    assert_eq!(post.header("allow"), Some("GET, HEAD"));

    assert_eq!(client.get("/favicon.ico").status, 404);
    assert_eq!(client.get("/metrics/x").status, 404);
    // This path exists, but only for DELETE.
    assert_eq!(client.get("/api/v1/series").status, 405);
}

fn gunzip(compressed: &[u8]) -> String {
    let mut text = String::new();
    GzDecoder::new(compressed).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_scrape_is_compressed_only_if_the_client_accepts_gzip() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let line_count = sandbox.scrape().text.lines().count();

    for (accept_encoding, expected_encoding) in [
        ("gzip", Some("gzip")),
        ("br, GZIP ; q=0.5", Some("gzip")),
        ("*", Some("gzip")),
        ("gzip;q=0", None),
        ("*, gzip;q=0.0", None),
        ("br", None),
    ] {
        let response = sandbox
            .reader_client()
            .get_with_headers("/metrics", &[("Accept-Encoding", accept_encoding.as_bytes())]);
        assert_eq!(response.header("content-encoding"), expected_encoding, "{accept_encoding}");
        let text = if expected_encoding.is_some() { gunzip(&response.body) } else { response.text() };
        assert_eq!(text.lines().count(), line_count);
    }
}

#[test]
fn name_parameters_limit_a_scrape_to_those_metrics() {
    let sandbox = Sandbox::new();
    let metrics = "counter a_total { } counter b_total { }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    // The brackets in the parameter's name may be percent-encoded or not.
    let response = sandbox.reader_get("/metrics?name[]=a_total&name%5B%5D=shmeter_zone_size_bytes");
    let scrape = ParsedScrape::parse(&response.text());
    // The empty prefix matches every series. The default zone has 8 MiB.
    assert_eq!(scrape.with_prefix(""), [("a_total", 0.0), ("shmeter_zone_size_bytes", 8388608.0)]);
}

#[test]
fn a_long_scrape_is_streamed_to_clients_of_http_1_1_and_1_0() {
    let sandbox = Sandbox::new();
    let metrics = "counter long_total { label id $arg_id; }";
    let _instance = sandbox.start(TestConf { zone: "64m", metrics, ..DEFAULT_CONF });
    // The test writes to the zone itself, which is quicker than requests. Each series has a label value of
    // 250 bytes, so the scrape is over 20 MB.
    let zone = Metrics::open(sandbox.path("test.zone"), 64 << 20).unwrap();
    let counter = zone.counter(Spec::new("long_total").labels(["id"])).unwrap();
    for id in 0..80_000 {
        counter.inc([format!("{id:0250}")]);
    }

    let mut client = sandbox.reader_client();
    let head = client.request("HEAD", "/metrics", &[], b"");
    assert_eq!(head.header("transfer-encoding"), Some("chunked"));
    let get = client.get("/metrics");
    assert_eq!(get.header("transfer-encoding"), Some("chunked"));
    assert_eq!(ParsedScrape::parse(&get.text()).sum("long_total"), 80_000.0);

    // HTTP/1.0 has no chunks, so the reader must end the body by closing, although the client asks to keep
    // the connection open.
    let response = client.send("GET /metrics HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").read_until_closed();
    let response = String::from_utf8(response).unwrap();
    let (_head, body) = response.split_once("\r\n\r\n").unwrap();
    assert_eq!(ParsedScrape::parse(body).sum("long_total"), 80_000.0);
}
