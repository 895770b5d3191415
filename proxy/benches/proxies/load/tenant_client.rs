//! An HTTP/1.1 client that sends small GETs on keep-alive connections. Each request has one of 100 tenants in
//! its `X-Tenant` header. The benchmarks' declared metrics take a label from that header.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::servers::upstream::SMALL_BODY;

const CONNECTIONS: usize = 32;
const TENANTS: usize = 100;

/// A batch of requests that takes longer than this fails the benchmark.
const BATCH_TIMEOUT: Duration = Duration::from_secs(120);

/// How late tokio's timer may wake a task when all is well. It ticks once a millisecond.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// A set of open connections to one proxy.
pub struct TenantClient {
    connections: Vec<TcpStream>,
    runtime: Runtime,
    requests_sent: usize,
}

impl TenantClient {
    pub fn connect(address: SocketAddr) -> TenantClient {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connect = |_| runtime.block_on(TcpStream::connect(address)).unwrap();
        let connections = (0..CONNECTIONS).map(connect).collect();
        TenantClient { connections, runtime, requests_sent: 0 }
    }

    /// Returns the number of requests that this client has sent in all.
    pub fn requests_sent(&self) -> usize {
        self.requests_sent
    }

    /// Sends `requests` as fast as the proxy answers, with one in flight on each connection.
    pub fn send(&mut self, requests: usize) {
        self.send_batch(requests, None);
    }

    /// Sends `requests` at a steady rate, one every `gap`, and returns their latencies.
    ///
    /// A latency runs from when the request was due, so a stall counts against every request that it held up.
    /// The timer ticks once a millisecond, so the requests that are due in the same millisecond go out
    /// together.
    pub fn send_paced(&mut self, requests: usize, gap: Duration) -> Vec<Duration> {
        self.send_batch(requests, Some(gap))
    }

    fn send_batch(&mut self, requests: usize, gap: Option<Duration>) -> Vec<Duration> {
        let batch = Batch { requests, gap, began: Instant::now() };
        let mut tasks = JoinSet::new();
        for (index, mut connection) in self.connections.drain(..).enumerate() {
            let task = async move {
                let sending = tokio::time::timeout(BATCH_TIMEOUT, batch.send_share(index, &mut connection));
                let latencies = sending.await.expect("the proxy has stopped answering");
                (connection, latencies)
            };
            tasks.spawn_on(task, self.runtime.handle());
        }

        let mut all_latencies = Vec::with_capacity(requests);
        for (connection, latencies) in self.runtime.block_on(tasks.join_all()) {
            self.connections.push(connection);
            all_latencies.extend(latencies);
        }
        self.requests_sent += requests;
        all_latencies
    }
}

/// A run of numbered requests, which are dealt out to the connections in turn.
#[derive(Clone, Copy)]
struct Batch {
    requests: usize,
    /// The time between one request and the next, or `None` to send them as fast as possible.
    gap: Option<Duration>,
    began: Instant,
}

impl Batch {
    /// Sends the requests that fall to one connection, and returns their latencies.
    async fn send_share(self, connection_index: usize, connection: &mut TcpStream) -> Vec<Duration> {
        let mut latencies = Vec::new();
        let mut response = Vec::with_capacity(1024);
        for number in (connection_index..self.requests).step_by(CONNECTIONS) {
            let start = self.wait_until_due(number).await;
            exchange(connection, number % TENANTS, &mut response).await;
            latencies.push(start.elapsed());
        }
        latencies
    }

    /// Waits until request `number` is due, and returns the instant from which its latency is measured.
    async fn wait_until_due(self, number: usize) -> Instant {
        let Some(gap) = self.gap else { return Instant::now() };
        let due = self.began + gap * number as u32;
        if due <= Instant::now() {
            // An earlier request on this connection has held this one up.
            return due;
        }
        tokio::time::sleep_until(due.into()).await;
        // The timer's own lateness, up to `TIMER_SLACK`, is not the proxy's fault, so it is left out of the
        // latency.
        Instant::now().min(due + TIMER_SLACK)
    }
}

/// Sends one request and reads the whole response into `response`, which is only a buffer to reuse.
async fn exchange(connection: &mut TcpStream, tenant: usize, response: &mut Vec<u8>) {
    const EXPECTED_START: &[u8] = b"HTTP/1.1 200";

    let request = format!("GET /items HTTP/1.1\r\nHost: bench\r\nX-Tenant: tenant-{tenant}\r\n\r\n");
    connection.write_all(request.as_bytes()).await.unwrap();

    response.clear();
    while !is_complete(response) {
        let bytes_read = connection.read_buf(response).await.unwrap();
        assert!(bytes_read > 0, "the proxy closed a connection");
        if response.len() >= EXPECTED_START.len() {
            assert!(response.starts_with(EXPECTED_START), "{}", String::from_utf8_lossy(response));
        }
    }
}

/// Returns whether `response` ends with the blank line after the headers, followed by the upstream's body.
fn is_complete(response: &[u8]) -> bool {
    response.strip_suffix(SMALL_BODY.as_bytes()).is_some_and(|head| head.ends_with(b"\r\n\r\n"))
}
