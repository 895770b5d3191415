//! The listening sockets, which the master binds and passes to its workers.
//!
//! Writers serve the addresses of the conf's `http` block, and readers serve those of its `metrics` block.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use shmeter_pingora::admin::Role;

use super::error::SetupError;
use crate::config::Conf;
use crate::net;

/// The master's copies of the listening sockets of one conf, by address.
#[derive(Default)]
pub(super) struct ListeningSockets(BTreeMap<SocketAddr, Arc<OwnedFd>>);

impl From<BTreeMap<SocketAddr, Arc<OwnedFd>>> for ListeningSockets {
    fn from(sockets: BTreeMap<SocketAddr, Arc<OwnedFd>>) -> ListeningSockets {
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
                let socket = match previous.0.get(&address) {
                    Some(socket) => socket.clone(),
                    None => bind_new(address)?,
                };
                sockets.insert(address, socket);
            }
        }
        Ok(ListeningSockets(sockets))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&SocketAddr, &Arc<OwnedFd>)> {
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
            self.0.remove(&address);
        }
    }
}

fn bind_new(address: SocketAddr) -> Result<Arc<OwnedFd>, SetupError> {
    let listener = net::listen(address).map_err(|source| SetupError::Listen { address, source })?;
    Ok(Arc::new(OwnedFd::from(listener)))
}

/// Returns the addresses that the workers of `role` listen on.
fn addresses(conf: &Conf, role: Role) -> Vec<SocketAddr> {
    match role {
        Role::Writer => conf.http.ports.socket_addresses(),
        Role::Reader => conf.listener.addresses.clone(),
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
        let is_tls = conf.listener.tls_addresses.contains(&address)
            || conf.http.ports.find(address).is_some_and(|port| port.is_tls);
        let scheme = if is_tls { "https" } else { "http" };
        urls.push(format!("{scheme}://{address}{path}"));
    }
    urls.join(" ")
}
