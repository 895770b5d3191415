//! Passing a message, and the open files that it refers to, to another program over a Unix socket.
//!
//! The message travels as JSON in a memory file, which is sent as the last of the descriptors. So sending
//! never waits for the receiver, which after an `execve` is the same process as the sender.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::MemfdFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::supervisor::control::{receive_descriptors, send_descriptors_now};

/// How a message refers to one of the [`Files`] that go with it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FileId(usize);

/// The open files that go with a message.
#[derive(Default)]
pub(crate) struct Files(Vec<Arc<OwnedFd>>);

impl Files {
    pub(crate) fn add(&mut self, file: impl Into<Arc<OwnedFd>>) -> FileId {
        self.0.push(file.into());
        FileId(self.0.len() - 1)
    }

    pub(crate) fn get(&self, id: FileId) -> io::Result<Arc<OwnedFd>> {
        self.0.get(id.0).cloned().ok_or_else(|| io::Error::other("a file was not handed over"))
    }
}

pub(super) fn send(socket: impl AsFd, message: &impl Serialize, files: &Files) -> io::Result<()> {
    let mut descriptors = files.0.clone();
    descriptors.push(Arc::new(write_json_file(message)?));
    send_descriptors_now(socket.as_fd(), &descriptors)
}

pub(crate) fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Files)> {
    let mut descriptors = receive_descriptors(socket)?;
    let message_file = descriptors.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
    let message = read_json_file(&message_file)?;
    Ok((message, Files(descriptors.into_iter().map(Arc::new).collect())))
}

/// Returns a new memory file that holds `value` as JSON.
pub(crate) fn write_json_file(value: &impl Serialize) -> io::Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("shmeter-upgrade", MemfdFlags::CLOEXEC)?);
    file.write_all(&serde_json::to_vec(value)?)?;
    Ok(file.into())
}

pub(crate) fn read_json_file<T: DeserializeOwned>(file: &OwnedFd) -> io::Result<T> {
    let mut file = File::from(file.try_clone()?);
    file.rewind()?;
    Ok(serde_json::from_reader(BufReader::new(file))?)
}
