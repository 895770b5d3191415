//! Running all of shmeter inside a user's own Pingora server, in one process.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora::server::{ListenFds, ShutdownWatch};
use pingora::services::{Service, listening};
use rustix::fs::MemfdFlags;
use shmeter::{Counter, Error, Metrics, Overridable, ReclaimHandle, Scraper, ThreadFault};
use tokio::sync::watch;

use crate::admin::api_types::history::EventKind;
use crate::admin::{
    AdminServer, CurrentFlush, Fault, HistoryFile, Role, ScrapeFaults, StartError, WorkerInfo, WorkerList,
};
use crate::builtin;
use crate::config::Conf;
use crate::plugin::{Plugin, ProcessMetrics, ProcessSampler};

/// The name under which Pingora lists the reader.
const READER_SERVICE_NAME: &str = "shmeter reader";
/// The value of the label `role` in the metrics about this process, which is both a writer and the reader.
const PROCESS_ROLE: &str = "embedded";
/// How often the reader checks the threads that reclaim and flush.
const FAULT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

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
///
/// If a thread that reclaims or flushes panics, the reader starts new threads. A thread that hangs cannot be
/// ended, so `/-/healthy` answers 503 for as long as the hang lasts. Restart the process if that goes on.
pub struct Embedded {
    conf: &'static Conf,
    metrics: Metrics,
    plugin: Plugin,
    faults: Overridable<Counter>,
}

