use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::JoinHandle;

use super::{PATIENCE, wait_until};

pub type Headers<'a> = &'a [(&'a str, &'a [u8])];

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// In bytes, with the head.
    pub size: usize,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.body.clone()).expect("the body is UTF-8")
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// An HTTP/1.1 client that keeps its connection until told to close it, and never retries.
pub struct Client {
    address: SocketAddr,
    stream: Option<BufReader<TcpStream>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Client {
        Client { address, stream: None }
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Response {
        self.request("GET", target, &[], b"")
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, target: &str, headers: Headers, body: &[u8]) -> Response {
        self.try_request(method, target, headers, body).unwrap()
    }

    pub fn try_request(
        &mut self,
        method: &str,
        target: &str,
        headers: Headers,
        body: &[u8],
    ) -> io::Result<Response> {
        let mut request = format!("{method} {target} HTTP/1.1\r\n").into_bytes();
        let length = body.len().to_string();
        let host = (!headers.iter().any(|(name, _)| *name == "Host")).then_some(("Host", &b"test"[..]));
        let length = (!body.is_empty()).then_some(("Content-Length", length.as_bytes()));
        for (name, value) in headers.iter().copied().chain(host).chain(length) {
            request.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        request.extend([b"\r\n", body].concat());
        let response = self.try_send(&request).and_then(|()| self.try_receive(method == "HEAD"));
        response.inspect_err(|_| self.stream = None)
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Client {
        self.try_send(bytes.as_ref()).unwrap();
        self
    }

    /// Sends a request, and does not wait for its response.
    pub fn begin(mut self, target: &str) -> Client {
        self.send(format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n"));
        self
    }

    pub fn try_send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let stream = TcpStream::connect(self.address)?;
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                none.insert(BufReader::new(stream))
            }
        };
        stream.get_mut().write_all(bytes)
    }

    #[track_caller]
    pub fn receive(&mut self) -> Response {
        self.try_receive(false).unwrap()
    }

    pub fn try_receive(&mut self, head_only: bool) -> io::Result<Response> {
        let stream = self.stream.as_mut().unwrap();
        let head = read_head(stream)?;
        let mut fields = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Response::new(&mut fields);
        parsed.parse(&head).unwrap();
        let text = |field: &httparse::Header| {
            (field.name.to_owned(), String::from_utf8_lossy(field.value).into_owned())
        };
        let headers = parsed.headers.iter().map(text).collect();
        let mut response =
            Response { status: parsed.code.unwrap(), headers, body: Vec::new(), size: head.len() };
        let length = response
            .header("content-length")
            .filter(|_| !head_only)
            .map_or(0, |length| length.parse().unwrap());
        response.body.resize(length, 0);
        stream.read_exact(&mut response.body)?;
        response.size += length;
        while !head_only && response.header("transfer-encoding") == Some("chunked") {
            let chunk = read_chunk(stream)?;
            if chunk.is_empty() {
                break;
            }
            response.body.extend(chunk);
        }
        if response.header("connection") == Some("close") {
            self.stream = None;
        }
        Ok(response)
    }

    /// Waits for the other side to close, and gives what it sent before.
    pub fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        match self.stream.take().map(|mut stream| stream.read_to_end(&mut rest)) {
            Some(Err(error)) if error.kind() != io::ErrorKind::ConnectionReset => panic!("{error}"),
            _ => rest,
        }
    }
}

pub fn read_head(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

fn read_chunk(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    let mut chunk = vec![0; usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?];
    stream.read_exact(&mut chunk)?;
    stream.read_exact(&mut [0; 2]).map(|()| chunk)
}

#[derive(Default)]
struct Tally {
    stop: AtomicBool,
    answered: AtomicU32,
    failed: AtomicU32,
}

/// Clients that send requests until told to stop. Every other one reconnects often.
pub struct Load {
    tally: Arc<Tally>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    /// `target` is given a number that no other request has.
    pub fn start(address: SocketAddr, clients: u32, target: fn(u32) -> String) -> Load {
        let tally = Arc::new(Tally::default());
        let spawn = |number: u32| {
            let (tally, mut client) = (tally.clone(), Client::new(address));
            std::thread::spawn(move || {
                for round in (0..).take_while(|_| !tally.stop.load(Relaxed)) {
                    let last = number % 2 == 1 && round % 20 == 0;
                    let headers: Headers = if last { &[("Connection", b"close")] } else { &[] };
                    match client.try_request("GET", &target(round * clients + number), headers, b"") {
                        Ok(Response { status: 200, .. }) => tally.answered.fetch_add(1, Relaxed),
                        _ => tally.failed.fetch_add(1, Relaxed),
                    };
                }
            })
        };
        Load { threads: (0..clients).map(spawn).collect(), tally }
    }

    pub fn answered(&self) -> u32 {
        self.tally.answered.load(Relaxed)
    }

    /// Waits until some more requests have been answered.
    #[track_caller]
    pub fn goes_on(&self) {
        let before = self.answered();
        wait_until("more requests are answered", || self.answered() > before + 200);
    }

    /// How many requests were answered with 200, and how many were not.
    pub fn finish(mut self) -> (u32, u32) {
        self.tally.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        (self.answered(), self.tally.failed.load(Relaxed))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.tally.stop.store(true, Relaxed);
    }
}
