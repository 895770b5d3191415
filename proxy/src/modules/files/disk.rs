//! Opening and reading files without making a thread's other requests wait for the disk.
//!
//! Each operation is first tried on the serving thread, in a form that fails at once unless the kernel has
//! everything in its caches. If that fails, the operation runs again on one of Tokio's blocking threads.

use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags, Stat, StatFs};
use rustix::io::{Errno, ReadWriteFlags, Result};
use tokio::sync::Semaphore;

use super::symlinks::SymlinkCheck;

/// How many blocking threads one `root` or `alias` may occupy in a process. The limit leaves threads for other
/// roots when a disk hangs.
const MAX_BLOCKING_THREADS: usize = 32;

/// How long a request waits for one operation, including the wait for a thread.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The `statfs` types of the file systems that open a cached file without asking a server or a daemon: ext4,
/// XFS, Btrfs, ZFS, F2FS, tmpfs, overlayfs, SquashFS and EROFS.
const LOCAL_FILE_SYSTEMS: [u32; 9] = [
    0x0000_EF53,
    0x5846_5342,
    0x9123_683E,
    0x2FC1_2FC1,
    0xF2F5_2010,
    0x0102_1994,
    0x794C_7630,
    0x7371_7368,
    0xE0F5_E1E2,
];

/// What a file is opened for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Read,
    /// Only to learn whether the file exists and what kind it is, which needs no permission to read it.
    Inspect,
}

impl Purpose {
    fn flags(self) -> OFlags {
        match self {
            // Without `NONBLOCK`, opening a FIFO would wait for a writer.
            Purpose::Read => OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC,
            Purpose::Inspect => OFlags::PATH | OFlags::CLOEXEC,
        }
    }
}

/// A file, a folder or anything else that has been opened.
pub(super) struct OpenFile {
    pub(super) descriptor: Arc<OwnedFd>,
    pub(super) kind: FileType,
    pub(super) size: u64,
    /// The time of the last change, in seconds since 1970.
    pub(super) modified: i64,
}

impl OpenFile {
    fn new(descriptor: OwnedFd) -> Result<OpenFile> {
        let Stat { st_mode, st_size, st_mtime, .. } = fs::fstat(&descriptor)?;
        Ok(OpenFile {
            descriptor: Arc::new(descriptor),
            kind: FileType::from_raw_mode(st_mode),
            size: u64::try_from(st_size).unwrap_or_default(),
            modified: st_mtime,
        })
    }
}

/// Access to the files of one `root` or `alias`.
pub(super) struct Disk {
    threads: Semaphore,
    /// Whether a blocking thread has looked up the file system's type. Until then, the disk may be remote.
    knows_file_system: AtomicBool,
    /// Whether any file was on a file system such as NFS or FUSE, where even opening a cached file can wait.
    has_remote_files: AtomicBool,
}

impl Disk {
    pub(super) fn new() -> Disk {
        Disk {
            threads: Semaphore::new(MAX_BLOCKING_THREADS),
            knows_file_system: AtomicBool::new(false),
            has_remote_files: AtomicBool::new(false),
        }
    }

