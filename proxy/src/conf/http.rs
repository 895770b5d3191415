//! The `http` block and its servers.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::access_log::Logs;
use super::block::{self, Block};
use super::error::{Place, Result};
use super::inputs::Inputs;
use super::location::{Location, Locations};
use super::metrics::overlap;
use super::settings::Settings;
use super::tls::{self, Identity};
use super::tree::Directive;
use super::upstream::{Upstream, Upstreams};
use super::values;
use crate::vars::{Matcher, Names};

#[derive(Default)]
pub(crate) struct Http {
    pub(crate) ports: Vec<Port>,
    pub(crate) upstreams: Vec<Upstream>,
    /// Each with where it is first named.
    pub(crate) log_files: Vec<(PathBuf, Place)>,
}

/// The servers that listen on one address.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    /// The first `listen` for it.
    pub(super) place: Place,
    pub(crate) by_name: Matcher<Arc<Server>>,
    pub(crate) default: Arc<Server>,
    default_is_chosen: bool,
    /// As in nginx, these hold for all its servers if any one of them asks.
    pub(crate) is_tls: bool,
    pub(crate) has_http2: bool,
}

/// What one server says of one address.
struct Listen {
    place: Place,
    is_default: bool,
    is_tls: bool,
    has_http2: bool,
}

pub(crate) struct Server {
    /// The first of its names, or empty.
    pub(crate) name: Arc<str>,
    pub(crate) header_timeout: Duration,
    pub(crate) identity: Option<Identity>,
    /// What handles a request that no location does: the server's own `return`, or else a 404.
    pub(crate) own: Location,
    pub(crate) locations: Locations,
}

/// What the directives inside `http` are read with.
pub(super) struct Reading<'a, 'conf> {
    pub(super) names: &'a mut Names<'conf>,
    pub(super) inputs: &'a mut Inputs,
    pub(super) upstreams: Upstreams,
    pub(super) logs: Logs,
}

impl Http {
    pub(super) fn read(directive: &Directive, names: &mut Names<'_>, inputs: &mut Inputs) -> Result<Http> {
        let ([], body) = directive.block()?;
        let block = Block::new(body, &block::HTTP)?;
        let mut reading = Reading {
            upstreams: Upstreams::read(block, names, inputs)?,
            logs: Logs::read(block, names)?,
            names,
            inputs,
        };
        let settings = Settings::default().refined(block, &mut reading)?;
        let header_timeout = header_timeout(block, Duration::from_secs(60))?;
        let (identity, mut ports) = (tls::identity(block, reading.inputs)?, BTreeMap::new());
        for server in block.all("server") {
            read_server(server, &settings, header_timeout, identity.as_ref(), &mut ports, &mut reading)?;
        }
        if let Some(port) = ports.values().find(|port| port.is_tls && port.default.identity.is_none()) {
            return Err(port.place.fault(format!(
                "{} takes TLS, so its default server needs \"ssl_certificate\"",
                port.address
            )));
        }
        Ok(Http {
            ports: ports.into_values().collect(),
            upstreams: reading.upstreams.all,
            log_files: reading.logs.files,
        })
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

impl Port {
    /// The certificate for a client that asks for `name`.
    pub(crate) fn identity(&self, name: &str) -> Option<Identity> {
        let named = self.by_name.find(name.as_bytes()).and_then(|(server, _)| server.identity.as_ref());
        named.or(self.default.identity.as_ref()).cloned()
    }
}

fn header_timeout(block: Block<'_>, inherited: Duration) -> Result<Duration> {
    Ok(block.value("client_header_timeout", values::positive_time)?.unwrap_or(inherited))
}

fn read_server(
    directive: &Directive,
    settings: &Settings,
    inherited_timeout: Duration,
    identity: Option<&Identity>,
    ports: &mut BTreeMap<SocketAddr, Port>,
    reading: &mut Reading<'_, '_>,
) -> Result<()> {
    let ([], body) = directive.block()?;
    let block = Block::new(body, &block::SERVER)?;
    let mut names = Vec::new();
    for server_name in block.all("server_name") {
        names.extend(server_name.args_between(1, usize::MAX)?);
    }
    let own = Location::of_server(block, settings, reading)?;
    let server = Arc::new(Server {
        name: names.first().map_or("", |name| name.text.trim_start_matches('.')).to_ascii_lowercase().into(),
        header_timeout: header_timeout(block, inherited_timeout)?,
        identity: tls::identity(block, reading.inputs)?.or_else(|| identity.cloned()),
        locations: Locations::read(block, &own, reading)?,
        own,
    });

    let mut listens = read_listens(block, reading.inputs)?;
    if listens.is_empty() {
        let port = if rustix::process::geteuid().is_root() { 80 } else { 8000 };
        listens.insert(
            (Ipv4Addr::UNSPECIFIED, port).into(),
            Listen { place: directive.name.place, is_default: false, is_tls: false, has_http2: false },
        );
    }
    for (address, Listen { place, is_default, is_tls, has_http2 }) in listens {
        let port = ports.entry(address).or_insert_with(|| Port {
            address,
            place,
            by_name: Matcher::new(true),
            default: server.clone(),
            default_is_chosen: false,
            is_tls: false,
            has_http2: false,
        });
        (port.is_tls, port.has_http2) = (port.is_tls || is_tls, port.has_http2 || has_http2);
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

fn read_listens(server: Block<'_>, inputs: &mut Inputs) -> Result<BTreeMap<SocketAddr, Listen>> {
    let mut listens = BTreeMap::new();
    for directive in server.all("listen") {
        let (word, options) = directive.first_and_rest(usize::MAX)?;
        let flags = ["default_server", "ssl", "http2"];
        if let Some(option) = options.iter().find(|option| !flags.contains(&&*option.text)) {
            return Err(option.unsupported());
        }
        let [is_default, is_tls, has_http2] =
            flags.map(|flag| options.iter().any(|option| &*option.text == flag));
        for address in values::listen_addresses(word, 80, inputs)? {
            if listens.insert(address, Listen { place: word.place, is_default, is_tls, has_http2 }).is_some()
            {
                return Err(word.fault(format!("this server listens on {address} twice")));
            }
        }
    }
    Ok(listens)
}
