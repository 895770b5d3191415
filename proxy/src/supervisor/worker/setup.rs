//! Setting a worker's process up as its conf asks, before it serves anyone: its limits, its folder and its user.

use std::ffi::CString;
use std::io;

use nix::unistd;
use rustix::process::{DumpableBehavior, Resource, Rlimit, Signal};
use shmeter_pingora::admin::Role;

use super::error::WorkerError;
use crate::config::{Conf, WorkerUser};
use crate::logs;
use crate::supervisor::proxy_definition::ProxyDefinition;

/// Has the kernel kill this process when the master ends. The closing of the control socket is not enough for
/// that, because a worker that is suspended or stuck would not notice.
pub(super) fn die_with_master() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Applies the conf's settings to this process. What needs root's privileges is done before they are given up.
pub(super) fn apply_conf(conf: &Conf, role: Role, proxy: &ProxyDefinition) -> Result<(), WorkerError> {
    let settings = &conf.processes.worker;
    set_limit(Resource::Nofile, settings.max_open_files, "worker_rlimit_nofile");
    set_limit(Resource::Core, settings.max_core_size, "worker_rlimit_core");
    if let Some(path) = &settings.working_directory {
        let changed = std::env::set_current_dir(path);
        changed.map_err(|source| WorkerError::WorkingDirectory { path: path.clone(), source })?;
    }

    let Some(user) = &settings.user else { return Ok(()) };
    let uses_http_logs = role == Role::Writer && proxy.custom.is_none();
    logs::open_while_root(&conf.log_destinations(uses_http_logs));
    become_user(user).map_err(|source| WorkerError::ChangeUser { name: user.name.clone(), source })?;

    // Changing the user has cleared both of these settings. A core dump holds private keys, so it is allowed
    // only if the conf asks for one.
    die_with_master()?;
    if settings.max_core_size.is_some() {
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable).map_err(io::Error::from)?;
    }
    Ok(())
}

/// As in nginx, the worker goes on with its inherited limit if the new one is refused.
fn set_limit(resource: Resource, limit: Option<u64>, directive: &str) {
    let Some(limit) = limit else { return };
    let both = Rlimit { current: Some(limit), maximum: Some(limit) };
    if let Err(error) = rustix::process::setrlimit(resource, both) {
        log::error!("cannot apply \"{directive} {limit}\", and going on with the inherited limit: {error}");
    }
}

/// Gives up root for good. These functions of the C library change every thread of the process, whereas the
/// bare system calls would change only this one.
fn become_user(user: &WorkerUser) -> io::Result<()> {
    unistd::setgid(user.gid)?;
    unistd::initgroups(&CString::new(user.name.as_str())?, user.gid)?;
    unistd::setuid(user.uid)?;
    Ok(())
}
