//! What the master and a worker say to each other, over a socket that is the worker's stdin.
//!
//! The master first sends descriptors: the zone, the file through which readers hand the memory store
//! over, and the listening sockets. After that each side sends
//! lines of JSON, the master's first being the conf's snapshot.
//! Both ends are always the same program, so none of this is a format.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt, Interest, Lines};
use tokio::net::UnixStream;

use shmeter_pingora::admin::WorkerList;

/// From the master.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    Roster(WorkerList),
    ReopenLog,
    /// For a reader: no other will follow, so flush for the last time on leaving.
    Conclude,
    /// Accept no more, and exit when the open requests are done.
    Drain,
    /// Exit now.
    Stop,
}

/// From a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    Ready,
    /// A reader is alive, and so is its reclaim loop.
    Beat,
    /// It has been signalled to end. The master decides when, as the signal may have gone to all.
    Signalled,
    /// It accepts no more.
    Closed,
    Failed(String),
}

pub(super) async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line).await
}

/// `None` once the other side has gone. A call that is cancelled loses nothing.
pub(super) async fn receive<T: DeserializeOwned>(from: &mut Lines<impl AsyncBufRead + Unpin>) -> Option<T> {
    serde_json::from_str(&from.next_line().await.ok()??).ok()
}

/// Descriptors per message, which the kernel limits. Each message's one byte says if it is the last.
const BATCH: usize = 200;
type Space = [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(BATCH))];
const EMPTY: Space = [MaybeUninit::uninit(); size_of::<Space>()];

pub(super) async fn send_descriptors(socket: &UnixStream, all: Vec<Arc<OwnedFd>>) -> io::Result<()> {
    for (index, batch) in all.chunks(BATCH).enumerate() {
        let batch: Vec<BorrowedFd<'_>> = batch.iter().map(AsFd::as_fd).collect();
        let is_last = [u8::from((index + 1) * BATCH >= all.len())];
        let send = || {
            let mut space = EMPTY;
            let mut rights = SendAncillaryBuffer::new(&mut space);
            rights.push(SendAncillaryMessage::ScmRights(&batch));
            Ok(rustix::net::sendmsg(socket, &[IoSlice::new(&is_last)], &mut rights, SendFlags::NOSIGNAL)?)
        };
        socket.async_io(Interest::WRITABLE, send).await?;
    }
    Ok(())
}

/// This blocks.
pub(super) fn receive_descriptors(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let (mut all, mut is_last) = (Vec::new(), [0]);
    while is_last == [0] {
        let mut space = EMPTY;
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            rustix::net::recvmsg(
                &socket,
                &mut [IoSliceMut::new(&mut is_last)],
                &mut rights,
                RecvFlags::CMSG_CLOEXEC,
            )
        };
        if rustix::io::retry_on_intr(receive)?.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for message in rights.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                all.extend(descriptors);
            }
        }
    }
    Ok(all)
}
