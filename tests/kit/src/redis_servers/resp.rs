//! Just enough of RESP, Redis's wire protocol, to tell where a command or reply ends. `FaultyRelay`, the TCP
//! proxy that tests put in front of Redis, needs that in order to drop or delay whole commands.
//!
//! Every RESP value starts with a line whose first byte gives its type. After `$N` come N bytes and
//! a line ending, and after `*N` come N more values. Any other value is that one line alone.

use std::io::{self, Read};
use std::net::TcpStream;

/// Large enough that one read takes all the commands that a client has sent together.
const READ_BUFFER_SIZE: usize = 1 << 20;

/// The bytes of one or more whole RESP values.
pub(super) struct Values {
    pub(super) bytes: Vec<u8>,
    pub(super) count: usize,
}

/// Reads `expected_count` whole values. With `None`, reads until the bytes so far end at the end of
/// a value, which yields the commands that were sent together.
pub(super) fn read_values(stream: &mut TcpStream, expected_count: Option<usize>) -> io::Result<Values> {
    let mut bytes = Vec::new();
    let mut buffer = vec![0; READ_BUFFER_SIZE];
    loop {
        let length = stream.read(&mut buffer)?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bytes.extend(&buffer[..length]);

        if let Some(count) = count_values(&bytes)
            && expected_count.is_none_or(|expected| expected == count)
        {
            return Ok(Values { bytes, count });
        }
    }
}

/// Returns the number of values in `bytes`, or `None` if the last value is incomplete.
fn count_values(mut bytes: &[u8]) -> Option<usize> {
    let mut count = 0;
    while !bytes.is_empty() {
        bytes = skip_value(bytes)?;
        count += 1;
    }
    Some(count)
}

/// Returns the bytes after the first value, or `None` if that value is incomplete.
fn skip_value(bytes: &[u8]) -> Option<&[u8]> {
    let line_end = bytes.iter().position(|&byte| byte == b'\n')?;
    let (line, mut rest) = bytes.split_at(line_end + 1);
    // A null has the length -1, which fails to parse here, and is rightly treated as a single line.
    let length = String::from_utf8_lossy(&line[1..]).trim().parse::<usize>();
    match (line[0], length) {
        (b'$', Ok(byte_count)) => rest.get(byte_count + b"\r\n".len()..),
        (b'*', Ok(element_count)) => {
            for _ in 0..element_count {
                rest = skip_value(rest)?;
            }
            Some(rest)
        }
        _ => Some(rest),
    }
}
