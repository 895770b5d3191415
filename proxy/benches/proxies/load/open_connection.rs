//! Connections that stay open through a proxy: idle ones, event streams and WebSockets.
//!
//! This program plays both the client and the upstream, on one thread. It opens one connection at a time,
//! and checks that bytes pass in both directions before it opens the next.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shmeter_test_kit::read_head;

use crate::servers::Server;

/// How long the proxy may take to pass anything on, before the benchmark fails.
const TIMEOUT: Duration = Duration::from_secs(30);
pub const SHORT_MESSAGE_BYTES: usize = 200;
/// The length of the prompt in a request to a model.
const PROMPT_BYTES: usize = 2048;

const CLIENT_HEADERS: &str = "Host: localhost\r\nUser-Agent: bench/1.0\r\nAccept: */*\r\n";
const UPGRADE_HEADERS: &str = "Connection: upgrade\r\nUpgrade: websocket\r\n";
const EVENT_HEADERS: &str =
    "Content-Type: text/event-stream\r\nCache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n";
const EVENT: &str = r#"data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1790000000,"model":"gpt-4o-2024-08-06","choices":[{"index":0,"delta":{"content":" word"},"finish_reason":null}],"usage":null}"#;

/// What a connection is used for.
#[derive(Clone, Copy)]
pub enum Use {
    /// One request, which has been answered.
    Request,
    /// A `GET` of server-sent events, which have not ended.
    EventStream,
    /// A `POST` of a prompt to `/v1/`, whose stream of events has not ended.
    LlmStream,
    /// A WebSocket, on which a message of the given size has passed each way.
    WebSocket { first_message_bytes: usize },
}

/// How the client connects to the proxy. The upstream never uses TLS.
#[derive(Clone, Copy)]
pub enum Transport {
    Plain,
    Tls,
}

trait Socket: Read + Write {}

impl<S: Read + Write> Socket for S {}

/// The client's or the upstream's end of a connection.
pub struct End(BufReader<Box<dyn Socket>>);

impl End {
    fn new(socket: impl Socket + 'static) -> End {
        End(BufReader::new(Box::new(socket)))
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    fn receive(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn receive_head(&mut self) -> String {
        String::from_utf8(read_head(&mut self.0).unwrap()).unwrap()
    }

    fn expect_status(&mut self, status: u16) {
        let head = self.receive_head();
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
    }
}

/// Keeps a connection open until this value is dropped.
pub enum OpenConnection {
    Idle { _client: End },
    Events { client: End, upstream: End },
    WebSocket { client: End, upstream: End },
}

impl OpenConnection {
    /// Passes one event to the client of a stream, or a short message each way on a WebSocket.
    pub fn pass_short_message(&mut self) {
        match self {
            OpenConnection::Idle { .. } => {}
            OpenConnection::Events { client, upstream } => {
                let event = format!("{EVENT}\n\n");
                upstream.send(format!("{:x}\r\n{event}\r\n", event.len()));
                // The lines before the event are framing.
                let has_arrived = (&mut client.0).lines().any(|line| line.unwrap() == EVENT);
                assert!(has_arrived, "the proxy has ended a stream");
            }
            OpenConnection::WebSocket { client, upstream } => echo(client, upstream, SHORT_MESSAGE_BYTES),
        }
    }
}

/// Passes a message from the client to the upstream, and back.
fn echo(client: &mut End, upstream: &mut End, length: usize) {
    // A proxy does not look at the frames of a WebSocket, so any bytes will do. The sockets' buffers can hold a
    // whole message, so the message can be sent before it is read.
    let message = vec![b'x'; length];
    client.send(&message);
    assert_eq!(upstream.receive(length), message);
    upstream.send(&message);
    assert_eq!(client.receive(length), message);
}

/// The client and the upstream of some proxies.
pub struct Endpoints {
    listener: TcpListener,
    tls: SslConnector,
}

impl Endpoints {
    /// Starts to listen. This also raises the limit on open files, for this process and the servers that it
    /// starts later.
    pub fn new() -> Endpoints {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        set_socket_timeout(&listener, Timeout::Recv, Some(TIMEOUT)).unwrap();
        let mut tls = SslConnector::builder(SslMethod::tls_client()).unwrap();
        // The testbed's certificate is self-signed.
        tls.set_verify(SslVerifyMode::NONE);
        Endpoints { listener, tls: tls.build() }
    }

    /// Returns the address to which a proxy must pass its requests.
    pub fn upstream_address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap()
    }

    /// Opens a connection through `proxy`, and starts to use it as `usage` says.
    pub fn open(&self, proxy: &Server, transport: Transport, usage: Use) -> OpenConnection {
        let client = self.connect(proxy, transport);
        match usage {
            Use::Request => self.make_request(client),
            Use::EventStream => {
                self.start_events(client, &format!("GET /events HTTP/1.1\r\n{CLIENT_HEADERS}\r\n"))
            }
            Use::LlmStream => self.start_events(client, &llm_request()),
            Use::WebSocket { first_message_bytes } => self.start_websocket(client, first_message_bytes),
        }
    }

    fn connect(&self, proxy: &Server, transport: Transport) -> End {
        let connect_to = |address| configured(TcpStream::connect(address).unwrap());
        match transport {
            Transport::Plain => End::new(connect_to(proxy.addresses.plain)),
            Transport::Tls => {
                End::new(self.tls.connect("localhost", connect_to(proxy.addresses.tls)).unwrap())
            }
        }
    }

    /// Accepts the proxy's next connection, and reads a whole request from it.
    fn accept_request(&self) -> End {
        let (socket, _) = self.listener.accept().expect("the proxy connects to its upstream");
        let mut upstream = End::new(configured(socket));
        let head = upstream.receive_head().to_lowercase();
        if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
            upstream.receive(length.parse().unwrap());
        }
        upstream
    }

    fn make_request(&self, mut client: End) -> OpenConnection {
        client.send(format!("GET /items HTTP/1.1\r\n{CLIENT_HEADERS}\r\n"));
        let mut upstream = self.accept_request();
        upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok");
        client.expect_status(200);
        assert_eq!(client.receive(2), b"ok");
        OpenConnection::Idle { _client: client }
    }

    /// Sends `request`, and answers it with the head and the first event of a stream.
    fn start_events(&self, mut client: End, request: &str) -> OpenConnection {
        client.send(request);
        let mut upstream = self.accept_request();
        upstream.send(format!("HTTP/1.1 200 OK\r\n{EVENT_HEADERS}\r\n"));
        client.expect_status(200);
        let mut connection = OpenConnection::Events { client, upstream };
        connection.pass_short_message();
        connection
    }

    fn start_websocket(&self, mut client: End, first_message_bytes: usize) -> OpenConnection {
        let key = "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
        client.send(format!("GET /socket HTTP/1.1\r\n{CLIENT_HEADERS}{UPGRADE_HEADERS}{key}\r\n"));
        let mut upstream = self.accept_request();
        let accept = "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n";
        upstream.send(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE_HEADERS}{accept}\r\n"));
        client.expect_status(101);
        echo(&mut client, &mut upstream, first_message_bytes);
        OpenConnection::WebSocket { client, upstream }
    }
}

fn llm_request() -> String {
    let prompt = "x".repeat(PROMPT_BYTES);
    let body =
        format!(r#"{{"model":"gpt-4o","stream":true,"messages":[{{"role":"user","content":"{prompt}"}}]}}"#);
    let headers = format!("{CLIENT_HEADERS}Content-Type: application/json\r\nContent-Length: {}", body.len());
    format!("POST /v1/chat/completions HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

fn configured(socket: TcpStream) -> TcpStream {
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}
