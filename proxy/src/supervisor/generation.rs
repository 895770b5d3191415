//! One conf, and what the master opens for it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use shmeter::shm::Zone;
use shmeter::{Counter, Gauge, Metrics};

use super::child::Kit;
use super::failure::Failure;
use super::proxy_definition::ProxyDefinition;
use crate::config::Conf;
use crate::http::ServiceContext;
use crate::net;
use shmeter_pingora::admin::Role;
use shmeter_pingora::{Plugin, builtin};

/// Counts the confs that the master has tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct GenerationId(pub(super) u64);

pub(super) type Sockets = BTreeMap<SocketAddr, Arc<OwnedFd>>;

pub(super) struct Generation {
    pub(super) id: GenerationId,
    pub(super) conf: Conf,
    pub(super) sockets: Sockets,
    pub(super) metrics: Metrics,
    pub(super) restarts: Counter,
    pub(super) reload_successful: Gauge,
    build_info: Gauge,
    /// Another proxy uses neither the conf's upstreams nor its access logs.
    is_reverse: bool,
    shared_zone: Arc<OwnedFd>,
    /// The same file in every generation.
    pub(super) handover: Arc<OwnedFd>,
}

fn addresses(conf: &Conf, role: Role) -> Vec<SocketAddr> {
    match role {
        Role::Writer => conf.http.ports.socket_addresses(),
        Role::Reader => conf.listener.addresses.clone(),
    }
}

/// The sockets for `conf`. Those in `open` are taken over, so that no connection is refused.
pub(super) fn bind(conf: &Conf, open: &Sockets) -> Result<Sockets, Failure> {
    let all = [Role::Writer, Role::Reader].into_iter().flat_map(|role| addresses(conf, role));
    all.map(|address| {
        let fresh = || net::listen(address).map(|socket| Arc::new(socket.into()));
        let socket = open.get(&address).cloned().map_or_else(fresh, Ok);
        Ok((address, socket.map_err(|error| format!("cannot listen on {address}: {error}"))?))
    })
    .collect()
}

impl Generation {
    /// Declares the conf's metrics. Those of another shape in the zone are hidden, but not yet lost.
    pub(super) fn new(
        id: GenerationId,
        conf: Conf,
        sockets: Sockets,
        zone: Zone,
        handover: Arc<OwnedFd>,
        program: &ProxyDefinition,
    ) -> Result<Generation, Failure> {
        let metrics = Metrics::with_prefix(zone, &conf.metrics.prefix)?;
        let is_reverse = program.custom.is_none();
        if is_reverse {
            for service in &conf.http.services {
                service.check()?;
            }
        }
        let plugin = Plugin::from_conf(&metrics, &conf)?;
        if let Some(custom) = &program.custom {
            custom.build(&metrics, &plugin)?;
        }
        if conf.flushes_to_memory() {
            log::warn!(
                "the store is in memory, which is not durable: what has not shipped is lost if the reader crashes"
            );
        }
        Ok(Generation {
            restarts: metrics.counter(builtin::RESTARTS.spec(&metrics))?,
            reload_successful: metrics.gauge(builtin::RELOAD_SUCCESSFUL.spec(&metrics))?,
            build_info: metrics.gauge(builtin::BUILD_INFO.spec(&metrics))?,
            shared_zone: Arc::new(metrics.zone().share()?),
            is_reverse,
            handover,
            id,
            conf,
            sockets,
            metrics,
        })
    }

    /// Leaves the zone with this conf's metrics and upstream servers, and no others.
    pub(super) fn establish(&self) {
        builtin::publish_version(&self.build_info);
        [Role::Writer, Role::Reader].into_iter().for_each(|role| self.restarts.inc_by([role.as_str()], 0));
        if let Err(error) = self.remove_other_generations_metrics() {
            log::error!("{error}");
        }
    }

    fn remove_other_generations_metrics(&self) -> Result<(), Failure> {
        if self.is_reverse {
            let context = ServiceContext {
                metrics: self.metrics.clone(),
                has_builtin_metrics: self.conf.metrics.builtin,
            };
            for service in &self.conf.http.services {
                service.remove_stale_series(&context)?;
            }
        }
        self.metrics.retain_declared()?;
        // Another generation, even one that failed, leaves its own expiry on the metrics that both have.
        Plugin::from_conf(&self.metrics, &self.conf)?;
        Ok(())
    }

    pub(super) fn headcount(&self, role: Role) -> u32 {
        match role {
            Role::Writer => self.conf.processes.writers,
            Role::Reader => self.conf.processes.readers,
        }
    }

    /// Closes the master's own copies of the sockets that `role` serves.
    pub(super) fn close_sockets(&mut self, role: Role) {
        for address in addresses(&self.conf, role) {
            self.sockets.remove(&address);
        }
    }

    pub(super) fn kit(&self, role: Role) -> Kit {
        let sockets =
            addresses(&self.conf, role).into_iter().filter_map(|address| self.sockets.get(&address));
        let descriptors = [&self.shared_zone, &self.handover].into_iter().chain(sockets).cloned().collect();
        Kit { descriptors, inputs: self.conf.snapshot.clone() }
    }
}
