//! The `server` blocks of a conf, arranged by the address that they listen on and by their names.

use std::sync::Arc;
use std::time::Duration;

use shmeter_pingora::vars::Matcher;

use super::location::Location;
use super::router::LocationTree;
use crate::net::tls::{TlsServers, TlsSettings};
use crate::net::{Address, SocketOptions};

/// A compiled `server` block.
pub(crate) struct VirtualServer {
    /// The first `server_name`, or empty. This is the value of `$server_name`.
    pub(crate) name: Arc<str>,
    /// How long a TLS handshake, or a request's head, may take to arrive.
    pub(crate) header_timeout: Duration,
    /// `http2_max_concurrent_streams`, if the conf sets it.
    pub(crate) max_http2_streams: Option<u32>,
    /// The server's certificates, its other `ssl_*` directives, and `http2`.
    pub(crate) tls: Arc<TlsSettings>,
    /// The directives of the `server` block itself. They apply to the requests that match no location. If
    /// the block has a `return` of its own, that answers every request, whatever the locations are.
    pub(crate) fallback: Location,
    pub(crate) locations: LocationTree,
}

/// The servers that listen on one address.
pub(crate) struct Port {
    pub(crate) address: Address,
    /// Every server of the address, in the order of the conf.
    pub(crate) servers: Vec<Arc<VirtualServer>>,
    pub(crate) servers_by_name: Matcher<Arc<VirtualServer>>,
    /// Handles the requests whose host matches no server's name.
    pub(crate) default_server: Arc<VirtualServer>,
    /// As in nginx, an address has TLS if any one of its `listen`s has `ssl`.
    pub(crate) is_tls: bool,
    /// Likewise, an address has HTTP/2 if any one of its `listen`s has `http2`.
    pub(crate) has_http2: bool,
    /// The same holds for `proxy_protocol`.
    pub(crate) has_proxy_protocol: bool,
    pub(crate) socket: SocketOptions,
}

impl Port {
    /// Returns the servers as a TLS handshake sees them.
    pub(crate) fn tls_servers(&'static self) -> TlsServers {
        let find = move |name: &str| {
            let name = name.strip_suffix('.').unwrap_or(name);
            self.servers_by_name.find(name.as_bytes()).map(|(server, _)| server.tls.clone())
        };
        TlsServers {
            default: self.default_server.tls.clone(),
            find: Arc::new(find),
            all_have_http2: self.has_http2,
        }
    }
}

/// Every address that the conf's servers listen on.
#[derive(Default)]
pub(crate) struct PortTable {
    /// Sorted by address.
    ports: Vec<Port>,
}

impl PortTable {
    pub(crate) fn new(mut ports: Vec<Port>) -> PortTable {
        ports.sort_by_key(|port| port.address);
        PortTable { ports }
    }

    pub(crate) fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// Returns the addresses to bind.
    ///
    /// If a conf listens on both `*:80` and `10.0.0.1:80`, only the wildcard is bound, as in nginx. The
    /// wildcard's socket receives the connections for both, and [`PortTable::find`] tells the two apart.
    pub(crate) fn socket_addresses(&self) -> Vec<Address> {
        let is_under_a_wildcard = |address: Address| {
            let is_wildcard_for_it =
                |port: &Port| port.address != address && port.address.is_wildcard_for(address);
            self.ports.iter().any(is_wildcard_for_it)
        };
        let addresses = self.ports.iter().map(|port| port.address);
        addresses.filter(|&address| !is_under_a_wildcard(address)).collect()
    }

    /// Returns the servers for a connection whose local address is `local`. An exact address wins over a
    /// wildcard.
    pub(crate) fn find(&self, local: Address) -> Option<&Port> {
        match self.ports.binary_search_by_key(&local, |port| port.address) {
            Ok(index) => Some(&self.ports[index]),
            Err(_) => self.ports.iter().find(|port| port.address.is_wildcard_for(local)),
        }
    }
}
