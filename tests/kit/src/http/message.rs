//! Reading HTTP/1.1 messages from a socket.
//!
//! A message's *head* is its first line and its headers, up to and including the blank line.

use std::io::{self, BufRead};

/// The most headers that the kit's client and server accept in one message.
pub(super) const MAX_HEADERS: usize = 32;

/// A response that a [`Client`](crate::Client) has received.
#[derive(Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The name and value of each header, in the order and the letter case in which they came.
    pub headers: Vec<(String, String)>,
    /// The body, with any chunked encoding removed.
    pub body: Vec<u8>,
    /// The number of bytes in the head, plus those of the body if it came with a `Content-Length`.
    pub size: usize,
}

impl Response {
    /// Returns the value of the first header with this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(candidate, _)| candidate.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    /// Returns the body, which must be UTF-8.
    pub fn text(&self) -> String {
        String::from_utf8(self.body.clone()).expect("the body is UTF-8")
    }

    /// Parses the body, which must be JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Reads the head of a response, and leaves the body in `stream`.
    pub(super) fn read_head_from(stream: &mut impl BufRead) -> io::Result<Response> {
        let head = read_head(stream)?;
        let mut header_slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut header_slots);
        parsed.parse(&head).unwrap();

        let mut headers = Vec::new();
        for header in parsed.headers.iter() {
            headers.push((header.name.to_owned(), String::from_utf8_lossy(header.value).into_owned()));
        }
        Ok(Response { status: parsed.code.unwrap(), headers, body: Vec::new(), size: head.len() })
    }

    /// Reads the body that the headers announce. With neither a length nor chunks, it reads nothing.
    pub(super) fn read_body_from(&mut self, stream: &mut impl BufRead) -> io::Result<()> {
        if let Some(length) = self.header("content-length") {
            let length: usize = length.parse().unwrap();
            self.body.resize(length, 0);
            stream.read_exact(&mut self.body)?;
            self.size += length;
        }
        if self.header("transfer-encoding") == Some("chunked") {
            loop {
                let chunk = read_chunk(stream)?;
                if chunk.is_empty() {
                    break;
                }
                self.body.extend(chunk);
            }
        }
        Ok(())
    }
}

/// Reads the head of a request or response: all bytes up to and including the first blank line.
pub fn read_head(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

/// Reads one chunk of a chunked body, and returns its data. The last chunk is empty.
fn read_chunk(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut size_line = String::new();
    stream.read_line(&mut size_line)?;
    let size = usize::from_str_radix(size_line.trim(), 16).map_err(io::Error::other)?;

    let mut data = vec![0; size];
    stream.read_exact(&mut data)?;
    let mut line_ending = [0; 2];
    stream.read_exact(&mut line_ending)?;
    Ok(data)
}
