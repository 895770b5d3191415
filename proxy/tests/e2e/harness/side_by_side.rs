//! Running the same `http` block under nginx and under shmeter, to compare what they do with a request.
//!
//! A *sandbox* is one test's own folder and loopback address. When the sandbox writes a conf, it replaces `@`
//! with that address.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use shmeter_test_kit::{Client, KillOnDrop, required_program, wait_until};

use super::conf::{METRICS_PORT, PROXY_PORT};
use super::instance::Instance;
use super::sandbox::Sandbox;

const NGINX_PORT: u16 = 18090;

/// The name and port of each upstream server that the `http` block can use.
const UPSTREAMS: [(&str, u16); 2] = [("one", 18091), ("two", 18092)];

/// An nginx and a shmeter in one sandbox, in front of the same two upstream servers.
pub struct SideBySide<'a> {
    sandbox: &'a Sandbox,
    _nginx: KillOnDrop,
    _shmeter: Instance<'a>,
}

/// What each proxy did with a request, as lines of text.
///
/// If the request reached an upstream, the first line is `UPSTREAM METHOD TARGET` and the rest are
/// the headers that arrived, sorted. Otherwise the only line is the status, and the `Location` if any.
pub struct Outcomes {
    pub nginx: Vec<String>,
    pub shmeter: Vec<String>,
}

impl<'a> SideBySide<'a> {
    /// Starts both proxies. `http` is the inside of the `http` block, in which `PORT` stands for the
    /// port to listen on.
    pub fn start(sandbox: &'a Sandbox, http: &str) -> SideBySide<'a> {
        for (name, port) in UPSTREAMS {
            start_reporting_upstream(name, sandbox.address(port));
        }
        let nginx = start_nginx(sandbox, &http.replace("PORT", &NGINX_PORT.to_string()));

        let http = http.replace("PORT", &PROXY_PORT.to_string());
        let conf = format!(
            "pid test.pid; shm_zone size=8m path=test.zone; worker_processes 1;
            metrics {{ listen @:{METRICS_PORT}; }}
            http {{ {http} }}"
        );
        sandbox.write("test.conf", &conf);
        SideBySide { sandbox, _nginx: nginx, _shmeter: sandbox.start_configured() }
    }

    /// Sends the same bytes to both proxies.
    pub fn send(&self, request: &[u8]) -> Outcomes {
        Outcomes { nginx: self.outcome(NGINX_PORT, request), shmeter: self.outcome(PROXY_PORT, request) }
    }

    /// Returns the name and the address of each proxy, for a test that talks to them itself.
    pub fn names_and_addresses(&self) -> [(&'static str, SocketAddr); 2] {
        [("nginx", self.sandbox.address(NGINX_PORT)), ("shmeter", self.shmeter_address())]
    }

    /// Returns the address on which shmeter listens.
    pub fn shmeter_address(&self) -> SocketAddr {
        self.sandbox.address(PROXY_PORT)
    }

    /// Returns nginx's `Server` header, such as `nginx/1.22.1`.
    pub fn nginx_version(&self) -> String {
        let response = Client::new(self.sandbox.address(NGINX_PORT)).get("/");
        response.header("server").unwrap().to_owned()
    }

    fn outcome(&self, port: u16, request: &[u8]) -> Vec<String> {
        let response = Client::new(self.sandbox.address(port)).send(request).receive();
        match (response.status, response.header("location")) {
            // Only an upstream answers 200, and its body describes the request that it got.
            (200, _) => response.text().lines().map(String::from).collect(),
            (status, Some(location)) => vec![format!("{status} {location}")],
            (status, None) => vec![status.to_string()],
        }
    }
}

fn start_nginx(sandbox: &Sandbox, http: &str) -> KillOnDrop {
    // nginx's default folders for temporary files are writable only by root.
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|module| format!("{module}_temp_path temp;"))
        .concat();
    // Without a master process, nginx is a single process to kill, and it runs as the test's user.
    let conf = format!(
        "daemon off; master_process off; pid nginx.pid; events {{ }}
        http {{ access_log off; {temp_paths} {http} }}"
    );
    sandbox.write("nginx.conf", &conf);

    let debian_package = "nginx";
    let mut command = required_program("/usr/sbin/nginx", debian_package);
    command.arg("-p").arg(sandbox.folder()).args(["-c", "nginx.conf", "-e", "nginx.log"]);
    let mut nginx = KillOnDrop::spawn(&mut command);
    wait_until("nginx listens", || {
        assert!(!nginx.has_exited(), "nginx did not start:\n{}", sandbox.read_or_empty("nginx.log"));
        TcpStream::connect(sandbox.address(NGINX_PORT)).is_ok()
    });
    nginx
}

/// Starts a server that answers each request with a report of it, in the form of [`Outcomes`].
fn start_reporting_upstream(name: &'static str, address: SocketAddr) {
    let listener = TcpListener::bind(address).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || report_request(name, stream));
        }
    });
}

/// Answers one request. It uses no HTTP parser, since the proxies may pass on what a parser would refuse.
fn report_request(upstream_name: &str, mut stream: TcpStream) -> io::Result<()> {
    let mut lines = Vec::new();
    for line in BufReader::new(&stream).split(b'\n') {
        let line = line?;
        let line = line.trim_ascii_end();
        if line.is_empty() {
            break;
        }
        lines.push(line.escape_ascii().to_string());
    }

    let Some((request_line, headers)) = lines.split_first_mut() else {
        return Ok(());
    };
    let (method_and_target, _version) = request_line.rsplit_once(' ').unwrap();
    *request_line = format!("{upstream_name} {method_and_target}");
    headers.sort();
    // nginx asks to close each upstream connection and shmeter does not. That header is about the connection
    // and not the request, so it is left out of the comparison.
    lines.retain(|line| line != "Connection: close");

    let body = lines.join("\n");
    write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    // Closing with a request body unread would reset the connection, and could lose the response.
    io::copy(&mut stream, &mut io::sink())?;
    Ok(())
}
