//! Passing open file descriptors from the master to another program, over a Unix socket with `SCM_RIGHTS`.
//!
//! The kernel limits how many descriptors one message may carry, so the descriptors go in batches. The data
//! of each message is a single byte, which says whether another batch follows.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

/// How many descriptors go in one message. Linux allows 253.
const BATCH_SIZE: usize = 200;
/// How many bytes of ancillary data a full batch takes.
const ANCILLARY_SIZE: usize = rustix::cmsg_space!(ScmRights(BATCH_SIZE));

// The two values of the *marker*, which is the one byte of data in each message.
const MORE_BATCHES: u8 = 0;
const LAST_BATCH: u8 = 1;

/// Sends copies of `descriptors`, of which there must be at least one.
pub(crate) async fn send_descriptors(socket: &UnixStream, descriptors: Vec<Arc<OwnedFd>>) -> io::Result<()> {
    for (batch, marker) in batches(&descriptors) {
        socket.async_io(Interest::WRITABLE, || send_batch(socket.as_fd(), batch, marker)).await?;
    }
    Ok(())
}

/// Like [`send_descriptors`], but fails instead of waiting if the socket's queue is full.
pub(crate) fn send_descriptors_now(socket: BorrowedFd<'_>, descriptors: &[Arc<OwnedFd>]) -> io::Result<()> {
    for (batch, marker) in batches(descriptors) {
        send_batch(socket, batch, marker)?;
    }
    Ok(())
}

/// Splits `descriptors` into batches, each with its marker.
fn batches(descriptors: &[Arc<OwnedFd>]) -> Vec<(&[Arc<OwnedFd>], u8)> {
    let mut batches: Vec<_> = descriptors.chunks(BATCH_SIZE).map(|batch| (batch, MORE_BATCHES)).collect();
    if let Some((_, marker)) = batches.last_mut() {
        *marker = LAST_BATCH;
    }
    batches
}

fn send_batch(socket: BorrowedFd<'_>, batch: &[Arc<OwnedFd>], marker: u8) -> io::Result<()> {
    let batch: Vec<BorrowedFd<'_>> = batch.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); ANCILLARY_SIZE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&batch));
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    rustix::net::sendmsg(socket, &[IoSlice::new(&[marker])], &mut ancillary, flags)?;
    Ok(())
}

/// Blocks until every batch has arrived, and returns the descriptors in the order in which they were sent.
pub(crate) fn receive_descriptors(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let mut descriptors = Vec::new();
    loop {
        let marker = receive_batch(socket.as_fd(), &mut descriptors)?;
        if marker != MORE_BATCHES {
            return Ok(descriptors);
        }
    }
}

/// Adds one batch to `descriptors`, and returns the byte that came with the batch.
fn receive_batch(socket: BorrowedFd<'_>, descriptors: &mut Vec<OwnedFd>) -> io::Result<u8> {
    let mut marker = [0];
    let mut space = [MaybeUninit::uninit(); ANCILLARY_SIZE];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut marker)],
            &mut ancillary,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(batch) = message {
            descriptors.extend(batch);
        }
    }
    Ok(marker[0])
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    /// Returns a file that can be recognised by its length.
    fn file_of_length(length: u64) -> Arc<OwnedFd> {
        let file = tempfile::tempfile().unwrap();
        file.set_len(length).unwrap();
        Arc::new(file.into())
    }

    #[tokio::test]
    async fn descriptors_arrive_in_order_however_many_batches_they_take() {
        for count in [2, BATCH_SIZE, BATCH_SIZE + 1] {
            let (master, worker) = std::os::unix::net::UnixStream::pair().unwrap();
            master.set_nonblocking(true).unwrap();
            let master = UnixStream::from_std(master).unwrap();
            let mut sent = vec![file_of_length(1); count - 1];
            sent.push(file_of_length(2));

            send_descriptors(&master, sent).await.unwrap();
            drop(master);
            let received = receive_descriptors(&worker).unwrap();

            let lengths: Vec<u64> =
                received.into_iter().map(|file| File::from(file).metadata().unwrap().len()).collect();
            let mut expected = vec![1; count - 1];
            expected.push(2);
            assert_eq!(lengths, expected);
        }
    }

    #[test]
    fn a_socket_that_closes_before_the_last_batch_is_an_error() {
        let (master, worker) = std::os::unix::net::UnixStream::pair().unwrap();
        drop(master);
        assert_eq!(receive_descriptors(&worker).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
