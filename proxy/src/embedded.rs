//! shmeter inside somebody else's Pingora server, in one process.

use std::sync::Arc;

use async_trait::async_trait;
use pingora::listeners::tls::TlsSettings;
use pingora::server::{ListenFds, ShutdownWatch};
use pingora::services::{Service, listening};
use shmeter::{Error, Metrics, ReclaimHandle, Scraper};
use tokio::sync::watch;

use crate::admin::{AdminServer, Role, WorkerInfo, WorkerList};
use crate::net::tls::ByName;
use crate::{Conf, Failure, Plugin, builtin};

/// A conf's metrics, store and usage, for a Pingora server of your own.
///
/// ```no_run
/// use pingora::prelude::*;
/// use shmeter_proxy::{Conf, Embedded};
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
/// In Pingora's graceful upgrade both processes write to the same zone, and the new one takes over the
/// reader's socket, so no count is lost and no scrape refused.
pub struct Embedded {
    conf: &'static Conf,
    metrics: Metrics,
    plugin: Plugin,
}

impl Embedded {
    /// Opens the conf's zone, and declares its metrics. This starts no thread, so the server may still
    /// make itself a daemon. The conf is kept for the life of the process.
    pub fn open(conf: Conf) -> Result<Embedded, Error> {
        let metrics = Metrics::with_prefix(conf.paths.open_zone(false)?, &conf.metrics.prefix)?;
        let plugin = Plugin::from_conf(&metrics, &conf)?;
        builtin::show_version(&metrics.gauge(builtin::BUILD_INFO.spec(&metrics))?);
        Ok(Embedded { conf: Box::leak(Box::new(conf)), metrics, plugin })
    }

    /// For declaring metrics in code.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// For wrapping proxies.
    pub fn plugin(&self) -> &Plugin {
        &self.plugin
    }

    /// The service that answers on the `metrics` block's `listen`, reclaims and flushes.
    pub fn reader(&self) -> impl Service + use<> {
        self.reader_with(self.metrics.scraper())
    }

    /// The same, with a scraper of yours, such as one that includes a `prometheus` registry.
    pub fn reader_with(&self, scraper: Scraper) -> impl Service + use<> {
        ReaderService {
            conf: self.conf,
            metrics: self.metrics.clone(),
            scraper: parking_lot::Mutex::new(Some(scraper)),
        }
    }
}

struct ReaderService {
    conf: &'static Conf,
    metrics: Metrics,
    scraper: parking_lot::Mutex<Option<Scraper>>,
}

impl ReaderService {
    fn reclaim(&self) -> Result<ReclaimHandle, Error> {
        self.conf.reclaim(&self.metrics, None).map_err(Error::from)?.spawn()
    }

    fn listen(&self, reclaiming: &ReclaimHandle) -> Result<listening::Service<AdminServer>, Failure> {
        let workers =
            [Role::Writer, Role::Reader].map(|role| WorkerInfo { pid: std::process::id(), role }).into();
        let roster = watch::channel(WorkerList { ready: true, workers, draining: Vec::new() }).1;
        let scraper = self.scraper.lock().take().unwrap_or_else(|| self.metrics.scraper());
        let reader = AdminServer::new(self.conf, self.metrics.clone(), scraper, reclaiming, roster)?;
        let (mut service, conf) = (listening::Service::new(self.name().into(), reader), &self.conf.metrics);
        for address in &conf.listen {
            if conf.secure.contains(address) {
                let mut tls = TlsSettings::intermediate("", "")?;
                tls.set_cert_resolver(Arc::new(ByName(|_: &str| conf.identity.clone())));
                service.add_tls_with_settings(&address.to_string(), None, tls);
            } else {
                service.add_tcp(&address.to_string());
            }
        }
        Ok(service)
    }
}

/// Flushes what was written while requests drained, unless a successor has the turn and does so.
struct LastFlush<'a>(&'a ReaderService);

impl Drop for LastFlush<'_> {
    fn drop(&mut self) {
        drop(self.0.reclaim());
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
        let started = self
            .reclaim()
            .map_err(Failure::from)
            .and_then(|reclaiming| Ok((self.listen(&reclaiming)?, reclaiming)));
        let (mut service, reclaiming) = match started {
            Ok(started) => started,
            Err(failure) => return log::error!("cannot start shmeter's reader: {failure}"),
        };
        let _last = LastFlush(self);
        service.start_service(fds, shutdown, listeners_per_fd).await;
        // After an upgrade, the new process must not wait out the grace period for its turn.
        let _ = tokio::task::spawn_blocking(|| drop(reclaiming)).await;
        std::future::pending().await
    }

    fn name(&self) -> &str {
        "shmeter reader"
    }

    fn listen_addresses(&self) -> Option<Vec<String>> {
        Some(self.conf.metrics.listen.iter().map(ToString::to_string).collect())
    }

    fn threads(&self) -> Option<usize> {
        Some(1)
    }
}
