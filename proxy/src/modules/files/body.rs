//! The body of a response that comes from a file, read a chunk at a time as the client takes it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use pingora::{Error, Result};

use super::disk::{Disk, OpenFile};
use crate::http::{BodySource, Frame, Request, status_error};

/// The most that is read at once, and so roughly the memory that one download takes.
const CHUNK_SIZE: usize = 64 << 10;

/// A stretch of a response's body.
pub(super) enum Segment {
    /// These bytes of the file.
    File(Range<u64>),
    /// The boundary and the headers between the parts of a multipart response.
    Text(Vec<u8>),
}

impl Segment {
    fn len(&self) -> u64 {
        match self {
            Segment::File(range) => range.end - range.start,
            Segment::Text(text) => text.len() as u64,
        }
    }
}

/// What is left to send of a response.
pub(super) struct FileBody {
    disk: &'static Disk,
    file: OpenFile,
    segments: VecDeque<Segment>,
    /// What has been read of the next frame.
    chunk: Vec<u8>,
}

impl FileBody {
    pub(super) fn new(disk: &'static Disk, file: OpenFile, segments: Vec<Segment>) -> FileBody {
        FileBody { disk, file, segments: segments.into(), chunk: Vec::new() }
    }

    /// Returns the number of bytes that have yet to be read.
    pub(super) fn len(&self) -> u64 {
        self.segments.iter().map(Segment::len).sum()
    }

    /// Reads the next chunk. A failure is logged, and ends the request. Cancelling the call loses no data.
    pub(super) async fn read_frame(&mut self, request: &mut Request) -> Result<Frame> {
        while self.chunk.len() < CHUNK_SIZE
            && let Some(segment) = self.segments.front_mut()
        {
            match segment {
                Segment::File(range) if !range.is_empty() => {
                    let room = CHUNK_SIZE - self.chunk.len();
                    let length = (range.end - range.start).min(room as u64) as usize;
                    let data = match self.disk.read(&self.file, range.start, length).await {
                        Ok(data) if data.is_empty() => return Err(report(request, "it has become shorter")),
                        Ok(data) => data,
                        Err(error) => return Err(report(request, error)),
                    };
                    range.start += data.len() as u64;
                    append(&mut self.chunk, data);
                    if !range.is_empty() {
                        continue;
                    }
                }
                Segment::File(_) => {}
                Segment::Text(text) => append(&mut self.chunk, mem::take(text)),
            }
            self.segments.pop_front();
        }
        let chunk = Bytes::from(mem::take(&mut self.chunk));
        Ok(if self.segments.is_empty() { Frame::Last(chunk) } else { Frame::Data(chunk) })
    }
}

/// Appends `data` to `chunk`. Most chunks come from one read, and are not copied.
fn append(chunk: &mut Vec<u8>, data: Vec<u8>) {
    if chunk.is_empty() {
        *chunk = data;
    } else {
        chunk.extend_from_slice(&data);
    }
}

/// Logs why the request's file cannot be read, and returns the error that ends the request.
fn report(request: &Request, problem: impl Display) -> Box<Error> {
    let path = request.scope().target().path;
    log::error!("cannot read the file for \"{}\": {problem}", path.escape_ascii());
    status_error(StatusCode::INTERNAL_SERVER_ERROR)
}

#[async_trait]
impl BodySource for FileBody {
    async fn next_frame(&mut self, request: &mut Request) -> Result<Frame> {
        // A cached file and a fast client never make this task wait, so it gives other requests a turn.
        tokio::task::yield_now().await;
        self.read_frame(request).await
    }

    async fn finish(self: Box<Self>, _request: &mut Request) -> Result<()> {
        Ok(())
    }
}
