//! `listen ... proxy_protocol`, compared with nginx.

use shmeter_test_kit::Client;

use crate::harness::*;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const BINARY_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

#[test]
fn a_trusted_header_names_the_client_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = r#"server {
        listen @:PORT proxy_protocol;
        set_real_ip_from 127.0.0.0/8;
        real_ip_header proxy_protocol;
        location / {
            deny 192.0.2.66;
            proxy_pass http://@:18091;
            proxy_set_header X-Header "$proxy_protocol_addr $proxy_protocol_port $proxy_protocol_server_addr $proxy_protocol_server_port.";
        }
        location /client { return 200 "$remote_addr $remote_port"; }
    }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let binary = [BINARY_START, b"\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\0\x7b\0\x50"].concat();
    let local = [BINARY_START, b"\x20\0\0\0"].concat();
    let headers: [&[u8]; 6] = [
        b"PROXY TCP4 192.0.2.1 192.0.2.2 123 80\r\n",
        b"PROXY TCP4 192.0.2.66 192.0.2.2 123 80\r\n",
        b"PROXY TCP6 2001:db8::1 2001:db8::2 123 80\r\n",
        b"PROXY UNKNOWN 1 2 3 4 5 6\r\n",
        &binary,
        &local,
    ];
    for header in headers {
        let outcomes = proxies.send(&[header, REQUEST].concat());
        assert_eq!(outcomes.shmeter, outcomes.nginx, "{}", header.escape_ascii());
    }

    let outcomes = proxies.send(&[&binary[..], b"GET /client HTTP/1.1\r\nHost: a\r\n\r\n"].concat());
    assert_eq!(outcomes.nginx, ["192.0.2.1 123"]);
    assert_eq!(outcomes.shmeter, outcomes.nginx);

    assert!(Client::new(proxies.shmeter_address()).send(REQUEST).try_receive().is_err());
    sandbox.wait_for_log("the PROXY protocol header from");
}

#[test]
fn the_reported_client_stays_through_an_error_page() {
    let sandbox = Sandbox::new();
    let http = r#"server {
        listen @:PORT proxy_protocol;
        set_real_ip_from 127.0.0.0/8;
        location / { real_ip_header proxy_protocol; error_page 502 =200 /page; proxy_pass http://@:1; }
        location /page { return 200 "$remote_addr $upstream_status"; }
    }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let outcomes = proxies.send(&[&b"PROXY TCP4 192.0.2.1 192.0.2.2 123 80\r\n"[..], REQUEST].concat());
    assert_eq!(outcomes.nginx, ["192.0.2.1 502"]);
    assert_eq!(outcomes.shmeter, outcomes.nginx);
}

#[test]
fn a_header_may_arrive_in_pieces_and_holds_for_the_whole_connection() {
    let sandbox = Sandbox::new();
    let http = r#"server {
        listen @:18082 proxy_protocol;
        set_real_ip_from 10.0.0.0/8;
        real_ip_header proxy_protocol;
        return 200 "$proxy_protocol_addr $proxy_protocol_tlv_authority $remote_addr";
    }"#;
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    let mut client = Client::new(sandbox.address(18082));
    client
        .send(BINARY_START)
        .send(b"\x21\x11\0\x13\xc0\0\x02\x01\xc0\0\x02\x02\0\x7b\0\x50")
        .send(b"\x02\0\x04shop");
    for _ in 0..2 {
        // The connection does not come from a trusted address, so `$remote_addr` stays.
        assert!(client.get("/").text().starts_with("192.0.2.1 shop 127."));
    }
}
