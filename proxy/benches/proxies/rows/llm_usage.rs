//! Measures the CPU time that `llm_usage` adds to an OpenAI-style stream, and whether its memory grows with the
//! stream's length.
//!
//! The client does not ask for usage, which is the costliest case: shmeter changes the request, and takes the last
//! event out of the reply. The proxies take turns at *slices* of work, as `slices.rs` explains.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use shmeter_test_kit::{Response, wait_until};

use super::fixed_load::{FixedLoad, LoadedServer};
use super::slices::{LAUNCHES, ROUNDS_PER_LAUNCH, Slices};
use crate::procfs::CoreSplit;
use crate::report::{Contender, Report, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Addresses, Server, Testbed, nginx};

const TEXT_EVENT: &str = r#"data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1790000000,"model":"gpt-4o-2024-08-06","system_fingerprint":"fp_fc9f1d7035","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}"#;
const USAGE_EVENT: &str = r#"data: {"model":"gpt-4o-2024-08-06","choices":[],"usage":{"prompt_tokens":30,"completion_tokens":12,"total_tokens":42}}"#;
const TOKENS_PER_REPLY: usize = 42;
const EVENTS: usize = 1000;

/// The upstream writes each event by itself, as a model does.
const ONE_BY_ONE: FixedLoad = FixedLoad {
    request: "POST /v1/completions?events=1000&per_write=1 HTTP/1.1\r\nHost: localhost\r\n\
        Content-Length: 15\r\n\r\n{\"stream\":true}",
    connections: 2,
    requests_per_connection: 1,
    check: check_response,
};
/// The upstream writes all the events at once. That leaves the proxy so little else to do that this shows the most
/// that `llm_usage` can add.
const ALL_AT_ONCE: FixedLoad = FixedLoad {
    request: "POST /v1/completions?events=1000&per_write=1000 HTTP/1.1\r\nHost: localhost\r\n\
        Content-Length: 15\r\n\r\n{\"stream\":true}",
    requests_per_connection: 8,
    ..ONE_BY_ONE
};

/// How often the writer's memory is read during a stream.
const SAMPLING_INTERVAL: Duration = Duration::from_millis(2);

pub fn run(report: &Report, testbed: &Testbed) {
    let row = "CPU with llm_usage: a stream of 1,000 events, against off";
    compare_cpu(report, testbed, row, Target::RatioAtMost(1.15), ONE_BY_ONE);
    let row = "CPU with llm_usage: 1,000 events in one write, against off";
    compare_cpu(report, testbed, row, Target::None, ALL_AT_ONCE);
    compare_memory(report, testbed);
}

fn compare_cpu(report: &Report, testbed: &Testbed, row: &str, target: Target, load: FixedLoad) {
    if !report.wants(row) {
        return;
    }
    let cores = CoreSplit::begin();
    let upstream = start_upstream();
    let requests_per_round = 10 * load.requests_per_slice();
    let mut slices = Slices::new(["shmeter", "llm_usage off"]);
    for _ in 0..LAUNCHES {
        let servers = ["on", "off"].map(|switch| start_shmeter(testbed, upstream.addresses.plain, switch));
        let mut contenders = servers.map(|server| LoadedServer::new(server, load, &cores));
        slices.run_launch(&mut contenders, requests_per_round);
        let tokens = ROUNDS_PER_LAUNCH * requests_per_round * TOKENS_PER_REPLY;
        wait_until("every token is counted", || contenders[0].server.sum_of_series("tokens_total") == tokens);
    }
    report.record(row, "µs", target, slices.into_samples());
}

fn check_response(response: &Response) {
    assert!(response.body.len() > EVENTS * TEXT_EVENT.len());
    assert!(response.body.ends_with(b"\n\ndata: [DONE]\n\n"));
}

fn compare_memory(report: &Report, testbed: &Testbed) {
    let row = "private memory with llm_usage, in a stream of 1,000,000 events";
    if !report.wants(row) {
        return;
    }
    let upstream = start_upstream();
    let measure = |events| peak_megabytes(&start_shmeter(testbed, upstream.addresses.plain, "on"), events);
    let contenders = vec![
        Contender::new("shmeter", || measure(1_000_000)),
        Contender::new("with 100,000", || measure(100_000)),
    ];
    report.compare(row, "MB", Target::RatioAtMost(1.1), contenders);
}

/// Has `proxy` pass on a stream, and returns the peak of the private memory of all its processes together.
fn peak_megabytes(proxy: &Server, events: usize) -> f64 {
    let mut client = TcpStream::connect(proxy.addresses.plain).unwrap();
    let head = format!("POST /v1/completions?events={events}&per_write=100 HTTP/1.0\r\nContent-Length: 15");
    write!(client, "{head}\r\n\r\n{{\"stream\":true}}").unwrap();
    let stream = std::thread::spawn(move || io::copy(&mut client, &mut io::sink()).unwrap());
    let mut peak_bytes = 0;
    while !stream.is_finished() {
        peak_bytes = peak_bytes.max(proxy.total_private_bytes());
        std::thread::sleep(SAMPLING_INTERVAL);
    }
    assert!(stream.join().unwrap() as usize > events * TEXT_EVENT.len());
    peak_bytes as f64 / 1e6
}

fn start_upstream() -> Server {
    let addresses = Addresses::free();
    let http = format!(
        r"server {{
            listen {listen};
            default_type text/event-stream;
            location / {{
                content_by_lua_block {{
                    ngx.req.read_body()
                    local per_write = tonumber(ngx.var.arg_per_write)
                    local events = string.rep('{TEXT_EVENT}\n\n', per_write)
                    for _ = 1, ngx.var.arg_events / per_write do
                        ngx.print(events)
                        ngx.flush(true)
                    end
                    ngx.print('{USAGE_EVENT}\n\ndata: [DONE]\n\n')
                }}
            }}
        }}",
        listen = addresses.plain,
    );
    nginx::start(nginx::LOAD_LUA_MODULE, &http, addresses)
}

/// Starts shmeter with `llm_usage` set to `switch`.
fn start_shmeter(testbed: &Testbed, upstream: SocketAddr, switch: &str) -> Server {
    let settings = Settings {
        metrics: "counter tokens_total { value $llm_total_tokens; }".into(),
        locations: format!(
            "location /v1/ {{ llm_usage {switch}; proxy_ignore_client_abort on; proxy_pass http://{upstream}; }}"
        ),
        ..Settings::builtin_metrics()
    };
    shmeter::start(testbed, upstream, &settings)
}
