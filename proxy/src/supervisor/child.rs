//! Starting one worker, and carrying messages to and from it without ever waiting for it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{Notify, mpsc};

use super::control::{self, Order, Report};
use shmeter_pingora::admin::Role;
use shmeter_pingora::syntax::ConfigSnapshot;

/// What a worker is handed.
pub(super) struct Kit {
    pub(super) descriptors: Vec<Arc<OwnedFd>>,
    pub(super) inputs: Arc<ConfigSnapshot>,
}

/// News of the worker with this pid. `Exited` comes last.
pub(super) struct Event(pub(super) u32, pub(super) News);

pub(super) enum News {
    Said(Report),
    Exited(io::Result<ExitStatus>),
}

pub(super) struct Child {
    pub(super) pid: u32,
    orders: mpsc::UnboundedSender<Order>,
    kill: Arc<Notify>,
}

impl Child {
    pub(super) fn start(role: Role, kit: Kit, events: mpsc::UnboundedSender<Event>) -> io::Result<Child> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (from_worker, mut to_worker) = tokio::net::UnixStream::from_std(ours)?.into_split();
        // This is the running program even if its file has been replaced or removed.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("shmeter").args(["worker", role.as_str()]).stdin(OwnedFd::from(theirs));
        let mut process = command.kill_on_drop(true).spawn()?;
        let pid = process.id().ok_or(io::ErrorKind::NotFound)?;
        let ((orders, mut queue), kill) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
        let child = Child { pid, orders, kill: kill.clone() };

        tokio::spawn(async move {
            control::send_descriptors(to_worker.as_ref(), kit.descriptors).await?;
            control::send(&mut to_worker, &*kit.inputs).await?;
            while let Some(order) = queue.recv().await {
                control::send(&mut to_worker, &order).await?;
            }
            io::Result::Ok(())
        });
        tokio::spawn(async move {
            let listen = async {
                let mut lines = BufReader::new(from_worker).lines();
                while let Some(report) = control::receive(&mut lines).await {
                    let _ = events.send(Event(pid, News::Said(report)));
                }
            };
            let wait = async {
                tokio::select! {
                    _ = process.wait() => {}
                    () = kill.notified() => drop(process.start_kill()),
                }
                process.wait().await
            };
            let ((), status) = tokio::join!(listen, wait);
            let _ = events.send(Event(pid, News::Exited(status)));
        });
        Ok(child)
    }

    pub(super) fn order(&self, order: Order) {
        // If it has gone, its exit is on the way.
        let _ = self.orders.send(order);
    }

    pub(super) fn kill(&self) {
        self.kill.notify_one();
    }
}
