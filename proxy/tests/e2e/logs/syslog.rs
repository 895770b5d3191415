//! Logging to syslog, over UDP and over a Unix socket.

use std::net::UdpSocket;
use std::os::unix::net::UnixDatagram;

use regex::Regex;
use shmeter_test_kit::{WAIT_TIMEOUT, wait_until};

use super::{DROPPED_ACCESS_LINES, send_requests};
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf};

const SYSLOG_PORT: u16 = 18082;

/// Returns the text of a datagram, with its header's time replaced by `TIME`.
fn without_time(datagram: &[u8]) -> String {
    let time = Regex::new(r"^(<\d+>)[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d").unwrap();
    time.replace(&String::from_utf8_lossy(datagram), "${1}TIME").into_owned()
}

fn bind_udp(sandbox: &Sandbox) -> UdpSocket {
    let server = UdpSocket::bind(sandbox.address(SYSLOG_PORT)).unwrap();
    server.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    server
}

fn receive_udp(server: &UdpSocket) -> String {
    let mut datagram = [0; 4096];
    let length = server.recv(&mut datagram).unwrap();
    without_time(&datagram[..length])
}

fn bind_unix(sandbox: &Sandbox) -> UnixDatagram {
    let _ = std::fs::remove_file(sandbox.path("log.sock"));
    let server = UnixDatagram::bind(sandbox.path("log.sock")).unwrap();
    server.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    server
}

fn receive_unix(server: &UnixDatagram) -> String {
    let mut datagram = [0; 4096];
    let length = server.recv(&mut datagram).unwrap();
    without_time(&datagram[..length])
}

#[test]
fn an_access_log_sends_the_same_datagrams_as_nginx() {
    let sandbox = Sandbox::new();
    let server = bind_udp(&sandbox);
    let proxies = SideBySide::start(
        &sandbox,
        "log_format short '$uri $status';
        server {
            listen @:PORT;
            location /plain { access_log syslog:server=@:18082,tag=Edge_1 short; return 204; }
            location /options {
                access_log syslog:server=@:18082,facility=daemon,severity=warn,tag=edge,nohostname short;
                return 204;
            }
        }",
    );
    for path in ["/plain", "/options"] {
        proxies.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes());
        let first = receive_udp(&server);
        assert!(first.contains(">TIME ") && first.ends_with(&format!(": {path} 204")), "{first}");
        assert_eq!(first, receive_udp(&server));
    }
}

#[test]
fn each_error_log_gets_its_own_levels_and_syslog_gets_them_as_severities() {
    let sandbox = Sandbox::new();
    let server = bind_udp(&sandbox);
    let _instance = sandbox.start(TestConf {
        top: "error_log stderr; error_log syslog:server=@:18082,facility=user,nohostname error;",
        server: "location /refused { proxy_pass http://@:1; }",
        ..DEFAULT_CONF
    });
    sandbox.get("/refused");

    // The line that says that the instance is ready has gone only to standard error.
    let datagram = receive_udp(&server);
    assert!(datagram.starts_with("<11>TIME shmeter: ") && datagram.contains("[error] writer"), "{datagram}");
    sandbox.wait_for_log("[error] writer");
}

#[test]
fn a_local_syslog_may_start_late_restart_or_stop_reading() {
    let sandbox = Sandbox::new();
    let http = "log_format uri $uri; access_log syslog:server=unix:log.sock,nohostname uri;";
    let instance = sandbox.start(TestConf { writers: 1, http, ..DEFAULT_CONF });
    sandbox.get("/absent");
    sandbox.wait_for_sum(DROPPED_ACCESS_LINES, 1);

    for target in ["/started", "/restarted"] {
        let server = bind_unix(&sandbox);
        sandbox.get(target);
        assert_eq!(receive_unix(&server), format!("<190>TIME shmeter: {target}"));
    }

    let _server = bind_unix(&sandbox);
    wait_until("dropped lines are counted", || {
        send_requests(&sandbox, &format!("/{}", "x".repeat(4000)), 100, 200);
        sandbox.scrape().sum(DROPPED_ACCESS_LINES) > 1.0
    });
    instance.quit();
}

#[test]
fn lines_for_a_udp_port_with_no_server_are_counted() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { http: "access_log syslog:server=@:1;", ..DEFAULT_CONF });
    wait_until("dropped lines are counted", || {
        send_requests(&sandbox, "/", 1, 200);
        sandbox.scrape().sum(DROPPED_ACCESS_LINES) > 0.0
    });
    sandbox.wait_for_log("Connection refused");
}
