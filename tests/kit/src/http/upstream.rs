//! An HTTP/1.1 server to proxy to, whose behaviour each request chooses by its path.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::message::{MAX_HEADERS, read_head};

const CHUNKED_RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n";
const UPGRADE_RESPONSE: &[u8] =
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
const LLM_REPLY: &[u8] = br#"{"type":"message","model":"mock","usage":{"input_tokens":3,"output_tokens":4}}"#;

/// The total number of tokens in each of a [`MockUpstream`]'s replies to `/messages`.
pub const MOCK_LLM_TOKENS: u32 = 7;

/// A running server, which stops accepting connections when this value is dropped.
///
/// | If the path ends in | The server |
/// |---|---|
/// | `/echo` | Replies with the request's head and body as its body |
/// | `/status/N` | Replies with status N |
/// | `/slow/N` | Replies after N milliseconds |
/// | `/gate` | Replies once any client has requested `/open` |
/// | `/open` | Replies `ok`, and lets all requests for `/gate` be answered, present and future |
/// | `/chunked` | Replies `hello` in chunked encoding |
/// | `/messages` | Replies as an LLM API does, with a usage of [`MOCK_LLM_TOKENS`] |
/// | `/hang` | Never replies |
/// | `/drop` | Closes the connection without replying |
/// | `/upgrade` | Replies with status 101, and then echoes the bytes that it receives |
/// | Anything else | Replies with status 200 and the body `ok` |
///
/// A request header `Reply-NAME` comes back as the response header `NAME`.
pub struct MockUpstream {
    address: SocketAddr,
    should_stop: Arc<AtomicBool>,
}

impl MockUpstream {
    /// Starts a server that listens on `address`, with one thread for each connection.
    pub fn start(address: SocketAddr) -> MockUpstream {
        let listener = TcpListener::bind(address).unwrap();
        let should_stop = Arc::new(AtomicBool::new(false));
        let upstream =
            MockUpstream { address: listener.local_addr().unwrap(), should_stop: should_stop.clone() };

        let gate = Arc::new(OnceLock::new());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if should_stop.load(Relaxed) {
                    break;
                }
                let gate = gate.clone();
                std::thread::spawn(move || serve_connection(BufReader::new(stream), &gate));
            }
        });
        upstream
    }

    /// Returns the address that the server listens on, with the real port if it was started on port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for MockUpstream {
    fn drop(&mut self) {
        self.should_stop.store(true, Relaxed);
        // The listening thread is blocked in `accept`, and sees the flag only after a connection. If
        // connecting fails, that thread merely lasts until the test program exits.
        let _ = TcpStream::connect(self.address);
    }
}

/// The parts of a request that the server acts on.
struct Request {
    is_head: bool,
    /// The path, without the query.
    path: String,
    /// The head and the body, as they were received.
    bytes: Vec<u8>,
    /// The response header lines that the request's `Reply-NAME` headers ask for.
    reply_headers: Vec<u8>,
}

/// Answers the requests on one connection. `gate` is set once `/open` has been requested.
fn serve_connection(mut stream: BufReader<TcpStream>, gate: &OnceLock<()>) -> io::Result<()> {
    loop {
        let request = read_request(&mut stream)?;
        let mut status = "200";
        let mut body: &[u8] = b"ok";

        let segments: Vec<&str> = request.path.split('/').collect();
        match segments[..] {
            [.., "echo"] => body = &request.bytes,
            [.., "messages"] => body = LLM_REPLY,
            [.., "status", code] => status = code,
            [.., "slow", millis] => std::thread::sleep(Duration::from_millis(millis.parse().unwrap())),
            [.., "gate"] => {
                gate.wait();
            }
            [.., "open"] => {
                gate.get_or_init(|| ());
            }
            [.., "chunked"] => {
                stream.get_mut().write_all(CHUNKED_RESPONSE)?;
                continue;
            }
            [.., "drop"] => return Ok(()),
            [.., "hang"] => {
                // This returns when the client closes the connection.
                io::copy(&mut stream, &mut io::sink())?;
                return Ok(());
            }
            [.., "upgrade"] => {
                let mut writer = stream.get_ref().try_clone()?;
                writer.write_all(UPGRADE_RESPONSE)?;
                io::copy(&mut stream, &mut writer)?;
                return Ok(());
            }
            _ => {}
        }

        let mut response =
            format!("HTTP/1.1 {status} Whatever\r\nContent-Length: {}\r\n", body.len()).into_bytes();
        response.extend(&request.reply_headers);
        response.extend(b"\r\n");
        if !request.is_head {
            response.extend(body);
        }
        stream.get_mut().write_all(&response)?;
    }
}

/// Reads one request. Its body is read only if it has a `Content-Length`.
fn read_request(stream: &mut BufReader<TcpStream>) -> io::Result<Request> {
    let head = read_head(stream)?;
    let mut header_slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut header_slots);
    parsed.parse(&head).map_err(|error| io::Error::other(error.to_string()))?;

    let mut reply_headers = Vec::new();
    let mut body_length = 0;
    for header in parsed.headers.iter() {
        if let Some(name) = header.name.strip_prefix("Reply-") {
            reply_headers.extend([name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        } else if header.name.eq_ignore_ascii_case("content-length") {
            body_length = String::from_utf8_lossy(header.value).parse().unwrap();
        }
    }
    let mut body = vec![0; body_length];
    stream.read_exact(&mut body)?;

    let target = parsed.path.unwrap();
    let path = target.split_once('?').map_or(target, |(path, _query)| path);
    Ok(Request {
        is_head: parsed.method == Some("HEAD"),
        path: path.to_owned(),
        bytes: [&head[..], &body].concat(),
        reply_headers,
    })
}
