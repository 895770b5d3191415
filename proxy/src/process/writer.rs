//! What a writer serves, and on which threads.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use pingora::apps::HttpServerApp;
use tokio::sync::Notify;

use super::control::Report;
use super::worker::Duty;
use crate::conf::http::Port;
use crate::net::{Door, Server, tls};
use crate::reverse::{Direct, Reverse};
use crate::{Failure, Plugin, Program};

/// The idle connections that each thread keeps, for all the upstreams that have no `keepalive`.
const IDLE_CONNECTIONS: usize = 1024;

fn door(port: &'static Port) -> Result<Door, Failure> {
    Ok(Door {
        header_timeout: port.default.header_timeout,
        idle_timeout: port.default.own.settings.keepalive,
        tls: port.is_tls.then(|| tls::acceptor(|name| port.identity(name), port.has_http2)).transpose()?,
        has_http2: port.has_http2,
    })
}

impl Duty {
    /// `rotated` says when to open the access logs again.
    pub(super) async fn write(self, program: &Program, rotated: &Notify) -> Result<(), Failure> {
        let (plugin, metrics) = (Plugin::from_conf(&self.metrics, self.conf)?, self.metrics.clone());
        if let Some(make) = &program.make {
            return self.serve(&plugin, || make(&metrics, &plugin)).await;
        }
        let (reverse, upstreams) = (Reverse::new(self.conf, &metrics)?, &self.conf.http.upstreams);
        let asked: usize =
            upstreams.iter().filter_map(|upstream| upstream.keepalive).map(|count| count as usize).sum();
        let has_others = asked == 0 || upstreams.iter().any(|upstream| upstream.keepalive.is_none());
        let most_idle = asked + if has_others { IDLE_CONNECTIONS } else { 0 };
        let (watching, mut draining) = (reverse.watch_upstreams(), self.draining.clone());
        // A writer of an old conf must not remove the series of the new one's servers.
        tokio::spawn(async move {
            tokio::select! {
                () = watching => {}
                _ = draining.wait_for(|&draining| draining) => {}
            }
        });
        let mut serve = std::pin::pin!(self.serve(&plugin, || Ok(Direct::new(&reverse, &plugin, most_idle))));
        loop {
            tokio::select! {
                served = &mut serve => return served,
                () = rotated.notified() => reverse.open_logs(),
            }
        }
    }

    /// Each thread has a runtime, an app and upstream connections of its own.
    async fn serve<A>(self, plugin: &Plugin, app: impl Fn() -> Result<A, Failure>) -> Result<(), Failure>
    where
        A: HttpServerApp + Send + Sync + 'static,
    {
        let Duty { conf, sockets, reports, draining, stopping, accepting, .. } = self;
        let doors = conf.http.ports.iter().map(|port| Ok((port.address, door(port)?)));
        let doors: HashMap<SocketAddr, Door> = doors.collect::<Result<_, Failure>>()?;
        let doors = Arc::new(move |local| doors.get(&conf.http.port(local)?.address).cloned());
        let serve = |sockets: Vec<TcpListener>| -> Result<_, Failure> {
            let server = Server {
                app: Arc::new(app()?),
                plugin: Some(plugin.clone()),
                doors: doors.clone(),
                most_connections: None,
                draining: draining.clone(),
                stopping: stopping.clone(),
            };
            Ok(server.run(sockets, accepting.clone()))
        };
        let mut others = Vec::new();
        for _ in 1..conf.processes.threads {
            let sockets = sockets.iter().map(TcpListener::try_clone).collect::<Result<_, _>>()?;
            let (runtime, serve) = (super::runtime()?, serve(sockets)?);
            others.push(std::thread::Builder::new().spawn(move || runtime.block_on(serve))?);
        }
        let own = serve(sockets)?;
        drop(accepting);
        let _ = reports.send(Report::Ready);
        own.await?;
        while !others.iter().all(std::thread::JoinHandle::is_finished) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}
