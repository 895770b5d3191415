//! Failures that must not count against an upstream server: those of a stale connection, of the client, and
//! of this host.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Every sandbox has a mock upstream
//! on port 18081 of that address, which never answers `/hang`. Some tests play a server on port 18082.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Barrier};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use shmeter_test_kit::{Client, MockUpstream, ParsedScrape, WAIT_TIMEOUT, read_head, wait_for, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// If the server on port 18082 were blamed for anything, requests would go to the backup for an hour.
const POOL_CONF: TestConf = TestConf {
    writers: 1,
    http: "upstream pool { server @:18082 fail_timeout=1h; server @:18081 backup; }",
    server: "
        add_header Tries $upstream_statuses always;
        location /pool { proxy_pass http://pool; }",
    ..DEFAULT_CONF
};

const GET: &str = "GET /pool HTTP/1.1\r\nHost: test\r\n\r\n";
const POST: &str = "POST /pool HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n\r\n";

/// Returns the start of the series of attempts at the server on port 18082 that ended with `status`.
fn attempts_series(sandbox: &Sandbox, status: &str) -> String {
    let server = sandbox.address(18082);
    format!("shmeter_upstream_requests_total{{upstream=\"pool\",server=\"{server}\",status=\"{status}\"")
}

#[track_caller]
fn assert_no_server_is_blamed(sandbox: &Sandbox, scrape: &ParsedScrape) {
    assert_eq!(scrape.sum(&attempts_series(sandbox, "error")), 0.0);
    assert_eq!(scrape.sum("shmeter_upstream_server_up{upstream=\"pool\""), 2.0);
}

/// Accepts a connection from the proxy, and reads the head of a request from it.
fn accept_request(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let (connection, _) = wait_for("the proxy connects", || listener.accept().ok());
    connection.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    read_head(&mut BufReader::new(&connection)).unwrap();
    connection
}

/// Answers the request that has arrived on `connection`, which then goes *stale*: it looks open, but is closed
/// as soon as another request arrives.
fn answer_and_go_stale(mut connection: TcpStream) {
    connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    std::thread::spawn(move || read_head(&mut BufReader::new(connection)));
}

/// Leaves six stale connections in the proxy's pool.
fn fill_pool_with_stale_connections(sandbox: &Sandbox, listener: &TcpListener) {
    let clients: Vec<Client> = (0..6).map(|_| sandbox.client().start_get("/pool")).collect();
    let connections: Vec<TcpStream> = (0..6).map(|_| accept_request(listener)).collect();
    connections.into_iter().for_each(answer_and_go_stale);
    for mut client in clients {
        assert_eq!(client.receive().status, 200);
    }
    sandbox.wait_for_in_flight(0);
}

#[test]
fn a_request_that_meets_a_stale_connection_is_repeated_on_a_new_one() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let _instance = sandbox.start(POOL_CONF);
    fill_pool_with_stale_connections(&sandbox, &listener);

    let mut client = sandbox.client();
    for _ in 0..4 {
        client.send(GET);
        answer_and_go_stale(accept_request(&listener));
        assert_eq!(client.receive().header("Tries"), Some("502, 200"));
    }
    let scrape = sandbox.wait_for_sum(&attempts_series(&sandbox, "stale"), 4);
    assert_no_server_is_blamed(&sandbox, &scrape);
}

#[test]
fn a_post_that_meets_a_stale_connection_fails_alone() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let _instance = sandbox.start(POOL_CONF);
    fill_pool_with_stale_connections(&sandbox, &listener);

    // The server may have acted on the request, so it cannot be sent again.
    assert_eq!(sandbox.client().send(POST).receive().status, 502);
    let mut client = sandbox.client();
    client.send(POST);
    answer_and_go_stale(accept_request(&listener));
    assert_eq!(client.receive().header("Tries"), Some("200"));
    let scrape = sandbox.wait_for_sum(&attempts_series(&sandbox, "stale"), 1);
    assert_no_server_is_blamed(&sandbox, &scrape);
}

/// Plays an HTTP/2 server that answers a connection's first request with 200, and closes the connection when
/// the second arrives. The first answer is held back until `before_answering` returns.
fn serve_one_http2_request(mut connection: TcpStream, before_answering: impl FnOnce()) -> io::Result<()> {
    const PREFACE_BYTES: usize = 24;
    const HEADERS_FRAME: u8 = 1;
    // A frame's header has three bytes of length, the type, the flags, and four bytes of stream id.
    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    const OK_THAT_ENDS_STREAM_1: [u8; 10] = [0, 0, 1, HEADERS_FRAME, 5, 0, 0, 0, 1, 0x88];

    let read_request = |connection: &mut TcpStream| loop {
        let mut header = [0; 9];
        connection.read_exact(&mut header)?;
        let length = u32::from_be_bytes([0, header[0], header[1], header[2]]);
        connection.read_exact(&mut vec![0; length as usize])?;
        if header[3] == HEADERS_FRAME {
            return io::Result::Ok(());
        }
    };
    connection.read_exact(&mut [0; PREFACE_BYTES])?;
    connection.write_all(&EMPTY_SETTINGS)?;
    read_request(&mut connection)?;
    before_answering();
    connection.write_all(&OK_THAT_ENDS_STREAM_1)?;
    read_request(&mut connection)
}

