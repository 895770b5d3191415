//! Measures the memory that an open connection takes in shmeter and in nginx, and how much of that shmeter
//! still holds after the connections have closed.
//!
//! The memory is the private memory of all a proxy's processes. That leaves out the kernel's socket buffers, and
//! nginx's table of connections, which it allocates when it starts. Memory that a process has freed would be
//! used again, so each round starts the proxies afresh.

use std::slice;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::load::open_connection::{Endpoints, OpenConnection, SHORT_MESSAGE_BYTES, Transport, Use};
use crate::report::{Report, Samples, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Addresses, Server, Testbed, nginx};

const ROUNDS: usize = 5;
/// In a row that compares shmeter with nginx, the connections open in two *batches* of this many.
const STREAMS_PER_BATCH: usize = 1000;
/// Idle connections are so small that it takes more of them to use up the room that a new heap has.
const IDLE_CONNECTIONS_PER_BATCH: usize = 3000;
const CLOSED_WEBSOCKETS: usize = 2000;
/// How long the connections stay quiet after they have opened. Each then passes one more short message, so the
/// memory is that of connections which are in use.
const QUIET_TIME: Duration = Duration::from_millis(1500);
/// How long after the connections have closed the memory is read again.
const TIME_AFTER_CLOSING: Duration = Duration::from_secs(30);

const WEBSOCKET: Use = Use::WebSocket { first_message_bytes: SHORT_MESSAGE_BYTES };
const LARGE_WEBSOCKET: Use = Use::WebSocket { first_message_bytes: 60_000 };

pub fn run(report: &Report, testbed: &Testbed) {
    let twice_nginx = Target::RatioAtMost(2.0);
    let rows = [
        ("idle after a request", Transport::Plain, Use::Request, Target::AtMost(3.0)),
        ("an SSE stream", Transport::Plain, Use::EventStream, twice_nginx),
        ("an LLM stream, with llm_usage", Transport::Plain, Use::LlmStream, twice_nginx),
        ("a WebSocket of short messages", Transport::Plain, WEBSOCKET, twice_nginx),
        ("a WebSocket after a message of 60 kB", Transport::Plain, LARGE_WEBSOCKET, twice_nginx),
        ("TLS, an LLM stream", Transport::Tls, Use::LlmStream, twice_nginx),
        ("TLS, a WebSocket", Transport::Tls, WEBSOCKET, twice_nginx),
    ];
    for (name, transport, usage, target) in rows {
        let row = format!("memory per connection: {name}");
        if report.wants(&row) {
            report.record(&row, "KiB", target, compare_open(testbed, transport, usage));
        }
    }

    for (name, transport) in [("plain", Transport::Plain), ("TLS", Transport::Tls)] {
        let row = format!("memory kept 30 s after 2,000 WebSockets close: {name}");
        if report.wants(&row) {
            report.record(&row, "%", Target::AtMost(25.0), vec![percent_kept(testbed, transport)]);
        }
    }
}

/// Returns the KiB per open connection for shmeter, and then for nginx.
///
/// Only the second batch is measured. The first pays for what is allocated once, and fills the part of the heap
/// that was resident but free.
fn compare_open(testbed: &Testbed, transport: Transport, usage: Use) -> Vec<Samples> {
    let endpoints = Endpoints::new();
    let count = if matches!(usage, Use::Request) { IDLE_CONNECTIONS_PER_BATCH } else { STREAMS_PER_BATCH };
    let batch = Batch { endpoints: &endpoints, transport, usage, count };

    let mut samples = vec![Samples::new("shmeter", Vec::new()), Samples::new("nginx", Vec::new())];
    for _ in 0..ROUNDS {
        let proxies = [start_shmeter(testbed, &endpoints), start_nginx(testbed, &endpoints)];
        let _first_batch = batch.open_through(&proxies);
        let bytes_before = proxies.each_ref().map(Server::total_private_bytes);
        let _second_batch = batch.open_through(&proxies);
        for (index, proxy) in proxies.iter().enumerate() {
            samples[index].values.push(growth(proxy, bytes_before[index]) / 1024.0 / count as f64);
        }
    }
    samples
}

