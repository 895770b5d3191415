//! A TCP relay to Redis that loses, delays and cuts what goes through it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// What becomes of a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Passed,
    /// The connection is cut before the request gets through.
    Cut,
    /// Half of it gets through.
    Torn,
    /// It is applied, and the connection is cut in place of the reply.
    ReplyCut,
    /// It is applied, and nothing more is heard.
    ReplyLost,
    /// The connection is cut, and the request arrives only at [`Relay::deliver_delayed`].
    Delayed,
}

struct Shared {
    server: u16,
    decide: Mutex<Box<dyn FnMut() -> Fate + Send>>,
    delayed: Mutex<Vec<Vec<u8>>>,
    faults: AtomicU32,
    round_trips: AtomicU32,
}

pub struct Relay {
    pub url: String,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn start(server: u16) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (delayed, faults, round_trips) = Default::default();
        let shared = Arc::new(Shared {
            server,
            decide: Mutex::new(Box::new(|| Fate::Passed)),
            delayed,
            faults,
            round_trips,
        });
        let relay =
            Relay { url: format!("redis://{}", listener.local_addr().unwrap()), shared: shared.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || carry(client, &shared));
            }
        });
        relay
    }

    pub fn decide(&self, decide: impl FnMut() -> Fate + Send + 'static) {
        *self.shared.decide.lock() = Box::new(decide);
    }

    pub fn faults(&self) -> u32 {
        self.shared.faults.load(Relaxed)
    }

    pub fn round_trips(&self) -> u32 {
        self.shared.round_trips.load(Relaxed)
    }

    /// Returns once Redis has answered them.
    pub fn deliver_delayed(&self) {
        for request in std::mem::take(&mut *self.shared.delayed.lock()) {
            let mut server = TcpStream::connect(("127.0.0.1", self.shared.server)).unwrap();
            server.write_all(&request).unwrap();
            server.read_exact(&mut [0]).unwrap();
        }
    }
}

/// Reads whole commands or replies: `count` of them, or else all that are sent together.
fn read_values(stream: &mut TcpStream, count: Option<usize>) -> io::Result<(Vec<u8>, usize)> {
    let (mut bytes, mut space) = (Vec::new(), vec![0; 1 << 20]);
    loop {
        match stream.read(&mut space)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => bytes.extend(&space[..length]),
        }
        let (mut rest, mut values) = (Some(&bytes[..]), 0);
        while let Some(more @ [_, ..]) = rest {
            (rest, values) = (skip_value(more), values + 1);
        }
        if rest.is_some() && count.is_none_or(|count| count == values) {
            return Ok((bytes, values));
        }
    }
}

/// What follows the first value, if all of that is there.
fn skip_value(bytes: &[u8]) -> Option<&[u8]> {
    let (line, rest) = bytes.split_at_checked(bytes.iter().position(|&byte| byte == b'\n')? + 1)?;
    match (
        line[0],
        std::str::from_utf8(&line[1..]).ok().and_then(|number| number.trim().parse::<usize>().ok()),
    ) {
        (b'$', Some(length)) => rest.get(length + 2..),
        (b'*', Some(count)) => (0..count).try_fold(rest, |rest, _| skip_value(rest)),
        _ => Some(rest),
    }
}

fn carry(mut client: TcpStream, shared: &Shared) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", shared.server))?;
    server.set_read_timeout(Some(Duration::from_secs(60)))?;
    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    loop {
        let (request, commands) = read_values(&mut client, None)?;
        let fate = shared.decide.lock()();
        shared.round_trips.fetch_add(1, Relaxed);
        shared.faults.fetch_add((fate != Fate::Passed).into(), Relaxed);
        match fate {
            Fate::Cut => {}
            Fate::Torn => server.write_all(&request[..request.len() / 2])?,
            Fate::Delayed => shared.delayed.lock().push(request),
            Fate::Passed | Fate::ReplyCut | Fate::ReplyLost => {
                server.write_all(&request)?;
                let (reply, _) = read_values(&mut server, Some(commands))?;
                if fate == Fate::Passed {
                    client.write_all(&reply)?;
                    continue;
                } else if fate == Fate::ReplyLost {
                    io::copy(&mut client, &mut io::sink())?;
                }
            }
        }
        return client.shutdown(Shutdown::Both);
    }
}
