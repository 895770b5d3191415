//! A writer's upstreams: checking their health, resolving their names again, and their metrics' series.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pingora::lb::Backend;
use pingora::lb::health_check::{HealthCheck, HttpHealthCheck, TcpHealthCheck};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorType};
use shmeter::Metrics;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::balance::{Member, Pool};
use crate::conf::inputs::look_up;
use crate::conf::pass::Dial;
use crate::conf::settings::UpstreamVersion;
use crate::conf::upstream::{Check, Upstream};
use crate::{Conf, builtin};

/// The system's resolver does not say how long an answer holds.
const RESOLVE_EVERY: Duration = Duration::from_secs(5);
/// How long a connection to a server is kept for the next request.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const STREAMS_PER_CONNECTION: usize = 100;
/// How much of a response over HTTP/2 may be on its way.
const STREAM_WINDOW: u32 = 1 << 20;

pub(super) struct Upstreams {
    conf: &'static Conf,
    metrics: Metrics,
    /// One for each of the conf's.
    pub(super) pools: Vec<Arc<Pool>>,
}

impl Dial {
    /// `name` is that of `proxy_ssl_name`, if it has one.
    pub(super) fn peer(&self, address: SocketAddr, upstream: &str, name: &[u8]) -> HttpPeer {
        // With an empty name, Pingora would check nothing.
        let name = || {
            let named = [&*String::from_utf8_lossy(name), upstream]
                .map(without_port)
                .into_iter()
                .find(|name| !name.is_empty())
                .map(String::from);
            named.unwrap_or_else(|| address.ip().to_string())
        };
        let mut peer = HttpPeer::new(address, self.is_tls, if self.is_tls { name() } else { String::new() });
        peer.options.idle_timeout = Some(IDLE_TIMEOUT);
        (peer.options.verify_cert, peer.options.verify_hostname) = (self.verifies, self.verifies);
        if let Some(trust) = self.trust.as_ref().filter(|_| self.is_tls) {
            (peer.options.ca, peer.group_key) = (Some(trust.roots.clone()), trust.key);
        }
        if self.version == UpstreamVersion::Http2 {
            peer.options.set_http_version(2, 2);
            (peer.options.max_h2_streams, peer.options.h2_stream_window_size) =
                (STREAMS_PER_CONNECTION, Some(STREAM_WINDOW));
        }
        peer
    }
}

fn without_port(name: &str) -> &str {
    name.strip_prefix('[').map_or(name.split(':').next(), |inside| inside.split(']').next()).unwrap_or(name)
}

impl Upstreams {
    pub(super) fn new(conf: &'static Conf, metrics: &Metrics) -> Result<Upstreams, shmeter::Error> {
        let up =
            conf.metrics.builtin.then(|| metrics.gauge(builtin::UPSTREAM_UP.spec(metrics))).transpose()?;
        let pools = conf.http.upstreams.iter().map(|upstream| Arc::new(Pool::new(upstream, up.clone())));
        Ok(Upstreams { conf, metrics: metrics.clone(), pools: pools.collect() })
    }

    /// Runs until it is dropped.
    pub(super) async fn watch(self: Arc<Self>) {
        let mut tasks = JoinSet::new();
        for pool in &self.pools {
            pool.conf.check.iter().for_each(|check| drop(tasks.spawn(check_health(pool.clone(), check))));
            if pool.conf.has_names() {
                tasks.spawn(self.clone().follow_names(pool.clone()));
            }
        }
        tasks.join_all().await;
    }

    /// A name that does not resolve keeps the addresses that it had.
    async fn follow_names(self: Arc<Self>, pool: Arc<Pool>) {
        let Upstream { name, servers, .. } = pool.conf;
        let mut addresses: Vec<Vec<SocketAddr>> =
            servers.iter().map(|server| server.addresses.clone()).collect();
        let (mut is_tidy, mut is_failing) = (false, vec![false; servers.len()]);
        loop {
            for ((server, own), is_failing) in servers.iter().zip(&mut addresses).zip(&mut is_failing) {
                let Some(host) = &server.host else { continue };
                let found = tokio::task::spawn_blocking(|| look_up(host))
                    .await
                    .unwrap_or_else(|error| Err(error.into()));
                let was_failing = std::mem::replace(is_failing, found.is_err());
                match found {
                    Ok(found) if found != *own => {
                        log::info!("upstream {name}: {host} is now at {found:?}");
                        (*own, is_tidy) = (found, false);
                    }
                    Err(error) if !was_failing => {
                        log::error!("upstream {name}: cannot resolve {host}, which stays at {own:?}: {error}")
                    }
                    _ => {}
                }
            }
            let has_changed = !std::mem::replace(&mut is_tidy, true);
            if has_changed {
                pool.set_addresses(&addresses);
                self.tidy(name).await;
            }
            tokio::time::sleep(RESOLVE_EVERY).await;
            // Requests that were open, and other writers, may have brought a series back.
            if has_changed {
                self.tidy(name).await;
            }
        }
    }

