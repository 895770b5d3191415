//! A worker's process, as the master sees it: starting the process, and carrying messages to and from it.
//!
//! The master must never wait for a worker, which may hang. So two background tasks do all the waiting for
//! each process. One task writes to the worker's control socket, and the other reads from that socket and
//! awaits the exit.
//!
//! After an upgrade, the master has children that its previous program started. It knows only their pids and
//! their control sockets, so those two things are all that this file uses of any worker.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::sync::Arc;

use rustix::process::{Pid, Signal, WaitOptions};
use shmeter_pingora::admin::Role;
use shmeter_pingora::syntax::ConfigSnapshot;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

use super::upgrade::STEP_VARIABLE;
use crate::supervisor::control::{Command, MessageReader, send_descriptors, send_message};
use crate::supervisor::pool::{ChildEvent, WorkerProcess};
use crate::supervisor::signals::BlockedSignals;

/// What the master sends to a new worker before any command.
pub(super) struct WorkerInit {
    /// The zone, then the handover file, and then the listening sockets for the worker's role. In the
    /// *handover file*, an exiting reader saves the in-memory store for the next reader to load.
    pub(super) descriptors: Vec<Arc<OwnedFd>>,
    /// The text of the conf's files as the master read them. The worker builds its conf from this snapshot,
    /// so it has the master's conf even if the files have changed since.
    pub(super) snapshot: Arc<ConfigSnapshot>,
}

/// The master's handle to one worker's process.
pub(super) struct ChildProcess {
    pid: u32,
    /// A copy of the master's end of the control socket, to hand over in an upgrade.
    control_socket: Arc<OwnedFd>,
    commands: mpsc::UnboundedSender<Command>,
    kill_request: Arc<Notify>,
}

impl ChildProcess {
    /// Starts a worker, with `environment` added to this process's. Its messages, and finally its exit, are sent to `events`.
    pub(super) fn spawn(
        role: Role,
        init: WorkerInit,
        environment: &[(String, String)],
        events: mpsc::UnboundedSender<ChildEvent>,
    ) -> io::Result<ChildProcess> {
        let (master_end, worker_end) = std::os::unix::net::UnixStream::pair()?;
        master_end.set_nonblocking(true)?;
        let control_socket = Arc::new(OwnedFd::from(master_end));
        let stream = stream_from(&control_socket)?;

        let _blocked = BlockedSignals::new()?;
        // This path leads to the running executable even if its file has been replaced or removed.
        let child = std::process::Command::new("/proc/self/exe")
            .arg0("shmeter")
            .args(["worker", role.as_str()])
            .envs(environment.iter().cloned())
            .env_remove(STEP_VARIABLE)
            // The worker gets its end of the control socket as its standard input.
            .stdin(OwnedFd::from(worker_end))
            .spawn()?;
        Ok(ChildProcess::watch(child.id(), control_socket, stream, Some(init), events))
    }

    /// Takes charge of a worker that this process started before it executed the current program.
    pub(super) fn adopt(
        pid: u32,
        control_socket: Arc<OwnedFd>,
        events: mpsc::UnboundedSender<ChildEvent>,
    ) -> io::Result<ChildProcess> {
        let stream = stream_from(&control_socket)?;
        Ok(ChildProcess::watch(pid, control_socket, stream, None, events))
    }

    fn watch(
        pid: u32,
        control_socket: Arc<OwnedFd>,
        stream: UnixStream,
        init: Option<WorkerInit>,
        events: mpsc::UnboundedSender<ChildEvent>,
    ) -> ChildProcess {
        let (from_worker, to_worker) = stream.into_split();
        let (commands, queued_commands) = mpsc::unbounded_channel();
        let kill_request = Arc::new(Notify::new());
        tokio::spawn(write_to_worker(to_worker, init, queued_commands));
        tokio::spawn(watch_worker(pid, from_worker, kill_request.clone(), events));
        ChildProcess { pid, control_socket, commands, kill_request }
    }

    pub(super) fn control_socket(&self) -> Arc<OwnedFd> {
        self.control_socket.clone()
    }
}

fn stream_from(socket: &OwnedFd) -> io::Result<UnixStream> {
    UnixStream::from_std(socket.try_clone()?.into())
}

impl WorkerProcess for ChildProcess {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn send(&self, command: Command) {
        // This fails only if the worker has gone, and the event for its exit is then on the way.
        let _ = self.commands.send(command);
    }

    fn kill(&self) {
        self.kill_request.notify_one();
    }
}

/// Sends the worker `init`, and then each command as it is queued. An error means that the worker has gone.
async fn write_to_worker(
    mut socket: OwnedWriteHalf,
    init: Option<WorkerInit>,
    mut commands: mpsc::UnboundedReceiver<Command>,
) -> io::Result<()> {
    if let Some(init) = init {
        // `send_descriptors` takes the descriptors by value and drops them once they are sent, so that this
        // task does not keep a listening socket open.
        send_descriptors(socket.as_ref(), init.descriptors).await?;
        send_message(&mut socket, &*init.snapshot).await?;
    }
    while let Some(command) = commands.recv().await {
        send_message(&mut socket, &command).await?;
    }
    Ok(())
}

/// Turns the worker's messages and its exit into events, and kills the worker when `kill_request` is
/// notified.
async fn watch_worker(
    pid: u32,
    socket: OwnedReadHalf,
    kill_request: Arc<Notify>,
    events: mpsc::UnboundedSender<ChildEvent>,
) {
    let forward_statuses = async {
        let mut messages = MessageReader::new(socket);
        while let Some(status) = messages.receive_known().await {
            let _ = events.send(ChildEvent::Status { pid, status });
        }
    };
    // The exit is reported only after the last message, which may say why the worker has exited.
    let ((), exit) = tokio::join!(forward_statuses, wait_for_exit(pid, &kill_request));
    let _ = events.send(ChildEvent::Exited { pid, exit });
}

/// Waits for the child `pid` to exit, and meanwhile kills it when `kill_request` is notified.
async fn wait_for_exit(pid: u32, kill_request: &Notify) -> io::Result<ExitStatus> {
    let pid = Pid::from_raw(pid.cast_signed()).ok_or(io::ErrorKind::InvalidInput)?;
    let mut child_exits = signal(SignalKind::child())?;
    loop {
        if let Some((_, status)) = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG)? {
            return Ok(ExitStatus::from_raw(status.as_raw()));
        }
        tokio::select! {
            _ = child_exits.recv() => {}
            () = kill_request.notified() => {
                // The pid cannot belong to another process, because only this function reaps the child.
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
        }
    }
}
