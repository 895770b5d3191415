//! An HTTP/1.1 client for tests, which does not validate what it sends, so that a test can send bad requests.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::message::Response;
use crate::waiting::WAIT_TIMEOUT;

/// The names and values of request headers. Values are bytes, so that a test can send invalid UTF-8.
pub type Headers<'a> = &'a [(&'a str, &'a [u8])];

/// A client with at most one connection. It never retries a request.
///
/// The client connects when it first has something to send. It keeps the connection until a
/// response says `Connection: close` or a request fails, and then reconnects for the next request.
/// The methods without `try_` in their names panic on an I/O error.
pub struct Client {
    address: SocketAddr,
    connection: Option<BufReader<TcpStream>>,
}

impl Client {
    /// Creates a client of the server at `address`, without connecting yet.
    pub fn new(address: SocketAddr) -> Client {
        Client { address, connection: None }
    }

    /// Sends a `GET` request for `target`, which is a path and perhaps a query, and reads the response.
    #[track_caller]
    pub fn get(&mut self, target: &str) -> Response {
        self.request("GET", target, &[], b"")
    }

    /// Like [`Client::get`], with extra headers.
    #[track_caller]
    pub fn get_with_headers(&mut self, target: &str, headers: Headers) -> Response {
        self.request("GET", target, headers, b"")
    }

    /// Sends a request and reads the response. The client adds `Host: test` unless `headers` has a
    /// `Host`, and adds `Content-Length` unless the body is empty.
    #[track_caller]
    pub fn request(&mut self, method: &str, target: &str, headers: Headers, body: &[u8]) -> Response {
        self.try_request(method, target, headers, body).unwrap()
    }

    /// Like [`Client::request`], but returns an I/O error instead of panicking.
    pub fn try_request(
        &mut self,
        method: &str,
        target: &str,
        headers: Headers,
        body: &[u8],
    ) -> io::Result<Response> {
        let request = encode_request(method, target, headers, body);
        let result = match self.try_send(&request) {
            Ok(()) if method == "HEAD" => self.try_receive_head(),
            Ok(()) => self.try_receive(),
            Err(error) => Err(error),
        };
        if result.is_err() {
            self.connection = None;
        }
        result
    }

    /// Sends a `GET` request without reading the response. The request stays in flight until the
    /// server answers or the returned client is dropped.
    pub fn start_get(mut self, target: &str) -> Client {
        self.send(encode_request("GET", target, &[], b""));
        self
    }

    /// Sends raw bytes, which need not be a whole or a valid request. With no bytes, this only connects.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Client {
        self.try_send(bytes.as_ref()).unwrap();
        self
    }

    /// Like [`Client::send`], but returns an I/O error instead of panicking.
    pub fn try_send(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.connection.is_none() {
            let stream = TcpStream::connect(self.address)?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
            self.connection = Some(BufReader::new(stream));
        }
        self.open_connection().get_mut().write_all(bytes)
    }

    /// Reads the next response, with its body.
    #[track_caller]
    pub fn receive(&mut self) -> Response {
        self.try_receive().unwrap()
    }

    /// Like [`Client::receive`], but returns an I/O error instead of panicking.
    pub fn try_receive(&mut self) -> io::Result<Response> {
        let connection = self.open_connection();
        let mut response = Response::read_head_from(connection)?;
        response.read_body_from(connection)?;
        self.close_if_asked(&response);
        Ok(response)
    }

    /// Reads only the head of the next response, and leaves any body unread.
    pub fn try_receive_head(&mut self) -> io::Result<Response> {
        let response = Response::read_head_from(self.open_connection())?;
        self.close_if_asked(&response);
        Ok(response)
    }

    /// Waits until the server closes or resets the connection, and returns the bytes that arrived before
    /// that.
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut received = Vec::new();
        if let Some(mut connection) = self.connection.take()
            && let Err(error) = connection.read_to_end(&mut received)
            && error.kind() != io::ErrorKind::ConnectionReset
        {
            panic!("{error}");
        }
        received
    }

    fn open_connection(&mut self) -> &mut BufReader<TcpStream> {
        self.connection.as_mut().expect("the client is connected")
    }

    fn close_if_asked(&mut self, response: &Response) {
        if response.header("connection") == Some("close") {
            self.connection = None;
        }
    }
}

fn encode_request(method: &str, target: &str, headers: Headers, body: &[u8]) -> Vec<u8> {
    let mut request = format!("{method} {target} HTTP/1.1\r\n").into_bytes();
    for (name, value) in headers {
        request.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    let has_host = headers.iter().any(|(name, _)| *name == "Host");
    if !has_host {
        request.extend(b"Host: test\r\n");
    }
    if !body.is_empty() {
        request.extend(format!("Content-Length: {}\r\n", body.len()).as_bytes());
    }
    request.extend(b"\r\n");
    request.extend(body);
    request
}
