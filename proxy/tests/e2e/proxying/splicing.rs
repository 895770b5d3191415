//! Long responses between two plain sockets, whose bytes the kernel moves through a pipe.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use shmeter_test_kit::{WAIT_TIMEOUT, read_head};

use crate::harness::{DEFAULT_CONF, Instance, PROXY_PORT, Sandbox, TestConf};

/// A body of this length does not fit in the buffers of the sockets, so a client that does not read holds it up.
const LONG_BODY: usize = 12 << 20;
/// More clients than a process has pipes.
const CLIENT_COUNT: u64 = 20;

/// Returns a body that differs for each `seed`, so that bytes which reach the wrong client are noticed.
fn body(seed: u64, length: usize) -> Vec<u8> {
    // The length of the block is a prime, so a lost or repeated page shifts everything after it.
    let mut block = vec![0; 10_007];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut body = block.repeat(length.div_ceil(block.len()));
    body.truncate(length);
    body
}

/// Answers `/SEED/ANNOUNCED/SENT` with a `Content-Length` of ANNOUNCED, and a body of SENT bytes. The connection
/// stays open unless the body is too short.
fn serve_connection(mut stream: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head = String::from_utf8(read_head(&mut reader)?).unwrap();
        let target = head.split(' ').nth(1).unwrap();
        let numbers: Vec<usize> = target.split('/').skip(1).map(|number| number.parse().unwrap()).collect();
        let [seed, announced, sent] = numbers[..] else { panic!("{target}") };
        let mut response = format!("HTTP/1.1 200 OK\r\nContent-Length: {announced}\r\n\r\n").into_bytes();
        response.extend(body(seed as u64, sent));
        stream.write_all(&response)?;
        if sent < announced {
            return Ok(());
        }
    }
}

fn start(sandbox: &Sandbox) -> Instance<'_> {
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || serve_connection(&stream));
        }
    });
    sandbox.start(TestConf {
        writers: 1,
        metrics: "counter sent_total { value $body_bytes_sent; }
            counter received_total { value $upstream_response_length; }",
        server: "location ~ ^/[0-9] { proxy_pass http://@:18082; }",
        ..DEFAULT_CONF
    })
}

/// Sends a request for `target`, and reads the head of the response.
fn begin_download(sandbox: &Sandbox, target: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(sandbox.address(PROXY_PORT)).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    write!(stream, "GET {target} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").unwrap();
    let mut reader = BufReader::new(stream);
    assert!(read_head(&mut reader).unwrap().starts_with(b"HTTP/1.1 200 "));
    reader
}

fn read_rest(mut reader: BufReader<TcpStream>) -> Vec<u8> {
    let mut received = Vec::new();
    reader.read_to_end(&mut received).unwrap();
    received
}

#[test]
fn bodies_of_many_lengths_arrive_whole_on_one_connection_and_are_counted_exactly() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox);
    let lengths = [0, 1, 8_000, 8_192, 40_000, 41_000, 65_536, 300_000, (1 << 20) + 1, 5_000_000, 2];
    let mut client = sandbox.client();
    for (seed, length) in (0..).zip(lengths) {
        let response = client.get(&format!("/{seed}/{length}/{length}"));
        assert!(response.body == body(seed, length), "{length}");
    }
    let total = lengths.iter().sum::<usize>() as f64;
    sandbox.wait_for_sum("sent_total", total);
    sandbox.wait_for_sum("received_total", total);
}

#[test]
fn each_of_many_stalled_clients_gets_its_own_body_although_others_leave() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox);
    let begin = |seed| (seed, begin_download(&sandbox, &format!("/{seed}/{LONG_BODY}/{LONG_BODY}")));
    let mut downloads: Vec<_> = (0..CLIENT_COUNT).map(begin).collect();
    downloads.retain(|(seed, _)| seed % 2 == 0);
    downloads.extend((CLIENT_COUNT..CLIENT_COUNT + 3).map(begin));
    for (seed, reader) in downloads {
        assert!(read_rest(reader) == body(seed, LONG_BODY), "{seed}");
    }
}

#[test]
fn a_body_that_the_upstream_cuts_short_ends_early_and_is_logged() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox);
    assert!(read_rest(begin_download(&sandbox, "/1/900000/500000")) == body(1, 500_000));
    sandbox.wait_for_log("connection closed before the end of the response");
    sandbox.wait_for_sum("sent_total", 500_000);
}

#[test]
fn bytes_beyond_the_announced_length_reach_no_client() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox);
    let mut client = sandbox.client();
    for (seed, length) in (0..).zip([10, 20_000, 500_000, 10]) {
        let response = client.get(&format!("/{seed}/{length}/{}", length + 100));
        assert!(response.body == body(seed, length), "{length}");
    }
}
