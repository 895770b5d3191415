//! `gzip` and `gzip_static`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use flate2::Compression;
use flate2::write::{GzDecoder, GzEncoder};
use shmeter_test_kit::{WAIT_TIMEOUT, read_head, wait_until};

use super::*;
use crate::harness::*;

const COMPARED: &str =
    "content-encoding content-length transfer-encoding vary etag accept-ranges content-type";

#[test]
fn the_same_responses_are_compressed_as_by_nginx() {
    let sandbox = Sandbox::new();
    let long: String = (0..60_000).map(|number| format!("line {number}\n")).collect();
    sandbox.write("long.html", &long);
    sandbox.write("page.html", &"text ".repeat(20));
    sandbox.write("short.html", "text");
    sandbox.write("image.gif", &"text ".repeat(20));
    let both = start_both(
        &sandbox,
        r#"gzip on; gzip_vary on; gzip_types text/plain; gzip_disable msie6 "^old\d"; gzip_comp_level 5;"#,
        r#"location /text { return 200 "a text that is longer than twenty bytes"; }
        location /created { return 201 "a text that is longer than twenty bytes"; }
        location /off/ { gzip off; alias ./; }
        location /proxy/ { proxy_pass http://@:PORT/off/; }"#,
    );

    let targets =
        "/long.html /page.html /short.html /image.gif /text /created /off/page.html /proxy/long.html";
    for target in targets.split(' ') {
        for method in ["GET", "HEAD"] {
            compare(&both, &format!("{method} {target}"), &[ACCEPT_GZIP], COMPARED);
            compare(&both, &format!("{method} {target}"), &[], COMPARED);
        }
    }
    for accepted in ["br, GZIP", "gzip;q=0", "gzip; q=0.5", "*", "x-gzip"] {
        compare(&both, "GET /page.html", &[("Accept-Encoding", accepted.as_bytes())], COMPARED);
    }
    for agent in ["a MSIE 6.0; b", "a MSIE 6.0; SV1", "OLD1", "older"] {
        compare(&both, "GET /page.html", &[ACCEPT_GZIP, ("User-Agent", agent.as_bytes())], COMPARED);
    }

    let whole = compare(&both, "GET /page.html", &[ACCEPT_GZIP, ("Range", b"bytes=0-29")], COMPARED);
    assert_eq!((whole.status, whole.header("content-encoding")), (200, Some("gzip")));
    let part = compare(&both, "GET /image.gif", &[ACCEPT_GZIP, ("Range", b"bytes=0-29")], COMPARED);
    assert_eq!(part.status, 206);
    let condition = ("If-None-Match", whole.header("etag").unwrap().as_bytes());
    assert_eq!(compare(&both, "GET /page.html", &[ACCEPT_GZIP, condition], COMPARED).status, 304);

    let old_client = b"GET /page.html HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n";
    assert_eq!(
        Client::new(both.shmeter_address()).send(old_client).receive().header("content-encoding"),
        None
    );
}

#[test]
fn a_request_from_another_proxy_gets_gzip_in_the_same_cases_as_from_nginx() {
    let sandbox = Sandbox::new();
    let settings = ["off", "any", "auth expired", "no-cache private", "no-store no_etag", "no_last_modified"];
    let locations = settings.iter().enumerate().map(|(index, setting)| {
        format!(
            "location /{index} {{ gzip_proxied {setting}; return 200 'more than twenty bytes of text'; }}"
        )
    });
    let server = format!(
        "add_header Cache-Control $http_x_control; add_header ETag $http_x_etag; expires $arg_expires; {}",
        locations.collect::<String>()
    );
    let both = start_both(&sandbox, "gzip on; gzip_types *;", &server);

    let extras = [
        ("X-None", ""),
        ("Authorization", "a"),
        ("X-Control", "max-age=1, private"),
        ("X-Control", "no-store"),
        ("X-ETag", "\"a\""),
    ];
    for index in 0..settings.len() {
        for query in ["", "?expires=-1h", "?expires=1h"] {
            for (name, value) in extras {
                let headers = [ACCEPT_GZIP, ("Via", b"1.1 cache"), (name, value.as_bytes())];
                compare(&both, &format!("GET /{index}{query}"), &headers, "content-encoding etag");
            }
        }
    }
}

#[test]
fn a_precompressed_file_is_served_as_by_nginx() {
    let sandbox = Sandbox::new();
    sandbox.write("both.html", "plain");
    sandbox.write("plain.html", "plain");
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(b"compressed").unwrap();
    std::fs::write(sandbox.path("both.html.gz"), encoder.finish().unwrap()).unwrap();
    let both = start_both(
        &sandbox,
        "gzip_static on; gzip_vary on;",
        "location /always/ { gzip_static always; alias ./; }",
    );

    for request in ["GET /both.html", "HEAD /both.html", "GET /plain.html", "GET /always/both.html"] {
        for headers in [&[ACCEPT_GZIP][..], &[]] {
            compare(&both, request, headers, "content-encoding content-length content-type vary etag");
        }
    }
}

#[test]
fn each_event_of_a_stream_reaches_the_client_before_the_upstream_sends_the_next() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let server = "location /events { gzip on; gzip_types text/event-stream; proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    let mut client = TcpStream::connect(sandbox.address(PROXY_PORT)).unwrap();
    client.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    client.write_all(b"GET /events HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n").unwrap();
    let (mut upstream, _) = listener.accept().unwrap();
    read_head(&mut BufReader::new(&upstream)).unwrap();
    upstream
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        .unwrap();
    let mut client = BufReader::new(client);
    assert_contains(&String::from_utf8(read_head(&mut client).unwrap()).unwrap(), "Content-Encoding: gzip");

    let mut decoder = GzDecoder::new(Vec::new());
    let mut sent = String::new();
    for number in 0..5 {
        let event = format!("data: {number}\n\n");
        upstream.write_all(event.as_bytes()).unwrap();
        sent.push_str(&event);
        while decoder.get_ref() != sent.as_bytes() {
            decoder.write_all(&read_chunk(&mut client)).unwrap();
            decoder.flush().unwrap();
        }
    }
    drop(upstream);
    decoder.write_all(&read_chunk(&mut client)).unwrap();
    assert_eq!(read_chunk(&mut client), b"");
    assert_eq!(decoder.finish().unwrap(), sent.as_bytes());
}

fn read_chunk(client: &mut impl BufRead) -> Vec<u8> {
    let mut size_line = String::new();
    client.read_line(&mut size_line).unwrap();
    let size = usize::from_str_radix(size_line.trim(), 16).unwrap();
    let mut chunk = vec![0; size + "\r\n".len()];
    Read::read_exact(client, &mut chunk).unwrap();
    chunk.truncate(size);
    chunk
}

#[test]
fn metrics_and_logs_count_the_compressed_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("page.html", &"text ".repeat(2000));
    let _instance = sandbox.start(TestConf {
        metrics: "counter body_bytes_total { value $body_bytes_sent; }",
        http: "log_format sizes '$body_bytes_sent $gzip_ratio';",
        server: "location /page { root .; gzip on; access_log sizes.log sizes; }",
        ..DEFAULT_CONF
    });

    let sent = sandbox.client().get_with_headers("/page.html", &[ACCEPT_GZIP]).body.len();
    assert!(sent < 200);
    sandbox.wait_for_sum("body_bytes_total", sent as u32);
    // The ratio leaves out gzip's header and trailer, which have 18 bytes.
    let expected = format!("{sent} {:.2}\n", 10_000.0 / (sent - 18) as f64);
    wait_until("the line is logged", || sandbox.read_or_empty("sizes.log") == expected);
}
