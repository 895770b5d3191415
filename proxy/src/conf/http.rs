//! The `http` block and its servers.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::block::{self, Block};
use super::error::{Place, Result};
use super::inputs::Inputs;
use super::location::{Location, Locations, Settings};
use super::metrics::overlap;
use super::tree::Directive;
use super::upstream::{Upstream, Upstreams};
use super::values;
use crate::vars::{Matcher, Names};

pub(crate) struct Http {
    pub(crate) ports: Vec<Port>,
    pub(crate) upstreams: Vec<Upstream>,
}

/// The servers that listen on one address.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    /// The first `listen` for it.
    pub(super) place: Place,
    pub(crate) by_name: Matcher<Arc<Server>>,
    pub(crate) default: Arc<Server>,
    default_is_chosen: bool,
}

pub(crate) struct Server {
    /// The first of its names, or empty.
    pub(crate) name: Arc<str>,
    pub(crate) header_timeout: Duration,
    /// What handles a request that no location does: the server's own `return`, or else a 404.
    pub(crate) own: Location,
    pub(crate) locations: Locations,
}

/// What the directives inside `http` are read with.
pub(super) struct Reading<'a, 'conf> {
    pub(super) names: &'a mut Names<'conf>,
    pub(super) inputs: &'a mut Inputs,
    pub(super) upstreams: Upstreams,
}

impl Http {
    pub(super) fn read(directive: &Directive, names: &mut Names<'_>, inputs: &mut Inputs) -> Result<Http> {
        let ([], body) = directive.block()?;
        let block = Block::new(body, &block::HTTP)?;
        let mut reading = Reading { upstreams: Upstreams::read(block, inputs)?, names, inputs };
        let settings = Settings::default().refined(block, reading.names)?;
        let header_timeout = header_timeout(block, Duration::from_secs(60))?;
        let mut ports = BTreeMap::new();
        for server in block.all("server") {
            read_server(server, &settings, header_timeout, &mut ports, &mut reading)?;
        }
        Ok(Http { ports: ports.into_values().collect(), upstreams: reading.upstreams.all })
    }

    /// The addresses to bind. As in nginx, a wildcard's socket also serves the addresses under it.
    pub(crate) fn sockets(&self) -> Vec<SocketAddr> {
        let all = || self.ports.iter().map(|port| port.address);
        let covers =
            |other: SocketAddr, own| other != own && other.ip().is_unspecified() && overlap(other, own);
        all().filter(|&own| !all().any(|other| covers(other, own))).collect()
    }

    /// The servers for a connection to `local`.
    pub(crate) fn port(&self, local: SocketAddr) -> Option<&Port> {
        let exact = self.ports.binary_search_by_key(&local, |port| port.address).ok();
        exact
            .map(|index| &self.ports[index])
            .or_else(|| self.ports.iter().find(|port| overlap(port.address, local)))
    }
}

fn header_timeout(block: Block<'_>, inherited: Duration) -> Result<Duration> {
    Ok(block.value("client_header_timeout", values::positive_time)?.unwrap_or(inherited))
}

fn read_server(
    directive: &Directive,
    settings: &Settings,
    inherited_timeout: Duration,
    ports: &mut BTreeMap<SocketAddr, Port>,
    reading: &mut Reading<'_, '_>,
) -> Result<()> {
    let ([], body) = directive.block()?;
    let block = Block::new(body, &block::SERVER)?;
    let mut names = Vec::new();
    for server_name in block.all("server_name") {
        names.extend(server_name.args_between(1, usize::MAX)?);
    }
    let own = Location::of_server(block, settings, reading.names)?;
    let server = Arc::new(Server {
        name: names.first().map_or("", |name| name.text.trim_start_matches('.')).to_ascii_lowercase().into(),
        header_timeout: header_timeout(block, inherited_timeout)?,
        locations: Locations::read(block, &own, reading)?,
        own,
    });

    let mut listens = read_listens(block, reading.inputs)?;
    if listens.is_empty() {
        let port = if rustix::process::geteuid().is_root() { 80 } else { 8000 };
        listens.insert((Ipv4Addr::UNSPECIFIED, port).into(), (directive.name.place, false));
    }
    for (address, (place, is_default)) in listens {
        let port = ports.entry(address).or_insert_with(|| Port {
            address,
            place,
            by_name: Matcher::new(true),
            default: server.clone(),
            default_is_chosen: false,
        });
        if is_default {
            if std::mem::replace(&mut port.default_is_chosen, true) {
                return Err(place.fault(format!("{address} already has a default_server")));
            }
            port.default = server.clone();
        }
        for name in &names {
            if !port.by_name.insert(name, |_| Ok(server.clone()))? {
                return Err(name.fault(format!("the server name {name} is given twice for {address}")));
            }
        }
    }
    Ok(())
}

/// A server's addresses, each with its place and whether the server is the default there.
fn read_listens(server: Block<'_>, inputs: &mut Inputs) -> Result<BTreeMap<SocketAddr, (Place, bool)>> {
    let mut listens = BTreeMap::new();
    for directive in server.all("listen") {
        let (word, options) = directive.first_and_rest(usize::MAX)?;
        if let Some(option) = options.iter().find(|option| &*option.text != "default_server") {
            let hint = if option.leads { "; is a \";\" missing?" } else { "" };
            return Err(option.fault(format!("the parameter {option} is not supported{hint}")));
        }
        for address in values::listen_addresses(word, 80, inputs)? {
            if listens.insert(address, (word.place, !options.is_empty())).is_some() {
                return Err(word.fault(format!("this server listens on {address} twice")));
            }
        }
    }
    Ok(listens)
}
