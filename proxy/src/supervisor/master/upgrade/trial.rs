//! The old master's side of a *trial*, in which the new program shows that it can take over.
//!
//! The new program runs as a child of the master, with the master's own command line. Whatever it does, the
//! master and its workers go on undisturbed.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::MemfdFlags;
use rustix::process::{Pid, Signal};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::program::Invocation;
use super::protocol::{Hello, PROTOCOL, Resources, STEP_VARIABLE, Step};
use super::transfer::{self, Files};
use crate::supervisor::control::MessageReader;
use crate::supervisor::master::error::UpgradeError;
use crate::supervisor::signals::BlockedSignals;

/// How long the new program may take to start.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the new program may then take to load the conf, which includes resolving its host names.
const CONF_TIMEOUT: Duration = Duration::from_secs(30);
/// How many bytes of a failed program's standard error are quoted in the error.
const MAX_QUOTED_BYTES: u64 = 2000;

/// A trial that is under way. Dropping this kills the new program.
pub(crate) struct Trial {
    result: oneshot::Receiver<Result<(), UpgradeError>>,
}

impl Trial {
    /// Starts the installed program, and a task that waits for its answer.
    pub(crate) fn start(
        invocation: &Invocation,
        resources: Resources,
        files: Files,
    ) -> Result<Trial, UpgradeError> {
        let (master_end, program_end) = std::os::unix::net::UnixStream::pair()?;
        master_end.set_nonblocking(true)?;
        let socket = UnixStream::from_std(master_end)?;
        let process = TrialProcess::spawn(invocation, program_end.into())
            .map_err(|source| UpgradeError::Execute { program: invocation.program.clone(), source })?;

        let (mut sender, result) = oneshot::channel();
        tokio::spawn(async move {
            let answer = tokio::select! {
                answer = converse(socket, process.pid, resources, files) => answer,
                () = sender.closed() => Ok(()),
            };
            let _ = sender.send(process.finish(answer).await);
        });
        Ok(Trial { result })
    }

    /// Returns the result once the trial's process has ended, and `None` until then.
    pub(crate) fn take_result(&mut self) -> Option<Result<(), UpgradeError>> {
        self.result.try_recv().ok()
    }
}

/// Why a program has not passed its trial.
enum Failure {
    /// The program closed its socket, or wrote something else than an answer to it.
    NoAnswer,
    Other(UpgradeError),
}

impl From<UpgradeError> for Failure {
    fn from(error: UpgradeError) -> Failure {
        Failure::Other(error)
    }
}

/// Checks the program's greeting, sends it what it needs to load the conf, and waits for its verdict.
async fn converse(
    mut socket: UnixStream,
    pid: u32,
    resources: Resources,
    files: Files,
) -> Result<(), Failure> {
    let (read_half, write_half) = socket.split();
    let mut messages = MessageReader::new(read_half);

    let hello = timeout(HELLO_TIMEOUT, messages.receive::<Hello>()).await;
    let hello = hello.map_err(|_| UpgradeError::Hung(HELLO_TIMEOUT))?.ok_or(Failure::NoAnswer)?;
    if hello.pid != pid {
        return Err(UpgradeError::RunsAsChild.into());
    }
    if !hello.protocols.contains(&PROTOCOL) {
        return Err(UpgradeError::UnknownProtocol.into());
    }

    transfer::send(write_half.as_ref(), &resources, &files).map_err(UpgradeError::Io)?;
    // A shutdown during the trial must be able to close the listening sockets.
    drop(files);
    let verdict = timeout(CONF_TIMEOUT, messages.receive::<Result<(), String>>()).await;
    let verdict = verdict.map_err(|_| UpgradeError::Hung(CONF_TIMEOUT))?.ok_or(Failure::NoAnswer)?;
    verdict.map_err(|message| UpgradeError::Refused(message).into())
}

/// The new program's process. Dropping this kills the process.
struct TrialProcess {
    child: Child,
    pid: u32,
    /// A memory file that receives the program's standard error.
    stderr: File,
}

impl TrialProcess {
    fn spawn(invocation: &Invocation, socket: OwnedFd) -> io::Result<TrialProcess> {
        let stderr = File::from(rustix::fs::memfd_create("shmeter-trial", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new(&invocation.program);
        if let Some((name, arguments)) = invocation.arguments.split_first() {
            command.arg0(name).args(arguments);
        }
        command.env(STEP_VARIABLE, Step::Trial.as_str());
        command.stdin(socket).stdout(Stdio::null()).stderr(stderr.try_clone()?);
        // In a process group of its own, the program can be killed together with whatever it has started.
        command.process_group(0);
        let _blocked = BlockedSignals::new()?;
        let child = command.spawn()?;
        let pid = child.id().ok_or(io::ErrorKind::NotFound)?;
        Ok(TrialProcess { child, pid, stderr })
    }

    fn kill(&self) {
        // `id` is `None` once the process has been waited for, when its pid may belong to another process.
        if let Some(group) = self.child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }

    /// Ends the process, and turns its `answer` into the trial's result.
    async fn finish(mut self, answer: Result<(), Failure>) -> Result<(), UpgradeError> {
        // A process that is exiting already keeps its own exit status.
        self.kill();
        let status = self.child.wait().await?;
        match answer {
            Ok(()) => Ok(()),
            Err(Failure::Other(error)) => Err(error),
            Err(Failure::NoAnswer) => Err(UpgradeError::Exited { status, stderr: self.read_stderr()? }),
        }
    }

    fn read_stderr(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.stderr.rewind()?;
        (&self.stderr).take(MAX_QUOTED_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
    }
}

impl Drop for TrialProcess {
    fn drop(&mut self) {
        self.kill();
    }
}
