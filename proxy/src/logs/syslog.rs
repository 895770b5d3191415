//! Logging to syslog, with nginx's parameters and format. Each line is one datagram, as in RFC 3164:
//!
//! ```text
//! <190>Jan  5 12:00:00 web1 shmeter: THE LINE
//! ```

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use jiff::Timestamp;
use log::Level;
use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word, address};
use socket2::{SockAddr, Socket, Type};

const DEFAULT_PORT: u16 = 514;
const DEFAULT_FACILITY: u8 = 23;
const DEFAULT_SEVERITY: u8 = 6;
const DEFAULT_TAG: &str = "shmeter";
const MAX_TAG_LENGTH: usize = 32;

/// The names of the facilities. A name's position is its code.
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "intern", "lpr", "news", "uucp", "clock", "authpriv", "ftp",
    "ntp", "audit", "alert", "cron", "local0", "local1", "local2", "local3", "local4", "local5", "local6",
    "local7",
];
/// The names of the severities. A name's position is its code.
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "error", "warn", "notice", "info", "debug"];

/// `syslog:server=ADDRESS[,facility=NAME][,severity=NAME][,tag=TAG][,nohostname]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Syslog {
    pub(super) server: Server,
    facility: u8,
    /// The severity of the lines that have no level of their own, which are those of an access log.
    severity: u8,
    tag: Box<str>,
    /// This host's name, or `None` with `nohostname`.
    hostname: Option<Box<str>>,
}

/// The address of a syslog server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Server {
    Udp(SocketAddr),
    Unix(PathBuf),
}

impl Syslog {
    pub(super) const PREFIX: &str = "syslog:";

    /// Reads a word that starts with [`Syslog::PREFIX`].
    pub(super) fn read(word: &Word, snapshot: &mut ConfigSnapshot) -> Result<Syslog> {
        let mut server = None;
        let mut facility = None;
        let mut severity = None;
        let mut tag = None;
        let mut has_hostname = true;

        let parameters = word.skip_bytes(Syslog::PREFIX.len());
        for parameter in parameters.text().split_terminator(',') {
            match parameter.split_once('=') {
                Some(("server", text)) if server.is_none() => {
                    server = Some(Server::read(word, text, snapshot)?);
                }
                Some(("facility", name)) if facility.is_none() => {
                    facility = Some(find_code(word, "facility", name, &FACILITIES)?);
                }
                Some(("severity", name)) if severity.is_none() => {
                    severity = Some(find_code(word, "severity", name, &SEVERITIES)?);
                }
                Some(("tag", text)) if tag.is_none() => tag = Some(check_tag(word, text)?),
                None if parameter == "nohostname" => has_hostname = false,
                _ => {
                    return Err(word.error(format!(
                        "{word} has an unexpected parameter; give server=, facility=, severity=, tag= and \
                         nohostname, once each"
                    )));
                }
            }
        }
        Ok(Syslog {
            server: server.ok_or_else(|| word.error(format!("{word} has no server=ADDRESS")))?,
            facility: facility.unwrap_or(DEFAULT_FACILITY),
            severity: severity.unwrap_or(DEFAULT_SEVERITY),
            tag: tag.unwrap_or(DEFAULT_TAG).into(),
            hostname: has_hostname.then(hostname),
        })
    }

    /// Returns whether the server is at a Unix socket.
    pub(super) fn is_local(&self) -> bool {
        matches!(self.server, Server::Unix(_))
    }

    /// Returns what precedes a line in its datagram. `level` is the level of a line of the error log.
    pub(super) fn header(&self, level: Option<Level>, time: Timestamp) -> String {
        let severity = match level {
            None => self.severity,
            Some(Level::Error) => 3,
            Some(Level::Warn) => 4,
            Some(Level::Info) => 6,
            Some(Level::Debug | Level::Trace) => 7,
        };
        let priority = self.facility * 8 + severity;
        let time = time.strftime("%b %e %H:%M:%S");
        match &self.hostname {
            Some(hostname) => format!("<{priority}>{time} {hostname} {}: ", self.tag),
            None => format!("<{priority}>{time} {}: ", self.tag),
        }
    }
}

impl Server {
    /// Reads `unix:PATH` or `HOST[:PORT]` from `text`, which is a part of `word`.
    fn read(word: &Word, text: &str, snapshot: &mut ConfigSnapshot) -> Result<Server> {
        if let Some(path) = text.strip_prefix("unix:") {
            let absolute_path = snapshot.absolute_path(path);
            if path.is_empty() || SockAddr::unix(&absolute_path).is_err() {
                return Err(word.error(format!("the socket's path in {word} is empty or too long")));
            }
            return Ok(Server::Unix(absolute_path));
        }
        let host_and_port = address::host_and_port(word, text, DEFAULT_PORT)?;
        let addresses = address::resolve(word, &host_and_port, snapshot)?;
        // As in nginx, only the first address of a host name is used.
        let first = addresses.first().ok_or_else(|| word.error(format!("{word} has no address")))?;
        Ok(Server::Udp(*first))
    }

    /// Returns a non-blocking socket that sends to this server.
    pub(super) fn connect(&self) -> io::Result<Socket> {
        let address = match self {
            Server::Udp(address) => SockAddr::from(*address),
            Server::Unix(path) => SockAddr::unix(path)?,
        };
        let socket = Socket::new(address.domain(), Type::DGRAM, None)?;
        socket.set_nonblocking(true)?;
        socket.connect(&address)?;
        Ok(socket)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Server::Udp(address) => address.fmt(formatter),
            Server::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

/// Returns the position of `name` in `names`. `parameter` says what the names are, for the error.
fn find_code(word: &Word, parameter: &str, name: &str, names: &[&str]) -> Result<u8> {
    match names.iter().position(|known| *known == name) {
        Some(code) => Ok(code as u8),
        None => Err(word.error(format!("the {parameter} in {word} is not one of {}", names.join(", ")))),
    }
}

fn check_tag<'a>(word: &Word, tag: &'a str) -> Result<&'a str> {
    let has_valid_characters = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if tag.len() > MAX_TAG_LENGTH || !has_valid_characters {
        return Err(word.error(format!(
            "the tag in {word} must have at most {MAX_TAG_LENGTH} letters, digits and underscores"
        )));
    }
    Ok(tag)
}

fn hostname() -> Box<str> {
    rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Syslog {
        let mut snapshot = ConfigSnapshot::from_bytes(b"");
        let Ok(syslog) = Syslog::read(&Word::builtin(text), &mut snapshot) else {
            panic!("{text} is refused")
        };
        syslog
    }

    #[test]
    fn the_defaults_are_local7_and_info_with_the_hostname() {
        let header = read("syslog:server=unix:/dev/log").header(None, Timestamp::UNIX_EPOCH);
        assert_eq!(header, format!("<190>Jan  1 00:00:00 {} shmeter: ", hostname()));
    }

    #[test]
    fn the_level_of_an_error_takes_the_place_of_the_severity() {
        let syslog = read("syslog:server=unix:/dev/log,facility=user,severity=notice,tag=edge_1,nohostname");
        assert_eq!(syslog.header(None, Timestamp::UNIX_EPOCH), "<13>Jan  1 00:00:00 edge_1: ");
        assert_eq!(syslog.header(Some(Level::Error), Timestamp::UNIX_EPOCH), "<11>Jan  1 00:00:00 edge_1: ");
    }
}
