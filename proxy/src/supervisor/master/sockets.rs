//! The listening sockets, which the master binds and passes to its workers.
//!
//! Writers serve the addresses of the conf's `http` block, and readers serve those of its `metrics` block.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use shmeter_pingora::admin::Role;

use super::error::SetupError;
use crate::config::Conf;
use crate::net::{self, Address};

/// The master's copies of the listening sockets of one conf, by address.
#[derive(Default)]
pub(super) struct ListeningSockets(BTreeMap<Address, Arc<OwnedFd>>);

impl From<BTreeMap<Address, Arc<OwnedFd>>> for ListeningSockets {
    fn from(sockets: BTreeMap<Address, Arc<OwnedFd>>) -> ListeningSockets {
        ListeningSockets(sockets)
    }
}

impl ListeningSockets {
    /// Returns a socket for each address of `conf`.
    ///
    /// In a reload, `previous` holds the sockets of the old conf. An address that both confs have keeps its
    /// socket and is not bound again, so that a reload refuses no connection.
    pub(super) fn bind(conf: &Conf, previous: &ListeningSockets) -> Result<ListeningSockets, SetupError> {
        let mut sockets = BTreeMap::new();
        for role in [Role::Writer, Role::Reader] {
            for address in addresses(conf, role) {
                let options = conf.http.ports.find(address).map(|port| port.socket).unwrap_or_default();
                let socket = match previous.0.get(&address) {
                    Some(socket) => net::set_options(socket, &options).map(|()| socket.clone()),
                    None => net::listen(address, &options).map(Arc::new),
                };
                let socket = socket.map_err(|source| SetupError::Listen { address, source })?;
                sockets.insert(address, socket);
            }
        }
        Ok(ListeningSockets(sockets))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Address, &Arc<OwnedFd>)> {
        self.0.iter()
    }

    /// Returns the sockets that a worker of `role` serves, except those that `close` has removed.
    pub(super) fn for_role(&self, conf: &Conf, role: Role) -> Vec<Arc<OwnedFd>> {
        addresses(conf, role).iter().filter_map(|address| self.0.get(address)).cloned().collect()
    }

    /// Closes the master's copies of the sockets of `role`.
    ///
    /// Once the workers have closed their copies too, new connections are refused, and do not queue up
    /// unanswered.
    pub(super) fn close(&mut self, conf: &Conf, role: Role) {
        for address in addresses(conf, role) {
            let was_open = self.0.remove(&address).is_some();
            if was_open && let Address::Unix(path) = address {
                // A file that stays does no harm, because the next start replaces it.
                let _ = std::fs::remove_file(path);
            }
        }
    }
}

/// Returns the addresses that the workers of `role` listen on.
fn addresses(conf: &Conf, role: Role) -> Vec<Address> {
    match role {
        Role::Writer => conf.http.ports.socket_addresses(),
        Role::Reader => conf.listener.addresses.iter().copied().map(Address::Ip).collect(),
    }
}

/// Returns the URLs at which the workers of `role` can be reached, with spaces between them, for the log.
pub(super) fn urls(conf: &Conf, role: Role) -> String {
    let path = match role {
        Role::Writer => "/",
        Role::Reader => "/metrics",
    };
    let mut urls = Vec::new();
    for address in addresses(conf, role) {
        let is_tls = address.as_ip().is_some_and(|address| conf.listener.tls_addresses.contains(&address))
            || conf.http.ports.find(address).is_some_and(|port| port.is_tls);
        let scheme = if is_tls { "https" } else { "http" };
        urls.push(match address {
            Address::Ip(_) => format!("{scheme}://{address}{path}"),
            Address::Unix(_) => address.to_string(),
        });
    }
    urls.join(" ")
}
