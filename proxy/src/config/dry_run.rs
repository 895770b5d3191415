//! The checks that `shmeter -t` makes beyond loading the conf: whether the conf can start on this host.
//!
//! A start finds the same faults by doing the real thing. These checks must leave a running instance alone, so
//! they take no address and do not write to the *zone*, the shared-memory file that holds the metrics.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use shmeter::Metrics;
use shmeter::shm::{self, View, Zone};
use shmeter_pingora::Plugin;
use shmeter_pingora::config::ZoneConf;
use shmeter_pingora::syntax::{ConfError, Result, Span};
use socket2::{Domain, Socket, Type};

use super::conf::Conf;
use super::file_access;
use super::guards::ProxyKind;
use crate::logs::LossReporter;

/// The largest temporary zone in which a conf's metrics are declared. Any set of metrics fits in this size.
const MAX_TRIAL_ZONE_BYTES: u64 = 512 << 20;

/// Declares the metrics of a user's own proxy, by building that proxy.
type DeclareProgramMetrics<'a> =
    &'a dyn Fn(&Metrics, &Plugin) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Checks the conf at `path`, and that it could start on this host.
/// `program_variables` are the variables that the user's own proxy sets. Such a proxy writes no access logs.
pub(crate) fn dry_run(
    path: &Path,
    program_variables: &[String],
    proxy: ProxyKind,
    declare_program_metrics: DeclareProgramMetrics<'_>,
) -> Result<Conf, ConfError> {
    Conf::load_and_check(path, program_variables, |conf| {
        conf.guards.check(proxy)?;
        let uses_access_logs = proxy == ProxyKind::BuiltIn;
        file_access::check(conf, uses_access_logs)?;
        check_on_this_host(conf, declare_program_metrics)
    })
}

fn check_on_this_host(conf: &Conf, declare_program_metrics: DeclareProgramMetrics<'_>) -> Result<()> {
    for &(address, span) in conf.http.addresses.iter().chain(&conf.listener.listens) {
        try_bind(address).map_err(|error| span.error(format!("cannot listen on {address}: {error}")))?;
    }
    check_zone_file(&conf.zone)?;
    declare_in_trial_zone(conf, declare_program_metrics)
}

/// Fails if this host lacks `address`, or this user may not listen on it. As in nginx, an address that is in
/// use is accepted, because the running instance is likely to be what has it.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // With this option, a socket that is bound and does not listen keeps nobody else from binding.
    socket.set_reuse_address(true)?;
    match socket.bind(&address.into()) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(()),
        outcome => outcome,
    }
}

/// Fails if the zone's path has a file that is not a usable zone, or has no file and no room for one.
fn check_zone_file(zone: &ZoneConf) -> Result<()> {
    let Ok(metadata) = zone.path.symlink_metadata() else {
        return check_room_for_zone(zone);
    };
    // Only its owner can open a zone, and the conf of a service is often checked by another user.
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    match View::open(&zone.path) {
        // A start sets a damaged zone aside, and creates another.
        Ok(_) | Err(shm::Error::Damaged { .. }) => Ok(()),
        Err(error) => Err(zone.span.error(error)),
    }
}

fn check_room_for_zone(zone: &ZoneConf) -> Result<()> {
    // A folder that does not exist has been reported already.
    let Some(Ok(file_system)) = zone.path.parent().map(rustix::fs::statvfs) else {
        return Ok(());
    };
    let available = file_system.f_bavail.saturating_mul(file_system.f_frsize);
    // A file system with no limit on its size, such as ramfs, reports no blocks at all.
    let has_size_limit = file_system.f_blocks > 0;
    if has_size_limit && available < zone.size {
        let path = zone.path.display();
        let size = zone.size;
        let message =
            format!("the zone {path} needs {size} bytes, but its file system has {available} bytes free");
        return Err(zone.span.error(message));
    }
    Ok(())
}

/// Declares all of the conf's metrics in a temporary zone, which fails if the conf's zone is too small for them.
fn declare_in_trial_zone(conf: &Conf, declare_program_metrics: DeclareProgramMetrics<'_>) -> Result<()> {
    let zone = match create_trial_zone(conf.zone.size.min(MAX_TRIAL_ZONE_BYTES)) {
        Ok(zone) => zone,
        // A start needs no temporary folder, so this is no fault of the conf's.
        Err(error) => {
            log::warn!("cannot check that the metrics fit in the zone: {error}");
            return Ok(());
        }
    };
    let span = conf.zone.span;
    let metrics = Metrics::with_prefix(zone, &conf.metrics.prefix).map_err(|error| span.error(error))?;
    let plugin = Plugin::from_conf(&metrics, conf).map_err(|error| span.error(error))?;
    LossReporter::new(&metrics).map_err(|error| span.error(error))?;
    declare_program_metrics(&metrics, &plugin).map_err(|error| Span::default().error(error))
}

/// Creates a zone whose file has already been removed, so that the zone is gone once it is dropped.
fn create_trial_zone(size: u64) -> io::Result<Zone> {
    let folder = tempfile::tempdir()?;
    Zone::open(folder.path().join("trial.zone"), size).map_err(io::Error::other)
}
