//! Opening a log's path, whatever kind of file is there.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// Opens `path` for appending, and creates a regular file if nothing is there.
///
/// A named pipe that has no reader fails with [`io::ErrorKind::WouldBlock`].
pub(super) fn open_or_create(path: &Path) -> io::Result<File> {
    let Ok(metadata) = fs::metadata(path) else {
        return Ok(open_for_append(path, OFlags::CREATE)?);
    };
    if let Some(stream) = standard_stream_behind(&metadata) {
        return Ok(stream);
    }
    match open_for_append(path, OFlags::CREATE) {
        Err(Errno::NXIO) if metadata.file_type().is_fifo() => Err(io::ErrorKind::WouldBlock.into()),
        opened => Ok(opened?),
    }
}

/// Opens `path` for appending, with `extra_flags`. The call does not wait for a pipe's reader, and a terminal
/// does not become the process's controlling terminal.
pub(super) fn open_for_append(path: &Path, extra_flags: OFlags) -> Result<File, Errno> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags | extra_flags, Mode::from_raw_mode(0o666)).map(File::from)
}

/// Returns a new descriptor for standard output or standard error.
pub(super) fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Returns the standard stream that is the same pipe or socket as `target`, if there is one.
///
/// Container images often make a log's path a link to `/dev/stdout`. Opening that by name fails for a socket,
/// and for a pipe that belongs to another user.
pub(super) fn standard_stream_behind(target: &Metadata) -> Option<File> {
    if !target.file_type().is_socket() && !target.file_type().is_fifo() {
        return None;
    }
    let is_target = |stream: &File| stream.metadata().is_ok_and(|own| file_id(&own) == file_id(target));
    [duplicate(io::stdout()), duplicate(io::stderr())].into_iter().flatten().find(is_target)
}

/// The device and the inode, which together identify a file.
pub(super) type FileId = (u64, u64);

pub(super) fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}
