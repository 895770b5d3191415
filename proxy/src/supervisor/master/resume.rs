//! What a program does first when an upgrade has started it: in the trial, at the takeover, or at a rollback.
//!
//! `upgrade/mod.rs` describes those three steps. A *generation* is one loading of the conf, with its sockets
//! and metrics. The *zone* is the shared-memory file that holds the metrics.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use serde::Serialize;
use shmeter::shm::Zone;

use super::child::ChildProcess;
use super::error::{MasterError, SetupError, UpgradeError};
use super::generation::{EventSender, Generation, InstanceResources};
use super::lifecycle::{Beginning, MasterResources};
use super::reload::{self, PreparedReload};
use super::sockets::ListeningSockets;
use super::upgrade::{self, Files, Handoff, Hello, Invocation, PROTOCOL, ReceivedHandoff, Resources};
use crate::config::Conf;
use crate::supervisor::logger;
use crate::supervisor::pid_file::{PidFile, PidFileParts};
use crate::supervisor::pool::{GenerationId, WorkerPool, WorkerSummary};
use crate::supervisor::proxy_definition::ProxyDefinition;

/// The generation of the workers that had been told to exit before the handoff.
const RETIRING_GENERATION: GenerationId = GenerationId::FIRST;
/// The generation of the workers that serve the old conf.
const OLD_GENERATION: GenerationId = RETIRING_GENERATION.next();
const NEW_GENERATION: GenerationId = OLD_GENERATION.next();

/// Loads the conf as a takeover would, and tells the master, which is the parent process, how that went.
pub(super) fn answer_trial(proxy: &ProxyDefinition, events: EventSender) -> io::Result<()> {
    // This process holds the listening sockets, so it must not outlive the master.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    write_line(&socket, &Hello { pid: std::process::id(), protocols: vec![PROTOCOL] })?;

    let (resources, files) = upgrade::receive(&socket)?;
    let verdict = match load_new_conf(&resources, &files, proxy, events) {
        Ok(_) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    write_line(&socket, &verdict)
}

fn write_line(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// Takes up the instance that the previous program of this process has handed over.
///
/// If this is the new program and it fails, the call does not return, but executes the old program again.
pub(super) fn resume_instance(
    proxy: &ProxyDefinition,
    events: EventSender,
) -> Result<(MasterResources, Beginning<'_>), MasterError> {
    let (handoff, files) = upgrade::receive::<Handoff>(io::stdin()).map_err(MasterError::NoHandoff)?;
    let mut received = ReceivedHandoff { handoff, files };
    // The function that builds a user's own proxy may panic now, although it did not in the trial.
    let opened = catch_unwind(AssertUnwindSafe(|| open_handed_over_instance(&received, proxy, events)));
    match opened.unwrap_or(Err(UpgradeError::Panicked)) {
        Ok((resources, generation, pool)) => {
            Ok((resources, Beginning { generation, pool, upgrade: Some(Box::new(received)) }))
        }
        Err(error) if received.handoff.failure.is_some() => Err(MasterError::RollBack(Box::new(error))),
        Err(error) => {
            let Err(error) = received.roll_back(error.to_string());
            Err(MasterError::RollBack(Box::new(error.into())))
        }
    }
}

fn open_handed_over_instance<'a>(
    received: &ReceivedHandoff,
    proxy: &'a ProxyDefinition,
    events: EventSender,
) -> Result<(MasterResources, Generation<'a>, WorkerPool<ChildProcess>), UpgradeError> {
    let ReceivedHandoff { handoff, files } = received;
    let generation = if handoff.failure.is_some() {
        restore_process_name(handoff);
        load_old_conf(handoff, files, proxy, events.clone())?
    } else {
        let PreparedReload { generation, log } =
            load_new_conf(&handoff.resources, files, proxy, events.clone())?;
        log.activate();
        generation
    };
    let pool = adopt_workers(handoff, files, &events)?;

    let zone_lock = handoff.zone_lock.map(|id| files.get(id)).transpose()?;
    let parts = PidFileParts {
        locked_file: files.get(handoff.pid_file)?.try_clone()?,
        outcome_socket: handoff.outcome_socket.map(|id| files.get(id)?.try_clone()).transpose()?,
        outcomes: handoff.outcomes.clone(),
    };
    // Dropping a `PidFile` removes the file, so nothing that can fail may follow this.
    let pid_file = PidFile::from_parts(&handoff.resources.fixed.pid_file, parts);
    let resources = MasterResources { invocation: Invocation::of_handoff(handoff), pid_file, zone_lock };
    Ok((resources, generation, pool))
}

/// Loads the conf as it now is on disk, and opens what that conf needs.
fn load_new_conf<'a>(
    resources: &Resources,
    files: &Files,
    proxy: &'a ProxyDefinition,
    events: EventSender,
) -> Result<PreparedReload<'a>, UpgradeError> {
    if resources.protocol != PROTOCOL {
        return Err(UpgradeError::UnknownProtocol);
    }
    let conf = reload::load_conf(&resources.conf_path, proxy, &resources.fixed)?;
    let instance = InstanceResources { proxy, handover_file: files.get(resources.handover_file)?, events };
    let old_sockets = received_sockets(resources, files)?;
    let zone = join_zone(resources, files)?;
    Ok(reload::open_resources(NEW_GENERATION, conf, &old_sockets, zone, instance)?)
}

