//! The error type for operations on a zone's file: opening, checking, resizing and reading it.
//!
//! A write to an open zone cannot fail in these ways. It has its own small error type,
//! [`InsertError`](crate::InsertError).

use std::io;
use std::path::{Path, PathBuf};

use crate::limits::{FORMAT_VERSION, MAX_SIZE, MIN_SIZE};

/// Why a zone could not be opened or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call on the zone's file failed.
    #[error("cannot use the zone {path}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The zone's path.
        path: PathBuf,
        /// The error from the operating system.
        cause: io::Error,
    },

    /// The requested size is below 1 MiB or above 64 GiB.
    #[error("a zone of {size} bytes is outside the limits of {}m to {}g", MIN_SIZE >> 20, MAX_SIZE >> 30)]
    #[non_exhaustive]
    Size {
        /// The requested size in bytes.
        size: u64,
    },

    /// The file system does not have room for the whole zone.
    #[error("the zone {path} needs {size} bytes, but its file system has {available} bytes free")]
    #[non_exhaustive]
    NoSpace {
        /// The zone's path.
        path: PathBuf,
        /// The zone's size in bytes.
        size: u64,
        /// The free space of the file system in bytes.
        available: u64,
    },

    /// The path leads to something that must not be used as a zone, such as a symlink, another
    /// user's file or a file with other contents. The file has been left as it was.
    #[error("refusing to use {path} as a zone: {reason}")]
    #[non_exhaustive]
    Foreign {
        /// The path that was refused.
        path: PathBuf,
        /// Why it was refused.
        reason: &'static str,
    },

    /// The zone has a version of the file format that this build cannot read.
    #[error("the zone {path} has format version {version}, and this program reads version {FORMAT_VERSION}")]
    #[non_exhaustive]
    Version {
        /// The zone's path.
        path: PathBuf,
        /// The version in the zone's header.
        version: u64,
    },

    /// The file is a zone, but it failed an integrity check.
    #[error("the zone {path} is damaged: {damage}")]
    #[non_exhaustive]
    Damaged {
        /// The zone's path.
        path: PathBuf,
        /// A description of the first problem that was found.
        damage: String,
    },

    /// Another instance of the program has the zone open. Both that instance and this attempt to open the
    /// zone asked to be the only instance, with [`OpenOptions::instance`](crate::OpenOptions::instance).
    #[error("the zone {path} belongs to a running instance, with pid {pid}")]
    #[non_exhaustive]
    Instance {
        /// The zone's path.
        path: PathBuf,
        /// The id of the process that opened the zone as the running instance.
        pid: u32,
    },

    /// The operation needs a zone that no process has open.
    #[error("the zone {path} is in use; stop the processes that have it open")]
    #[non_exhaustive]
    InUse {
        /// The zone's path.
        path: PathBuf,
    },

    /// The zone has a different size from the one requested, and cannot be resized while it is open.
    #[error("the zone {path} is in use at {actual} bytes; stop its users to resize it to {size}")]
    #[non_exhaustive]
    InUseAtSize {
        /// The zone's path.
        path: PathBuf,
        /// The zone's present size in bytes.
        actual: u64,
        /// The requested size in bytes.
        size: u64,
    },

    /// The zone could not be resized, because its records need more room. It has been left as it was.
    #[error(
        "the {used} bytes in use in the zone {path} do not fit a size of {size}; raise the size, or remove the file to start afresh"
    )]
    #[non_exhaustive]
    DoesNotFit {
        /// The zone's path.
        path: PathBuf,
        /// How many bytes the zone's records take.
        used: u64,
        /// The requested size in bytes.
        size: u64,
    },

    /// The zone cannot be opened once more, because living processes hold all of its thread slots. A thread
    /// shows in its slot that it is using records, so that they are not freed. Each opening of the zone needs
    /// one slot, and the number of slots depends on the zone's size.
    #[error("all {slots} thread slots of the zone {path} are taken; a larger zone has more")]
    #[non_exhaustive]
    NoSlot {
        /// The zone's path.
        path: PathBuf,
        /// How many slots the zone has.
        slots: usize,
    },
}

impl Error {
    /// Returns a function for `map_err` that wraps an I/O error together with the zone's path.
    pub(crate) fn io<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Error {
        move |cause| Error::Io { path: path.into(), cause: cause.into() }
    }

    pub(crate) fn damaged(path: &Path, damage: impl ToString) -> Error {
        Error::Damaged { path: path.into(), damage: damage.to_string() }
    }

    pub(crate) fn foreign(path: &Path, reason: &'static str) -> Error {
        Error::Foreign { path: path.into(), reason }
    }
}
