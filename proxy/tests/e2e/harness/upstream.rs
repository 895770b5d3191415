//! A server to proxy to. The end of a request's path says what it does:
//!
//! - `/echo` replies with the request; `/status/N` with that status; `/slow/N` after N milliseconds.
//! - `/hang` never replies; `/drop` closes the connection; `/upgrade` switches to echoing bytes.
//! - `/gate` replies once a request for `/open` has come; `/chunked` replies in chunks.
//!
//! A request header `Reply-NAME` comes back as the response header `NAME`.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::client::read_head;

pub struct Upstream {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
}

impl Upstream {
    pub fn start(address: SocketAddr) -> Upstream {
        let (listener, stop) = (TcpListener::bind(address).unwrap(), Arc::new(AtomicBool::new(false)));
        let (stopped, gate) = (stop.clone(), Arc::new(OnceLock::new()));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stopped.load(Relaxed)) {
                let gate = gate.clone();
                std::thread::spawn(move || serve(BufReader::new(stream), &gate));
            }
        });
        Upstream { address, stop }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: BufReader<TcpStream>, gate: &OnceLock<()>) -> io::Result<()> {
    loop {
        let head = read_head(&mut stream)?;
        let mut fields = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut fields);
        request.parse(&head).map_err(io::Error::other)?;
        let (mut extra, mut sent) = (Vec::new(), Vec::new());
        for field in request.headers.iter() {
            if let Some(name) = field.name.strip_prefix("Reply-") {
                extra.extend([name.as_bytes(), b": ", field.value, b"\r\n"].concat());
            } else if field.name.eq_ignore_ascii_case("content-length") {
                sent.resize(String::from_utf8_lossy(field.value).parse().unwrap(), 0);
            }
        }
        stream.read_exact(&mut sent)?;
        let path = request.path.unwrap().split('?').next().unwrap();
        let (mut status, mut body) = ("200", b"ok".to_vec());
        match path.rsplit('/').collect::<Vec<_>>()[..] {
            ["echo", ..] => body = [&head[..], &sent].concat(),
            [wanted, "status", ..] => status = wanted,
            [millis, "slow", ..] => std::thread::sleep(Duration::from_millis(millis.parse().unwrap())),
            ["gate", ..] => drop(gate.wait()),
            ["open", ..] => drop(gate.set(())),
            ["chunked", ..] => {
                stream.get_mut().write_all(
                    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
                )?;
                continue;
            }
            ["drop", ..] => return Ok(()),
            ["hang", ..] => return io::copy(&mut stream, &mut io::sink()).map(drop),
            ["upgrade", ..] => {
                let mut writer = stream.get_ref().try_clone()?;
                writer.write_all(
                    b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
                )?;
                return io::copy(&mut stream, &mut writer).map(drop);
            }
            _ => {}
        }
        let line = format!("HTTP/1.1 {status} Whatever\r\nContent-Length: {}\r\n", body.len());
        let body = if request.method == Some("HEAD") { &[][..] } else { &body };
        stream.get_mut().write_all(&[line.as_bytes(), &extra, b"\r\n", body].concat())?;
    }
}
