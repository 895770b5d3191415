//! The first step of a reload: loading the conf again, and opening what the new conf needs.
//!
//! No worker is started or retired here, so the running workers serve on undisturbed if this step fails.

use super::error::{ReloadError, SetupError};
use super::generation::Generation;
use super::sockets::ListeningSockets;
use crate::config::Conf;
use crate::supervisor::logger::LogDestination;
use crate::supervisor::pool::GenerationId;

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
    let conf = Conf::load_for_master(current.conf.snapshot.path(), &current.instance.proxy.variables)
        .map_err(SetupError::Conf)?;
    if let Some(setting) = change_that_needs_restart(&current.conf, &conf) {
        return Err(ReloadError::NeedsRestart { setting });
    }
    Ok(open_resources(current, id, conf)?)
}

/// Names the first setting that differs between the two confs and that a running master cannot change.
fn change_that_needs_restart(old: &Conf, new: &Conf) -> Option<&'static str> {
    if old.zone.size != new.zone.size {
        Some("the shm_zone size")
    } else if old.zone.path != new.zone.path {
        Some("the shm_zone path")
    } else if old.pid_file != new.pid_file {
        Some("the pid file")
    } else {
        None
    }
}

fn open_resources<'a>(
    current: &Generation<'a>,
    id: GenerationId,
    conf: Conf,
) -> Result<PreparedReload<'a>, SetupError> {
    let log = LogDestination::open(&conf.processes.error_log)?;
    let sockets = ListeningSockets::bind(&conf, &current.sockets)?;
    // A removed metric's name and settings take up space in the zone until every process that had the zone
    // open at the removal has closed it. If the master kept one opening for life, that would never happen.
    // So `renew` opens the zone again for each generation, and each opening closes with its generation.
    let zone = current.metrics.zone().renew()?;
    let generation = Generation::new(id, conf, sockets, zone, current.instance.clone())?;
    Ok(PreparedReload { generation, log })
}
