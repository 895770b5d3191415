//! The first step of a reload or an upgrade: loading the conf again, and opening what the new conf needs.
//!
//! No worker is started or retired here, so the running workers serve on undisturbed if this step fails.

use std::path::Path;

use shmeter::shm::Zone;

use super::error::{ReloadError, SetupError};
use super::generation::{Generation, InstanceResources};
use super::sockets::ListeningSockets;
use super::upgrade::FixedSettings;
use crate::config::Conf;
use crate::supervisor::logger::LogDestination;
use crate::supervisor::pool::GenerationId;
use crate::supervisor::proxy_definition::ProxyDefinition;

/// What replaces the current conf if all of the new workers start.
pub(super) struct PreparedReload<'a> {
    pub(super) generation: Generation<'a>,
    /// The new conf's error log.
    pub(super) log: LogDestination,
}

/// Loads the conf from the path that `current` was loaded from, and makes the generation `id` from it. A
/// *generation* is one loading of the conf, with its sockets and metrics.
pub(super) fn prepare<'a>(
    current: &Generation<'a>,
    id: GenerationId,
) -> Result<PreparedReload<'a>, ReloadError> {
    let conf =
        load_conf(current.conf.snapshot.path(), current.instance.proxy, &fixed_settings(&current.conf))?;
    // A removed metric's name and settings take up space in the zone until every process that had the zone
    // open at the removal has closed it. If the master kept one opening for life, that would never happen.
    // So `renew` opens the zone again for each generation, and each opening closes with its generation.
    let zone = current.metrics.zone().renew().map_err(SetupError::Zone)?;
    Ok(open_resources(id, conf, &current.sockets, zone, current.instance.clone())?)
}

/// Returns the settings of `conf` that a running master cannot change.
pub(super) fn fixed_settings(conf: &Conf) -> FixedSettings {
    FixedSettings {
        zone_path: conf.zone.path.clone(),
        zone_size: conf.zone.size,
        pid_file: conf.pid_file.clone(),
        worker_uid: conf.processes.worker.user.as_ref().map(|user| user.uid.as_raw()),
    }
}

/// Loads the conf at `path`, which must keep the `fixed` settings of the running instance.
pub(super) fn load_conf(
    path: &Path,
    proxy: &ProxyDefinition,
    fixed: &FixedSettings,
) -> Result<Conf, ReloadError> {
    let conf = Conf::load_for_master(path, &proxy.variables, proxy.kind()).map_err(SetupError::Conf)?;
    match change_that_needs_restart(fixed, &fixed_settings(&conf)) {
        Some(setting) => Err(ReloadError::NeedsRestart { setting }),
        None => Ok(conf),
    }
}

/// Names the first setting that differs.
fn change_that_needs_restart(old: &FixedSettings, new: &FixedSettings) -> Option<&'static str> {
    if old.zone_size != new.zone_size {
        Some("the shm_zone size")
    } else if old.zone_path != new.zone_path {
        Some("the shm_zone path")
    } else if old.pid_file != new.pid_file {
        Some("the pid file")
    } else if old.worker_uid != new.worker_uid {
        Some("the user")
    } else {
        None
    }
}

/// Opens the log and the sockets of `conf`, reusing `old_sockets`, and makes the generation `id`.
pub(super) fn open_resources<'a>(
    id: GenerationId,
    conf: Conf,
    old_sockets: &ListeningSockets,
    zone: Zone,
    instance: InstanceResources<'a>,
) -> Result<PreparedReload<'a>, SetupError> {
    let log = LogDestination::open(&conf.processes.error_log)?;
    let sockets = ListeningSockets::bind(&conf, old_sockets)?;
    let generation = Generation::new(id, conf, sockets, zone, instance)?;
    Ok(PreparedReload { generation, log })
}
