//! A *generation*: one loading of the conf, with the sockets and the metrics that the master opens for that
//! conf.
//!
//! The master makes a generation when it starts, and another for each reload. All generations use the same
//! *zone*, the shared-memory file that holds the metrics, so values survive a reload.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use shmeter::shm::Zone;
use shmeter::{Counter, Gauge, Metrics, Overridable};
use shmeter_pingora::admin::api_types::history::EventKind;
use shmeter_pingora::admin::{Fault, Role};
use shmeter_pingora::plugin::ProcessMetrics;
use shmeter_pingora::{Plugin, builtin};
use tokio::sync::mpsc;

use super::certificates;
use super::child::{ChildProcess, WorkerInit};
use super::error::SetupError;
use super::history::EventRecorder;
use super::sockets::ListeningSockets;
use crate::config::Conf;
use crate::http::ServiceContext;
use crate::logs::{self, LossReporter};
use crate::supervisor::pool::{ChildEvent, GenerationId, Spawner};
use crate::supervisor::proxy_definition::ProxyDefinition;

/// Where the workers' messages and exits are sent, for the master's main loop.
pub(super) type EventSender = mpsc::UnboundedSender<ChildEvent>;

/// What every generation of an instance has in common.
#[derive(Clone)]
pub(super) struct InstanceResources<'a> {
    /// The proxy that the writers run.
    pub(super) proxy: &'a ProxyDefinition,
    /// The file in which an exiting reader saves the in-memory store, for the next reader to load.
    pub(super) handover_file: Arc<OwnedFd>,
    pub(super) events: EventSender,
}

/// One conf, and all that the master needs in order to start workers with that conf.
pub(super) struct Generation<'a> {
    pub(super) id: GenerationId,
    pub(super) conf: Conf,
    pub(super) sockets: ListeningSockets,
    pub(super) metrics: Metrics,
    pub(super) instance: InstanceResources<'a>,
    /// The descriptor through which a worker joins the zone.
    pub(super) zone_descriptor: Arc<OwnedFd>,
    // The master's own metrics. Each generation declares them anew, because a conf can change their prefix.
    restarts: Counter,
    faults: Overridable<Counter>,
    reload_successful: Gauge,
    build_info: Gauge,
    certificate_expiry: Overridable<Gauge>,
    pub(super) process_metrics: ProcessMetrics,
    pub(super) plugin: Plugin,
    pub(super) log_losses: LossReporter,
    pub(super) history: EventRecorder,
}

