//! Taking an upstream's servers in turn.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use shmeter::{Error, GaugeSeries, Metrics};

use crate::conf::upstream::Upstream;
use crate::{Conf, builtin};

/// How long a connection to a server is kept for the next request.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Pool {
    pub(super) name: Arc<str>,
    /// Each with its series of `upstream_server_up`.
    servers: Vec<(SocketAddr, Option<GaugeSeries>)>,
    requests: AtomicUsize,
}

/// Where one request stands among a pool's servers.
#[derive(Default)]
pub(super) struct Turn {
    first: Option<usize>,
    tried: usize,
    has_repeated: bool,
}

impl Turn {
    /// Makes the next try go to the same server, unless that has been done before.
    pub(super) fn repeat(&mut self) -> bool {
        let may = !std::mem::replace(&mut self.has_repeated, true);
        self.tried = self.tried.saturating_sub(may.into());
        may
    }
}

impl Pool {
    pub(super) fn all(conf: &Conf, metrics: &Metrics) -> Result<Vec<Pool>, Error> {
        let up =
            conf.metrics.builtin.then(|| metrics.gauge(builtin::UPSTREAM_UP.spec(metrics))).transpose()?;
        let pool = |Upstream { name, servers }: &Upstream| {
            let series = |server: SocketAddr| up.as_ref().map(|up| up.series([&**name, &server.to_string()]));
            let servers = servers.iter().map(|&server| (server, series(server))).collect();
            Pool { name: name.clone(), servers, requests: AtomicUsize::new(0) }
        };
        Ok(conf.http.upstreams.iter().map(pool).collect())
    }

    pub(super) fn next(&self, turn: &mut Turn) -> SocketAddr {
        turn.first.get_or_insert_with(|| self.requests.fetch_add(1, Relaxed) % self.servers.len());
        turn.tried += 1;
        self.current(turn).0
    }

    /// Whether a server is left to try, within `limit` tries or with 0 for no limit.
    pub(super) fn has_next(&self, turn: &Turn, limit: u32) -> bool {
        turn.tried < self.servers.len() && (limit == 0 || turn.tried < limit as usize)
    }

    pub(super) fn succeed(&self, turn: &Turn) {
        self.current(turn).1.iter().for_each(|up| up.set(1.0));
    }

    pub(super) fn fail(&self, turn: &Turn) -> SocketAddr {
        let (server, up) = self.current(turn);
        up.iter().for_each(|up| up.set(0.0));
        *server
    }

    fn current(&self, turn: &Turn) -> &(SocketAddr, Option<GaugeSeries>) {
        &self.servers[(turn.first.unwrap_or(0) + turn.tried.saturating_sub(1)) % self.servers.len()]
    }
}

/// Gives each server of `conf` its series of `upstream_server_up`, and removes those of any other.
pub(crate) fn tidy_upstream_series(conf: &Conf, metrics: &Metrics) -> Result<(), Error> {
    if !conf.metrics.builtin {
        return Ok(());
    }
    let upstreams = &conf.http.upstreams;
    let labels = |upstream: &'_ Upstream| -> Vec<[String; 2]> {
        upstream.servers.iter().map(|server| [upstream.name.to_string(), server.to_string()]).collect()
    };
    let servers: HashSet<[String; 2]> = upstreams.iter().flat_map(labels).collect();
    let stays = |labels: &[String]| labels.first_chunk::<2>().is_some_and(|server| servers.contains(server));
    let up = metrics.gauge(builtin::UPSTREAM_UP.spec(metrics))?;
    up.retain(stays);
    servers.iter().filter(|server| up.get(server).is_none()).for_each(|server| up.set(server, 1.0));
    metrics.counter(builtin::UPSTREAM_REQUESTS.spec(metrics))?.retain(stays);
    let durations = metrics.histogram(builtin::UPSTREAM_DURATION.spec(metrics))?;
    durations.retain(|labels| upstreams.iter().any(|upstream| labels == [&*upstream.name]));
    Ok(())
}