    /// Opens the file at the absolute `path`. With `symlinks`, a forbidden link fails with `ELOOP`.
    pub(super) async fn open(
        &'static self,
        path: &[u8],
        purpose: Purpose,
        symlinks: Option<SymlinkCheck>,
    ) -> Result<OpenFile> {
        let flags = purpose.flags();
        if symlinks.is_none() && self.is_local() {
            match fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED) {
                Ok(descriptor) => return OpenFile::new(descriptor),
                Err(Errno::NOENT) => return Err(Errno::NOENT),
                // The path is not cached, or the kernel is older than 5.12. Any other error will recur below.
                Err(_) => {}
            }
        }
        let path = path.to_vec();
        self.run_blocking(move || {
            let opened = match symlinks {
                Some(check) => check.open(&path, flags),
                None => fs::open(&path[..], flags, Mode::empty()),
            };
            match &opened {
                Ok(descriptor) => self.record_file_system(|| fs::fstatfs(descriptor).ok()),
                // Under `try_files`, it may be that no file is ever found.
                Err(_) if !self.knows_file_system.load(Ordering::Relaxed) => {
                    let mut folders = Path::new(OsStr::from_bytes(&path)).ancestors();
                    self.record_file_system(|| folders.find_map(|folder| fs::statfs(folder).ok()));
                }
                Err(_) => {}
            }
            OpenFile::new(opened?)
        })
        .await
    }

    /// Reads at least one byte and at most `length`, starting at `offset`. The result is empty only at the end
    /// of the file.
    pub(super) async fn read(&'static self, file: &OpenFile, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut data = vec![0; length];
        if self.is_local() {
            let buffers = &mut [IoSliceMut::new(&mut data)];
            // Some kernels return 0 from this call before the end of the file, so 0 is checked below.
            if let Ok(count @ 1..) =
                rustix::io::preadv2(&file.descriptor, buffers, offset, ReadWriteFlags::NOWAIT)
            {
                data.truncate(count);
                return Ok(data);
            }
        }
        let descriptor = file.descriptor.clone();
        self.run_blocking(move || {
            let count = rustix::io::retry_on_intr(|| rustix::io::pread(&descriptor, &mut data[..], offset))?;
            data.truncate(count);
            Ok(data)
        })
        .await
    }

    /// Runs `operation` on a blocking thread. The result is `ETIMEDOUT` if that takes too long.
    pub(super) async fn run_blocking<T: Send + 'static>(
        &'static self,
        operation: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let run = async {
            let permit = self.threads.acquire().await.map_err(|_| Errno::CANCELED)?;
            let task = tokio::task::spawn_blocking(move || {
                // The thread keeps the permit, because the thread stays busy even if the request gives up.
                let _permit = permit;
                operation()
            });
            task.await.map_err(|_| Errno::CANCELED)?
        };
        // The future is boxed so that its state does not enlarge the futures of requests for cached files.
        Box::pin(tokio::time::timeout(TIMEOUT, run)).await.map_err(|_| Errno::TIMEDOUT)?
    }

    fn is_local(&self) -> bool {
        // This `Acquire` pairs with the `Release` in `record_file_system`.
        self.knows_file_system.load(Ordering::Acquire) && !self.has_remote_files.load(Ordering::Relaxed)
    }

    /// Records whether the file system that `describe` returns is local.
    fn record_file_system(&self, describe: impl FnOnce() -> Option<StatFs>) {
        // A remote file system asks its server for the description, so that is not repeated.
        if self.has_remote_files.load(Ordering::Relaxed) {
            return;
        }
        let is_local = describe().is_some_and(|info| LOCAL_FILE_SYSTEMS.contains(&(info.f_type as u32)));
        if !is_local {
            self.has_remote_files.store(true, Ordering::Relaxed);
        }
        self.knows_file_system.store(true, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_hung_disk_holds_up_neither_the_thread_nor_another_root() {
        let hung: &'static Disk = Box::leak(Box::new(Disk::new()));
        let healthy: &'static Disk = Box::leak(Box::new(Disk::new()));
        // Each operation waits until its sender is dropped, at the end of the test.
        let mut senders = Vec::new();
        for _ in 0..1000 {
            let (sender, receiver) = mpsc::channel::<()>();
            senders.push(sender);
            tokio::spawn(hung.run_blocking(move || Ok(receiver.recv())));
        }
        while hung.threads.available_permits() > 0 {
            tokio::task::yield_now().await;
        }

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "content").unwrap();
        let opened = healthy.open(file.path().as_os_str().as_bytes(), Purpose::Read, None).await.unwrap();
        assert_eq!(healthy.read(&opened, 3, 100).await.unwrap(), b"tent");
    }
}