impl<'a> Generation<'a> {
    /// Checks that workers can run with `conf`, and declares the conf's metrics in the zone.
    ///
    /// If the zone has a metric of the same name but with another kind, other labels or other buckets, that
    /// metric is left out of scrapes but not yet removed. If the reload then fails, calling
    /// [`Generation::claim_zone`] on the older generation brings that metric back.
    pub(super) fn new(
        id: GenerationId,
        conf: Conf,
        sockets: ListeningSockets,
        zone: Zone,
        instance: InstanceResources<'a>,
    ) -> Result<Generation<'a>, SetupError> {
        // `custom` is a proxy that a user has written, which runs in place of shmeter's reverse proxy. It
        // uses none of the reverse proxy's services, such as upstreams and access logs.
        if instance.proxy.custom.is_none() {
            for service in &conf.http.services {
                service.check()?;
            }
        }
        Generation::without_checks(id, conf, sockets, zone, instance)
    }

    /// Like [`Generation::new`], for a conf whose workers are running already.
    pub(super) fn without_checks(
        id: GenerationId,
        conf: Conf,
        sockets: ListeningSockets,
        zone: Zone,
        instance: InstanceResources<'a>,
    ) -> Result<Generation<'a>, SetupError> {
        let metrics = Metrics::with_prefix(zone, &conf.metrics.prefix)?;
        let plugin = Plugin::from_conf(&metrics, &conf)?;
        if let Some(custom) = &instance.proxy.custom {
            // The proxy is built only so that it declares its metrics.
            custom.build(&metrics, &plugin).map_err(SetupError::CustomProxy)?;
        }
        if conf.flushes_to_memory() {
            log::warn!(
                "the store is in memory, which is not durable: what has not shipped is lost if the reader crashes"
            );
        }

        let restarts = metrics.counter(builtin::RESTARTS.spec(&metrics))?;
        let faults = metrics.overridable_counter(builtin::WORKER_FAULTS.spec(&metrics))?;
        let reload_successful = metrics.gauge(builtin::RELOAD_SUCCESSFUL.spec(&metrics))?;
        let build_info = metrics.gauge(builtin::BUILD_INFO.spec(&metrics))?;
        let certificate_expiry = metrics.overridable_gauge(builtin::CERTIFICATE_EXPIRY.spec(&metrics))?;
        let process_metrics = ProcessMetrics::declare(&metrics)?;
        let log_losses = LossReporter::new(&metrics)?;
        let zone_descriptor = Arc::new(metrics.zone().share()?);
        let history = EventRecorder::open(&conf);
        Ok(Generation {
            id,
            conf,
            sockets,
            metrics,
            instance,
            zone_descriptor,
            restarts,
            faults,
            reload_successful,
            build_info,
            certificate_expiry,
            process_metrics,
            plugin,
            log_losses,
            history,
        })
    }

    /// Leaves the zone with this conf's metrics and upstream servers, and with those of no other conf. Also
    /// creates the series of the metrics for the version, restarts, faults and dropped log lines.
    pub(super) fn claim_zone(&self) {
        builtin::publish_version(&self.build_info);
        for role in [Role::Writer, Role::Reader] {
            // Adding zero creates the series, so that a query can see the first restart as an increase.
            self.restarts.inc_by([role.as_str()], 0);
            for fault in Fault::ALL {
                self.count_faults(role, fault, 0);
            }
        }
        self.log_losses.create_series();
        if let Some(gauge) = self.certificate_expiry.get() {
            certificates::publish_expiries(&self.conf, gauge);
        }
        // The metrics of outside writers are in no conf, and cannot be told from those of an earlier conf.
        if self.conf.zone.has_outside_writers {
            return;
        }
        if let Err(error) = self.remove_metrics_of_other_generations() {
            log::error!("{error}");
        }
    }

    fn remove_metrics_of_other_generations(&self) -> Result<(), SetupError> {
        if self.instance.proxy.custom.is_none() {
            let context = ServiceContext::new(&self.metrics, &self.conf.metrics);
            for service in &self.conf.http.services {
                service.remove_stale_series(&context)?;
            }
        }
        self.metrics.retain_declared()?;
        // Another generation, even one that has failed, leaves its own expiry setting on the metrics that
        // both confs have. Declaring this conf's metrics again restores this conf's setting.
        Plugin::from_conf(&self.metrics, &self.conf)?;
        Ok(())
    }

    pub(super) fn count_faults(&self, role: Role, fault: Fault, count: u64) {
        if let Some(faults) = self.faults.get() {
            faults.inc_by([role.as_str(), fault.as_str()], count);
        }
    }

    /// Lets workers that are not root open the logs again after a rotation.
    pub(super) fn give_logs_to_workers(&self) {
        if let Some(user) = &self.conf.processes.worker.user {
            let uses_http_logs = self.instance.proxy.custom.is_none();
            logs::give_files_to(user.uid.as_raw(), &self.conf.log_destinations(uses_http_logs));
        }
    }

    /// Sets the gauge that says whether the latest reload or upgrade has succeeded.
    pub(super) fn set_reload_successful(&self, is_successful: bool) {
        self.reload_successful.set((), f64::from(is_successful));
    }
}

impl Spawner for Generation<'_> {
    type Process = ChildProcess;

    fn generation(&self) -> GenerationId {
        self.id
    }

    fn worker_count(&self, role: Role) -> u32 {
        match role {
            Role::Writer => self.conf.processes.writers,
            Role::Reader => self.conf.processes.readers,
        }
    }

    fn spawn(&self, role: Role) -> io::Result<ChildProcess> {
        let mut descriptors = vec![self.zone_descriptor.clone(), self.instance.handover_file.clone()];
        descriptors.extend(self.sockets.for_role(&self.conf, role));
        // The snapshot is what the conf was built from. The worker builds the same conf from it.
        let init = WorkerInit { descriptors, snapshot: self.conf.snapshot.clone() };
        let environment = &self.conf.processes.worker.environment;
        ChildProcess::spawn(role, init, environment, self.instance.events.clone())
    }

    fn count_restart(&self, role: Role) {
        self.restarts.inc([role.as_str()]);
        self.history.record(match role {
            Role::Writer => EventKind::WriterRestart,
            Role::Reader => EventKind::ReaderRestart,
        });
    }
}
