//! One connection to a Redis server, over TCP or TLS.
//!
//! The redis crate encodes the commands and parses the replies. Its own connection type is not used, because
//! that type cannot be given the certificate checks in `verifier.rs`.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use redis::{ErrorKind, RedisError, RedisResult, Value};

use super::errors::is_at_client_limit;
use super::tls::TlsClient;
use super::url::{Login, Node};

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// An open connection. After any error it must be dropped, because a reply may be left unread.
pub(super) struct Connection {
    stream: Box<dyn Stream>,
    parser: redis::Parser,
}

impl Connection {
    /// Connects to `node`. `timeout` limits the wait for the connection, and for each later read and write.
    pub(super) fn open(node: &Node, tls: Option<&TlsClient>, timeout: Duration) -> io::Result<Connection> {
        let socket = connect_tcp(node, timeout)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let stream: Box<dyn Stream> = match tls {
            Some(tls) => Box::new(tls.handshake(&node.host, socket)?),
            None => Box::new(socket),
        };
        Ok(Connection { stream, parser: redis::Parser::new() })
    }

    /// Sends the password and selects the database, if `login` has them.
    pub(super) fn log_in(&mut self, login: &Login) -> RedisResult<()> {
        if let Some(password) = &login.password {
            let reply = self.query(redis::cmd("AUTH").arg(&login.user).arg(password))?;
            match reply.extract_error() {
                Ok(_) => {}
                Err(error) if is_at_client_limit(&error) => return Err(error),
                // The server's own words are left out, because they may quote a part of the password.
                Err(_) => return Err(RedisError::from((ErrorKind::AuthenticationFailed, "AUTH failed"))),
            }
        }
        if login.database != 0 {
            self.query(redis::cmd("SELECT").arg(login.database))?.extract_error()?;
        }
        Ok(())
    }

    /// Sends one command, and returns its reply, which may be an error value.
    pub(super) fn query(&mut self, command: &redis::Cmd) -> RedisResult<Value> {
        self.send(&command.get_packed_command())?;
        self.receive()
    }

    /// Sends commands that are already encoded in Redis's wire protocol.
    pub(super) fn send(&mut self, commands: &[u8]) -> io::Result<()> {
        self.stream.write_all(commands)?;
        self.stream.flush()
    }

    /// Waits for the next reply, which may be an error value.
    pub(super) fn receive(&mut self) -> RedisResult<Value> {
        self.parser.parse_value(&mut self.stream)
    }
}

/// Tries each of the node's addresses in turn. If they all fail, returns the last error.
fn connect_tcp(node: &Node, timeout: Duration) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("its name has no address");
    for address in (node.host.as_str(), node.port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(socket) => return Ok(socket),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}
