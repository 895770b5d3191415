//! The sink that appends rows to a file.
//!
//! The store deletes rows as soon as the sink accepts them. So this sink accepts rows only once they are on
//! the disk. It removes what a failed write has left. A killed process can leave half a row, which stays in
//! the file until the next shipment removes it. If the path is a pipe or a device, rows are only written,
//! with no lock, sync or repair.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::retry_on_intr;

use super::interface::{Sink, SinkError};
use super::json_lines::write_json_lines;
use crate::ship::row::Row;

/// How every row begins.
const ROW_START: &[u8] = b"{\"id\":\"";
/// No row is longer than this, so the start of a half-written row lies within this much of the file's end.
const MAX_ROW_BYTES: u64 = 1 << 20;
const WRITE_BUFFER_BYTES: usize = 1 << 16;

/// A sink that appends rows to a file as JSON Lines, and syncs the file.
///
/// The file is opened anew for each shipment, so it can be moved away at any time. It is locked with `flock`
/// while rows are written. So several processes can share one file, and a program that takes the lock to read
/// the file sees no write in progress. The last line can still be half a row, if a process was killed while
/// it held the lock.
#[derive(Clone, Debug)]
pub struct FileSink {
    path: PathBuf,
}

impl FileSink {
    /// Creates a sink for the file at `path`. The file is created, with mode 0640, when there are rows for
    /// it. A relative `path` is relative to the process's working directory at the time of each shipment.
    pub fn new(path: impl AsRef<Path>) -> FileSink {
        FileSink { path: path.as_ref().into() }
    }

    /// Writes to a pipe or a device, which cannot be repaired or synced.
    fn append_to_special_file(&self, rows: &[Row]) -> io::Result<()> {
        // This is opened only for writing. A pipe that this process could itself read from would accept
        // rows even with no real reader, and they would be lost.
        let file = File::options().append(true).open(&self.path)?;
        write_json_lines(rows, BufWriter::new(file))
    }

    fn append_to_regular_file(&self, rows: &[Row]) -> io::Result<()> {
        let file = self.open_and_lock()?;
        self.sync_folder()?;
        let original_length = repair_last_line(&file)?;

        if let Err(error) = write_and_sync(&file, rows) {
            // After an error, all of these rows are shipped again, so what was written of them is removed. If
            // the truncation fails too, the next call of `repair_last_line` removes any half row.
            let _ = file.set_len(original_length);
            return Err(error);
        }
        Ok(())
    }

    /// Opens and locks the file that is at the sink's path. The lock is released when the file is closed.
    fn open_and_lock(&self) -> io::Result<File> {
        loop {
            let file = File::options().read(true).append(true).create(true).mode(0o640).open(&self.path)?;
            retry_on_intr(|| flock(&file, FlockOperation::LockExclusive))?;
            // While this waited for the lock, a loader may have moved the file away, read it and deleted it.
            // Rows that were written to that file now would never be read.
            if is_at_path(&file, &self.path)? {
                return Ok(file);
            }
        }
    }

    /// Syncs the folder that holds the file, without which a new file does not survive a power failure.
    ///
    /// This is done for every shipment, because whoever created the file may have failed or been killed before
    /// syncing the folder.
    fn sync_folder(&self) -> io::Result<()> {
        // If the path is a symbolic link, the folder that matters is that of the link's target.
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        // The parent of a bare file name is the empty path, which cannot be opened without the dot.
        let folder = path.parent().unwrap_or(&path).join(".");
        let Err(error) = File::open(folder).and_then(|folder| folder.sync_all()) else {
            return Ok(());
        };
        match error.kind() {
            // The folder may be written but not read, or its file system cannot sync folders. No later attempt
            // would do better, so failing would only stop the rows for good.
            ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::Unsupported => Ok(()),
            _ => Err(error),
        }
    }
}

impl Sink for FileSink {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        let is_special_file = self.path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let appended = if is_special_file {
            self.append_to_special_file(rows)
        } else {
            self.append_to_regular_file(rows)
        };
        appended.map_err(|error| format!("cannot write {}: {error}", self.path.display()).into())
    }
}

/// Returns whether `path` still leads to `file`.
fn is_at_path(file: &File, path: &Path) -> io::Result<bool> {
    let opened = file.metadata()?;
    match path.metadata() {
        Ok(current) => Ok(current.dev() == opened.dev() && current.ino() == opened.ino()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

fn write_and_sync(file: &File, rows: &[Row]) -> io::Result<()> {
    write_json_lines(rows, BufWriter::with_capacity(WRITE_BUFFER_BYTES, file))?;
    file.sync_data()
}

/// Makes sure that the file is empty or ends with a newline, and returns its length then.
///
/// If the last line is the start of a row, a process was killed while writing it, and the line is removed.
/// That row was never acknowledged, so it will be shipped again. Any other unfinished line was written by
/// somebody else, and is kept.
fn repair_last_line(mut file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    // Nothing is read from an empty file, which therefore counts as ending with a newline.
    let mut last_byte = [b'\n'];
    file.read_at(&mut last_byte, length.saturating_sub(1))?;
    if last_byte == [b'\n'] {
        return Ok(length);
    }

    let tail_length = length.min(MAX_ROW_BYTES);
    let mut tail = vec![0; tail_length as usize];
    file.read_exact_at(&mut tail, length - tail_length)?;
    let last_line = tail.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    // The second test finds a row that was cut off so early that it is shorter than `ROW_START`.
    let is_partial_row = last_line.starts_with(ROW_START) || ROW_START.starts_with(last_line);
    if is_partial_row {
        file.set_len(length - last_line.len() as u64)?;
    } else {
        file.write_all(b"\n")?;
    }
    Ok(file.metadata()?.len())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use shmeter_test_kit::wait_until;

    use super::*;

    /// Returns how many of this process's descriptors are open on the file at `path`.
    fn descriptor_count(path: &Path) -> usize {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        descriptors.filter(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == path)).count()
    }

    #[test]
    fn a_file_that_is_moved_away_while_the_sink_waits_for_its_lock_is_not_the_one_written() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("rows");
        let loaders_file = File::create(&path).unwrap();
        flock(&loaders_file, FlockOperation::LockExclusive).unwrap();

        let sink = FileSink::new(&path);
        let shipment = std::thread::spawn(move || sink.open_and_lock()?.write_all(b"a row"));
        wait_until("the sink has opened the file", || descriptor_count(&path) == 2);
        let moved = folder.path().join("loading");
        fs::rename(&path, &moved).unwrap();
        drop(loaders_file);

        shipment.join().unwrap().unwrap();
        assert_eq!(fs::read_to_string(moved).unwrap(), "");
        assert_eq!(fs::read_to_string(path).unwrap(), "a row");
    }
}
