//! An upstream server that answers each request with bytes that the request itself supplies, valid or not.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use shmeter_test_kit::read_head;

use crate::harness::Sandbox;

const PORT: u16 = 18082;

/// The directive that defines the server as the upstream `scripted`.
pub const UPSTREAM_BLOCK: &str = "upstream scripted { server @:18082; }";

/// Returns the header line, with its line break, that makes the server answer with `response`.
///
/// After a response that has `Connection: close`, the server closes the connection. After a 101, it echoes
/// whatever follows the request's head.
pub fn respond_with(response: &str) -> String {
    format!("Respond: {}\r\n", BASE64_STANDARD.encode(response))
}

/// Starts the server at the sandbox's address.
pub fn start(sandbox: &Sandbox) {
    let listener = TcpListener::bind(sandbox.address(PORT)).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || serve_connection(&stream));
        }
    });
}

fn serve_connection(mut stream: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head = String::from_utf8(read_head(&mut reader)?).unwrap();
        let encoded = head.lines().find_map(|line| line.strip_prefix("Respond: ")).unwrap();
        let response = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        stream.write_all(response.as_bytes())?;
        if response.contains(" 101 ") {
            io::copy(&mut reader, &mut stream)?;
        }
        if response.contains("Connection: close") {
            return Ok(());
        }
    }
}
