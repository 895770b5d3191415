//! The kinds of traffic that proxies are compared on, and how `h2load` and `ab` send them.

use std::process::Command;

use super::generator::LoadGenerator;
use crate::servers::upstream::{DOWNLOAD_BYTES, SMALL_BODY};
use crate::servers::{Server, Upstream};

/// The only cipher that the client offers, so that every proxy uses the same.
const CIPHER: &str = "TLS_AES_128_GCM_SHA256";

/// About 500 bytes of the headers that a browser sends for a page.
const BROWSER_HEADERS: [&str; 9] = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Language: en-GB,en;q=0.9",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Referer: https://shop.example/catalogue/shoes?page=2",
    "Cookie: session=4f9d2c7be1a8460f93d5c2e7a1b86f04; theme=dark; consent=1",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
];

/// One kind of traffic.
pub struct Traffic {
    pub name: &'static str,
    protocol: Protocol,
    request: Request,
    /// How many connections are open at once.
    connections: usize,
    /// How many requests make one *round*, over which CPU time is sampled once. That many requests keep a
    /// proxy busy for about 50 ms.
    pub requests_per_round: usize,
}

#[derive(Clone, Copy)]
enum Protocol {
    Http1,
    Http1OverTls,
    Http2OverTls {
        streams_per_connection: usize,
    },
    /// HTTP/1.0 without keep-alive. `ab` sends it, since `h2load` always keeps its connections.
    ConnectionPerRequest,
}

#[derive(Clone, Copy)]
enum Request {
    SmallGet,
    BrowserGet,
    Upload,
    Download,
}

/// The plainest traffic: small GETs on keep-alive HTTP/1.1 connections.
pub const SMALL_GET: Traffic = Traffic {
    name: "small GET",
    protocol: Protocol::Http1,
    request: Request::SmallGet,
    connections: 32,
    requests_per_round: 1600,
};

pub const TRAFFIC_KINDS: [Traffic; 7] = [
    SMALL_GET,
    Traffic { name: "small GET with a browser's headers", request: Request::BrowserGet, ..SMALL_GET },
    Traffic { name: "small GET over TLS", protocol: Protocol::Http1OverTls, ..SMALL_GET },
    Traffic {
        name: "small GET over HTTP/2 and TLS",
        protocol: Protocol::Http2OverTls { streams_per_connection: 8 },
        connections: 8,
        ..SMALL_GET
    },
    Traffic { name: "64 KiB upload", request: Request::Upload, requests_per_round: 640, ..SMALL_GET },
    Traffic {
        name: "1 MiB download",
        request: Request::Download,
        connections: 8,
        requests_per_round: 96,
        ..SMALL_GET
    },
    Traffic {
        name: "a new connection for each request",
        protocol: Protocol::ConnectionPerRequest,
        requests_per_round: 640,
        ..SMALL_GET
    },
];

impl Traffic {
    /// Starts sending exactly `requests` to `proxy`. Each must get a successful status and its whole body.
    pub fn start(&self, proxy: &Server, upstream: &Upstream, requests: usize) -> LoadGenerator {
        match self.protocol {
            Protocol::ConnectionPerRequest => self.start_ab(proxy, requests),
            _ => self.start_h2load(proxy, upstream, requests),
        }
    }

    /// Returns how many requests are sent at once.
    pub fn requests_in_flight(&self) -> usize {
        match self.protocol {
            Protocol::Http2OverTls { streams_per_connection } => self.connections * streams_per_connection,
            _ => self.connections,
        }
    }

    fn start_h2load(&self, proxy: &Server, upstream: &Upstream, requests: usize) -> LoadGenerator {
        let mut h2load = self.command("h2load", requests);
        h2load.args(["--tls13-ciphers", CIPHER]);
        // The run is valid only if the output of `h2load` contains each of these texts.
        let mut expected_reports = vec![
            format!(" {requests} succeeded, 0 failed, 0 errored"),
            format!("status codes: {requests} 2xx"),
            format!("({}) data", requests * self.response_bytes()),
        ];

        if let Protocol::Http2OverTls { streams_per_connection } = self.protocol {
            h2load.args(["--max-concurrent-streams", &streams_per_connection.to_string()]);
            expected_reports.push("Application protocol: h2\n".into());
        } else {
            h2load.arg("--h1");
        }
        if self.uses_tls() {
            expected_reports.push(format!("Cipher: {CIPHER}"));
        }
        match self.request {
            Request::BrowserGet => {
                h2load.args(BROWSER_HEADERS.map(|header| format!("--header={header}")));
            }
            Request::Upload => {
                h2load.arg("--data").arg(upstream.upload_file());
            }
            Request::SmallGet | Request::Download => {}
        }

        h2load.arg(self.url(proxy));
        LoadGenerator::start(h2load, expected_reports)
    }

    fn start_ab(&self, proxy: &Server, requests: usize) -> LoadGenerator {
        let mut ab = self.command("ab", requests);
        ab.arg("-q").arg(self.url(proxy));
        // An error page is longer than the upstream's body, so it would show in the total of bytes.
        let expected_reports = vec![
            format!("Complete requests:      {requests}\n"),
            "Failed requests:        0\n".into(),
            format!("HTML transferred:       {} bytes", requests * self.response_bytes()),
        ];
        LoadGenerator::start(ab, expected_reports)
    }

    /// Starts a command line for `program`, with the options that `h2load` and `ab` have in common.
    fn command(&self, program: &str, requests: usize) -> Command {
        let mut command = Command::new(program);
        command.args(["-n", &requests.to_string(), "-c", &self.connections.to_string()]);
        command
    }

    fn uses_tls(&self) -> bool {
        matches!(self.protocol, Protocol::Http1OverTls | Protocol::Http2OverTls { .. })
    }

    fn url(&self, proxy: &Server) -> String {
        let path = match self.request {
            Request::SmallGet | Request::BrowserGet => "/items",
            Request::Upload => "/upload",
            Request::Download => "/download",
        };
        if self.uses_tls() {
            format!("https://{}{path}", proxy.addresses.tls)
        } else {
            format!("http://{}{path}", proxy.addresses.plain)
        }
    }

    fn response_bytes(&self) -> usize {
        match self.request {
            Request::Download => DOWNLOAD_BYTES,
            _ => SMALL_BODY.len(),
        }
    }
}
