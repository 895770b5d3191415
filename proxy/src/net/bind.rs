//! Binding a listening socket, and setting the options that its `listen` gives.
//!
//! The master process binds the sockets, and shares them with its workers.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::time::Duration;

use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};

use super::address::Address;

/// How many connections the kernel may queue on a socket before a worker accepts them, unless the conf says.
pub(super) const DEFAULT_BACKLOG: i32 = 4096;
/// As in nginx, every user may connect to a Unix socket. The permissions of its folder can restrict that.
const UNIX_SOCKET_MODE: u32 = 0o666;

/// The options of `listen` that are set on the socket. Accepted connections inherit them from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SocketOptions {
    pub(crate) backlog: Option<i32>,
    pub(crate) receive_buffer: Option<usize>,
    pub(crate) send_buffer: Option<usize>,
    /// `ipv6only=off`. As in nginx, `[::]:80` does not otherwise cover IPv4.
    pub(crate) also_takes_ipv4: bool,
    /// `None` if TCP keep-alive is off.
    pub(crate) keep_alive: Option<KeepAliveProbes>,
}

/// When the kernel probes an idle connection. `None` leaves the system's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeepAliveProbes {
    pub(crate) idle: Option<Duration>,
    pub(crate) interval: Option<Duration>,
    pub(crate) count: Option<u32>,
}

/// Binds a non-blocking listening socket.
pub(crate) fn listen(address: Address, options: &SocketOptions) -> io::Result<OwnedFd> {
    let socket = match address {
        Address::Ip(address) => bind_tcp(address, options)?,
        Address::Unix(path) => bind_unix(path)?,
    };
    socket.set_nonblocking(true)?;
    let socket = OwnedFd::from(socket);
    set_options(&socket, options)?;
    Ok(socket)
}

/// Makes a bound socket listen, with the options that can also change at a reload.
pub(crate) fn set_options(socket: &OwnedFd, options: &SocketOptions) -> io::Result<()> {
    let socket = SockRef::from(socket);
    if let Some(size) = options.receive_buffer {
        socket.set_recv_buffer_size(size)?;
    }
    if let Some(size) = options.send_buffer {
        socket.set_send_buffer_size(size)?;
    }
    match options.keep_alive {
        Some(probes) if socket.domain()? != Domain::UNIX => socket.set_tcp_keepalive(&probes.to_socket2())?,
        _ => socket.set_keepalive(false)?,
    }
    socket.listen(options.backlog.unwrap_or(DEFAULT_BACKLOG))
}

fn bind_tcp(address: SocketAddr, options: &SocketOptions) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!options.also_takes_ipv4)?;
    }
    // Accepted sockets inherit `TCP_NODELAY` from the listening socket, which saves a system call for each
    // connection.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn bind_unix(path: &str) -> io::Result<Socket> {
    let address = SockAddr::unix(path)?;
    if is_abandoned_socket(path, &address)? {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&address)?;
    fs::set_permissions(path, Permissions::from_mode(UNIX_SOCKET_MODE))?;
    Ok(socket)
}

/// Returns whether `path` is a socket on which nothing listens, as a master that was killed leaves behind.
fn is_abandoned_socket(path: &str, address: &SockAddr) -> io::Result<bool> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if !is_socket {
        return Ok(false);
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // A blocking socket would wait if the listener's queue were full.
    probe.set_nonblocking(true)?;
    Ok(probe.connect(address).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused))
}

impl KeepAliveProbes {
    fn to_socket2(self) -> TcpKeepalive {
        let mut keep_alive = TcpKeepalive::new();
        if let Some(idle) = self.idle {
            keep_alive = keep_alive.with_time(idle);
        }
        if let Some(interval) = self.interval {
            keep_alive = keep_alive.with_interval(interval);
        }
        if let Some(count) = self.count {
            keep_alive = keep_alive.with_retries(count);
        }
        keep_alive
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unix_socket_replaces_only_an_abandoned_socket() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.sock");
        let bind = || listen(format!("unix:{}", path.display()).parse().unwrap(), &SocketOptions::default());
        let first = bind().unwrap();
        assert_eq!(bind().unwrap_err().kind(), ErrorKind::AddrInUse);
        // Unlike closing, a shutdown also affects any copy that another test's child process has inherited.
        SockRef::from(&first).shutdown(std::net::Shutdown::Both).unwrap();
        bind().unwrap();

        fs::remove_file(&path).unwrap();
        fs::write(&path, "notes").unwrap();
        assert!(bind().is_err());
        assert_eq!(fs::read(&path).unwrap(), b"notes");
    }

    #[test]
    fn the_keep_alive_options_reach_the_socket() {
        let keep_alive = Some(KeepAliveProbes { count: Some(3), ..KeepAliveProbes::default() });
        let options = SocketOptions { keep_alive, ..SocketOptions::default() };
        let socket = listen("127.0.0.1:0".parse().unwrap(), &options).unwrap();
        assert!(SockRef::from(&socket).keepalive().unwrap());
        assert_eq!(SockRef::from(&socket).tcp_keepalive_retries().unwrap(), 3);
    }
}