    /// Removes the series of the servers that have left the upstreams called `name`.
    async fn tidy(&self, name: &'static str) {
        let members =
            self.pools.iter().filter(|pool| *pool.conf.name == *name).flat_map(|pool| pool.members());
        let servers: HashSet<String> = members.map(|member| member.address.to_string()).collect();
        let (conf, metrics) = (self.conf, self.metrics.clone());
        let tidy = move || {
            retain_servers(conf, &metrics, |upstream, server| upstream != name || servers.contains(server))
        };
        let _ = tokio::task::spawn_blocking(tidy).await;
    }
}

fn checker(
    pool: &Pool,
    check: &Check,
    patience: Duration,
) -> pingora::Result<Box<dyn HealthCheck + Send + Sync>> {
    let (dial, name) = (pool.conf.dial.clone().unwrap_or_default(), &*pool.conf.name);
    if dial.version == UpstreamVersion::Http2 {
        let mut connecting = TcpHealthCheck::new();
        connecting.peer_template.options.connection_timeout = Some(patience);
        return Ok(connecting);
    }
    let mut asking = HttpHealthCheck::new("", false);
    let tls_name = dial.name.as_ref().and_then(|name| name.literal()).unwrap_or_default();
    asking.peer_template = dial.peer(([0, 0, 0, 0], 1).into(), name, tls_name.as_bytes());
    asking.req.set_raw_path(check.uri.as_bytes())?;
    asking.req.insert_header("Host", name)?;
    asking.req.insert_header("Connection", "close")?;
    asking.validator = Some(Box::new(|response| match response.status.as_u16() {
        200..400 => Ok(()),
        status => Err(Error::new(ErrorType::HTTPStatus(status))),
    }));
    Ok(Box::new(asking))
}

async fn check_health(pool: Arc<Pool>, check: &'static Check) {
    let (name, patience) =
        (&*pool.conf.name, check.interval.clamp(Duration::from_secs(1), Duration::from_secs(5)));
    let Ok(checker) = checker(&pool, check, patience).map(Arc::<dyn HealthCheck + Send + Sync>::from) else {
        return log::error!("upstream {name}: its name cannot go in the Host of a health check");
    };
    let mut ticks = interval(check.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let check = |member: Arc<Member>| {
            let (checker, address) = (checker.clone(), member.address);
            async move {
                let backend = Backend { addr: address.into(), weight: 1, ext: Default::default() };
                let fault = match timeout(patience, checker.check(&backend)).await {
                    Ok(checked) => checked.err().map(|error| format!("{:?}", error.etype)),
                    Err(_) => Some("no answer in time".into()),
                };
                match (member.note_health(fault.is_none()), fault) {
                    (true, Some(fault)) => {
                        log::error!("upstream {name} at {address} fails its health check: {fault}")
                    }
                    (true, None) => log::info!("upstream {name} at {address} passes its health check again"),
                    (false, _) => {}
                }
            }
        };
        pool.members().into_iter().map(check).collect::<JoinSet<()>>().join_all().await;
    }
}

fn retain_servers(
    conf: &Conf,
    metrics: &Metrics,
    stays: impl Fn(&str, &str) -> bool,
) -> Result<(), shmeter::Error> {
    if conf.metrics.builtin {
        let stays = |labels: &[String]| matches!(labels, [upstream, server, ..] if stays(upstream, server));
        metrics.gauge(builtin::UPSTREAM_UP.spec(metrics))?.retain(stays);
        metrics.counter(builtin::UPSTREAM_REQUESTS.spec(metrics))?.retain(stays);
    }
    Ok(())
}

/// Removes the series of the upstreams and servers that `conf` lacks. Where an upstream has names, only
/// the writers know its servers.
pub(crate) fn tidy_upstream_series(conf: &Conf, metrics: &Metrics) -> Result<(), shmeter::Error> {
    let upstreams = &conf.http.upstreams;
    let servers = upstreams.iter().flat_map(|upstream| {
        let addresses = upstream.servers.iter().flat_map(|server| &server.addresses);
        addresses.map(|address| (&*upstream.name, address.to_string()))
    });
    let (servers, changing): (HashSet<(&str, String)>, HashSet<&str>) = (
        servers.collect(),
        upstreams.iter().filter(|upstream| upstream.has_names()).map(|upstream| &*upstream.name).collect(),
    );
    retain_servers(conf, metrics, |upstream, server| {
        changing.contains(upstream) || servers.contains(&(upstream, server.into()))
    })?;
    if conf.metrics.builtin {
        let durations = metrics.histogram(builtin::UPSTREAM_DURATION.spec(metrics))?;
        durations.retain(|labels| upstreams.iter().any(|upstream| labels == [&*upstream.name]));
    }
    Ok(())
}
