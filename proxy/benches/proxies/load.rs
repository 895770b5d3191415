//! A load generator that sends an exact number of requests, and checks each answer.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

const CONNECTIONS: usize = 32;
const TENANTS: usize = 100;

pub struct Load {
    connections: Vec<TcpStream>,
    runtime: Runtime,
    pub sent: usize,
}

async fn exchange(connection: &mut TcpStream, number: usize, reply: &mut Vec<u8>) {
    let request =
        format!("GET /items HTTP/1.1\r\nHost: bench\r\nX-Tenant: tenant-{}\r\n\r\n", number % TENANTS);
    connection.write_all(request.as_bytes()).await.unwrap();
    reply.clear();
    while !reply.ends_with(b"\r\n\r\nok") {
        assert!(connection.read_buf(reply).await.unwrap() > 0, "the proxy closed a connection");
        assert!(reply.len() < 12 || reply.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(reply));
    }
}

impl Load {
    pub fn connect(address: SocketAddr) -> Load {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connections =
            (0..CONNECTIONS).map(|_| runtime.block_on(TcpStream::connect(address)).unwrap()).collect();
        Load { connections, runtime, sent: 0 }
    }

    /// Gives each request's latency. With a `gap` between requests, that runs from when it was due, so
    /// a stall counts against every request that it held up. Those due in one millisecond go together.
    pub fn send(&mut self, requests: usize, gap: Option<Duration>) -> Vec<Duration> {
        let (began, mut tasks) = (Instant::now(), JoinSet::new());
        for (first, mut connection) in self.connections.drain(..).enumerate() {
            let converse = async move {
                let (mut latencies, mut reply) = (Vec::new(), Vec::with_capacity(1024));
                for number in (first..requests).step_by(CONNECTIONS) {
                    let mut due = Instant::now();
                    if let Some(planned) = gap.map(|gap| began + gap * number as u32) {
                        let is_late = planned <= due;
                        if !is_late {
                            tokio::time::sleep_until(planned.into()).await;
                        }
                        // The timer's own tick is no fault of the proxy's.
                        due = if is_late {
                            planned
                        } else {
                            Instant::now().min(planned + Duration::from_millis(2))
                        };
                    }
                    exchange(&mut connection, number, &mut reply).await;
                    latencies.push(due.elapsed());
                }
                (connection, latencies)
            };
            tasks.spawn_on(converse, self.runtime.handle());
        }
        let latencies: Vec<Vec<Duration>>;
        (self.connections, latencies) = self.runtime.block_on(tasks.join_all()).into_iter().unzip();
        self.sent += requests;
        latencies.concat()
    }
}