/// Rebuilds the generation that the old workers run. The instance ends if this fails, so it reads no file of
/// the conf, and tolerates a log that can no longer be opened.
fn load_old_conf<'a>(
    handoff: &Handoff,
    files: &Files,
    proxy: &'a ProxyDefinition,
    events: EventSender,
) -> Result<Generation<'a>, UpgradeError> {
    let resources = &handoff.resources;
    let snapshot = upgrade::read_json_file(&*files.get(handoff.old_conf)?)?;
    let conf = Conf::from_snapshot(snapshot, &proxy.variables).map_err(SetupError::Conf)?;
    logger::reopen(&conf.processes.error_log);

    let instance = InstanceResources { proxy, handover_file: files.get(resources.handover_file)?, events };
    let sockets = received_sockets(resources, files)?;
    let zone = join_zone(resources, files)?;
    Ok(Generation::without_checks(OLD_GENERATION, conf, sockets, zone, instance)?)
}

fn received_sockets(resources: &Resources, files: &Files) -> io::Result<ListeningSockets> {
    let mut sockets = BTreeMap::new();
    for (&address, &id) in &resources.sockets {
        sockets.insert(address, files.get(id)?);
    }
    Ok(ListeningSockets::from(sockets))
}

fn join_zone(resources: &Resources, files: &Files) -> Result<Zone, UpgradeError> {
    let zone = Zone::join(files.get(resources.zone)?, &resources.fixed.zone_path);
    Ok(zone.map_err(SetupError::Zone)?)
}

fn adopt_workers(
    handoff: &Handoff,
    files: &Files,
    events: &EventSender,
) -> io::Result<WorkerPool<ChildProcess>> {
    let now = Instant::now();
    let mut pool = WorkerPool::new();
    for record in &handoff.workers {
        let process = ChildProcess::adopt(record.pid, files.get(record.control_socket)?, events.clone())?;
        let exit =
            record.exit.as_ref().map(|exit| (exit.mode, now + Duration::from_millis(exit.millis_left)));
        let generation = if exit.is_some() { RETIRING_GENERATION } else { OLD_GENERATION };
        pool.adopt(WorkerSummary { process, role: record.role, exit }, generation, now);
    }
    Ok(pool)
}

/// Names the process after the installed program again. A rollback executes `/proc/self/fd/N`, so `ps` and
/// `pkill` would otherwise know the master as `N`.
fn restore_process_name(handoff: &Handoff) {
    let file_name = handoff.program.file_name().unwrap_or_default();
    if let Ok(name) = CString::new(file_name.as_bytes()) {
        let _ = rustix::thread::set_name(&name);
    }
}
