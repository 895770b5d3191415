//! The directives that change a response's headers, trailers, framing and speed.

use std::process::Command;
use std::time::{Duration, Instant};

use super::*;
use crate::harness::*;

#[test]
fn expires_sets_the_same_headers_as_in_nginx() {
    let sandbox = Sandbox::new();
    let both = start_both(
        &sandbox,
        "",
        r#"location /origin {
            add_header Cache-Control a; add_header Cache-Control b;
            add_header Last-Modified "Sat, 01 Jan 2000 00:00:00 GMT";
            return 200;
        }
        location /plain { expires $arg_time; proxy_pass http://@:PORT/origin; }
        location /modified { expires modified $arg_time; proxy_pass http://@:PORT/origin; }
        location /added { expires 1y; add_header Cache-Control public; return 200; }
        location /missing { expires max; return 404; }"#,
    );
    for time in ["epoch", "max", "off", "nonsense", ""] {
        compare(&both, &format!("GET /plain?time={time}"), &[], "expires cache-control");
    }
    for time in ["1d", "-1h", "epoch", "%401h"] {
        compare(&both, &format!("GET /modified?time={time}"), &[], "expires cache-control");
    }
    // These times depend on the clock, so only `Cache-Control` is compared.
    for time in ["0", "-1", "+1M", "1h30m", "5ms"] {
        compare(&both, &format!("GET /plain?time={time}"), &[], "cache-control");
    }
    compare(&both, "GET /added", &[], "cache-control");
    compare(&both, "GET /missing", &[], "expires cache-control");
}

#[test]
fn charsets_are_named_and_recoded_as_in_nginx() {
    let sandbox = Sandbox::new();
    sandbox.write("page.html", "abc");
    sandbox.write("image.gif", "abc");
    let both = start_both(
        &sandbox,
        "charset_map one two { 61 78; }",
        "charset utf-8;
        location /text { return 200 abc; }
        location /any/ { charset_types *; alias ./; }
        location /off/ { charset off; alias ./; }
        location /one/ { charset one; alias ./; }
        location /recoded/ { source_charset one; charset two; alias ./; }
        location /kept/ { charset two; proxy_pass http://@:PORT/one/; }
        location /overridden/ { charset two; override_charset on; proxy_pass http://@:PORT/one/; }
        location /unmapped/ { override_charset on; proxy_pass http://@:PORT/one/; }",
    );
    compare(&both, "GET /text", &[], "content-type");
    for folder in ["", "/any", "/off", "/recoded", "/kept", "/overridden", "/unmapped"] {
        for file in ["page.html", "image.gif"] {
            compare(&both, &format!("GET {folder}/{file}"), &[], "content-type content-length");
        }
    }
}

#[test]
fn trailers_and_chunks_are_sent_as_by_nginx() {
    let sandbox = Sandbox::new();
    let both = start_both(
        &sandbox,
        "add_trailer X-Path $uri; add_trailer X-Empty ''; add_trailer X-Copy $sent_trailer_x_path always;",
        "location /text { return 200 text; }
        location /empty { return 204; }
        location /failed { return 500 text; }
        location /plain { chunked_transfer_encoding off; return 200 text; }
        location /unchunked { chunked_transfer_encoding off; proxy_http_version 1.1; proxy_pass http://@:PORT/text; }",
    );
    for request_line in
        ["GET /text", "HEAD /text", "GET /empty", "GET /failed", "GET /plain", "GET /unchunked"]
    {
        let [nginx, shmeter] = both.names_and_addresses().map(|(_, address)| {
            let request = format!("{request_line} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
            let response = String::from_utf8(Client::new(address).send(request).read_until_closed()).unwrap();
            response.split_once("\r\n\r\n").unwrap().1.to_owned()
        });
        assert_eq!(shmeter, nginx, "shmeter and nginx, for {request_line}");
    }
}

#[test]
fn an_http2_client_gets_trailers_after_a_compressed_body() {
    let sandbox = Sandbox::new();
    let http = "server {
        listen @:18083 http2;
        gzip on; gzip_types *; add_trailer X-Ratio ratio=$gzip_ratio;
        return 200 'more than twenty bytes of text';
    }";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });

    let mut nghttp: Command = shmeter_test_kit::required_program("nghttp", "nghttp2-client");
    let output = nghttp.arg("-v").arg(format!("http://{}/", sandbox.address(18083))).output().unwrap();
    let output = String::from_utf8_lossy(&output.stdout);
    assert_contains(&output, "content-encoding: gzip");
    let (_, after_body) = output.split_once("more than twenty bytes of text").unwrap();
    assert_contains(after_body, "x-ratio: ratio=0.");
}

#[test]
fn inherited_headers_can_be_merged_or_dropped_and_none_changes_the_framing() {
    let sandbox = Sandbox::new();
    let server = "add_header X-A outer;
        location /merge { add_header_inherit merge; add_header X-A inner; return 200; }
        location /off { add_header_inherit off; return 200; }
        location /length { add_header Content-Length 0; return 200 text; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    assert_eq!(header_values(&sandbox.get("/merge"), "x-a"), ["inner", "outer"]);
    assert_eq!(sandbox.get("/off").header("x-a"), None);
    let response = sandbox.get("/length");
    assert_eq!(header_values(&response, "content-length"), ["4"]);
    assert_eq!(response.header("x-a"), None);
}

#[test]
fn more_headers_replace_and_clear_the_headers_of_responses_and_requests() {
    let sandbox = Sandbox::new();
    let http = "server {
        listen @:18083;
        add_header X-Debug-One 1; add_header X-Kept origin; add_header Server secret/1.0;
        return 200 '$http_x_secret_key|$http_x_user|$http_x_absent';
    }";
    let server = r#"server_tokens off;
        more_set_headers "X-Outer: $uri" "X-Kept: outer";
        location /proxy {
            more_clear_headers X-Debug-*;
            more_set_headers -a "X-Kept: inner";
            more_set_headers -s "404 500" "X-Failed: yes";
            more_set_headers -t text/plain "X-Text: yes";
            more_clear_input_headers X-Secret-*;
            more_set_input_headers "X-User: $arg_user";
            more_set_input_headers -r "X-Absent: set";
            proxy_pass http://@:18083;
        }
        location /missing { more_clear_headers Server; more_set_headers -s 404 "Content-Type: a/b"; return 404; }"#;
    let _instance = sandbox.start(TestConf { http, server, ..DEFAULT_CONF });

    let forged: Headers = &[("X-Secret-Key", b"forged"), ("X-User", b"forged")];
    let response = sandbox.client().get_with_headers("/proxy?user=ann", forged);
    assert_eq!(response.text(), "|ann|");
    assert_eq!(header_values(&response, "x-kept"), ["outer", "inner"]);
    assert_eq!(header_values(&response, "server"), ["shmeter"]);
    let others = ["x-outer", "x-text", "x-debug-one", "x-failed"].map(|name| response.header(name));
    assert_eq!(others, [Some("/proxy"), Some("yes"), None, None]);
    assert_eq!(sandbox.client().get_with_headers("/proxy", forged).text(), "||");

    let missing = sandbox.get("/missing%0d%0aX-Injected:%201");
    assert_eq!(header_values(&missing, "content-type"), ["a/b"]);
    assert_eq!([missing.header("server"), missing.header("x-injected")], [None, None]);
}

#[test]
fn a_limited_response_arrives_whole_and_no_sooner_than_its_rate_allows() {
    let sandbox = Sandbox::new();
    let text = "0123456789".repeat(1500);
    sandbox.write("file", &text);
    let server = "location /file { root .; limit_rate 10000; limit_rate_after 2000; }
        location /set { alias file; limit_rate 1; set $limit_rate 0; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    let began = Instant::now();
    assert!(sandbox.get("/file").text() == text);
    // The first 2,000 bytes and the first second's 10,000 go at once.
    assert!(began.elapsed() >= Duration::from_millis(300));
    assert!(sandbox.get("/set").text() == text);
}