impl Embedded {
    /// Opens the conf's zone, and declares the conf's metrics. The conf is kept until the process exits.
    ///
    /// This starts no thread, so the server may still make itself a daemon afterwards.
    pub fn open(conf: impl Into<Conf>) -> Result<Embedded, Error> {
        let conf: Conf = conf.into();
        let metrics = Metrics::with_prefix(conf.zone.open_shared()?, &conf.metrics.prefix)?;
        let plugin = Plugin::from_conf(&metrics, &conf)?;
        conf.expect_quota_totals(&metrics);
        let build_info = metrics.gauge(builtin::BUILD_INFO.spec(&metrics))?;
        builtin::publish_version(&build_info);
        let faults = metrics.overridable_counter(builtin::WORKER_FAULTS.spec(&metrics))?;
        Ok(Embedded { conf: Box::leak(Box::new(conf)), metrics, plugin, faults })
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
        ReaderService {
            conf: self.conf,
            metrics: self.metrics.clone(),
            faults: self.faults.clone(),
            scraper: Mutex::new(scraper),
        }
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
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The reader as a Pingora service: the HTTP listener, and the thread that reclaims and flushes.
struct ReaderService {
    conf: &'static Conf,
    metrics: Metrics,
    faults: Overridable<Counter>,
    /// Cloned for scrapes and for pushes. The lock makes the service `Sync`, as Pingora requires.
    scraper: Mutex<Scraper>,
}

/// The *reclaim loop*, which is the threads that reclaim and flush, with what is needed to replace it.
struct SupervisedReclaim {
    /// `None` from a panic until a new loop has been started.
    handle: Option<ReclaimHandle>,
    /// The file through which a loop passes a store in memory to its replacement. `None` for any other store.
    handover_file: Option<File>,
    /// The flush through which the admin server reads the store.
    current_flush: CurrentFlush,
    /// The admin server's panics and hangs, which are counted along with those of the loop.
    scrape_faults: Arc<ScrapeFaults>,
}

impl ReaderService {
    /// Starts the thread that reclaims and flushes, and builds the listener for scrapes and the API.
    fn start(&self) -> Result<(SupervisedReclaim, listening::Service<AdminServer>), ReaderError> {
        let mut handover_file = None;
        if self.conf.store.is_in_memory() {
            let file =
                rustix::fs::memfd_create("shmeter-store", MemfdFlags::CLOEXEC).map_err(io::Error::from)?;
            handover_file = Some(File::from(file));
        }
        let reclaim = self.spawn_reclaim(handover_file.as_ref())?;
        // The listener answers `/-/ready`, so it starts only after this.
        self.conf.wait_for_quota_totals(&self.metrics);

        // The status API lists workers, and this one process is both the writer and the reader.
        let this_process_as = |role| WorkerInfo { pid: std::process::id(), role };
        let workers = vec![this_process_as(Role::Writer), this_process_as(Role::Reader)];
        // The list never changes, so the sending half of the channel is dropped.
        let (_, worker_list) = watch::channel(WorkerList { ready: true, workers, ..WorkerList::default() });
        let scraper = self.scraper.lock().clone();
        // If the file cannot be opened, the admin server reports that.
        if let Ok(history) = HistoryFile::open(&self.conf.zone.path) {
            history.record_event(EventKind::Start);
        }
        let admin = AdminServer::new(self.conf, self.metrics.clone(), scraper, &reclaim, worker_list)?;

        let reclaim = SupervisedReclaim {
            handle: Some(reclaim),
            handover_file,
            current_flush: admin.current_flush(),
            scrape_faults: admin.scrape_faults(),
        };
        let mut listener = listening::Service::new(READER_SERVICE_NAME.into(), admin);
        for &address in &self.conf.listener.addresses {
            self.listen_on(&mut listener, address)?;
        }
        Ok((reclaim, listener))
    }

    fn spawn_reclaim(&self, handover_file: Option<&File>) -> Result<ReclaimHandle, ReaderError> {
        let handover_file = handover_file.map(File::try_clone).transpose()?;
        let reclaim = self.conf.build_reclaim(&self.metrics, handover_file).map_err(Error::from)?;
        #[cfg(feature = "push")]
        let reclaim = reclaim.push_from(self.scraper.lock().clone());
        Ok(reclaim.spawn()?)
    }

    /// Reports each fault of the reclaim loop, and replaces the loop after a panic, until `shutdown`.
    async fn supervise(&self, reclaim: &mut SupervisedReclaim, mut shutdown: ShutdownWatch) {
        for fault in Fault::ALL {
            // Adding zero creates the series, so that a query can see the first fault as an increase.
            self.count(fault, 0);
        }
        let process_metrics = self.declare_process_metrics();
        let mut sampler = ProcessSampler::new(vec![PROCESS_ROLE], false);
        let mut is_hanging = false;
        while tokio::time::timeout(FAULT_CHECK_INTERVAL, shutdown.wait_for(|&is_over| is_over)).await.is_err()
        {
            for fault in Fault::ALL {
                self.count(fault, reclaim.scrape_faults.take(fault));
            }
            if let Some(metrics) = &process_metrics {
                sampler.sample_if_due(metrics, &[(std::process::id(), PROCESS_ROLE)]);
            }
            match reclaim.handle.as_ref().and_then(ReclaimHandle::fault) {
                Some(ThreadFault::Hung { .. }) if is_hanging => {}
                Some(hang @ ThreadFault::Hung { .. }) => {
                    log::error!("{hang}; restart the process if this goes on");
                    self.count(Fault::Hang, 1);
                    is_hanging = true;
                }
                Some(_panic) => {
                    self.count(Fault::Panic, 1);
                    let failed = reclaim.handle.take();
                    // Handing over blocks. Its error is the panic, which has been logged.
                    let _ = tokio::task::spawn_blocking(|| failed.map(ReclaimHandle::hand_over)).await;
                }
                None => is_hanging = false,
            }
            if reclaim.handle.is_none() {
                self.restart(reclaim);
            }
        }
    }

    /// Declares the metrics about this process, unless the prefix is empty. They would then have the names of a
    /// `prometheus` registry's own metrics, which the scraper may include.
    fn declare_process_metrics(&self) -> Option<ProcessMetrics> {
        if self.metrics.prefix().is_empty() {
            return None;
        }
        let declared = ProcessMetrics::declare(&self.metrics);
        declared.inspect_err(|error| log::error!("cannot measure this process: {error}")).ok()
    }

    fn restart(&self, reclaim: &mut SupervisedReclaim) {
        match self.spawn_reclaim(reclaim.handover_file.as_ref()) {
            Ok(handle) => {
                log::warn!("the threads that reclaim and flush have been replaced");
                if let Some(flush) = handle.flushing() {
                    reclaim.current_flush.replace(flush.clone());
                }
                reclaim.handle = Some(handle);
            }
            Err(error) => log::error!("cannot replace the threads that reclaim and flush: {error}"),
        }
    }

    fn count(&self, fault: Fault, amount: u64) {
        if let Some(faults) = self.faults.get() {
            faults.inc_by([Role::Reader.as_str(), fault.as_str()], amount);
        }
    }

    fn listen_on(
        &self,
        listener: &mut listening::Service<AdminServer>,
        address: SocketAddr,
    ) -> pingora::Result<()> {
        // Without the `tls` feature, a conf that has a TLS address does not load.
        #[cfg(feature = "tls")]
        if self.conf.listener.tls_addresses.contains(&address) {
            // The `Conf` of `shmeter-proxy` accepts certificates that only OpenSSL can serve.
            let Some(Ok(identity)) = &self.conf.listener.identity else {
                let message = "rustls cannot use the \"ssl_certificate\" of the \"metrics\" block";
                return Err(pingora::Error::explain(pingora::ErrorType::InvalidCert, message));
            };
            let resolver = crate::config::tls::CertificateResolver(move |_: &str| Some(identity.clone()));
            // Pingora asks for the paths of a certificate and a key. They are empty, because the resolver
            // supplies both.
            let mut settings = pingora::listeners::tls::TlsSettings::intermediate("", "")?;
            settings.set_cert_resolver(Arc::new(resolver));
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
        let handle = self.0.spawn_reclaim(None);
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
        let (mut reclaim, mut listener) = match self.start() {
            Ok(started) => started,
            Err(error) => {
                log::error!("cannot start shmeter's reader: {error}");
                return;
            }
        };
        let _final_flush = FinalFlush(self);
        // Both return when the server begins to shut down, while requests may still be open.
        let supervision = self.supervise(&mut reclaim, shutdown.clone());
        tokio::join!(listener.start_service(fds, shutdown, listeners_per_fd), supervision);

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
