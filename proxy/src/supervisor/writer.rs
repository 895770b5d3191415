//! What a writer serves, and on which threads.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use pingora::apps::HttpServerApp;
use tokio::sync::Notify;

use super::control::Report;
use super::failure::Failure;
use super::proxy_definition::ProxyDefinition;
use super::worker::Duty;
use crate::http::{Pipeline, Port, ServiceContext, ThreadContext};
use crate::net::{Door, Server, tls};
use shmeter_pingora::Plugin;

fn door(port: &'static Port) -> Result<Door, Failure> {
    Ok(Door {
        header_timeout: port.default_server.header_timeout,
        idle_timeout: port.default_server.fallback.settings.keepalive_timeout,
        tls: port.is_tls.then(|| tls::acceptor(|name| port.identity(name), port.has_http2)).transpose()?,
        has_http2: port.has_http2,
    })
}

impl Duty {
    /// `rotated` says when to open the access logs again.
    pub(super) async fn write(self, program: &ProxyDefinition, rotated: &Notify) -> Result<(), Failure> {
        let (plugin, metrics) = (Plugin::from_conf(&self.metrics, self.conf)?, self.metrics.clone());
        if let Some(custom) = &program.custom {
            return self.serve(&plugin, || custom.build(&metrics, &plugin)).await;
        }
        let http = &self.conf.http;
        let context = ServiceContext { metrics, has_builtin_metrics: self.conf.metrics.builtin };
        for service in &http.services {
            service.start(&context)?;
            let run = service.run(context.clone());
            let mut draining = self.draining.clone();
            // A writer of an old conf must not remove the series of the new conf's servers.
            tokio::spawn(async move {
                tokio::select! {
                    () = run => {}
                    _ = draining.wait_for(|&draining| draining) => {}
                }
            });
        }
        let new_pipeline = || {
            let mut thread = ThreadContext { recorder: plugin.recorder().clone(), state: Default::default() };
            for service in &http.services {
                service.init_thread(&mut thread.state);
            }
            Ok(Pipeline::new(&http.ports, thread))
        };
        let mut serve = std::pin::pin!(self.serve(&plugin, new_pipeline));
        loop {
            tokio::select! {
                served = &mut serve => return served,
                () = rotated.notified() => {
                    for service in &http.services {
                        service.reopen_files();
                    }
                }
            }
        }
    }

    /// Each thread has a runtime, an app and upstream connections of its own.
    async fn serve<A>(self, plugin: &Plugin, app: impl Fn() -> Result<A, Failure>) -> Result<(), Failure>
    where
        A: HttpServerApp + Send + Sync + 'static,
    {
        let Duty { conf, sockets, reports, draining, stopping, accepting, .. } = self;
        let doors = conf.http.ports.ports().iter().map(|port| Ok((port.address, door(port)?)));
        let doors: HashMap<SocketAddr, Door> = doors.collect::<Result<_, Failure>>()?;
        let doors = Arc::new(move |local| doors.get(&conf.http.ports.find(local)?.address).cloned());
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
        for _ in 1..conf.processes.threads_per_writer {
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
