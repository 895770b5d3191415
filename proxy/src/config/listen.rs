//! The `listen` directives of servers, and grouping the servers by the addresses that they listen on.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use shmeter_pingora::syntax::{Block, ConfigSnapshot, Directive, Result, Span, Word, address, values};
use shmeter_pingora::vars::Matcher;

use super::listen_options::Listen;
use crate::http::{Port, PortTable, VirtualServer};
use crate::net::{Address, SocketOptions};

/// The port of a `listen` that gives only a host. This is also the port of a server that has no `listen`, if
/// run by root.
const DEFAULT_PORT: u16 = 80;
/// The port of a server that has no `listen`, if run by any other user. Both defaults are nginx's.
const DEFAULT_UNPRIVILEGED_PORT: u16 = 8000;

/// Reads each `listen ADDRESS [OPTION]...` of `block`, which is the body of the directive
/// `server`. A server that has no `listen` gets the default port on every IPv4 address.
pub(super) fn read_listens(
    server: &Directive,
    block: Block<'_>,
    snapshot: &mut ConfigSnapshot,
) -> Result<BTreeMap<Address, Listen>> {
    let mut listens = BTreeMap::new();
    for directive in block.all("listen") {
        let (word, options) = directive.first_arg_and_rest(Directive::ANY_NUMBER)?;
        let listen = Listen::read(word.span(), options)?;
        for address in read_addresses(word, snapshot)? {
            if listens.insert(address, listen).is_some() {
                return Err(word.error(format!("this server listens on {address} twice")));
            }
        }
    }
    if listens.is_empty() {
        let port =
            if rustix::process::geteuid().is_root() { DEFAULT_PORT } else { DEFAULT_UNPRIVILEGED_PORT };
        listens.insert(
            Address::Ip((Ipv4Addr::UNSPECIFIED, port).into()),
            Listen { span: server.name.span(), ..Listen::default() },
        );
    }
    let has_ssl_on = block.value("ssl", values::switch)?.unwrap_or(false);
    for listen in listens.values_mut() {
        listen.is_tls_if_default = has_ssl_on;
    }
    Ok(listens)
}

fn read_addresses(word: &Word, snapshot: &mut ConfigSnapshot) -> Result<Vec<Address>> {
    let Some(Address::Unix(path)) = Address::read_unix(word, word.text(), snapshot)? else {
        let addresses = address::listen_addresses(word, DEFAULT_PORT, snapshot)?;
        return Ok(addresses.into_iter().map(Address::Ip).collect());
    };
    if snapshot.is_live() && !Path::new(path).parent().is_some_and(Path::is_dir) {
        return Err(word.error(format!("cannot listen on unix:{path}, because its folder is missing")));
    }
    Ok(vec![Address::Unix(path)])
}

/// Collects the servers of each address as the `server` blocks are read.
#[derive(Default)]
pub(super) struct PortTableBuilder {
    ports: BTreeMap<Address, PendingPort>,
}

/// One address and the servers found for it so far. A `Port` stands for a whole address, not just a number.
struct PendingPort {
    port: Port,
    /// The first `listen` that names the address.
    first_listen: Span,
    /// Whether a `listen` has said `default_server`. Until one does, the first server is the default.
    has_explicit_default: bool,
    /// Whether the default server so far has `ssl on`.
    default_has_ssl_on: bool,
    /// The names of the servers so far, in lower case.
    names: BTreeSet<String>,
}

impl PortTableBuilder {
    /// Makes `server` handle the requests to `address` whose host matches any of `names`.
    pub(super) fn add(
        &mut self,
        address: Address,
        listen: Listen,
        server: &Arc<VirtualServer>,
        names: &[&Word],
        snapshot: &ConfigSnapshot,
    ) -> Result<()> {
        let pending = self.ports.entry(address).or_insert_with(|| PendingPort {
            port: Port {
                address,
                servers: Vec::new(),
                servers_by_name: Matcher::for_host_names(),
                default_server: server.clone(),
                is_tls: false,
                has_http2: false,
                has_proxy_protocol: false,
                socket: SocketOptions::default(),
            },
            first_listen: listen.span,
            has_explicit_default: false,
            default_has_ssl_on: listen.is_tls_if_default,
            names: BTreeSet::new(),
        });
        pending.port.servers.push(server.clone());
        // As in nginx, `ssl`, `http2` or `proxy_protocol` on any one `listen` applies to every server on the address.
        pending.port.is_tls |= listen.is_tls;
        pending.port.has_http2 |= listen.has_http2;
        pending.port.has_proxy_protocol |= listen.has_proxy_protocol;
        if listen.socket != SocketOptions::default() {
            if ![SocketOptions::default(), listen.socket].contains(&pending.port.socket) {
                return Err(listen
                    .span
                    .error(format!("another \"listen\" gives {address} other socket options")));
            }
            pending.port.socket = listen.socket;
        }
        if listen.is_default_server {
            if pending.has_explicit_default {
                return Err(listen.span.error(format!("{address} already has a default_server")));
            }
            pending.has_explicit_default = true;
            pending.default_has_ssl_on = listen.is_tls_if_default;
            pending.port.default_server = server.clone();
        }
        for name in names {
            // As in nginx, the first server with a name keeps it. Letter case matters in a regular expression.
            let is_repeated =
                !name.text().starts_with('~') && !pending.names.insert(name.text().to_ascii_lowercase());
            if is_repeated {
                if snapshot.is_live() {
                    log::warn!("the server name {name} is given twice for {address}; only the first counts");
                }
                continue;
            }
            // The closure gives the value to store under the name, which is always this server.
            let is_new = pending.port.servers_by_name.insert(name, |_| Ok(server.clone()))?;
            if !is_new {
                // Two servers that lack their `listen` meet on the default port.
                let diagnostic = name.error(format!("the server name {name} is given twice for {address}"));
                return Err(diagnostic.for_lack_of(&["listen"]));
            }
        }
        Ok(())
    }

    /// Lists each IP address, with the first `listen` that names it.
    pub(super) fn addresses(&self) -> Vec<(SocketAddr, Span)> {
        self.ports
            .iter()
            .filter_map(|(address, pending)| Some((address.as_ip()?, pending.first_listen)))
            .collect()
    }

    pub(super) fn finish(self) -> Result<PortTable> {
        let mut ports = Vec::new();
        for PendingPort { mut port, first_listen, default_has_ssl_on, .. } in self.ports.into_values() {
            port.is_tls |= default_has_ssl_on;
            // A client that asks for no known name gets the default server's `identity`, which is its
            // certificate and private key.
            let has_default_identity = port.default_server.tls.identity.is_some();
            let can_serve =
                |server: &Arc<VirtualServer>| server.tls.identity.is_some() || server.tls.rejects_handshakes;
            if port.is_tls && !has_default_identity && !port.servers.iter().all(can_serve) {
                let message =
                    format!("{} takes TLS, so its default server needs \"ssl_certificate\"", port.address);
                return Err(first_listen.error(message).for_lack_of(&["ssl_certificate"]));
            }
            ports.push(port);
        }
        Ok(PortTable::new(ports))
    }
}
