//! Values from bodies: `json_value` and `llm_usage`.
//!
//! In most of these tests, the test itself plays the upstream. It accepts the proxy's connection, looks at the
//! request, and writes the reply piece by piece.

mod json_values;
mod llm_clients;
mod llm_replies;
mod llm_requests;

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use flate2::Compression;
use flate2::write::GzEncoder;
use shmeter_test_kit::{WAIT_TIMEOUT, read_head, wait_for};

use crate::harness::*;

/// Parts of an OpenAI-style stream, whose usage adds up to [`USAGE_LOGGED`].
const TEXT_EVENT: &str =
    "data: {\"model\":\"m\",\"choices\":[{\"delta\":{\"content\":\"Hi\"}}],\"usage\":null}\n\n";
const USAGE_EVENT: &str =
    "data: {\"model\":\"m\",\"choices\":[],\"usage\":{\"prompt_tokens\":30,\"completion_tokens\":12}}\n\n";
const DONE_EVENT: &str = "data: [DONE]\n\n";

/// The access log's format under [`LLM_SERVER`], and its line for a stream that has [`USAGE_EVENT`].
const LLM_FORMAT: &str =
    "$llm_model $llm_input_tokens $llm_cached_tokens $llm_output_tokens $llm_total_tokens";
const USAGE_LOGGED: &str = "m 30 0 12 42";

const LLM_SERVER: &str = "
    http2 on;
    llm_usage on;
    location /v1/ { proxy_pass http://@:18082; proxy_ignore_client_abort on; }";

const EVENT_STREAM: &str = "Content-Type: text/event-stream\r\n";

/// A running proxy, whose upstream at port 18082 is played by the test.
struct Stage<'a> {
    sandbox: &'a Sandbox,
    _instance: Instance<'a>,
    listener: TcpListener,
    lines_read: usize,
}

impl<'a> Stage<'a> {
    /// Starts a proxy whose `server` block has the directives `server`, and whose access log has `format`.
    fn start(sandbox: &'a Sandbox, format: &str, server: &str) -> Stage<'a> {
        let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let http = &format!("log_format values escape=none '{format}'; access_log values.log values;");
        let instance = sandbox.start(TestConf { http, server, writers: 1, ..DEFAULT_CONF });
        Stage { sandbox, _instance: instance, listener, lines_read: 0 }
    }

    /// Sends a `POST` with the header lines `headers`. The request is HTTP/1.0, so that the reply has no chunks.
    fn post(&self, target: &str, headers: &str, body: impl AsRef<[u8]>) -> Peer {
        let body = body.as_ref();
        let mut client = self.connect();
        client.send(format!("POST {target} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len()));
        client.send(body);
        client
    }

    fn connect(&self) -> Peer {
        Peer::new(TcpStream::connect(self.sandbox.address(PROXY_PORT)).unwrap())
    }

    /// Waits for the proxy to connect to the upstream.
    #[track_caller]
    fn accept(&self) -> Peer {
        Peer::new(wait_for("the proxy connects", || self.listener.accept().ok()).0)
    }

    /// Waits for the next request to be logged, and returns its line.
    #[track_caller]
    fn logged(&mut self) -> String {
        let line = wait_for("the request is logged", || {
            let log = self.sandbox.read_or_empty("values.log");
            Some(log.split_inclusive('\n').nth(self.lines_read)?.strip_suffix('\n')?.to_owned())
        });
        self.lines_read += 1;
        line
    }

    /// Waits until exactly `count` errors of metering have been counted under `reason`.
    #[track_caller]
    fn wait_for_errors(&self, reason: &str, count: u32) {
        let series = format!(r#"shmeter_metric_errors_total{{metric="llm_usage",reason="{reason}"}}"#);
        assert_eq!(self.sandbox.wait_for_sum(&series, count).get(&series), f64::from(count));
    }
}

/// The client's or the upstream's end of a connection to the proxy.
struct Peer(BufReader<TcpStream>);

impl Peer {
    fn new(stream: TcpStream) -> Peer {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Peer(BufReader::new(stream))
    }

    #[track_caller]
    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// Sends the head of a successful reply, whose body ends when this value is dropped.
    fn start_reply(&mut self, headers: &str) {
        self.send(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\n"));
    }

    /// Sends a whole reply, and closes the connection.
    fn reply(mut self, headers: &str, body: impl AsRef<[u8]>) {
        self.start_reply(headers);
        self.send(body);
    }

    /// Reads a head, and returns it in lower case.
    #[track_caller]
    fn head(&mut self) -> String {
        String::from_utf8(read_head(&mut self.0).unwrap()).unwrap().to_lowercase()
    }

    /// Reads a request, and returns its head in lower case and its body.
    #[track_caller]
    fn request(&mut self) -> (String, Vec<u8>) {
        let head = self.head();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let body = self.read(length.map_or(0, |length| length.parse().unwrap()));
        (head, body)
    }

    #[track_caller]
    fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Reads a response to the end of the connection, and returns its head in lower case and its body.
    #[track_caller]
    fn response(mut self) -> (String, Vec<u8>) {
        let head = self.head();
        let mut body = Vec::new();
        self.0.read_to_end(&mut body).unwrap();
        (head, body)
    }
}

fn gzip(body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(body.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}
