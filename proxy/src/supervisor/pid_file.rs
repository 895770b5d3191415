//! The pid file, and how `shmeter -s` reaches the master and learns the outcome.
//!
//! The master keeps the file locked, so one that a killed master left is never believed. It writes
//! the outcome of each reload to a file beside it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::failure::Failure;

const POLL: Duration = Duration::from_millis(10);
/// Longer than the master gives new workers to start.
const RELOAD_PATIENCE: Duration = Duration::from_secs(90);

/// A time that processes can compare.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct Moment(i64, i64);

impl Moment {
    pub(super) fn now() -> Moment {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        Moment(now.tv_sec, now.tv_nsec)
    }
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    began: Moment,
    result: Result<(), String>,
}

fn outcome_path(pid_file: &Path) -> PathBuf {
    let mut path = pid_file.as_os_str().to_owned();
    path.push(".reload");
    path.into()
}

/// These files may be in a folder that anyone can write to, so a link is not followed.
fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?.into())
}

fn read_pid(file: &File) -> io::Result<Option<Pid>> {
    let mut text = String::new();
    file.take(32).read_to_string(&mut text)?;
    match text.trim().parse::<i32>() {
        Ok(pid @ 1..) => Ok(Pid::from_raw(pid)),
        _ if text.is_empty() => Ok(None),
        _ => Err(io::Error::other("it holds something other than a pid")),
    }
}

/// Whether the master that made `file` is alive.
fn is_locked(file: &File) -> bool {
    let taken = rustix::fs::flock(file, FlockOperation::NonBlockingLockShared).is_err();
    let _ = rustix::fs::flock(file, FlockOperation::Unlock);
    taken
}

/// The master's side. Dropping it removes the files.
pub(super) struct PidFile {
    path: PathBuf,
    locked: File,
    failure: String,
}

impl PidFile {
    pub(super) fn create(path: &Path) -> Result<PidFile, Failure> {
        let create = || {
            let mut file = open(path, OFlags::RDWR | OFlags::CREATE)?;
            if !file.metadata()?.is_file() || file.metadata()?.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::Error::other("it is not a plain file of this user's"));
            }
            if let Some(pid) = read_pid(&file)?.filter(|_| is_locked(&file)) {
                return Err(io::Error::other(format!("it belongs to a running instance, with pid {pid}")));
            }
            rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
            file.set_len(0)?;
            io::Seek::rewind(&mut file)?;
            file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
            Ok(file)
        };
        let file =
            create().map_err(|error| format!("cannot use the pid file {}: {error}", path.display()))?;
        let _ = std::fs::remove_file(outcome_path(path));
        Ok(PidFile { path: path.into(), locked: file, failure: String::new() })
    }

    /// Whoever waits for the exit still has the file open, and reads `failure` after the pid.
    pub(super) fn close(mut self, failure: Option<&str>) {
        self.failure = failure.unwrap_or_default().into();
    }

    /// Tells whoever asked for a reload before `began` how it went.
    pub(super) fn announce(&self, began: Moment, result: Result<(), String>) {
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
            file.write_all(&serde_json::to_vec(&Outcome { began, result })?)?;
            Ok(file.persist(outcome_path(&self.path)).map(drop)?)
        };
        if let Err(error) = write() {
            log::error!("cannot write {}: {error}", outcome_path(&self.path).display());
        }
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(outcome_path(&self.path));
        if std::fs::remove_file(&self.path).is_ok() {
            let _ = self.locked.write_all(self.failure.as_bytes());
        }
    }
}

/// A running master, as a command sees it.
pub(crate) struct Running {
    path: PathBuf,
    file: File,
    pid: Pid,
}

impl Running {
    pub(crate) fn find(path: &Path) -> Result<Running, Failure> {
        let find = || {
            let file = open(path, OFlags::RDONLY)?;
            let pid = read_pid(&file)?.filter(|_| is_locked(&file));
            let pid = pid.ok_or_else(|| io::Error::other("the master that wrote it has gone"))?;
            Ok::<_, io::Error>(Running { path: path.into(), file, pid })
        };
        Ok(find().map_err(|error| format!("not running, by the pid file {}: {error}", path.display()))?)
    }

    fn signal(&self, signal: Signal) -> Result<(), Failure> {
        let sent = rustix::process::kill_process(self.pid, signal);
        Ok(sent.map_err(|error| format!("cannot signal the master, with pid {}: {error}", self.pid))?)
    }

    /// Signals the master, and waits for it to exit.
    pub(crate) fn end(&self, signal: Signal) -> Result<(), Failure> {
        self.signal(signal)?;
        while is_locked(&self.file) {
            std::thread::sleep(POLL);
        }
        let failure = io::read_to_string(&self.file)?;
        if failure.is_empty() { Ok(()) } else { Err(format!("it has ended, but {failure}").into()) }
    }

    pub(crate) fn reload(&self) -> Result<(), Failure> {
        let (asked, since) = (Moment::now(), Instant::now());
        self.signal(Signal::HUP)?;
        while is_locked(&self.file) {
            let outcome = open(&outcome_path(&self.path), OFlags::RDONLY).ok();
            match outcome.and_then(|file| serde_json::from_reader(io::BufReader::new(file)).ok()) {
                Some(Outcome { began, result }) if began >= asked => {
                    return result.map_err(|cause| {
                        format!("the reload failed, and the old conf goes on: {cause}").into()
                    });
                }
                _ if since.elapsed() > RELOAD_PATIENCE => return Err("the master has not answered".into()),
                _ => std::thread::sleep(POLL),
            }
        }
        Err("the master exited before it had reloaded".into())
    }
}
