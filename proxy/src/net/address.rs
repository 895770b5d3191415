//! The address of a socket that the proxy listens on or connects to: an IP address and port, or the path of a
//! Unix socket.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{AddrParseError, SocketAddr};
use std::os::unix::net::SocketAddr as UnixSocketAddr;
use std::str::FromStr;

use parking_lot::Mutex;
use pingora::protocols::l4::socket::SocketAddr as PingoraAddress;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use shmeter_pingora::syntax::{self, ConfigSnapshot, Word};

/// Every path that an [`Address`] has had. Each is kept until the process exits, so that addresses can be `Copy`.
/// The paths come only from confs, never from clients.
static UNIX_PATHS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

/// A socket's address. Its text, also when serialized, is `IP:PORT` or `unix:PATH`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Ip(SocketAddr),
    Unix(&'static str),
}

impl Address {
    /// Reads `text`, which is a part of `word`, if it has the form `unix:PATH`.
    pub(crate) fn read_unix(
        word: &Word,
        text: &str,
        snapshot: &ConfigSnapshot,
    ) -> syntax::Result<Option<Address>> {
        let Some(path) = text.strip_prefix("unix:") else { return Ok(None) };
        let absolute = snapshot.absolute_path(path);
        match absolute.to_str() {
            Some(text)
                if !path.is_empty() && UnixSocketAddr::from_pathname(format!("unix:{text}")).is_ok() =>
            {
                Ok(Some(Address::unix(text)))
            }
            _ => Err(word.error("the path of the Unix socket is empty or too long")),
        }
    }

    /// Converts the local address of a client's connection.
    #[inline]
    pub(crate) fn of_listener(local: &PingoraAddress) -> Option<Address> {
        match local {
            PingoraAddress::Inet(address) => Some(Address::Ip(*address)),
            PingoraAddress::Unix(address) => Some(Address::unix(address.as_pathname()?.to_str()?)),
        }
    }

    /// Returns the address under which an attempt at this server is recorded, which is only ever displayed.
    /// Pingora displays a Unix address as its bare path, so the path here includes the `unix:`.
    #[inline]
    pub(crate) fn for_display(self) -> PingoraAddress {
        match self {
            Address::Ip(address) => PingoraAddress::Inet(address),
            // `read_unix` has checked that the text fits.
            Address::Unix(_) => UnixSocketAddr::from_pathname(self.to_string())
                .map_or(PingoraAddress::Inet(([0; 4], 0).into()), PingoraAddress::Unix),
        }
    }

    fn unix(path: &str) -> Address {
        let mut paths = UNIX_PATHS.lock();
        if let Some(&known) = paths.get(path) {
            return Address::Unix(known);
        }
        let kept: &'static str = Box::leak(Box::<str>::from(path));
        paths.insert(kept);
        Address::Unix(kept)
    }

    /// Returns the IP address and port, or `None` for a Unix socket.
    #[inline]
    pub(crate) fn as_ip(self) -> Option<SocketAddr> {
        match self {
            Address::Ip(address) => Some(address),
            Address::Unix(_) => None,
        }
    }

    /// Returns whether this is a wildcard, such as `0.0.0.0:80`, whose socket gets the connections to `other`.
    pub(crate) fn is_wildcard_for(self, other: Address) -> bool {
        let (Address::Ip(own), Address::Ip(other)) = (self, other) else { return false };
        own.ip().is_unspecified() && syntax::address::overlap(own, other)
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Address {
        Address::Ip(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Ip(address) => write!(formatter, "{address}"),
            Address::Unix(path) => write!(formatter, "unix:{path}"),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Address {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Address, AddrParseError> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Address::unix(path)),
            None => text.parse().map(Address::Ip),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Address, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
