//! The ways in which a log's lines can be stored: as they are, compressed, or spread over many files.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use shmeter_pingora::vars::Text;

/// How a log's lines are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Plain,
    /// Each write is a whole gzip stream. A file of such streams is itself valid gzip, whichever processes
    /// have written them.
    Gzip {
        level: u32,
    },
    /// Each line comes with the path of its file. With no limits, no file is kept open.
    ManyFiles(Option<FileCacheLimits>),
}

/// The parameters of `open_log_file_cache`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileCacheLimits {
    /// The most paths that are remembered, and so the most files that are open.
    pub(crate) max_files: usize,
    /// A path that has had no line for this long is forgotten.
    pub(crate) inactive: Duration,
    /// How many lines a path must have had before its file is kept open.
    pub(crate) min_uses: u32,
    /// A file that has been open for this long is opened again, in case it has been renamed.
    pub(crate) valid: Duration,
}

/// Where one line of a log with [`Layout::ManyFiles`] goes. Neither path has a NUL.
#[derive(Clone, Copy)]
pub(crate) struct LinePath<'a> {
    pub(crate) file: &'a [u8],
    /// A folder that must exist for the file to be opened. It is empty if there is no such condition.
    pub(crate) required_folder: &'a [u8],
}

impl<'a> LinePath<'a> {
    /// Returns the bytes that precede the line in the log's queue.
    pub(super) fn encode(self) -> Text {
        let mut encoded = Text::new();
        for path in [self.file, self.required_folder] {
            encoded.extend_from_slice(path);
            encoded.push(0);
        }
        encoded
    }

    /// Splits an entry of the log's queue into the paths and the line.
    pub(super) fn decode(entry: &'a [u8]) -> (LinePath<'a>, &'a [u8]) {
        let mut parts = entry.splitn(3, |&byte| byte == 0);
        let file = parts.next().unwrap_or_default();
        let required_folder = parts.next().unwrap_or_default();
        (LinePath { file, required_folder }, parts.next().unwrap_or_default())
    }
}

pub(super) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Returns `lines` as one gzip stream.
pub(super) fn compress(lines: &[u8], level: u32) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(lines)?;
    encoder.finish()
}