#[test]
fn a_request_that_meets_a_stale_http2_connection_is_repeated_on_a_new_one() {
    const STALE_CONNECTIONS: usize = 3;
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    std::thread::spawn(move || {
        // The first requests overlap, so that each leaves a connection in the pool.
        let all_have_arrived = Arc::new(Barrier::new(STALE_CONNECTIONS));
        for (index, connection) in listener.incoming().flatten().enumerate() {
            let barrier = all_have_arrived.clone();
            let wait_for_overlap = move || {
                if index < STALE_CONNECTIONS {
                    barrier.wait();
                }
            };
            std::thread::spawn(move || serve_one_http2_request(connection, wait_for_overlap));
        }
    });
    let server = format!("proxy_http_version 2; {}", POOL_CONF.server);
    let _instance = sandbox.start(TestConf { server: &server, ..POOL_CONF });
    let clients: Vec<Client> = (0..STALE_CONNECTIONS).map(|_| sandbox.client().start_get("/pool")).collect();
    for mut client in clients {
        assert_eq!(client.receive().status, 200);
    }

    for _ in 0..4 {
        sandbox.wait_for_in_flight(0);
        assert_eq!(sandbox.get("/pool").header("Tries"), Some("502, 200"));
    }
    let scrape = sandbox.wait_for_sum(&attempts_series(&sandbox, "stale"), 4);
    assert_no_server_is_blamed(&sandbox, &scrape);
}

#[test]
fn a_client_that_leaves_or_stalls_counts_as_the_clients_failure() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let server = "
        location /pool { proxy_pass http://pool; }
        location /brief { proxy_pass http://pool; proxy_read_timeout 200ms; }";
    let _instance = sandbox.start(TestConf { server, ..POOL_CONF });
    let cancelled = attempts_series(&sandbox, "cancelled");
    let half_an_upload =
        |path| format!("PUT {path} HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\nab");

    for (count, request) in [(1, GET.to_owned()), (2, half_an_upload("/pool"))] {
        let mut client = sandbox.client();
        client.send(request);
        let _connection = accept_request(&listener);
        drop(client);
        sandbox.wait_for_sum(&cancelled, count);
    }
    assert_eq!(sandbox.client().send(half_an_upload("/brief")).receive().status, 408);

    let scrape = sandbox.wait_for_sum(&cancelled, 3);
    assert_no_server_is_blamed(&sandbox, &scrape);
    assert!(!sandbox.log().contains("upstream pool"), "{}", sandbox.log());
}

#[test]
fn a_server_that_gives_up_on_a_slow_upload_stays_in_use() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let _instance = sandbox.start(POOL_CONF);
    let mut client = sandbox.client();
    client.send("POST /pool HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\nab");
    let connection = accept_request(&listener);
    // This is the server's own timeout for the body, and it must be over a second.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    drop(connection);
    assert_eq!(client.receive().status, 502);

    let _client = sandbox.client().start_get("/pool");
    accept_request(&listener);
}

/// Sets how many file descriptors a process may have. `None` is as many as it is allowed to ask for.
fn limit_descriptors(pid: u32, limit: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limits = Rlimit { current: limit.or(maximum), maximum };
    prlimit(Pid::from_raw(pid as i32), Resource::Nofile, limits).unwrap();
}

/// Returns a client that the writer has already accepted, and the writer's process id.
fn connect_to_writer(sandbox: &Sandbox) -> (Client, u32) {
    let mut client = sandbox.client();
    let pid = client.get("/pid").text().parse().unwrap();
    (client, pid)
}

const PID_AND_POOL: &str = "
    add_header Cause $upstream_error always;
    location /pid { return 200 $pid; }
    location /pool { proxy_pass http://pool; }";

#[test]
fn a_lack_of_descriptors_is_named_and_takes_no_server_out() {
    let sandbox = Sandbox::new();
    let _server = MockUpstream::start(sandbox.address(18082));
    let _instance = sandbox.start(TestConf { server: PID_AND_POOL, ..POOL_CONF });
    let (mut client, writer) = connect_to_writer(&sandbox);

    limit_descriptors(writer, Some(0));
    let response = client.get("/pool");
    limit_descriptors(writer, None);
    assert_eq!(response.status, 502);
    assert_contains(response.header("Cause").unwrap(), "this host is out of file descriptors");
    sandbox.wait_for_log("this host is out of file descriptors: Too many open files");

    assert_eq!(sandbox.get("/pool").status, 200);
    sandbox.wait_for_sum(&attempts_series(&sandbox, "200"), 1);
    let scrape = sandbox.wait_for_sum(&attempts_series(&sandbox, "local"), 1);
    assert_no_server_is_blamed(&sandbox, &scrape);
}

#[test]
fn a_health_check_that_lacks_a_descriptor_takes_no_server_out() {
    let sandbox = Sandbox::new();
    let http = "upstream pool { server @:18081; health_check interval=50ms; }";
    let _instance = sandbox.start(TestConf { http, server: PID_AND_POOL, ..POOL_CONF });
    let (_client, writer) = connect_to_writer(&sandbox);

    limit_descriptors(writer, Some(0));
    sandbox.wait_for_log("cannot be checked: this host is out of file descriptors");
    limit_descriptors(writer, None);
    assert!(!sandbox.log().contains("health check: this host"), "{}", sandbox.log());
    wait_until("a request succeeds", || sandbox.get("/pool").status == 200);
}
