//! The master process from start to exit: opening what the instance needs, supervising it, and closing up.
//!
//! The *zone* is the shared-memory file that holds the metrics. Readers flush it to the *store* (memory or
//! Redis), and ship rows from the store to a *sink*.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::MemfdFlags;
use rustix::process::{Resource, Rlimit};
use tokio::sync::mpsc;

use super::error::{MasterError, SetupError};
use super::generation::{Generation, InstanceResources};
use super::lifecycle::{Ending, Master};
use super::sockets::ListeningSockets;
use crate::config::Conf;
use crate::supervisor::logger::{self, LogDestination};
use crate::supervisor::pid_file::PidFile;
use crate::supervisor::pool::GenerationId;
use crate::supervisor::proxy_definition::ProxyDefinition;
use crate::supervisor::runtime;
use crate::supervisor::signals::Signals;

/// Runs an instance with the conf at `conf_path`, and returns when the instance has shut down.
pub(crate) fn run(conf_path: &Path, proxy: &ProxyDefinition) -> Result<(), MasterError> {
    let runtime = runtime::single_threaded()?;
    // The signal handlers are installed first, so that a signal during the start is acted on later and does
    // not kill the master.
    let signals = Signals::install(&runtime)?;
    let conf = Conf::load_for_master(conf_path, &proxy.variables).map_err(SetupError::Conf)?;
    logger::install("master");
    LogDestination::open(&conf.processes.error_log).map_err(SetupError::Log)?.activate();
    raise_open_file_limit();

    let zone = conf.zone.open_as_master().map_err(SetupError::Zone)?;
    let pid_file = PidFile::create(&conf.pid_file)?;
    // The second argument is the sockets to reuse. There are none until a reload.
    let sockets = ListeningSockets::bind(&conf, &ListeningSockets::default())?;
    // An exiting reader saves an in-memory store to this file, and the next reader loads it from there.
    let handover_file =
        rustix::fs::memfd_create("shmeter-store", MemfdFlags::CLOEXEC).map_err(io::Error::from)?;
    // This channel carries the workers' messages and exits to the master's main loop.
    let (event_sender, events) = mpsc::unbounded_channel();
    let instance = InstanceResources { proxy, handover_file: Arc::new(handover_file), events: event_sender };
    // A generation is one loading of the conf, with its sockets and metrics. Each reload makes another.
    let first_generation = Generation::new(GenerationId::FIRST, conf, sockets, zone, instance)?;

    let master = Master::new(first_generation, &pid_file);
    let Ending { last_generation, failure } = runtime.block_on(master.supervise(signals, events));

    let undelivered = find_undelivered_data(&last_generation)?;
    let failure = failure.or(undelivered);
    // Closing the zone stores a checksum, by which the next start can detect damage. That happens only if no
    // other handle has the zone open, so the other handles are dropped first.
    let zone = last_generation.metrics.zone().clone();
    drop(runtime);
    drop(last_generation);
    zone.close().map_err(MasterError::CloseZone)?;

    pid_file.close(failure.as_ref().map(MasterError::to_string));
    log::info!("stopped");
    match failure {
        Some(failure) => Err(failure),
        None => Ok(()),
    }
}

/// Raises the soft limit on open files to the hard limit. The workers inherit the limit.
///
/// Each connection takes a descriptor or two, and the usual soft limit is only 1,024.
fn raise_open_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    // If this is refused, the instance can still run, with fewer connections.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Looks for data that has not been flushed or shipped, after the last worker has exited.
///
/// Returns the failure to exit with if there is such data, or an error if the check itself fails.
fn find_undelivered_data(generation: &Generation<'_>) -> Result<Option<MasterError>, MasterError> {
    let has_unflushed_changes = generation.metrics.has_unflushed_changes().map_err(MasterError::CheckZone)?;
    // Without a sink, the memory store has no rows that are waiting to go anywhere.
    if generation.conf.store.sink_kind().is_some() {
        let handover_file = rustix::fs::fstat(&generation.instance.handover_file).map_err(io::Error::from)?;
        // A reader empties the file when it loads the saved store. Contents that remain were saved by one
        // reader and never loaded by another, so their rows were not shipped.
        if handover_file.st_size > 0 {
            return Ok(Some(MasterError::MemoryStoreLost));
        }
    }
    Ok(has_unflushed_changes.then_some(MasterError::UnflushedChanges))
}
