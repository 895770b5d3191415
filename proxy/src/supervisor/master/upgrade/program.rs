//! The program's file: finding where it is installed, and executing it in place of the running program.

use std::convert::Infallible;
use std::ffi::{CString, NulError, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};

use super::protocol::{Handoff, STEP_VARIABLE, Step};
use super::transfer::{self, Files};
use crate::supervisor::signals::BlockedSignals;

/// This path leads to the running program even if its file has been replaced or removed.
const RUNNING_PROGRAM: &str = "/proc/self/exe";

/// How the instance was started. An upgrade starts the new program in the same way.
pub(crate) struct Invocation {
    /// Where the program is installed. Symbolic links in the path are not resolved, so that pointing a link
    /// at another program installs that program.
    pub(crate) program: PathBuf,
    /// The command line, beginning with the program's name.
    pub(crate) arguments: Vec<OsString>,
}

impl Invocation {
    /// Returns how this process was started. Call this at the start, before the file can have been replaced.
    pub(crate) fn of_this_process() -> io::Result<Invocation> {
        let arguments: Vec<OsString> = std::env::args_os().collect();
        let name = arguments.first().cloned().unwrap_or_default();
        // The parent is free to give a program any name, so each path is checked against the running file.
        let running = ProgramStamp::of(RUNNING_PROGRAM.as_ref())?;
        let is_running = |path: &PathBuf| ProgramStamp::of(path).is_ok_and(|stamp| stamp == running);
        let program = match paths_for_name(&name).into_iter().find(is_running) {
            Some(path) => std::path::absolute(path)?,
            None => std::env::current_exe()?,
        };
        Ok(Invocation { program, arguments })
    }

    /// Returns the invocation that `handoff` records.
    pub(crate) fn of_handoff(handoff: &Handoff) -> Invocation {
        let arguments = handoff.arguments.iter().cloned().map(OsString::from_vec).collect();
        Invocation { program: handoff.program.clone(), arguments }
    }
}

/// Returns the paths at which a shell would look for the command `name`.
fn paths_for_name(name: &OsStr) -> Vec<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return vec![name.into()];
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path).map(|folder| folder.join(name)).collect()
}

/// Tells one file, or one version of a file, from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProgramStamp {
    device: u64,
    inode: u64,
    modified: SystemTime,
}

impl ProgramStamp {
    pub(crate) fn of(path: &Path) -> io::Result<ProgramStamp> {
        let metadata = path.metadata()?;
        Ok(ProgramStamp { device: metadata.dev(), inode: metadata.ino(), modified: metadata.modified()? })
    }
}

/// Opens the running program's file, so that it can be executed again after a failed upgrade.
pub(crate) fn open_running_program() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(RUNNING_PROGRAM, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

impl Handoff {
    /// Replaces this process's program with the program at `path`, which receives this message and `files`.
    /// Returns only after a failure, which leaves the process as it was.
    ///
    /// This must be called on the main thread. `execve` ends every other thread, and the kernel kills the
    /// workers when the thread that started them ends.
    pub(crate) fn execute(&self, path: &Path, files: &Files) -> io::Result<Infallible> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let arguments = c_strings(&self.arguments)?;
        let environment = c_strings(&self.environment)?;

        // `execve` closes every descriptor but the standard three. The files stay open, and keep their locks,
        // because they wait in the queue of the socket that becomes stdin.
        let (sender, receiver) = UnixStream::pair()?;
        transfer::send(&sender, self, files)?;
        let original_stdin = io::stdin().as_fd().try_clone_to_owned()?;
        let _blocked = BlockedSignals::new()?;
        log::logger().flush();
        rustix::stdio::dup2_stdin(&receiver)?;

        // The standard library's `exec` would leave `SIGPIPE` fatal after a failure.
        let Err(error) = nix::unistd::execve(&path, &arguments, &environment);
        rustix::stdio::dup2_stdin(&original_stdin)?;
        Err(error.into())
    }
}

/// A handoff that this program has received, with its files. The new program keeps it until the upgrade has
/// succeeded, so that it can pass everything back.
pub(crate) struct ReceivedHandoff {
    pub(crate) handoff: Handoff,
    pub(crate) files: Files,
}

impl ReceivedHandoff {
    /// Executes the old program again, and tells it that the upgrade has failed for the reason `failure`.
    /// Returns only if that is impossible.
    pub(crate) fn roll_back(&mut self, failure: String) -> io::Result<Infallible> {
        self.handoff.failure = Some(failure);
        let old_program = self.files.get(self.handoff.old_program)?;
        let path = format!("/proc/self/fd/{}", old_program.as_raw_fd());
        self.handoff.execute(path.as_ref(), &self.files)
    }
}

fn c_strings(strings: &[Vec<u8>]) -> Result<Vec<CString>, NulError> {
    strings.iter().cloned().map(CString::new).collect()
}

/// Returns this process's environment as `NAME=VALUE` strings, with [`STEP_VARIABLE`] set for a handoff.
pub(crate) fn environment_for_handoff() -> Vec<Vec<u8>> {
    let mut variables: Vec<(OsString, OsString)> = std::env::vars_os().collect();
    variables.retain(|(name, _)| name != STEP_VARIABLE);
    variables.push((STEP_VARIABLE.into(), Step::Handoff.as_str().into()));
    variables.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()).collect()
}
