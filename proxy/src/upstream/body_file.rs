//! A request's body in a temporary file. All reads and writes run on the runtime's threads for blocking work, so
//! a slow disk holds up only the requests that use it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tempfile::TempPath;
use tokio::task::{JoinHandle, spawn_blocking};

/// How much of a file is read at a time.
const CHUNK_BYTES: u64 = 64 << 10;

/// `client_body_in_file_only`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum BodyFileMode {
    /// Only a long body goes to a file. The file has no name, so it cannot outlive the process.
    #[default]
    Unnamed,
    /// Every body goes to a named file, which is removed when the request ends.
    Removed,
    /// Every body goes to a named file, which stays once the whole body is in it.
    Kept,
}

/// A file that only the writers' user can read.
pub(crate) struct BodyFile {
    file: Arc<File>,
    length: u64,
    /// Dropping the path removes the file, unless it is to be kept.
    path: Option<TempPath>,
}

impl BodyFile {
    /// Creates an empty file. A named file goes in `folder`, which is created if necessary. The default, and the
    /// place for an unnamed file, is the system's folder for temporary files.
    pub(super) async fn create(mode: BodyFileMode, folder: Option<&Path>) -> io::Result<BodyFile> {
        let folder: PathBuf = folder.map_or_else(std::env::temp_dir, Path::to_owned);
        let create = move || {
            if mode == BodyFileMode::Unnamed {
                return Ok(BodyFile { file: Arc::new(tempfile::tempfile()?), length: 0, path: None });
            }
            fs::create_dir_all(&folder)?;
            let (file, path) = tempfile::Builder::new().prefix("body-").tempfile_in(folder)?.into_parts();
            Ok(BodyFile { file: Arc::new(file), length: 0, path: Some(path) })
        };
        spawn_blocking(create).await?
    }

    pub(super) async fn append(&mut self, data: Vec<u8>) -> io::Result<()> {
        let file = self.file.clone();
        let offset = self.length;
        self.length += data.len() as u64;
        spawn_blocking(move || file.write_all_at(&data, offset)).await?
    }

    /// Leaves a named file in place when this value is dropped.
    pub(super) fn keep(&mut self) {
        if let Some(path) = &mut self.path {
            path.disable_cleanup(true);
        }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    /// Returns a reader that starts at the beginning of the file.
    pub(super) fn reader(&self) -> BodyFileReader {
        BodyFileReader { file: self.file.clone(), offset: 0, length: self.length, read: None }
    }
}

pub(crate) struct BodyFileReader {
    file: Arc<File>,
    offset: u64,
    length: u64,
    /// The read that is in progress.
    read: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl BodyFileReader {
    /// Returns the next chunk, and whether that is the last. Cancelling the call loses no data.
    pub(super) async fn next_chunk(&mut self) -> io::Result<(Bytes, bool)> {
        let offset = self.offset;
        let size = CHUNK_BYTES.min(self.length - offset);
        let read = self.read.get_or_insert_with(|| {
            let file = self.file.clone();
            spawn_blocking(move || {
                let mut chunk = vec![0; size as usize];
                file.read_exact_at(&mut chunk, offset).map(|()| chunk)
            })
        });
        let result = read.await;
        self.read = None;
        let chunk = result??;
        self.offset += size;
        Ok((chunk.into(), self.offset == self.length))
    }
}
