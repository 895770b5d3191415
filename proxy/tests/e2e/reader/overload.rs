//! The reader keeps working when scrapers are many, slow or stalled.

use std::io::Write;
use std::net::TcpStream;

use rustix::net::sockopt::set_socket_recv_buffer_size;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shmeter_test_kit::{Client, ParsedScrape, private_memory, wait_until};

use crate::harness::{DEFAULT_CONF, METRICS_PORT, Sandbox, TestConf};

/// Requests a scrape, waits until the response has begun, and reads none of it.
fn start_stalled_scrape(sandbox: &Sandbox) -> TcpStream {
    let mut stream = TcpStream::connect(sandbox.address(METRICS_PORT)).unwrap();
    // With a small receive buffer, the kernel cannot hold the whole response, so the reader has to.
    set_socket_recv_buffer_size(&stream, 4096).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    stream.peek(&mut [0]).unwrap();
    stream
}

/// Opens `count` connections to the reader, and sends half of a request line on each.
fn start_unfinished_requests(sandbox: &Sandbox, count: usize) -> Vec<Client> {
    let mut clients = Vec::new();
    for _ in 0..count {
        let mut client = sandbox.reader_client();
        client.send("GET /metr");
        clients.push(client);
    }
    clients
}

/// Lets this process open as many files as the system allows. The usual soft limit is 1024.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

#[test]
fn slow_scrapers_neither_stop_reclaim_nor_pile_up_memory() {
    let sandbox = Sandbox::new();
    // With these 100 blocks, each request that has the argument `big` creates 100 series.
    let big_blocks: String = (0..100)
        .map(|index| format!("counter big_total {{ label id $arg_big-{index}; when $arg_big; }}"))
        .collect();
    let metrics = format!(
        "reclaim_interval 50ms; counter brief_total {{ label id $arg_id; expire 1ms; }} {big_blocks}"
    );
    let _instance = sandbox.start(TestConf { zone: "32m", metrics: &metrics, ..DEFAULT_CONF });
    let reader = sandbox.worker_pids("reader")[0];
    let mut client = sandbox.client();
    // 400 requests make 40,000 series. The ids are padded to 200 digits, to make the scrape large.
    for id in 0..400 {
        client.get(&format!("/?big={id:0200}"));
    }
    let scrape_size = sandbox.wait_for_sum("big_total", 40_000).text.len() as u64;

    // Scrapes that wait at the same time can share one rendered body. Each of these is requested after the
    // previous response has begun, so each needs a body of its own.
    let _stalled_scrapes: Vec<TcpStream> = (0..100).map(|_| start_stalled_scrape(&sandbox)).collect();
    raise_open_file_limit();
    let _unfinished_requests = start_unfinished_requests(&sandbox, 400);
    wait_until("the reader holds far less than the 100 scrapes", || {
        private_memory(reader) < 20 * scrape_size
    });

    // This request creates a series that expires at once.
    let reclaimed = || sandbox.scrape().sum("shmeter_series_reclaimed_total");
    let reclaimed_before = reclaimed();
    client.get("/?id=new");
    wait_until("the new series is reclaimed", || reclaimed() > reclaimed_before);

    // With these, the test has opened 700 connections, and a reader keeps only 512 open on each listening
    // socket. It closes the oldest, so a new scraper still gets in.
    let _more_unfinished_requests = start_unfinished_requests(&sandbox, 200);
    assert_eq!(sandbox.scrape().sum("shmeter_worker_restarts_total"), 0.0);
}

#[test]
fn a_hundred_scrapes_at_once_are_all_answered() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let scrapers: Vec<Client> = (0..100).map(|_| sandbox.reader_client().start_get("/metrics")).collect();
    for mut scraper in scrapers {
        let scrape = ParsedScrape::parse(&scraper.receive().text());
        assert_eq!(scrape.sum("shmeter_build_info"), 1.0);
    }
}
