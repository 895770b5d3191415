//! Running all of shmeter inside a user's own Pingora server, in one process.

use std::net::SocketAddr;

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora::server::{ListenFds, ShutdownWatch};
use pingora::services::{Service, listening};
use shmeter::{Error, Metrics, ReclaimHandle, Scraper};
use tokio::sync::watch;

use crate::admin::{AdminServer, Role, StartError, WorkerInfo, WorkerList};
use crate::builtin;
use crate::config::Conf;
use crate::plugin::Plugin;

/// The name under which Pingora lists the reader.
const READER_SERVICE_NAME: &str = "shmeter reader";

/// Runs a conf's `metrics`, `store` and `usage` blocks inside a Pingora server of your own.
///
/// ```no_run
/// use pingora::prelude::*;
/// use shmeter_pingora::{Conf, Embedded};
/// # struct MyProxy;
/// # #[async_trait::async_trait]
/// # impl ProxyHttp for MyProxy {
/// #     type CTX = ();
/// #     fn new_ctx(&self) {}
/// #     async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> { unreachable!() }
/// # }
///
/// let mut server = Server::new(Some(Opt::parse_args()))?;
/// server.bootstrap();
/// let shmeter = Embedded::open(Conf::load("metrics.conf")?)?;
/// let mut proxy = shmeter.plugin().wrap(MyProxy).into_service(&server.configuration);
/// proxy.add_tcp("0.0.0.0:8080");
/// server.add_service(proxy);
/// server.add_service(shmeter.reader());
/// server.run_forever();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// During Pingora's graceful upgrade, the old and the new process write to the same zone, and the new process
/// takes over the reader's socket. So the zone loses no count, and no scrape is refused. A store that is kept
/// in memory, as it is by default, is not passed to the new process. The old process ships that store's rows
/// if the conf has a sink, and whatever it does not ship is lost.
pub struct Embedded {
    conf: &'static Conf,
    metrics: Metrics,
    plugin: Plugin,
}

impl Embedded {
    /// Opens the conf's zone, and declares the conf's metrics. The conf is kept until the process exits.
    ///
    /// This starts no thread, so the server may still make itself a daemon afterwards.
    pub fn open(conf: impl Into<Conf>) -> Result<Embedded, Error> {
        let conf: Conf = conf.into();
        let metrics = Metrics::with_prefix(conf.zone.open_shared()?, &conf.metrics.prefix)?;
        let plugin = Plugin::from_conf(&metrics, &conf)?;
        let build_info = metrics.gauge(builtin::BUILD_INFO.spec(&metrics))?;
        builtin::publish_version(&build_info);
        Ok(Embedded { conf: Box::leak(Box::new(conf)), metrics, plugin })
    }

    /// Returns the zone's metrics, with which to declare more metrics in code.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Returns the plugin, with which to wrap proxies.
    pub fn plugin(&self) -> &Plugin {
        &self.plugin
    }

    /// Returns the reader, which is a service to add to the server. The reader answers scrapes and the API on
    /// the `metrics` block's `listen`, removes expired series, and flushes to the store.
    pub fn reader(&self) -> impl Service + use<> {
        self.reader_with(self.metrics.scraper())
    }

    /// Like [`Embedded::reader`], with a scraper of your own, such as one that includes a `prometheus`
    /// registry.
    pub fn reader_with(&self, scraper: Scraper) -> impl Service + use<> {
        ReaderService { conf: self.conf, metrics: self.metrics.clone(), scraper: Mutex::new(Some(scraper)) }
    }
}

