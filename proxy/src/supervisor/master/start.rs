//! An ordinary start: opening the pid file, the zone and the listening sockets.
//!
//! The *zone* is the shared-memory file that holds the metrics.
//!
//! A process that has been killed takes a moment to release what it holds, and the workers of a killed master
//! die only after the master has. So a start that finds something in use tries again for a while.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use rustix::process::{Resource, Rlimit};
use shmeter::shm;

use super::error::{MasterError, SetupError};
use super::generation::{EventSender, Generation, InstanceResources};
use super::lifecycle::{Beginning, MasterResources};
use super::sockets::ListeningSockets;
use super::upgrade::Invocation;
use crate::config::Conf;
use crate::supervisor::logger::LogDestination;
use crate::supervisor::pid_file::{CreatePidFileError, PidFile};
use crate::supervisor::pool::{GenerationId, WorkerPool};
use crate::supervisor::proxy_definition::ProxyDefinition;

/// How long to wait for something that another process holds.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long to wait instead if the pid file shows that the previous master was killed.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Opens what a new instance needs in order to run `conf`.
pub(super) fn open_instance<'a>(
    conf: Conf,
    proxy: &'a ProxyDefinition,
    events: EventSender,
) -> Result<(MasterResources, Beginning<'a>), MasterError> {
    let invocation = Invocation::of_this_process()?;
    LogDestination::open(&conf.processes.error_log).map_err(SetupError::Log)?.activate();
    raise_open_file_limit();

    let pid_file = retry(PATIENCE, || PidFile::create(&conf.pid_file), CreatePidFileError::is_in_use)?;
    let patience = if pid_file.follows_killed_master() { PATIENCE_AFTER_KILL } else { PATIENCE };
    let zone = open_zone(&conf, patience)?;
    let zone_lock = zone.share_instance_lock().map_err(SetupError::Zone)?.map(Arc::new);
    let sockets_to_reuse = ListeningSockets::default();
    let sockets = retry(patience, || ListeningSockets::bind(&conf, &sockets_to_reuse), is_address_in_use)?;

    // An exiting reader saves an in-memory store to this file, and the next reader loads it from there.
    let handover_file =
        rustix::fs::memfd_create("shmeter-store", MemfdFlags::CLOEXEC).map_err(io::Error::from)?;
    let instance = InstanceResources { proxy, handover_file: Arc::new(handover_file), events };
    // A generation is one loading of the conf, with its sockets and metrics. Each reload makes another.
    let generation = Generation::new(GenerationId::FIRST, conf, sockets, zone, instance)?;
    generation.conf.expect_quota_totals(&generation.metrics);

    let beginning = Beginning { generation, pool: WorkerPool::new(), upgrade: None };
    Ok((MasterResources { invocation, pid_file, zone_lock }, beginning))
}

/// Opens the zone, and makes it private to the workers' user.
fn open_zone(conf: &Conf, patience: Duration) -> Result<shm::Zone, SetupError> {
    let open = || retry(patience, || conf.zone.open_as_master(), is_zone_in_use);
    let Some(user) = &conf.processes.worker.user else { return Ok(open()?) };
    shm::trust_zones_of(user.uid.as_raw());
    let zone = open()?;
    let given = std::os::unix::fs::fchown(zone.share()?, Some(user.uid.as_raw()), Some(user.gid.as_raw()));
    given.map_err(SetupError::ZoneOwner)?;
    Ok(zone)
}

/// Calls `open` until it returns anything but an error for which `is_in_use` holds, for at most `patience`.
fn retry<T, E>(
    patience: Duration,
    open: impl Fn() -> Result<T, E>,
    is_in_use: fn(&E) -> bool,
) -> Result<T, E> {
    let deadline = Instant::now() + patience;
    loop {
        match open() {
            Err(error) if is_in_use(&error) && Instant::now() < deadline => {
                std::thread::sleep(RETRY_INTERVAL)
            }
            outcome => return outcome,
        }
    }
}

fn is_zone_in_use(error: &shm::Error) -> bool {
    matches!(error, shm::Error::Instance { .. } | shm::Error::InUseAtSize { .. } | shm::Error::NoSlot { .. })
}

fn is_address_in_use(error: &SetupError) -> bool {
    matches!(error, SetupError::Listen { source, .. } if source.kind() == io::ErrorKind::AddrInUse)
}

/// Raises the soft limit on open files to the hard limit. The workers inherit the limit.
///
/// Each connection takes a descriptor or two, and the usual soft limit is only 1,024.
fn raise_open_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    // If this is refused, the instance can still run, with fewer connections.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
