//! A request's whole body, which is kept in memory if it is short and in a temporary file if it is long.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use pingora::{Error, Result};

use super::body_file::{BodyFile, BodyFileMode, BodyFileReader};
use crate::http::status_error;

/// A body that can be read any number of times.
pub(crate) enum WholeBody {
    InMemory(Bytes),
    InFile(Arc<BodyFile>),
}

impl WholeBody {
    /// Returns a reader that starts at the beginning of the body.
    pub(crate) fn reader(&self) -> WholeBodyReader {
        match self {
            WholeBody::InMemory(data) => WholeBodyReader::InMemory(data.clone()),
            WholeBody::InFile(file) => WholeBodyReader::InFile(file.reader()),
        }
    }
}

/// What is left to read of a [`WholeBody`].
pub(crate) enum WholeBodyReader {
    InMemory(Bytes),
    InFile(BodyFileReader),
    Ended,
}

impl WholeBodyReader {
    /// Returns the next chunk, or `None` at the body's end.
    pub(crate) async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let (chunk, is_last) = match self {
            WholeBodyReader::InMemory(data) => (std::mem::take(data), true),
            WholeBodyReader::InFile(file) => file.next_chunk().await.map_err(file_error)?,
            WholeBodyReader::Ended => return Ok(None),
        };
        if is_last {
            *self = WholeBodyReader::Ended;
        }
        Ok(Some(chunk))
    }
}

/// Puts a [`WholeBody`] together from its chunks.
pub(crate) struct WholeBodyWriter<'a> {
    max_in_memory: usize,
    mode: BodyFileMode,
    folder: Option<&'a Path>,
    file: Option<BodyFile>,
    unwritten: Vec<u8>,
}

impl<'a> WholeBodyWriter<'a> {
    /// Creates a writer that moves to a file once it has more than `max_in_memory` bytes. A `mode` that names the
    /// file puts every body in one, in `folder`.
    pub(crate) fn new(max_in_memory: usize, mode: BodyFileMode, folder: Option<&'a Path>) -> Self {
        WholeBodyWriter { max_in_memory, mode, folder, file: None, unwritten: Vec::new() }
    }

    pub(crate) async fn append(&mut self, chunk: &[u8]) -> Result<()> {
        self.unwritten.extend_from_slice(chunk);
        if self.unwritten.len() > self.max_in_memory {
            self.file = Some(self.write_to_file().await?);
        }
        Ok(())
    }

    pub(crate) async fn finish(mut self) -> Result<WholeBody> {
        if self.file.is_none() && self.mode == BodyFileMode::Unnamed {
            return Ok(WholeBody::InMemory(self.unwritten.into()));
        }
        let mut file = self.write_to_file().await?;
        if self.mode == BodyFileMode::Kept {
            file.keep();
        }
        Ok(WholeBody::InFile(Arc::new(file)))
    }

    /// Takes the file, or creates it, and moves the unwritten bytes to its end.
    async fn write_to_file(&mut self) -> Result<BodyFile> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => BodyFile::create(self.mode, self.folder).await.map_err(file_error)?,
        };
        file.append(std::mem::take(&mut self.unwritten)).await.map_err(file_error)?;
        Ok(file)
    }
}

/// Logs a failure of a body's file, and returns the error that ends the request with 500.
pub(super) fn file_error(cause: io::Error) -> Box<Error> {
    log::error!("cannot keep a request's body in a temporary file: {cause}");
    status_error(StatusCode::INTERNAL_SERVER_ERROR)
}