/// Why the reader could not start.
#[derive(Debug, thiserror::Error)]
enum ReaderError {
    #[error(transparent)]
    Reclaim(#[from] Error),
    #[error(transparent)]
    Admin(#[from] StartError),
    #[error(transparent)]
    Tls(#[from] Box<pingora::Error>),
}

/// The reader as a Pingora service: the HTTP listener, and the thread that reclaims and flushes.
struct ReaderService {
    conf: &'static Conf,
    metrics: Metrics,
    /// Taken when the service starts. The lock makes the service `Sync`, as Pingora requires.
    scraper: Mutex<Option<Scraper>>,
}

impl ReaderService {
    /// Starts the thread that reclaims and flushes, and builds the listener for scrapes and the API.
    fn start(&self) -> Result<(ReclaimHandle, listening::Service<AdminServer>), ReaderError> {
        let reclaim = self.spawn_reclaim()?;

        // The status API lists workers, and this one process is both the writer and the reader.
        let this_process_as = |role| WorkerInfo { pid: std::process::id(), role };
        let workers = vec![this_process_as(Role::Writer), this_process_as(Role::Reader)];
        // The list never changes, so the sending half of the channel is dropped.
        let (_, worker_list) = watch::channel(WorkerList { ready: true, workers, draining: Vec::new() });
        let scraper = self.scraper.lock().take().unwrap_or_else(|| self.metrics.scraper());
        let admin = AdminServer::new(self.conf, self.metrics.clone(), scraper, &reclaim, worker_list)?;

        let mut listener = listening::Service::new(READER_SERVICE_NAME.into(), admin);
        for &address in &self.conf.listener.addresses {
            self.listen_on(&mut listener, address)?;
        }
        Ok((reclaim, listener))
    }

    fn spawn_reclaim(&self) -> Result<ReclaimHandle, Error> {
        // Only the master of `shmeter-proxy` has a file for passing a memory store from one reader to the
        // next.
        let handover_file = None;
        self.conf.build_reclaim(&self.metrics, handover_file)?.spawn()
    }

    fn listen_on(
        &self,
        listener: &mut listening::Service<AdminServer>,
        address: SocketAddr,
    ) -> pingora::Result<()> {
        // Without the `tls` feature, a conf that has a TLS address does not load.
        #[cfg(feature = "tls")]
        if self.conf.listener.tls_addresses.contains(&address) {
            let identity = self.conf.listener.identity.clone();
            let resolver = crate::config::tls::CertificateResolver(move |_: &str| identity.clone());
            // Pingora asks for the paths of a certificate and a key. They are empty, because the resolver
            // supplies both.
            let mut settings = pingora::listeners::tls::TlsSettings::intermediate("", "")?;
            settings.set_cert_resolver(std::sync::Arc::new(resolver));
            let socket_options = None;
            listener.add_tls_with_settings(&address.to_string(), socket_options, settings);
            return Ok(());
        }
        listener.add_tcp(&address.to_string());
        Ok(())
    }
}

/// When dropped, flushes what requests wrote while the server was draining.
struct FinalFlush<'a>(&'a ReaderService);

impl Drop for FinalFlush<'_> {
    fn drop(&mut self) {
        // A reclaim loop flushes when its handle is dropped, so this starts a loop only to stop it. After an
        // upgrade the new process is already the one that flushes, and this does nothing. An error is
        // ignored, because the process is exiting and cannot try again.
        let handle = self.0.spawn_reclaim();
        drop(handle);
    }
}

#[async_trait]
impl Service for ReaderService {
    async fn start_service(
        &mut self,
        fds: Option<ListenFds>,
        shutdown: ShutdownWatch,
        listeners_per_fd: usize,
    ) {
        let (reclaim, mut listener) = match self.start() {
            Ok(started) => started,
            Err(error) => {
                log::error!("cannot start shmeter's reader: {error}");
                return;
            }
        };
        let _final_flush = FinalFlush(self);
        // This returns when the server begins to shut down, while requests may still be open.
        listener.start_service(fds, shutdown, listeners_per_fd).await;

        // Only one process at a time reclaims and flushes. Stopping now lets the new process of an upgrade
        // take over without waiting for this one's grace period, the time that Pingora gives open requests to
        // finish. Dropping the handle blocks, so it runs on another thread. The task fails only by a panic or
        // by being cancelled, and shutting down goes on in either case.
        let _ = tokio::task::spawn_blocking(|| drop(reclaim)).await;
        // Pingora drops this future at the end of the grace period, and that runs the final flush.
        std::future::pending().await
    }

    fn name(&self) -> &str {
        READER_SERVICE_NAME
    }

    fn listen_addresses(&self) -> Option<Vec<String>> {
        Some(self.conf.listener.addresses.iter().map(ToString::to_string).collect())
    }

    fn threads(&self) -> Option<usize> {
        // One thread is enough, because the admin server walks the zone and calls the store on other threads.
        Some(1)
    }
}
