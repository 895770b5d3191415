//! Why a zone could not be opened or read.

use std::io;
use std::path::{Path, PathBuf};

use crate::file::layout::{MAX_SIZE, MIN_SIZE, VERSION};

/// Why a zone could not be opened or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("cannot use the zone {path}: {cause}")]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },

    #[error("a zone of {size} bytes is outside the limits of {}m to {}g", MIN_SIZE >> 20, MAX_SIZE >> 30)]
    #[non_exhaustive]
    Size { size: u64 },

    #[error("the zone {path} needs {size} bytes, but its file system has {available} bytes free")]
    #[non_exhaustive]
    NoSpace { path: PathBuf, size: u64, available: u64 },

    #[error("refusing to use {path} as a zone: {reason}")]
    #[non_exhaustive]
    Foreign { path: PathBuf, reason: &'static str },

    #[error("the zone {path} has format version {version}, and this program reads version {VERSION}")]
    #[non_exhaustive]
    Version { path: PathBuf, version: u64 },

    #[error("the zone {path} is damaged: {damage}")]
    #[non_exhaustive]
    Damaged { path: PathBuf, damage: String },

    #[error("the zone {path} belongs to a running instance, with pid {pid}")]
    #[non_exhaustive]
    Instance { path: PathBuf, pid: u32 },

    #[error("the zone {path} is in use; stop the processes that have it open")]
    #[non_exhaustive]
    InUse { path: PathBuf },

    #[error("the zone {path} is in use at {actual} bytes; stop its users to resize it to {size}")]
    #[non_exhaustive]
    InUseAtSize { path: PathBuf, actual: u64, size: u64 },

    #[error(
        "the {used} bytes in use in the zone {path} do not fit a size of {size}; raise the size, or remove the file to start afresh"
    )]
    #[non_exhaustive]
    DoesNotFit { path: PathBuf, used: u64, size: u64 },

    #[error("all {slots} thread slots of the zone {path} are taken; a larger zone has more")]
    #[non_exhaustive]
    NoSlot { path: PathBuf, slots: usize },
}

impl Error {
    pub(crate) fn io<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Error {
        move |cause| Error::Io { path: path.into(), cause: cause.into() }
    }

    pub(crate) fn damaged(path: &Path, damage: impl Into<String>) -> Error {
        Error::Damaged { path: path.into(), damage: damage.into() }
    }
}
