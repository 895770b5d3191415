//! A worker's process, as the master sees it: starting the process, and carrying messages to and from it.
//!
//! The master must never wait for a worker, which may hang. So two background tasks do all the waiting for
//! each process. One task writes to the worker's control socket, and the other reads from that socket and
//! awaits the exit.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use shmeter_pingora::admin::Role;
use shmeter_pingora::syntax::ConfigSnapshot;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::Child;
use tokio::sync::{Notify, mpsc};

use crate::supervisor::control::{Command, MessageReader, send_descriptors, send_message};
use crate::supervisor::pool::{ChildEvent, WorkerProcess};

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
    commands: mpsc::UnboundedSender<Command>,
    kill_request: Arc<Notify>,
}

impl ChildProcess {
    /// Starts a worker. Its messages, and finally its exit, are sent to `events`.
    pub(super) fn spawn(
        role: Role,
        init: WorkerInit,
        events: mpsc::UnboundedSender<ChildEvent>,
    ) -> io::Result<ChildProcess> {
        let (master_end, worker_end) = std::os::unix::net::UnixStream::pair()?;
        master_end.set_nonblocking(true)?;
        let (from_worker, to_worker) = UnixStream::from_std(master_end)?.into_split();

        // This path leads to the running executable even if its file has been replaced or removed.
        let child = tokio::process::Command::new("/proc/self/exe")
            .arg0("shmeter")
            .args(["worker", role.as_str()])
            // The worker gets its end of the control socket as its standard input.
            .stdin(OwnedFd::from(worker_end))
            .kill_on_drop(true)
            .spawn()?;
        let pid = child.id().ok_or(io::ErrorKind::NotFound)?;

        let (commands, queued_commands) = mpsc::unbounded_channel();
        let kill_request = Arc::new(Notify::new());
        tokio::spawn(write_to_worker(to_worker, init, queued_commands));
        tokio::spawn(watch_worker(child, pid, from_worker, kill_request.clone(), events));
        Ok(ChildProcess { pid, commands, kill_request })
    }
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
    init: WorkerInit,
    mut commands: mpsc::UnboundedReceiver<Command>,
) -> io::Result<()> {
    // `send_descriptors` takes the descriptors by value and drops them once they are sent, so that this task
    // does not keep a listening socket open.
    send_descriptors(socket.as_ref(), init.descriptors).await?;
    send_message(&mut socket, &*init.snapshot).await?;
    while let Some(command) = commands.recv().await {
        send_message(&mut socket, &command).await?;
    }
    Ok(())
}

/// Turns the worker's messages and its exit into events, and kills the worker when `kill_request` is
/// notified.
async fn watch_worker(
    mut child: Child,
    pid: u32,
    socket: OwnedReadHalf,
    kill_request: Arc<Notify>,
    events: mpsc::UnboundedSender<ChildEvent>,
) {
    let forward_statuses = async {
        let mut messages = MessageReader::new(socket);
        while let Some(status) = messages.receive().await {
            let _ = events.send(ChildEvent::Status { pid, status });
        }
    };
    let wait_for_exit = async {
        tokio::select! {
            _ = child.wait() => {}
            () = kill_request.notified() => {
                // If the kill fails, the process has exited already.
                let _ = child.start_kill();
            }
        }
        child.wait().await
    };
    // The exit is reported only after the last message, which may say why the worker has exited.
    let ((), exit) = tokio::join!(forward_statuses, wait_for_exit);
    let _ = events.send(ChildEvent::Exited { pid, exit });
}
