//! The master process from start to exit: opening what the instance needs, supervising it, and closing up.
//!
//! The *zone* is the shared-memory file that holds the metrics. Readers flush it to the *store* (memory or
//! Redis), and ship rows from the store to a *sink*.

use std::io;
use std::path::Path;

use tokio::sync::mpsc;

use super::error::{MasterError, SetupError};
use super::generation::Generation;
use super::lifecycle::{Ending, Master};
use super::upgrade::Step;
use super::{daemon, resume, start};
use crate::config::{Conf, ErrorLogConf};
use crate::supervisor::proxy_definition::ProxyDefinition;
use crate::supervisor::signals::Signals;
use crate::supervisor::{logger, runtime};

/// Runs an instance with the conf at `conf_path`, and returns when the instance has shut down. With
/// `daemon on`, this returns as soon as the instance runs in the background.
pub(crate) fn run(conf_path: &Path, proxy: &ProxyDefinition) -> Result<(), MasterError> {
    run_instance(conf_path, proxy).inspect_err(|error| daemon::report_start(Err(error.to_string())))
}

fn run_instance(conf_path: &Path, proxy: &ProxyDefinition) -> Result<(), MasterError> {
    let runtime = runtime::single_threaded()?;
    // The signal handlers are installed first, so that a signal during the start is acted on later and does
    // not kill the master.
    let signals = Signals::install(&runtime)?;
    logger::install("master", proxy)?;
    let _flush_on_exit = logger::FlushOnExit;

    // This channel carries the workers' messages and exits to the master's main loop.
    let (event_sender, events) = mpsc::unbounded_channel();
    let (resources, beginning) = match Step::of_this_process() {
        None => {
            let is_in_background = daemon::detach_if_started_in_background()?;
            logger::reopen(&ErrorLogConf::before_conf());
            let conf =
                Conf::load_for_master(conf_path, &proxy.variables, proxy.kind()).map_err(SetupError::Conf)?;
            if conf.processes.is_daemon && !is_in_background {
                return daemon::start_in_background(&conf);
            }
            start::open_instance(conf, proxy, event_sender)?
        }
        Some(Step::Trial) => return Ok(resume::answer_trial(proxy, event_sender)?),
        Some(Step::Handoff) => runtime.block_on(async { resume::resume_instance(proxy, event_sender) })?,
    };
    let Ending { last_generation, failure } =
        runtime.block_on(async { Master::begin(beginning, &resources).supervise(signals, events).await });

    let undelivered = find_undelivered_data(&last_generation)?;
    let failure = failure.or(undelivered);
    // Closing the zone stores a checksum, by which the next start can detect damage. That happens only if no
    // other handle has the zone open, so the other handles are dropped first.
    let zone = last_generation.metrics.zone().clone();
    drop(runtime);
    drop(last_generation);
    zone.close().map_err(MasterError::CloseZone)?;

    // `shmeter -s quit` returns once the pid file is closed, and a new instance may then start at once.
    drop(resources.zone_lock);
    resources.pid_file.close(failure.as_ref().map(MasterError::to_string));
    log::info!("stopped");
    match failure {
        Some(failure) => Err(failure),
        None => Ok(()),
    }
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
    // Outside writers go on counting after the last flush, so changes that wait are no sign of a failure.
    if has_unflushed_changes && generation.conf.zone.has_outside_writers {
        log::warn!("{}", MasterError::UnflushedChanges);
        return Ok(None);
    }
    Ok(has_unflushed_changes.then_some(MasterError::UnflushedChanges))
}
