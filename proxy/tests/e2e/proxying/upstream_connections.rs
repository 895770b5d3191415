//! Reusing idle connections to upstream servers. The tests play the server themselves, so that they
//! can see which connection each request arrives on.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. On that address, the proxy listens
//! on port 18080, the mock upstream on 18081, the server that a test plays on 18082, and the reader on 19145.
//! The mock upstream acts on the end of a request's path: `/gate` waits until `/open` is requested.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use shmeter_test_kit::{Client, WAIT_TIMEOUT, read_head};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// The request is a `POST`, because the proxy does not retry a `POST` that it has already sent upstream. A
/// retry would hide that the proxy had first used a dead connection.
const REQUEST: &str = "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n\r\n";

/// Sends a request that the proxy must pass on over a new connection, and answers it. Returns the
/// server's end of that connection.
fn exchange_on_new_connection(client: &mut Client, listener: &TcpListener) -> TcpStream {
    client.send(REQUEST);
    let (mut connection, _) = listener.accept().unwrap();
    connection.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    answer_request(client, &mut connection);
    connection
}

/// Reads a request from the server's end of `connection`, answers it, and checks that `client` gets
/// the answer.
fn answer_request(client: &mut Client, connection: &mut TcpStream) {
    read_head(&mut BufReader::new(&*connection)).unwrap();
    connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").unwrap();
    assert_eq!(client.receive().status, 200);
}

#[track_caller]
fn assert_proxy_closes(connection: &mut TcpStream) {
    assert_eq!(connection.read(&mut [0]).unwrap(), 0, "the proxy sent more instead of closing");
}

#[test]
fn a_connection_is_reused_until_the_server_closes_it_or_sends_something_unasked() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    // Only `/` goes to the test's own server. Any other path goes to the sandbox's mock upstream.
    let server = "location = / { proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { writers: 1, server, ..DEFAULT_CONF });
    let mut client = sandbox.client();

    let mut first = exchange_on_new_connection(&mut client, &listener);
    client.send(REQUEST);
    answer_request(&mut client, &mut first);

    // The proxy notices that the server has closed, without a request to prompt it.
    first.shutdown(Shutdown::Write).unwrap();
    assert_proxy_closes(&mut first);

    // Some servers send a 408 when an idle connection times out. The proxy must not take that 408 for the
    // next request's response.
    let mut second = exchange_on_new_connection(&mut client, &listener);
    second.write_all(b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n").unwrap();
    // A request to another server runs the writer's event loop, which then sees the stray bytes.
    assert_eq!(client.get("/other").status, 200);
    exchange_on_new_connection(&mut client, &listener);
}

#[test]
fn the_oldest_idle_connection_makes_way_for_the_newest() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    // The `keepalive` settings add up, so the writer keeps two idle connections in all. The default
    // conf is not used, because its upstream would add to that number.
    let conf = "
        pid test.pid;
        shm_zone size=1m path=test.zone;
        worker_processes 1;
        metrics { listen @:19145; }
        http {
            upstream one { server @:18082; keepalive 1; }
            upstream two { server @:18081; keepalive 1; }
            server {
                listen @:18080;
                location / { proxy_pass http://one; }
                location /two { proxy_pass http://two; }
            }
        }";
    sandbox.write("test.conf", conf);
    let _instance = sandbox.start_configured();
    let mut oldest = exchange_on_new_connection(&mut sandbox.client(), &listener);

    // These two requests overlap, so they leave two more idle connections. That makes three, one more than
    // the writer keeps.
    let mut waiting_client = sandbox.client().start_get("/two/gate");
    sandbox.wait_for_in_flight(1);
    assert_eq!(sandbox.get("/two/open").status, 200);
    assert_eq!(waiting_client.receive().status, 200);
    assert_proxy_closes(&mut oldest);
}
