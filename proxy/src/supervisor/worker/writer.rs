//! The work of a writer process: proxying requests on one or more threads, and writing their metrics.
//!
//! The threads accept from the same listening sockets. Each has a runtime, an *app* (the proxy that answers
//! requests) and upstream connections of its own, so a request stays on one thread.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pingora::apps::HttpServerApp;
use pingora::prelude::fast_timeout::set_fast_timeout_to_tokio_threshold;
use shmeter_pingora::Plugin;

use super::context::WorkerContext;
use super::error::WorkerError;
use super::memory;
use super::vital_signs::{self, ServingThread};
use crate::http::{Pipeline, Port, PortTable, ServiceContext, ThreadContext};
use crate::net::tls::{Acceptor, TicketKeys};
use crate::net::{self, Address, Http2Limits, HttpVersions, ListenerConfig, ListenerLookup, Server};
use crate::supervisor::control::Status;
use crate::supervisor::proxy_definition::ProxyDefinition;

/// How often the main thread checks whether the other threads have drained. Joining them would block its
/// runtime.
const THREAD_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Serves as a writer, and returns once every thread has drained (let its open requests finish) or stopped
/// (cut them off).
pub(super) async fn serve(context: WorkerContext<'_>, proxy: &ProxyDefinition) -> Result<(), WorkerError> {
    vital_signs::count_panics();
    memory::stop_taking_huge_pages();
    let plugin = Plugin::from_conf(&context.metrics, context.conf)?;
    context.conf.wait_for_quota_totals(&context.metrics);
    // A program that is built on this crate may supply a Pingora proxy of its own, in place of shmeter's.
    match &proxy.custom {
        Some(custom) => {
            let metrics = context.metrics.clone();
            let new_app = || custom.build(&metrics, &plugin).map_err(WorkerError::CustomProxy);
            serve_on_threads(context, &plugin, true, new_app).await
        }
        None => serve_reverse_proxy(context, &plugin).await,
    }
}

/// Serves shmeter's own reverse proxy, with its *services*. A service does a feature's work that belongs to
/// no request, such as opening access logs or running health checks.
async fn serve_reverse_proxy(context: WorkerContext<'_>, plugin: &Plugin) -> Result<(), WorkerError> {
    start_services(&context)?;
    // Pingora's own timers need a thread that wakes a hundred times a second, and read the clock even for a write
    // that does not wait. This makes Pingora use Tokio's timers for every timeout of a second or more.
    set_fast_timeout_to_tokio_threshold(Some(Duration::ZERO));

    let http = &context.conf.http;
    let commands = context.commands;
    let new_pipeline = || {
        let mut thread = ThreadContext { recorder: plugin.recorder().clone(), state: Default::default() };
        for service in &http.services {
            service.init_thread(&mut thread.state);
        }
        Ok(Pipeline::new(&http.ports, thread))
    };
    let mut serve = pin!(serve_on_threads(context, plugin, false, new_pipeline));
    loop {
        tokio::select! {
            outcome = &mut serve => return outcome,
            () = commands.logs_rotated.notified() => {
                for service in &http.services {
                    service.reopen_files();
                }
            }
        }
    }
}

/// Starts each service, and runs its background work on this thread until the writer begins to drain.
fn start_services(context: &WorkerContext<'_>) -> Result<(), WorkerError> {
    let conf = context.conf;
    let service_context = ServiceContext::new(&context.metrics, &conf.metrics);
    for service in &conf.http.services {
        service.start(&service_context)?;
        let background_work = service.run(service_context.clone());
        let mut draining = context.commands.draining.subscribe();
        // After a reload, a draining writer still has the old conf. If its background work went on, that work
        // could remove the series of upstream servers that only the new conf has.
        tokio::spawn(async move {
            tokio::select! {
                () = background_work => {}
                _ = draining.wait_for(|&draining| draining) => {}
            }
        });
    }
    Ok(())
}

/// Serves on as many threads as the conf asks for, this thread being one. `new_app` is called once for each
/// thread.
async fn serve_on_threads<A>(
    context: WorkerContext<'_>,
    plugin: &Plugin,
    is_custom_proxy: bool,
    new_app: impl Fn() -> Result<A, WorkerError>,
) -> Result<(), WorkerError>
where
    A: HttpServerApp + Send + Sync + 'static,
{
    let WorkerContext { conf, sockets, accept_guard, to_master, commands, .. } = context;
    let find_listener = listener_lookup(&conf.http.ports, &conf.ticket_keys, is_custom_proxy);
    let new_server = || -> Result<Server<A>, WorkerError> {
        Ok(Server {
            app: Arc::new(new_app()?),
            plugin: Some(plugin.clone()),
            find_listener: find_listener.clone(),
            max_connections: None,
            draining: commands.draining.subscribe(),
            stopping: commands.stopping.subscribe(),
        })
    };

    let mut other_threads = Vec::new();
    for _ in 1..conf.processes.threads_per_writer {
        let socket_copies = sockets.iter().map(OwnedFd::try_clone).collect::<io::Result<_>>()?;
        let serve = net::serve(new_server()?, socket_copies, accept_guard.clone());
        other_threads.push(ServingThread::spawn(serve)?);
    }
    let server = new_server()?;
    to_master.send(Status::Ready);

    let serve_until_all_threads_end = async {
        net::serve(server, sockets, accept_guard).await?;
        while !other_threads.iter().all(ServingThread::is_finished) {
            tokio::time::sleep(THREAD_POLL_INTERVAL).await;
        }
        Ok(())
    };
    let heartbeats =
        vital_signs::send_writer_heartbeats(&other_threads, commands.draining.subscribe(), to_master);
    let outcome = tokio::select! {
        outcome = serve_until_all_threads_end => outcome,
        never = heartbeats => match never {},
    };
    vital_signs::report_panics(to_master);
    outcome
}

/// Returns a function that finds a connection's settings from its local address, for the addresses of the
/// conf's `http` block.
fn listener_lookup(
    ports: &'static PortTable,
    ticket_keys: &TicketKeys,
    is_custom_proxy: bool,
) -> ListenerLookup {
    let mut listeners = HashMap::new();
    for port in ports.ports() {
        listeners.insert(port.address, listener_config(port, ticket_keys, is_custom_proxy));
    }
    Arc::new(move |local_address: Address| {
        // A port may listen on a wildcard such as `0.0.0.0:80`, so the connection's local address cannot be
        // looked up in `listeners` directly.
        let port = ports.find(local_address)?;
        listeners.get(&port.address).cloned()
    })
}

/// Returns the settings for one address. They apply before a request has named a server, so the timeouts are
/// those of the address's default server.
fn listener_config(port: &'static Port, ticket_keys: &TicketKeys, is_custom_proxy: bool) -> ListenerConfig {
    let versions = HttpVersions::with_http2_if(port.has_http2 || port.default_server.tls.has_http2);
    let tls = port.is_tls.then(|| {
        let mut acceptor = Acceptor::new(port.tls_servers(), ticket_keys.clone());
        if is_custom_proxy {
            acceptor.prefer_rustls(port.servers.iter().map(|server| &*server.tls));
        }
        Arc::new(acceptor)
    });
    ListenerConfig {
        header_timeout: port.default_server.header_timeout,
        // `fallback` holds the directives of the `server` block itself, outside any location.
        http2_idle_timeout: port.default_server.fallback.settings.keepalive_timeout,
        http2_limits: Http2Limits {
            max_streams: port.default_server.max_http2_streams,
            client: port.default_server.fallback.settings.client_limits,
        },
        tls,
        has_proxy_protocol: port.has_proxy_protocol,
        versions,
    }
}
