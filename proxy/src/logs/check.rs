//! Finding out whether a log can be opened, before any line depends on it.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, thread};

use rustix::fs::{Access, AtFlags, CWD, OFlags};
use rustix::io::Errno;

use super::destination::Destination;
use super::open::{open_for_append, standard_stream_behind};
use super::queue::LogKind;

/// How long a start or a reload waits for its logs' files to be created.
const CREATE_TIMEOUT: Duration = Duration::from_secs(1);
/// The most symbolic links that Linux follows in one path.
const MAX_LINKS: usize = 40;

/// A log cannot be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot open the {} {destination}: {source}", if *kind == LogKind::Access { "access log" } else { "log" })]
pub(crate) struct OpenLogError {
    kind: LogKind,
    destination: String,
    pub(crate) source: io::Error,
}

impl OpenLogError {
    pub(super) fn new(kind: LogKind, destination: &Destination, source: io::Error) -> OpenLogError {
        OpenLogError { kind, destination: destination.to_string(), source }
    }
}

/// Fails if [`create_files`] would fail for `destination`, and changes nothing.
pub(crate) fn check_destination(kind: LogKind, destination: &Destination) -> Result<(), OpenLogError> {
    check_or_create(kind, destination, check_can_create)
}

/// Creates the files of the logs that have none yet, and fails if one of the logs cannot be opened.
///
/// A file system that does not answer in time is given the benefit of the doubt, so that it cannot hold up
/// the caller.
pub(crate) fn create_files(kind: LogKind, destinations: Vec<Destination>) -> Result<(), OpenLogError> {
    let Some(first_file) = destinations.iter().find(|found| matches!(found, Destination::Path(_))).cloned()
    else {
        return Ok(());
    };
    let (outcome_sender, outcome) = mpsc::channel();
    let create_all = move || {
        let create = |path: &Path| Ok(open_for_append(path, OFlags::CREATE).map(drop)?);
        let created = destinations.iter().try_for_each(|found| check_or_create(kind, found, create));
        // The caller may have stopped waiting.
        let _ = outcome_sender.send(created);
    };
    thread::Builder::new().spawn(create_all).map_err(|error| OpenLogError::new(kind, &first_file, error))?;
    outcome.recv_timeout(CREATE_TIMEOUT).unwrap_or_else(|_| {
        log::warn!("going on without waiting for the {} logs, which are slow to open", kind.as_str());
        Ok(())
    })
}

/// Checks what is at the destination's path, or calls `if_missing` if nothing is there.
///
/// A syslog server is not checked. As in nginx, it may start later than the proxy.
fn check_or_create(
    kind: LogKind,
    destination: &Destination,
    if_missing: fn(&Path) -> io::Result<()>,
) -> Result<(), OpenLogError> {
    let Destination::Path(path) = destination else { return Ok(()) };
    let outcome = match fs::metadata(path) {
        Ok(metadata) => check_existing(path, &metadata),
        Err(error) if error.kind() == io::ErrorKind::NotFound => if_missing(path),
        Err(error) => Err(error),
    };
    outcome.map_err(|error| OpenLogError::new(kind, destination, error))
}

fn check_existing(path: &Path, metadata: &fs::Metadata) -> io::Result<()> {
    if standard_stream_behind(metadata).is_some() {
        return Ok(());
    }
    // Opening a named pipe and closing it again would tell its reader that the input has ended.
    if metadata.file_type().is_fifo() {
        return Ok(rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?);
    }
    match open_for_append(path, OFlags::empty()) {
        // Another process has a lease on the file, which the kernel is now taking back.
        Ok(_) | Err(Errno::WOULDBLOCK) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Fails if no file can be created at `path`, and leaves nothing behind.
pub(crate) fn check_can_create(path: &Path) -> io::Result<()> {
    // If the path is a link to a missing file, the new file would be at the link's target.
    let mut target = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&target) else { break };
        target.pop();
        target.push(link);
    }
    let folder = target.parent().unwrap_or(&target);
    rustix::fs::accessat(CWD, folder, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS)?;
    // Permissions do not tell all, as in `/proc` or on a disk with no free inodes. This file has no name.
    // Its error is reduced to the kind, because the full text has a made-up path.
    tempfile::tempfile_in(folder).map_err(|error| error.kind())?;
    Ok(())
}