/// Returns the percentage of its growth that shmeter keeps. The rounds overlap, so that they share one wait.
fn percent_kept(testbed: &Testbed, transport: Transport) -> Samples {
    let endpoints = Endpoints::new();
    let batch = Batch { endpoints: &endpoints, transport, usage: WEBSOCKET, count: CLOSED_WEBSOCKETS };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let proxy = start_shmeter(testbed, &endpoints);
        let bytes_before = proxy.total_private_bytes();
        let connections = batch.open_through(slice::from_ref(&proxy));
        let growth_while_open = growth(&proxy, bytes_before);
        drop(connections);
        rounds.push((proxy, bytes_before, growth_while_open, Instant::now()));
    }

    let mut percentages = Samples::new("shmeter", Vec::new());
    for (proxy, bytes_before, growth_while_open, closed_at) in rounds {
        sleep(TIME_AFTER_CLOSING.saturating_sub(closed_at.elapsed()));
        percentages.values.push(100.0 * growth(&proxy, bytes_before) / growth_while_open);
        proxy.assert_counted(CLOSED_WEBSOCKETS);
    }
    percentages
}

/// Returns by how many bytes the private memory of `proxy` has grown from `bytes_before`.
fn growth(proxy: &Server, bytes_before: u64) -> f64 {
    proxy.total_private_bytes().saturating_sub(bytes_before) as f64
}

/// Some connections of one kind.
struct Batch<'a> {
    endpoints: &'a Endpoints,
    transport: Transport,
    usage: Use,
    count: usize,
}

impl Batch<'_> {
    /// Opens the connections through each of `proxies`, leaves them quiet for a while, and uses them once more.
    fn open_through(&self, proxies: &[Server]) -> Vec<OpenConnection> {
        let mut connections = Vec::new();
        for proxy in proxies {
            for _ in 0..self.count {
                connections.push(self.endpoints.open(proxy, self.transport, self.usage));
            }
        }
        sleep(QUIET_TIME);
        for connection in &mut connections {
            connection.pass_short_message();
        }
        connections
    }
}

/// Returns the locations for streams, which are the same for both proxies apart from `llm_directives`.
fn stream_locations(endpoints: &Endpoints, llm_directives: &str) -> String {
    let upstream = endpoints.upstream_address();
    let pass = format!("proxy_pass http://{upstream}; proxy_http_version 1.1; proxy_read_timeout 1h;");
    format!(
        "location /events {{ {pass} proxy_buffering off; }}
        location /v1/ {{ {pass} proxy_buffering off; {llm_directives} }}
        location /socket {{
            {pass}
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }}"
    )
}

fn start_shmeter(testbed: &Testbed, endpoints: &Endpoints) -> Server {
    let settings = Settings {
        metrics: "counter tokens_total { value $llm_total_tokens; }".into(),
        locations: stream_locations(endpoints, "llm_usage on; proxy_ignore_client_abort on;"),
        ..Settings::builtin_metrics()
    };
    shmeter::start(testbed, endpoints.upstream_address(), &settings)
}

/// Starts an nginx that is tuned for memory. It does not buffer streams, and has a small buffer for TLS.
fn start_nginx(testbed: &Testbed, endpoints: &Endpoints) -> Server {
    let addresses = Addresses::free();
    let Addresses { plain, tls, .. } = addresses;
    let http = format!(
        "server {{
            listen {plain};
            listen {tls} ssl;
            ssl_protocols TLSv1.3;
            ssl_certificate {certificate};
            ssl_certificate_key {private_key};
            ssl_buffer_size 4k;
            location / {{ proxy_pass http://{upstream}; }}
            {locations}
        }}",
        certificate = testbed.certificate(),
        private_key = testbed.private_key(),
        upstream = endpoints.upstream_address(),
        locations = stream_locations(endpoints, ""),
    );
    nginx::start("", &http, addresses)
}
