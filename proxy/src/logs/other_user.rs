//! Letting a worker write its logs after it has changed from root to the conf's `user`.
//!
//! That user often may not open the logs' paths. As in nginx, the worker starts with files that root has opened.
//! After a rotation it opens the paths for itself, so the master first makes the files the user's.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::OFlags;

use super::destination::Destination;
use super::open::{open_for_append, open_or_create};

/// How long the master waits for the files to change hands.
const GIVE_TIMEOUT: Duration = Duration::from_secs(1);
/// The permission for a file's owner to write to it.
const OWNER_WRITE: u32 = 0o200;

static OPENED_AS_ROOT: Mutex<Vec<(PathBuf, File)>> = Mutex::new(Vec::new());

/// Opens the files of `destinations`, for [`open_as_worker`] to use once this process is no longer root.
pub(crate) fn open_while_root(destinations: &[Destination]) {
    for path in paths_of(destinations) {
        // If the file cannot be opened, the log's own thread finds that too, and reports it.
        if let Ok(file) = open_or_create(&path) {
            OPENED_AS_ROOT.lock().push((path, file));
        }
    }
}

/// Closes the files of [`open_while_root`], because they have been rotated.
pub(crate) fn forget_files_opened_as_root() {
    OPENED_AS_ROOT.lock().clear();
}

/// Opens `path` for appending. If this user may not, the file that root has opened is used.
pub(super) fn open_as_worker(path: &Path) -> io::Result<File> {
    match open_or_create(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let opened = OPENED_AS_ROOT.lock();
            let (_, file) = opened.iter().find(|(known, _)| known == path).ok_or(error)?;
            file.try_clone()
        }
        outcome => outcome,
    }
}

/// Creates the missing files of `destinations`, and makes the user `uid` the owner of all of them. A file
/// system that does not answer in time cannot hold up the caller.
pub(crate) fn give_files_to(uid: u32, destinations: &[Destination]) {
    let paths = paths_of(destinations);
    let (done_sender, done) = mpsc::channel::<()>();
    let give_all = move || {
        for path in paths {
            if let Err(error) = give_file_to(uid, &path) {
                log::error!("cannot give the log {} to the workers' user: {error}", path.display());
            }
        }
        drop(done_sender);
    };
    match thread::Builder::new().spawn(give_all) {
        // The wait ends when the sender is dropped, or else at the timeout.
        Ok(_) => drop(done.recv_timeout(GIVE_TIMEOUT)),
        Err(error) => log::error!("cannot give the logs to the workers' user: {error}"),
    }
}

/// The user may be able to write to the log's folder, and so to put a link to any file at `path`. Therefore
/// only a regular file with no other name changes hands.
fn give_file_to(uid: u32, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Ok(());
    }
    let file = open_for_append(path, OFlags::CREATE | OFlags::NOFOLLOW)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() != 1 {
        return Ok(());
    }
    std::os::unix::fs::fchown(&file, Some(uid), None)?;
    file.set_permissions(Permissions::from_mode(metadata.mode() & 0o777 | OWNER_WRITE))
}

fn paths_of(destinations: &[Destination]) -> Vec<PathBuf> {
    let path_of = |destination: &Destination| match destination {
        Destination::Path(path) => Some(path.clone()),
        _ => None,
    };
    destinations.iter().filter_map(path_of).collect()
}
