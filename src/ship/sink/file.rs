//! The sink that appends to a file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

use super::{Sink, SinkError, write_lines};
use crate::ship::Row;

const ROW_START: &[u8] = b"{\"id\":\"";
/// No row is longer.
const LONGEST_ROW: u64 = 1 << 20;

/// Appends rows to a file as JSON Lines, and syncs it.
///
/// The file is opened anew for each shipment, so it can be moved away at any time. It is locked with
/// `flock` meanwhile, so processes can share it, and a loader can wait for the last line.
#[derive(Clone, Debug)]
pub struct FileSink {
    path: PathBuf,
}

impl FileSink {
    /// A sink for the file at `path`, which is created with mode 0640 when there are rows for it.
    pub fn new(path: impl AsRef<Path>) -> FileSink {
        FileSink { path: path.as_ref().into() }
    }

    fn append(&self, rows: &[Row]) -> io::Result<()> {
        // A pipe that this process could read from itself would swallow rows.
        if self.path.metadata().is_ok_and(|found| !found.is_file()) {
            return write_lines(rows, BufWriter::new(File::options().append(true).open(&self.path)?));
        }
        let file = File::options().read(true).append(true).create(true).mode(0o640).open(&self.path)?;
        flock(&file, FlockOperation::LockExclusive)?;
        let length = mend(&file)?;
        let written =
            write_lines(rows, BufWriter::with_capacity(1 << 16, &file)).and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(file.set_len(length)))?;
        match self.path.parent().filter(|_| length == 0) {
            Some(folder) => File::open(folder.join("."))?.sync_all(),
            None => Ok(()),
        }
    }
}

/// Removes the half of a row that a killed writer left, and gives the file's length. That row was
/// never acknowledged, so it comes again. Anybody else's last line is ended instead.
fn mend(mut file: &File) -> io::Result<u64> {
    let (length, mut last) = (file.metadata()?.len(), [b'\n']);
    file.read_at(&mut last, length.saturating_sub(1))?;
    if last == *b"\n" {
        return Ok(length);
    }
    let mut end = vec![0; length.min(LONGEST_ROW) as usize];
    let from = length - end.len() as u64;
    file.read_exact_at(&mut end, from)?;
    let line = end.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    if line.starts_with(ROW_START) || ROW_START.starts_with(line) {
        file.set_len(length - line.len() as u64)?;
    } else {
        file.write_all(b"\n")?;
    }
    Ok(file.metadata()?.len())
}

impl Sink for FileSink {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        Ok(self.append(rows).map_err(|error| format!("cannot write {}: {error}", self.path.display()))?)
    }
}
