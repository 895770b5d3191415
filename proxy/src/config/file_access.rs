//! The part of `shmeter -t` that asks whether a start could open the conf's logs, pid file and zone.
//!
//! Nothing is created or changed. A file that root's `-t` created would belong to root, and the service's
//! user could then not open it.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use shmeter_pingora::syntax::{Result, Span};

use super::conf::Conf;
use crate::logs::{self, Destination, LogKind};

/// The most bytes that are read from a pid file, which is more than any pid takes.
const MAX_PID_TEXT: u64 = 32;

/// Why a pid file or a zone cannot be at a path. Each message is printed after the path.
#[derive(Debug, thiserror::Error)]
enum PathError {
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it holds something other than a pid")]
    NotAPid,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Fails if a start could not open one of the conf's files. `uses_access_logs` is false for a user's own proxy.
pub(super) fn check(conf: &Conf, uses_access_logs: bool) -> Result<()> {
    // If the instance runs as another user, this user's lack of permission says nothing about a start.
    let runs_as_another_user =
        belongs_to_another_user(&conf.pid_file) || belongs_to_another_user(&conf.zone.path);
    let is_excused = |error: &io::Error| runs_as_another_user && error.kind() == ErrorKind::PermissionDenied;

    let check_path = |what: &str, path: &Path, span: Span, outcome: Result<(), PathError>| match outcome {
        Ok(()) => Ok(()),
        Err(PathError::Io(error)) if is_excused(&error) => Ok(()),
        Err(error) => Err(span.error(format!("cannot use the {what} {}: {error}", path.display()))),
    };
    check_path("pid file", &conf.pid_file, conf.pid_span, check_pid_file(&conf.pid_file))?;
    check_path("zone", &conf.zone.path, conf.zone.span, open_own_file(&conf.zone.path).map(drop))?;

    let check_log =
        |kind, destination: &Destination, span: Span| match logs::check_destination(kind, destination) {
            Err(error) if !is_excused(&error.source) => Err(span.error(error)),
            _ => Ok(()),
        };
    for log in &conf.processes.error_log.logs {
        check_log(LogKind::Error, &log.destination, log.span)?;
    }
    if uses_access_logs {
        for (destination, span) in &conf.http.log_files {
            check_log(LogKind::Access, destination, *span)?;
        }
    }
    Ok(())
}

fn belongs_to_another_user(path: &Path) -> bool {
    let is_anothers = |metadata: Metadata| metadata.uid() != rustix::process::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(is_anothers)
}

fn check_pid_file(path: &Path) -> Result<(), PathError> {
    let Some(file) = open_own_file(path)? else { return Ok(()) };
    let text = io::read_to_string(file.take(MAX_PID_TEXT))?;
    let is_pid = matches!(text.trim().parse::<i32>(), Ok(1..));
    if !text.is_empty() && !is_pid {
        return Err(PathError::NotAPid);
    }
    Ok(())
}

/// Opens a pid file or a zone for reading and writing. Returns `None` if there is no such file yet, and one
/// can be created.
fn open_own_file(path: &Path) -> Result<Option<File>, PathError> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(Some(File::options().read(true).write(true).open(path)?)),
        Ok(_) => Err(PathError::NotRegular),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            logs::check_can_create(path)?;
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}
